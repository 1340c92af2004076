"""Changing the labels of hosts, directly or through aggregates, under server groups that have scopes.

A label says where a host is, so no change is refused. A claim that was decided on the old labels loses its
race and starts again. Broken scopes are looked for after the commit, when no such claim can still succeed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from numasched.conf import load_config
from numasched.errors import some_of, warn
from numasched.fleet._internal import BrokenScope, FleetView, broken_scopes, relabelled, scope_of_label
from numasched.formats._internal import fields
from numasched.hardware._internal import fit_config
from numasched.model import Aggregate, Fleet, Host
from numasched.stores._backend import Backend, Write, nothing_known
from numasched.stores._edits import existing_host
from numasched.stores._snapshot import PartialSnapshot, commit
from numasched.stores._transaction import retry, write_of

# For more hosts or groups than this, one read of the whole store is quicker than a read for each.
_MAX_SINGLE_READS = 32
_MAX_PROBLEMS_SHOWN = 5


class Relabelling:
    """The labels that one write changes. Pass the write through `guarded`, commit it, and then `report`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._scopes: set[str] = set()
        #: The hosts whose domains change, and what they and the aggregates were before.
        self._hosts: set[str] = set()
        self._labels: dict[str, Mapping[str, str]] = {}
        self._aggregates: tuple[Aggregate, ...] | None = None

    def note_host(self, before: Host, after: Host) -> None:
        if before.labels != after.labels and _groups_on([before]):
            self._hosts.add(before.name)
            self._labels[before.name] = before.labels
            groups = [held.request.server_group for held in before.allocations if held.request]
            self._scopes.update(group.name for group in groups if group and group.scopes)

    def note_aggregates(
        self,
        before: tuple[Aggregate, ...],
        changes: Mapping[str, Aggregate | None],
        among: Collection[str] | None = None,
    ) -> None:
        """``among`` names the hosts that were there before the write, if it adds any."""
        self._aggregates = before
        for host, labels in relabelled(before, changes).items():
            if among is None or host in among:
                self._hosts.add(host)
                self._scopes.update(map(scope_of_label, labels))

    def guarded(self, write: Write) -> Write:
        generations = {scope: self._backend.members(scope).generation for scope in sorted(self._scopes)}
        return write._replace(groups={**generations, **write.groups}) if generations else write

    def report(self) -> list[str]:
        """Warn of the scopes that the change has broken, and return the instances that break them."""
        if not self._hosts:
            return []
        view = self._read()
        groups = sorted(filter(view.has_scopes, _groups_on(self._changed(view))))
        now = [broken for group in groups for broken in broken_scopes(view, group)]
        if not now:
            return []
        for host in self._changed(view):
            view.put(attrs.evolve(host, labels=self._labels.get(host.name, host.labels)))
        if self._aggregates is not None:
            view.set_aggregates(self._aggregates)
        earlier = [broken for group in groups for broken in broken_scopes(view, group)]
        new = [broken for broken in now if not any(_covers(old, broken) for old in earlier)]
        if new:
            problems = [f"{broken.problem} ({some_of(broken.instances)})" for broken in new]
            warn(f"the new labels break server groups: {some_of(problems, _MAX_PROBLEMS_SHOWN, '; ')}")
        return sorted({instance for broken in new for instance in broken.instances})

    def _changed(self, view: FleetView) -> list[Host]:
        return [view.hosts[name] for name in self._hosts if name in view.hosts]

    def _read(self) -> FleetView:
        """Read the changed hosts, and the other hosts of their groups."""
        defaults = fit_config(load_config()).defaults
        if len(self._hosts) <= _MAX_SINGLE_READS:
            snapshot = PartialSnapshot(self._backend, defaults)
            groups = _groups_on([stored.host for stored in map(snapshot.read_host, self._hosts) if stored])
            if len(groups) <= _MAX_SINGLE_READS:
                for group in groups:
                    snapshot.read_group_scopes(group)
                    if snapshot.view.has_scopes(group):
                        snapshot.read_scope(group)
                if groups:
                    snapshot.read_catalogue()
                return snapshot.view
        everything = self._backend.changes(None, nothing_known)
        hosts = [stored.host for stored in everything.hosts.values() if stored]
        return FleetView(Fleet(hosts=hosts, aggregates=everything.aggregates or ()), defaults)


def _groups_on(hosts: Iterable[Host]) -> set[str]:
    return {held.server_group for host in hosts for held in host.allocations if held.server_group}


def _covers(old: BrokenScope, new: BrokenScope) -> bool:
    return (old.group, old.scope) == (new.group, new.scope) and set(old.instances) >= set(new.instances)


def set_labels(backend: Backend, names: Sequence[str], changes: Mapping[str, str | None]) -> list[str]:
    def attempt() -> Relabelling:
        relabelling, updates = Relabelling(backend), []
        for name in names:
            stored = existing_host(backend, name)
            merged = {key: value for key, value in {**stored.host.labels, **changes}.items() if value}
            labels = fields.argument(f"hosts[{name}].labels", merged, fields.labels)
            updates.append((stored, attrs.evolve(stored.host, labels=labels)))
            relabelling.note_host(stored.host, updates[-1][1])
        if (write := write_of(updates)).hosts:
            commit(backend, relabelling.guarded(write))
        return relabelling

    return retry(backend, attempt).report()
