"""`make_room`: run the searches in turn, and check the best plan against the scheduler."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from enum import StrEnum
from itertools import chain, islice

import attrs

from numasched._collector import collector_paused
from numasched.errors import InvalidInput, MissingExtra, NoValidHost, some_of
from numasched.formats import load_request
from numasched.formats._internal import Source
from numasched.hardware._internal import Budget, BudgetSpent
from numasched.model import Operation, Request
from numasched.model._internal import BOOTS, instances_of
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room import solver as _solver
from numasched.planning._make_room.domains import roomiest_domains
from numasched.planning._make_room.exhaustive import ExhaustiveSearch
from numasched.planning._make_room.greedy import (
    GreedyLimits,
    greedy_plan,
    without_detours,
    without_needless_moves,
)
from numasched.planning._make_room.hosts import NEVER
from numasched.planning._make_room.infeasibility import fleet_shortage, guests_in_the_way, why_infeasible
from numasched.planning._make_room.moves import rehearse, with_request_placed
from numasched.planning._make_room.space import SearchSpace, SearchState
from numasched.planning._make_room.spread_groups import kept_apart
from numasched.planning._movable import (
    LIVE_ONLY,
    Permitted,
    Stuck,
    check_aliases_of,
    gentlest_first,
    immovable_among,
)
from numasched.planning._plan import Plan, Progress, no_progress
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run

# The budgets at an effort of 1. A step is about one fit; the solver counts its own deterministic seconds.
_GREEDY_STEPS = 30_000
_EXHAUSTIVE_STEPS = 5_000
_SOLVER_SECONDS = 0.5
_MAX_MOVES = 10_000
_DOMAINS_TRIED = 8


class RoomOutcome(StrEnum):
    """How a search for room ended."""

    #: The request fits without any move.
    FITS = "fits"
    #: There is a plan.
    FOUND = "found"
    #: It is proven that no permitted moves, however many, let the request fit.
    IMPOSSIBLE = "impossible"
    #: There may be a plan, but none was found within the limits.
    NOT_FOUND = "not-found"


@attrs.frozen
class Room:
    """The answer of `make_room`. It is truthy if the request fits once the ``plan`` has been applied.

    ``hosts`` are where the scheduler then puts the request's instances. No plan has fewer moves than
    ``lower_bound``, and ``proven_smallest`` says that this plan has exactly that many. Without a plan,
    ``reason`` says why there is none. If that is proven, ``stuck`` has the immovable guests in the way.
    """

    outcome: RoomOutcome
    plan: Plan | None = None
    hosts: tuple[str, ...] = ()
    proven_smallest: bool = False
    lower_bound: int | None = None
    reason: str | None = None
    stuck: tuple[Stuck, ...] = attrs.field(default=(), kw_only=True)

    def __bool__(self) -> bool:
        return self.plan is not None


def make_room(
    scheduler: Scheduler,
    request: Source | Request,
    *,
    operation: Permitted = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    max_moves: int | None = None,
    effort: float = 1.0,
    solver: bool | None = None,
    progress: Progress | None = None,
) -> Room:
    """Plan the fewest moves after which the request fits. The scheduler is left as it is.

    :param operation: the operation that is permitted, or a list of them, as in `drain`.
    :param immovable: instances that must stay, besides those that allow no permitted operation.
    :param max_moves: the most moves that a plan may have.
    :param effort: scales how long the search may take. It counts work, not time, so answers repeat.
    :param solver: whether to use OR-Tools where the other searches leave the answer open. The default is
        to use it if it is installed; true raises `MissingExtra` if it is not.
    """
    request, run = load_request(request), dry_run(scheduler)
    groups = LooseGroups(run.fleet, request)
    room = find_room(
        run, request, immovable, max_moves, effort, solver, progress, groups, gentlest_first(operation)
    )
    groups.warn_of(room.plan.moves if room.plan else ())
    return room


@collector_paused()
def find_room(
    run: DryRun,
    request: Request,
    immovable: Collection[str] = (),
    max_moves: int | None = None,
    effort: float = 1.0,
    solver: bool | None = None,
    progress: Progress | None = None,
    groups: LooseGroups | None = None,
    operations: Sequence[Operation] = LIVE_ONLY,
) -> Room:
    """Do the work of `make_room`, without its warnings. The dry run is left as it is."""
    check_limits(max_moves, effort)
    if solver and not _solver.is_installed():
        raise MissingExtra("planning", "making room with the solver")
    immovable = immovable_among(run.view, immovable)
    if hosts := _hosts_for(run, request):
        return Room(RoomOutcome.FITS, Plan(), hosts, proven_smallest=True, lower_bound=0)

    instances = _still_to_place(run, request)
    limit = _MAX_MOVES if max_moves is None else min(max_moves, _MAX_MOVES)

    def search_in(space: SearchSpace) -> Room:
        search = _RoomSearch(space, limit, effort, groups)
        if (reason := why_infeasible(space, instances)) is not None:
            search.lower_bound = NEVER
        elif instances > 1:
            return search.for_batch(request, instances)
        else:
            search.run(_solver.is_installed() if solver is None else solver, progress or no_progress)
        return search.answer(request, reason)

    room = search_in(space := SearchSpace(run, request, immovable, operations))
    if len(operations) > 1 and not (room.plan and len(room.plan.moves) == 1):
        # A guest that allows a live migration may have a host only by a cold move.
        room = _shorter(
            room, search_in(space := SearchSpace(run, request, immovable, operations, widest=True))
        )
    if room.outcome is RoomOutcome.IMPOSSIBLE:
        return _with_guests_in_the_way(room, space, instances)
    return room


def _shorter(gentle: Room, wide: Room) -> Room:
    """Prefer the gentle plan unless the other has fewer moves. Only the wider search's bound holds."""
    if gentle.plan is None or (wide.plan and len(wide.plan.moves) < len(gentle.plan.moves)):
        return wide
    moves = len(gentle.plan.moves)
    bound = min(wide.lower_bound or 1, moves)
    return attrs.evolve(gentle, lower_bound=bound, proven_smallest=bound == moves)


