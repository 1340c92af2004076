"""The fleet document: its keys, and readers for a whole fleet or a single host, allocation or aggregate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from numasched._collector import collector_paused
from numasched.conf import Config, load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import (
    InvalidFleet,
    InvalidInput,
    as_error,
    at,
    did_you_mean,
    refuse,
    refuse_repeats,
    some_of,
    under,
    warn,
)
from numasched.formats._documents.consistency import (
    check_across_hosts,
    check_across_parts,
    check_cell,
    check_device,
    repeated_instances,
)
from numasched.formats._documents.fields import (
    Read,
    Share,
    address,
    amount,
    argument,
    cell_id,
    choice,
    cpu_id,
    cpu_set,
    document,
    entries_of,
    flag,
    free_form,
    integer,
    ip_address,
    label_of,
    labels,
    list_of,
    moment,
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
    text,
    texts,
    unshared,
)
from numasched.formats._documents.providers import (
    allocated_providers,
    check_shared_providers,
    nested_providers,
    provider_list,
    shared_provider,
)
from numasched.formats._documents.request import read_priority, request_reader
from numasched.formats._documents.slices import slices, slot, slot_count, with_geometry
from numasched.formats._documents.sources import Source, file_of, load_document
from numasched.formats._documents.victims import with_victims_marked
from numasched.hardware._internal import shared_violations, violations_of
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
    Fleet,
    FormerHardware,
    GuestCpu,
    GuestDevice,
    GuestLayout,
    Host,
    Reconfiguration,
    Reservation,
    Role,
    SharedProvider,
)
from numasched.model._internal import (
    CPU_MODES,
    MAX_CELLS,
    MAX_CPU_ID,
    MAX_DEVICES,
    MAX_GUEST_CELLS,
    MAX_GUEST_DEVICES,
    MAX_GUEST_VCPUS,
    MAX_INSTANCES,
    NO_CPUS,
    builder,
    checked_form,
    remember_check,
    with_allocations,
)

T = TypeVar("T")


# The readers return frozen values already.
_new_host = builder(Host)
_new_allocation = builder(Allocation)
_new_allocated_cell = builder(AllocatedCell)

_resources = table(resource_class, amount)
_pages = table(positive, amount)
_metadata = free_form()
_addresses = list_of(address, MAX_DEVICES)


def _status_readers(share: Share) -> dict[str, Read[Any]]:
    return {
        "up": flag,
        "stats": share(free_form({"io_workload": amount, "failed_builds": amount})),
        "metrics": share(table(name, number)),
    }


def _hardware_readers(share: Share) -> dict[str, Read[Any]]:
    """Build the readers of the keys that a host and an allocation's ``former_hardware`` have in common."""
    return {
        **dict.fromkeys(("cpu_dedicated_set", "cpu_shared_set", "vcpu_pin_set"), share(cpu_set)),
        "cells": share(list_of(share(_cell_reader(share)), MAX_CELLS, named_by="id")),
        "devices": share(list_of(share(_device_reader(share)), MAX_DEVICES, named_by="address")),
    }


def _host_reader(read_allocation: Read[Allocation], share: Share = shared) -> Read[Host]:
    """Build a reader of hosts, with its own caches."""
    hardware = _hardware_readers(share)
    return record(
        _host,
        {
            "name": name,
            "enabled": flag,
            **_status_readers(share),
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
            "resources": share(_resources),
            "host_ip": ip_address,
            "hypervisor_type": share(name),
            "hypervisor_version": amount,
            "supported_instances": share(list_of(_supported_instance)),
            "cpu_info": share(free_form({"features": names})),
            "cpu_mode": _cpu_mode,
            "cpu_models": share(names),
            "labels": share(labels),
            "metadata": share(_metadata),
            **hardware,
            "providers": share(nested_providers),
            "absent_devices": hardware["devices"],
            "link_groups": share(list_of(_addresses, MAX_DEVICES)),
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
            "metadata": share(_metadata),
        },
        "address",
        model=Device,
    )


def _tags(raw: Any) -> Mapping[str, str]:
    # Nova writes "physical_network": null for a device that has none.
    return texts({key: value for key, value in entries_of(raw).items() if value is not None})


_former_hardware = record(
    FormerHardware,
    {
        **_hardware_readers(unshared),
        "withheld_cpus": cpu_set,
        "withheld_devices": _addresses,
        "withheld_providers": list_of(name),
        "providers": provider_list,
    },
)


