"""Quick proofs that no moves can help."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from numasched.hardware._internal import Budget, BudgetSpent, Pool
from numasched.planning._bounds import claims_on, conserved_resources
from numasched.planning._make_room.hosts import HostSnapshot
from numasched.planning._make_room.kinds import GuestKind
from numasched.planning._make_room.space import SearchSpace
from numasched.planning._movable import Stuck, by_host

_REASONS_SHOWN = 3
_FITS_TO_NAME_GUESTS = 5_000


def why_infeasible(space: SearchSpace, instances: int) -> str | None:
    """Return why no plan can exist, or None if a search is needed to tell."""
    if next(space.candidates(space.start, space.wanted), None) is None:
        return _why_no_host_could(space)
    if shortage := fleet_shortage(space, instances):
        return shortage
    with contextlib.suppress(BudgetSpent):
        if not _any_move_is_possible(space):
            return "no guest that can move fits on any other host"
    return None


def guests_in_the_way(space: SearchSpace) -> tuple[Stuck, ...]:
    """Return the immovable guests that close a host to the request, or to a guest that must leave for it."""
    start, found = space.start, dict[str, Stuck]()
    hosts = [(host, stuck) for host in space.hosts(start) if (stuck := space.stuck_on(host))]
    hosts.sort(key=lambda pair: len(pair[1]))
    space.budget = Budget(_FITS_TO_NAME_GUESTS)
    with contextlib.suppress(BudgetSpent):
        for kind in _kinds_that_need_room(space) if hosts else ():
            for host, stuck in hosts:
                found.update({guest.instance: guest for guest in _stuck_in_the_way(space, kind, host, stuck)})
    return by_host(found.values())


def _kinds_that_need_room(space: SearchSpace) -> Iterator[GuestKind]:
    yield space.wanted
    hosts = [host for host in space.hosts(space.start) if space.could_take(space.wanted, host.name)]
    yield from dict.fromkeys(space.kind_of(guest, host) for host in hosts for guest in host.movable)


def _stuck_in_the_way(
    space: SearchSpace, kind: GuestKind, host: HostSnapshot, stuck: list[Stuck]
) -> list[Stuck]:
    """Return a minimal set of stuck guests without which the host could take this kind."""

    def opens_without(guests: list[Stuck]) -> bool:
        space.budget.spend(1)
        return space.best_case_refusal(kind, host.name, [guest.instance for guest in guests]) is None

    if not kind.footprints(host.empty) or opens_without([]) or not opens_without(stuck):
        return []
    for guest in list(stuck):
        if opens_without(others := [other for other in stuck if other is not guest]):
            stuck = others
    return stuck


def _any_move_is_possible(space: SearchSpace) -> bool:
    start = space.start
    return any(
        candidate.host != host.name
        for host in space.hosts(start)
        for alike in space.classes(host)
        for candidate in space.candidates(start, space.kind_of(alike[0], host), vacant=True)
    )


def _why_no_host_could(space: SearchSpace) -> str:
    reasons = [space.best_case_refusal(space.wanted, host.name) for host in space.hosts(space.start)]
    tally = Counter(reason.summary() for reason in reasons if reason is not None).most_common(_REASONS_SHOWN)
    if not reasons:
        return "the fleet has no hosts"
    details = "; ".join(f"{count} {words}" for words, count in tally)
    return f"no host would take it even if every guest that can move had left ({details})"


def fleet_shortage(space: SearchSpace, instances: int) -> str | None:
    """Compare the request with the fleet's free totals, which moves do not change if hosts count alike."""
    hosts = list(space.hosts(space.start))
    conserved = conserved_resources([host.host for host in hosts], [host.empty for host in hosts])
    claims = claims_on([host.empty for host in hosts], space.wanted.request.guest)
    for resources in conserved:
        needed = min(sum(claim.get(Pool(name), 0) for name in resources) for claim in claims) * instances
        free = sum(max(host.free(Pool(name)), 0) for host in hosts for name in resources)
        if needed > free + (_emulator_cpus(space) if len(resources) > 1 else 0):
            return f"it needs {needed} {' or '.join(resources)}, and the whole fleet has {free} free"
    return None


def _emulator_cpus(space: SearchSpace) -> int:
    """Return the most emulator CPUs that moves could free, since a legacy host counts only vCPUs."""
    allocations = (held for host in space.hosts(space.start) for held in host.host.allocations)
    return sum(any(cell.reserved_cpus for cell in held.cells) for held in allocations)
