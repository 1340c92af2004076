"""The exact search for many hosts at once: it runs on one host or cell of each group that must answer alike.

Hosts differ in many ways, but a guest sees little of that: only the devices that it could take, up to as many
as it needs, and only the relations that its ``locality:`` keys read. What it sees is the key of a group.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial, reduce
from operator import or_
from random import Random
from typing import NamedTuple

import attrs
import numpy as np

from numasched.hardware._arrays.cells import MAX_CELLS, Array, Mask
from numasched.hardware._arrays.devices import UNKNOWN_CELL, Stock
from numasched.hardware._arrays.fleet import UNKNOWN, FleetArrays
from numasched.hardware._arrays.screen import MAX_KINDS, cell_tests
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.slices import SliceState, untied
from numasched.hardware._solver.fit import changes_to_fit
from numasched.hardware._solver.problem import BudgetSpent
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._internal import DeviceKind

#: The answer for a host that does not fit. It is larger than any number of functions to program.
NO_FIT = 30_000

# Fewer hosts than this are solved sooner one by one.
_MIN_HOSTS = 8


def can_share(demand: GuestDemand, rows: Array) -> bool:
    """Return whether to group these hosts. That relies on the screen's matching of cells being exact."""
    return len(rows) >= _MIN_HOSTS and len(demand.cell_kinds) <= MAX_KINDS


def solve(usage: Usage, demand: GuestDemand, limit: int) -> int:
    """Return the number of functions to program on one host, `NO_FIT`, or `UNKNOWN` if the search gave up."""
    try:
        changes = changes_to_fit(usage, demand, limit)
    except BudgetSpent:
        return UNKNOWN
    return NO_FIT if changes is None else changes


def solve_in_groups(arrays: FleetArrays, demand: GuestDemand, limit: int, rows: Array) -> Array:
    """Return what `solve` would for these hosts, which have passed the screen and are in the cell arrays."""
    search = _GroupSearch(arrays, demand, limit)
    answers = np.full(len(rows), UNKNOWN, np.int16)
    if demand.devices or demand.functions or demand.slices:
        answers = search.by_bounds(rows)
    if len(left := (answers == UNKNOWN).nonzero()[0]):
        answers[left] = search.by_whole_host(rows[left])
    return answers


class _Stocks(NamedTuple):
    """The stocks that a guest sees on some hosts, in the order of hosts and then of cells."""

    host: Array  # an index into those hosts
    cell: Array
    weight: Array

    def on(self, cells: Array) -> Mask:
        """Return which stocks are on these cells, which are a bitmask for each host."""
        return (cells[self.host] & _bits(self.cell, cells)).astype(np.bool_)

    def where(self, kept: Mask) -> _Stocks:
        indexes = kept.nonzero()[0]
        return _Stocks(self.host[indexes], self.cell[indexes], self.weight[indexes])

    def by_cell(self) -> _Stocks:
        """Return one entry for each cell, with the sum of its weights."""
        firsts = np.diff(self.host * (MAX_CELLS + 1) + self.cell, prepend=UNKNOWN_CELL - 1).nonzero()[0]
        return _Stocks(self.host[firsts], self.cell[firsts], np.add.reduceat(self.weight, firsts))


