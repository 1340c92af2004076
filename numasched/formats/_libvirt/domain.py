"""`domain_xml`, and the CPU, memory and NUMA elements of the domain."""

from __future__ import annotations

import hashlib
import re
from urllib.parse import quote
from xml.etree.ElementTree import Element, indent, tostring

import attrs

from numasched.errors import InvalidRequest
from numasched.formats._documents.fleet import read_allocation, read_host
from numasched.formats._documents.request import read_request_shape
from numasched.formats._libvirt.devices import add_pci_devices, check_devices, devices_left_to_agent
from numasched.formats._libvirt.elements import child
from numasched.formats._libvirt.features import (
    Features,
    add_address_width,
    add_boot,
    add_emulated_devices,
    add_launch_security,
    features_of,
    left_to_agent,
)
from numasched.formats._libvirt.providers import (
    add_mediated_devices,
    mediated_devices,
    mediated_left_to_agent,
    mediated_resources,
)
from numasched.formats._libvirt.tuning import Tuning, invalid_allocation, tuning_of
from numasched.hardware._internal import agent_kinds, layout_of, without_withheld_cpus
from numasched.model import Allocation, CpuSet, GuestCpu, GuestLayout, Host, Request
from numasched.model._internal import NO_IMAGE, architectures_of, cpu_of
from numasched.specs._internal import CpuTopology, image_properties

_NAMESPACE = "urn:numasched:domain:1"
_CHIPSETS = {
    r"(pc-)?q35(-[\w.]+)?": "q35",
    r"pc|i440fx|pc-i440fx-[\w.]+": "i440fx",
    r"virt(-[\w.]+)?": "virt",
}
_USUAL_MACHINE = {"x86_64": "q35", "aarch64": "virt"}
# This is a string object of its own, so that the default can be told from a caller's "q35".
_DEFAULT_MACHINE = "Q35".lower()
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
# libvirt names files after the domain. A file's name has at most 255 bytes, and one ends in "-swtpm.log".
_MAX_NAME_BYTES = 245


def domain_xml(
    allocation: Allocation, host: Host, *, request: Request | None = None, machine: str = _DEFAULT_MACHINE
) -> str:
    """Return a minimal libvirt domain that runs a guest exactly where its allocation puts it.

    It has CPUs, memory, PCI devices and the features that were claimed; disks, networks and a console are for
    the caller to add. Raises `InvalidFleet` if the allocation names something that ``host`` lacks, and
    `InvalidRequest` if the machine cannot have one of the guest's features.

    :param request: supplies the realtime CPUs, the emulator's policy and the features. The allocation's
        stored request fills in what it leaves out. Without a flavor, no CPU is realtime, and an isolated
        emulator is inferred from the reserved CPUs.
    :param machine: ``q35``, ``i440fx`` (or ``pc``), ``virt`` for Arm, or a version such as ``pc-q35-8.2``.
        If it is not given, an Arm guest gets ``virt``.
    """
    allocation, host = read_allocation(allocation), without_withheld_cpus(read_host(host))
    request = _with_stored_values(request and read_request_shape(request), allocation.request)
    machine, chipset, arch = _machine(machine, host, request)
    emulated = arch not in (architectures_of(host) or {arch})
    tuning = tuning_of(allocation, host, request)
    check_devices(allocation, host)
    ports = request.ports if request else ()
    layout, kinds = layout_of(allocation, host, ports), agent_kinds(allocation, host, ports)
    topology = _topology(allocation, layout, tuning.vcpus)
    features = features_of(allocation, request, chipset, topology)

    domain = Element("domain", type="qemu" if emulated else "kvm")
    _add_names(domain, allocation.instance)
    child(domain, "memory", tuning.memory_mb, unit="MiB")
    _add_memory_backing(domain, tuning, host, features)
    child(domain, "vcpu", tuning.vcpus, placement="static", cpuset=tuning.floating_set)
    _add_cputune(domain, tuning)
    _add_numatune(domain, tuning)
    add_boot(domain, features, arch, machine)
    cpu = child(domain, "cpu", mode="maximum") if emulated else _add_cpu(domain, cpu_of(allocation, host))
    child(cpu, "topology", **topology._asdict())
    add_address_width(cpu, features)
    if layout.topoext and cpu.get("mode") not in (None, "maximum"):  # QEMU's own models cannot have it
        child(cpu, "feature", policy="require", name="topoext")
    _add_cells(cpu, tuning, host)
    mediated = mediated_devices(allocation, host)
    notes = [*devices_left_to_agent(allocation, layout, kinds), *mediated_left_to_agent(mediated)]
    _add_metadata(domain, [*notes, *left_to_agent(features, mediated_resources(mediated))])
    devices = child(domain, "devices")
    add_pci_devices(devices, allocation, host, layout, kinds, express=chipset != "i440fx")
    add_mediated_devices(devices, mediated)
    add_emulated_devices(devices, features)
    add_launch_security(domain, features)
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


