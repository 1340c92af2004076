"""Which host cells a guest can use, and which it should."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.hardware._demand import Needs
from numasched.hardware._pins import keeps_l3, l3_span
from numasched.hardware._topology import Topology
from numasched.hardware._usage import Usage


def cell_edges(usage: Usage, needs: Needs, l3: bool) -> tuple[int, ...]:
    """For each guest cell, the host cells that could take it. ``l3`` adds the demand of locality:l3."""
    cells, for_l3, known = needs.last_edges
    if cells is usage.cells and for_l3 is l3:
        return known
    guest = needs.guest
    edges = [0] * len(guest.cells)
    for thresholds, pins, members in needs.kinds:
        edge = 0
        for index, counts in enumerate(usage.cells):
            for measure, amount, _, _, _ in thresholds:
                if measure(counts) < amount:
                    break
            else:
                if not l3 or keeps_l3(counts, pins, guest.thread_policy):
                    edge |= 1 << index
        for member in members:
            edges[member] = edge
    needs.last_edges = usage.cells, l3, (found := tuple(edges))
    return found


def ranked_cells(usage: Usage, needs: Needs, usable: int, pack: bool) -> list[int]:
    """The usable cells, best first."""
    guest, pins = needs.guest, needs.most_pins
    table = usage.inventory.devices
    # A guest's own devices draw it to their cells in the search. Any other cell with devices is spared.
    spared = usage.free_devices | table.reconfigurable
    # Among cells with devices, it spares first those with any that it has no use for.
    unwanted = spared & ~table.parents
    for demand in needs.demands:
        unwanted &= ~table.accepted_by(demand.request)
    if needs.functions:
        unwanted &= ~table.reconfigurable
    sign = 1 if pack else -1
    keys = []
    for index, counts in enumerate(usage.cells):
        if usable >> index & 1:
            layout, devices = counts.layout, table.on_cell[index]
            keys.append(
                (
                    2 if unwanted & devices else 1 if spared & devices else 0,
                    l3_span(layout, counts.free, pins, guest.thread_policy),
                    (counts.whole_cores + 1) * layout.width <= pins,  # it would share cores
                    sign * (counts.free_cpus if pins else counts.floating_room),
                    sign * counts.memory_room,
                    index,
                )
            )
    keys.sort()
    return [key[-1] for key in keys]


def close_orders(topology: Topology, ranked: list[int], wanted: int) -> list[tuple[int, list[int]]]:
    """Orders of the cells that each start in another neighbourhood, with the spread of their first cells.

    The most compact comes first, and among equals the one that starts with the better cell.
    """
    if wanted < 2 or len(ranked) <= wanted:
        return [(0, ranked)]
    seeds: dict[int, int] = {}
    for cell in ranked:
        seeds.setdefault(topology.neighbourhood[cell], cell)
    orders = [sorted(ranked, key=topology.distances[seed].__getitem__) for seed in seeds.values()]
    return sorted([(spread(topology, order[:wanted]), order) for order in orders], key=lambda pair: pair[0])


def spread(topology: Topology, cells: Sequence[int]) -> int:
    """The sum of the distances among these cells."""
    distances = topology.distances
    return sum([distances[a][b] for a in cells for b in cells])
