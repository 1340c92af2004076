"""The memory of a cell: a pool for each page size, and a limit on all of them together (rules M1 to M4)."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from numasched.hardware._resources.base import (
    MISSING,
    OVERFULL,
    Pool,
    Requirement,
    Resource,
    Violation,
    cell_code,
)
from numasched.model import (
    AllocatedCell,
    Allocation,
    Cell,
    Code,
    CpuPolicy,
    Guest,
    GuestCell,
    Host,
    PageChoice,
)

if TYPE_CHECKING:
    from numasched.hardware._topology import CellLayout
    from numasched.hardware._usage import CellCounts, Inventory, Usage

T = TypeVar("T")

#: The kinds of pool, both in MB. The place is the cell's index, and the detail of `PAGES` is the size in KiB.
CELL_MEMORY, PAGES = "memory_room", "pages"

#: The room in a page size that a cell does not have. An overfull pool can show the same number.
NO_POOL = -1

CELL_PAGES = cell_code("cell-pages")
CELL_LACKS_MEMORY = cell_code("cell-memory")
PARTIAL_PAGE = Code(
    "partial-page",
    "{needed} MB is not a whole number of {subject}",
    "{needed} MB is not a whole number of the {subject} of cell {cell}",
)

_SMALL, _ANY = PageChoice.SMALL, PageChoice.ANY  # an enum's members are slow to look up
_SMALL_TOTAL, _ROOM = attrgetter("small_total"), attrgetter(CELL_MEMORY)

#: The memory fields of `CellCounts`, in their order there.
_Counts = tuple[int, int, tuple[int, ...]]
_PoolIndex = Mapping[int | None, int]


class PagePool(NamedTuple):
    """The pages of one size on a cell."""

    size_kb: int
    small: bool


def lay_out(cell: Cell) -> tuple[int, int, tuple[int, ...], tuple[PagePool, ...], _PoolIndex]:
    """Return the memory fields of `CellLayout`. The small pages are what the huge pages leave."""
    small_kb = cell.small_page_kb
    left_kb = cell.memory_mb * 1024 - sum(size * count for size, count in cell.hugepages.items())
    pages = {**cell.hugepages, small_kb: max(left_kb, 0) // small_kb}
    sizes = sorted(pages, reverse=True)
    pool_mb = [max(pages[size] - cell.reserved_hugepages.get(size, 0), 0) * size // 1024 for size in sizes]
    return cell.memory_mb, pages[small_kb] * small_kb // 1024, tuple(pool_mb), *pools_of(sizes, small_kb)


def pools_of(sizes: list[int], small_kb: int) -> tuple[tuple[PagePool, ...], _PoolIndex]:
    """Return a layout's ``pools`` and ``pool_index`` for these page sizes."""
    index: dict[int | None, int] = {size: position for position, size in enumerate(sizes)}
    index[None] = index[small_kb]
    return tuple([PagePool(size, size == small_kb) for size in sizes]), index


def capacity(layout: CellLayout, ratio: float) -> _Counts:
    """Return the memory counts of an empty cell."""
    return int(layout.memory_mb * ratio), layout.small_total, layout.pool_mb


def _needs_free_pages(page_size: int | PageChoice | None, guest_has_pins: bool) -> bool:
    """Apply rule M3: only a guest with no page size and no pin on any cell may overcommit small pages."""
    return guest_has_pins or page_size is not None


def pages_needed(guest: Guest, cell: GuestCell) -> int | PageChoice | None:
    """Return the size of the free pages that the cell needs, or None if it may overcommit small pages."""
    if _needs_free_pages(cell.page_size, guest.cpu_policy is not CpuPolicy.SHARED):
        return cell.page_size or _SMALL
    return None


def demand(guest: Guest, cell: GuestCell) -> list[Requirement]:
    """Return what a guest cell needs of a host cell's memory."""
    memory_mb, size = cell.memory_mb, pages_needed(guest, cell)
    if size is None:
        needs = [Requirement(_SMALL_TOTAL, memory_mb, CELL_LACKS_MEMORY, "MB in small pages")]
    else:
        room = methodcaller("page_room", size, memory_mb)
        needs = [Requirement(room, memory_mb, CELL_PAGES, f"MB free in {pages_in_words(size)}", PAGES, size)]
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        needs.append(Requirement(_ROOM, memory_mb, CELL_LACKS_MEMORY, "MB of memory to spare", CELL_MEMORY))
    return needs


def pool_serves(pool: PagePool, page_size: int | PageChoice, memory_mb: int) -> bool:
    """Return whether the pool has the size asked for, and the memory is a whole number of its pages."""
    if isinstance(page_size, int):
        wanted = pool.size_kb == page_size
    else:
        wanted = page_size is _ANY or pool.small == (page_size is _SMALL)
    return wanted and memory_mb * 1024 % pool.size_kb == 0


