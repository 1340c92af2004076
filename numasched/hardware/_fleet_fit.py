"""Exactly which hosts of a fleet have the cells and devices for one guest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from numasched.errors import LOG
from numasched.hardware import _codes as codes
from numasched.hardware._cell_arrays import Array, Mask
from numasched.hardware._demand import Needs
from numasched.hardware._diagnose import far_device, far_network, lacking_cell, lacking_device, why_not
from numasched.hardware._fit import changes_to_fit
from numasched.hardware._fleet_arrays import FleetArrays
from numasched.hardware._problem import BudgetSpent
from numasched.hardware._screen import both, screen
from numasched.hardware._usage import Usage
from numasched.model import Reason

_NO_FIT = -1


class Hurdle(NamedTuple):
    """One step of the fit: who passes, and the reason of a host that falls here and at no earlier step.

    ``found`` is, for each host, how near it came to ``needed``.
    """

    code: str
    passes: Mask
    reason: Callable[[Usage], Reason | None]
    needed: int | None = None
    found: Array | None = None


class FleetFit:
    """The arrays settle most hosts. The others are solved one by one, and remembered until they change."""

    def __init__(self, needs: Needs, search_limit: int) -> None:
        self.needs = needs
        self._limit = search_limit
        self._arrays: FleetArrays | None = None
        self._solved_at = np.zeros(0, np.int64)
        self._changes = np.zeros(0, np.int16)
        self._reasons: dict[int, Reason] = {}

    def device_hurdles(self, arrays: FleetArrays) -> Iterator[Hurdle]:
        """Whether hosts have the devices at all, on whichever cells."""
        reason = partial(lacking_device, needs=self.needs)
        for request, amount, _ in self.needs.demands:
            free = arrays.devices.free_for(request).on_host
            yield Hurdle(codes.NO_FREE_DEVICE, free >= amount, reason, amount, free)
        if self.needs.functions:
            yield Hurdle(codes.FUNCTION_UNAVAILABLE, arrays.reconfigurable, reason)

    def with_devices(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        if self.needs.demands or self.needs.functions:
            for hurdle in self.device_hurdles(arrays):
                candidates = candidates & hurdle.passes
        return candidates

    def fitting(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, doubtful = screen(arrays, self.needs)
        passes = both(cells, both(networks, devices))
        if passes is not None:
            candidates = candidates & passes
        if doubtful is None:
            return candidates
        return candidates & ~self._misfits(arrays, candidates & doubtful)

    def refusal(self, usage: Usage) -> Reason | None:
        """The same question for one host."""
        try:
            if changes_to_fit(usage, self.needs, self._limit) is not None:
                return None
        except BudgetSpent:
            return Reason(codes.SEARCH_LIMIT, self._limit)
        return why_not(usage, self.needs, self._limit)

    def changes(self, arrays: FleetArrays, rows: Array) -> Array:
        """How many functions each of these hosts, which fit, must be programmed with."""
        wanted = np.zeros(len(arrays.usages), np.bool_)
        wanted[rows] = True
        self._misfits(arrays, wanted)
        return self._changes[rows]

    def _misfits(self, arrays: FleetArrays, doubtful: Mask) -> Mask:
        if arrays is not self._arrays:
            self._arrays = arrays
            self._solved_at = np.full(len(arrays.usages), -1, np.int64)
            self._changes = np.zeros(len(arrays.usages), np.int16)
            self._reasons = {}
        for row in (doubtful & (self._solved_at != arrays.versions)).nonzero()[0].tolist():
            self._reasons.pop(row, None)
            try:
                changes = changes_to_fit(arrays.usages[row], self.needs, self._limit)
            except BudgetSpent:
                changes, self._reasons[row] = None, Reason(codes.SEARCH_LIMIT, self._limit)
                LOG.warning("a host is passed over as %s", self._reasons[row])
            self._changes[row] = _NO_FIT if changes is None else changes
            self._solved_at[row] = arrays.versions[row]
        misfits: Mask = doubtful & (self._changes == _NO_FIT)
        return misfits

    def hurdles(self, arrays: FleetArrays, candidates: Mask) -> Iterator[Hurdle]:
        """The same answer as `fitting`, step by step."""
        needs = self.needs
        yield from self.device_hurdles(arrays)
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, doubtful = screen(arrays, needs)
        if cells is not None:
            if (candidates & ~cells).any():
                yield from self._cell_hurdles(arrays)
            yield Hurdle(codes.CELL_CONFLICT, cells, partial(lacking_cell, needs=needs))
        if networks is not None:
            yield Hurdle(codes.NETWORK_NOT_LOCAL, networks, partial(far_network, needs=needs))
        if devices is not None:
            yield Hurdle(codes.DEVICE_NOT_LOCAL, devices, partial(far_device, needs=needs))
        if doubtful is not None:
            for step in (cells, networks, devices):
                doubtful = doubtful if step is None else doubtful & step
            yield from self._solved_hurdles(arrays, candidates & doubtful)

    def _cell_hurdles(self, arrays: FleetArrays) -> Iterator[Hurdle]:
        cells, wanted = arrays.cells, len(self.needs.guest.cells)
        reason = partial(lacking_cell, needs=self.needs)
        yield Hurdle(codes.TOO_FEW_CELLS, cells.cell_count >= wanted, reason, wanted, cells.cell_count)
        for kind in self.needs.kinds:
            suitable = np.ones(len(cells), np.bool_)
            for measure, amount, code, _, _ in kind.thresholds:
                values = measure(cells)
                passing = values >= amount
                nearest = cells.fold(np.maximum, values * (suitable & ~passing))
                suitable &= passing
                passes = cells.count(suitable) >= len(kind.members)
                yield Hurdle(
                    code, passes if cells.wide is None else passes | cells.wide, reason, amount, nearest
                )

    def _solved_hurdles(self, arrays: FleetArrays, doubtful: Mask) -> Iterator[Hurdle]:
        reason = partial(why_not, needs=self.needs, limit=self._limit)
        rows_by_code: dict[str, list[int]] = {}
        for row in self._misfits(arrays, doubtful).nonzero()[0].tolist():
            if row not in self._reasons:
                self._reasons[row] = reason(arrays.usages[row])
            rows_by_code.setdefault(self._reasons[row].code, []).append(row)
        for code, rows in rows_by_code.items():
            passes = np.ones(len(arrays.usages), np.bool_)
            passes[rows] = False
            gave_up = code == codes.SEARCH_LIMIT
            yield Hurdle(
                code, passes, (lambda _: Reason(codes.SEARCH_LIMIT, self._limit)) if gave_up else reason
            )
