"""What a host has left: its inventory less its allocations. It is derived, and never stored."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from numasched.hardware._config import Overcommit
from numasched.hardware._device_table import DeviceTable, device_table_of, union
from numasched.hardware._topology import CellLayout, Pool, Topology, topology_of
from numasched.model import Allocation, Host, PageChoice
from numasched.model._internal import DISK_GB, EMPTY, HYPERTHREADING, MEMORY_MB, PCPU, VCPU

#: The room in a pool that a cell does not have. An overfull pool can show the same.
NO_POOL = -1
_SMALL, _ANY = PageChoice.SMALL, PageChoice.ANY  # an enum's members are slow to look up


def pool_serves(pool: Pool, page_size: int | PageChoice, memory_mb: int) -> bool:
    """Whether the pool has the size asked for, and this memory is a whole number of its pages."""
    if isinstance(page_size, int):
        wanted = pool.size_kb == page_size
    else:
        wanted = page_size is _ANY or pool.small == (page_size is _SMALL)
    return wanted and memory_mb * 1024 % pool.size_kb == 0


class CellCounts(NamedTuple):
    """What one cell has left. A room is negative where the cell is overfull."""

    layout: CellLayout
    free: int  # the free dedicated CPUs, as bits
    free_cpus: int
    paired_cpus: int  # free threads of cores that have two or more of them
    whole_cores: int  # free cores of full width
    shared_cpus: int
    floating_room: int
    memory_room: int
    small_total: int
    pool_room: tuple[int, ...]  # MB, in the order of the layout's pools

    def page_room(self, page_size: int | PageChoice, memory_mb: int) -> int:
        """The most MB free in any one pool that could serve."""
        layout, most = self.layout, NO_POOL
        # The usual case, and a quick one: just one pool can serve.
        if page_size is _SMALL or type(page_size) is int:
            index = layout.pool_index.get(None if page_size is _SMALL else page_size)  # type: ignore[arg-type]
            if index is None or memory_mb * 1024 % layout.pools[index].size_kb:
                return most
            return max(self.pool_room[index], most)
        for pool, room in zip(layout.pools, self.pool_room, strict=True):
            if room > most and pool_serves(pool, page_size, memory_mb):
                most = room
        return most


class Inventory(NamedTuple):
    """What a host has in all."""

    topology: Topology
    devices: DeviceTable
    legacy: bool
    tracks_disk: bool
    traits: frozenset[str]
    totals: Mapping[str, int]
    capacity: Mapping[str, int]  # less the reserve, times the ratio
    overcommit: Overcommit
    defaults: Overcommit


class Usage(NamedTuple):
    inventory: Inventory
    used: Mapping[str, int]
    guest_vcpus: int  # pinned or not
    cells: tuple[CellCounts, ...]
    blocked: int  # devices that are held whole, or that a held relative or IOMMU mate rules out
    shares: Mapping[tuple[int, str], int]  # in use, by device and function

    def room(self, resource: str) -> int:
        """The most of a resource class that one more guest can have."""
        inventory = self.inventory
        total = inventory.totals.get(resource)
        if total is None:
            return 0
        return min(total, inventory.capacity[resource] - self.used.get(resource, 0))

    @property
    def free_devices(self) -> int:
        """Those that can be given out whole."""
        return self.inventory.devices.whole & ~self.blocked


def usage_of(host: Host, defaults: Overcommit) -> Usage:
    usage: Usage | None = host._usage
    if usage is None or usage.inventory.defaults != defaults:
        usage = charge(empty_usage(host, defaults), host.allocations)
        remember(host, usage)
    return usage


def remember(host: Host, usage: Usage) -> None:
    """Spare later callers from deriving the host's usage."""
    object.__setattr__(host, "_usage", usage)


def empty_usage(host: Host, defaults: Overcommit) -> Usage:
    if host.legacy:
        dedicated = shared = -1 if host.vcpu_pin_set is None else host.vcpu_pin_set.bits
    else:
        dedicated = 0 if host.cpu_dedicated_set is None else host.cpu_dedicated_set.bits
        shared = 0 if host.cpu_shared_set is None else host.cpu_shared_set.bits
    totals = {
        **host.resources,
        VCPU: host.vcpus if shared < 0 else shared.bit_count(),
        PCPU: 0 if host.legacy else dedicated.bit_count(),
        MEMORY_MB: host.memory_mb,
        DISK_GB: host.disk_gb or 0,
    }
    return _empty(
        topology_of(host.cells, dedicated, shared),
        device_table_of(host.devices, host.link_groups, tuple([cell.id for cell in host.cells])),
        host.legacy,
        host.disk_gb is not None,
        host.traits,
        tuple(totals.items()),
        defaults.on(host),
        defaults,
    )


