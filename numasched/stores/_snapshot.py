"""Snapshots, which transactions start from: hosts as they were read, with their generations."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from numasched.fleet._internal import FleetView, Holding, holdings_on, stored_group
from numasched.hardware._internal import Overcommit
from numasched.model import Fleet, Host
from numasched.stores._backend import Backend, Conflict, StoredHost, Write, nothing_known, scope_of_provider
from numasched.stores._events import events_of, publish, wants_events
from numasched.stores._recording import check_not_recording


class Pending(NamedTuple):
    """A changed host, and the stored one that the transaction ``read``. That is None for a new host."""

    host: Host
    read: StoredHost | None
    #: The guests that the transaction's batch has put there.
    building: int = 0


class Snapshot:
    """A fleet in memory, for dry runs. Its view shows the pending changes of one transaction at a time."""

    def __init__(self, fleet: Fleet, defaults: Overcommit) -> None:
        self.view = FleetView(fleet, defaults)
        self.hosts = {host.name: StoredHost(host, 1) for host in fleet.hosts}
        self.scopes: dict[str, int] = {}
        #: The transaction whose changes the view shows.
        self.shown_for: object = None
        self._shown: set[str] = set()

    def read_host(self, name: str) -> StoredHost | None:
        return self.hosts.get(name)

    def read_instance(self, instance: str) -> None:
        """Make sure that the hosts of the instance are here."""

    def read_scope(self, scope: str) -> int:
        """Return the generation of a scope."""
        return self.scopes.get(scope, 0)

    def host_names(self) -> list[str]:
        return list(self.hosts)

    def spent_among(self, instances: Sequence[str], request_id: str) -> list[str]:
        """Return the instances that were released after a request with this id."""
        return []

    def check_claims(self, instance: str) -> None:
        """Raise `Conflict` unless the store still has the instance's allocations."""

    def now(self) -> datetime | None:
        return None

    def commit(self, write: Write) -> None:
        raise TypeError("a dry run has no store to commit to")

    def show(self, pending: Mapping[str, Pending]) -> None:
        """Put these changes in the view, beside those that it shows already."""
        for name, (host, _, building) in pending.items():
            self._shown.add(name)
            self.view.put(host, building)

    def keep(self, view: FleetView) -> None:
        """Take the changes that the view shows for stored ones. Only a dry run may."""
        self.hosts.update({name: StoredHost(view.hosts[name], 1) for name in self._shown})
        self._shown.clear()

    def show_only(self, pending: Mapping[str, Pending], transaction: object) -> None:
        """Make the view that of the stored hosts with just these changes."""
        for name in self._shown and self._shown - pending.keys():
            if stored := self.hosts.get(name):
                self.view.put(stored.host)
            else:
                self.view.remove(name)
        self._shown.clear()
        if pending:
            self.show(pending)
        self.shown_for = transaction


class StoreSnapshot(Snapshot):
    """A snapshot that transactions can commit to its store. It starts empty."""

    def __init__(self, backend: Backend, defaults: Overcommit) -> None:
        super().__init__(Fleet(), defaults)
        self.backend = backend

    def host_names(self) -> list[str]:
        return self.backend.host_names()

    def spent_among(self, instances: Sequence[str], request_id: str) -> list[str]:
        spent = self.backend.spent([(instance, request_id) for instance in instances])
        return sorted(instance for instance, _ in spent)

    def check_claims(self, instance: str) -> None:
        # Asking the store lets a mirror finish, or give up, a claim that a crash left half made.
        if len(self.backend.holdings(instance)) < len(self.view.holdings(instance)):
            raise Conflict

    def now(self) -> datetime | None:
        return self.backend.now()

    def commit(self, write: Write) -> None:
        commit(self.backend, write)


def commit(backend: Backend, write: Write) -> None:
    """Commit the write and publish its events, or raise `Conflict` if it loses its race."""
    check_not_recording(backend)
    if not backend.commit(write):
        raise Conflict
    if wants_events(backend):
        publish(backend, events_of(write))


class PartialSnapshot(StoreSnapshot):
    """Reads only the hosts that are asked for, so its cost does not depend on the size of the fleet.

    The reads are of different moments. If two of them disagree about an instance, it raises `Conflict`.
    """

    def __init__(self, backend: Backend, defaults: Overcommit) -> None:
        super().__init__(backend, defaults)
        self._holdings: dict[str, list[Holding]] = {}
        # Asked once, so that a group's generation is no newer than any host that is read because of it.
        self._members = functools.cache(backend.members)

    def read_host(self, name: str) -> StoredHost | None:
        if name not in self.hosts and (stored := self.backend.read_host(name)):
            self.hosts[name] = stored
            self.view.put(stored.host)
            self._check_agreement()
        return self.hosts.get(name)

    def read_instance(self, instance: str) -> None:
        if instance not in self._holdings:
            self._holdings[instance] = self.backend.holdings(instance)
            self._check_agreement()
            for name, _ in self._holdings[instance]:
                if self.read_host(name) is None:
                    raise Conflict

    def check_claims(self, instance: str) -> None:
        if self.backend.holdings(instance) != self._holdings[instance]:
            raise Conflict

    def _check_agreement(self) -> None:
        for instance, holdings in self._holdings.items():
            for name, (host, _) in self.hosts.items():
                if holdings_on([host], instance) != [holding for holding in holdings if holding[0] == name]:
                    raise Conflict

    def read_scope(self, scope: str) -> int:
        """Return the scope's generation. For a server group, read the hosts of its members too."""
        if scope not in self.scopes:
            self.scopes[scope], places = self._members(scope)
            for name, _ in places:
                self.read_host(name)
        return self.scopes[scope]

    def read_group_policy(self, group: str) -> None:
        """Read the group's hosts, in the order of their names, until a member has a stored policy."""
        for name in sorted({name for name, _ in self._members(group).places}):
            stored = self.read_host(name)
            if stored and stored_group(group, stored.host.allocations):
                return

    def read_group_scopes(self, group: str) -> None:
        """Read enough of the group's hosts to tell whether it has scopes.

        A claim under a scope raises the group's generation. If none has, all members came with an import or
        have no scopes, and one host speaks for them.
        """
        generation, places = self._members(group)
        for name in sorted({name for name, _ in places})[: None if generation else 1]:
            self.read_host(name)
            if self.view.has_scopes(group):
                return

    def read_catalogue(self) -> None:
        aggregates, self.view.device_profiles, shared = self.backend.catalogue()
        self.view.set_aggregates(aggregates)
        self.view.set_shared_providers(shared)

    def read_shared_providers(self, host: str) -> None:
        """Read all that decides what is left of the host's shared providers, after their generations."""
        own = [provider.name for provider in self.view.shared.providers if host in provider.hosts]
        if not own:
            return
        for name in own:
            self.read_scope(scope_of_provider(name))
        everything = self.backend.changes(None, nothing_known)
        if everything.shared_providers != self.view.shared.providers:
            raise Conflict
        for name, stored in everything.hosts.items():
            if stored and name not in self.hosts:
                self.hosts[name] = stored
                self.view.put(stored.host)
            elif name in self.hosts and (stored is None or stored.generation != self.hosts[name].generation):
                raise Conflict
        self._check_agreement()
