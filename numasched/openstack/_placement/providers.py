"""Resource providers as values, and the flat provider of a host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import attrs

from numasched.hardware._internal import Inventory, Overcommit, empty_usage, shared_holdings
from numasched.model import Allocation, Host, SharedProvider
from numasched.model._internal import (
    DISK_GB,
    EMPTY,
    MAX_AMOUNT,
    MEMORY_MB,
    STATUS_DISABLED,
    VCPU,
    FrozenDict,
    inventories_of,
    total_resources,
)
from numasched.openstack._placement import names


@attrs.frozen
class ProviderInventory:
    """How much of one resource class a `Provider` has, with Placement's field names."""

    total: int
    reserved: int
    allocation_ratio: float
    max_unit: int


@attrs.frozen
class Provider:
    """A resource provider with the ``children`` below it.

    ``inventories`` are keyed by resource class, and ``allocations`` by instance and then by resource class.
    """

    name: str
    inventories: Mapping[str, ProviderInventory] = EMPTY
    traits: frozenset[str] = frozenset()
    allocations: Mapping[str, Mapping[str, int]] = EMPTY
    children: tuple[Provider, ...] = ()


def flat_provider(host: Host, defaults: Overcommit) -> Provider:
    """A single provider with the total capacity of the host and its nested providers."""
    inventory = empty_usage(host, defaults).inventory
    return Provider(
        name=names.host_label(host.name),
        inventories=totals_of(inventory),
        traits=root_traits(host, inventory, names.FLAT_TRAIT),
    )


def shared_provider(provider: SharedProvider) -> Provider:
    inventories = {
        names.resource_class(name): attrs.evolve(
            make_inventory(own.total, own.reserved, own.allocation_ratio), max_unit=own.max_unit
        )
        for name, own in inventories_of(provider).items()
        if own.total
    }
    return Provider(
        name=names.shared_label(provider.name),
        inventories=FrozenDict(inventories),
        traits=names.traits(provider.traits),
    )


def held_on_host(host: Host, allocation: Allocation) -> dict[str, int]:
    """What the allocation holds of the host and its nested providers together, under Placement's names."""
    held = total_resources(allocation)
    for entry in shared_holdings(host, allocation):
        held.subtract(entry.resources)
    return names.amounts(held)


def totals_of(inventory: Inventory) -> Mapping[str, ProviderInventory]:
    overcommit = inventory.overcommit
    terms = {
        VCPU: (overcommit.reserved_host_cpus, overcommit.cpu_allocation_ratio),
        MEMORY_MB: (overcommit.reserved_host_memory_mb, overcommit.ram_allocation_ratio),
        DISK_GB: (-(-overcommit.reserved_host_disk_mb // 1024), overcommit.disk_allocation_ratio),
    }
    found = {}
    for name, total in inventory.totals.items():
        reserved, ratio = terms.get(name, (0, 1.0))
        found[names.resource_class(name)] = make_inventory(total, reserved, ratio)
    nested: Counter[str] = Counter()
    for node in inventory.providers.nested.values():
        nested.update({name: own.capacity for name, own in node.inventories.items()})
    for name, size in (+nested).items():
        found[names.resource_class(name)] = make_inventory(size + inventory.capacity.get(name, 0))
    if not (inventory.tracks_disk or DISK_GB in nested):  # such a host accepts any amount of disk
        found[DISK_GB] = make_inventory(MAX_AMOUNT)
    return FrozenDict(found)


def make_inventory(total: int, reserved: int = 0, ratio: float = 1.0) -> ProviderInventory:
    total = min(total, MAX_AMOUNT)
    return ProviderInventory(
        total=total, reserved=min(reserved, total), allocation_ratio=float(ratio), max_unit=total
    )


def capacity_of(inventory: ProviderInventory) -> int:
    return int((inventory.total - inventory.reserved) * inventory.allocation_ratio)


def root_traits(host: Host, inventory: Inventory, kind: str) -> frozenset[str]:
    return names.traits([*inventory.traits, kind, *([] if host.enabled else [STATUS_DISABLED])])
