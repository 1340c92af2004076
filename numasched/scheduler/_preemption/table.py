"""Arrays of what preemption could free on every host, by priority.

They are made for the first request that must preempt. Each later one rewrites the rows that have changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from numasched._collector import collector_paused
from numasched.fleet import Columns
from numasched.fleet._internal import hardware_of, names_of
from numasched.hardware._internal import Array, FleetArrays, GuestDemand, Usage
from numasched.model import Host
from numasched.scheduler._preemption.measures import UNLIMITED, Measure, MeasuredNeed, needs_of
from numasched.scheduler._preemption.shortage import NeedGaps, Shortage
from numasched.scheduler._preemption.victims import NEVER, NO_LEVEL, cost, victims_on

# A host has slots for a multiple of this many victims, so that most hosts' arrays can be stacked.
_SLOTS = 8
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


class HostVictims:
    """One host's ``victims``, lowest priority first, and their ``priorities`` by slot."""

    __slots__ = ("_amounts", "_usage", "priorities", "shape", "victims")

    def __init__(self, host: Host, usage: Usage) -> None:
        self.victims = victims = victims_on(host)
        spare = -len(victims) % _SLOTS if victims else _SLOTS
        self.priorities = [victim.priority for victim in victims] + [NEVER] * spare
        self.shape = len(usage.cells), len(self.priorities)
        self._usage = usage
        self._amounts: dict[Measure, Array] = {}

    def amounts(self, measure: Measure) -> Array:
        """Return a line for each cell, or one for the host: its room, then what each slot would free."""
        known = self._amounts.get(measure)
        if known is None:
            if len(self._amounts) >= _MAX_KEPT:
                self._amounts.clear()
            known = self._amounts[measure] = self._read(measure)
        return known

    def _read(self, measure: Measure) -> Array:
        held = [allocation for victim in self.victims for allocation in victim.held]
        cells, slots = self.shape
        # What a claim on changed hardware frees is not a simple sum.
        if measure.has_room and any(allocation.former_hardware for allocation in held):
            return np.full((cells if measure.per_cell else 1, 1 + slots), UNLIMITED)
        reading = measure.read(self._usage, held, measure.subject)
        if len(held) > len(self.victims):
            slot_of = [slot for slot, victim in enumerate(self.victims) for _ in victim.held]
            reading = [(room, np.bincount(slot_of, own).tolist()) for room, own in reading]
        spare = [0] * (slots - len(self.victims))
        return np.array([[room, *own, *spare] for room, own in reading], np.int64).reshape(-1, 1 + slots)


class CostBounds:
    """For one kind of guest, the least `cost` at which each host could have room."""

    def __init__(self, demand: GuestDemand, hosts: int) -> None:
        self.seen = _UNSEEN
        self.needs = needs_of(demand)
        #: From adding up the victims.
        self.counted = np.zeros(hosts, np.int64)
        #: The same, raised where a search has shown that this is not enough.
        self.searched = np.zeros(hosts, np.int64)


class VictimTable:
    """A `HostVictims` for each host, and the ``lowest`` and ``highest`` priority among its victims."""

    def __init__(self, arrays: FleetArrays) -> None:
        self._arrays = arrays
        self._seen = _UNSEEN
        self._names: tuple[str, ...] = ()
        self.rows: list[HostVictims] = []
        self.lowest, self.highest = np.zeros((2, 0), np.int64)
        self._bounds: dict[GuestDemand, CostBounds] = {}

    def follow(self, columns: Columns) -> None:
        if names_of(columns) is not self._names:
            self._renumber(columns)
        with collector_paused():
            for at in self._arrays.changed_since(self._seen).tolist():
                self.rows[at] = row = HostVictims(columns.hosts[at], self._arrays.usages[at])
                self.lowest[at] = row.priorities[0]
                self.highest[at] = row.victims[-1].priority if row.victims else NO_LEVEL
        self._seen = self._arrays.changes

    def _renumber(self, columns: Columns) -> None:
        """Move the rows after hosts have come or gone. A new host counts as changed, so any row will do."""
        names = names_of(columns)
        if self._names:
            position = {name: at for at, name in enumerate(self._names)}
            old = [position.get(name, 0) for name in names]
            self.rows, self.lowest, self.highest = (
                [self.rows[at] for at in old],
                self.lowest[old],
                self.highest[old],
            )
            for bounds in self._bounds.values():
                bounds.counted, bounds.searched = bounds.counted[old], bounds.searched[old]
        elif names:
            self.rows, self._bounds = [HostVictims(columns.hosts[0], self._arrays.usages[0])] * len(names), {}
            self.lowest, self.highest = np.zeros((2, len(names)), np.int64)
        self._names = names

    def bounds(self, demand: GuestDemand) -> CostBounds:
        bounds = self._bounds.pop(demand, None) or CostBounds(demand, len(self.rows))
        if len(self._bounds) >= _MAX_KEPT:
            del self._bounds[next(iter(self._bounds))]
        self._bounds[demand] = bounds
        for rows, shortage in self.shortages(bounds.needs, self._arrays.changed_since(bounds.seen)):
            levels = shortage.levels()
            bounds.counted[rows] = bounds.searched[rows] = cost(levels, shortage.counts(levels))
        bounds.seen = self._seen
        return bounds

    def shortages(
        self, needs: Sequence[MeasuredNeed], positions: Array
    ) -> Iterator[tuple[list[int], Shortage]]:
        """Divide these hosts into those of one shape, and yield what each part lacks."""
        by_shape: dict[tuple[int, int], list[int]] = {}
        for at in positions.tolist():
            by_shape.setdefault(self.rows[at].shape, []).append(at)
        for part in by_shape.values():
            rows, gaps = [self.rows[at] for at in part], []
            for places, wanted in needs:
                with collector_paused():
                    found = np.array([[row.amounts(measure) for row in rows] for measure, _ in wanted])
                amounts = np.array([amount for _, amount in wanted])[:, None, None]
                gaps.append(
                    NeedGaps(places, wanted[0][0].per_cell, amounts, amounts - found[..., 0], found[..., 1:])
                )
            yield part, Shortage(np.array([row.priorities for row in rows]), gaps)
