"""Hosts as provider trees: the host, its cells and their devices, and its nested providers.

A provider never has less room than the fit sees there, so Placement finds every host that the fit accepts.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats import load_fleet
from numasched.formats._internal import Source
from numasched.hardware._internal import (
    CellCounts,
    Overcommit,
    Pool,
    SliceState,
    Usage,
    fit_config,
    free,
    overlaps_in,
    room_by_profile,
    usage_of,
)
from numasched.model import AllocatedDevice, Device, Fleet, Host
from numasched.model._internal import MAX_AMOUNT, MEMORY_MB, PCPU, VCPU, DeviceKind, FrozenDict
from numasched.openstack._placement import names
from numasched.openstack._placement.providers import (
    Provider,
    ProviderInventory,
    capacity_of,
    held_of_nested,
    make_inventory,
    nested_providers,
    root_traits,
    totals_of,
)
from numasched.stores import Store

_ON_CELLS = (VCPU, PCPU, MEMORY_MB)
# Keeps a guest's cells apart: Placement limits one guest's total on a provider to max_unit.
_ONE_CELL_PER_GUEST = ProviderInventory(total=MAX_AMOUNT, reserved=0, allocation_ratio=1.0, max_unit=1)


def provider_trees(fleet_or_store: Store | Fleet | Source, conf: ConfigSource = None) -> tuple[Provider, ...]:
    """The root `Provider` of each host, with its cells and devices below it and what guests hold of them.

    * ``HOST:tree`` has the host's disk, other resources and traits, and the trait
      ``CUSTOM_NUMASCHED_TREE``. It has CPUs and memory only if the host has no cells.
    * ``HOST:cellN`` has the trait ``HW_NUMA_ROOT``, ``PCPU``, ``VCPU``, ``MEMORY_MB``, and a count of its
      devices of each class. Its memory is counted again by pool, as ``CUSTOM_MEMORY_MB_2048KB_PAGES``,
      ``..._SMALL_PAGES`` and ``..._LARGE_PAGES``. On a legacy host, pins count as ``CUSTOM_LEGACY_PCPU``,
      since they have separate room from floating vCPUs.
    * ``HOST:ADDRESS`` stands for all like devices of a cell, and is named after the first. It has
      ``PCI_DEVICE``, or the shares of each ``CUSTOM_FUNCTION_...``, or ``CUSTOM_SLOTS`` and the most that
      it holds of each ``CUSTOM_SLICE_...``. It has the devices' traits, and ``CUSTOM_DEVICE_...`` traits
      for their type, vendor, product, physnet and class.
    * ``HOST:tree/NAME`` is a nested provider.

    The CPUs and memory of a guest without cells are counted on no cell. An overfull provider is exported
    with a higher ratio, since Placement takes no usage past the capacity. Exported consumers have the type
    ``NUMASCHED_TREE`` and the owner as their project, so that no quota counts a guest twice.
    """
    conf = load_config(conf)
    source = fleet_or_store.export_fleet() if isinstance(fleet_or_store, Store) else fleet_or_store
    defaults = fit_config(conf).defaults
    return tuple([_tree_of(host, defaults) for host in load_fleet(source, conf=conf).hosts])


class _ProviderBuilder:
    """A mutable provider, for use while its tree is built."""

    def __init__(self, name: str, traits: frozenset[str] = frozenset()) -> None:
        self.name = name
        self.traits = traits
        self.inventories: dict[str, ProviderInventory] = {}
        self.min_free: dict[str, int] = {}  # by class; the inventory is enlarged to leave this much
        self.held: dict[str, Counter[str]] = defaultdict(Counter)
        self.children: list[_ProviderBuilder] = []

    def add(self, name: str, amount: int, reserved: int = 0) -> None:
        had = self.inventories.get(name) or make_inventory(0)
        self.inventories[name] = make_inventory(had.total + amount, had.reserved + reserved)

    def build(self) -> Provider:
        held = {instance: +amounts for instance, amounts in self.held.items() if +amounts}
        classes = [name for name, inventory in self.inventories.items() if inventory.total]
        classes += [name for amounts in held.values() for name in amounts]
        return Provider(
            name=self.name,
            inventories=FrozenDict({name: self._enlarged(name) for name in dict.fromkeys(classes)}),
            traits=self.traits,
            allocations=FrozenDict({instance: FrozenDict(amounts) for instance, amounts in held.items()}),
            children=tuple([child.build() for child in self.children]),
        )

    def _enlarged(self, name: str) -> ProviderInventory:
        """Placement takes no allocation past the capacity, so an overfull provider gets a higher ratio."""
        amounts = [held[name] for held in self.held.values()]
        inventory = self.inventories.get(name) or make_inventory(0)
        needed = sum(amounts) + self.min_free.get(name, 0)
        if capacity_of(inventory) < needed:
            total = max(inventory.total, inventory.reserved + 1)
            ratio = math.nextafter(needed / (total - inventory.reserved), math.inf)
            inventory = attrs.evolve(inventory, total=total, allocation_ratio=ratio)
        return attrs.evolve(inventory, max_unit=max([inventory.max_unit, *amounts]))


def _tree_of(host: Host, defaults: Overcommit) -> Provider:
    usage, label = usage_of(host, defaults), names.host_label(host.name)
    root = _ProviderBuilder(label + names.ROOT_SUFFIX, root_traits(host, usage.inventory, names.TREE_TRAIT))
    on_cells = _ON_CELLS if host.cells else ()
    root.inventories = {n: total for n, total in totals_of(usage.inventory).items() if n not in on_cells}
    for allocation in host.allocations:
        counts = names.amounts(allocation.resources)
        root.held[allocation.instance].update({n: counts[n] for n in counts if n not in on_cells})
    cells = {counts.layout.id: _cell(label, host, usage, counts) for counts in usage.cells}
    root.children += cells.values()
    _add_devices(label, host, usage, root, cells)
    _add_nested(host, root)
    if overlaps_in(host.allocations):
        _allow_overlaps(usage, root, cells)
    return root.build()


def _allow_overlaps(usage: Usage, root: _ProviderBuilder, cells: Mapping[int, _ProviderBuilder]) -> None:
    """Placement adds up allocations that overlap, so leave it the room that the fit sees beside them."""
    root.min_free.update({name: max(free(usage, Pool(name)), 0) for name in root.inventories})
    for counts in usage.cells:
        wanted = cells[counts.layout.id].min_free
        wanted[VCPU] = max(counts.floating_room, 0)
        wanted[MEMORY_MB] = max(wanted.get(MEMORY_MB, 0), counts.memory_room)


def _add_nested(host: Host, root: _ProviderBuilder) -> None:
    builders: dict[str, _ProviderBuilder] = {}

    def add(parent: _ProviderBuilder, providers: tuple[Provider, ...]) -> None:
        for provider in providers:
            builders[provider.name] = builder = _ProviderBuilder(provider.name, provider.traits)
            builder.inventories.update(provider.inventories)
            parent.children.append(builder)
            add(builder, provider.children)

    add(root, nested_providers(host, root.name))
    for allocation in host.allocations:
        for name, amounts in held_of_nested(host, allocation, root.name).items():
            if name in builders:  # the host may have lost the provider since
                builders[name].held[allocation.instance].update(amounts)


def _cell(label: str, host: Host, usage: Usage, counts: CellCounts) -> _ProviderBuilder:
    layout, overcommit = counts.layout, usage.inventory.overcommit
    # A legacy host counts pins and floating vCPUs separately on the same CPUs, so pins need their own class.
    pins = names.LEGACY_PCPU if host.legacy else PCPU
    cell = _ProviderBuilder(f"{label}:cell{layout.id}", frozenset({names.CELL}))
    cell.inventories = {
        pins: make_inventory(layout.dedicated.bit_count()),
        VCPU: make_inventory(layout.shared_cpus, ratio=overcommit.cpu_allocation_ratio),
        MEMORY_MB: make_inventory(layout.memory_mb, ratio=overcommit.ram_allocation_ratio),
        names.GUEST_CELL: _ONE_CELL_PER_GUEST,
    }
    cell.min_free[pins] = counts.free_cpus
    classes = [
        (names.page_class(pool.size_kb), names.SMALL_PAGES if pool.small else names.LARGE_PAGES)
        for pool in layout.pools
    ]
    for pool_classes, total, room in zip(classes, layout.pool_mb, counts.pool_room, strict=True):
        for name in pool_classes:
            cell.add(name, total)
        # A dedicated guest needs only its pool, however full the others are.
        for name in (*pool_classes, MEMORY_MB):
            cell.min_free[name] = max(cell.min_free.get(name, 0), room)
    for allocation in host.allocations:
        for part in allocation.cells:
            if part.host_cell == layout.id:
                held = cell.held[allocation.instance]
                held[pins] += len(part.pins) + len(part.reserved_cpus)
                held[VCPU] += max(len(part.vcpus) - len(part.pins), 0)
                pool = layout.pool_index.get(part.page_size_kb)
                for name in (MEMORY_MB, *(() if pool is None else classes[pool])):
                    held[name] += part.memory_mb
    return cell


def _add_devices(
    label: str, host: Host, usage: Usage, root: _ProviderBuilder, cells: Mapping[int, _ProviderBuilder]
) -> None:
    """Identical devices of a cell share a provider, since Placement lists every combination of providers."""
    holders: dict[str, list[tuple[str, AllocatedDevice]]] = defaultdict(list)
    for allocation in host.allocations:
        for entry in allocation.devices:
            holders[entry.address].append((allocation.instance, entry))
    providers: dict[object, _ProviderBuilder] = {}
    for index, device in enumerate(host.devices):
        kind = DeviceKind.of(device)
        parent = root if device.cell is None else cells.get(device.cell, root)
        traits = frozenset(_traits_of(kind))
        key = (
            device.address
            if device.functions or device.slices
            else (parent.name, kind.resource_class, traits)
        )
        if key not in providers:
            providers[key] = _ProviderBuilder(f"{label}:{device.address}", traits)
            parent.children.append(providers[key])
        if device.functions:
            _add_shares(providers[key], device, holders[device.address])
            continue
        if device.slices:
            empty = SliceState(usage.inventory.devices.geometries[index])
            _add_slices(providers[key], empty, holders[device.address])
            continue
        counters = [(providers[key], names.DEVICE)]
        if kind.resource_class and parent is not root:
            counters.append((parent, names.resource_class(kind.resource_class)))
        # A PF whose VF is in use, or the reverse, has no holder but is not free, so it counts as reserved.
        blocked = usage.blocked >> index & 1 and not holders[device.address]
        for provider, name in counters:
            provider.add(name, 1, reserved=int(blocked))
            provider.min_free[name] = provider.min_free.get(name, 0) + (usage.free_devices >> index & 1)
            for instance, _ in holders[device.address]:
                provider.held[instance][name] += 1


def _add_shares(
    provider: _ProviderBuilder, device: Device, holders: list[tuple[str, AllocatedDevice]]
) -> None:
    for name, shares in device.functions.items():
        provider.add(names.function_class(name), shares)
    for instance, entry in holders:
        if entry.function is not None:
            provider.held[instance][names.function_class(entry.function)] += 1


def _add_slices(
    provider: _ProviderBuilder, empty: SliceState, holders: list[tuple[str, AllocatedDevice]]
) -> None:
    """Placement cannot know where a slice may start, so each profile has its room on the empty device."""
    profiles = empty.geometry.profiles
    provider.add(names.SLOTS, empty.geometry.slots)
    for name, room in room_by_profile(empty).items():
        provider.add(names.slice_class(name), room)
    for instance, entry in holders:
        if entry.slice is not None and entry.slice in profiles:
            provider.held[instance].update(
                {names.slice_class(entry.slice): 1, names.SLOTS: profiles[entry.slice].size}
            )


def _traits_of(kind: DeviceKind) -> Iterator[str]:
    facts = {
        "type": kind.type,
        "vendor": kind.vendor_id,
        "product": kind.product_id,
        "physnet": kind.physnet,
        "class": kind.resource_class,
    }
    yield from (names.device_trait(fact, value) for fact, value in facts.items() if value)
    yield from names.traits(kind.traits)
