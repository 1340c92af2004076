"""What a guest sees of its CPUs and devices. That must not change while the guest runs.

Most allocations store no layout, because it follows from their pins and devices. It is stored once it does
not: after a live migration or a change of ports, or if the request asks for another CPU topology.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from itertools import product

import attrs

from numasched.model import (
    AllocatedDevice,
    Allocation,
    Device,
    DeviceType,
    GuestDevice,
    GuestLayout,
    Host,
    Port,
)
from numasched.model._internal import as_claimed, copy_allocation, port_name
from numasched.specs._internal import CpuTopology, device_of_port

# For these ports the VF stays with the host, which passes its traffic on.
_FORWARDED = ("macvtap", "virtio-forwarder")
# Guests without devices have few different layouts, and looking one up is quicker than building it.
_shared_layout = functools.lru_cache(maxsize=256)(GuestLayout)


def layout_of(allocation: Allocation, host: Host, ports: Sequence[Port] | None = None) -> GuestLayout:
    """Return the stored layout, or else the one that follows from the pins and devices.

    ``ports`` default to those of the stored request.
    """
    return allocation.layout or _derived_layout(allocation, host, ports)


def _with_layout(allocation: Allocation, host: Host, layout: GuestLayout) -> Allocation:
    stored = None if layout == _derived_layout(allocation, host) else layout
    return allocation if stored == allocation.layout else copy_allocation(allocation, layout=stored)


def _derived_layout(allocation: Allocation, host: Host, ports: Sequence[Port] | None = None) -> GuestLayout:
    """Return the layout that follows from the pins and devices. Running guests rely on this rule."""
    sockets, threads = _topology_of_pins(allocation, host)
    topoext = _needs_topoext(host, threads)
    if not allocation.devices:
        return _shared_layout(sockets=sockets, threads=threads, topoext=topoext)
    slots: Counter[int] = Counter()
    devices = []
    for cell, kind in zip(
        _nearest_cells(allocation, host), agent_kinds(allocation, host, ports), strict=True
    ):
        if kind or cell is None:
            devices.append(GuestDevice(cell=cell))
        else:
            devices.append(GuestDevice(cell=cell, slot=slots[cell]))
            slots[cell] += 1
    return GuestLayout(
        sockets=sockets,
        threads=threads,
        topoext=topoext,
        cell_slots=slots,
        devices=tuple(devices),
    )


def agent_kinds(allocation: Allocation, host: Host, ports: Sequence[Port] | None = None) -> list[str | None]:
    """Return, for each device, the kind of thing that the agent attaches. None is a ``hostdev``."""
    if ports is None:
        ports = allocation.request.ports if allocation.request else ()
    held = _held(allocation, host)
    kinds = {}
    for number, port in enumerate(ports):
        if port.vnic_type in _FORWARDED:
            named = [device for entry, device in held if entry.requester == port_name(port, number)]
            if own := device_of_port(port, named):
                kinds[own.address] = port.vnic_type
    kinds |= {device.address: "vdpa" for _, device in held if device.type is DeviceType.VDPA}
    return [kinds.get(entry.address, entry.function and "function") for entry in allocation.devices]


def _held(allocation: Allocation, host: Host) -> list[tuple[AllocatedDevice, Device]]:
    known = (
        {device.address: device for device in as_claimed(host, allocation).devices}
        if allocation.devices
        else {}
    )
    return [(entry, known[entry.address]) for entry in allocation.devices]


def _nearest_cells(allocation: Allocation, host: Host) -> list[int | None]:
    """Return each device's guest cell: the one that its entry names, or else the one on its host cell."""
    on_host_cell: dict[int | None, int] = {cell.host_cell: cell.guest_cell for cell in allocation.cells}
    return [
        entry.guest_cell if entry.guest_cell in on_host_cell.values() else on_host_cell.get(device.cell)
        for entry, device in _held(allocation, host)
    ]


def _needs_topoext(host: Host, threads: int) -> bool:
    return threads > 1 and "AMD" in str(host.cpu_info.get("vendor")).upper()


def _cell_of_vcpu(allocation: Allocation) -> dict[int, int]:
    return {vcpu: cell.guest_cell for cell in allocation.cells for vcpu in (*cell.vcpus, *cell.pins)}


def _core_of_vcpu(allocation: Allocation, host: Host) -> dict[int, tuple[int, ...]]:
    """Return the host core of each pinned vCPU."""
    cores = {cell.id: cell.cores for cell in as_claimed(host, allocation).cells}
    found = {}
    for cell in allocation.cells:
        core_of = _core_of_cpu(cores[cell.host_cell])
        found.update({vcpu: core_of[cpu] for vcpu, cpu in cell.pins.items()})
    return found


@functools.lru_cache(maxsize=64)
def _core_of_cpu(cores: tuple[tuple[int, ...], ...]) -> dict[int, tuple[int, ...]]:
    return {cpu: core for core in cores for cpu in core}


def _topology_of_pins(allocation: Allocation, host: Host) -> tuple[int, int]:
    """Return the sockets and threads. No socket spans two cells, and only real siblings share a core."""
    cell_of, core_of = _cell_of_vcpu(allocation), _core_of_vcpu(allocation, host)
    if not (vcpus := sorted(cell_of)):
        return 1, 1
    per_socket = _widest_run([cell_of[vcpu] for vcpu in vcpus], within=len(vcpus))
    return len(vcpus) // per_socket, _widest_run(
        [core_of.get(vcpu, vcpu) for vcpu in vcpus], within=per_socket
    )


