"""Work out which host CPUs each thread of a guest runs on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import attrs

from numasched.errors import InvalidFleet
from numasched.model import (
    AllocatedCell,
    Allocation,
    Cell,
    CpuSet,
    EmulatorPolicy,
    Guest,
    Host,
    Image,
    Request,
)
from numasched.model._internal import NO_CPUS, FrozenDict, is_true
from numasched.specs import guest_of


@attrs.frozen
class Tuning:
    """A guest's CPUs and memory. In a guest without cells, all vCPUs share ``floating_set``."""

    vcpus: int
    memory_mb: int
    cells: tuple[AllocatedCell, ...] = ()
    cpus_by_vcpu: Mapping[int, CpuSet] = FrozenDict()
    floating_set: CpuSet | None = None
    emulator: CpuSet = NO_CPUS
    realtime: CpuSet = NO_CPUS
    locked: bool = False


def tuning_of(allocation: Allocation, host: Host, request: Request | None) -> Tuning:
    guest = _guest(request)
    if not allocation.cells:
        return _without_cells(allocation, host, guest)
    cells = _checked_cells(allocation, host)
    cpus_by_vcpu = _host_cpus(allocation.instance, cells, host)
    realtime = (guest.realtime_vcpus if guest else NO_CPUS) & cpus_by_vcpu.keys()
    emulator = _emulator(cells, allocation.resources.get("PCPU", 0), host, guest)
    if emulator:  # on a legacy host the shared set may have CPUs that take pins
        emulator -= CpuSet(cpu for vcpu in realtime for cpu in cpus_by_vcpu[vcpu])
    return Tuning(
        vcpus=len(cpus_by_vcpu),
        memory_mb=sum(cell.memory_mb for cell in cells),
        cells=cells,
        cpus_by_vcpu=cpus_by_vcpu,
        emulator=emulator or _cpus_shared_with_vcpus(allocation.instance, cpus_by_vcpu, realtime),
        realtime=realtime,
        locked=bool(realtime) or _asks_for_locked_memory(request),  # a page fault would break a deadline
    )


def _asks_for_locked_memory(request: Request | None) -> bool:
    if request is None:
        return False
    specs = request.flavor.extra_specs if request.flavor else {}
    return is_true(specs.get("hw:locked_memory", request.image.properties.get("hw_locked_memory")))


def _guest(request: Request | None) -> Guest | None:
    """Parse only the guest's size, realtime vCPUs and emulator policy. The allocation gives the rest.

    The CPU policy is forced to ``dedicated``. A move's flavor and image may both leave it out, and after a
    data migration they may state it in two ways.
    """
    if request is None or request.flavor is None:
        return None
    specs, properties = request.flavor.extra_specs, request.image.properties
    kept = {key: specs[key] for key in specs if key.startswith(("hw:cpu_realtime", "hw:emulator_threads_"))}
    flavor = attrs.evolve(request.flavor, extra_specs={**kept, "hw:cpu_policy": "dedicated"})
    mask = {key: properties[key] for key in properties if key == "hw_cpu_realtime_mask"}
    return guest_of(Request(flavor=flavor, image=Image(properties=mask)))


def invalid_allocation(instance: str, problem: str) -> InvalidFleet:
    return InvalidFleet(problem, key="allocation", value=instance)


def _without_cells(allocation: Allocation, host: Host, guest: Guest | None) -> Tuning:
    amounts = allocation.resources
    vcpus = guest.vcpus if guest else amounts.get("VCPU", 0) + amounts.get("PCPU", 0)
    memory_mb = guest.memory_mb if guest else amounts.get("MEMORY_MB", 0)
    if not vcpus or not memory_mb:
        raise invalid_allocation(
            allocation.instance, "has no CPUs or no memory, and no request that gives its size"
        )
    shared = host.vcpu_pin_set if host.legacy else host.cpu_shared_set
    return Tuning(vcpus=vcpus, memory_mb=memory_mb, floating_set=shared or None)


