"""How far a plan has got. The store keeps no record of plans, so it is inferred from the allocations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numasched.errors import InvalidFleet
from numasched.model import Allocation, Role
from numasched.model._internal import with_allocations
from numasched.planning._plan import Move, ends_in, starts_from
from numasched.planning._target import Target, holdings_in, host_in


def moves_made(target: Target, moves: Sequence[Move]) -> tuple[int, int]:
    """Return the least and the most moves that can have been made.

    A guest that someone has deleted, or moved off the plan's route, does not tell whether its moves were.
    """
    held = {instance: holdings_in(target, instance) for instance in {move.instance for move in moves}}
    routes = {(move.instance, host) for move in moves for host in (move.source, move.destination)}
    held = {instance: ends for instance, ends in held.items() if ends and (instance, ends[0][0]) in routes}
    least = _least_made(target, moves, held)
    return least, next((n for n in range(least, len(moves)) if moves[n].instance in held), len(moves))


def _least_made(
    target: Target, moves: Sequence[Move], held: Mapping[str, list[tuple[str, Allocation]]]
) -> int:
    counts = _consistent_counts(moves, {instance: ends[0][0] for instance, ends in held.items()})
    if len(counts) == 1:
        return counts[0]
    # A guest that leaves and comes back is on the same host before and after, but on other CPUs.
    for count in counts:
        if count < len(moves) and _is_next(target, moves[count]):
            return count
    for count in reversed(counts):
        last_moves = {move.instance: move for move in moves[counts[0] : count] if move.instance in held}
        if last_moves and all(ends_in(move, held[move.instance][0][1]) for move in last_moves.values()):
            return count
    return counts[0]  # nothing shows that the round trip was made


def _consistent_counts(moves: Sequence[Move], where: Mapping[str, str]) -> list[int]:
    """Return the numbers of moves made that would explain where the guests are, in ascending order."""
    misplaced: set[str] = set()
    possible = {0}
    for count, move in enumerate(moves, 1):
        # A guest that has gone since does not undo the moves after its own.
        if move.instance in where:
            (misplaced.discard if where[move.instance] == move.destination else misplaced.add)(move.instance)
            if not misplaced:
                possible.add(count)
    counts = [max(possible)]
    misplaced.clear()
    for count in reversed(range(counts[0])):
        move = moves[count]
        if move.instance in where:
            (misplaced.discard if where[move.instance] == move.source else misplaced.add)(move.instance)
        if not misplaced and count in possible:
            counts.append(count)
    return counts[::-1]


def _is_next(target: Target, move: Move) -> bool:
    return is_as_planned(target, move) if move.fingerprint else is_under_way(target, move)


def is_under_way(target: Target, move: Move) -> bool:
    ends = [(name, allocation.role) for name, allocation in holdings_in(target, move.instance)]
    return ends == [(move.source, Role.SOURCE), (move.destination, Role.DESTINATION)]


def is_as_planned(target: Target, move: Move) -> bool:
    """Whether both hosts exist and match the move's fingerprint, leaving out the move's own claim."""
    try:
        source, destination = host_in(target, move.source), host_in(target, move.destination)
    except InvalidFleet:
        return False
    others = tuple([held for held in destination.allocations if held.instance != move.instance])
    return move.fingerprint is None or starts_from(move, source, with_allocations(destination, others))
