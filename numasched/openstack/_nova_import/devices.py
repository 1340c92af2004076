"""Reads a node's PCI devices. Their rows lack tags, which come from pools, specs and requests instead."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from numasched.formats._importers._internal import DeviceSpec, pool_tags, spec_for
from numasched.model import Device, DeviceType
from numasched.model._internal import ONE_TIME_USE, FrozenDict
from numasched.openstack._nova_import.columns import Document, ImportWarnings, data_of, parsed
from numasched.openstack._nova_import.compute_nodes import ComputeNode
from numasched.openstack._nova_import.database import Row
from numasched.openstack._nova_import.placement_database import ProviderTree

HELD = ("claimed", "allocated")

_GONE = ("removed", "deleted")
_PHYSNET = "physical_network"
_TAGS_IN_ROWS = ("live_migratable", "managed")
_UNTAGGED = "some SR-IOV devices are in no pool of free devices and so have no tags; give their device_spec"


def devices_of(
    node: ComputeNode,
    specs: Sequence[DeviceSpec],
    pci_requests: Mapping[str, Document],
    provider: ProviderTree | None,
    notes: ImportWarnings,
) -> list[Device]:
    """The node's devices. ``pci_requests`` has its guests' requests, by id."""
    pools = [data_of(pool) for pool in data_of(parsed(node.row.pci_stats, "pci_stats")).get("objects", ())]
    found, untagged = [], set()
    for row in sorted(node.devices, key=lambda row: (row.status != "available", row.address)):
        reported = provider and provider.devices.get(row.parent_addr or row.address)
        if row.status in _GONE or (reported and reported.withheld and row.status not in HELD):
            continue
        device = _untagged(row)
        extra = parsed(row.extra_info, "pci_devices.extra_info") or {}
        spec = spec_for(device, specs, {extra.get("parent_ifname", ""): row.parent_addr})
        device = spec.applied_to(device) if spec else device
        pool = _pool_of(row, device, pools)
        if pool is not None:
            device = attrs.evolve(device, tags=pool_tags(pool["tags"]))
        elif spec is None:
            asked = (pci_requests.get(row.request_id, {}).get("spec") or [{}])[0]
            known = {tag: asked.get(tag) for tag in (_PHYSNET, "remote_managed", "trusted")}
            known |= {tag: extra.get(tag) for tag in _TAGS_IN_ROWS}
            device = attrs.evolve(device, tags=pool_tags(known))
            if device.type is not DeviceType.PCI and _PHYSNET not in device.tags:
                untagged.add(device.address)
        if reported:
            device = attrs.evolve(device, resource_class=reported.resource_class, traits=reported.traits)
            if ONE_TIME_USE in reported.traits:
                device = attrs.evolve(device, tags={**device.tags, "one_time_use": "true"})
        found.append(device)
    return sorted(_with_physnets(found, untagged, node, notes), key=lambda device: device.address)


def _untagged(row: Row) -> Device:
    cell = row.numa_node if row.numa_node is not None and row.numa_node >= 0 else None
    return Device(
        address=row.address,
        vendor_id=row.vendor_id.lower(),
        product_id=row.product_id.lower(),
        type=DeviceType(row.dev_type),
        cell=cell,
        parent=row.parent_addr or None,
    )


def _pool_of(row: Row, device: Device, pools: list[Document]) -> Document | None:
    """The pool of the device, or of identical ones. A free device is subtracted from the pool's count."""
    place = row.parent_addr or row.address
    kind = (row.vendor_id, row.product_id, row.numa_node, row.dev_type)
    matching = [
        pool
        for pool in pools
        if (pool["vendor_id"], pool["product_id"], pool.get("numa_node"), pool["tags"].get("dev_type"))
        == kind
        and pool["tags"].get("address", place) == place  # older releases have no address tag
    ]
    if len(matching) > 1:
        # The pools differ in their tags alone. Only a device spec tells which is which.
        matching = [
            pool for pool in matching if device.tags and pool_tags(pool["tags"]) == device.tags
        ] or matching
        if row.status != "available" and len(matching) > 1:
            return None
    pool = next((pool for pool in matching if pool["count"] > 0), matching[0] if matching else None)
    if pool is not None and row.status == "available":
        pool["count"] -= 1
    return pool


def _with_physnets(
    devices: list[Device], untagged: set[str], node: ComputeNode, notes: ImportWarnings
) -> list[Device]:
    """A PF and its VFs are one physical port, so the physnet of one is that of the others."""
    physnets: dict[str, set[str]] = {}
    for device in devices if untagged else ():
        if _PHYSNET in device.tags:
            physnets.setdefault(device.parent or device.address, set()).add(device.tags[_PHYSNET])
    completed = []
    for device in devices:
        if device.address in untagged:
            known = physnets.get(device.parent or device.address, set())
            if len(known) == 1:
                device = attrs.evolve(device, tags=FrozenDict({**device.tags, _PHYSNET: min(known)}))
            else:
                notes.add(_UNTAGGED, node.row.host)
        completed.append(device)
    return completed
