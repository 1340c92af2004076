"""The CPUs of a cell: dedicated CPUs for pins, and shared CPUs for floating vCPUs (rules C1 to C7).

A set of CPUs is an integer with bit n set for CPU n.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING

from numasched.hardware._resources.base import (
    GIVEN_TWICE,
    MISPLACED,
    MISSING,
    OVERFULL,
    Pool,
    Requirement,
    Resource,
    Violation,
    cell_code,
)
from numasched.model import (
    AllocatedCell,
    Allocation,
    Cell,
    Code,
    CpuPolicy,
    CpuSet,
    Guest,
    GuestCell,
    Host,
    ThreadPolicy,
)
from numasched.model._internal import EMPTY, NO_CPUS, PCPU, FrozenDict, bits_of, positions

if TYPE_CHECKING:
    from numasched.hardware._topology import CellLayout
    from numasched.hardware._usage import CellCounts, Inventory, Usage

#: The kinds of pool, named after the fields of `CellCounts`. The place is the cell's index.
DEDICATED_CPUS, WHOLE_CORES, FLOATING_VCPUS = "free_cpus", "whole_cores", "floating_room"

CELL_DEDICATED_CPUS = cell_code("cell-dedicated-cpus")
CELL_SIBLING_THREADS = cell_code("cell-sibling-threads")
CELL_WHOLE_CORES = cell_code("cell-whole-cores")
CELL_SHARED_CPUS = cell_code("cell-shared-cpus")
L3_SPLIT = Code(
    "l3-split",
    "the pins would spread over more L3 groups than they must",
    "on cell {cell} the pins would spread over {found} L3 groups, {needed} allowed",
)

L3_POLICIES = (ThreadPolicy.PREFER, ThreadPolicy.REQUIRE, ThreadPolicy.ISOLATE)

_FREE, _WHOLE, _FLOATING = attrgetter(DEDICATED_CPUS), attrgetter(WHOLE_CORES), attrgetter(FLOATING_VCPUS)
_PAIRED, _SHARED = attrgetter("paired_cpus"), attrgetter("shared_cpus")

#: The CPU fields of `CellCounts`, in their order there.
_Counts = tuple[int, int, int, int, int, int]


def sets_of(host: Host) -> tuple[int, int]:
    """Return the dedicated and the shared CPUs. A legacy host has one set for both, and -1 means all."""
    if host.legacy:
        both = -1 if host.vcpu_pin_set is None else host.vcpu_pin_set.bits
        return both, both
    dedicated, shared = host.cpu_dedicated_set, host.cpu_shared_set
    return 0 if dedicated is None else dedicated.bits, 0 if shared is None else shared.bits


def lay_out(
    cell: Cell, dedicated: int, shared: int
) -> tuple[int, int, tuple[int, ...], int, tuple[int, ...]]:
    """Return the CPU fields of `CellLayout`, given the host's CPU sets."""
    dedicated &= cell.cpus.bits
    cores = _dedicated_cores(cell.cores, dedicated)
    width = max(map(int.bit_count, cores), default=0)
    return dedicated, (shared & cell.cpus.bits).bit_count(), cores, width, _l3_groups(cell, dedicated)


@functools.lru_cache(maxsize=1024)
def _dedicated_cores(cores: tuple[tuple[int, ...], ...], dedicated: int) -> tuple[int, ...]:
    # This is cached apart from the cell, because real hosts of one model differ by a few MB of memory.
    return tuple(filter(None, [bits_of(core) & dedicated for core in cores]))


def _l3_groups(cell: Cell, dedicated: int) -> tuple[int, ...]:
    groups = []
    for group in cell.l3_groups:
        groups.append(group.bits & dedicated)
        dedicated &= ~group.bits
    groups = [group for group in [*groups, dedicated] if group]
    return tuple(groups) if len(groups) > 1 else ()


