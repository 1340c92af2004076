"""The operator's side of a store: its hosts, aggregates, device profiles and shared providers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import attrs

from numasched._collector import collector_paused
from numasched.errors import InvalidFleet, InvalidInput, as_error, did_you_mean, some_of
from numasched.formats import load_fleet
from numasched.formats._internal import (
    check_across_hosts,
    check_provider_names,
    check_shared_providers,
    fields,
    read_aggregate,
    read_device_profile,
    read_host,
    read_shared_provider,
)
from numasched.hardware._internal import mdev_parents, switch_devices, without_expired
from numasched.model import Aggregate, Allocation, DeviceProfile, Fleet, Host, SharedProvider
from numasched.model._internal import trusted
from numasched.stores._backend import Backend, HostChange, StoredHost, Write, nothing_known
from numasched.stores._edits import edit_host, existing_host
from numasched.stores._events import Event
from numasched.stores._expiry import store_time
from numasched.stores._inventory.importing import ImportPlan, import_fleet
from numasched.stores._inventory.labels import Relabelling, set_labels
from numasched.stores._inventory.merge import HostSet, in_use_error
from numasched.stores._inventory.preview import ImportPreview, preview_import
from numasched.stores._inventory.reports import record_reports
from numasched.stores._inventory.shared import with_shared_providers
from numasched.stores._lookups import unexpired, usage_of_project
from numasched.stores._memory import MemoryBackend
from numasched.stores._snapshot import commit
from numasched.stores._transaction import retry


def open_store(url: str | os.PathLike[str], *, create: bool = True, shared: bool = False) -> Store:
    """Open the store at ``sqlite:///FILE``, ``postgresql://...``, ``memory://`` or the path of a file.

    An empty database gets the tables, unless ``create`` is false, and one from an older release is
    upgraded. Raises `StoreError` for a database that is foreign or from a newer release, which is left
    untouched, and `StoreUnavailable` for one that cannot be reached. With ``shared``, a database that has
    another program's tables is not foreign, and the store's are made beside them.
    """
    if url == "memory://":
        return Store(MemoryBackend(history=True))
    from numasched.stores._sql.backend import open_sql

    return Store(open_sql(url, create=create, shared=shared))


def backend_of(store: Store) -> Backend:
    return store._backend


class Store:
    """A fleet and its claims, which any number of schedulers share. `open_store` makes one.

    Each method is one transaction, and may be called while guests are being placed. A store is safe
    across threads and may be opened before a fork. Leaving a ``with`` block closes it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def import_fleet(
        self, fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str], *, keep_disabled: bool = False
    ) -> None:
        """Add or update the hosts and the other parts of a fleet or a fleet document, all or none.

        Nothing is removed and no claim is dropped. An allocation is taken only if the store has never
        known its instance. Raises `InvalidFleet`, naming the instances, if a host's new inventory would
        break a guest's claim or a new allocation conflicts with a claim. It warns if it enables a host or a
        device that was disabled; with ``keep_disabled`` those stay disabled. Labels are replaced as
        in `update_host`.
        """
        with collector_paused():
            import_fleet(self._backend, load_fleet(fleet), keep_disabled)

    def preview_import(
        self, fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str], *, keep_disabled: bool = False
    ) -> ImportPreview:
        """Return what `import_fleet` would change and whose claims it would break. Nothing is written."""
        with collector_paused():
            return preview_import(self._backend, load_fleet(fleet), keep_disabled)

    def export_fleet(self) -> Fleet:
        """Return the whole fleet with its allocations, as of one moment."""
        everything = self._backend.changes(None, nothing_known)
        now = store_time(self._backend)
        hosts = tuple(without_expired(stored.host, now) for stored in everything.hosts.values() if stored)
        aggregates, profiles = everything.aggregates or (), everything.device_profiles or ()
        shared = everything.shared_providers or ()
        return trusted(
            Fleet(hosts=hosts, aggregates=aggregates, device_profiles=profiles, shared_providers=shared)
        )

    def host(self, name: str) -> Host:
        """Return one host with its allocations. Raises `InvalidFleet` if there is none of this name."""
        stored = existing_host(self._backend, fields.name_argument("host", name))
        return without_expired(stored.host, store_time(self._backend))

    def find(self, instance: str) -> list[tuple[str, Allocation]]:
        """Return the instance's host and allocation: none if it is unknown, and two during a move."""
        instance = fields.argument("instance", instance, fields.name)
        return unexpired(self._backend, self._backend.holdings(instance))

    def find_project(self, project_id: str) -> list[tuple[str, Allocation]]:
        """As `find`, for each instance and unused slot of a project, in the order of their names."""
        project = fields.argument("project_id", project_id, fields.name)
        return unexpired(self._backend, self._backend.holdings_of("project_id", project))

    def find_group(self, name: str) -> list[tuple[str, Allocation]]:
        """As `find_project`, for a server group."""
        group = fields.argument("server_group", name, fields.name)
        return unexpired(self._backend, self._backend.holdings_of("server_group", group))

    def usage(self, project_id: str) -> dict[str, int]:
        """Return what a project's guests and unused slots hold of each resource class.

        A moving guest counts once, with the larger amount of each class. In an ``in_transaction`` function
        it includes that call's changes, and calls that ask about the same project take turns until their
        commits. A quota that is checked there therefore holds across processes.
        """
        return usage_of_project(self._backend, fields.argument("project_id", project_id, fields.name))

    def add_host(self, host: Host | Mapping[str, Any]) -> None:
        """Add a host, as an import would. Raises `InvalidFleet` if another has its name."""

        def no_host(name: str) -> None:
            if self._backend.read_host(name):
                hint = (
                    "if this repeats a call that failed, that call may have added it; update_host changes it"
                )
                raise InvalidFleet("the store has this host already", key="host", value=name, hint=hint)

        self._put_host(read_host(host), no_host)

    def update_host(self, host: Host | Mapping[str, Any]) -> None:
        """Replace the inventory of the host of this name, as an import would. Its guests stay.

        Raises `InvalidFleet`, naming the instances, if that would break their claims. If it has ``labels``,
        they replace the stored ones, with the warning that `set_labels` gives.
        """
        self._put_host(read_host(host), lambda name: existing_host(self._backend, name))

    def _put_host(self, host: Host, read: Callable[[str], StoredHost | None]) -> None:
        def attempt() -> ImportPlan:
            stored = read(host.name)
            if any(allocation.providers for allocation in host.allocations):
                shared = self._backend.catalogue().shared_providers
                check_provider_names(
                    host, [provider.name for provider in shared if host.name in provider.hosts]
                )
            instances = [allocation.instance for allocation in host.allocations]
            holders = {instance for instance in instances if self._backend.holdings(instance)}
            plan = ImportPlan(self._backend, [host], {host.name: stored}, holders)
            if plan.write.hosts or plan.write.statuses:
                commit(self._backend, plan.relabelling.guarded(plan.write))
            return plan

        retry(self._backend, attempt).give_warnings()

    def report(
        self,
        name: str,
        *,
        up: bool | None = None,
        metrics: Mapping[str, float] | None = None,
        stats: Mapping[str, Any] | None = None,
        hardware: Host | Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Record what a host says of itself. Each argument replaces its part; what is left out stays.

        ``hardware`` is a host, or its document with or without the name. It adds a host that is new. It is
        never refused because of guests, and never changes ``enabled``, ``labels`` or ``metadata`` of a known
        host or device. With it, the result lists the host's instances whose claims no longer hold.
        """
        name = fields.name_argument("host", name)
        return self.report_many({name: {"up": up, "metrics": metrics, "stats": stats, "hardware": hardware}})

    def report_many(self, reports: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Record the reports of several hosts in one transaction. Each has the arguments of `report`."""
        return record_reports(self._backend, reports)

    def disable_device(self, host: str, address: str) -> list[str]:
        """Give the device to no new guest. Returns the instances that hold it, which keep it."""
        return self._switch_device(host, address, enabled=False)

    def enable_device(self, host: str, address: str) -> list[str]:
        """Undo `disable_device`, or free a one-time device. Returns the instances that hold it."""
        return self._switch_device(host, address, enabled=True)

    def _switch_device(self, name: str, address: str, *, enabled: bool) -> list[str]:
        address = fields.argument("address", address, fields.address)

        def edit(host: Host) -> Host:
            known = {device.address for device in host.devices + host.absent_devices}
            if address not in known and not _holders(host, address):
                problem = f"host {host.name} has no such device"
                raise InvalidFleet(problem, key="address", value=address, hint=did_you_mean(address, known))
            return switch_devices(host, [address], enabled=enabled)

        return _holders(edit_host(self._backend, fields.argument("host", name, fields.name), edit), address)

    def disable_host(self, name: str) -> None:
        """Place no more guests on the host. Those that are there stay."""
        edit_host(self._backend, name, lambda host: attrs.evolve(host, enabled=False))

    def enable_host(self, name: str) -> None:
        """Undo `disable_host`."""
        edit_host(self._backend, name, lambda host: attrs.evolve(host, enabled=True))

    def set_labels(self, hosts: str | Iterable[str], labels: Mapping[str, str | None]) -> list[str]:
        """Give one host or several these labels. None removes a label, and what is left out stays.

        It is never refused because of guests. If it breaks a server group's hard scopes, it warns and
        returns the instances that are now misplaced.
        """
        read = fields.table(fields.name, lambda raw: None if raw is None else fields.name(fields.text(raw)))
        changes = fields.argument("labels", labels, read)
        return set_labels(self._backend, fields.names_argument("host", hosts), changes)

    def remove_host(self, name: str) -> None:
        """Take a host out of the store and every list of hosts. Raises `InvalidFleet` while it has guests."""
        name = fields.name_argument("host", name)

        def removal() -> Write:
            stored = self._backend.read_host(name)
            if stored is None:
                raise _nothing_to_remove("host", name, self._backend.host_names())
            host = without_expired(stored.host, store_time(self._backend))
            if guests := list(dict.fromkeys(held.instance for held in host.allocations)):
                problem = f"cannot be removed while it has guests: {some_of(guests)}"
                raise in_use_error("host", name, problem, guests)
            aggregates, _, shared = self._backend.catalogue()
            return Write(
                (HostChange(name, stored.generation, None),),
                aggregates=_without_host(aggregates, name),
                shared_providers=_without_host(shared, name),
            )

        self._commit_alone(removal)

    def set_aggregate(self, aggregate: Aggregate | Mapping[str, Any]) -> list[str]:
        """Add an aggregate, or replace the one of its name. Its hosts must be in the store.

        Its metadata are labels too, so this warns and returns instances as `set_labels` does.
        """
        checked = read_aggregate(aggregate)

        def replacement() -> Write:
            _consistent(Fleet(tuple(map(Host, self._backend.host_names())), (checked,)))
            return Write(aggregates={checked.name: checked})

        return self._change_aggregates(replacement)

    def remove_aggregate(self, name: str) -> list[str]:
        """Remove an aggregate, but not its hosts. Raises `InvalidFleet` if there is none of this name.

        It warns and returns instances as `set_labels` does.
        """
        name = fields.name_argument("aggregate", name)
        if name not in (known := [aggregate.name for aggregate in self._backend.catalogue().aggregates]):
            raise _nothing_to_remove("aggregate", name, known)
        return self._change_aggregates(lambda: Write(aggregates={name: None}))

    def _change_aggregates(self, prepare: Callable[[], Write]) -> list[str]:
        def attempt() -> Relabelling:
            write, relabelling = prepare(), Relabelling(self._backend)
            relabelling.note_aggregates(self._backend.catalogue().aggregates, write.aggregates)
            commit(self._backend, relabelling.guarded(write))
            return relabelling

        return retry(self._backend, attempt, exclusive=True).report()

    def set_device_profile(self, profile: DeviceProfile | Mapping[str, Any]) -> None:
        """Add a device profile, or replace the one of its name. Guests keep the devices that they have."""
        checked = read_device_profile(profile)
        self._commit_alone(lambda: Write(device_profiles={checked.name: checked}))

    def remove_device_profile(self, name: str) -> None:
        """Remove a device profile. Raises `InvalidFleet` if there is none of this name."""
        name = fields.name_argument("device profile", name)
        if name not in (known := [profile.name for profile in self._backend.catalogue().device_profiles]):
            raise _nothing_to_remove("device profile", name, known)
        self._commit_alone(lambda: Write(device_profiles={name: None}))

    def set_shared_provider(self, provider: SharedProvider | Mapping[str, Any]) -> None:
        """Add a shared provider, or replace the one of its name. Its hosts must be in the store.

        It may shrink to below its use. Raises `InvalidFleet` if a guest would lose it, or one of its classes.
        """
        checked = read_shared_provider(provider)

        def replacement() -> Write:
            _consistent(Fleet(tuple(map(Host, self._backend.host_names())), shared_providers=(checked,)))
            return with_shared_providers(self._backend, Write(), {checked.name: checked})

        self._commit_alone(replacement)

    def remove_shared_provider(self, name: str) -> None:
        """Remove a shared provider. Raises `InvalidFleet` if it is unknown or in use."""
        name = fields.name_argument("shared provider", name)
        if name not in (known := [provider.name for provider in self._backend.catalogue().shared_providers]):
            raise _nothing_to_remove("shared provider", name, known)
        self._commit_alone(lambda: with_shared_providers(self._backend, Write(), {name: None}))

    def _commit_alone(self, prepare: Callable[[], Write]) -> None:
        """Lock other writers out, since the entries of the catalogue have no generation to compare."""
        retry(self._backend, lambda: commit(self._backend, prepare()), exclusive=True)

    def subscribe(self, listener: Callable[[Event], object]) -> None:
        """Give the listener an `Event` for each effect of every later write through this object.

        It is called after the commit, in the writer's thread. If it raises, that is logged.
        """
        if not callable(listener):
            raise InvalidInput("must be a function of an event", key="listener", value=listener)
        self._backend.listeners.append(listener)

    def unsubscribe(self, listener: Callable[[Event], object]) -> None:
        """Undo `subscribe`. A listener that is not subscribed is no error."""
        if listener in self._backend.listeners:
            self._backend.listeners.remove(listener)

    def close(self) -> None:
        """Close the connection. Any later use, by a scheduler too, raises `StoreError`."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._backend.label}>"


def _without_host(entries: Iterable[HostSet], name: str) -> dict[str, HostSet]:
    return {
        entry.name: attrs.evolve(entry, hosts=tuple([host for host in entry.hosts if host != name]))
        for entry in entries
        if name in entry.hosts
    }


def _holders(host: Host, address: str) -> list[str]:
    return sorted(
        {
            held.instance
            for held in host.allocations
            if address in [entry.address for entry in held.devices] + mdev_parents(host, held)
        }
    )


def _consistent(fleet: Fleet) -> Fleet:
    try:
        check_across_hosts(fleet)
        check_shared_providers(fleet)
    except InvalidInput as error:
        raise as_error(InvalidFleet, error) from None
    return fleet


def _nothing_to_remove(kind: str, name: str, known: list[str]) -> InvalidFleet:
    repeat = "if this repeats a call that failed, that call may have removed it"
    hint = " ".join(filter(None, [did_you_mean(name, known), repeat]))
    return InvalidFleet(f"no {kind} has this name", key=kind, value=name, hint=hint)
