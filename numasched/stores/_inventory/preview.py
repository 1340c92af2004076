"""What an import would change, and whose claims it would break."""

from __future__ import annotations

import attrs

from numasched.errors import InvalidFleet
from numasched.hardware._internal import fleet_without_expired, without_expired
from numasched.model import Fleet, Host
from numasched.model._internal import HOST_FIELDS
from numasched.stores._backend import Backend, Write, nothing_known
from numasched.stores._expiry import store_time
from numasched.stores._inventory.merge import (
    changed_entries,
    merged,
    overdrafts,
    reenabled,
    refuse_repeated_instances,
)
from numasched.stores._inventory.shared import with_shared_providers


@attrs.frozen(kw_only=True)
class HostPreview:
    """What an import would do to one host.

    ``changed`` names the keys that would get other values, ``adopted`` the instances that would be added,
    and ``reenabled`` what an operator has disabled and would be enabled again. If the host would stop the
    import, ``refusal`` says why and ``affected`` names the instances.
    """

    name: str
    new: bool = False
    changed: tuple[str, ...] = ()
    adopted: tuple[str, ...] = ()
    reenabled: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    refusal: str | None = None
    affected: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class ImportPreview:
    """The hosts, and the names of the fleet's other parts, that an import would add or change."""

    hosts: tuple[HostPreview, ...]
    aggregates: tuple[str, ...]
    device_profiles: tuple[str, ...]
    shared_providers: tuple[str, ...] = ()
    #: Why a change to a shared provider would stop the import.
    refusal: str | None = None

    @property
    def refused(self) -> bool:
        """Whether the import would be refused, and so change nothing."""
        return self.refusal is not None or any(host.refusal for host in self.hosts)


def preview_import(backend: Backend, fleet: Fleet, keep_disabled: bool) -> ImportPreview:
    everything = backend.changes(None, nothing_known)
    now = store_time(backend)
    fleet = fleet_without_expired(fleet, now)
    stored = {name: without_expired(entry.host, now) for name, entry in everything.hosts.items() if entry}
    holders = {held.instance for host in stored.values() for held in host.allocations}
    described = {held.instance for host in fleet.hosts for held in host.allocations}
    known = holders | backend.released(described - holders)
    refuse_repeated_instances(fleet.hosts, known)
    hosts = [_host_preview(stored.get(host.name), host, known, keep_disabled) for host in fleet.hosts]
    profiles = everything.device_profiles or ()
    shared, refusal = changed_entries(everything.shared_providers or (), fleet.shared_providers, fleet), None
    try:
        with_shared_providers(backend, Write(), shared)
    except InvalidFleet as error:
        refusal = str(error)
    return ImportPreview(
        shared_providers=tuple(shared),
        refusal=refusal,
        hosts=tuple([host for host in hosts if host != HostPreview(name=host.name)]),
        aggregates=tuple(changed_entries(everything.aggregates or (), fleet.aggregates, fleet)),
        device_profiles=tuple([profile.name for profile in fleet.device_profiles if profile not in profiles]),
    )


def _host_preview(stored: Host | None, described: Host, known: set[str], keep_disabled: bool) -> HostPreview:
    adopted = tuple({held.instance: None for held in described.allocations if held.instance not in known})
    preview = HostPreview(name=described.name, new=stored is None, adopted=adopted)
    if stored is None:
        return preview
    try:
        after = merged(stored, described, known, keep_disabled)
    except InvalidFleet as error:
        changed = _changed_keys(stored, described)
        return attrs.evolve(preview, changed=changed, refusal=error.problem, affected=error.instances)
    if changed := _changed_keys(stored, after):
        enabled, warnings = tuple(reenabled(stored, after)), tuple(overdrafts(stored, after))
        return attrs.evolve(preview, changed=changed, reenabled=enabled, warnings=warnings)
    return preview


def _changed_keys(before: Host, after: Host) -> tuple[str, ...]:
    derived = ("allocations", "absent_devices", *(("vcpus", "memory_mb") if after.cells else ()))
    return tuple(
        [key for key in HOST_FIELDS if key not in derived and getattr(before, key) != getattr(after, key)]
    )
