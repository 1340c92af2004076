"""A scheduler's copy of a whole store, which follows the store's feed of changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from numasched.errors import InvalidInput, NoValidHost, StoreError
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Overcommit
from numasched.model import Aggregate, DeviceProfile, Fleet
from numasched.model._internal import EMPTY
from numasched.stores._backend import Backend, Changes, StoredHost, Write
from numasched.stores._snapshot import StoreSnapshot
from numasched.stores._transaction import Transaction, retry

T = TypeVar("T")


class FleetCache(StoreSnapshot):
    """It is for one thread at a time, and stays right whatever interrupts a call.

    What was read from the store changes one entry at a time, and the cursor moves last, so an interrupted
    update is simply made again. The view and its columns cannot be updated like that. A call that ends
    unexpectedly therefore leaves the view suspect, and the next call builds a new one.
    """

    def __init__(self, backend: Backend, defaults: Overcommit) -> None:
        super().__init__(backend, defaults)
        self._aggregates: tuple[Aggregate, ...] = ()
        self._profiles: tuple[DeviceProfile, ...] = ()
        self._cursor: object | None = None
        self._own_write: Write | None = None
        self._view_is_suspect = False
        self._sync()

    def transact(self, attempt: Callable[[Transaction], T]) -> T:
        """Call ``attempt``, which does its own commit, on the latest state, and again after a `Conflict`."""

        def synced_attempt() -> T:
            self._sync()
            return attempt(Transaction(self))

        if self._view_is_suspect:
            self._build_view()
        self._view_is_suspect = True
        try:
            result = retry(self.backend, synced_attempt)
        except (InvalidInput, NoValidHost, StoreError):  # none is raised halfway through a change to the view
            self._view_is_suspect = False
            raise
        # Only now: in an exclusive block, a commit counts once the block has ended.
        if self._own_write:
            self._apply(self._changes_of(self._own_write))
        self._view_is_suspect = False
        return result

    def commit(self, write: Write) -> None:
        super().commit(write)
        self._own_write = write

    def _changes_of(self, write: Write) -> Changes:
        """What the feed would say of our own write, which spares reading it back."""
        assert write.step is not None
        hosts = {
            change.name: StoredHost(change.after, change.generation + write.step)
            for change in write.hosts
            if change.after
        }
        return Changes(self._cursor, hosts)

    def _sync(self) -> None:
        self._own_write = None
        changes = self.backend.changes(self._cursor, self.hosts.get)
        if changes.whole:
            self._cursor = None
            self.hosts = {name: stored for name, stored in changes.hosts.items() if stored}
            self.scopes = dict(changes.groups)
            self._aggregates, self._profiles = changes.aggregates or (), changes.device_profiles or ()
            self._build_view()
            self._cursor = changes.cursor
        else:
            self._apply(changes)

    def _apply(self, changes: Changes) -> None:
        view = self.view
        if changes.aggregates is not None:
            self._aggregates = changes.aggregates
            view.set_aggregates(changes.aggregates)
        if changes.device_profiles is not None:
            self._profiles = view.device_profiles = changes.device_profiles
        for name, stored in changes.hosts.items():
            if stored is None:
                self.hosts.pop(name, None)
                view.remove(name)
            else:
                self.hosts[name] = stored
                view.put(stored.host)
        if changes.groups:
            self.scopes.update(changes.groups)
        if self._shown:
            self.show_only(EMPTY, None)
        self._cursor = changes.cursor

    def _build_view(self) -> None:
        hosts = tuple([stored.host for stored in self.hosts.values()])
        fleet = Fleet(hosts=hosts, aggregates=self._aggregates, device_profiles=self._profiles)
        self.view = FleetView(fleet, self.view.defaults)
        self._shown, self.shown_for = set(), None
