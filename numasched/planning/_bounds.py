"""Bounds on what fits on a host, from adding up its pools.

Enough room in every pool is necessary for a fit but not sufficient: the filters and the relations between
devices are left to the scheduler. A bound can prove that guests do not fit, and can guide a search.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from numasched.hardware._internal import (
    DEDICATED_CPUS,
    PAGES,
    SHARES,
    Amounts,
    BudgetSpent,
    GuestDemand,
    Matching,
    Pool,
    Usage,
    allowed_cells,
    any_assignment,
    cell_demand,
    device_demand,
    devices_for,
    emulator_cpus,
    footprints,
    free,
    has_room,
    host_demand,
    pages_needed,
    problem_of,
    room_if_repacked,
    times_served,
)
from numasched.model import Code, Guest, Host, Reason, ThreadPolicy
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, awaits_reshape, bits_of, positions

TOO_LITTLE = Code(
    "too-little-room",
    "the other hosts have too little {subject}",
    "it is one of several guests that need {needed} {subject} in all, and their possible hosts have {found}",
)
TOO_SCATTERED = Code(
    "room-too-scattered",
    "too few places have {subject}",
    "it is one of {needed} guests or cells that each need {subject}, and there is room for {found} of them",
)

_MAX_PACKING_STEPS = 2_000
_MAX_HOST_SETS = 32


def could_hold(usage: Usage, demands: Sequence[GuestDemand]) -> bool:
    """Return False only if the host cannot take all these guests, in any order and on any cells."""
    totals: Counter[Pool] = Counter()
    for demand in demands:
        totals.update(host_demand(usage, demand.guest))
    if not has_room(usage, totals):
        return False
    table = usage.inventory.devices
    slots = [table.accepted_by(slot) & usage.free_devices for d in demands for slot in d.device_slots]
    if not Matching(slots).add_all():
        return False
    return _can_pack(
        usage, [footprints(usage, demand, _cells_near_devices(usage, demand)) for demand in demands]
    )


def _cells_near_devices(usage: Usage, demand: GuestDemand) -> tuple[int, ...]:
    """Narrow the host cells of a one-cell guest by the exact search, which knows functions and locality."""
    allowed = allowed_cells(usage, demand, l3=False)
    if len(allowed) != 1 or not (demand.device_slots or demand.functions or demand.slices):
        return allowed

    def fits_on(index: int) -> bool:
        problem = problem_of(usage, demand, (1 << index,))
        return any_assignment(usage, demand, problem, demand.guest.locality, _MAX_PACKING_STEPS) is not None

    try:
        return (bits_of(filter(fits_on, positions(allowed[0]))),)
    except BudgetSpent:
        return allowed


def _can_pack(usage: Usage, guests: Sequence[Sequence[Amounts]]) -> bool:
    """Search for one footprint of each guest such that their sum fits. If cut short, return True."""
    pools = list({pool: None for choices in guests for amounts in choices for pool in amounts})
    vectors = [[[amounts.get(pool, 0) for pool in pools] for amounts in choices] for choices in guests]
    stack = [(0, tuple([max(free(usage, pool), 0) for pool in pools]))]
    seen = set(stack)
    while stack:
        packed, room = stack.pop()
        if packed == len(guests) or len(seen) > _MAX_PACKING_STEPS:
            return True
        for vector in vectors[packed]:
            rest = tuple([left - taken for left, taken in zip(room, vector, strict=True)])
            if min(rest, default=0) >= 0 and (packed + 1, rest) not in seen:
                seen.add((packed + 1, rest))
                stack.append((packed + 1, rest))
    return False


def shortfall(
    guests: Sequence[Guest], candidates: Sequence[frozenset[str]], usages: Mapping[str, Usage]
) -> Reason | None:
    """Find a resource of which some guests need more than all their ``candidates`` have between them."""
    host_sets = dict.fromkeys([frozenset[str]().union(*candidates), *candidates])
    for hosts in itertools.islice(host_sets, _MAX_HOST_SETS):
        confined = [guest for guest, own in zip(guests, candidates, strict=True) if own <= hosts]
        for subject, sizes, bins in _bin_packings(confined, [usages[name] for name in hosts]):
            if sum(sizes) > sum(bins):
                return Reason(TOO_LITTLE, sum(sizes), sum(bins), subject)
            for size in sorted(set(sizes) - {0}, reverse=True):
                count, slots = sum([other >= size for other in sizes]), sum([room // size for room in bins])
                if count > slots:
                    return Reason(TOO_SCATTERED, count, slots, f"{size} {subject}")
    return None


def _bin_packings(
    guests: Sequence[Guest], hosts: Sequence[Usage]
) -> Iterator[tuple[str, list[int], list[int]]]:
    """Yield each resource's name, the sizes of the items to pack, and the room in each bin."""
    claims = [claims_on(hosts, guest) for guest in guests]
    for resource in dict.fromkeys(resource for guest in guests for resource in guest.resources):
        pool = Pool(resource)
        sizes = [min(claim.get(pool, 0) for claim in alternatives) for alternatives in claims]
        yield resource, sizes, [max(free(host, pool), 0) for host in hosts]
    pins = [len(cell.pinned) + emulator_cpus(guest, cell) for guest in guests for cell in guest.cells]
    bins = [free(host, Pool(DEDICATED_CPUS, index)) for host in hosts for index in range(len(host.cells))]
    yield "dedicated CPUs on a cell", pins, bins


