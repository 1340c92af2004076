"""PCI devices that a guest gets whole: GPUs, PFs, VFs and vDPA devices (rules D1 to D5).

A set of devices is an integer with bit i set for the host's i-th device. Relations between devices do not add
up as amounts do, so `_solver` chooses which devices a guest gets.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from numasched.hardware._resources import slices
from numasched.hardware._resources.base import GIVEN_TWICE, MISSING, OUTDATED, Pool, Resource, Violation
from numasched.model import AllocatedDevice, Allocation, Code, Device, DeviceType, Guest, Host, NumaPolicy
from numasched.model._internal import (
    DeviceKind,
    DeviceRequest,
    DeviceSource,
    bits_of,
    is_true,
    is_whole,
    positions,
)

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

K = TypeVar("K", bound=Hashable)

#: The kind of pool. Its place is any set of devices, so pools of this kind can overlap.
DEVICES = "devices"

NO_FREE_DEVICE = Code(
    "no-free-device",
    "fewer than {needed} free devices for {subject}",
    "{found} free devices for {subject}, {needed} needed",
)
DEVICE_CONFLICT = Code(
    "device-conflict", "the guest's requests compete for the same devices, or for a PF and its own VFs"
)
DEVICE_NOT_LOCAL = Code(
    "device-not-local",
    "no room on the cells that have the devices",
    "no set of cells with room has all the devices for {subject} near enough",
)

_VIRTUAL = (DeviceType.VF, DeviceType.VDPA)
_MAX_CACHED_REQUESTS = 256
# An enum's members are slow to look up.
_PREFERRED, _SOCKET, _LEGACY = NumaPolicy.PREFERRED, NumaPolicy.SOCKET, NumaPolicy.LEGACY


class DeviceTable:
    """A host's devices and their relations, as bitmasks. Hosts with equal devices share one table."""

    def __init__(
        self,
        devices: tuple[Device, ...],
        link_groups: tuple[tuple[str, ...], ...],
        cell_ids: tuple[int, ...],
        mdev_parents: tuple[str, ...],
    ) -> None:
        self.devices = devices
        self.index = {device.address: index for index, device in enumerate(devices)}
        self.reconfigurable = bits_of(i for i, device in enumerate(devices) if device.functions)
        self.geometries = {i: slices.capacity(device) for i, device in enumerate(devices) if device.slices}
        self.sliced = bits_of(self.geometries)
        # A guest that got such a device whole, or its PF, would take it from under the mediated devices.
        mediated = self.at(mdev_parents)
        mediated |= self.at([devices[i].parent or "" for i in positions(mediated)])
        self.whole = (1 << len(devices)) - 1 & ~self.reconfigurable & ~self.sliced & ~mediated
        self.disabled = bits_of(i for i, device in enumerate(devices) if not device.enabled)
        self.one_time = bits_of(i for i, device in enumerate(devices) if is_one_time(device))
        #: Only devices that are given out whole have a kind.
        self.kinds = _group((DeviceKind.of(devices[i]), i) for i in positions(self.whole))
        self._accepted: dict[Hashable, int] = {}

        by_cell = _group((device.cell, i) for i, device in enumerate(devices))
        self.on_cell = tuple([by_cell.get(cell_id, 0) for cell_id in cell_ids])
        self.on_unknown_cell = by_cell.get(None, 0)
        cell_index: dict[int | None, int] = {cell_id: index for index, cell_id in enumerate(cell_ids)}
        self.cell_of = tuple([cell_index.get(device.cell) for device in devices])

        self._relate_pfs_and_vfs()
        #: What no new guest gets: disabled devices, and the PF or VFs of a disabled one-time device.
        self.unavailable = self.disabled | union(self.relatives, self.disabled & self.one_time)
        groups = _group((device.iommu_group, i) for i, device in enumerate(devices))
        #: For each device, the other devices of its IOMMU group.
        self.iommu_peers = tuple(
            [0 if d.iommu_group is None else groups[d.iommu_group] & ~(1 << i) for i, d in enumerate(devices)]
        )
        names = [self._switch_name(device) for device in devices]
        switches = _group((name, i) for i, name in enumerate(names) if name is not None)
        self.switches = tuple(switches.values())
        #: For each device, all devices under its PCIe switch. It is empty if the switch is unknown.
        self.switch_of = tuple([0 if name is None else switches[name] for name in names])
        self.link_groups = tuple([self.at(group) for group in link_groups])

    def _relate_pfs_and_vfs(self) -> None:
        devices = self.devices
        by_parent = _group((device.parent, i) for i, device in enumerate(devices))
        self.children = tuple([by_parent.get(device.address, 0) for device in devices])
        self.parents = bits_of(i for i, children in enumerate(self.children) if children)
        #: For each device, its parent and its children. They cannot be held while it is.
        self.relatives = tuple(
            [
                children | (1 << self.index[device.parent] if device.parent in self.index else 0)
                for device, children in zip(devices, self.children, strict=True)
            ]
        )
        self.virtual = bits_of(i for i, device in enumerate(devices) if device.type in _VIRTUAL)
        #: For a VF, all VFs of its physical port; for another device, itself. VFs of unknown parents
        #: might share a port, so they count as one port.
        self.port_of = tuple(
            [
                by_parent[d.parent] & self.virtual if d.type in _VIRTUAL else 1 << i
                for i, d in enumerate(devices)
            ]
        )

    def _switch_name(self, device: Device) -> str | None:
        if device.pcie_switch is None and device.parent in self.index:
            return self.devices[self.index[device.parent]].pcie_switch
        return device.pcie_switch

    def accepted_by(self, request: DeviceRequest) -> int:
        """Return the devices that match the request, whether or not they are free."""
        accepted = self._accepted.get(request.selectors)
        if accepted is None:
            if len(self._accepted) >= _MAX_CACHED_REQUESTS:
                self._accepted.clear()
            accepted = sum(members for kind, members in self.kinds.items() if request.accepts(kind))
            self._accepted[request.selectors] = accepted
        return accepted

    def at(self, addresses: Iterable[str]) -> int:
        """Return the devices at these addresses. An address that has none is left out."""
        return bits_of(self.index[address] for address in addresses if address in self.index)

    def on(self, cells: int) -> int:
        """Return the devices on these cells."""
        return union(self.on_cell, cells)


