"""Read ``virsh nodedev-dumpxml``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from numasched.formats._importers.facts import Facts
from numasched.formats._importers.values import (
    hexadecimal,
    known_number,
    number,
    pci_address,
    pci_id,
    switch_on_path,
)
from numasched.formats._importers.xml_reader import attribute_at, text_at
from numasched.model import Device, DeviceType

_FIELDS = ("domain", "bus", "slot", "function")
_PCI_NAME = re.compile(r"pci_([0-9a-f]{4,8})_([0-9a-f]{2})_([0-9a-f]{2})_([0-7])")


def read_nodedevs(root: Element, facts: Facts) -> None:
    """Read the PCI devices, with their network interfaces, vDPA and mediated devices. Skip the rest."""
    for device in root.findall("device"):
        if (pci := device.find("capability[@type='pci']")) is not None:
            found = _pci_device(device, pci)
            facts.add_device(found)
            if types := pci.findall("capability[@type='mdev_types']/type[@id]"):
                facts.mdev_types[found.address] = dict(_mdev_type(entry, found.address) for entry in types)
        elif parent := _PCI_NAME.fullmatch(text_at(device, "parent") or ""):
            address = "{}:{}:{}.{}".format(*parent.groups())
            if interface := text_at(device, "capability[@type='net']/interface"):
                facts.netdevs[interface] = address
            if device.find("capability[@type='vdpa']") is not None:
                facts.vdpa.add(address)
            if mdev_type := attribute_at(device, "capability[@type='mdev']/type", "id"):
                # The name is mdev_UUID, and newer versions add the parent's address.
                uuid = (text_at(device, "name") or "")[5:41].replace("_", "-")
                facts.mdevs[uuid] = (address, mdev_type)


def _mdev_type(entry: Element, address: str) -> tuple[str, int]:
    name = entry.attrib["id"]
    return name, number(text_at(entry, "availableInstances"), f"{address} {name} availableInstances")


def _pci_device(device: Element, pci: Element) -> Device:
    name = text_at(device, "name") or "device"
    address = _address({field: text_at(pci, field) for field in _FIELDS}, name)
    kind, parent = DeviceType.PCI, None
    if (physical := pci.find("capability[@type='phys_function']/address")) is not None:
        kind, parent = DeviceType.VF, _address(physical.attrib, f"{name} phys_function")
    elif pci.find("capability[@type='virt_functions']") is not None:
        kind = DeviceType.PF
    return Device(
        address=address,
        vendor_id=pci_id(attribute_at(pci, "vendor", "id"), f"{name} vendor id"),
        product_id=pci_id(attribute_at(pci, "product", "id"), f"{name} product id"),
        type=kind,
        cell=known_number(attribute_at(pci, "numa", "node"), f"{name} numa node"),
        parent=parent,
        pcie_switch=switch_on_path(text_at(device, "path") or ""),
        iommu_group=known_number(attribute_at(pci, "iommuGroup", "number"), f"{name} iommuGroup"),
    )


def _address(fields: Mapping[str, str | None], where: str) -> str:
    def value(field: str) -> int:
        text = fields.get(field)
        read = hexadecimal if text and text.lower().startswith("0x") else number
        return read(text, f"{where} {field}")

    return pci_address("{:04x}:{:02x}:{:02x}.{:x}".format(*map(value, _FIELDS)), where)