def _with_guests_in_the_way(room: Room, space: SearchSpace, instances: int) -> Room:
    if not (stuck := guests_in_the_way(space)) or fleet_shortage(space, instances):
        return room
    check_aliases_of(space.start.run, stuck)
    names = some_of([guest.instance for guest in stuck])
    return attrs.evolve(room, stuck=stuck, reason=f"{room.reason}; {names} cannot move")


def _still_to_place(run: DryRun, request: Request) -> int:
    """Count the instances that need room. Those of a repeated batch keep the claims that they have."""
    if request.operation not in BOOTS:
        return 1
    return sum(not run.txn.holdings(instance) for instance in instances_of(request))


def check_limits(max_moves: int | None, effort: float = 1.0) -> None:
    if max_moves is not None and max_moves < 0:
        raise InvalidInput("must not be negative", key="max_moves", value=max_moves)
    if not (effort > 0 and math.isfinite(effort)):
        raise InvalidInput("must be a number above 0", key="effort", value=effort)


class _RoomSearch:
    """Runs the searches in turn, and keeps the best plan and the best lower bound so far."""

    def __init__(self, space: SearchSpace, max_moves: int, effort: float, groups: LooseGroups | None) -> None:
        self._space = space
        self._groups = groups
        self._max_moves = max_moves
        self._effort = effort
        self._best: SearchState | None = None
        self.lower_bound = 1
        self._allow(_GREEDY_STEPS)

    @property
    def _max_useful(self) -> int:
        """The most moves that a plan may have and still be of use."""
        return self._max_moves if self._best is None else self._best.length - 1

    def _allow(self, steps: int) -> None:
        self._space.budget = Budget(math.ceil(min(steps * self._effort, NEVER)))

    def _first_bound(self) -> int:
        self._space.budget = Budget(NEVER)  # it takes at most one fit for each host
        return max(self._space.min_moves(self._space.start), 1)

    def _offer(self, found: SearchState | None) -> None:
        if found is not None:
            self._allow(_GREEDY_STEPS)
            self._best = without_needless_moves(self._space, found)

    def run(self, with_solver: bool, progress: Progress) -> None:
        self.lower_bound = self._first_bound()
        stages = [self._greedy, self._exhaustive, *([self._solve, self._bound] if with_solver else [])]
        for done, stage in enumerate(stages):
            progress(done, len(stages))
            if self.lower_bound <= self._max_useful:
                self._allow(_GREEDY_STEPS)
                stage()
        progress(len(stages), len(stages))

    def _greedy(self) -> None:
        self._offer(greedy_plan(self._space, self._space.start, GreedyLimits(self._max_useful)))

    def _exhaustive(self) -> None:
        self._allow(_EXHAUSTIVE_STEPS)
        search = ExhaustiveSearch(self._space)
        self._best = search.plan(self._max_useful) or self._best
        self.lower_bound = max(self.lower_bound, search.lower_bound)

    def _solve(self) -> None:
        self._offer(_solver.solver_plan(self._space, self._max_useful, _SOLVER_SECONDS * self._effort))

    def _bound(self) -> None:
        # The model moves a guest at most twice, so if it has any solution it has one within this many moves.
        enough = 2 * sum(len(host.host.allocations) for host in self._space.hosts(self._space.start))
        max_moves = min(self._max_useful, enough)
        bound = _solver.solver_bound(self._space, max_moves, _SOLVER_SECONDS * self._effort)
        self.lower_bound = max(self.lower_bound, bound if max_moves == enough else min(bound, max_moves + 1))

    def for_batch(self, request: Request, instances: int) -> Room:
        """The first instance of an affinity group binds the rest, so several domains are tried for it."""
        self.lower_bound = self._first_bound()
        best = self._in_turn(request, instances, _GREEDY_STEPS)
        for hosts in islice(roomiest_domains(self._space), _DOMAINS_TRIED):
            if best.proven_smallest:
                break
            self._space.within = hosts
            room = self._in_turn(request, instances, _GREEDY_STEPS // _DOMAINS_TRIED)
            self._space.within = None
            if room.plan and (best.plan is None or len(room.plan.moves) < len(best.plan.moves)):
                best = room
        return best

    def _in_turn(self, request: Request, instances: int, steps: int) -> Room:
        """Make room for one instance after another.

        The instances are not there yet when the moves are made, so a guest that moves to one of their hosts
        may get another cell than was planned. If that spoils the plan, those hosts take no moves.
        """
        for keep_clear in (False, True):
            self._allow(steps)
            found = self._one_by_one(instances, keep_clear)
            self._allow(steps)
            for plan in (without_detours(self._space, found), found) if found else ():
                self._best = plan
                if answer := self.answer(request, None):
                    return answer
        self._best = None
        return self.answer(request, None)

    def _one_by_one(self, instances: int, keep_clear: bool) -> SearchState | None:
        space, state, taken = self._space, self._space.start, frozenset[str]()
        with contextlib.suppress(BudgetSpent):
            for number in range(instances):
                limits = GreedyLimits(self._max_moves, closed=taken if keep_clear else frozenset())
                ready = greedy_plan(space, state, limits)
                space.budget.spend(-2)  # placing an instance does not count as searching
                placed = ready and with_request_placed(space, ready, f"instance {number} of the request")
                if ready is None or placed is None:
                    return None
                taken |= {
                    name for name, host in placed.changed.items() if host is not ready.changed.get(name)
                }
                state = placed
            return state
        return None

    def answer(self, request: Request, infeasible: str | None) -> Room:
        bound = 1 if self._space.undecided or self._space.refused_across_hosts else self.lower_bound
        if self._best is not None:
            self._allow(_GREEDY_STEPS)
            apart = kept_apart(self._space, self._best, self._groups) if self._groups else self._best
            if apart is not self._best and (room := _rehearsed(self._space, request, apart, bound)):
                return room
            if room := _rehearsed(self._space, request, self._best, bound):
                return room
        elif bound >= NEVER:
            reason = infeasible or "no arrangement that the moves can reach has room for it"
            return Room(RoomOutcome.IMPOSSIBLE, reason=reason)
        reason = "the search reached the limit of its effort"
        if self._space.refused_across_hosts or (
            self._best is not None and self._space.wanted.reads_whole_fleet
        ):
            reason = "the search cannot allow for a shared provider, or a plugin that looks across hosts"
        if bound > self._max_moves:
            reason = f"any plan needs more moves than the limit of {self._max_moves}"
        return Room(RoomOutcome.NOT_FOUND, lower_bound=bound, reason=reason)


def _rehearsed(space: SearchSpace, request: Request, state: SearchState, bound: int) -> Room | None:
    """Check a plan against the whole scheduler, with every request prepared afresh."""
    for gentlest in space.rehearsals:
        run = space.start.run.fork()
        moves = tuple(chain.from_iterable(rehearse(space, run, state, gentlest)))
        if len(moves) == state.length and (hosts := _hosts_for(run, request)):
            return Room(
                RoomOutcome.FOUND, Plan(moves), hosts, bound >= state.length, min(bound, state.length)
            )
    return None


def _hosts_for(run: DryRun, request: Request) -> tuple[str, ...]:
    """Return the hosts that the scheduler would choose, or none if it refuses the request."""
    try:
        return tuple(selection.host for selection in run.fork().schedule(request))
    except NoValidHost:
        return ()
