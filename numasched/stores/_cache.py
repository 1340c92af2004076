"""A scheduler's copy of a whole store, which follows the store's feed of changes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from numasched.errors import NumaschedError
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Overcommit
from numasched.model import Aggregate, DeviceProfile, Fleet, SharedProvider
from numasched.model._internal import EMPTY
from numasched.stores._backend import Backend, Changes, Conflict, RequestKey, Status, StoredHost, Write
from numasched.stores._expiry import store_time
from numasched.stores._liveness import Liveness
from numasched.stores._snapshot import StoreSnapshot
from numasched.stores._transaction import Transaction

T = TypeVar("T")

_DOWN = Status(up=False)


class FleetCache(StoreSnapshot):
    """A snapshot that catches up before each transaction. One thread may use it at a time.

    It stays right whatever interrupts a call. The stored hosts are updated one entry at a time and the cursor
    moves last, so an interrupted update is simply made again. The view cannot be updated like that. A call
    that ends unexpectedly therefore leaves it suspect, and the next call builds a new one.
    """

    def __init__(self, backend: Backend, defaults: Overcommit, host_timeout: float = 0) -> None:
        super().__init__(backend, defaults)
        self._timeout = timedelta(seconds=host_timeout)
        self._liveness: Liveness | None = None
        self._statuses: dict[str, Status] = {}
        self._aggregates: tuple[Aggregate, ...] = ()
        self._profiles: tuple[DeviceProfile, ...] = ()
        self._shared: tuple[SharedProvider, ...] = ()
        self._cursor: object | None = None
        self.syncs = 0
        self._spent: dict[RequestKey, bool] = {}
        self._view_is_suspect = False
        self._sync()

    def ask(self, question: Callable[[Transaction], T], *, sync: bool = True) -> T:
        """Call ``question`` with a transaction on the latest state. It may raise `Conflict`.

        Without ``sync`` the store is not read, and the question sees the state of the previous call.
        """
        if self._view_is_suspect:
            self._build_view()
        self._view_is_suspect, self._spent = True, {}
        try:
            if sync:
                self._sync()
            txn = Transaction(self)
            txn.free_expired()  # if the call writes, it also deletes them from the store
            result = question(txn)
        except (NumaschedError, Conflict):  # none of ours is raised halfway through a change to the view
            self._view_is_suspect = False
            raise
        self._view_is_suspect = False
        return result

    def read_spent(self, requests: Collection[RequestKey]) -> None:
        """Look up the request ids of several calls at once, for the current attempt."""
        spent = self.backend.spent(requests)
        self._spent = {request: request in spent for request in requests}

    def spent_among(self, instances: Sequence[str], request_id: str) -> list[str]:
        if all((instance, request_id) in self._spent for instance in instances):
            return sorted(instance for instance in instances if self._spent[instance, request_id])
        return super().spent_among(instances, request_id)

    def apply_own(self, write: Write, syncs: int) -> None:
        """Apply a durable write that was decided after this many `syncs`, which spares reading it back."""
        if syncs != self.syncs or self._view_is_suspect:
            return  # the cache may be ahead of the write, so leave it to the next sync
        self._view_is_suspect = True
        assert write.step is not None
        for change in write.hosts:
            assert change.after is not None
            self.hosts[change.name] = StoredHost(change.after, change.generation + write.step)
            self.view.put(change.after, only_allocations=not change.inventory_changed)
        self._hide_pending()
        self._view_is_suspect = False

    def _sync(self) -> None:
        self.syncs += 1
        changes = self.backend.changes(self._cursor, self.hosts.get)
        if changes.whole:
            self._reload(changes)
        else:
            self._apply(changes)
        if self._liveness:
            self._set_status(self._liveness.newly_silent(store_time(self.backend)), _DOWN)
        self._hide_pending()
        self._cursor = changes.cursor

    def _reload(self, everything: Changes) -> None:
        self._cursor = None
        self.hosts = {name: stored for name, stored in everything.hosts.items() if stored}
        self.scopes = dict(everything.groups)
        self._statuses = dict(everything.statuses) if self._timeout else {}
        self._aggregates, self._profiles = everything.aggregates or (), everything.device_profiles or ()
        self._shared = everything.shared_providers or ()
        self._build_view()

    def _apply(self, changes: Changes) -> None:
        if changes.aggregates is not None:
            self._aggregates = changes.aggregates
            self.view.set_aggregates(changes.aggregates)
        if changes.device_profiles is not None:
            self._profiles = self.view.device_profiles = changes.device_profiles
        if changes.shared_providers is not None:
            self._shared = changes.shared_providers
            self.view.set_shared_providers(changes.shared_providers)
        for name, stored in changes.hosts.items():
            if stored is None:
                self.hosts.pop(name, None)
                self.view.remove(name)
            else:
                self._put(stored)
        if self._liveness:
            self._statuses.update(changes.statuses)
            for name, status in changes.statuses.items():
                self._liveness.note(name, status)
            self._set_status(self._liveness.silent.intersection(changes.hosts), _DOWN)
        for name, status in changes.statuses.items():
            self._set_status([name], status)
        if changes.groups:
            self.scopes.update(changes.groups)

    def _put(self, stored: StoredHost) -> None:
        self.hosts[stored.host.name] = stored
        self.view.put(stored.host)

    def _set_status(self, names: Iterable[str], status: Status) -> None:
        for name in names:
            if stored := self.hosts.get(name):
                self._put(StoredHost(status.apply_to(stored.host), stored.generation))

    def _hide_pending(self) -> None:
        if self._shown:
            self.show_only(EMPTY, None)

    def _build_view(self) -> None:
        hosts = tuple([stored.host for stored in self.hosts.values()])
        fleet = Fleet(
            hosts=hosts,
            aggregates=self._aggregates,
            device_profiles=self._profiles,
            shared_providers=self._shared,
        )
        self.view = FleetView(fleet, self.view.defaults)
        self._shown, self.shown_for = set(), None
        self._liveness = Liveness(self._timeout, self._statuses) if self._timeout else None
