"""One guest against the cells of every host at once. For each host the answer is no, yes or maybe.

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

from numasched.hardware._cell_arrays import Array, CellArrays, Mask
from numasched.hardware._demand import CellKind, Demand, Needs
from numasched.hardware._fleet_arrays import FleetArrays
from numasched.model import NumaPolicy
from numasched.model._internal import DeviceKind

# Hall's condition has a term for every set of kinds. Past this many, only some are tested.
_MOST_KINDS = 4


class Verdicts(NamedTuple):
    """The hosts that pass each step, or None for all. A ``doubtful`` host may pass them and not fit."""

    cells: Mask | None
    networks: Mask | None
    devices: Mask | None
    doubtful: Mask | None


def both(one: Mask | None, other: Mask | None) -> Mask | None:
    return other if one is None else one if other is None else one & other


def _either(one: Mask | None, other: Mask | None) -> Mask | None:
    return other if one is None else one if other is None else one | other


def screen(arrays: FleetArrays, needs: Needs) -> Verdicts:
    doubtful = None
    if _is_entangled(arrays, needs):
        doubtful = np.ones(len(arrays.usages), np.bool_)
    elif needs.guest.locality.l3:
        doubtful = arrays.split_l3
    if not needs.kinds:
        return Verdicts(None, None, None, doubtful)
    networks = [arrays.networks[network] for network in needs.networks if network in arrays.networks]
    if len(needs.kinds) == 1 and not (networks or needs.bound_demands):
        kind = needs.kinds[0]
        verdicts = Verdicts(
            arrays.cells.count(_passing(arrays.cells, kind)) >= len(kind.members), None, None, None
        )
    else:
        verdicts = _Joint(arrays, needs).verdicts(networks)
    wide = arrays.cells.wide
    if wide is not None:
        verdicts = Verdicts(*[None if step is None else step | wide for step in verdicts])
    return verdicts._replace(doubtful=_either(_either(verdicts.doubtful, doubtful), wide))


def _passing(cells: CellArrays, kind: CellKind) -> Mask:
    first, *others = kind.thresholds
    passing: Mask = first.measure(cells) >= first.amount
    for threshold in others:
        passing &= threshold.measure(cells) >= threshold.amount
    return passing


def _is_entangled(arrays: FleetArrays, needs: Needs) -> bool:
    """Whether counting each demand's devices on its own can miss a clash."""
    if not needs.demands:
        return bool(needs.functions)
    locality = needs.guest.locality
    if needs.functions or locality.pcie or locality.links or locality.distinct_pfs:
        return True
    ties: dict[DeviceKind, list[int | None]] = {}
    for demand in needs.demands:
        for kind in arrays.devices.kinds_for(demand.request):
            ties.setdefault(kind, []).append(demand.request.guest_cell)
    # Demands that are tied to different guest cells draw on different host cells.
    rivals = any(
        len(cells) > 1 and (None in cells or len(set(cells)) < len(cells)) for cells in ties.values()
    )
    return rivals or arrays.devices.related(set(ties))


class _Seating:
    """Kinds of guest cell, each with the host cells that it can use and its number of members."""

    def __init__(self, kinds: list[tuple[Array, int]]) -> None:
        self._kinds = kinds
        self._wanted = sum([members for _, members in kinds])
        self.exact = len(kinds) <= _MOST_KINDS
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

    def most_of(self, wanted: Array) -> Array:
        """How many of the ``wanted`` cells one seating can include."""
        most: Array = np.minimum(np.bitwise_count(wanted & self.usable), self._wanted)
        for cells, members in self._terms[:-1]:
            most = np.minimum(most, np.bitwise_count(wanted & cells) + (self._wanted - members))
        return most


