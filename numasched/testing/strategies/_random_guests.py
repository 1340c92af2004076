"""Guests that are placed at random, in valid layouts that the fit would not choose."""

from __future__ import annotations

import attrs

from numasched.conf import Config
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    Cell,
    CpuPolicy,
    CpuSet,
    Guest,
    GuestCell,
    Host,
)
from numasched.testing._rules.case import Case
from numasched.testing._rules.devices import holding_violations
from numasched.testing._rules.functions import room_violations
from numasched.testing._rules.slices import slot_violations
from numasched.testing._rules.totals import expected_resources
from numasched.testing._validity import allocation_violations
from numasched.testing.strategies._dice import Dice, without_empty


@attrs.frozen(kw_only=True)
class RandomGuest:
    """The CPUs and devices that a guest would take on an empty host. It takes those that are still free."""

    host_cell: int | None = None
    cpus: list[int] = attrs.Factory(list)
    floating: int
    memory_mb: int
    page_size_kb: int | None = None
    disk_gb: int | None
    devices: list[AllocatedDevice]


def pinnable(host: Host, cell: Cell) -> CpuSet:
    cpus = (host.vcpu_pin_set or cell.cpus) if host.legacy else host.cpu_dedicated_set
    return cell.cpus & (cpus or set())


def held_cpus(host: Host) -> set[int]:
    cells = [cell for allocation in host.allocations for cell in allocation.cells]
    return {cpu for cell in cells for cpu in (*cell.pins.values(), *cell.reserved_cpus)}


def roll_random_guest(dice: Dice, host: Host) -> RandomGuest:
    devices = [
        AllocatedDevice(address=device.address, function=dice.pick(*device.functions or [None]))
        for device in host.devices
        if not device.slices and dice.chance(35 if device.functions else 10)
    ]
    devices += [
        AllocatedDevice(
            address=device.address, slice=dice.pick(*device.slices), start=dice.number(0, device.slots - 1)
        )
        for device in host.devices
        if device.slices and dice.chance(80)
    ]
    disk_gb = dice.pick(None, 10, 20) if host.disk_gb else None
    if not host.cells or dice.chance(15):
        return RandomGuest(
            floating=dice.number(1, 2), memory_mb=dice.pick(64, 512, 1024), disk_gb=disk_gb, devices=devices
        )
    cell = dice.pick(*host.cells)
    cpus = dice.some(pinnable(host, cell), 25) if dice.chance(70) else []
    floating = dice.pick(0, 0, 0, 1) if cpus and not host.legacy else 0 if cpus else dice.number(1, 2)
    page_size_kb = dice.pick(None, None, cell.small_page_kb, *cell.hugepages, *cell.hugepages)
    memory_mb = max(dice.pick(64, 512, 1024), (page_size_kb or 0) // 1024)
    return RandomGuest(
        host_cell=cell.id,
        cpus=cpus,
        floating=floating,
        memory_mb=memory_mb,
        page_size_kb=page_size_kb,
        disk_gb=disk_gb,
        devices=devices,
    )


def with_random_guest(host: Host, guest: RandomGuest, instance: str, conf: Config) -> Host:
    """Add the guest to the host, unless the rules forbid that."""
    held = held_cpus(host)
    pins = dict(enumerate(cpu for cpu in guest.cpus if cpu not in held))
    vcpus = CpuSet(range(len(pins) + guest.floating))
    if not vcpus:
        return host
    case = Case(host, _guest(guest, vcpus, CpuSet(pins)), conf)
    cells = [
        AllocatedCell(
            guest_cell=0,
            host_cell=cell,
            vcpus=vcpus,
            memory_mb=guest.memory_mb,
            pins=pins,
            page_size_kb=guest.page_size_kb,
        )
        for cell in [guest.host_cell]
        if cell is not None
    ]
    allocation = Allocation(instance=instance, resources=expected_resources(case), cells=tuple(cells))
    if any(allocation_violations(case, allocation)):
        return host
    allocation = attrs.evolve(allocation, devices=_free_devices(case, guest.devices))
    return attrs.evolve(host, allocations=(*host.allocations, allocation))


def _guest(guest: RandomGuest, vcpus: CpuSet, pinned: CpuSet) -> Guest:
    resources = without_empty(
        PCPU=len(pinned) or None,
        VCPU=guest.floating or None,
        MEMORY_MB=guest.memory_mb,
        DISK_GB=guest.disk_gb,
    )
    cell = GuestCell(
        id=0, vcpus=vcpus, pinned=pinned, memory_mb=guest.memory_mb, page_size=guest.page_size_kb
    )
    policy = CpuPolicy.DEDICATED if pinned == vcpus else CpuPolicy.MIXED if pinned else CpuPolicy.SHARED
    return Guest(
        vcpus=len(vcpus),
        memory_mb=guest.memory_mb,
        resources=resources,
        cpu_policy=policy,
        cpu_policy_named=True,
        cells=() if guest.host_cell is None else (cell,),
    )


def _free_devices(case: Case, wanted: list[AllocatedDevice]) -> tuple[AllocatedDevice, ...]:
    taken: tuple[AllocatedDevice, ...] = ()
    for entry in wanted:
        if not any(holding_violations(case, (*taken, entry))) and _has_room(case, entry):
            taken += (entry,)
    return taken


def _has_room(case: Case, entry: AllocatedDevice) -> bool:
    """Whether a share or slice is left. Nothing is reprogrammed, so a new function needs an empty region."""
    if entry.slice is not None:
        return not any(slot_violations(case, [entry]))
    if entry.function is None:
        return True
    device = case.devices[entry.address]
    filled = {*device.configured, *case.functions_in_use(entry.address), entry.function}
    return len(filled) <= device.regions and not any(room_violations(case, entry.address, [entry.function]))
