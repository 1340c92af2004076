"""Optimistic transactions: decide on what was read, commit if it still holds, and else try again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from numasched.conf import load_config
from numasched.fleet._internal import FleetView, Holding
from numasched.hardware._internal import Overcommit, add_allocation, policy_of, usage_of
from numasched.model import Allocation, Host
from numasched.model._internal import same_inventory, unknown_host, with_allocations
from numasched.stores._backend import (
    Backend,
    HostChange,
    RequestKey,
    StoredHost,
    Write,
    random_step,
    slot_of,
)
from numasched.stores._backend import Conflict as Conflict
from numasched.stores._snapshot import PartialSnapshot, Pending, Snapshot

T = TypeVar("T")

# After this many a writer locks the others out for one commit, so that nobody loses for ever.
_MAX_CONFLICTS = 8


def retry(backend: Backend, attempt: Callable[[], T], *, exclusive: bool = False) -> T:
    """Call ``attempt``, which reads afresh each time, until it ends in something other than a `Conflict`."""
    conflicts = 0
    while True:
        try:
            if conflicts < _MAX_CONFLICTS and not exclusive:
                return attempt()
            with backend.exclusive():
                return attempt()
        except Conflict:
            conflicts += 1


def transact(backend: Backend, attempt: Callable[[Transaction], T], defaults: Overcommit | None = None) -> T:
    """`retry` an attempt that touches a few hosts, reading only those. It commits what it wants kept."""
    defaults = defaults or policy_of(load_config()).defaults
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
        """The fleet with the pending changes. Forks share one view, so ask again after using another."""
        snapshot = self.snapshot
        if snapshot.shown_for is not self:
            snapshot.show_only(self._pending, self)
        elif self._unshown:
            snapshot.show(self._unshown)
        self._unshown.clear()
        return snapshot.view

    def host(self, name: str) -> Host:
        """The host with the pending changes. Raises `InvalidFleet` if there is none of this name."""
        found = self._pending.get(name) or self.snapshot.read_host(name)
        if found is None:
            raise unknown_host(name, self.snapshot.host_names())
        return found.host

    def holdings(self, instance: str) -> list[Holding]:
        """The instance's allocations, with the pending changes. A move's destination comes last."""
        self.snapshot.read_instance(instance)
        return self.view.holdings(instance)

    def put(self, host: Host, building: int = 0) -> None:
        """Replace the host of this name, which must have been read in this transaction, or add it."""
        name, earlier = host.name, self._pending.get(host.name)
        read = earlier.read if earlier else self.snapshot.hosts.get(name)
        self._pending[name] = self._unshown[name] = Pending(host, read, building)

    def add(self, name: str, allocation: Allocation, building: int = 0) -> Host:
        """Give the host an allocation, and configure its devices for it. Returns the new host."""
        host = self.host(name)
        after = add_allocation(host, usage_of(host, self.snapshot.view.defaults), allocation)
        self.put(after, building)
        return after

    def replace(self, name: str, old: Allocation, new: Allocation) -> None:
        host = self.host(name)
        self.put(with_allocations(host, tuple([new if held is old else held for held in host.allocations])))

    def remove(self, name: str, allocation: Allocation) -> None:
        host = self.host(name)
        self.put(with_allocations(host, tuple([held for held in host.allocations if held is not allocation])))

    def guard(self, scopes: Iterable[str]) -> None:
        """Let the commit fail if another that guards one of these scopes comes first."""
        for scope in scopes:
            self._scopes[scope] = self.snapshot.read_scope(scope)

    def fork(self) -> Transaction:
        """A transaction that starts with these pending changes. Later changes to either stay its own."""
        fork = Transaction(self.snapshot)
        fork._pending, fork._scopes = dict(self._pending), dict(self._scopes)
        return fork

    def commit(self) -> None:
        """Write the pending changes, as an attempt's last step. Raises `Conflict` or `Vetoed`."""
        changes = [change_of(read, host) for host, read, _ in self._pending.values()]
        changes = [change for change in changes if changes_anything(change)]
        if changes:
            spent, unspent = _request_keys(changes)
            write = Write(tuple(changes), self._scopes, spent=spent, unspent=unspent, step=random_step())
            self.snapshot.commit(write)


def change_of(stored: StoredHost | None, after: Host) -> HostChange:
    """The change that turns the stored host, or None for a new one, into ``after``."""
    if stored is None:
        return HostChange(after.name, 0, after, after.allocations, inventory_changed=True)
    before = stored.host.allocations
    if after.allocations[: len(before)] == before:
        added, removed = after.allocations[len(before) :], before[:0]
    else:
        old = {slot_of(allocation): allocation for allocation in before}
        new = {slot_of(allocation): allocation for allocation in after.allocations}
        added = tuple(
            [held for key, held in new.items() if old.get(key) is not held and old.get(key) != held]
        )
        removed = tuple(
            [held for key, held in old.items() if new.get(key) is not held and new.get(key) != held]
        )
    return HostChange(
        after.name, stored.generation, after, added, removed, not same_inventory(stored.host, after)
    )


def changes_anything(change: HostChange) -> bool:
    return bool(change.added or change.removed or change.inventory_changed)


def _request_keys(changes: list[HostChange]) -> tuple[tuple[RequestKey, ...], tuple[RequestKey, ...]]:
    """The request ids of the instances that the changes release, and of those that they boot."""
    added = [allocation for change in changes for allocation in change.added]
    removed = [allocation for change in changes for allocation in change.removed]
    return _keys_of(removed, except_for=added), _keys_of(added, except_for=removed)


def _keys_of(allocations: list[Allocation], except_for: list[Allocation]) -> tuple[RequestKey, ...]:
    keys = {(held.instance, request_id) for held in allocations for request_id in request_ids(held)}
    if not keys:
        return ()
    staying = {held.instance for held in except_for}
    return tuple(sorted(key for key in keys if key[0] not in staying))


def request_ids(allocation: Allocation) -> tuple[str, ...]:
    """The ids of the instance's boot and moves, as far as this allocation knows them."""
    earlier, own = allocation.earlier_request_ids, allocation.request_id
    return earlier if own is None else (*earlier, own)