def _checked_cells(allocation: Allocation, host: Host) -> tuple[AllocatedCell, ...]:
    ordered = sorted(allocation.cells, key=lambda cell: cell.guest_cell)
    cells = tuple(attrs.evolve(cell, vcpus=cell.vcpus | cell.pins.keys()) for cell in ordered)
    vcpus = sorted(vcpu for cell in cells for vcpu in cell.vcpus)
    if [cell.guest_cell for cell in cells] != list(range(len(cells))):
        raise invalid_allocation(allocation.instance, "its guest cells must be numbered from 0, each once")
    if not vcpus or vcpus != list(range(len(vcpus))):
        raise invalid_allocation(allocation.instance, "its vCPUs must be numbered from 0, each in one cell")
    host_cpus = {cell.id: cell.cpus for cell in host.cells}
    for cell in cells:
        if cell.host_cell not in host_cpus:
            raise invalid_allocation(allocation.instance, f"host {host.name} has no cell {cell.host_cell}")
        if stray := (CpuSet(cell.pins.values()) | cell.reserved_cpus) - host_cpus[cell.host_cell]:
            raise invalid_allocation(
                allocation.instance, f"cell {cell.host_cell} of host {host.name} has no CPUs {stray}"
            )
        if twice := [cpu for cpu, count in Counter(cell.pins.values()).items() if count > 1]:
            raise invalid_allocation(allocation.instance, f"CPU {twice[0]} is pinned twice")
        if not cell.memory_mb:
            raise invalid_allocation(allocation.instance, f"guest cell {cell.guest_cell} has no memory")
    return cells


def floating_cpus(host: Host, cell: Cell) -> CpuSet:
    """Return the CPUs of a cell that floating vCPUs run on."""
    shared = host.vcpu_pin_set if host.legacy else host.cpu_shared_set or NO_CPUS
    return cell.cpus if shared is None else cell.cpus & shared


def _host_cpus(instance: str, cells: tuple[AllocatedCell, ...], host: Host) -> dict[int, CpuSet]:
    floating = {cell.id: floating_cpus(host, cell) for cell in host.cells}
    cpus_by_vcpu = {}
    for cell in cells:
        for vcpu in cell.vcpus:
            cpus_by_vcpu[vcpu] = CpuSet([cell.pins[vcpu]]) if vcpu in cell.pins else floating[cell.host_cell]
            if not cpus_by_vcpu[vcpu]:
                raise invalid_allocation(
                    instance, f"vCPU {vcpu} floats, but cell {cell.host_cell} has no shared CPUs"
                )
    return cpus_by_vcpu


def _cores(host: Host) -> dict[int, tuple[int, ...]]:
    return {cpu: core for cell in host.cells for core in cell.cores for cpu in core}


def _emulator(cells: tuple[AllocatedCell, ...], pcpus: int, host: Host, guest: Guest | None) -> CpuSet | None:
    """Return the emulator's own CPUs, or None if it shares the CPUs of the vCPUs."""
    if guest and not guest.isolates_emulator:
        return host.cpu_shared_set if guest.emulator_policy is EmulatorPolicy.SHARE else None
    first, core_of = cells[0], _cores(host)
    pinned = set(first.pins.values())
    apart = [cpu for cpu in first.reserved_cpus if pinned.isdisjoint(core_of[cpu])]
    if not apart and not guest and _isolates_threads(cells, pcpus, host):
        return None
    return CpuSet((apart or list(first.reserved_cpus))[:1]) or None


def _cpus_shared_with_vcpus(instance: str, cpus_by_vcpu: Mapping[int, CpuSet], realtime: CpuSet) -> CpuSet:
    """Return the CPUs of the vCPUs that are not realtime. A realtime vCPU would starve the emulator."""
    ordinary = {cpus for vcpu, cpus in cpus_by_vcpu.items() if vcpu not in realtime}
    if not ordinary:
        problem = "every vCPU is realtime, so the emulator needs a reserved CPU or the host's cpu_shared_set"
        raise invalid_allocation(instance, problem)
    return CpuSet(cpu for cpus in ordinary for cpu in cpus)


def _isolates_threads(cells: tuple[AllocatedCell, ...], pcpus: int, host: Host) -> bool:
    """Return whether each pin has a whole core. The reserved CPUs are then idle siblings."""
    core_of = _cores(host)
    usable = host.cpu_dedicated_set or host.vcpu_pin_set or CpuSet(core_of)
    # A reshaped host counts an emulator's CPU as PCPU, but not idle siblings reserved before the reshape.
    uncounted = host.legacy or pcpus == sum(len(cell.pins) for cell in cells)
    return uncounted and all(
        sibling == cpu or sibling in cell.reserved_cpus or sibling not in usable
        for cell in cells
        for cpu in cell.pins.values()
        for sibling in core_of[cpu]
    )
