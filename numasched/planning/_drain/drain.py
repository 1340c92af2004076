"""Emptying hosts, and surviving the loss of one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import attrs

from numasched.errors import InvalidRequest
from numasched.model import Allocation, Code, Host, Operation, Reason
from numasched.planning._drain.evacuees import Leaver, are_tangled
from numasched.planning._drain.search import NONE_FOUND, Arrangement, Search
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._movable import can_move, immovable_among
from numasched.planning._plan import RELOCATIONS, Move, Plan, Progress, unwatched
from numasched.planning._plugins import looks_across_hosts
from numasched.planning._rehearsal import is_allowed, rehearse
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import copy_of

Outcome = Literal["possible", "impossible", "not-found"]

INVALID_MOVE = Code("invalid-move", "its move is refused", "its move is refused: {found}")

# Each step is one exact fit. A fleet has many failures to try, so each gets a shorter search.
_STEPS_FOR_A_DRAIN = 20_000
_STEPS_FOR_A_FAILURE = 1_000


@attrs.frozen
class Stuck:
    """A guest that would have to stay on its ``host``, and why."""

    instance: str
    host: str
    reason: Reason


@attrs.frozen
class Drain:
    """Whether ``hosts`` can be emptied. ``impossible`` is proven, and ``not-found`` is not.

    ``plan`` moves every guest that is not ``stuck``, so it is of use whatever the ``outcome``.
    """

    hosts: tuple[str, ...]
    outcome: Outcome
    plan: Plan
    stuck: tuple[Stuck, ...]


@attrs.frozen
class Failure:
    """A host whose loss would leave guests ``stuck``. The ``outcome`` is as in `Drain`."""

    host: str
    outcome: Outcome
    stuck: tuple[Stuck, ...]


def drain(
    scheduler: Scheduler,
    hosts: str | Iterable[str],
    *,
    operation: Operation | str = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    progress: Progress | None = None,
) -> Drain:
    """Plan one move for each guest of these hosts, to the rest of the fleet. Nothing is changed.

    ``operation`` is ``live-migrate``, ``migrate`` or ``evacuate``. ``immovable`` names guests that must
    stay. Raises `InvalidFleet` for a host or a guest that the fleet does not have.
    """
    if operation not in RELOCATIONS:
        raise InvalidRequest(f"must be one of {', '.join(RELOCATIONS)}", key="operation", value=operation)
    copy = copy_of(scheduler)
    names, groups = _each_once(hosts), LooseGroups(copy.fleet)
    search = Search(copy, groups)
    job = _Job(copy, search, names, Operation(operation))
    staying = immovable_among(copy.fleet, immovable)
    for host in map(search.host, names):
        for allocation in _each_guest_once(host):
            job.add(allocation, host, can_move(allocation, host, staying, Operation(operation)))
    moves = job.plan(_STEPS_FOR_A_DRAIN, progress or unwatched, groups)
    groups.warn_of(moves)
    return Drain(names, job.outcome, Plan(tuple(moves), names), job.stuck)


def unabsorbed_failures(
    scheduler: Scheduler, hosts: str | Iterable[str] | None = None, *, progress: Progress | None = None
) -> tuple[Failure, ...]:
    """Fail each of these hosts alone, or each of the fleet, and return those that could not be evacuated.

    An evacuated guest is rebuilt, so devices do not hold it back. A guest in the middle of a move is left
    out, since it has room on another host; one that is being resized in place counts at its new size.
    Nothing is changed.
    """
    copy = copy_of(scheduler)
    search = Search(copy)
    names = _each_once(sorted(host.name for host in copy.fleet.hosts) if hosts is None else hosts)
    failures = []
    for done, name in enumerate(names, 1):
        job = _evacuation(copy, search, name)
        job.decide(_STEPS_FOR_A_FAILURE)
        if job.stuck:
            failures.append(Failure(name, job.outcome, job.stuck))
        (progress or unwatched)(done, len(names))
    return tuple(failures)


def _evacuation(scheduler: Scheduler, search: Search, name: str) -> _Job:
    ends = Counter(held.instance for held in search.host(name).allocations if held.role is not None)
    if resized_in_place := [instance for instance, count in ends.items() if count > 1]:
        scheduler = copy_of(scheduler)
        for instance in resized_in_place:
            scheduler.confirm(instance)
        search = Search(scheduler)
    host, job = search.host(name), _Job(scheduler, search, (name,), Operation.EVACUATE)
    for allocation in host.allocations:
        if allocation.role is None:
            job.add(allocation, host)
    return job


def _each_once(hosts: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([hosts] if isinstance(hosts, str) else hosts))


def _each_guest_once(host: Host) -> Iterable[Allocation]:
    """A guest that is resized in place holds two allocations."""
    return {allocation.instance: allocation for allocation in host.allocations}.values()


class _Job:
    """The guests of some hosts, and what is known about getting them out. The scheduler is never changed."""

    def __init__(
        self, scheduler: Scheduler, search: Search, closed: tuple[str, ...], operation: Operation
    ) -> None:
        self._scheduler = scheduler
        self._closed = closed
        self._operation = operation
        self._search = search
        self._leavers: list[Leaver] = []
        self._stuck: list[Stuck] = []
        self._proven = False

    @property
    def outcome(self) -> Outcome:
        return "impossible" if self._proven else "not-found" if self._stuck else "possible"

    @property
    def stuck(self) -> tuple[Stuck, ...]:
        return tuple(sorted(self._stuck, key=lambda each: (each.host, each.instance)))

    def add(self, allocation: Allocation, host: Host, movable: Literal[True] | Reason = True) -> None:
        if movable is True:
            try:
                self._leavers.append(
                    Leaver(self._scheduler, allocation, host.name, self._closed, self._operation)
                )
                return
            except InvalidRequest as error:  # such as an alias that the configuration has lost
                movable = Reason(INVALID_MOVE, found=str(error))
        self._stuck.append(Stuck(allocation.instance, host.name, movable))
        self._proven = True

    def plan(self, steps: int, progress: Progress, groups: LooseGroups | None = None) -> list[Move]:
        """The scheduler's own choices if they serve, and else those of a search."""
        moves, left = self._follow_the_scheduler(progress, groups)
        if left and groups and any(move.instance in groups for move in moves):
            # Keeping to a policy that is only a guess must not cost a guest its place.
            moves, left = min(
                (moves, left), self._follow_the_scheduler(progress), key=lambda way: len(way[1])
            )
        progress(len(self._leavers), len(self._leavers))
        if not left:
            return moves
        arrangement = self._arrange(left, steps)
        better = None if arrangement is None else self._rehearse(arrangement)
        if arrangement is not None and better is None:
            self._stuck += [
                Stuck(each.instance, each.source, Reason(NONE_FOUND)) for each in left if each.ranking
            ]
        return moves if better is None else better

    def decide(self, steps: int) -> None:
        """Find the outcome alone, which seldom needs a copy of the fleet."""
        if self._is_tangled():
            self.plan(steps, unwatched)
        elif left := self._search.first_fit(self._hardest_first()):
            self._arrange(left, steps)

    def _hardest_first(self) -> list[Leaver]:
        return sorted(self._leavers, key=lambda leaver: leaver.size, reverse=True)

    def _is_tangled(self) -> bool:
        in_groups = any(leaver.group for leaver in self._leavers)
        return are_tangled(self._leavers) or looks_across_hosts(self._scheduler, in_groups)

    def _follow_the_scheduler(
        self, progress: Progress, groups: LooseGroups | None = None
    ) -> tuple[list[Move], list[Leaver]]:
        copy, waiting = copy_of(self._scheduler), self._hardest_first()
        moves: list[Move] = []
        while True:
            left = []
            for leaver in waiting:
                if ranked := copy.rank(leaver.request):
                    host = ranked[0].host
                    if groups and leaver.instance in groups:
                        host = groups.best_host(leaver.instance, (each.host for each in ranked), moves)
                    moves.append(rehearse(copy, leaver.instance, leaver.source, host, self._operation))
                    progress(len(moves), len(self._leavers))
                else:
                    left.append(leaver)
            # A guest with the hint same_host can only follow its companion.
            if len(left) in (0, len(waiting)):
                return moves, left
            waiting = left

    def _arrange(self, left: Sequence[Leaver], steps: int) -> Arrangement | None:
        """Places for all that have any host to go to, if the greedy pass ``left`` some of those."""
        provable = not self._is_tangled()
        for leaver in left:
            if not leaver.ranking:
                self._stuck.append(Stuck(leaver.instance, leaver.source, leaver.why_homeless()))
                self._proven |= provable or not (
                    leaver.minds_others or looks_across_hosts(self._scheduler, False)
                )
        crowded_out = [leaver for leaver in left if leaver.ranking]
        if not crowded_out:
            return None
        found = self._search.backtrack([each for each in self._hardest_first() if each.ranking], steps)
        if not isinstance(found, Reason):
            return found
        reason = found if provable else Reason(NONE_FOUND)
        self._proven |= reason.code != NONE_FOUND
        self._stuck += [Stuck(leaver.instance, leaver.source, reason) for leaver in crowded_out]
        return None

    def _rehearse(self, arrangement: Arrangement) -> list[Move] | None:
        """The moves, or None if a hint or a plugin that the search did not see refuses one."""
        copy, moves = copy_of(self._scheduler), []
        for leaver, destination in arrangement:
            if not is_allowed(copy, leaver.request, destination):
                return None
            moves.append(rehearse(copy, leaver.instance, leaver.source, destination, self._operation))
        # One that only followed its companion in the greedy pass has no place in the arrangement.
        accounted = {move.instance for move in moves} | {each.instance for each in self._stuck}
        return moves if all(leaver.instance in accounted for leaver in self._leavers) else None
