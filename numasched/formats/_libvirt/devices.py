"""Add PCI devices to a libvirt domain. Each goes on an expander bus that gives it a guest NUMA cell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count
from uuid import UUID, uuid5
from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet, InvalidInput
from numasched.formats._documents.consistency import check_layout
from numasched.formats._libvirt.elements import child
from numasched.formats._libvirt.tuning import invalid_allocation
from numasched.hardware._internal import changed_devices
from numasched.model import AllocatedDevice, Allocation, Device, GuestDevice, GuestLayout, Host
from numasched.model._internal import PCI_ADDRESS, is_true

_BUS_NUMBERS = 256
_SLOTS = 31  # of one expander
_SPARE_BUSES = 16  # for the disks, networks and ports that the caller and libvirt add
_MDEV_NAMESPACE = UUID("6f1d3c0e-52b7-4a8e-9c41-7be0a3d95f28")


def check_devices(allocation: Allocation, host: Host) -> None:
    """Check that the host has each device, and that the guest has the cell and the slot for it."""
    known = {device.address for device in host.devices}
    cells = [cell.guest_cell for cell in allocation.cells]
    for entry in allocation.devices:
        if entry.address not in known:
            raise invalid_allocation(allocation.instance, f"host {host.name} has no device {entry.address}")
        if change := changed_devices(allocation, host.devices).get(entry.address):
            raise invalid_allocation(allocation.instance, f"device {entry.address} {change}")
        if entry.guest_cell not in (None, *cells):
            problem = f"device {entry.address} is for guest cell {entry.guest_cell}, which it lacks"
            raise invalid_allocation(allocation.instance, problem)
    try:
        check_layout(allocation)
    except InvalidInput as error:
        raise invalid_allocation(allocation.instance, str(error)) from None


def add_pci_devices(
    devices: Element,
    allocation: Allocation,
    host: Host,
    layout: GuestLayout,
    kinds: list[str | None],
    express: bool,
) -> None:
    """Add the buses, and the devices that are passed through or mediated. ``kinds`` is None for those."""
    by_address = {device.address: device for device in host.devices}
    attached = [
        (place, entry)
        for entry, place, kind in zip(allocation.devices, layout.devices, kinds, strict=True)
        if kind is None
    ]
    in_slots = {place: entry for place, entry in attached if place.slot is not None}
    anywhere = [entry for place, entry in attached if place.slot is None]
    child(devices, "controller", type="pci", index=0, model="pcie-root" if express else "pci-root")
    addresses, lowest_bus = _add_expanders(devices, layout.cell_slots, express)
    if lowest_bus <= _SPARE_BUSES + (len(anywhere) if express else 0):
        problem = f"has more devices than the {_BUS_NUMBERS} buses of a guest can hold"
        raise invalid_allocation(allocation.instance, problem)

    def add(entry: AllocatedDevice) -> Element:
        if entry.slice is None:
            return _add_hostdev(devices, by_address[entry.address])
        hostdev = child(devices, "hostdev", mode="subsystem", type="mdev", managed="no", model="vfio-pci")
        child(child(hostdev, "source"), "address", uuid=_mdev_uuid(allocation, entry))
        return hostdev

    for place, (bus, slot) in addresses.items():
        if place in in_slots:
            _add_address(add(in_slots[place]), bus, slot)
    for entry in anywhere:
        add(entry)


def _mdev_uuid(allocation: Allocation, entry: AllocatedDevice) -> str:
    """Name a slice's mediated device. The agent creates it with this UUID before it starts the guest."""
    return str(uuid5(_MDEV_NAMESPACE, f"{allocation.instance} {entry.address} {entry.slice} {entry.start}"))


def devices_left_to_agent(
    allocation: Allocation, layout: GuestLayout, kinds: list[str | None]
) -> Iterator[dict[str, object]]:
    """Yield the attributes of a ``metadata`` entry for each device whose node only the host knows."""
    for entry, place, kind in zip(allocation.devices, layout.devices, kinds, strict=True):
        if entry.slice is not None:
            yield {
                "kind": "slice",
                "address": entry.address,
                "slice": entry.slice,
                "start": entry.start,
                "uuid": _mdev_uuid(allocation, entry),
                "guest_cell": place.cell,
            }
        elif kind is not None:
            yield {
                "kind": kind,
                "address": entry.address,
                "function": entry.function,
                "requester": entry.requester,
                "guest_cell": place.cell,
            }


def _add_expanders(
    devices: Element, cell_slots: Mapping[int, int], express: bool
) -> tuple[dict[GuestDevice, tuple[int, int]], int]:
    """Add the expander buses, numbering them downwards from the highest bus number.

    Returns the controller and PCI slot of each place for a device, and the lowest bus number used.
    """
    addresses = {}
    indexes, bus_number = count(1), _BUS_NUMBERS
    for guest_cell, slots in sorted(cell_slots.items()):
        for start in range(0, slots, _SLOTS):
            size, expander = min(_SLOTS, slots - start), next(indexes)
            # One number for the expander, and one for each root port or for its built-in bridge.
            bus_number -= 1 + (size if express else 1)
            model = "pcie-expander-bus" if express else "pci-expander-bus"
            controller = child(devices, "controller", type="pci", index=expander, model=model)
            child(child(controller, "target", busNr=bus_number), "node", guest_cell)
            for slot in range(size):
                place = GuestDevice(cell=guest_cell, slot=start + slot)
                if express:
                    port = next(indexes)
                    root_port = child(devices, "controller", type="pci", index=port, model="pcie-root-port")
                    _add_address(root_port, expander, slot)
                    addresses[place] = port, 0
                else:
                    addresses[place] = expander, slot + 1
    return addresses, bus_number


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
