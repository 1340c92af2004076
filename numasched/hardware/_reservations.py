"""What the slots of reservations mean for one host: their faults, their end, and their programming."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial

import attrs

from numasched.hardware._changes import replace_allocation
from numasched.hardware._resources import devices
from numasched.hardware._resources.functions import reassign_programming
from numasched.hardware._resources.providers import mdev_parents
from numasched.model import Allocation, Code, Fleet, Host, Reason, Reservation
from numasched.model._internal import copy_allocation, is_enabled, trusted

HARDWARE_CHANGED = Code(
    "slot-hardware-changed",
    "the hardware of its slot is gone or has changed",
    "the slot's hardware is gone or has changed",
)
DEVICE_DISABLED = Code(
    "slot-device-disabled", "a device of its slot is disabled", "the slot's device {found} is disabled"
)
HOST_CLOSED = Code("slot-host-closed", "the slot's host is {found}")


def hardware_fault(held: Allocation, host: Host) -> Reason | None:
    """Return why no new guest can have what this slot holds, or None."""
    if held.former_hardware is not None:
        return Reason(HARDWARE_CHANGED)
    if held.devices or held.providers:
        table = (
            host._usage.inventory.devices
            if host._usage
            else devices.capacity(host, tuple([cell.id for cell in host.cells]))
        )
        if table.unavailable:
            for address in [entry.address for entry in held.devices] + mdev_parents(host, held):
                if table.unavailable & table.at([address]):
                    return Reason(DEVICE_DISABLED, found=address)
    return None


def slot_fault(held: Allocation, host: Host) -> Reason | None:
    """Like `hardware_fault`, but a host that is down or disabled counts too."""
    if not (host.up and is_enabled(host)):
        return Reason(HOST_CLOSED, found="disabled" if host.up else "down")
    return hardware_fault(held, host)


def without_reservations(host: Host, has_ended: Callable[[Reservation], bool]) -> Host:
    """Free the unused slots of the reservations that have ended. Their guests become ordinary ones."""
    for held in host.allocations:
        if held.reservation is not None and has_ended(held.reservation):
            host = replace_allocation(host, held, after_reservation(held))
    return host


def after_reservation(held: Allocation) -> Allocation | None:
    """Return what is left of a slot when its reservation ends: an ordinary guest, or nothing."""
    return None if held.is_unused_slot else copy_allocation(held, reservation=None, slot=None)


def has_expired(now: datetime, reservation: Reservation) -> bool:
    return reservation.expires_at is not None and reservation.expires_at <= now


def without_expired(host: Host, now: datetime) -> Host:
    """Return the host as it is at this time. It is the same object if nothing on it has expired."""
    return without_reservations(host, partial(has_expired, now))


def fleet_without_expired(fleet: Fleet, now: datetime) -> Fleet:
    """Return a checked fleet as it is at this time."""
    hosts = tuple([without_expired(host, now) for host in fleet.hosts])
    if all(new is old for new, old in zip(hosts, fleet.hosts, strict=True)):
        return fleet
    return trusted(attrs.evolve(fleet, hosts=hosts))


def with_programming_of_slots(allocation: Allocation, host: Host) -> Allocation:
    """Have a new allocation program the functions that it shares with unused slots. Nobody else will."""
    for slot in host.allocations:
        if slot.reconfigurations and slot.is_unused_slot:
            for old, new in reassign_programming(slot, [allocation, *host.allocations]):
                if old is allocation:
                    allocation = new
    return allocation