def leaves_partial_page(layout: CellLayout, page_size: int | PageChoice, memory_mb: int) -> bool:
    """Return whether the cell has pages of this size, but the memory is not a whole number of them."""
    pools = [pool for pool in layout.pools if pool_serves(pool, page_size, 0)]  # 0 MB tests the size alone
    return bool(pools) and not any(pool_serves(pool, page_size, memory_mb) for pool in pools)


def charge(counts: CellCounts, cells: Iterable[AllocatedCell]) -> _Counts:
    """Return the memory counts of a host cell once these guest cells are added."""
    memory_room, pool_room, index_of = counts.memory_room, list(counts.pool_room), counts.layout.pool_index
    for cell in cells:
        memory_room -= cell.memory_mb
        if cell.page_size_kb in index_of:
            pool_room[index_of[cell.page_size_kb]] -= cell.memory_mb
    return _shared(memory_room), counts.small_total, _shared(tuple(pool_room))


@functools.lru_cache(maxsize=2048)
def _shared(value: T) -> T:
    """Return an equal value that is in use already. Many cells have equally much memory left."""
    return value


def assign(counts: CellCounts, cell: GuestCell) -> int | None:
    """Return the largest page size, in KiB, that has room for the guest cell. None if it asks for no size."""
    if cell.page_size is None:
        return None
    return next(
        pool.size_kb
        for pool, room in zip(counts.layout.pools, counts.pool_room, strict=True)
        if room >= cell.memory_mb and pool_serves(pool, cell.page_size, cell.memory_mb)
    )


def pages_in_words(size: int | PageChoice) -> str:
    if size is _ANY:
        return "pages of one size"
    if isinstance(size, PageChoice):
        return f"{size} pages"
    for unit, kb in (("GB", 1024 * 1024), ("MB", 1024)):
        if size % kb == 0:
            return f"{size // kb} {unit} pages"
    return f"{size} KB pages"


class Memory(Resource):
    kinds = (CELL_MEMORY, PAGES)

    def free(self, usage: Usage, pool: Pool) -> int:
        counts: CellCounts = usage.cells[pool.place]
        if pool.kind == PAGES:
            return counts.pool_room[counts.layout.pool_index[pool.detail]]
        return counts.memory_room

    def overfull(self, usage: Usage) -> Iterator[Pool]:
        for index, counts in enumerate(usage.cells):
            if counts.memory_room < 0:
                yield Pool(CELL_MEMORY, index)
            for position, room in enumerate(counts.pool_room):
                if room < 0:
                    yield Pool(PAGES, index, counts.layout.pools[position].size_kb)

    def describe(self, inventory: Inventory, pool: Pool, used: int, size: int) -> str:
        cell = inventory.topology.cells[pool.place].id
        pages = f" in {pages_in_words(pool.detail)}" if pool.kind == PAGES else ""
        return f"cell {cell} is overfull, with {used} MB in use of {size}{pages}"

    def by_ratio(self, pool: Pool) -> bool:
        return pool.kind == CELL_MEMORY

    def may_overcommit(self, allocation: Allocation, inventory: Inventory, pool: Pool) -> bool:
        cells, host_cell = allocation.cells, inventory.topology.cells[pool.place].id
        has_pins = any(cell.pins for cell in cells)
        if pool.kind == CELL_MEMORY:  # rule M4 does not bind a dedicated guest
            return has_pins and all(len(cell.vcpus) <= len(cell.pins) for cell in cells)
        return not any(
            _needs_free_pages(cell.page_size_kb, has_pins) for cell in cells if cell.host_cell == host_cell
        )

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        topology = inventory.topology
        for cell in allocation.cells:
            if cell.page_size_kb not in topology.cells[topology.index[cell.host_cell]].pool_index:
                problem = f"cell {cell.host_cell} has no pages of {cell.page_size_kb} KiB"
                yield Violation(host.name, MISSING, problem, [allocation.instance])

    def violations(self, host: Host, usage: Usage) -> Iterator[Violation]:
        index_of = usage.inventory.topology.index
        for allocation in host.allocations:
            for cell in allocation.cells:
                where, memory_mb = cell.host_cell, cell.memory_mb
                if cell.page_size_kb is None:
                    if memory_mb > (small := usage.cells[index_of[where]].small_total):
                        problem = f"cell {where} has {small} MB in small pages, for {memory_mb} MB"
                        excess = {("small pages", where): memory_mb - small}
                        yield Violation(host.name, OVERFULL, problem, [allocation.instance], excess)
                elif memory_mb * 1024 % cell.page_size_kb:
                    problem = (
                        f"cell {where} has a guest cell of {memory_mb} MB, "
                        "which is not a whole number of pages"
                    )
                    yield Violation(host.name, OVERFULL, problem, [allocation.instance])
