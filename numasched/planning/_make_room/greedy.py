"""A greedy search: clear the most promising hosts, always moving the guest that frees most per move."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from numasched.hardware._internal import Amounts, BudgetSpent, Pool
from numasched.model._internal import MEMORY_MB
from numasched.planning._make_room.hosts import Candidate, HostSnapshot, MovableGuest
from numasched.planning._make_room.kinds import GuestKind
from numasched.planning._make_room.moves import move_guest, replay, with_request_placed
from numasched.planning._make_room.space import Migration, SearchSpace, SearchState

# How many hosts are cleared for a displaced guest: first by direct moves, then by moves that displace others.
_HOSTS_TRIED = (8, 2)
_TRIES_WITHOUT_GAIN = 8


class GreedyLimits(NamedTuple):
    """What the greedy search may do."""

    max_moves: int  # for the whole plan
    closed: frozenset[str] = frozenset()  # hosts that take no guest
    stuck: frozenset[GuestKind] = frozenset()  # guests that are not worth moving
    chain: int = len(_HOSTS_TRIED)  # how many guests in a row may displace another


def greedy_plan(space: SearchSpace, start: SearchState, limits: GreedyLimits) -> SearchState | None:
    """Return a state in which the request fits, if one is found."""
    best, tries = None, 0
    with contextlib.suppress(BudgetSpent):
        for candidate in space.candidates(start, space.wanted):
            if start.length + candidate.min_moves > limits.max_moves or tries == _TRIES_WITHOUT_GAIN:
                break
            found = clear(space, start, space.wanted, candidate, limits)
            if found is not None:
                best, limits, tries = found, limits._replace(max_moves=found.length - 1), 0
            if best is not None and limits.max_moves < start.length + candidate.min_moves:
                break  # the next candidate is no better, and may be costly to find
            tries += best is not None
    return best


def clear(
    space: SearchSpace,
    state: SearchState,
    kind: GuestKind,
    candidate: Candidate,
    limits: GreedyLimits,
    instance: str | None = None,
) -> SearchState | None:
    """Move guests off the candidate's host until a guest of this kind fits there."""
    limits = limits._replace(closed=limits.closed | {candidate.host})
    while not space.admits(state, kind, host := space.host(state, candidate.host), instance):
        if state.length + max(host.min_moves(candidate.amounts), 1) > limits.max_moves:
            return None
        benefits = _benefits(space, state, kind, host, candidate.amounts, instance)
        for guest in _by_benefit_per_move(space, state, host, benefits, limits):
            if space.kind_of(guest, host) in limits.stuck:
                continue
            after = _move_away(space, state, guest, host, limits)
            if after and after.length <= limits.max_moves:  # a guest may have taken its group along
                state = after
                break
            limits = limits._replace(stuck=limits.stuck | {space.kind_of(guest, host)})
        else:
            return None
    return state


def _benefits(
    space: SearchSpace,
    state: SearchState,
    kind: GuestKind,
    host: HostSnapshot,
    amounts: Amounts,
    instance: str | None,
) -> list[tuple[float, MovableGuest]]:
    """Return the guests whose leaving helps, each with the share of the gaps that it closes."""
    gaps = host.gaps(amounts)
    if not gaps:
        return _blocking_guests(space, state, kind, host, instance)
    shares = [(share_closed(alike[0], gaps), alike[0]) for alike in space.classes(host)]
    return [(share, guest) for share, guest in shares if share]


def share_closed(guest: MovableGuest, gaps: dict[Pool, int]) -> float:
    return sum([min(guest.frees(pool), gap) / gap for pool, gap in gaps.items()])


def _blocking_guests(
    space: SearchSpace, state: SearchState, kind: GuestKind, host: HostSnapshot, instance: str | None
) -> list[tuple[float, MovableGuest]]:
    """Ask the scheduler which guests must leave, when the pools have room and it still refuses."""

    def fits_without(leaving: set[str]) -> bool:
        return space.admits(state, kind, host.without_all(leaving), instance)

    alone = [(1.0, guest) for guest in host.movable if fits_without({guest.instance})]
    leaving = {guest.instance for guest in host.movable}
    if alone or not fits_without(leaving):
        return alone
    for guest in sorted(host.movable, key=_memory_mb):
        if fits_without(leaving - {guest.instance}):
            leaving.remove(guest.instance)
    return [(1.0, guest) for guest in host.movable if guest.instance in leaving]


def _memory_mb(guest: MovableGuest) -> int:
    return guest.frees(Pool(MEMORY_MB))


def _by_benefit_per_move(
    space: SearchSpace,
    state: SearchState,
    host: HostSnapshot,
    benefits: list[tuple[float, MovableGuest]],
    limits: GreedyLimits,
) -> Iterator[MovableGuest]:
    """Yield the guests by benefit per move. The moves are counted only for a guest that could be best."""
    queue = [(share, 0, guest) for share, guest in benefits if space.kind_of(guest, host) not in limits.stuck]
    while queue:
        queue.sort(key=lambda entry: (entry[0], -entry[1], -_memory_mb(entry[2])))
        share, moves, guest = queue.pop()
        if moves:
            yield guest
        elif destination := next(
            _destinations(space, state, space.kind_of(guest, host), limits, not limits.chain), None
        ):
            if destination.min_moves:
                queue.append((share / (1 + destination.min_moves), 1 + destination.min_moves, guest))
            else:
                yield guest


def _destinations(
    space: SearchSpace, state: SearchState, kind: GuestKind, limits: GreedyLimits, vacant: bool
) -> Iterator[Candidate]:
    space.budget.spend(1)
    return (c for c in space.candidates(state, kind, vacant) if c.host not in limits.closed)


def _move_away(
    space: SearchSpace, state: SearchState, guest: MovableGuest, host: HostSnapshot, limits: GreedyLimits
) -> SearchState | None:
    kind = space.kind_of(guest, host)
    for candidate in _destinations(space, state, kind, limits, vacant=True):
        if after := move_guest(space, state, guest, host.name, candidate.host):
            return after
    for chain, hosts in enumerate(_HOSTS_TRIED[: limits.chain]):
        # Displacing a guest of the same kind would only pass the problem on.
        inner = GreedyLimits(limits.max_moves - 1, limits.closed, limits.stuck | {kind}, chain)
        for candidate in islice(_destinations(space, state, kind, limits, vacant=False), hosts):
            if ready := clear(space, state, kind, candidate, inner, guest.instance):
                return move_guest(space, ready, guest, host.name, candidate.host)
    return None


def without_needless_moves(space: SearchSpace, state: SearchState) -> SearchState:
    """Drop each move that the plan works without. Later moves can make an early one needless."""
    with contextlib.suppress(BudgetSpent):
        for move in reversed(state.moves):
            end = with_request_placed(space, state)
            held = {Pool(name): n for name, n in move.allocation.resources.items()}
            if end is None or space.host(end, move.source).gaps(held):
                continue
            others = [
                other
                for other in state.moves
                if other.instance != move.instance and (move.group is None or other.group != move.group)
            ]
            shorter = replay(space, others)
            if shorter is not None and with_request_placed(space, shorter) is not None:
                state = shorter
    return state


def without_detours(space: SearchSpace, state: SearchState) -> SearchState | None:
    """Send each guest straight to its final host. Return None if the scheduler refuses that."""
    direct: dict[str, Migration] = {}
    for move in state.moves:
        direct[move.instance] = direct.pop(move.instance, move)._replace(destination=move.destination)
    with contextlib.suppress(BudgetSpent):
        return replay(space, [move for move in direct.values() if move.source != move.destination])
    return None
