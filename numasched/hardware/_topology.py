"""A host's cells as bitmasks. Nothing here changes with use, so like hosts share it.

A set of CPUs is an integer with bit n for CPU n. A set of cells has bit i for the host's i-th cell,
whatever its id.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from numasched.model import Cell
from numasched.model._internal import bits_of, positions

# Stand-ins for the distances that a host does not state, on the scale of the ACPI table.
_SAME_CELL, _SAME_SOCKET, _FAR = 10, 12, 21


class Pool(NamedTuple):
    """The pages of one size on a cell."""

    size_kb: int
    small: bool


class CellLayout(NamedTuple):
    id: int
    dedicated: int
    shared_cpus: int
    cores: tuple[int, ...]  # the dedicated threads of each core that has any
    width: int  # the most dedicated threads of any core
    l3_groups: tuple[int, ...]  # the dedicated CPUs of each; empty if they all share one
    memory_mb: int
    small_total: int  # MB
    pools: tuple[Pool, ...]  # largest pages first
    pool_mb: tuple[int, ...]  # less the reserve
    pool_index: Mapping[int | None, int]  # by page size; None is the small pool


class Topology:
    """The cells of one host."""

    def __init__(self, cells: tuple[Cell, ...], dedicated: int, shared: int) -> None:
        self._described = cells
        self.cells = tuple([_lay_out(cell, dedicated, shared) for cell in cells])
        self.index = {cell.id: index for index, cell in enumerate(cells)}
        self.smt = any(len(core) > 1 for cell in cells for core in cell.cores)
        self.split_l3 = any(cell.l3_groups for cell in self.cells)
        sockets: dict[int | None, int] = {}
        #: The cells that declare each physnet; under None, those that declare tunnels.
        self.networks: dict[str | None, int] = {}
        for index, cell in enumerate(cells):
            sockets[cell.socket] = sockets.get(cell.socket, 0) | 1 << index
            for network in [*cell.physnets, None] if cell.tunneled else cell.physnets:
                self.networks[network] = self.networks.get(network, 0) | 1 << index
        #: For each cell, itself and the cells that are known to share its socket.
        self.socket_mates = tuple(
            [1 << index if cell.socket is None else sockets[cell.socket] for index, cell in enumerate(cells)]
        )

    def with_socket_mates(self, cells: int) -> int:
        for index in positions(cells):
            cells |= self.socket_mates[index]
        return cells

    @functools.cached_property
    def distances(self) -> tuple[tuple[int, ...], ...]:
        """From each cell to each: as stated, else by socket."""
        return tuple([tuple([_distance(a, b) for b in self._described]) for a in self._described])

    @functools.cached_property
    def neighbourhood(self) -> tuple[int, ...]:
        """For each cell a label, equal for cells that are equally far from all others."""
        labels: dict[tuple[int, ...], int] = {}
        found = []
        for index, row in enumerate(self.distances):
            before, after = row[:index], row[index + 1 :]
            outlook = (*before, min(before + after, default=0), *after)
            found.append(labels.setdefault(outlook, len(labels)))
        return tuple(found)


@functools.lru_cache(maxsize=1024)
def topology_of(cells: tuple[Cell, ...], dedicated: int, shared: int) -> Topology:
    return Topology(cells, dedicated, shared)


def _distance(a: Cell, b: Cell) -> int:
    stated = a.distances.get(b.id, b.distances.get(a.id))
    if stated is not None:
        return stated
    if a.id == b.id:
        return _SAME_CELL
    return _SAME_SOCKET if a.socket is not None and a.socket == b.socket else _FAR


def pools_of(sizes: list[int], small_kb: int) -> tuple[tuple[Pool, ...], Mapping[int | None, int]]:
    """A layout's ``pools`` and its ``pool_index``, which must agree."""
    index: dict[int | None, int] = {size: position for position, size in enumerate(sizes)}
    index[None] = index[small_kb]
    return tuple([Pool(size, size == small_kb) for size in sizes]), index


def _lay_out(cell: Cell, dedicated: int, shared: int) -> CellLayout:
    dedicated &= cell.cpus.bits
    cores = _dedicated_cores(cell.cores, dedicated)
    small_kb = cell.memory_mb * 1024 - sum(size * count for size, count in cell.hugepages.items())
    pages = {**cell.hugepages, cell.small_page_kb: max(small_kb, 0) // cell.small_page_kb}
    sizes = sorted(pages, reverse=True)
    pools, pool_index = pools_of(sizes, cell.small_page_kb)
    return CellLayout(
        id=cell.id,
        dedicated=dedicated,
        shared_cpus=(shared & cell.cpus.bits).bit_count(),
        cores=cores,
        width=max(map(int.bit_count, cores), default=0),
        l3_groups=_l3_groups(cell, dedicated),
        memory_mb=cell.memory_mb,
        small_total=pages[cell.small_page_kb] * cell.small_page_kb // 1024,
        pools=pools,
        pool_mb=tuple([max(pages[s] - cell.reserved_hugepages.get(s, 0), 0) * s // 1024 for s in sizes]),
        pool_index=pool_index,
    )


@functools.lru_cache(maxsize=1024)
def _dedicated_cores(cores: tuple[tuple[int, ...], ...], dedicated: int) -> tuple[int, ...]:
    # Cached apart from the cell, since real hosts of one model differ by a few MB of memory.
    return tuple(filter(None, [bits_of(core) & dedicated for core in cores]))


def _l3_groups(cell: Cell, dedicated: int) -> tuple[int, ...]:
    groups = []
    for group in cell.l3_groups:
        groups.append(group.bits & dedicated)
        dedicated &= ~group.bits
    groups = [group for group in [*groups, dedicated] if group]
    return tuple(groups) if len(groups) > 1 else ()
