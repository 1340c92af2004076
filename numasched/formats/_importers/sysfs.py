"""Read Linux's sysfs: the running machine's, or a copy."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Iterator

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import GPU_MEMORY, CellFacts, Facts, grouped
from numasched.formats._importers.processor import cpu_info
from numasched.formats._importers.trees import Directory, Tree
from numasched.formats._importers.values import (
    cpu_id,
    cpu_list,
    cpu_mask,
    known_number,
    number,
    pci_address,
    pci_id,
    switch_on_path,
)
from numasched.model import CpuSet, Device, DeviceType
from numasched.model._internal import PCI_ADDRESS

#: The name of every file that is read.
FILES = frozenset(
    {"online", "cpulist", "cpumap", "distance", "meminfo", "vmstat", "nr_hugepages", "cpuinfo", "hostname"}
    | {"thread_siblings", "thread_siblings_list", "physical_package_id"}
    | {"level", "shared_cpu_list", "shared_cpu_map", "vendor", "device", "numa_node", "sriov_totalvfs"}
    | {"available_instances", "numa_status", "misc.capacity", "sev", "sev_es", "sev_snp", "tdx"}
)
_MAX_PREFIX_DEPTH = 3
_SMALL_PAGES_KB = (4, 16, 64)


def read_local(facts: Facts) -> None:
    if not os.path.isdir("/sys/devices/system/cpu"):
        raise InvalidFleet("this machine has no Linux sysfs", hint="import the output of lstopo instead")
    read_sysfs(Directory("/"), facts)
    machine = os.uname()
    facts.name = machine.nodename
    facts.cpu_info["arch"] = machine.machine
    for cell in facts.cells.values():
        cell.small_page_kb = os.sysconf("SC_PAGE_SIZE") >> 10


def read_sysfs(tree: Tree, facts: Facts) -> None:
    system = _find_system(tree)
    sys = posixpath.dirname(posixpath.dirname(system))
    proc = posixpath.join(posixpath.dirname(sys), "proc")
    online = _online_cpus(tree, f"{system}/cpu")
    _read_cells(tree, f"{system}/node", online, facts)
    if not facts.cells:  # a kernel without NUMA
        pages = _hugepages(tree, posixpath.join(sys, "kernel/mm/hugepages"))
        facts.add_cell(0, CellFacts(online, _memory_mb(tree, proc), _small_page_kb(tree, proc), pages))
    facts.warn_of_cpus_outside_cells(online - (facts.cpus or CpuSet()))
    _read_cpu_groups(tree, f"{system}/cpu", online, facts)
    _read_offline_cpus(tree, system, online, facts)
    _read_gpu_memory(tree, f"{proc}/driver/nvidia/gpus", facts)
    _read_encryption(tree, sys, facts)
    for path in _device_paths(tree, sys):
        _read_device(tree, path, facts)
    facts.name = tree.read(f"{proc}/sys/kernel/hostname") or None
    facts.cpu_info = _processor(tree.read(f"{proc}/cpuinfo") or "")
    if facts.cpu_info.get("arch") == "x86_64":  # it has no other size
        for cell in facts.cells.values():
            cell.small_page_kb = 4


def _find_system(tree: Tree) -> str:
    """Find the path of devices/system. The copy may start at /, at /sys or a few folders above."""
    tops = [""]
    for _ in range(_MAX_PREFIX_DEPTH + 1):
        systems = [
            posixpath.join(top, tail) for top in tops for tail in ("sys/devices/system", "devices/system")
        ]
        found = [system for system in systems if tree.names(f"{system}/cpu")]
        if len(found) > 1:
            raise InvalidFleet(
                f"holds several machines: {found[0]} and {found[1]}", hint="name each on its own"
            )
        if found:
            return found[0]
        paths = (posixpath.join(top, name) for top in tops[:1_000] for name in tree.names(top))
        tops = [path for path in paths if tree.link(path) is None][:1_000]
    hint = "a directory or an archive must be a copy of /sys; name other files one by one"
    raise InvalidFleet("has no sys/devices/system/cpu", hint=hint)


def _numbered(tree: Tree, folder: str, pattern: str) -> Iterator[tuple[str, str]]:
    """Yield the captured number and the path of each entry whose name matches the pattern."""
    for name in tree.names(folder):
        if match := re.fullmatch(pattern, name):
            yield match[1], f"{folder}/{name}"


def _cpus_in(tree: Tree, as_list: str, as_mask: str) -> CpuSet | None:
    if (text := tree.read(as_list)) is not None:
        return cpu_list(text, as_list)
    return None if (text := tree.read(as_mask)) is None else cpu_mask(text, as_mask)


def _online_cpus(tree: Tree, folder: str) -> CpuSet:
    if text := tree.read(f"{folder}/online"):
        return cpu_list(text, f"{folder}/online")
    cpus = _numbered(tree, folder, "cpu([0-9]+)")
    return CpuSet(cpu_id(cpu, path) for cpu, path in cpus if tree.read(f"{path}/online") != "0")


def _read_cells(tree: Tree, folder: str, online: CpuSet, facts: Facts) -> None:
    nodes = sorted((number(node, path), path) for node, path in _numbered(tree, folder, "node([0-9]+)"))
    for cell_id, path in nodes:
        cpus = _cpus_in(tree, f"{path}/cpulist", f"{path}/cpumap")
        if cpus is None:
            raise InvalidFleet("is missing", key=f"{path}/cpulist")
        pages = _hugepages(tree, f"{path}/hugepages")
        cell = CellFacts(cpus & online, _memory_mb(tree, path), _small_page_kb(tree, path), pages)
        row = [number(word, f"{path}/distance") for word in (tree.read(f"{path}/distance") or "").split()]
        if len(row) == len(nodes):
            cell.distances = {other: distance for (other, _), distance in zip(nodes, row, strict=True)}
        facts.add_cell(cell_id, cell)


def _read_offline_cpus(tree: Tree, system: str, online: CpuSet, facts: Facts) -> None:
    """Find the offline CPUs. Each keeps its folder, and the links between that and its node's."""
    present = {cpu_id(cpu, path): path for cpu, path in _numbered(tree, f"{system}/cpu", "cpu([0-9]+)")}
    for cpu, path in present.items():
        if cpu not in online:
            nodes = [int(node) for node, _ in _numbered(tree, path, "node([0-9]{1,9})")]
            facts.offline[cpu] = nodes[0] if nodes else None
    for cell_id in facts.cells:
        path = f"{system}/node/node{cell_id}"
        listed = CpuSet(cpu_id(cpu, link) for cpu, link in _numbered(tree, path, "cpu([0-9]+)"))
        listed |= _cpus_in(tree, f"{path}/cpulist", f"{path}/cpumap") or CpuSet()
        facts.offline |= dict.fromkeys(facts.offline if len(facts.cells) == 1 else listed - online, cell_id)


