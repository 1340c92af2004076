"""Every resource as pools: what is free, what a guest takes and what an allocation holds."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from numasched.hardware._cell_rule import emulator_cpus
from numasched.hardware._demand import Needs
from numasched.hardware._totals import claim_on
from numasched.hardware._usage import Usage, charge, pool_serves
from numasched.model import Allocation, CpuPolicy, Guest, GuestCell, NumaPolicy, PageChoice, ThreadPolicy
from numasched.model._internal import bits_of

DEDICATED_CPUS, WHOLE_CORES, FLOATING_VCPUS = "free_cpus", "whole_cores", "floating_room"
CELL_MEMORY, PAGES, DEVICES, SHARES = "memory_room", "pages", "devices", "shares"


class Pool(NamedTuple):
    """Something countable on a host, named by a kind and a place."""

    kind: str
    place: Any = None
    detail: Any = None


def free(usage: Usage, pool: Pool) -> int:
    """Return what is left of the pool. It is negative if the pool is overfull."""
    kind, place, detail = pool
    if place is None:
        return usage.inventory.capacity.get(kind, 0) - usage.used.get(kind, 0)
    if kind == DEVICES:
        return int(usage.free_devices & place).bit_count()
    if kind == SHARES:
        size = usage.inventory.devices.devices[place].functions.get(detail, 0)
        return int(size - usage.shares.get((place, detail), 0))
    counts = usage.cells[place]
    return int(counts.pool_room[counts.layout.pool_index[detail]] if kind == PAGES else getattr(counts, kind))


def free_on_cell(usage: Usage, index: int) -> dict[Pool, int]:
    """Return every pool of one host cell with what is left of it."""
    pools = [Pool(kind, index) for kind in (DEDICATED_CPUS, WHOLE_CORES, FLOATING_VCPUS, CELL_MEMORY)]
    pools += [Pool(PAGES, index, pages.size_kb) for pages in usage.cells[index].layout.pools]
    return {pool: free(usage, pool) for pool in pools}


class Holding(dict[Pool, int]):
    """What an allocation holds of each pool, which is also the most that its release can free."""

    def __init__(self, empty: Usage, allocation: Allocation) -> None:
        self._empty, self._alone = empty, charge(empty, (allocation,))
        alone = self._alone
        cells = tuple([counts[2:] for counts in alone.cells])
        self.key: Hashable = (*alone.used.items(), cells, alone.blocked)

    def __missing__(self, pool: Pool) -> int:
        amount = self[pool] = free(self._empty, pool) - free(self._alone, pool)
        return amount


def host_demand(usage: Usage, guest: Guest) -> dict[Pool, int]:
    """Return what the guest takes of the host's totals."""
    return {Pool(name): amount for name, amount in claim_on(usage.inventory, guest).items()}


def pages_needed(guest: Guest, cell: GuestCell) -> int | PageChoice | None:
    """Return the size of the free pages that the cell needs, or None if it may overcommit small pages."""
    return cell.page_size or (None if guest.cpu_policy is CpuPolicy.SHARED else PageChoice.SMALL)


def cell_demand(usage: Usage, guest: Guest, cell: GuestCell, index: int) -> list[dict[Pool, int]]:
    """Return what a guest cell takes on a host cell: one alternative for each page size that could serve."""
    layout = usage.cells[index].layout
    cpus = len(cell.pinned) + emulator_cpus(guest, cell)
    amounts = {DEDICATED_CPUS: cpus, FLOATING_VCPUS: len(cell.vcpus) - len(cell.pinned)}
    if guest.thread_policy is ThreadPolicy.ISOLATE:
        amounts |= {WHOLE_CORES: cpus, DEDICATED_CPUS: cpus * max(layout.width, 1)}
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        amounts[CELL_MEMORY] = cell.memory_mb
    taken = {Pool(kind, index): amount for kind, amount in amounts.items() if amount}
    size = pages_needed(guest, cell)
    if size is None:
        return [taken]
    return [
        {**taken, Pool(PAGES, index, pages.size_kb): cell.memory_mb}
        for pages in layout.pools
        if pool_serves(pages, size, cell.memory_mb)
    ]


def device_demand(usage: Usage, demand: Needs, host_cells: Sequence[int] = ()) -> dict[Pool, int]:
    """Return the whole devices that the guest takes on these host cells, or on any if none are given."""
    table, cells = usage.inventory.devices, bits_of(host_cells)
    amounts: dict[Pool, int] = {}
    for request, amount, _ in demand.demands:
        devices, policy = table.accepted_by(request), demand.policy_of(request)
        if cells and request.guest_cell is not None:
            devices &= table.on_cell[host_cells[request.guest_cell]]
        elif cells and policy is NumaPolicy.SOCKET:
            devices &= table.on(usage.inventory.topology.with_socket_mates(cells))
        elif cells and policy is not NumaPolicy.PREFERRED:
            devices &= table.on(cells) | (table.unplaced if policy is NumaPolicy.LEGACY else 0)
        pool = Pool(DEVICES, devices)
        amounts[pool] = amounts.get(pool, 0) + amount
    return amounts
