"""What one instance holds on one host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

import attrs

from numasched.model._checked import Checkable
from numasched.model._converters import (
    to_amounts,
    to_cpus,
    to_data,
    to_member,
    to_names,
    to_numbered,
    to_tuple,
)
from numasched.model._cpuset import NO_CPUS, CpuSet
from numasched.model._fields import copier, field_names
from numasched.model._frozen import EMPTY
from numasched.model._hardware import FormerHardware
from numasched.model._provider import AllocatedProvider, to_allocated_providers
from numasched.model._request import Request, as_stored


class Role(StrEnum):
    """Which end of an unfinished move an allocation is."""

    SOURCE = "source"
    DESTINATION = "destination"


def _to_role(value: Role | str | None) -> Role | None:
    return value if value is None or type(value) is Role else to_member(Role, value)


@attrs.frozen(weakref_slot=False)
class AllocatedCell:
    """One guest cell on one host cell. ``pins`` maps guest CPUs to host CPUs; other ``vcpus`` float."""

    guest_cell: int
    host_cell: int
    vcpus: CpuSet = attrs.field(default=NO_CPUS, converter=to_cpus)
    memory_mb: int = 0
    pins: Mapping[int, int] = attrs.field(default=EMPTY, converter=to_numbered)
    reserved_cpus: CpuSet = attrs.field(default=NO_CPUS, converter=to_cpus)
    page_size_kb: int | None = None


@attrs.frozen(weakref_slot=False)
class AllocatedDevice:
    """A whole device, one share of a ``function`` on it, or a ``slice`` of it from the slot ``start``.

    ``requester`` is the port's id (``port-N`` for the Nth port, from 0, if it has none), or the name
    of the alias or profile.
    """

    address: str
    requester: str | None = None
    guest_cell: int | None = None
    function: str | None = None
    slice: str | None = attrs.field(default=None, kw_only=True)
    start: int | None = attrs.field(default=None, kw_only=True)
    #: The id of the call that attached it to the running guest.
    request_id: str | None = attrs.field(default=None, kw_only=True)


def is_whole(entry: AllocatedDevice) -> bool:
    return entry.function is None and entry.slice is None


@attrs.frozen
class Reconfiguration:
    """What to ``program`` on a device for a guest, and the idle functions that this ``replaces``."""

    address: str
    program: tuple[str, ...] = attrs.field(converter=to_names)
    replaces: tuple[str, ...] = attrs.field(default=(), converter=to_names)


@attrs.frozen(cache_hash=True, kw_only=True)
class GuestCpu:
    """The CPU that a guest was started with: the ``vendor`` and ``features`` of the host that started it.

    If that host gave it a named CPU model, it is one of ``models``.
    """

    vendor: str | None = None
    models: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    features: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    #: Whether that host's ``cpu_mode`` was ``host-model``.
    host_model: bool = False


@attrs.frozen(kw_only=True, weakref_slot=False)
class GuestDevice:
    """Where a guest sees a device: on the guest ``cell``, in this PCI ``slot`` of that cell, from 0.

    A device without a slot gets its address from libvirt or from the agent.
    """

    cell: int | None = None
    slot: int | None = None


def _to_guest_devices(items: Iterable[GuestDevice]) -> tuple[GuestDevice, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen(kw_only=True, weakref_slot=False)
class GuestLayout:
    """What a guest was started with, and sees for as long as it runs.

    Its vCPUs are divided into ``sockets``, and into cores of this many ``threads``. ``topoext`` is the CPU
    feature by which an AMD guest learns of its threads. ``cell_slots`` counts the PCI slots of each guest
    cell, empty ones included. ``devices`` has one entry for each of the allocation's devices, in their order.
    """

    sockets: int = 1
    threads: int = 1
    topoext: bool = False
    cell_slots: Mapping[int, int] = attrs.field(default=EMPTY, converter=to_numbered)
    devices: tuple[GuestDevice, ...] = attrs.field(default=(), converter=_to_guest_devices)


@attrs.frozen(kw_only=True)
class Reservation:
    """A promise of ``count`` slots with the hardware that ``request`` asks for, until ``expires_at``."""

    name: str
    count: int = 1
    expires_at: datetime | None = None
    request: Request


def _to_cells(items: Iterable[AllocatedCell]) -> tuple[AllocatedCell, ...]:
    return items if type(items) is tuple else to_tuple(items)


def _to_devices(items: Iterable[AllocatedDevice]) -> tuple[AllocatedDevice, ...]:
    return items if type(items) is tuple else to_tuple(items)


def _to_reconfigurations(items: Iterable[Reconfiguration]) -> tuple[Reconfiguration, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen(weakref_slot=False)
class Allocation(Checkable):
    """Everything that an instance holds on a host, with the request that made it.

    ``resources`` are of the host itself, and ``providers`` has what it holds of other providers.
    ``reconfigurations`` are what its devices must be programmed with, until the agent reports that they are.
    ``request_id`` is the id of the request that made it, and ``request_digest`` tells that request from
    another with the same id. ``earlier_request_ids`` are those of the instance's boot and other moves.
    ``former_hardware`` is set while the claim does not hold, because its host's hardware has changed.
    ``started_cpu`` is set if the guest was started with another CPU than its host now gives.
    ``layout`` is None while what the guest sees follows from its pins and devices.
    ``waits_for`` names the victims that must still be released before the guest may start. A victim's
    ``preempted_by`` names the instances that wait for it on other hosts.
    In a ``reservation``, ``slot`` is the slot's name. An unused slot has that name as its ``instance`` too.
    """

    instance: str
    resources: Mapping[str, int] = attrs.field(default=EMPTY, converter=to_amounts)
    cells: tuple[AllocatedCell, ...] = attrs.field(default=(), converter=_to_cells)
    devices: tuple[AllocatedDevice, ...] = attrs.field(default=(), converter=_to_devices)
    project_id: str | None = None
    flavor: str | None = None
    server_group: str | None = None
    request: Request | None = None
    role: Role | None = attrs.field(default=None, converter=_to_role)
    claimed_at: datetime | None = None
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    reconfigurations: tuple[Reconfiguration, ...] = attrs.field(default=(), converter=_to_reconfigurations)
    providers: tuple[AllocatedProvider, ...] = attrs.field(
        default=(), kw_only=True, converter=to_allocated_providers
    )
    request_id: str | None = attrs.field(default=None, kw_only=True)
    request_digest: str | None = attrs.field(default=None, kw_only=True)
    earlier_request_ids: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)
    #: The ids of the calls that attached devices to the instance.
    attach_request_ids: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)
    former_hardware: FormerHardware | None = attrs.field(default=None, kw_only=True)
    started_cpu: GuestCpu | None = attrs.field(default=None, kw_only=True)
    layout: GuestLayout | None = attrs.field(default=None, kw_only=True)
    priority: int = attrs.field(default=0, kw_only=True)
    preemptible: bool = attrs.field(default=False, kw_only=True)
    waits_for: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)
    preempted_by: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)
    reservation: Reservation | None = attrs.field(default=None, kw_only=True)
    slot: str | None = attrs.field(default=None, kw_only=True)

    @property
    def is_unused_slot(self) -> bool:
        """Whether it is a reservation's slot that no guest has taken."""
        return self.slot == self.instance


#: Like `attrs.evolve` but several times quicker. The fields that are given must be frozen already.
copy_allocation = copier(Allocation, field_names(Allocation))


def at_rest(allocation: Allocation) -> Allocation:
    """Return the allocation as it is once its move has ended."""
    request = allocation.request and as_stored(allocation.request)
    return copy_allocation(allocation, role=None, request=request)


def resizes_in_place(allocation: Allocation) -> bool:
    """Tell whether this is the new size of an open resize in place, which overlaps the old one."""
    return allocation.role is Role.DESTINATION and bool(allocation.request and allocation.request.in_place)


def total_resources(allocation: Allocation) -> Counter[str]:
    """Return what the allocation holds of each resource class, of the host and of other providers."""
    total = Counter(allocation.resources)
    for entry in allocation.providers:
        total.update(entry.resources)
    return total
