"""Reads each compute node's providers and consumers from Placement's database, and the sharing providers."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

import attrs

from numasched.model._internal import HOST_ONLY_CLASSES, STATUS_DISABLED
from numasched.openstack._nova_import.database import NovaDatabase, Row

_PCI_DEVICE = "COMPUTE_MANAGED_PCI_DEVICE"
SHARES_VIA_AGGREGATE = "MISC_SHARES_VIA_AGGREGATE"


class DeviceProvider(NamedTuple):
    resource_class: str
    traits: frozenset[str]
    withheld: bool  # all of it is reserved, as a one-time-use device is until it is cleaned


@attrs.define(eq=False)
class ProviderRows:
    """A nested or a sharing provider. ``parent`` is None for a child of the root."""

    uuid: str
    name: str
    parent: str | None
    traits: set[str]
    inventories: dict[str, Row] = attrs.Factory(dict)
    consumers: dict[str, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))


@attrs.define
class ProviderTree:
    """A compute node's whole tree. ``devices`` are by the address of a device or of its parent.

    The inventories, traits and consumers are the root's own.
    """

    inventories: dict[str, Row] = attrs.Factory(dict)
    traits: set[str] = attrs.Factory(set)
    consumers: dict[str, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))
    devices: dict[str, DeviceProvider] = attrs.Factory(dict)
    nested: list[ProviderRows] = attrs.Factory(list)  # PCI devices aside
    shared: list[ProviderRows] = attrs.Factory(list)


def capacity_of(inventory: Row) -> int:
    return max(int((inventory.total - inventory.reserved) * inventory.allocation_ratio), 0)


def read_providers(placement: NovaDatabase) -> dict[str, ProviderTree]:
    """The provider trees, by their root's UUID, which is also the compute node's."""
    columns = "id uuid name root_provider_id parent_provider_id"
    rows = {row.id: row for row in placement.rows("resource_providers", columns)}
    roots = {key: ProviderTree() for key, row in rows.items() if row.root_provider_id in (None, key)}
    tree_of = {
        key: roots[root] for key, row in rows.items() if (root := row.root_provider_id or key) in roots
    }
    classes = {row.id: row.name for row in placement.rows("resource_classes", "id name")}
    traits = _traits(placement)
    others = {
        key: ProviderRows(rows[key].uuid, rows[key].name, None, traits[key])
        for key in tree_of
        if SHARES_VIA_AGGREGATE in traits[key] or not (key in roots or _PCI_DEVICE in traits[key])
    }
    for key, tree in roots.items():
        tree.traits = traits[key] - {STATUS_DISABLED}  # the host's own `enabled` says that
    _link(placement, rows, tree_of, others)

    columns = (
        "resource_provider_id resource_class_id total reserved allocation_ratio min_unit max_unit step_size"
    )
    for row in placement.rows("inventories", columns):
        key, name = row.resource_provider_id, classes.get(row.resource_class_id)
        if key not in tree_of or name is None:
            continue
        if key in others and name not in HOST_ONLY_CLASSES:
            others[key].inventories[name] = row
        elif key in roots:
            roots[key].inventories[name] = row
        elif _PCI_DEVICE in traits[key]:
            address = rows[key].name.rpartition("_")[2].lower()
            own = frozenset(traits[key] - {_PCI_DEVICE, "OWNER_NOVA"})
            tree_of[key].devices[address] = DeviceProvider(name, own, not capacity_of(row))

    for row in placement.rows("allocations", "resource_provider_id consumer_id resource_class_id used"):
        key, name = row.resource_provider_id, classes.get(row.resource_class_id)
        if key in tree_of and name and _PCI_DEVICE not in traits[key]:
            holder = others[key] if key in others and name not in HOST_ONLY_CLASSES else tree_of[key]
            holder.consumers[row.consumer_id][name] += row.used
    return {rows[key].uuid: tree for key, tree in roots.items()}


def _link(
    placement: NovaDatabase,
    rows: dict[int, Row],
    tree_of: dict[int, ProviderTree],
    others: dict[int, ProviderRows],
) -> None:
    """Give each tree its nested providers, and the sharing ones that share an aggregate with it."""
    sharing = {key for key, provider in others.items() if SHARES_VIA_AGGREGATE in provider.traits}
    for key, provider in others.items():
        parent = rows[key].parent_provider_id
        if key not in sharing:
            provider.parent = others[parent].name if parent in others and parent not in sharing else None
            tree_of[key].nested.append(provider)
        elif parent is not None:
            tree_of[key].shared.append(provider)
    members: dict[int, set[int]] = defaultdict(set)
    for row in (
        placement.rows("resource_provider_aggregates", "resource_provider_id aggregate_id") if sharing else ()
    ):
        members[row.aggregate_id].add(row.resource_provider_id)
    for keys in members.values():
        for shared in sorted(keys & sharing):
            for key in keys & tree_of.keys():
                if others[shared] not in tree_of[key].shared:
                    tree_of[key].shared.append(others[shared])


def _traits(placement: NovaDatabase) -> dict[int, set[str]]:
    names = {row.id: row.name for row in placement.rows("traits", "id name")}
    traits: dict[int, set[str]] = defaultdict(set)
    for row in placement.rows("resource_provider_traits", "resource_provider_id trait_id"):
        if row.trait_id in names:
            traits[row.resource_provider_id].add(names[row.trait_id])
    return traits
