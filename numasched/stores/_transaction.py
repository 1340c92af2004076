"""Optimistic transactions: decide on what was read, commit if it still holds, and else try again."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from operator import is_
from random import SystemRandom
from typing import TypeVar

from numasched.conf import load_config
from numasched.fleet._internal import FleetView, Holding
from numasched.hardware._internal import (
    Overcommit,
    add_allocation,
    fit_config,
    replace_allocation,
    shared_holdings,
    usage_of,
    without_expired,
)
from numasched.model import Allocation, Host
from numasched.model._internal import EMPTY, same_inventory, same_status, unknown_host
from numasched.stores._backend import (
    Backend,
    HostChange,
    RequestKey,
    Status,
    StoredHost,
    Write,
    key_of_allocation,
    random_step,
    scope_of_provider,
)
from numasched.stores._backend import Conflict as Conflict
from numasched.stores._cancellation import check_cancelled
from numasched.stores._events import publish_after
from numasched.stores._snapshot import PartialSnapshot, Pending, Snapshot

T = TypeVar("T")

# After this many conflicts a writer locks the others out for one commit, so that nobody starves.
_MAX_CONFLICTS = 8
# Processes with the same state all favour the same host. So the loser of a race pauses for a random time,
# up to this many times as long as its attempt took, and then catches up with many claims in one read.
_PAUSE_FACTOR = 16
_MAX_PAUSE_S = 0.05


def retry(backend: Backend, attempt: Callable[[], T], *, exclusive: bool = False) -> T:
    """Call ``attempt``, which reads afresh each time, until it ends in something other than a `Conflict`."""
    conflicts = 0
    while True:
        check_cancelled()
        started = time.monotonic()
        try:
            if conflicts < _MAX_CONFLICTS and not exclusive:
                return attempt()
            return publish_after(backend, lambda: backend.exclusively(attempt))
        except Conflict:
            conflicts += 1
        if backend.shares_commits:
            longest_s = min(_PAUSE_FACTOR * (time.monotonic() - started), _MAX_PAUSE_S)
            time.sleep(SystemRandom().uniform(0, longest_s))


def transact(backend: Backend, attempt: Callable[[Transaction], T], defaults: Overcommit | None = None) -> T:
    """Run an attempt under `retry`, reading only the hosts that it touches. The attempt must commit."""
    defaults = defaults or fit_config(load_config()).defaults
    return retry(backend, lambda: attempt(Transaction(PartialSnapshot(backend, defaults))))


class Transaction:
    """Pending changes to the hosts of a snapshot, which `commit` writes together or not at all.

    A transaction that is never committed is a dry run: just drop it.
    """

    __slots__ = ("_pending", "_scopes", "_unshown", "snapshot")

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._pending: dict[str, Pending] = {}
        self._unshown: dict[str, Pending] = {}
        self._scopes: dict[str, int] = {}

    @property
    def view(self) -> FleetView:
        """The fleet with the pending changes. Forks share one view, so get it again after using another."""
        snapshot = self.snapshot
        if snapshot.shown_for is not self:
            snapshot.show_only(self._pending, self)
            self._unshown.clear()
        elif self._unshown:
            snapshot.show(self._unshown)
            self._unshown.clear()
        return snapshot.view

    def host(self, name: str) -> Host:
        """Return the host with the pending changes. Raises `InvalidFleet` if there is none of this name."""
        found = self._pending.get(name) or self.snapshot.read_host(name)
        if found is None:
            raise unknown_host(name, self.snapshot.host_names())
        return found.host

    def holdings(self, instance: str) -> list[Holding]:
        """Return the instance's allocations, with the pending changes. A move's destination comes last."""
        self.snapshot.read_instance(instance)
        return self.view.holdings(instance)

    def put(self, host: Host, building: int = 0) -> None:
        """Replace the host of this name, which must have been read in this transaction, or add it."""
        name, earlier = host.name, self._pending.get(host.name)
        read = earlier.read if earlier else self.snapshot.hosts.get(name)
        self._pending[name] = self._unshown[name] = Pending(host, read, building)

    def add(self, name: str, allocation: Allocation, building: int = 0) -> Host:
        """Give the host an allocation, and configure its devices for it. Returns the new host.

        A guest that boots into a slot takes the place of the unused slot.
        """
        if allocation.slot is not None and (after := self._hand_over(name, allocation, building)):
            return after
        host = self.host(name)
        after = add_allocation(host, usage_of(host, self.snapshot.view.defaults), allocation)
        self.put(after, building)
        if allocation.providers:
            self._guard_shared(host, allocation)
        return after

    def _hand_over(self, name: str, guest: Allocation, building: int) -> Host | None:
        host = self.host(name)
        slot = next((held for held in host.allocations if held.slot == held.instance == guest.slot), None)
        if slot is None or guest.is_unused_slot:
            return None
        self.put(replace_allocation(host, slot, guest), building)
        for other_host, other_end in self.holdings(slot.instance) if slot.role else ():
            self.remove(other_host, other_end)
        return self.host(name)

    def free_expired(self) -> None:
        """End the reservations that have expired, on the hosts that have been read."""
        if self.snapshot.view.slots.earliest_expiry is not None:
            now = self.snapshot.now() or datetime.now(UTC)
            for name in self.view.slots.hosts_with_expired(now):
                self.put(without_expired(self.host(name), now))

    def replace(self, name: str, old: Allocation, new: Allocation) -> None:
        self.put(replace_allocation(self.host(name), old, new))
        if new.providers is not old.providers and not set(new.providers) <= set(old.providers):
            self._guard_shared(self.host(name), new)

    def _guard_shared(self, host: Host, allocation: Allocation) -> None:
        """Guard the shared providers that the allocation takes from, since other hosts' guests do too."""
        self.guard([scope_of_provider(entry.name) for entry in shared_holdings(host, allocation)])

    def remove(self, name: str, allocation: Allocation) -> None:
        self.put(replace_allocation(self.host(name), allocation, None))

    def guard(self, scopes: Iterable[str]) -> None:
        """Make the commit fail if another transaction that guards one of these scopes commits first."""
        for scope in scopes:
            self._scopes[scope] = self.snapshot.read_scope(scope)

    def fork(self) -> Transaction:
        """Copy the transaction. Later changes to one copy do not affect the other."""
        fork = Transaction(self.snapshot)
        fork._pending, fork._scopes = dict(self._pending), dict(self._scopes)
        return fork

    def adopt(self, fork: Transaction) -> None:
        """Take over the pending changes of a fork of this transaction."""
        self._pending, self._scopes, self._unshown = fork._pending, fork._scopes, fork._unshown
        self.snapshot.shown_for = self if self.snapshot.shown_for is fork else None

    def commit(self) -> None:
        """Write the pending changes, as an attempt's last step. Raises `Conflict` or `Vetoed`."""
        if write := self.as_write():
            self.snapshot.commit(write)

    def as_write(self) -> Write | None:
        """Return the write that `commit` would make, or None if nothing has changed."""
        write = write_of([(read, host) for host, read, _ in self._pending.values()], self._scopes)
        return write if write.hosts or write.statuses else None

    def changes_since(self, earlier: Transaction) -> Write:
        """Describe what has changed since ``earlier`` was forked from this. It is not for committing."""
        hosts = []
        for name, now in self._pending.items():
            if (then := earlier._pending.get(name)) is not now:
                hosts.append((StoredHost(then.host, 1) if then else now.read, now.host))
        return write_of(hosts)


