"""The rules about the CPU topology and the PCI slots that an allocation stores for its running guest."""

from __future__ import annotations

from numasched.model import Allocation
from numasched.testing._rules.case import BrokenRule, Case, Violations


def guest_layout_violations(case: Case, allocation: Allocation) -> Violations:
    layout, vcpus = allocation.layout, case.guest.vcpus
    if layout is None:
        return
    if all(layout.sockets * cores * layout.threads != vcpus for cores in range(1, vcpus + 1)):
        yield BrokenRule(
            "G1", f"{vcpus} vCPUs are not {layout.sockets} sockets with {layout.threads} threads a core"
        )
    if len(layout.devices) != len(allocation.devices):
        yield BrokenRule("G2", f"the layout has {len(layout.devices)} devices, not {len(allocation.devices)}")
    named = {*layout.cell_slots, *(place.cell for place in layout.devices if place.cell is not None)}
    if unknown := named - {cell.id for cell in case.guest.cells}:
        yield BrokenRule("G2", f"the guest has no cell {min(unknown)}")
    slots = [(cell, slot) for cell, count in layout.cell_slots.items() for slot in range(count)]
    taken = [(place.cell, place.slot) for place in layout.devices if place.slot is not None]
    if len(set(taken) & set(slots)) < len(taken):
        yield BrokenRule("G3", f"the devices have the (cell, slot) pairs {taken}, and the guest has {slots}")