def capacity(layout: CellLayout, ratio: float) -> _Counts:
    """Return the CPU counts of an empty cell."""
    free, shared = layout.dedicated, layout.shared_cpus
    return free, free.bit_count(), *_count_cores(layout, free), shared, int(shared * ratio)


def _count_cores(layout: CellLayout, free: int) -> tuple[int, int]:
    """Return how many of the free CPUs have a free sibling, and how many whole cores they make."""
    if layout.width < 2:
        return 0, free.bit_count()
    threads = [(core & free).bit_count() for core in layout.cores]
    return free.bit_count() - threads.count(1), threads.count(layout.width)


def emulator_cpus(guest: Guest, cell: GuestCell) -> int:
    # The emulator thread lives beside guest cell 0, so only that cell pays for its CPU.
    return int(cell.id == 0 and guest.isolates_emulator)


def demand(guest: Guest, cell: GuestCell) -> list[Requirement]:
    """Return what a guest cell needs of a host cell's CPUs."""
    needs = []
    pins = len(cell.pinned)
    dedicated = pins + emulator_cpus(guest, cell)
    if dedicated and guest.thread_policy is ThreadPolicy.ISOLATE:
        needs.append(Requirement(_WHOLE, dedicated, CELL_WHOLE_CORES, "whole free cores", WHOLE_CORES))
    elif dedicated:
        needs.append(
            Requirement(_FREE, dedicated, CELL_DEDICATED_CPUS, "free dedicated CPUs", DEDICATED_CPUS)
        )
    if pins and guest.thread_policy is ThreadPolicy.REQUIRE:
        needs.append(
            Requirement(_PAIRED, pins, CELL_SIBLING_THREADS, "free threads that have a free sibling")
        )
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        floating = len(cell.vcpus) - pins
        needs += [
            Requirement(_SHARED, floating, CELL_SHARED_CPUS, "shared CPUs"),
            Requirement(_FLOATING, floating, CELL_SHARED_CPUS, "floating vCPUs to spare", FLOATING_VCPUS),
        ]
    return needs


def sibling_demand(guest: Guest, cell: GuestCell, threads: int) -> list[Requirement]:
    """Return what a guest cell needs for each of its cores of ``threads`` vCPUs to lie on one host core."""
    if not _shares_cores(guest, cell, threads):
        return []

    def measure(counts: CellCounts) -> int:
        return _in_groups(counts, threads).bit_count()

    return [
        Requirement(measure, len(cell.pinned), CELL_SIBLING_THREADS, f"free threads in groups of {threads}")
    ]


def _shares_cores(guest: Guest, cell: GuestCell, threads: int) -> bool:
    return threads > 1 and guest.thread_policy is not ThreadPolicy.ISOLATE and len(cell.pinned) % threads == 0


def _in_groups(counts: CellCounts, threads: int) -> int:
    """Return the free CPUs that make whole groups of this many sibling threads."""
    cores = [list(positions(core & counts.free)) for core in counts.layout.cores]
    return bits_of(cpu for core in cores for cpu in core[: len(core) - len(core) % threads])


def charge(counts: CellCounts, cells: Iterable[AllocatedCell]) -> _Counts:
    """Return the CPU counts of a host cell once these guest cells are added."""
    held, floating_room = 0, counts.floating_room
    for cell in cells:
        held |= cell.reserved_cpus.bits
        for cpu in cell.pins.values():
            held |= 1 << cpu
        if (floating := cell.vcpus.bits.bit_count() - len(cell.pins)) > 0:
            floating_room -= floating
    free = counts.free & ~held
    paired, whole = _count_cores(counts.layout, free) if held else (counts.paired_cpus, counts.whole_cores)
    return free, free.bit_count(), paired, whole, counts.shared_cpus, floating_room


