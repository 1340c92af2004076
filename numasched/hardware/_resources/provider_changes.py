"""What a change to a host's providers means for the guests that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from numasched.hardware._resources.base import Pool
from numasched.hardware._resources.providers import (
    PROVIDED,
    HostProviders,
    former_providers,
)
from numasched.model import (
    AllocatedProvider,
    Allocation,
    Guest,
    NestedProvider,
)

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory

# Traits that start so describe a compute node, and never a pool that several of them share.
_HOST_TRAITS = ("COMPUTE_", "HW_CPU_", "HW_ARCH_")


def lost_traits(inventory: Inventory, allocation: Allocation, guest: Guest) -> frozenset[str]:
    """Return the required traits that neither the host nor any of the allocation's providers has."""
    tree, lost = inventory.providers, guest.required_traits - inventory.traits
    known = {node.name: node for node in tree.nodes} if allocation.providers else {}
    for entry in allocation.providers:
        lost -= known[entry.name].traits if entry.name in known else _may_be_shared(allocation, entry, guest)
    return lost if all(group.resources for group in guest.groups[1:]) else lost - tree.traits


def _may_be_shared(allocation: Allocation, entry: AllocatedProvider, guest: Guest) -> set[str]:
    """Return the required traits that this shared provider may supply. One host does not know its traits."""
    traits = set(guest.groups[0].required_traits if guest.groups else guest.required_traits)
    for group in guest.groups[1:]:
        if not group.resources.keys().isdisjoint(entry.resources):
            traits |= group.required_traits
    traits.difference_update(*[old.traits for old in former_providers(allocation).values()])
    return {trait for trait in traits if not trait.startswith(_HOST_TRAITS)}


def displaced(allocation: Allocation, providers: Iterable[NestedProvider]) -> list[NestedProvider]:
    """Return the allocation's former providers that are gone, or whose name is now another device's."""
    addresses = {provider.name: provider.device for provider in providers}
    return [old for old in former_providers(allocation).values() if _is_displaced(old, addresses)]


def _is_displaced(old: NestedProvider, addresses: Mapping[str, str | None]) -> bool:
    return old.name not in addresses or len({old.device, addresses[old.name]} - {None}) > 1


def withheld_amounts(tree: HostProviders, allocation: Allocation) -> Iterator[tuple[Pool, int]]:
    """Yield what a guest may still use of providers that have taken the place of its own.

    That is one on the same device. Without such a one, it may be any of the ``withheld_providers``.
    """
    former = former_providers(allocation)
    if not former or allocation.former_hardware is None:
        return
    addresses = {name: node.address for name, node in tree.nested.items()}
    for entry in allocation.providers:
        if (old := former.get(entry.name)) and _is_displaced(old, addresses):
            for name, amount in entry.resources.items():
                alike = [n for n in tree.nested.values() if name in n.inventories and n.name != entry.name]
                heirs = [node for node in alike if old.device and node.address == old.device] or [
                    node for node in alike if node.name in allocation.former_hardware.withheld_providers
                ]
                yield from [(Pool(PROVIDED, node.name, name), amount) for node in heirs]