class _Joint:
    """Unlike guest cells, networks and devices. Each is exact alone; several at once can leave a doubt."""

    def __init__(self, arrays: FleetArrays, needs: Needs) -> None:
        self._arrays = arrays
        self._needs = needs
        tests = [_passing(arrays.cells, kind) for kind in needs.kinds]
        self._levels: list[slice] = []
        for demand in needs.bound_demands:
            free = arrays.devices.free_for(demand.request).on_cell
            levels = [free >= least for least in self._amounts(demand, free)]
            self._levels.append(slice(len(tests), len(tests) + len(levels)))
            tests += levels
        self._masks = arrays.cells.masks(tests)

    def _amounts(self, demand: Demand, free: Array) -> list[int]:
        """The numbers of free devices that tell cells apart for this demand. The last is all of it."""
        if demand.request.guest_cell is not None or len(self._needs.guest.cells) == 1:
            return [demand.amount]
        most = demand.amount if demand.amount < 4 else int(free.max(initial=0)) + 1
        return [*range(1, min(demand.amount, most)), demand.amount]

    def verdicts(self, networks: list[Array]) -> Verdicts:
        needs = self._needs
        seating = _Seating([(self._masks[i], len(kind.members)) for i, kind in enumerate(needs.kinds)])
        cells = seating.possible()
        reached = devices = None
        # The cells that would each meet a whole want, whatever its policy.
        enough = [np.where(declared, declared, ~declared) for declared in networks]
        # A guest with one cell must find everything on that one.
        alone = len(needs.guest.cells) == 1
        for cells_of_network in [reduce(and_, enough)] if alone and enough else enough:
            reached = both(reached, (cells_of_network & seating.usable) != 0)
        if any(demand.request.guest_cell is not None for demand in needs.bound_demands):
            seating = self._tied_seating()
            devices = seating.possible()
            # Ties change which cells can be used together, so a network is no longer alone.
            enough += enough[:1]
        doubtful = None
        for demand, rows in zip(needs.bound_demands, self._levels, strict=True):
            if demand.request.guest_cell is None:
                levels = self._masks[rows]
                local, loose = self._served(demand, levels, seating)
                devices = both(devices, _either(local, loose))
                doubtful = _either(doubtful, None if loose is None else loose & ~local)
                enough.append(levels[-1])
        if not seating.exact:
            doubtful = cells
        elif len(enough) > 1:
            together = reduce(and_, enough, seating.usable) != 0
            if not alone or doubtful is not None:
                doubtful = _either(doubtful, ~together)
            elif devices is not None:
                devices &= together
        return Verdicts(cells, reached, devices, doubtful)

    def _tied_seating(self) -> _Seating:
        needs = self._needs
        kinds: dict[object, tuple[Array, int]] = {}
        for index, kind in enumerate(needs.kinds):
            for member in kind.members:
                own = [
                    i for i, demand in enumerate(needs.bound_demands) if demand.request.guest_cell == member
                ]
                key = (
                    index,
                    *[(needs.bound_demands[i].request.selectors, needs.bound_demands[i].amount) for i in own],
                )
                rows = [index, *[self._levels[i].start for i in own]]
                cells, members = kinds.get(key) or (np.bitwise_and.reduce(self._masks[rows]), 0)
                kinds[key] = cells, members + 1
        return _Seating(list(kinds.values()))

    def _served(self, demand: Demand, levels: Array, seating: _Seating) -> tuple[Mask, Mask | None]:
        """The hosts where the guest's cells have the devices, and those where other cells' may do."""
        local: Mask = (levels[-1] & seating.usable) != 0
        if len(levels) > 1:
            # The richest seating has the most cells of every level at once, as seatings form a matroid.
            local |= np.add.reduce(seating.most_of(levels[:-1]), 0, np.int16) >= demand.amount
        free = self._arrays.devices.free_for(demand.request)
        if demand.request.policy is NumaPolicy.SOCKET:
            return local, free.on_host >= demand.amount
        if demand.request.policy is NumaPolicy.LEGACY and self._arrays.devices.any_unplaced:
            return local | (free.unplaced >= demand.amount), free.unplaced > 0
        return local, None
