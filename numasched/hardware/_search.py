"""The exact search for host cells that seat the guest and reach its networks and devices.

Seating alone is a matching. Reaching several networks or pools of devices with few cells contains set
cover, so that part branches: on the scarcest unmet need, and only over cells that help with it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from numasched.hardware._assign import Assigner
from numasched.hardware._demand import Needs
from numasched.hardware._matching import seat, takers_of
from numasched.hardware._problem import Budget, BudgetSpent, Placement, Problem
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._internal import bits_of, positions


class _Gap(NamedTuple):
    """A need that the chosen cells leave unmet, and the most that each further cell would add to it."""

    missing: int
    gains: dict[int, int]


class Search:
    """``order`` lists the host cells that may be used, best first."""

    def __init__(self, usage: Usage, needs: Needs, order: list[int], budget: Budget, distinct: bool) -> None:
        self.usage = usage
        self.needs = needs
        self.order = order
        self.budget = budget
        self.table = usage.inventory.devices
        self.assigner = Assigner(usage, distinct, budget)
        #: Whether every placement gets the best devices at once, which is quicker for one or two.
        self.choosy = len(needs.units) <= 2
        self._ties = [(unit, r.guest_cell) for unit, r in enumerate(needs.units) if r.guest_cell is not None]

    def place(self, problem: Problem) -> Placement | None:
        """A placement on the best cells, with any devices that are valid there."""
        if not problem.edges:
            return self._serve(problem, [])
        if len(problem.edges) == 1:
            for cell in self.order:
                if problem.edges[0] >> cell & 1 and (found := self._serve(problem, [cell])):
                    return found
            return None
        if self._ties:
            return self._settle_ties(self.drop_hopeless_seats(problem))
        return self._cover(problem, 0, bits_of(self.order))

    def refine(self, problem: Problem, placement: Placement) -> Placement:
        """The same cells with the best devices. It is worth its cost only for an answer that is kept."""
        if self.choosy:
            return placement
        cells = bits_of(placement.seats)
        options = self._options(problem, cells, [1 << cell for cell in placement.seats])
        try:
            return placement._replace(picks=self.assigner.assign(options, cells) or placement.picks)
        except BudgetSpent:
            return placement

    def reach(self, policy: NumaPolicy, cells: int) -> int:
        """The devices that are near enough to a guest on these cells."""
        if policy is NumaPolicy.PREFERRED:
            return -1
        if policy is NumaPolicy.SOCKET:
            cells = self.usage.inventory.topology.with_socket_mates(cells)
        return self.table.on(cells) | (self.table.unplaced if policy is NumaPolicy.LEGACY else 0)

    def _options(self, problem: Problem, cells: int, edges: Sequence[int]) -> list[int]:
        """What each unit may take, if the guest has ``cells`` and each guest cell one of its ``edges``."""
        reach = {policy: self.reach(policy, cells) for policy in set(problem.policies)}
        options = [own & reach[policy] for own, policy in zip(problem.options, problem.policies, strict=True)]
        for unit, guest_cell in self._ties:
            options[unit] &= self.table.on(edges[guest_cell])
        return options

    def _serve(self, problem: Problem, seats: list[int], loosely: bool = False) -> Placement | None:
        """The devices for these seats. ``loosely``, a tied unit may use any seat of its guest cell's."""
        cells = bits_of(seats)
        for network in problem.networks:
            if not network & cells:
                return None
        edges = problem.edges if loosely or not self._ties else [1 << cell for cell in seats]
        picks = self.assigner.assign(self._options(problem, cells, edges), cells if self.choosy else None)
        return None if picks is None else Placement(seats, picks, problem.function_devices)

    def drop_hopeless_seats(self, problem: Problem) -> Problem:
        """Without the seats on which a guest cell could not have the devices that are tied to it."""
        edges = list(problem.edges)
        for guest_cell in {guest_cell for _, guest_cell in self._ties}:
            own = [problem.options[unit] for unit, tied_to in self._ties if tied_to == guest_cell]
            for cell in positions(edges[guest_cell]):
                here = [option & self.table.on_cell[cell] for option in own]
                if not all(here) or (here[1:] and self.assigner.assign(here) is None):
                    edges[guest_cell] &= ~(1 << cell)
        return problem._replace(edges=tuple(edges))

    def _settle_ties(self, problem: Problem) -> Placement | None:
        """Solve with loose ties, which is exact once every tied guest cell has one host cell left."""
        relaxed = self._cover(problem, 0, bits_of(self.order))
        if relaxed is None:
            return None
        if found := self._serve(problem, relaxed.seats):
            return found
        edges = problem.edges
        unsettled = [guest_cell for _, guest_cell in self._ties if edges[guest_cell].bit_count() > 1]
        guest_cell = min(unsettled, key=lambda guest_cell: edges[guest_cell].bit_count())
        for cell in self.order:
            if edges[guest_cell] >> cell & 1 and (
                found := self._settle_ties(fix_seat(problem, guest_cell, cell))
            ):
                return found
        return None

    def _cover(self, problem: Problem, chosen: int, allowed: int) -> Placement | None:
        """A placement on ``allowed`` cells that uses all the ``chosen`` ones."""
        self.budget.spend(len(self.order))
        first = positions(chosen)
        rest = [cell for cell in self.order if (allowed & ~chosen) >> cell & 1]
        seats = seat(problem.edges, first + rest)
        if seats is None or chosen & ~bits_of(seats):
            return None
        if found := self._serve(problem, seats, loosely=True):
            return found
        if len(first) == len(seats):
            return None
        gaps = self._gaps(problem, chosen, rest)
        if not all(self._can_close(problem, gap, first, rest) for gap in gaps):
            return None
        gains = min(gaps, key=lambda gap: len(gap.gains)).gains
        failed: list[int] = []
        for cell in sorted(gains, key=gains.__getitem__, reverse=True):
            if not any(self._no_better(problem, cell, other) for other in failed):
                if found := self._cover(problem, chosen | 1 << cell, allowed):
                    return found
                if (
                    not failed
                    and self.assigner.assign(self._options(problem, allowed, problem.edges)) is None
                ):
                    return None
                failed.append(cell)
            allowed &= ~(1 << cell)
        return None

    def _gaps(self, problem: Problem, chosen: int, rest: list[int]) -> list[_Gap]:
        unmet = [network for network in problem.networks if not network & chosen]
        gaps = [_gap(1, {cell: network >> cell & 1 for cell in rest}) for network in unmet]
        if len(unmet) > 1:
            gaps.append(_gap(len(unmet), {cell: sum([n >> cell & 1 for n in unmet]) for cell in rest}))
        pools = Counter(zip(problem.options, problem.policies, strict=True))
        brought = dict.fromkeys(rest, 0)
        near = {p: {cell: self.reach(p, 1 << cell) for cell in rest} for p in set(problem.policies)}
        count = self.assigner.count
        for (options, policy), wanted in pools.items():
            have = options & self.reach(policy, chosen)
            more = {cell: new for cell, reach in near[policy].items() if (new := options & ~have & reach)}
            for cell, new in more.items():
                brought[cell] |= new
            if count(have) < wanted:
                gaps.append(_gap(wanted - count(have), {cell: count(new) for cell, new in more.items()}))
        if len(pools) > 1 or not gaps:
            missing = self.assigner.shortfall(self._options(problem, chosen, problem.edges))
            # With no other gap the devices did fail, perhaps over a PF and its VFs, so one more is needed.
            if missing or not gaps:
                gaps.append(_gap(max(missing, 1), {cell: count(brought[cell]) for cell in rest}))
        return gaps

    def _can_close(self, problem: Problem, gap: _Gap, first: list[int], rest: list[int]) -> bool:
        gains = gap.gains
        richest = seat(problem.edges, first + sorted(rest, key=lambda cell: -gains.get(cell, 0)))
        return sum([gains.get(cell, 0) for cell in richest or ()]) >= gap.missing

    def _no_better(self, problem: Problem, cell: int, other: int) -> bool:
        """Whether ``other`` could stand in for ``cell`` in any placement."""
        mates = self.usage.inventory.topology.socket_mates
        if (
            takers_of(problem.edges, cell) & ~takers_of(problem.edges, other)
            or any(network >> cell & ~(network >> other) & 1 for network in problem.networks)
            or (NumaPolicy.SOCKET in problem.policies and mates[cell] != mates[other])
        ):
            return False
        options = set(self._options(problem, bits_of(self.order), problem.edges))

        def roles(host_cell: int) -> Counter[tuple[int, ...]]:
            devices = positions(self.table.on_cell[host_cell])
            return Counter(filter(any, [tuple([option >> d & 1 for option in options]) for d in devices]))

        return self.assigner.is_plain(list(options)) and roles(cell) <= roles(other)


def _gap(missing: int, gains: dict[int, int]) -> _Gap:
    return _Gap(missing, {cell: min(gain, missing) for cell, gain in gains.items() if gain})


def fix_seat(problem: Problem, guest_cell: int, host_cell: int) -> Problem:
    edges = [edge & ~(1 << host_cell) for edge in problem.edges]
    edges[guest_cell] = problem.edges[guest_cell] & 1 << host_cell
    return problem._replace(edges=tuple(edges))
