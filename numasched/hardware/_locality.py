"""Locality finer than a cell: PCIe switches and link groups.

Each is a choice, such as which switch, and each way of making it narrows the problem. The same choices
serve as requirements and as preferences.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from numasched.hardware._assign import breakage, by_breakage
from numasched.hardware._problem import Placement, Problem
from numasched.hardware._search import Search
from numasched.model._cpuset import bits_of, positions
from numasched.model._guest import DeviceRequest, DeviceSource

#: The ways to narrow a problem, best first.
Choice = Callable[[Search, Problem], Iterable[Problem]]


def solve(search: Search, problem: Problem, choices: Sequence[Choice]) -> Placement | None:
    # What cannot be placed before a choice cannot be after it.
    found = search.place(problem)
    if found is None or not choices:
        return found
    for narrowed in choices[0](search, problem):
        if found := solve(search, narrowed, choices[1:]):
            return found
    return None


def _within(problem: Problem, units: Iterable[int], devices: int) -> Problem:
    options = list(problem.options)
    for unit in units:
        options[unit] &= devices
    return problem._replace(options=tuple(options))


def _cell_rank(search: Search, devices: int) -> int:
    """How early the best cell with any of these devices comes."""
    on_cell = search.table.on_cell
    return next((rank for rank, cell in enumerate(search.order) if on_cell[cell] & devices), len(on_cell))


def one_switch(search: Search, problem: Problem) -> Iterator[Problem]:
    shared = bits_of(problem.function_devices)
    if not (shared or problem.options):
        yield problem
    free = search.usage.free_devices
    for switch in sorted(
        search.table.switches, key=lambda s: (_cell_rank(search, s), (s & free).bit_count())
    ):
        if not shared & ~switch and all(option & switch for option in problem.options):
            yield _within(problem, range(len(problem.options)), switch)


def sets_of(units: Sequence[DeviceRequest]) -> list[list[int]]:
    """The units of each alias and of each profile."""
    sets: dict[tuple[DeviceSource, str], list[int]] = {}
    for unit, request in enumerate(units):
        if request.source is not DeviceSource.PORT:
            sets.setdefault((request.source, request.requester), []).append(unit)
    return list(sets.values())


def link_choices(units: Sequence[DeviceRequest]) -> list[Choice]:
    return [partial(_one_link_group, members) for members in sets_of(units) if len(members) > 1]


def _one_link_group(units: list[int], search: Search, problem: Problem) -> Iterator[Problem]:
    usage = search.usage

    def cost(group: int) -> tuple[int, ...]:
        free = (group & usage.free_devices).bit_count()
        return group.bit_count(), breakage(usage, group), free, _cell_rank(search, group)

    for group in sorted(search.table.link_groups, key=cost):
        if all(problem.options[unit] & group for unit in units):
            yield _within(problem, units, group)


def least_breakage(unit: int, search: Search, problem: Problem) -> Iterator[Problem]:
    for tier in by_breakage(search.usage, problem.options[unit]):
        yield _within(problem, [unit], tier)


def pair_choices(units: Sequence[DeviceRequest]) -> list[Choice]:
    ports = [unit for unit, request in enumerate(units) if request.source is DeviceSource.PORT]
    return [partial(_pair_next_port, ports)] * len(ports)


def _pair_next_port(ports: list[int], search: Search, problem: Problem) -> Iterator[Problem]:
    units, switches = search.needs.units, search.table.switches
    port, *later = ports[len(problem.pairs) :]
    # A partner is a unit, or ~index for a device that gives shares.
    partners = {unit: option for unit, option in enumerate(problem.options) if unit not in ports}
    partners |= {~device: 1 << device for device in problem.function_devices}
    for _, taken in problem.pairs:
        del partners[taken]
    if _most_pairs(switches, [problem.options[unit] for unit in (port, *later)], partners.values()) <= len(
        later
    ):
        return
    ranked = sorted(switches, key=lambda switch: _cell_rank(search, switch))
    if problem.pairs and _interchangeable(search, problem, ports[len(problem.pairs) - 1], port):
        # Like ports take the switches in order, so that no set of switches is tried twice.
        del ranked[: ranked.index(problem.pairs[-1][0])]
    for switch in ranked:
        if not problem.options[port] & switch:
            continue
        tried = set()
        for partner, option in partners.items():
            role = (option, problem.policies[partner], units[partner]) if partner >= 0 else None
            if option & switch and role not in tried:
                tried.add(role)
                narrowed = _within(problem, [port] if partner < 0 else [port, partner], switch)
                yield narrowed._replace(pairs=(*problem.pairs, (switch, partner)))


def _interchangeable(search: Search, problem: Problem, one: int, other: int) -> bool:
    units = search.needs.units
    return units[one].selectors == units[other].selectors and problem.policies[one] is problem.policies[other]


def _most_pairs(switches: Sequence[int], ports: Sequence[int], partners: Iterable[int]) -> int:
    partners = list(partners)
    for_ports = bits_of(device for option in set(ports) for device in positions(option))
    for_partners = bits_of(device for option in set(partners) for device in positions(option))
    by_switch = [min((s & for_ports).bit_count(), (s & for_partners).bit_count()) for s in switches]
    return min(sum(by_switch), len(partners))
