"""Every way to fit a guest on a host, for a search that must leave room for other guests.

The ordinary fit skips whatever makes no difference to its own guest. Here two cells or devices count as
equal only if no guest at all could tell them apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import attrs

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import functions, slices
from numasched.hardware._resources.memory import pool_serves
from numasched.hardware._resources.providers import uses_providers
from numasched.hardware._solver.constraints import required
from numasched.hardware._solver.locality import Choice, solve
from numasched.hardware._solver.problem import (
    Assignment,
    Budget,
    Problem,
    allowed_cells,
    problem_of,
    usable_cells,
)
from numasched.hardware._solver.provider_choices import provider_choices
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._usage import CellCounts, Usage
from numasched.model import AllocatedCell, AllocatedDevice, Allocation, Guest, PageChoice, ThreadPolicy
from numasched.model._internal import copy_allocation, positions


def only_counts_cells(usage: Usage, demands: Sequence[GuestDemand]) -> bool:
    """Tell whether these guests want nothing of a cell but its CPUs and memory."""
    return not any(
        demand.device_slots
        or demand.functions
        or demand.slices
        or demand.networks
        or uses_providers(usage.inventory.providers, demand.guest)
        for demand in demands
    )


def usage_key(usage: Usage, any_order: bool = False) -> Hashable:
    """Return a key that is equal for usages of one inventory with the same room for further guests."""
    cells = list(map(_cell_key, usage.cells))
    rest = usage.blocked, *[frozenset(part.items()) for part in (usage.used, usage.held, usage.slices)]
    return tuple(sorted(cells) if any_order else cells), rest


def _cell_key(counts: CellCounts) -> tuple[object, ...]:
    layout = counts.layout
    # The counts say all that matters of the free CPUs, unless cores are wide or caches are split.
    which = counts.free if layout.width > 2 or layout.l3_groups else 0
    return counts[2:], layout.width, layout.pools, which


def alternatives_are_complete(usage: Usage, demands: Sequence[GuestDemand]) -> bool:
    """Tell whether `assignments` and `variants` cover every way to fit these guests together.

    The pins within a cell are never varied, and providers are told apart only as one guest sees them.
    """
    topology, tree = usage.inventory.topology, usage.inventory.providers
    pinned = [demand.guest for demand in demands if demand.max_pins]
    if topology.split_l3 and len(pinned) > 1 and any(guest.locality.l3 for guest in pinned):
        return False
    in_pairs = [guest for guest in pinned if guest.thread_policy is ThreadPolicy.REQUIRE]
    if in_pairs and len(pinned) > 1 and any(cell.width > 2 for cell in topology.cells):
        return False
    views = {
        (
            tree.classes.intersection(demand.guest.resources),
            any(part.slot is not None for part in demand.providers.parts),
            any(part.subtree is not None for part in demand.providers.parts),
        )
        for demand in demands
        if tree.nested and uses_providers(tree, demand.guest)
    }
    return len(views) < 2


def assignments(usage: Usage, demand: GuestDemand, budget: Budget, by_counts: bool) -> Iterator[Assignment]:
    """Yield the guest's assignments. With ``by_counts``, cells with equal counts are equal."""
    locality = demand.guest.locality
    problem = problem_of(usage, demand, allowed_cells(usage, demand, locality.l3))
    order = positions(usable_cells(problem.allowed))
    search = CellSearch(usage, demand, order, budget, locality.distinct_pfs)
    search.rank_devices = False
    rules = required(demand, problem, locality)
    choices: list[Choice] = [
        *[partial(_host_cells, cell, by_counts) for cell in range(len(problem.allowed))],
        *provider_choices(usage, demand),
        *[_function_devices] * len(demand.functions),
        *[_slice_devices] * len(demand.slices),
        *[partial(_whole_devices, slot) for slot in range(len(demand.device_slots))],
    ]
    path = [iter([problem])]
    while path:
        narrowed = next(path[-1], None)
        if narrowed is None:
            path.pop()
        elif len(path) > len(choices):
            if solved := solve(search, narrowed, rules.links + rules.switch + rules.pairs):
                yield solved[1]
        elif solve(search, narrowed, rules.links + rules.switch):
            path.append(iter(choices[len(path) - 1](search, narrowed)))


def _host_cells(guest_cell: int, by_counts: bool, search: CellSearch, problem: Problem) -> Iterator[Problem]:
    demand, cells = search.demand, problem.allowed[guest_cell]
    tied = {part.guest_cell for part in demand.device_slots} | {part.guest_cell for part in demand.functions}
    tied |= {part.guest_cell for part in demand.slices}
    (equals,) = [kind.members for kind in demand.cell_kinds if guest_cell in kind.members]
    earlier = [cell for cell in equals if cell < guest_cell and cell not in tied]
    if earlier and guest_cell not in tied:  # equal guest cells take their host cells in ascending order
        cells &= -problem.allowed[earlier[-1]]
    tried = set()
    for cell in positions(cells):
        # With unlike guest cells, a swap of two host cells could break the order of the equal ones.
        signature = _cell_key(search.usage.cells[cell]) if by_counts and len(demand.cell_kinds) == 1 else cell
        if signature not in tried:
            tried.add(signature)
            yield problem.with_cell(guest_cell, cell)


