"""The victims that could make room in a shared provider, on whichever hosts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, compress
from operator import attrgetter

import numpy as np

from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import Pool, sources_of
from numasched.scheduler._preemption.measures import shared_measure
from numasched.scheduler._preemption.table import VictimTable
from numasched.scheduler._preemption.victims import NEVER, Victim


class ShortPool:
    """One class of a shared provider that has too little left, and the victims that hold it."""

    def __init__(self, table: VictimTable, pool: Pool, gap: int) -> None:
        self.pool, self.gap = pool, gap
        measure = shared_measure(pool.place, pool.kind)
        rows = [row for row in table.rows if row.victims]
        by_host = [row.amounts(measure)[0, 1 : 1 + len(row.victims)] for row in rows]
        freed = np.concatenate([np.zeros(0, np.int64), *by_host])
        self._victims = list(compress(chain.from_iterable([row.victims for row in rows]), freed.tolist()))
        self._amounts = freed[freed > 0]
        self._priorities = np.fromiter(map(attrgetter("priority"), self._victims), np.int64)
        levels, inverse = np.unique(self._priorities, return_inverse=True)
        enough = np.bincount(inverse, self._amounts, len(levels)).cumsum() >= gap
        self.levels = levels
        #: The lowest priority at which the victims close the gap.
        self.level = int(levels[enough].min(initial=NEVER))
        self._order = np.argsort(-self._amounts, kind="stable")

    def count(self, level: int) -> int:
        amounts = self._amounts[self._order[self._priorities[self._order] <= level]]
        return int((amounts.cumsum() < self.gap).sum()) + 1

    def largest(self, level: int) -> Iterator[Victim]:
        for at in self._order[self._priorities[self._order] <= level]:
            yield self._victims[at]


def suppliers(host: HostState, resource: str) -> tuple[tuple[str, ...], bool]:
    """Return the host's shared providers of a class, and whether it has any other."""
    shared, own = sources_of(usage_in(host).inventory, resource)
    return shared, own > 0
