"""Counting the pinned and floating CPUs of running guests."""

from __future__ import annotations

from numasched.model import Allocation, CpuSet, Host
from numasched.scheduler._internal import request_of


def pin_count(allocation: Allocation) -> int:
    return sum([len(cell.pins) for cell in allocation.cells])


def floating_vcpus(allocation: Allocation) -> int:
    if not pin_count(allocation):
        return allocation.resources.get("VCPU", 0)
    return sum([len(cell.vcpus) - len(cell.pins) for cell in allocation.cells])


def held_cpus(host: Host) -> CpuSet:
    """The CPUs that guests have pinned or reserved."""
    cells = [cell for allocation in host.allocations for cell in allocation.cells]
    return CpuSet(cpu for cell in cells for cpu in (*cell.pins.values(), *cell.reserved_cpus))


def pcpus_needed(host: Host, allocation: Allocation) -> int:
    """Count the pins and any isolated emulator thread. Idle siblings are held, but not counted."""
    flavor = request_of(allocation, host).flavor
    isolated = flavor is not None and flavor.extra_specs.get("hw:emulator_threads_policy") == "isolate"
    return pin_count(allocation) + (isolated and any(cell.reserved_cpus for cell in allocation.cells))


def isolates_cores(host: Host, allocation: Allocation) -> bool:
    """Whether the guest keeps the siblings of its pins idle."""
    reserved = sum([len(cell.reserved_cpus) for cell in allocation.cells])
    return bool(pin_count(allocation)) and pin_count(allocation) + reserved > pcpus_needed(host, allocation)
