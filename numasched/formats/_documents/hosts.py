"""The keys of a host, and of its cells and devices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numasched.errors import did_you_mean, refuse
from numasched.formats._documents.consistency import check_across_parts, check_cell, check_device
from numasched.formats._documents.fields import (
    Read,
    Share,
    address,
    amount,
    cell_id,
    choice,
    cpu_id,
    cpu_set,
    entries_of,
    flag,
    free_form,
    integer,
    ip_address,
    labels,
    list_of,
    name,
    name_set,
    names,
    number,
    pci_id,
    positive,
    ratio,
    record,
    resource_class,
    shared,
    table,
    texts,
)
from numasched.formats._documents.providers import nested_providers
from numasched.formats._documents.slices import slices, slot_count, with_geometry
from numasched.model import Allocation, Cell, Device, DeviceType, Host
from numasched.model._internal import CPU_MODES, MAX_CELLS, MAX_CPU_ID, MAX_DEVICES, builder

# The readers return frozen values already.
_new_host = builder(Host)

resource_amounts = table(resource_class, amount)
address_list = list_of(address, MAX_DEVICES)
_pages = table(positive, amount)


def status_readers(share: Share) -> dict[str, Read[Any]]:
    return {
        "up": flag,
        "stats": share(free_form({"io_workload": amount, "failed_builds": amount})),
        "metrics": share(table(name, number)),
    }


def hardware_readers(share: Share) -> dict[str, Read[Any]]:
    """Build the readers of the keys that a host and an allocation's ``former_hardware`` have in common."""
    return {
        **dict.fromkeys(("cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set"), share(cpu_set)),
        "cells": share(list_of(share(_cell_reader(share)), MAX_CELLS, named_by="id")),
        "devices": share(list_of(share(_device_reader(share)), MAX_DEVICES, named_by="address")),
    }


def host_reader(read_allocation: Read[Allocation], share: Share = shared) -> Read[Host]:
    """Build a reader of hosts, with its own caches."""
    hardware = hardware_readers(share)
    return record(
        _host,
        {
            "name": name,
            "enabled": flag,
            **status_readers(share),
            "cpu_allocation_ratio": share(ratio),
            "ram_allocation_ratio": share(ratio),
            "disk_allocation_ratio": share(ratio),
            "reserved_host_memory_mb": amount,
            "reserved_host_cpus": amount,
            "reserved_host_disk_mb": amount,
            "disk_gb": amount,
            "vcpus": integer(maximum=MAX_CPU_ID + 1),
            "memory_mb": amount,
            "traits": share(name_set),
            "resources": share(resource_amounts),
            "host_ip": ip_address,
            "hypervisor_type": share(name),
            "hypervisor_version": amount,
            "supported_instances": share(list_of(_supported_instance)),
            "cpu_info": share(free_form({"features": names})),
            "cpu_mode": _cpu_mode,
            "cpu_models": share(names),
            "labels": share(labels),
            "metadata": share(free_form()),
            **hardware,
            "providers": share(nested_providers),
            "absent_devices": hardware["devices"],
            "link_groups": share(list_of(address_list, MAX_DEVICES)),
            "allocations": list_of(read_allocation, named_by="instance"),
        },
        "name",
        model=Host,
    )


def _host(**fields: Any) -> Host:
    host = _new_host(**fields)
    for key in ("vcpus", "memory_mb"):
        derived = getattr(host, key)
        if fields.get(key, derived) != derived:
            hint = "leave it out on a host with cells"
            raise refuse(fields[key], f"contradicts the cells, which have {derived}", hint, key)
    if (host.cpu_mode == "custom") != bool(host.cpu_models):
        problem = "must name a model if cpu_mode is custom, and none otherwise"
        raise refuse(list(host.cpu_models), problem, key="cpu_models")
    check_across_parts(host)
    return host


def _cpu_mode(raw: Any) -> str:
    mode = name(raw)
    if mode not in CPU_MODES:
        raise refuse(raw, f"must be one of {', '.join(CPU_MODES)}", did_you_mean(mode, CPU_MODES))
    return mode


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
    addresses, pci_ids = share(address), share(pci_id)
    return record(
        lambda **fields: check_device(Device(**with_geometry(fields))),
        {
            "address": addresses,
            "vendor_id": pci_ids,
            "product_id": pci_ids,
            "type": choice(DeviceType),
            "cell": cell_id,
            "parent": addresses,
            "tags": share(_tags),
            "resource_class": share(name),
            "traits": share(name_set),
            "regions": positive,
            "functions": share(table(name, amount)),
            "configured": names,
            "slots": slot_count,
            "slices": share(slices),
            "mixed_slices": flag,
            "pcie_switch": addresses,
            "iommu_group": amount,
            "enabled": flag,
            "metadata": share(free_form()),
        },
        "address",
        model=Device,
    )


def _tags(raw: Any) -> Mapping[str, str]:
    # Nova writes "physical_network": null for a device that has none.
    return texts({key: value for key, value in entries_of(raw).items() if value is not None})
