"""Reads each compute node's providers and consumers from Placement's database."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import attrs

from numasched.model._internal import STATUS_DISABLED
from numasched.openstack._nova_import.database import NovaDatabase, Row

_PCI_DEVICE = "COMPUTE_MANAGED_PCI_DEVICE"


class DeviceProvider(NamedTuple):
    resource_class: str
    traits: frozenset[str]
    withheld: bool  # all of it is reserved, as a one-time-use device is until it is cleaned


@attrs.define
class ProviderTree:
    """A compute node's whole tree. ``devices`` are by the address of a device or of its parent."""

    inventories: dict[str, Row] = attrs.Factory(dict)  # the root's own
    of_children: Counter[str] = attrs.Factory(Counter)  # the capacity of its children, PCI devices aside
    traits: set[str] = attrs.Factory(set)
    devices: dict[str, DeviceProvider] = attrs.Factory(dict)
    consumers: dict[str, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))


def capacity_of(inventory: Row) -> int:
    return max(int((inventory.total - inventory.reserved) * inventory.allocation_ratio), 0)


def read_providers(placement: NovaDatabase) -> dict[str, ProviderTree]:
    """The provider trees, by their root's UUID, which is also the compute node's."""
    rows = {row.id: row for row in placement.rows("resource_providers", "id uuid name root_provider_id")}
    roots = {key: ProviderTree() for key, row in rows.items() if row.root_provider_id in (None, key)}
    tree_of = {
        key: roots[root] for key, row in rows.items() if (root := row.root_provider_id or key) in roots
    }
    classes = {row.id: row.name for row in placement.rows("resource_classes", "id name")}
    traits = _traits(placement)
    for key, tree in tree_of.items():
        if _PCI_DEVICE not in traits[key]:
            tree.traits |= traits[key] - {STATUS_DISABLED}  # the host's own `enabled` says that

    columns = "resource_provider_id resource_class_id total reserved allocation_ratio"
    for row in placement.rows("inventories", columns):
        key, name = row.resource_provider_id, classes.get(row.resource_class_id)
        if key not in tree_of or name is None:
            continue
        if key in roots:
            roots[key].inventories[name] = row
        elif _PCI_DEVICE in traits[key]:
            address = rows[key].name.rpartition("_")[2].lower()
            own = frozenset(traits[key] - {_PCI_DEVICE, "OWNER_NOVA"})
            tree_of[key].devices[address] = DeviceProvider(name, own, not capacity_of(row))
        else:
            tree_of[key].of_children[name] += capacity_of(row)

    for row in placement.rows("allocations", "resource_provider_id consumer_id resource_class_id used"):
        key, name = row.resource_provider_id, classes.get(row.resource_class_id)
        if key in tree_of and name and _PCI_DEVICE not in traits[key]:
            tree_of[key].consumers[row.consumer_id][name] += row.used
    return {rows[key].uuid: tree for key, tree in roots.items()}


def _traits(placement: NovaDatabase) -> dict[int, set[str]]:
    names = {row.id: row.name for row in placement.rows("traits", "id name")}
    traits: dict[int, set[str]] = defaultdict(set)
    for row in placement.rows("resource_provider_traits", "resource_provider_id trait_id"):
        if row.trait_id in names:
            traits[row.resource_provider_id].add(names[row.trait_id])
    return traits