def write_of(hosts: Iterable[tuple[StoredHost | None, Host]], scopes: Mapping[str, int] = EMPTY) -> Write:
    """Make the write that turns each stored host, or None for a new one, into the host beside it."""
    changes: list[HostChange] = []
    statuses: dict[str, Status] = {}
    added: list[Allocation] = []
    removed: list[Allocation] = []
    for stored, after in hosts:
        change = change_of(stored, after)
        if changes_anything(change):
            changes.append(change)
            added += change.added
            removed += change.removed
        if stored and not same_status(stored.host, after):
            statuses[after.name] = Status(after.up, after.metrics, after.stats)
    return Write(
        tuple(changes),
        scopes,
        spent=_request_keys(removed, except_for=added) if removed else (),
        unspent=_request_keys(added, except_for=removed) if added else (),
        step=random_step(),
        statuses=statuses,
    )


def change_of(stored: StoredHost | None, after: Host) -> HostChange:
    """Work out the change that turns the stored host, or None for a new one, into ``after``."""
    if stored is None:
        return HostChange(after.name, 0, after, after.allocations, inventory_changed=True)
    before = stored.host.allocations
    if len(after.allocations) >= len(before) and all(map(is_, after.allocations, before)):
        added, removed = after.allocations[len(before) :], before[:0]
    else:
        # Most allocations are the same objects on both sides, and comparing by value is slow.
        same = set(map(id, before)).intersection(map(id, after.allocations))
        old = [held for held in before if id(held) not in same]
        new = [held for held in after.allocations if id(held) not in same]
        added, removed = (_missing_from(old, new), _missing_from(new, old)) if new else ((), tuple(old))
    return HostChange(
        after.name, stored.generation, after, added, removed, not same_inventory(stored.host, after)
    )


def _missing_from(others: list[Allocation], allocations: list[Allocation]) -> tuple[Allocation, ...]:
    by_key = {key_of_allocation(other): other for other in others}
    return tuple([held for held in allocations if by_key.get(key_of_allocation(held)) != held])


def changes_anything(change: HostChange) -> bool:
    return bool(change.added or change.removed or change.inventory_changed)


def _request_keys(allocations: list[Allocation], except_for: list[Allocation]) -> tuple[RequestKey, ...]:
    """Return the allocations' request ids, leaving out instances that are in both lists."""
    if not any(
        held.request_id or held.earlier_request_ids or held.attach_request_ids for held in allocations
    ):
        return ()
    keys = {
        (held.instance, id_) for held in allocations for id_ in request_ids(held) + held.attach_request_ids
    }
    staying = {held.instance for held in except_for}
    return tuple(sorted(key for key in keys if key[0] not in staying))


def request_ids(allocation: Allocation) -> tuple[str, ...]:
    """Return the ids of the instance's boot and moves that this allocation records."""
    earlier, own = allocation.earlier_request_ids, allocation.request_id
    return earlier if own is None else (*earlier, own)
