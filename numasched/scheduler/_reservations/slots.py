"""Turning an unused slot into a guest's allocation, and back. What it holds stays the same."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

import attrs

from numasched.errors import InvalidRequest
from numasched.fleet._internal import Holding
from numasched.hardware._internal import slot_fault, without_port
from numasched.model import AllocatedDevice, AllocatedProvider, Allocation, Port, Request, Reservation
from numasched.model._internal import copier, copy_allocation, named_ports, port_resources, port_without_ids
from numasched.stores._internal import Transaction

Entry = TypeVar("Entry", AllocatedDevice, AllocatedProvider)

#: Copies what an allocation holds, and leaves out whatever is about its guest.
_copy_hardware = copier(
    Allocation, ("resources", "cells", "devices", "providers", "reconfigurations", "former_hardware")
)


def _given_to(
    held: Allocation,
    instance: str,
    request: Request,
    reservation: Reservation,
    slot: str,
    now: datetime | None,
) -> Allocation:
    return _copy_hardware(
        held,
        instance=instance,
        project_id=request.project_id,
        flavor=request.flavor.name if request.flavor else None,
        server_group=request.server_group.name if request.server_group else None,
        request=request,
        claimed_at=now,
        priority=0 if instance == slot else request.priority,
        preemptible=instance != slot and request.preemptible,
        reservation=reservation,
        slot=slot,
    )


def as_slot(placed: Allocation, reservation: Reservation) -> Allocation:
    """Return the unused slot for an allocation that was placed under the slot's name."""
    name = placed.instance
    return _given_to(placed, name, reservation.request, reservation, name, placed.claimed_at)


def take_slot(slot: Allocation, instance: str, request: Request, now: datetime | None) -> Allocation:
    """Return the allocation of a guest that takes this unused slot."""
    assert slot.reservation is not None and slot.slot is not None
    held = _given_to(slot, instance, request, slot.reservation, slot.slot, now)
    return _with_requesters(held, _matching_ports(slot.reservation.request, request))


def hold_again(txn: Transaction, leaving: list[Holding]) -> Allocation | None:
    """Turn the allocation of a guest that leaves its slot into the unused slot, and return that allocation.

    If both ends of a move leave, the slot stays at the source unless only the destination works.
    """
    # A claim that waits for victims overlaps them, so it cannot become the slot.
    ends = [
        (host, held)
        for host, held in leaving
        if held.slot is not None and not held.is_unused_slot and not held.waits_for
    ]
    if not ends:
        return None
    host, held = min(ends, key=lambda end: slot_fault(end[1], txn.host(end[0])) is not None)
    assert held.reservation is not None and held.slot is not None
    reservation, own = held.reservation, held.request or held.reservation.request
    name, bare = free_name(txn, held.slot), held
    names = _matching_ports(own, reservation.request)
    for port_id, port in named_ports(own).items():
        if port_id not in names:  # it was attached later, and is no part of the slot
            bare = without_port(bare, port_id, port_resources(port), ())
            bare = attrs.evolve(bare, devices=[entry for entry in bare.devices if entry.requester != port_id])
    slot = _given_to(bare, name, reservation.request, reservation, name, txn.snapshot.now())
    txn.replace(host, held, _with_requesters(slot, names))
    return held


def free_name(txn: Transaction, name: str) -> str:
    """Return the name for a slot, or one like it if an instance has that."""
    while txn.holdings(name):
        name += "+"
    return name


def _matching_ports(request: Request, other: Request) -> dict[str, str]:
    """Pair the ports that differ only in their ids, in order. Map each name to that of its pair."""
    if not request.ports:
        return {}
    names, left = {}, named_ports(other)
    for name, port in named_ports(request).items():
        kind = port_without_ids(port)
        if match := next((key for key, like in left.items() if port_without_ids(like) == kind), None):
            names[name] = match
            del left[match]
    return names


def _with_requesters(held: Allocation, names: Mapping[str, str]) -> Allocation:
    if all(old == new for old, new in names.items()):
        return held
    return copy_allocation(
        held, devices=_renamed(held.devices, names), providers=_renamed(held.providers, names)
    )


def _renamed(entries: tuple[Entry, ...], names: Mapping[str, str]) -> tuple[Entry, ...]:
    return tuple(
        [
            attrs.evolve(entry, requester=names.get(entry.requester or "", entry.requester))
            for entry in entries
        ]
    )


def check_detach(held: Allocation, port: Port, holds_device: bool) -> None:
    """Refuse to take from a guest a port without which its slot would be less than was reserved."""
    if held.reservation is None or held.request is None:
        return
    counts = holds_device or port.resource_request or port.physnet or port.tunneled
    if counts and port.id in _matching_ports(held.request, held.reservation.request):
        refuse_in_slot(held, f"detaching the port {port.id}")


def refuse_in_slot(held: Allocation, action: str) -> None:
    """Raise `InvalidRequest` if the allocation is a slot, whose hardware the action would change."""
    if held.reservation is not None:
        what = "is an unused slot" if held.is_unused_slot else "is in a slot"
        problem = f"{what} of the reservation {held.reservation.name}, so {action} is not possible"
        raise InvalidRequest(problem, key="instance", value=held.instance)


def refuse_unused_slot(held: Allocation, action: str) -> None:
    """Raise `InvalidRequest` if the action needs a guest, and the allocation is a slot without one."""
    if held.is_unused_slot:
        refuse_in_slot(held, action)
