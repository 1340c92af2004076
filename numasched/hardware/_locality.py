"""Locality finer than a cell: PCIe switches and link groups.

Each is a choice, such as which switch, and each way of making it narrows the problem. The same choices
serve as requirements and as preferences.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import and_, or_

from numasched.hardware._assign import breakage, by_breakage
from numasched.hardware._matching import Matching
from numasched.hardware._problem import Placement, Problem
from numasched.hardware._search import Search
from numasched.model._internal import DeviceRequest, DeviceSource, bits_of

#: The ways to narrow a problem, best first.
Choice = Callable[[Search, Problem], Iterable[Problem]]


def solve(
    search: Search, problem: Problem, choices: Sequence[Choice], known: Placement | None = None
) -> tuple[Problem, Placement] | None:
    """The problem once every choice is made, and its placement. ``known`` is one from before the last."""
    still_valid = known is not None and all(map(and_, known.picks, problem.options))
    # What cannot be placed before a choice cannot be after it.
    found = known if still_valid else search.place(problem)
    if found is None:
        return None
    if not choices:
        return problem, found
    for narrowed in choices[0](search, problem):
        if solved := solve(search, narrowed, choices[1:], found):
            return solved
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


def link_choices(units: Sequence[DeviceRequest]) -> tuple[Choice, ...]:
    return tuple([partial(_one_link_group, members) for members in sets_of(units) if len(members) > 1])


def _one_link_group(units: list[int], search: Search, problem: Problem) -> Iterator[Problem]:
    usage = search.usage

    def cost(group: int) -> tuple[int, ...]:
        free = (group & usage.free_devices).bit_count()
        return group.bit_count(), breakage(usage, group), free, _cell_rank(search, group)

    for group in sorted(search.table.link_groups, key=cost):
        if not search.assigner.shortfall([problem.options[unit] & group for unit in units]):
            yield _within(problem, units, group)


def least_breakage(unit: int, search: Search, problem: Problem) -> Iterator[Problem]:
    for tier in by_breakage(search.usage, problem.options[unit]):
        yield _within(problem, [unit], tier)


def ports_of(units: Sequence[DeviceRequest]) -> list[int]:
    return [unit for unit, request in enumerate(units) if request.source is DeviceSource.PORT]


def pair_choices(units: Sequence[DeviceRequest]) -> tuple[Choice, ...]:
    ports = ports_of(units)
    return (partial(_pair_next_port, ports),) * len(ports)


def _pair_next_port(ports: list[int], search: Search, problem: Problem) -> Iterator[Problem]:
    units, done = search.needs.units, len(problem.pairs)
    if most_pairs(search, problem) < len(ports):
        return
    port, partners = ports[done], _free_partners(search, problem)
    alike = [later for later in ports[done + 1 :] if _interchangeable(problem, port, later)]
    for switch in sorted(search.table.switches, key=lambda switch: _cell_rank(search, switch)):
        if not problem.options[port] & switch:
            continue
        tried = set()
        for partner, option in partners.items():
            role = (option, problem.policies[partner], units[partner]) if partner >= 0 else None
            if option & switch and role not in tried:
                tried.add(role)
                narrowed = _within(problem, [port] if partner < 0 else [port, partner], switch)
                yield narrowed._replace(pairs=(*problem.pairs, (switch, partner)))
        # Had a like port been of use under this switch, this one would have been too.
        problem = _within(problem, alike, ~switch)


def _interchangeable(problem: Problem, one: int, other: int) -> bool:
    return problem.options[one] == problem.options[other] and problem.policies[one] is problem.policies[other]


def _free_partners(search: Search, problem: Problem) -> dict[int, int]:
    """The devices that each could take. A partner is a unit, or ~index for a device that gives shares."""
    units = search.needs.units
    partners = {
        unit: own for unit, own in enumerate(problem.options) if units[unit].source is not DeviceSource.PORT
    }
    partners |= {~device: 1 << device for device in problem.function_devices}
    for _, taken in problem.pairs:
        del partners[taken]
    return partners


def most_pairs(search: Search, problem: Problem) -> int:
    """At most this many ports can have a partner, those that have one included."""
    table, done = search.table, len(problem.pairs)
    ports = [problem.options[port] for port in ports_of(search.needs.units)]
    partners = list(_free_partners(search, problem).values())
    partners += [table.reconfigurable] * (len(search.needs.functions) - len(problem.function_devices))
    for_ports, for_partners = reduce(or_, ports, 0), reduce(or_, partners, 0)
    for _, partner in problem.pairs:
        for_partners |= problem.options[partner] if partner >= 0 else 1 << ~partner
    # Each pair that a switch still has room for is a berth. Ports, and partners, need one each.
    berths, count = {}, 0
    for switch in table.switches:
        room = min(search.assigner.count(switch & for_ports), (switch & for_partners).bit_count(), len(ports))
        room -= sum([taken == switch for taken, _ in problem.pairs])
        if room > 0:
            berths[switch] = (1 << room) - 1 << count
            count += room

    def most_berthed(options: list[int]) -> int:
        usable = {own: sum([bits for switch, bits in berths.items() if switch & own]) for own in set(options)}
        return Matching([usable[own] for own in options]).add_most()

    return done + min(most_berthed(ports[done:]), most_berthed(partners))
