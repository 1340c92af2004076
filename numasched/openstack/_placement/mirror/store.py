"""A store whose counts are mirrored in Placement."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidInput
from numasched.hardware._internal import fit_config
from numasched.model import Fleet, Host
from numasched.openstack._placement.api import FLAT, SHARED
from numasched.openstack._placement.drift import Drift
from numasched.openstack._placement.mirror.backend import MirrorBackend
from numasched.openstack._placement.mirror.marks import MarkState, MirrorEntry
from numasched.openstack._placement.mirror.shared import sync_shared
from numasched.openstack._placement.mirror.sync import HostSync
from numasched.openstack._placement.mirror.two_phase import TwoPhase
from numasched.openstack._placement.names import host_label, shared_label
from numasched.openstack._placement.service import Placement, Progress, api_of
from numasched.stores import Store
from numasched.stores._internal import backend_of, delete_expired, store_time

LEASE = timedelta(minutes=5)


class MirroredStore(Store):
    """A `Store` that also keeps, in Placement, a provider for each host and shared provider, and the claims.

    Use it wherever ``store`` would do; closing it closes ``store``. Placement may refuse a claim on its
    counts, and the scheduler then goes on to the next host. ``conf`` gives the ratios and reserves of hosts
    that state none. Without ``placement``, it also says how to reach the service.
    """

    def __init__(self, store: Store, placement: Placement | None = None, conf: ConfigSource = None) -> None:
        if not isinstance(store, Store) or isinstance(store, MirroredStore):
            raise InvalidInput(f"must be what open_store returns, not a {type(store).__name__}", key="store")
        if not isinstance(placement, Placement | None):
            raise InvalidInput(f"must be a Placement, not a {type(placement).__name__}", key="placement")
        conf = load_config(conf)
        api = api_of(placement or Placement.from_config(conf))
        self._sync = HostSync(backend_of(store), api, fit_config(conf).defaults)
        self._without_veto = Store(MirrorBackend(self._sync, can_veto=False))
        super().__init__(MirrorBackend(self._sync, can_veto=True))

    def sync(self, *, dry_run: bool = False, progress: Progress | None = None) -> tuple[Drift, ...]:
        """Make Placement's providers and consumers match the store, and return how they differed.

        It never withdraws a claim, and is safe at any time. It calls ``progress(done, total)`` per host.
        """
        if not dry_run:
            delete_expired(self._backend)
        # Placement is read first, so that a provider created meanwhile is not taken for a stale one.
        providers = [provider["name"] for provider in self._sync.api.providers(FLAT)]
        names = self._sync.backend.host_names()
        names = [*sorted(set(providers) - set(map(host_label, names))), *sorted(names)]
        backend, api = self._sync.backend, self._sync.api
        listed = {provider["name"] for provider in api.providers(SHARED)}
        shared = [shared_label(provider.name) for provider in backend.catalogue().shared_providers]
        drifts = [drift for label in shared for drift in sync_shared(backend, api, label, repair=not dry_run)]
        for done, name in enumerate(names, 1):
            drifts += self._sync.sync(name, repair=not dry_run)
            if progress:
                progress(done, len(names))
        for label in sorted(listed.difference(shared)):  # last, as the hosts' orphans may have held some
            drifts += sync_shared(backend, api, label, repair=not dry_run)
        return tuple(drifts)

    def audit(
        self, *, lease: timedelta = LEASE, dry_run: bool = False, progress: Progress | None = None
    ) -> tuple[Drift, ...]:
        """Clear up after crashed processes, and then `sync`.

        It finishes releases, and gives up claims that have waited for Placement for longer than ``lease``.
        No caller has received those claims, and a process that is only slow will claim again.
        """
        if not isinstance(lease, timedelta) or lease < timedelta():
            raise InvalidInput("must be a timedelta of zero or more", key="lease", value=lease)
        self._sync.api.client.check_reachable()
        return (*self._recover(lease, dry_run), *self.sync(dry_run=dry_run, progress=progress))

    def _recover(self, lease: timedelta, dry_run: bool) -> Iterator[Drift]:
        two_phase = TwoPhase(self._sync)
        entries = two_phase.all_entries()
        now = store_time(self._sync.backend)
        releasing = [
            entry for entry in entries if entry.mark.state in (MarkState.RELEASING, MarkState.WITHDRAWN)
        ]
        expired = {
            mark.batch or mark.consumer for _, _, mark in entries if mark.since and now - mark.since >= lease
        }
        abandoned = [entry for entry in entries if (entry.mark.batch or entry.mark.consumer) in expired]
        if not dry_run:
            two_phase.release(releasing)
            abandoned = two_phase.withdraw(abandoned)
        for entry in releasing:
            yield _drift("unfinished-release", entry, "was being released", not dry_run)
        for entry in abandoned:
            yield _drift("abandoned-claim", entry, "was being claimed for longer than the lease", not dry_run)

    def import_fleet(
        self, fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str], *, keep_disabled: bool = False
    ) -> None:
        """As `Store.import_fleet`. If Placement has no room for guests that already run, it only warns."""
        self._without_veto.import_fleet(fleet, keep_disabled=keep_disabled)

    def add_host(self, host: Host | Mapping[str, Any]) -> None:
        """As `Store.add_host`, with the same warning as `import_fleet`."""
        self._without_veto.add_host(host)

    def update_host(self, host: Host | Mapping[str, Any]) -> None:
        """As `Store.update_host`, with the same warning as `import_fleet`."""
        self._without_veto.update_host(host)

    def __repr__(self) -> str:
        return f"<MirroredStore {self._sync.backend.label} in {self._sync.api.client.label}>"


def _drift(kind: str, entry: MirrorEntry, problem: str, repaired: bool) -> Drift:
    instance, consumer = entry.allocation.instance, entry.mark.consumer
    problem = f"{instance} {problem}"
    return Drift(kind, entry.host, problem, instance=instance, consumer=consumer, repaired=repaired)
