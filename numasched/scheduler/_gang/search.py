"""The complete search for a host for each member of a gang.

It backtracks over hosts. When a member does not fit beside those that a host has already, `HostPacker` fits
them all afresh. So the cells of one host are never varied because of a failure on another.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from numasched.filters import Filter
from numasched.filters._internal import usage_read_by
from numasched.fleet._internal import names_of
from numasched.hardware._internal import SEARCH_LIMIT, Array, Budget, shared_holdings, sources_of
from numasched.model import Allocation, Reason
from numasched.scheduler._cycle import add_claim, hold
from numasched.scheduler._filtering import FeasibleHosts, feasible_mask, find_feasible
from numasched.scheduler._gang.bounds import GangBounds, shape_of
from numasched.scheduler._gang.kinds import Kind
from numasched.scheduler._gang.members import Draft, takes_new_room
from numasched.scheduler._gang.packing import STEPS_PER_TRY, HostPacker, Packing
from numasched.scheduler._gang.symmetry import HostClasses
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking

# What counting the room for the remaining members costs.
_STEPS_PER_COUNT = 6
# A step over this many candidate hosts takes about as long as one step of the fit.
_HOSTS_PER_STEP = 200
# So does forking a transaction that has changed this many hosts.
_TOUCHED_HOSTS_PER_STEP = 10


class _MemberStep(NamedTuple):
    """A member to place, and what follows from its place in the order."""

    member: PreparedRequest
    #: The member with only the filters that judge a host without fitting the guest.
    unfitted: PreparedRequest
    kind: int
    #: How many members of its kind follow one another from here, itself included.
    run: int
    #: What it takes of each pool.
    amounts: Array
    #: What it and all later members take together, and the least that any one of them takes.
    needed: Array
    least: Array


class _Node(NamedTuple):
    draft: Draft
    #: By column, the members on each host that has any, and the numbers of their kinds.
    packings: Mapping[int, Packing]
    kinds: Mapping[int, tuple[int, ...]]
    #: What is left of each pool, for each column.
    left: Array
    #: The position among its kind's candidates at which the next member starts.
    first: int
    #: Which of the candidates from there on have room for it, by the counts.
    roomy: Array


class GangSearch:
    """One search. It looks only at the hosts that some kind could use. A *column* is an index of those."""

    def __init__(
        self,
        draft: Draft,
        kinds: Sequence[Kind],
        order: Sequence[PreparedRequest],
        bounds: GangBounds,
        classes: HostClasses,
        pipeline: Pipeline,
        budget: Budget,
        now: datetime | None,
    ) -> None:
        self._start, self._kinds, self._classes = draft, kinds, classes
        self._pipeline, self._budget, self._now = pipeline, budget, now
        self._rows = np.logical_or.reduce([kind.hosts for kind in kinds]).nonzero()[0]
        self._names = names_of(draft.txn.view.columns)
        budget.spend(len(kinds) * (STEPS_PER_TRY + len(self._rows) // _HOSTS_PER_STEP))
        self._rankings = [self._rank(kind, pipeline) for kind in kinds]
        #: For each kind, its hosts' columns in the weighers' order.
        self._candidates = [
            self._rows.searchsorted(ranking.rows.take(ranking.order())) for ranking in self._rankings
        ]
        self._most = [bounds.most(kind).take(self._rows) for kind in kinds]
        shapes = [shape_of(kind.example) for kind in kinds]
        #: For each kind, the kinds whose guests are equal to its own.
        self._alike = [{n for n, other in enumerate(shapes) if other == shape} for shape in shapes]
        self._left = np.array([left.take(self._rows) for left in bounds.left.values()], np.int64)
        self._left.shape = len(bounds.left), len(self._rows)
        self._steps = self._plan(order, bounds)
        self._column_classes: Array | None = None
        self._failed: set[Hashable] = set()
        #: Whether a search that fails has proved that there is no arrangement.
        self.is_complete = True

    def _rank(self, kind: Kind, pipeline: Pipeline) -> Ranking:
        member = self._start.refresh(kind.example)
        return pipeline.score(
            member, FeasibleHosts(kind.hosts.nonzero()[0], ()), self._start.txn.view, tightest=False
        )

    def _plan(self, order: Sequence[PreparedRequest], bounds: GangBounds) -> list[_MemberStep]:
        """Take the kinds with the least room first, unless the order may matter to a filter."""
        kinds, pools = self._kinds, list(bounds.left)
        amounts = [
            np.array([bounds.amounts(kind).get(pool, 0) for pool in pools], np.int64) for kind in kinds
        ]
        number_of = {member.instance: number for number, kind in enumerate(kinds) for member in kind.members}
        if not any(kind.is_dependent for kind in kinds):
            largest = np.max(amounts, 0).clip(min=1)
            keys = [
                (int(most.take(columns).sum()), -float((own / largest).sum()), number)
                for number, (most, columns, own) in enumerate(
                    zip(self._most, self._candidates, amounts, strict=True)
                )
            ]
            order = sorted(order, key=lambda member: keys[number_of[member.instance]])
        steps: list[_MemberStep] = []
        for member in reversed(order):
            number, later = number_of[member.instance], steps[-1] if steps else None
            own = amounts[number]
            unfitted = member.with_filters(_ignores_fit) if takes_new_room(member) else member
            run = later.run + 1 if later and later.kind == number else 1
            needed, least = (own + later.needed, np.minimum(own, later.least)) if later else (own, own)
            steps.append(_MemberStep(member, unfitted, number, run, own, needed, least))
        return steps[::-1]

    def run(self) -> Draft | None:
        """Return a draft with all the members. Raises `BudgetSpent` if undecided."""
        root = self._opened(_Node(self._start.fork(), {}, {}, self._left, 0, np.zeros(0, np.bool_)), 0)
        path = [iter([root] if root else [])]
        while path:
            node, depth = next(path[-1], None), len(path) - 1
            if node is None:
                path.pop()
            elif depth == len(self._steps):
                return self._claim(node)
            else:
                path.append(self._children(node, depth))
        return None

    def _children(self, node: _Node, depth: int) -> Iterator[_Node]:
        step, first = self._steps[depth], node.first
        columns = self._candidates[step.kind][first:]
        self._budget.spend(STEPS_PER_TRY)
        member = node.draft.refresh(step.unfitted)
        passing = feasible_mask(member, node.draft.txn.view)
        member = member._replace(chain=step.member.chain)
        # Swapping two equal members changes nothing, so the second starts at the host of the first.
        repeats = step.run > 1
        for position in self._distinct(node, columns, node.roomy & passing.take(self._rows.take(columns))):
            column, left = columns.item(position), node.left.copy()
            left[:, column] -= step.amounts
            kinds = {**node.kinds, column: tuple(sorted([*node.kinds.get(column, ()), step.kind]))}
            counted = node._replace(kinds=kinds, left=left, first=first + position if repeats else 0)
            # Counting rules out most children, and costs far less than fitting the member.
            if (opened := self._opened(counted, depth + 1)) and (child := self._add(opened, member, column)):
                yield child
        if not first:
            self._failed.add(self._state(node))

    def _opened(self, node: _Node, depth: int) -> _Node | None:
        """Add where the next member has room, or return None if the counts show that the rest cannot fit."""
        if depth == len(self._steps):
            return node
        step = self._steps[depth]
        self._budget.spend(_STEPS_PER_COUNT + len(self._rows) // _HOSTS_PER_STEP)
        usable = (node.left >= step.least[:, None]).all(0)
        if ((node.left * usable).sum(1, float) < step.needed).any():
            return None
        if self._failed and not node.first and self._state(node) in self._failed:
            return None
        room = self._room(node, step).take(self._candidates[step.kind][node.first :])
        return node._replace(roomy=room > 0) if room.sum() >= step.run else None

    def _room(self, node: _Node, step: _MemberStep) -> Array:
        """Bound how many more such members each column could take."""
        room: Array = self._most[step.kind].copy()
        if takes_new_room(step.member):
            alike = self._alike[step.kind]
            for column, kinds in node.kinds.items():
                if not alike.isdisjoint(kinds):
                    room[column] -= sum([kind in alike for kind in kinds])
            taken = step.amounts > 0
            room = np.minimum(room, (node.left[taken] // step.amounts[taken, None]).min(0, initial=step.run))
        return room

    def _distinct(self, node: _Node, columns: Array, open_: Array) -> Iterator[int]:
        """Yield the positions of the open hosts, but only the first of those that could swap places."""
        positions = open_.nonzero()[0]
        yield from positions[:1].tolist()
        if len(positions) > 1:  # most searches never come back, so the classes are worked out only now
            classes = self._classes_of_columns().copy()
            numbers: dict[Hashable, int] = {}
            for column, kinds in node.kinds.items():
                classes[column] = -1 - numbers.setdefault((classes.item(column), kinds), len(numbers))
            _, firsts = np.unique(classes.take(columns.take(positions)), return_index=True)
            yield from positions.take(np.sort(firsts)[1:]).tolist()

    def _classes_of_columns(self) -> Array:
        if self._column_classes is None:
            self._column_classes = self._classes.numbers(self._rows, self._kinds)
        return self._column_classes

    def _state(self, node: _Node) -> Hashable:
        classes = self._classes_of_columns()
        return tuple(sorted([(classes.item(column), kinds) for column, kinds in node.kinds.items()]))

    def _add(self, node: _Node, member: PreparedRequest, column: int) -> _Node | None:
        """Fit the member that the node has only counted."""
        self._budget.spend(STEPS_PER_TRY + len(node.packings) // _TOUCHED_HOSTS_PER_STEP)
        name, draft = self._names[self._rows.item(column)], node.draft.fork()
        earlier = node.packings.get(column, ())
        allocation = member.allocate(draft.txn.view.hosts[name], self._now)
        packing: Packing | None = None
        if not isinstance(allocation, Reason):
            self._put(draft, member, name, allocation)
            packing = (*earlier, (member, allocation))
            self._note_shared(draft, name, allocation)
        elif allocation.code == SEARCH_LIMIT:
            self.is_complete = False
        elif earlier and takes_new_room(member):
            packing = self._repack(draft, column, earlier, member, node.kinds[column])
        if packing is None:
            return None
        draft.note(member, name)
        return node._replace(draft=draft, packings={**node.packings, column: packing})

    def _put(self, draft: Draft, member: PreparedRequest, name: str, allocation: Allocation) -> None:
        """Leave a source on another host unmarked for now, since that host may yet be packed afresh."""
        if takes_new_room(member):
            add_claim(draft.txn, member, name, allocation)
        else:
            hold(draft.txn, member, name, allocation, self._now)

    def _repack(
        self, draft: Draft, column: int, earlier: Packing, member: PreparedRequest, kinds: tuple[int, ...]
    ) -> Packing | None:
        name = self._names[self._rows.item(column)]
        # What a shared provider has left depends on the other hosts too, so such a failure is not kept.
        failure = (
            None
            if draft.txn.view.shared.providers
            else ("host", self._classes_of_columns().item(column), kinds)
        )
        if failure in self._failed:
            return None
        draft.txn.put(self._start.txn.host(name))
        kept = tuple([entry for entry in earlier if not takes_new_room(entry[0])])
        for other, allocation in kept:
            self._put(draft, other, name, allocation)
        members = [*[other for other, _ in earlier if takes_new_room(other)], member]
        packer = HostPacker(draft.txn, name, members, self._budget, self._now)
        if (found := packer.pack()) is None:
            self.is_complete &= packer.is_complete
            if failure:
                self._failed.add(failure)
            return None
        draft.txn, packing = found
        return kept + packing

    def _note_shared(self, draft: Draft, name: str, allocation: Allocation) -> None:
        """The search does not try another source for what a guest takes of a shared provider."""
        host = draft.txn.host(name)
        for entry in shared_holdings(host, allocation) if allocation.providers else ():
            inventory = draft.txn.snapshot.view.usage(host).inventory
            for resource in entry.resources:
                shared, own = sources_of(inventory, resource)
                if len(shared) + own > 1:
                    self.is_complete = False

    def _claim(self, node: _Node) -> Draft:
        """Make the arrangement's claims in full, with the sources of moves and the guards of scopes."""
        draft = self._start.fork()
        ranking_of = {step.member.instance: self._rankings[step.kind] for step in self._steps}
        explained: set[int] = set()
        for column, packing in node.packings.items():
            name = self._names[self._rows.item(column)]
            for member, allocation in packing:
                if self._pipeline.records_grounds and id(member.given) not in explained:
                    explained.add(id(member.given))
                    fresh, view = draft.refresh(member), draft.txn.view
                    judged = self._pipeline.score(fresh, find_feasible(fresh, view), view, tightest=False)
                    draft.grounds[allocation.instance] = judged.grounds
                hold(draft.txn, member, name, allocation, self._now)
                draft.note(member, name)
                ranking = ranking_of[allocation.instance]
                weight = ranking.weight(ranking.position_of(name))
                draft.selections.append(member.selection(name, weight, allocation))
        return draft


def _ignores_fit(plugin: Filter) -> bool:
    return usage_read_by(plugin) not in ("fit", "shared")