def _read_gpu_memory(tree: Tree, folder: str, facts: Facts) -> None:
    for gpu in tree.names(folder):
        node = re.search(
            r"^Node:[ \t]*([0-9]{1,9})", tree.read(f"{folder}/{gpu}/numa_status") or "", re.MULTILINE
        )
        if node and (cell := facts.cells.get(int(node[1]))) and not cell.cpus:
            cell.memory_kind = GPU_MEMORY


def _read_encryption(tree: Tree, sys: str, facts: Facts) -> None:
    """Read how many encrypted guests KVM allows. With SEV-SNP on, it gets the keys of SEV-ES, as in Nova."""

    def is_on(module: str, kind: str) -> bool:
        return tree.read(posixpath.join(sys, f"module/{module}/parameters/{kind}")) in ("Y", "1")

    def capacity(kind: str) -> int | None:
        return _counter(tree, posixpath.join(sys, "fs/cgroup/misc.capacity"), kind)

    if is_on("kvm_amd", "sev") and capacity("sev") is not None:
        facts.encrypted_guests["sev"] = capacity("sev")
    if is_on("kvm_amd", "sev_es") and capacity("sev_es"):
        facts.encrypted_guests["sev_snp" if is_on("kvm_amd", "sev_snp") else "sev_es"] = capacity("sev_es")
    if is_on("kvm_intel", "tdx") and capacity("tdx"):
        facts.encrypted_guests["tdx"] = capacity("tdx")


def _counter(tree: Tree, path: str, name: str) -> int | None:
    match = re.search(rf"\b{name}:?[ \t]+(\S+)", tree.read(path) or "")
    return number(match[1], f"{path} {name}") if match else None


def _memory_mb(tree: Tree, folder: str) -> int | None:
    total_kb = _counter(tree, f"{folder}/meminfo", "MemTotal")
    return None if total_kb is None else total_kb >> 10


