"""A store whose counts are mirrored in Placement."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidInput
from numasched.hardware._internal import policy_of
from numasched.model import Fleet, Host
from numasched.openstack._placement.mirror.backend import MirrorBackend
from numasched.openstack._placement.mirror.marks import Row, State, now_of
from numasched.openstack._placement.mirror.sync import Aligner, Drift
from numasched.openstack._placement.mirror.two_phase import Settler
from numasched.openstack._placement.names import host_label
from numasched.openstack._placement.remote import FLAT
from numasched.openstack._placement.service import Placement, Progress, remote_of
from numasched.stores import Store
from numasched.stores._internal import StoredHost, backend_of

LEASE = timedelta(minutes=5)


class MirroredStore(Store):
    """A `Store` that also keeps, in Placement, one flat provider for each host and a consumer for each claim.

    Use it wherever ``store`` would do; closing it closes ``store``. Placement may refuse a claim on its
    counts, and the scheduler then goes on to the next host. ``conf`` gives the ratios and reserves of hosts
    that state none, and without a ``placement`` also says how to reach one.
    """

    def __init__(self, store: Store, placement: Placement | None = None, conf: ConfigSource = None) -> None:
        if not isinstance(store, Store) or isinstance(store, MirroredStore):
            raise InvalidInput(f"must be what open_store returns, not a {type(store).__name__}", key="store")
        if not isinstance(placement, Placement | None):
            raise InvalidInput(f"must be a Placement, not a {type(placement).__name__}", key="placement")
        conf = load_config(conf)
        remote = remote_of(placement or Placement.from_config(conf))
        self._aligner = Aligner(backend_of(store), remote, policy_of(conf).defaults)
        self._mirror = MirrorBackend(self._aligner)
        super().__init__(self._mirror)

    def sync(self, *, dry_run: bool = False, progress: Progress | None = None) -> tuple[Drift, ...]:
        """Make Placement's providers and consumers match the store, and return how they differed.

        It gives up no claim, and is safe at any time. ``progress(done, total)`` is called for each host.
        """
        # Placement first: a provider that is made meanwhile has its host in the store by then.
        providers = [each["name"] for each in self._aligner.remote.providers(FLAT)]
        names = self._mirror.host_names()
        names = [*sorted(set(providers) - set(map(host_label, names))), *sorted(names)]
        drifts = []
        for done, name in enumerate(names, 1):
            drifts += self._aligner.align(name, repair=not dry_run)
            if progress:
                progress(done, len(names))
        return tuple(drifts)

    def audit(
        self, *, lease: timedelta = LEASE, dry_run: bool = False, progress: Progress | None = None
    ) -> tuple[Drift, ...]:
        """Clear up after crashed processes, and then `sync`.

        It finishes releases, and gives up claims that have waited for Placement for longer than ``lease``.
        Nobody was told of those, and a process that is merely slow will claim again.
        """
        if not isinstance(lease, timedelta) or lease < timedelta():
            raise InvalidInput("must be a timedelta of zero or more", key="lease", value=lease)
        self._aligner.remote.client.check()
        return (*self._unsettled(lease, dry_run), *self.sync(dry_run=dry_run, progress=progress))

    def _unsettled(self, lease: timedelta, dry_run: bool) -> Iterator[Drift]:
        settler = Settler(self._aligner)
        rows = settler.all_rows()
        now = now_of(self._mirror)
        leaving = [row for row in rows if row.mark.state in (State.RELEASING, State.WITHDRAWN)]
        late = [row for row in rows if row.mark.since and now - row.mark.since >= lease]
        batches = {row.mark.batch for row in late} - {None}
        late = [row for row in rows if row.mark.batch in batches] + [
            row for row in late if not row.mark.batch
        ]
        if not dry_run:
            settler.release(leaving)
            late = settler.withdraw(late)
        for row in leaving:
            yield _drift("unfinished-release", row, "was being released", not dry_run)
        for row in late:
            yield _drift("abandoned-claim", row, "was being claimed for longer than the lease", not dry_run)

    def import_fleet(self, fleet: Fleet | Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """As `Store.import_fleet`. If Placement has no room for what already runs, that only warns."""
        with self._mirror.describing():
            super().import_fleet(fleet)

    def _put_host(self, host: Host, read: Callable[[str], StoredHost | None]) -> None:
        with self._mirror.describing():
            super()._put_host(host, read)

    def __repr__(self) -> str:
        return f"<MirroredStore {self._mirror.label} in {self._aligner.remote.client.label}>"


def _drift(kind: str, row: Row, problem: str, repaired: bool) -> Drift:
    instance = row.allocation.instance
    return Drift(kind, row.host, f"{instance} {problem}", instance, row.mark.consumer, repaired)
