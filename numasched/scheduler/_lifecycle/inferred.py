"""Inferring ports, cells and devices from an allocation. Imported guests have no stored request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from numasched.hardware._internal import Matching
from numasched.model import (
    AllocatedDevice,
    Allocation,
    CpuSet,
    Device,
    DeviceType,
    Guest,
    GuestCell,
    Host,
    NumaPolicy,
    Port,
    Request,
    ServerGroup,
)
from numasched.model._internal import (
    ONE_TIME_USE,
    PCI_ADDRESS,
    DeviceKind,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    FunctionRequest,
    SliceRequest,
    as_claimed,
    bits_of,
    copy_allocation,
    is_whole,
)

_VNIC_TYPES = {DeviceType.VF: "direct", DeviceType.PF: "direct-physical", DeviceType.VDPA: "vdpa"}


class Retained(NamedTuple):
    """What a moving guest keeps from its allocation, although its flavor does not ask for it."""

    cells: tuple[GuestCell, ...] = ()
    devices: tuple[DeviceRequest, ...] = ()
    functions: tuple[FunctionRequest, ...] = ()
    #: Profiles that now ask for more devices than the guest holds. It keeps its own devices instead.
    grown_profiles: frozenset[str] = frozenset()
    #: Whether it keeps CPUs that are reserved for it, such as idle siblings.
    reserved_cpus: bool = False
    #: In a live migration, the requests that replace all but its ports'.
    like_devices: tuple[DeviceRequest, ...] = ()
    slices: tuple[SliceRequest, ...] = ()
    #: In a live migration, the requests that replace all of its slices'.
    like_slices: tuple[SliceRequest, ...] = ()
    #: In a live migration, the types of its mediated devices.
    mdev_types: frozenset[str] = frozenset()


def membership(allocation: Allocation) -> Request:
    group = None if allocation.server_group is None else ServerGroup(allocation.server_group)
    return Request(project_id=allocation.project_id, server_group=group)


def is_nameless(requester: str | None) -> bool:
    """Tell whether a port's id is unknown. It is then named after its device's address at the import."""
    return requester is None or PCI_ADDRESS.fullmatch(requester) is not None


def unrequested_devices(allocation: Allocation, guest: Guest, host: Host) -> Allocation:
    """Return the allocation with only the devices that the guest's request does not account for."""
    spare, _ = _match_devices(allocation, guest, host)
    shares = [] if guest.functions else [entry for entry in allocation.devices if entry.function is not None]
    slices = [entry for entry, request in paired_slices(allocation, guest.slices) if request is None]
    return copy_allocation(allocation, devices=(*spare, *shares, *slices))


def unserved_devices(allocation: Allocation, guest: Guest, host: Host) -> Counter[DeviceRequest]:
    """Count the whole devices that the guest asks for and does not hold. Each request is for one."""
    return Counter([attrs.evolve(unit, count=1) for unit in _match_devices(allocation, guest, host)[1]])


def _match_devices(
    allocation: Allocation, guest: Guest, host: Host
) -> tuple[list[AllocatedDevice], list[DeviceRequest]]:
    """Pair the held whole devices with the requested ones, and return what is left over on each side."""
    held = [pair for pair in _held(allocation, host) if is_whole(pair[0])]
    units = [request for request in guest.devices for _ in range(request.count)]
    # A device that names its requester serves that one, even if the alias has been redefined since.
    names = {unit.requester for unit in units}
    held.sort(key=lambda pair: pair[0].requester not in names)
    options = [
        bits_of(
            number
            for number, unit in enumerate(units)
            if (
                unit.requester == entry.requester
                if entry.requester in names
                else _may_serve(entry, device, unit)
            )
        )
        for entry, device in held
    ]
    matching = Matching(options)
    spare = [entry for number, (entry, _) in enumerate(held) if not matching.add(number)]
    return spare, [unit for number, unit in enumerate(units) if not matching.taken >> number & 1]


def paired_slices(
    allocation: Allocation, requests: Sequence[SliceRequest]
) -> Iterator[tuple[AllocatedDevice, SliceRequest | None]]:
    """Yield each held slice with a request of its own that it serves, if there is one."""
    waiting = list(requests)
    for entry in sorted(allocation.devices, key=lambda entry: entry.guest_cell is None):
        if entry.slice is not None:
            named = [request for request in waiting if request.name == entry.slice]
            own = max(named, key=lambda request: request.guest_cell == entry.guest_cell, default=None)
            if own is not None:
                waiting.remove(own)
            yield entry, own


