"""Labels and symbols that the terminal and HTML renderers share.

Names are returned unescaped. Each renderer escapes them for its own output.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from string import ascii_uppercase

from numasched.errors import some_of
from numasched.formats._rendering.picture import (
    Amount,
    CellPicture,
    Core,
    DevicePicture,
    HostPicture,
    Thread,
    Use,
)
from numasched.hardware._internal import pages_in_words
from numasched.model import Allocation, CpuSet

#: Each use of a CPU, with its mark and its meaning.
LEGEND = {
    Use.PINNED: ("A", "pinned to guest A"),
    Use.RESERVED: ("a", "reserved for guest A"),
    Use.FREE: (".", "free"),
    Use.SHARED: ("~", "shared by floating guests"),
    Use.HOST: ("-", "kept for the host"),
    Use.GIVEN_TWICE: ("!", "given out twice"),
}
GUEST_COLUMNS = ("guest", "flavor", "vCPUs", "MB", "cells", "pinned CPUs")
_MIN_RUN = 3


def in_key_order(picture: HostPicture) -> list[Allocation]:
    """Order the allocations with pinned guests first, so that those get the shortest keys."""
    return sorted(picture.allocations, key=lambda allocation: not any(cell.pins for cell in allocation.cells))


def guest_keys(picture: HostPicture) -> dict[str, str]:
    """Give each instance a key of letters: A to Z, then AA, AB and so on."""
    instances = dict.fromkeys(allocation.instance for allocation in in_key_order(picture))
    return {instance: _letters(number) for number, instance in enumerate(instances)}


def _letters(number: int) -> str:
    more, last = divmod(number, len(ascii_uppercase))
    return (_letters(more - 1) if more else "") + ascii_uppercase[last]


def mark_of(thread: Thread, keys: Mapping[str, str]) -> str:
    if thread.use is Use.PINNED:
        return keys[thread.instances[0]]
    return keys[thread.instances[0]].lower() if thread.use is Use.RESERVED else LEGEND[thread.use][0]


def state_of(picture: HostPicture) -> str:
    unusual = {"disabled": not picture.enabled, "down": not picture.up}
    return ", ".join(word for word, holds in unusual.items() if holds) or "enabled"


def subtitle_of(picture: HostPicture) -> str:
    """Describe the host's state. A legacy host gets a note, since the CPU symbols cannot show that."""
    legacy = picture.legacy and picture.cells
    return state_of(picture) + ("; legacy: its CPUs serve pinned and floating guests" if legacy else "")


def cell_title(cell: CellPicture) -> str:
    return f"cell {cell.id}" if cell.socket is None else f"cell {cell.id}, socket {cell.socket}"


def cores_by_cache(cell: CellPicture) -> list[list[Core]]:
    groups: dict[int | None, list[Core]] = {}
    for core in cell.cores:
        groups.setdefault(core.l3_group, []).append(core)
    return list(groups.values())


def host_amounts(picture: HostPicture) -> Iterator[tuple[str, Amount, str]]:
    """Yield a label, an amount and a unit for each resource of the host, and of its nested providers."""
    yield from ((name, amount, "") for name, amount in picture.resources.items())
    for provider in picture.providers:
        label = provider.name if provider.cell is None else f"{provider.name} (cell {provider.cell})"
        yield from ((label, amount, name) for name, amount in provider.resources.items())


def cell_amounts(cell: CellPicture) -> Iterator[tuple[str, Amount, str]]:
    """Yield a label, an amount and a unit for each resource of a cell."""
    for pages in cell.pages:
        yield pages_in_words(pages.size_kb), Amount(pages.used_mb, pages.total_mb), "MB"
    if cell.floating_vcpus.total or cell.floating_vcpus.used:
        yield "floating", cell.floating_vcpus, "vCPUs"


def networks_of(cell: CellPicture) -> str:
    return ", ".join([*sorted(cell.physnets), *(["tunnels"] if cell.tunneled else [])])


def share_used(amount: Amount) -> float:
    """Return the fraction in use, from 0 to 1."""
    return min(amount.used / amount.total, 1.0) if amount.total else float(amount.used > 0)


def devices_by_cell(picture: HostPicture) -> dict[int | None, list[DevicePicture]]:
    """Group the devices by cell id. Devices whose cell is unknown are under None."""
    found: dict[int | None, list[DevicePicture]] = {None: [], **{cell.id: [] for cell in picture.cells}}
    for device in picture.devices:
        found.get(device.cell, found[None]).append(device)
    return found


def device_runs(devices: list[DevicePicture]) -> Iterator[tuple[DevicePicture, str]]:
    """Yield each device with its label. Several identical unused devices are collapsed into one."""
    for _, alike in groupby(
        devices,
        lambda device: (device.description, device.state, device.instances, device.functions, device.slots),
    ):
        run = list(alike)
        if len(run) < _MIN_RUN or run[0].instances:
            yield from ((device, device.address) for device in run)
        else:
            yield run[0], f"{run[0].address} +{len(run) - 1} more"


def parts_of(device: DevicePicture) -> Iterator[str]:
    """Describe a device's slices or functions."""
    if device.slots is not None:
        for part in device.slots.held:
            slots = CpuSet(range(part.start, part.start + part.size))
            noun = "slots" if part.size > 1 else "slot"
            yield f"{noun} {slots} of {device.slots.total}: {part.name} for {part.instance}"
        room = [f"{count} x {name}" for name, count in device.slots.room.items()]
        yield f"room for {' or '.join(room) or 'no slice'}"
    for function in device.functions:
        if function.configured:
            yield f"function {function.name}: {function.shares.used} of {function.shares.total} shares"
    if others := [function.name for function in device.functions if not function.configured]:
        yield f"not programmed: {', '.join(others)}"


def _slot_note(allocation: Allocation) -> str | None:
    return "unused slot" if allocation.is_unused_slot else allocation.slot and f"in {allocation.slot}"


def _priority_note(allocation: Allocation) -> str:
    if allocation.waits_for:
        return f"waits for {some_of(list(allocation.waits_for))}"
    return f"preemptible at priority {allocation.priority}" if allocation.preemptible else ""


def guest_row(allocation: Allocation) -> tuple[str, ...]:
    """Return the values of `GUEST_COLUMNS` for one guest."""
    amounts = allocation.resources
    notes = [note for note in (_slot_note(allocation), allocation.role, _priority_note(allocation)) if note]
    in_cells = sum(len(cell.vcpus) for cell in allocation.cells)
    return (
        allocation.instance + (f" ({', '.join(notes)})" if notes else ""),
        allocation.flavor or "",
        str(in_cells or amounts.get("VCPU", 0) + amounts.get("PCPU", 0)),
        str(amounts.get("MEMORY_MB", sum(cell.memory_mb for cell in allocation.cells))),
        str(CpuSet(cell.host_cell for cell in allocation.cells)),
        str(CpuSet(cpu for cell in allocation.cells for cpu in cell.pins.values())).replace(",", ", "),
    )
