"""A CP-SAT model of how many guests of each class leave each host, and where they arrive.

The model is a relaxation: it knows only the pools, and it chooses the cells, which is really the scheduler's
job. So its solution is only a proposal to replay through the scheduler, but its lower bound is a true one.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numasched.hardware._internal import Amounts, BudgetSpent, Pool
from numasched.model._internal import MEMORY_MB
from numasched.planning._make_room.greedy import GreedyLimits, clear
from numasched.planning._make_room.hosts import NEVER, Candidate, HostSnapshot, MovableGuest
from numasched.planning._make_room.kinds import GuestKind
from numasched.planning._make_room.moves import move_guest
from numasched.planning._make_room.space import SearchSpace, SearchState

_MAX_PAIRS = 1_500  # hosts times kinds of guest, in one model
_CANDIDATES_TRIED = 6


def is_installed() -> bool:
    return importlib.util.find_spec("ortools") is not None


class _Outflow(NamedTuple):
    host: HostSnapshot
    kind: GuestKind
    guests: list[MovableGuest]
    number: Any


class _Inflow(NamedTuple):
    host: HostSnapshot
    kind: GuestKind
    amounts: Amounts
    number: Any


class _FlowModel:
    """With ``in_order``, a guest may use only room that smaller guests free, so that a valid order exists."""

    def __init__(
        self,
        space: SearchSpace,
        hosts: Sequence[HostSnapshot],
        targets: Sequence[Candidate],
        max_moves: int,
        in_order: bool,
    ) -> None:
        from ortools.sat.python import cp_model

        self._cp: Any = cp_model
        self._model = model = self._cp.CpModel()
        self._in_order = in_order
        self.leaving = [
            _Outflow(host, space.kind_of(guests[0], host), guests, model.new_int_var(0, len(guests), ""))
            for host in hosts
            for guests in space.classes(host)
        ]
        population: dict[GuestKind, int] = defaultdict(int)
        for flow in self.leaving:
            population[flow.kind] += len(flow.guests)
        self.arriving = [
            _Inflow(host, kind, candidate.amounts, model.new_int_var(0, min(count, max_moves), ""))
            for host in hosts
            for kind, count in population.items()
            if host.candidates(kind) and space.could_take(kind, host.name)
            for candidate in host.candidates(kind)
        ]
        self.targets = [(candidate, model.new_bool_var("")) for candidate in targets]
        model.add_exactly_one(chosen for _, chosen in self.targets)
        leaving, arriving = _by_host(self.leaving), _by_host(self.arriving)
        for host in hosts:
            self._keep_within(host, leaving[host.name], arriving[host.name])
        moves = sum(flow.number for flow in self.leaving) + sum(self._conserve(max_moves))
        model.add(moves <= max_moves)
        model.minimize(moves)

    def _keep_within(self, host: HostSnapshot, leaving: list[_Outflow], arriving: list[_Inflow]) -> None:
        targets = [(candidate, chosen) for candidate, chosen in self.targets if candidate.host == host.name]
        demands = [flow.amounts for flow in arriving] + [candidate.amounts for candidate, _ in targets]
        for pool in dict.fromkeys(itertools.chain.from_iterable(demands)):
            takers = [flow for flow in arriving if pool in flow.amounts]
            # An overfull host may stay overfull, unless the request goes there.
            room = max(host.free(pool), 0)
            wanted = [
                (candidate.amounts[pool] + room - host.free(pool), chosen)
                for candidate, chosen in targets
                if pool in candidate.amounts
            ]
            growth = _growth(pool, takers, leaving)
            self._model.add(growth + sum(amount * chosen for amount, chosen in wanted) <= room)
            if wanted:  # this follows from the above, but makes the linear relaxation far tighter
                gap = sum(max(amount - room, 0) * chosen for amount, chosen in wanted)
                self._model.add(_growth(pool, [], leaving) + gap <= 0)
            for size in sorted({flow.kind.size for flow in takers}) if self._in_order else ():
                so_far = [flow for flow in takers if flow.kind.size <= size]
                gone = [flow for flow in leaving if flow.kind.size < size]
                self._model.add(_growth(pool, so_far, gone) <= room)
        if targets:
            min_moves = sum(candidate.min_moves * chosen for candidate, chosen in targets)
            self._model.add(sum(flow.number for flow in leaving) >= min_moves)

    def _conserve(self, max_moves: int) -> Iterator[Any]:
        """Make every guest that leaves arrive. Yield the extra moves of guests that return to their host."""
        flows: dict[GuestKind, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for flow in self.leaving:
            flows[flow.kind][0].append(flow)
        for other in self.arriving:
            flows[other.kind][1].append(other)
        for leaving, arriving in flows.values():
            movers = self._model.new_int_var(0, max_moves, "")
            returns = self._model.new_int_var(0, 0 if self._in_order else max_moves, "")
            self._model.add(sum(flow.number for flow in leaving) == movers)
            self._model.add(sum(flow.number for flow in arriving) == movers)
            for here in _by_host(leaving + arriving).values():
                self._model.add(sum(flow.number for flow in here) <= movers + returns)
            yield returns

    def solve(self, seconds: float) -> tuple[Any, int]:
        """Return the solver if it found a solution, and a lower bound on the moves."""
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
    for flow in flows:
        found[flow.host.name].append(flow)
    return found


def _growth(pool: Pool, arriving: list[_Inflow], leaving: list[_Outflow]) -> Any:
    taken = sum(flow.amounts[pool] * flow.number for flow in arriving)
    return taken - sum(n * flow.number for flow in leaving if (n := flow.guests[0].frees(pool)))


def _neighbourhood(space: SearchSpace, targets: Sequence[Candidate]) -> list[HostSnapshot]:
    """Return the hosts of these candidates, and as many of the emptiest others as fit in the model."""
    start = space.start
    first = {candidate.host: space.host(start, candidate.host) for candidate in targets}
    hosts = list(first.values())
    evicted = list(dict.fromkeys(space.kind_of(guest, host) for host in hosts for guest in host.movable))
    kinds = set(evicted)
    for host in sorted(space.hosts(start), key=lambda host: -host.free(Pool(MEMORY_MB))):
        if len(hosts) * len(kinds) > _MAX_PAIRS:
            break
        if host.name not in first and any(space.could_take(kind, host.name) for kind in evicted):
            hosts.append(host)
            kinds.update(space.kind_of(guest, host) for guest in host.movable)
    return hosts


def solver_plan(space: SearchSpace, max_moves: int, seconds: float) -> SearchState | None:
    """Return a plan of at most ``max_moves`` moves, if the model leads to one."""
    with contextlib.suppress(BudgetSpent):
        candidates = itertools.islice(space.candidates(space.start, space.wanted), _CANDIDATES_TRIED)
        targets = [candidate for candidate in candidates if candidate.min_moves <= max_moves]
        if not targets:
            return None
        model = _FlowModel(space, _neighbourhood(space, targets), targets, max_moves, in_order=True)
        solver, _ = model.solve(seconds)
        if solver is not None:
            target = next(candidate for candidate, chosen in model.targets if solver.value(chosen))
            return clear(
                space, _replay_solution(space, model, solver), space.wanted, target, GreedyLimits(max_moves)
            )
    return None


def _replay_solution(space: SearchSpace, model: _FlowModel, solver: Any) -> SearchState:
    """Make as many of the proposed moves as the scheduler allows. The greedy search does the rest."""
    movers: dict[GuestKind, list[tuple[MovableGuest, str]]] = defaultdict(list)
    for flow in model.leaving:
        movers[flow.kind] += [(guest, flow.host.name) for guest in flow.guests[: solver.value(flow.number)]]
    arrivals = [flow for flow in model.arriving for _ in range(solver.value(flow.number))]
    state = space.start
    while arrivals:
        ready = _possible_moves(space, state, arrivals, movers)
        # Prefer a guest that lands on the planned cells, and a large one while there is most choice.
        found = next((option for option in ready if option[0]), None) or next(
            _possible_moves(space, state, arrivals, movers), None
        )
        if found is None:
            break
        _, state, index, mover = found
        del arrivals[index]
        movers[space.kind_of(mover[0], space.host(space.start, mover[1]))].remove(mover)
    return state


def _possible_moves(
    space: SearchSpace,
    state: SearchState,
    arrivals: list[_Inflow],
    movers: dict[GuestKind, list[tuple[MovableGuest, str]]],
) -> Iterator[tuple[bool, SearchState, int, tuple[MovableGuest, str]]]:
    """Yield the moves that can be made now, each with whether the guest gets the planned cells."""
    for index in sorted(range(len(arrivals)), key=lambda index: arrivals[index].kind.size, reverse=True):
        arrival = arrivals[index]
        name = arrival.host.name
        mover = next((mover for mover in movers[arrival.kind] if mover[1] != name), None)
        if mover is None or space.host(state, name).gaps(arrival.amounts):
            continue
        if after := move_guest(space, state, *mover, name):
            arrived = space.host(after, name).movable[-1]
            yield all(arrived.frees(pool) >= n for pool, n in arrival.amounts.items()), after, index, mover


def solver_bound(space: SearchSpace, max_moves: int, seconds: float) -> int:
    """Return a lower bound on the moves: above ``max_moves`` if no plan is so short, 0 if too large."""
    hosts = list(space.hosts(space.start))
    kinds: set[GuestKind] = set()
    for host in hosts:
        kinds.update(space.kind_of(guest, host) for guest in host.movable)
        if len(hosts) * len(kinds) > _MAX_PAIRS:
            return 0
    with contextlib.suppress(BudgetSpent):
        targets = [c for c in space.candidates(space.start, space.wanted) if c.min_moves <= max_moves]
        return _FlowModel(space, hosts, targets, max_moves, in_order=False).solve(seconds)[1]
    return 0
