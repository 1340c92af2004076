"""Resource providers as values, and the flat provider of a host."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import attrs

from numasched.hardware._internal import Inventory, Overcommit, empty_usage, shared_holdings
from numasched.model import Allocation, Host, NestedProvider, SharedProvider
from numasched.model._internal import (
    DISK_GB,
    EMPTY,
    MAX_AMOUNT,
    MEMORY_MB,
    STATUS_DISABLED,
    VCPU,
    FrozenDict,
    inventories_of,
)
from numasched.openstack._placement import names


@attrs.frozen
class ProviderInventory:
    """How much of one resource class a `Provider` has, with Placement's field names."""

    total: int
    reserved: int
    allocation_ratio: float
    max_unit: int
    min_unit: int = attrs.field(default=1, kw_only=True)
    step_size: int = attrs.field(default=1, kw_only=True)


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
    """One provider for the whole host, whatever its cells, with the host's nested providers below it."""
    inventory, label = empty_usage(host, defaults).inventory, names.host_label(host.name)
    return Provider(
        name=label,
        inventories=totals_of(inventory),
        traits=root_traits(host, inventory, names.FLAT_TRAIT),
        children=nested_providers(host, label),
    )


def nested_providers(host: Host, root: str) -> tuple[Provider, ...]:
    """The host's topmost nested providers, each with its own children. They are named after ``root``."""
    children: dict[str | None, list[NestedProvider]] = defaultdict(list)
    for provider in host.providers:
        children[provider.parent].append(provider)

    def build(provider: NestedProvider) -> Provider:
        return Provider(
            name=names.nested_label(root, provider.name),
            inventories=_inventories(provider),
            traits=names.traits(provider.traits),
            children=tuple(map(build, children[provider.name])),
        )

    return tuple(map(build, children[None]))


def shared_provider(provider: SharedProvider) -> Provider:
    return Provider(
        name=names.shared_label(provider.name),
        inventories=_inventories(provider),
        traits=names.traits(provider.traits),
    )


def _inventories(provider: NestedProvider | SharedProvider) -> Mapping[str, ProviderInventory]:
    return FrozenDict(
        {
            names.resource_class(name): attrs.evolve(
                make_inventory(own.total, own.reserved, own.allocation_ratio),
                min_unit=own.min_unit,
                max_unit=own.max_unit,
                step_size=own.step_size,
            )
            for name, own in inventories_of(provider).items()
            if own.total
        }
    )


def walk(provider: Provider, parent: Provider | None = None) -> Iterator[tuple[Provider, Provider | None]]:
    """Yield each provider of a tree with its parent, parents first."""
    yield provider, parent
    for child in provider.children:
        yield from walk(child, provider)


def held_of_nested(host: Host, allocation: Allocation, root: str) -> dict[str, Counter[str]]:
    """What the allocation holds of each nested provider, under Placement's names."""
    shared = shared_holdings(host, allocation)
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in allocation.providers:
        if entry not in shared:
            held[names.nested_label(root, entry.name)].update(names.amounts(entry.resources))
    return held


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
    # Such a host accepts any amount of disk.
    if not (inventory.tracks_disk or DISK_GB in inventory.providers.classes):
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
