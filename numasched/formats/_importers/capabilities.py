"""Read ``virsh capabilities``."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet, warn
from numasched.formats._importers.facts import CellFacts, Facts, grouped
from numasched.formats._importers.processor import cpu_info
from numasched.formats._importers.values import cpu_id, cpu_list, kibibytes, known_number, number
from numasched.formats._importers.xml_reader import text_at
from numasched.model import CpuSet

# Linux has no base page above 256 KiB, so a list that starts higher has left it out.
_MAX_SMALL_PAGE_KB = 256


def read_capabilities(root: Element, facts: Facts) -> None:
    cells = root.findall("host/topology/cells/cell")
    if not cells:
        raise InvalidFleet("has no host/topology/cells", hint="ask libvirt's QEMU driver on the host itself")
    cpus = [cpu for cell in cells for cpu in cell.findall("cpus/cpu")]
    # libvirt lists an offline CPU with its id alone; before version 1.0.2 it listed all of them so.
    bare = [cpu for cpu in cpus if len(cpu.attrib) == 1]
    offline = CpuSet(cpu_id(cpu.get("id"), "cpu id") for cpu in bare if len(bare) < len(cpus))
    # It leaves out a memory of 0, so the memory is unknown only if no cell has any.
    sized = any(cell.find("memory") is not None for cell in cells)
    for cell in cells:
        cell_id = number(cell.get("id"), "cell id")
        found = _cell(cell, f"cell {cell_id}")
        facts.offline |= dict.fromkeys(found.cpus & offline, cell_id)
        found.cpus -= offline
        if sized and found.memory_mb is None:
            found.memory_mb = 0
        facts.add_cell(cell_id, found)
    _warn_of_short_lists(root, facts)
    _read_threads(cpus, facts)
    banks = root.findall("host/cache/bank[@level='3']")
    facts.l3_groups = [cpu_list(bank.get("cpus", ""), "cache bank cpus") for bank in banks]
    _read_processor(root, facts)
    _read_guests(root, facts)


def _cell(cell: Element, where: str) -> CellFacts:
    listed = cell.findall("cpus/cpu")
    ids = [cpu_id(cpu.get("id"), f"{where} cpu id") for cpu in listed]
    if len(set(ids)) < len(ids):
        twice = min(
            cpu for cpu, following in zip(sorted(ids), sorted(ids)[1:], strict=False) if cpu == following
        )
        raise InvalidFleet(f"CPU {twice} is listed twice", key=where)
    found = CellFacts(CpuSet(ids))
    if (memory := cell.find("memory")) is not None:
        found.memory_mb = _kib(memory, memory.text, f"{where} memory") >> 10
    if pages := cell.findall("pages"):
        found.hugepages = {
            _kib(page, page.get("size"), f"{where} page size"): number(page.text, f"{where} pages")
            for page in pages
        }
        if min(found.hugepages) <= _MAX_SMALL_PAGE_KB:
            found.small_page_kb = min(found.hugepages)
            del found.hugepages[found.small_page_kb]
    found.distances = {
        number(sibling.get("id"), f"{where} sibling id"): number(sibling.get("value"), f"{where} distance")
        for sibling in cell.findall("distances/sibling")
    } or None
    return found


def _warn_of_short_lists(root: Element, facts: Facts) -> None:
    for path, what in (("cells", "cells"), ("cells/cell/cpus", "CPUs")):
        lists = root.findall(f"host/topology/{path}[@num]")
        stated = sum(number(element.get("num"), f"{element.tag} num") for element in lists)
        if (listed := sum(map(len, lists))) < stated:
            warn(f"{facts.file}: counts {stated} {what}, but lists only {listed}")


def _kib(element: Element, amount: str | None, key: str) -> int:
    return kibibytes(number(amount, key), element.get("unit", "KiB"), key)


def _read_threads(cpus: list[Element], facts: Facts) -> None:
    by_id = {cpu_id(cpu.get("id"), "cpu id"): cpu for cpu in cpus}
    facts.sockets = grouped(
        (known_number(cpu.get("socket_id"), f"cpu {key} socket_id"), key) for key, cpu in by_id.items()
    )
    facts.cores = [
        cpu_list(cpu.attrib["siblings"], f"cpu {key} siblings") | {key}
        for key, cpu in by_id.items()
        if "siblings" in cpu.attrib
    ]


def _read_processor(root: Element, facts: Facts) -> None:
    features = [feature.get("name", "") for feature in root.findall("host/cpu/feature[@name]")]
    arch, vendor, model = (text_at(root, f"host/cpu/{tag}") for tag in ("arch", "vendor", "model"))
    facts.cpu_info = cpu_info(arch, vendor, model, features)
    if (topology := root.find("host/cpu/topology")) is not None:
        counts = {
            key: number(topology.get(key), f"cpu topology {key}")
            for key in ("sockets", "cores", "threads")
            if key in topology.attrib
        }
        facts.cpu_info["topology"] = {"cells": len(facts.cells), **counts}
    if (width := root.find("host/cpu/maxphysaddr[@bits]")) is not None:
        bits = number(width.get("bits"), "maxphysaddr bits")
        facts.cpu_info["maxphysaddr"] = {"mode": width.get("mode", "emulate"), "bits": bits}
        # A libvirt that reports the width can also set it for a guest.
        facts.traits |= {"COMPUTE_ADDRESS_SPACE_EMULATED", "COMPUTE_ADDRESS_SPACE_PASSTHROUGH"}


def _read_guests(root: Element, facts: Facts) -> None:
    supported = {
        (arch.attrib["name"], domain.attrib["type"], text_at(guest, "os_type") or "hvm"): None
        for guest in root.findall("guest")
        for arch in guest.findall("arch[@name]")
        for domain in arch.findall("domain[@type]")
    }
    facts.supported_instances = list(supported)
    if any(kind in ("qemu", "kvm") for _, kind, _ in supported):
        facts.hypervisor_type = "QEMU"
