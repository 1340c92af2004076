"""`drain` and `unabsorbed_failures`: a greedy pass, and then a search for the guests that it leaves."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Literal

import attrs

from numasched.errors import InvalidRequest
from numasched.formats._internal import fields
from numasched.model import Allocation, Code, Host, Operation, Reason
from numasched.planning._drain.evacuees import HELD_BY_GROUP, Evacuee, are_interdependent
from numasched.planning._drain.groups import AffinityGroup, affinity_groups, arrange_together, move_singly
from numasched.planning._drain.search import NONE_FOUND, Arrangement, PackingSearch
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._movable import (
    Permitted,
    Stuck,
    check_aliases_of,
    check_not_misconfigured,
    gentlest_first,
    immovable_among,
    operations_for,
)
from numasched.planning._plan import Move, Plan, Progress, make_move, no_progress
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run

Outcome = Literal["possible", "impossible", "not-found"]

INVALID_MOVE = Code("invalid-move", "its move is refused", "its move is refused: {found}")

# Each step is one exact fit. A fleet has many failures to try, so each gets a shorter search.
_STEPS_FOR_A_DRAIN = 20_000
_STEPS_FOR_A_FAILURE = 1_000


@attrs.frozen
class Drain:
    """Whether ``hosts`` can be emptied. ``impossible`` is proven, and ``not-found`` is not.

    ``plan`` moves every guest that is not ``stuck``, so it is useful whatever the ``outcome``.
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
    operation: Permitted = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    progress: Progress | None = None,
) -> Drain:
    """Plan one move for each guest of these hosts, to the rest of the fleet. Nothing is changed.

    ``operation`` is ``live-migrate``, ``migrate`` or ``evacuate``, or a list of them from which each guest
    gets the first, in that order, that works for it. ``immovable`` names guests that must stay. Raises
    `InvalidFleet` for a host or a guest that the fleet does not have.

    An affinity group that cannot move one guest at a time moves as one, with its members on other hosts.
    """
    operations = gentlest_first(operation)
    run, names = dry_run(scheduler), fields.names_argument("hosts", hosts)
    groups = LooseGroups(run.fleet)
    evacuation = evacuation_of(
        PackingSearch(run, groups), names, operations, immovable_among(run.view, immovable)
    )
    moves = evacuation.plan(_STEPS_FOR_A_DRAIN, progress or no_progress, groups)
    groups.warn_of(moves)
    return Drain(names, evacuation.outcome, Plan(tuple(moves), names), evacuation.stuck)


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


def unabsorbed_failures(
    scheduler: Scheduler, hosts: str | Iterable[str] | None = None, *, progress: Progress | None = None
) -> tuple[Failure, ...]:
    """Fail each of these hosts alone, or each of the fleet, and return those that could not be evacuated.

    An evacuated guest is rebuilt, so devices do not hold it back. A guest in the middle of a move is left
    out, since it has room on another host; one that is being resized in place counts at its new size.
    Nothing is changed.
    """
    search = PackingSearch(dry_run(scheduler))
    names = fields.names_argument("hosts", sorted(search.run.view.hosts) if hosts is None else hosts)
    return failures_among(search, names, progress or no_progress)


def failures_among(search: PackingSearch, names: Sequence[str], progress: Progress) -> tuple[Failure, ...]:
    failures = []
    for done, name in enumerate(names, 1):
        evacuation = _after_failure_of(name, search)
        evacuation.decide(_STEPS_FOR_A_FAILURE)
        if evacuation.stuck:
            failures.append(Failure(name, evacuation.outcome, evacuation.stuck))
        progress(done, len(names))
    return tuple(failures)


