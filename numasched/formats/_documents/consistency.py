"""Consistency checks across the fields of a cell, a device, a host and a fleet.

They reject descriptions that no real machine could have. An overfull host is possible, so it passes here;
`numasched.hardware` reports it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from numasched.errors import (
    InvalidFleet,
    InvalidInput,
    as_error,
    at,
    did_you_mean,
    refuse,
    refuse_repeats,
    under,
)
from numasched.formats._documents.slices import check_allocated_slice, check_geometry
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    Cell,
    CpuSet,
    Device,
    Fleet,
    Host,
    Role,
)
from numasched.model._internal import MAX_DEVICES, bits_of

T = TypeVar("T")

_CPU_SETS = ("cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set")
_DERIVED_RESOURCES = {
    "VCPU": "cpu_shared_set",
    "PCPU": "cpu_dedicated_set",
    "MEMORY_MB": "memory_mb",
    "DISK_GB": "disk_gb",
}
_ONLY_IN_A_MOVE = "only a move holds two, with the roles source and destination"


def check_host(host: Host, *, parts: bool = True) -> None:
    """Raise `InvalidFleet` if the host contradicts itself. ``parts`` checks each cell and device too."""
    try:
        for cell in host.cells if parts else ():
            _check_part(check_cell, cell, "cells", f"id={cell.id}")
        for device in host.devices if parts else ():
            _check_part(check_device, device, "devices", device.address)
        check_across_parts(host)
    except InvalidInput as error:
        raise as_error(InvalidFleet, under("hosts", at(host.name, error))) from None


def _check_part(check: Callable[[T], object], part: T, key: str, label: str) -> None:
    try:
        check(part)
    except InvalidInput as error:
        raise under(key, at(label, error)) from None


def check_cell(cell: Cell) -> Cell:
    if not all(cell.cores):
        raise refuse(cell.cores, "has a core without threads", key="cores")
    if sum(map(len, cell.cores)) != len(cell.cpus):
        refuse_repeats((cpu for core in cell.cores for cpu in core), "this CPU is listed twice", "cores")
    _check_pages(cell)
    grouped = 0
    for group in cell.l3_groups:
        if outside := group - cell.cpus:
            raise refuse(str(group), f"CPU {outside} is not in this cell", key="l3_groups")
        if twice := CpuSet.from_bits(grouped & group.bits):
            raise refuse(str(group), f"CPU {twice} is in another group too", key="l3_groups")
        if not group:
            raise refuse("", "a group must have a CPU", key="l3_groups")
        grouped |= group.bits
    return cell


def _check_pages(cell: Cell) -> None:
    for size_kb, pages in cell.hugepages.items():
        if size_kb <= cell.small_page_kb:
            problem = f"a huge page must be larger than a small one, which has {cell.small_page_kb} KiB"
            raise refuse(pages, problem, "sizes are in KiB, such as 2048", f"hugepages.{size_kb}")
    huge_kb = sum(size_kb * pages for size_kb, pages in cell.hugepages.items())
    if huge_kb > cell.memory_mb * 1024:
        problem = f"take {-(-huge_kb // 1024)} MB, but the cell's memory_mb is {cell.memory_mb}"
        raise refuse(cell.hugepages, problem, "memory_mb includes the huge pages", "hugepages")
    for size_kb, reserved in cell.reserved_hugepages.items():
        small = size_kb == cell.small_page_kb
        pages = (cell.memory_mb * 1024 - huge_kb) // size_kb if small else cell.hugepages.get(size_kb, 0)
        if reserved > pages:
            kind = "small pages" if small else "huge pages of this size"
            problem = f"is more than the {pages} {kind} that the cell has"
            raise refuse(reserved, problem, key=f"reserved_hugepages.{size_kb}")


def check_device(device: Device) -> Device:
    if device.parent == device.address:
        raise refuse(device.parent, "a device cannot be its own parent", key="parent")
    refuse_repeats(device.configured, "is listed twice", "configured")
    for function in device.configured:
        if function not in device.functions:
            raise _unknown(function, device.functions, "is not among the device's functions", "configured")
    if len(device.configured) > device.regions:
        problem = f"lists more functions than the device has regions, which is {device.regions}"
        raise refuse(device.configured, problem, key="configured")
    if device.slices or device.slots:
        check_geometry(device)
    return device


def check_across_parts(host: Host) -> None:
    """Check a host's cells, devices and allocations against each other."""
    cells = {cell.id: cell for cell in host.cells}
    devices = {device.address: device for device in host.devices}
    if len(cells) < len(host.cells):
        refuse_repeats((cell.id for cell in host.cells), "two cells have this id", "cells")
    if len(devices) < len(host.devices):
        refuse_repeats(
            (device.address for device in host.devices), "two devices have this address", "devices"
        )
    _check_cpus(host)
    _check_device_references(host, cells, devices)
    for resource, key in _DERIVED_RESOURCES.items() if host.resources else ():
        if resource in host.resources:
            raise refuse(host.resources[resource], f"is derived from {key}", key=f"resources.{resource}")
    for allocation in host.allocations:
        if allocation.cells or allocation.devices or allocation.layout:
            try:
                check_allocation(allocation, cells, devices)
            except InvalidInput as error:
                raise under("allocations", at(allocation.instance, error)) from None
    for instance, _, _ in repeated_instances([host]):
        raise refuse(instance, "this instance is listed twice", _ONLY_IN_A_MOVE, "allocations")


