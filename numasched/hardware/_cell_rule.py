"""Whether a guest cell can sit on a host cell.

The rule is a list of thresholds on a cell's counts. They read one cell's integers and a whole fleet's
arrays alike, so it is written only here.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from numasched.hardware import _codes as codes
from numasched.model import Code, CpuPolicy, Guest, GuestCell, PageChoice, ThreadPolicy


class Threshold(NamedTuple):
    measure: Callable[[Any], Any]
    amount: int
    code: Code
    unit: str
    page_size: int | PageChoice | None = None


_FREE_CPUS = attrgetter("free_cpus")
_PAIRED_CPUS = attrgetter("paired_cpus")
_WHOLE_CORES = attrgetter("whole_cores")
_SHARED_CPUS = attrgetter("shared_cpus")
_FLOATING_ROOM = attrgetter("floating_room")
_SMALL_TOTAL = attrgetter("small_total")
_MEMORY_ROOM = attrgetter("memory_room")


def emulator_cpus(guest: Guest, cell: GuestCell) -> int:
    # The emulator thread lives beside guest cell 0, so only that cell pays for its CPU.
    return int(cell.id == 0 and guest.isolates_emulator)


def thresholds_of(guest: Guest, cell: GuestCell) -> tuple[Threshold, ...]:
    return (*_cpu_thresholds(guest, cell), *_memory_thresholds(guest, cell))


def _cpu_thresholds(guest: Guest, cell: GuestCell) -> list[Threshold]:
    found = []
    pins = len(cell.pinned)
    held = pins + emulator_cpus(guest, cell)
    if held and guest.thread_policy is ThreadPolicy.ISOLATE:
        found.append(Threshold(_WHOLE_CORES, held, codes.CELL_WHOLE_CORES, "whole free cores"))
    elif held:
        found.append(Threshold(_FREE_CPUS, held, codes.CELL_DEDICATED_CPUS, "free dedicated CPUs"))
    if pins and guest.thread_policy is ThreadPolicy.REQUIRE:
        unit = "free threads that have a free sibling"
        found.append(Threshold(_PAIRED_CPUS, pins, codes.CELL_SIBLING_THREADS, unit))
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        floating = len(cell.vcpus) - pins
        found.append(Threshold(_SHARED_CPUS, floating, codes.CELL_SHARED_CPUS, "shared CPUs"))
        found.append(Threshold(_FLOATING_ROOM, floating, codes.CELL_SHARED_CPUS, "floating vCPUs to spare"))
    return found


def _memory_thresholds(guest: Guest, cell: GuestCell) -> list[Threshold]:
    memory_mb = cell.memory_mb
    if cell.page_size is None and guest.cpu_policy is CpuPolicy.SHARED:
        found = [Threshold(_SMALL_TOTAL, memory_mb, codes.CELL_MEMORY, "MB in small pages")]
    else:
        size = cell.page_size or PageChoice.SMALL
        room = methodcaller("page_room", size, memory_mb)
        found = [Threshold(room, memory_mb, codes.CELL_PAGES, f"MB free in {pages_in_words(size)}", size)]
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        found.append(Threshold(_MEMORY_ROOM, memory_mb, codes.CELL_MEMORY, "MB of memory to spare"))
    return found


def pages_in_words(size: int | PageChoice) -> str:
    if size is PageChoice.ANY:
        return "pages of one size"
    if isinstance(size, PageChoice):
        return f"{size} pages"
    for unit, kb in (("GB", 1024 * 1024), ("MB", 1024)):
        if size % kb == 0:
            return f"{size // kb} {unit} pages"
    return f"{size} KB pages"
