"""Finding hosts for the guests that must leave: a greedy pass, and then a search for those it leaves."""

from __future__ import annotations

import functools
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Literal

from numasched.errors import InvalidRequest
from numasched.model import Allocation, Code, Host, Operation, Reason
from numasched.planning._drain.evacuees import HELD_BY_GROUP, Evacuee, are_interdependent
from numasched.planning._drain.groups import EvacueeGroup, affinity_groups, arrange_together, move_singly
from numasched.planning._drain.search import NONE_FOUND, Arrangement, PackingSearch
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._movable import (
    Stuck,
    by_host,
    check_aliases_of,
    check_not_misconfigured,
    operations_for,
)
from numasched.planning._plan import Move, Progress, make_move, no_progress
from numasched.scheduler._internal import DryRun

Outcome = Literal["possible", "impossible", "not-found"]

INVALID_MOVE = Code("invalid-move", "its move is refused", "its move is refused: {found}")


def evacuation_of(
    search: PackingSearch, names: tuple[str, ...], operations: Sequence[Operation], staying: Collection[str]
) -> Evacuation:
    """Gather the guests of these hosts. Those that cannot move at all are `Evacuation.stuck` already."""
    # A member that goes along with its group is on a sound host, so it is never evacuated.
    along = [operation for operation in operations if operation is not Operation.EVACUATE]
    run, evacuation = search.run, Evacuation(search, names, along, staying)
    for host in map(run.txn.host, names):
        # A guest that is being resized in place holds two allocations.
        for allocation in {held.instance: held for held in host.allocations}.values():
            evacuation.add(allocation, host, operations_for(allocation, host, run.conf, staying, operations))
    check_aliases_of(run, evacuation.stuck)
    return evacuation


