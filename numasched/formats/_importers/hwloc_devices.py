"""Read the PCI devices of hwloc's XML, and the links between its GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations
from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import Facts
from numasched.formats._importers.hwloc_tree import cpus_of, info, matrix, objects
from numasched.formats._importers.links import MAX_LINKED_DEVICES
from numasched.formats._importers.values import nearest_switch, number, pci_address
from numasched.model import Device, DeviceType

_IDS = re.compile(r"\s*[0-9a-f]+ \[([0-9a-f]{4}):([0-9a-f]{4})\]")
_DISPLAY_CLASS = "03"
_NAMED_VF = re.compile(r"Virtual Function|\bVF\b")
_LINK_MATRICES = ("NVLinkBandwidth", "XGMIBandwidth", "XeLinkBandwidth")


def read_devices(root: Element, facts: Facts) -> None:
    facts.knows_sriov = False
    # The PCI address of each OS device (such as eth0), by name and by index in the file.
    by_name: dict[str, str] = {}
    by_index: dict[str, str] = {}
    for element, device in _devices(root, None, (), facts):
        facts.add_device(device)
        if element.get("pci_type", "").startswith(_DISPLAY_CLASS):
            facts.gpus.add(device.address)
        for part in element.iter("object"):
            by_name[part.get("name", "")] = by_index[part.get("gp_index", "")] = device.address
    facts.netdevs = by_name
    for table in root:
        if table.get("name") in _LINK_MATRICES:
            facts.links |= _matrix_links(root, table, by_index)
    for gpu in objects(root, "OSDev"):
        peers = (info(gpu, "XGMIPeers") or "").split()
        facts.links |= _links([(by_name.get(gpu.get("name", "")), by_name.get(peer)) for peer in peers])


def _devices(
    parent: Element, cell: int | None, bridges: tuple[str, ...], facts: Facts
) -> Iterator[tuple[Element, Device]]:
    children = parent.findall("object")
    functions = [child for child in children if child.get("type") == "PCIDev"]
    physical = [function for function in functions if not _is_virtual(function)]
    # hwloc does not record a VF's parent. If its port has only one physical function, that is the parent.
    sole = _address(physical[0]) if bridges and len(physical) == 1 and len(functions) > 1 else None
    for function in functions:
        yield function, _device(function, cell, bridges, sole)
    for child in children:
        if child.get("type") == "Bridge":
            port = (_address(child),) if "pci_busid" in child.attrib else ()
            yield from _devices(child, cell, bridges + port, facts)
        elif child.get("type") != "PCIDev" and objects(child, "PCIDev"):
            yield from _devices(child, _cell_near(child, facts), (), facts)


def _device(element: Element, cell: int | None, bridges: tuple[str, ...], sole_pf: str | None) -> Device:
    address = _address(element)
    ids = _IDS.match(element.get("pci_type", "").lower())
    if not ids:
        raise InvalidFleet(
            "has no vendor and product", key=f"{address} pci_type", value=element.get("pci_type")
        )
    kind, parent = DeviceType.PF if address == sole_pf else DeviceType.PCI, None
    if _is_virtual(element):
        kind, parent = DeviceType.VF, sole_pf
    return Device(
        address=address,
        vendor_id=ids[1],
        product_id=ids[2],
        type=kind,
        cell=cell,
        parent=parent,
        pcie_switch=nearest_switch(bridges),
    )


def _address(element: Element) -> str:
    return pci_address(element.get("pci_busid"), "pci_busid")


def _is_virtual(function: Element) -> bool:
    return _NAMED_VF.search(info(function, "PCIDevice") or "") is not None


def _cell_near(element: Element, facts: Facts) -> int | None:
    if element.get("type") == "NUMANode":
        return number(element.get("os_index"), "NUMANode os_index")
    cpus = cpus_of(element)
    near = [cell_id for cell_id, cell in facts.cells.items() if cell.cpus & cpus]
    return near[0] if len(near) == 1 else None


def _matrix_links(root: Element, table: Element, by_index: dict[str, str]) -> set[frozenset[str]]:
    """Return the pairs of devices that are linked directly or through switches.

    A GPU's driver does not see the trunks between NVSwitches, so they count as one fabric, as in hwloc.
    """
    labels, rows = matrix(table)
    if len(labels) > MAX_LINKED_DEVICES:
        raise InvalidFleet(
            f"links more than the limit of {MAX_LINKED_DEVICES} objects", key=table.get("name")
        )
    indexes = [label.rpartition(":")[2] for label in labels]
    switches = {pci.get("gp_index") for pci in objects(root, "PCIDev") if pci.get("subtype") == "NVSwitch"}
    pairs = [
        (source, target)
        for source, row in zip(indexes, rows, strict=True)
        for target, bandwidth in zip(indexes, row, strict=True)
        if bandwidth and source not in switches
    ]
    on_fabric = sorted({source for source, target in pairs if target in switches})
    direct = [(source, target) for source, target in pairs if target not in switches]
    return _links([(by_index.get(a), by_index.get(b)) for a, b in (*direct, *combinations(on_fabric, 2))])


def _links(pairs: list[tuple[str | None, str | None]]) -> set[frozenset[str]]:
    return {frozenset((source, target)) for source, target in pairs if source and target and source != target}
