"""A valid placement, made better one wish at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from numasched.hardware._cell_order import spread
from numasched.hardware._function_search import FunctionSearch
from numasched.hardware._functions import count_changes
from numasched.hardware._locality import (
    Choice,
    least_breakage,
    link_choices,
    most_pairs,
    one_switch,
    pair_choices,
    sets_of,
    solve,
)
from numasched.hardware._problem import Placement, Problem
from numasched.hardware._search import Search
from numasched.model import NumaPolicy
from numasched.model._internal import Locality, PciePolicy, bits_of

_TIGHTER = {
    NumaPolicy.REQUIRED: (),
    NumaPolicy.SOCKET: (NumaPolicy.REQUIRED,),
    NumaPolicy.LEGACY: (NumaPolicy.REQUIRED,),
    NumaPolicy.PREFERRED: (NumaPolicy.REQUIRED, NumaPolicy.SOCKET),
}


class _Terms(NamedTuple):
    """What a placement must meet. Of its choices, the earlier get the better of their ways."""

    problem: Problem
    links: tuple[Choice, ...] = ()
    switch: tuple[Choice, ...] = ()
    pairs: tuple[Choice, ...] = ()
    near: tuple[int, ...] = ()  # the function requests whose devices lie on the guest's cells


def _solve(search: Search, terms: _Terms, changes: int | None = None) -> tuple[Problem, Placement] | None:
    problem, links, switch, pairs, near = terms
    if not search.needs.functions:
        return solve(search, problem, links + switch + pairs)
    found = []

    def leaves_room(narrowed: Problem, complete: bool) -> bool:
        # A device that gives shares can be a port's partner, so pairing waits until those are all known.
        if pairs and most_pairs(search, narrowed) < len(pairs):
            return False
        solved = solve(search, narrowed, links + switch + pairs if complete else links + switch)
        if solved and complete:
            found.append(solved)
        return solved is not None

    FunctionSearch(search, leaves_room, near).run(problem, changes)
    return found[-1] if found else None


class Solution:
    """A placement, and the terms that it is known to meet. A wish is one more, kept if it can be."""

    def __init__(self, search: Search, terms: _Terms, solved: tuple[Problem, Placement]) -> None:
        self._search = search
        self._terms = terms
        self._narrowed, self.placement = solved

    @classmethod
    def find(
        cls, search: Search, problem: Problem, locality: Locality, changes: int | None = None
    ) -> Solution | None:
        """One with the fewest changes to devices, or the first within ``changes``. No wish adds to them."""
        units = search.needs.units
        terms = _Terms(
            problem,
            link_choices(units) if locality.links else (),
            (one_switch,) if locality.pcie is PciePolicy.REQUIRED else (),
            pair_choices(units) if locality.pcie is PciePolicy.PAIRED else (),
        )
        solved = _solve(search, terms, changes)
        return None if solved is None else cls(search, terms, solved)

    def improve(self, locality: Locality) -> None:
        table, needs = self._search.table, self._search.needs
        if table.link_groups and not locality.links:
            for choice in link_choices(needs.units):
                self._wish_links(choice)
        if self.placement.seats:
            self._bring_devices_near()
            self._bring_functions_near()
        if table.switches and not self._terms.switch and len(needs.units) + len(needs.functions) > 1:
            self._share_switches()
        if table.link_groups:
            for unit, *others in sets_of(needs.units):
                if not others and any(
                    group & self._terms.problem.options[unit] for group in table.link_groups
                ):
                    self._wish_links(partial(least_breakage, unit))

    def draw_together(self, orders: list[tuple[int, list[int]]]) -> None:
        """Try the other neighbourhoods, while one of them could be more compact."""
        topology = self._search.usage.inventory.topology
        for least_spread, order in orders:
            current = spread(topology, self.placement.seats)
            if current <= least_spread:
                return
            self._search.order = order
            solved = self._solve_again(self._terms)
            if solved is not None and spread(topology, solved[1].seats) < current:
                self._narrowed, self.placement = solved

    def refined(self) -> Placement:
        """The placement, with the best of the devices that meet its terms."""
        if self._search.choosy:
            return self.placement
        return self._search.refine(
            self._narrowed._replace(policies=self._terms.problem.policies), self.placement
        )

    def _solve_again(self, terms: _Terms) -> tuple[Problem, Placement] | None:
        search = self._search
        changes = count_changes(search.usage, search.needs.functions, self.placement.function_devices)
        return _solve(search, terms, changes)

    def _wish(self, terms: _Terms) -> bool:
        solved = self._solve_again(terms)
        if solved is not None:
            self._terms, (self._narrowed, self.placement) = terms, solved
        return solved is not None

    def _wish_links(self, choice: Choice) -> None:
        self._wish(self._terms._replace(links=(*self._terms.links, choice)))

    def _share_switches(self) -> None:
        terms = self._terms
        together = self._wish(terms._replace(switch=(one_switch,)))
        if not (together or terms.pairs) and (pairs := pair_choices(self._search.needs.units)):
            self._wish(terms._replace(pairs=pairs))

    def _bring_devices_near(self) -> None:
        problem = self._terms.problem
        policies = list(problem.policies)
        refused: set[tuple[int, NumaPolicy]] = set()
        for unit, policy in self._loose_units():
            wish, before = (problem.options[unit], policy), policies[unit]
            if wish in refused or before is NumaPolicy.REQUIRED:
                continue
            policies[unit] = policy
            if self.placement.picks[unit] & self._search.reach(policy, bits_of(self.placement.seats)):
                continue
            if not self._wish(self._terms_with(policies)):
                policies[unit] = before
                refused.add(wish)
        self._terms = self._terms_with(policies)

    def _terms_with(self, policies: list[NumaPolicy]) -> _Terms:
        problem, links, switch, pairs, near = self._terms
        return _Terms(Problem(*problem[:3], tuple(policies)), links, switch, pairs, near)

    def _bring_functions_near(self) -> None:
        for index, request in enumerate(self._search.needs.functions):
            if request.guest_cell is None:
                terms = self._terms._replace(near=(*self._terms.near, index))
                if self._search.table.cell_of[self.placement.function_devices[index]] in self.placement.seats:
                    self._terms = terms
                else:
                    self._wish(terms)

    def _loose_units(self) -> Iterator[tuple[int, NumaPolicy]]:
        """Each unit with each policy that is tighter than its own, the tightest policy first."""
        needs = self._search.needs
        for tighter in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET):
            for unit, policy in enumerate(needs.policies):
                if tighter in _TIGHTER[policy] and needs.units[unit].guest_cell is None:
                    yield unit, tighter
