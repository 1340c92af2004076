"""The rules about slices of devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from numasched.model import AllocatedDevice
from numasched.testing._rules.case import BrokenRule, Case, Violations, slots_of


def slice_violations(
    case: Case, host_cell_of: Mapping[int, int], slices: Sequence[AllocatedDevice]
) -> Violations:
    asked = Counter((request.name, request.guest_cell) for request in case.guest.slices)
    given = Counter((entry.slice, entry.guest_cell) for entry in slices)
    if asked != given:
        yield BrokenRule("slices", f"the slices and their guest cells are {dict(given)}, not {dict(asked)}")
        return
    for entry in slices:
        cell = case.devices[entry.address].cell
        if entry.guest_cell is not None and cell != host_cell_of[entry.guest_cell]:
            details = f"accel:slices.{entry.guest_cell} needs it on {host_cell_of[entry.guest_cell]}"
            yield BrokenRule("A5", f"{entry.address} is on cell {cell}; {details}")
    yield from slot_violations(case, slices)


def slot_violations(case: Case, slices: Sequence[AllocatedDevice]) -> Violations:
    """Check that the devices can be cut this way, beside the slices of other guests."""
    held = list(case.held_slices)
    for entry in slices:
        device, subject = case.devices[entry.address], f"{entry.slice} at {entry.start} of {entry.address}"
        if not (slots := slots_of(device, entry)):
            yield BrokenRule("slices", f"there is no slice {subject}")
            continue
        others = [other for other in held if other.address == entry.address]
        for other in others:
            if slots & slots_of(device, other):
                yield BrokenRule("slices", f"{subject} overlaps {other.slice} at {other.start}")
            for first, second in ((entry, other), (other, entry)):
                if (own := device.slices.get(first.slice or "")) and second.slice in own.excludes:
                    yield BrokenRule("slices", f"{subject} is beside {other.slice}; one excludes the other")
            if len(slots) != len(slots_of(device, other)) and not device.mixed_slices:
                yield BrokenRule("slices", f"{subject} is beside {other.slice}, but mixed_slices is false")
        most = device.slices[str(entry.slice)].max
        if most is not None and [other.slice for other in others].count(entry.slice) >= most:
            yield BrokenRule("slices", f"{subject} is one more than its max of {most}")
        held.append(entry)
