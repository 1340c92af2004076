"""A host in one state of the search, and how many guests must leave before another fits there."""

from __future__ import annotations

import copy
import functools
import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from numasched.hardware._internal import (
    Amounts,
    Holding,
    Pool,
    Usage,
    cache_usage,
    charge,
    free,
    replace_allocation,
)
from numasched.model import Allocation, Host
from numasched.planning._make_room.kinds import MEMBERS, GuestKind

#: More moves than any plan has.
NEVER = 1 << 30


class MovableGuest(NamedTuple):
    """A guest that a plan may move."""

    allocation: Allocation
    holding: Holding
    #: Equal for guests that free the same amounts.
    key: int

    @property
    def instance(self) -> str:
        return self.allocation.instance

    def frees(self, pool: Pool) -> int:
        """Return the most of the pool that the guest can free by leaving."""
        return int(self.allocation.server_group == pool.place) if pool.kind == MEMBERS else self.holding[pool]


class Candidate(NamedTuple):
    """One way for a guest to fit on a host, once at least ``min_moves`` other guests have left."""

    min_moves: int
    slack: float  # the share of the host that would stay free
    host: str
    amounts: Amounts


def _sort_key(candidate: Candidate) -> tuple[int, float, str]:
    """Prefer few moves, and then a tight fit, which keeps the large holes for large guests."""
    return candidate[:3]


class HostSnapshot:
    """A host that never changes, so that everything computed about it can be cached."""

    def __init__(
        self,
        host: Host,
        usage: Usage,
        empty: Usage,
        find_movable: Callable[[], list[MovableGuest]],
        empty_usage_of: Callable[[Host], Usage],
    ) -> None:
        self.name = host.name
        self.host = host
        self.usage = usage
        self.empty = empty
        self._find_movable = find_movable
        self._empty_usage_of = empty_usage_of
        self._free: dict[Pool, int] = {}
        self._largest: dict[Pool, list[int]] = {}
        self._without: dict[str, HostSnapshot] = {}
        self._quick_candidates: dict[GuestKind, list[Candidate]] = {}
        self._candidates: dict[GuestKind, list[Candidate]] = {}
        # These caches are filled by the `SearchSpace`.
        self.verdicts: dict[Hashable, bool] = {}
        self.classes: list[list[MovableGuest]] | None = None
        self.signature: Hashable = None

    @functools.cached_property
    def movable(self) -> list[MovableGuest]:
        return self._find_movable()

    @functools.cached_property
    def emptied(self) -> HostSnapshot:
        """The host once every movable guest has left."""
        return self.without_all({guest.instance for guest in self.movable}) if self.movable else self

    def without_all(self, instances: set[str]) -> HostSnapshot:
        host, empty = self.host, self.empty
        for held in self.host.allocations:
            if held.instance in instances:
                host = replace_allocation(host, held, None)
        if host.devices is not self.host.devices:  # one-time devices are disabled
            empty = self._empty_usage_of(host)
        usage = charge(empty, host.allocations)
        cache_usage(host, usage)
        movable = [guest for guest in self.movable if guest.allocation.instance not in instances]
        return HostSnapshot(host, usage, empty, lambda: movable, self._empty_usage_of)

    def with_more(self, host: Host, usage: Usage, *arrived: MovableGuest) -> HostSnapshot:
        """Return the snapshot once the host has more guests. Only those in ``arrived`` may move again."""
        movable = [*self.movable, *arrived]
        return HostSnapshot(host, usage, self.empty, lambda: movable, self._empty_usage_of)

    def without(self, guest: MovableGuest) -> HostSnapshot:
        if guest.instance not in self._without:
            self._without[guest.instance] = self.without_all({guest.instance})
        return self._without[guest.instance]

    def free(self, pool: Pool) -> int:
        """Return what is left of the pool. It is negative if the pool is overfull."""
        amount = self._free.get(pool)
        if amount is None:
            amount = self._free[pool] = self._places(pool) if pool.kind == MEMBERS else free(self.usage, pool)
        return amount

    def _places(self, pool: Pool) -> int:
        members = {held.instance for held in self.host.allocations if held.server_group == pool.place}
        return int(pool.detail) - len(members)

    def gaps(self, amounts: Amounts) -> dict[Pool, int]:
        """Return the pools that have too little, each with how much is missing."""
        return {pool: gap for pool, amount in amounts.items() if (gap := amount - self.free(pool)) > 0}

    def min_moves(self, amounts: Amounts) -> int:
        """Return a lower bound on the guests that must leave. For each gap, those that free most go first."""
        moves = 0
        for pool, gap in self.gaps(amounts).items():
            if pool not in self._largest:
                self._largest[pool] = sorted([guest.frees(pool) for guest in self.movable], reverse=True)
            for count, amount in enumerate(self._largest[pool], 1):
                gap -= amount
                if gap <= 0:
                    moves = max(moves, count)
                    break
            else:
                return NEVER
        return moves

    def quick_candidates(self, kind: GuestKind) -> list[Candidate]:
        """Return the candidates without looking at the guests, so ``min_moves`` is only 0 or 1."""
        if kind not in self._quick_candidates:
            self._quick_candidates[kind] = [
                Candidate(int(bool(self.gaps(amounts))), self._slack(amounts), self.name, amounts)
                for amounts in kind.footprints(self.empty)
            ]
        return self._quick_candidates[kind]

    def vacancies(self, kind: GuestKind) -> list[Candidate]:
        """Return the candidates for which no guest has to leave."""
        return [candidate for candidate in self.quick_candidates(kind) if not candidate.min_moves]

    def candidates(self, kind: GuestKind) -> list[Candidate]:
        """Return the candidates that moves could open, best first."""
        if kind not in self._candidates:
            counted = [c._replace(min_moves=self.min_moves(c.amounts)) for c in self.quick_candidates(kind)]
            self._candidates[kind] = sorted([c for c in counted if c.min_moves < NEVER], key=_sort_key)
        return self._candidates[kind]

    def _slack(self, amounts: Amounts) -> float:
        capacity = self.usage.inventory.capacity
        return sum(
            abs(self.free(pool) - amount) / max(capacity.get(pool.kind, 0), 1)
            for pool, amount in amounts.items()
            if pool.place is None
        )


