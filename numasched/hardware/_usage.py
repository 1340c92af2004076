"""What a host has left: its inventory less its allocations. Usage is derived, and never stored."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import attrs

from numasched.hardware._config import Overcommit
from numasched.hardware._overlap import Overlap, counted_twice, overlapped_by, overlaps_in
from numasched.hardware._resources import (
    COUNTED,
    RESOURCES,
    TOTALS,
    cpus,
    devices,
    functions,
    memory,
    slices,
    totals,
)
from numasched.hardware._resources.base import CountedResource, Pool
from numasched.hardware._resources.devices import DeviceTable
from numasched.hardware._resources.memory import NO_POOL, pool_serves
from numasched.hardware._resources.provider_changes import withheld_amounts
from numasched.hardware._resources.providers import NO_PROVIDERS, HostProviders, tree_of
from numasched.hardware._resources.slices import SliceState
from numasched.hardware._topology import CellLayout, Topology, topology_of
from numasched.model import AllocatedCell, Allocation, CpuSet, Host, PageChoice
from numasched.model._internal import (
    EMPTY,
    HYPERTHREADING,
    PCPU,
    VCPU,
    copy_allocation,
    resizes_in_place,
    with_allocations,
)

_SMALL = PageChoice.SMALL  # an enum's members are slow to look up
_GUEST_VCPUS = Pool("guest_vcpus")
_RESOURCE_OF_KIND = {kind: resource for resource in RESOURCES for kind in resource.kinds}


class CellCounts(NamedTuple):
    """What one cell has left. A room is negative if the cell is overfull."""

    layout: CellLayout
    # From `cpus.capacity` and `cpus.charge`:
    free: int  # the free dedicated CPUs, as bits
    free_cpus: int
    paired_cpus: int  # free threads that have a free sibling
    whole_cores: int  # free cores of full width
    shared_cpus: int
    floating_room: int
    # From `memory.capacity` and `memory.charge`, in MB:
    memory_room: int
    small_total: int
    pool_room: tuple[int, ...]  # in the order of the layout's pools

    def page_room(self, page_size: int | PageChoice, memory_mb: int) -> int:
        """Return the most MB free in any one page pool that could serve."""
        layout, most = self.layout, NO_POOL
        # In the usual case only one pool can serve, and it can be looked up.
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
    capacity: Mapping[str, int]  # the totals less their reserves, times their ratios
    overcommit: Overcommit
    defaults: Overcommit
    counted: tuple[CountedResource, ...]  # those of which the host has any pool
    sizes: Mapping[Pool, int]  # of their pools
    providers: HostProviders


class Usage(NamedTuple):
    """What a host's allocations hold, and what its cells have left."""

    inventory: Inventory
    used: Mapping[str, int]  # by resource class
    guest_vcpus: int  # pinned or not
    cells: tuple[CellCounts, ...]
    blocked: int  # devices that are disabled or held whole, or whose PF, VF or IOMMU group is in use
    held: Mapping[Pool, int]  # of the counted resources
    slices: Mapping[int, SliceState] = EMPTY  # by the index of each device that has any held

    def room(self, resource: str) -> int:
        """Return the most of a resource class that one more guest can have. It is negative if overfull."""
        inventory = self.inventory
        total = inventory.totals.get(resource)
        if total is None:
            return 0
        left = inventory.capacity[resource] - self.used.get(resource, 0)
        return total if total < left else left  # quicker than min, and every decision calls this

    @property
    def free_devices(self) -> int:
        """The devices that can be given out whole."""
        return self.inventory.devices.whole & ~self.blocked


def usage_of(host: Host, defaults: Overcommit) -> Usage:
    usage: Usage | None = host._usage
    if usage is None or usage.inventory.defaults != defaults:
        usage = charge(empty_usage(host, defaults), host.allocations)
        cache_usage(host, usage)
    return usage


def usage_without(usage: Usage, host: Host, held: Allocation) -> Usage:
    """Return the host's usage without one allocation. Shared providers still count it."""
    others = [other for other in host.allocations if other is not held]
    return charge(empty_usage(host, usage.inventory.defaults), others)._replace(inventory=usage.inventory)


def cache_usage(host: Host, usage: Usage) -> None:
    """Keep the usage on the host, so that `usage_of` need not derive it."""
    object.__setattr__(host, "_usage", usage)


def empty_usage(host: Host, defaults: Overcommit) -> Usage:
    """Return the usage that the host would have without allocations. Equal hosts share it."""
    dedicated, shared = cpus.sets_of(host)
    cell_ids = tuple([cell.id for cell in host.cells])
    table = devices.capacity(host, cell_ids)
    return _empty(
        topology_of(host.cells, dedicated, shared),
        table,
        tree_of(host.providers, table, cell_ids) if host.providers else NO_PROVIDERS,
        host.legacy,
        host.disk_gb is not None,
        host.traits,
        tuple(totals.amounts_of(host, dedicated, shared).items()),
        tuple([size for resource in COUNTED for size in resource.capacity(host)]),
        defaults.on(host),
        defaults,
    )


