"""The keys of an allocation."""

from __future__ import annotations

from typing import Any

import attrs

from numasched.errors import InvalidInput
from numasched.formats._documents.fields import (
    Read,
    Share,
    address,
    amount,
    cell_id,
    choice,
    cpu_id,
    cpu_set,
    flag,
    free_form,
    integer,
    list_of,
    moment,
    name,
    names,
    positive,
    record,
    shared,
    table,
    text,
    unshared,
)
from numasched.formats._documents.hosts import address_list, hardware_readers, resource_amounts
from numasched.formats._documents.providers import allocated_providers, provider_list
from numasched.formats._documents.request import read_priority, request_reader
from numasched.formats._documents.slices import slot
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    CpuSet,
    FormerHardware,
    GuestCpu,
    GuestDevice,
    GuestLayout,
    Reconfiguration,
    Reservation,
    Role,
)
from numasched.model._internal import (
    MAX_DEVICES,
    MAX_GUEST_CELLS,
    MAX_GUEST_DEVICES,
    MAX_GUEST_VCPUS,
    MAX_INSTANCES,
    NO_CPUS,
    builder,
)

# The readers return frozen values already.

_new_allocation = builder(Allocation)
_new_allocated_cell = builder(AllocatedCell)

_former_hardware = record(
    FormerHardware,
    {
        **hardware_readers(unshared),
        "withheld_cpus": cpu_set,
        "withheld_devices": address_list,
        "withheld_providers": list_of(name),
        "providers": provider_list,
    },
)


def allocation_reader(share: Share = shared) -> Read[Allocation]:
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
            "resources": share(resource_amounts),
            "cells": _allocated_cells_reader(share),
            "devices": share(list_of(share(allocated_device), MAX_DEVICES, named_by="address")),
            "layout": share(layout),
            "providers": share(allocated_providers),
            "reconfigurations": list_of(reconfiguration, MAX_GUEST_DEVICES, named_by="address"),
            "former_hardware": _former_hardware,
            "metadata": share(free_form()),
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
