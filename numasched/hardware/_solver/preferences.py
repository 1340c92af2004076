"""Which of the valid assignments is best: the order of host cells, and the preferences for devices."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from numasched.hardware._config import FitConfig
from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.cpus import l3_span
from numasched.hardware._resources.devices import near
from numasched.hardware._resources.functions import count_changes
from numasched.hardware._solver.constraints import FitConstraints, required, satisfy
from numasched.hardware._solver.locality import (
    Choice,
    least_fragmentation,
    link_choices,
    one_switch,
    pair_choices,
    slots_by_requester,
)
from numasched.hardware._solver.matching import match_cells
from numasched.hardware._solver.problem import (
    Assignment,
    Budget,
    BudgetSpent,
    Problem,
    allowed_cells,
    problem_of,
    usable_cells,
)
from numasched.hardware._solver.provider_choices import local_provider, provider_choices
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._solver.slice_search import SliceChoice
from numasched.hardware._topology import Topology
from numasched.hardware._usage import Usage
from numasched.model import NumaPolicy
from numasched.model._internal import Locality, bits_of

# Preferences never decide whether a host fits, so they get a small budget of their own.
_STEPS_FOR_PREFERENCES = 20_000

_STRICTER = {
    NumaPolicy.REQUIRED: (),
    NumaPolicy.SOCKET: (NumaPolicy.REQUIRED,),
    NumaPolicy.LEGACY: (NumaPolicy.REQUIRED,),
    NumaPolicy.PREFERRED: (NumaPolicy.REQUIRED, NumaPolicy.SOCKET),
}


def best_assignment(usage: Usage, demand: GuestDemand, config: FitConfig) -> Assignment | None:
    """Return a valid assignment that meets all the preferences it can. Raises `BudgetSpent` if undecided."""
    locality, topology = demand.guest.locality, usage.inventory.topology
    allowed = allowed_cells(usage, demand, locality.l3)
    ranked = _ranked_cells(usage, demand, usable_cells(allowed), config.pack_cells) if allowed else []
    (least_spread, order), *other_orders = _compact_orders(topology, ranked, len(allowed))
    providers = provider_choices(usage, demand)
    has_devices = demand.device_slots or demand.functions or demand.slices
    if not (has_devices or demand.networks or demand.memory_cells or providers):
        host_cells = match_cells(allowed, order) if allowed else []
        if host_cells is None:
            return None
        if not other_orders or _spread(topology, host_cells) <= least_spread:
            return Assignment(host_cells, [])
    search = CellSearch(usage, demand, order, Budget(config.search_limit), locality.distinct_pfs)
    constraints = required(demand, problem_of(usage, demand, allowed), locality)
    if demand.slices:
        constraints = constraints._replace(slices=(SliceChoice(locality, ranked=True),))
    if providers:
        constraints = constraints._replace(providers=providers)
    solved = satisfy(search, constraints)
    if solved is None:
        return None
    if not (other_orders or demand.memory_cells) and _has_one_local_device(usage, solved[1]):
        return solved[1]
    optimizer = _Optimizer(search, constraints, solved)
    search.budget.left = _STEPS_FOR_PREFERENCES
    with contextlib.suppress(BudgetSpent):
        optimizer.improve_devices(locality)
        optimizer.reduce_spread(other_orders)
        optimizer.prefer_near_memory()
    search.budget.left = _STEPS_FOR_PREFERENCES
    return optimizer.result()


def _has_one_local_device(usage: Usage, assignment: Assignment) -> bool:
    """Recognise the usual guest with a device, whose assignment no preference could improve."""
    table = usage.inventory.devices
    host_cells, devices, function_devices, slice_devices, providers = assignment
    if providers and any(_is_far(usage, assignment, provider) for provider in providers):
        return False
    if len(devices) != 1 or function_devices or slice_devices or table.link_groups:
        return False
    return not host_cells or table.cell_of[devices[0].bit_length() - 1] in host_cells


def _is_far(usage: Usage, assignment: Assignment, provider: int) -> bool:
    cell = usage.inventory.providers.nodes[provider].cell
    return bool(assignment.host_cells) and cell is not None and cell not in assignment.host_cells


def _ranked_cells(usage: Usage, demand: GuestDemand, usable: int, pack: bool) -> list[int]:
    """Return the usable cells, best first."""
    guest, pins = demand.guest, demand.max_pins
    table = usage.inventory.devices
    # Cells with free devices come last, to keep them for the guests that need those. The search still moves
    # a guest to the cells of its own devices. Last of all come cells with devices that it has no use for.
    available = usage.free_devices | table.reconfigurable | table.sliced
    unwanted = available & ~table.parents
    for wanted in demand.devices:
        unwanted &= ~table.accepted_by(wanted.request)
    if demand.functions:
        unwanted &= ~table.reconfigurable
    if demand.slices:
        unwanted &= ~table.sliced
    sign = 1 if pack else -1
    keys = []
    for index, counts in enumerate(usage.cells):
        if usable >> index & 1:
            layout, devices = counts.layout, table.on_cell[index]
            keys.append(
                (
                    2 if unwanted & devices else 1 if available & devices else 0,
                    l3_span(layout, counts.free, pins, guest.thread_policy) if layout.l3_groups else pins > 0,
                    (counts.whole_cores + 1) * layout.width <= pins,  # the guest would share cores
                    sign * (counts.free_cpus if pins else counts.floating_room),
                    sign * counts.memory_room,
                    index,
                )
            )
    keys.sort()
    return [key[-1] for key in keys]


def _compact_orders(topology: Topology, ranked: list[int], wanted: int) -> list[tuple[int, list[int]]]:
    """Return an order of the cells for each neighbourhood, with the spread of its first ``wanted`` cells.

    The order with the least spread comes first. Among equals, the one that starts with the better cell does.
    """
    if wanted < 2 or len(ranked) <= wanted:
        return [(0, ranked)]
    seeds: dict[int, int] = {}
    for cell in ranked:
        seeds.setdefault(topology.neighbourhood[cell], cell)
    orders = [sorted(ranked, key=topology.distances[seed].__getitem__) for seed in seeds.values()]
    return sorted([(_spread(topology, order[:wanted]), order) for order in orders], key=lambda pair: pair[0])


def _spread(topology: Topology, cells: Sequence[int]) -> int:
    """Return the sum of the distances among these cells."""
    distances = topology.distances
    return sum([distances[a][b] for a in cells for b in cells])


class _Optimizer:
    """Improves a valid assignment by adding each preference as a constraint, and keeping it if it can be met.

    No preference may add to the number of functions to program.
    """

    def __init__(
        self, search: CellSearch, constraints: FitConstraints, solved: tuple[Problem, Assignment]
    ) -> None:
        self._search = search
        self._constraints = constraints
        self._narrowed, self._assignment = solved

    def improve_devices(self, locality: Locality) -> None:
        table, demand = self._search.table, self._search.demand
        slots = demand.device_slots
        if table.link_groups and not locality.links:
            for choice in link_choices(slots):
                self._prefer_links(choice)
        if self._assignment.host_cells:
            self._prefer_near_devices()
            self._prefer_near_functions()
            if demand.slices:
                self._prefer_near_slices(locality)
            self._prefer_near_providers()
        parts = len(slots) + len(demand.functions) + bool(demand.slices)
        if table.switches and not self._constraints.switch and parts > 1:
            self._prefer_shared_switches()
        if table.link_groups:
            for slot, *others in slots_by_requester(slots):
                options = self._constraints.problem.options[slot]
                if not others and any(group & options for group in table.link_groups):
                    self._prefer_links(partial(least_fragmentation, slot))

    def reduce_spread(self, orders: list[tuple[int, list[int]]]) -> None:
        """Try the other orders of cells, for as long as one of them could give closer cells."""
        topology = self._search.usage.inventory.topology
        for least_spread, order in orders:
            current = _spread(topology, self._assignment.host_cells)
            if current <= least_spread:
                return
            self._search.order = order
            solved = self._solve_again(self._constraints)
            if solved is not None and _spread(topology, solved[1].host_cells) < current:
                self._narrowed, self._assignment = solved

    def prefer_near_memory(self) -> None:
        """Give each guest cell without CPUs the host cell nearest to the guest's CPUs, which stay put."""
        search, memory_cells = self._search, self._search.demand.memory_cells
        if not memory_cells:
            return
        problem, topology = self._constraints.problem, search.usage.inventory.topology
        with_cpus = {
            cell: host for cell, host in enumerate(self._assignment.host_cells) if cell not in memory_cells
        }
        for guest_cell, host_cell in with_cpus.items():
            problem = problem.with_cell(guest_cell, host_cell)
        rows = [topology.distances[host_cell] for host_cell in with_cpus.values()]
        # Among equally near cells, leave those with CPUs to the guests that need CPUs.
        nearest = sorted(
            search.order,
            key=lambda cell: (sorted([row[cell] for row in rows]), topology.has_cpus[cell]),
        )
        for guest_cell in memory_cells:
            for host_cell in nearest:
                narrowed = problem.with_cell(guest_cell, host_cell)
                if narrowed.allowed[guest_cell] and self._prefer(
                    self._constraints._replace(problem=narrowed)
                ):
                    problem = narrowed
                    break

    def result(self) -> Assignment:
        """Return the assignment, with the best of the devices that meet its constraints."""
        if self._search.rank_devices:
            return self._assignment
        problem = self._narrowed._replace(policies=self._constraints.problem.policies)
        return self._search.refine(problem, self._assignment)

    def _solve_again(self, constraints: FitConstraints) -> tuple[Problem, Assignment] | None:
        search = self._search
        changes = count_changes(search.usage, search.demand.functions, self._assignment.function_devices)
        return satisfy(search, constraints, changes)

    def _prefer(self, constraints: FitConstraints) -> bool:
        solved = self._solve_again(constraints)
        if solved is not None:
            self._constraints, (self._narrowed, self._assignment) = constraints, solved
        return solved is not None

    def _prefer_links(self, choice: Choice) -> None:
        self._prefer(self._constraints._replace(links=(*self._constraints.links, choice)))

    def _prefer_shared_switches(self) -> None:
        before = self._constraints
        together = self._prefer(before._replace(switch=(one_switch,)))
        if not (together or before.pairs) and (pairs := pair_choices(self._search.demand.device_slots)):
            self._prefer(before._replace(pairs=pairs))

    def _prefer_near_devices(self) -> None:
        problem, inventory = self._constraints.problem, self._search.usage.inventory
        policies = list(problem.policies)
        failed: set[tuple[int, NumaPolicy]] = set()
        for slot, policy in self._stricter_policies():
            preference, before = (problem.options[slot], policy), policies[slot]
            if preference in failed or before is NumaPolicy.REQUIRED:
                continue
            policies[slot] = policy
            if self._assignment.devices[slot] & near(inventory, policy, bits_of(self._assignment.host_cells)):
                continue
            if not self._prefer(self._with_policies(policies)):
                policies[slot] = before
                failed.add(preference)
        self._constraints = self._with_policies(policies)

    def _stricter_policies(self) -> Iterator[tuple[int, NumaPolicy]]:
        """Yield each slot with each NUMA policy that is stricter than its own, the strictest policy first."""
        demand = self._search.demand
        for stricter in (NumaPolicy.REQUIRED, NumaPolicy.SOCKET):
            for slot, policy in enumerate(demand.slot_policies):
                if stricter in _STRICTER[policy] and demand.device_slots[slot].guest_cell is None:
                    yield slot, stricter

    def _with_policies(self, policies: list[NumaPolicy]) -> FitConstraints:
        problem, *choices = self._constraints
        return FitConstraints._make([Problem(*problem[:3], tuple(policies)), *choices])

    def _prefer_near_slices(self, locality: Locality) -> None:
        """Put as many slices as possible on the guest's cells."""

        def prefer(near: frozenset[int]) -> bool:
            return self._prefer(
                self._constraints._replace(slices=(SliceChoice(locality, near, ranked=True),))
            )

        requests = self._search.demand.slices
        untied = [number for number, request in enumerate(requests) if request.guest_cell is None]
        if not untied or prefer(frozenset(untied)):
            return
        near, failed = frozenset[int](), set()
        for number in untied if untied[1:] else ():
            if requests[number] not in failed and prefer(near | {number}):
                near |= {number}
            else:
                failed.add(requests[number])

    def _prefer_near_providers(self) -> None:
        usage = self._search.usage
        for part in range(len(self._assignment.providers)):
            provider, choices = self._assignment.providers[part], list(self._constraints.providers)
            if usage.inventory.providers.nodes[provider].cell is not None:
                choices[part] = local_provider
                constraints = self._constraints._replace(providers=tuple(choices))
                if _is_far(usage, self._assignment, provider):
                    self._prefer(constraints)
                else:
                    self._constraints = constraints

    def _prefer_near_functions(self) -> None:
        cell_of = self._search.table.cell_of
        for index, request in enumerate(self._search.demand.functions):
            if request.guest_cell is None:
                constraints = self._constraints._replace(near=(*self._constraints.near, index))
                if cell_of[self._assignment.function_devices[index]] in self._assignment.host_cells:
                    self._constraints = constraints
                else:
                    self._prefer(constraints)
