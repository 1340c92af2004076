"""Arrays of what preemption could free on every host, by priority.

They are made for the first request that must preempt. Each later one rewrites the rows that have changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from numasched._collector import collector_paused
from numasched.fleet import Columns
from numasched.fleet._internal import hardware_of, names_of
from numasched.hardware._internal import Array, FleetArrays, GuestDemand, Usage
from numasched.model._internal import MAX_AMOUNT
from numasched.scheduler._preemption.measures import UNLIMITED, Measure, Need, Reading, needs_of
from numasched.scheduler._preemption.victims import NEVER, NO_LEVEL, Victim, cost, victims_on

# A host's further victims share its last slot, and the cells of a wider host are taken to have room.
_MAX_SLOTS, _MAX_CELLS = 128, 8
_MAX_KEPT = 64  # measures, and kinds of guest
_UNSEEN = -1

_tables: WeakKeyDictionary[Columns, VictimTable] = WeakKeyDictionary()


def table_of(columns: Columns) -> VictimTable:
    """Return the fleet's table, up to date. It is good until the view changes."""
    table = _tables.get(columns)
    if table is None:
        table = _tables[columns] = VictimTable(hardware_of(columns))
    table.follow(columns)
    return table


class _Amounts:
    """One measure of all hosts: ``room`` by host and cell, and ``freed`` by host, cell and victim."""

    def __init__(self, hosts: int, cells: int, slots: int) -> None:
        self.seen = _UNSEEN
        self.room = np.zeros((hosts, cells), np.int64)
        self.freed = np.zeros((hosts, cells, slots), np.int32)


class Bounds:
    """For one kind of guest, the least `cost` at which each host could have room."""

    def __init__(self, demand: GuestDemand, hosts: int) -> None:
        self.seen = _UNSEEN
        self.needs = needs_of(demand)
        #: From adding up the victims.
        self.counted = np.zeros(hosts, np.int64)
        #: The same, raised where a search has shown that this is not enough.
        self.searched = np.zeros(hosts, np.int64)


