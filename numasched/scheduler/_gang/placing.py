"""Placing a gang: in the weighers' order if that works, and else by a search."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from numasched.fleet._internal import hardware_of
from numasched.hardware._internal import SEARCH_LIMIT, Array, Budget, BudgetSpent
from numasched.model import Operation, Reason
from numasched.scheduler._cycle import Outcome, place
from numasched.scheduler._filtering import FeasibleHosts
from numasched.scheduler._gang.affinity import AffinityMembers, DomainFilter, affinity_groups
from numasched.scheduler._gang.bounds import DomainRoom, GangBounds
from numasched.scheduler._gang.kinds import Kind, kinds_of
from numasched.scheduler._gang.members import Draft, in_hint_order, with_common_scopes
from numasched.scheduler._gang.packing import STEPS_PER_TRY
from numasched.scheduler._gang.refusals import DOMAIN_TOO_SMALL, NO_ROOM_TOGETHER, Unplaced, refused_outcome
from numasched.scheduler._gang.search import GangSearch
from numasched.scheduler._gang.symmetry import HostClasses
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.stores._internal import Transaction

# How many of the roomiest domains are filled, to tell a refused caller how near one came.
_MAX_NEAREST = 3


def place_all(
    txn: Transaction,
    members: Sequence[PreparedRequest],
    pipeline: Pipeline,
    now: datetime | None,
    moving: Collection[str] = (),
    steps: int | None = None,
) -> Outcome:
    """Add an allocation for each member to the transaction or, after a refusal, none.

    Members that move do so as one, together with the instances that are ``moving`` already. ``steps`` bounds
    the search, in place of ``[numasched] search_limit``.
    """
    movers = [
        member.instance
        for member in members
        if member.move and member.request.operation is not Operation.REBUILD
    ]
    placer = _Placer(pipeline, now, pipeline.plugins.policy.search_limit if steps is None else steps)
    start, ordered = Draft(txn.fork(), [*moving, *movers]), in_hint_order(with_common_scopes(members))
    first, placed = start.refresh(ordered[0]), placer.place(start, ordered)
    if isinstance(placed, Unplaced):
        return refused_outcome(txn, placed, pipeline)
    txn.adopt(placed.finish())
    by_name = {selection.instance: selection for selection in placed.selections}
    return Outcome(
        [by_name[member.instance] for member in members], first, placer.ranking, None, placed.grounds
    )


class _Problem(NamedTuple):
    """Members that are still to be placed, with what the counts say of them."""

    draft: Draft
    members: Sequence[PreparedRequest]
    kinds: Sequence[Kind]
    bounds: GangBounds
    classes: HostClasses


class _Placer:
    """The attempts at one gang, which share a budget. Each leaves the draft that it is given as it was."""

    def __init__(self, pipeline: Pipeline, now: datetime | None, steps: int) -> None:
        self._pipeline, self._now, self._limit = pipeline, now, steps
        self._steps_left = steps
        #: The hosts of the last member that the weighers placed.
        self.ranking: Ranking | None = None

    def place(self, start: Draft, members: Sequence[PreparedRequest]) -> Draft | Unplaced:
        affinities = affinity_groups(start, members)
        if affinities and len(affinities[0].members) == len(members):
            return self._place_in_one_domain(start, affinities[0])
        placed = self._place_in_turn(start, members, affinities)
        if isinstance(placed, Draft):
            return placed
        problem = self._problem(start, members)
        return problem if isinstance(problem, Unplaced) else self._search_fleet(problem, affinities, placed)

    def _place_in_turn(
        self, start: Draft, members: Sequence[PreparedRequest], affinities: list[AffinityMembers]
    ) -> Draft | Unplaced:
        """Give each member its best host, and each affinity group its best domain at its first member."""
        affinity_of = {member.instance: affinity for affinity in affinities for member in affinity.members}
        draft = start.fork()
        for member in members:
            affinity = affinity_of.get(member.instance)
            if affinity is None:
                if not self._select(draft, member):
                    return Unplaced(draft, member)
            elif member is affinity.members[0]:
                placed = self._place_in_one_domain(draft, affinity)
                if isinstance(placed, Unplaced):
                    return placed
                draft = placed
        return draft

    def _select(self, draft: Draft, member: PreparedRequest) -> bool:
        outcome = place(draft.txn, draft.refresh(member), self._pipeline, self._now, explains=False)
        for selection in outcome.selections:
            self.ranking = outcome.ranking
            if outcome.ranking and self._pipeline.records_grounds:
                draft.grounds[selection.instance] = outcome.ranking.grounds
            draft.selections.append(selection)
            draft.note(member, selection.host)
        return bool(outcome.selections)

    def _problem(self, draft: Draft, members: Sequence[PreparedRequest]) -> _Problem | Unplaced:
        kinds = kinds_of(draft, members)
        if not kinds[0].hosts.any():
            return Unplaced(draft, kinds[0].example)
        return _Problem(draft, members, kinds, GangBounds(draft, kinds), HostClasses(draft, kinds))

    def _search_fleet(
        self, problem: _Problem, affinities: list[AffinityMembers], unplaced: Unplaced
    ) -> Draft | Unplaced:
        kinds = list(problem.kinds)
        for affinity in affinities:
            names = {member.instance for member in affinity.members}
            own = [number for number, kind in enumerate(kinds) if kind.example.instance in names]
            room = problem.bounds.room([kinds[number] for number in own], affinity.domains)
            if not room.possible.any():
                nearest = self._nearest(problem._replace(members=affinity.members), affinity, room)
                return nearest if isinstance(nearest, Unplaced) else unplaced
            for number in own:
                kinds[number] = kinds[number]._replace(
                    hosts=kinds[number].hosts & room.possible[affinity.domains]
                )
        found = self._search(problem._replace(kinds=kinds), self._steps_left)
        if isinstance(found, Draft):
            return found
        if not found:
            return self._undecided(problem, unplaced.member)
        reason = (
            unplaced.reason if unplaced.reason is not None and unplaced.reason.code != SEARCH_LIMIT else None
        )
        return unplaced._replace(
            reason=Reason(NO_ROOM_TOGETHER, len(problem.members)) if reason is None else reason
        )

    def _search(self, problem: _Problem, steps: int) -> Draft | bool:
        """Return the placement or, if none is found, whether it is proved that there is none."""
        draft, members, kinds, bounds, classes = problem
        budget = Budget(steps)
        try:
            if not bounds.might_fit(kinds):
                return _is_decided(problem)
            search = GangSearch(draft, kinds, members, bounds, classes, self._pipeline, budget, self._now)
            return search.run() or (search.is_complete and _is_decided(problem))
        except BudgetSpent:
            return False
        finally:
            self._steps_left -= steps - budget.left

    def _undecided(self, problem: _Problem, member: PreparedRequest) -> Unplaced:
        return Unplaced(problem.draft, member, Reason(SEARCH_LIMIT, self._limit))

    def _place_in_one_domain(self, start: Draft, affinity: AffinityMembers) -> Draft | Unplaced:
        problem = self._problem(start, affinity.members)
        if isinstance(problem, Unplaced):
            return problem
        room = problem.bounds.room(problem.kinds, affinity.domains)
        domains, proved = self._best_domains(problem, affinity, room), True
        failed: set[tuple[int, ...]] = set()
        for position, domain in enumerate(domains.tolist()):
            if position and self._steps_left <= 0:
                proved = False
                break
            hosts = affinity.domains == domain
            if failed and _class_of(problem, affinity, hosts) in failed:
                self._steps_left -= 1
                continue
            placed = self._fill(problem, affinity, domain, skips=False)
            if isinstance(placed, Draft):
                return placed
            self._steps_left -= STEPS_PER_TRY * (len(placed.draft.selections) - len(start.selections) + 1)
            # One hard domain must not use up the steps of all the later ones.
            steps = self._steps_left if position + 1 == len(domains) else self._steps_left // 2
            kinds = [kind._replace(hosts=kind.hosts & hosts) for kind in problem.kinds]
            found = self._search(problem._replace(kinds=kinds), steps)
            if isinstance(found, Draft):
                return found
            proved &= found
            failed.add(_class_of(problem, affinity, hosts))
        nearest = self._nearest(problem, affinity, room)
        if isinstance(nearest, Draft) or (proved and _is_decided(problem)):
            return nearest
        return self._undecided(problem, nearest.member)

    def _best_domains(self, problem: _Problem, affinity: AffinityMembers, room: DomainRoom) -> Array:
        """Return the domains that might do: racks and the like tightest first, and hosts by the weighers."""
        domains = room.possible.nonzero()[0]
        if len(domains) < 2:
            return domains
        kind, draft = problem.kinds[0], problem.draft
        rows = (kind.hosts & room.possible[affinity.domains]).nonzero()[0]
        ranking = self._pipeline.score(
            draft.refresh(kind.example), FeasibleHosts(rows, ()), draft.txn.view, tightest=False
        )
        if not affinity.labels:
            first = self._pipeline.choose(ranking)[0]
            order = ranking.order()
            return rows.take(np.append(first, order[order != first]))
        scores = np.full(len(room.possible), -np.inf)
        np.maximum.at(scores, affinity.domains.take(rows), ranking.scores)
        # The numbers of the domains depend on a scheduler's history, so names decide between equals.
        first_rows = np.full(len(room.possible), len(affinity.domains))
        np.minimum.at(first_rows, affinity.domains.take(rows), rows)
        return domains.take(np.lexsort((first_rows[domains], -scores[domains], room.gangs[domains])))

    def _fill(
        self, problem: _Problem, affinity: AffinityMembers, domain: int, skips: bool
    ) -> Draft | Unplaced:
        """Give each member its best host in the domain. With ``skips``, go on after one that has none."""
        draft = problem.draft.fork()
        words = affinity.describe(draft.txn.view.columns, domain)
        confine, left_out = DomainFilter(affinity.domains == domain, words).confine, list[PreparedRequest]()
        for member in problem.members:
            is_repeat = left_out and left_out[-1].given is member.given
            if is_repeat or not self._select(draft, confine(member)):
                left_out.append(member)
                if not skips:
                    break
        if not left_out:
            return draft
        count = len(problem.members)
        return Unplaced(
            draft, confine(left_out[0]), Reason(DOMAIN_TOO_SMALL, count, count - len(left_out), words)
        )

    def _nearest(self, problem: _Problem, affinity: AffinityMembers, room: DomainRoom) -> Draft | Unplaced:
        """Fill the roomiest domains, and return the attempt that placed the most members."""
        best: Unplaced | None = None
        for domain in _roomiest(affinity, room):
            if best and best.reason is not None and best.reason.found >= room.members[domain]:
                break
            placed = self._fill(problem, affinity, domain, skips=True)
            if isinstance(placed, Draft):
                return placed
            if best is None or len(placed.draft.selections) > len(best.draft.selections):
                best = placed
        assert best is not None
        return best


def _roomiest(affinity: AffinityMembers, room: DomainRoom) -> Iterator[int]:
    members, gangs = room.members.take(affinity.domains), room.gangs.take(affinity.domains)
    for _ in range(_MAX_NEAREST):
        if (most := members.max()) > 0:
            domain = affinity.domains.item(np.where(members == most, gangs, -1).argmax())
            yield domain
            members = np.where(affinity.domains == domain, 0, members)


def _class_of(problem: _Problem, affinity: AffinityMembers, hosts: Array) -> tuple[int, ...]:
    """Return a key that is equal for domains with equal hosts."""
    rows = (hosts & np.logical_or.reduce([kind.hosts for kind in problem.kinds])).nonzero()[0]
    return tuple(sorted(problem.classes.numbers(rows, problem.kinds, affinity.labels).tolist()))


def _is_decided(problem: _Problem) -> bool:
    """Tell whether no host was left out only because the fit of one guest gave up on it."""
    arrays = hardware_of(problem.draft.txn.view.columns)
    return not any(kind.example.request_class.fit.has_given_up(arrays) for kind in problem.kinds)
