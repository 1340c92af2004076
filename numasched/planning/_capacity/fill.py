"""Filling one host with like guests.

Where a guest goes on a host depends on that host alone. So unless a plugin looks at other hosts, each can
be filled by itself, in any order, and ends as repeated scheduling would leave it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest
from numasched.filters import Filter
from numasched.filters._internal import (
    AggregateIoOpsFilter,
    AggregateMultiTenancyIsolation,
    Capacity,
    DifferentHostFilter,
    IoOpsFilter,
    NUMATopologyFilter,
    PciPassthroughFilter,
    RequestedHosts,
    SameHostFilter,
    ServerGroupAffinityFilter,
    SimpleCIDRAffinityFilter,
)
from numasched.hardware._internal import (
    Needs,
    Usage,
    allocate,
    charge,
    claim_on,
    find_placement,
    policy_of,
    usage_of,
)
from numasched.model import Allocation, GroupPolicy, Host, Reason
from numasched.model._internal import with_allocations
from numasched.planning._capacity.stranded import ABOUT_CELLS, count_by_totals, count_if_pooled
from numasched.scheduler._internal import Trial

_MOST_GUESTS_ON_A_HOST = 10_000

# Once these pass a host, they pass it for as long as the guest fits its hardware.
_STEADY = frozenset(
    {
        AggregateIoOpsFilter,
        AggregateMultiTenancyIsolation,
        Capacity,
        DifferentHostFilter,
        IoOpsFilter,
        NUMATopologyFilter,
        PciPassthroughFilter,
        RequestedHosts,
        SameHostFilter,
        ServerGroupAffinityFilter,
        SimpleCIDRAffinityFilter,
    }
)


@attrs.frozen
class HostCapacity:
    """The ``count`` of guests that a host takes, why it refuses the next, and how many are ``stranded``."""

    count: int
    limit: Reason
    stranded: int = 0


class _Full(NamedTuple):
    guests: int
    limit: Reason
    usage: Usage


def check_count(guests: int) -> None:
    if guests > _MOST_GUESTS_ON_A_HOST:
        problem = f"takes so little that one host holds more than the limit of {_MOST_GUESTS_ON_A_HOST}"
        raise InvalidRequest(problem, key="flavor")


def _is_steady(plugin: Filter) -> bool:
    return type(plugin) in _STEADY or getattr(plugin, "cacheable", False)


class Filler:
    """``members`` counts the guest's server group on each host."""

    def __init__(self, trial: Trial, conf: Config, members: Mapping[str, int]) -> None:
        self._trial = trial
        self._members = members
        self._policy = policy_of(conf)
        self._needs = Needs(trial.request.guest)
        # Programming a function changes the host's inventory, which any filter may read.
        self._steady = not self._needs.functions and all(map(_is_steady, trial.filters))
        self._filled: dict[Hashable, _Full] = {}
        self.stranded_resources: Counter[str] = Counter()

    def fill(self, host: Host) -> HostCapacity:
        full = self._fill_hardware(host) if self._steady else self._fill_one_by_one(host)
        return HostCapacity(full.guests, full.limit, self._count_stranded(host, full))

    def already_full(self, host: Host, guests: int, limit: Reason) -> HostCapacity:
        """For a host that has been given its guests."""
        full = _Full(0, limit, usage_of(host, self._policy.defaults))
        return HostCapacity(guests, limit, self._count_stranded(host, full))

    def _group_on(self, host: Host, added: int) -> Mapping[str, int]:
        group = self._trial.request.server_group
        if group is None or group.policy is GroupPolicy.AFFINITY:
            return self._members
        return {host.name: self._members.get(host.name, 0) + added}

    def _fill_one_by_one(self, host: Host) -> _Full:
        guests = 0
        while True:
            after = self._trial.place(host, f"capacity-{guests}", self._group_on(host, guests))
            if isinstance(after, Reason):
                return _Full(guests, after, usage_of(host, self._policy.defaults))
            host, guests = after, guests + 1
            check_count(guests)

    def _fill_hardware(self, host: Host) -> _Full:
        usage = usage_of(host, self._policy.defaults)
        refusal = self._trial.refusal(host, self._group_on(host, 0))
        if refusal is not None:
            return _Full(0, refusal, usage)
        if not (self._needs.guest.cells or self._needs.units):
            return self._fill_totals(usage)
        key = _state_of(usage)
        if key not in self._filled:
            self._filled[key] = self._fit_until_full(usage, 0)
        return self._filled[key]

    def _fill_totals(self, usage: Usage) -> _Full:
        # A guest that claims nothing at all is left to run into the limit.
        guests = min(count_by_totals(usage, self._needs.guest), default=0)
        claim = claim_on(usage.inventory, self._needs.guest)
        all_of_them = Allocation("", {resource: amount * guests for resource, amount in claim.items()})
        return self._fit_until_full(charge(usage, (all_of_them,)), guests)

    def _fit_until_full(self, usage: Usage, guests: int) -> _Full:
        needs, request = self._needs, self._trial.request
        while not isinstance(placement := find_placement(usage, needs, self._policy), Reason):
            usage = charge(usage, (allocate(usage, needs, placement, "", request),))
            guests += 1
            check_count(guests)
        return _Full(guests, placement, usage)

    def _count_stranded(self, host: Host, full: _Full) -> int:
        if full.limit.code not in ABOUT_CELLS:
            return 0
        pooled = count_if_pooled(full.usage, self._needs)
        group = self._trial.request.server_group
        members = self._group_on(host, full.guests)
        if group is not None and group.policy is GroupPolicy.ANTI_AFFINITY:
            pooled = min(pooled, group.max_server_per_host - members[host.name])
        # What is free on a host that could never take the guest is of no use to it on any cell.
        if pooled <= 0 or not (
            full.guests or self._trial.refusal(with_allocations(host, ()), members) is None
        ):
            return 0
        for resource, amount in claim_on(full.usage.inventory, self._needs.guest).items():
            self.stranded_resources[resource] += amount * pooled
        return pooled


def _state_of(usage: Usage) -> Hashable:
    """Equal for like hosts that have the same left. The memo keeps the inventory alive, and so its id."""
    cells = [(cell.free, cell.floating_room, cell.memory_room, cell.pool_room) for cell in usage.cells]
    return id(usage.inventory), *usage.used.items(), *cells, usage.blocked
