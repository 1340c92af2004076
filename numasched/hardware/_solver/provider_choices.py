"""The choice of a provider for each part of a request, as a `Choice` of the search for cells and devices."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.providers import cells_near, uses_providers
from numasched.hardware._resources.request_groups import arrangements, assign, options
from numasched.hardware._solver.locality import Choice
from numasched.hardware._solver.problem import Budget, BudgetSpent, Problem
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._usage import Usage, charge
from numasched.model import Allocation, NumaPolicy


def provider_choices(usage: Usage, demand: GuestDemand) -> tuple[Choice, ...]:
    """Return a choice for each part, or none if the host's own totals serve the whole guest."""
    if not uses_providers(usage.inventory.providers, demand.guest):
        return ()
    return (_any_provider,) * len(demand.providers.parts)


def times_served(usage: Usage, demand: GuestDemand, most: int, limit: int) -> int:
    """Return how many such guests, up to ``most``, the providers serve in turn, wherever their cells are."""
    tree, wanted = usage.inventory.providers, demand.providers
    for count in range(most if uses_providers(tree, demand.guest) else 0):
        try:
            picks = next(arrangements(usage, wanted, Budget(limit).spend), None)
        except BudgetSpent:
            picks = None
        if picks is None:
            return count
        own, entries = assign(tree, demand.guest, wanted, picks, {})
        usage = charge(usage, (Allocation(instance="", resources=own, providers=entries),))
    return most


def _next_provider(local: bool, search: CellSearch, problem: Problem) -> Iterator[Problem]:
    """Yield the problem with each provider for the next part; if ``local``, only on the guest's cells."""
    usage, wanted = search.usage, search.demand.providers
    nodes, part = usage.inventory.providers.nodes, wanted.parts[len(problem.providers)]
    search.budget.spend(len(nodes))
    found = options(usage, wanted, problem.providers)
    if len(found) > 1 and search.order:
        rank: dict[int | None, int] = {cell: position for position, cell in enumerate(search.order)}
        found.sort(key=lambda index: rank.get(nodes[index].cell, len(rank)))
    for index in found:
        node, networks, devices = nodes[index], problem.networks, list(problem.options)
        if cells := cells_near(usage.inventory, node, NumaPolicy.REQUIRED if local else part.policy):
            networks += (cells,)
        elif local:
            continue
        if part.slot is not None:
            devices[part.slot] &= node.devices
        yield problem._replace(
            networks=networks, options=tuple(devices), providers=(*problem.providers, index)
        )


_any_provider = partial(_next_provider, False)
local_provider = partial(_next_provider, True)
