"""`rebalance`: run the searches, and count what each move gains as the scheduler makes it."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from numasched._collector import collector_paused
from numasched.errors import InvalidInput
from numasched.formats._internal import Source, fields
from numasched.model import Flavor, Operation, Request
from numasched.planning._capacity.capacity import one_new_guest, schedule_until_full
from numasched.planning._capacity.fill import HostFiller
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room.infeasibility import guests_in_the_way
from numasched.planning._make_room.moves import rehearse
from numasched.planning._make_room.space import SearchSpace, SearchState
from numasched.planning._movable import Permitted, Stuck, check_aliases_of, gentlest_first, immovable_among
from numasched.planning._plan import Plan, Progress, no_progress
from numasched.planning._plugins import reads_other_hosts
from numasched.planning._rebalance.search import GainSearch
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run

_MAX_MOVES = 10_000


@attrs.frozen
class Rebalancing:
    """How many of the guests fit ``before`` and ``after`` the ``plan``.

    ``gains`` has, for each move, how many more fit than before the plan once that move is made. If there
    is no gain, ``stuck`` has the immovable guests that are in the way.
    """

    before: int
    after: int
    plan: Plan
    gains: tuple[int, ...]
    stuck: tuple[Stuck, ...] = ()


@collector_paused()
def rebalance(
    scheduler: Scheduler,
    request: Request | Flavor | Source,
    *,
    max_moves: int = 20,
    operation: Permitted = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    progress: Progress | None = None,
) -> Rebalancing:
    """Plan at most ``max_moves`` moves after which as many such guests fit as possible. Nothing is changed.

    Guests are counted as by `capacity`. ``operation`` and ``immovable`` are as in `drain`.
    """
    max_moves = fields.argument("max_moves", max_moves, fields.integer(maximum=_MAX_MOVES), InvalidInput)
    operations, report = gentlest_first(operation), progress or no_progress
    single, run = one_new_guest(request), dry_run(scheduler)
    staying, groups = immovable_among(run.view, immovable), LooseGroups(run.fleet, single)
    space = SearchSpace(run, single, staying, operations)
    best = _Rebalancer(space, single, groups, max_moves).plan(report)
    if len(operations) > 1 and len(best.plan.moves) < max_moves:
        # A guest that allows a live migration may have a host only by a cold move.
        space = SearchSpace(run, single, staying, operations, widest=True)
        wide = _Rebalancer(space, single, groups, max_moves).plan(no_progress)
        best = wide if wide.after > best.after else best
    if max_moves and not best.plan.moves:
        best = attrs.evolve(best, stuck=guests_in_the_way(space))
        check_aliases_of(run, best.stuck)
    groups.warn_of(best.plan.moves)
    report(max_moves, max_moves)
    return best


class _Rebalancer:
    def __init__(self, space: SearchSpace, request: Request, groups: LooseGroups, max_moves: int) -> None:
        self._space = space
        self._request = request
        run = space.start.run
        self._filler = HostFiller(run, run.refresh(space.wanted.prepared, "capacity-0"))
        self._search = GainSearch(space, self._filler, groups, max_moves)
        self._by_host = {host.name: self._search.count_on(host) for host in space.hosts(space.start)}
        self._before = sum(self._by_host.values())

    def plan(self, progress: Progress) -> Rebalancing:
        search, wanted = self._search, self._space.wanted
        state = search.without_needless_moves(search.exhaustive(search.greedy(progress)), search.gain)
        # If a guest's room depends on other hosts, the hosts' own counts may not add up to the fleet's.
        adds_up = True
        if (
            wanted.request.server_group
            or wanted.request.hinted_hosts
            or reads_other_hosts(state.run, wanted.prepared)
        ):
            expected = self._before, self._before + search.gain(state)
            self._before = self._scheduled(self._space.start.run)
            adds_up = expected == (self._before, self._scheduled(state.run))
        if not adds_up:
            state = search.without_needless_moves(state, lambda state: self._scheduled(state.run))
        found = [self._rehearsed(state, gentlest, adds_up) for gentlest in self._space.rehearsals]
        return max(found, key=lambda result: result.after)

    def _scheduled(self, run: DryRun) -> int:
        return schedule_until_full(run.fork(), self._request, no_progress)[0].total()

    def _rehearsed(self, state: SearchState, gentlest: bool, adds_up: bool) -> Rebalancing:
        """Make the moves with every request prepared afresh. The plan ends where it has gained most."""
        run, counts, total = self._space.start.run.fork(), dict(self._by_host), self._before
        moves, gains = [], [0]
        for commit in rehearse(self._space, run, state, gentlest):
            touched = {name for move in commit for name in (move.source, move.destination)}
            for name in touched if adds_up else ():
                now = self._filler.until_full(run.txn.host(name)).guests
                total, counts[name] = total + now - counts[name], now
            moves += commit
            gains += gains[-1:] * (len(commit) - 1)  # so the plan never ends within the move of a group
            gains.append((total if adds_up else self._scheduled(run)) - self._before)
        end = gains.index(max(gains))
        return Rebalancing(
            self._before, self._before + gains[end], Plan(tuple(moves[:end])), tuple(gains[1 : end + 1])
        )
