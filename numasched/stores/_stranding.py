"""Whether a change to a host takes from its guests what they hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import attrs

from numasched.conf import load_config
from numasched.errors import InvalidFleet, some_of
from numasched.hardware._internal import cell_excesses, charge, empty_usage, policy_of
from numasched.model import AllocatedCell, AllocatedDevice, Allocation, Cell, CpuSet, Device, Host
from numasched.model._internal import NO_CPUS, awaits_reshape


class Shortage(NamedTuple):
    """Something that ``instances`` hold and their host cannot give. ``size`` says by how much."""

    instances: tuple[str, ...]
    subject: Hashable
    why: str
    size: int = 1


def stranded(before: Host, after: Host) -> dict[str, str]:
    """The instances whose allocations ``after`` cannot honour, each with the cause.

    Each host is judged with its own allocations, and a fault that ``before`` had already does not count
    unless it grew. Totals that may be overcommitted strand nobody.
    """
    faults = [*_lacks(after), *shortages(after)]
    if not faults:
        return {}
    old = {
        (instance, fault.subject): fault.size
        for fault in (*_lacks(before), *shortages(before))
        for instance in fault.instances
    }
    causes: dict[str, str] = {}
    for fault in faults:
        for instance in fault.instances:
            if fault.size > old.get((instance, fault.subject), 0):
                causes.setdefault(instance, fault.why)
    return causes


def refusal(host: str, problem: str, causes: Mapping[str, str], hint: str) -> InvalidFleet:
    """An error that names the instances, grouped by cause."""
    by_cause = defaultdict(list)
    for instance, why in causes.items():
        by_cause[why].append(instance)
    details = "; ".join(f"{some_of(instances)} ({why})" for why, instances in by_cause.items())
    return InvalidFleet(f"{problem} {details}", key="host", value=host, hint=hint)


def _lacks(host: Host) -> Iterator[Shortage]:
    """What single allocations name that the host does not have."""
    cells = {cell.id: cell for cell in host.cells}
    devices = {device.address: device for device in host.devices}
    absent = _absent_classes(host)
    for allocation in host.allocations:
        yield from _lacking_classes(host, allocation, absent)
        for placed in allocation.cells:
            yield from _lacking_in_cell(host, cells.get(placed.host_cell), allocation.instance, placed)
        for held in allocation.devices:
            if why := _lacking_of_device(devices.get(held.address), held, allocation):
                yield Shortage((allocation.instance,), (held.address, held.function, why), why)


def shortages(host: Host) -> Iterator[Shortage]:
    """Where allocations together take more pages or shares than there are."""
    yield from _overdrawn_cells(host)
    for device in host.devices:
        if device.functions:
            yield from _overdrawn_functions(host, device)


def _cpus_for(host: Host, stated: CpuSet | None, cell: Cell) -> CpuSet:
    """The cell's part of the dedicated or the shared set. A legacy host has one set for both."""
    if host.legacy:
        return cell.cpus if host.vcpu_pin_set is None else cell.cpus & host.vcpu_pin_set
    return cell.cpus & (stated or NO_CPUS)


def _absent_classes(host: Host) -> set[str]:
    """The standard classes that the host has none of. Disk that is not tracked is never short."""
    vcpus = host.vcpus if host.legacy and host.vcpu_pin_set is None else host.vcpu_pin_set
    present = {
        "VCPU": vcpus if host.legacy else host.cpu_shared_set,
        "PCPU": host.cpu_dedicated_set,
        "MEMORY_MB": host.memory_mb,
        "DISK_GB": host.disk_gb != 0,
    }
    return {name for name, total in present.items() if not total}


def _lacking_classes(host: Host, allocation: Allocation, absent: set[str]) -> Iterator[Shortage]:
    instances = (allocation.instance,)
    if awaits_reshape(host, allocation):
        why = "its pins are claimed as VCPU, as only a legacy host allows: use reshape to convert them"
        yield Shortage(instances, "pins as VCPU", why)
    for name, amount in allocation.resources.items():
        standard = name in ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")
        if amount and (name in absent if standard else not host.resources.get(name)):
            yield Shortage(instances, ("class", name), f"the host would have no {name}")


def _lacking_in_cell(
    host: Host, cell: Cell | None, instance: str, placed: AllocatedCell
) -> Iterator[Shortage]:
    instances, where = (instance,), placed.host_cell
    if cell is None:
        yield Shortage(instances, ("cell", where), f"cell {where} would be gone")
        return
    lost = (placed.reserved_cpus | CpuSet(placed.pins.values())) - _cpus_for(
        host, host.cpu_dedicated_set, cell
    )
    for cpu in lost:
        yield Shortage(instances, ("cpu", cpu), f"CPUs {lost} would not be dedicated CPUs of cell {where}")
    if placed.page_size_kb not in (None, cell.small_page_kb, *cell.hugepages):
        why = f"cell {where} would have no pages of {placed.page_size_kb} KiB"
        yield Shortage(instances, ("page size", where), why)


def _lacking_of_device(device: Device | None, held: AllocatedDevice, allocation: Allocation) -> str | None:
    if device is None:
        return f"device {held.address} would be gone"
    if held.function is None and device.functions:
        return f"device {held.address} would be given out by shares, not whole"
    if held.function is not None and held.function not in device.functions:
        return f"device {held.address} would have no function {held.function}"
    for placed in allocation.cells:
        if placed.guest_cell == held.guest_cell and placed.host_cell != device.cell:
            return f"device {held.address} would not be on cell {placed.host_cell}"
    return None


def _overdrawn_cells(host: Host) -> Iterator[Shortage]:
    ids = {cell.id for cell in host.cells}
    present = [
        attrs.evolve(
            allocation, cells=[cell for cell in allocation.cells if cell.host_cell in ids], devices=()
        )
        for allocation in host.allocations
    ]
    usage = charge(empty_usage(host, policy_of(load_config()).defaults), present)
    for excess in cell_excesses(host, usage):
        if not excess.by_ratio:
            yield Shortage(excess.instances, excess.subject, excess.problem, excess.amount)


def _overdrawn_functions(host: Host, device: Device) -> Iterator[Shortage]:
    users: dict[str, list[str]] = defaultdict(list)
    for allocation in host.allocations:
        for held in allocation.devices:
            if held.address == device.address and held.function and held.function in device.functions:
                users[held.function].append(allocation.instance)
    for function, instances in users.items():
        shares = device.functions[function]
        if len(instances) > shares:
            why = f"device {device.address} would have {shares} shares of {function}, for {len(instances)}"
            yield Shortage(
                tuple(instances), ("shares", device.address, function), why, len(instances) - shares
            )
    if len(users) > device.regions:
        why = f"device {device.address} would have {device.regions} regions, for {len(users)} functions"
        everyone = tuple(instance for instances in users.values() for instance in instances)
        yield Shortage(everyone, ("regions", device.address), why, len(users) - device.regions)
