"""From a request to a plan: the searches in turn, and a rehearsal of the result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection

from numasched._collector import collector_paused
from numasched.errors import InvalidInput, MissingExtra, NoValidHost
from numasched.formats import load_request
from numasched.formats._internal import Source
from numasched.hardware._internal import Budget, BudgetSpent
from numasched.model import Operation, Request
from numasched.model._internal import BOOTS, instances_of
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room import solver as _solver
from numasched.planning._make_room.answer import Room, RoomOutcome
from numasched.planning._make_room.board import Board, State
from numasched.planning._make_room.exhaustive import Exhaustive
from numasched.planning._make_room.greedy import Scope, greedy_plan, without_detours, without_needless_moves
from numasched.planning._make_room.infeasibility import why_hopeless
from numasched.planning._make_room.sites import NEVER
from numasched.planning._make_room.spread_groups import kept_apart
from numasched.planning._movable import immovable_among
from numasched.planning._plan import Plan, Progress, unwatched
from numasched.planning._plugins import looks_across_hosts
from numasched.planning._rehearsal import is_allowed, rehearse
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import copy_of
from numasched.stores._internal import backend_of

# At an effort of 1. A step is about one fit; the solver counts its own deterministic seconds.
_GREEDY_STEPS = 30_000
_EXHAUSTIVE_STEPS = 5_000
_SOLVER_SECONDS = 0.5
_MOST_MOVES = 10_000


def make_room(
    scheduler: Scheduler,
    request: Source | Request,
    *,
    immovable: Collection[str] = (),
    max_moves: int | None = None,
    effort: float = 1.0,
    solver: bool | None = None,
    progress: Progress | None = None,
) -> Room:
    """Plan the fewest live migrations after which the request fits. The scheduler is left as it is.

    :param immovable: instances that must stay, besides those that cannot be live-migrated.
    :param max_moves: the most moves that a plan may have.
    :param effort: scales how long the search may take. It counts work, not time, so answers repeat.
    :param solver: whether to use OR-Tools where the other searches leave the answer open. The default is
        to use it if it is installed; true raises `MissingExtra` if it is not.
    """
    request = load_request(request)
    groups = LooseGroups(scheduler.fleet, request)
    room = find_room(scheduler, request, immovable, max_moves, effort, solver, progress, groups)
    groups.warn_of(room.plan.moves if room.plan else ())
    return room


@collector_paused()
def find_room(
    scheduler: Scheduler,
    request: Request,
    immovable: Collection[str] = (),
    max_moves: int | None = None,
    effort: float = 1.0,
    solver: bool | None = None,
    progress: Progress | None = None,
    groups: LooseGroups | None = None,
) -> Room:
    """`make_room`, without its warnings."""
    check_limits(max_moves, effort)
    if solver and not _solver.is_installed():
        raise MissingExtra("planning", "making room with the solver")
    copy = copy_of(scheduler)
    immovable = immovable_among(copy.fleet, immovable)
    with contextlib.suppress(NoValidHost):
        hosts = tuple(selection.host for selection in copy.select(request))
        return Room(RoomOutcome.FITS, Plan(), hosts, proven_smallest=True, lower_bound=0)

    board = Board(copy, request, immovable)
    instances = _still_to_place(copy, request)
    search = _Search(board, _MOST_MOVES if max_moves is None else min(max_moves, _MOST_MOVES), effort, groups)
    if (reason := why_hopeless(board, instances)) is not None:
        search.lower_bound = NEVER
    elif instances > 1:
        return search.for_batch(copy, request, instances)
    else:
        search.run(_solver.is_installed() if solver is None else solver, progress or unwatched)
    return search.answer(copy, request, reason)


def _still_to_place(scheduler: Scheduler, request: Request) -> int:
    """A batch that is repeated keeps the claims that its instances have."""
    if request.operation not in BOOTS:
        return 1
    return sum(not backend_of(scheduler.store).holdings(instance) for instance in instances_of(request))


def check_limits(max_moves: int | None, effort: float = 1.0) -> None:
    if max_moves is not None and max_moves < 0:
        raise InvalidInput("must not be negative", key="max_moves", value=max_moves)
    if not (effort > 0 and math.isfinite(effort)):
        raise InvalidInput("must be a number above 0", key="effort", value=effort)


class _Search:
    def __init__(self, board: Board, max_moves: int, effort: float, groups: LooseGroups | None) -> None:
        self._board = board
        self._groups = groups
        self._max_moves = max_moves
        self._effort = effort
        self._best: State | None = None
        self.lower_bound = 1
        self._allow(_GREEDY_STEPS)

    @property
    def _most(self) -> int:
        """The most moves that a plan may have and still be of use."""
        return self._max_moves if self._best is None else self._best.length - 1

    def _allow(self, steps: int) -> None:
        self._board.budget = Budget(math.ceil(min(steps * self._effort, NEVER)))

    def _first_bound(self) -> int:
        self._board.budget = Budget(NEVER)  # it takes at most one fit for each host
        return max(self._board.fewest(self._board.start), 1)

    def _offer(self, found: State | None) -> None:
        if found is not None:
            self._allow(_GREEDY_STEPS)
            self._best = without_needless_moves(self._board, found)

    def run(self, with_solver: bool, progress: Progress) -> None:
        self.lower_bound = self._first_bound()
        stages = [self._greedy, self._exhaustive, *([self._solve, self._bound] if with_solver else [])]
        for done, stage in enumerate(stages):
            progress(done, len(stages))
            if self.lower_bound <= self._most:
                self._allow(_GREEDY_STEPS)
                stage()
        progress(len(stages), len(stages))

    def _greedy(self) -> None:
        self._offer(greedy_plan(self._board, self._board.start, Scope(self._most)))

    def _exhaustive(self) -> None:
        self._allow(_EXHAUSTIVE_STEPS)
        search = Exhaustive(self._board)
        self._best = search.plan(self._most) or self._best
        self.lower_bound = max(self.lower_bound, search.lower_bound)

    def _solve(self) -> None:
        self._offer(_solver.solver_plan(self._board, self._most, _SOLVER_SECONDS * self._effort))

    def _bound(self) -> None:
        # The model counts each guest once, or twice if it returns; so it has an answer within this if at all.
        enough = 2 * sum(len(site.host.allocations) for site in self._board.sites(self._board.start))
        most = min(self._most, enough)
        bound = _solver.solver_bound(self._board, most, _SOLVER_SECONDS * self._effort)
        self.lower_bound = max(self.lower_bound, bound if most == enough else min(bound, most + 1))

    def for_batch(self, copy: Scheduler, request: Request, instances: int) -> Room:
        """Room for one instance after another.

        The instances are not there yet when the moves are made, so a guest that moves to one of their hosts
        may get another cell than was planned. If that spoils the plan, those hosts take no moves.
        """
        self.lower_bound = self._first_bound()
        for keep_clear in (False, True):
            self._allow(_GREEDY_STEPS)
            found = self._one_by_one(instances, keep_clear)
            self._allow(_GREEDY_STEPS)
            for plan in (without_detours(self._board, found), found) if found else ():
                self._best = plan
                if answer := self.answer(copy_of(copy), request, None):
                    return answer
        self._best = None
        return self.answer(copy, request, None)

    def _one_by_one(self, instances: int, keep_clear: bool) -> State | None:
        board, state, taken = self._board, self._board.start, frozenset[str]()
        with contextlib.suppress(BudgetSpent):
            for number in range(instances):
                ready = greedy_plan(
                    board, state, Scope(self._max_moves, taken if keep_clear else frozenset())
                )
                board.budget.spend(-2)  # seating an instance is no search
                if (
                    ready is None
                    or (seated := board.seated(ready, f"instance {number} of the request")) is None
                ):
                    return None
                taken |= {
                    name for name, site in seated.changed.items() if site is not ready.changed.get(name)
                }
                state = seated
            return state
        return None

    def answer(self, copy: Scheduler, request: Request, hopeless: str | None) -> Room:
        bound = 1 if self._board.undecided or self._board.misjudged else self.lower_bound
        if self._best is not None:
            self._allow(_GREEDY_STEPS)
            apart = kept_apart(self._board, self._best, self._groups) if self._groups else self._best
            if apart is not self._best and (room := _rehearsed(copy_of(copy), request, apart, bound)):
                return room
            if room := _rehearsed(copy, request, self._best, bound):
                return room
        elif bound >= NEVER:
            reason = hopeless or "no arrangement that live migrations can reach has room for it"
            return Room(RoomOutcome.IMPOSSIBLE, reason=reason)
        reason = "the search reached the limit of its effort"
        if self._board.misjudged or (self._best is not None and looks_across_hosts(copy, in_a_group=False)):
            reason = "the search cannot allow for a plugin that looks across hosts"
        if bound > self._max_moves:
            reason = f"any plan needs more moves than the limit of {self._max_moves}"
        return Room(RoomOutcome.NOT_FOUND, lower_bound=bound, reason=reason)


def _rehearsed(copy: Scheduler, request: Request, state: State, bound: int) -> Room | None:
    moves = []
    try:
        for step in state.steps:
            move = Request(instance=step.instance, operation=Operation.LIVE_MIGRATE)
            if not is_allowed(copy, move, step.destination):
                return None
            moves.append(rehearse(copy, step.instance, step.source, step.destination))
        hosts = tuple(selection.host for selection in copy.select(request))
    except NoValidHost:
        return None
    return Room(RoomOutcome.FOUND, Plan(tuple(moves)), hosts, bound >= state.length, min(bound, state.length))