def _after_failure_of(name: str, search: PackingSearch) -> Evacuation:
    host, conf = search.run.txn.host(name), search.run.conf

    def verdicts(host: Host) -> list[tuple[Operation, ...] | Reason]:
        return [operations_for(held, host, conf, (), [Operation.EVACUATE]) for held in host.allocations]

    # For most hosts it makes no difference that they are still up, and their searches share a cache.
    if not all(movable := verdicts(host)):
        run = search.run.fork(attrs.evolve(host, up=False))
        ends = Counter(held.instance for held in host.allocations if held.role is not None)
        for resized_in_place in [instance for instance, count in ends.items() if count > 1]:
            run.confirm(resized_in_place)
        search, host = PackingSearch(run), run.txn.host(name)
        movable = verdicts(host)
    evacuation = Evacuation(search, (name,), (Operation.LIVE_MIGRATE, Operation.MIGRATE))
    for allocation, verdict in zip(host.allocations, movable, strict=True):
        if allocation.role is None:
            evacuation.add(allocation, host, verdict)
    return evacuation


class Evacuation:
    """The guests of the ``closed`` hosts, and which of them are known to be stuck.

    Their affinity groups' members on other hosts may go ``along`` by these operations, unless ``staying``.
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
        return tuple(sorted(self._stuck, key=lambda stuck: (stuck.host, stuck.instance)))

    def add(self, allocation: Allocation, host: Host, ways: tuple[Operation, ...] | Reason) -> None:
        """Add a guest with the operations that it allows, or with the reason why it must stay."""
        while not isinstance(ways, Reason):
            try:
                self._evacuees.append(Evacuee(self._search.run, allocation, host.name, self._closed, ways))
                return
            except InvalidRequest as error:
                check_not_misconfigured(allocation.instance, error)
                ways = ways[1:] or Reason(INVALID_MOVE, found=str(error))
        self._stuck.append(Stuck(allocation.instance, host.name, ways))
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
    def _affinity_groups(self) -> dict[str | None, AffinityGroup]:
        def ways(held: Allocation, host: Host) -> tuple[Operation, ...] | Reason:
            if not self._along:
                return Reason(HELD_BY_GROUP, subject=held.server_group)
            return operations_for(held, host, self._search.run.conf, self._staying, self._along)

        return affinity_groups(self._search.run, self._hardest_first(), ways)

    def _party_of(self, evacuee: Evacuee) -> Sequence[Evacuee] | Reason | None:
        group = self._affinity_groups.get(evacuee.allocation.server_group)
        return None if group is None else group.party

    def _has_hosts(self, evacuee: Evacuee) -> bool:
        """Tell whether it could leave before any other guest has, alone or with its group."""
        return bool(evacuee.ranking or self._party_of(evacuee))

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
                move = None
                for way in evacuee.each_way():
                    if not (ranking := run.rank_prepared(prepared := way.prepared_in(run))):
                        continue
                    host = ranking[0].host
                    if groups and evacuee.instance in groups:
                        host = groups.best_host(evacuee.instance, (ranked.host for ranked in ranking), moves)
                    move = make_move(run, prepared, evacuee.source, host)
                    break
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
                why = self._party_of(evacuee)
                reason = why if isinstance(why, Reason) else evacuee.why_no_destination()
                self._mark_stuck([evacuee], reason)
                self._proven |= reason.code != NONE_FOUND and (provable or not evacuee.depends_on_others)
        crowded_out = list(filter(self._has_hosts, left))
        if not crowded_out:
            return None
        movers = list(filter(self._has_hosts, self._hardest_first()))
        if parties := [
            group.party for group in self._affinity_groups.values() if not isinstance(group.party, Reason)
        ]:
            along = [member for party in parties for member in party if member.source not in self._closed]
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
        steps: dict[object, Arrangement] = {}
        for entry in arrangement:
            group = self._affinity_groups.get(entry[0].allocation.server_group)
            steps.setdefault(group if group and group.party else entry[0], []).append(entry)
        for mover, own in steps.items():
            made = mover.rehearse(run, own) if isinstance(mover, AffinityGroup) else move_singly(run, own)
            if made is None:
                return None
            moves += made
        # A guest that could only follow another in the greedy pass is missing from the arrangement.
        accounted = {move.instance for move in moves} | {stuck.instance for stuck in self._stuck}
        return (moves, run) if all(evacuee.instance in accounted for evacuee in self._evacuees) else None
