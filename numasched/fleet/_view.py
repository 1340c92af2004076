"""The fleet as a decision sees it: the hosts, their columns, and which guests are where."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from numasched.fleet._columns import Columns, replace_host, row_of
from numasched.fleet._host_state import HostState, state_of
from numasched.fleet._instance_index import Holding, InstanceIndex, holdings_on
from numasched.hardware._internal import Overcommit
from numasched.model import Aggregate, Allocation, Fleet, Host, ServerGroup
from numasched.model._internal import same_inventory

_epochs = itertools.count(1)


class FleetView:
    """It is changed in place, host by host. The columns are built when they are first needed."""

    def __init__(self, fleet: Fleet, defaults: Overcommit) -> None:
        self.defaults = defaults
        self.hosts: dict[str, Host] = {}
        self.aggregates = fleet.aggregates
        self.device_profiles = fleet.device_profiles
        #: Changes whenever anything but allocations does. No two views ever have the same.
        self.epoch = next(_epochs)
        self._columns: Columns | None = None
        self._building: dict[str, int] = {}
        self._instances = InstanceIndex()
        self._members: dict[str, dict[str, set[str]]] = {}  # instances, by server group and host
        for host in fleet.hosts:
            self.hosts[host.name] = host
            self._index(host.name, host.allocations)

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            memberships: dict[str, list[Aggregate]] = {}
            for aggregate in self.aggregates:
                for name in dict.fromkeys(aggregate.hosts):
                    memberships.setdefault(name, []).append(aggregate)
            self._columns = Columns(
                state_of(host, tuple(memberships.get(name, ())), self.defaults, self._building.get(name, 0))
                for name, host in sorted(self.hosts.items())
            )
        return self._columns

    def put(self, host: Host, building: int = 0) -> None:
        """Add or replace a host. ``building`` counts the guests that the current batch has put on it."""
        name = host.name
        before = self.hosts.get(name)
        if before is host and building == self._building.get(name, 0):
            return
        self.hosts[name] = host
        if building:
            self._building[name] = building
        else:
            self._building.pop(name, None)
        old = before.allocations if before else ()
        if host.allocations[: len(old)] == old:
            self._index(name, host.allocations[len(old) :])
        else:
            self._unindex(name, old)
            self._index(name, host.allocations)
        if before is None:
            self._drop_columns()
            return
        inventory_changed = not same_inventory(host, before)
        if inventory_changed:
            self.epoch = next(_epochs)
        if self._columns is not None:
            replace_host(self._columns, self.state_if(host, building), inventory_changed)

    def remove(self, name: str) -> None:
        """A host that is not there is no error."""
        if host := self.hosts.pop(name, None):
            self._unindex(name, host.allocations)
            self._drop_columns()

    def set_aggregates(self, aggregates: tuple[Aggregate, ...]) -> None:
        if aggregates != self.aggregates:
            self.aggregates = aggregates
            self._drop_columns()

    def _drop_columns(self) -> None:
        self._columns = None
        self.epoch = next(_epochs)

    def _index(self, name: str, allocations: tuple[Allocation, ...]) -> None:
        self._instances.add(name, allocations)
        for allocation in allocations:
            if allocation.server_group is not None:
                hosts = self._members.setdefault(allocation.server_group, {})
                hosts.setdefault(name, set()).add(allocation.instance)

    def _unindex(self, name: str, allocations: tuple[Allocation, ...]) -> None:
        self._instances.remove(name, allocations)
        for allocation in allocations:
            group = allocation.server_group
            if group in self._members:
                self._members[group].pop(name, None)
                if not self._members[group]:
                    del self._members[group]

    def state(self, name: str) -> HostState:
        """The host as plugins see it."""
        columns = self.columns
        row = row_of(columns, name)
        assert row is not None
        return columns.hosts[row]

    def state_if(self, host: Host, building: int = 0) -> HostState:
        """What plugins would see if the host of this name were like this."""
        return state_of(host, self.state(host.name).aggregates, self.defaults, building)

    def resolve_host_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The hosts that these names mean. Like Nova we ignore case, unless a name is exactly a host's."""
        inexact = {name.lower() for name in names if name not in self.hosts}
        if not inexact:
            return names
        return (*names, *[name for name in self.hosts if name.lower() in inexact])

    def hosts_of(self, instance: str) -> list[str]:
        return self._instances.hosts_of(instance)

    def holdings(self, instance: str) -> list[Holding]:
        names = self._instances.hosts_of(instance)
        return holdings_on([self.hosts[name] for name in names], instance) if names else []

    def group_hosts(self, group: str, excluding: str | None) -> dict[str, int]:
        """How many members of a server group each host has. One that is moving counts at both ends."""
        hosts = self._members.get(group, {})
        counts = {name: len(members) - (excluding in members) for name, members in hosts.items()}
        return {name: count for name, count in counts.items() if count}

    def server_group(self, name: str) -> ServerGroup:
        """The group with the policy that a member was placed under; of several, the first by host name."""
        hosts = (self.hosts[host] for host in sorted(self._members.get(name, ())))
        return stored_group(name, (held for host in hosts for held in host.allocations)) or ServerGroup(name)

    def to_fleet(self) -> Fleet:
        hosts = tuple(self.hosts.values())
        return Fleet(hosts=hosts, aggregates=self.aggregates, device_profiles=self.device_profiles)


def stored_group(name: str, allocations: Iterable[Allocation]) -> ServerGroup | None:
    """The group of this name as the first of the allocations to store its policy has it."""
    for allocation in allocations:
        group = allocation.request.server_group if allocation.request else None
        if group is not None and group.name == name and group.policy is not None:
            return group
    return None