def assign(
    counts: CellCounts, guest: Guest, cell: GuestCell, threads: int
) -> tuple[Mapping[int, int], CpuSet]:
    """Return a guest cell's pins and reserved CPUs. Neighbouring vCPUs get sibling threads.

    A running guest has cores of ``threads`` vCPUs already. Each is kept on one host core if all can be.
    """
    vcpus, emulator = list(cell.pinned), emulator_cpus(guest, cell)
    if not (vcpus or emulator):
        return EMPTY, NO_CPUS
    layout, free, pins, policy = counts.layout, counts.free, len(vcpus), guest.thread_policy
    near, reserved = free, 0
    if threads > 1 and _shares_cores(guest, cell, threads):
        grouped = _in_groups(counts, threads)
        if grouped.bit_count() >= pins and (
            not guest.locality.l3 or keeps_l3(counts._replace(free=grouped), pins, policy)
        ):
            near = grouped
    if pins and layout.l3_groups:
        near &= sum(_fewest_groups(layout, near, pins, policy))
    if policy is ThreadPolicy.ISOLATE:
        cpus, reserved = _whole_cores(layout, free, near, pins, emulator)
    else:
        in_pairs, cpus = policy is ThreadPolicy.REQUIRE, []
        for core in _fill_cores(layout, near, pins, 2 if in_pairs else 1):
            cpus += positions(core)
        del cpus[pins:]
        if emulator:
            pinned = bits_of(cpus)
            reserved = _emulator_cpu(layout, free & ~pinned, near, pinned if in_pairs else 0)
    return FrozenDict(zip(vcpus, cpus, strict=True)), CpuSet.from_bits(reserved) if reserved else NO_CPUS


def _whole_cores(layout: CellLayout, free: int, near: int, pins: int, emulator: int) -> tuple[list[int], int]:
    """Return one thread of a whole core for each pin, and the other CPUs of the cores taken."""
    cores = [core for core in layout.cores if (core & free).bit_count() == layout.width]
    cores.sort(key=lambda core: not core & near)
    del cores[pins + emulator :]
    first_threads = [core & -core for core in cores[:pins]]
    return [thread.bit_length() - 1 for thread in first_threads], sum(cores) - sum(first_threads)


def _fill_cores(layout: CellLayout, free: int, pins: int, min_threads: int) -> list[int]:
    """Return the free threads of each core to use. Only the last core may be left partly empty."""
    chosen: list[int] = []
    others = []
    for core in layout.cores:
        if pins <= 0:
            return chosen
        threads = core & free
        count = threads.bit_count()
        if count < min_threads:
            continue
        if count == layout.width <= pins:
            chosen.append(threads)
            pins -= count
        else:
            others.append(threads)
    others.sort(key=int.bit_count)
    while pins > 0:
        # The fullest core that can take the remaining pins spares whole cores. Failing that, the emptiest.
        threads = next((threads for threads in others if threads.bit_count() >= pins), others[-1])
        others.remove(threads)
        chosen.append(threads)
        pins -= threads.bit_count()
    return chosen


def _emulator_cpu(layout: CellLayout, free: int, near: int, avoid: int) -> int:
    """Return a CPU for the emulator, preferably in the pins' L3 group and on a partly used core."""
    cores = [core for core in layout.cores if core & free]
    best = min(cores, key=lambda core: (bool(core & avoid), not core & near, (core & free).bit_count()))
    threads = best & free
    return threads & -threads


def l3_span(layout: CellLayout, free: int, pins: int, policy: ThreadPolicy) -> int:
    """Return the smallest number of L3 groups whose free CPUs can take the pins."""
    if not (pins and layout.l3_groups):
        return min(pins, 1)
    return len(_fewest_groups(layout, free, pins, policy))


def keeps_l3(counts: CellCounts, pins: int, policy: ThreadPolicy) -> bool:
    """Return whether the pins would span no more L3 groups than they would on the empty cell."""
    layout = counts.layout
    return l3_span(layout, counts.free, pins, policy) <= l3_span(layout, layout.dedicated, pins, policy)