class Evacuation:
    """The guests of the ``closed`` hosts, and which of them are known to be stuck.

    A member of their affinity groups that is on another host may go with them, by one of the operations
    ``along``. The instances in ``staying`` may not.
    """

    def __init__(
        self,
        search: PackingSearch,
        closed: tuple[str, ...],
        along: Sequence[Operation],
        staying: Collection[str] = (),
    ) -> None:
        self._along, self._staying = along, staying
        self._search = search
        self._closed = closed
        self._evacuees: list[Evacuee] = []
        self._stuck: list[Stuck] = []
        self._proven = False
        #: The fleet after the moves that `plan` returned, and whether they leave no guest behind.
        self.after, self.is_complete = search.run, False
        #: A `plan` without steps gives up if a guest's best host is one of these.
        self.unwanted: Container[str] = ()

    @property
    def outcome(self) -> Outcome:
        return "impossible" if self._proven else "not-found" if self._stuck else "possible"

    @property
    def stuck(self) -> tuple[Stuck, ...]:
        return by_host(self._stuck)

    def add(self, allocation: Allocation, host: Host, operations: tuple[Operation, ...] | Reason) -> None:
        """Add a guest with the operations that it allows, or with the reason why it must stay."""
        while not isinstance(operations, Reason):
            try:
                self._evacuees.append(
                    Evacuee(self._search.run, allocation, host.name, self._closed, operations)
                )
                return
            except InvalidRequest as error:
                check_not_misconfigured(allocation.instance, error)
                operations = operations[1:] or Reason(INVALID_MOVE, found=str(error))
        self._stuck.append(Stuck(allocation.instance, host.name, operations))
        self._proven = True

    def plan(self, steps: int, progress: Progress, groups: LooseGroups | None = None) -> list[Move]:
        """Return the scheduler's own choices if they place every guest, and else search for some steps.

        With no steps only `is_complete` matters, so it stops at the first guest that is certain to be left.
        """
        moves, left, self.after = self._schedule_each(steps, progress, groups)
        if left and groups and any(move.instance in groups for move in moves):
            # Keeping to a policy that is only a guess must not leave a guest without a host.
            results = (moves, left, self.after), self._schedule_each(steps, progress)
            moves, left, self.after = min(results, key=lambda result: len(result[1]))
        self.is_complete = not (left or self._stuck)
        progress(len(self._evacuees), len(self._evacuees))
        arrangement = self._arrange(left, steps) if left and steps else None
        if arrangement is None:
            return moves
        if (better := self._rehearse(arrangement)) is not None:
            moves, self.after = better
            self.is_complete = not self._stuck
            return moves
        self._mark_stuck([evacuee for evacuee in left if self._has_hosts(evacuee)], Reason(NONE_FOUND))
        return moves

    def decide(self, steps: int) -> None:
        """Find the outcome without a plan, which mostly saves running the weighers for each guest."""
        if self._affinity_groups or are_interdependent(self._evacuees):
            self.plan(steps, no_progress)
        elif left := self._search.first_fit(self._hardest_first()):
            self._arrange(left, steps)

    @functools.cached_property
    def _affinity_groups(self) -> dict[str | None, EvacueeGroup]:
        def operations_of(held: Allocation, host: Host) -> tuple[Operation, ...] | Reason:
            if not self._along:
                return Reason(HELD_BY_GROUP, subject=held.server_group)
            return operations_for(held, host, self._search.run.conf, self._staying, self._along)

        return affinity_groups(self._search.run, self._hardest_first(), operations_of)

    def _movers_with(self, evacuee: Evacuee) -> Sequence[Evacuee] | Reason | None:
        group = self._affinity_groups.get(evacuee.allocation.server_group)
        return None if group is None else group.movers

    def _has_hosts(self, evacuee: Evacuee) -> bool:
        """Tell whether it could leave before any other guest has, alone or with its group."""
        return bool(evacuee.ranking or self._movers_with(evacuee))

    def _hardest_first(self) -> list[Evacuee]:
        return sorted(self._evacuees, key=lambda evacuee: evacuee.size, reverse=True)

    def _mark_stuck(self, evacuees: Iterable[Evacuee], reason: Reason) -> None:
        self._stuck += [Stuck(evacuee.instance, evacuee.source, reason) for evacuee in evacuees]

    def _schedule_each(
        self, steps: int, progress: Progress, groups: LooseGroups | None = None
    ) -> tuple[list[Move], list[Evacuee], DryRun]:
        """Move each guest to its best host. Return the moves, the guests that no host took, and the fleet."""
        run, waiting = self._search.run.fork(), self._hardest_first()
        moves: list[Move] = []
        for group in self._affinity_groups.values():
            if together := group.move(run, steps):
                moves += together
                waiting = [evacuee for evacuee in waiting if evacuee not in group.evacuees]
        while True:
            left = []
            for evacuee in waiting:
                move = _move_to_best_host(run, evacuee, groups, moves)
                if move is None or move.destination in self.unwanted:
                    left.append(evacuee)
                    if move or not (steps or evacuee.depends_on_others):
                        return moves, left, run
                else:
                    moves.append(move)
                    progress(min(len(moves), len(self._evacuees)), len(self._evacuees))
            # Go round again, because a guest with the hint same_host can only follow the guest it names.
            if len(left) in (0, len(waiting)):
                return moves, left, run
            waiting = left

    def _arrange(self, left: Sequence[Evacuee], steps: int) -> Arrangement | None:
        """After a greedy pass has ``left`` some guests, search for hosts for all that have a destination."""
        provable = not are_interdependent(self._evacuees)
        for evacuee in left:
            if not self._has_hosts(evacuee):
                why = self._movers_with(evacuee)
                reason = why if isinstance(why, Reason) else evacuee.why_no_destination()
                self._mark_stuck([evacuee], reason)
                self._proven |= reason.code != NONE_FOUND and (provable or not evacuee.depends_on_others)
        crowded_out = list(filter(self._has_hosts, left))
        if not crowded_out:
            return None
        movers = list(filter(self._has_hosts, self._hardest_first()))
        groups = self._affinity_groups.values()
        members = [
            member for group in groups if not isinstance(group.movers, Reason) for member in group.movers
        ]
        if members:
            along = [member for member in members if member.source not in self._closed]
            found = arrange_together(self._search.run, movers + along, steps)
        else:
            found = self._search.backtrack(movers, steps)
        if not isinstance(found, Reason):
            return found
        reason = found if provable else Reason(NONE_FOUND)
        self._proven |= reason.code != NONE_FOUND
        self._mark_stuck(crowded_out, reason)
        return None

    def _rehearse(self, arrangement: Arrangement) -> tuple[list[Move], DryRun] | None:
        """Return the moves, or None if a hint or a plugin refuses one when they are made in this order."""
        run, moves = self._search.run.fork(), list[Move]()
        steps: dict[EvacueeGroup | Evacuee, Arrangement] = {}
        for evacuee, destination in arrangement:
            group = self._affinity_groups.get(evacuee.allocation.server_group)
            steps.setdefault(group if group and group.movers else evacuee, []).append((evacuee, destination))
        for mover, step in steps.items():
            made = mover.rehearse(run, step) if isinstance(mover, EvacueeGroup) else move_singly(run, step)
            if made is None:
                return None
            moves += made
        # A guest that could only follow another in the greedy pass is missing from the arrangement.
        accounted = {move.instance for move in moves} | {stuck.instance for stuck in self._stuck}
        return (moves, run) if all(evacuee.instance in accounted for evacuee in self._evacuees) else None


def _move_to_best_host(
    run: DryRun, evacuee: Evacuee, groups: LooseGroups | None, earlier: Sequence[Move]
) -> Move | None:
    for variant in evacuee.variants_lazily():
        prepared = variant.prepared_in(run)
        if ranking := run.rank_prepared(prepared):
            host = ranking[0].host
            if groups and evacuee.instance in groups:
                host = groups.best_host(evacuee.instance, (ranked.host for ranked in ranking), earlier)
            return make_move(run, prepared, evacuee.source, host)
    return None
