"""Which CPUs of a host cell a guest cell gets."""

from __future__ import annotations

from numasched.hardware._topology import CellLayout
from numasched.hardware._usage import CellCounts, count_cores
from numasched.model import ThreadPolicy
from numasched.model._internal import positions


def l3_span(layout: CellLayout, free: int, pins: int, policy: ThreadPolicy) -> int:
    """The fewest L3 groups in which these free CPUs hold the pins."""
    if not (pins and layout.l3_groups):
        return min(pins, 1)
    return len(_fewest_groups(layout, free, pins, policy))


def keeps_l3(counts: CellCounts, pins: int, policy: ThreadPolicy) -> bool:
    """Whether the pins lie in as few L3 groups as they could on the empty cell."""
    layout = counts.layout
    return l3_span(layout, counts.free, pins, policy) <= l3_span(layout, layout.dedicated, pins, policy)


def choose_cpus(counts: CellCounts, pins: int, emulator: int, policy: ThreadPolicy) -> tuple[list[int], int]:
    """The CPUs to pin, siblings next to each other, and the bits of those to reserve."""
    layout, free = counts.layout, counts.free
    near = free
    if pins and layout.l3_groups:
        near &= sum(_fewest_groups(layout, free, pins, policy))
    if policy is ThreadPolicy.ISOLATE:
        return _whole_cores(layout, free, near, pins, emulator)
    cpus = []
    for threads in _fill_cores(layout, near, pins, 2 if policy is ThreadPolicy.REQUIRE else 1):
        cpus += positions(threads)
    del cpus[pins:]
    if not emulator:
        return cpus, 0
    pinned = sum([1 << cpu for cpu in cpus])
    return cpus, _emulator_cpu(layout, free & ~pinned, near, pinned if policy is ThreadPolicy.REQUIRE else 0)


def _capacity(layout: CellLayout, free: int, policy: ThreadPolicy) -> int:
    if policy is ThreadPolicy.PREFER:
        return free.bit_count()
    paired_cpus, whole_cores = count_cores(layout, free)
    return paired_cpus if policy is ThreadPolicy.REQUIRE else whole_cores


def _fewest_groups(layout: CellLayout, free: int, pins: int, policy: ThreadPolicy) -> list[int]:
    """The roomiest groups until one more is enough, and then the tightest that is."""
    room = {group: _capacity(layout, free & group, policy) for group in layout.l3_groups}
    groups = sorted(room, key=room.__getitem__, reverse=True)
    for position, group in enumerate(groups):
        if room[group] >= pins:
            return [
                *groups[:position],
                _tightest(layout, free, pins, {g: room[g] for g in groups[position:]}),
            ]
        pins -= room[group]
    return groups


def _tightest(layout: CellLayout, free: int, pins: int, room: dict[int, int]) -> int:
    def cost(group: int) -> tuple[bool, int]:
        return count_cores(layout, free & group)[1] < pins // layout.width, room[group]

    return min((group for group in room if room[group] >= pins), key=cost)


def _whole_cores(layout: CellLayout, free: int, near: int, pins: int, emulator: int) -> tuple[list[int], int]:
    cores = [core for core in layout.cores if (core & free).bit_count() == layout.width]
    cores.sort(key=lambda core: not core & near)
    del cores[pins + emulator :]
    first_threads = [core & -core for core in cores[:pins]]
    return [thread.bit_length() - 1 for thread in first_threads], sum(cores) - sum(first_threads)


def _fill_cores(layout: CellLayout, free: int, pins: int, fewest_threads: int) -> list[int]:
    """The free threads of the cores to use. Only the last core may be left partly empty."""
    chosen: list[int] = []
    others = []
    for core in layout.cores:
        if pins <= 0:
            return chosen
        threads = core & free
        count = threads.bit_count()
        if count < fewest_threads:
            continue
        if count == layout.width <= pins:
            chosen.append(threads)
            pins -= count
        else:
            others.append(threads)
    others.sort(key=int.bit_count)
    while pins > 0:
        # The tightest core that takes the rest, which spares whole ones; else the roomiest.
        threads = next((threads for threads in others if threads.bit_count() >= pins), others[-1])
        others.remove(threads)
        chosen.append(threads)
        pins -= threads.bit_count()
    return chosen


def _emulator_cpu(layout: CellLayout, free: int, near: int, keep_clear_of: int) -> int:
    """A thread of a core that is broken already, in the cache of the pins."""
    cores = [core for core in layout.cores if core & free]
    best = min(cores, key=lambda c: (bool(c & keep_clear_of), not c & near, (c & free).bit_count()))
    threads = best & free
    return threads & -threads
