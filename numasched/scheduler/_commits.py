"""Running the calls that write: one at a time in memory, and in groups that share a commit on a database."""

from __future__ import annotations

import contextvars
import copy
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from numasched.errors import NumaschedError, StoreUnavailable
from numasched.scheduler._pipeline import untimed
from numasched.stores._internal import Conflict, FleetCache, Transaction, Vetoed, fork_safe_lock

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
    """A call that waits in a group. The group's leader fills in the answer."""

    def __init__(self, call: Call[Any]) -> None:
        self.call = call
        self.context = contextvars.copy_context()
        self.answer: tuple[Any, Exception | None] | None = None
        self.withdrawn = False

    def decide(self, txn: Transaction) -> Any:
        return self.context.run(self.call.decide, txn)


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
        self._cache = cache
        self._lock = fork_safe_lock()
        self._gathering: _Group | None = None

    def read(
        self, question: Callable[[Transaction], T], lap: Callable[[str], None] = untimed, *, sync: bool = True
    ) -> T:
        """Answer a question in a transaction that is not committed."""
        with self._lock:
            lap("wait")
            return self._cache.transact(question, sync=sync)

    def write(self, call: Call[T]) -> T:
        """Carry the call out, and return only once its changes are durable."""
        if not self._cache.backend.shares_commits:
            with self._lock:
                return self._run_alone(call)
        ticket = _Ticket(call)
        try:
            while ticket.answer is None:
                self._join_or_lead(ticket)
        finally:
            ticket.withdrawn = True
        result: T
        result, error = ticket.answer
        if error:
            raise error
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
            try:
                calls = [ticket.call for ticket in tickets]
                results = self._run(calls, [ticket.decide for ticket in tickets])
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
            try:
                ticket.answer = ticket.context.run(self._run_alone, ticket.call), None
            except _CALLERS_ERRORS as error:
                ticket.answer = None, error

    def _run_alone(self, call: Call[T]) -> T:
        while True:
            try:
                return self._run([call], [call.decide])[0]
            except Vetoed as veto:
                call.on_veto(veto)

    def _run(self, calls: list[Call[T]], deciders: list[Callable[[Transaction], T]]) -> list[T]:
        def attempt(txn: Transaction) -> list[T]:
            if len(calls) > 1:
                self._cache.read_spent(
                    [(name, call.request_id) for call in calls if call.request_id for name in call.instances]
                )
            results = [decide(txn) for decide in deciders]
            try:
                txn.commit()
            except Conflict:
                for call in calls:
                    call.on_conflict()
                raise
            return results

        for call in calls:
            call.lap("wait")
        return self._cache.transact(attempt)


def _independent(tickets: list[_Ticket]) -> list[_Ticket]:
    """Keep one call for each instance. A later one must see the earlier one committed, so it waits."""
    taken: set[str] = set()
    kept = []
    for ticket in list(tickets):
        if not ticket.withdrawn and taken.isdisjoint(ticket.call.instances):
            taken.update(ticket.call.instances)
            kept.append(ticket)
    return kept
