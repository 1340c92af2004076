"""What a running guest's allocation tells of its CPUs."""

from __future__ import annotations

from numasched.model import Allocation, CpuSet, Host
from numasched.model._cpuset import bits_of


def pin_count(allocation: Allocation) -> int:
    return sum([len(cell.pins) for cell in allocation.cells])


def floating_vcpus(allocation: Allocation) -> int:
    if not pin_count(allocation):
        return allocation.resources.get("VCPU", 0)
    return sum([len(cell.vcpus) - len(cell.pins) for cell in allocation.cells])


def held_cpus(host: Host) -> CpuSet:
    """Those that guests have pinned or reserved."""
    cells = [cell for allocation in host.allocations for cell in allocation.cells]
    return CpuSet(cpu for cell in cells for cpu in (*cell.pins.values(), *cell.reserved_cpus))


def pcpus_owed(host: Host, allocation: Allocation) -> int:
    """One for each pin, and one for an isolated emulator thread. Idle siblings are held, but not counted."""
    reserved = bits_of(cpu for cell in allocation.cells for cpu in cell.reserved_cpus)
    flavor = allocation.request and allocation.request.flavor
    if flavor:
        emulator = bool(reserved) and flavor.extra_specs.get("hw:emulator_threads_policy") == "isolate"
    else:
        emulator = bool(reserved & ~_idle_siblings(host, allocation))
    return pin_count(allocation) + emulator


def isolates_cores(host: Host, allocation: Allocation) -> bool:
    """Whether the guest keeps the siblings of its pins idle."""
    reserved = sum([len(cell.reserved_cpus) for cell in allocation.cells])
    return bool(pin_count(allocation)) and pin_count(allocation) + reserved > pcpus_owed(host, allocation)


def _idle_siblings(host: Host, allocation: Allocation) -> int:
    """The other threads of the pins' cores, if each pin has a core to itself; else none."""
    usable = -1 if host.vcpu_pin_set is None else host.vcpu_pin_set.bits
    pinned = bits_of(cpu for cell in allocation.cells for cpu in cell.pins.values())
    reserved = bits_of(cpu for cell in allocation.cells for cpu in cell.reserved_cpus)
    cores = [bits for cell in host.cells for core in cell.cores if (bits := bits_of(core) & usable) & pinned]
    siblings = sum(cores) & ~pinned
    return siblings if len(cores) == pinned.bit_count() and not siblings & ~reserved else 0
