"""The free devices of a fleet, in numpy arrays that are updated one host at a time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from numasched.hardware._arrays.cells import MAX_CELLS, Array, CellArrays, Resize
from numasched.hardware._resources import slices
from numasched.hardware._resources.devices import DeviceTable, union
from numasched.hardware._resources.functions import DeviceState, state_of
from numasched.hardware._resources.slices import SliceState
from numasched.hardware._usage import Usage
from numasched.model._internal import DeviceKind, DeviceRequest

#: The cell of a device whose host does not say where it is.
UNKNOWN_CELL = -1

#: How many devices of a set are free, or the state of one that guests share.
Free = int | DeviceState | SliceState

_MAX_CACHED_REQUESTS = 1024
_MAX_UNUSED_STOCKS = 4096


class Relations(NamedTuple):
    """What a device shares with others. Each thing is numbered from 0, so that equal hardware looks equal."""

    switch: int | None
    link_groups: tuple[int, ...]
    family: tuple[int | None, int | None]  # its parent, and itself if it is one


class DeviceSet(NamedTuple):
    """Devices of one host that no rule can tell apart. A device that guests share is a set of its own."""

    kind: DeviceKind | None  # None if reconfigurable or sliced
    virtual: bool
    cell: int
    in_host: Relations
    in_cell: Relations  # numbered among the devices of that cell alone


class Stock(NamedTuple):
    """What is left of a set of devices."""

    devices: DeviceSet
    free: Free


class FreeDevices(NamedTuple):
    on_host: Array
    on_cell: Array
    on_unknown_cell: Array  # for each host


class DeviceArrays:
    """The stocks of every host, and the free devices of each kind, which are counted when first asked for."""

    def __init__(self, usages: Sequence[Usage], cells: CellArrays) -> None:
        self._usages = usages
        self._cells = cells
        self._build()

    def _build(self) -> None:
        self._kinds: set[DeviceKind] = set()
        self._related: set[tuple[DeviceKind, DeviceKind]] = set()  # a PF's kind and its VFs'
        self._free: dict[DeviceKind, FreeDevices] = {}
        self._accepted: dict[Hashable, frozenset[DeviceKind]] = {}
        #: For each set of devices, the numbers of its stocks by what is free.
        self._numbers: dict[DeviceSet, dict[Free, int]] = {}
        self._sets: WeakKeyDictionary[DeviceTable, list[tuple[int, DeviceSet, dict[Free, int]]]]
        self._sets = WeakKeyDictionary()
        #: Every stock that a host has had, by its number. Number 0 stands for nothing free.
        self.stocks: list[Stock | None] = [None]
        rows = [self._stocks_on(usage) for usage in self._usages]
        width = max(map(len, rows), default=0)
        #: For each host, the numbers of its stocks in the order of their cells.
        self.stocks_of = np.array([row + [0] * (width - len(row)) for row in rows], np.int32)
        self.stocks_of.shape = len(rows), width
        self._max_stocks = 2 * len(self.stocks) + _MAX_UNUSED_STOCKS
        tables = [usage.inventory.devices for usage in self._usages]
        self.reconfigurable = np.array([bool(table.reconfigurable) for table in tables], np.bool_)
        self.has_unknown_cell = np.array([bool(table.on_unknown_cell) for table in tables], np.bool_)
        self.any_on_unknown_cell = bool(self.has_unknown_cell.any())

    def _stocks_on(self, usage: Usage) -> list[int]:
        table, row = usage.inventory.devices, []
        if (sets := self._sets.get(table)) is None:
            self._add_kinds(table)
            sets = [(own, found, self._numbers.setdefault(found, {})) for own, found in _sets_of(table)]
            self._sets[table] = sets
        for members, devices, numbers in sets:
            free: Free = (members & ~usage.blocked).bit_count()
            if free and devices.kind is None:
                free = (slices.state_of if members & table.sliced else state_of)(
                    usage, members.bit_length() - 1
                )
            if free and free not in numbers:
                numbers[free] = len(self.stocks)
                self.stocks.append(Stock(devices, free))
            row.append(numbers.get(free, 0))
        return row

    def _add_kinds(self, table: DeviceTable) -> None:
        if not self._kinds.issuperset(table.kinds):
            self._accepted.clear()
            self._kinds.update(table.kinds)
        for kind, members in table.kinds.items():
            children = union(table.children, members & table.parents)
            self._related.update((kind, other) for other, others in table.kinds.items() if others & children)

    def resize(self, hosts: Resize, cells: Resize) -> None:
        """Make room for a host, which `write` then fills in, or remove one."""
        self.stocks_of, self.reconfigurable = hosts(self.stocks_of), hosts(self.reconfigurable)
        self.has_unknown_cell = hosts(self.has_unknown_cell)
        self.any_on_unknown_cell = bool(self.has_unknown_cell.any())
        self._free = {
            kind: FreeDevices(hosts(free.on_host), cells(free.on_cell), hosts(free.on_unknown_cell))
            for kind, free in self._free.items()
        }

    def write(self, row: int, usage: Usage) -> None:
        """Write a host that is new, or whose devices are others now."""
        table = usage.inventory.devices
        self.reconfigurable[row] = bool(table.reconfigurable)
        self.has_unknown_cell[row] = bool(table.on_unknown_cell)
        self.any_on_unknown_cell = bool(self.has_unknown_cell.any())
        self.stocks_of[row] = 0
        for kind, free in self._free.items():
            self._write_free(free, row, table, table.kinds.get(kind, 0) & ~usage.blocked)
        self._write_stocks(row, usage)

    def update(self, row: int, before: Usage, after: Usage) -> None:
        table, changed = after.inventory.devices, before.blocked ^ after.blocked
        if table is not before.inventory.devices:
            self.write(row, after)
        elif changed or (table.reconfigurable and after.held != before.held) or after.slices != before.slices:
            for kind, members in table.kinds.items():
                if members & changed and (free := self._free.get(kind)):
                    self._write_free(free, row, table, members & ~after.blocked)
            self._write_stocks(row, after)

    def _write_free(self, free: FreeDevices, row: int, table: DeviceTable, devices: int) -> None:
        free.on_host[row] = devices.bit_count()
        free.on_unknown_cell[row] = (devices & table.on_unknown_cell).bit_count()
        for position, members in zip(self._cells.positions(row), table.on_cell, strict=False):
            free.on_cell[position] = (devices & members).bit_count()

    def _write_stocks(self, row: int, usage: Usage) -> None:
        numbers = self._stocks_on(usage)
        if (missing := len(numbers) - self.stocks_of.shape[1]) > 0:
            self.stocks_of = np.pad(self.stocks_of, ((0, 0), (0, missing)))
        self.stocks_of[row, : len(numbers)] = numbers
        if len(self.stocks) > self._max_stocks:  # forget those that no host has any more
            self._build()

    def kinds_for(self, request: DeviceRequest) -> frozenset[DeviceKind]:
        kinds = self._accepted.get(request.selectors)
        if kinds is None:
            if len(self._accepted) >= _MAX_CACHED_REQUESTS:
                self._accepted.clear()
            kinds = self._accepted[request.selectors] = frozenset(filter(request.accepts, self._kinds))
        return kinds

    def related(self, kinds: set[DeviceKind]) -> bool:
        """Return whether, on any host, a device of one of these kinds is the parent of another."""
        return any(parent in kinds and child in kinds for parent, child in self._related)

    def free_for(self, request: DeviceRequest) -> FreeDevices:
        parts = [self._free.get(kind) or self._count(kind) for kind in self.kinds_for(request)]
        if len(parts) == 1:
            return parts[0]
        total = self._zeros()
        for part in parts:
            for sums, counts in zip(total, part, strict=True):
                sums += counts
        return total

    def _zeros(self) -> FreeDevices:
        hosts, cells = len(self._usages), len(self._cells)
        return FreeDevices(np.zeros(hosts, np.int16), np.zeros(cells, np.int16), np.zeros(hosts, np.int16))

    def _count(self, kind: DeviceKind) -> FreeDevices:
        own = [(s.free, s.devices.cell) if s and s.devices.kind == kind else (0, 0) for s in self.stocks]
        free_of, cell_of = np.array(own, np.int16).T
        rows, columns = (free_of > 0).take(self.stocks_of).nonzero()
        numbers = self.stocks_of[rows, columns]
        counts, cells = free_of[numbers], cell_of[numbers]
        free, unknown = self._zeros(), cells == UNKNOWN_CELL
        known = ~unknown & (self._cells.cell_count[rows] <= MAX_CELLS)
        np.add.at(free.on_host, rows, counts)
        np.add.at(free.on_unknown_cell, rows[unknown], counts[unknown])
        np.add.at(free.on_cell, self._cells.positions_of(rows[known], cells[known]), counts[known])
        self._free[kind] = free
        return free


def _sets_of(table: DeviceTable) -> list[tuple[int, DeviceSet]]:
    """Divide a host's devices into sets, in the order of their cells. Each comes with its members' bits."""
    kind_of = {members: kind for kind, members in table.kinds.items()}
    sets: dict[tuple[int, bool, int, int, tuple[int, ...], str | None, str | None, int], int] = {}
    for index, device in enumerate(table.devices):
        bit, cell = 1 << index, table.cell_of[index]
        key = (
            UNKNOWN_CELL if cell is None else cell,
            bool(table.virtual & bit),
            next((members for members in kind_of if members & bit), 0),
            table.switch_of[index],
            tuple([number for number, group in enumerate(table.link_groups) if group & bit]),
            device.parent,
            device.address if table.parents & bit else None,
            ~table.whole & bit,
        )
        sets[key] = sets.get(key, 0) | bit
    labels: dict[Hashable, dict[Hashable, int]] = {}

    def label(scope: Hashable, thing: Hashable) -> int:
        known = labels.setdefault(scope, {})
        return known.setdefault(thing, len(known))

    found = []
    for key in sorted(sets, key=lambda key: key[0]):
        cell, virtual, kind, switch, links, parent, own, _ = key
        in_host, in_cell = [
            Relations(
                label((scope, "switch"), switch) if switch else None,
                tuple([label((scope, "link"), group) for group in links]),
                (
                    None if parent is None else label((scope, "PF"), parent),
                    None if own is None else label((scope, "PF"), own),
                ),
            )
            for scope in (None, cell)
        ]
        found.append((sets[key], DeviceSet(kind_of.get(kind), virtual, cell, in_host, in_cell)))
    return found
