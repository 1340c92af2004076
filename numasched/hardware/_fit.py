"""From a guest and a host's usage to an allocation, or to the reason for none."""

from __future__ import annotations

from datetime import datetime

from numasched.hardware import _codes as codes
from numasched.hardware._cell_order import cell_edges
from numasched.hardware._cell_rule import emulator_cpus
from numasched.hardware._config import Policy
from numasched.hardware._demand import Needs
from numasched.hardware._diagnose import why_not
from numasched.hardware._functions import count_changes, reconfigurations_for
from numasched.hardware._matching import seat
from numasched.hardware._pins import choose_cpus
from numasched.hardware._place import any_placement, best_placement, problem_of
from numasched.hardware._problem import BudgetSpent, Placement
from numasched.hardware._totals import claim_on, host_refusal
from numasched.hardware._usage import CellCounts, Usage, pool_serves
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    CpuSet,
    Guest,
    GuestCell,
    Reason,
    Request,
    Role,
)
from numasched.model._internal import EMPTY, NO_CPUS, FrozenDict


def changes_to_fit(usage: Usage, needs: Needs, limit: int) -> int | None:
    """The fewest functions to program for the guest's cells and devices to fit, or None if they do not.

    It leaves the host's totals and traits to the caller. Raises `BudgetSpent` if it cannot tell.
    """
    locality = needs.guest.locality
    edges = cell_edges(usage, needs, locality.l3)
    if not (needs.units or needs.functions or needs.networks):
        return None if edges and seat(edges, range(len(usage.cells))) is None else 0
    placement = any_placement(usage, needs, problem_of(usage, needs, edges), locality, limit)
    return None if placement is None else count_changes(usage, needs.functions, placement.function_devices)


def find_placement(usage: Usage, needs: Needs, policy: Policy) -> Placement | Reason:
    refusal = host_refusal(usage, needs.guest)
    if refusal is not None:
        return refusal
    try:
        placement = _placement(usage, needs, policy)
    except BudgetSpent:
        return Reason(codes.SEARCH_LIMIT, policy.search_limit)
    return why_not(usage, needs, policy.search_limit) if placement is None else placement


def _placement(usage: Usage, needs: Needs, policy: Policy) -> Placement | None:
    try:
        return best_placement(usage, needs, policy)
    except BudgetSpent:
        # The filter tried the cells in another order, and what it found must be found again.
        problem = problem_of(usage, needs, cell_edges(usage, needs, needs.guest.locality.l3))
        return any_placement(usage, needs, problem, needs.guest.locality, policy.search_limit)


def allocate(
    usage: Usage,
    needs: Needs,
    placement: Placement,
    instance: str,
    request: Request,
    role: Role | None = None,
    claimed_at: datetime | None = None,
) -> Allocation:
    """The concrete CPUs, pages and addresses."""
    guest = needs.guest
    cells = [
        _allocate_cell(usage.cells[index], guest, cell)
        for cell, index in zip(guest.cells, placement.seats, strict=True)
    ]
    devices = _allocate_devices(usage, needs, placement) if needs.units or needs.functions else ()
    return Allocation(
        instance,
        claim_on(usage.inventory, guest),
        tuple(cells),
        devices,
        request.project_id,
        request.flavor.name if request.flavor else None,
        request.server_group.name if request.server_group else None,
        request,
        role,
        claimed_at,
        EMPTY,
        reconfigurations_for(usage, devices) if needs.functions else (),
    )


def _allocate_cell(counts: CellCounts, guest: Guest, cell: GuestCell) -> AllocatedCell:
    pins, reserved = EMPTY, NO_CPUS
    pinned, emulator = list(cell.pinned), emulator_cpus(guest, cell)
    if pinned or emulator:
        cpus, held = choose_cpus(counts, len(pinned), emulator, guest.thread_policy)
        pins = FrozenDict(zip(pinned, cpus, strict=True))
        reserved = CpuSet.from_bits(held) if held else NO_CPUS
    size_kb = None
    if cell.page_size is not None:
        size_kb = next(
            pool.size_kb
            for pool, room in zip(counts.layout.pools, counts.pool_room, strict=True)
            if room >= cell.memory_mb and pool_serves(pool, cell.page_size, cell.memory_mb)
        )
    return AllocatedCell(cell.id, counts.layout.id, cell.vcpus, cell.memory_mb, pins, reserved, size_kb)


def _allocate_devices(usage: Usage, needs: Needs, placement: Placement) -> tuple[AllocatedDevice, ...]:
    devices = usage.inventory.devices.devices
    entries = [
        AllocatedDevice(devices[pick.bit_length() - 1].address, unit.requester, unit.guest_cell)
        for unit, pick in zip(needs.units, placement.picks, strict=True)
    ]
    for request, device in zip(needs.functions, placement.function_devices, strict=True):
        address = devices[device].address
        entries += [AllocatedDevice(address, None, request.guest_cell, name) for name in request.functions]
    return tuple(entries)
