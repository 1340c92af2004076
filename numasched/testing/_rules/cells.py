"""The rules about which host cells a guest lies on, and about its memory there."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.model import AllocatedCell, Cell, CpuPolicy, GuestCell, PageChoice
from numasched.testing._rules.case import BrokenRule, Case, Violations


def layout_violations(case: Case, cells: Sequence[AllocatedCell]) -> Violations:
    """Check that these are the guest's cells, each on a different host cell."""
    requested = sorted((cell.id, sorted(cell.vcpus), cell.memory_mb) for cell in case.guest.cells)
    given = sorted((cell.guest_cell, sorted(cell.vcpus), cell.memory_mb) for cell in cells)
    if given != requested:
        yield BrokenRule("N1", f"the guest cells (id, vCPUs, MB) are {given}, not {requested}")
    host_cells = [cell.host_cell for cell in cells]
    if unknown := set(host_cells) - set(case.cells):
        yield BrokenRule("N2", f"the host has no cell {min(unknown)}")
    if len(set(host_cells)) < len(host_cells):
        yield BrokenRule("N2", f"two guest cells share a host cell: they are on {host_cells}")


def network_violations(case: Case, host_cells: set[int]) -> Violations:
    declared = {
        f"physical network {physnet}": {cell.id for cell in case.host.cells if physnet in cell.physnets}
        for physnet in sorted(case.guest.physnets)
    }
    if case.guest.tunneled:
        declared["the tunnel"] = {cell.id for cell in case.host.cells if cell.tunneled}
    for network, near in declared.items():
        if host_cells and near and not near & host_cells:
            yield BrokenRule("N3", f"{network} is on cells {sorted(near)}, the guest on {sorted(host_cells)}")


def memory_violations(case: Case, requested: GuestCell, cell: Cell, page_size_kb: int | None) -> Violations:
    if page_size_kb not in _page_sizes(requested, cell):
        details = f"page_size_kb is {page_size_kb}, but {requested.page_size or 'no size'} was asked for"
        yield BrokenRule("M1", f"{details} and the sizes there are {[cell.small_page_kb, *cell.hugepages]}")
        return
    yield from _pool_violations(case, requested, cell, page_size_kb)
    if case.guest.cpu_policy is not CpuPolicy.DEDICATED:
        used, ratio = sum(other.memory_mb for other in case.neighbours(cell)), case.ratio("ram")
        if used + requested.memory_mb > cell.memory_mb * ratio:
            yield BrokenRule(
                "M4", f"{used} MB in use + {requested.memory_mb} is over {cell.memory_mb} x {ratio}"
            )


def _page_sizes(requested: GuestCell, cell: Cell) -> set[int | None]:
    if requested.page_size is None:
        return {None}
    if requested.page_size is PageChoice.SMALL:
        return {cell.small_page_kb}
    every: set[int | None] = {cell.small_page_kb, *cell.hugepages}
    if requested.page_size is PageChoice.LARGE:
        return every - {cell.small_page_kb}
    return every if requested.page_size is PageChoice.ANY else every & {requested.page_size}


def _pool_violations(case: Case, requested: GuestCell, cell: Cell, page_size_kb: int | None) -> Violations:
    size, needed = page_size_kb or cell.small_page_kb, requested.memory_mb * 1024
    if size == cell.small_page_kb:
        total = cell.memory_mb * 1024 - sum(huge * pages for huge, pages in cell.hugepages.items())
    else:
        total = size * cell.hugepages[size]
    in_pool = [c for c in case.neighbours(cell) if (c.page_size_kb or cell.small_page_kb) == size]
    free = total - size * cell.reserved_hugepages.get(size, 0) - sum(c.memory_mb * 1024 for c in in_pool)

    if page_size_kb is not None:
        if needed % size:
            yield BrokenRule("M2", f"{requested.memory_mb} MB is not a whole number of {size} KiB pages")
        if needed > free:
            yield BrokenRule("M2", f"{needed} KiB is more than the {free} that are free in {size} KiB pages")
    elif any(guest_cell.pinned for guest_cell in case.guest.cells):
        if needed > free:
            yield BrokenRule("M3", f"{needed} KiB is more than the {free} that are free in small pages")
    elif needed > total:
        yield BrokenRule("M3", f"{needed} KiB is more than all {total} in small pages")
