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

from numasched.hardware._arrays.cells import MAX_CELLS, Array
from numasched.hardware._arrays.devices import UNKNOWN_CELL, Stock
from numasched.hardware._arrays.fleet import UNKNOWN, FleetArrays
from numasched.hardware._arrays.screen import MAX_KINDS, cell_tests
from numasched.hardware._demand import GuestDemand
from numasched.hardware._solver.fit import changes_to_fit
from numasched.hardware._solver.problem import BudgetSpent
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._internal import DeviceKind

#: The answer for a host that does not fit. It is larger than any number of functions to program.
NO_FIT = 30_000

#: Fewer hosts than this are solved sooner one by one.
MIN_HOSTS = 8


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
    if (demand.devices or demand.functions) and len(demand.cell_kinds) <= MAX_KINDS:
        answers = search.by_bounds(rows)
    if len(left := (answers == UNKNOWN).nonzero()[0]):
        answers[left] = search.by_whole_host(rows[left])
    return answers


class _Stocks(NamedTuple):
    """The stocks that a guest sees on some hosts, in the order of hosts and then of cells."""

    host: Array  # an index into those hosts
    cell: Array
    weight: Array


class DeviceView:
    """What one guest sees of a fleet's devices.

    Each distinct stock gets a random 64-bit weight, and the key of a host or cell is the sum of its weights.
    So the order of devices does not matter, and two different keys are equal with a chance of about 2 ** -64.
    """

    def __init__(self, arrays: FleetArrays, demand: GuestDemand) -> None:
        self._arrays = arrays
        self._rules = demand.guest.locality
        self._functions = Counter([name for request in demand.functions for name in request.functions])
        #: For each kind of device, the demands that accept it and how many devices they need.
        self._users: dict[DeviceKind | None, tuple[int, int]] = {}
        kinds: set[DeviceKind] = set()
        for number, wanted in enumerate(demand.devices):
            for kind in arrays.devices.kinds_for(wanted.request):
                users, amount = self._users.get(kind, (0, 0))
                self._users[kind] = users | 1 << number, amount + wanted.amount
                kinds.add(kind)
        self._families = self._rules.distinct_pfs or bool(demand.functions) or arrays.devices.related(kinds)

    def _seen(self, stock: Stock, in_cell: bool, with_cell: bool) -> Hashable:
        devices, free = stock
        if not isinstance(free, int):
            amount = free.seen_by(self._functions) if self._functions else None
        elif users := self._users.get(devices.kind):
            amount = users[0], min(free, users[1])
        else:
            amount = None
        relations = devices.in_cell if in_cell else devices.in_host
        return amount and (
            amount,
            with_cell and devices.cell,
            self._rules.pcie and relations.switch,
            self._rules.links and relations.link_groups,
            self._families and (devices.virtual, relations.family),
        )

    def stocks(self, rows: Array, in_cell: bool = False, with_cell: bool = False) -> _Stocks:
        """Return the stocks on these hosts. ``with_cell`` tells equal stocks on different cells apart."""
        devices = self._arrays.devices
        numbers = devices.stocks_of.take(rows, 0).ravel()
        used = (numbers != 0).nonzero()[0]
        numbers = numbers[used].astype(np.intp)
        weight_of, cell_of = np.zeros(len(devices.stocks), np.uint64), np.zeros(len(devices.stocks), np.intp)
        weights: dict[Hashable, int] = {}
        random = Random(0)
        for number in np.bincount(numbers).nonzero()[0].tolist():
            stock = devices.stocks[number]
            if stock and (seen := self._seen(stock, in_cell, with_cell)):
                weight_of[number] = weights.setdefault(seen, random.getrandbits(64))
                cell_of[number] = stock.devices.cell
        visible = (weight_of != 0)[numbers].nonzero()[0]
        numbers = numbers[visible]
        return _Stocks(used[visible] // devices.stocks_of.shape[1], cell_of[numbers], weight_of[numbers])

    def map(self, rows: Array, judge: Callable[[Usage], int]) -> Array:
        """Return ``judge`` for each host. It may read which devices are free, but not on which cells."""
        stocks, keys = self.stocks(rows), np.zeros(len(rows), np.uint64)
        np.add.at(keys, stocks.host, stocks.weight)
        return _once_per_key(keys, lambda index: judge(self._arrays.usages[rows[index]]))


def _once_per_key(keys: Array, judge: Callable[[int], int]) -> Array:
    """Return ``judge(index)`` for every index, from one call for each distinct key."""
    ordered = np.sort(keys)
    distinct = np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))
    group_of, examples = distinct.searchsorted(keys), np.zeros(len(distinct), np.intp)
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
        host, cell, weight = self._view.stocks(rows, in_cell=True)
        kept = (usable[host] & _bits(cell, usable)).nonzero()[0]
        if not len(kept):
            return
        host, cell = host[kept], cell[kept]
        firsts = np.diff(host * MAX_CELLS + cell, prepend=-1).astype(np.bool_).nonzero()[0]
        host, cell = host[firsts], cell[firsts]

        def solve_cell(index: int) -> int:
            usage = self._arrays.usages[rows[host[index]]]
            elsewhere = ~usage.inventory.devices.on_cell[cell[index]]
            return self._solve_devices(usage._replace(blocked=usage.blocked | elsewhere))

        np.minimum.at(answers, host, _once_per_key(np.add.reduceat(weight[kept], firsts), solve_cell))

    def by_whole_host(self, rows: Array) -> Array:
        """Solve one of the hosts that have the same devices, networks and room on the same cells."""
        usages, demand = self._arrays.usages, self._demand
        host, cell, weight = self._view.stocks(rows, with_cell=True)
        allowed = [cells[rows] for cells in self._allowed]
        networks = [cells[rows] for cells in self._networks]
        if allowed and self._stays_on_cells:
            usable = reduce(or_, allowed)
            kept = (usable[host] & _bits(cell, usable) != 0) | (cell == UNKNOWN_CELL)
            host, cell, weight = host[kept], cell[kept], weight[kept]
        devices = np.zeros(len(rows), np.uint64)
        np.add.at(devices, host, weight)
        if len(allowed) == 1 and not self._by_socket:
            # Of the cells that offer nothing but room, only the number matters.
            useful = reduce(or_, networks, np.zeros_like(allowed[0]))
            np.bitwise_or.at(useful, host, _bits(cell, useful))
            others = np.minimum(np.bitwise_count(allowed[0] & ~useful), len(demand.guest.cells))
            allowed = [allowed[0] & useful, others]
        parts = [part.tolist() for part in (devices, *allowed, *networks)]
        if self._by_socket:
            parts.append([usages[row].inventory.topology.socket_of for row in rows.tolist()])
        keys = list(zip(*parts, strict=True))
        examples = dict(zip(keys, rows.tolist(), strict=True))
        answers = {key: solve(usages[row], demand, self._limit) for key, row in examples.items()}
        return np.array([answers[key] for key in keys], np.int16)


def _bits(cells: Array, like: Array) -> Array:
    """Return each cell's bit, in the type of other bitmasks. An unknown cell has none."""
    bits = [1 << index for index in range(like.itemsize * 8)]
    return np.array([*bits, 0], like.dtype)[cells]
