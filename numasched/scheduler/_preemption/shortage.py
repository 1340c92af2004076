"""Lower bounds on the victims that close a guest's gaps, for many hosts at once."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numasched.hardware._internal import Array, Mask
from numasched.scheduler._preemption.victims import NEVER, NO_LEVEL

# Sets of up to this many victims are tried one by one, if a host has no more such sets than the second limit.
_MAX_SET_SIZE, _MAX_SETS = 3, 300
_ROWS_AT_ONCE = 256


class Gaps(NamedTuple):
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
    gaps: Sequence[Gaps]

    def levels(self) -> Array:
        """Return the lowest priority at which each host has enough victims."""
        hosts, slots = self.priorities.shape
        levels = np.empty((hosts, slots + 2), np.int64)
        levels[:, 0], levels[:, 1:-1], levels[:, -1] = NO_LEVEL, self.priorities, NEVER
        found: Array = levels[np.arange(hosts), self._taken(None)]
        return found

    def counts(self, levels: Array) -> Array:
        """Return how many victims each host needs at least, if none may be above its level."""
        allowed = self.priorities <= np.minimum(levels, NEVER - 1)[:, None]
        counts, choices = self._taken(allowed[:, None, :]), allowed.sum(1)
        # Each gap may have its own largest victims, while one set must close them all.
        for size in range(1, _MAX_SET_SIZE + 1):
            rows = ((counts == size) & (choices > size) & (choices <= _most_choices(size))).nonzero()[0]
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                slots = int(choices[some].max())
                counts[some] += ~self._any_set_suffices(some, _sets(slots, size), allowed[some, :slots])
        return counts

    def most_guests(self, priority: int) -> Array:
        """Return the most guests that each host could take, once every victim below this priority is gone."""
        allowed = (self.priorities < priority)[:, None, :]
        most = np.full(len(self.priorities), NEVER)
        for places, _, amounts, missing, freed in self.gaps:
            spare = (freed * allowed).sum(-1) - missing
            most = np.minimum(most, (spare // np.maximum(amounts, 1) + 1).clip(min=0).min(0).sum(1) // places)
        return most

    def _taken(self, allowed: Array | None) -> Array:
        """Count the victims to take: lowest first or, of the ``allowed`` ones, largest first."""
        most = np.zeros(len(self.priorities), np.int64)
        for places, _, _, missing, freed in self.gaps:
            if places > missing.shape[2]:  # the hosts have too few cells
                return np.full_like(most, self.priorities.shape[1] + 1)
            if allowed is not None:
                freed = np.sort(freed * allowed)[..., ::-1]
            by_place = ((freed.cumsum(-1) < missing[..., None]).sum(-1) + (missing > 0)).max(0)
            most = np.maximum(most, np.sort(by_place)[:, places - 1])
        return most

    def _any_set_suffices(self, rows: Array, sets: Array, allowed: Mask) -> Mask:
        suffices = np.ones((len(rows), sets.shape[1]), np.bool_)
        usable, wanted = [], 0
        for places, per_cell, _, missing, freed in self.gaps:
            missing, freed = missing[:, rows], freed[:, rows, :, : len(sets)] * allowed[:, None, :]
            sums = (freed.reshape(-1, len(sets)) @ sets).reshape((*missing.shape, -1))
            closed = (sums >= missing[..., None]).all(0)  # by host, place and set
            suffices &= closed.sum(1) >= places
            if per_cell:
                usable.append(closed)
                wanted += places
        if len(usable) > 1:  # unlike guest cells cannot have the same host cell
            suffices &= np.logical_or.reduce(usable).sum(1) >= wanted
        return np.asarray(suffices.any(1))


@functools.cache
def _most_choices(size: int) -> int:
    return next(slots for slots in itertools.count(size) if math.comb(slots + 1, size) > _MAX_SETS)


@functools.cache
def _sets(slots: int, size: int) -> Array:
    """Return a matrix with a column for each set of this size, and a one for each slot in it."""
    members = np.array(list(itertools.combinations(range(slots), size)))
    matrix: Array = np.eye(slots)[members].sum(1).T
    return matrix
