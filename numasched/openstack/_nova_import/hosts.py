"""From a compute node and its guests to a host. Damage never makes a host look emptier than Nova has it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import attrs

from numasched.errors import InvalidFleet
from numasched.formats import dump
from numasched.formats._importers._internal import DeviceSpec
from numasched.formats._internal import Reader, check_allocation
from numasched.model import Allocation, Host
from numasched.model._internal import with_allocations
from numasched.openstack._nova_import.allocations import (
    allocation_of,
    devices_held_by,
    totals_of,
    unaccounted,
)
from numasched.openstack._nova_import.api import Cloud
from numasched.openstack._nova_import.columns import DAMAGE, Document, Notes, data_of, parsed
from numasched.openstack._nova_import.devices import devices_of
from numasched.openstack._nova_import.instances import Holding
from numasched.openstack._nova_import.inventory import inventory_of
from numasched.openstack._nova_import.nodes import Node
from numasched.openstack._nova_import.placement import ProviderTree

_MISFIT = "an instance that contradicts its host, or is damaged, is imported with its totals only"
_UNACCOUNTED = "CPUs, pages or devices are in use that no instance holds; see the allocation unaccounted-HOST"
_FILE_BACKED = "Nova counts more memory than the cells have, as with file-backed memory; only theirs is taken"
_STRAY = "Placement has claims that no instance on the host holds; see the allocations placement-UUID"
#: Nova's total always differs a little from the sum of the cells' memory.
_MEMORY_TOLERANCE = 1.05


@attrs.frozen
class HostBuilder:
    cloud: Cloud
    providers: Mapping[str, ProviderTree] | None
    specs: Sequence[DeviceSpec]
    notes: Notes
    _reader: Reader = attrs.Factory(Reader)
    _strays: set[str] = attrs.Factory(set)

    def build(self, name: str, node: Node, holdings: Sequence[Holding]) -> Host | None:
        provider = None if self.providers is None else self.providers.get(node.row.uuid)
        if self.providers is not None and provider is None:
            self.notes.add("Placement has no provider for a host, so Nova never chooses it", name)
        try:
            cells = [
                data_of(cell)
                for cell in data_of(parsed(node.row.numa_topology, "numa_topology")).get("cells", ())
            ]
            requests = {key: request for holding in holdings for key, request in holding.pci_requests.items()}
            devices = devices_of(node, self.specs, requests, provider, self.notes)
            closed = node.row.host in self.cloud.hosts_in_disabled_cells
            reason = node.disabled_reason or ("its cell is disabled" if closed else None)
            empty = self._reader.read_host(
                {
                    "name": name,
                    "enabled": node.enabled and not closed,
                    "up": node.up,
                    "devices": [dump(device) for device in devices],
                    "metadata": {"uuid": node.row.uuid, "hypervisor_hostname": node.row.hypervisor_hostname}
                    | ({"disabled_reason": reason} if reason else {}),
                    **inventory_of(node.row, cells, holdings, provider),
                }
            )
            if node.row.memory_mb > empty.memory_mb * _MEMORY_TOLERANCE:
                self.notes.add(_FILE_BACKED, name)
            host = with_allocations(empty, tuple(self._allocations(empty, node, holdings, provider)))
            rest = unaccounted(host, cells, node.devices)
        except DAMAGE as error:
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
        self, host: Host, node: Node, holdings: Sequence[Holding], provider: ProviderTree | None
    ) -> Iterator[Allocation]:
        claims = dict(provider.consumers) if provider else {}
        ends = Counter(holding.row.uuid for holding in holdings)
        cells, devices = {cell.id: cell for cell in host.cells}, {each.address: each for each in host.devices}
        for holding in holdings:
            instance, asked = holding.row.uuid, self.cloud.requests.get(holding.row.uuid, {})
            claimed = next((claims.pop(each) for each in holding.consumers if each in claims), None)
            held = devices_held_by(holding, node.devices, ends[instance] > 1)
            try:
                document = allocation_of(holding, host, held, asked, claimed)
                allocation = self._read(document)
                check_allocation(allocation, cells, devices)
            except DAMAGE as error:
                self.notes.add(_MISFIT, instance, error)
                allocation = self._reader.read_allocation(totals_of(holding, asked, claimed))
            yield allocation
        for consumer, claimed in claims.items():
            self.notes.add(_STRAY, host.name)
            # Each evacuation leaves one behind, and a store takes no instance on several hosts.
            name = f"placement-{consumer}" + (f"-{host.name}" if consumer in self._strays else "")
            self._strays.add(consumer)
            yield self._reader.read_allocation({"instance": name[:255], "resources": dict(claimed)})
