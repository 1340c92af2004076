"""Turns the instances on a compute node into allocation documents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet, Host, Role
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, is_true
from numasched.openstack._nova_import.columns import Document, data_of
from numasched.openstack._nova_import.database import Row
from numasched.openstack._nova_import.devices import HELD
from numasched.openstack._nova_import.instances import InstanceClaim


class PlacementClaim(NamedTuple):
    """What one consumer holds in Placement, with the ``resource_request`` that this implies for each port."""

    of_host: Mapping[str, int]
    providers: list[Document]
    port_requests: Mapping[str, Document]

    @property
    def exists(self) -> bool:
        return bool(self.of_host or self.providers)


def totals_of(claim: InstanceClaim, asked: Document, claimed: PlacementClaim) -> Document:
    """The part of an allocation that needs no topology."""
    flavor, row = claim.flavor, claim.row
    disk_gb = claim.local_gb + (flavor.get("swap", 0) + 1023) // 1024
    resources = {VCPU: flavor["vcpus"], MEMORY_MB: flavor["memory_mb"], DISK_GB: disk_gb}
    return {
        "instance": row.uuid,
        "project_id": row.project_id or None,
        "server_group": asked.get("server_group", {}).get("name"),
        "role": claim.role and claim.role.value,
        "claimed_at": claim.since and claim.since.isoformat(),
        "resources": dict(claimed.of_host) if claimed.exists else dict(+Counter(resources)),
        "providers": claimed.providers,
    }


def allocation_of(
    claim: InstanceClaim,
    host: Host,
    devices: Sequence[Row],
    asked: Document,
    claimed: PlacementClaim,
) -> Document:
    """The whole allocation. ``asked`` is the part of its request that the API database has."""
    allocation = totals_of(claim, asked, claimed)
    guest_cells = [data_of(cell) for cell in claim.topology.get("cells", ())]
    cells = [_cell(cell, host) for cell in guest_cells]
    if not claimed.exists and not host.legacy and (pins := sum(len(cell["pins"]) for cell in cells)):
        emulator = sum(len(cell.get("cpuset_reserved") or ()) for cell in guest_cells)
        resources = allocation["resources"] | {VCPU: claim.flavor["vcpus"] - pins, PCPU: pins + emulator}
        allocation["resources"] = {name: amount for name, amount in resources.items() if amount}
    return allocation | {
        "flavor": claim.flavor.get("name"),
        "cells": cells,
        "devices": [
            {"address": row.address, "requester": _requester(claim.pci_requests.get(row.request_id, {}))}
            for row in devices
        ],
        "request": _request(claim, asked, claimed) if claim.is_intact else None,
        "metadata": {"name": claim.row.display_name or "", "vm_state": claim.row.vm_state or ""},
    }


def _cell(cell: Document, host: Host) -> Document:
    """Convert a guest cell. Once a guest is placed, Nova gives each of its cells the host cell's id."""
    pins = cell.get("cpu_pinning_raw") or {}
    reserved = set(cell.get("cpuset_reserved") or ())
    if cell.get("cpu_thread_policy") == "isolate":  # Nova keeps the idle siblings, but does not list them
        held = reserved.union(pins.values())
        cores = [core for own in host.cells for core in own.cores if not held.isdisjoint(core)]
        reserved = held.union(*cores).difference(pins.values())
    size_kb = cell.get("pagesize")
    return {
        "host_cell": cell["id"],
        "vcpus": sorted({*(cell.get("cpuset") or ()), *(cell.get("pcpuset") or ())}),
        "pins": pins,
        "reserved_cpus": sorted(reserved),
        "memory_mb": cell["memory"],
        "page_size_kb": size_kb if size_kb and size_kb > 0 else None,
    }


def _requester(request: Document) -> str | None:
    return request.get("alias_name") or request.get("requester_id") or None


def _request(claim: InstanceClaim, asked: Document, claimed: PlacementClaim) -> Document:
    policies = {_requester(request): request.get("numa_policy") for request in claim.pci_requests.values()}
    trusted = {
        _requester(request)
        for request in claim.pci_requests.values()
        if any(is_true(str(spec.get("trusted"))) for spec in request.get("spec") or ())
    }
    return {
        "flavor": claim.flavor,
        "image": claim.image,
        "project_id": claim.row.project_id or None,
        "boot_from_volume": claim.boot_from_volume,
        "ports": [
            port
            | {
                "numa_affinity_policy": policies.get(port["id"]),
                "resource_request": claimed.port_requests.get(port["id"]),
                "trusted": port["trusted"] or port["id"] in trusted,
            }
            for port in claim.ports
        ],
        **asked,
    }


def devices_held_by(claim: InstanceClaim, rows: Sequence[Row], both_ends_here: bool) -> list[Row]:
    own = [row for row in rows if row.instance_uuid == claim.row.uuid and row.status in HELD]
    if both_ends_here:
        return [row for row in own if (row.address in claim.new_devices) == (claim.role is Role.DESTINATION)]
    return own


def unaccounted(host: Host, cells: Sequence[Document], devices: Sequence[Row]) -> Allocation | None:
    """An allocation for what the node counts as used although no instance holds it, or None."""
    listed = {device.address for allocation in host.allocations for device in allocation.devices}
    lost = [
        AllocatedDevice(address=row.address)
        for row in devices
        if row.status in HELD and row.address not in listed
    ]
    parts = [(cell["id"], *part) for cell in cells for part in _unaccounted_on(cell, host)]
    if not parts and not lost:
        return None
    held = [
        AllocatedCell(
            guest_cell=number, host_cell=cell, memory_mb=memory_mb, reserved_cpus=cpus, page_size_kb=size_kb
        )
        for number, (cell, cpus, size_kb, memory_mb) in enumerate(parts)
    ]
    return Allocation(instance=f"unaccounted-{host.name}"[:255], cells=tuple(held), devices=tuple(lost))


def _unaccounted_on(cell: Document, host: Host) -> Iterator[tuple[CpuSet, int | None, int]]:
    """The cell's unaccounted CPUs, then its unaccounted memory for each page size."""
    own = next(own for own in host.cells if own.id == cell["id"])
    guests = [
        held for allocation in host.allocations for held in allocation.cells if held.host_cell == own.id
    ]
    pinned = set(cell.get("pinned_cpus") or ())
    for guest in guests:
        pinned.difference_update(guest.pins.values(), guest.reserved_cpus)
    if cpus := CpuSet([cpu for cpu in pinned if cpu in own.cpus]):
        yield cpus, None, 0
    for pool in map(data_of, cell.get("mempages") or ()):
        size_kb = pool["size_kb"]
        known = sum(
            guest.memory_mb for guest in guests if (guest.page_size_kb or own.small_page_kb) == size_kb
        )
        missing_mb = int(pool.get("used") or 0) * size_kb // 1024 - known
        if missing_mb > 0 and (size_kb == own.small_page_kb or size_kb in own.hugepages):
            yield CpuSet(), size_kb, missing_mb
