"""The hosts of a fleet that have the cells and devices for one guest, and the reasons for the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from numasched.errors import LOG
from numasched.hardware._arrays.counts import Array, FleetArrays, Mask
from numasched.hardware._arrays.screen import both, screen
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.devices import DEVICE_NOT_LOCAL, NO_FREE_DEVICE
from numasched.hardware._resources.functions import FUNCTION_UNAVAILABLE
from numasched.hardware._resources.networks import NETWORK_NOT_LOCAL
from numasched.hardware._solver.diagnosis import (
    CELL_CONFLICT,
    TOO_FEW_CELLS,
    far_device,
    far_network,
    lacking_cell,
    lacking_device,
    why_not,
)
from numasched.hardware._solver.fit import changes_to_fit
from numasched.hardware._solver.problem import SEARCH_LIMIT, BudgetSpent
from numasched.hardware._usage import Usage
from numasched.model import Reason

_NO_FIT = -1


class FitCheck(NamedTuple):
    """One step of the fit over all hosts. A filter turns it into a public `Check`.

    ``reason`` explains a host that passed the earlier steps and fails this one. ``found`` says, for each
    host, how near it came to ``needed``.
    """

    code: str
    passes: Mask
    reason: Callable[[Usage], Reason | None]
    needed: int | None = None
    found: Array | None = None


class FleetFit:
    """The fit of one guest on every host.

    The arrays decide most hosts. The others are solved one by one, and cached until they change.
    """

    def __init__(self, demand: GuestDemand, search_limit: int) -> None:
        self.demand = demand
        self._limit = search_limit
        self._arrays: FleetArrays | None = None
        self._solved_at = np.zeros(0, np.int64)
        self._changes = np.zeros(0, np.int16)
        self._reasons: dict[int, Reason] = {}

    def device_checks(self, arrays: FleetArrays) -> Iterator[FitCheck]:
        """Yield the checks that hosts have the devices at all, on whichever cells."""
        reason = partial(lacking_device, demand=self.demand)
        for request, amount, _ in self.demand.devices:
            free = arrays.devices.free_for(request).on_host
            yield FitCheck(NO_FREE_DEVICE, free >= amount, reason, amount, free)
        if self.demand.functions:
            yield FitCheck(FUNCTION_UNAVAILABLE, arrays.reconfigurable, reason)

    def with_devices(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        if self.demand.devices or self.demand.functions:
            for check in self.device_checks(arrays):
                candidates = candidates & check.passes
        return candidates

    def fitting(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, undecided = screen(arrays, self.demand)
        passes = both(cells, both(networks, devices))
        if passes is not None:
            candidates = candidates & passes
        if undecided is None:
            return candidates
        return candidates & ~self._solve(arrays, candidates & undecided)

    def refusal(self, usage: Usage) -> Reason | None:
        """Return why one host does not fit, or None if it does."""
        try:
            if changes_to_fit(usage, self.demand, self._limit) is not None:
                return None
        except BudgetSpent:
            return Reason(SEARCH_LIMIT, self._limit)
        return why_not(usage, self.demand, self._limit)

    def changes(self, arrays: FleetArrays, rows: Array) -> Array:
        """Return the number of functions to program on each of these hosts, which must all fit."""
        wanted = np.zeros(len(arrays.usages), np.bool_)
        wanted[rows] = True
        self._solve(arrays, wanted)
        return self._changes[rows]

    def _solve(self, arrays: FleetArrays, undecided: Mask) -> Mask:
        """Run the exact search on these hosts, and return those that do not fit."""
        if arrays is not self._arrays or len(self._solved_at) != len(arrays.usages):
            self._arrays = arrays
            self._solved_at = np.full(len(arrays.usages), -1, np.int64)
            self._changes = np.zeros(len(arrays.usages), np.int16)
            self._reasons = {}
        for row in (undecided & (self._solved_at != arrays.versions)).nonzero()[0].tolist():
            self._reasons.pop(row, None)
            try:
                changes = changes_to_fit(arrays.usages[row], self.demand, self._limit)
            except BudgetSpent:
                changes, self._reasons[row] = None, Reason(SEARCH_LIMIT, self._limit)
                LOG.warning("a host is passed over as %s", self._reasons[row])
            self._changes[row] = _NO_FIT if changes is None else changes
            self._solved_at[row] = arrays.versions[row]
        failing: Mask = undecided & (self._changes == _NO_FIT)
        return failing

    def checks(self, arrays: FleetArrays, candidates: Mask) -> Iterator[FitCheck]:
        """Yield the answer of `fitting` step by step, so that each refusal has a reason."""
        demand = self.demand
        yield from self.device_checks(arrays)
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, undecided = screen(arrays, demand)
        if cells is not None:
            if (candidates & ~cells).any():
                yield from self._cell_checks(arrays)
            yield FitCheck(CELL_CONFLICT, cells, partial(lacking_cell, demand=demand))
        if networks is not None:
            yield FitCheck(NETWORK_NOT_LOCAL, networks, partial(far_network, demand=demand))
        if devices is not None:
            yield FitCheck(DEVICE_NOT_LOCAL, devices, partial(far_device, demand=demand))
        if undecided is not None:
            for step in (cells, networks, devices):
                undecided = undecided if step is None else undecided & step
            yield from self._solved_checks(arrays, candidates & undecided)

    def _cell_checks(self, arrays: FleetArrays) -> Iterator[FitCheck]:
        cells, wanted = arrays.cells, len(self.demand.guest.cells)
        reason = partial(lacking_cell, demand=self.demand)
        yield FitCheck(TOO_FEW_CELLS, cells.cell_count >= wanted, reason, wanted, cells.cell_count)
        for kind in self.demand.cell_kinds:
            suitable = np.ones(len(cells), np.bool_)
            for measure, amount, code, *_ in kind.requirements:
                values = measure(cells)
                passing = values >= amount
                nearest = cells.fold(np.maximum, values * (suitable & ~passing))
                suitable &= passing
                passes = cells.count(suitable) >= len(kind.members)
                yield FitCheck(
                    code, passes if cells.wide is None else passes | cells.wide, reason, amount, nearest
                )

    def _solved_checks(self, arrays: FleetArrays, undecided: Mask) -> Iterator[FitCheck]:
        reason = partial(why_not, demand=self.demand, limit=self._limit)
        rows_by_code: dict[str, list[int]] = {}
        for row in self._solve(arrays, undecided).nonzero()[0].tolist():
            if row not in self._reasons:
                self._reasons[row] = reason(arrays.usages[row])
            rows_by_code.setdefault(self._reasons[row].code, []).append(row)
        for code, rows in rows_by_code.items():
            passes = np.ones(len(arrays.usages), np.bool_)
            passes[rows] = False
            gave_up = code == SEARCH_LIMIT
            yield FitCheck(code, passes, (lambda _: Reason(SEARCH_LIMIT, self._limit)) if gave_up else reason)
