"""The input of the search on one host, its result, and its budget of steps."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import NamedTuple

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import cpus, networks
from numasched.hardware._usage import Usage
from numasched.model import Code, NumaPolicy

SEARCH_LIMIT = Code(
    "search-limit",
    "undecided: the search gave up after {needed} steps; raise [numasched] search_limit",
)


class Problem(NamedTuple):
    """The choices that are still open. Each step of the search makes a narrower copy."""

    allowed: tuple[int, ...]  # for each guest cell, the host cells that it may use
    networks: tuple[int, ...]  # sets of host cells; the guest needs one cell of each set
    options: tuple[int, ...]  # for each device slot, the devices that may fill it
    policies: tuple[NumaPolicy, ...]  # for each device slot
    function_devices: tuple[int, ...] = ()  # the device of each function request that has one so far
    pairs: tuple[tuple[int, int], ...] = ()  # the switch and the partner of each port that has them so far
    slice_devices: tuple[int, ...] = ()  # the device of each slice that has one so far
    providers: tuple[int, ...] = ()  # the provider of each part of the request that has one so far

    @property
    def shared_devices(self) -> tuple[int, ...]:
        """The devices of which the guest has a share or a slice so far."""
        return self.function_devices + self.slice_devices

    def with_cell(self, guest_cell: int, host_cell: int) -> Problem:
        """Return the problem with this host cell reserved for this guest cell."""
        allowed = [cells & ~(1 << host_cell) for cells in self.allowed]
        allowed[guest_cell] = self.allowed[guest_cell] & 1 << host_cell
        return self._replace(allowed=tuple(allowed))


class Assignment(NamedTuple):
    """The host cells and devices that the search chose."""

    host_cells: list[int]  # a host cell's index for each guest cell
    devices: list[int]  # a device's bit for each device slot
    function_devices: tuple[int, ...] = ()  # a device's index for each function request
    slice_devices: tuple[int, ...] = ()  # a device's index for each slice
    providers: tuple[int, ...] = ()  # a provider's index for each part, or none if the host serves them all


class BudgetSpent(Exception):
    """The search ran out of steps, so it proved nothing."""


class Budget:
    __slots__ = ("left",)

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise BudgetSpent


def allowed_cells(usage: Usage, demand: GuestDemand, l3: bool) -> tuple[int, ...]:
    """Return, for each guest cell, the host cells with room for it. ``l3`` also applies ``locality:l3``."""
    cells, for_l3, known = demand.last_allowed
    if cells is usage.cells and for_l3 is l3:
        return known
    guest = demand.guest
    allowed = [0] * len(guest.cells)
    for requirements, pins, members in demand.cell_kinds:
        passing = 0
        for index, counts in enumerate(usage.cells):
            for measure, amount, _, _, _, _ in requirements:
                if measure(counts) < amount:
                    break
            else:
                if not l3 or cpus.keeps_l3(counts, pins, guest.thread_policy):
                    passing |= 1 << index
        for member in members:
            allowed[member] = passing
    demand.last_allowed = usage.cells, l3, (found := tuple(allowed))
    return found


def usable_cells(allowed: tuple[int, ...]) -> int:
    """Return the host cells that at least one guest cell may use."""
    return reduce(or_, allowed, 0)


def problem_of(usage: Usage, demand: GuestDemand, allowed: tuple[int, ...]) -> Problem:
    table, free = usage.inventory.devices, usage.free_devices
    return Problem(
        allowed,
        networks.cells_of(usage.inventory.topology, demand.networks) if demand.networks else (),
        tuple([table.accepted_by(request) & free for request in demand.device_slots]),
        demand.slot_policies,
    )
