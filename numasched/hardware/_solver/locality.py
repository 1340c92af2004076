"""Locality finer than a cell: PCIe switches and link groups.

Each rule is a `Choice`, such as which switch to use, and each of its alternatives narrows the problem. The
same choices serve as requirements and as preferences.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import and_, or_

from numasched.hardware._solver.device_matcher import by_fragmentation, fragmentation
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import Assignment, Problem
from numasched.hardware._solver.search import CellSearch
from numasched.model import Code
from numasched.model._internal import DeviceRequest, DeviceSource, bits_of

SHARED_PF = Code("shared-pf", "too few physical ports with a free VF where the guest fits")
NOT_LINKED = Code("not-linked", "no link group has enough free devices for {subject} where the guest fits")
NO_COMMON_SWITCH = Code("no-common-switch", "no single PCIe switch has all the devices where the guest fits")
NOT_PAIRED = Code(
    "not-paired", "not every port can share a PCIe switch with a device of its own where the guest fits"
)

#: Yields the alternative ways to narrow a problem, best first.
Choice = Callable[[CellSearch, Problem], Iterable[Problem]]


def solve(
    search: CellSearch, problem: Problem, choices: Sequence[Choice], known: Assignment | None = None
) -> tuple[Problem, Assignment] | None:
    """Make the choices by backtracking, and return the narrowed problem with its assignment.

    ``known`` is the assignment from before the last choice. It is kept if it is still valid.
    """
    still_valid = (
        known is not None
        and known.slice_devices == problem.slice_devices
        and all(map(and_, known.devices, problem.options))
    )
    if still_valid and known and problem.networks:
        still_valid = all(cells & bits_of(known.host_cells) for cells in problem.networks)
    # A choice only narrows the problem, so if there is no assignment now, there will be none after it.
    found = known if still_valid else search.run(problem)
    if found is None:
        return None
    if not choices:
        return problem, found._replace(providers=problem.providers) if problem.providers else found
    for narrowed in choices[0](search, problem):
        if solved := solve(search, narrowed, choices[1:], found):
            return solved
    return None


def _within(problem: Problem, slots: Iterable[int], devices: int) -> Problem:
    options = list(problem.options)
    for slot in slots:
        options[slot] &= devices
    return problem._replace(options=tuple(options))


def _cell_rank(search: CellSearch, devices: int) -> int:
    """Return the rank of the best cell that has any of these devices."""
    on_cell = search.table.on_cell
    return next((rank for rank, cell in enumerate(search.order) if on_cell[cell] & devices), len(on_cell))


def one_switch(search: CellSearch, problem: Problem) -> Iterator[Problem]:
    """Yield the problem narrowed to each PCIe switch that could have all of the guest's devices."""
    shared = bits_of(problem.shared_devices)
    if not (shared or problem.options):
        yield problem
    free = search.usage.free_devices
    for switch in sorted(
        search.table.switches, key=lambda s: (_cell_rank(search, s), (s & free).bit_count())
    ):
        if not shared & ~switch and all(option & switch for option in problem.options):
            yield _within(problem, range(len(problem.options)), switch)


def slots_by_requester(slots: Sequence[DeviceRequest]) -> list[list[int]]:
    """Return the slots of each alias and of each device profile."""
    sets: dict[tuple[DeviceSource, str], list[int]] = {}
    for slot, request in enumerate(slots):
        if request.source is not DeviceSource.PORT:
            sets.setdefault((request.source, request.requester), []).append(slot)
    return list(sets.values())


def link_choices(slots: Sequence[DeviceRequest]) -> tuple[Choice, ...]:
    return tuple(
        [partial(_one_link_group, members) for members in slots_by_requester(slots) if len(members) > 1]
    )


def _one_link_group(slots: list[int], search: CellSearch, problem: Problem) -> Iterator[Problem]:
    usage = search.usage

    def cost(group: int) -> tuple[int, ...]:
        free = (group & usage.free_devices).bit_count()
        return group.bit_count(), fragmentation(usage, group), free, _cell_rank(search, group)

    for group in sorted(search.table.link_groups, key=cost):
        if not search.matcher.shortfall([problem.options[slot] & group for slot in slots]):
            yield _within(problem, slots, group)