def grown_profiles(allocation: Allocation, guest: Guest) -> frozenset[str]:
    asked = [
        wanted.requester
        for wanted in guest.devices
        if wanted.source is DeviceSource.PROFILE
        for _ in range(wanted.count)
    ]
    if not asked:
        return frozenset()
    held = [entry.requester for entry in allocation.devices]
    return frozenset([name for name in asked if 0 < held.count(name) < asked.count(name)])


def without_profiles(guest: Guest, names: frozenset[str]) -> Guest:
    if not names:
        return guest
    kept = [
        wanted
        for wanted in guest.devices
        if wanted.source is not DeviceSource.PROFILE or wanted.requester not in names
    ]
    return attrs.evolve(guest, devices=tuple(kept))


def _may_serve(entry: AllocatedDevice, device: Device, unit: DeviceRequest) -> bool:
    """Tell whether a held device can serve a request. A known port's never serves an alias or a profile."""
    if unit.source is not DeviceSource.PORT and _is_port(entry, device) and not is_nameless(entry.requester):
        return False
    return unit.accepts(DeviceKind.of(device))


def held_ports(allocation: Allocation, host: Host) -> tuple[Port, ...]:
    ports: dict[str, Port] = {}
    for entry, device in _held(allocation, host):
        if _is_port(entry, device):
            name = entry.address if entry.requester is None or entry.requester in ports else entry.requester
            kind = DeviceKind.of(device)
            vnic_type = "remote-managed" if kind.remote_managed else _VNIC_TYPES[kind.type]
            ports[name] = Port(
                id=name,
                vnic_type=vnic_type,
                physnet=kind.physnet,
                numa_affinity_policy=_policy(allocation, device),
            )
    return tuple(ports.values())


def held_cells(allocation: Allocation) -> tuple[GuestCell, ...]:
    cells = sorted(allocation.cells, key=lambda cell: cell.guest_cell)
    return tuple(
        GuestCell(
            number, cell.vcpus | CpuSet(cell.pins), CpuSet(cell.pins), cell.memory_mb, cell.page_size_kb
        )
        for number, cell in enumerate(cells)
    )


def retained_devices(allocation: Allocation, host: Host) -> Retained:
    """Make requests for devices like the held ones, other than ports. Their aliases are not known."""
    devices, slices = [], []
    shares: dict[tuple[str, int | None], list[str]] = {}
    for entry, device in _held(allocation, host):
        tie = entry.guest_cell if allocation.cells else None
        if entry.function is not None:
            shares.setdefault((entry.address, tie), []).append(entry.function)
        elif entry.slice is not None:
            slices.append(SliceRequest(name=entry.slice, guest_cell=tie))
        elif not _is_port(entry, device):
            kind = DeviceKind.of(device)
            selector = selector_like(kind)
            name = entry.requester or _inferred_name(kind)
            devices.append(
                DeviceRequest(DeviceSource.ALIAS, name, (selector,), 1, _policy(allocation, device), tie)
            )
    functions = [FunctionRequest(tuple(names), tie) for (_, tie), names in shares.items()]
    return Retained((), tuple(devices), tuple(functions), slices=tuple(slices))


def selector_like(kind: DeviceKind) -> DeviceSelector:
    return DeviceSelector(
        types=frozenset({kind.type}),
        vendor_id=kind.vendor_id,
        product_id=kind.product_id,
        remote_managed=kind.remote_managed,
        resource_class=kind.resource_class,
        required_traits=kind.traits - {ONE_TIME_USE},
    )


def _held(allocation: Allocation, host: Host) -> list[tuple[AllocatedDevice, Device]]:
    by_address = (
        {device.address: device for device in as_claimed(host, allocation).devices}
        if allocation.devices
        else {}
    )
    return [(entry, by_address[entry.address]) for entry in allocation.devices]


def _is_port(entry: AllocatedDevice, device: Device) -> bool:
    kind = DeviceKind.of(device)
    if not is_whole(entry) or entry.guest_cell is not None or entry.requester == _inferred_name(kind):
        return False
    return ("physical_network" in device.tags or kind.remote_managed) and device.type in _VNIC_TYPES


def _inferred_name(kind: DeviceKind) -> str:
    """Name the request for a device whose alias is not known. No later move takes it for a port."""
    return kind.resource_class or f"{kind.vendor_id}:{kind.product_id}"


def _policy(allocation: Allocation, device: Device) -> NumaPolicy:
    """Infer a device's NUMA policy. A guest whose device is on another cell did not require a local one."""
    near = device.cell is None or any(cell.host_cell == device.cell for cell in allocation.cells)
    return NumaPolicy.LEGACY if near else NumaPolicy.PREFERRED
