"""Build a host's cells from the imported facts. The user's options fill in what is missing."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.errors import InvalidFleet, some_of, warn
from numasched.formats._importers.facts import GPU_MEMORY, IN_ENGLISH, CellFacts, Facts, union
from numasched.model import Cell, CpuSet
from numasched.model._internal import FrozenDict

# On physical x86 machines, the first threads of all cores are numbered before the second threads.
_SPREAD_THREAD_ARCHS = (None, "x86_64", "i686")
# On the scale of the ACPI table: further than a cell from itself, and nearer than any other cell.
_ATTACHED = 11


def cells_of(facts: Facts, memory_mb: int | None, threads_per_core: int | None) -> tuple[Cell, ...]:
    if not facts.cpus:
        raise InvalidFleet("describes no online CPU")
    cells = dict(sorted(facts.cells.items())) or {0: CellFacts(facts.cpus)}
    if (facts.unread_cells or 0) > 1 and not facts.cells:
        raise InvalidFleet(f"lists {facts.unread_cells} NUMA nodes, but not in English", hint=IN_ENGLISH)
    sockets = len(facts.sockets) or facts.socket_count or 0
    if sockets > 1 and not facts.cells and not facts.unread_cells:
        warn(f"{facts.file}: names no NUMA node, so its {sockets} sockets are taken as one cell")
    threads_per_core = facts.threads_per_core or threads_per_core
    _require_facts(facts, cells, memory_mb, threads_per_core)
    if facts.cores or threads_per_core is None:
        cores = _partition(facts.cores, facts.cpus, "cores")
    else:
        cores = _assumed_cores(facts, cells, threads_per_core)
    cores_in = _cores_by_cell(cores, cells)
    memory = _memory(cells, memory_mb or 0)
    l3_groups = _partition(facts.l3_groups, facts.cpus, "L3 caches")
    measured = _has_valid_distances(facts.file, cells)
    return tuple(
        Cell(
            id=cell_id,
            cores=cores_in[cell_id],
            memory_mb=memory[cell_id],
            socket=_socket(cell.cpus, facts.sockets),
            small_page_kb=cell.small_page_kb or _usual_small_page_kb(cells),
            hugepages=_hugepages(cell_id, cell, memory[cell_id]),
            reserved_hugepages=FrozenDict(cell.reserved_hugepages),
            physnets=frozenset(cell.physnets),
            tunneled=bool(cell.tunneled),
            distances=FrozenDict(
                {k: v for k, v in (cell.distances or {}).items() if measured and k in cells}
                or _attachment(cell, cells)
            ),
            l3_groups=_l3_groups(cell.cpus, l3_groups),
        )
        for cell_id, cell in cells.items()
    )


def warn_of_doubtful_cells(facts: Facts) -> None:
    """Warn of what the description leaves open about the cells' memory, pages and sockets."""
    bare = {str(key): cell for key, cell in sorted(facts.cells.items()) if not cell.cpus}
    if unsized := [key for key, cell in bare.items() if cell.memory_mb is None]:
        warn(
            f"{facts.file}: cells {some_of(unsized)} have no CPUs, and get none of --memory-mb; "
            "if they have memory for guests, add the output of numactl --hardware"
        )
    if unknown := [key for key, cell in bare.items() if cell.memory_mb and not cell.memory_kind]:
        warn(
            f"{facts.file}: cells {some_of(unknown)} have memory but no CPUs, and guests may get it; "
            "if it is a GPU's memory, set their memory_mb to 0"
        )
    if facts.uncounted_pages_kb and all(cell.hugepages is None for cell in facts.cells.values()):
        sizes = " and ".join(map(str, facts.uncounted_pages_kb))
        warn(
            f"{facts.file}: does not count the huge pages of {sizes} KiB, so the host gets none; "
            "add the output of virsh capabilities or a copy of sysfs, with --name"
        )
    if facts.translated and not facts.sockets and not facts.socket_count:
        warn(f"{facts.file}: is not all in English, so the cells' sockets are not known; {IN_ENGLISH}")


def _require_facts(
    facts: Facts, cells: dict[int, CellFacts], memory_mb: int | None, threads: int | None
) -> None:
    """Raise one error that lists every missing fact."""
    missing = {}
    unsized = [cell_id for cell_id, cell in cells.items() if cell.memory_mb is None]
    if unsized and len(unsized) < len(cells):
        raise InvalidFleet(f"states the memory of some cells, but not of cell {unsized[0]}")
    if unsized and memory_mb is None:
        missing["states no memory"] = (
            "--memory-mb N (shared evenly among the cells) or the output of numactl --hardware"
        )
    if not facts.cores and threads is None:
        if facts.translated:
            raise InvalidFleet(
                "does not give the threads of a core in English",
                hint=f"{IN_ENGLISH}, or add --threads-per-core N",
            )
        missing["does not say which CPUs are sibling threads of one core"] = (
            "--threads-per-core N or the output of lscpu -p"
        )
    if missing:
        raise InvalidFleet(" and ".join(missing), hint="add " + ", and ".join(missing.values()))


def _partition(groups: Iterable[CpuSet], online: CpuSet, what: str) -> list[CpuSet]:
    """Return the distinct groups of online CPUs in order, and check that they do not overlap."""
    distinct = sorted(
        {group & online for group in groups} - {CpuSet()}, key=lambda g: (g.bits & -g.bits, g.bits)
    )
    seen = CpuSet()
    for group in distinct:
        if seen & group:
            other = next(earlier for earlier in distinct if earlier & group)
            raise InvalidFleet(f"CPUs {other & group} are in two {what}: {other} and {group}")
        seen |= group
    return distinct


