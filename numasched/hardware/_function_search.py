"""The exact search for the reconfigurable devices that give a guest its shares."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from numasched.hardware._functions import can_give, count_changes, givers, reconfiguration
from numasched.hardware._matching import Matching
from numasched.hardware._problem import BudgetSpent, Problem
from numasched.hardware._search import Search, fix_seat
from numasched.model._internal import FunctionRequest, bits_of


class FunctionSearch:
    """Branch and bound for the devices that need the fewest changes and leave the rest a place.

    ``leaves_room(problem, complete)`` says whether it does, once some or all requests have a device.
    The last complete problem that it accepts is the best. The requests in ``near`` get a device on one of
    the guest's cells.
    """

    def __init__(
        self, search: Search, leaves_room: Callable[[Problem, bool], bool], near: Container[int] = ()
    ) -> None:
        self._search = search
        self._usage = search.usage
        self._leaves_room = leaves_room
        self._near = near
        self._requests = search.needs.functions
        self._solved = False
        self._fewest = sum([len(request.functions) for request in self._requests]) + 1
        self._floor = 0
        self._costs = [self._rank_givers(request) for request in self._requests]

    def run(self, problem: Problem, changes: int | None = None) -> None:
        """Given ``changes``, it settles for the first way that needs no more."""
        if changes is not None:
            self._floor, self._fewest = changes, changes + 1
        problem = self._search.drop_hopeless_seats(problem)
        edges = list(problem.edges)
        for request, costs in zip(self._requests, self._costs, strict=True):
            if request.guest_cell is not None:
                edges[request.guest_cell] &= self._cells_of(costs)
        try:
            self._extend(problem._replace(edges=tuple(edges)))
        except BudgetSpent:
            if not self._solved:
                raise

    def _rank_givers(self, request: FunctionRequest) -> dict[int, int]:
        """The changes that each giver needs, the best giver first."""
        order, cell_of = self._search.order, self._search.table.cell_of
        ranks: dict[int | None, int] = {cell: rank for rank, cell in enumerate(order)}
        keys = []
        for device in givers(self._usage, request.functions):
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
        bound = max(changes + self._still_to_change(problem), self._floor)
        complete = done == len(self._requests)
        if bound >= self._fewest or not self._leaves_room(problem, complete):
            return
        if complete:
            self._solved, self._fewest = True, changes
            return
        for device in self._costs[done]:
            narrowed = self._give(problem, device)
            if narrowed is not None:
                self._extend(narrowed)
            if bound >= self._fewest:
                return

    def _give(self, problem: Problem, device: int) -> Problem | None:
        table, earlier = self._search.table, problem.function_devices
        devices = (*earlier, device)
        here = [r for r, chosen in zip(self._requests, devices, strict=False) if chosen == device]
        relatives = table.relatives[device]
        if relatives & bits_of(earlier) or not can_give(
            self._usage, device, [f for r in here for f in r.functions]
        ):
            return None
        if self._search.needs.guest.locality.distinct_pfs:
            if table.port_of[device] & bits_of(earlier) & ~(1 << device):
                return None
            relatives |= table.port_of[device]
        guest_cell, cell = self._requests[len(earlier)].guest_cell, table.cell_of[device]
        if guest_cell is not None and cell is not None:
            if not problem.edges[guest_cell] >> cell & 1:
                return None
            problem = fix_seat(problem, guest_cell, cell)
        elif len(earlier) in self._near:
            if cell is None:
                return None
            problem = problem._replace(networks=(*problem.networks, 1 << cell))
        options = tuple([option & ~relatives for option in problem.options])
        return problem._replace(options=options, function_devices=devices)

    def _still_to_change(self, problem: Problem) -> int:
        """A lower bound. Tied requests come first and lie on different cells, so they share no device."""
        done = len(problem.function_devices)
        tied = [
            (problem.edges[request.guest_cell], costs)
            for request, costs in zip(self._requests[done:], self._costs[done:], strict=True)
            if request.guest_cell is not None
        ]
        bound = 0
        for allowed in range(max([cost for _, costs in tied for cost in costs.values()], default=0)):
            cheap = [edge & self._cells_of(d for d in costs if costs[d] <= allowed) for edge, costs in tied]
            bound += len(tied) - Matching(cheap).add_most()
        return bound
