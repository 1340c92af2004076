"""Limits that hold in whatever order guests move, and whichever cells and CPUs they are given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from numasched.hardware._internal import (
    BudgetSpent,
    CellCounts,
    Matching,
    Needs,
    Usage,
    any_placement,
    cell_edges,
    claim_on,
    emulator_cpus,
    pool_serves,
    problem_of,
)
from numasched.model import Code, CpuPolicy, Guest, GuestCell, PageChoice, Reason, ThreadPolicy
from numasched.model._internal import bits_of, positions

TOO_LITTLE = Code(
    "too-little-room",
    "the other hosts have too little {subject}",
    "it is among guests that need {needed} {subject}, where the hosts that take them have {found}",
)
TOO_SCATTERED = Code(
    "room-too-scattered",
    "too few places have {subject}",
    "it is among guests that need {subject} {needed} times, and their hosts have that {found} times",
)

_MOST_STEPS = 2_000
_MOST_HOST_SETS = 32

#: What a host cell has left or a guest cell takes: CPUs, whole cores, floating vCPUs, and MB of each pool.
_Amounts = tuple[int, ...]


def left_of(usage: Usage, resource: str) -> int:
    """What several guests can have between them, where `Usage.room` is what one can."""
    return max(usage.inventory.capacity.get(resource, 0) - usage.used.get(resource, 0), 0)


def could_hold(usage: Usage, guests: Sequence[Needs]) -> bool:
    """False only if the host cannot take all these guests together."""
    return (
        _totals_suffice(usage, guests) and _devices_suffice(usage, guests) and _cells_suffice(usage, guests)
    )


def _totals_suffice(usage: Usage, guests: Sequence[Needs]) -> bool:
    claims: Counter[str] = Counter()
    for needs in guests:
        claims.update(claim_on(usage.inventory, needs.guest))
    return all(amount <= left_of(usage, resource) for resource, amount in claims.items())


def _devices_suffice(usage: Usage, guests: Sequence[Needs]) -> bool:
    table, free = usage.inventory.devices, usage.free_devices
    options = [table.accepted_by(unit) & free for needs in guests for unit in needs.units]
    return Matching(options).add_all()


def _cells_suffice(usage: Usage, guests: Sequence[Needs]) -> bool:
    """A search over which host cell and pool each guest cell gets. Unfinished, it proves nothing."""
    seats = [
        (number, _ways_to_seat(usage, needs.guest, cell, edge))
        for number, needs in enumerate(guests)
        for cell, edge in zip(needs.guest.cells, _usable_cells(usage, needs), strict=True)
    ]
    start = tuple(
        (cell.free_cpus, cell.whole_cores, cell.floating_room, *cell.pool_room) for cell in usage.cells
    )
    # Each state has the seats filled so far, what the cells have left, and the cells of the current guest.
    open_states = [(0, start, 0)]
    seen = set(open_states)
    while open_states:
        done, left, own_cells = open_states.pop()
        if done == len(seats) or len(seen) > _MOST_STEPS:
            return True
        guest, ways = seats[done]
        is_last_cell = done + 1 == len(seats) or seats[done + 1][0] != guest
        for index, taken in ways:
            if own_cells >> index & 1 or any(
                0 < n > room for n, room in zip(taken, left[index], strict=True)
            ):
                continue
            rest = tuple([room - n for room, n in zip(left[index], taken, strict=True)])
            cells = 0 if is_last_cell else own_cells | 1 << index
            state = (done + 1, (*left[:index], rest, *left[index + 1 :]), cells)
            if state not in seen:
                seen.add(state)
                open_states.append(state)
    return False


def _usable_cells(usage: Usage, needs: Needs) -> tuple[int, ...]:
    """For each guest cell its host cells. A guest of one cell keeps only those that reach its devices."""
    edges = cell_edges(usage, needs, l3=False)
    if len(edges) != 1 or not (needs.units or needs.functions or needs.networks):
        return edges
    problems = {cell: problem_of(usage, needs, (1 << cell,)) for cell in positions(edges[0])}
    locality = needs.guest.locality
    try:
        return (
            bits_of(c for c in problems if any_placement(usage, needs, problems[c], locality, _MOST_STEPS)),
        )
    except BudgetSpent:
        return edges


def _ways_to_seat(usage: Usage, guest: Guest, cell: GuestCell, edge: int) -> list[tuple[int, _Amounts]]:
    held = len(cell.pinned) + emulator_cpus(guest, cell)
    floating = len(cell.vcpus) - len(cell.pinned)
    ways = []
    for index in positions(edge):
        counts = usage.cells[index]
        cores = held if guest.thread_policy is ThreadPolicy.ISOLATE else 0
        cpus = (cores * counts.layout.width or held, cores, floating)
        ways += [(index, (*cpus, *pages)) for pages in _ways_to_page(counts, guest, cell)]
    return ways


def _ways_to_page(counts: CellCounts, guest: Guest, cell: GuestCell) -> list[_Amounts]:
    pools = counts.layout.pools
    if cell.page_size is None and guest.cpu_policy is CpuPolicy.SHARED:  # it may overfill the small pool
        return [(0,) * len(pools)]
    return [
        tuple([cell.memory_mb if other is pool else 0 for other in pools])
        for pool in pools
        if pool_serves(pool, cell.page_size or PageChoice.SMALL, cell.memory_mb)
    ]


def shortfall(
    guests: Sequence[Needs], candidates: Sequence[frozenset[str]], usages: Mapping[str, Usage]
) -> Reason | None:
    """Something of which some of the guests need more than the only hosts that take them have."""
    for hosts in islice(dict.fromkeys([frozenset[str]().union(*candidates), *candidates]), _MOST_HOST_SETS):
        confined = [needs.guest for needs, own in zip(guests, candidates, strict=True) if own <= hosts]
        for subject, sizes, rooms in _packings(confined, [usages[name] for name in hosts]):
            if sum(sizes) > sum(rooms):
                return Reason(TOO_LITTLE, sum(sizes), sum(rooms), subject)
            for size in sorted(set(sizes) - {0}, reverse=True):
                count, slots = sum([each >= size for each in sizes]), sum([room // size for room in rooms])
                if count > slots:
                    return Reason(TOO_SCATTERED, count, slots, f"{size} {subject}")
    return None


def _packings(guests: Sequence[Guest], hosts: Sequence[Usage]) -> Iterator[tuple[str, list[int], list[int]]]:
    """For each resource, the pieces to pack and the room in each bin."""
    kinds = {(host.inventory.legacy, host.inventory.tracks_disk): host.inventory for host in hosts}.values()
    # A claim differs between kinds of host, so only its least part is certain.
    claims = [[claim_on(inventory, guest) for inventory in kinds] for guest in guests]
    for resource in dict.fromkeys(resource for guest in guests for resource in guest.resources):
        sizes = [min(claim.get(resource, 0) for claim in own) for own in claims]
        yield resource, sizes, [left_of(host, resource) for host in hosts]
    pins = [len(cell.pinned) + emulator_cpus(guest, cell) for guest in guests for cell in guest.cells]
    yield "dedicated CPUs on a cell", pins, [cell.free_cpus for host in hosts for cell in host.cells]
