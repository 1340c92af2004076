"""Allocations that hold the same hardware, because one guest starts only once the other has ended.

Either may be released first. So together they hold the CPUs and devices of both, and of each count the most
that could be in use at one time.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from numasched.model import Allocation
from numasched.model._internal import copy_allocation, resizes_in_place

K = TypeVar("K", bound=Hashable)

#: A later allocation, and the earlier ones that it overlaps.
Overlap = tuple[Allocation, list[Allocation]]


def overlapped_by(later: Allocation, allocations: Sequence[Allocation]) -> list[Allocation]:
    """Return the allocations whose hardware ``later`` may hold too: its victims', and its own old size."""
    if later.role is not None and resizes_in_place(later):
        return [
            held
            for held in allocations
            if held.instance in (later.instance, *later.waits_for) and held is not later
        ]
    return [held for held in allocations if held.instance in later.waits_for] if later.waits_for else []


def overlaps_in(allocations: Sequence[Allocation]) -> list[Overlap]:
    unsettled = [held for held in allocations if held.waits_for or held.role]
    return [(later, earlier) for later in unsettled if (earlier := overlapped_by(later, allocations))]


def spared_by(victim: Allocation, claims: Collection[str]) -> Allocation:
    """Return the allocation once these instances no longer wait for it."""
    left = tuple([claim for claim in victim.preempted_by if claim not in claims])
    return victim if left == victim.preempted_by else copy_allocation(victim, preempted_by=left)


def outcomes(allocations: Sequence[Allocation], overlaps: Sequence[Overlap]) -> Iterator[list[Allocation]]:
    """Yield sets of allocations without overlaps. Any two that could run together are in one of the sets."""
    waiting = [later for later, _ in overlaps]
    endings = [waiting, [held for _, earlier in overlaps for held in earlier]]
    if len(overlaps) > 1:
        endings += [earlier + [held for held in waiting if held is not later] for later, earlier in overlaps]
    for ended in endings:
        gone = set(map(id, ended))
        yield [held for held in allocations if id(held) not in gone]


def counted_twice(
    overlaps: Sequence[Overlap], amounts_of: Callable[[Allocation], Mapping[K, int]]
) -> Counter[K]:
    """Return by how much the sum of each count exceeds the most that could be in use at one time."""
    parties = {id(held): held for later, earlier in overlaps for held in (later, *earlier)}
    amounts = {key: amounts_of(held) for key, held in parties.items()}
    edges = {id(later): list(map(id, earlier)) for later, earlier in overlaps}
    twice: Counter[K] = Counter()
    # A victim that is being resized in place is one party, as large as the larger of its sizes.
    for resized in edges.keys() & {key for earlier in edges.values() for key in earlier}:
        for old in edges.pop(resized):
            twice += Counter(amounts[resized]) & Counter(amounts[old])
            amounts[resized], amounts[old] = Counter(amounts[resized]) | Counter(amounts[old]), {}
    for count in dict.fromkeys([count for later in edges for count in amounts[later]]):
        twice[count] += _max_flow(edges, {key: own.get(count, 0) for key, own in amounts.items()})
    return +twice


def _max_flow(edges: Mapping[int, Sequence[int]], left: dict[int, int]) -> int:
    """Return the most that the later allocations can take over from the earlier ones.

    With one later allocation that is the smaller of the two sides. The members of a batch may share victims.
    """
    taken: dict[int, Counter[int]] = {key: Counter() for earlier in edges.values() for key in earlier}
    total = 0
    for start in edges:
        while left[start] > 0 and (path := _augmenting_path(start, edges, left, taken)):
            givers, takers = path[1::2], path[::2]
            handed_on = list(zip(givers, takers[1:], strict=False))
            amount = min(left[start], left[path[-1]], *[taken[giver][taker] for giver, taker in handed_on])
            for giver, taker in zip(givers, takers, strict=True):
                taken[giver][taker] += amount
            for giver, taker in handed_on:
                taken[giver][taker] -= amount
            left[start] -= amount
            left[path[-1]] -= amount
            total += amount
    return total


def _augmenting_path(
    start: int, edges: Mapping[int, Sequence[int]], left: Mapping[int, int], taken: Mapping[int, Counter[int]]
) -> list[int] | None:
    """Find a path that alternates between later and earlier allocations, to one that has something left."""
    paths, seen = deque([[start]]), {start}
    while paths:
        path = paths.popleft()
        for giver in edges[path[-1]]:
            if left[giver] > 0:
                return [*path, giver]
            others = [taker for taker, amount in taken[giver].items() if amount and taker not in seen]
            seen.update(others)
            paths += [[*path, giver, taker] for taker in others]
    return None
