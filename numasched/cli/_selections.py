"""The text that shows a selection: its host, CPUs, memory and devices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from numasched.errors import printable
from numasched.formats._internal import amounts_in_words, device_in_words, memory_in_words
from numasched.formats._libvirt._internal import floating_cpus
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    AllocatedProvider,
    Fleet,
    Host,
    Reconfiguration,
    Role,
)
from numasched.model._internal import as_claimed
from numasched.scheduler import Selection

_PINS_A_LINE = 12
_LABEL_WIDTH = 14


def selections_text(selections: Iterable[Selection], fleet: Fleet) -> str:
    """Return a paragraph for each selection."""
    hosts = {host.name: host for host in fleet.hosts}
    paragraphs = (_lines(selection, hosts[selection.host]) for selection in selections)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs)


def _lines(selection: Selection, host: Host) -> Iterator[str]:
    allocation = selection.allocation
    verb = "is moving to" if allocation.role is Role.DESTINATION else "goes to"
    host = as_claimed(host, allocation)
    yield f"{selection.instance} {verb} {selection.host}"
    yield from _labelled("  resources", [amounts_in_words(allocation.resources)])
    for cell in allocation.cells:
        yield f"  guest cell {cell.guest_cell} is on host cell {cell.host_cell}"
        yield from _cell_lines(cell, host)
    yield from _labelled("  devices", (_device(held, host) for held in allocation.devices))
    yield from _labelled("  providers", map(_provider, allocation.providers))
    yield from _labelled("  program", map(_programming, selection.reconfigurations))
    yield from _labelled("  waits for", selection.victims)
    alternates = ", ".join(alternate.host for alternate in selection.alternates)
    yield from _labelled("  alternates", [alternates] if alternates else [])


def _labelled(label: str, lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        yield f"{label:<{_LABEL_WIDTH}}{line}"
        label = ""


def _cell_lines(cell: AllocatedCell, host: Host) -> Iterator[str]:
    yield from _labelled("    pins", _pin_rows(cell))
    if floating := cell.vcpus - cell.pins.keys():
        yield from _labelled("    floating", [f"vCPU {floating}{_floating_cpus_text(cell, host)}"])
    if cell.reserved_cpus:
        yield from _labelled("    reserved", [f"host CPU {cell.reserved_cpus}"])
    yield from _labelled("    memory", [memory_in_words(cell)])


def _pin_rows(cell: AllocatedCell) -> Iterator[str]:
    pins = sorted(cell.pins.items())
    width = max((len(str(number)) for pin in pins for number in pin), default=0)
    for start in range(0, len(pins), _PINS_A_LINE):
        row = pins[start : start + _PINS_A_LINE]
        yield "vCPU      " + " ".join(f"{vcpu:>{width}}" for vcpu, _ in row)
        yield "host CPU  " + " ".join(f"{cpu:>{width}}" for _, cpu in row)


def _floating_cpus_text(held: AllocatedCell, host: Host) -> str:
    cell = next(cell for cell in host.cells if cell.id == held.host_cell)
    return f" on host CPU {floating_cpus(host, cell)}"


def _device(held: AllocatedDevice, host: Host) -> str:
    facts = [] if held.function is None else [f"one share of {held.function}"]
    if held.slice is not None:
        facts.append(f"slice {held.slice} at slot {held.start}")
    for device in host.devices:
        if device.address == held.address:
            facts.append(device_in_words(device))
            if device.cell is not None:
                facts.append(f"on host cell {device.cell}")
    if held.requester:
        facts.append(f"for {held.requester}")
    return f"{held.address}  {', '.join(filter(None, facts))}".rstrip()


def _provider(held: AllocatedProvider) -> str:
    requester = "" if held.requester is None else f", for {held.requester}"
    return f"{held.name}  {amounts_in_words(held.resources)}{requester}"


def _programming(change: Reconfiguration) -> str:
    instead = f", in place of {', '.join(change.replaces)}" if change.replaces else ""
    return f"{change.address}  with {', '.join(change.program)}{instead}"