def _cores_by_cell(
    cores: list[CpuSet], cells: dict[int, CellFacts]
) -> dict[int, tuple[tuple[int, ...], ...]]:
    cell_of = {cpu: cell_id for cell_id, cell in cells.items() for cpu in cell.cpus}
    found: dict[int, list[tuple[int, ...]]] = {cell_id: [] for cell_id in cells}
    for core in cores:
        first, *others = sorted({cell_of[cpu] for cpu in core})
        if others:
            raise InvalidFleet(f"CPUs {core} are threads of one core, but in cells {first} and {others[0]}")
        found[first].append(tuple(core))
    if loose := CpuSet(cell_of) - union(cores):
        raise InvalidFleet(f"gives the core of some CPUs, but not of CPUs {loose}")
    return {cell_id: tuple(threads) for cell_id, threads in found.items()}


def _assumed_cores(facts: Facts, cells: dict[int, CellFacts], threads: int) -> list[CpuSet]:
    """Guess which CPUs are siblings. Threads are numbered either far apart or consecutively."""
    populated = [cell.cpus for cell in cells.values() if cell.cpus]
    for cell_id, cell in cells.items():
        if len(cell.cpus) % threads:
            problem = f"the {len(cell.cpus)} CPUs of cell {cell_id} do not make whole cores"
            raise InvalidFleet(
                problem, key="threads per core", value=threads, hint="add the output of lscpu -p"
            )
    cpus = list(union(populated))
    count = len(cpus) // threads
    cores = [CpuSet(cpus[first::count]) for first in range(count)]
    info = facts.cpu_info
    usual = info.get("arch") in _SPREAD_THREAD_ARCHS and "hypervisor" not in info.get("features", ())
    cell_of = {cpu: index for index, cell in enumerate(populated) for cpu in cell}
    within_cells = all(cell_of[cpu] == cell_of[cpus[index % count]] for index, cpu in enumerate(cpus))
    if not within_cells or (len(populated) == 1 and not usual):
        runs = map(list, populated)
        cores = [CpuSet(run[i : i + threads]) for run in runs for i in range(0, len(run), threads)]
    if threads > 1:
        warn(
            f"{facts.file}: does not say which CPUs are siblings; assuming cores such as {cores[0]}. "
            "To be sure, add the output of lscpu -p"
        )
    return cores


def _memory(cells: dict[int, CellFacts], total_mb: int) -> dict[int, int]:
    """Return each cell's memory for guests. If none is stated, the cells with CPUs share the total."""
    populated = [cell_id for cell_id, cell in cells.items() if cell.cpus]
    share, rest = divmod(total_mb, len(populated))
    shares = {cell_id: share + (position < rest) for position, cell_id in enumerate(populated)}
    stated = {
        cell_id: 0 if cell.memory_kind == GPU_MEMORY else cell.memory_mb
        for cell_id, cell in cells.items()
        if cell.memory_mb is not None
    }
    return dict.fromkeys(cells, 0) | shares | stated


def _usual_small_page_kb(cells: dict[int, CellFacts]) -> int:
    """Return the machine's small page size, for cells that have no memory and so report none."""
    return next((cell.small_page_kb for cell in cells.values() if cell.small_page_kb), 4)


def _hugepages(cell_id: int, cell: CellFacts, memory_mb: int) -> FrozenDict[int, int]:
    if cell.memory_kind == GPU_MEMORY:
        return FrozenDict()
    pages = FrozenDict({size: count for size, count in sorted((cell.hugepages or {}).items()) if count})
    pages_mb = sum(size * count for size, count in pages.items()) >> 10
    if pages_mb > memory_mb:
        pools = " and ".join(f"{count} of {size} KiB" for size, count in pages.items())
        problem = f"its huge pages ({pools}) add up to {pages_mb} MB, more than its memory of {memory_mb} MB"
        raise InvalidFleet(problem, key=f"cell {cell_id}")
    return pages


def _socket(cpus: CpuSet, sockets: dict[int, CpuSet]) -> int | None:
    found = [socket for socket, members in sockets.items() if members & cpus]
    return found[0] if len(found) == 1 else None


def _l3_groups(cpus: CpuSet, caches: list[CpuSet]) -> tuple[CpuSet, ...]:
    """Return a cell's L3 groups, or none if it has only one. CPUs without an L3 cache form a group."""
    groups = [part for cache in caches if (part := cache & cpus)]
    if uncached := cpus - union(groups):
        groups.append(uncached)
    return tuple(groups) if len(groups) > 1 else ()


def _attachment(cell: CellFacts, cells: dict[int, CellFacts]) -> dict[int, int]:
    """Return the distances to assume for a cell without CPUs that is attached to some of the others."""
    if cell.cpus or not cell.near_cpus or union(other.cpus for other in cells.values()) <= cell.near_cpus:
        return {}
    return {cell_id: _ATTACHED for cell_id, other in cells.items() if other.cpus & cell.near_cpus}


def _has_valid_distances(file: str, cells: dict[int, CellFacts]) -> bool:
    for cell_id, cell in cells.items():
        if cell.distances and cell.distances.get(cell_id, 0) > min(cell.distances.values()):
            warn(f"{file}: cell {cell_id} is nearer to another than to itself, so the distances are left out")
            return False
    return True
