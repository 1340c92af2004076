"""Guests placed at random: valid, but scattered in ways that the fit would never choose."""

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
from numasched.model._internal import freeze
from numasched.testing._rules.case import Case
from numasched.testing._rules.devices import holding_faults
from numasched.testing._rules.functions import room_faults
from numasched.testing._rules.totals import owed_resources
from numasched.testing._validity import allocation_faults
from numasched.testing.strategies._dice import Dice, stated


@attrs.frozen
class Tenant:
    """What a guest would like of an empty host. It settles for what others have left of that."""

    host_cell: int | None
    cpus: list[int]
    floating: int
    memory_mb: int
    page_size_kb: int | None
    disk_gb: int | None
    devices: list[AllocatedDevice]


def pinnable(host: Host, cell: Cell) -> CpuSet:
    stated_set = (host.vcpu_pin_set or cell.cpus) if host.legacy else host.cpu_dedicated_set
    return cell.cpus & (stated_set or set())


def held_cpus(host: Host) -> set[int]:
    cells = [cell for allocation in host.allocations for cell in allocation.cells]
    return {cpu for cell in cells for cpu in (*cell.pins.values(), *cell.reserved_cpus)}


def roll_tenant(dice: Dice, host: Host) -> Tenant:
    devices = [
        AllocatedDevice(device.address, function=dice.pick(*device.functions or [None]))
        for device in host.devices
        if dice.chance(35 if device.functions else 10)
    ]
    disk_gb = dice.pick(None, 10, 20) if host.disk_gb else None
    if not host.cells or dice.chance(15):
        return Tenant(None, [], dice.number(1, 2), dice.pick(64, 512, 1024), None, disk_gb, devices)
    cell = dice.pick(*host.cells)
    cpus = dice.some(pinnable(host, cell), 25) if dice.chance(70) else []
    floating = dice.pick(0, 0, 0, 1) if cpus and not host.legacy else 0 if cpus else dice.number(1, 2)
    page_size_kb = dice.pick(None, None, cell.small_page_kb, *cell.hugepages, *cell.hugepages)
    memory_mb = max(dice.pick(64, 512, 1024), (page_size_kb or 0) // 1024)
    return Tenant(cell.id, cpus, floating, memory_mb, page_size_kb, disk_gb, devices)


def moved_in(host: Host, tenant: Tenant, instance: str, conf: Config) -> Host:
    """The host with this guest on it, or as it was if the rules forbid that."""
    held = held_cpus(host)
    pins = freeze(dict(enumerate(cpu for cpu in tenant.cpus if cpu not in held)))
    vcpus = CpuSet(range(len(pins) + tenant.floating))
    if not vcpus:
        return host
    case = Case(host, _guest(tenant, vcpus, CpuSet(pins)), conf)
    cells = [
        AllocatedCell(0, cell, vcpus, tenant.memory_mb, pins, page_size_kb=tenant.page_size_kb)
        for cell in [tenant.host_cell]
        if cell is not None
    ]
    allocation = Allocation(instance, freeze(owed_resources(case)), tuple(cells))
    if any(allocation_faults(case, allocation)):
        return host
    allocation = attrs.evolve(allocation, devices=_free_devices(case, tenant.devices))
    return attrs.evolve(host, allocations=(*host.allocations, allocation))


def _guest(tenant: Tenant, vcpus: CpuSet, pinned: CpuSet) -> Guest:
    resources = stated(
        PCPU=len(pinned) or None,
        VCPU=tenant.floating or None,
        MEMORY_MB=tenant.memory_mb,
        DISK_GB=tenant.disk_gb,
    )
    cell = GuestCell(0, vcpus, pinned, tenant.memory_mb, tenant.page_size_kb)
    policy = CpuPolicy.DEDICATED if pinned == vcpus else CpuPolicy.MIXED if pinned else CpuPolicy.SHARED
    return Guest(
        vcpus=len(vcpus),
        memory_mb=tenant.memory_mb,
        resources=resources,
        cpu_policy=policy,
        cpu_policy_named=True,
        cells=() if tenant.host_cell is None else (cell,),
    )


def _free_devices(case: Case, wanted: list[AllocatedDevice]) -> tuple[AllocatedDevice, ...]:
    taken: tuple[AllocatedDevice, ...] = ()
    for entry in wanted:
        if not any(holding_faults(case, (*taken, entry))) and _has_room(case, entry):
            taken += (entry,)
    return taken


def _has_room(case: Case, entry: AllocatedDevice) -> bool:
    """A function that is not configured needs an empty region, as nothing is reprogrammed here."""
    if entry.function is None:
        return True
    device = case.devices[entry.address]
    filled = {*device.configured, *case.functions_in_use(entry.address), entry.function}
    return len(filled) <= device.regions and not any(room_faults(case, entry.address, [entry.function]))