def _device_signature(usage: Usage, device: int) -> Hashable:
    """Return all that relates a device to the rest of its host."""
    table, bit = usage.inventory.devices, 1 << device
    return (
        next((members for members in table.kinds.values() if members & bit), 0),
        table.cell_of[device],
        table.switch_of[device],
        table.relatives[device],
        table.iommu_peers[device] and table.iommu_peers[device] | bit,
        table.port_of[device] if table.virtual & bit else 0,
        *[group & bit != 0 for group in table.link_groups],
        *[node.devices & bit != 0 for node in usage.inventory.providers.nodes],
    )


def _whole_devices(slot: int, search: CellSearch, problem: Problem) -> Iterator[Problem]:
    slots, options = search.demand.device_slots, list(problem.options)
    equals = [
        later
        for later in range(slot + 1, len(slots))
        if slots[later] == slots[slot] and options[later] == options[slot]
    ]
    by_signature: dict[Hashable, int] = {}
    for device in positions(options[slot]):
        signature = _device_signature(search.usage, device)
        by_signature[signature] = by_signature.get(signature, 0) | 1 << device
    for members in by_signature.values():
        bit = members & -members
        narrowed = [option & ~bit for option in options]
        narrowed[slot] = bit
        yield problem._replace(options=tuple(narrowed))
        for later in equals:  # every way with a device like this one has been yielded
            options[later] &= ~members


def _function_devices(search: CellSearch, problem: Problem) -> Iterator[Problem]:
    usage, requests, chosen = search.usage, search.demand.functions, problem.function_devices
    request = requests[len(chosen)]
    for device in functions.devices_for(usage, request.functions):
        search.budget.spend(1)
        here = [other for other, on in zip(requests, (*chosen, device), strict=False) if on == device]
        if functions.can_provide(usage, device, [name for other in here for name in other.functions]) and (
            narrowed := _with_shared_device(search, problem, device, request.guest_cell)
        ):
            yield narrowed._replace(function_devices=(*chosen, device))


def _slice_devices(search: CellSearch, problem: Problem) -> Iterator[Problem]:
    usage, requests, chosen = search.usage, search.demand.slices, problem.slice_devices
    request, tried = requests[len(chosen)], set()
    first = chosen[-1] if chosen and requests[len(chosen) - 1] == request else 0
    for device in slices.rooms(usage, request):
        search.budget.spend(1)
        state = slices.state_of(usage, device)
        names = tuple([other.name for other, on in zip(requests, chosen, strict=False) if on == device])
        signature = device if names else (state, _device_signature(usage, device))
        if device >= first and signature not in tried and slices.can_hold(state, (*names, request.name)):
            tried.add(signature)
            if narrowed := _with_shared_device(search, problem, device, request.guest_cell):
                yield narrowed._replace(slice_devices=(*chosen, device))


def _with_shared_device(
    search: CellSearch, problem: Problem, device: int, guest_cell: int | None
) -> Problem | None:
    distinct_pfs = search.demand.guest.locality.distinct_pfs
    return search.with_shared_device(problem, device, guest_cell, False, distinct_pfs)


def variants(usage: Usage, guest: Guest, allocation: Allocation, budget: Budget) -> Iterator[Allocation]:
    """Yield the allocation with each choice of page sizes, and of starts for its slices."""
    by_id = {cell.id: cell for cell in guest.cells}
    sizes = [list(_page_sizes(usage, by_id[cell.guest_cell].page_size, cell)) for cell in allocation.cells]
    for cells in itertools.product(*sizes):
        for devices in _slice_starts(usage, allocation.devices, budget):
            yield copy_allocation(allocation, cells=cells, devices=devices)


def _page_sizes(
    usage: Usage, wanted: int | PageChoice | None, cell: AllocatedCell
) -> Iterator[AllocatedCell]:
    yield cell
    counts = usage.cells[usage.inventory.topology.index[cell.host_cell]]
    for pool, room in zip(counts.layout.pools, counts.pool_room, strict=True):
        is_other = pool.size_kb != cell.page_size_kb and room >= cell.memory_mb
        if is_other and wanted is not None and pool_serves(pool, wanted, cell.memory_mb):
            yield attrs.evolve(cell, page_size_kb=pool.size_kb)


def _slice_starts(
    usage: Usage, entries: tuple[AllocatedDevice, ...], budget: Budget
) -> Iterator[tuple[AllocatedDevice, ...]]:
    yield entries
    if not any(entry.slice for entry in entries):
        return
    index = usage.inventory.devices.index
    stack: list[tuple[tuple[AllocatedDevice, ...], dict[str, int]]] = [((), {})]
    while stack:
        budget.spend(1)
        done, used = stack.pop()
        if len(done) == len(entries):
            yield done
            continue
        entry = entries[len(done)]
        if entry.slice is None:
            stack.append(((*done, entry), used))
            continue
        state = slices.state_of(usage, index[entry.address])
        taken = used.get(entry.address, state.used)
        equals = [
            other.start or 0 for other in done if (other.address, other.slice) == (entry.address, entry.slice)
        ]
        stack += [
            ((*done, attrs.evolve(entry, start=start)), {**used, entry.address: taken | span})
            for start, span in state.geometry.spans[entry.slice].items()
            if not span & taken and start >= max(equals, default=0)
        ]
