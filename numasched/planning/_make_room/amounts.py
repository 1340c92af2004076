"""What a guest needs and what another frees, as amounts that add up.

They are necessary for a fit, but not sufficient: whole cores, locality and the filters are left to the
scheduler. So they give lower bounds, and tell a search where to look.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numasched.hardware._internal import (
    Needs,
    Usage,
    cell_edges,
    charge,
    claim_on,
    emulator_cpus,
    host_refusal,
    pool_serves,
)
from numasched.model import Allocation, CpuPolicy, Guest, GuestCell, Host, NumaPolicy, PageChoice
from numasched.model._internal import bits_of, positions

#: A measure is one of these with what it is of: a resource class, a cell's index, a cell's and a pool's,
#: a set of devices as bits, or an anti-affinity group with its limit.
RESOURCE, CPUS, FLOATING, MEMORY, POOL, DEVICES, MEMBERS = range(7)
Measure = tuple[int, Any]
Amounts = Mapping[Measure, int]

_MOST_SEATINGS = 128


def room(host: Host, usage: Usage, measure: Measure) -> int:
    """What the host has left. It is negative where the host is overfull."""
    what, which = measure
    if what == RESOURCE:
        return usage.inventory.capacity.get(which, 0) - usage.used.get(which, 0)
    if what == CPUS:
        return usage.cells[which].free_cpus
    if what == POOL:
        cell, pool = map(int, which)
        return usage.cells[cell].pool_room[pool]
    if what == FLOATING:
        return usage.cells[which].floating_room
    if what == MEMORY:
        return usage.cells[which].memory_room
    if what == DEVICES:
        return int(usage.free_devices & which).bit_count()
    group, limit = which
    return int(limit) - len({held.instance for held in host.allocations if held.server_group == group})


class Holding:
    """The most that a guest's leaving can free."""

    __slots__ = ("_amounts", "_blocked", "_group", "key")

    def __init__(self, allocation: Allocation, blank: Usage) -> None:
        amounts: dict[Measure, int] = {(RESOURCE, name): n for name, n in allocation.resources.items()}
        topology = blank.inventory.topology
        for cell in allocation.cells:
            index, pins = topology.index[cell.host_cell], len(cell.pins)
            for measure, amount in (
                ((CPUS, index), pins + len(cell.reserved_cpus)),
                ((FLOATING, index), max(len(cell.vcpus) - pins, 0)),
                ((MEMORY, index), cell.memory_mb),
                ((POOL, (index, topology.cells[index].pool_index.get(cell.page_size_kb))), cell.memory_mb),
            ):
                amounts[measure] = amounts.get(measure, 0) + amount
        self._amounts = amounts
        self._blocked = charge(blank, (allocation,)).blocked if allocation.devices else 0
        self._group = allocation.server_group
        #: Equal for guests that free the same amounts.
        self.key = (tuple(amounts.items()), self._blocked, self._group)

    def frees(self, measure: Measure) -> int:
        what, which = measure
        if what == DEVICES:
            return int(self._blocked & which).bit_count()
        if what == MEMBERS:
            return int(self._group == which[0])
        return self._amounts.get(measure, 0)


def seatings(needs: Needs, blank: Usage, everywhere: Amounts) -> list[Amounts]:
    """What the guest takes in each way that it could sit on this host, were the host empty."""
    guest = needs.guest
    if host_refusal(blank, guest) is not None:
        return []
    totals: dict[Measure, int] = {(RESOURCE, name): n for name, n in claim_on(blank.inventory, guest).items()}
    totals.update(everywhere)
    ways = list(itertools.islice(_ways(needs, blank), _MOST_SEATINGS + 1))
    if len(ways) > _MOST_SEATINGS:  # the totals alone are a weaker bound, but still a true one
        ways = [_devices(needs, blank, ())]
    return [{**totals, **way} for way in ways if way is not None]


def _ways(needs: Needs, blank: Usage) -> Iterator[dict[Measure, int] | None]:
    """Each try that fails gives None, so that the caller can stop counting."""
    guest, declared = needs.guest, blank.inventory.topology.networks
    edges = cell_edges(blank, needs, l3=False)
    usable = positions(bits_of(index for edge in edges for index in positions(edge)))
    alike = len(needs.kinds) == 1 and all(unit.guest_cell is None for unit in needs.units)
    arrange = itertools.combinations if alike else itertools.permutations
    for seats in arrange(usable, len(guest.cells)):
        devices = _devices(needs, blank, seats)
        if (
            devices is None
            or not all(edge >> seat & 1 for edge, seat in zip(edges, seats, strict=True))
            or not all(declared[name] & bits_of(seats) for name in needs.networks if name in declared)
        ):
            yield None
            continue
        cells = [_on_cell(guest, cell, blank, seat) for cell, seat in zip(guest.cells, seats, strict=True)]
        for choice in itertools.product(*cells):
            yield {**devices, **{measure: n for part in choice for measure, n in part.items() if n}}


def _on_cell(guest: Guest, cell: GuestCell, blank: Usage, seat: int) -> list[dict[Measure, int]]:
    """One entry for each pool that could serve."""
    pins = len(cell.pinned)
    amounts: dict[Measure, int] = {(CPUS, seat): pins + emulator_cpus(guest, cell)}
    if guest.cpu_policy is not CpuPolicy.DEDICATED:
        amounts |= {(FLOATING, seat): len(cell.vcpus) - pins, (MEMORY, seat): cell.memory_mb}
    if cell.page_size is None and guest.cpu_policy is CpuPolicy.SHARED:
        return [amounts]
    counts = blank.cells[seat]
    return [
        {**amounts, (POOL, (seat, index)): cell.memory_mb}
        for index, pool in enumerate(counts.layout.pools)
        if pool_serves(pool, cell.page_size or PageChoice.SMALL, cell.memory_mb)
        and counts.pool_room[index] >= cell.memory_mb
    ]


def _devices(needs: Needs, blank: Usage, seats: Sequence[int]) -> dict[Measure, int] | None:
    """None if the host has too few near these cells. Without seats, any cell will do."""
    table, cells = blank.inventory.devices, bits_of(seats)
    amounts: dict[Measure, int] = {}
    for request, amount, _ in needs.demands:
        devices, policy = table.accepted_by(request), needs.policy_of(request)
        if seats and request.guest_cell is not None:
            devices &= table.on_cell[seats[request.guest_cell]]
        elif seats and policy is NumaPolicy.SOCKET:
            devices &= table.on(blank.inventory.topology.with_socket_mates(cells))
        elif seats and policy is not NumaPolicy.PREFERRED:
            devices &= table.on(cells) | (table.unplaced if policy is NumaPolicy.LEGACY else 0)
        amounts[DEVICES, devices] = amounts.get((DEVICES, devices), 0) + amount
    return amounts if all(devices.bit_count() >= n for (_, devices), n in amounts.items()) else None
