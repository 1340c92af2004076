"""The counts of every cell of a fleet, in numpy arrays.

Hosts with equally many cells form a block, stored cell by cell: all first cells, then all second cells.
Folding cells into hosts then combines whole rows, which is several times faster than short runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numasched.hardware._topology import Pool
from numasched.hardware._usage import NO_POOL, CellCounts, Usage, pool_serves
from numasched.model import PageChoice

Array = NDArray[Any]
Mask = NDArray[np.bool_]

#: A host with more cells than a word has bits is left out of the arrays, and fitted on its own.
WIDEST = 64


class _Block(NamedTuple):
    shape: tuple[int, int]  # cells, hosts
    cells: slice
    hosts: slice


class CellArrays:
    """The attributes that `CellCounts` has, for all cells at once. ``roomy`` makes every integer 64 bits."""

    def __init__(self, usages: Sequence[Usage], roomy: bool = False) -> None:
        sizes = [len(usage.cells) for usage in usages]
        self.cell_count = np.array(sizes, np.int16)
        self.wide: Mask | None = self.cell_count > WIDEST if max(sizes, default=0) > WIDEST else None
        #: For each host, the positions of its cells in the arrays.
        self.spans: list[range] = [range(0)] * len(usages)
        self._blocks: list[_Block] = []
        cells = self._lay_out(usages, sizes)
        widest = max([block.shape[0] for block in self._blocks], default=1)
        self.word = np.min_scalar_type((1 << widest) - 1)
        self._bit = np.zeros(len(cells), self.word)
        for shape, span, _ in self._blocks:
            self._bit[span] = np.repeat(np.array([1 << i for i in range(shape[0])], self.word), shape[1])

        narrow, megabytes = ("int64", "int64") if roomy else ("int16", "int32")
        self.free_cpus = np.array([counts.free_cpus for counts in cells], narrow)
        self.paired_cpus = np.array([counts.paired_cpus for counts in cells], narrow)
        self.whole_cores = np.array([counts.whole_cores for counts in cells], narrow)
        self.shared_cpus = np.array([counts.shared_cpus for counts in cells], narrow)
        self.floating_room = np.array([counts.floating_room for counts in cells], narrow)
        self.memory_room = np.array([counts.memory_room for counts in cells], megabytes)
        self.small_total = np.array([counts.small_total for counts in cells], megabytes)
        self._no_pool = np.full(len(cells), NO_POOL, megabytes)
        self._pools: dict[Pool, Array] = {}
        for position, counts in enumerate(cells):
            self._write_pools(position, counts)

    def _lay_out(self, usages: Sequence[Usage], sizes: list[int]) -> list[CellCounts]:
        rows_by_size: dict[int, list[int]] = {}
        for row, size in enumerate(sizes):
            if 0 < size <= WIDEST:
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
            for place, row in enumerate(rows):
                self.spans[row] = range(start + place, end, len(rows))
            cells += [usages[row].cells[index] for index in range(size) for row in rows]
        return cells

    def __len__(self) -> int:
        return len(self._bit)

    def update(self, row: int, before: Usage, after: Usage) -> None:
        """For a host that keeps its number of cells. Raises `OverflowError` if the arrays are too narrow."""
        for position, old, new in zip(self.spans[row], before.cells, after.cells, strict=False):
            if new is old:
                continue
            if new.layout is not old.layout:
                self.shared_cpus[position] = new.shared_cpus
                self.small_total[position] = new.small_total
                for pool in old.layout.pools:
                    self._pools[pool][position] = NO_POOL
            self.free_cpus[position] = new.free_cpus
            self.paired_cpus[position] = new.paired_cpus
            self.whole_cores[position] = new.whole_cores
            self.floating_room[position] = new.floating_room
            self.memory_room[position] = new.memory_room
            self._write_pools(position, new)

    def _write_pools(self, position: int, counts: CellCounts) -> None:
        for pool, room in zip(counts.layout.pools, counts.pool_room, strict=True):
            if pool not in self._pools:
                self._pools[pool] = self._no_pool.copy()
            self._pools[pool][position] = room

    def page_room(self, page_size: int | PageChoice, memory_mb: int) -> Array:
        most = self._no_pool
        for pool, room in self._pools.items():
            if pool_serves(pool, page_size, memory_mb):
                most = room if most is self._no_pool else np.maximum(most, room)
        return most

    def count(self, passing: Mask) -> Array:
        """For each host, how many of its cells pass."""
        return self.fold(np.add, passing.view(np.uint8))

    def masks(self, passing: list[Mask]) -> Array:
        """For each test and host, the cells that pass as a bitmask."""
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
