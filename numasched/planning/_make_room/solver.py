"""Counting moves with CP-SAT: how many guests of each class leave each host, and where they arrive.

The model knows only the amounts, and chooses cells where in truth the scheduler does. So what it finds is
a proposal, which is then played through the scheduler, while what it rules out is ruled out for good.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numasched.hardware._internal import BudgetSpent
from numasched.model._internal import MEMORY_MB
from numasched.planning._make_room.amounts import RESOURCE, Amounts, Measure
from numasched.planning._make_room.board import Board, State
from numasched.planning._make_room.greedy import Scope, clear
from numasched.planning._make_room.kinds import Kind
from numasched.planning._make_room.sites import NEVER, Opening, Site, Tenant

_MOST_PAIRS = 1_500  # of a host and a kind of guest
_OPENINGS_TRIED = 6


def is_installed() -> bool:
    return importlib.util.find_spec("ortools") is not None


class _Leaving(NamedTuple):
    site: Site
    kind: Kind
    alike: list[Tenant]
    number: Any


class _Arriving(NamedTuple):
    site: Site
    kind: Kind
    amounts: Amounts
    number: Any


class _Model:
    """With ``in_order``, smaller guests move first and only they make room, so the moves have an order."""

    def __init__(
        self, board: Board, sites: Sequence[Site], targets: Sequence[Opening], most: int, in_order: bool
    ) -> None:
        from ortools.sat.python import cp_model

        self._cp: Any = cp_model
        self._model = model = self._cp.CpModel()
        self._in_order = in_order
        self.leaving = [
            _Leaving(site, board.kind_of(alike[0], site), alike, model.new_int_var(0, len(alike), ""))
            for site in sites
            for alike in board.classes(site)
        ]
        population: dict[Kind, int] = defaultdict(int)
        for each in self.leaving:
            population[each.kind] += len(each.alike)
        self.arriving = [
            _Arriving(site, kind, opening.amounts, model.new_int_var(0, min(count, most), ""))
            for site in sites
            for kind, count in population.items()
            if site.openings(kind) and board.could_take(kind, site.name)
            for opening in site.openings(kind)
        ]
        self.targets = [(opening, model.new_bool_var("")) for opening in targets]
        model.add_exactly_one(chosen for _, chosen in self.targets)
        leaving, arriving = _by_host(self.leaving), _by_host(self.arriving)
        for site in sites:
            self._keep_within(site, leaving[site.name], arriving[site.name])
        moves = sum(each.number for each in self.leaving) + sum(self._conserve(most))
        model.add(moves <= most)
        model.minimize(moves)

    def _keep_within(self, site: Site, leaving: list[_Leaving], arriving: list[_Arriving]) -> None:
        targets = [(opening, chosen) for opening, chosen in self.targets if opening.host == site.name]
        demands = [each.amounts for each in arriving] + [opening.amounts for opening, _ in targets]
        for measure in dict.fromkeys(itertools.chain.from_iterable(demands)):
            takers = [each for each in arriving if measure in each.amounts]
            # An overfull host may stay so, but the request pays the whole debt.
            room = max(site.room(measure), 0)
            wanted = [
                (opening.amounts[measure] + room - site.room(measure), chosen)
                for opening, chosen in targets
                if measure in opening.amounts
            ]
            growth = _growth(measure, takers, leaving)
            self._model.add(growth + sum(amount * chosen for amount, chosen in wanted) <= room)
            if wanted:  # implied, but far tighter where the choice of host is a fraction
                gap = sum(max(amount - room, 0) * chosen for amount, chosen in wanted)
                self._model.add(_growth(measure, [], leaving) + gap <= 0)
            for size in sorted({each.kind.size for each in takers}) if self._in_order else ():
                so_far = [each for each in takers if each.kind.size <= size]
                gone = [each for each in leaving if each.kind.size < size]
                self._model.add(_growth(measure, so_far, gone) <= room)
        if targets:
            fewest = sum(opening.fewest * chosen for opening, chosen in targets)
            self._model.add(sum(each.number for each in leaving) >= fewest)

    def _conserve(self, most: int) -> Iterator[Any]:
        """Whoever leaves arrives. It yields the second moves of guests that return to their own host."""
        flows: dict[Kind, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for each in self.leaving:
            flows[each.kind][0].append(each)
        for other in self.arriving:
            flows[other.kind][1].append(other)
        for leaving, arriving in flows.values():
            movers = self._model.new_int_var(0, most, "")
            returns = self._model.new_int_var(0, 0 if self._in_order else most, "")
            self._model.add(sum(each.number for each in leaving) == movers)
            self._model.add(sum(each.number for each in arriving) == movers)
            for here in _by_host(leaving + arriving).values():
                self._model.add(sum(each.number for each in here) <= movers + returns)
            yield returns

    def solve(self, seconds: float) -> tuple[Any, int]:
        """The solver if it found an answer, and a lower bound."""
        solver = self._cp.CpSolver()
        solver.parameters.num_workers = 1  # with more, the answer would depend on timing
        solver.parameters.max_deterministic_time = seconds
        solver.parameters.catch_sigint_signal = False  # signals belong to the caller
        solver.parameters.linearization_level = 2
        status = solver.solve(self._model)
        if status == self._cp.INFEASIBLE:
            return None, NEVER
        if status in (self._cp.OPTIMAL, self._cp.FEASIBLE):
            return solver, math.ceil(solver.best_objective_bound - 1e-6)
        return None, 0


def _by_host(flows: Sequence[Any]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for each in flows:
        found[each.site.name].append(each)
    return found


def _growth(measure: Measure, arriving: list[_Arriving], leaving: list[_Leaving]) -> Any:
    taken = sum(each.amounts[measure] * each.number for each in arriving)
    return taken - sum(n * each.number for each in leaving if (n := each.alike[0].holding.frees(measure)))


def _neighbourhood(board: Board, targets: Sequence[Opening]) -> list[Site]:
    """The hosts of these openings, and as many of the emptiest others as a model of modest size takes."""
    start = board.start
    first = {opening.host: board.site(start, opening.host) for opening in targets}
    sites = list(first.values())
    evicted = list(dict.fromkeys(board.kind_of(tenant, site) for site in sites for tenant in site.tenants))
    kinds = set(evicted)
    for site in sorted(board.sites(start), key=lambda site: -site.room((RESOURCE, MEMORY_MB))):
        if len(sites) * len(kinds) > _MOST_PAIRS:
            break
        if site.name not in first and any(board.could_take(kind, site.name) for kind in evicted):
            sites.append(site)
            kinds.update(board.kind_of(tenant, site) for tenant in site.tenants)
    return sites


def solver_plan(board: Board, most: int, seconds: float) -> State | None:
    """A plan of at most ``most`` moves."""
    with contextlib.suppress(BudgetSpent):
        openings = itertools.islice(board.openings(board.start, board.wanted), _OPENINGS_TRIED)
        targets = [opening for opening in openings if opening.fewest <= most]
        if not targets:
            return None
        model = _Model(board, _neighbourhood(board, targets), targets, most, in_order=True)
        solver, _ = model.solve(seconds)
        if solver is not None:
            target = next(opening for opening, chosen in model.targets if solver.value(chosen))
            return clear(board, _played(board, model, solver), board.wanted, target, Scope(most))
    return None


def _played(board: Board, model: _Model, solver: Any) -> State:
    """As much of the proposal as the scheduler allows. The greedy search makes up for the rest."""
    movers: dict[Kind, list[tuple[Tenant, str]]] = defaultdict(list)
    for each in model.leaving:
        movers[each.kind] += [(tenant, each.site.name) for tenant in each.alike[: solver.value(each.number)]]
    seats = [each for each in model.arriving for _ in range(solver.value(each.number))]
    state = board.start
    while seats:
        ready = _ready(board, state, seats, movers)
        # Large guests first, while there is most choice, and those that land on the planned cells.
        found = next((each for each in ready if each[0]), None) or next(
            _ready(board, state, seats, movers), None
        )
        if found is None:
            break
        _, state, seat, mover = found
        del seats[seat]
        movers[board.kind_of(mover[0], board.site(board.start, mover[1]))].remove(mover)
    return state


def _ready(
    board: Board, state: State, seats: list[_Arriving], movers: dict[Kind, list[tuple[Tenant, str]]]
) -> Iterator[tuple[bool, State, int, tuple[Tenant, str]]]:
    """The moves that can be made now, each with whether the guest gets the cells that the model meant."""
    for index in sorted(range(len(seats)), key=lambda index: seats[index].kind.size, reverse=True):
        seat = seats[index]
        host = seat.site.name
        mover = next((each for each in movers[seat.kind] if each[1] != host), None)
        if mover is None or board.site(state, host).gaps(seat.amounts):
            continue
        if after := board.move(state, *mover, host):
            arrived = board.site(after, host).tenants[-1].holding
            yield all(arrived.frees(m) >= n for m, n in seat.amounts.items()), after, index, mover


def solver_bound(board: Board, most: int, seconds: float) -> int:
    """A lower bound on any plan's moves: above ``most`` if no plan is that short, and 0 for a large fleet."""
    sites = list(board.sites(board.start))
    kinds: set[Kind] = set()
    for site in sites:
        kinds.update(board.kind_of(tenant, site) for tenant in site.tenants)
        if len(sites) * len(kinds) > _MOST_PAIRS:
            return 0
    with contextlib.suppress(BudgetSpent):
        targets = [each for each in board.openings(board.start, board.wanted) if each.fewest <= most]
        return _Model(board, sites, targets, most, in_order=False).solve(seconds)[1]
    return 0
