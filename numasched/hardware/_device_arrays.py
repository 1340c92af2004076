"""How many devices of each kind are free, on every host and cell of a fleet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numasched.hardware._cell_arrays import Array, CellArrays
from numasched.hardware._device_table import DeviceTable, union
from numasched.hardware._usage import Usage
from numasched.model._internal import DeviceKind, DeviceRequest

_MOST_REMEMBERED = 1024


class FreeDevices(NamedTuple):
    on_host: Array
    on_cell: Array
    unplaced: Array  # for each host, those whose cell is unknown


class DeviceArrays:
    """The counts of a kind are made when a request first asks for it."""

    def __init__(self, usages: Sequence[Usage], cells: CellArrays) -> None:
        self._usages = usages
        self._cells = cells
        self._kinds: set[DeviceKind] = set()
        self._related: set[tuple[DeviceKind, DeviceKind]] = set()  # a PF's kind and its VFs'
        self._free: dict[DeviceKind, FreeDevices] = {}
        self._accepted: dict[DeviceRequest, frozenset[DeviceKind]] = {}
        self.any_unplaced = False
        for table in {usage.inventory.devices for usage in usages}:
            self._learn(table)

    def _learn(self, table: DeviceTable) -> None:
        self._accepted.clear()
        self._kinds.update(table.kinds)
        self.any_unplaced |= bool(table.unplaced)
        for kind, members in table.kinds.items():
            children = union(table.children, members & table.parents)
            self._related.update((kind, other) for other, theirs in table.kinds.items() if theirs & children)

    def update(self, row: int, before: Usage, after: Usage) -> None:
        old, new = before.inventory.devices, after.inventory.devices
        if new is not old:
            self._learn(new)
        elif after.blocked == before.blocked:
            return
        for kind, free in self._free.items():
            if kind in old.kinds or kind in new.kinds:
                self._write(free, kind, row, after)

    def _write(self, free: FreeDevices, kind: DeviceKind, row: int, usage: Usage) -> None:
        table = usage.inventory.devices
        devices = table.kinds.get(kind, 0) & ~usage.blocked
        free.on_host[row] = devices.bit_count()
        free.unplaced[row] = (devices & table.unplaced).bit_count()
        for position, members in zip(self._cells.spans[row], table.on_cell, strict=False):
            free.on_cell[position] = (devices & members).bit_count()

    def kinds_for(self, request: DeviceRequest) -> frozenset[DeviceKind]:
        kinds = self._accepted.get(request)
        if kinds is None:
            if len(self._accepted) >= _MOST_REMEMBERED:
                self._accepted.clear()
            kinds = self._accepted[request] = frozenset(filter(request.accepts, self._kinds))
        return kinds

    def related(self, kinds: set[DeviceKind]) -> bool:
        """Whether a device of one of these kinds is, on some host, the parent of another."""
        return any(parent in kinds and child in kinds for parent, child in self._related)

    def free_for(self, request: DeviceRequest) -> FreeDevices:
        parts = [self._free.get(kind) or self._count(kind) for kind in self.kinds_for(request)]
        if len(parts) == 1:
            return parts[0]
        total = self._zeros()
        for part in parts:
            for sums, counts in zip(total, part, strict=True):
                sums += counts
        return total

    def _zeros(self) -> FreeDevices:
        hosts, cells = len(self._usages), len(self._cells)
        return FreeDevices(np.zeros(hosts, np.int16), np.zeros(cells, np.int16), np.zeros(hosts, np.int16))

    def _count(self, kind: DeviceKind) -> FreeDevices:
        free = self._zeros()
        for row, usage in enumerate(self._usages):
            if kind in usage.inventory.devices.kinds:
                self._write(free, kind, row, usage)
        self._free[kind] = free
        return free
