"""Read the CPUs and memory of hwloc's XML, versions 1 to 3."""

from __future__ import annotations

import contextlib
from xml.etree.ElementTree import Element

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import CellFacts, Facts
from numasched.formats._importers.hwloc_devices import read_devices
from numasched.formats._importers.hwloc_tree import cpus_of, info, matrix, objects
from numasched.formats._importers.processor import cpu_info
from numasched.formats._importers.values import cpu_id, cpu_mask, known_number, number
from numasched.model import CpuSet

_MEANS_LATENCY = 4  # a bit of a matrix's kind


def read_hwloc(root: Element, facts: Facts) -> None:
    version = root.get("version", "1")
    if version.partition(".")[0] not in ("1", "2", "3"):
        raise InvalidFleet("only hwloc's formats 1 to 3 are known", key="topology version", value=version)
    machine = root.find("object")
    if machine is None or len(objects(root, "Machine")) > 1:
        raise InvalidFleet("must describe exactly one machine")
    online = _online_cpus(machine)
    _read_cells(machine, online, facts)
    facts.warn_of_cpus_outside_cells(online - (facts.cpus or CpuSet()))
    _read_page_sizes(root, facts)
    _read_cpu_groups(machine, online, facts)
    _read_distances(root, facts)
    read_devices(root, facts)
    facts.name = info(root, "HostName")
    facts.cpu_info = cpu_info(info(root, "Architecture"), info(root, "CPUVendor"), info(root, "CPUModel"))


def _online_cpus(machine: Element) -> CpuSet:
    cpus: set[int] = set()
    for thread in objects(machine, "PU"):
        cpu = cpu_id(thread.get("os_index"), "PU os_index")
        if cpu in cpus:
            raise InvalidFleet(f"CPU {cpu} is listed twice")
        cpus.add(cpu)
    online = machine.get("online_cpuset")  # only version 1 lists offline CPUs
    return CpuSet(cpus) & cpu_mask(online, "online_cpuset") if online else CpuSet(cpus)


def _read_cells(machine: Element, online: CpuSet, facts: Facts) -> None:
    nodes = [(_cell_id(node), node) for node in objects(machine, "NUMANode")] or [(0, machine)]
    # hwloc omits a size of 0, so the memory is unknown only if no cell has a size.
    sized = any(node.get("local_memory", "0") != "0" for _, node in nodes)
    # hwloc lists a CPU in every cell near it. Linux puts it in one: the first with ordinary DRAM.
    nodes.sort(key=lambda entry: (_memory_kind(entry[1]) not in (None, "DRAM"), entry[0]))
    offline = _all_cpus(machine) - online
    facts.offline = dict.fromkeys(offline)
    for cell_id, node in nodes:
        cell = CellFacts((cpus_of(node) & online) - (facts.cpus or CpuSet()), near_cpus=cpus_of(node))
        cell.memory_kind = _memory_kind(node)
        for cpu in offline if len(nodes) == 1 else offline & _all_cpus(node):
            if facts.offline[cpu] is None:
                facts.offline[cpu] = cell_id
        if sized:
            cell.memory_mb = number(node.get("local_memory", "0"), f"cell {cell_id} local_memory") >> 20
        _read_pages(node, cell, f"cell {cell_id} page_type")
        facts.add_cell(cell_id, cell)


def _all_cpus(element: Element) -> CpuSet:
    """Return an object's CPUs, with those that are offline or that a cgroup hides."""
    mask = element.get("complete_cpuset", "")
    return CpuSet() if "..." in mask else cpu_mask(mask, "complete_cpuset")  # 0xf...f has no end


def _memory_kind(node: Element) -> str | None:
    version_1 = node.find("info[@name='Type']")
    return node.get("subtype") if version_1 is None else version_1.get("value")


def _read_page_sizes(root: Element, facts: Facts) -> None:
    """Read the sizes that hwloc 3 gives in place of each cell's pages. It does not count them."""
    sizes = sorted(number(size, "PageSizes") >> 10 for size in (info(root, "PageSizes") or "0").split(","))
    for cell in facts.cells.values():
        cell.small_page_kb = cell.small_page_kb or sizes[0] or None
    facts.uncounted_pages_kb = sizes[1:]


def _cell_id(node: Element) -> int:
    return number(node.get("os_index"), "NUMANode os_index")


def _read_pages(node: Element, cell: CellFacts, key: str) -> None:
    pages = {
        number(page.get("size"), f"{key} size") >> 10: number(page.get("count"), f"{key} count")
        for page in node.findall("page_type")
    }
    pages.pop(0, None)  # a size that hwloc could not find out
    if pages:
        cell.small_page_kb = min(pages)
        cell.hugepages = {size: count for size, count in pages.items() if size != cell.small_page_kb}


def _read_cpu_groups(machine: Element, online: CpuSet, facts: Facts) -> None:
    facts.cores = [cpus_of(core) & online for core in objects(machine, "Core")]
    for package in objects(machine, "Package", "Socket"):
        if (socket := known_number(package.get("os_index"), "Package os_index")) is not None:
            facts.sockets[socket] = cpus_of(package) | facts.sockets.get(socket, CpuSet())
    caches = objects(machine, "L3Cache", "Cache")
    facts.l3_groups = [cpus_of(cache) for cache in caches if cache.get("depth", "3") == "3"]


def _read_distances(root: Element, facts: Facts) -> None:
    ids, rows = _latencies(root) or _latencies_of_version_1(root) or ([], [])
    if sorted(ids) == sorted(facts.cells):
        for cell_id, row in zip(ids, rows, strict=True):
            facts.cells[cell_id].distances = dict(zip(ids, row, strict=True))


def _latencies(root: Element) -> tuple[list[int], list[list[int]]] | None:
    for table in root.findall("distances2[@type='NUMANode'][@indexing='os']"):
        if number(table.get("kind"), "distances2 kind") & _MEANS_LATENCY:
            indexes, rows = matrix(table)
            return [number(index, "distances2 indexes") for index in indexes], rows
    return None


def _latencies_of_version_1(root: Element) -> tuple[list[int], list[list[int]]] | None:
    """Read version 1's matrix. Values are multiples of a base, and cells are in document order."""
    ids = [_cell_id(node) for node in objects(root, "NUMANode")]
    size = len(ids)
    for table in root.iter("distances"):
        if size and len(table) == size * size:
            with contextlib.suppress(KeyError, ValueError, OverflowError):
                base = float(table.attrib["latency_base"])
                values = [round(float(latency.attrib["value"]) * base) for latency in table]
                return ids, [values[row * size : (row + 1) * size] for row in range(size)]
            raise InvalidFleet("has a latency that is not a number", key="distances")
    return None
