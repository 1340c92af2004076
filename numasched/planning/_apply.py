"""Applying a plan to a store: claim, migrate and confirm each move in turn."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import attrs

from numasched.errors import LOG, InvalidFleet, InvalidRequest, NoValidHost
from numasched.formats._internal import Source
from numasched.model import Code, Reason, Request
from numasched.model._internal import EMPTY, FrozenDict
from numasched.planning._group_moves import in_commits
from numasched.planning._movable import can_move
from numasched.planning._outages import MAINTENANCE_FAILED, Maintain, Outages, hosts_from, where_to_resume
from numasched.planning._plan import Move, Plan, Progress, load_plan, no_progress
from numasched.planning._resume import is_as_planned, is_under_way, moves_made
from numasched.planning._target import Target, holdings_in, host_in
from numasched.scheduler import Scheduler, Selection
from numasched.scheduler._internal import DryRun, ask
from numasched.scheduler._internal import dry_run as start_dry_run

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
    suits the plan; or ``failed`` if a migration or a maintenance did. The last two have a ``reason``, which
    is about ``stopped_at`` if it is about a move.
    Once it is ``done``, ``left_behind`` has the guests that are on hosts which the plan ``empties``, by host.
    With waves, ``maintained`` has the hosts that this call finished, and ``disabled`` those still out.
    The ``unfinished`` hosts have not been maintained by any call, so a new plan should name only those.
    """

    outcome: Literal["done", "paused", "changed", "failed"]
    earlier: tuple[Move, ...]
    made: tuple[Move, ...]
    remaining: tuple[Move, ...]
    stopped_at: Move | None = None
    reason: Reason | None = None
    left_behind: Mapping[str, tuple[str, ...]] = EMPTY
    maintained: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    disabled: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    unfinished: tuple[str, ...] = attrs.field(default=(), kw_only=True)


