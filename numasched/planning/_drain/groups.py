"""The affinity groups among the guests that must leave. A group that cannot go one by one goes as one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from numasched.errors import InvalidRequest, NoValidHost
from numasched.filters._internal import IGNORED
from numasched.hardware._internal import SEARCH_LIMIT
from numasched.model import Allocation, Host, Operation, Reason
from numasched.model._internal import MAX_GANG
from numasched.planning._drain.evacuees import HELD_BY_GROUP, NO_DESTINATION, Evacuee
from numasched.planning._drain.search import NO_ARRANGEMENT, NONE_FOUND, Arrangement
from numasched.planning._group_moves import MemberMove, make_group_move
from numasched.planning._plan import Move, make_gentlest_move
from numasched.planning._words import tally_in_words
from numasched.scheduler import Explanation
from numasched.scheduler._internal import STEPS_PER_TRY, DryRun, has_affinity

#: Gives the operations by which a member on a host that stays open may go with its group.
OperationsOf = Callable[[Allocation, Host], tuple[Operation, ...] | Reason]


class EvacueeGroup:
    """The ``evacuees`` of one group, in a dry run that is never changed."""

    def __init__(
        self, run: DryRun, name: str, evacuees: Sequence[Evacuee], operations_of: OperationsOf
    ) -> None:
        self._run, self._operations_of = run, operations_of
        self.name, self.evacuees = name, evacuees

    @functools.cached_property
    def _all_members(self) -> Sequence[Evacuee] | None:
        """The evacuees and the members on other hosts, or None if any member must stay."""
        members, closed = list(self.evacuees), self.evacuees[0].request.ignore_hosts
        leaving = {evacuee.instance for evacuee in members}
        for instance in sorted(self._run.view.group_members(self.name).keys() - leaving):
            source, held = self._run.txn.holdings(instance)[0]
            operations = self._operations_of(held, self._run.txn.host(source))
            if source in closed or isinstance(operations, Reason):
                return None
            try:
                members.append(Evacuee(self._run, held, source, closed, operations))
            except InvalidRequest:
                return None
        return members

    def _sets_of_movers(self) -> Iterator[Sequence[Evacuee]]:
        """Yield each set of members that could move together: the evacuees, and then the whole group."""
        yield self.evacuees
        if self._all_members is not None and len(self._all_members) > len(self.evacuees):
            yield self._all_members

    @functools.cached_property
    def movers(self) -> Sequence[Evacuee] | Reason:
        """The fewest members that can leave before any other guest has, or the reason why none can."""
        refusal = None
        for movers in self._sets_of_movers():
            if isinstance(found := _hosts_for(self._run, movers, None), list):
                return movers
            refusal = found
        if refusal is None or _gave_up(refusal):
            return Reason(NONE_FOUND)
        if self._all_members is None:
            return Reason(HELD_BY_GROUP, subject=self.name)
        tally = [entry for entry in refusal.tally if entry.code != IGNORED]
        why = f"{refusal.instance}: {tally_in_words(tally) or 'there is none'}"
        return Reason(NO_DESTINATION, found=why if refusal.reason is None else str(refusal.reason))

    def move(self, run: DryRun, steps: int) -> list[Move] | None:
        """Move the evacuees to their best hosts: one by one if that works, and else together."""
        fork, moves = run.fork(), list[Move]()
        for evacuee in self.evacuees:
            best = next(
                (ranking[0] for variant in evacuee.variants if (ranking := fork.rank(variant.request))), None
            )
            if best is None or not (made := move_singly(fork, [(evacuee, best.host)])):
                break
            moves += made
        else:
            run.txn.adopt(fork.txn)
            return moves
        for movers in self._sets_of_movers():
            if isinstance(found := _hosts_for(run, movers, steps), list):
                return self.rehearse(run, found)
        return None

    def rehearse(self, run: DryRun, arrangement: Arrangement) -> list[Move] | None:
        """Make the members' moves to these hosts, or return None and leave the dry run as it was."""
        fork = run.fork()
        if moves := move_singly(fork, arrangement):
            run.txn.adopt(fork.txn)
            return moves
        members = [
            MemberMove([variant.request for variant in evacuee.variants], evacuee.source, destination)
            for evacuee, destination in arrangement
        ]
        return make_group_move(run, self.name, members)


def move_singly(run: DryRun, arrangement: Arrangement) -> list[Move] | None:
    moves = []
    for evacuee, destination in arrangement:
        move = make_gentlest_move(
            run, [variant.request for variant in evacuee.variants], evacuee.source, destination
        )
        if move is None:
            return None
        moves.append(move)
    return moves


def affinity_groups(
    run: DryRun, evacuees: Sequence[Evacuee], operations_of: OperationsOf
) -> dict[str | None, EvacueeGroup]:
    """Find, by name, the affinity groups that have an evacuee and at least one other member."""
    names = [
        evacuee.allocation.server_group
        for evacuee in evacuees
        if evacuee.prepared.request.group_hosts and has_affinity(evacuee.prepared.request)
    ]
    return {
        name: EvacueeGroup(
            run, name, [e for e in evacuees if e.allocation.server_group == name], operations_of
        )
        for name in dict.fromkeys(names)
        if name is not None
    }


def arrange_together(run: DryRun, evacuees: Sequence[Evacuee], steps: int) -> Arrangement | Reason:
    """Search for hosts for all these guests as one gang. Any reason but `NONE_FOUND` is a proof."""
    found = _hosts_for(run, evacuees, steps)
    if isinstance(found, list):
        return found
    return Reason(NONE_FOUND if found is None or _gave_up(found) else NO_ARRANGEMENT)


def _hosts_for(
    run: DryRun, evacuees: Sequence[Evacuee], steps: int | None
) -> Arrangement | Explanation | None:
    """Place the guests as one gang, or return its refusal. Return None if they are too many for a gang."""
    if len(evacuees) > MAX_GANG:
        return None
    refusal = None
    gentlest = tuple([evacuee.request for evacuee in evacuees])
    least_demanding = tuple([evacuee.variants[-1].request for evacuee in evacuees])
    for requests in dict.fromkeys([gentlest, least_demanding]):
        try:  # a step of a drain's search is one fit
            selections = run.fork().schedule_all(requests, steps and steps * STEPS_PER_TRY)
            return [
                (evacuee, selection.host) for evacuee, selection in zip(evacuees, selections, strict=True)
            ]
        except NoValidHost as error:
            refusal = error.explanation
    return refusal


def _gave_up(refusal: Explanation) -> bool:
    return any(entry.code == SEARCH_LIMIT for entry in refusal.tally)