def _check_cpus(host: Host) -> None:
    present = 0
    for cell in host.cells:
        if present & cell.cpus.bits:
            twice = CpuSet.from_bits(present & cell.cpus.bits)
            raise InvalidInput(f"CPU {twice} is in another cell too", key=f"cells[id={cell.id}].cores")
        present |= cell.cpus.bits
    for key in _CPU_SETS if host.cells else ():
        cpus = getattr(host, key)
        if cpus is not None and cpus.bits & ~present:
            raise refuse(str(cpus), f"no cell has CPU {CpuSet.from_bits(cpus.bits & ~present)}", key=key)
    dedicated, floating = host.cpu_dedicated_set, host.cpu_shared_set
    if dedicated is not None and floating is not None and dedicated.bits & floating.bits:
        problem = f"CPU {dedicated & floating} is in cpu_dedicated_set too"
        raise refuse(str(floating), problem, key="cpu_shared_set")
    if dedicated is not None and host.vcpu_pin_set is not None:
        problem = "cannot be given together with cpu_dedicated_set, which replaces it"
        raise refuse(str(host.vcpu_pin_set), problem, key="vcpu_pin_set")


def _check_device_references(host: Host, cells: Mapping[int, Cell], devices: Mapping[str, Device]) -> None:
    for device in host.devices if cells else ():
        if device.cell is not None and device.cell not in cells:
            raise _no_such_cell(device.cell, cells, f"devices[{device.address}].cell")
    for provider in host.providers if cells else ():
        if provider.cell is not None and provider.cell not in cells:
            raise _no_such_cell(provider.cell, cells, f"providers[{provider.name}].cell")
    for index, group in enumerate(host.link_groups):
        key = f"link_groups[{index}]"
        refuse_repeats(group, "is listed twice", key)
        for address in group:
            if address not in devices:
                raise _unknown(address, devices, "the host has no such device", key)


def check_allocation(
    allocation: Allocation, cells: Mapping[int, Cell], devices: Mapping[str, Device]
) -> None:
    """Check that every cell, CPU, page size and device of an allocation exists on its host.

    If the host has lost any of them, the allocation's ``former_hardware`` must describe it.
    """
    if former := allocation.former_hardware:
        cells = {**cells, **{cell.id: cell for cell in former.cells}}
        devices = {**devices, **{device.address: device for device in former.devices}}
    if len(allocation.cells) > 1:
        refuse_repeats((cell.guest_cell for cell in allocation.cells), "two have this guest_cell", "cells")
    for index, held in enumerate(allocation.cells):
        try:
            _check_allocated_cell(held, cells)
        except InvalidInput as error:
            raise under("cells", at(index, error)) from None
    for taken in allocation.devices:
        _check_allocated_device(taken, devices)
    check_layout(allocation)


