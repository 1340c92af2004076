"""The exact search for host cells that have room for the guest and reach its networks and devices.

Finding cells with room is a matching. Reaching several networks or sets of devices with few cells contains
set cover, so that part branches: on the unmet need that the fewest cells help with, and only over those.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.devices import near
from numasched.hardware._solver.device_matcher import DeviceMatcher
from numasched.hardware._solver.matching import match_cells
from numasched.hardware._solver.problem import Assignment, Budget, BudgetSpent, Problem
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._internal import bits_of, positions


class _Gap(NamedTuple):
    """A need that the chosen cells leave unmet, and the most that each further cell would contribute."""

    missing: int
    gains: dict[int, int]


class CellSearch:
    """The search for one guest on one host. ``order`` lists the host cells that may be used, best first.

    A device slot is *tied* if its device must be on the host cell of one particular guest cell.
    """

    def __init__(
        self, usage: Usage, demand: GuestDemand, order: list[int], budget: Budget, distinct_pfs: bool
    ) -> None:
        self.usage = usage
        self.demand = demand
        self.order = order
        self.budget = budget
        self.table = usage.inventory.devices
        self.matcher = DeviceMatcher(usage, distinct_pfs, budget)
        #: Whether every assignment gets the best devices at once. For one or two, `refine` is slower.
        self.rank_devices = len(demand.device_slots) <= 2
        self._ties = [
            (slot, r.guest_cell) for slot, r in enumerate(demand.device_slots) if r.guest_cell is not None
        ]

    def run(self, problem: Problem) -> Assignment | None:
        """Return an assignment on the best cells, with any devices that are valid there."""
        if not problem.allowed:
            return self._with_devices(problem, [])
        if len(problem.allowed) == 1:
            for cell in self.order:
                if problem.allowed[0] >> cell & 1 and (found := self._with_devices(problem, [cell])):
                    return found
            return None
        if self._ties:
            return self._branch_on_ties(self.prune_tied_cells(problem))
        return self._cover(problem, 0, bits_of(self.order))

    def refine(self, problem: Problem, assignment: Assignment) -> Assignment:
        """Return the same cells with the best devices. This is slow, so only the final answer gets it."""
        if self.rank_devices:
            return assignment
        cells = bits_of(assignment.host_cells)
        options = self._options(problem, cells, [1 << cell for cell in assignment.host_cells])
        try:
            return assignment._replace(devices=self.matcher.match(options, cells) or assignment.devices)
        except BudgetSpent:
            return assignment

    def _options(self, problem: Problem, cells: int, allowed: Sequence[int]) -> list[int]:
        """Return each slot's devices if the guest has ``cells``, and each guest cell one of ``allowed``."""
        reach = {policy: near(self.usage.inventory, policy, cells) for policy in set(problem.policies)}
        options = [own & reach[policy] for own, policy in zip(problem.options, problem.policies, strict=True)]
        for slot, guest_cell in self._ties:
            options[slot] &= self.table.on(allowed[guest_cell])
        return options

    def _with_devices(
        self, problem: Problem, host_cells: list[int], relaxed: bool = False
    ) -> Assignment | None:
        """Return an assignment on exactly these cells, if they reach the networks and the devices.

        If ``relaxed``, a tied slot may take a device on any cell that is allowed for its guest cell.
        """
        cells = bits_of(host_cells)
        for network in problem.networks:
            if not network & cells:
                return None
        allowed = problem.allowed if relaxed or not self._ties else [1 << cell for cell in host_cells]
        devices = self.matcher.match(
            self._options(problem, cells, allowed), cells if self.rank_devices else None
        )
        if devices is None:
            return None
        return Assignment(host_cells, devices, problem.function_devices, problem.slice_devices)

    def with_shared_device(
        self, problem: Problem, device: int, guest_cell: int | None, near: bool, distinct_pfs: bool
    ) -> Problem | None:
        """Narrow the problem for a guest that has a share or a slice of this device, if it can have one.

        The device must be on the host cell of the ``guest_cell``, or if ``near``, on any of the guest's.
        """
        table, earlier = self.table, bits_of(problem.shared_devices)
        excluded = table.relatives[device] | (table.port_of[device] if distinct_pfs else 0)
        if excluded & earlier & ~(1 << device):
            return None
        cell = table.cell_of[device]
        if guest_cell is not None:
            if cell is None or not problem.allowed[guest_cell] >> cell & 1:
                return None
            problem = problem.with_cell(guest_cell, cell)
        elif near:
            if cell is None:
                return None
            problem = problem._replace(networks=(*problem.networks, 1 << cell))
        return problem._replace(options=tuple([option & ~excluded for option in problem.options]))

    def prune_tied_cells(self, problem: Problem) -> Problem:
        """Rule out, for each guest cell, the host cells that lack the devices tied to it."""
        allowed = list(problem.allowed)
        for guest_cell in {guest_cell for _, guest_cell in self._ties}:
            own = [problem.options[slot] for slot, tied_to in self._ties if tied_to == guest_cell]
            for cell in positions(allowed[guest_cell]):
                here = [option & self.table.on_cell[cell] for option in own]
                if not all(here) or (here[1:] and self.matcher.match(here) is None):
                    allowed[guest_cell] &= ~(1 << cell)
        return problem._replace(allowed=tuple(allowed))

    def _branch_on_ties(self, problem: Problem) -> Assignment | None:
        """Solve with the ties relaxed. If that answer breaks a tie, fix one tied guest cell and repeat."""
        relaxed = self._cover(problem, 0, bits_of(self.order))
        if relaxed is None:
            return None
        if found := self._with_devices(problem, relaxed.host_cells):
            return found
        allowed = problem.allowed
        undecided = [guest_cell for _, guest_cell in self._ties if allowed[guest_cell].bit_count() > 1]
        guest_cell = min(undecided, key=lambda guest_cell: allowed[guest_cell].bit_count())
        for cell in self.order:
            if allowed[guest_cell] >> cell & 1 and (
                found := self._branch_on_ties(problem.with_cell(guest_cell, cell))
            ):
                return found
        return None

    def _cover(self, problem: Problem, chosen: int, candidates: int) -> Assignment | None:
        """Return an assignment that uses all ``chosen`` cells, and otherwise only ``candidates``."""
        self.budget.spend(len(self.order))
        first = positions(chosen)
        rest = [cell for cell in self.order if (candidates & ~chosen) >> cell & 1]
        host_cells = match_cells(problem.allowed, first + rest)
        if host_cells is None or chosen & ~bits_of(host_cells):
            return None
        if found := self._with_devices(problem, host_cells, relaxed=True):
            return found
        if len(first) == len(host_cells):
            return None
        gaps = self._gaps(problem, chosen, rest)
        if not all(self._can_close(problem, gap, first, rest) for gap in gaps):
            return None
        gains = min(gaps, key=lambda gap: len(gap.gains)).gains
        failed: list[int] = []
        for cell in sorted(gains, key=gains.__getitem__, reverse=True):
            if not any(self._is_dominated(problem, cell, other) for other in failed):
                if found := self._cover(problem, chosen | 1 << cell, candidates):
                    return found
                if (
                    not failed
                    and self.matcher.match(self._options(problem, candidates, problem.allowed)) is None
                ):
                    return None
                failed.append(cell)
            candidates &= ~(1 << cell)
        return None

    def _gaps(self, problem: Problem, chosen: int, rest: list[int]) -> list[_Gap]:
        unmet = [network for network in problem.networks if not network & chosen]
        gaps = [_gap(1, {cell: network >> cell & 1 for cell in rest}) for network in unmet]
        if len(unmet) > 1:
            gaps.append(_gap(len(unmet), {cell: sum([n >> cell & 1 for n in unmet]) for cell in rest}))
        equal_slots = Counter(zip(problem.options, problem.policies, strict=True))
        added = dict.fromkeys(rest, 0)  # the devices that each further cell would bring within reach
        inventory, count = self.usage.inventory, self.matcher.count
        reach = {p: {cell: near(inventory, p, 1 << cell) for cell in rest} for p in set(problem.policies)}
        for (options, policy), wanted in equal_slots.items():
            have = options & near(inventory, policy, chosen)
            more = {cell: new for cell, own in reach[policy].items() if (new := options & ~have & own)}
            for cell, new in more.items():
                added[cell] |= new
            if count(have) < wanted:
                gaps.append(_gap(wanted - count(have), {cell: count(new) for cell, new in more.items()}))
        if len(equal_slots) > 1 or not gaps:
            missing = self.matcher.shortfall(self._options(problem, chosen, problem.allowed))
            # If there is no other gap, the devices were what failed, perhaps because of a PF and its VFs.
            # So at least one more device is needed.
            if missing or not gaps:
                gaps.append(_gap(max(missing, 1), {cell: count(added[cell]) for cell in rest}))
        return gaps

    def _can_close(self, problem: Problem, gap: _Gap, first: list[int], rest: list[int]) -> bool:
        gains = gap.gains
        best = match_cells(problem.allowed, first + sorted(rest, key=lambda cell: -gains.get(cell, 0)))
        return sum([gains.get(cell, 0) for cell in best or ()]) >= gap.missing

    def _is_dominated(self, problem: Problem, cell: int, other: int) -> bool:
        """Return whether ``other`` could replace ``cell`` in any assignment."""
        socket_of = self.usage.inventory.topology.socket_of
        if any(cells >> cell & ~(cells >> other) & 1 for cells in problem.allowed + problem.networks) or (
            NumaPolicy.SOCKET in problem.policies and socket_of[cell] != socket_of[other]
        ):
            return False
        options = set(self._options(problem, bits_of(self.order), problem.allowed))

        def roles(host_cell: int) -> Counter[tuple[int, ...]]:
            devices = positions(self.table.on_cell[host_cell])
            return Counter(filter(any, [tuple([option >> d & 1 for option in options]) for d in devices]))

        return self.matcher.are_independent(list(options)) and roles(cell) <= roles(other)


def _gap(missing: int, gains: dict[int, int]) -> _Gap:
    return _Gap(missing, {cell: min(gain, missing) for cell, gain in gains.items() if gain})
