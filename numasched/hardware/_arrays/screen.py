"""A quick test of one guest against the cells of all hosts. For each host it says yes, no or undecided.

Each kind of guest cell is tested against all host cells, and the answers are folded into one bitmask of
cells for each host. Popcounts of those masks then decide by Hall's condition.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from operator import and_
from typing import NamedTuple

import numpy as np

from numasched.hardware._arrays.cells import Array, CellArrays, Mask
from numasched.hardware._arrays.fleet import FleetArrays
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.devices import DeviceDemand
from numasched.model import NumaPolicy
from numasched.model._internal import DeviceKind

# Hall's condition has a term for every set of kinds. With more kinds than this, only some are tested.
MAX_KINDS = 4


class Screening(NamedTuple):
    """The hosts that pass each step, or None for all. An ``undecided`` host may pass, yet not fit."""

    cells: Mask | None
    networks: Mask | None
    devices: Mask | None
    undecided: Mask | None


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first & second


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first | second


def screen(arrays: FleetArrays, demand: GuestDemand, l3: bool) -> Screening:
    """Test the guest on all hosts. ``l3`` also applies ``locality:l3``."""
    undecided = np.ones(len(arrays.usages), np.bool_) if _needs_exact_search(arrays, demand) else None
    if not demand.cell_kinds:
        return Screening(None, None, None, undecided)
    networks, tests = arrays.cells_of(demand.networks), cell_tests(arrays.cells, demand, l3)
    if len(demand.cell_kinds) == 1 and not (networks or demand.local_devices):
        result = Screening(arrays.cells.count(tests[0]) >= len(demand.guest.cells), None, None, None)
    else:
        result = _JointScreen(arrays, demand, tests).result(networks)
    wide = arrays.cells.wide
    if wide is not None:
        result = Screening(*[None if step is None else step | wide for step in result])
    if undecided is None and wide is None:
        return result
    return result._replace(undecided=_either(_either(result.undecided, undecided), wide))


def cell_tests(cells: CellArrays, demand: GuestDemand, l3: bool) -> list[Mask]:
    """Return, for each kind of guest cell, the cells of the fleet that have room for it."""
    tests = []
    for (first, *others), pins, _ in demand.cell_kinds:
        passing: Mask = first.measure(cells) >= first.amount
        for requirement in others:
            passing &= requirement.measure(cells) >= requirement.amount
        if l3:
            passing &= cells.keeps_l3(pins, demand.guest.thread_policy)
        tests.append(passing)
    return tests


def _needs_exact_search(arrays: FleetArrays, demand: GuestDemand) -> bool:
    """Return whether counting the devices of each demand separately could miss a conflict."""
    locality = demand.guest.locality
    if demand.slices:
        tied = any(request.guest_cell is not None for request in demand.slices)
        related = demand.devices or demand.functions or locality.pcie or locality.distinct_pfs
        return bool(tied or related or len(demand.slice_counts) > 1)
    if not demand.devices:
        return bool(demand.functions)
    if demand.functions or locality.pcie or locality.links or locality.distinct_pfs:
        return True
    ties: dict[DeviceKind, list[int | None]] = {}
    for wanted in demand.devices:
        for kind in arrays.devices.kinds_for(wanted.request):
            ties.setdefault(kind, []).append(wanted.request.guest_cell)
    # Demands that are tied to different guest cells draw on different host cells.
    competing = any(
        len(cells) > 1 and (None in cells or len(set(cells)) < len(cells)) for cells in ties.values()
    )
    return competing or arrays.devices.related(set(ties))


class _CellMatchings:
    """The ways to match guest cells to host cells, on all hosts at once.

    ``kinds`` has, for each kind of guest cell, the host cells that it can use and its number of members.
    """

    def __init__(self, kinds: list[tuple[Array, int]]) -> None:
        self._kinds = kinds
        self._guest_cells = sum([members for _, members in kinds])
        self.exact = len(kinds) <= MAX_KINDS
        self._terms = list(self._unions())
        self.usable = self._terms[-1][0]

    def _unions(self) -> Iterator[tuple[Array, int]]:
        sizes = range(1, len(self._kinds) + 1) if self.exact else (1, len(self._kinds))
        for size in sizes:
            for (cells, members), *others in combinations(self._kinds, size):
                for more_cells, more_members in others:
                    cells, members = cells | more_cells, members + more_members
                yield cells, members

    def possible(self) -> Mask:
        (cells, members), *others = self._terms
        passing: Mask = np.bitwise_count(cells) >= members
        for cells, members in others:
            passing &= np.bitwise_count(cells) >= members
        return passing

    def max_used(self, targets: Array) -> Array:
        """Return the largest number of the ``targets`` that one matching can use."""
        most: Array = np.minimum(np.bitwise_count(targets & self.usable), self._guest_cells)
        for cells, members in self._terms[:-1]:
            most = np.minimum(most, np.bitwise_count(targets & cells) + (self._guest_cells - members))
        return most


class _JointScreen:
    """The test for a guest with different kinds of cell, with networks, or with devices near its cells.

    It is exact for any one of these needs. Several together can leave a host undecided.
    """

    def __init__(self, arrays: FleetArrays, demand: GuestDemand, tests: list[Mask]) -> None:
        self._arrays = arrays
        self._demand = demand
        self._levels: list[slice] = []
        for wanted in demand.local_devices:
            free = arrays.devices.free_for(wanted.request).on_cell
            levels = [free >= least for least in self._amounts(wanted, free)]
            self._levels.append(slice(len(tests), len(tests) + len(levels)))
            tests += levels
        self._masks = arrays.cells.masks(tests)

    def _amounts(self, wanted: DeviceDemand, free: Array) -> list[int]:
        """Return the numbers of free devices to test each cell for. The last is the whole demand."""
        if wanted.request.guest_cell is not None or len(self._demand.guest.cells) == 1:
            return [wanted.amount]
        most = wanted.amount if wanted.amount < 4 else int(free.max(initial=0)) + 1
        return [*range(1, min(wanted.amount, most)), wanted.amount]

    def result(self, networks: list[Array]) -> Screening:
        demand = self._demand
        matchings = _CellMatchings(
            [(self._masks[i], len(kind.members)) for i, kind in enumerate(demand.cell_kinds)]
        )
        cells = matchings.possible()
        reached = devices = None
        # For each network and device demand, the cells that would meet it alone, whatever its policy.
        enough = [np.where(declared, declared, ~declared) for declared in networks]
        # A guest with one cell must find everything on that one.
        alone = len(demand.guest.cells) == 1
        for cells_of_network in [reduce(and_, enough)] if alone and enough else enough:
            reached = both(reached, (cells_of_network & matchings.usable) != 0)
        if any(wanted.request.guest_cell is not None for wanted in demand.local_devices):
            matchings = self._tied_matchings()
            devices = matchings.possible()
            # Ties change which cells can be used together, so even one network counts as several needs.
            enough += enough[:1]
        undecided = None
        for wanted, rows in zip(demand.local_devices, self._levels, strict=True):
            if wanted.request.guest_cell is None:
                levels = self._masks[rows]
                local, maybe = self._has_devices(wanted, levels, matchings)
                devices = both(devices, _either(local, maybe))
                undecided = _either(undecided, None if maybe is None else maybe & ~local)
                enough.append(levels[-1])
        if not matchings.exact:
            undecided = cells
        elif len(enough) > 1:
            together = reduce(and_, enough, matchings.usable) != 0
            if not alone or undecided is not None:
                undecided = _either(undecided, ~together)
            elif devices is not None:
                devices &= together
        return Screening(cells, reached, devices, undecided)

    def _tied_matchings(self) -> _CellMatchings:
        demand = self._demand
        kinds: dict[object, tuple[Array, int]] = {}
        for index, kind in enumerate(demand.cell_kinds):
            for member in kind.members:
                own = [
                    i for i, wanted in enumerate(demand.local_devices) if wanted.request.guest_cell == member
                ]
                key = (
                    index,
                    *[
                        (demand.local_devices[i].request.selectors, demand.local_devices[i].amount)
                        for i in own
                    ],
                )
                rows = [index, *[self._levels[i].start for i in own]]
                cells, members = kinds.get(key) or (np.bitwise_and.reduce(self._masks[rows]), 0)
                kinds[key] = cells, members + 1
        return _CellMatchings(list(kinds.values()))

    def _has_devices(
        self, wanted: DeviceDemand, levels: Array, matchings: _CellMatchings
    ) -> tuple[Mask, Mask | None]:
        """Return the hosts whose usable cells have the devices, and those where other devices might serve."""
        local: Mask = (levels[-1] & matchings.usable) != 0
        if len(levels) > 1:
            # Matchings form a matroid, so the best one has the most cells of every level at once.
            local |= np.add.reduce(matchings.max_used(levels[:-1]), 0, np.int16) >= wanted.amount
        free = self._arrays.devices.free_for(wanted.request)
        if wanted.request.policy is NumaPolicy.SOCKET:
            return local, free.on_host >= wanted.amount
        if wanted.request.policy is NumaPolicy.LEGACY and self._arrays.devices.any_on_unknown_cell:
            return local | (free.on_unknown_cell >= wanted.amount), free.on_unknown_cell > 0
        return local, None
