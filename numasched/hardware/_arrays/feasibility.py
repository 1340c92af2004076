"""The hosts of a fleet that have the cells and devices for one guest, and the reasons for the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import attrs
import numpy as np

from numasched.errors import LOG
from numasched.hardware._arrays.cells import Array, Mask
from numasched.hardware._arrays.fleet import UNKNOWN, FleetArrays
from numasched.hardware._arrays.providers import ProviderFit
from numasched.hardware._arrays.screen import both, screen
from numasched.hardware._arrays.sharing import NO_FIT, DeviceView, can_share, solve, solve_in_groups
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.devices import DEVICE_CONFLICT, DEVICE_NOT_LOCAL, NO_FREE_DEVICE
from numasched.hardware._resources.functions import FUNCTION_NOT_LOCAL, FUNCTION_UNAVAILABLE
from numasched.hardware._resources.networks import NETWORK_NOT_LOCAL
from numasched.hardware._resources.slices import LACKING_CODES, SLICE_NOT_LOCAL, lacking_slice
from numasched.hardware._solver.diagnosis import (
    CELL_CONFLICT,
    TOO_FEW_CELLS,
    devices_conflict,
    far_device,
    far_network,
    lacking_cell,
    lacking_device,
    rules_in_turn,
    why_not,
)
from numasched.hardware._solver.fit import changes_to_fit
from numasched.hardware._solver.problem import SEARCH_LIMIT, BudgetSpent
from numasched.hardware._usage import Usage
from numasched.model import Code, Reason
from numasched.model._internal import Locality

_GAVE_UP = NO_FIT + 1
_TOO_FAR = (NETWORK_NOT_LOCAL, DEVICE_NOT_LOCAL, FUNCTION_NOT_LOCAL, SLICE_NOT_LOCAL)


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

    The screen decides most hosts. The others are searched, and their answers kept until they change.
    """

    def __init__(self, demand: GuestDemand, search_limit: int) -> None:
        self.demand = demand
        self._limit = search_limit
        #: The reason codes met so far, each with the number that stands for it in the arrays.
        self._codes: dict[str, int] = {}
        self._gave_up = False

    @cached_property
    def providers(self) -> ProviderFit:
        """The last step of the fit. The other methods leave providers out."""
        return ProviderFit(self.demand, self._limit)

    def device_checks(self, arrays: FleetArrays) -> Iterator[FitCheck]:
        """Yield the checks that hosts have the devices at all, on whichever cells."""
        reason = partial(lacking_device, demand=self.demand)
        for request, amount, _ in self.demand.devices:
            free = arrays.devices.free_for(request).on_host
            yield FitCheck(NO_FREE_DEVICE, free >= amount, reason, amount, free)
        if self.demand.functions:
            yield FitCheck(FUNCTION_UNAVAILABLE, arrays.devices.reconfigurable, reason)
        if self.demand.slices:
            numbers = self._slice_codes(arrays)
            for number, code in enumerate(LACKING_CODES):
                yield FitCheck(code, numbers != number, self._lacking_slice)

    def _lacking_slice(self, usage: Usage) -> Reason | None:
        return lacking_slice(usage, self.demand.slice_counts)

    def _slice_codes(self, arrays: FleetArrays) -> Array:
        """Return each host's place in `LACKING_CODES`, or their number if it lacks no slice."""

        def judge(usage: Usage) -> int:
            reason = self._lacking_slice(usage)
            return len(LACKING_CODES) if reason is None else LACKING_CODES.index(reason.code)

        numbers = arrays.answers(tuple(self.demand.slice_counts.items()))
        rows = (numbers == UNKNOWN).nonzero()[0]
        if can_share(self.demand, rows):
            numbers[rows] = DeviceView(arrays, self.demand).map(rows, judge)
        else:
            for row in rows.tolist():
                numbers[row] = judge(arrays.usages[row])
        return numbers

    def with_devices(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        if self.demand.devices or self.demand.functions or self.demand.slices:
            for check in self.device_checks(arrays):
                candidates = candidates & check.passes
        return candidates

    def fitting(self, arrays: FleetArrays, candidates: Mask) -> Mask:
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, undecided = screen(arrays, self.demand, self.demand.guest.locality.l3)
        passes = both(cells, both(networks, devices))
        if passes is not None:
            candidates = candidates & passes
        if undecided is None:
            return candidates
        undecided = undecided & candidates
        return candidates & ~(undecided & (self._solve(arrays, undecided) >= NO_FIT))

    def refusal(self, usage: Usage) -> Reason | None:
        """Return why one host does not fit, or None if it does."""
        try:
            if changes_to_fit(usage, self.demand, self._limit) is not None:
                return None
        except BudgetSpent:
            return Reason(SEARCH_LIMIT, self._limit)
        return why_not(usage, self.demand, self._limit)

    def has_given_up(self, arrays: FleetArrays) -> bool:
        """Tell whether `fitting` has left out a host because its search ran out of steps."""
        return self._gave_up and bool((arrays.answers(self) == _GAVE_UP).any())

    def changes(self, arrays: FleetArrays, rows: Array) -> Array:
        """Return the number of functions to program on each of these hosts, which must all fit."""
        wanted = np.zeros(len(arrays.usages), np.bool_)
        wanted[rows] = True
        return self._solve(arrays, wanted)[rows]

    def _solve(self, arrays: FleetArrays, undecided: Mask) -> Array:
        """Search those of these hosts that have changed, and return the answers for all hosts."""
        answers = arrays.answers(self)
        unknown = undecided & (answers == UNKNOWN)
        rows = _in_arrays(arrays, unknown)
        if can_share(self.demand, rows):
            answers[rows] = solve_in_groups(arrays, self.demand, self._limit, rows)
            unknown &= answers == UNKNOWN
        for row in unknown.nonzero()[0].tolist():
            answers[row] = solve(arrays.usages[row], self.demand, self._limit)
            if answers[row] == UNKNOWN:
                answers[row], self._gave_up = _GAVE_UP, True
                LOG.warning("a host is passed over as %s", Reason(SEARCH_LIMIT, self._limit))
        return answers

    def checks(self, arrays: FleetArrays, candidates: Mask) -> Iterator[FitCheck]:
        """Yield the answer of `fitting` step by step, so that each refusal has a reason."""
        demand = self.demand
        yield from self.device_checks(arrays)
        candidates = self.with_devices(arrays, candidates)
        cells, networks, devices, undecided = screen(arrays, demand, l3=False)
        if cells is not None:
            if (candidates & ~cells).any():
                yield from self._cell_checks(arrays)
            yield FitCheck(CELL_CONFLICT, cells, partial(lacking_cell, demand=demand))
        if networks is not None:
            yield FitCheck(NETWORK_NOT_LOCAL, networks, partial(far_network, demand=demand))
        if devices is not None:
            yield FitCheck(DEVICE_NOT_LOCAL, devices, partial(far_device, demand=demand))
        if undecided is not None or demand.guest.locality.l3:
            for step in (cells, networks, devices):
                candidates = candidates if step is None else candidates & step
            yield from self._solved_checks(arrays, candidates & ~self.fitting(arrays, candidates))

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

    def _solved_checks(self, arrays: FleetArrays, failing: Mask) -> Iterator[FitCheck]:
        """Yield a check for each code among hosts that pass the screen and do not fit."""
        reason = partial(why_not, demand=self.demand, limit=self._limit)
        numbers = arrays.answers((self, "codes"))
        numbers[failing & (arrays.answers(self) == _GAVE_UP)] = self._number(SEARCH_LIMIT)
        rows = _in_arrays(arrays, failing & (numbers == UNKNOWN))
        if can_share(self.demand, rows):
            self._find_codes(arrays, rows, numbers)
        for row in (failing & (numbers == UNKNOWN)).nonzero()[0].tolist():
            numbers[row] = self._number(reason(arrays.usages[row]).code)
        refused = {code: failing & (numbers == number) for code, number in self._codes.items()}
        for code in sorted(refused, key=lambda code: int(refused[code].argmax())):
            if refused[code].any():
                gave_up = code == SEARCH_LIMIT
                yield FitCheck(
                    code, ~refused[code], (lambda _: Reason(SEARCH_LIMIT, self._limit)) if gave_up else reason
                )

    def _number(self, code: str) -> int:
        return self._codes.setdefault(code, len(self._codes))

    def _find_codes(self, arrays: FleetArrays, rows: Array, numbers: Array) -> None:
        """Find the codes that `why_not` would, by fitting ever larger parts of the guest on these hosts."""
        demand, guest = self.demand, self.demand.guest

        def device_code(usage: Usage) -> int:
            if (reason := lacking_device(usage, demand)) is not None:
                return self._number(reason.code)
            return self._number(DEVICE_CONFLICT) if devices_conflict(usage, demand, self._limit) else UNKNOWN

        if demand.devices or demand.functions:
            view = DeviceView(arrays, GuestDemand(attrs.evolve(guest, locality=Locality())))
            numbers[rows] = view.map(rows, device_code)
        left = np.zeros(len(numbers), np.bool_)
        left[rows] = numbers[rows] == UNKNOWN
        # The code for something that is too far away can depend on the page sizes of the cells near it.
        pages_matter = any(
            arrays.cells.may_leave_partial_page(need.page_size, need.amount)
            for kind in demand.cell_kinds
            for need in kind.requirements
            if need.page_size is not None
        )
        for code, fit in self._parts:
            if not left.any():
                return
            fitting = np.zeros_like(left) if fit is None else fit.fitting(arrays, left)
            failing = left & ~fitting
            if fit is not None:
                failing &= arrays.answers(fit) != _GAVE_UP
            if not (pages_matter and code in _TOO_FAR):
                numbers[failing] = self._number(code)
            left = fitting

    @cached_property
    def _parts(self) -> list[tuple[Code, FleetFit | None]]:
        """The fits of `rules_in_turn`. None stands for the whole guest."""
        guest, parts = self.demand.guest, list[tuple[Code, FleetFit | None]]()
        for code, part, locality in rules_in_turn(guest):
            if part.functions and guest.locality.distinct_pfs:  # its function search differs from any fit's
                break
            own = attrs.evolve(part, locality=locality)
            parts.append((code, None if own == guest else FleetFit(GuestDemand(own), self._limit)))
        return parts


def _in_arrays(arrays: FleetArrays, hosts: Mask) -> Array:
    """Return the rows of these hosts, but for those that have too many cells for the arrays."""
    wide = arrays.cells.wide
    return (hosts if wide is None else hosts & ~wide).nonzero()[0]
