"""Cells and devices for a guest on one host: first any that are valid, then better ones."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from numasched.hardware._cell_order import cell_edges, close_orders, ranked_cells, spread
from numasched.hardware._config import Policy
from numasched.hardware._demand import Needs
from numasched.hardware._matching import seat
from numasched.hardware._problem import Budget, BudgetSpent, Placement, Problem
from numasched.hardware._search import Search
from numasched.hardware._solution import Solution
from numasched.hardware._usage import Usage
from numasched.model._internal import Locality, positions

# Preferences never decide whether a host fits, so they get a budget of their own, and a small one.
_STEPS_FOR_PREFERENCES = 20_000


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
    usage: Usage, needs: Needs, problem: Problem, locality: Locality, limit: int, changes: int | None = None
) -> Placement | None:
    """A valid placement with the fewest changes to devices, or the first within ``changes``.

    Raises `BudgetSpent` if it cannot tell.
    """
    order = positions(usable_cells(problem.edges))
    search = Search(usage, needs, order, Budget(limit), locality.distinct_pfs)
    search.choosy = False
    solution = Solution.find(search, problem, locality, changes)
    return None if solution is None else solution.placement


def best_placement(usage: Usage, needs: Needs, policy: Policy) -> Placement | None:
    """Like `any_placement`, with every preference that can be met."""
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
    solution = Solution.find(search, problem_of(usage, needs, edges), locality)
    if solution is None:
        return None
    if not other_orders and _has_one_local_device(usage, solution.placement):
        return solution.placement
    search.budget.left = _STEPS_FOR_PREFERENCES
    with contextlib.suppress(BudgetSpent):
        solution.improve(locality)
        solution.draw_together(other_orders)
    search.budget.left = _STEPS_FOR_PREFERENCES
    return solution.refined()


def _has_one_local_device(usage: Usage, placement: Placement) -> bool:
    """Most guests with a device are like this, and have nothing left to wish for."""
    table = usage.inventory.devices
    seats, picks, function_devices = placement
    if len(picks) != 1 or function_devices or table.link_groups:
        return False
    return not seats or table.cell_of[picks[0].bit_length() - 1] in seats
