"""A store backend that wraps another and mirrors every write in Placement."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime
from itertools import chain
from typing import TypeVar

import attrs

from numasched.errors import StoreError, StoreUnavailable, warn
from numasched.model import Allocation
from numasched.openstack._placement.drift import FOREIGN_PROVIDER, REFUSED
from numasched.openstack._placement.mirror.marks import (
    MarkState,
    MirrorEntry,
    mark_of,
    marked,
    unmarked,
)
from numasched.openstack._placement.mirror.sync import HostSync
from numasched.openstack._placement.mirror.two_phase import TwoPhase
from numasched.openstack._placement.mirror.writes import HostDiff, mark_write
from numasched.openstack._placement.providers import flat_provider
from numasched.stores._internal import (
    Backend,
    Catalogue,
    Changes,
    Known,
    Members,
    Owner,
    StoredHost,
    Write,
    is_recording,
    store_time,
)

T = TypeVar("T")


@attrs.define
class _FollowUp:
    """The work in Placement that has to wait until the store has committed."""

    releasing: list[MirrorEntry] = attrs.Factory(list)
    shared_to_sync: dict[str, None] = attrs.Factory(dict)
    hosts_to_sync: dict[str, None] = attrs.Factory(dict)
    #: Other calls' entries that were finished along the way. A rollback undoes that, so it is done again.
    finished: list[MirrorEntry] = attrs.Factory(list)


class _ThreadState(threading.local):
    #: Set during `exclusively`, whose commits take effect only when it ends.
    follow_up: _FollowUp | None = None


class MirrorBackend(Backend):
    """Hides the marks from readers, so that a writer reads back exactly what it wrote.

    Without ``can_veto`` Placement cannot refuse new allocations. That is for guests that already run.
    """

    def __init__(self, sync: HostSync, *, can_veto: bool) -> None:
        self.label = sync.backend.label
        self._inner = sync.backend
        self.listeners = sync.backend.listeners
        self._api = sync.api
        self._sync = sync
        self._can_veto = can_veto
        self._two_phase = TwoPhase(sync)
        self._thread = _ThreadState()

    def commit(self, write: Write) -> bool:
        diffs = []
        for change in write.hosts:
            stored = self._inner.read_host(change.name)
            if change.generation != (stored.generation if stored else 0):
                return False
            diffs.append(HostDiff(change, stored, self._api.flat_uuid(change.name)))
        if unfinished := next((entry for diff in diffs for entry in diff.unfinished()), None):
            self._finish(unfinished)
            return False
        write, claimed, releasing = mark_write(write, diffs, self._can_veto, lambda: store_time(self._inner))
        if not self._commit_marked(write, claimed):
            return False
        deferred = self._thread.follow_up
        follow_up = deferred or _FollowUp()
        follow_up.releasing += releasing
        follow_up.shared_to_sync |= dict.fromkeys(write.shared_providers)
        # An audit cannot see a claim that is not committed, and may delete its consumer as an orphan.
        consumers_are_handled = bool(releasing or (claimed and not deferred and not write.record))
        for diff in diffs:
            if self._needs_sync(diff, consumers_are_handled):
                follow_up.hosts_to_sync[diff.change.name] = None
        if not deferred:
            self._run(follow_up)
        return True

    def _commit_marked(self, write: Write, claimed: list[MirrorEntry]) -> bool:
        if not claimed:
            return self._inner.commit(write)
        if write.record:
            return self._two_phase.claim_then_commit(claimed, write)
        self._api.client.check_reachable()  # otherwise every claim during an outage would leave its pins held
        return self._inner.commit(write) and self._two_phase.claim(claimed)

    def _needs_sync(self, diff: HostDiff, consumers_are_handled: bool) -> bool:
        stored, after, defaults = diff.stored, diff.change.after, self._sync.defaults
        if stored is None or after is None or diff.changes_consumers():
            return True
        if not consumers_are_handled and (diff.new or diff.gone):
            return True
        changed = diff.change.inventory_changed
        return changed and flat_provider(stored.host, defaults) != flat_provider(after, defaults)

    def _finish(self, entry: MirrorEntry) -> None:
        if self._thread.follow_up:
            self._thread.follow_up.finished.append(entry)
        self._two_phase.finish(entry)

    def _run(self, follow_up: _FollowUp) -> None:
        self._two_phase.release(follow_up.releasing)
        try:
            shared = self._sync.sync_shared(follow_up.shared_to_sync)
            for drift in chain(shared, chain.from_iterable(map(self._sync.sync, follow_up.hosts_to_sync))):
                if drift.kind in (FOREIGN_PROVIDER, REFUSED):
                    warn(f"the mirror in Placement is incomplete on {drift}")
        except StoreError as error:
            kind = StoreUnavailable if isinstance(error, StoreUnavailable) else StoreError
            raise kind(f"{error}; the store has the change, and a sync will write it to Placement") from None

    def exclusively(self, action: Callable[[], T]) -> T:
        """Call Placement only afterwards, so as not to hold the lock. Only a claim cannot wait."""
        if self._thread.follow_up:
            return self._inner.exclusively(action)
        follow_up = _FollowUp()
        try:
            try:
                self._thread.follow_up = follow_up
                result = self._inner.exclusively(action)
            finally:
                self._thread.follow_up = None
        except Exception:
            for entry in self._two_phase.reread(follow_up.finished):
                if entry.mark.state is not MarkState.ACTIVE:
                    self._two_phase.finish(entry)
            raise
        self._run(follow_up)
        return result

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        """Only the active allocations. Others are finished first, which completes an interrupted call."""
        holdings = self._inner.holdings(instance)
        if is_recording(self):  # finishing them would be a write
            return self._still_held(holdings)
        for host, allocation in holdings:
            mark = mark_of(allocation, self._api.flat_uuid(host))
            if mark and mark.state is not MarkState.ACTIVE:
                self._finish(MirrorEntry(host, allocation, mark))
                return self.holdings(instance)
        return [(host, marked(allocation, None)) for host, allocation in holdings]

    def holdings_of(self, owner: Owner, name: str) -> list[tuple[str, Allocation]]:
        return self._still_held(self._inner.holdings_of(owner, name))

    def _still_held(self, holdings: list[tuple[str, Allocation]]) -> list[tuple[str, Allocation]]:
        """Leave out the allocations that only wait for their consumers to be deleted."""
        marks = [mark_of(held, self._api.flat_uuid(host)) for host, held in holdings]
        return [
            (host, marked(held, None))
            for (host, held), mark in zip(holdings, marks, strict=True)
            if mark is None or mark.state in (MarkState.PENDING, MarkState.ACTIVE)
        ]

    def amounts_of(self, project: str) -> tuple[Counter[str], list[Allocation]]:
        if is_recording(self):
            self._inner.amounts_of(project)  # for its lock on the project; its sums ignore the marks
        return super().amounts_of(project)

    @property
    def unwrapped(self) -> Backend:
        return self._inner

    def resume(self, instance: str) -> None:
        self.holdings(instance)

    def changes(self, cursor: object | None, known: Known) -> Changes:
        changes = self._inner.changes(cursor, known)
        return changes._replace(hosts={name: _unmarked(stored) for name, stored in changes.hosts.items()})

    def read_host(self, name: str) -> StoredHost | None:
        return _unmarked(self._inner.read_host(name))

    def host_names(self) -> list[str]:
        return self._inner.host_names()

    def members(self, group: str) -> Members:
        return self._inner.members(group)

    def catalogue(self) -> Catalogue:
        return self._inner.catalogue()

    def released(self, instances: Collection[str]) -> set[str]:
        return self._inner.released(instances)

    def spent(self, requests: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
        return self._inner.spent(requests)

    def now(self) -> datetime | None:
        return self._inner.now()

    def close(self) -> None:
        self._inner.close()


def _unmarked(stored: StoredHost | None) -> StoredHost | None:
    return stored and stored._replace(host=unmarked(stored.host))