class DeviceView:
    """What one guest sees of a fleet's devices.

    Each distinct stock gets a random 64-bit weight, and the key of a host or cell is the sum of its weights.
    So the order of devices does not matter, and two different keys are equal with a chance of about 2 ** -64.
    """

    def __init__(self, arrays: FleetArrays, demand: GuestDemand) -> None:
        self._arrays = arrays
        self._rules = demand.guest.locality
        self._functions = Counter([name for request in demand.functions for name in request.functions])
        self._slices = demand.slice_counts
        #: For each kind of device, the demands that accept it and how many devices they need.
        self._users: dict[DeviceKind | None, tuple[int, int]] = {}
        kinds: set[DeviceKind] = set()
        for number, wanted in enumerate(demand.devices):
            for kind in arrays.devices.kinds_for(wanted.request):
                users, amount = self._users.get(kind, (0, 0))
                self._users[kind] = users | 1 << number, amount + wanted.amount
                kinds.add(kind)
        self._families = (
            self._rules.distinct_pfs
            or bool(demand.functions or demand.slices)
            or arrays.devices.related(kinds)
        )

    def _seen(self, stock: Stock, in_cell: bool) -> Hashable:
        devices, free = stock
        if isinstance(free, SliceState):
            amount = free.seen_by(self._slices) or None
        elif not isinstance(free, int):
            amount = free.seen_by(self._functions) if self._functions else None
        elif users := self._users.get(devices.kind):
            amount = users[0], min(free, users[1])
        else:
            amount = None
        relations = devices.in_cell if in_cell else devices.in_host
        return amount and (
            amount,
            self._rules.pcie and relations.switch,
            self._rules.links and relations.link_groups,
            self._families and (devices.virtual, relations.family),
        )

    def stocks(self, rows: Array, in_cell: bool = False) -> _Stocks:
        """Return the stocks on these hosts. ``in_cell`` ignores what relates devices of different cells."""
        devices = self._arrays.devices
        numbers = devices.stocks_of.take(rows, 0).ravel()
        used = (numbers != 0).nonzero()[0]
        numbers = numbers[used].astype(np.intp)
        weight_of, cell_of = np.zeros(len(devices.stocks), np.uint64), np.zeros(len(devices.stocks), np.intp)
        present = np.bincount(numbers).nonzero()[0].tolist()
        weights: dict[Hashable, int] = {}
        for number, weight in zip(present, _weights(len(present)).tolist(), strict=True):
            stock = devices.stocks[number]
            if stock and (seen := self._seen(stock, in_cell)):
                weight_of[number] = weights.setdefault(seen, weight)
                cell_of[number] = stock.devices.cell
        visible = (weight_of != 0)[numbers].nonzero()[0]
        numbers = numbers[visible]
        return _Stocks(used[visible] // devices.stocks_of.shape[1], cell_of[numbers], weight_of[numbers])

    def map(self, rows: Array, judge: Callable[[Usage], int]) -> Array:
        """Return ``judge`` for each host. It may read which devices are free, but not on which cells."""
        stocks, keys = self.stocks(rows), np.zeros(len(rows), np.uint64)
        np.add.at(keys, stocks.host, stocks.weight)
        return _once_per_key(keys, lambda index: judge(self._arrays.usages[rows[index]]))


def _weights(count: int) -> Array:
    return np.frombuffer(Random(0).randbytes(8 * count), np.uint64)


def _grouped(keys: Array) -> tuple[Array, int]:
    """Number the distinct keys, and return each key's number and their count. `numpy.unique` is slower."""
    ordered = np.sort(keys)
    distinct = np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))
    return distinct.searchsorted(keys), len(distinct)


def _once_per_key(keys: Array, judge: Callable[[int], int]) -> Array:
    """Return ``judge(index)`` for every index, from one call for each distinct key."""
    group_of, count = _grouped(keys)
    examples = np.zeros(count, np.intp)
    examples[group_of] = np.arange(len(keys))
    return np.array([judge(index) for index in examples.tolist()], np.int16)[group_of]


