"""The fleet as a decision sees it: the hosts, their columns, and which guests are where."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import is_

import attrs

from numasched.fleet._columns import Columns, delete_host, insert_host, replace_host, row_of
from numasched.fleet._host_state import Aggregates, HostState, domain_of, state_of
from numasched.fleet._instance_index import Holding, InstanceIndex, holdings_on
from numasched.fleet._slot_index import SlotIndex
from numasched.fleet._waiting import replaced_members
from numasched.hardware._internal import Overcommit, SharedPools, Usage, usage_of
from numasched.model import Aggregate, Allocation, Fleet, GroupScope, Host, ServerGroup, SharedProvider
from numasched.model._internal import same_inventory, same_status, trusted

_NO_AGGREGATES = Aggregates()


class FleetView:
    """A fleet that is changed in place, one host at a time. Its columns are built on first use."""

    def __init__(self, fleet: Fleet, defaults: Overcommit) -> None:
        self.defaults = defaults
        self.hosts: dict[str, Host] = {}
        self.aggregates: tuple[Aggregate, ...] = ()
        self.device_profiles = fleet.device_profiles
        self._columns: Columns | None = None
        self._aggregates_of: dict[str, Aggregates] = {}
        self._building: dict[str, int] = {}
        self._instances = InstanceIndex()
        self._waiting: set[str] = set()  # hosts on which a member of a group may be waiting for victims
        self.slots = SlotIndex()
        self._members: dict[str, dict[str, set[str]]] = {}  # instances, by server group and host
        #: The instances and hosts of the members that state scopes, by server group and by those scopes.
        self._scoped: dict[str, dict[tuple[GroupScope, ...], set[tuple[str, str]]]] = {}
        self.shared = SharedPools(fleet.shared_providers, fleet.hosts)
        #: The resource classes that any nested provider has, or has had.
        self.nested_classes: set[str] = set()
        for host in fleet.hosts:
            self._note_classes(host)
            self.hosts[host.name] = host
            self._index(host.name, host.allocations)
        for name in list(self.slots.names_on):
            self.slots.update(self.hosts[name])
        self.set_aggregates(fleet.aggregates)

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            self._columns = Columns(map(self._new_state, sorted(self.hosts)))
        return self._columns

    def _new_state(self, name: str) -> HostState:
        return self.state_if(self.hosts[name], self._building.get(name, 0))

    def put(self, host: Host, building: int = 0, *, only_allocations: bool = False) -> None:
        """Add or replace a host. ``building`` counts the guests that the current batch has put on it.

        ``only_allocations`` promises that nothing else has changed, which spares comparing.
        """
        name = host.name
        before = self.hosts.get(name)
        if before is host and building == self._building.get(name, 0):
            return
        self.hosts[name] = host
        if building:
            self._building[name] = building
        else:
            self._building.pop(name, None)
        if host.providers and (before is None or host.providers is not before.providers):
            self._note_classes(host)
        if self.shared.providers:
            self.shared.count(host, 1)
            if before is not None:
                self.shared.count(before, -1)
        self._reindex(name, before.allocations if before else (), host.allocations)
        if name in self.slots.names_on:
            self.slots.update(host)
        if self._columns is None:
            return
        state = self.state_if(host, building)
        if before is None:
            insert_host(self._columns, state)
        else:
            is_same = only_allocations or (same_status(host, before) and same_inventory(host, before))
            replace_host(self._columns, state, inventory_changed=not is_same)

    def remove(self, name: str) -> None:
        """Remove the host, if it is there."""
        if host := self.hosts.pop(name, None):
            self._unindex(name, host.allocations)
            self.slots.remove(name)
            if self.shared.providers:
                self.shared.count(host, -1)
            self._building.pop(name, None)
            if self._columns is not None:
                delete_host(self._columns, name)

    def set_aggregates(self, aggregates: tuple[Aggregate, ...]) -> None:
        """Replace the aggregates. Only the members of those that changed are updated."""
        old = {aggregate.name: aggregate for aggregate in self.aggregates}
        changed = [new for new in aggregates if old.get(new.name) is not new and old.get(new.name) != new]
        stale = old.keys() - ({new.name for new in aggregates} - {new.name for new in changed})
        if not changed and not stale:
            return
        joined: dict[str, list[Aggregate]] = {name: [] for gone in stale for name in old[gone].hosts}
        for aggregate in changed:
            for name in dict.fromkeys(aggregate.hosts):
                joined.setdefault(name, []).append(aggregate)
        self.aggregates = aggregates
        order = {aggregate.name: number for number, aggregate in enumerate(aggregates)}
        shared: dict[tuple[int, ...], Aggregates] = {}
        for name, own in joined.items():
            own += [kept for kept in self._aggregates_of.pop(name, ()) if kept.name not in stale]
            if numbers := tuple(sorted([order[aggregate.name] for aggregate in own])):
                if numbers not in shared:
                    shared[numbers] = Aggregates([aggregates[number] for number in numbers])
                self._aggregates_of[name] = shared[numbers]
            if self._columns is not None and name in self.hosts:
                replace_host(self._columns, self._new_state(name), inventory_changed=True)

    def set_shared_providers(self, providers: tuple[SharedProvider, ...]) -> None:
        """Replace the shared providers, count their use afresh, and update the hosts that had or have one."""
        if providers != self.shared.providers:
            members = {name for provider in self.shared.providers + providers for name in provider.hosts}
            self.shared = SharedPools(providers, self.hosts.values())
            for name in members & self.hosts.keys() if self._columns is not None else ():
                replace_host(self.columns, self._new_state(name), inventory_changed=True)

    def _note_classes(self, host: Host) -> None:
        for provider in host.providers:
            self.nested_classes.update(provider.resources)

    def usage(self, host: Host) -> Usage:
        """Return the host's usage, with the shared providers that it can draw on."""
        return self.shared.attach(host.name, usage_of(host, self.defaults))

    def _reindex(self, name: str, old: tuple[Allocation, ...], new: tuple[Allocation, ...]) -> None:
        if new is old:
            return
        if len(new) >= len(old) and all(map(is_, new, old)):
            self._index(name, new[len(old) :])
        else:
            differing = set(map(id, old)).symmetric_difference(map(id, new))
            changed = {held.instance for held in old + new if id(held) in differing}
            self._unindex(name, [held for held in old if held.instance in changed])
            self._index(name, [held for held in new if held.instance in changed])

    def _index(self, name: str, allocations: Sequence[Allocation]) -> None:
        self._instances.add(name, allocations)
        for allocation in allocations:
            if allocation.slot is not None:
                self.slots.names_on.setdefault(name, set())  # so that `slots.update` is called for it
            if allocation.server_group is not None:
                hosts = self._members.setdefault(allocation.server_group, {})
                hosts.setdefault(name, set()).add(allocation.instance)
                if allocation.waits_for:
                    self._waiting.add(name)
                if scopes := _stored_scopes(allocation):
                    stated = self._scoped.setdefault(allocation.server_group, {})
                    stated.setdefault(scopes, set()).add((allocation.instance, name))

    def _unindex(self, name: str, allocations: Sequence[Allocation]) -> None:
        self._instances.remove(name, allocations)
        for allocation in allocations:
            group = allocation.server_group
            if group in self._members and name in (hosts := self._members[group]):
                hosts[name].discard(allocation.instance)
                if not hosts[name]:
                    del hosts[name]
                if not hosts:
                    del self._members[group]
            if group in self._scoped and (scopes := _stored_scopes(allocation)) in self._scoped[group]:
                stated = self._scoped[group]
                stated[scopes].discard((allocation.instance, name))
                if not stated[scopes]:
                    del stated[scopes]
                if not stated:
                    del self._scoped[group]

    def state(self, name: str) -> HostState:
        """Return the host as plugins see it."""
        columns = self.columns
        row = row_of(columns, name)
        assert row is not None
        return columns.hosts[row]

    def state_if(self, host: Host, building: int = 0) -> HostState:
        """Return what plugins would see if this host were put in the view."""
        aggregates = self._aggregates_of.get(host.name, _NO_AGGREGATES)
        return state_of(host, aggregates, self.defaults, building, self.shared)

    def domain(self, host: str, label: str) -> str | None:
        """Return a host's domain under a label. It needs no columns."""
        return domain_of(self.hosts[host], self._aggregates_of.get(host, _NO_AGGREGATES), label)

    def labels(self, host: str) -> dict[str, str]:
        """Return a host's `HostState.all_labels`."""
        return {**self._aggregates_of.get(host, _NO_AGGREGATES).labels, **self.hosts[host].labels}

    def resolve_host_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Add the hosts whose names differ only in case, as Nova does, unless a name matches exactly."""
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
        """Count a server group's members on each host. A moving member counts at both ends.

        A member and the victim whose place it takes count once.
        """
        hosts = self._members.get(group, {})
        counts = {name: len(members) - (excluding in members) for name, members in hosts.items()}
        for name in self._waiting & counts.keys() if self._waiting else ():
            counts[name] -= replaced_members([self.hosts[name]], group, excluding)
            if not any(held.waits_for for held in self.hosts[name].allocations):
                self._waiting.remove(name)
        return {name: count for name, count in counts.items() if count}

    def group_members(self, group: str) -> dict[str, set[str]]:
        """Return the hosts of each member of a server group."""
        members: dict[str, set[str]] = {}
        for host, instances in self._members.get(group, {}).items():
            for instance in instances:
                members.setdefault(instance, set()).add(host)
        return members

    def has_scopes(self, group: str) -> bool:
        return group in self._scoped

    def scoped_groups(self) -> list[str]:
        """List the server groups of which any member states scopes."""
        return sorted(self._scoped)

    def group_scopes(self, group: str, excluding: str | None = None) -> dict[tuple[GroupScope, ...], str]:
        """Return each list of scopes that the group's members state, with the first member that does."""
        firsts = {
            scopes: min([instance for instance, _ in places if instance != excluding], default="")
            for scopes, places in self._scoped.get(group, {}).items()
        }
        return {scopes: firsts[scopes] for scopes in sorted(firsts, key=firsts.__getitem__) if firsts[scopes]}

    def server_group(self, name: str) -> ServerGroup:
        """Look up a group's policy in its members' requests. The first host by name decides."""
        hosts = (self.hosts[host] for host in sorted(self._members.get(name, ())))
        return stored_group(name, (held for host in hosts for held in host.allocations)) or ServerGroup(name)

    def catalogue(self) -> Fleet:
        """Return the fleet without its hosts."""
        return Fleet(
            aggregates=self.aggregates,
            device_profiles=self.device_profiles,
            shared_providers=self.shared.providers,
        )

    def to_fleet(self) -> Fleet:
        return trusted(attrs.evolve(self.catalogue(), hosts=tuple(self.hosts.values())))


def _stored_scopes(allocation: Allocation) -> tuple[GroupScope, ...]:
    group = allocation.request and allocation.request.server_group
    return group.scopes if group and group.name == allocation.server_group else ()


def stored_group(name: str, allocations: Iterable[Allocation]) -> ServerGroup | None:
    """Return the group from the first allocation whose request gives it a policy."""
    for allocation in allocations:
        group = allocation.request.server_group if allocation.request else None
        if group is not None and group.name == name and group.policy is not None:
            return group
    return None
