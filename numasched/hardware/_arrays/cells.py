"""What every cell of a fleet has free, in numpy arrays that are updated one host at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numasched.hardware._resources.cpus import L3_POLICIES, l3_rooms
from numasched.hardware._resources.memory import NO_POOL, PagePool, pool_serves
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import PageChoice, ThreadPolicy

Array = NDArray[Any]
Mask = NDArray[np.bool_]
#: Returns a copy of an array with the entries of one host added, as zeros, or removed.
Resize = Callable[[Array], Array]

#: A host with more cells than a word has bits is left out of the arrays, and fitted on its own.
MAX_CELLS = 64

#: The fields of `CellCounts` that a `Requirement` can measure, each with a type that is usually wide enough.
_CELL_COUNTS = {
    **dict.fromkeys(["free_cpus", "paired_cpus", "whole_cores", "shared_cpus", "floating_room"], "int16"),
    **dict.fromkeys(["memory_room", "small_total"], "int32"),
}
_FIELDS = [CellCounts._fields.index(name) for name in _CELL_COUNTS]


def with_row(values: Array, row: int) -> Array:
    """Return the array with a row of zeros inserted. This is several times quicker than `numpy.insert`."""
    return np.concatenate((values[:row], np.zeros((1, *values.shape[1:]), values.dtype), values[row:]))


def without_row(values: Array, row: int) -> Array:
    return np.concatenate((values[:row], values[row + 1 :]))


class _Block(NamedTuple):
    shape: tuple[int, int]  # cells, hosts
    cells: slice
    hosts: slice


class CellArrays:
    """The counts of all cells: an array for each field of `CellCounts`, and one for each page size.

    Hosts with equally many cells form a block, which is stored cell by cell: all first cells, then all second
    cells. Folding cells into hosts then combines whole rows, which is several times faster than short runs.
    A host's *slot* is its place in such a fold. Hosts outside every block have slot 0, which stays zero.

    Writing a host raises `OverflowError` if it needs wider types than the arrays have.
    """

    def __init__(self, usages: Sequence[Usage], use_int64: bool = False) -> None:
        rows_by_size: dict[int, list[int]] = {}
        for row, usage in enumerate(usages):
            if 0 < len(usage.cells) <= MAX_CELLS:
                rows_by_size.setdefault(len(usage.cells), []).append(row)
        self.word = np.min_scalar_type((1 << max(rows_by_size, default=1)) - 1)
        self.cell_count = np.array([len(usage.cells) for usage in usages], np.int16)
        self._lay_out({size: len(rows) for size, rows in rows_by_size.items()})
        self._slot_of = np.zeros(len(usages), np.intp)
        cells: list[CellCounts] = []
        for size, rows in rows_by_size.items():
            hosts = self._blocks[size].hosts
            self._slot_of[rows] = range(hosts.start, hosts.stop)
            cells += [usages[row].cells[index] for index in range(size) for row in rows]
        self._set_counts(
            [
                np.array([counts[field] for counts in cells], np.int64 if use_int64 else dtype)
                for field, dtype in zip(_FIELDS, _CELL_COUNTS.values(), strict=True)
            ]
        )
        self._no_pool = np.full(len(cells), NO_POOL, np.int64 if use_int64 else np.int32)
        self._pools: dict[PagePool, Array] = {}
        #: The `l3_rooms` of every cell, as it is now and as it is when empty.
        self._l3_now = np.zeros((0, len(L3_POLICIES), len(cells)), np.int64 if use_int64 else np.int16)
        self._l3_empty = self._l3_now.copy()
        for position, counts in enumerate(cells):
            self._write_pools(position, counts)
            if counts.layout.l3_groups:
                self._write_l3(position, counts, new_layout=True)

    def _lay_out(self, hosts_by_size: dict[int, int]) -> None:
        self._blocks: dict[int, _Block] = {}
        cell, slot = 0, 1
        for size, hosts in hosts_by_size.items():
            cells = slice(cell, cell + size * hosts)
            self._blocks[size] = _Block((size, hosts), cells, slice(slot, slot + hosts))
            cell, slot = cells.stop, slot + hosts
        self._slots = slot
        self._bit = np.zeros(cell, self.word)
        for shape, cells, _ in self._blocks.values():
            self._bit[cells].reshape(shape).T[:] = np.array([1 << i for i in range(shape[0])], self.word)
        wide = self.cell_count > MAX_CELLS
        self.wide: Mask | None = wide if wide.any() else None

    def _set_counts(self, arrays: list[Array]) -> None:
        #: Each array with the position of its field in `CellCounts`.
        self._counts = list(zip(arrays, _FIELDS, strict=True))
        for name, array in zip(_CELL_COUNTS, arrays, strict=True):
            setattr(self, name, array)

    def __len__(self) -> int:
        return len(self._bit)

    def positions(self, row: int) -> range:
        """Return the positions of a host's cells in the arrays."""
        slot = self._slot_of.item(row)
        if not slot:
            return range(0)
        shape, cells, hosts = self._blocks[self.cell_count.item(row)]
        return range(cells.start + slot - hosts.start, cells.stop, shape[1])

    def positions_of(self, rows: Array, indexes: Array) -> Array:
        """Return the position of one cell of each of these hosts, which must all be in blocks."""
        start, step = np.zeros((2, MAX_CELLS + 1), np.intp)
        for size, (shape, cells, hosts) in self._blocks.items():
            start[size], step[size] = cells.start - hosts.start, shape[1]
        sizes = self.cell_count[rows]
        positions: Array = start[sizes] + self._slot_of[rows] + step[sizes] * indexes
        return positions

    def insert(self, row: int, usage: Usage) -> Resize:
        """Add a host, and return how to make room for it in other arrays over the cells."""
        size = len(usage.cells)
        self.cell_count, self._slot_of = with_row(self.cell_count, row), with_row(self._slot_of, row)
        self.cell_count[row] = size
        if self.word.itemsize * 8 < size <= MAX_CELLS:
            raise OverflowError
        resize = self._resize(size, None)
        if size in self._blocks:
            slot = self._blocks[size].hosts.stop - 1
            self._slot_of += self._slot_of >= slot
            self._slot_of[row] = slot
        for position, counts in zip(self.positions(row), usage.cells, strict=False):
            self._no_pool[position] = NO_POOL
            self._write(position, counts)
        return resize

    def delete(self, row: int) -> Resize:
        """Remove a host, and return how to remove it from other arrays over the cells."""
        size, slot = self.cell_count.item(row), self._slot_of.item(row)
        self.cell_count, self._slot_of = without_row(self.cell_count, row), without_row(self._slot_of, row)
        if slot:
            self._slot_of -= self._slot_of > slot
        return self._resize(size, slot)

    def _resize(self, size: int, removed_slot: int | None) -> Resize:
        """Remove a slot from the block of this size, or else add one at its end."""
        hosts = {own: block.shape[1] for own, block in self._blocks.items()}
        if not 0 < size <= MAX_CELLS:
            self._lay_out(hosts)
            return np.asarray
        end = slice(len(self), len(self))
        block = self._blocks.get(size) or _Block((size, 0), end, end)
        hosts[size] = block.shape[1] + (1 if removed_slot is None else -1)
        self._lay_out({own: count for own, count in hosts.items() if count})
        resize = partial(_resized, block, removed_slot)
        self._set_counts([resize(array) for array, _ in self._counts])
        self._pools = {pool: resize(array) for pool, array in self._pools.items()}
        self._no_pool, self._l3_now, self._l3_empty = map(
            resize, (self._no_pool, self._l3_now, self._l3_empty)
        )
        return resize

    def update(self, row: int, before: Usage, after: Usage) -> None:
        """Rewrite a host that keeps its number of cells."""
        for index, position in enumerate(self.positions(row)):
            old, new = before.cells[index], after.cells[index]
            if new is old:
                continue
            if new.layout is not old.layout:
                self._write(position, new)
                continue
            for array, field in self._counts:
                if new[field] != old[field]:
                    array[position] = new[field]
            if new.pool_room != old.pool_room:
                self._write_pools(position, new)
            if new.layout.l3_groups and new.free != old.free:
                self._write_l3(position, new)

    def _write(self, position: int, counts: CellCounts) -> None:
        for array, field in self._counts:
            array[position] = counts[field]
        for array in self._pools.values():
            array[position] = NO_POOL
        self._write_pools(position, counts)
        self._l3_empty[..., position] = 0
        if counts.layout.l3_groups:
            self._write_l3(position, counts, new_layout=True)

    def _write_pools(self, position: int, counts: CellCounts) -> None:
        rooms = counts.pool_room
        for index, pool in enumerate(counts.layout.pools):
            array = self._pools.get(pool)
            if array is None:
                array = self._pools[pool] = self._no_pool.copy()
            array[position] = rooms[index]

    def _write_l3(self, position: int, counts: CellCounts, new_layout: bool = False) -> None:
        layout = counts.layout
        depth = len(layout.l3_groups) - 1
        if new_layout:
            if depth > len(self._l3_now):
                more = ((0, depth - len(self._l3_now)), (0, 0), (0, 0))
                self._l3_now, self._l3_empty = np.pad(self._l3_now, more), np.pad(self._l3_empty, more)
            self._l3_empty[:depth, :, position] = l3_rooms(layout, layout.dedicated)
        self._l3_now[:depth, :, position] = l3_rooms(layout, counts.free)

    def keeps_l3(self, pins: int, policy: ThreadPolicy) -> Mask:
        """Return `cpus.keeps_l3` for every cell."""
        own = L3_POLICIES.index(policy)
        keeps: Mask = np.logical_and.reduce((self._l3_now[:, own] >= pins) | (self._l3_empty[:, own] < pins))
        return keeps

    def page_room(self, page_size: int | PageChoice, memory_mb: int) -> Array:
        most = self._no_pool
        for pool, room in self._pools.items():
            if pool_serves(pool, page_size, memory_mb):
                most = room if most is self._no_pool else np.maximum(most, room)
        return most

    def may_leave_partial_page(self, page_size: int | PageChoice, memory_mb: int) -> bool:
        """Return whether any cell has pages of this size of which the memory is not a whole number."""
        pools = [pool for pool in self._pools if pool_serves(pool, page_size, 0)]
        return not all(pool_serves(pool, page_size, memory_mb) for pool in pools)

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
        for shape, cells, hosts in self._blocks.values():
            combine.reduce(values[..., cells].reshape(tests + shape), -2, values.dtype, folded[..., hosts])
        return folded.take(self._slot_of, -1)


def _resized(block: _Block, removed_slot: int | None, values: Array) -> Array:
    """Return an array over cells without one slot of the block, or else with a slot of zeros at its end."""
    (size, hosts), cells, slots = block
    outer = values.shape[:-1]
    old = values[..., cells].reshape((*outer, size, hosts))
    if removed_slot is None:
        new = np.concatenate((old, np.zeros((*outer, size, 1), values.dtype)), -1)
    else:
        gone = removed_slot - slots.start
        new = np.concatenate((old[..., :gone], old[..., gone + 1 :]), -1)
    flat = new.reshape((*outer, size * new.shape[-1]))
    return np.concatenate((values[..., : cells.start], flat, values[..., cells.stop :]), -1)
