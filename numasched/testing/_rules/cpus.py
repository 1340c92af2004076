"""The rules about the CPUs of one guest cell on one host cell."""

from __future__ import annotations

from collections.abc import Mapping, Set

from numasched.model import Cell, GuestCell, ThreadPolicy
from numasched.testing._rules.case import BrokenRule, Case, Violations


def floating_violations(case: Case, requested: GuestCell, cell: Cell) -> Violations:
    floating = len(set(requested.vcpus) - set(requested.pinned))
    shared, ratio = len(set(cell.cpus) & case.shared), case.ratio("cpu")
    others = sum(len(set(other.vcpus) - set(other.pins)) for other in case.neighbours(cell))
    if floating > shared:
        yield BrokenRule("C3", f"{floating} floating vCPUs are more than the {shared} shared CPUs")
    elif floating and others + floating > shared * ratio:
        yield BrokenRule("C3", f"{others} floating vCPUs of others + {floating} is over {shared} x {ratio}")


def pin_violations(
    case: Case, requested: GuestCell, cell: Cell, pins: Mapping[int, int], reserved: Set[int]
) -> Violations:
    if set(pins) != set(requested.pinned):
        yield BrokenRule("C1", f"the pinned vCPUs are {sorted(pins)}, not {sorted(requested.pinned)}")
    cores = case.dedicated_cores(cell)
    yield from _ownership_violations(case, cores, [*pins.values(), *reserved])

    pinned = set(pins.values())
    emulator = case.guest.isolates_emulator and requested.id == 0
    if case.guest.thread_policy is ThreadPolicy.REQUIRE:
        yield from _require_violations(case, cores, pinned)
    if case.guest.thread_policy is ThreadPolicy.ISOLATE:
        yield from _isolate_violations(case, cores, pinned, set(reserved), emulator)
    elif len(reserved) != int(emulator):
        expected = "one CPU for the emulator" if emulator else "nothing"
        yield BrokenRule("C7", f"reserved_cpus is {sorted(reserved)}, but must hold {expected}")
    if case.guest.locality.l3:
        yield from _l3_violations(case, cell, pinned)


def _ownership_violations(case: Case, cores: list[set[int]], taken: list[int]) -> Violations:
    if foreign := set(taken).difference(*cores):
        yield BrokenRule("C2", f"CPUs {sorted(foreign)} are not dedicated CPUs of that host cell")
    if len(set(taken)) < len(taken):
        yield BrokenRule("C2", f"a CPU is held twice among {sorted(taken)}")
    if held := set(taken) & case.held_cpus:
        yield BrokenRule("C2", f"CPUs {sorted(held)} are held by another guest")


def _require_violations(case: Case, cores: list[set[int]], pinned: set[int]) -> Violations:
    for core in cores:
        if core & pinned and len(core - case.held_cpus) < 2:
            yield BrokenRule("C5", f"core {sorted(core)} takes a pin without two free dedicated threads")
    singles = [sorted(core) for core in cores if len(core & pinned) == 1]
    if len(singles) > 1:
        yield BrokenRule("C5", f"cores {singles} each take a single pin")


def _isolate_violations(
    case: Case, cores: list[set[int]], pinned: set[int], reserved: set[int], emulator: bool
) -> Violations:
    widest = max(map(len, cores), default=0)
    whole = [core for core in cores if len(core) == widest and not core & case.held_cpus]
    used = [core for core in cores if core & pinned]
    for core in used:
        if core not in whole:
            yield BrokenRule("C6", f"core {sorted(core)} takes a pin, but had not {widest} threads, all free")
        if len(core & pinned) > 1:
            yield BrokenRule("C6", f"core {sorted(core)} takes more than one pin")
        if loose := core - pinned - reserved:
            yield BrokenRule("C6", f"the siblings {sorted(loose)} of a pin are not in reserved_cpus")
    rest = reserved.difference(*used)
    if emulator and rest not in whole:
        yield BrokenRule("C7", f"the emulator has {sorted(rest)}, which is not one whole free core")
    if rest and not emulator:
        yield BrokenRule("C7", f"reserved_cpus holds {sorted(rest)} besides the siblings of the pins")


def _l3_violations(case: Case, cell: Cell, pinned: set[int]) -> Violations:
    groups = [set(group) for group in cell.l3_groups]
    groups.append(set(cell.cpus).difference(*groups))  # CPUs in no listed group are one group
    room = sorted((_pins_when_empty(case, cell, group) for group in groups), reverse=True)
    used = sum(1 for group in groups if group & pinned)
    if used and sum(room[: used - 1]) >= len(pinned):
        details = f"pins {sorted(pinned)} lie in {used} L3 groups"
        yield BrokenRule("locality:l3", f"{details}, but on the empty cell the groups take {room} pins")


def _pins_when_empty(case: Case, cell: Cell, group: set[int]) -> int:
    cores = case.dedicated_cores(cell)
    widths = [len(core & group) for core in cores]
    if case.guest.thread_policy is ThreadPolicy.REQUIRE:
        return sum(width for width in widths if width > 1)
    if case.guest.thread_policy is ThreadPolicy.ISOLATE:
        return widths.count(max(map(len, cores), default=0))
    return sum(widths)
