"""The state of a fleet's reservations."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import attrs

from numasched.fleet._internal import FleetView, Holding, destination_last
from numasched.hardware._internal import slot_fault
from numasched.model import Reason


@attrs.frozen(kw_only=True)
class SlotStatus:
    """One slot: its ``host``, the ``instance`` that has it if any, and the ``fault`` if it has failed."""

    name: str
    host: str
    instance: str | None
    fault: Reason | None


@attrs.frozen(kw_only=True)
class ReservationStatus:
    """A reservation of ``count`` slots. ``available`` counts the ``slots`` that a guest could take now."""

    name: str
    project_id: str | None
    flavor: str | None
    count: int
    available: int
    expires_at: datetime | None
    slots: tuple[SlotStatus, ...]


def slots_of(view: FleetView, name: str) -> dict[str, list[Holding]]:
    """Return the allocations of each slot of the reservation, in order. A slot in a move has two."""
    slots: dict[str, list[Holding]] = {}
    for host in view.slots.hosts.get(name, ()):
        for held in view.hosts[host].allocations:
            if held.reservation is not None and held.reservation.name == name:
                slots.setdefault(held.slot or "", []).append((host, held))
    return {slot: destination_last(slots[slot]) for slot in sorted(slots, key=lambda slot: (len(slot), slot))}


def list_reservations(view: FleetView) -> list[ReservationStatus]:
    return [status_of(view, name) for name in sorted(view.slots.hosts)]


def status_of(view: FleetView, name: str) -> ReservationStatus:
    reservation, slots = view.slots.reservation(name), tuple(_statuses(view, name))
    assert reservation is not None and reservation.request.flavor is not None
    return ReservationStatus(
        name=name,
        project_id=reservation.request.project_id,
        flavor=reservation.request.flavor.name,
        count=reservation.count,
        available=sum(slot.instance is None and slot.fault is None for slot in slots),
        expires_at=reservation.expires_at,
        slots=slots,
    )


def _statuses(view: FleetView, name: str) -> Iterator[SlotStatus]:
    for slot, ends in slots_of(view, name).items():
        faults = [(slot_fault(held, view.hosts[host]), host, held) for host, held in ends]
        fault, host, held = min(faults, key=lambda end: end[0] is not None)
        yield SlotStatus(
            name=slot, host=host, instance=None if held.is_unused_slot else held.instance, fault=fault
        )