def apply_plan(
    scheduler: Scheduler,
    plan: Plan | Source,
    *,
    migrate: Migrate | None = None,
    maintain: Maintain | None = None,
    steps: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Applied:
    """Make a plan's moves in the scheduler's store, at most ``steps`` of them, resuming where it stopped.

    For each move it claims the destination, calls ``migrate(move, selection)``, and confirms. If ``migrate``
    raises, the error is logged and the claim reverted. After a crash it is called again for the move under
    way, so it must be safe to repeat. All remaining moves are first tried on a copy of the fleet, and
    ``dry_run`` does only that.

    The moves of an affinity group are claimed together, and then migrated and confirmed one by one.

    In a plan with waves, each wave's hosts are disabled, emptied, given to ``maintain(hosts)``, and enabled
    when that returns. If it raises they stay disabled, and it is called again when the plan is resumed.
    """
    if steps is not None and steps < 0:
        raise InvalidRequest("must be 0 or more", key="steps", value=steps)
    plan = load_plan(plan)
    moves = plan.moves
    copy = start_dry_run(scheduler)
    position, report = where_to_resume(copy, plan, *moves_made(copy, moves)), progress or no_progress
    start = position.made
    end = len(moves) if steps is None else min(start + steps, len(moves))
    paused = Applied(
        "paused",
        moves[:start],
        moves[start:end],
        moves[end:],
        disabled=position.disabled,
        unfinished=hosts_from(plan, position.wave),
    )
    tried = _carry_out(copy, plan, range(start, len(moves)), Outages(copy, plan, position), None, no_progress)
    if tried.reason is not None:
        stopped = attrs.evolve(tried, made=(), remaining=moves[start:], maintained=())
        return attrs.evolve(stopped, disabled=paused.disabled, unfinished=paused.unfinished)
    if dry_run or (steps == 0 and (paused.remaining or position.wave < len(plan.outages))):
        report(end, len(moves))
        return tried if dry_run and not paused.remaining else paused
    return _carry_out(
        scheduler, plan, range(start, end), Outages(scheduler, plan, position, maintain), migrate, report
    )


def _carry_out(
    target: Target, plan: Plan, steps: range, outages: Outages, migrate: Migrate | None, progress: Progress
) -> Applied:
    moves, index, stopped_at = plan.moves, steps.start, None
    # For each move: itself and the later moves of its commit, and whether it is the first of that commit.
    commits = [(commit[at:], not at) for commit in in_commits(moves) for at in range(len(commit))]
    while (reason := outages.advance_to(index)) is None:
        progress(index, len(moves))
        if index >= steps.stop:
            break
        if (reason := _apply_move(target, *commits[index], migrate)) is not None:
            stopped_at = moves[index]
            break
        index += 1
    applied = Applied(
        "paused",
        moves[: steps.start],
        moves[steps.start : index],
        moves[index:],
        stopped_at,
        reason,
        maintained=outages.maintained,
        disabled=outages.disabled,
        unfinished=hosts_from(plan, outages.current),
    )
    if reason is not None:
        failed = reason.code in (MIGRATION_FAILED, MAINTENANCE_FAILED)
        return attrs.evolve(applied, outcome="failed" if failed else "changed")
    if applied.remaining:
        return applied
    return attrs.evolve(applied, outcome="done", left_behind=_guests_on(target, plan.empties))


def _guests_on(target: Target, names: Iterable[str]) -> Mapping[str, tuple[str, ...]]:
    found = {}
    for name in names:
        with contextlib.suppress(InvalidFleet):  # an emptied host may have been removed since
            if guests := {held.instance for held in host_in(target, name).allocations}:
                found[name] = tuple(sorted(guests))
    return FrozenDict(found)


def _apply_move(
    target: Target, commit: Sequence[Move], is_first: bool, migrate: Migrate | None
) -> Reason | None:
    """Make the first of these moves. The others are claimed with it, unless it is under way already."""
    move = commit[0]
    resumed = is_under_way(target, move)
    try:
        if not resumed and (reason := _obstacle(target, commit)) is not None:
            return reason
        forced = [_request(step, step.destination) for step in (commit[:1] if resumed else commit)]
        selection, *_ = target.schedule_all(forced) if len(forced) > 1 else target.schedule(forced[0])
    except (InvalidFleet, InvalidRequest, NoValidHost) as error:
        return Reason(REFUSED, found=" ".join(str(error).split()))
    # Someone may have written between the check and the claim. A resumed move must be finished anyway.
    if not resumed and not is_as_planned(target, move):
        _revert_claims(target, commit)
        return Reason(HOSTS_CHANGED, move.source, subject=move.destination)
    failure = None
    try:
        if migrate is not None and not selection.allocation.is_unused_slot:
            migrate(move, selection)
    except Exception as error:
        LOG.exception("the migration of %r to %r failed", move.instance, move.destination)
        failure = str(error) or type(error).__name__
    reason = _finish_move(target, move, failure)
    # Once a member has arrived, the others keep their claims, so that a resumed plan can reunite the group.
    if is_first and reason is not None and reason.code == MIGRATION_FAILED:
        _revert_claims(target, commit[1:])
    return reason


def _request(move: Move, *hosts: str) -> Request:
    return Request(instance=move.instance, operation=move.operation, force_hosts=hosts)


def _revert_claims(target: Target, moves: Iterable[Move]) -> None:
    for move in moves:
        if is_under_way(target, move):
            target.revert(move.instance)


def _finish_move(target: Target, move: Move, failure: str | None) -> Reason | None:
    """Confirm or revert. Meanwhile others may have ended the move, deleted the guest or moved it again."""
    if is_under_way(target, move):
        (target.confirm if failure is None else target.revert)(move.instance)
    hosts = [name for name, _ in holdings_in(target, move.instance)]
    if not hosts:
        return Reason(GONE)
    if hosts == [move.source]:
        return Reason(MIGRATION_FAILED, found=failure or "its claim was reverted while it ran")
    if hosts[0] == move.destination and failure is None:
        return None
    return Reason(OVERTAKEN, found=" and ".join(hosts))


def _obstacle(target: Target, commit: Sequence[Move]) -> Reason | None:
    """Return why the first move cannot be claimed with the others. It may raise `NoValidHost` instead."""
    for step in commit:
        if not is_under_way(target, step) and (reason := _why_it_cannot_leave(target, step)) is not None:
            return reason
    move = commit[0]
    if not is_as_planned(target, move):
        return Reason(HOSTS_CHANGED, move.source, subject=move.destination)
    # The claim will name its destination, which skips the configured filters, so ask them here.
    hosts = {step.instance: step.destination for step in commit}

    def rehearse(run: DryRun) -> Reason | None:
        if len(commit) == 1:
            return run.refusal(run.prepare(_request(move)), move.destination)
        run.fork().schedule_all(list(map(_request, commit)), hosts=hosts)
        return None

    refusal = rehearse(target) if isinstance(target, DryRun) else ask(target, rehearse)
    return None if refusal is None else Reason(REFUSED, found=f"{move.destination}: {refusal}")


def _why_it_cannot_leave(target: Target, move: Move) -> Reason | None:
    held = holdings_in(target, move.instance)
    if not held:
        return Reason(GONE)
    name, allocation = held[0]
    if name != move.source:
        return Reason(NOT_AT_SOURCE, move.source, name)
    source = host_in(target, move.source)
    host_in(target, move.destination)  # this raises if it has been removed
    movable = can_move(allocation, source, target.conf, operation=move.operation)
    return None if movable is True else movable
