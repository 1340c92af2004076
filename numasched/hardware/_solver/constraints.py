"""All the constraints on a guest's cells and devices, and the searches combined to satisfy them."""

from __future__ import annotations

from typing import NamedTuple

from numasched.hardware._demand import GuestDemand
from numasched.hardware._solver.function_search import FunctionSearch
from numasched.hardware._solver.locality import (
    Choice,
    link_choices,
    max_pairs,
    one_switch,
    pair_choices,
    solve,
)
from numasched.hardware._solver.problem import Assignment, Budget, Problem, usable_cells
from numasched.hardware._solver.provider_choices import provider_choices
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._solver.slice_search import SliceChoice
from numasched.hardware._usage import Usage
from numasched.model._internal import Locality, PciePolicy, positions


class FitConstraints(NamedTuple):
    """What an assignment must meet. Where two choices compete, the earlier gets its better alternative."""

    problem: Problem
    links: tuple[Choice, ...] = ()
    switch: tuple[Choice, ...] = ()
    pairs: tuple[Choice, ...] = ()
    near: tuple[int, ...] = ()  # the function requests whose devices must be on the guest's cells
    slices: tuple[Choice, ...] = ()
    providers: tuple[Choice, ...] = ()


def required(demand: GuestDemand, problem: Problem, locality: Locality) -> FitConstraints:
    """Return the constraints that every valid assignment meets."""
    return FitConstraints(
        problem,
        link_choices(demand.device_slots) if locality.links else (),
        (one_switch,) if locality.pcie is PciePolicy.REQUIRED else (),
        pair_choices(demand.device_slots) if locality.pcie is PciePolicy.PAIRED else (),
        slices=(SliceChoice(locality),) if demand.slices else (),
    )


def satisfy(
    search: CellSearch, constraints: FitConstraints, changes: int | None = None
) -> tuple[Problem, Assignment] | None:
    """Return the problem with every choice made, and its assignment.

    The assignment programs the fewest functions. Given ``changes``, it is the first that programs no more.
    """
    problem, links, switch, pairs, near, slices, providers = constraints
    links = providers + links
    if not search.demand.functions:
        return solve(search, problem, slices + links + switch + pairs)
    found = []

    def is_feasible(narrowed: Problem, complete: bool) -> bool:
        # A device that provides shares can be a port's partner, so pairing waits until all those are chosen.
        if pairs and max_pairs(search, narrowed) < len(pairs):
            return False
        solved = solve(search, narrowed, slices + links + switch + pairs if complete else links + switch)
        if solved and complete:
            found.append(solved)
        return solved is not None

    FunctionSearch(search, is_feasible, near).run(problem, changes)
    return found[-1] if found else None


def any_assignment(
    usage: Usage,
    demand: GuestDemand,
    problem: Problem,
    locality: Locality,
    limit: int,
    changes: int | None = None,
    with_providers: bool = False,
) -> Assignment | None:
    """Return a valid assignment, without regard to preferences. Raises `BudgetSpent` if undecided."""
    order = positions(usable_cells(problem.allowed))
    search = CellSearch(usage, demand, order, Budget(limit), locality.distinct_pfs)
    search.rank_devices = False
    constraints = required(demand, problem, locality)
    if with_providers:
        constraints = constraints._replace(providers=provider_choices(usage, demand))
    solved = satisfy(search, constraints, changes)
    return None if solved is None else solved[1]
