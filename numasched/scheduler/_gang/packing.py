"""Fitting several guests on one host together, by trying their cells, devices, pages and order."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from numasched.hardware._internal import (
    Budget,
    Usage,
    alternatives_are_complete,
    assignments,
    host_refusal,
    only_counts_cells,
    pages_needed,
    usage_key,
    variants,
)
from numasched.model import Allocation, Reason, ThreadPolicy
from numasched.scheduler._cycle import add_claim
from numasched.scheduler._filtering import filters_reading, reasons_on
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction

#: What one allocation that is tried costs, in steps of ``[numasched] search_limit``.
STEPS_PER_TRY = 20

#: Members with their allocations on one host, in an order in which each is valid.
Packing = tuple[tuple[PreparedRequest, Allocation], ...]


class _Partial(NamedTuple):
    txn: Transaction
    packed: Packing
    waiting: tuple[PreparedRequest, ...]


class HostPacker:
    """One search, on a host that the transaction shows without the members."""

    def __init__(
        self,
        txn: Transaction,
        host: str,
        members: Sequence[PreparedRequest],
        budget: Budget,
        now: datetime | None,
    ) -> None:
        self._host, self._budget, self._now = host, budget, now
        classes = list(dict.fromkeys([member.request_class for member in members]))
        waiting = sorted(members, key=lambda member: (_order(member), classes.index(member.request_class)))
        self._start = _Partial(txn, (), tuple(waiting))
        usage, demands = self._usage(txn), [member.demand for member in members]
        self._by_counts = only_counts_cells(usage, demands)
        self._tries_orders = len({_rules_of(member) for member in members if member.demand.guest.cells}) > 1
        # A filter that reads cells or devices judged the host as it was packed before, so it is asked again.
        self._watchers = {
            id(member): [plugin for plugin in filters_reading(member, "all", None) if plugin.local]
            for member in members
        }
        #: Whether a search that fails has proved that the members do not fit.
        self.is_complete = alternatives_are_complete(usage, demands)

    def pack(self) -> tuple[Transaction, Packing] | None:
        """Return a transaction with all the members on the host. Raises `BudgetSpent` if undecided."""
        path, seen = [iter([self._start])], set[Hashable]()
        while path:
            partial = next(path[-1], None)
            if partial is None:
                path.pop()
            elif not partial.waiting:
                return partial.txn, partial.packed
            else:
                usage = self._usage(partial.txn)
                state = (
                    usage_key(usage, self._by_counts),
                    *[id(member.request_class) for member in partial.waiting],
                )
                if state not in seen:
                    seen.add(state)
                    path.append(self._children(partial, usage))
        return None

    def _children(self, partial: _Partial, usage: Usage) -> Iterator[_Partial]:
        txn, packed, waiting = partial
        for index, member in enumerate(waiting if self._tries_orders else waiting[:1]):
            if index and member.request_class is waiting[index - 1].request_class:
                continue
            rest = waiting[:index] + waiting[index + 1 :]
            if host_refusal(usage, member.demand.guest) is not None:
                return  # more guests will not mend that
            if self._is_refused(txn, member):
                continue
            found = False
            for allocation in self._allocations(txn, member, usage):
                self._budget.spend(STEPS_PER_TRY)
                fork, found = txn.fork(), True
                add_claim(fork, member, self._host, allocation)
                yield _Partial(fork, (*packed, (member, allocation)), rest)
            if not found:
                return

    def _allocations(self, txn: Transaction, member: PreparedRequest, usage: Usage) -> Iterator[Allocation]:
        """Yield the fit's own choice, and then all others."""
        host, ways = txn.host(self._host), assignments(usage, member.demand, self._budget, self._by_counts)
        self._usage(txn)
        if not isinstance(best := member.allocate(host, self._now), Reason):
            yield best
        while True:
            self._usage(txn)  # what is left of a shared provider is read from the view, which forks share
            if (assignment := next(ways, None)) is None:
                return
            allocation = member.allocate(host, self._now, assignment)
            assert not isinstance(allocation, Reason)
            yield from variants(usage, member.demand.guest, allocation, self._budget)

    def _is_refused(self, txn: Transaction, member: PreparedRequest) -> bool:
        watchers = self._watchers[id(member)]
        if (
            watchers
            and next(reasons_on(txn.view.state(self._host), member.request, watchers), None) is not None
        ):
            self.is_complete = False
            return True
        return False

    def _usage(self, txn: Transaction) -> Usage:
        view = txn.view if txn.snapshot.view.shared.providers else txn.snapshot.view
        return view.usage(txn.host(self._host))


def _rules_of(member: PreparedRequest) -> Hashable:
    """Return a key that is equal for guests whose order of arrival on a cell makes no difference."""
    guest = member.demand.guest
    if guest.locality.l3 or (member.demand.max_pins and guest.thread_policy is not ThreadPolicy.PREFER):
        return id(member.request_class)
    return guest.cpu_policy, pages_needed(guest, guest.cells[0]) is None


def _order(member: PreparedRequest) -> tuple[int, ...]:
    """Start with guests that need certain cores or pages, then those with devices, then the large."""
    demand, guest = member.demand, member.demand.guest
    return (
        not guest.cells,
        guest.thread_policy is ThreadPolicy.PREFER,
        not guest.cells or pages_needed(guest, guest.cells[0]) is None,
        -len(demand.device_slots) - len(demand.functions) - len(demand.slices),
        -demand.max_pins,
        -guest.memory_mb,
        -guest.vcpus,
    )
