"""A device of its own for each unit, all matched together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from numasched.hardware._device_table import union
from numasched.hardware._matching import Matching
from numasched.hardware._problem import Budget
from numasched.hardware._usage import Usage
from numasched.model._internal import positions


class Assigner:
    def __init__(self, usage: Usage, distinct_pfs: bool, budget: Budget) -> None:
        self._usage = usage
        self._table = usage.inventory.devices
        self._slots = self._table.port_of if distinct_pfs else None
        self._budget = budget
        self._cells = 0
        self._noted = self._relatives = self._mates = self._switches = 0
        self._by_distance: list[int] = []
        self._by_breakage: list[int] = []

    def assign(self, options: Sequence[int], cells: int | None = None) -> list[int] | None:
        """A device's bit for each unit: any, or given the guest's host ``cells``, the best."""
        self._budget.spend(1 + len(options))
        if not all(options):
            return None
        self._noted = self._relatives = self._mates = self._switches = 0
        if cells is not None:
            self._cells, self._by_distance = cells, []
            matching = Matching(options, self._choose, self._slots)
        elif self._table.parents & reduce(or_, options, 0):
            matching = Matching(options, self._choose_unrelated, self._slots)
        else:
            matching = Matching(options, slots=self._slots)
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

    def count(self, devices: int) -> int:
        """How many of these devices one guest could have, at most."""
        if self._slots is None:
            return devices.bit_count()
        count = 0
        while devices:
            devices &= ~self._slots[devices.bit_length() - 1]
            count += 1
        return count

    def is_plain(self, options: Sequence[int]) -> bool:
        """Whether taking one of these devices never rules out another."""
        offered = reduce(or_, options, 0)
        return (
            self._slots is None and not union(self._table.children, offered & self._table.parents) & offered
        )

    def _keep_apart(self, options: Sequence[int], cells: int | None, parent: int) -> list[int] | None:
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

    def _note(self, taken: int) -> None:
        """Keep up with what is related to the devices taken, which only grow in number."""
        table, new = self._table, taken & ~self._noted
        self._noted = taken
        self._relatives |= union(table.relatives, new)
        self._mates |= union(table.mates, new)
        self._switches |= union(table.switch_of, new)

    def _choose_unrelated(self, free: int, taken: int) -> int:
        self._note(taken)
        free = free & ~self._relatives or free
        return free & -free

    def _choose(self, free: int, taken: int) -> int:
        """Narrow by each preference in turn, skipping any that would leave nothing."""
        table = self._table
        if taken:
            self._note(taken)
            free = free & ~self._relatives or free
            free = free & self._mates or free
        if self._cells:
            free = free & table.on(self._cells) or self._nearest(free)
        free = free & self._switches or free
        if table.link_groups:
            self._by_breakage = self._by_breakage or by_breakage(self._usage, table.whole)
            free = _first_tier(self._by_breakage, free)
        # A first VF takes its whole PF out of use, so go on with the ports that have lost theirs.
        spent_ports = table.parents & (self._usage.blocked | self._relatives)
        free = free & union(table.children, spent_ports) or free
        return free & -free

    def _nearest(self, devices: int) -> int:
        if not self._by_distance:
            distances = self._usage.inventory.topology.distances
            rows = [distances[cell] for cell in positions(self._cells)]
            tiers: dict[int, int] = {}
            for cell, members in enumerate(self._table.on_cell):
                distance = min([row[cell] for row in rows])
                tiers[distance] = tiers.get(distance, 0) | members
            self._by_distance = [tiers[distance] for distance in sorted(tiers)]
        return _first_tier(self._by_distance, devices)


def _first_tier(tiers: Sequence[int], devices: int) -> int:
    for tier in tiers:
        if tier & devices:
            return tier & devices
    return devices


def breakage(usage: Usage, devices: int) -> int:
    """The sizes of the wholly free link groups that taking these devices would break."""
    groups = usage.inventory.devices.link_groups
    return sum([group.bit_count() for group in groups if group & devices and not group & usage.blocked])


def by_breakage(usage: Usage, devices: int) -> list[int]:
    """The devices in tiers, those that break the least first."""
    in_whole_groups = 0
    for group in usage.inventory.devices.link_groups:
        if not group & usage.blocked:
            in_whole_groups |= group
    tiers = {0: devices & ~in_whole_groups}
    for device in positions(devices & in_whole_groups):
        cost = breakage(usage, 1 << device)
        tiers[cost] = tiers.get(cost, 0) | 1 << device
    return [tiers[cost] for cost in sorted(tiers) if tiers[cost]]