def _machine(machine: str, host: Host, request: Request | None) -> tuple[str, str, str]:
    """Return the machine type as libvirt names it, its chipset and its architecture."""
    emulated = image_properties(request.image).get("hw_emulation_architecture") if request else None
    wanted = {emulated} if emulated else architectures_of(host)
    usual = next((name for arch, name in _USUAL_MACHINE.items() if arch in wanted), None)
    if machine is _DEFAULT_MACHINE:
        machine = usual or machine
    chipset = next((name for pattern, name in _CHIPSETS.items() if re.fullmatch(pattern, machine)), None)
    if chipset is None:
        raise InvalidRequest("must be q35, i440fx or virt, or a version of one", key="machine", value=machine)
    arch = "aarch64" if chipset == "virt" else "x86_64"
    if wanted and arch not in wanted:
        found = " or ".join(sorted(wanted))
        problem = f"is for {arch}, but {'the image' if emulated else f'host {host.name}'} is {found}"
        hint = f"use --machine {usual}" if usual else f"only {' and '.join(_USUAL_MACHINE)} are supported"
        raise InvalidRequest(problem, key="machine", value=machine, hint=hint)
    return "pc" if machine == "i440fx" else machine, chipset, arch


def _topology(allocation: Allocation, layout: GuestLayout, vcpus: int) -> CpuTopology:
    cores, left_over = divmod(vcpus, layout.sockets * layout.threads)
    if left_over:
        problem = (
            f"its {vcpus} vCPUs do not make {layout.sockets} sockets with {layout.threads} threads a core"
        )
        raise invalid_allocation(allocation.instance, problem)
    return CpuTopology(layout.sockets, cores, layout.threads)


def _add_names(domain: Element, instance: str) -> None:
    """Percent-encode what a name cannot hold: libvirt rejects slashes, and XML control characters."""
    whole = name = "".join(
        char if char.isprintable() and char not in "/%" else quote(char, safe="") for char in instance
    )
    if len(whole.encode()) > _MAX_NAME_BYTES:
        digest = "-" + hashlib.sha256(whole.encode()).hexdigest()[:16]
        name = whole.encode()[: _MAX_NAME_BYTES - len(digest)].decode(errors="ignore") + digest
    child(domain, "name", name)
    if _UUID.fullmatch(instance):
        child(domain, "uuid", instance)
    if name != whole:
        child(domain, "title", whole)


def _add_metadata(domain: Element, entries: list[dict[str, object]]) -> None:
    if entries:  # libvirt keeps only one element of each namespace here
        listed = child(child(domain, "metadata"), "numasched:devices", **{"xmlns:numasched": _NAMESPACE})
        for attributes in entries:
            child(listed, "numasched:device", **attributes)


def _huge_page_sizes(tuning: Tuning, host: Host) -> dict[int, int]:
    small = {cell.id: cell.small_page_kb for cell in host.cells}
    return {
        cell.guest_cell: cell.page_size_kb
        for cell in tuning.cells
        if cell.page_size_kb and cell.page_size_kb != small[cell.host_cell]
    }


def _add_memory_backing(domain: Element, tuning: Tuning, host: Host, features: Features) -> None:
    sizes = _huge_page_sizes(tuning, host)
    locked = tuning.locked or features.encryption  # the host cannot move or swap encrypted pages
    if not sizes and not locked:
        return
    backing = child(domain, "memoryBacking")
    if sizes:
        pages = child(backing, "hugepages")
        for guest_cell, size_kb in sizes.items():
            child(pages, "page", size=size_kb, unit="KiB", nodeset=guest_cell)
    if tuning.realtime:
        child(backing, "nosharepages")
    if locked:
        child(backing, "locked")


def _add_cputune(domain: Element, tuning: Tuning) -> None:
    if not tuning.emulator:
        return
    cputune = child(domain, "cputune")
    for vcpu, cpus in sorted(tuning.cpus_by_vcpu.items()):
        child(cputune, "vcpupin", vcpu=vcpu, cpuset=cpus)
    child(cputune, "emulatorpin", cpuset=tuning.emulator)
    if tuning.realtime:
        child(cputune, "vcpusched", vcpus=tuning.realtime, scheduler="fifo", priority=1)


def _add_numatune(domain: Element, tuning: Tuning) -> None:
    if not tuning.cells:
        return
    numatune = child(domain, "numatune")
    child(numatune, "memory", mode="strict", nodeset=CpuSet(cell.host_cell for cell in tuning.cells))
    for cell in tuning.cells:
        child(numatune, "memnode", cellid=cell.guest_cell, mode="strict", nodeset=cell.host_cell)


def _add_cpu(domain: Element, started: GuestCpu) -> Element:
    """Add the CPU of the host that started the guest, whose ``cpu_mode`` may differ from this one's."""
    if not started.models:
        return child(domain, "cpu", mode="host-model" if started.host_model else "host-passthrough")
    if started.models == ("default",):
        return child(domain, "cpu")
    cpu = child(domain, "cpu", mode="custom", match="exact")
    child(cpu, "model", started.models[0], fallback="forbid")
    return cpu


def _add_cells(cpu: Element, tuning: Tuning, host: Host) -> None:
    if not tuning.cells:
        return
    numa, huge = child(cpu, "numa"), _huge_page_sizes(tuning, host)
    for cell in tuning.cells:
        child(
            numa,
            "cell",
            id=cell.guest_cell,
            cpus=cell.vcpus or None,
            memory=cell.memory_mb,
            unit="MiB",
            memAccess="shared" if cell.guest_cell in huge else None,  # a vhost-user switch maps these pages
        )
