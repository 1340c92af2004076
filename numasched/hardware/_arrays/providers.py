"""The hosts of a fleet whose providers can serve one guest, and the reasons for the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np

from numasched.hardware._arrays.cells import Array, Mask
from numasched.hardware._arrays.fleet import UNKNOWN, FleetArrays
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.providers import uses_providers
from numasched.hardware._resources.request_groups import rooms
from numasched.hardware._shared import SharedPools
from numasched.hardware._solver.problem import allowed_cells
from numasched.hardware._solver.provider_diagnosis import depends_on_cells, far_provider, lacking_provider
from numasched.hardware._usage import Inventory, Usage
from numasched.model import Reason

T = TypeVar("T")

_MAX_CACHED_STATES = 4096
# An answer in the array is 0 for a host that fits. For a refusal it has the number of the reason's kind in
# its high bits, and what the host had in these low bits.
_FOUND_BITS = 40


class ProviderFit:
    """The providers' part of one guest's fit on every host.

    A host's answer is kept until the host changes, or until a shared provider has less than the guest could
    use. Hosts that look alike to the guest are solved once.
    """

    def __init__(self, demand: GuestDemand, search_limit: int) -> None:
        self._demand = demand
        self._limit = search_limit
        self._depends_on_cells = depends_on_cells(demand.providers)
        #: Each entry keeps its inventory alive, so that the id in its key is not reused.
        self._states: dict[Hashable, tuple[Inventory, Reason | None]] = {}
        self._kinds: dict[Hashable, tuple[int, Reason]] = {}

    def refusal(self, usage: Usage) -> Reason | None:
        """Return why the host's providers cannot serve the guest, or None."""
        demand, inventory = self._demand, usage.inventory
        if not uses_providers(inventory.providers, demand.guest):
            return None
        state: Hashable = id(inventory), rooms(usage, demand.providers)
        reason = self._cached(state, lacking_provider, usage, demand.providers)
        if reason is not None or not self._depends_on_cells:
            return reason
        if demand.functions or demand.slices:  # the key below does not have what is left of those
            return far_provider(usage, demand, self._limit)
        state = state, allowed_cells(usage, demand, demand.guest.locality.l3), usage.blocked
        return self._cached(state, far_provider, usage, demand)

    def _cached(
        self, state: Hashable, check: Callable[[Usage, T, int], Reason | None], usage: Usage, wanted: T
    ) -> Reason | None:
        known = self._states.get(state)
        if known is None:
            if len(self._states) >= _MAX_CACHED_STATES:
                self._states.clear()
            known = self._states[state] = usage.inventory, check(usage, wanted, self._limit)
        return known[1]

    def _answers(self, arrays: FleetArrays, shared: SharedPools, candidates: Mask) -> Array:
        answers = arrays.answers((self, shared.rooms(self._demand.providers.totals)), np.int64)
        for row in (candidates & (answers == UNKNOWN)).nonzero()[0].tolist():
            reason = self.refusal(arrays.usages[row])
            if reason is None:
                answers[row] = 0
            else:
                kind = reason.code, reason.needed, reason.subject
                number, _ = self._kinds.setdefault(kind, (len(self._kinds) + 1, reason))
                answers[row] = number << _FOUND_BITS | (reason.found or 0)
        return answers

    def fitting(self, arrays: FleetArrays, shared: SharedPools, candidates: Mask) -> Mask:
        passing: Mask = candidates & (self._answers(arrays, shared, candidates) == 0)
        return passing

    def refusals(
        self, arrays: FleetArrays, shared: SharedPools, candidates: Mask
    ) -> Iterator[tuple[Reason, Mask, Array | None]]:
        """Yield an example of each kind of refusal, the hosts without it, and what each host had."""
        answers = self._answers(arrays, shared, candidates)
        numbers, found = answers >> _FOUND_BITS, answers & (1 << _FOUND_BITS) - 1
        for number, example in list(self._kinds.values()):
            yield example, numbers != number, None if example.found is None else found
