"""Importing a fleet into a store that may be in use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from numasched.errors import InvalidFleet, some_of, warn
from numasched.hardware._internal import without_expired
from numasched.model import Fleet, Host
from numasched.model._internal import same_inventory
from numasched.stores._backend import Backend, Conflict, StoredHost, Write, nothing_known
from numasched.stores._expiry import store_time
from numasched.stores._inventory.labels import Relabelling
from numasched.stores._inventory.merge import (
    changed_entries,
    joint_refusal,
    merged,
    overdrafts,
    reenabled,
    refuse_repeated_instances,
)
from numasched.stores._inventory.shared import with_shared_providers
from numasched.stores._snapshot import commit
from numasched.stores._transaction import retry, write_of

# Hosts that changed during an import's work are planned again without the lock, until so few are left.
_MAX_REDONE_UNDER_LOCK = 32
_MAX_ROUNDS = 8


def import_fleet(backend: Backend, fleet: Fleet, keep_disabled: bool) -> None:
    """Compare and encode beside other writers, who then wait only while the rows are written."""

    def attempt() -> ImportPlan:
        start = backend.changes(None, nothing_known)
        stored, cursor = dict(start.hosts), start.cursor
        plan = ImportPlan(backend, fleet.hosts, stored, _holders(stored), keep_disabled)

        def catch_up() -> int:
            nonlocal cursor
            changes = backend.changes(cursor, stored.get)
            if changes.whole:
                raise Conflict
            stored.update(changes.hosts)
            cursor = changes.cursor
            plan.revise(changes.hosts)
            return len(changes.hosts)

        def finish() -> None:
            catch_up()
            write = _with_catalogue(backend, fleet, plan.write)
            if write.aggregates:
                plan.relabelling.note_aggregates(backend.catalogue().aggregates, write.aggregates, stored)
            commit(backend, plan.relabelling.guarded(write))

        for _ in range(_MAX_ROUNDS):
            if catch_up() <= _MAX_REDONE_UNDER_LOCK:
                break
        backend.exclusively(finish)
        return plan

    plan = retry(backend, attempt)
    plan.give_warnings()
    if enabled := plan.reenabled:
        warn(
            f"the import has enabled {some_of(enabled)} again; "
            "--keep-disabled (keep_disabled in a call) prevents that"
        )


def _holders(stored: Mapping[str, StoredHost | None]) -> set[str]:
    return {held.instance for found in stored.values() if found for held in found.host.allocations}


def _with_catalogue(backend: Backend, fleet: Fleet, write: Write) -> Write:
    aggregates, profiles, shared = backend.catalogue()
    providers = changed_entries(shared, fleet.shared_providers, fleet)
    return with_shared_providers(backend, write, providers)._replace(
        aggregates=changed_entries(aggregates, fleet.aggregates, fleet),
        device_profiles={given.name: given for given in fleet.device_profiles if given not in profiles},
    )


class _HostPlan(NamedTuple):
    stored: StoredHost | None
    after: Host
    write: Write


class ImportPlan:
    """The changes that bring stored hosts into line with their descriptions, and what to warn of.

    ``holders`` has at least those described instances that hold something in the store.
    """

    def __init__(
        self,
        backend: Backend,
        hosts: Sequence[Host],
        stored: Mapping[str, StoredHost | None],
        holders: set[str],
        keep_disabled: bool = False,
    ) -> None:
        self.relabelling = Relabelling(backend)
        self._backend, self._keep_disabled = backend, keep_disabled
        self._now = store_time(backend)
        hosts = [without_expired(host, self._now) for host in hosts]
        self._described = {host.name: host for host in hosts}
        described = {allocation.instance for host in hosts for allocation in host.allocations}
        self._known = backend.released(described - holders) | holders
        #: The instances whose allocations the plan takes from the descriptions.
        self._adopted = described - self._known
        refuse_repeated_instances(hosts, self._known)
        self._plans: dict[str, _HostPlan] = {}
        refusals = []
        for host in hosts:
            try:
                self._plans[host.name] = self._plan(host, stored.get(host.name))
            except InvalidFleet as error:
                refusals.append(error)
        if refusals:
            raise joint_refusal(refusals)

    def _plan(self, host: Host, old: StoredHost | None) -> _HostPlan:
        after = merged(
            without_expired(old.host, self._now) if old else None, host, self._known, self._keep_disabled
        )
        if old:
            self.relabelling.note_host(old.host, after)
        write = write_of([(old, after)])
        return _HostPlan(old, after, write._replace(hosts=tuple(map(self._backend.encoded, write.hosts))))

    def revise(self, changed: Mapping[str, StoredHost | None]) -> None:
        """Plan again for these hosts, and for any with an instance that the store has come to know."""
        if not changed:
            return
        stale = {name: stored for name, stored in changed.items() if name in self._plans}
        if taken := self._adopted and (
            self._adopted & _holders(changed) | self._backend.released(self._adopted)
        ):
            self._known |= taken
            self._adopted -= taken
            for name, host in self._described.items():
                if any(allocation.instance in taken for allocation in host.allocations):
                    stale.setdefault(name, self._plans[name].stored)
        for name, stored in stale.items():
            self._plans[name] = self._plan(self._described[name], stored)

    @property
    def write(self) -> Write:
        """The write for all hosts. It removes no allocation, and a spent request id does not stop it."""
        writes = [plan.write for plan in self._plans.values()]
        return Write(
            tuple(change for write in writes for change in write.hosts),
            statuses={name: status for write in writes for name, status in write.statuses.items()},
        )

    @property
    def reenabled(self) -> list[str]:
        return [name for before, after in self._updates() for name in reenabled(before, after)]

    def _updates(self) -> list[tuple[Host, Host]]:
        """Return each stored host whose inventory changes, as it was and as it will be."""
        plans = self._plans.values()
        return [(old.host, after) for old, after, _ in plans if old and not same_inventory(old.host, after)]

    def give_warnings(self) -> None:
        for before, after in self._updates():
            for overdraft in overdrafts(before, after):
                warn(overdraft)
        self.relabelling.report()
        left_out = (_left_out(self._described[name], plan.after) for name, plan in self._plans.items())
        if outdated := dict.fromkeys(chain.from_iterable(left_out)):
            names = some_of(list(outdated))
            warn(
                f"the store has released or moved these instances, so their allocations are left out: {names}"
            )


def _left_out(described: Host, after: Host) -> Iterable[str]:
    present = {allocation.instance for allocation in after.allocations}
    return (held.instance for held in described.allocations if held.instance not in present)