def check_layout(allocation: Allocation) -> None:
    """Check that a stored layout describes the allocation's own vCPUs, cells and devices."""
    layout = allocation.layout
    if layout is None:
        return
    vcpus = sum(len(cell.vcpus) for cell in allocation.cells)
    if vcpus % (layout.sockets * layout.threads):
        problem = f"with threads = {layout.threads} it does not divide the guest's {vcpus} vCPUs"
        raise refuse(layout.sockets, problem, key="layout.sockets")
    if len(layout.devices) != len(allocation.devices):
        problem = (
            f"has {len(layout.devices)} entries, but the allocation has {len(allocation.devices)} devices"
        )
        raise InvalidInput(problem, key="layout.devices")
    cells = {cell.guest_cell for cell in allocation.cells}
    for cell, slots in layout.cell_slots.items():
        if cell not in cells:
            raise refuse(cell, "the guest has no such cell", key="layout.cell_slots")
        if slots > MAX_DEVICES:
            raise refuse(slots, f"is above the limit of {MAX_DEVICES}", key=f"layout.cell_slots.{cell}")
    empty = {(cell, slot) for cell, slots in layout.cell_slots.items() for slot in range(slots)}
    for index, place in enumerate(layout.devices):
        if place.cell is not None and place.cell not in cells:
            raise refuse(place.cell, "the guest has no such cell", key=f"layout.devices[{index}].cell")
        if place.slot is not None and (place.cell, place.slot) not in empty:
            problem = "is not among the cell_slots of its cell, or another device has it"
            raise refuse(place.slot, problem, key=f"layout.devices[{index}].slot")
        empty -= {(place.cell, place.slot)}


def _check_allocated_cell(held: AllocatedCell, cells: Mapping[int, Cell]) -> None:
    cell = cells.get(held.host_cell)
    if cell is None:
        raise _no_such_cell(held.host_cell, cells, "host_cell")
    if outside := bits_of(held.pins.values()) & ~cell.cpus.bits:
        raise refuse(held.pins, f"cell {cell.id} has no CPU {CpuSet.from_bits(outside)}", key="pins")
    if outside := bits_of(held.pins) & ~held.vcpus.bits:
        raise refuse(held.pins, f"guest CPU {CpuSet.from_bits(outside)} is not in vcpus", key="pins")
    if outside := held.reserved_cpus.bits & ~cell.cpus.bits:
        problem = f"cell {cell.id} has no CPU {CpuSet.from_bits(outside)}"
        raise refuse(list(held.reserved_cpus), problem, key="reserved_cpus")
    size_kb = held.page_size_kb
    if size_kb is not None and size_kb != cell.small_page_kb and size_kb not in cell.hugepages:
        sizes = ", ".join(map(str, [cell.small_page_kb, *cell.hugepages]))
        raise refuse(size_kb, f"cell {cell.id} has no such pages", f"it has {sizes}", "page_size_kb")


def _check_allocated_device(held: AllocatedDevice, devices: Mapping[str, Device]) -> None:
    device = devices.get(held.address)
    if device is None:
        raise _unknown(held.address, devices, "the host has no such device", "devices")
    if device.slices or held.slice is not None or held.start is not None:
        check_allocated_slice(held, device)
    if held.function is not None and held.function not in device.functions:
        key = f"devices[{held.address}].function"
        raise _unknown(held.function, device.functions, "is not among the device's functions", key)
    if held.function is None and device.functions:
        key = f"devices[{held.address}].function"
        raise InvalidInput("is required, since this device is given out by shares", key=key)


def check_across_hosts(fleet: Fleet) -> None:
    """Check that names are unique in the fleet, and that aggregates list only its hosts."""
    refuse_repeats((host.name for host in fleet.hosts), "two hosts have this name", "hosts")
    refuse_repeats(
        (aggregate.name for aggregate in fleet.aggregates), "two aggregates have this name", "aggregates"
    )
    profiles = (profile.name for profile in fleet.device_profiles)
    refuse_repeats(profiles, "two profiles have this name", "device_profiles")
    hosts = {host.name for host in fleet.hosts}
    for aggregate in fleet.aggregates:
        for member in aggregate.hosts:
            if member not in hosts:
                raise _unknown(member, hosts, "no host has this name", f"aggregates[{aggregate.name}].hosts")


def repeated_instances(hosts: Sequence[Host]) -> Iterator[tuple[str, str, str]]:
    """Yield each instance that has two allocations outside a move, with the names of both hosts."""
    instances = [allocation.instance for host in hosts for allocation in host.allocations]
    if len(set(instances)) == len(instances):
        return
    holders: dict[tuple[str, bool], str] = {}
    for host in hosts:
        for allocation in host.allocations:
            end = allocation.instance, allocation.role is Role.DESTINATION
            if end in holders:
                yield allocation.instance, holders[end], host.name
            holders[end] = host.name


def _unknown(word: str, known: Iterable[str], problem: str, key: str) -> InvalidInput:
    return refuse(word, problem, did_you_mean(word, known), key)


def _no_such_cell(cell: int, cells: Iterable[int], key: str) -> InvalidInput:
    return refuse(cell, "the host has no such cell", f"it has {CpuSet(cells) or 'none'}", key)