class _GroupSearch:
    def __init__(self, arrays: FleetArrays, demand: GuestDemand, limit: int) -> None:
        self._arrays = arrays
        self._demand = demand
        self._limit = limit
        self._view = DeviceView(arrays, demand)
        guest = demand.guest
        self._networks = arrays.cells_of(demand.networks)
        #: For each kind of guest cell, the cells of each host that have room for it.
        self._allowed: list[Array] = []
        if guest.cells:
            self._allowed += list(arrays.cells.masks(cell_tests(arrays.cells, demand, guest.locality.l3)))
        tied = [request.guest_cell is not None for request in guest.functions]
        tied += [request.guest_cell is not None for request in guest.slices]
        self._has_ties = any(tied) or any(request.guest_cell is not None for request in guest.devices)
        self._by_socket = NumaPolicy.SOCKET in demand.slot_policies
        #: Whether the guest takes nothing from cells other than its own.
        self._stays_on_cells = (
            len(demand.local_devices) == len(demand.devices) and all(tied) and not self._by_socket
        )
        devices_alone = attrs.evolve(
            guest,
            cells=(),
            devices=tuple([attrs.evolve(request, guest_cell=None) for request in guest.devices]),
            functions=tuple([attrs.evolve(request, guest_cell=None) for request in guest.functions]),
            slices=untied(guest.slices),
        )
        self._solve_devices = partial(solve, demand=GuestDemand(devices_alone), limit=limit)

    def by_bounds(self, rows: Array) -> Array:
        """Decide the hosts on which the devices of one cell do as well as those of the whole host."""
        demand = self._demand
        if not demand.cell_kinds:
            return self._view.map(rows, self._solve_devices)
        # Every cell with room for a guest cell is part of some matching, since the host passed the screen.
        usable = reduce(or_, self._allowed)[rows]
        for declared in [cells[rows] for cells in self._networks]:
            usable &= np.where(declared, declared, ~declared)
        if not (demand.local_devices or self._has_ties):
            return np.where(usable, self._view.map(rows, self._solve_devices), UNKNOWN)
        alone = len(demand.guest.cells) == 1
        answers = np.full(len(rows), NO_FIT, np.int16)
        if alone or not self._has_ties:
            self._lower_to_best_cell(answers, rows, usable)
        undecided = answers != 0
        if alone and self._stays_on_cells:
            undecided &= self._arrays.devices.has_unknown_cell[rows]
        if len(left := undecided.nonzero()[0]):
            answers[left[self._view.map(rows[left], self._solve_devices) != answers[left]]] = UNKNOWN
        return answers

    def _lower_to_best_cell(self, answers: Array, rows: Array, usable: Array) -> None:
        """Lower each answer to the best that the devices on any one usable cell give."""
        stocks = self._view.stocks(rows, in_cell=True)
        host, cell, keys = stocks.where(stocks.on(usable)).by_cell()

        def solve_cell(index: int) -> int:
            usage = self._arrays.usages[rows[host[index]]]
            elsewhere = ~usage.inventory.devices.on_cell[cell[index]]
            return self._solve_devices(usage._replace(blocked=usage.blocked | elsewhere))

        np.minimum.at(answers, host, _once_per_key(keys, solve_cell))

    def by_whole_host(self, rows: Array) -> Array:
        """Solve one of the hosts that have the same cells, with the same devices, networks and room."""
        usages, demand = self._arrays.usages, self._demand
        masks = [cells[rows] for cells in self._allowed + self._networks]
        stocks = self._view.stocks(rows)
        if masks and self._stays_on_cells:
            usable = reduce(or_, masks[: len(self._allowed)])
            stocks = stocks.where(stocks.on(usable) | (stocks.cell == UNKNOWN_CELL))
        cells = stocks.by_cell()
        # The order of the cells matters only to tell their sockets.
        traits = [cells.cell if self._by_socket else cells.cell == UNKNOWN_CELL, *map(cells.on, masks)]
        group_of, count = _grouped(cells.weight)
        for trait in traits:
            group_of, count = _grouped(group_of * (MAX_CELLS + 1) + trait)
        keys = np.zeros(len(rows), np.uint64)
        np.add.at(keys, cells.host, _weights(count)[group_of])
        if masks:
            with_devices = np.zeros_like(masks[0])
            np.bitwise_or.at(with_devices, cells.host, _bits(cells.cell, with_devices))
            masks = [mask & ~with_devices for mask in masks]
        if len(masks) == 1 and not self._by_socket:  # the other cells offer only room, so they are all alike
            masks = [np.minimum(np.bitwise_count(masks[0]), len(demand.guest.cells))]
        if self._by_socket:
            numbers: dict[tuple[int, ...], int] = {}
            sockets = [usages[row].inventory.topology.socket_of for row in rows.tolist()]
            masks.append(np.array([numbers.setdefault(own, len(numbers)) for own in sockets]))
        for mask in masks:
            keys = _grouped(keys)[0] * len(rows) + _grouped(mask)[0]
        return _once_per_key(keys, lambda index: solve(usages[rows[index]], demand, self._limit))


def _bits(cells: Array, like: Array) -> Array:
    """Return each cell's bit, in the type of other bitmasks. An unknown cell has none."""
    bits = [1 << index for index in range(like.itemsize * 8)]
    return np.array([*bits, 0], like.dtype)[cells]
