"""The fewest victims that let a request fit on one host.

Sums propose a set, and the real filters and fit judge it with those guests released. Where the sums miss a
rule, such as sibling threads, each failure adds a condition: one of these other guests must go too.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from numasched.hardware._internal import Holding, Pool, charge, empty_usage, find_assignment, footprints, free
from numasched.model import Allocation, Reason
from numasched.model._internal import SAME_HOST, total_resources
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._filtering import refusal_on
from numasched.scheduler._preemption.cover import Cover, TooManySteps
from numasched.scheduler._preemption.victims import Victim, fork_without
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction

# Past either limit the search settles for a set of which none can be spared, though a smaller may exist.
_MAX_STEPS, _MAX_FAILURES = 50_000, 64


class Condition(NamedTuple):
    """The ``amounts`` of the victims, by instance, must add up to ``gap``."""

    amounts: Mapping[str, int]
    gap: int


class HostSearch:
    """One request on one host. It remembers the sets of victims that it has tried."""

    def __init__(self, txn: Transaction, prepared: PreparedRequest, host: str) -> None:
        self._txn, self._prepared, self.host = txn, prepared, host
        #: Sums and conditions are for a whole new guest, so a resize in place is searched by trial alone.
        self._in_place = prepared.request.in_place
        #: Whether the host's own room has decided everything so far. Such a result holds until it changes.
        self.by_room_alone = self._is_plain = not (self._in_place or uses_shared_providers(prepared.request))
        self._tried: dict[frozenset[str], bool] = {}
        self._last: tuple[frozenset[str], Transaction] | None = None

    def fewest(
        self, candidates: Sequence[Victim], conditions: Sequence[Condition] = (), at_least: int = 1
    ) -> list[Victim] | None:
        """Return a smallest set of the candidates that makes room, or None if none does."""
        if self._in_place:
            conditions = ()
        if conditions:
            self.by_room_alone = False
        pool = sorted(candidates, key=_preference)
        found = self._search(pool, list(conditions), at_least)
        if found is not None:
            return found
        # Ending more guests only ever helps, unless the request must be beside one of them.
        others = [[victim for victim in pool if victim is not kept] for kept in pool if self._attracts(kept)]
        results = [self._search(rest, list(conditions), at_least) for rest in others]
        return min([result for result in results if result is not None], key=len, default=None)

    def _attracts(self, victim: Victim) -> bool:
        request = self._prepared.request
        if victim.instance in request.scheduler_hints.get(SAME_HOST, ()):
            return True
        return request.server_group is not None and victim.held[0].server_group == request.server_group.name

    def _search(self, pool: list[Victim], conditions: list[Condition], at_least: int) -> list[Victim] | None:
        frees, ways = self._sums(pool)
        steps = _MAX_STEPS
        for failures in range(_MAX_FAILURES):
            cover = Cover(
                [
                    [*own, *[condition.amounts.get(victim.instance, 0) for condition in conditions]]
                    for victim, own in zip(pool, frees, strict=True)
                ],
                [(*gaps, *[condition.gap for condition in conditions]) for gaps in ways],
                steps,
            )
            try:
                rows = cover.smallest(at_least)
            except TooManySteps:
                break
            if rows is None:
                return None
            chosen = [pool[row] for row in rows]
            if self.fits(chosen):
                return without_spares(chosen, self.fits) if failures else chosen
            if not self.fits(pool):
                return None
            failing = {
                victim.instance
                for victim in self._grown(chosen, [victim for victim in pool if victim not in chosen])
            }
            conditions.append(
                Condition({victim.instance: 1 for victim in pool if victim.instance not in failing}, 1)
            )
            steps, at_least = cover.steps, len(chosen)
        self.by_room_alone = False
        return without_spares(pool, self.fits) if self.fits(pool) else None

    def _sums(self, pool: Sequence[Victim]) -> tuple[list[list[int]], list[tuple[int, ...]]]:
        """Return what each victim frees of the pools that are short, and each footprint's gaps in them."""
        if self._in_place:
            return [[] for _ in pool], [()]
        view, host = self._txn.view, self._txn.host(self.host)
        usage, empty = view.usage(host), view.shared.attach(host.name, empty_usage(host, view.defaults))
        holdings: dict[str, list[Holding]] = {victim.instance: [] for victim in pool}
        roomiest = charge(empty, [held for held in host.allocations if held.instance not in holdings])
        ways = [
            {pool: gap for pool, amount in amounts.items() if (gap := amount - free(usage, pool)) > 0}
            for amounts in footprints(roomiest, self._prepared.demand)
        ]
        short: list[Pool] = list(dict.fromkeys([pool for gaps in ways for pool in gaps]))
        for held in host.allocations if short else ():
            if held.instance in holdings:
                holdings[held.instance].append(Holding(empty, held))
        frees = [[sum([own[kind] for own in holdings[victim.instance]]) for kind in short] for victim in pool]
        return frees, [tuple([gaps.get(pool, 0) for pool in short]) for gaps in ways]

    def _grown(self, failing: list[Victim], others: list[Victim]) -> list[Victim]:
        """Add as many of the others as leave the set failing."""
        if not self.fits(failing + others):
            return failing + others
        if len(others) <= 1:
            return failing
        half = len(others) // 2
        return self._grown(self._grown(failing, others[:half]), others[half:])

    def fits(self, victims: Collection[Victim]) -> bool:
        names = frozenset([victim.instance for victim in victims])
        if names not in self._tried:
            self._tried[names] = self._fits(names)
        return self._tried[names]

    def _fits(self, names: frozenset[str]) -> bool:
        prepared, fork = self._prepared, fork_without(self._txn, sorted(names))
        if self._is_plain:  # this is quicker than showing the fork to the filters
            usage = prepared.usage_of(fork.host(self.host))
            if isinstance(find_assignment(usage, prepared.demand, prepared.policy), Reason):
                return False
        view = fork.view
        if refusal_on(refreshed(prepared, view), view, self.host) is not None:
            self.by_room_alone = False
            return False
        self._last = names, fork
        return True

    def after(self, victims: Collection[Victim]) -> Transaction:
        """Return a fork in which the victims are released."""
        names = frozenset([victim.instance for victim in victims])
        return (
            self._last[1] if self._last and self._last[0] == names else fork_without(self._txn, sorted(names))
        )


def without_spares(victims: Sequence[Victim], fits: Callable[[list[Victim]], bool]) -> list[Victim]:
    """Drop victims, the last first, for as long as the others suffice."""
    kept, size = list(victims), None
    while size != len(kept):
        size = len(kept)
        for victim in kept[::-1]:
            if fits(rest := [other for other in kept if other is not victim]):
                kept = rest
    return kept


def _preference(victim: Victim) -> tuple[int, int, float, str]:
    """Take a low priority first, then a small guest, then the one that has run for the shortest time."""
    held: Allocation = victim.held[0]
    size = sum((total_resources(held) if held.providers else held.resources).values())
    return victim.priority, size, -held.claimed_at.timestamp() if held.claimed_at else 0.0, victim.instance
