"""Carrying out a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import attrs

from numasched.errors import LOG, InvalidFleet, InvalidRequest, NoValidHost
from numasched.formats._sources import Source
from numasched.model import Allocation, Code, Reason, Role
from numasched.model._host import with_allocations
from numasched.planning._movable import can_move
from numasched.planning._plan import Move, Plan, Progress, fingerprint_of, load_plan, unwatched
from numasched.planning._rehearsal import request_for
from numasched.scheduler import Scheduler, Selection
from numasched.scheduler._trial import copy_of
from numasched.stores._store import backend_of

NOT_AT_SOURCE = Code("not-at-source", "it is not on its source", "it is on {found}, not on {needed}")
GONE = Code("instance-gone", "it holds nothing any more")
HOSTS_CHANGED = Code("hosts-changed", "the guests on {needed} or {subject} are not as the plan expects")
REFUSED = Code("move-refused", "the move is refused", "the move is refused: {found}")
MIGRATION_FAILED = Code("migration-failed", "the migration failed", "the migration failed: {found}")

Migrate = Callable[[Move, Selection], object]


@attrs.frozen
class Applied:
    """How far a plan got: the moves made ``earlier``, those ``made`` by this call, and those ``remaining``.

    The ``outcome`` is ``done``; ``paused`` after the steps asked for; ``changed`` if the fleet no longer
    suits the plan; or ``failed`` if a migration did. The last two have a ``reason``, about ``stopped_at``.
    """

    outcome: Literal["done", "paused", "changed", "failed"]
    earlier: tuple[Move, ...]
    made: tuple[Move, ...]
    remaining: tuple[Move, ...]
    stopped_at: Move | None = None
    reason: Reason | None = None


def apply_plan(
    scheduler: Scheduler,
    plan: Plan | Source,
    *,
    migrate: Migrate | None = None,
    steps: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Applied:
    """Make a plan's moves in the scheduler's store, at most ``steps`` of them, going on from where it is.

    For each it claims the destination, calls ``migrate(move, selection)``, and confirms. If that raises, the
    error is logged and the claim reverted. After a crash it is called again for the move under way, so it
    must be safe to repeat. All remaining moves are first tried on a copy, and ``dry_run`` does only that.
    """
    if steps is not None and steps < 0:
        raise InvalidRequest("must be 0 or more", key="steps", value=steps)
    moves = load_plan(plan).moves
    copy = copy_of(scheduler)
    start = _moves_made(copy, moves)
    end = len(moves) if steps is None else min(start + steps, len(moves))
    for move in moves[start:]:
        if (reason := _make(copy, move, None)) is not None:
            return Applied("changed", moves[:start], (), moves[start:], move, reason)
    for index in range(start, end):
        (progress or unwatched)(index, len(moves))
        if not dry_run and (reason := _make(scheduler, moves[index], migrate)) is not None:
            stopped = Applied(
                "changed", moves[:start], moves[start:index], moves[index:], moves[index], reason
            )
            return attrs.evolve(stopped, outcome="failed") if reason.code == MIGRATION_FAILED else stopped
    (progress or unwatched)(end, len(moves))
    return Applied("done" if end == len(moves) else "paused", moves[:start], moves[start:end], moves[end:])


def _holdings(scheduler: Scheduler, instance: str) -> list[tuple[str, Allocation]]:
    return backend_of(scheduler.store).holdings(instance)


def _moves_made(scheduler: Scheduler, moves: Sequence[Move]) -> int:
    """How many moves are behind us, by where their guests are. The store keeps no record of plans."""
    where = {}
    for instance in {move.instance for move in moves}:
        held = _holdings(scheduler, instance)
        where[instance] = held[0][0] if held else None
    astray: set[str] = set()
    possible = [0]
    for count, move in enumerate(moves, 1):
        # A guest that has been deleted since does not undo the moves after its own.
        if where[move.instance] is not None:
            (astray.discard if where[move.instance] == move.destination else astray.add)(move.instance)
            if not astray:
                possible.append(count)
    # A guest that leaves and comes back is at home both before and after, but on other CPUs.
    for count in possible[:-1]:
        move = moves[count]
        if move.fingerprint and where[move.instance] == move.source and _is_as_planned(scheduler, move):
            return count
    return possible[-1]


def _is_as_planned(scheduler: Scheduler, move: Move) -> bool:
    """It disregards the move's own claim."""
    try:
        source, destination = scheduler.store.host(move.source), scheduler.store.host(move.destination)
    except InvalidFleet:
        return False
    others = tuple([held for held in destination.allocations if held.instance != move.instance])
    return move.fingerprint in (None, fingerprint_of(source, with_allocations(destination, others)))


def _make(scheduler: Scheduler, move: Move, migrate: Migrate | None) -> Reason | None:
    held = _holdings(scheduler, move.instance)
    ends = [(name, allocation.role) for name, allocation in held]
    resumed = ends == [(move.source, Role.SOURCE), (move.destination, Role.DESTINATION)]
    try:
        if not resumed and (reason := _obstacle(scheduler, move, held)) is not None:
            return reason
        (selection,) = scheduler.schedule(request_for(move))
    except (InvalidFleet, InvalidRequest, NoValidHost) as error:
        return Reason(REFUSED, found=" ".join(str(error).split()))
    # Someone may have written between the check and the claim. A resumed move may be under way, so it ends.
    if not resumed and not _is_as_planned(scheduler, move):
        scheduler.revert(move.instance)
        return Reason(HOSTS_CHANGED, move.source, subject=move.destination)
    try:
        if migrate is not None:
            migrate(move, selection)
    except Exception as error:
        LOG.exception("the migration of %r to %r failed", move.instance, move.destination)
        scheduler.revert(move.instance)
        return Reason(MIGRATION_FAILED, found=str(error) or type(error).__name__)
    scheduler.confirm(move.instance)
    return None


def _obstacle(scheduler: Scheduler, move: Move, held: list[tuple[str, Allocation]]) -> Reason | None:
    if not held:
        return Reason(GONE)
    name, allocation = held[0]
    if name != move.source:
        return Reason(NOT_AT_SOURCE, move.source, name)
    source, destination = scheduler.store.host(move.source), scheduler.store.host(move.destination)
    movable = can_move(allocation, source, operation=move.operation)
    if movable is not True:
        return movable
    if not _is_as_planned(scheduler, move):
        return Reason(HOSTS_CHANGED, move.source, subject=move.destination)
    # The claim names its destination, which skips the configured filters.
    verdict = scheduler.explain(attrs.evolve(request_for(move), force_hosts=())).hosts[destination.name]
    return None if verdict.fits else Reason(REFUSED, found=f"{destination.name}: {verdict.reasons[0]}")