@functools.lru_cache(maxsize=1024)
def _empty(
    topology: Topology,
    table: DeviceTable,
    providers: HostProviders,
    legacy: bool,
    tracks_disk: bool,
    traits: frozenset[str],
    amounts: tuple[tuple[str, int], ...],
    sizes: tuple[tuple[Pool, int], ...],
    overcommit: Overcommit,
    defaults: Overcommit,
) -> Usage:
    present = {name: total for name, total in amounts if total}
    inventory = Inventory(
        topology=topology,
        devices=table,
        legacy=legacy,
        tracks_disk=tracks_disk,
        traits=traits | {HYPERTHREADING} if topology.smt else traits,
        totals=present,
        capacity=totals.capacity(present, overcommit),
        overcommit=overcommit,
        defaults=defaults,
        counted=tuple([r for r in COUNTED if any(pool.kind in r.kinds for pool, _ in sizes)]),
        sizes=dict(sizes) or EMPTY,
        providers=providers,
    )
    cpu_ratio, ram_ratio = overcommit.cpu_allocation_ratio, overcommit.ram_allocation_ratio
    cells = [
        CellCounts(layout, *cpus.capacity(layout, cpu_ratio), *memory.capacity(layout, ram_ratio))
        for layout in topology.cells
    ]
    return Usage(inventory, EMPTY, 0, tuple(cells), table.unavailable, EMPTY)


def charge(usage: Usage, allocations: Sequence[Allocation]) -> Usage:
    """Return the usage with these allocations added. What they hold in common counts once."""
    inventory, used, guest_vcpus, cells, blocked, held, sliced = usage
    by_host_cell: dict[int, list[AllocatedCell]] = {}
    may_overlap = False
    for allocation in allocations:
        if allocation.waits_for or allocation.role:
            may_overlap = True
        if allocation.former_hardware is not None:
            blocked |= devices.withheld(inventory.devices, allocation)
            for pool, amount in withheld_amounts(inventory.providers, allocation):
                held = {**held, pool: held.get(pool, 0) + amount}
            # Its CPUs are held by number, whichever cells they are in now.
            taken = CpuSet.from_bits(cpus.held_by(allocation)) | allocation.former_hardware.withheld_cpus
            for cell_id in inventory.topology.index:
                by_host_cell.setdefault(cell_id, []).append(
                    AllocatedCell(guest_cell=0, host_cell=cell_id, reserved_cpus=taken)
                )
            allocation = on_present_hardware(inventory, allocation)
        if not allocation.cells:
            guest_vcpus += allocation.resources.get(VCPU, 0) + allocation.resources.get(PCPU, 0)
        for cell in allocation.cells:
            guest_vcpus += cell.vcpus.bits.bit_count() or len(cell.pins)
            by_host_cell.setdefault(cell.host_cell, []).append(cell)
        if allocation.devices:
            blocked |= devices.held(inventory.devices, allocation)
            if inventory.devices.sliced:
                sliced = slices.charge(sliced, inventory.devices, allocation)
        for resource in inventory.counted:
            for pool, amount in resource.held(inventory, allocation):
                held = {**held, pool: held.get(pool, 0) + amount}
    if by_host_cell:
        changed = list(cells)
        for host_cell, added in by_host_cell.items():
            index = inventory.topology.index[host_cell]
            counts = cells[index]
            changed[index] = CellCounts(
                counts.layout, *cpus.charge(counts, added), *memory.charge(counts, added)
            )
        cells = tuple(changed)
    after = Usage(inventory, totals.charge(used, allocations), guest_vcpus, cells, blocked, held, sliced)
    if may_overlap and (overlaps := overlaps_in(allocations)):
        return _counted_once(usage, after, overlaps)
    return after


def _counts(usage: Usage) -> Counter[Pool]:
    """Return the parts of a usage that add up. Room is negated, so every count grows with what is held."""
    counts = Counter({Pool(name): amount for name, amount in usage.used.items()})
    counts.update({**usage.held, _GUEST_VCPUS: usage.guest_vcpus})
    for index, cell in enumerate(usage.cells):
        counts[Pool(cpus.FLOATING_VCPUS, index)] = -cell.floating_room
        counts[Pool(memory.CELL_MEMORY, index)] = -cell.memory_room
        for pool, room in zip(cell.layout.pools, cell.pool_room, strict=True):
            counts[Pool(memory.PAGES, index, pool.size_kb)] = -room
    counts.update(Pool(slices.SLOTS, at, name) for at, state in usage.slices.items() for name in state.names)
    return counts


