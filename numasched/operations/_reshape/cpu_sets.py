"""Proposing the CPU sets of a legacy host, from the guests that run there."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from numasched.hardware._internal import Overcommit
from numasched.model import Aggregate, Cell, CpuSet, Host
from numasched.model._internal import NO_CPUS, bits_of, is_true, positions
from numasched.operations._reshape.guests import floating_vcpus, held_cpus


def guest_cpus(host: Host) -> CpuSet:
    """The CPUs that the host gives to guests and their emulator threads, in any way."""
    own = host.vcpu_pin_set if host.legacy else host.cpu_dedicated_set or NO_CPUS
    if own is None:
        own = CpuSet(cpu for cell in host.cells for cpu in cell.cpus) or CpuSet(range(host.vcpus))
    return own | (host.cpu_shared_set or NO_CPUS)


def proposed_sets(host: Host, aggregates: Iterable[Aggregate], defaults: Overcommit) -> tuple[CpuSet, CpuSet]:
    """Propose a dedicated and a shared set. Every guest fits them, if it would fit any such split."""
    if not host.legacy:
        return host.cpu_dedicated_set or NO_CPUS, host.cpu_shared_set or NO_CPUS
    held = held_cpus(host)
    cpus = guest_cpus(host) | held
    if not host.cells:
        return NO_CPUS, cpus
    overcommit = defaults.on(host)
    ratio = overcommit.cpu_allocation_ratio
    floating = [vcpus for allocation in host.allocations if (vcpus := floating_vcpus(allocation))]
    needed = _shared_cpus_for(floating, ratio, overcommit.reserved_host_cpus)
    shared_set = _SharedSet(host.cells, cpus.bits, held.bits, (host.cpu_shared_set or NO_CPUS).bits)
    for cell in host.cells:
        shared_set.share(_shared_cpus_for(_floating_on(host, cell), ratio), [cell], split_cores=True)
    shared_set.share(needed, host.cells, split_cores=True)
    fraction = needed / (needed + len(held)) if needed or held else _shared_fraction_when_empty(aggregates)
    shared_set.share(round(len(cpus) * fraction), host.cells, split_cores=False)
    shared = CpuSet.from_bits(shared_set.shared)
    return cpus - shared, shared


def _floating_on(host: Host, cell: Cell) -> list[int]:
    placed = [
        guest_cell
        for held in host.allocations
        for guest_cell in held.cells
        if guest_cell.host_cell == cell.id
    ]
    return [vcpus for guest_cell in placed if (vcpus := len(guest_cell.vcpus) - len(guest_cell.pins))]


def _shared_cpus_for(floating: Sequence[int], ratio: float, reserved: int = 0) -> int:
    """The fewest shared CPUs for guests of these sizes. No guest may have more vCPUs than the set has."""
    if not floating:
        return 0
    cpus = math.floor(sum(floating) / ratio)
    return max(cpus + (int(cpus * ratio) < sum(floating)) + reserved, *floating)


def _shared_fraction_when_empty(aggregates: Iterable[Aggregate]) -> float:
    """Choose by the aggregate key ``pinned``, with which legacy fleets separate the two kinds of guest."""
    marks = {
        is_true(aggregate.metadata["pinned"]) for aggregate in aggregates if "pinned" in aggregate.metadata
    }
    return 0.5 if len(marks) != 1 else float(False in marks)


class _SharedSet:
    """A shared set that is being built. The CPUs that it does not take become dedicated."""

    def __init__(self, cells: Sequence[Cell], cpus: int, held: int, shared: int) -> None:
        self.shared = shared & ~held
        self._held = held
        self._cores = {cell.id: [bits_of(core) & cpus for core in cell.cores] for cell in cells}

    def share(self, count: int, cells: Sequence[Cell], split_cores: bool) -> None:
        """Grow to ``count`` CPUs on these cells, evenly and by whole cores. Pins' siblings come last."""
        everywhere = sum([cell.cpus.bits for cell in cells])
        for beside_pins in (False, True) if split_cores else (False,):
            spare = {cell: self._spare(cell, beside_pins) for cell in cells}
            while (self.shared & everywhere).bit_count() < count and any(spare.values()):
                smallest = min(
                    filter(spare.get, cells), key=lambda c: (self.shared & c.cpus.bits).bit_count()
                )
                self.shared |= spare[smallest].pop(0)

    def _spare(self, cell: Cell, beside_pins: bool) -> list[int]:
        cores = [core for core in self._cores[cell.id] if core & ~self.shared]
        if beside_pins:
            return [1 << cpu for core in cores for cpu in positions(core & ~self._held & ~self.shared)]
        return [core for core in cores if not core & self._held]