_table = functools.lru_cache(maxsize=1024)(DeviceTable)


def capacity(host: Host, cell_ids: tuple[int, ...]) -> DeviceTable:
    parents = tuple([p.device for p in host.providers if p.mdev_type and p.device]) if host.providers else ()
    return _table(host.devices, host.link_groups, cell_ids, parents)


def is_one_time(device: Device) -> bool:
    """Return whether the device is disabled when its holder leaves."""
    return is_true(device.tags.get("one_time_use"))


def union(masks: Sequence[int], members: int) -> int:
    """Return the union of ``masks[i]`` over the set bits i of ``members``."""
    found = 0
    while members:
        lowest = members & -members
        found |= masks[lowest.bit_length() - 1]
        members ^= lowest
    return found


def _group(pairs: Iterable[tuple[K, int]]) -> dict[K, int]:
    groups: dict[K, int] = {}
    for key, index in pairs:
        groups[key] = groups.get(key, 0) | 1 << index
    return groups


class DeviceDemand(NamedTuple):
    """Equivalent device requests of one guest, added up. ``request`` is the first of them."""

    request: DeviceRequest
    amount: int
    subject: str  # what a refusal calls them


def demand(guest: Guest) -> tuple[DeviceDemand, ...]:
    """Return the guest's device requests, with equivalent ones added up."""
    demands: dict[Hashable, DeviceDemand] = {}
    for request in guest.devices:
        key = (request.selectors, numa_policy(guest, request), request.guest_cell)
        first, amount, subject = demands.get(key) or (request, 0, _subject(request))
        demands[key] = DeviceDemand(first, amount + request.count, subject)
    return tuple(demands.values())


def _subject(request: DeviceRequest) -> str:
    if request.source is not DeviceSource.PORT:
        return f"{request.source} {request.requester}"
    physnets = [name for selector in request.selectors for name in selector.physnets or () if name]
    ports = "trusted SR-IOV ports" if any(s.trusted for s in request.selectors) else "SR-IOV ports"
    return f"{ports} on {min(physnets)}" if physnets else ports


def numa_policy(guest: Guest, request: DeviceRequest) -> NumaPolicy:
    """Return how near the devices must be to the guest's cells. A tie to one cell is checked separately."""
    return request.policy if guest.cells and request.guest_cell is None else NumaPolicy.PREFERRED


def near(inventory: Inventory, policy: NumaPolicy, cells: int) -> int:
    """Return the devices that the NUMA policy allows for a guest on these host cells."""
    if policy is _PREFERRED:
        return -1
    if policy is _SOCKET:
        cells = inventory.topology.on_same_sockets(cells)
    table = inventory.devices
    return union(table.on_cell, cells) | (table.on_unknown_cell if policy is _LEGACY else 0)


def held(table: DeviceTable, allocation: Allocation) -> int:
    """Return the devices that the allocation holds whole or keeps other guests from using."""
    whole = used = 0
    for entry in allocation.devices:
        bit = 1 << table.index[entry.address]
        used |= bit
        if is_whole(entry):
            whole |= bit
    return whole | union(table.relatives, used) | union(table.iommu_peers, used)


def changed_devices(allocation: Allocation, devices: Iterable[Device]) -> dict[str, str]:
    """Say, by address, how each held device differs from the one that was claimed, if that matters."""
    former = allocation.former_hardware.devices if allocation.former_hardware else ()
    present = {device.address: device for device in devices} if former else {}
    changes = {old.address: _change(allocation, old, present.get(old.address)) for old in former}
    return {address: change for address, change in changes.items() if change}


