"""The keys of the fleet document: a reader for each of its records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from numasched.errors import InvalidInput, did_you_mean
from numasched.formats._documents import values
from numasched.formats._documents.consistency import check_across_parts, check_cell, check_device
from numasched.formats._documents.errors import refuse, refuse_repeats, under
from numasched.formats._documents.request import request_reader
from numasched.formats._documents.shapes import (
    Share,
    cpu_set,
    entries_of,
    free_form,
    list_of,
    name_set,
    names,
    record,
    shared,
    table,
    texts,
)
from numasched.formats._documents.values import (
    Read,
    address,
    amount,
    cell_id,
    cpu_id,
    flag,
    name,
    positive,
    text,
)
from numasched.model import (
    Aggregate,
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    Cell,
    CpuSet,
    Device,
    DeviceProfile,
    DeviceType,
    Host,
    Reconfiguration,
    Role,
)
from numasched.model._internal import (
    MAX_CELLS,
    MAX_CPU_ID,
    MAX_DEVICES,
    MAX_GUEST_CELLS,
    MAX_GUEST_DEVICES,
    MAX_GUEST_VCPUS,
    NO_CPUS,
    unconverting_init,
)

# A fleet has so many of these that converting what the readers have frozen would slow its loading.
_init_host, _init_held_cell = unconverting_init(Host), unconverting_init(AllocatedCell)

_resources = table(values.resource_class, amount)
_pages = table(positive, amount)
_metadata = free_form()
_addresses = list_of(address, MAX_DEVICES)


def host_reader(read_allocation: Read[Allocation], share: Share = shared) -> Read[Host]:
    """A reader of hosts, with caches of its own."""
    cpus = share(cpu_set)
    return record(
        _host,
        {
            "name": name,
            "enabled": flag,
            "up": flag,
            "cpu_dedicated_set": cpus,
            "cpu_shared_set": cpus,
            "vcpu_pin_set": cpus,
            "cpu_allocation_ratio": share(values.ratio),
            "ram_allocation_ratio": share(values.ratio),
            "disk_allocation_ratio": share(values.ratio),
            "reserved_host_memory_mb": amount,
            "reserved_host_cpus": amount,
            "reserved_host_disk_mb": amount,
            "disk_gb": amount,
            "vcpus": values.integer(most=MAX_CPU_ID + 1),
            "memory_mb": amount,
            "traits": share(name_set),
            "resources": share(_resources),
            "host_ip": values.ip_address,
            "hypervisor_type": share(name),
            "hypervisor_version": amount,
            "supported_instances": share(list_of(_supported_instance)),
            "cpu_info": share(free_form({"features": names})),
            "stats": share(free_form({"io_workload": amount, "failed_builds": amount})),
            "metrics": share(table(name, values.number)),
            "metadata": share(_metadata),
            "cells": share(list_of(share(_cell_reader(share)), MAX_CELLS, named_by="id")),
            "devices": share(list_of(share(_device_reader(share)), MAX_DEVICES, named_by="address")),
            "link_groups": share(list_of(_addresses, MAX_DEVICES)),
            "allocations": list_of(read_allocation, named_by="instance"),
        },
        "name",
        model=Host,
    )


def _host(**fields: Any) -> Host:
    host = object.__new__(Host)
    _init_host(host, **fields)
    for key in ("vcpus", "memory_mb"):
        derived = getattr(host, key)
        if fields.get(key, derived) != derived:
            hint = "leave it out on a host with cells"
            raise refuse(fields[key], f"contradicts the cells, which have {derived}", hint, key)
    check_across_parts(host)
    return host


def _supported_instance(raw: Any) -> tuple[str, ...]:
    found = names(raw)
    if len(found) != 3:
        raise refuse(raw, "must be [architecture, hypervisor type, VM mode], such as [x86_64, kvm, hvm]")
    return found


def _cell_reader(share: Share) -> Read[Cell]:
    return record(
        lambda **fields: check_cell(Cell(**fields)),
        {
            "id": cell_id,
            "socket": cell_id,
            "cores": share(list_of(list_of(cpu_id, MAX_CPU_ID + 1), MAX_CPU_ID + 1)),
            "memory_mb": amount,
            "small_page_kb": positive,
            "hugepages": share(_pages),
            "reserved_hugepages": share(_pages),
            "physnets": share(name_set),
            "tunneled": flag,
            "distances": share(table(cell_id, amount, MAX_CELLS)),
            "l3_groups": share(list_of(cpu_set, MAX_CPU_ID + 1)),
        },
        *("id", "cores", "memory_mb"),
        model=Cell,
    )


def _device_reader(share: Share) -> Read[Device]:
    addresses, pci_ids = share(address), share(values.pci_id)
    return record(
        lambda **fields: check_device(Device(**fields)),
        {
            "address": addresses,
            "vendor_id": pci_ids,
            "product_id": pci_ids,
            "type": values.choice(DeviceType),
            "cell": cell_id,
            "parent": addresses,
            "tags": share(_tags),
            "resource_class": share(name),
            "traits": share(name_set),
            "regions": positive,
            "functions": share(table(name, amount)),
            "configured": names,
            "pcie_switch": addresses,
            "iommu_group": amount,
            "metadata": share(_metadata),
        },
        "address",
        model=Device,
    )


def _tags(raw: Any) -> Mapping[str, str]:
    # Nova writes "physical_network": null for a device that has none.
    return texts({key: value for key, value in entries_of(raw).items() if value is not None})


def allocation_reader(share: Share = shared) -> Read[Allocation]:
    """A reader of allocations, with caches of its own."""
    held_device = record(
        AllocatedDevice,
        {"address": address, "requester": text, "guest_cell": cell_id, "function": name},
        "address",
    )
    reconfiguration = record(
        Reconfiguration, {"address": address, "program": names, "replaces": names}, "address", "program"
    )
    return record(
        Allocation,
        {
            "instance": name,
            "project_id": share(name),
            "flavor": share(name),
            "server_group": share(name),
            "role": values.choice(Role),
            "claimed_at": values.moment,
            "request_id": name,
            "request_digest": name,
            "earlier_request_ids": names,
            "request": share(request_reader(share)),
            "resources": share(_resources),
            "cells": _held_cells_reader(share),
            "devices": share(list_of(share(held_device), MAX_DEVICES, named_by="address")),
            "reconfigurations": list_of(reconfiguration, MAX_GUEST_DEVICES, named_by="address"),
            "metadata": share(_metadata),
        },
        "instance",
    )


def _held_cells_reader(share: Share) -> Read[tuple[AllocatedCell, ...]]:
    cpus = share(cpu_set)
    held_cell: Read[dict[str, Any]] = record(
        dict,
        {
            "guest_cell": cell_id,
            "host_cell": cell_id,
            "vcpus": cpus,
            "pins": table(share(cpu_id), cpu_id, MAX_GUEST_VCPUS),
            "reserved_cpus": cpus,
            "memory_mb": share(amount),
            "page_size_kb": share(positive),
        },
        "host_cell",
        model=AllocatedCell,
    )
    held_cells = list_of(held_cell, MAX_GUEST_CELLS)
    return lambda raw: tuple(map(_held_cell, held_cells(raw), range(MAX_GUEST_CELLS)))


def _held_cell(fields: dict[str, Any] | AllocatedCell, position: int) -> AllocatedCell:
    if isinstance(fields, AllocatedCell):
        unstated = fields.vcpus is NO_CPUS and fields.pins
        return attrs.evolve(fields, vcpus=CpuSet(fields.pins)) if unstated else fields
    fields.setdefault("guest_cell", position)
    if "vcpus" not in fields:
        fields["vcpus"] = CpuSet(fields.get("pins", ()))
    cell = object.__new__(AllocatedCell)
    _init_held_cell(cell, **fields)
    return cell


def _members(raw: Any) -> tuple[str, ...]:
    hosts = names(raw)
    refuse_repeats(hosts, "this host is listed twice")
    return hosts


aggregate = record(Aggregate, {"name": name, "hosts": _members, "metadata": texts}, "name")


def _profile_group(raw: Any) -> Mapping[str, str]:
    group = texts(raw)
    for key, value in group.items():
        try:
            _check_group_entry(key.partition(":")[0], value)
        except InvalidInput as error:
            raise under(key, error) from None
    return group


def _check_group_entry(prefix: str, value: str) -> None:
    if prefix == "resources":
        amount(value)
    elif prefix == "trait":
        if value not in ("required", "forbidden"):
            raise refuse(value, "must be required or forbidden")
    elif hint := did_you_mean(prefix, ("resources:", "trait:")):
        raise InvalidInput("unknown key", hint=hint)


device_profile = record(
    lambda name, groups=(), **ignored: DeviceProfile(name=name, groups=groups),
    {
        "name": name,
        "groups": list_of(_profile_group),
        # Cyborg prints these too.
        **dict.fromkeys(("description", "uuid", "created_at", "updated_at", "links"), bool),
    },
    "name",
    model=DeviceProfile,
)
