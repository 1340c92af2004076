"""Filling one host with equal guests, and counting the room that is stranded on the wrong cells or slots.

Where a guest goes on a host depends on that host alone. So unless a plugin reads other hosts, each host can
be filled by itself, in any order, and ends as repeated scheduling would leave it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import attrs

from numasched.errors import InvalidRequest
from numasched.hardware._internal import (
    CELL_REFUSALS,
    SLOTS_FRAGMENTED,
    Usage,
    allocate,
    charge,
    claim_on,
    find_assignment,
    fit_config,
    host_demand,
    usage_of,
    uses_providers,
)
from numasched.model import Allocation, GroupPolicy, Host, Reason
from numasched.model._internal import EMPTY, with_allocations
from numasched.planning._bounds import count_if_pooled, counts_by_totals
from numasched.planning._plugins import filters_reading
from numasched.scheduler._internal import DryRun, PreparedRequest

_MAX_GUESTS_ON_A_HOST = 10_000


@attrs.frozen
class HostCapacity:
    """The ``count`` of guests that a host takes, why it refuses the next, and how many are ``stranded``."""

    count: int
    limit: Reason
    stranded: int = 0


class FullHost(NamedTuple):
    guests: int
    limit: Reason
    usage: Usage


def check_count(guests: int) -> None:
    if guests > _MAX_GUESTS_ON_A_HOST:
        problem = f"takes so little that one host holds more than the limit of {_MAX_GUESTS_ON_A_HOST}"
        raise InvalidRequest(problem, key="flavor")


class HostFiller:
    """Counts the guests of one request that each host of a dry run takes. It never changes the dry run."""

    def __init__(self, run: DryRun, prepared: PreparedRequest) -> None:
        self._run = run
        self._prepared = prepared
        self._config = fit_config(run.conf)
        self._demand = prepared.demand
        # If no filter reads the guests, a host that passes once passes for as long as its hardware has room.
        # Programming a function changes the host's inventory, which any filter may read.
        self._fit_decides = not (
            self._demand.functions or filters_reading(prepared, None, "all", "counts", "group")
        )
        self._filled: dict[Hashable, FullHost] = {}
        self.stranded_resources: Counter[str] = Counter()

    def fill(self, host: Host) -> HostCapacity:
        full = self.until_full(host)
        return HostCapacity(full.guests, full.limit, self._count_stranded(host, full))

    def until_full(self, host: Host) -> FullHost:
        """Fill the host as it is given, which may be with other guests than the dry run has on it."""
        run = self._run if self._run.txn.host(host.name) is host else self._run.fork(host)
        return self._fill_hardware(run, host) if self._fit_decides else self._fill_one_by_one(run, host)

    def already_full(self, host: Host, guests: int, limit: Reason) -> HostCapacity:
        """Describe a host to which the dry run has given these guests already."""
        full = FullHost(0, limit, self._prepared.usage_of(host))
        return HostCapacity(guests, limit, self._count_stranded(host, full))

    def _fill_one_by_one(self, run: DryRun, host: Host) -> FullHost:
        run, prepared, guests = run.fork(), self._prepared, 0
        while not isinstance(after := run.place(prepared, host.name), Reason):
            host, guests = after, guests + 1
            check_count(guests)
            # The guest counts for its group, but each is a call of its own and not part of a batch.
            prepared = prepared.next_in_batch(host.name, f"capacity-{guests}").changed(picks=EMPTY)
        return FullHost(guests, after, usage_of(host, self._config.defaults))

    def _fill_hardware(self, run: DryRun, host: Host) -> FullHost:
        usage = usage_of(host, self._config.defaults)
        refusal = run.refusal(self._prepared, host.name)
        if refusal is not None:
            return FullHost(0, refusal, usage)
        demand, guest = self._demand, self._demand.guest
        placed = guest.cells or demand.device_slots or demand.slices
        if not (placed or uses_providers(usage.inventory.providers, guest)):
            return self._fill_totals(usage)
        key = usage_key(usage)
        if key not in self._filled:
            self._filled[key] = self._fit_until_full(usage, 0)
        return self._filled[key]

    def _fill_totals(self, usage: Usage) -> FullHost:
        # A guest that claims nothing at all is left to run into the limit.
        guests = min(counts_by_totals(usage, self._demand.guest), default=0)
        claim = claim_on(usage.inventory, self._demand.guest)
        total = Allocation(instance="", resources={name: amount * guests for name, amount in claim.items()})
        return self._fit_until_full(charge(usage, (total,)), guests)

    def _fit_until_full(self, usage: Usage, guests: int) -> FullHost:
        demand, request = self._demand, self._prepared.request
        while not isinstance(assignment := find_assignment(usage, demand, self._config), Reason):
            usage = charge(usage, (allocate(usage, demand, assignment, "", request),))
            guests += 1
            check_count(guests)
        return FullHost(guests, assignment, usage)

    def _count_stranded(self, host: Host, full: FullHost) -> int:
        if full.limit.code not in CELL_REFUSALS and full.limit.code != SLOTS_FRAGMENTED:
            return 0
        request = self._prepared.request
        pooled = count_if_pooled(full.usage, self._demand, self._config.search_limit)
        group = request.server_group
        if group is not None and group.policy is GroupPolicy.ANTI_AFFINITY:
            members = request.group_hosts.get(host.name, 0) + full.guests
            pooled = min(pooled, group.max_server_per_host - members)
        # A host that could not take the guest even when empty strands nothing.
        if pooled <= 0 or not (full.guests or self._fits_when_empty(host)):
            return 0
        for pool, amount in host_demand(full.usage, request.guest).items():
            self.stranded_resources[pool.detail or pool.kind] += amount * pooled
        for wanted in request.guest.slices:
            self.stranded_resources[wanted.name] += pooled
        return pooled

    def _fits_when_empty(self, host: Host) -> bool:
        return self._run.fork(with_allocations(host, ())).refusal(self._prepared, host.name) is None


def usage_key(usage: Usage) -> Hashable:
    """Return a key that is equal for hosts of one model with the same free resources.

    The cached result keeps the inventory alive, so its id is not reused.
    """
    cells = [(cell.free, cell.floating_room, cell.memory_room, cell.pool_room) for cell in usage.cells]
    devices = usage.blocked, *usage.slices.items(), *usage.held.items()
    return id(usage.inventory), *usage.used.items(), *cells, *devices
