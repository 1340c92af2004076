"""Turns Placement's nested and sharing providers, and the claims on them, into documents."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from numasched.formats._importers._internal import EnabledType, type_at
from numasched.formats._internal import read_shared_provider
from numasched.hardware._internal import SharedPools
from numasched.model import Host, SharedProvider
from numasched.model._internal import MAX_AMOUNT
from numasched.openstack._nova_import.columns import Document, ImportWarnings, data_of, parsed
from numasched.openstack._nova_import.compute_nodes import ComputeNode
from numasched.openstack._nova_import.instances import InstanceClaim
from numasched.openstack._nova_import.placement_database import (
    SHARES_VIA_AGGREGATE,
    ProviderRows,
    ProviderTree,
)
from numasched.specs._internal import custom_name

# Nova names the provider of a vGPU after its node device.
_NODE_DEVICE = re.compile(r".*_pci_([0-9a-f]{4,8})_([0-9a-f]{2})_([0-9a-f]{2})_([0-7])")
_SR_IOV = ("CUSTOM_VNIC_TYPE_DIRECT", "CUSTOM_VNIC_TYPE_MACVTAP", "CUSTOM_VNIC_TYPE_DIRECT_PHYSICAL")
_TUNNELS = "CUSTOM_NETWORK_TUNNEL_PROVIDER"
_UNKNOWN_PF = "the PF of a bandwidth provider is not known, so its ports may get any VF; give it a device"
_UNKNOWN_TYPE = (
    "the mdev_type of a GPU is unknown, so a live migration may change it; give [devices] enabled_mdev_types"
)
_EVEN_SPLIT = "ports share a provider, and Placement has only their sum, which is split evenly among them"


def _resources(provider: ProviderRows, held_elsewhere: Mapping[str, int]) -> Document:
    """The provider's inventories. One with Placement's defaults is just its total."""
    found: Document = {}
    for name, row in provider.inventories.items():
        ratio = round(row.allocation_ratio, 5)  # MySQL's floats are inexact
        reserved = min(row.reserved - int(-held_elsewhere.get(name, 0) // ratio), row.total)
        limit = MAX_AMOUNT if row.max_unit >= row.total * max(ratio, 1) else row.max_unit
        terms = {
            "reserved": (reserved, 0),
            "allocation_ratio": (ratio, 1),
            "min_unit": (row.min_unit, 1),
            "max_unit": (limit, MAX_AMOUNT),
            "step_size": (row.step_size, 1),
        }
        stated = {key: value for key, (value, default) in terms.items() if value != default}
        found[name] = {"total": row.total, **stated} if stated else row.total
    return found


def nested_providers(
    tree: ProviderTree,
    node: ComputeNode,
    cells: Sequence[Document],
    mdev_types: Sequence[EnabledType],
    notes: ImportWarnings,
) -> Iterator[Document]:
    """Yield the node's nested providers. Their names tell their devices, and those their cells."""
    pfs = _pfs_by_interface(node) if tree.nested else {}
    for provider in tree.nested:
        parts = _NODE_DEVICE.fullmatch(provider.name)
        # Neutron names the provider of a PF's bandwidth host:agent:interface.
        address = (
            "{}:{}:{}.{}".format(*parts.groups()) if parts else pfs.get(provider.name.rpartition(":")[2])
        )
        if address is None and not provider.traits.isdisjoint(_SR_IOV):
            notes.add(_UNKNOWN_PF, provider.name)
        enabled = type_at(address, mdev_types) if parts and address else None
        mdev_type = enabled.name if enabled and enabled.resource_class in provider.inventories else None
        if parts and mdev_type is None:
            notes.add(_UNKNOWN_TYPE, provider.name)
        near = {
            row.numa_node for row in node.devices if address and address in (row.address, row.parent_addr)
        }
        yield {
            "name": provider.name,
            "parent": provider.parent,
            "resources": _resources(provider, {}),
            "traits": sorted(provider.traits),
            "device": address,
            "mdev_type": mdev_type,
            "cell": next((cell["id"] for cell in cells if cell["id"] in near), None),
        }


def _pfs_by_interface(node: ComputeNode) -> dict[str, str]:
    pools = [data_of(pool) for pool in data_of(parsed(node.row.pci_stats, "pci_stats")).get("objects", ())]
    pairs = [(pool["tags"].get("parent_ifname"), pool["tags"].get("address")) for pool in pools]
    for row in node.devices:
        extra = parsed(row.extra_info, "pci_devices.extra_info") or {}
        pairs.append((extra.get("parent_ifname"), row.parent_addr))
    return {interface: address for interface, address in pairs if interface and address}


def held_providers(tree: ProviderTree, consumer: str) -> list[tuple[ProviderRows, Counter[str]]]:
    """The providers other than the root of which a consumer holds something."""
    return [
        (provider, provider.consumers[consumer])
        for provider in (*tree.nested, *tree.shared)
        if consumer in provider.consumers
    ]


def provider_claims(
    held: Iterable[tuple[ProviderRows, Counter[str]]], claim: InstanceClaim, notes: ImportWarnings
) -> tuple[list[Document], dict[str, Document]]:
    """Return an allocation's ``providers``, and by port the ``resource_request`` that they imply.

    Nova does not store a port's request. Its binding names the providers, and Placement has the amounts.
    """
    entries: list[Document] = []
    groups: dict[str, list[Document]] = {}
    for provider, amounts in held:
        ports = [port for port in claim.ports if provider.uuid in claim.port_providers.get(port["id"], ())]
        if not ports:
            entries.append({"name": provider.name, "resources": dict(amounts)})
        elif len(ports) > 1:
            notes.add(_EVEN_SPLIT, claim.row.uuid)
        for number, port in enumerate(ports):
            shares = {name: (amount + number) // len(ports) for name, amount in amounts.items()}
            if share := {name: amount for name, amount in shares.items() if amount}:
                entries.append({"name": provider.name, "resources": share, "requester": port["id"]})
                group = {"id": provider.uuid, "resources": share, "required": _traits_for(port, provider)}
                groups.setdefault(port["id"], []).append(group)
    requests = {
        port: {"request_groups": own, "same_subtree": [group["id"] for group in own]}
        for port, own in groups.items()
    }
    return entries, requests


def _traits_for(port: Document, provider: ProviderRows) -> list[str]:
    network = custom_name(f"PHYSNET_{port['physnet']}") if port["physnet"] else _TUNNELS
    return sorted(provider.traits & {network, custom_name(f"VNIC_TYPE_{port['vnic_type']}")})


def shared_providers(trees: Mapping[str, ProviderTree], hosts: Sequence[Host]) -> tuple[SharedProvider, ...]:
    """The providers that these hosts share. What consumers outside the fleet hold counts as reserved."""
    members: dict[ProviderRows, list[str]] = {}
    for host in hosts:
        tree = trees.get(host.metadata["uuid"])
        for provider in tree.shared if tree else ():
            members.setdefault(provider, []).append(host.name)
    ours = SharedPools(tuple([SharedProvider(provider.name) for provider in members]), hosts).used
    return tuple(
        read_shared_provider(
            {
                "name": provider.name,
                "resources": _resources(
                    provider, sum(provider.consumers.values(), Counter[str]()) - ours[provider.name]
                ),
                "traits": sorted(provider.traits - {SHARES_VIA_AGGREGATE}),
                "hosts": names,
            }
        )
        for provider, names in members.items()
    )