def l3_rooms(layout: CellLayout, free: int) -> tuple[tuple[int, ...], ...]:
    """Return the most pins that one L3 group can take, then two, and so on up to all but one.

    Each entry has a number for each of `L3_POLICIES`.
    """
    rooms = [((free & group).bit_count(), *_count_cores(layout, free & group)) for group in layout.l3_groups]
    sums = [accumulate(sorted(own, reverse=True)[:-1]) for own in zip(*rooms, strict=True)]
    return tuple(zip(*sums, strict=True))


def _fewest_groups(layout: CellLayout, free: int, pins: int, policy: ThreadPolicy) -> list[int]:
    """Take the emptiest L3 groups until one more is enough, and then the fullest group that is enough."""
    room = {group: _max_pins(layout, free & group, policy) for group in layout.l3_groups}
    groups = sorted(room, key=room.__getitem__, reverse=True)

    def cost(group: int) -> tuple[bool, int]:
        return _count_cores(layout, free & group)[1] < pins // layout.width, room[group]

    for position, group in enumerate(groups):
        if room[group] >= pins:
            enough = [other for other in groups[position:] if room[other] >= pins]
            return [*groups[:position], min(enough, key=cost)]
        pins -= room[group]
    return groups


def _max_pins(layout: CellLayout, free: int, policy: ThreadPolicy) -> int:
    if policy is ThreadPolicy.PREFER:
        return free.bit_count()
    paired_cpus, whole_cores = _count_cores(layout, free)
    return paired_cpus if policy is ThreadPolicy.REQUIRE else whole_cores


def held_by(allocation: Allocation) -> int:
    """Return the CPUs that the allocation has pinned or reserved."""
    return bits_of(cpu for cell in allocation.cells for cpu in (*cell.pins.values(), *cell.reserved_cpus))


def _pinned_cores(host: Host, allocation: Allocation) -> tuple[int, list[int]]:
    """Return the allocation's pins, and all the threads of each core that has one of them."""
    pins = bits_of(cpu for cell in allocation.cells for cpu in cell.pins.values())
    return pins, [threads for cell in host.cells for threads in _as_bits(cell.cores) if threads & pins]


