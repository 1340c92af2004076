"""Upper bounds on how many guests each host could take. They prove refusals, and never that guests fit."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from numasched.hardware._arrays.cells import Array, Mask
from numasched.hardware._arrays.fleet import UNKNOWN, FleetArrays
from numasched.hardware._arrays.screen import cell_tests
from numasched.hardware._demand import CellKind, GuestDemand
from numasched.hardware._resources import functions, slices
from numasched.hardware._resources.base import Pool
from numasched.hardware._resources.providers import PROVIDED, WHOLE_TREE
from numasched.hardware._usage import Usage, free
from numasched.model import NumaPolicy, PageChoice
from numasched.model._internal import DISK_GB, MAX_INSTANCES, PCPU

# Pools of several sizes can serve these, and a cell's count knows only the largest.
_SEVERAL_POOLS = (PageChoice.ANY, PageChoice.LARGE)


def total_left(usage: Usage, name: str) -> int | None:
    """Return what the host and its nested providers have left of a class, or None if that sets no bound."""
    inventory = usage.inventory
    if name in inventory.providers.shared_classes:
        return None
    if name in inventory.providers.classes:
        return free(usage, Pool(PROVIDED, WHOLE_TREE, name))
    if (name == PCPU and inventory.legacy) or (name == DISK_GB and not inventory.tracks_disk):
        return None
    return inventory.capacity.get(name, 0) - usage.used.get(name, 0)


def device_pools(arrays: FleetArrays, demand: GuestDemand) -> dict[Hashable, tuple[int, Array]]:
    """Return, for each set of kinds of device, how many the guest needs and how many each host has free."""
    pools: dict[Hashable, tuple[int, Array]] = {}
    for request, amount, _ in demand.devices:
        kinds = arrays.devices.kinds_for(request)
        earlier, left = pools.get(kinds) or (0, arrays.devices.free_for(request).on_host)
        pools[kinds] = earlier + amount, left
    return pools


def most_guests(arrays: FleetArrays, demand: GuestDemand, hosts: Mask) -> Array:
    """Bound the number of such guests that each of these hosts has the cells and devices for."""
    most = np.where(hosts, MAX_INSTANCES, 0)
    tests = cell_tests(arrays.cells, demand, l3=False)
    for kind, passing in zip(demand.cell_kinds, tests, strict=True):
        by_cells = _most_by_cells(arrays, demand, kind, passing)
        wide = arrays.cells.wide
        most = np.minimum(most, by_cells if wide is None else np.where(wide, most, by_cells))
    for amount, left in device_pools(arrays, demand).values():
        most = np.minimum(most, left // amount)
    if demand.slices or demand.functions:
        known = arrays.answers(("most guests", tuple(demand.slice_counts.items()), demand.functions))
        for row in (hosts & (known == UNKNOWN)).nonzero()[0].tolist():
            known[row] = _most_by_shared_devices(arrays.usages[row], demand)
        most = np.where(hosts, np.minimum(most, known), 0)
    return most


def _most_by_cells(arrays: FleetArrays, demand: GuestDemand, kind: CellKind, passing: Mask) -> Array:
    cells = arrays.cells
    per_cell = np.where(passing, MAX_INSTANCES, 0)
    for measure, amount, _, _, takes, page_size in kind.requirements:
        if takes is not None and amount and page_size not in _SEVERAL_POOLS:
            per_cell = np.minimum(per_cell, measure(cells).clip(min=0) // np.int64(amount))
    if len(demand.guest.cells) == 1:
        for request, amount, _ in demand.local_devices:
            anywhere = request.policy is NumaPolicy.LEGACY and arrays.devices.any_on_unknown_cell
            if request.guest_cell is not None or not (anywhere or request.policy is NumaPolicy.SOCKET):
                per_cell = np.minimum(per_cell, arrays.devices.free_for(request).on_cell // amount)
    total, wanted = cells.fold(np.add, per_cell), len(kind.members)
    if wanted == 1:
        return total
    # A host cell serves each guest once at most, so the other cells must supply the rest.
    most: Array = np.minimum(total // wanted, (total - cells.fold(np.maximum, per_cell)) // (wanted - 1))
    return most


def _most_by_shared_devices(usage: Usage, demand: GuestDemand) -> int:
    counts = [sum(slices.rooms(usage, wanted).values()) // n for wanted, n in demand.slice_counts.items()]
    for request in demand.functions:
        names = request.functions
        counts.append(
            sum(
                min(free(usage, Pool(functions.SHARES, device, name)) // names.count(name) for name in names)
                for device in functions.devices_for(usage, names)
            )
        )
    return min(MAX_INSTANCES, *counts)