def _allocation_reader(share: Share = shared) -> Read[Allocation]:
    """Build a reader of allocations, with its own caches."""
    allocated_device = record(
        AllocatedDevice,
        {
            "address": address,
            "requester": text,
            "guest_cell": cell_id,
            "function": name,
            "slice": name,
            "start": slot,
            "request_id": name,
        },
        "address",
    )
    reconfiguration = record(
        Reconfiguration, {"address": address, "program": names, "replaces": names}, "address", "program"
    )
    guest_device = record(GuestDevice, {"cell": cell_id, "slot": amount})
    layout = record(
        GuestLayout,
        {
            "sockets": positive,
            "threads": positive,
            "topoext": flag,
            "cell_slots": table(cell_id, positive, MAX_GUEST_CELLS),
            "devices": list_of(guest_device, MAX_DEVICES),
        },
    )
    reservation = record(
        _reservation,
        {
            "name": name,
            "count": integer(1, MAX_INSTANCES),
            "expires_at": moment,
            "request": request_reader(share),
        },
        *("name", "request"),
        model=Reservation,
    )
    return record(
        _checked_allocation,
        {
            "instance": name,
            "project_id": share(name),
            "flavor": share(name),
            "server_group": share(name),
            "role": choice(Role),
            "claimed_at": moment,
            "request_id": name,
            "request_digest": name,
            "earlier_request_ids": names,
            "attach_request_ids": names,
            "priority": read_priority,
            "preemptible": flag,
            "waits_for": names,
            "preempted_by": names,
            "slot": name,
            "reservation": share(reservation),
            "started_cpu": share(
                record(GuestCpu, {"vendor": text, "models": names, "features": names, "host_model": flag})
            ),
            "request": share(request_reader(share)),
            "resources": share(_resources),
            "cells": _allocated_cells_reader(share),
            "devices": share(list_of(share(allocated_device), MAX_DEVICES, named_by="address")),
            "layout": share(layout),
            "providers": share(allocated_providers),
            "reconfigurations": list_of(reconfiguration, MAX_GUEST_DEVICES, named_by="address"),
            "former_hardware": _former_hardware,
            "metadata": share(_metadata),
        },
        "instance",
        model=Allocation,
    )


def _reservation(**fields: Any) -> Reservation:
    if fields["request"].flavor is None:
        raise InvalidInput("is required", key="request.flavor")
    return Reservation(**fields)


def _checked_allocation(**fields: Any) -> Allocation:
    held = _new_allocation(**fields)
    if (held.slot is None) != (held.reservation is None):
        given, missing = ("slot", "reservation") if held.slot else ("reservation", "slot")
        raise InvalidInput(f"is required with {given}", key=missing)
    return held


