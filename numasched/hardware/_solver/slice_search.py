"""The exact search for the devices that give a guest its slices."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import attrs

from numasched.hardware._resources.slices import (
    can_hold,
    room_by_rule,
    room_lost,
    rooms,
    state_of,
    usable_slots,
)
from numasched.hardware._solver.problem import Problem
from numasched.hardware._solver.search import CellSearch
from numasched.model._internal import Locality, PciePolicy, bits_of, positions


@attrs.frozen
class SliceChoice:
    """The `Choice` of a device for each slice."""

    locality: Locality
    #: The slices, by their numbers, that must be on one of the guest's cells.
    near: frozenset[int] = frozenset()
    #: Whether to try the devices that lose the least room first. That takes time, and decides no fit.
    ranked: bool = False

    def __call__(self, search: CellSearch, problem: Problem) -> Iterator[Problem]:
        return _SliceSearch(search, self).run(problem)


class _Slice(NamedTuple):
    name: str
    guest_cell: int | None
    near: bool
    devices: int  # those that have room for it alone


class _SliceSearch:
    """Backtracking over the slices, those that are tied to a cell first, and then the largest."""

    def __init__(self, search: CellSearch, choice: SliceChoice) -> None:
        self._search = search
        self._choice = choice
        requests, geometries = search.demand.slices, search.table.geometries
        devices = {request: rooms(search.usage, request) for request in set(requests)}
        slices = [
            _Slice(request.name, request.guest_cell, number in choice.near, bits_of(devices[request]))
            for number, request in enumerate(requests)
        ]

        def difficulty(number: int) -> tuple[bool, int, str]:
            name, guest_cell, _, _ = slices[number]
            sizes = [geometries[device].profiles[name].size for device in devices[requests[number]]]
            return guest_cell is None, -min(sizes, default=0), name

        self._order = sorted(range(len(slices)), key=difficulty) if slices[1:] else [0]
        self._slices = [slices[number] for number in self._order]
        self._states = {device: state_of(search.usage, device) for own in devices.values() for device in own}
        self._failed: set[Hashable] = set()

    def run(self, problem: Problem) -> Iterator[Problem]:
        for complete in self._extend(problem, [part.devices for part in self._slices], {}):
            by_number = sorted(zip(self._order, complete.slice_devices, strict=True))
            yield complete._replace(slice_devices=tuple([device for _, device in by_number]))

    def _extend(
        self, problem: Problem, options: list[int], taken: dict[int, tuple[str, ...]]
    ) -> Iterator[Problem]:
        """Yield every way to go on.

        ``options`` has the devices that are open to each further slice, and ``taken`` each device's slices.
        """
        search, left = self._search, self._slices[len(problem.slice_devices) :]
        part, *later = left
        options = [
            option if guest_cell is None else option & search.table.on(problem.allowed[guest_cell])
            for option, (_, guest_cell, _, _) in zip(options, left, strict=True)
        ]
        on_cells = any(other.near or other.guest_cell is not None for other in left)
        roles = {device: self._role(device, options, taken, on_cells) for device in self._states}
        if later:
            state = problem[:3], frozenset(Counter(roles.values()).items())
            if state in self._failed or not self._may_fit(left, options, taken):
                return
            self._failed.add(
                state
            )  # the search ends at the first success, so it only comes back after a failure
        tried, further = set(), options[1:]
        for device in self._candidates(part.name, options[0], taken):
            if roles[device] not in tried and (narrowed := self._with_device(problem, part, device)):
                switch = (
                    search.table.switch_of[device]
                    if self._choice.locality.pcie is PciePolicy.REQUIRED
                    else -1
                )
                if not later:
                    yield narrowed
                elif narrowed[:3] == problem[:3] or search.run(narrowed):
                    more = {**taken, device: (*taken.get(device, ()), part.name)}
                    yield from self._extend(narrowed, [option & switch for option in further], more)
            tried.add(roles[device])
            # Every way with this slice on this device has failed, so an equal slice would fail there too.
            further = [
                option & ~(1 << device) if other == part else option
                for option, other in zip(further, later, strict=True)
            ]

    def _with_device(self, problem: Problem, part: _Slice, device: int) -> Problem | None:
        distinct_pfs = self._choice.locality.distinct_pfs
        narrowed = self._search.with_shared_device(problem, device, part.guest_cell, part.near, distinct_pfs)
        return narrowed and narrowed._replace(slice_devices=(*problem.slice_devices, device))

    def _role(
        self, device: int, options: list[int], taken: dict[int, tuple[str, ...]], on_cells: bool
    ) -> Hashable:
        """Return a key that is equal for devices which could swap places in the rest of the search."""
        table = self._search.table
        return (
            self._states[device],
            taken.get(device),
            tuple([option >> device & 1 for option in options]),
            table.cell_of[device] if on_cells else None,
            table.switch_of[device],
            device if table.relatives[device] or table.virtual >> device & 1 else None,
        )

    def _candidates(self, name: str, devices: int, taken: dict[int, tuple[str, ...]]) -> list[int]:
        """Return those of the devices that can hold one more such slice, the best first."""
        search = self._search
        ranks: dict[int | None, int] = {cell: rank for rank, cell in enumerate(search.order)}
        keys = []
        for device in positions(devices):
            state, names = self._states[device], (*taken.get(device, ()), name)
            unlike = len(set(names)) > 1  # then `can_hold` visits each subset
            search.budget.spend(math.prod([count + 1 for count in Counter(names).values()]) if unlike else 1)
            if can_hold(state, names):
                lost = room_lost(state, names) if self._choice.ranked else ()
                keys.append(
                    (lost, state.free_slots, ranks.get(search.table.cell_of[device], len(ranks)), device)
                )
        return [key[-1] for key in sorted(keys)]

    def _may_fit(self, left: list[_Slice], options: list[int], taken: dict[int, tuple[str, ...]]) -> bool:
        """Return False if these slices need more room than their devices have."""
        wanted = Counter(zip([part.name for part in left], options, strict=True))
        free: dict[int, int] = {}
        needed = 0
        for (name, devices), count in wanted.items():
            room, sizes = 0, []
            for device in positions(devices):
                state, names = self._states[device], taken.get(device, ())
                profiles = state.geometry.profiles
                free[device] = usable_slots(state, frozenset([*names, *[own for own, _ in wanted]]))
                free[device] -= sum([profiles[other].size for other in names])
                sizes.append(profiles[name].size)
                room += min(room_by_rule(state, name)[-1] - names.count(name), free[device] // sizes[-1])
            if room < count:
                return False
            needed += count * min(sizes)
        return needed <= sum(free.values())
