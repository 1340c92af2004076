"""The rules about which host cells a guest lies on, and about its memory there."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.model import AllocatedCell, Cell, CpuPolicy, GuestCell, PageChoice
from numasched.testing._rules.case import Case, Fault, Faults


def layout_faults(case: Case, cells: Sequence[AllocatedCell]) -> Faults:
    """Whether these are the guest's cells, each on a host cell of its own."""
    asked = sorted((cell.id, sorted(cell.vcpus), cell.memory_mb) for cell in case.guest.cells)
    given = sorted((cell.guest_cell, sorted(cell.vcpus), cell.memory_mb) for cell in cells)
    if given != asked:
        yield Fault("N1", f"the guest cells (id, vCPUs, MB) are {given}, not {asked}")
    host_cells = [cell.host_cell for cell in cells]
    if unknown := set(host_cells) - set(case.cells):
        yield Fault("N2", f"the host has no cell {min(unknown)}")
    if len(set(host_cells)) < len(host_cells):
        yield Fault("N2", f"two guest cells share a host cell: they are on {host_cells}")


def network_faults(case: Case, host_cells: set[int]) -> Faults:
    declared = {
        f"physical network {physnet}": {cell.id for cell in case.host.cells if physnet in cell.physnets}
        for physnet in sorted(case.guest.physnets)
    }
    if case.guest.tunneled:
        declared["the tunnel"] = {cell.id for cell in case.host.cells if cell.tunneled}
    for network, near in declared.items():
        if host_cells and near and not near & host_cells:
            yield Fault("N3", f"{network} is on cells {sorted(near)}, the guest on {sorted(host_cells)}")


def memory_faults(case: Case, asked: GuestCell, cell: Cell, page_size_kb: int | None) -> Faults:
    if page_size_kb not in _page_sizes(asked, cell):
        facts = f"page_size_kb is {page_size_kb}, but {asked.page_size or 'no size'} was asked for"
        yield Fault("M1", f"{facts} and the sizes there are {[cell.small_page_kb, *cell.hugepages]}")
        return
    yield from _pool_faults(case, asked, cell, page_size_kb)
    if case.guest.cpu_policy is not CpuPolicy.DEDICATED:
        used, ratio = sum(other.memory_mb for other in case.neighbours(cell)), case.ratio("ram")
        if used + asked.memory_mb > cell.memory_mb * ratio:
            yield Fault("M4", f"{used} MB in use + {asked.memory_mb} is over {cell.memory_mb} x {ratio}")


def _page_sizes(asked: GuestCell, cell: Cell) -> set[int | None]:
    if asked.page_size is None:
        return {None}
    if asked.page_size is PageChoice.SMALL:
        return {cell.small_page_kb}
    every: set[int | None] = {cell.small_page_kb, *cell.hugepages}
    if asked.page_size is PageChoice.LARGE:
        return every - {cell.small_page_kb}
    return every if asked.page_size is PageChoice.ANY else every & {asked.page_size}


def _pool_faults(case: Case, asked: GuestCell, cell: Cell, page_size_kb: int | None) -> Faults:
    size, needed = page_size_kb or cell.small_page_kb, asked.memory_mb * 1024
    if size == cell.small_page_kb:
        total = cell.memory_mb * 1024 - sum(huge * pages for huge, pages in cell.hugepages.items())
    else:
        total = size * cell.hugepages[size]
    in_pool = [c for c in case.neighbours(cell) if (c.page_size_kb or cell.small_page_kb) == size]
    free = total - size * cell.reserved_hugepages.get(size, 0) - sum(c.memory_mb * 1024 for c in in_pool)

    if page_size_kb is not None:
        if needed % size:
            yield Fault("M2", f"{asked.memory_mb} MB is not a whole number of {size} KiB pages")
        if needed > free:
            yield Fault("M2", f"{needed} KiB is more than the {free} that are free in {size} KiB pages")
    elif any(guest_cell.pinned for guest_cell in case.guest.cells):
        if needed > free:
            yield Fault("M3", f"{needed} KiB is more than the {free} that are free in small pages")
    elif needed > total:
        yield Fault("M3", f"{needed} KiB is more than all {total} in small pages")
