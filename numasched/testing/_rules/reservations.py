"""The rules for the slots of reservations: what stays the same as guests come, go and move."""

from __future__ import annotations

from collections import Counter

from numasched.model import Allocation, Operation
from numasched.testing._rules.case import BrokenRule, Violations


def handover_violations(slot: Allocation, guest: Allocation) -> Violations:
    if slot.reservation is None or slot.slot != slot.instance:
        yield BrokenRule("R1", f"{slot.instance} is not an unused slot")
    if (guest.reservation, guest.slot) != (slot.reservation, slot.slot) or guest.instance == guest.slot:
        yield BrokenRule("R1", f"{guest.instance} is not a guest in that slot")
    if guest.project_id != slot.project_id:
        yield BrokenRule("R2", f"the slot is of the project {slot.project_id}, not {guest.project_id}")
    if slot.server_group not in (None, guest.server_group):
        yield BrokenRule("R2", f"the guest is not in the slot's server group {slot.server_group}")
    ours, theirs = _hardware(slot), _hardware(guest)
    for part in ours:
        if ours[part] != theirs[part]:
            yield BrokenRule("R3", f"the guest has other {part} than the slot")


def _hardware(held: Allocation) -> dict[str, object]:
    """Requesters are left out, since a guest's ports have ids of their own."""
    return {
        "resources": dict(held.resources),
        "cells": held.cells,
        "devices": Counter((e.address, e.guest_cell, e.function, e.slice, e.start) for e in held.devices),
        "providers": Counter((e.name, frozenset(e.resources.items())) for e in held.providers),
    }


def moved_slot_violations(old: Allocation, new: Allocation, operation: Operation) -> Violations:
    stays_behind = operation is Operation.RESIZE and new.slot is None
    if (new.reservation, new.slot) != (old.reservation, old.slot) and not stays_behind:
        yield BrokenRule("R4", f"the source is in the slot {old.slot}, and the destination in {new.slot}")
