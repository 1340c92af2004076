"""Guests that ask for the same thing, and so share one prepared request and one set of footprints."""

from __future__ import annotations

from collections.abc import Hashable

import attrs

from numasched.errors import InvalidRequest
from numasched.hardware._internal import GuestDemand, Pool, Usage
from numasched.model import Allocation, GroupPolicy, Host, Operation, Request, ServerGroup
from numasched.planning._bounds import Amounts, footprints
from numasched.planning._plugins import filters_reading, reads_more_than_group_hosts
from numasched.scheduler._internal import DryRun, PreparedRequest, request_of, retained_devices

#: The places that an anti-affinity group has on a host, as ``Pool(MEMBERS, group, limit)``.
MEMBERS = "members"


class GuestKind:
    """One prepared request, which stands for every guest that asks for the same."""

    def __init__(self, run: DryRun, prepared: PreparedRequest) -> None:
        self.prepared = prepared
        self.request = prepared.request
        self.size = (self.request.guest.memory_mb, self.request.guest.vcpus)
        #: Whether a plugin may read more of the fleet than the search tells its states apart by.
        self.reads_whole_fleet = reads_more_than_group_hosts(run, prepared)
        self._demand = GuestDemand(self.request.guest)
        self._footprints: dict[int, tuple[Usage, list[Amounts]]] = {}
        self._place_in_group: Amounts = {}
        group = self.request.server_group
        # A guest that is resized is a member already, and may stay where it is.
        joins = self.request.operation is not Operation.RESIZE
        if (
            joins
            and group
            and group.policy is GroupPolicy.ANTI_AFFINITY
            and filters_reading(prepared, "group")
        ):
            self._place_in_group = {Pool(MEMBERS, group.name, group.max_server_per_host): 1}

    def footprints(self, empty: Usage) -> list[Amounts]:
        """Return what the guest would take in each way that it fits on a host with this empty usage."""
        # Hosts of one model share their empty usage. The cache keeps it alive, so its id is not reused.
        if id(empty) not in self._footprints:
            found = [{**amounts, **self._place_in_group} for amounts in footprints(empty, self._demand)]
            self._footprints[id(empty)] = (empty, list(found))
        return self._footprints[id(empty)][1]


class _InvalidKind(GuestKind):
    """Guests whose stored request is no longer valid, as when its alias has left the configuration."""

    def __init__(self) -> None:
        self.size = (0, 0)

    def footprints(self, empty: Usage) -> list[Amounts]:
        return []


def migration_key(allocation: Allocation, host: Host) -> Hashable:
    """Return a key that is equal for guests whose live migrations ask the same of a host."""
    request = request_of(allocation, host)
    if request.ports:
        request = attrs.evolve(request, ports=tuple([attrs.evolve(port, id=None) for port in request.ports]))
    cells = [
        (cell.vcpus.bits, tuple(cell.pins), cell.memory_mb, cell.page_size_kb) for cell in allocation.cells
    ]
    return request, tuple(cells), retained_devices(allocation, host) if allocation.devices else None


def migration_kind(run: DryRun, instance: str, known_group: ServerGroup | None) -> GuestKind:
    """Return the kind for the instance's live migration."""
    try:
        prepared = run.prepare(Request(instance=instance, operation=Operation.LIVE_MIGRATE))
    except InvalidRequest:
        return _InvalidKind()
    group = prepared.request.server_group
    # Imported guests know only their group's name. The request may be the one place that has its policy.
    if group and known_group and group.policy is None and group.name == known_group.name:
        group = known_group
    # The source is not ruled out: the kind also stands for guests on other hosts, and a guest may come back.
    return GuestKind(run, prepared.changed(ignore_hosts=(), server_group=group))