class VictimTable:
    """Each host's ``victims``, lowest priority first, and their ``priorities`` by host and slot."""

    def __init__(self, arrays: FleetArrays) -> None:
        self._arrays = arrays
        self._seen = _UNSEEN
        self._names: tuple[str, ...] = ()
        self._cells = 1
        self.victims: list[list[Victim]] = []
        self.priorities = np.full((0, 4), NEVER, np.int64)
        self._amounts: dict[Measure, _Amounts] = {}
        self._bounds: dict[GuestDemand, Bounds] = {}

    def follow(self, columns: Columns) -> None:
        if names_of(columns) is not self._names:
            self._renumber(names_of(columns))
        rows = self._arrays.changed_since(self._seen).tolist()
        with collector_paused():
            for row in rows:
                self.victims[row] = victims_on(columns.hosts[row])
        if rows:
            slots = min(max([len(self.victims[row]) for row in rows]), _MAX_SLOTS)
            cells = min(max([len(self._arrays.usages[row].cells) for row in rows]), _MAX_CELLS)
            self._widen(slots, cells)
        for row in rows:
            levels = [victim.priority for victim in self.victims[row][:_MAX_SLOTS]]
            self.priorities[row] = levels + [NEVER] * (self.priorities.shape[1] - len(levels))
        self._seen = self._arrays.changes

    def _renumber(self, names: tuple[str, ...]) -> None:
        """Move the rows after hosts have come or gone. A new host counts as changed, so any row will do."""
        if not self._names:
            self.victims = [[] for _ in names]
            self.priorities = np.full((len(names), self.priorities.shape[1]), NEVER, np.int64)
            self._amounts, self._bounds = {}, {}
        else:
            row_of = {name: row for row, name in enumerate(self._names)}
            rows = [row_of.get(name, 0) for name in names]
            self.victims, self.priorities = [self.victims[row] for row in rows], self.priorities[rows]
            for amounts in self._amounts.values():
                amounts.room, amounts.freed = amounts.room[rows], amounts.freed[rows]
            for bounds in self._bounds.values():
                bounds.counted, bounds.searched = bounds.counted[rows], bounds.searched[rows]
        self._names = names

    def _widen(self, slots: int, cells: int) -> None:
        if cells > self._cells:
            self._cells, self._amounts = cells, {}
        if (more := slots - self.priorities.shape[1]) > 0:
            more += -more % 4
            self.priorities = np.pad(self.priorities, ((0, 0), (0, more)), constant_values=NEVER)
            for amounts in self._amounts.values():
                amounts.freed = np.pad(amounts.freed, ((0, 0), (0, 0), (0, more)))

    def amounts(self, measure: Measure) -> _Amounts:
        cells, slots = self._cells if measure.per_cell else 1, self.priorities.shape[1]
        amounts = self._amounts.pop(measure, None) or _Amounts(len(self._names), cells, slots)
        if len(self._amounts) >= _MAX_KEPT:
            del self._amounts[next(iter(self._amounts))]
        self._amounts[measure] = amounts
        if amounts.seen != self._seen:
            rows, usages = self._arrays.changed_since(amounts.seen), self._arrays.usages
            rooms: list[int] = []
            freed: list[int] = []
            for row in rows.tolist():
                for room, own in _reading(measure, usages[row], self.victims[row], cells, slots):
                    rooms.append(room)
                    freed += own
                    freed += [0] * (slots - len(own))
            amounts.room[rows] = np.array(rooms, np.int64).reshape(-1, cells)
            # No gap is larger than this, and a victim that closes any gap need not be told from a larger one.
            amounts.freed[rows] = np.array(freed, np.int64).clip(max=MAX_AMOUNT).reshape(-1, cells, slots)
            amounts.seen = self._seen
        return amounts

    def bounds(self, demand: GuestDemand) -> Bounds:
        bounds = self._bounds.pop(demand, None) or Bounds(demand, len(self._names))
        if len(self._bounds) >= _MAX_KEPT:
            del self._bounds[next(iter(self._bounds))]
        self._bounds[demand] = bounds
        if len(rows := self._arrays.changed_since(bounds.seen)):
            levels = self._levels(bounds.needs, rows)
            counts = self.counts(bounds.needs, rows, levels)
            bounds.counted[rows] = bounds.searched[rows] = cost(levels, counts)  # type: ignore[arg-type]
        bounds.seen = self._seen
        return bounds

    def _levels(self, needs: Sequence[Need], rows: Array) -> Array:
        """Return the lowest priority at which each of these hosts has enough victims."""
        levels = np.empty((len(rows), self.priorities.shape[1] + 2), np.int64)
        levels[:, 0], levels[:, 1:-1], levels[:, -1] = NO_LEVEL, self.priorities[rows], NEVER
        found: Array = levels[np.arange(len(rows)), self._taken(needs, rows, None)]
        return found

    def counts(self, needs: Sequence[Need], rows: Array, levels: Array) -> Array:
        """Return how many victims each host needs at least, if none may be above its level."""
        return self._taken(needs, rows, (self.priorities[rows] <= levels[:, None])[:, None, :])

    def _taken(self, needs: Sequence[Need], rows: Array, allowed: Array | None) -> Array:
        """Count the victims to take: lowest first or, of the ``allowed`` ones, largest first."""
        most = np.zeros(len(rows), np.int64)
        for places, wanted in needs:
            taken = []
            for measure, amount in wanted:
                amounts = self.amounts(measure)
                gaps, freed = amount - amounts.room[rows], amounts.freed[rows]
                if allowed is not None:
                    freed = np.sort(freed * allowed)[..., ::-1]
                taken.append((freed.cumsum(-1, np.int64) < gaps[..., None]).sum(-1) + (gaps > 0))
            by_cell = np.maximum.reduce(taken)
            if places <= by_cell.shape[1]:
                most = np.maximum(most, np.sort(by_cell)[:, places - 1])
        return most


def _reading(measure: Measure, usage: Usage, victims: Sequence[Victim], cells: int, slots: int) -> Reading:
    """Read one host, with an entry for each cell of the arrays and at most one amount for each slot."""
    held = [allocation for victim in victims for allocation in victim.held]
    # What a claim on changed hardware frees is not a simple sum.
    if any(one.former_hardware for one in held) or (measure.per_cell and len(usage.cells) > cells):
        return [(UNLIMITED, [])] * cells
    reading = measure.read(usage, held, measure.subject)
    if len(held) > min(len(victims), slots):
        slot_of = [min(slot, slots - 1) for slot, victim in enumerate(victims) for _ in victim.held]
        reading = [(room, np.bincount(slot_of, own).astype(np.int64).tolist()) for room, own in reading]
    return reading + [(-UNLIMITED, [])] * (cells - len(reading))
