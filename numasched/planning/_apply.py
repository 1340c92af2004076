"""Carrying out a plan."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import attrs

from numasched.errors import LOG, InvalidFleet, InvalidRequest, NoValidHost
from numasched.formats._internal import Source
from numasched.model import Allocation, Code, Reason, Role
from numasched.model._internal import EMPTY, FrozenDict, with_allocations
from numasched.planning._movable import can_move
from numasched.planning._plan import Move, Plan, Progress, ends_in, load_plan, starts_from, unwatched
from numasched.planning._rehearsal import request_for
from numasched.scheduler import Scheduler, Selection
from numasched.scheduler._internal import copy_of
from numasched.stores._internal import backend_of

NOT_AT_SOURCE = Code("not-at-source", "it is not on its source", "it is on {found}, not on {needed}")
GONE = Code("instance-gone", "it holds nothing any more")
HOSTS_CHANGED = Code("hosts-changed", "the guests on {needed} or {subject} are not as the plan expects")
REFUSED = Code("move-refused", "the move is refused", "the move is refused: {found}")
MIGRATION_FAILED = Code("migration-failed", "the migration failed", "the migration failed: {found}")
OVERTAKEN = Code(
    "move-overtaken",
    "someone else ended its move",
    "someone else ended its move, and it now has a claim on {found}",
)

Migrate = Callable[[Move, Selection], object]


@attrs.frozen
class Applied:
    """How far a plan got: the moves made ``earlier``, those ``made`` by this call, and those ``remaining``.

    The ``outcome`` is ``done``; ``paused`` after the steps asked for; ``changed`` if the fleet no longer
    suits the plan; or ``failed`` if a migration did. The last two have a ``reason``, about ``stopped_at``.
    Once it is ``done``, ``left_behind`` has the guests that are on hosts which the plan ``empties``, by host.
    """

    outcome: Literal["done", "paused", "changed", "failed"]
    earlier: tuple[Move, ...]
    made: tuple[Move, ...]
    remaining: tuple[Move, ...]
    stopped_at: Move | None = None
    reason: Reason | None = None
    left_behind: Mapping[str, tuple[str, ...]] = EMPTY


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
    plan = load_plan(plan)
    moves = plan.moves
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
    if end < len(moves):
        return Applied("paused", moves[:start], moves[start:end], moves[end:])
    left = _guests_on(copy if dry_run else scheduler, plan.empties)
    return Applied("done", moves[:start], moves[start:], (), left_behind=left)


def _guests_on(scheduler: Scheduler, names: Iterable[str]) -> Mapping[str, tuple[str, ...]]:
    found = {}
    for name in names:
        with contextlib.suppress(InvalidFleet):  # an emptied host may have been removed since
            if guests := {held.instance for held in scheduler.store.host(name).allocations}:
                found[name] = tuple(sorted(guests))
    return FrozenDict(found)


def _holdings(scheduler: Scheduler, instance: str) -> list[tuple[str, Allocation]]:
    return backend_of(scheduler.store).holdings(instance)


def _moves_made(scheduler: Scheduler, moves: Sequence[Move]) -> int:
    """How many moves are behind us, by where their guests are. The store keeps no record of plans."""
    held = {instance: _holdings(scheduler, instance) for instance in {move.instance for move in moves}}
    counts = _counts_that_suit(moves, {instance: ends[0][0] for instance, ends in held.items() if ends})
    if len(counts) == 1:
        return counts[0]
    # A guest that leaves and comes back is at home both before and after, but on other CPUs.
    for count in counts:
        if count < len(moves) and _is_next(scheduler, moves[count]):
            return count
    for count in reversed(counts):
        last_moves = {move.instance: move for move in moves[counts[0] : count] if held[move.instance]}
        if last_moves and all(ends_in(move, held[move.instance][0][1]) for move in last_moves.values()):
            return count
    return counts[0]  # nothing shows that the round trip was made


def _counts_that_suit(moves: Sequence[Move], where: Mapping[str, str]) -> list[int]:
    """The most moves that would leave their guests where they are, after any fewer that would do the same."""
    astray: set[str] = set()
    possible = {0}
    for count, move in enumerate(moves, 1):
        # A guest that has been deleted since does not undo the moves after its own.
        if move.instance in where:
            (astray.discard if where[move.instance] == move.destination else astray.add)(move.instance)
            if not astray:
                possible.add(count)
    counts = [max(possible)]
    astray.clear()
    for count in reversed(range(counts[0])):
        move = moves[count]
        if move.instance in where:
            (astray.discard if where[move.instance] == move.source else astray.add)(move.instance)
        if not astray and count in possible:
            counts.append(count)
    return counts[::-1]


def _is_next(scheduler: Scheduler, move: Move) -> bool:
    return _is_as_planned(scheduler, move) if move.fingerprint else _is_under_way(scheduler, move)


def _is_under_way(scheduler: Scheduler, move: Move) -> bool:
    ends = [(name, allocation.role) for name, allocation in _holdings(scheduler, move.instance)]
    return ends == [(move.source, Role.SOURCE), (move.destination, Role.DESTINATION)]


def _is_as_planned(scheduler: Scheduler, move: Move) -> bool:
    """It disregards the move's own claim."""
    try:
        source, destination = scheduler.store.host(move.source), scheduler.store.host(move.destination)
    except InvalidFleet:
        return False
    others = tuple([held for held in destination.allocations if held.instance != move.instance])
    return move.fingerprint is None or starts_from(move, source, with_allocations(destination, others))


def _make(scheduler: Scheduler, move: Move, migrate: Migrate | None) -> Reason | None:
    resumed = _is_under_way(scheduler, move)
    try:
        if not resumed and (reason := _obstacle(scheduler, move)) is not None:
            return reason
        (selection,) = scheduler.schedule(request_for(move))
    except (InvalidFleet, InvalidRequest, NoValidHost) as error:
        return Reason(REFUSED, found=" ".join(str(error).split()))
    # Someone may have written between the check and the claim. A resumed move may be under way, so it ends.
    if not resumed and not _is_as_planned(scheduler, move):
        scheduler.revert(move.instance)
        return Reason(HOSTS_CHANGED, move.source, subject=move.destination)
    failure = None
    try:
        if migrate is not None:
            migrate(move, selection)
    except Exception as error:
        LOG.exception("the migration of %r to %r failed", move.instance, move.destination)
        failure = str(error) or type(error).__name__
    return _end(scheduler, move, failure)


def _end(scheduler: Scheduler, move: Move, failure: str | None) -> Reason | None:
    """While the migration ran, others may have ended the move, deleted the guest, or begun another move."""
    if _is_under_way(scheduler, move):
        (scheduler.confirm if failure is None else scheduler.revert)(move.instance)
    hosts = [name for name, _ in _holdings(scheduler, move.instance)]
    if not hosts:
        return Reason(GONE)
    if hosts == [move.source]:
        return Reason(MIGRATION_FAILED, found=failure or "its claim was reverted while it ran")
    if hosts[0] == move.destination and failure is None:
        return None
    return Reason(OVERTAKEN, found=" and ".join(hosts))


def _obstacle(scheduler: Scheduler, move: Move) -> Reason | None:
    held = _holdings(scheduler, move.instance)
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
