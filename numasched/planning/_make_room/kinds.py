"""Guests that ask for the same thing, and so share one prepared request and one set of footprints."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import attrs

from numasched.errors import InvalidRequest
from numasched.filters._internal import MoveNeeds
from numasched.hardware._internal import Amounts, GuestDemand, Pool, Usage, footprints, layout_of
from numasched.model import Allocation, GroupPolicy, Host, Operation, Request, ServerGroup
from numasched.planning._movable import check_not_misconfigured
from numasched.planning._plugins import filters_reading, reads_more_than_group_hosts
from numasched.plugins import RequestContext
from numasched.scheduler._internal import DryRun, PreparedRequest, mdev_types, request_of, retained_devices

#: The places that an anti-affinity group has on a host, as ``Pool(MEMBERS, group, limit)``.
MEMBERS = "members"


class GuestKind:
    """One request, which stands for every guest that asks for the same. It is prepared on first use."""

    def __init__(
        self, run: DryRun, prepare: Callable[[], PreparedRequest], instance: str | None = None
    ) -> None:
        self._instance = instance
        self._run = run
        self._prepare = prepare
        self._footprints: dict[int, tuple[Usage, list[Amounts]]] = {}

    @functools.cached_property
    def prepared(self) -> PreparedRequest:
        return self._prepare()

    @property
    def request(self) -> RequestContext:
        return self.prepared.request

    @functools.cached_property
    def _demand(self) -> GuestDemand | None:
        """None if the stored request is no longer valid."""
        try:
            return self.prepared.demand
        except InvalidRequest as error:
            check_not_misconfigured(self._instance, error)
            return None

    @property
    def size(self) -> tuple[int, int]:
        return (0, 0) if self._demand is None else (self._demand.guest.memory_mb, self._demand.guest.vcpus)

    @functools.cached_property
    def reads_whole_fleet(self) -> bool:
        """Whether a plugin may read so much of the fleet that any move could change any of its verdicts."""
        return reads_more_than_group_hosts(self._run, self.prepared)

    def footprints(self, empty: Usage) -> list[Amounts]:
        """Return what the guest would take in each way that it fits on a host with this empty usage."""
        # Hosts of one model share their empty usage. The cache keeps it alive, so its id is not reused.
        if id(empty) not in self._footprints:
            found = [] if self._demand is None else footprints(empty, self._demand)
            self._footprints[id(empty)] = (empty, [{**amounts, **self._place_in_group} for amounts in found])
        return self._footprints[id(empty)][1]

    @functools.cached_property
    def _place_in_group(self) -> Amounts:
        group = self.request.server_group
        # A guest that is resized is a member already, and may stay where it is.
        if (
            not group
            or group.policy is not GroupPolicy.ANTI_AFFINITY
            or self.request.operation is Operation.RESIZE
        ):
            return {}
        enforced = filters_reading(self.prepared, "group")  # a forced boot skips the group filters
        return {Pool(MEMBERS, group.name, group.max_server_per_host): 1} if enforced else {}


def migration_key(allocation: Allocation, host: Host) -> Hashable:
    """Return a key that is equal for guests whose moves by one operation ask the same of a host."""
    request = request_of(allocation, host)
    if request.ports:
        request = attrs.evolve(request, ports=tuple([attrs.evolve(port, id=None) for port in request.ports]))
    cells = [
        (cell.vcpus.bits, tuple(cell.pins), cell.memory_mb, cell.page_size_kb) for cell in allocation.cells
    ]
    retained = retained_devices(allocation, host) if allocation.devices else None
    layout = layout_of(allocation, host)  # it decides the new pins and devices
    return (
        request,
        tuple(cells),
        retained,
        layout,
        mdev_types(allocation, host) if allocation.providers else None,
    )


def prepare_migration(
    run: DryRun, instance: str, operation: Operation, known_group: ServerGroup | None, needs: MoveNeeds
) -> PreparedRequest:
    prepared = run.prepare(Request(instance=instance, operation=operation))
    group = prepared.request.server_group
    # Imported guests know only their group's name. The request may be the one place that has its policy.
    if group and known_group and group.policy is None and group.name == known_group.name:
        group = known_group
    # The source is not ruled out: the kind also stands for guests on other hosts, and a guest may come back.
    return prepared.changed(ignore_hosts=(), server_group=group).with_needs(needs)
