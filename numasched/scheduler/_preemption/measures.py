"""What a guest needs, as amounts that mean the same on every host, and what each victim would free of them.

A measure may overstate room, and never understates it: the arrays only say which hosts to search first.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numasched.hardware._internal import (
    DEDICATED_CPUS,
    FLOATING_VCPUS,
    PAGES,
    WHOLE_CORES,
    GuestDemand,
    Usage,
    devices_held,
    pool_serves,
    total_left,
)
from numasched.model import AllocatedCell, Allocation, NumaPolicy, PageChoice
from numasched.model._internal import DeviceRequest, total_resources

#: More than any guest asks for.
UNLIMITED = 1 << 40

#: For each cell, or once for the host: its room, and what each of the allocations holds of that.
Reading = list[tuple[int, list[int]]]


class Measure(NamedTuple):
    read: Callable[[Usage, Sequence[Allocation], Any], Reading]
    subject: Hashable
    per_cell: bool = False
    #: Whether the room is the host's own. That of a shared provider is not.
    has_room: bool = True


class MeasuredNeed(NamedTuple):
    """This many ``places``, which are cells or the one host, must each have all these amounts.

    With no places, the guest's cells must have the one amount between them.
    """

    places: int
    amounts: tuple[tuple[Measure, int], ...]


def needs_of(demand: GuestDemand) -> list[MeasuredNeed]:
    on_host = [(Measure(_total, name), amount) for name, amount in demand.guest.resources.items()]
    on_host += [(Measure(_devices, _Selectors(request)), amount) for request, amount, _ in demand.devices]
    needs = [MeasuredNeed(1, tuple(on_host))]
    for kind in demand.cell_kinds:
        amounts = []
        for _, amount, _, _, pool, page_size in kind.requirements:
            if pool == PAGES:
                amounts.append((Measure(_pages, page_size, per_cell=True), amount))
            elif pool is not None and amount:
                amounts.append((Measure(_cell_count, pool, per_cell=True), amount))
        needs.append(MeasuredNeed(len(kind.members), tuple(amounts)))
    is_counted = demand.cell_kinds and all(need.amounts for need in needs[1:])
    for request, amount, _ in demand.local_devices if is_counted else ():
        if request.guest_cell is not None or request.policy is not NumaPolicy.SOCKET:
            needs.append(
                MeasuredNeed(0, ((Measure(_near_devices, _Selectors(request), per_cell=True), amount),))
            )
    return [need for need in needs if need.amounts]


def shared_measure(provider: str, resource: str) -> Measure:
    return Measure(_shared, (provider, resource), has_room=False)


class _Selectors:
    """A device request that equals any other for the same devices."""

    def __init__(self, request: DeviceRequest) -> None:
        self.request = request

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Selectors) and other.request.selectors == self.request.selectors

    def __hash__(self) -> int:
        return hash(self.request.selectors)


def _total(usage: Usage, held: Sequence[Allocation], name: str) -> Reading:
    left = total_left(usage, name)
    if name in usage.inventory.providers.classes:
        amounts = [total_resources(allocation)[name] for allocation in held]
    else:
        amounts = [allocation.resources.get(name, 0) for allocation in held]
    return [(UNLIMITED if left is None else left, amounts)]


def _shared(usage: Usage, held: Sequence[Allocation], subject: tuple[str, str]) -> Reading:
    provider, name = subject
    amounts = [
        sum([entry.resources.get(name, 0) for entry in allocation.providers if entry.name == provider])
        for allocation in held
    ]
    return [(0, amounts)]


def _devices(usage: Usage, held: Sequence[Allocation], wanted: _Selectors) -> Reading:
    table = usage.inventory.devices
    accepted = table.accepted_by(wanted.request)
    room = (usage.free_devices & accepted).bit_count()
    return [
        (
            room,
            [
                (devices_held(table, allocation) & accepted).bit_count() if allocation.devices else 0
                for allocation in held
            ],
        )
    ]


def _near_devices(usage: Usage, held: Sequence[Allocation], wanted: _Selectors) -> Reading:
    """Count a device whose cell is unknown on every cell."""
    table = usage.inventory.devices
    accepted = table.accepted_by(wanted.request)
    blocked = [
        devices_held(table, allocation) if accepted and allocation.devices else 0 for allocation in held
    ]
    cells = [accepted & (table.on(1 << index) | table.on_unknown_cell) for index in range(len(usage.cells))]
    return [
        ((usage.free_devices & near).bit_count(), [(own & near).bit_count() for own in blocked])
        for near in cells
    ]


def _cell_count(usage: Usage, held: Sequence[Allocation], kind: str) -> Reading:
    def amount(cell: AllocatedCell, _: int) -> int:
        if kind in (DEDICATED_CPUS, WHOLE_CORES):  # one CPU can be all that a core lacks
            return len(cell.pins) + cell.reserved_cpus.bits.bit_count()
        if kind == FLOATING_VCPUS:
            return max(cell.vcpus.bits.bit_count() - len(cell.pins), 0)
        return cell.memory_mb

    rooms = [getattr(counts, kind) for counts in usage.cells]
    return list(zip(rooms, _by_cell(usage, held, amount), strict=True))


def _pages(usage: Usage, held: Sequence[Allocation], size: int | PageChoice) -> Reading:
    serving = [
        {
            at: room
            for at, room in enumerate(counts.pool_room)
            if pool_serves(counts.layout.pools[at], size, 0)
        }
        for counts in usage.cells
    ]

    def amount(cell: AllocatedCell, index: int) -> int:
        pool = usage.cells[index].layout.pool_index.get(cell.page_size_kb)
        return cell.memory_mb if pool in serving[index] else 0

    rooms = [max(pools.values(), default=-UNLIMITED) for pools in serving]
    return list(zip(rooms, _by_cell(usage, held, amount), strict=True))


def _by_cell(
    usage: Usage, held: Sequence[Allocation], amount: Callable[[AllocatedCell, int], int]
) -> list[list[int]]:
    index_of = usage.inventory.topology.index
    amounts = [[0] * len(held) for _ in usage.cells]
    for position, allocation in enumerate(held):
        for cell in allocation.cells:
            index = index_of[cell.host_cell]
            amounts[index][position] += amount(cell, index)
    return amounts
