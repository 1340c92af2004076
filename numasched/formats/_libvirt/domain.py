"""`domain_xml`, and the CPU, memory and NUMA elements of the domain."""

from __future__ import annotations

import re
from urllib.parse import quote
from xml.etree.ElementTree import Element, indent, tostring

import attrs

from numasched.errors import InvalidRequest
from numasched.formats._documents.fleet import read_allocation, read_host
from numasched.formats._documents.request import read_request_shape
from numasched.formats._libvirt.devices import add_devices
from numasched.formats._libvirt.elements import child
from numasched.formats._libvirt.layout import DomainLayout, layout_of
from numasched.hardware._internal import without_withheld_cpus
from numasched.model import Allocation, CpuSet, Host, Request
from numasched.model._internal import NO_IMAGE

_MACHINES = {
    r"(pc-)?q35(-[\w.]+)?": "x86_64",
    r"pc|i440fx|pc-i440fx-[\w.]+": "x86_64",
    r"virt(-[\w.]+)?": "aarch64",
}
_USUAL_MACHINE = {"x86_64": "q35", "aarch64": "virt"}
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def domain_xml(
    allocation: Allocation, host: Host, *, request: Request | None = None, machine: str = "q35"
) -> str:
    """Return a minimal libvirt domain that runs a guest exactly where its allocation puts it.

    It has CPUs, memory and PCI devices; disks, networks and a console are for the caller to add. Raises
    `InvalidFleet` if the allocation names something that ``host`` lacks.

    :param request: supplies the realtime CPUs and the emulator's policy. The allocation's stored request
        fills in what it leaves out. Without a flavor, no CPU is realtime, and an isolated emulator is
        inferred from the reserved CPUs.
    :param machine: ``q35``, ``i440fx`` (or ``pc``), ``virt`` for ARM, or a version such as ``pc-q35-8.2``.
    """
    allocation, host = read_allocation(allocation), without_withheld_cpus(read_host(host))
    request = _with_stored_values(request and read_request_shape(request), allocation.request)
    arch = _architecture(machine, host)
    layout = layout_of(allocation, host, request)
    domain = Element("domain", type="kvm")
    child(domain, "name", _domain_name(allocation.instance))
    if _UUID.fullmatch(allocation.instance):
        child(domain, "uuid", allocation.instance)
    child(domain, "memory", layout.memory_mb, unit="MiB")
    _add_memory_backing(domain, layout, host)
    child(domain, "vcpu", layout.vcpus, placement="static", cpuset=layout.floating_set)
    _add_cputune(domain, layout)
    _add_numatune(domain, layout)
    machine = "pc" if machine == "i440fx" else machine
    child(child(domain, "os"), "type", "hvm", arch=arch, machine=machine)
    if arch == "x86_64":  # the guest learns of its cells through ACPI; on ARM that needs the caller's UEFI
        features = child(domain, "features")
        child(features, "acpi")
        child(features, "apic")
    _add_cpu(domain, layout, host)
    add_devices(domain, allocation, host, request, express=not re.match(r"pc$|pc-i440fx", machine))
    indent(domain)
    return tostring(domain, encoding="unicode") + "\n"


def _with_stored_values(given: Request | None, stored: Request | None) -> Request | None:
    """Fill in a move's request from the stored one. A move may omit its flavor, image and ports."""
    if given is None or stored is None:
        return given or stored
    image = stored.image if given.image == NO_IMAGE else given.image
    restated = {port.id for port in given.ports}
    attached = [port for port in stored.ports if port.id and port.id not in restated]
    ports = (*given.ports, *attached) if given.ports else stored.ports
    return attrs.evolve(given, flavor=given.flavor or stored.flavor, image=image, ports=ports)


def _architecture(machine: str, host: Host) -> str:
    arch = next((arch for pattern, arch in _MACHINES.items() if re.fullmatch(pattern, machine)), None)
    if arch is None:
        raise InvalidRequest("must be q35, i440fx or virt, or a version of one", key="machine", value=machine)
    if host.cpu_info.get("arch", arch) != arch:
        problem = f"is for {arch}, but host {host.name} is {host.cpu_info['arch']}"
        usual = _USUAL_MACHINE.get(host.cpu_info["arch"])
        hint = f"use --machine {usual}" if usual else f"only {' and '.join(_USUAL_MACHINE)} are supported"
        raise InvalidRequest(problem, key="machine", value=machine, hint=hint)
    return arch


def _domain_name(instance: str) -> str:
    """Percent-encode what a name cannot hold: libvirt rejects slashes, and XML control characters."""
    return "".join(
        char if char.isprintable() and char not in "/%" else quote(char, safe="", errors="surrogatepass")
        for char in instance
    )


def _huge_page_sizes(layout: DomainLayout, host: Host) -> dict[int, int]:
    small = {cell.id: cell.small_page_kb for cell in host.cells}
    return {
        cell.guest_cell: cell.page_size_kb
        for cell in layout.cells
        if cell.page_size_kb and cell.page_size_kb != small[cell.host_cell]
    }


def _add_memory_backing(domain: Element, layout: DomainLayout, host: Host) -> None:
    sizes = _huge_page_sizes(layout, host)
    if not sizes and not layout.locked:
        return
    backing = child(domain, "memoryBacking")
    if sizes:
        pages = child(backing, "hugepages")
        for guest_cell, size_kb in sizes.items():
            child(pages, "page", size=size_kb, unit="KiB", nodeset=guest_cell)
    if layout.realtime:
        child(backing, "nosharepages")
    if layout.locked:
        child(backing, "locked")


def _add_cputune(domain: Element, layout: DomainLayout) -> None:
    if not layout.emulator:
        return
    cputune = child(domain, "cputune")
    for vcpu, cpus in sorted(layout.cpus_by_vcpu.items()):
        child(cputune, "vcpupin", vcpu=vcpu, cpuset=cpus)
    child(cputune, "emulatorpin", cpuset=layout.emulator)
    if layout.realtime:
        child(cputune, "vcpusched", vcpus=layout.realtime, scheduler="fifo", priority=1)


def _add_numatune(domain: Element, layout: DomainLayout) -> None:
    if not layout.cells:
        return
    numatune = child(domain, "numatune")
    child(numatune, "memory", mode="strict", nodeset=CpuSet(cell.host_cell for cell in layout.cells))
    for cell in layout.cells:
        child(numatune, "memnode", cellid=cell.guest_cell, mode="strict", nodeset=cell.host_cell)


def _add_cpu(domain: Element, layout: DomainLayout, host: Host) -> None:
    cpu = child(domain, "cpu", mode="host-passthrough")
    sockets, cores, threads = layout.topology
    child(cpu, "topology", sockets=sockets, cores=cores, threads=threads)
    if not layout.cells:
        return
    numa, huge = child(cpu, "numa"), _huge_page_sizes(layout, host)
    for cell in layout.cells:
        child(
            numa,
            "cell",
            id=cell.guest_cell,
            cpus=cell.vcpus or None,
            memory=cell.memory_mb,
            unit="MiB",
            memAccess="shared" if cell.guest_cell in huge else None,  # a vhost-user switch maps these pages
        )
