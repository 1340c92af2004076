"""Running the calls that write: one at a time in memory, and in groups that share a commit on a database."""

from __future__ import annotations

import contextvars
import copy
import operator
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

from numasched.errors import NumaschedError, StoreUnavailable
from numasched.scheduler._in_transaction import Record, call_record, changed_selections, check_record
from numasched.scheduler._pipeline import untimed
from numasched.stores import Event
from numasched.stores._internal import (
    CANCELLATIONS,
    Cancelled,
    Conflict,
    FleetCache,
    RecordFailed,
    Transaction,
    Vetoed,
    Write,
    cancellable_by,
    check_cancelled,
    check_not_recording,
    events_of,
    fork_safe_lock,
    publish,
    retry,
    wants_events,
)

T = TypeVar("T")

# Any other exception, such as one from a signal handler, belongs to the thread that it was raised in.
_CALLERS_ERRORS = (NumaschedError, Warning)


class Call(ABC, Generic[T]):
    """One call of a scheduler that may write. It is decided again after each conflict."""

    instances: Sequence[str]
    #: The id that the call will look for among the spent ones.
    request_id: str | None = None
    #: Ends a timed stage of the call.
    lap: Callable[[str], None] = staticmethod(untimed)

    @abstractmethod
    def decide(self, txn: Transaction) -> T:
        """Put the call's changes in the transaction, and return the answer that holds once it commits."""

    def on_conflict(self) -> None:
        """Note that the commit lost a race."""

    def on_veto(self, veto: Vetoed) -> None:
        """Prepare to decide again without the vetoed claim, or raise the veto."""
        raise veto


class Edit(Call[T]):
    """A call that is a function of the transaction, such as a release."""

    def __init__(self, change: Callable[..., T], instance: str, *arguments: object) -> None:
        self.instances = (instance,)
        self._change, self._arguments = change, (instance, *arguments)

    def decide(self, txn: Transaction) -> T:
        return self._change(txn, *self._arguments)


class _Ticket:
    """A call on its way to a commit. In a group, the leader fills in the answer."""

    __slots__ = ("answer", "call", "context", "events", "record", "withdrawn")

    def __init__(self, call: Call[Any], record: Record | None) -> None:
        self.call, self.record = call, record
        self.context = contextvars.copy_context()
        self.answer: tuple[Any, Exception | None] | None = None
        #: What the call changed in its latest attempt, if anyone needs to know.
        self.events: Sequence[Event] = ()
        self.withdrawn = False


class _Group:
    def __init__(self, first: _Ticket) -> None:
        self.tickets = [first]
        #: The leader holds it until the group is done.
        self.running = threading.Lock()
        self.pid = os.getpid()


