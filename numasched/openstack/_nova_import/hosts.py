"""Builds a host from a compute node and its instances. Damaged data never makes a host look emptier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

import attrs

from numasched.errors import InvalidFleet
from numasched.formats import dump
from numasched.formats._importers._internal import DeviceSpec, EnabledType
from numasched.formats._internal import Reader, check_allocation
from numasched.model import Allocation, Host
from numasched.model._internal import cpu_of, with_allocations
from numasched.openstack._nova_import.allocations import (
    PlacementClaim,
    allocation_of,
    devices_held_by,
    totals_of,
    unaccounted,
)
from numasched.openstack._nova_import.api_database import ApiData
from numasched.openstack._nova_import.columns import DAMAGE_ERRORS, Document, ImportWarnings, data_of, parsed
from numasched.openstack._nova_import.compute_nodes import ComputeNode
from numasched.openstack._nova_import.devices import devices_of
from numasched.openstack._nova_import.instances import InstanceClaim
from numasched.openstack._nova_import.inventory import inventory_of, limited_classes
from numasched.openstack._nova_import.placement_database import ProviderTree
from numasched.openstack._nova_import.providers import held_providers, nested_providers, provider_claims

_INCONSISTENT = "an instance that contradicts its host, or is damaged, is imported with its totals only"
_UNACCOUNTED = "CPUs, pages or devices are in use that no instance holds; see the allocation unaccounted-HOST"
_FILE_BACKED = "Nova counts more memory than the cells have, as with file-backed memory; the cells' is used"
_STRAY = "Placement has claims that no instance on the host holds; see the allocations placement-UUID"
_UNITS = "a host's own resources have no min_unit, max_unit or step_size here, so Placement's are left out"
#: Nova's total always differs a little from the sum of the cells' memory.
_MEMORY_TOLERANCE = 1.05


def _named_model(claim: InstanceClaim) -> tuple[str, ...]:
    return (str(claim.cpu["model"]),) if claim.cpu.get("mode") == "custom" and claim.cpu.get("model") else ()


def _common_cpu_models(claims: Sequence[InstanceClaim]) -> Document:
    """Infer a host's CPU models from its guests', if all have one. No database has the option itself."""
    models = Counter(_named_model(claim) for claim in claims if claim.cpu)
    if not models or () in models:
        return {}
    return {"cpu_mode": "custom", "cpu_models": [model for (model,), _ in models.most_common()]}


def _with_started_cpu(allocation: Allocation, host: Host, claim: InstanceClaim) -> Allocation:
    """Record the CPU model that Nova started the guest with, if it is not the one that the host gives."""
    if claim.cpu.get("mode") is None:
        return allocation
    usual, models = cpu_of(allocation, host), _named_model(claim)
    if [model.lower() for model in usual.models] == [model.lower() for model in models]:
        return allocation
    return attrs.evolve(allocation, started_cpu=attrs.evolve(usual, models=models))


@attrs.frozen
class HostBuilder:
    api_data: ApiData
    providers: Mapping[str, ProviderTree] | None
    specs: Sequence[DeviceSpec]
    notes: ImportWarnings
    #: The UUIDs of the instances and migrations whose resize is being reverted.
    reverting: Container[str]
    #: The name of the cell of each database, where it is known.
    cell_names: Mapping[str, str]
    #: The ``cpu_mode`` and ``cpu_models`` that the configuration gives.
    guest_cpu: Document
    mdev_types: Sequence[EnabledType]
    _reader: Reader = attrs.Factory(Reader)
    _strays: set[str] = attrs.Factory(set)

    def build(self, name: str, node: ComputeNode, claims: Sequence[InstanceClaim]) -> Host | None:
        provider = None if self.providers is None else self.providers.get(node.row.uuid)
        if self.providers is not None and provider is None:
            self.notes.add("Placement has no provider for a host, so Nova never chooses it", name)
        for resource in limited_classes(provider) if provider else ():
            self.notes.add(_UNITS, f"{resource} of {name}")
        try:
            cells = [
                data_of(cell)
                for cell in data_of(parsed(node.row.numa_topology, "numa_topology")).get("cells", ())
            ]
            requests = {key: request for claim in claims for key, request in claim.pci_requests.items()}
            devices = devices_of(node, self.specs, requests, provider, self.notes)
            in_disabled_cell = node.row.host in self.api_data.hosts_in_disabled_cells
            reason = node.disabled_reason or ("its cell is disabled" if in_disabled_cell else None)
            known = {"disabled_reason": reason, "nova_cell": self.cell_names.get(node.database)}
            empty = self._reader.read_host(
                {
                    "name": name,
                    "enabled": node.enabled and not in_disabled_cell,
                    "up": node.up,
                    "devices": [dump(device) for device in devices],
                    "providers": list(nested_providers(provider, node, cells, self.mdev_types, self.notes))
                    if provider
                    else [],
                    "metadata": {"uuid": node.row.uuid, "hypervisor_hostname": node.row.hypervisor_hostname}
                    | {key: value for key, value in known.items() if value},
                    **(self.guest_cpu or _common_cpu_models(claims)),
                    **inventory_of(node.row, cells, claims, provider),
                }
            )
            if node.row.memory_mb > empty.memory_mb * _MEMORY_TOLERANCE:
                self.notes.add(_FILE_BACKED, name)
            host = with_allocations(empty, tuple(self._allocations(empty, node, claims, provider)))
            rest = unaccounted(host, cells, node.devices)
        except DAMAGE_ERRORS as error:
            self.notes.add("a damaged compute node is left out, with its instances", name, error)
            return None
        if rest is None:
            return host
        self.notes.add(_UNACCOUNTED, name)
        return with_allocations(host, (*host.allocations, rest))

    def _read(self, allocation: Document) -> Allocation:
        try:
            return self._reader.read_allocation(allocation)
        except InvalidFleet as error:
            bare = self._reader.read_allocation(allocation | {"request": None})
            self.notes.add("an instance's damaged request is left out", bare.instance, error)
            return bare

    def _allocations(
        self,
        host: Host,
        node: ComputeNode,
        claims: Sequence[InstanceClaim],
        provider: ProviderTree | None,
    ) -> Iterator[Allocation]:
        tree = provider or ProviderTree()
        consumers = dict.fromkeys([*tree.consumers, *[uuid for own in tree.nested for uuid in own.consumers]])
        ends = Counter(claim.row.uuid for claim in claims)
        cells, devices = (
            {cell.id: cell for cell in host.cells},
            {device.address: device for device in host.devices},
        )
        for claim in claims:
            instance, asked = claim.row.uuid, self.api_data.requests.get(claim.row.uuid, {})
            consumer = next((uuid for uuid in claim.consumers if uuid in consumers), "")
            consumers.pop(consumer, None)
            entries, requests = provider_claims(held_providers(tree, consumer), claim, self.notes)
            claimed = PlacementClaim(tree.consumers.get(consumer, {}), entries, requests)
            held = devices_held_by(claim, node.devices, ends[instance] > 1)
            try:
                document = allocation_of(claim, host, held, asked, claimed)
                allocation = _with_started_cpu(self._read(document), host, claim)
                check_allocation(allocation, cells, devices)
            except DAMAGE_ERRORS as error:
                self.notes.add(_INCONSISTENT, instance, error)
                allocation = self._reader.read_allocation(totals_of(claim, asked, claimed))
            yield allocation
        for consumer in consumers:
            if consumer in self.reverting:  # the destination's claim, which Nova is about to drop
                continue
            self.notes.add(_STRAY, host.name)
            # Each evacuation leaves such a claim behind, and one instance name cannot be on several hosts.
            name = f"placement-{consumer}" + (f"-{host.name}" if consumer in self._strays else "")
            self._strays.add(consumer)
            yield self._reader.read_allocation(
                {
                    "instance": name[:255],
                    "resources": dict(tree.consumers.get(consumer, {})),
                    "providers": [
                        {"name": own.name, "resources": dict(own.consumers[consumer])}
                        for own in tree.nested
                        if consumer in own.consumers
                    ],
                }
            )
