"""A device of its own for each unit, all matched together."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.hardware._device_table import union
from numasched.hardware._matching import Matching
from numasched.hardware._problem import Budget
from numasched.hardware._usage import Usage
from numasched.model._cpuset import positions


class Assigner:
    def __init__(self, usage: Usage, distinct_pfs: bool, budget: Budget) -> None:
        self._usage = usage
        self._table = usage.inventory.devices
        self._slots = self._table.port_of if distinct_pfs else None
        self._budget = budget
        self._cells = 0

    def assign(self, options: Sequence[int], cells: int = 0) -> list[int] | None:
        """A device's bit for each unit, as near to these host cells as its options allow."""
        self._budget.spend(1 + len(options))
        if not all(options):
            return None
        self._cells = cells
        matching = Matching(options, self._choose, self._slots)
        if not matching.add_all():
            return None
        picked = sum(matching.picks)
        for parent in positions(picked & self._table.parents):
            if self._table.children[parent] & picked:
                return self._keep_apart(options, cells, parent)
        return matching.picks

    def shortfall(self, options: Sequence[int]) -> int:
        """At least this many units go without."""
        return len(options) - Matching(options, slots=self._slots).add_most()

    def is_plain(self, options: Sequence[int]) -> bool:
        """Whether taking one of these devices never rules out another."""
        offered = 0
        for option in options:
            offered |= option
        return (
            self._slots is None and not union(self._table.children, offered & self._table.parents) & offered
        )

    def _keep_apart(self, options: Sequence[int], cells: int, parent: int) -> list[int] | None:
        """Do without the PF's VFs, or else without the PF."""
        children = self._table.children[parent]
        picks = self.assign([option & ~children for option in options], cells)
        if picks is not None:
            return picks
        # Had a like PF been of use as a whole, this one would have been too.
        alike = self._alike(options, parent)
        return self.assign([option & ~alike for option in options], cells)

    def _alike(self, options: Sequence[int], parent: int) -> int:
        table = self._table
        facts = [*set(options), table.virtual]

        def family(device: int) -> object:
            children = table.children[device]
            if table.relatives[device] != children or children & table.parents or table.virtual >> device & 1:
                return device  # part of a longer chain, so like no other
            roles = [[fact >> member & 1 for fact in facts] for member in [device, *positions(children)]]
            return roles[0], sorted(roles[1:])

        own = family(parent)
        return sum([1 << other for other in positions(table.parents) if family(other) == own])

    def _choose(self, free: int, taken: int) -> int:
        """Narrow by each preference in turn, skipping any that would leave nothing."""
        table = self._table
        if taken:
            free = free & ~union(table.relatives, taken) or free
            free = free & union(table.mates, taken) or free
        if self._cells:
            free = self._nearest(free)
        if taken and table.switches:
            free = free & union(table.switch_of, taken) or free
        if table.link_groups:
            free = by_breakage(self._usage, free)[0]
        # A first VF takes its whole PF out of use, so go on with the ports that have lost theirs.
        spent_ports = table.parents & (self._usage.blocked | union(table.relatives, taken))
        free = free & union(table.children, spent_ports) or free
        return free & -free

    def _nearest(self, devices: int) -> int:
        on_cell = self._table.on_cell
        local = devices & self._table.on(self._cells)
        if local:
            return local
        distances = self._usage.inventory.topology.distances
        rows = [distances[cell] for cell in positions(self._cells)]
        by_distance: dict[int, int] = {}
        for cell, members in enumerate(on_cell):
            if members & devices:
                distance = min([row[cell] for row in rows])
                by_distance[distance] = by_distance.get(distance, 0) | members & devices
        return by_distance[min(by_distance)] if by_distance else devices


def breakage(usage: Usage, devices: int) -> int:
    """The sizes of the wholly free link groups that taking these devices would break."""
    groups = usage.inventory.devices.link_groups
    return sum([group.bit_count() for group in groups if group & devices and not group & usage.blocked])


def by_breakage(usage: Usage, devices: int) -> list[int]:
    """The devices in tiers, those that break the least first."""
    tiers: dict[int, int] = {}
    for device in positions(devices):
        cost = breakage(usage, 1 << device)
        tiers[cost] = tiers.get(cost, 0) | 1 << device
    return [tiers[cost] for cost in sorted(tiers)]