@functools.lru_cache(maxsize=1024)
def _empty(
    topology: Topology,
    devices: DeviceTable,
    legacy: bool,
    tracks_disk: bool,
    traits: frozenset[str],
    amounts: tuple[tuple[str, int], ...],
    overcommit: Overcommit,
    defaults: Overcommit,
) -> Usage:
    totals = {resource: total for resource, total in amounts if total}
    capacity = dict(totals)
    for resource, reserved, ratio in (
        (VCPU, overcommit.reserved_host_cpus, overcommit.cpu_allocation_ratio),
        (MEMORY_MB, overcommit.reserved_host_memory_mb, overcommit.ram_allocation_ratio),
        (DISK_GB, -(-overcommit.reserved_host_disk_mb // 1024), overcommit.disk_allocation_ratio),
    ):
        if resource in totals:
            capacity[resource] = int(max(totals[resource] - reserved, 0) * ratio)
    if topology.smt:
        traits |= {HYPERTHREADING}
    cells = [
        _count(
            layout,
            layout.dedicated,
            int(layout.shared_cpus * overcommit.cpu_allocation_ratio),
            int(layout.memory_mb * overcommit.ram_allocation_ratio),
            layout.pool_mb,
        )
        for layout in topology.cells
    ]
    inventory = Inventory(
        topology, devices, legacy, tracks_disk, traits, totals, capacity, overcommit, defaults
    )
    return Usage(inventory, EMPTY, 0, tuple(cells), 0, EMPTY)


def count_cores(layout: CellLayout, free: int) -> tuple[int, int]:
    """Among these free CPUs: the threads that have a free sibling, and the whole cores."""
    if layout.width < 2:
        return 0, free.bit_count()
    threads = [(core & free).bit_count() for core in layout.cores]
    return free.bit_count() - threads.count(1), threads.count(layout.width)


def _count(
    layout: CellLayout, free: int, floating_room: int, memory_room: int, pool_room: tuple[int, ...]
) -> CellCounts:
    paired_cpus, whole_cores = count_cores(layout, free)
    return CellCounts(
        layout,
        free,
        free.bit_count(),
        paired_cpus,
        whole_cores,
        layout.shared_cpus,
        floating_room,
        memory_room,
        layout.small_total,
        pool_room,
    )


def charge(usage: Usage, allocations: Iterable[Allocation]) -> Usage:
    """The usage with these allocations added."""
    inventory, used, guest_vcpus, cells, blocked, shares = usage
    used = dict(used)
    index_of = inventory.topology.index
    left: dict[int, list[int]] = {}  # by cell: its free CPUs, floating room, memory room and pools' rooms
    for allocation in allocations:
        resources = allocation.resources
        for resource, amount in resources.items():
            used[resource] = used.get(resource, 0) + amount
        if not allocation.cells:
            guest_vcpus += resources.get(VCPU, 0) + resources.get(PCPU, 0)
        for cell in allocation.cells:
            index = index_of[cell.host_cell]
            counts = cells[index]
            rooms = left.get(index)
            if rooms is None:
                rooms = left[index] = [
                    counts.free,
                    counts.floating_room,
                    counts.memory_room,
                    *counts.pool_room,
                ]
            held = cell.reserved_cpus.bits
            for cpu in cell.pins.values():
                held |= 1 << cpu
            vcpus = max(cell.vcpus.bits.bit_count(), len(cell.pins))
            guest_vcpus += vcpus
            rooms[0] &= ~held
            rooms[1] -= vcpus - len(cell.pins)
            rooms[2] -= cell.memory_mb
            pool = counts.layout.pool_index.get(cell.page_size_kb)
            if pool is not None:
                rooms[3 + pool] -= cell.memory_mb
        if allocation.devices:
            blocked, shares = _charge_devices(inventory.devices, allocation, blocked, shares)
    if left:
        changed = list(cells)
        for index, (free, floating_room, memory_room, *pool_room) in left.items():
            changed[index] = _count(cells[index].layout, free, floating_room, memory_room, tuple(pool_room))
        cells = tuple(changed)
    return Usage(inventory, used, guest_vcpus, cells, blocked, shares)


def _charge_devices(
    table: DeviceTable, allocation: Allocation, blocked: int, shares: Mapping[tuple[int, str], int]
) -> tuple[int, Mapping[tuple[int, str], int]]:
    held = 0
    for entry in allocation.devices:
        index = table.index[entry.address]
        held |= 1 << index
        if entry.function is None:
            blocked |= 1 << index
        else:
            share = (index, entry.function)
            shares = {**shares, share: shares.get(share, 0) + 1}
    return blocked | union(table.relatives, held) | union(table.mates, held), shares
