"""A host's devices as bitmasks: bit i stands for its i-th device. Like hosts share one table."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from numasched.model import Device, DeviceType
from numasched.model._internal import DeviceKind, DeviceRequest, bits_of, positions

K = TypeVar("K", bound=Hashable)

_VIRTUAL = (DeviceType.VF, DeviceType.VDPA)
_MOST_REMEMBERED = 256


class DeviceTable:
    def __init__(
        self, devices: tuple[Device, ...], link_groups: tuple[tuple[str, ...], ...], cell_ids: tuple[int, ...]
    ) -> None:
        self.devices = devices
        self.index = {device.address: index for index, device in enumerate(devices)}
        self.reconfigurable = bits_of(i for i, device in enumerate(devices) if device.functions)
        self.whole = (1 << len(devices)) - 1 & ~self.reconfigurable
        #: Only devices that are given out whole have a kind.
        self.kinds = _group((DeviceKind.of(devices[i]), i) for i in positions(self.whole))
        self._accepted: dict[DeviceRequest, int] = {}

        by_cell = _group((device.cell, i) for i, device in enumerate(devices))
        self.on_cell = tuple([by_cell.get(cell_id, 0) for cell_id in cell_ids])
        self.unplaced = by_cell.get(None, 0)
        cell_index: dict[int | None, int] = {cell_id: index for index, cell_id in enumerate(cell_ids)}
        self.cell_of = tuple([cell_index.get(device.cell) for device in devices])

        self._relate_functions()
        groups = _group((device.iommu_group, i) for i, device in enumerate(devices))
        #: For each device, the others of its IOMMU group.
        self.mates = tuple(
            [0 if d.iommu_group is None else groups[d.iommu_group] & ~(1 << i) for i, d in enumerate(devices)]
        )
        names = [self._switch_name(device) for device in devices]
        switches = _group((name, i) for i, name in enumerate(names) if name is not None)
        self.switches = tuple(switches.values())
        #: For each device, all that lie under its switch; none if that is unknown.
        self.switch_of = tuple([0 if name is None else switches[name] for name in names])
        self.link_groups = tuple(
            [bits_of(self.index[a] for a in group if a in self.index) for group in link_groups]
        )

    def _relate_functions(self) -> None:
        devices = self.devices
        by_parent = _group((device.parent, i) for i, device in enumerate(devices))
        self.children = tuple([by_parent.get(device.address, 0) for device in devices])
        self.parents = bits_of(i for i, children in enumerate(self.children) if children)
        #: For each device, those that cannot be held while it is: its parent and its children.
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
        accepted = self._accepted.get(request)
        if accepted is None:
            if len(self._accepted) >= _MOST_REMEMBERED:
                self._accepted.clear()
            accepted = sum(members for kind, members in self.kinds.items() if request.accepts(kind))
            self._accepted[request] = accepted
        return accepted

    def on(self, cells: int) -> int:
        """The devices of these cells."""
        return union(self.on_cell, cells)


@functools.lru_cache(maxsize=1024)
def device_table_of(
    devices: tuple[Device, ...], link_groups: tuple[tuple[str, ...], ...], cell_ids: tuple[int, ...]
) -> DeviceTable:
    return DeviceTable(devices, link_groups, cell_ids)


def union(masks: Sequence[int], members: int) -> int:
    """The union of ``masks[i]`` over the set bits i of ``members``."""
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