@functools.lru_cache(maxsize=64)
def _as_bits(cores: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return tuple(map(bits_of, cores))


def idle_siblings(host: Host, allocation: Allocation) -> CpuSet:
    """Return the reserved CPUs that show an imported guest's thread policy to be isolate, if any do."""
    (pins, cores), own = _pinned_cores(host, allocation), held_by(allocation)
    siblings = sum(cores) & sets_of(host)[0] & ~pins
    # A reshaped host counts an emulator's CPU as PCPU, but not the idle siblings from its legacy days.
    uncounted = host.legacy or allocation.resources.get(PCPU, 0) < own.bit_count()
    isolates = uncounted and not siblings & ~own and len(cores) == pins.bit_count()
    return CpuSet.from_bits(siblings if isolates else 0)


def exposed_siblings(host: Host, allocation: Allocation) -> CpuSet:
    """Return the siblings of the allocation's pins that other guests could use."""
    dedicated, shared = sets_of(host)
    return CpuSet.from_bits(
        sum(_pinned_cores(host, allocation)[1]) & (dedicated | shared) & ~held_by(allocation)
    )


class Cpus(Resource):
    kinds = (DEDICATED_CPUS, WHOLE_CORES, FLOATING_VCPUS)

    def free(self, usage: Usage, pool: Pool) -> int:
        count: int = getattr(usage.cells[pool.place], pool.kind)
        return count

    def overfull(self, usage: Usage) -> Iterable[Pool]:
        # Dedicated CPUs are held by number, so they can be given out twice but cannot run short.
        return [
            Pool(FLOATING_VCPUS, index)
            for index, counts in enumerate(usage.cells)
            if counts.floating_room < 0
        ]

    def describe(self, inventory: Inventory, pool: Pool, used: int, size: int) -> str:
        cell = inventory.topology.cells[pool.place].id
        return f"cell {cell} is overfull, with {used - size} floating vCPUs too many"

    def by_ratio(self, pool: Pool) -> bool:
        return True

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        for cell in allocation.cells:
            present = host.cells[inventory.topology.index[cell.host_cell]].cpus
            if gone := (CpuSet(cell.pins.values()) | cell.reserved_cpus) - present:
                problem = f"cell {cell.host_cell} has no CPUs {gone}"
                yield Violation(host.name, MISSING, problem, [allocation.instance])

    def check_guest(
        self, host: Host, inventory: Inventory, allocation: Allocation, guest: Guest
    ) -> Iterator[str]:
        if guest.thread_policy is ThreadPolicy.ISOLATE:
            pins, cores = _pinned_cores(host, allocation)
            if len(cores) < pins.bit_count():
                yield "two of its pins are on one core, against its thread policy isolate"
            if siblings := exposed_siblings(host, allocation):
                yield f"CPUs {siblings} share cores with its pins, against its thread policy isolate"
        elif guest.thread_policy is ThreadPolicy.REQUIRE:
            for cell in allocation.cells:
                pins = bits_of(cell.pins.values())
                layout = inventory.topology.cells[inventory.topology.index[cell.host_cell]]
                single = [core for core in layout.cores if (core & pins).bit_count() == 1]
                if len(single) > 1 or any(core.bit_count() == 1 for core in single):
                    cpus = CpuSet.from_bits(sum(single) & pins)
                    yield f"its pins on CPUs {cpus} have no siblings, against its thread policy require"

    def violations(self, host: Host, usage: Usage) -> Iterator[Violation]:
        index_of, listed = usage.inventory.topology.index, 0
        for allocation in host.allocations:
            for cell in allocation.cells:
                listed += len(cell.pins) + cell.reserved_cpus.bits.bit_count()
                where, floating = cell.host_cell, cell.vcpus.bits.bit_count() - len(cell.pins)
                shared = usage.cells[index_of[where]].shared_cpus
                if floating > shared:
                    problem = f"cell {where} has {shared or 'no'} shared CPUs, for a guest cell of {floating}"
                    excess = {("shared CPUs", where): floating - shared}
                    yield Violation(host.name, OVERFULL, problem, [allocation.instance], excess)
        if listed != sum([counts.layout.dedicated.bit_count() - counts.free_cpus for counts in usage.cells]):
            yield from _wrongly_held(host, usage.inventory)


def _wrongly_held(host: Host, inventory: Inventory) -> Iterator[Violation]:
    """Yield the held CPUs that are not dedicated CPUs of their cell, and those that have two holders."""
    topology = inventory.topology
    holders: dict[int, list[str]] = {}
    for allocation in host.allocations:
        for cell in allocation.cells:
            cpus = [*cell.pins.values(), *cell.reserved_cpus]
            for cpu in cpus:
                holders.setdefault(cpu, []).append(allocation.instance)
            index = topology.index[cell.host_cell]  # CPUs that are not in the cell at all are `MISSING`
            if stray := (CpuSet(cpus) & host.cells[index].cpus) - CpuSet.from_bits(
                topology.cells[index].dedicated
            ):
                problem = f"CPUs {stray} are held, but are not dedicated CPUs of cell {cell.host_cell}"
                excess = {("CPU", cpu): 1 for cpu in stray}
                yield Violation(host.name, MISPLACED, problem, [allocation.instance], excess)
    duplicates: dict[tuple[str, ...], list[int]] = {}
    for cpu, names in holders.items():
        if len(names) > 1:
            duplicates.setdefault(tuple(dict.fromkeys(names)), []).append(cpu)
    for instances, cpus in duplicates.items():
        problem = f"CPUs {CpuSet(cpus)} are given out twice"
        yield Violation(host.name, GIVEN_TWICE, problem, instances, {frozenset(instances): 1})
