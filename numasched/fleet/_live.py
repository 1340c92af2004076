"""A scheduler's picture of the fleet: the hosts, their columns and who runs where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numasched.fleet._columns import Columns, replace_host, row_of
from numasched.fleet._holders import Holders, holdings_on
from numasched.fleet._host_state import HostState, state_of
from numasched.hardware._policy import Overcommit
from numasched.model import Aggregate, Allocation, Fleet, Host, ServerGroup
from numasched.model._host import same_inventory


class LiveFleet:
    def __init__(self, fleet: Fleet, defaults: Overcommit) -> None:
        self._defaults = defaults
        self.hosts: dict[str, Host] = {}
        #: Rises whenever anything but allocations changes.
        self.epoch = 0
        self.device_profiles = fleet.device_profiles
        self._holders = Holders()
        self._members: dict[str, dict[str, set[str]]] = {}  # by server group and host
        self.rebuild({host.name: host for host in fleet.hosts}, fleet.aggregates)

    def rebuild(self, hosts: Mapping[str, Host | None], aggregates: tuple[Aggregate, ...]) -> None:
        """Take these hosts, None for one that is gone, and start the columns afresh."""
        for name, host in hosts.items():
            self._index(name, host)
        self.aggregates = aggregates
        memberships: dict[str, list[Aggregate]] = {}
        for aggregate in aggregates:
            for name in dict.fromkeys(aggregate.hosts):
                memberships.setdefault(name, []).append(aggregate)
        states = [
            state_of(self.hosts[name], tuple(memberships.get(name, ())), self._defaults)
            for name in sorted(self.hosts)
        ]
        self.columns = Columns(states)
        self.epoch += 1

    def update(self, host: Host) -> None:
        """Take a newer state of a known host."""
        inventory_changed = not same_inventory(host, self.hosts[host.name])
        self._index(host.name, host)
        self._show(host, inventory_changed, 0)

    def add(self, after: Host, allocations: Sequence[Allocation], building: int = 0) -> None:
        """`update`, quicker for knowing that the host has only gained these allocations."""
        reconfigured = after.devices is not self.hosts[after.name].devices
        self.hosts[after.name] = after
        self._enter(after.name, allocations)
        self._show(after, reconfigured, building)

    def _show(self, host: Host, inventory_changed: bool, building: int) -> None:
        replace_host(self.columns, self.state_if(host, building), inventory_changed)
        self.epoch += inventory_changed

    def _index(self, name: str, host: Host | None) -> None:
        before = self.hosts[name].allocations if name in self.hosts else ()
        self._holders.leave(name, before)
        for allocation in before:
            group = allocation.server_group
            if group in self._members:
                self._members[group].pop(name, None)
                if not self._members[group]:
                    del self._members[group]
        if host is None:
            self.hosts.pop(name, None)
        else:
            self.hosts[name] = host
            self._enter(name, host.allocations)

    def _enter(self, name: str, allocations: Sequence[Allocation]) -> None:
        self._holders.enter(name, allocations)
        for allocation in allocations:
            if allocation.server_group is not None:
                self._members.setdefault(allocation.server_group, {}).setdefault(name, set()).add(
                    allocation.instance
                )

    def state(self, name: str) -> HostState:
        row = row_of(self.columns, name)
        assert row is not None
        return self.columns.hosts[row]

    def state_if(self, host: Host, building: int = 0) -> HostState:
        """What plugins would see if the host of this name were like this."""
        return state_of(host, self.state(host.name).aggregates, self._defaults, building)

    def spelt(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The hosts that these names mean. Like Nova we ignore case, unless a name is exactly a host's."""
        inexact = {name.lower() for name in names if name not in self.hosts}
        if not inexact:
            return names
        return (*names, *[name for name in self.hosts if name.lower() in inexact])

    def hosts_of(self, instance: str) -> list[str]:
        return self._holders.hosts_of(instance)

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        return holdings_on([self.hosts[name] for name in self.hosts_of(instance)], instance)

    def group_hosts(self, group: str, but: str | None) -> dict[str, int]:
        """How many members of a server group each host has. One that is moving counts at both ends."""
        counts = {
            name: len(members) - (but in members) for name, members in self._members.get(group, {}).items()
        }
        return {name: count for name, count in counts.items() if count}

    def server_group(self, name: str) -> ServerGroup:
        """The group with the policy that a member was placed under; of several, the first by host name."""
        for host in sorted(self._members.get(name, ())):
            for allocation in self.hosts[host].allocations:
                group = allocation.request.server_group if allocation.request else None
                if group is not None and group.name == name and group.policy is not None:
                    return group
        return ServerGroup(name)

    def snapshot(self) -> Fleet:
        return Fleet(tuple(self.hosts.values()), self.aggregates, self.device_profiles)