def _allocated_cells_reader(share: Share) -> Read[tuple[AllocatedCell, ...]]:
    cpus = share(cpu_set)
    allocated_cell: Read[dict[str, Any]] = record(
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
    allocated_cells = list_of(allocated_cell, MAX_GUEST_CELLS)
    return lambda raw: tuple(map(_allocated_cell, allocated_cells(raw), range(MAX_GUEST_CELLS)))


def _allocated_cell(fields: dict[str, Any] | AllocatedCell, position: int) -> AllocatedCell:
    if isinstance(fields, AllocatedCell):
        unstated = fields.vcpus is NO_CPUS and fields.pins
        return attrs.evolve(fields, vcpus=CpuSet(fields.pins)) if unstated else fields
    fields.setdefault("guest_cell", position)
    if "vcpus" not in fields:
        fields["vcpus"] = CpuSet(fields.get("pins", ()))
    return _new_allocated_cell(**fields)


def _members(raw: Any) -> tuple[str, ...]:
    hosts = names(raw)
    refuse_repeats(hosts, "this host is listed twice")
    return hosts


_aggregate = record(Aggregate, {"name": name, "hosts": _members, "metadata": texts}, "name")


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


_device_profile = record(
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


# Model objects share their parts already, and each part remembers that it was checked.
_allocation = _allocation_reader(unshared)
_typed_host = _host_reader(_allocation, unshared)


def _read_entry(read: Read[T], entry: object, key: str, named_by: str) -> T:
    """Read one entry of a fleet. An `InvalidFleet` has the path that the entry would have in a fleet."""
    try:
        return read(entry)
    except InvalidInput as error:
        raise as_error(InvalidFleet, under(key, at(label_of(entry, named_by, 0), error))) from None


def read_host(host: Host | Mapping[str, Any]) -> Host:
    read = _typed_host if isinstance(host, Host) else _host_reader(_allocation_reader())
    return _read_entry(read, host, "hosts", "name")


_reports: Read[Mapping[str, dict[str, Any]]] = table(
    name, record(dict, {**_status_readers(unshared), "hardware": lambda raw: raw})
)


def read_reports(reports: Mapping[str, Mapping[str, Any]]) -> Mapping[str, dict[str, Any]]:
    """Read the reports of hosts, by name. A part that is left out or None is not in the result.

    A report's ``hardware`` is left for `Reader.read_hardware`.
    """
    return argument("hosts", reports, _reports)


def read_allocation(allocation: Allocation | Mapping[str, Any]) -> Allocation:
    return _read_entry(_allocation, allocation, "allocations", "instance")


def read_aggregate(aggregate: Aggregate | Mapping[str, Any]) -> Aggregate:
    return _read_entry(_aggregate, aggregate, "aggregates", "name")


def read_device_profile(profile: DeviceProfile | Mapping[str, Any]) -> DeviceProfile:
    return _read_entry(_device_profile, profile, "device_profiles", "name")


def read_shared_provider(provider: SharedProvider | Mapping[str, Any]) -> SharedProvider:
    return _read_entry(shared_provider, provider, "shared_providers", "name")


_MAX_VIOLATIONS_SHOWN = 5


class Reader:
    """Reads hosts and allocations one at a time. Equal parts become one object, across all calls.

    Its caches are bounded, so it can be kept for the life of a process, and threads can share it. Each
    method raises `InvalidFleet`.
    """

    def __init__(self) -> None:
        self._allocation = _allocation_reader()
        self._host = _host_reader(self._allocation)

    def read_host(self, mapping: Host | Mapping[str, Any]) -> Host:
        return _read_entry(self._host, mapping, "hosts", "name")

    def read_hardware(self, host_name: str, hardware: Host | Mapping[str, Any], *, is_new: bool) -> Host:
        """Read a report's host, whose name may be left out. Only a new host's allocations are read."""
        if isinstance(hardware, Host):
            host = read_host(
                hardware if is_new or not hardware.allocations else with_allocations(hardware, ())
            )
        else:
            entries = argument(f"hosts.{host_name}.hardware", hardware, entries_of)
            host = self.read_host({"name": host_name, **entries, **({} if is_new else {"allocations": None})})
        if host.name != host_name:
            problem = f"is another host than {host_name}, which reports it"
            raise InvalidFleet(problem, key=f"hosts[{host_name}].name", value=host.name)
        return host

    def read_allocation(self, mapping: Mapping[str, Any]) -> Allocation:
        return _read_entry(self._allocation, mapping, "allocations", "instance")


def load_fleet(source: Source | Fleet, *, conf: ConfigSource = None) -> Fleet:
    """Read a fleet from a file in JSON or YAML, or from a mapping. A `Fleet` gets the same checks, once.

    Raises `InvalidFleet`, which names the file, the key and the value, if the document is malformed or
    contradicts itself. A fleet that is overfull, or has something given out twice, loads with a
    `NumaschedWarning`; ``conf`` gives that check the ratios and reserves of hosts that state none.
    """
    if isinstance(source, Fleet) and (known := checked_form(source)):
        return known
    with collector_paused():
        fleet = load_document(source, _read_fleet, InvalidFleet, large=True, model=Fleet)
        warn_of_faults(fleet, load_config(conf), file_of(source) or "the fleet")
    return remember_check(source, fleet)


def warn_of_faults(fleet: Fleet, conf: Config, source: str) -> None:
    """Issue one warning that lists overfull hosts and anything that is allocated twice."""
    violations = [
        str(violation) for host in fleet.hosts if host.allocations for violation in violations_of(host, conf)
    ]
    violations += map(str, shared_violations(fleet.shared_providers, fleet.hosts))
    violations += [on_two_hosts(*repeat) for repeat in repeated_instances(fleet.hosts)]
    if violations:
        shown = some_of(violations, _MAX_VIOLATIONS_SHOWN, "; ")
        warn(f"{source} is overfull or has something given out twice: {shown}")


def on_two_hosts(instance: str, first: str, second: str) -> str:
    return f"instance {instance} is on {first} and on {second}, but it is not moving"


def _read_fleet(data: Any) -> Fleet:
    host = _typed_host if isinstance(data, Fleet) else _host_reader(_allocation_reader())
    readers: dict[str, Read[Any]] = {
        "aggregates": list_of(_aggregate, named_by="name"),
        "device_profiles": list_of(_device_profile, named_by="name"),
        "shared_providers": list_of(shared_provider, named_by="name"),
        "hosts": list_of(host, named_by="name"),
    }
    fleet = document(Fleet, readers)(data)
    check_across_hosts(fleet)
    check_shared_providers(fleet)
    return with_victims_marked(fleet)