def conserved_resources(hosts: Sequence[Host], usages: Sequence[Usage]) -> list[tuple[str, ...]]:
    """Return the sets of resource classes whose total use in the fleet no move changes."""
    inventories = [usage.inventory for usage in usages]
    conserved: list[tuple[str, ...]] = [(MEMORY_MB,), (PCPU,), (VCPU,)]
    if len({inventory.legacy for inventory in inventories}) > 1 or any(
        awaits_reshape(host, held) for host in hosts for held in host.allocations
    ):
        conserved[1:] = [(PCPU, VCPU)]  # a pinned guest holds VCPU on a legacy host, and PCPU on the others
    if all(inventory.tracks_disk and DISK_GB not in inventory.providers.classes for inventory in inventories):
        conserved.append((DISK_GB,))
    return conserved


def claims_on(hosts: Sequence[Usage], guest: Guest) -> list[dict[Pool, int]]:
    """Return the different totals that the guest claims on these hosts. Only the least of them is certain."""
    distinct = {
        (host.inventory.legacy, host.inventory.tracks_disk, host.inventory.providers.classes): host
        for host in hosts
    }
    return [host_demand(host, guest) for host in distinct.values()]


def counts_by_totals(usage: Usage, guest: Guest) -> Iterator[int]:
    """Yield, for each resource class, how many such guests the host has room for."""
    for pool, amount in host_demand(usage, guest).items():
        # `Usage.room` also limits what a single guest may take of an overcommitted total.
        yield free(usage, pool) // amount if pool.place is not None or usage.room(pool.kind) >= amount else 0


def count_if_pooled(usage: Usage, demand: GuestDemand, limit: int) -> int:
    """Return how many more such guests would fit if the host's cells were one and its slices repacked."""
    if not (by_totals := min(counts_by_totals(usage, demand.guest))):
        return 0
    by_cells = _counts_by_cells(usage, demand.guest) if demand.guest.cells else ()
    return times_served(usage, demand, min([by_totals, *by_cells, *_counts_by_devices(usage, demand)]), limit)


def _counts_by_cells(usage: Usage, guest: Guest) -> Iterator[int]:
    indexes, first = range(len(usage.cells)), guest.cells[0]
    needed: Counter[str] = Counter()
    pages: set[Pool] = set()
    for cell in guest.cells:
        options = [amounts for index in indexes for amounts in cell_demand(usage, guest, cell, index)]
        if not options:
            yield 0
            return
        needed.update({pool.kind: amount for pool, amount in options[0].items()})
        pages.update([pool for amounts in options for pool in amounts if pool.kind == PAGES])
    if needed.pop(PAGES, 0):  # the memory of one guest cell comes from pages of one size
        by_size: Counter[int] = Counter()
        for pool in pages:
            by_size[pool.detail] += max(free(usage, pool), 0)
        yield sum([room // first.memory_mb for room in by_size.values()]) * first.memory_mb // guest.memory_mb
    for kind, amount in needed.items():
        yield sum([max(free(usage, Pool(kind, index)), 0) for index in indexes]) // amount
    # Two rules are not pools: sibling threads, and the size of the small pages that a guest overcommits.
    pins = sum([len(cell.pinned) for cell in guest.cells])
    if pins and guest.thread_policy is ThreadPolicy.REQUIRE:
        yield sum([cell.paired_cpus for cell in usage.cells]) // pins
    if pages_needed(guest, first) is None and sum([c.small_total for c in usage.cells]) < guest.memory_mb:
        yield 0


def _counts_by_devices(usage: Usage, demand: GuestDemand) -> Iterator[int]:
    for pool, amount in device_demand(usage, demand).items():
        yield free(usage, pool) // amount
    for wanted_slice, count in demand.slice_counts.items():
        yield room_if_repacked(usage, wanted_slice) // count
    for request in demand.functions:
        wanted = Counter(request.functions).items()
        yield sum(
            min(free(usage, Pool(SHARES, device, function)) // shares for function, shares in wanted)
            for device in devices_for(usage, request.functions)
        )