def _small_page_kb(tree: Tree, folder: str) -> int | None:
    """Derive the small page size from the free memory, which is reported both in KiB and in pages.

    No file states the size. In some virtual machines the two counts disagree, and the result is None.
    """
    free_kb = _counter(tree, f"{folder}/meminfo", "MemFree")
    free_pages = _counter(tree, f"{folder}/vmstat", "nr_free_pages")
    if not free_kb or not free_pages:
        return None
    return next(
        (size for size in _SMALL_PAGES_KB if math.isclose(free_kb / free_pages, size, rel_tol=0.1)), None
    )


def _hugepages(tree: Tree, folder: str) -> dict[int, int] | None:
    return {
        number(size, path): number(tree.read(f"{path}/nr_hugepages"), f"{path}/nr_hugepages")
        for size, path in _numbered(tree, folder, "hugepages-([0-9]+)kB")
    } or None


def _read_cpu_groups(tree: Tree, folder: str, online: CpuSet, facts: Facts) -> None:
    sockets = []
    for cpu in online:
        topology = f"{folder}/cpu{cpu}/topology"
        package = f"{topology}/physical_package_id"
        sockets.append((known_number(tree.read(package), package), cpu))
        if siblings := _cpus_in(tree, f"{topology}/thread_siblings_list", f"{topology}/thread_siblings"):
            facts.cores.append(siblings | {cpu})
        for _, cache in _numbered(tree, f"{folder}/cpu{cpu}/cache", "index([0-9]+)"):
            if tree.read(f"{cache}/level") == "3":
                sharers = _cpus_in(tree, f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map")
                facts.l3_groups.append(sharers or CpuSet())
    facts.sockets = grouped(sockets)


def _device_paths(tree: Tree, sys: str) -> list[str]:
    index = posixpath.join(sys, "bus/pci/devices")
    if names := tree.names(index):
        return [tree.resolve(f"{index}/{name}") for name in names]
    folders = [path for _, path in _numbered(tree, posixpath.join(sys, "devices"), "(pci.+:.+)")]
    for folder in folders:
        below = _numbered(tree, folder, f"(pci.+:.+|{PCI_ADDRESS.pattern})")
        folders.extend(path for _, path in below if tree.link(path) is None)
    return folders


def _read_device(tree: Tree, path: str, facts: Facts) -> None:
    vendor = tree.read(f"{path}/vendor")
    if vendor is None:  # the root of a bus, or a device that was not copied
        return

    def linked(name: str) -> str | None:
        return posixpath.basename(tree.link(f"{path}/{name}") or "") or None

    def count(name: str) -> int | None:
        return known_number(tree.read(f"{path}/{name}"), f"{path}/{name}")

    address, parent = pci_address(posixpath.basename(path), path), linked("physfn")
    facts.add_device(
        Device(
            address=address,
            vendor_id=pci_id(vendor, f"{path}/vendor"),
            product_id=pci_id(tree.read(f"{path}/device"), f"{path}/device"),
            type=DeviceType.VF if parent else DeviceType.PF if count("sriov_totalvfs") else DeviceType.PCI,
            cell=count("numa_node"),
            parent=parent and pci_address(parent, f"{path}/physfn"),
            pcie_switch=switch_on_path(path),
            iommu_group=known_number(linked("iommu_group"), f"{path}/iommu_group"),
        )
    )
    facts.netdevs.update(dict.fromkeys(tree.names(f"{path}/net"), address))
    if any(_numbered(tree, path, "vdpa([0-9]+)")):
        facts.vdpa.add(address)
    for name, folder in _numbered(tree, f"{path}/mdev_supported_types", "(.+)"):
        available = f"{folder}/available_instances"
        if (text := tree.read(available)) is not None:
            facts.mdev_types.setdefault(address, {})[name] = number(text, available)
            facts.mdevs |= dict.fromkeys(tree.names(f"{folder}/devices"), (address, name))


def _processor(cpuinfo: str) -> dict[str, object]:
    lines = (line.partition(":") for line in reversed(cpuinfo.split("\n")))
    first = {name.strip(): value.strip() for name, _, value in lines}
    features = (first.get("flags") or first.get("Features", "")).split()
    arch = "x86_64" if "lm" in features else "aarch64" if "asimd" in features else None
    return cpu_info(arch, first.get("vendor_id"), first.get("model name") or first.get("cpu"), features)