class Committer:
    """Gives threads their turns at a scheduler's cache.

    Calls that arrive during a commit form a group. The first of them, the leader, decides them all in one
    transaction and commits once. The others wait for that commit. Every lock is taken by ``with``, so an
    interrupted leader leaves nobody waiting: a call that has no answer simply joins the next group.
    """

    def __init__(self, cache: FleetCache) -> None:
        self._cache, self._backend = cache, cache.backend
        #: A writer holds it from its decision to the end of its commit.
        self._lock = fork_safe_lock()
        #: If the store allows it, readers have the cache while a writer waits for the database.
        self._cache_lock = fork_safe_lock() if self._backend.reads_beside_writes else self._lock
        self._gathering: _Group | None = None

    def read(
        self, question: Callable[[Transaction], T], lap: Callable[[str], None] = untimed, *, sync: bool = True
    ) -> T:
        """Answer a question in a transaction that is not committed."""

        def attempt() -> T:
            with self._cache_lock:
                lap("wait")
                return self._cache.ask(question, sync=sync)

        # Everyone must take the store's lock and the cache's in the same order.
        with nullcontext() if self._backend.reads_beside_writes else self._lock:
            return retry(self._backend, attempt)

    def write(self, call: Call[T], in_transaction: Record | None = None) -> T:
        """Carry the call out, and return only once its changes are durable and their events published."""
        check_not_recording(self._backend)
        if in_transaction is not None:
            check_record(in_transaction)
        ticket = _Ticket(call, in_transaction)
        try:
            while ticket.answer is None:
                check_cancelled()
                if self._backend.shares_commits:
                    self._join_or_lead(ticket)
                else:
                    with self._lock:
                        self._answer_alone(ticket)
        finally:
            ticket.withdrawn = True
        result: T
        result, error = ticket.answer
        if error is not None:
            raise error.error if isinstance(error, RecordFailed) else error
        if ticket.events:
            publish(self._backend, ticket.events)
        return result

    def _join_or_lead(self, ticket: _Ticket) -> None:
        group = self._gathering
        if group is not None and group.pid == os.getpid():  # after a fork, its leader is gone
            group.tickets.append(ticket)
            with group.running:
                if self._gathering is group:  # the leader was interrupted before its turn
                    self._gathering = None
            return
        group = _Group(ticket)
        with group.running:
            self._gathering = group
            with self._lock:
                self._gathering = None
                self._answer(_independent(group.tickets))

    def _answer(self, tickets: list[_Ticket]) -> None:
        if len(tickets) > 1:
            cancellations = [own for ticket in tickets for own in ticket.context.get(CANCELLATIONS, ())]
            try:
                results = cancellable_by(cancellations, lambda: self._run(tickets))
            except Cancelled:
                return  # the others form a new group
            except StoreUnavailable as error:
                for ticket in tickets:
                    ticket.answer = None, copy.copy(error)
                return
            except _CALLERS_ERRORS:
                pass  # nothing was written; run them one by one, so that only its caller gets the error
            else:
                for ticket, result in zip(tickets, results, strict=True):
                    ticket.answer = result, None
                return
        for ticket in tickets:
            ticket.context.run(self._answer_alone, ticket)

    def _answer_alone(self, ticket: _Ticket) -> None:
        try:
            while ticket.answer is None:
                try:
                    ticket.answer = self._run([ticket])[0], None
                except Vetoed as veto:
                    ticket.call.on_veto(veto)
        except _CALLERS_ERRORS as error:
            ticket.answer = None, error

    def _run(self, tickets: list[_Ticket]) -> list[Any]:
        def attempt() -> tuple[list[Any], Write | None, int]:
            with self._cache_lock:
                results, write = self._cache.ask(lambda txn: self._decide(txn, tickets))
                syncs = self._cache.syncs
            if write and not self._backend.commit(write):
                for ticket in tickets:
                    ticket.call.on_conflict()
                raise Conflict
            return results, write, syncs

        for ticket in tickets:
            ticket.call.lap("wait")
        results, write, syncs = retry(self._backend, attempt)
        # Under `exclusively` a commit counts only once that has returned, so this cannot come earlier.
        if write:
            with self._cache_lock:
                self._cache.apply_own(write, syncs)
        return results

    def _decide(self, txn: Transaction, tickets: list[_Ticket]) -> tuple[list[Any], Write | None]:
        """Decide each call, and return their results and the one write that they need."""
        shared, with_events = len(tickets) > 1, wants_events(self._backend)
        if shared:
            calls = [ticket.call for ticket in tickets]
            self._cache.read_spent(
                [(name, call.request_id) for call in calls if call.request_id for name in call.instances]
            )
        results, records = [], []
        # A transaction starts with the expired slots freed.
        expired = events_of(txn.changes_since(Transaction(self._cache))) if with_events else []
        for ticket in tickets:
            # Alone, it is in its context already.
            run: Callable[..., Any] = ticket.context.run if shared else operator.call
            before = txn.fork() if with_events or ticket.record is not None else None
            results.append(run(ticket.call.decide, txn))
            ticket.events = events_of(txn.changes_since(before)) if before else ()
            if ticket.record is not None and (
                changed := changed_selections(results[-1], ticket.call.instances, ticket.events)
            ):
                records.append(partial(run, call_record, ticket.record, changed))
        if expired:
            tickets[0].events = [*expired, *tickets[0].events]
        write = txn.as_write()
        if write and records:
            write = write._replace(record=lambda cursor: [record(cursor) for record in records])
        return results, write


def _independent(tickets: list[_Ticket]) -> list[_Ticket]:
    """Keep one call for each instance. A later one must see the earlier one committed, so it waits."""
    taken: set[str] = set()
    kept = []
    for ticket in list(tickets):
        if not ticket.withdrawn and taken.isdisjoint(ticket.call.instances):
            taken.update(ticket.call.instances)
            kept.append(ticket)
    return kept
