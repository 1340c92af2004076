"""What is wrong with the allocations that a host already has."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import attrs

from numasched.conf import Config, load_config
from numasched.errors import printable, some_of
from numasched.hardware._cell_rule import pages_in_words
from numasched.hardware._config import policy_of
from numasched.hardware._usage import CellCounts, Usage, usage_of
from numasched.model import Allocation, CpuSet, Host
from numasched.model._internal import DISK_GB, positions

_MOST_NAMED = 5


@attrs.frozen
class Fault:
    """Something that a host has given out twice, or more of than it has. `str` gives a sentence."""

    host: str
    #: ``given-twice``, ``overfull`` or ``misplaced``.
    kind: str
    problem: str
    instances: tuple[str, ...]

    def __str__(self) -> str:
        return printable(f"host {self.host}: {self.problem} ({some_of(self.instances, _MOST_NAMED)})")


class Excess(NamedTuple):
    """A limit of a cell that guests exceed, and by what ``amount``."""

    subject: Hashable
    problem: str
    instances: tuple[str, ...]
    amount: int
    by_ratio: bool = False


def faults_of(host: Host, conf: Config | None = None) -> list[Fault]:
    return faults_in(host, usage_of(host, policy_of(conf or load_config()).defaults))


def faults_in(host: Host, usage: Usage, ratios: bool = True, newest: Allocation | None = None) -> list[Fault]:
    """``ratios`` includes the limits that depend on a ratio. ``newest`` is known to have come last."""
    found = list(_overfull_totals(host, usage)) if ratios else []
    found += _cpu_faults(host, usage)
    for excess in cell_excesses(host, usage, newest):
        if ratios or not excess.by_ratio:
            found.append(Fault(host.name, "overfull", excess.problem, excess.instances))
    if usage.blocked or usage.shares:
        found += [*_device_faults(host, usage), *_share_faults(host, usage)]
    return found


def _fault(host: Host, kind: str, problem: str, involved: Iterable[Allocation]) -> Fault:
    return Fault(
        host.name, kind, problem, tuple(dict.fromkeys(allocation.instance for allocation in involved))
    )


def _overfull_totals(host: Host, usage: Usage) -> Iterator[Fault]:
    for resource, used in usage.used.items():
        capacity = usage.inventory.capacity.get(resource, 0)
        if used > capacity and (resource != DISK_GB or usage.inventory.tracks_disk):
            problem = f"overfull, with {used} {resource} in use of {capacity}"
            yield _fault(host, "overfull", problem, [a for a in host.allocations if resource in a.resources])


def _cpu_faults(host: Host, usage: Usage) -> Iterator[Fault]:
    listed = [len(cell.pins) + len(cell.reserved_cpus) for a in host.allocations for cell in a.cells]
    if sum(listed) == sum([counts.layout.dedicated.bit_count() - counts.free_cpus for counts in usage.cells]):
        return
    topology = usage.inventory.topology
    holders: dict[int, list[str]] = {}
    for allocation in host.allocations:
        for cell in allocation.cells:
            cpus = [*cell.pins.values(), *cell.reserved_cpus]
            for cpu in cpus:
                holders.setdefault(cpu, []).append(allocation.instance)
            stray = CpuSet(cpus) - CpuSet.from_bits(topology.cells[topology.index[cell.host_cell]].dedicated)
            if stray:
                problem = f"CPUs {stray} are held, but are not dedicated CPUs of cell {cell.host_cell}"
                yield Fault(host.name, "misplaced", problem, (allocation.instance,))
    contested: dict[tuple[str, ...], list[int]] = {}
    for cpu, names in holders.items():
        if len(names) > 1:
            contested.setdefault(tuple(dict.fromkeys(names)), []).append(cpu)
    for rivals, cpus in contested.items():
        yield Fault(host.name, "given-twice", f"CPUs {CpuSet(cpus)} are given out twice", rivals)


def cell_excesses(host: Host, usage: Usage, newest: Allocation | None = None) -> Iterator[Excess]:
    """Where the guests of a cell break rule C3, M2, M3 or M4."""
    for allocation in host.allocations:
        for cell in allocation.cells:
            index = usage.inventory.topology.index.get(cell.host_cell)
            if index is None:
                continue
            counts, floating = usage.cells[index], len(cell.vcpus) - len(cell.pins)
            found = []
            if (over := floating - counts.shared_cpus) > 0:
                found.append(
                    (
                        "shared",
                        f"{counts.shared_cpus or 'no'} shared CPUs, for a guest cell of {floating}",
                        over,
                    )
                )
            if cell.page_size_kb is None and (over := cell.memory_mb - counts.small_total) > 0:
                found.append(
                    ("small", f"{counts.small_total} MB in small pages, for {cell.memory_mb} MB", over)
                )
            if cell.page_size_kb and cell.memory_mb * 1024 % cell.page_size_kb:
                found.append(
                    (
                        "partial",
                        f"a guest cell of {cell.memory_mb} MB, which is not a whole number of pages",
                        1,
                    )
                )
            for subject, problem, over in found:
                problem = f"cell {cell.host_cell} has {problem}"
                yield Excess((subject, cell.host_cell), problem, (allocation.instance,), over)
    for counts in usage.cells:
        if min(counts.floating_room, counts.memory_room, *counts.pool_room) < 0:
            yield from _overfull_cell(host, counts, newest)


def _overfull_cell(host: Host, counts: CellCounts, newest: Allocation | None) -> Iterator[Excess]:
    layout = counts.layout
    held = [(a, cell) for a in host.allocations for cell in a.cells if cell.host_cell == layout.id]
    # Each holder comes with its amount, and with whether it needed that much to be free.
    floating = [(a, len(cell.vcpus) - len(cell.pins), True) for a, cell in held]
    memory = [(a, cell.memory_mb, not _is_dedicated(a)) for a, cell in held]
    limits = [
        ("{over} floating vCPUs too many", counts.floating_room, floating, True),
        ("{used} MB in use of {size}", counts.memory_room, memory, True),
    ]
    for index, pool in enumerate(layout.pools):
        pages = [
            (a, cell.memory_mb, bool(cell.page_size_kb or _has_pins(a)))
            for a, cell in held
            if layout.pool_index.get(cell.page_size_kb) == index
        ]
        words = f"{{used}} MB in use of {{size}} in {pages_in_words(pool.size_kb)}"
        limits.append((words, counts.pool_room[index], pages, False))
    for words, room, holders, by_ratio in limits:
        size = room + sum(amount for _, amount, _ in holders)
        # A guest that needed no free room may have come last, unless another is known to have.
        if not any(strict and allocation is newest for allocation, _, strict in holders):
            holders = [holder for holder in holders if holder[2]]
        used = sum(amount for _, amount, _ in holders)
        if used > size:
            problem = f"cell {layout.id} is overfull, with " + words.format(
                used=used, size=size, over=used - size
            )
            instances = tuple(dict.fromkeys(a.instance for a, amount, _ in holders if amount))
            yield Excess((words, layout.id), problem, instances, used - size, by_ratio)


def _has_pins(allocation: Allocation) -> bool:
    return any(cell.pins for cell in allocation.cells)


def _is_dedicated(allocation: Allocation) -> bool:
    return _has_pins(allocation) and all(len(cell.vcpus) <= len(cell.pins) for cell in allocation.cells)


def _device_faults(host: Host, usage: Usage) -> Iterator[Fault]:
    table = usage.inventory.devices
    holders: dict[int, list[str]] = {}
    whole = 0
    for allocation in host.allocations:
        for entry in allocation.devices:
            index = table.index[entry.address]
            holders.setdefault(index, []).append(allocation.instance)
            whole |= (entry.function is None) << index
    held = sum([1 << index for index in holders])
    for index, names in holders.items():
        address = table.devices[index].address
        clashes = (
            [(index, f"device {address} is given out twice")] if whole >> index & 1 and names[1:] else []
        )
        for other in positions(table.children[index] & held):
            clashes.append(
                (other, f"device {address} and its VF {table.devices[other].address} are both held")
            )
        for other in positions(table.mates[index] & held):
            if index < other and len({*names, *holders[other]}) > 1:
                problem = (
                    f"devices {address} and {table.devices[other].address} of one IOMMU group are held apart"
                )
                clashes.append((other, problem))
        for other, problem in clashes:
            yield Fault(host.name, "given-twice", problem, tuple(dict.fromkeys(names + holders[other])))


def _share_faults(host: Host, usage: Usage) -> Iterator[Fault]:
    for index in sorted({index for index, _ in usage.shares}):
        device = usage.inventory.devices.devices[index]
        in_use = {function: count for (held, function), count in usage.shares.items() if held == index}
        problems = [
            f"{count} shares of {function} in use of {device.functions.get(function, 0)}"
            for function, count in in_use.items()
            if count > device.functions.get(function, 0)
        ]
        if len(in_use) > device.regions:
            problems.append(f"{len(in_use)} functions in use in {device.regions} regions")
        guests = [a for a in host.allocations if any(e.address == device.address for e in a.devices)]
        for problem in problems:
            yield _fault(host, "overfull", f"device {device.address} is overfull, with {problem}", guests)
