"""Choosing the host to preempt on: by its highest victim, then by the number of victims, then by weight.

Every host has a lower bound on that cost. The hosts with the least are searched in the weighers' order, until
one meets its bound. A host that does not gets a higher one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np

from numasched.filters import Filter
from numasched.filters._internal import DifferentHostFilter, usage_read_by
from numasched.fleet._internal import FleetView, names_of
from numasched.hardware._internal import Array, Mask
from numasched.model import Allocation, Operation, Reason
from numasched.model._internal import copy_allocation
from numasched.scheduler._cycle import hold
from numasched.scheduler._filtering import feasible_mask
from numasched.scheduler._lifecycle.waiting import mark_victims
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._preemption.on_host import HostSearch
from numasched.scheduler._preemption.rules import VictimRules
from numasched.scheduler._preemption.table import table_of
from numasched.scheduler._preemption.victims import (
    NEVER,
    Victim,
    as_victim,
    cost,
    cost_of,
    count_of,
    level_of,
)
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction

# What a search learns of a host's room is kept. After this many searches that teach nothing lasting, the
# best host so far is taken.
_MAX_SEARCHES = 200
_NO_HOST = cost(NEVER, 0)
_FIRST_FEW = 4


class HostChoice(NamedTuple):
    search: HostSearch
    victims: list[Victim]
    weight: float = 0.0


def may_preempt(prepared: PreparedRequest) -> bool:
    """A rebuild keeps its allocation, and a guest in a slot has its room already."""
    given = prepared.given
    return given.preempt and not (given.operation is Operation.REBUILD or given.reservation)


def _ignores_guests(plugin: Filter) -> bool:
    return usage_read_by(plugin) == "none" and type(plugin) is not DifferentHostFilter


def possible_hosts(prepared: PreparedRequest, view: FleetView) -> Mask:
    """Return the hosts that pass the filters on which no victim has any effect."""
    return feasible_mask(prepared.with_filters(_ignores_guests), view)


class HostChooser:
    """Finds the best host and victims for a request that does not fit as things are.

    The ``spared`` instances are never victims. ``only`` limits it to one host.
    """

    def __init__(
        self,
        txn: Transaction,
        prepared: PreparedRequest,
        pipeline: Pipeline,
        spared: Collection[str] = (),
        only: str | None = None,
    ) -> None:
        self._txn, self._prepared, self._pipeline = txn, prepared, pipeline
        self._spared = {*spared, prepared.instance}
        view = txn.view
        self._names = names_of(view.columns)
        self._table = table = table_of(view.columns)
        self._bounds = bounds = table.bounds(prepared.request_class.demand)
        self._rules = VictimRules(txn, prepared, table, self._spared)
        possible = possible_hosts(prepared, view)
        if only is not None:
            possible &= view.columns.by_name({only: 1}) > 0
        if prepared.request.in_place:  # the bounds are for the whole size, and only its growth needs room
            counted = searched = cost(np.minimum(table.lowest, self._rules.lowest), 1)
        else:
            counted, searched = self._with_rules(bounds.counted), bounds.searched
        self._counted = np.where(possible, counted, _NO_HOST)
        #: For each host, the least that it could cost.
        self.costs = np.maximum(self._counted, searched)
        self._found: dict[int, HostChoice] = {}
        self._searches = 0

    def _with_rules(self, room: Array) -> Array:
        table, rules = self._table, self._rules
        # The request does not fit, so even a host with room needs one victim.
        lowest = np.minimum(table.lowest, rules.lowest)
        if not rules:
            return np.maximum(room, cost(lowest, 1))
        for_room, counts = level_of(room), count_of(room)
        levels = np.maximum.reduce([for_room, rules.levels, lowest])
        rows = ((levels > for_room) & (levels < NEVER) & (counts > 1)).nonzero()[0]
        for part, shortage in table.shortages(self._bounds.needs, rows):
            counts[part] = shortage.counts(levels[part])
        return cost(levels, np.maximum(counts + rules.elsewhere, rules.counts).clip(min=1))

    def best(self) -> HostChoice | None:
        below = cost(self._prepared.request.priority, 0)
        while (least := int(self.costs.min(initial=_NO_HOST))) < below:
            for row, weight in self._ranked(least):
                if self._confirm_cost(row, least):
                    return self._found[row]._replace(weight=weight)
                if self._searches > _MAX_SEARCHES and self._found:
                    return min(self._found.values(), key=lambda choice: cost_of(choice.victims))
        return None

    def _ranked(self, least: int) -> Iterator[tuple[int, float]]:
        """Yield the rows of this cost, best first. What earlier calls have learned changes no weight."""
        rows = (self._counted <= least).nonzero()[0]
        terms = (
            self._pipeline.scorer.terms(self._prepared.request, self._txn.view.columns, rows)
            if len(rows) > 1
            else []
        )
        weighed = Ranking(self._names, rows, terms, None)
        tied = self.costs[rows] == least
        ranking = Ranking(self._names, rows[tied], [], None)
        ranking.scores = weighed.scores[tied]
        first = self._pipeline.choose(ranking, _FIRST_FEW)
        yield from [(ranking.rows.item(at), ranking.weight(at)) for at in first]
        for at in ranking.order().tolist():
            if at not in first:
                yield ranking.rows.item(at), ranking.weight(at)

    def _confirm_cost(self, row: int, least: int) -> bool:
        """Tell whether the host can be had at this cost. If not, raise its bound."""
        if row in self._found:
            return True
        level, search = level_of(least), HostSearch(self._txn, self._prepared, self._names[row])
        demands, own = self._rules.demands(row, level), self._table.rows[row].victims
        candidates = {victim.instance: victim for demand in demands for victim in demand.victims}
        for victim in own:
            if victim.instance in self._spared or any(held.role for held in victim.held):
                search.by_room_alone = False
                if victim.instance not in self._spared and (whole := as_victim(self._txn, victim.instance)):
                    candidates[victim.instance] = whole
            else:
                candidates[victim.instance] = victim
        victims = search.fewest(
            [victim for victim in candidates.values() if victim.priority <= level],
            [demand.condition for demand in demands if demand.condition],
            count_of(least),
        )
        if victims is not None:
            self._found[row] = HostChoice(search, victims)
            self.costs[row] = max(cost_of(victims), least)
        else:
            higher = [victim.priority for victim in candidates.values() if victim.priority > level]
            self.costs[row] = cost(min([*higher, self._rules.next_level(level)]), 1)
        if self.costs[row] == least:
            return True
        for_room = max(self._bounds.searched.item(row), cost(self._table.lowest.item(row), 1))
        if search.by_room_alone and not demands and least == for_room:
            self._bounds.searched[row] = self.costs[row]
        else:
            self._searches += 1
        return False


def claim_waiting(
    txn: Transaction, prepared: PreparedRequest, choice: HostChoice, now: datetime | None
) -> Selection | Reason:
    """Fit the instance as if its victims were gone, and add a claim that waits for them."""
    after, host = choice.search.after(choice.victims), choice.search.host
    allocation = refreshed(prepared, after.view).allocate(after.host(host), now)
    if isinstance(allocation, Reason):
        return allocation
    return hold_waiting(txn, prepared, host, allocation, choice.victims, choice.weight, now)


def hold_waiting(
    txn: Transaction,
    prepared: PreparedRequest,
    host: str,
    allocation: Allocation,
    victims: Collection[Victim],
    weight: float,
    now: datetime | None,
) -> Selection:
    allocation = copy_allocation(allocation, waits_for=tuple(sorted([victim.instance for victim in victims])))
    mark_victims(txn, host, allocation)
    hold(txn, prepared, host, allocation, now)
    return prepared.selection(host, weight, allocation)
