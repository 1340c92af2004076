"""What every host and cell of a fleet has free, in numpy arrays that are updated one host at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numasched.hardware._resources.devices import DeviceTable, union
from numasched.hardware._resources.memory import NO_POOL, PagePool, pool_serves
from numasched.hardware._resources.networks import Network
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import PageChoice
from numasched.model._internal import DeviceKind, DeviceRequest

Array = NDArray[Any]
Mask = NDArray[np.bool_]

#: A host with more cells than a word has bits is left out of the arrays, and fitted on its own.
MAX_CELLS = 64

#: The fields of `CellCounts` that a `Requirement` can measure, each with a type that is usually wide enough.
_CELL_COUNTS = {
    **dict.fromkeys(["free_cpus", "paired_cpus", "whole_cores", "shared_cpus", "floating_room"], "int16"),
    **dict.fromkeys(["memory_room", "small_total"], "int32"),
}
_MAX_CACHED_REQUESTS = 1024


class _Block(NamedTuple):
    shape: tuple[int, int]  # cells, hosts
    cells: slice
    hosts: slice


class CellArrays:
    """The counts of all cells: an array for each field of `CellCounts`, and one for each page size.

    Hosts with equally many cells form a block, which is stored cell by cell: all first cells, then all second
    cells. Folding cells into hosts then combines whole rows, which is several times faster than short runs.
    """

    def __init__(self, usages: Sequence[Usage], use_int64: bool = False) -> None:
        sizes = [len(usage.cells) for usage in usages]
        self.cell_count = np.array(sizes, np.int16)
        self.wide: Mask | None = self.cell_count > MAX_CELLS if max(sizes, default=0) > MAX_CELLS else None
        #: For each host, the positions of its cells in the arrays.
        self.spans: list[range] = [range(0)] * len(usages)
        self._blocks: list[_Block] = []
        cells = self._lay_out(usages, sizes)
        widest = max([block.shape[0] for block in self._blocks], default=1)
        self.word = np.min_scalar_type((1 << widest) - 1)
        self._bit = np.zeros(len(cells), self.word)
        for shape, span, _ in self._blocks:
            self._bit[span] = np.repeat(np.array([1 << i for i in range(shape[0])], self.word), shape[1])

        #: Each array with the position of its field in `CellCounts`.
        self._arrays: list[tuple[Array, int]] = []
        for name, dtype in _CELL_COUNTS.items():
            field = CellCounts._fields.index(name)
            array = np.array([counts[field] for counts in cells], np.int64 if use_int64 else dtype)
            setattr(self, name, array)
            self._arrays.append((array, field))
        self._no_pool = np.full(len(cells), NO_POOL, np.int64 if use_int64 else np.int32)
        self._pools: dict[PagePool, Array] = {}
        for position, counts in enumerate(cells):
            self._write_pools(position, counts)

    def _lay_out(self, usages: Sequence[Usage], sizes: list[int]) -> list[CellCounts]:
        rows_by_size: dict[int, list[int]] = {}
        for row, size in enumerate(sizes):
            if 0 < size <= MAX_CELLS:
                rows_by_size.setdefault(size, []).append(row)
        # Hosts outside every block read the last slot of a fold, which stays zero.
        self._slots = sum(map(len, rows_by_size.values())) + 1
        self._slot_of = np.full(len(usages), self._slots - 1, np.intp)
        cells: list[CellCounts] = []
        slot = 0
        for size, rows in rows_by_size.items():
            start, end = len(cells), len(cells) + size * len(rows)
            self._blocks.append(_Block((size, len(rows)), slice(start, end), slice(slot, slot + len(rows))))
            self._slot_of[rows] = range(slot, slot + len(rows))
            slot += len(rows)
            for offset, row in enumerate(rows):
                self.spans[row] = range(start + offset, end, len(rows))
            cells += [usages[row].cells[index] for index in range(size) for row in rows]
        return cells

    def __len__(self) -> int:
        return len(self._bit)

    def update(self, row: int, before: Usage, after: Usage) -> None:
        """Rewrite a host that keeps its number of cells. Raises `OverflowError` if a count is too large."""
        for index, position in enumerate(self.spans[row]):
            old, new = before.cells[index], after.cells[index]
            if new is old:
                continue
            if new.layout is not old.layout:
                for pool in old.layout.pools:
                    self._pools[pool][position] = NO_POOL
            for array, field in self._arrays:
                if new[field] != old[field]:
                    array[position] = new[field]
            self._write_pools(position, new)

    def _write_pools(self, position: int, counts: CellCounts) -> None:
        rooms = counts.pool_room
        for index, pool in enumerate(counts.layout.pools):
            array = self._pools.get(pool)
            if array is None:
                array = self._pools[pool] = self._no_pool.copy()
            array[position] = rooms[index]

    def page_room(self, page_size: int | PageChoice, memory_mb: int) -> Array:
        most = self._no_pool
        for pool, room in self._pools.items():
            if pool_serves(pool, page_size, memory_mb):
                most = room if most is self._no_pool else np.maximum(most, room)
        return most

    def count(self, passing: Mask) -> Array:
        """Return, for each host, how many of its cells pass."""
        return self.fold(np.add, passing.view(np.uint8))

    def masks(self, passing: list[Mask]) -> Array:
        """Return, for each test and host, the cells that pass as a bitmask."""
        stacked = np.array(passing, self.word)
        stacked *= self._bit
        return self.fold(np.bitwise_or, stacked)

    def fold(self, combine: np.ufunc, values: Array) -> Array:
        """Combine the last axis, which runs over cells, into one that runs over hosts."""
        tests = values.shape[:-1]
        folded = np.zeros((*tests, self._slots), values.dtype)
        for shape, cells, hosts in self._blocks:
            combine.reduce(values[..., cells].reshape(tests + shape), -2, values.dtype, folded[..., hosts])
        return folded.take(self._slot_of, -1)


class FreeDevices(NamedTuple):
    on_host: Array
    on_cell: Array
    on_unknown_cell: Array  # for each host


class DeviceArrays:
    """The free devices of each kind on every host and cell. A kind is counted when it is first asked for."""

    def __init__(self, usages: Sequence[Usage], cells: CellArrays) -> None:
        self._usages = usages
        self._cells = cells
        self._kinds: set[DeviceKind] = set()
        self._related: set[tuple[DeviceKind, DeviceKind]] = set()  # a PF's kind and its VFs'
        self._free: dict[DeviceKind, FreeDevices] = {}
        self._accepted: dict[DeviceRequest, frozenset[DeviceKind]] = {}
        self.any_on_unknown_cell = False
        for table in {usage.inventory.devices for usage in usages}:
            self._add_kinds(table)

    def _add_kinds(self, table: DeviceTable) -> None:
        self._accepted.clear()
        self._kinds.update(table.kinds)
        self.any_on_unknown_cell |= bool(table.on_unknown_cell)
        for kind, members in table.kinds.items():
            children = union(table.children, members & table.parents)
            self._related.update((kind, other) for other, others in table.kinds.items() if others & children)

    def update(self, row: int, before: Usage, after: Usage) -> None:
        old, new = before.inventory.devices, after.inventory.devices
        if new is not old:
            self._add_kinds(new)
        elif after.blocked == before.blocked:
            return
        for kind, free in self._free.items():
            if kind in old.kinds or kind in new.kinds:
                self._write(free, kind, row, after)

    def _write(self, free: FreeDevices, kind: DeviceKind, row: int, usage: Usage) -> None:
        table = usage.inventory.devices
        devices = table.kinds.get(kind, 0) & ~usage.blocked
        free.on_host[row] = devices.bit_count()
        free.on_unknown_cell[row] = (devices & table.on_unknown_cell).bit_count()
        for position, members in zip(self._cells.spans[row], table.on_cell, strict=False):
            free.on_cell[position] = (devices & members).bit_count()

    def kinds_for(self, request: DeviceRequest) -> frozenset[DeviceKind]:
        kinds = self._accepted.get(request)
        if kinds is None:
            if len(self._accepted) >= _MAX_CACHED_REQUESTS:
                self._accepted.clear()
            kinds = self._accepted[request] = frozenset(filter(request.accepts, self._kinds))
        return kinds

    def related(self, kinds: set[DeviceKind]) -> bool:
        """Return whether, on any host, a device of one of these kinds is the parent of another."""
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


class FleetArrays:
    """The cells, devices and networks of all hosts. A host's row is its position in ``usages``."""

    def __init__(self, usages: list[Usage]) -> None:
        self.usages = usages
        #: For each host, a number that rises whenever the host changes.
        self.versions = np.zeros(len(usages), np.int64)
        self._build()

    def _build(self) -> None:
        try:
            self.cells = CellArrays(self.usages)
        except OverflowError:
            self.cells = CellArrays(self.usages, use_int64=True)
        self.devices = DeviceArrays(self.usages, self.cells)
        self.split_l3 = np.zeros(len(self.usages), np.bool_)
        self.reconfigurable = np.zeros(len(self.usages), np.bool_)
        #: For each network that any cell declares, the cells of each host that do, as a bitmask.
        self.networks: dict[Network, Array] = {}
        for row, usage in enumerate(self.usages):
            self._write_inventory(row, usage)

    def _write_inventory(self, row: int, usage: Usage) -> None:
        topology = usage.inventory.topology
        self.split_l3[row] = topology.split_l3
        self.reconfigurable[row] = bool(usage.inventory.devices.reconfigurable)
        for network, cells in topology.networks.items():
            if network not in self.networks:
                self.networks[network] = np.zeros(len(self.usages), self.cells.word)
            if len(topology.cells) <= MAX_CELLS:
                self.networks[network][row] = cells

    def insert(self, row: int, usage: Usage) -> None:
        self.usages.insert(row, usage)
        self._renumber()

    def delete(self, row: int) -> None:
        del self.usages[row]
        self._renumber()

    def _renumber(self) -> None:
        self.versions = np.full(len(self.usages), self.versions.max(initial=0) + 1)
        self._build()

    def update(self, row: int, after: Usage) -> None:
        before, self.usages[row] = self.usages[row], after
        self.versions[row] += 1
        if len(after.cells) != len(before.cells):
            return self._build()
        try:
            self.cells.update(row, before, after)
        except OverflowError:
            return self._build()
        self.devices.update(row, before, after)
        if after.inventory is not before.inventory:
            for network in before.inventory.topology.networks:
                self.networks[network][row] = 0
            self._write_inventory(row, after)
        return None
