"""Resource providers as values, and the flat provider of a host."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.hardware._internal import Inventory, Overcommit, empty_usage
from numasched.model import Allocation, Host
from numasched.model._internal import DISK_GB, EMPTY, MAX_AMOUNT, MEMORY_MB, VCPU, FrozenDict
from numasched.openstack._placement import names as _names


@attrs.frozen
class ProviderInventory:
    """How much of one resource class a `Provider` has, in Placement's words."""

    total: int
    reserved: int
    allocation_ratio: float
    max_unit: int


@attrs.frozen
class Provider:
    """A resource provider with the ``children`` below it.

    ``inventories`` go by resource class, and ``allocations`` by instance and then by resource class.
    """

    name: str
    inventories: Mapping[str, ProviderInventory] = EMPTY
    traits: frozenset[str] = frozenset()
    allocations: Mapping[str, Mapping[str, int]] = EMPTY
    children: tuple[Provider, ...] = ()


def flat_provider(host: Host, defaults: Overcommit) -> Provider:
    """The provider that has just the room that the fit gives the host as a whole."""
    inventory = empty_usage(host, defaults).inventory
    return Provider(
        _names.host_label(host.name), totals_of(inventory), root_traits(host, inventory, _names.FLAT_TRAIT)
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
        found[_names.resource_class(name)] = stock(total, reserved, ratio)
    if not inventory.tracks_disk:  # such a host takes any disk
        found[DISK_GB] = stock(MAX_AMOUNT)
    return FrozenDict(found)


def stock(total: int, reserved: int = 0, ratio: float = 1.0) -> ProviderInventory:
    total = min(total, MAX_AMOUNT)
    return ProviderInventory(total, min(reserved, total), float(ratio), max_unit=total)


def capacity_of(inventory: ProviderInventory) -> int:
    return int((inventory.total - inventory.reserved) * inventory.allocation_ratio)


def root_traits(host: Host, inventory: Inventory, kind: str) -> frozenset[str]:
    return _names.traits([*inventory.traits, kind, *([] if host.enabled else [_names.DISABLED])])


def counts_of(allocation: Allocation) -> dict[str, int]:
    return spelt(allocation.resources)


def spelt(amounts: Mapping[str, int]) -> dict[str, int]:
    """The amounts as Placement takes them, which is without zeros."""
    return {_names.resource_class(name): amount for name, amount in amounts.items() if amount}