def _counted_once(before: Usage, summed: Usage, overlaps: Sequence[Overlap]) -> Usage:
    """Take out of the sums what overlapping allocations hold in common."""
    base = _counts(before)
    twice = counted_twice(overlaps, lambda held: _counts(charge(before, (held,))) - base)
    cells = [
        cell._replace(
            floating_room=cell.floating_room + twice[Pool(cpus.FLOATING_VCPUS, index)],
            memory_room=cell.memory_room + twice[Pool(memory.CELL_MEMORY, index)],
            pool_room=tuple(
                room + twice[Pool(memory.PAGES, index, pool.size_kb)]
                for pool, room in zip(cell.layout.pools, cell.pool_room, strict=True)
            ),
        )
        for index, cell in enumerate(summed.cells)
    ]
    sliced = {}
    for at, state in summed.slices.items():
        names = Counter(state.names) - Counter({n: twice[Pool(slices.SLOTS, at, n)] for n in state.names})
        sliced[at] = state._replace(names=tuple(names.elements()))
    # Nobody else may rely on a function that cannot be programmed yet. A resize in place changes none.
    waiting = [later for later, _ in overlaps if not resizes_in_place(later)]
    unprogrammed = [change.address for later in waiting for change in later.reconfigurations]
    return summed._replace(
        used={name: amount - twice[Pool(name)] for name, amount in summed.used.items()},
        guest_vcpus=summed.guest_vcpus - twice[_GUEST_VCPUS],
        cells=tuple(cells),
        blocked=summed.blocked | summed.inventory.devices.at(unprogrammed),
        held={pool: amount - twice[pool] for pool, amount in summed.held.items()},
        slices=sliced,
    )


def on_present_hardware(inventory: Inventory, allocation: Allocation) -> Allocation:
    """Return what is left of an allocation on hardware that has changed. Its cells follow their CPUs."""
    former = allocation.former_hardware
    if former is None:
        return allocation
    topology, table = inventory.topology, inventory.devices
    moved = {cell.id: topology.successor_of(cell) for cell in former.cells}
    cells = [
        cell if host_cell == cell.host_cell else attrs.evolve(cell, host_cell=host_cell)
        for cell in allocation.cells
        if (host_cell := moved.get(cell.host_cell, cell.host_cell)) is not None
        and host_cell in topology.index
    ]
    offered = {device.address: device.functions or [None] for device in table.devices}
    entries = [entry for entry in allocation.devices if entry.function in offered.get(entry.address, ())]
    if any(entry.slice for entry in entries):  # `withheld` blocks all of a device that has changed
        changed = devices.changed_devices(allocation, table.devices)
        entries = [entry for entry in entries if not (entry.slice and entry.address in changed)]
    return copy_allocation(allocation, cells=tuple(cells), devices=tuple(entries), former_hardware=None)


def add_allocation(host: Host, usage: Usage, allocation: Allocation) -> Host:
    """Return the host with this allocation added, and with its devices configured for it."""
    allocations = (*host.allocations, allocation)
    if overlapped_by(allocation, host.allocations):  # `without_victim` configures them when the wait ends
        return with_allocations(host, allocations)
    if allocation.devices and usage.inventory.devices.reconfigurable:
        configured = functions.configure(usage, host.devices, allocation)
        if configured is not host.devices:
            return attrs.evolve(host, devices=configured, allocations=allocations)
    return with_allocations(host, allocations, charge(usage, (allocation,)))


def free(usage: Usage, pool: Pool) -> int:
    """Return what is left of the pool. It is negative if the pool is overfull."""
    return (TOTALS if pool.place is None else _RESOURCE_OF_KIND[pool.kind]).free(usage, pool)


class Holding(dict[Pool, int]):
    """What an allocation holds of each pool, which is also the most that its release can free.

    An amount is worked out when it is first looked up, as what the allocation takes from the empty host.
    """

    def __init__(self, empty: Usage, allocation: Allocation) -> None:
        alone = charge(empty, (allocation,))
        table = empty.inventory.devices
        if table.one_time:  # such a device is disabled when the guest leaves, so it is not freed
            kept = table.one_time & table.at(entry.address for entry in allocation.devices)
            kept |= devices.union(table.relatives, kept)
            empty, alone = [usage._replace(blocked=usage.blocked | kept) for usage in (empty, alone)]
        self._empty, self._alone = empty, alone
        cells = tuple([counts[2:] for counts in alone.cells])  # how many CPUs matters, not which
        #: Equal for allocations of one host that hold the same amounts.
        self.key: Hashable = (
            *alone.used.items(),
            cells,
            alone.blocked,
            *alone.held.items(),
            *alone.slices.items(),
        )

    def __missing__(self, pool: Pool) -> int:
        amount = self[pool] = free(self._empty, pool) - free(self._alone, pool)
        return amount
