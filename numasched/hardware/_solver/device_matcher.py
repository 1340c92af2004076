"""The choice of a different device for each of a guest's device slots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from numasched.hardware._resources.devices import union
from numasched.hardware._solver.matching import Matching
from numasched.hardware._solver.problem import Budget
from numasched.hardware._usage import Usage
from numasched.model._internal import positions


class DeviceMatcher:
    """A bipartite matching of slots to devices that never gives a guest both a PF and one of its VFs."""

    def __init__(self, usage: Usage, distinct_pfs: bool, budget: Budget) -> None:
        self._usage = usage
        self._table = usage.inventory.devices
        self._ports = self._table.port_of if distinct_pfs else None
        self._budget = budget
        self._cells = 0
        self._tracked = self._relatives = self._iommu_peers = self._switches = 0
        self._by_distance: list[int] = []
        self._by_fragmentation: list[int] = []

    def match(self, options: Sequence[int], cells: int | None = None) -> list[int] | None:
        """Return a device's bit for each slot. Given the guest's host ``cells``, pick the best devices."""
        self._budget.spend(1 + len(options))
        if not all(options):
            return None
        self._tracked = self._relatives = self._iommu_peers = self._switches = 0
        if cells is not None:
            self._cells, self._by_distance = cells, []
            matching = Matching(options, self._choose, self._ports)
        elif self._table.parents & reduce(or_, options, 0):
            matching = Matching(options, self._choose_unrelated, self._ports)
        else:
            matching = Matching(options, groups=self._ports)
        if not matching.add_all():
            return None
        picked = sum(matching.picks)
        for parent in positions(picked & self._table.parents):
            if self._table.children[parent] & picked:
                return self._separate_pf(options, cells, parent)
        return matching.picks

    def shortfall(self, options: Sequence[int]) -> int:
        """Return a lower bound on the number of slots that get no device."""
        return len(options) - Matching(options, groups=self._ports).add_most()

    def count(self, devices: int) -> int:
        """Return an upper bound on how many of these devices one guest could have."""
        if self._ports is None:
            return devices.bit_count()
        count = 0
        while devices:
            devices &= ~self._ports[devices.bit_length() - 1]
            count += 1
        return count

    def are_independent(self, options: Sequence[int]) -> bool:
        """Return whether taking one of these devices never rules out another."""
        offered = reduce(or_, options, 0)
        return (
            self._ports is None and not union(self._table.children, offered & self._table.parents) & offered
        )

    def _separate_pf(self, options: Sequence[int], cells: int | None, parent: int) -> list[int] | None:
        """Match again without the PF's VFs, and failing that, without the PF."""
        children = self._table.children[parent]
        picks = self.match([option & ~children for option in options], cells)
        if picks is not None:
            return picks
        # Taking this PF whole has failed, so taking an equivalent one whole would fail too.
        equivalent = self._equivalent_pfs(options, parent)
        return self.match([option & ~equivalent for option in options], cells)

    def _equivalent_pfs(self, options: Sequence[int], parent: int) -> int:
        table = self._table
        sets = [*set(options), table.virtual]

        def signature(device: int) -> object:
            children = table.children[device]
            if table.relatives[device] != children or children & table.parents or table.virtual >> device & 1:
                return device  # it is part of a longer chain, and so equivalent to no other
            roles = [[members >> member & 1 for members in sets] for member in [device, *positions(children)]]
            return roles[0], sorted(roles[1:])

        own = signature(parent)
        return sum([1 << other for other in positions(table.parents) if signature(other) == own])

    def _track_related(self, taken: int) -> None:
        """Add the relatives, IOMMU peers and switches of newly taken devices. ``taken`` only grows."""
        table, new = self._table, taken & ~self._tracked
        self._tracked = taken
        self._relatives |= union(table.relatives, new)
        self._iommu_peers |= union(table.iommu_peers, new)
        self._switches |= union(table.switch_of, new)

    def _choose_unrelated(self, free: int, taken: int) -> int:
        self._track_related(taken)
        free = free & ~self._relatives or free
        return free & -free

    def _choose(self, free: int, taken: int) -> int:
        """Narrow the free devices by each preference in turn, skipping any that would leave none."""
        table = self._table
        if taken:
            self._track_related(taken)
            free = free & ~self._relatives or free
            free = free & self._iommu_peers or free
        if self._cells:
            free = free & table.on(self._cells) or self._nearest(free)
        free = free & self._switches or free
        if table.link_groups:
            self._by_fragmentation = self._by_fragmentation or by_fragmentation(self._usage, table.whole)
            free = _first_tier(self._by_fragmentation, free)
        # The first VF in use makes its PF unavailable, so prefer VFs whose PF is unavailable already.
        unavailable_pfs = table.parents & (self._usage.blocked | self._relatives)
        free = free & union(table.children, unavailable_pfs) or free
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


def fragmentation(usage: Usage, devices: int) -> int:
    """Return the total size of the entirely free link groups that taking these devices would break up."""
    groups = usage.inventory.devices.link_groups
    return sum([group.bit_count() for group in groups if group & devices and not group & usage.blocked])


def by_fragmentation(usage: Usage, devices: int) -> list[int]:
    """Return the devices grouped by their `fragmentation`, the lowest first."""
    in_whole_groups = 0
    for group in usage.inventory.devices.link_groups:
        if not group & usage.blocked:
            in_whole_groups |= group
    tiers = {0: devices & ~in_whole_groups}
    for device in positions(devices & in_whole_groups):
        cost = fragmentation(usage, 1 << device)
        tiers[cost] = tiers.get(cost, 0) | 1 << device
    return [tiers[cost] for cost in sorted(tiers) if tiers[cost]]