def _change(allocation: Allocation, old: Device, new: Device | None) -> str | None:
    if new is None:
        return "is gone"
    if new == old:
        return None
    was, now = DeviceKind.of(old), DeviceKind.of(new)
    ids = [(was.vendor_id, now.vendor_id), (was.product_id, now.product_id)]
    # A fact that was unknown, or is now, cannot show that it is another device.
    if (
        any(before and after and before != after for before, after in [*ids, (old.parent, new.parent)])
        or was.type not in (DeviceType.PCI, now.type)
        or (was.remote_managed, bool(old.functions)) != (now.remote_managed, bool(new.functions))
        or bool(old.slices) != bool(new.slices)
        or was.resource_class not in (None, now.resource_class)
    ):
        return "is now another device"
    if was.physnet not in (None, now.physnet):
        return f"is no longer on the physnet {was.physnet}"
    if len({old.cell, new.cell} - {None}) > 1 and (allocation.cells or old.type in _VIRTUAL):
        return f"is not on cell {old.cell}"
    if lost := was.traits - now.traits:
        return f"has lost the trait {min(lost)}"
    for entry in allocation.devices:
        if entry.address == old.address and entry.function not in (None, *new.functions):
            return f"has no function {entry.function}"
        if entry.address == old.address and entry.slice and not slices.keeps_slots(entry, old, new):
            return f"no longer has the slice {entry.slice} on the same slots"
    return None


def withheld(table: DeviceTable, allocation: Allocation) -> int:
    """Return the devices that a guest may still use in place of those that have changed under it."""
    former = allocation.former_hardware
    assert former is not None
    changed = changed_devices(allocation, table.devices)
    lost = [device for device in former.devices if device.address in changed]
    used = table.at([*changed, *former.withheld_devices])
    related = table.at(
        device.address
        for old in lost
        for device in table.devices
        if old.address == device.parent
        or old.parent == device.address
        or (old.iommu_group is not None and old.iommu_group == device.iommu_group)
    )
    return used | related | union(table.relatives, used) | union(table.iommu_peers, used)


def assign(
    table: DeviceTable, slots: Sequence[DeviceRequest], chosen: Sequence[int]
) -> list[AllocatedDevice]:
    """Return an allocation's entries, given the bit of the device that the solver chose for each slot."""
    return [
        AllocatedDevice(
            address=table.devices[bit.bit_length() - 1].address,
            requester=request.requester,
            guest_cell=request.guest_cell,
        )
        for request, bit in zip(slots, chosen, strict=True)
    ]


class Devices(Resource):
    kinds = (DEVICES,)

    def free(self, usage: Usage, pool: Pool) -> int:
        devices: int = pool.place
        return (usage.free_devices & devices).bit_count()

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        table, instances = inventory.devices, [allocation.instance]
        changed = changed_devices(allocation, table.devices)
        for entry in allocation.devices:
            if entry.address not in table.index:
                yield Violation(
                    host.name, MISSING, f"host {host.name} has no device {entry.address}", instances
                )
                continue
            if entry.address in changed:
                yield Violation(
                    host.name, OUTDATED, f"device {entry.address} {changed[entry.address]}", instances
                )
                continue
            device = table.devices[table.index[entry.address]]
            for cell in allocation.cells:
                if cell.guest_cell == entry.guest_cell and cell.host_cell != device.cell:
                    problem = f"device {entry.address} is not on cell {cell.host_cell}"
                    yield Violation(host.name, OUTDATED, problem, instances)

    def check_guest(
        self, host: Host, inventory: Inventory, allocation: Allocation, guest: Guest
    ) -> Iterator[str]:
        table = inventory.devices
        cells = bits_of(inventory.topology.index[cell.host_cell] for cell in allocation.cells)
        for request in guest.devices:
            # A port and an alias may have one name, so the name can cover more devices than the request.
            named = [entry.address for entry in allocation.devices if entry.requester == request.requester]
            matching, needed = table.accepted_by(request) & table.at(named), min(request.count, len(named))
            local = matching & near(inventory, numa_policy(guest, request), cells)
            if local.bit_count() < needed:
                address = next(address for address in named if not table.at([address]) & local)
                problem = "is too far away for" if matching & table.at([address]) else "does not match"
                yield f"device {address} {problem} {request.source} {request.requester}"

    def violations(self, host: Host, usage: Usage) -> Iterator[Violation]:
        if not usage.blocked:
            return
        table = usage.inventory.devices
        holders: dict[int, list[str]] = {}
        whole = 0
        for allocation in host.allocations:
            for entry in allocation.devices:
                index = table.index[entry.address]
                holders.setdefault(index, []).append(allocation.instance)
                whole |= is_whole(entry) << index
        in_use = bits_of(holders)
        for index, names in holders.items():
            address = table.devices[index].address
            clashes = []
            if whole >> index & 1 and len(names) > 1:
                clashes.append((index, f"device {address} is given out twice"))
            for other in positions(table.children[index] & in_use):
                clashes.append(
                    (other, f"device {address} and its VF {table.devices[other].address} are both held")
                )
            for other in positions(table.iommu_peers[index] & in_use):
                if index < other and len({*names, *holders[other]}) > 1:
                    pair = f"devices {address} and {table.devices[other].address}"
                    clashes.append((other, f"{pair} are in one IOMMU group, but different guests hold them"))
            for other, problem in clashes:
                instances = names + holders[other]
                yield Violation(host.name, GIVEN_TWICE, problem, instances, {frozenset(instances): 1})
