"""The second phase of a claim or a release: call Placement, then record the outcome in the store.

Any process may run it for any allocation, and several may run it at once.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from uuid import uuid4

import attrs

from numasched.errors import StoreError, StoreUnavailable
from numasched.hardware._internal import spared_by
from numasched.model import Allocation, Host, Role
from numasched.model._internal import at_rest, resizes_in_place, with_allocations
from numasched.openstack._placement.api import MIRRORED
from numasched.openstack._placement.client import PlacementRejected
from numasched.openstack._placement.drift import FOREIGN_PROVIDER
from numasched.openstack._placement.mirror.marks import (
    Mark,
    MarkState,
    MirrorEntry,
    edit_hosts,
    entries_of,
    with_marks,
)
from numasched.openstack._placement.mirror.sync import HostSync
from numasched.operations._internal import without_functions
from numasched.stores._internal import Conflict, Vetoed, Write, key_of_allocation, nothing_known, store_time

_MAX_SENDS = 3  # of a claim whose connection fails
#: How long a pending claim is left to the call that made it. Two calls that create the same consumer at
#: the same moment can undo each other's work.
HEAD_START = timedelta(seconds=1)
_POLL_S = 0.05


class TwoPhase:
    def __init__(self, sync: HostSync) -> None:
        self._sync = sync
        self._backend = sync.backend
        self._api = sync.api

    def finish(self, entry: MirrorEntry) -> None:
        """Finish another call's claim or release. A claim that Placement refuses is deleted."""
        mark = entry.mark
        if mark.state is not MarkState.PENDING:
            self.release([entry])
            return
        for _ in range(int(HEAD_START.total_seconds() / _POLL_S)):
            if mark.since is None or store_time(self._backend) - mark.since >= HEAD_START:
                break
            time.sleep(_POLL_S)
            if [current.mark for current in self.reread([entry])] != [mark]:
                return
        batch = [entry]
        if mark.batch:
            batch = [other for other in self.all_entries() if other.mark.batch == mark.batch]
        with contextlib.suppress(Vetoed):
            self.claim(batch)

    def all_entries(self) -> list[MirrorEntry]:
        everything = self._backend.changes(None, nothing_known).hosts.values()
        return self._entries_on(stored.host for stored in everything if stored)

    def reread(self, entries: Sequence[MirrorEntry]) -> list[MirrorEntry]:
        """The current state of those entries that still exist."""
        return self._update_pending(entries, lambda mark: mark)

    def claim(self, entries: list[MirrorEntry]) -> bool:
        """Write pending entries to Placement and make them active. False if another call withdrew them.

        Raises `Vetoed` after deleting them, or `StoreUnavailable`, which leaves them pending.
        """
        try:
            self._send(entries)
        except StoreUnavailable:
            raise
        except StoreError:
            current = self._update_pending(entries, lambda mark: mark.moved_to(MarkState.WITHDRAWN))
            if any(entry.mark.state is MarkState.ACTIVE for entry in current):  # another call has succeeded
                return True
            self._try_to_delete_consumers(current)
            self._delete_allocations(current)
            raise
        current = self._update_pending(entries, lambda mark: mark.moved_to(MarkState.ACTIVE))
        active = {entry.mark.consumer for entry in current if entry.mark.state is MarkState.ACTIVE}
        self._delete_consumers(entry for entry in entries if entry.mark.consumer not in active)
        return bool(active)

    def claim_then_commit(self, entries: list[MirrorEntry], write: Write) -> bool:
        """Ask Placement before the store, so that no veto can follow the commit of the write's ``record``.

        An outage or a crash may leave orphans. A sync deletes those, and may take these for orphans too.
        """
        try:
            self._send(entries)
            committed = self._backend.commit(write)
        except StoreUnavailable:  # the store may have the claim
            raise
        except Exception:
            self._try_to_delete_consumers(entries)
            raise
        if not committed:
            self._try_to_delete_consumers(entries)
        return committed

    def _try_to_delete_consumers(self, entries: Iterable[MirrorEntry]) -> None:
        with contextlib.suppress(StoreError):  # the audit finds any that are left
            self._delete_consumers(entries)

    def _send(self, entries: list[MirrorEntry]) -> None:
        """Write the consumers. If they need new UUIDs, ``entries`` is updated in place."""
        deadline = time.monotonic() + self._api.client.timeout
        failures, synced = 0, set()
        for _ in self._api.attempts("a claim"):
            try:
                self._api.write_all(map(self._sync.consumer_of, entries))
                return
            except StoreUnavailable:
                failures += 1
                if failures == _MAX_SENDS or time.monotonic() >= deadline:
                    raise
            except PlacementRejected as error:
                if error.is_consumer_race:
                    # Either our own write succeeded and its reply was lost, or a write failed halfway.
                    first = next(
                        entry for entry in entries if any(self._sync.consumer_of(entry).holds.values())
                    )
                    if self._api.is_ours(first.mark.consumer, MIRRORED) is not None:
                        return
                    if first.mark.state is MarkState.ACTIVE:  # not stored yet; the next attempt has new UUIDs
                        raise Conflict from None
                    entries[:] = self._update_pending(entries, self._with_new_consumer)
                elif not error.is_race:
                    named = [
                        entry
                        for entry in entries
                        if any(uuid in error.detail for uuid in self._sync.consumer_of(entry).holds)
                    ]
                    host = (named or entries)[0].host
                    self._repair_or_veto(host, error, host in synced)
                    synced.add(host)

    def _repair_or_veto(self, host: str, error: PlacementRejected, was_synced: bool) -> None:
        """Sync the provider, which may be stale or hold an orphan. If that does not help, it is a veto."""
        drifts = self._sync.sync_shared(self._sync.shared_with(host)) + self._sync.sync(host)
        for drift in drifts:
            if drift.kind == FOREIGN_PROVIDER:
                raise Vetoed(host, f"in Placement, {drift.problem}")
        if was_synced and not any(drift.repaired for drift in drifts):
            raise Vetoed(host, str(error))

    def _with_new_consumer(self, mark: Mark) -> Mark:
        return mark._replace(consumer=str(uuid4()), since=store_time(self._backend))

    def withdraw(self, entries: Sequence[MirrorEntry]) -> list[MirrorEntry]:
        """Give up those entries that are still pending, and return them."""
        current = self._update_pending(entries, lambda mark: mark.moved_to(MarkState.WITHDRAWN))
        withdrawn = [entry for entry in current if entry.mark.state is MarkState.WITHDRAWN]
        self.release(withdrawn)
        return withdrawn

    def release(self, entries: Sequence[MirrorEntry]) -> None:
        resized = [entry.host for entry in entries if self._is_old_size(entry.allocation)]
        self._delete_consumers(entries)
        self._delete_allocations(entries)
        for host in resized:  # the new size's consumer has held only the growth so far
            self._sync.sync(host)

    def _is_old_size(self, allocation: Allocation) -> bool:
        ends = self._backend.holdings(allocation.instance) if allocation.role is Role.SOURCE else []
        return any(resizes_in_place(held) for _, held in ends)

    def _delete_consumers(self, entries: Iterable[MirrorEntry]) -> None:
        for entry in entries:
            self._api.delete_consumer(entry.mark.consumer)

    def _entries_on(self, hosts: Iterable[Host]) -> list[MirrorEntry]:
        return [
            entry for host in hosts for entry in entries_of(host, self._api.flat_uuid(host.name)).values()
        ]

    def _find(self, entries: Sequence[MirrorEntry], hosts: Iterable[Host]) -> list[MirrorEntry]:
        consumers = {entry.mark.consumer for entry in entries}
        return [entry for entry in self._entries_on(hosts) if entry.mark.consumer in consumers]

    def _update_pending(
        self, entries: Sequence[MirrorEntry], change: Callable[[Mark], Mark]
    ) -> list[MirrorEntry]:
        """Change the marks of the entries that are still pending, in one write. Return all that exist."""
        found: list[MirrorEntry] = []

        def edit(hosts: dict[str, Host]) -> None:
            found[:] = [
                entry._replace(mark=change(entry.mark)) if entry.mark.state is MarkState.PENDING else entry
                for entry in self._find(entries, hosts.values())
            ]
            for name, host in hosts.items():
                marks = {
                    key_of_allocation(entry.allocation): entry.mark for entry in found if entry.host == name
                }
                hosts[name] = with_marks(host, marks)

        edit_hosts(self._backend, [entry.host for entry in entries], edit)
        return found

    def _delete_allocations(self, entries: Sequence[MirrorEntry]) -> None:
        """Delete the allocations from the store. Deleting one end of a move ends the move."""
        moving = {entry.allocation.instance for entry in entries if entry.allocation.role}
        victims = {victim for entry in entries for victim in entry.allocation.waits_for}
        other_ends = [name for instance in moving | victims for name, _ in self._backend.holdings(instance)]

        def edit(hosts: dict[str, Host]) -> None:
            gone = self._find(entries, hosts.values())
            deleted = {(entry.host, key_of_allocation(entry.allocation)) for entry in gone}
            ended = {entry.allocation.instance for entry in gone} & moving
            called_off = {entry.allocation.instance for entry in gone if entry.allocation.waits_for}
            for name, host in hosts.items():
                left = [held for held in host.allocations if (name, key_of_allocation(held)) not in deleted]
                left = [at_rest(held) if held.instance in ended else held for held in left]
                hosts[name] = with_allocations(host, tuple([spared_by(held, called_off) for held in left]))
            for entry in reversed(gone):
                if entry.mark.state is MarkState.WITHDRAWN and entry.allocation.reconfigurations:
                    hosts[entry.host] = _undo_programming(hosts[entry.host], entry.allocation)

        edit_hosts(self._backend, [*(entry.host for entry in entries), *other_ends], edit)


def _undo_programming(host: Host, claim: Allocation) -> Host:
    """Give the host's devices back the functions that a withdrawn claim would have replaced."""
    host, sharers = without_functions(host, claim)
    if sharers:  # other guests need the new functions, and will program them instead
        return host
    replaced = {change.address: change.replaces for change in claim.reconfigurations}
    devices = []
    for device in host.devices:
        restored = [name for name in replaced.get(device.address, ()) if name in device.functions]
        configured = tuple(dict.fromkeys([*restored, *device.configured]))
        fits = len(configured) <= device.regions
        devices.append(attrs.evolve(device, configured=configured) if restored and fits else device)
    return attrs.evolve(host, devices=tuple(devices))
