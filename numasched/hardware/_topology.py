"""The fixed facts about a host's cells. Hosts with equal cells and CPU sets share one `Topology`.

A set of cells is an integer with bit i set for the host's i-th cell. That position is the cell's *index*,
which need not be its id.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from numasched.hardware._resources import cpus, memory, networks
from numasched.model import Cell
from numasched.model._internal import positions

# The distances to assume if a host states none, on the scale of the ACPI table.
_SAME_CELL, _SAME_SOCKET, _FAR = 10, 12, 21


class CellLayout(NamedTuple):
    id: int
    # From `cpus.lay_out`:
    dedicated: int
    shared_cpus: int
    cores: tuple[int, ...]  # the dedicated threads of each core that has any
    width: int  # the largest number of dedicated threads on one core
    l3_groups: tuple[int, ...]  # the dedicated CPUs of each L3 cache; empty if there is only one
    # From `memory.lay_out`:
    memory_mb: int
    small_total: int  # MB in small pages
    pool_mb: tuple[int, ...]  # the size of each of ``pools``, less its reserve
    pools: tuple[memory.PagePool, ...]  # largest pages first
    pool_index: Mapping[int | None, int]  # by page size; None is the small size


class Topology:
    """The cells of one host."""

    def __init__(self, cells: tuple[Cell, ...], dedicated: int, shared: int) -> None:
        self._described = cells
        self.cells = tuple(
            [CellLayout(c.id, *cpus.lay_out(c, dedicated, shared), *memory.lay_out(c)) for c in cells]
        )
        self.index = {cell.id: index for index, cell in enumerate(cells)}
        self.smt = any(len(core) > 1 for cell in cells for core in cell.cores)
        self.split_l3 = any(cell.l3_groups for cell in self.cells)
        self.has_cpus = [bool(cell.cores) for cell in cells]
        self.networks = networks.capacity(cells)
        sockets: dict[int | None, int] = {}
        for index, cell in enumerate(cells):
            sockets[cell.socket] = sockets.get(cell.socket, 0) | 1 << index
        #: For each cell, itself and the cells that are known to share its socket.
        self.socket_of = tuple(
            [1 << index if cell.socket is None else sockets[cell.socket] for index, cell in enumerate(cells)]
        )

    def successor_of(self, former: Cell) -> int | None:
        """Return the id of the cell that now has most of a former cell's CPUs, or else its id, or None."""
        ranked = [(len(cell.cpus & former.cpus), cell.id == former.id, cell.id) for cell in self._described]
        common, same_id, cell_id = max(ranked, default=(0, False, None))
        return cell_id if common or same_id else None

    def on_same_sockets(self, cells: int) -> int:
        """Return these cells and all others on their sockets."""
        for index in positions(cells):
            cells |= self.socket_of[index]
        return cells

    @functools.cached_property
    def distances(self) -> tuple[tuple[int, ...], ...]:
        """The distance between each two cells: as the host states it, or else judged by their sockets."""
        return tuple([tuple([_distance(a, b) for b in self._described]) for a in self._described])

    @functools.cached_property
    def neighbourhood(self) -> tuple[int, ...]:
        """A label for each cell. Cells share a label if they are equally far from all other cells."""
        labels: dict[tuple[int, ...], int] = {}
        found = []
        for index, row in enumerate(self.distances):
            before, after = row[:index], row[index + 1 :]
            key = (*before, min(before + after, default=0), *after)
            found.append(labels.setdefault(key, len(labels)))
        return tuple(found)


topology_of = functools.lru_cache(maxsize=1024)(Topology)


def _distance(a: Cell, b: Cell) -> int:
    stated = a.distances.get(b.id, b.distances.get(a.id))
    if stated is not None:
        return stated
    if a.id == b.id:
        return _SAME_CELL
    return _SAME_SOCKET if a.socket is not None and a.socket == b.socket else _FAR
