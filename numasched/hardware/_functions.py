"""Reconfigurable devices: who can give a share of which functions, and at the cost of what programming."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

from numasched.hardware._matching import Matching
from numasched.hardware._problem import BudgetSpent, Problem
from numasched.hardware._search import Search, fix_seat
from numasched.hardware._usage import Usage
from numasched.model import AllocatedDevice, Reconfiguration
from numasched.model._cpuset import bits_of, positions
from numasched.model._guest import FunctionRequest


def _in_use(usage: Usage, device: int) -> list[str]:
    return [function for index, function in usage.shares if index == device]


def reconfiguration(usage: Usage, device: int, functions: Iterable[str]) -> Reconfiguration:
    described = usage.inventory.devices.devices[device]
    wanted, in_use = list(dict.fromkeys(functions)), _in_use(usage, device)
    held = list(dict.fromkeys([*described.configured, *in_use]))
    program = [function for function in wanted if function not in held]
    idle = [function for function in held if function not in wanted and function not in in_use]
    surplus = len(held) + len(program) - described.regions if program else 0
    return Reconfiguration(described.address, tuple(program), tuple(idle[: max(surplus, 0)]))


def shares_by_device(usage: Usage, entries: Iterable[AllocatedDevice]) -> dict[int, list[str]]:
    shares: dict[int, list[str]] = {}
    for entry in entries:
        if entry.function is not None:
            shares.setdefault(usage.inventory.devices.index[entry.address], []).append(entry.function)
    return shares


def reconfigurations_for(usage: Usage, entries: Iterable[AllocatedDevice]) -> tuple[Reconfiguration, ...]:
    found = [reconfiguration(usage, *share) for share in shares_by_device(usage, entries).items()]
    return tuple([change for change in found if change.program])


def configured_after(usage: Usage, device: int, functions: list[str]) -> tuple[str, ...]:
    """What the device holds once a guest has these shares, oldest first."""
    described = usage.inventory.devices.devices[device]
    busy = [*_in_use(usage, device), *functions]
    held = list(dict.fromkeys([*described.configured, *busy]))
    idle = [function for function in held if function not in busy]
    dropped = idle[: max(len(held) - described.regions, 0)]
    return tuple([function for function in held if function not in dropped])


def can_give(usage: Usage, device: int, functions: Sequence[str]) -> bool:
    described = usage.inventory.devices.devices[device]
    return len({*functions, *_in_use(usage, device)}) <= described.regions and all(
        usage.shares.get((device, function), 0) + count <= described.functions.get(function, 0)
        for function, count in Counter(functions).items()
    )


def givers(usage: Usage, functions: Sequence[str]) -> list[int]:
    """The devices that could give these shares, were they the guest's only ones."""
    available = usage.inventory.devices.reconfigurable & ~usage.blocked
    return [device for device in positions(available) if can_give(usage, device, functions)]


def count_changes(usage: Usage, requests: Sequence[FunctionRequest], devices: Sequence[int]) -> int:
    """How many functions must be programmed if each request goes to its device."""
    wanted: dict[int, list[str]] = {}
    for request, device in zip(requests, devices, strict=False):
        wanted.setdefault(device, []).extend(request.functions)
    return sum([len(reconfiguration(usage, *share).program) for share in wanted.items()])


class FunctionSearch:
    """Branch and bound for the devices that need the fewest changes and leave the rest a place.

    ``leaves_room(problem, complete)`` says whether it does, once some or all requests have a device.
    The requests in ``near`` get a device on one of the guest's cells.
    """

    def __init__(
        self, search: Search, leaves_room: Callable[[Problem, bool], bool], near: Container[int] = ()
    ) -> None:
        self._search = search
        self._usage = search.usage
        self._leaves_room = leaves_room
        self._near = near
        self._requests = search.needs.functions
        self._best: Problem | None = None
        self._fewest = sum([len(request.functions) for request in self._requests]) + 1
        self._floor = 0
        self._costs = [self._rank_givers(request) for request in self._requests]

    def run(self, problem: Problem, changes: int | None = None) -> Problem | None:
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
            if self._best is None:
                raise
        return self._best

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
            self._best, self._fewest = problem, changes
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
