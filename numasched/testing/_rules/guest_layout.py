"""The rules about the CPU topology and the PCI slots that an allocation stores for its running guest."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.model import Allocation, Host
from numasched.model._internal import as_claimed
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


def changed_layout_violations(
    source: Host, held: Allocation, destination: Host, moved: Allocation
) -> Violations:
    """Check that a live migration keeps the sockets, the threads and each device's guest cell."""
    if [cell.vcpus for cell in held.cells] == [cell.vcpus for cell in moved.cells]:
        before, after = _seen(as_claimed(source, held), held), _seen(destination, moved)
        if before != after:
            yield BrokenRule("layout-changed", f"(sockets, threads, devices' cells) {before} becomes {after}")


def _seen(host: Host, allocation: Allocation) -> tuple[int, int, list[int | None]]:
    if layout := allocation.layout:
        return layout.sockets, layout.threads, [place.cell for place in layout.devices]
    cores = {cpu: core for cell in host.cells for core in cell.cores for cpu in core}
    places = {
        vcpu: (cell.guest_cell, cores[cell.pins[vcpu]] if vcpu in cell.pins else vcpu)
        for cell in allocation.cells
        for vcpu in cell.vcpus
    }
    ordered = [places[vcpu] for vcpu in sorted(places)] or [(0, 0)]
    per_socket = _largest_group([cell for cell, _ in ordered], len(ordered))
    guest_cells: dict[int | None, int] = {cell.host_cell: cell.guest_cell for cell in allocation.cells}
    near = {device.address: guest_cells.get(device.cell) for device in host.devices}
    cells = [
        near[entry.address] if entry.guest_cell is None else entry.guest_cell for entry in allocation.devices
    ]
    return len(ordered) // per_socket, _largest_group(ordered, per_socket), cells


def _largest_group(places: Sequence[object], divides: int) -> int:
    """Return the largest size of group in which neighbouring vCPUs all have the same place."""
    sizes = [size for size in range(1, divides + 1) if divides % size == 0]
    return max(size for size in sizes if all(place == places[n - n % size] for n, place in enumerate(places)))
