"""What a full host still has free, but on the wrong cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from numasched.hardware._internal import Needs, Usage, claim_on, codes, givers, pool_serves
from numasched.model import CpuPolicy, Guest, PageChoice, ThreadPolicy

#: The refusals that depend on which cell has what is free.
ABOUT_CELLS = frozenset(
    {
        codes.CELL_CONFLICT,
        codes.CELL_DEDICATED_CPUS,
        codes.CELL_MEMORY,
        codes.CELL_PAGES,
        codes.CELL_SHARED_CPUS,
        codes.CELL_SIBLING_THREADS,
        codes.CELL_WHOLE_CORES,
        codes.DEVICE_NOT_LOCAL,
        codes.FUNCTION_NOT_LOCAL,
        codes.NETWORK_NOT_LOCAL,
    }
)


def count_by_totals(usage: Usage, guest: Guest) -> Iterator[int]:
    """For each resource class, how many guests it has room for."""
    inventory = usage.inventory
    for resource, amount in claim_on(inventory, guest).items():
        enough = usage.room(resource) >= amount
        yield (inventory.capacity[resource] - usage.used.get(resource, 0)) // amount if enough else 0


def count_if_pooled(usage: Usage, needs: Needs) -> int:
    """How many more guests with cells would fit if the host's cells were one."""
    return min(
        *count_by_totals(usage, needs.guest), *_by_cells(usage, needs.guest), *_by_devices(usage, needs)
    )


def _by_cells(usage: Usage, guest: Guest) -> Iterator[int]:
    cells = usage.cells
    pins = sum([len(cell.pinned) for cell in guest.cells])
    if held := pins + guest.isolates_emulator:
        isolated = guest.thread_policy is ThreadPolicy.ISOLATE
        yield sum([cell.whole_cores if isolated else cell.free_cpus for cell in cells]) // held
    if pins and guest.thread_policy is ThreadPolicy.REQUIRE:
        yield sum([cell.paired_cpus for cell in cells]) // pins
    if guest.vcpus > pins:
        yield sum([max(cell.floating_room, 0) for cell in cells]) // (guest.vcpus - pins)
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        yield sum([max(cell.memory_room, 0) for cell in cells]) // guest.memory_mb
    first = guest.cells[0]
    if first.page_size is None and guest.cpu_policy is CpuPolicy.SHARED:
        if sum([cell.small_total for cell in cells]) < guest.memory_mb:
            yield 0
        return
    by_size: Counter[int] = Counter()
    for cell in cells:
        for pool, room in zip(cell.layout.pools, cell.pool_room, strict=True):
            if room > 0 and pool_serves(pool, first.page_size or PageChoice.SMALL, first.memory_mb):
                by_size[pool.size_kb] += room
    yield sum([room // first.memory_mb for room in by_size.values()]) * first.memory_mb // guest.memory_mb


def _by_devices(usage: Usage, needs: Needs) -> Iterator[int]:
    table = usage.inventory.devices
    for demand in needs.demands:
        yield (table.accepted_by(demand.request) & usage.free_devices).bit_count() // demand.amount
    for request in needs.functions:
        wanted = Counter(request.functions)
        yield sum(
            min(
                (table.devices[device].functions[name] - usage.shares.get((device, name), 0)) // shares
                for name, shares in wanted.items()
            )
            for device in givers(usage, request.functions)
        )
