"""Lower bounds on the victims that close a guest's gaps, for many hosts at once."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from numasched.hardware._internal import Array, Mask
from numasched.scheduler._preemption.victims import NEVER, NO_LEVEL

# Sets of up to this many victims are tried one by one, if a host has no more such sets than the second limit.
_MAX_SET_SIZE, _MAX_SETS = 3, 300
_ROWS_AT_ONCE = 256


class NeedGaps(NamedTuple):
    """One need of a guest: this many ``places``, which are cells or the host, must have all its amounts."""

    places: int
    per_cell: bool
    amounts: Array
    #: By amount, host and place.
    missing: Array
    #: By amount, host, place and victim.
    freed: Array


class Shortage(NamedTuple):
    #: By host and victim, lowest first.
    priorities: Array
    gaps: Sequence[NeedGaps]

    def levels(self) -> Array:
        """Return the lowest priority at which each host has enough victims."""
        hosts, slots = self.priorities.shape
        levels = np.empty((hosts, slots + 2), np.int64)
        levels[:, 0], levels[:, 1:-1], levels[:, -1] = NO_LEVEL, self.priorities, NEVER
        rows, lowest_first = np.arange(hosts), np.triu(np.ones((slots, slots + 1)), 1)
        too_few = ~self._suffice(rows, lowest_first, self.priorities < NEVER)
        found: Array = levels[rows, too_few.sum(1)]
        return found

    def counts(self, levels: Array) -> Array:
        """Return how many victims each host needs at least, if none may be above its level."""
        allowed = self.priorities <= np.minimum(levels, NEVER - 1)[:, None]
        counts, choices = self._largest_first(allowed[:, None, :]), allowed.sum(1)
        # Each gap may have its own largest victims, while one set must close them all.
        for size in range(1, _MAX_SET_SIZE + 1):
            rows = ((counts == size) & (choices > size) & (choices <= _most_choices(size))).nonzero()[0]
            if len(rows):
                slots = int(choices[rows].max())
                counts[rows] += ~self._suffice(rows, _sets(slots, size), allowed[rows, :slots]).any(1)
        return counts

    def most_guests(self, priority: int) -> Array:
        """Return the most guests that each host could take, once every victim below this priority is gone."""
        allowed = (self.priorities < priority)[:, None, :]
        most = np.full(len(self.priorities), NEVER)
        for places, _, amounts, missing, freed in filter(attrgetter("places"), self.gaps):
            spare = (freed * allowed).sum(-1) - missing
            most = np.minimum(most, (spare // np.maximum(amounts, 1) + 1).clip(min=0).min(0).sum(1) // places)
        return most

    def _largest_first(self, allowed: Array) -> Array:
        """Count the victims that the hardest gap needs by itself."""
        most = np.zeros(len(self.priorities), np.int64)
        for places, _, _, missing, freed in self.gaps:
            if 0 < places <= missing.shape[2]:
                sums = np.sort(freed * allowed)[..., ::-1].cumsum(-1)
                by_place = ((sums < missing[..., None]).sum(-1) + (missing > 0)).max(0)
                most = np.maximum(most, np.sort(by_place)[:, places - 1])
        return most

    def _suffice(self, rows: Array, sets: Array, allowed: Mask) -> Mask:
        """Tell, for each of these hosts and each set of its slots, whether that closes all gaps."""
        if len(rows) > _ROWS_AT_ONCE:
            parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE)]
            return np.concatenate([self._suffice(rows[part], sets, allowed[part]) for part in parts])
        suffices = np.ones((len(rows), sets.shape[1]), np.bool_)
        usable, cells = np.zeros((1, 1, 1), np.bool_), 0
        for places, per_cell, amounts, missing, freed in self.gaps:
            missing, freed = missing[:, rows], freed[:, rows, :, : len(sets)] * allowed[:, None, :]
            sums = (freed.reshape(-1, len(sets)) @ sets).reshape((*missing.shape, sets.shape[1]))
            spare = sums - missing[..., None]  # by amount, host, place and set
            if not places:  # these come last, once the usable cells are known
                best = np.sort((spare[0] + amounts.item()) * usable, 1)[:, -cells:]
                suffices &= best.sum(1) >= amounts.item()
                continue
            closed = (spare >= 0).all(0)
            suffices &= closed.sum(1) >= places
            if per_cell:  # unlike guest cells cannot have the same host cell
                usable, cells = usable | closed, cells + places
                suffices &= usable.sum(1) >= cells
        return suffices


@functools.cache
def _most_choices(size: int) -> int:
    return next(slots for slots in itertools.count(size) if math.comb(slots + 1, size) > _MAX_SETS)


@functools.cache
def _sets(slots: int, size: int) -> Array:
    """Return a matrix with a column for each set of this size, and a one for each slot in it."""
    members = np.array(list(itertools.combinations(range(slots), size)))
    matrix: Array = np.eye(slots)[members].sum(1).T
    return matrix
