"""The fit of one guest on one host: whether it fits, its best assignment, and the allocation for that."""

from __future__ import annotations

from datetime import datetime

from numasched.hardware._config import FitConfig
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import cpus, devices, functions, memory, request_groups, slices
from numasched.hardware._resources.totals import claim_on, host_refusal
from numasched.hardware._solver.constraints import any_assignment
from numasched.hardware._solver.diagnosis import why_not
from numasched.hardware._solver.matching import match_cells
from numasched.hardware._solver.preferences import best_assignment
from numasched.hardware._solver.problem import (
    SEARCH_LIMIT,
    Assignment,
    BudgetSpent,
    allowed_cells,
    problem_of,
)
from numasched.hardware._solver.provider_diagnosis import provider_refusal
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import (
    AllocatedCell,
    AllocatedProvider,
    Allocation,
    Guest,
    GuestCell,
    Reason,
    Reconfiguration,
    Request,
    Role,
)
from numasched.model._internal import builder

_new_allocation, _new_cell = builder(Allocation), builder(AllocatedCell)


def changes_to_fit(usage: Usage, demand: GuestDemand, limit: int) -> int | None:
    """Return the fewest functions to program for the guest's cells and devices to fit, or None if they don't.

    The host's totals, traits and providers are left to the caller. Raises `BudgetSpent` if undecided.
    """
    locality = demand.guest.locality
    allowed = allowed_cells(usage, demand, locality.l3)
    if not (demand.device_slots or demand.functions or demand.slices or demand.networks):
        return None if allowed and match_cells(allowed, range(len(usage.cells))) is None else 0
    found = any_assignment(usage, demand, problem_of(usage, demand, allowed), locality, limit)
    return None if found is None else functions.count_changes(usage, demand.functions, found.function_devices)


def find_assignment(usage: Usage, demand: GuestDemand, config: FitConfig) -> Assignment | Reason:
    """Return the guest's best cells and devices on this host, or the reason why it does not fit."""
    refusal = host_refusal(usage, demand.guest)
    if refusal is not None:
        return refusal
    try:
        assignment = best_assignment(usage, demand, config)
    except BudgetSpent:
        # The filter tries the cells in another order. If it passed this host, that order must work here too.
        locality = demand.guest.locality
        problem = problem_of(usage, demand, allowed_cells(usage, demand, locality.l3))
        try:
            assignment = any_assignment(
                usage, demand, problem, locality, config.search_limit, with_providers=True
            )
        except BudgetSpent:
            refusal = provider_refusal(usage, demand, config.search_limit)
            return Reason(SEARCH_LIMIT, config.search_limit) if refusal is None else refusal
    if assignment is not None:
        return assignment
    refusal = provider_refusal(usage, demand, config.search_limit)
    return why_not(usage, demand, config.search_limit) if refusal is None else refusal


def allocate(
    usage: Usage,
    demand: GuestDemand,
    assignment: Assignment,
    instance: str,
    request: Request,
    role: Role | None = None,
    claimed_at: datetime | None = None,
    threads: int = 1,
) -> Allocation:
    """Return the allocation for an assignment, with concrete CPUs, page sizes and device addresses."""
    guest = demand.guest
    host_cells = assignment.host_cells
    cells = [_allocate_cell(usage.cells[host_cells[cell.id]], guest, cell, threads) for cell in guest.cells]
    entries = []
    changes: list[Reconfiguration] = []
    if demand.device_slots:
        entries += devices.assign(usage.inventory.devices, demand.device_slots, assignment.devices)
    if demand.functions:
        entries += functions.assign(usage, demand.functions, assignment.function_devices)
        changes = functions.reconfigurations(usage, demand.functions, assignment.function_devices)
    if demand.slices:
        entries += slices.assign(usage, demand.slices, assignment.slice_devices)
    resources = claim_on(usage.inventory, guest)
    provided: tuple[AllocatedProvider, ...] = ()
    if assignment.providers:
        resources, provided = request_groups.assign(
            usage.inventory.providers, guest, demand.providers, assignment.providers, resources
        )
    return _new_allocation(
        instance=instance,
        resources=resources,
        providers=provided,
        cells=tuple(cells),
        devices=tuple(entries),
        project_id=request.project_id,
        flavor=request.flavor.name if request.flavor else None,
        server_group=request.server_group.name if request.server_group else None,
        request=request,
        role=role,
        claimed_at=claimed_at,
        priority=request.priority,
        preemptible=request.preemptible,
        reconfigurations=tuple(changes),
    )


def _allocate_cell(counts: CellCounts, guest: Guest, cell: GuestCell, threads: int) -> AllocatedCell:
    pins, reserved = cpus.assign(counts, guest, cell, threads)
    return _new_cell(
        guest_cell=cell.id,
        host_cell=counts.layout.id,
        vcpus=cell.vcpus,
        memory_mb=cell.memory_mb,
        pins=pins,
        reserved_cpus=reserved,
        page_size_kb=memory.assign(counts, cell),
    )
