"""Resource providers as values, and the flat provider of a host."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.hardware._internal import Inventory, Overcommit, empty_usage
from numasched.model import Host
from numasched.model._internal import DISK_GB, EMPTY, MAX_AMOUNT, MEMORY_MB, STATUS_DISABLED, VCPU, FrozenDict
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
    """A single provider with the host's total capacity."""
    inventory = empty_usage(host, defaults).inventory
    return Provider(
        name=names.host_label(host.name),
        inventories=totals_of(inventory),
        traits=root_traits(host, inventory, names.FLAT_TRAIT),
    )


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
    if not inventory.tracks_disk:  # such a host accepts any amount of disk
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