def _widest_run(places: list[object], within: int) -> int:
    """Return the largest divisor of ``within`` that splits the vCPUs into runs with equal ``places``."""
    return math.gcd(within, *(vcpu for vcpu in range(1, len(places)) if places[vcpu] != places[vcpu - 1]))


def with_topology(allocation: Allocation, host: Host, allowed: Sequence[CpuTopology]) -> Allocation:
    """Return the allocation of a guest that is about to start with one of the ``allowed`` CPU topologies."""
    layout = layout_of(allocation, host)

    def preference(topology: CpuTopology) -> tuple[int, ...]:
        return (
            (topology.sockets, topology.threads) == (layout.sockets, layout.threads),
            topology.sockets % layout.sockets == 0,  # no socket spans two cells
            topology.threads == layout.threads,
            -topology.threads,
            topology.sockets,
        )

    sockets, _, threads = max(allowed, key=preference)
    chosen = attrs.evolve(layout, sockets=sockets, threads=threads, topoext=_needs_topoext(host, threads))
    return allocation if chosen == layout else copy_allocation(allocation, layout=chosen)


def with_devices_changed(before: Allocation, after: Allocation, host: Host) -> Allocation:
    """Return ``after`` with the layout of ``before``. It has the same entries, but for a few devices.

    A running guest cannot gain or lose a bus. So a detached device leaves its slot empty, and an attached one
    takes an empty slot of its cell. If there is none, it has no cell and libvirt picks its address.
    """
    if after.devices == before.devices:
        return after
    layout = layout_of(before, host)
    kept = {id(entry): place for entry, place in zip(before.devices, layout.devices, strict=True)}
    places = []
    for entry, cell, kind in zip(
        after.devices, _nearest_cells(after, host), agent_kinds(after, host), strict=True
    ):
        if id(entry) in kept:
            places.append(kept[id(entry)])
        elif kind or cell is None:
            places.append(GuestDevice(cell=cell))
        else:
            slots = [GuestDevice(cell=cell, slot=slot) for slot in range(layout.cell_slots.get(cell, 0))]
            places.append(next((slot for slot in slots if slot not in layout.devices), GuestDevice()))
    return _with_layout(after, host, attrs.evolve(layout, devices=tuple(places)))


def with_new_size(before: Allocation, after: Allocation, host: Host) -> Allocation:
    """Return ``after`` with the CPU topology of its own pins, and its devices where ``before`` has them."""
    devices = layout_of(with_devices_changed(before, attrs.evolve(before, devices=after.devices), host), host)
    layout = attrs.evolve(
        _derived_layout(after, host), cell_slots=devices.cell_slots, devices=devices.devices
    )
    return _with_layout(after, host, layout)


def same_cells(first: Allocation, second: Allocation) -> bool:
    """Return whether both have the same guest cells, with the same vCPUs."""
    cells = [{cell.guest_cell: cell.vcpus for cell in allocation.cells} for allocation in (first, second)]
    return cells[0] == cells[1]


def with_layout_of(source: Allocation, source_host: Host, moved: Allocation, host: Host) -> Allocation:
    """Return ``moved`` with the layout of ``source``. Each device takes the place of the one it replaces.

    The devices are put in the source's order, which decides the addresses that are left to libvirt.
    """
    layout = layout_of(source, source_host)
    if not (source.devices or moved.devices):
        return _with_layout(moved, host, layout)
    old = list(map(_device_facts, _held(source, source_host), [place.cell for place in layout.devices]))
    new = list(map(_device_facts, _held(moved, host), _nearest_cells(moved, host)))

    def differences(pair: tuple[int, int]) -> list[bool]:
        return [was != now for was, now in zip(old[pair[0]], new[pair[1]], strict=True)]

    successors: dict[int, int] = {}
    unpaired = set(range(len(new)))
    for was, now in sorted(product(range(len(old)), unpaired), key=differences):
        if was not in successors and now in unpaired:
            successors[was] = now
            unpaired.remove(now)
    paired = sorted(successors)
    order = [*[successors[was] for was in paired], *sorted(unpaired)]
    places = (*[layout.devices[was] for was in paired], *[GuestDevice()] * len(unpaired))
    if order != sorted(order):
        moved = attrs.evolve(moved, devices=tuple([moved.devices[now] for now in order]))
    return _with_layout(moved, host, attrs.evolve(layout, devices=places))


def has_layout_of(source: Allocation, source_host: Host, moved: Allocation, host: Host) -> bool:
    """Return whether the guest sees the same at both ends of a move, as far as they list its cells."""
    if not same_cells(source, moved):
        return True
    return layout_of(source, source_host) == layout_of(moved, host) and all(
        was.requester in (None, now.requester) for was, now in zip(source.devices, moved.devices, strict=True)
    )


def _device_facts(held: tuple[AllocatedDevice, Device], cell: int | None) -> tuple[object, ...]:
    """Return what a device and its successor should have in common, the most telling first."""
    entry, device = held
    return (
        (entry.function, entry.slice),
        entry.requester or entry.address,  # an imported port is named after its device's address
        (device.type, device.tags.get("physical_network")),
        (device.vendor_id, device.product_id),
        entry.guest_cell,
        cell,
    )


def is_true_to_host(allocation: Allocation, host: Host) -> bool:
    """Return whether the guest's threads are real siblings, and its devices are on the cells that it sees."""
    layout = allocation.layout
    if layout is None:
        return True
    core_of = _core_of_vcpu(allocation, host)
    guest_cores = {(vcpu // layout.threads, core) for vcpu, core in core_of.items()}
    return len(guest_cores) == len(dict(guest_cores)) and all(
        place.cell in (None, cell)
        for place, cell in zip(layout.devices, _nearest_cells(allocation, host), strict=True)
    )
