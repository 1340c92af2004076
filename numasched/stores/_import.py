"""Importing a fleet into a store that may be in use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from numasched.errors import some_of, warn
from numasched.model import Fleet, Host
from numasched.model._internal import same_inventory
from numasched.stores._backend import Backend, StoredHost, Write, nothing_known
from numasched.stores._merge import merged, merged_aggregate, overdrafts, reenabled, refuse_repeated_instances
from numasched.stores._snapshot import commit
from numasched.stores._transaction import retry, write_of


def import_fleet(backend: Backend, fleet: Fleet, keep_disabled: bool) -> None:
    def attempt() -> Plan:
        # The long work comes first. Claims wait for it only if one has touched a host that it changes.
        start = backend.changes(None, nothing_known)
        plan = _plan_for(backend, fleet, start.hosts, keep_disabled)

        def finish(plan: Plan) -> Plan:
            news = backend.changes(start.cursor, start.hosts.get)
            touched = any(change.name in news.hosts for change in plan.write.hosts)
            if news.whole or touched or None in news.hosts.values():
                stored = news.hosts if news.whole else {**start.hosts, **news.hosts}
                plan = _plan_for(backend, fleet, stored, keep_disabled)
            commit(backend, _with_catalogue(backend, fleet, plan.write))
            return plan

        return backend.exclusively(lambda: finish(plan))

    plan = retry(backend, attempt)
    plan.give_warnings()
    if plan.reenabled:
        warn(
            f"the import has enabled {some_of(plan.reenabled)} again; "
            "--keep-disabled (keep_disabled in a call) prevents that"
        )


def _plan_for(
    backend: Backend, fleet: Fleet, stored: Mapping[str, StoredHost | None], keep_disabled: bool
) -> Plan:
    holders = {held.instance for each in stored.values() if each for held in each.host.allocations}
    return Plan(backend, fleet.hosts, stored, holders, keep_disabled)


def _with_catalogue(backend: Backend, fleet: Fleet, write: Write) -> Write:
    aggregates, profiles = backend.catalogue()
    old = {aggregate.name: aggregate for aggregate in aggregates}
    described = {host.name for host in fleet.hosts}
    new = [merged_aggregate(old.get(each.name), each, described) for each in fleet.aggregates]
    return write._replace(
        aggregates={each.name: each for each in new if each != old.get(each.name)},
        device_profiles={each.name: each for each in fleet.device_profiles if each not in profiles},
    )


class Plan:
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
        described = {allocation.instance for host in hosts for allocation in host.allocations}
        released = backend.released(described - holders)
        known = released | holders
        refuse_repeated_instances(hosts, known)
        updates = []
        self._overdrafts: list[str] = []
        self.reenabled: list[str] = []
        self._outdated: dict[str, None] = {}
        for host in hosts:
            old = stored.get(host.name)
            after = merged(old.host if old else None, host, known, keep_disabled)
            updates.append((old, after))
            if old and not same_inventory(old.host, after):
                self._overdrafts += overdrafts(old.host, after)
                self.reenabled += reenabled(old.host, after)
            self._outdated |= dict.fromkeys(_left_out(host, after))
        self.write = write_of(updates)._replace(unspent=())

    def give_warnings(self) -> None:
        for overdraft in self._overdrafts:
            warn(overdraft)
        if self._outdated:
            names = some_of(list(self._outdated))
            warn(
                f"the store has released or moved these instances, so their allocations are left out: {names}"
            )


def _left_out(described: Host, after: Host) -> Iterable[str]:
    present = {allocation.instance for allocation in after.allocations}
    return (each.instance for each in described.allocations if each.instance not in present)
