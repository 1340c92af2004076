"""The rules about the CPUs of one guest cell on one host cell."""

from __future__ import annotations

from collections.abc import Mapping, Set

from numasched.model import Cell, GuestCell, ThreadPolicy
from numasched.testing._rules.case import Case, Fault, Faults


def floating_faults(case: Case, asked: GuestCell, cell: Cell) -> Faults:
    floating = len(set(asked.vcpus) - set(asked.pinned))
    shared, ratio = len(set(cell.cpus) & case.shared), case.ratio("cpu")
    others = sum(len(set(other.vcpus) - set(other.pins)) for other in case.neighbours(cell))
    if floating > shared:
        yield Fault("C3", f"{floating} floating vCPUs are more than the {shared} shared CPUs")
    elif floating and others + floating > shared * ratio:
        yield Fault("C3", f"{others} floating vCPUs of others + {floating} is over {shared} x {ratio}")


def pin_faults(
    case: Case, asked: GuestCell, cell: Cell, pins: Mapping[int, int], reserved: Set[int]
) -> Faults:
    if set(pins) != set(asked.pinned):
        yield Fault("C1", f"the pinned vCPUs are {sorted(pins)}, not {sorted(asked.pinned)}")
    cores = case.dedicated_cores(cell)
    yield from _ownership_faults(case, cores, [*pins.values(), *reserved])

    pinned = set(pins.values())
    emulator = case.guest.isolates_emulator and asked.id == 0
    if case.guest.thread_policy is ThreadPolicy.REQUIRE:
        yield from _require_faults(case, cores, pinned)
    if case.guest.thread_policy is ThreadPolicy.ISOLATE:
        yield from _isolate_faults(case, cores, pinned, set(reserved), emulator)
    elif len(reserved) != int(emulator):
        owed = "one CPU for the emulator" if emulator else "nothing"
        yield Fault("C7", f"reserved_cpus is {sorted(reserved)}, but must hold {owed}")
    if case.guest.locality.l3:
        yield from _l3_faults(case, cell, pinned)


def _ownership_faults(case: Case, cores: list[set[int]], taken: list[int]) -> Faults:
    if foreign := set(taken).difference(*cores):
        yield Fault("C2", f"CPUs {sorted(foreign)} are not dedicated CPUs of that host cell")
    if len(set(taken)) < len(taken):
        yield Fault("C2", f"a CPU is held twice among {sorted(taken)}")
    if held := set(taken) & case.held_cpus:
        yield Fault("C2", f"CPUs {sorted(held)} are held by another guest")


def _require_faults(case: Case, cores: list[set[int]], pinned: set[int]) -> Faults:
    for core in cores:
        if core & pinned and len(core - case.held_cpus) < 2:
            yield Fault("C5", f"core {sorted(core)} takes a pin without two free dedicated threads")
    singles = [sorted(core) for core in cores if len(core & pinned) == 1]
    if len(singles) > 1:
        yield Fault("C5", f"cores {singles} each take a single pin")


def _isolate_faults(
    case: Case, cores: list[set[int]], pinned: set[int], reserved: set[int], emulator: bool
) -> Faults:
    widest = max(map(len, cores), default=0)
    whole = [core for core in cores if len(core) == widest and not core & case.held_cpus]
    used = [core for core in cores if core & pinned]
    for core in used:
        if core not in whole:
            yield Fault("C6", f"core {sorted(core)} takes a pin, but had not {widest} threads, all free")
        if len(core & pinned) > 1:
            yield Fault("C6", f"core {sorted(core)} takes more than one pin")
        if loose := core - pinned - reserved:
            yield Fault("C6", f"the siblings {sorted(loose)} of a pin are not in reserved_cpus")
    rest = reserved.difference(*used)
    if emulator and rest not in whole:
        yield Fault("C7", f"the emulator has {sorted(rest)}, which is not one whole free core")
    if rest and not emulator:
        yield Fault("C7", f"reserved_cpus holds {sorted(rest)} besides the siblings of the pins")


def _l3_faults(case: Case, cell: Cell, pinned: set[int]) -> Faults:
    groups = [set(group) for group in cell.l3_groups]
    groups.append(set(cell.cpus).difference(*groups))  # CPUs in no listed group are one group
    room = sorted((_pins_when_empty(case, cell, group) for group in groups), reverse=True)
    used = sum(1 for group in groups if group & pinned)
    if used and sum(room[: used - 1]) >= len(pinned):
        facts = f"pins {sorted(pinned)} lie in {used} L3 groups"
        yield Fault("locality:l3", f"{facts}, but on the empty cell the groups take {room} pins")


def _pins_when_empty(case: Case, cell: Cell, group: set[int]) -> int:
    cores = case.dedicated_cores(cell)
    widths = [len(core & group) for core in cores]
    if case.guest.thread_policy is ThreadPolicy.REQUIRE:
        return sum(width for width in widths if width > 1)
    if case.guest.thread_policy is ThreadPolicy.ISOLATE:
        return widths.count(max(map(len, cores), default=0))
    return sum(widths)
