"""What is wrong with the allocations that a host already has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import attrs

from numasched.conf import Config, load_config
from numasched.errors import printable, some_of
from numasched.hardware._cell_rule import pages_in_words
from numasched.hardware._policy import policy_of
from numasched.hardware._usage import CellCounts, Usage, usage_of
from numasched.model import AllocatedCell, Allocation, CpuSet, Host
from numasched.model._cpuset import positions
from numasched.model._resources import DISK_GB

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


def faults_of(host: Host, conf: Config | None = None) -> list[Fault]:
    usage = usage_of(host, policy_of(conf or load_config()).defaults)
    found = list(_overfull_totals(host, usage))
    for counts in usage.cells:
        if counts.floating_room < 0:
            problem = f"{-counts.floating_room} floating vCPUs too many"
            found.append(_overfull_cell(host, counts, problem, lambda cell: len(cell.vcpus) > len(cell.pins)))
    return found + clashes_of(host, usage)


def clashes_of(host: Host, usage: Usage) -> list[Fault]:
    """The faults in what no ratio overcommits: CPUs, pages, devices and shares."""
    found = list(_cpu_faults(host, usage))
    for counts in usage.cells:
        if min(counts.pool_room) < 0:
            found += _overfull_pools(host, counts)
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


def _overfull_cell(
    host: Host, counts: CellCounts, problem: str, involved: Callable[[AllocatedCell], object]
) -> Fault:
    here = counts.layout.id
    guests = [a for a in host.allocations if any(c.host_cell == here and involved(c) for c in a.cells)]
    return _fault(host, "overfull", f"cell {here} is overfull, with {problem}", guests)


def _overfull_pools(host: Host, counts: CellCounts) -> Iterator[Fault]:
    layout = counts.layout
    cells = [
        cell for allocation in host.allocations for cell in allocation.cells if cell.host_cell == layout.id
    ]
    for index, (pool, total) in enumerate(zip(layout.pools, layout.pool_mb, strict=True)):
        # A floating guest without a page size may overcommit small pages.
        bound = [
            c for c in cells if layout.pool_index.get(c.page_size_kb) == index and (c.page_size_kb or c.pins)
        ]
        used = sum(cell.memory_mb for cell in bound)
        if used > total:
            problem = f"{used} MB in use of {total} in {pages_in_words(pool.size_kb)}"
            yield _overfull_cell(host, counts, problem, bound.__contains__)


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