def least_fragmentation(slot: int, search: CellSearch, problem: Problem) -> Iterator[Problem]:
    for tier in by_fragmentation(search.usage, problem.options[slot]):
        yield _within(problem, [slot], tier)


def port_slots(slots: Sequence[DeviceRequest]) -> list[int]:
    return [slot for slot, request in enumerate(slots) if request.source is DeviceSource.PORT]


def pair_choices(slots: Sequence[DeviceRequest]) -> tuple[Choice, ...]:
    ports = port_slots(slots)
    return (partial(_pair_next_port, ports),) * len(ports)


def _pair_next_port(ports: list[int], search: CellSearch, problem: Problem) -> Iterator[Problem]:
    slots, done = search.demand.device_slots, len(problem.pairs)
    if max_pairs(search, problem) < len(ports):
        return
    port, partners = ports[done], _free_partners(search, problem)
    equivalent = [later for later in ports[done + 1 :] if _interchangeable(problem, port, later)]
    for switch in sorted(search.table.switches, key=lambda switch: _cell_rank(search, switch)):
        if not problem.options[port] & switch:
            continue
        tried = set()
        for partner, option in partners.items():
            role = (option, problem.policies[partner], slots[partner]) if partner >= 0 else None
            if option & switch and role not in tried:
                tried.add(role)
                narrowed = _within(problem, [port] if partner < 0 else [port, partner], switch)
                yield narrowed._replace(pairs=(*problem.pairs, (switch, partner)))
        # This port has failed under this switch, so an equivalent port would fail there too.
        problem = _within(problem, equivalent, ~switch)


def _interchangeable(problem: Problem, port: int, other: int) -> bool:
    return (
        problem.options[port] == problem.options[other] and problem.policies[port] is problem.policies[other]
    )


def _free_partners(search: CellSearch, problem: Problem) -> dict[int, int]:
    """Return the possible devices of each unpaired partner.

    A partner is a slot that is not a port, or ``~index`` for a device that gives a share or a slice.
    """
    slots = search.demand.device_slots
    partners = {
        slot: own for slot, own in enumerate(problem.options) if slots[slot].source is not DeviceSource.PORT
    }
    partners |= {~device: 1 << device for device in problem.shared_devices}
    for _, taken in problem.pairs:
        del partners[taken]
    return partners


def max_pairs(search: CellSearch, problem: Problem) -> int:
    """Return an upper bound on the ports that can have a partner, including those that have one."""
    table, done = search.table, len(problem.pairs)
    ports = [problem.options[port] for port in port_slots(search.demand.device_slots)]
    partners = list(_free_partners(search, problem).values())
    partners += [table.reconfigurable] * (len(search.demand.functions) - len(problem.function_devices))
    partners += [table.sliced] * (len(search.demand.slices) - len(problem.slice_devices))
    for_ports, for_partners = reduce(or_, ports, 0), reduce(or_, partners, 0)
    for _, partner in problem.pairs:
        for_partners |= problem.options[partner] if partner >= 0 else 1 << ~partner
    # A switch has one pair slot for each further pair that it has room for. Each port and partner needs one.
    pair_slots, count = {}, 0
    for switch in table.switches:
        room = min(search.matcher.count(switch & for_ports), (switch & for_partners).bit_count(), len(ports))
        room -= sum([taken == switch for taken, _ in problem.pairs])
        if room > 0:
            pair_slots[switch] = (1 << room) - 1 << count
            count += room

    def max_matched(options: list[int]) -> int:
        usable = {
            own: sum([bits for switch, bits in pair_slots.items() if switch & own]) for own in set(options)
        }
        return Matching([usable[own] for own in options]).add_most()

    return done + min(max_matched(ports[done:]), max_matched(partners))
