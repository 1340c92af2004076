"""The exact search for the reconfigurable devices that provide a guest's functions."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from numasched.hardware._resources.functions import can_provide, count_changes, devices_for, reconfiguration
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import BudgetSpent, Problem
from numasched.hardware._solver.search import CellSearch
from numasched.model._internal import FunctionRequest, bits_of


class FunctionSearch:
    """Branch and bound for the devices that need the fewest functions programmed.

    ``is_feasible(problem, complete)`` says whether the rest of the guest still fits, once some or all
    requests have a device. The last complete problem that it accepts is the best. The requests in ``near``
    must get a device on one of the guest's cells.
    """

    def __init__(
        self, search: CellSearch, is_feasible: Callable[[Problem, bool], bool], near: Container[int] = ()
    ) -> None:
        self._search = search
        self._usage = search.usage
        self._is_feasible = is_feasible
        self._near = near
        self._requests = search.demand.functions
        self._solved = False
        self._fewest = sum([len(request.functions) for request in self._requests]) + 1
        self._floor = 0
        self._costs = [self._rank_providers(request) for request in self._requests]

    def run(self, problem: Problem, changes: int | None = None) -> None:
        """Search. Given ``changes``, stop at the first solution that programs no more functions."""
        if changes is not None:
            self._floor, self._fewest = changes, changes + 1
        problem = self._search.prune_tied_cells(problem)
        allowed = list(problem.allowed)
        for request, costs in zip(self._requests, self._costs, strict=True):
            if request.guest_cell is not None:
                allowed[request.guest_cell] &= self._cells_of(costs)
        try:
            self._extend(problem._replace(allowed=tuple(allowed)))
        except BudgetSpent:
            if not self._solved:
                raise

    def _rank_providers(self, request: FunctionRequest) -> dict[int, int]:
        """Return the number of functions to program on each possible device, with the best device first."""
        order, cell_of = self._search.order, self._search.table.cell_of
        ranks: dict[int | None, int] = {cell: rank for rank, cell in enumerate(order)}
        keys = []
        for device in devices_for(self._usage, request.functions):
            if request.guest_cell is None or cell_of[device] is not None:
                change = reconfiguration(self._usage, device, request.functions)
                rank = ranks.get(cell_of[device], len(order))
                keys.append((len(change.program), len(change.replaces), rank, device))
        return {key[-1]: key[0] for key in sorted(keys)}

    def _cells_of(self, devices: Iterable[int]) -> int:
        cells = [self._search.table.cell_of[device] for device in devices]
        return bits_of(cell for cell in cells if cell is not None)

    def _extend(self, problem: Problem) -> None:
        self._search.budget.spend(len(self._requests))
        done = len(problem.function_devices)
        changes = count_changes(self._usage, self._requests, problem.function_devices)
        bound = max(changes + self._min_further_changes(problem), self._floor)
        complete = done == len(self._requests)
        if bound >= self._fewest or not self._is_feasible(problem, complete):
            return
        if complete:
            self._solved, self._fewest = True, changes
            return
        for device in self._costs[done]:
            narrowed = self._with_device(problem, device)
            if narrowed is not None:
                self._extend(narrowed)
            if bound >= self._fewest:
                return

    def _with_device(self, problem: Problem, device: int) -> Problem | None:
        done, devices = len(problem.function_devices), (*problem.function_devices, device)
        here = [r for r, chosen in zip(self._requests, devices, strict=False) if chosen == device]
        if not can_provide(self._usage, device, [f for r in here for f in r.functions]):
            return None
        distinct_pfs = self._search.demand.guest.locality.distinct_pfs
        narrowed = self._search.with_shared_device(
            problem, device, self._requests[done].guest_cell, done in self._near, distinct_pfs
        )
        return narrowed and narrowed._replace(function_devices=devices)

    def _min_further_changes(self, problem: Problem) -> int:
        """Return a lower bound. Tied requests come first and are on different cells, so share no device."""
        done = len(problem.function_devices)
        tied = [
            (problem.allowed[request.guest_cell], costs)
            for request, costs in zip(self._requests[done:], self._costs[done:], strict=True)
            if request.guest_cell is not None
        ]
        bound = 0
        for max_cost in range(max([cost for _, costs in tied for cost in costs.values()], default=0)):
            cheap = [
                cells & self._cells_of(d for d in costs if costs[d] <= max_cost) for cells, costs in tied
            ]
            bound += len(tied) - Matching(cheap).add_most()
        return bound
