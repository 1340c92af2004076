"""Cells and devices for a guest on one host: first any that are valid, then better ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from numasched.hardware._cell_order import cell_edges, close_orders, ranked_cells, spread
from numasched.hardware._functions import FunctionSearch
from numasched.hardware._locality import (
    Choice,
    least_breakage,
    link_choices,
    one_switch,
    pair_choices,
    sets_of,
    solve,
)
from numasched.hardware._matching import seat
from numasched.hardware._needs import Needs
from numasched.hardware._policy import Policy
from numasched.hardware._problem import Budget, BudgetSpent, Placement, Problem
from numasched.hardware._search import Search
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._cpuset import bits_of, positions
from numasched.model._guest import Locality, PciePolicy

# Preferences never decide whether a host fits, so they get a budget of their own, and a small one.
_STEPS_FOR_PREFERENCES = 20_000

_TIGHTER = {
    NumaPolicy.REQUIRED: (),
    NumaPolicy.SOCKET: (NumaPolicy.REQUIRED,),
    NumaPolicy.LEGACY: (NumaPolicy.REQUIRED,),
    NumaPolicy.PREFERRED: (NumaPolicy.REQUIRED, NumaPolicy.SOCKET),
}


def problem_of(usage: Usage, needs: Needs, edges: tuple[int, ...]) -> Problem:
    declared, table, free = usage.inventory.topology.networks, usage.inventory.devices, usage.free_devices
    return Problem(
        edges,
        tuple([declared[network] for network in needs.networks if network in declared]),
        tuple([table.accepted_by(unit) & free for unit in needs.units]),
        needs.policies,
    )


def usable_cells(edges: Sequence[int]) -> int:
    usable = 0
    for edge in edges:
        usable |= edge
    return usable


def any_placement(
    usage: Usage, needs: Needs, problem: Problem, locality: Locality, limit: int
) -> Placement | None:
    """A valid placement with the fewest changes to devices. Raises `BudgetSpent` if it cannot tell."""
    order = positions(usable_cells(problem.edges))
    solution = _Solution.find(
        Search(usage, needs, order, Budget(limit), locality.distinct_pfs), problem, locality
    )
    return None if solution is None else solution.placement


def best_placement(usage: Usage, needs: Needs, policy: Policy) -> Placement | None:
    """The same, with every preference that can be met."""
    locality, topology = needs.guest.locality, usage.inventory.topology
    edges = cell_edges(usage, needs, locality.l3)
    ranked = ranked_cells(usage, needs, usable_cells(edges), policy.pack_cells) if edges else []
    (least_spread, order), *other_orders = close_orders(topology, ranked, len(edges))
    if not (needs.units or needs.functions or needs.networks):
        seats = seat(edges, order) if edges else []
        if seats is None:
            return None
        if not other_orders or spread(topology, seats) <= least_spread:
            return Placement(seats, [])
    search = Search(usage, needs, order, Budget(policy.search_limit), locality.distinct_pfs)
    solution = _Solution.find(search, problem_of(usage, needs, edges), locality)
    if solution is None:
        return None
    search.budget.left = _STEPS_FOR_PREFERENCES
    with contextlib.suppress(BudgetSpent):
        solution.improve(locality)
        solution.draw_together(other_orders)
    return solution.placement


class _Solution:
    """A placement, and the constraints that it is known to meet. A wish is one more, kept if it can be."""

    def __init__(self, search: Search, problem: Problem, choices: list[Choice], placement: Placement) -> None:
        self._search = search
        self._problem = problem
        self._choices = choices
        self.placement = placement

    @classmethod
    def find(cls, search: Search, problem: Problem, locality: Locality) -> _Solution | None:
        units = search.needs.units
        choices = link_choices(units) if locality.links else []
        if locality.pcie is PciePolicy.REQUIRED:
            choices.append(one_switch)
        # A device that gives shares can be a port's partner, so pairing waits until those are all known.
        with_pairs = choices + pair_choices(units) if locality.pcie is PciePolicy.PAIRED else choices
        if not search.needs.functions:
            placement = solve(search, problem, with_pairs)
            return None if placement is None else cls(search, problem, with_pairs, placement)
        found: list[_Solution] = []

        def leaves_room(narrowed: Problem, complete: bool) -> bool:
            placement = solve(search, narrowed, with_pairs if complete else choices)
            if placement is not None and complete:
                found.append(cls(search, narrowed, with_pairs, placement))
            return placement is not None

        FunctionSearch(search, leaves_room).run(problem)
        return found[-1] if found else None

    def improve(self, locality: Locality) -> None:
        table, units = self._search.table, self._search.needs.units
        if table.link_groups and not locality.links:
            for choice in link_choices(units):
                self._wish(self._problem, [choice])
        if self._problem.edges:
            self._bring_devices_near()
        if table.switches and len(units) + len(self._problem.function_devices) > 1:
            together = locality.pcie is PciePolicy.REQUIRED or self._wish(self._problem, [one_switch])
            if not together and locality.pcie is None and (pairs := pair_choices(units)):
                self._wish(self._problem, pairs)
        if table.link_groups:
            for unit, *others in sets_of(units):
                if not others:
                    self._wish(self._problem, [partial(least_breakage, unit)])

    def draw_together(self, orders: list[tuple[int, list[int]]]) -> None:
        """Try the other neighbourhoods, while one of them could be more compact."""
        topology = self._search.usage.inventory.topology
        for least_spread, order in orders:
            current = spread(topology, self.placement.seats)
            if current <= least_spread:
                return
            self._search.order = order
            found = solve(self._search, self._problem, self._choices)
            if found is not None and spread(topology, found.seats) < current:
                self.placement = found

    def _wish(self, problem: Problem, choices: list[Choice]) -> bool:
        found = solve(self._search, problem, self._choices + choices)
        if found is not None:
            self._problem, self._choices, self.placement = problem, self._choices + choices, found
        return found is not None

    def _bring_devices_near(self) -> None:
        refused: set[tuple[int, NumaPolicy]] = set()
        for unit, policy in self._loose_units():
            wish = (self._problem.options[unit], policy)
            policies = self._problem.policies
            if wish in refused or policies[unit] is NumaPolicy.REQUIRED:
                continue
            tightened = self._problem._replace(policies=(*policies[:unit], policy, *policies[unit + 1 :]))
            if self.placement.picks[unit] & self._search.reach(policy, bits_of(self.placement.seats)):
                self._problem = tightened
            elif not self._wish(tightened, []):
                refused.add(wish)
        for device in self._problem.function_devices:
            cell = self._search.table.cell_of[device]
            if cell is not None:
                self._wish(self._problem._replace(networks=(*self._problem.networks, 1 << cell)), [])

    def _loose_units(self) -> Iterator[tuple[int, NumaPolicy]]:
        """Each unit with each policy that is tighter than its own, the tightest policy first."""
        needs = self._search.needs
        for tighter in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET):
            for unit, policy in enumerate(needs.policies):
                if tighter in _TIGHTER[policy] and needs.units[unit].guest_cell is None:
                    yield unit, tighter