class CandidateIndex:
    """A fleet's candidates for one kind of guest, best first. It counts moves only as far as it is read."""

    def __init__(self, hosts: Mapping[str, HostSnapshot], kind: GuestKind) -> None:
        self._kind = kind
        quick = sorted([c for host in hosts.values() for c in host.quick_candidates(kind)], key=_sort_key)
        self._vacancies = [candidate for candidate in quick if not candidate.min_moves]
        # Each copy of a tee reads from the start, and all copies share what any has computed.
        (self._occupied,) = itertools.tee(_with_moves_counted(quick[len(self._vacancies) :], hosts), 1)

    def with_changes(self, changed: Mapping[str, HostSnapshot], vacant: bool) -> Iterator[Candidate]:
        """Yield the candidates of the fleet in which these hosts have changed."""

        def merged(known: Iterator[Candidate], fresh: list[Candidate]) -> Iterator[Candidate]:
            unchanged = (candidate for candidate in known if candidate.host not in changed)
            return heapq.merge(sorted(fresh, key=_sort_key), unchanged, key=_sort_key)

        kind, hosts = self._kind, changed.values()
        yield from merged(iter(self._vacancies), [c for host in hosts for c in host.vacancies(kind)])
        if not vacant:
            fresh = [c for host in hosts for c in host.candidates(kind) if c.min_moves]
            yield from merged(copy.copy(self._occupied), fresh)


def _with_moves_counted(quick: list[Candidate], hosts: Mapping[str, HostSnapshot]) -> Iterator[Candidate]:
    later = []
    for candidate in quick:
        moves = hosts[candidate.host].min_moves(candidate.amounts)
        if moves == candidate.min_moves:
            yield candidate
        elif moves < NEVER:
            later.append(candidate._replace(min_moves=moves))
    yield from sorted(later, key=_sort_key)
