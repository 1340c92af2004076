"""Add PCI devices to a libvirt domain. Each goes on an expander bus that gives it a guest NUMA cell."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet
from numasched.formats._libvirt.elements import child
from numasched.formats._libvirt.layout import invalid_allocation
from numasched.hardware._internal import changed_devices
from numasched.model import AllocatedDevice, Allocation, Device, DeviceType, Host, Port, Request
from numasched.model._internal import PCI_ADDRESS, is_true, port_name
from numasched.specs._internal import device_of_port

NAMESPACE = "urn:numasched:domain:1"

_BUS_NUMBERS = 256
_SLOTS = 31  # of one expander
_SPARE_BUSES = 16  # for the disks, networks and ports that the caller and libvirt add
# For these ports the VF stays with the host, which passes its traffic on.
_FORWARDED = ("macvtap", "virtio-forwarder")


def add_devices(
    domain: Element, allocation: Allocation, host: Host, request: Request | None, *, express: bool
) -> None:
    by_cell: dict[int | None, list[Device]] = {}
    others = []
    held = list(_held(allocation, host))
    forwarded = _forwarded([(entry, device) for entry, device, _ in held], request.ports if request else ())
    for entry, device, guest_cell in held:
        kind = "vdpa" if device.type is DeviceType.VDPA else forwarded.get(entry.address)
        if entry.function or kind:
            others.append((entry, kind or "function", guest_cell))
        else:
            by_cell.setdefault(guest_cell, []).append(device)
    _add_metadata(domain, others)
    devices = child(domain, "devices")
    child(devices, "controller", type="pci", index=0, model="pcie-root" if express else "pci-root")
    anywhere = by_cell.pop(None, [])
    placed, lowest_bus = _add_expanders(devices, by_cell, express)
    if lowest_bus <= _SPARE_BUSES + (len(anywhere) if express else 0):
        problem = f"has more devices than the {_BUS_NUMBERS} buses of a guest can hold"
        raise invalid_allocation(allocation.instance, problem)
    for device, bus, slot in placed:
        _add_address(_add_hostdev(devices, device), bus, slot)
    for device in anywhere:
        _add_hostdev(devices, device)


def _held(allocation: Allocation, host: Host) -> Iterator[tuple[AllocatedDevice, Device, int | None]]:
    """Yield each allocated device with the host's device and its guest cell."""
    devices = {device.address: device for device in host.devices}
    on_host_cell: dict[int | None, int] = {cell.host_cell: cell.guest_cell for cell in allocation.cells}
    for entry in allocation.devices:
        if entry.address not in devices:
            raise invalid_allocation(allocation.instance, f"host {host.name} has no device {entry.address}")
        if change := changed_devices(allocation, host.devices).get(entry.address):
            raise invalid_allocation(allocation.instance, f"device {entry.address} {change}")
        if entry.guest_cell not in (None, *on_host_cell.values()):
            problem = f"device {entry.address} is for guest cell {entry.guest_cell}, which it lacks"
            raise invalid_allocation(allocation.instance, problem)
        device = devices[entry.address]
        yield entry, device, on_host_cell.get(device.cell) if entry.guest_cell is None else entry.guest_cell


def _forwarded(held: list[tuple[AllocatedDevice, Device]], ports: tuple[Port, ...]) -> dict[str, str]:
    """Return the ``vnic_type`` of each VF that stays with the host, by address."""
    found = {}
    for number, port in enumerate(ports):
        named = [device for entry, device in held if entry.requester == port_name(port, number)]
        if port.vnic_type in _FORWARDED and (own := device_of_port(port, named)):
            found[own.address] = port.vnic_type
    return found


def _add_metadata(domain: Element, others: list[tuple[AllocatedDevice, str, int | None]]) -> None:
    """List the devices that are not passed through whole. Only the host knows their device nodes."""
    if not others:
        return
    listed = child(child(domain, "metadata"), "numasched:devices", **{"xmlns:numasched": NAMESPACE})
    for entry, kind, guest_cell in others:
        child(
            listed,
            "numasched:device",
            kind=kind,
            address=entry.address,
            function=entry.function,
            requester=entry.requester,
            guest_cell=guest_cell,
        )


def _add_expanders(
    devices: Element, by_cell: dict[int | None, list[Device]], express: bool
) -> tuple[list[tuple[Device, int, int]], int]:
    """Add the expander buses, numbering them downwards from the highest bus number.

    Returns each device with its controller and slot, and the lowest bus number used.
    """
    placed = []
    indexes, bus_number = count(1), _BUS_NUMBERS
    for guest_cell, members in sorted(by_cell.items()):
        for start in range(0, len(members), _SLOTS):
            batch, expander = members[start : start + _SLOTS], next(indexes)
            # One number for the expander, and one for each root port or for its built-in bridge.
            bus_number -= 1 + (len(batch) if express else 1)
            model = "pcie-expander-bus" if express else "pci-expander-bus"
            controller = child(devices, "controller", type="pci", index=expander, model=model)
            child(child(controller, "target", busNr=bus_number), "node", guest_cell)
            for slot, device in enumerate(batch):
                if express:
                    port = next(indexes)
                    _add_address(
                        child(devices, "controller", type="pci", index=port, model="pcie-root-port"),
                        expander,
                        slot,
                    )
                    placed.append((device, port, 0))
                else:
                    placed.append((device, expander, slot + 1))
    return placed, bus_number


def _add_address(parent: Element, bus: int, slot: int) -> None:
    child(
        parent, "address", type="pci", domain="0x0000", bus=f"{bus:#04x}", slot=f"{slot:#04x}", function="0x0"
    )


def _add_hostdev(devices: Element, device: Device) -> Element:
    fields = PCI_ADDRESS.fullmatch(device.address.lower())
    if not fields:
        raise InvalidFleet(
            "is not a PCI address, so libvirt cannot find it", key="device", value=device.address
        )
    managed = "yes" if is_true(device.tags.get("managed", "true")) else "no"
    hostdev = child(devices, "hostdev", mode="subsystem", type="pci", managed=managed)
    domain, bus, slot, function = (f"0x{field}" for field in fields.groups())
    child(child(hostdev, "source"), "address", domain=domain, bus=bus, slot=slot, function=function)
    return hostdev
