"""A store in the memory of this process."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import TypeVar

from numasched.fleet._internal import Holding, InstanceIndex, holdings_on
from numasched.model import Allocation, Fleet, Host
from numasched.model._internal import EMPTY
from numasched.stores._backend import (
    SPENT_FOR,
    Backend,
    Catalogue,
    Changes,
    HostChange,
    Known,
    Members,
    Owner,
    RequestKey,
    Status,
    StoredHost,
    Write,
    closed_store,
    key_of_allocation,
    random_step,
    released_by,
)
from numasched.stores._fork import fork_safe_lock
from numasched.stores._owner_index import OwnerIndex
from numasched.stores._recording import run_record

T = TypeVar("T")


class _Log(OrderedDict[str, int]):
    """The commit that last changed each name, oldest first. With one entry a name, it needs no trimming."""

    def note(self, name: str, commit: int) -> None:
        self[name] = commit
        self.move_to_end(name)

    def since(self, commit: int) -> list[str]:
        names = []
        for name in reversed(self):
            if self[name] <= commit:
                break
            names.append(name)
        return names[::-1]

    def entries_since(self, commit: int, entries: Mapping[str, T]) -> Mapping[str, T]:
        return {name: entries[name] for name in self.since(commit) if name in entries} if self else EMPTY


class MemoryBackend(Backend):
    """Keeps the `Host` objects that it is given, without checking or copying them.

    It remembers released instances only with ``history``. That set grows for ever, and only imports need it.
    """

    label = "memory://"

    def __init__(self, fleet: Fleet | None = None, *, clock: bool = True, history: bool = False) -> None:
        fleet = fleet or Fleet()
        self._clock = clock
        self._history = history
        self._lock = fork_safe_lock()
        self._closed = False
        self._hosts = {host.name: StoredHost(host, 1) for host in fleet.hosts}
        # A claim may bring an older status with its host, so the true one is applied on reading.
        started = datetime.now(UTC)
        self._statuses = {host.name: _status_of(host, started) for host in fleet.hosts}
        self._last_generations: dict[str, int] = {}  # of removed hosts
        self._groups: dict[str, int] = {}
        self._aggregates = {aggregate.name: aggregate for aggregate in fleet.aggregates}
        self._profiles = {profile.name: profile for profile in fleet.device_profiles}
        self._shared = {provider.name: provider for provider in fleet.shared_providers}
        self._released: set[str] = set()
        self._spent: OrderedDict[RequestKey, float] = OrderedDict()  # with its time, oldest first
        self._instances = InstanceIndex(fleet.hosts)
        self._owners: dict[Owner, OwnerIndex] = {}
        self._commits = self._aggregates_changed = self._profiles_changed = self._shared_changed = 0
        self._host_log, self._group_log, self._status_log = _Log(), _Log(), _Log()
        #: A write that was accepted and may be only partly applied, with its step.
        self._unfinished: tuple[Write, int] | None = None
        #: The hosts of a write whose ``record`` is running. Look-ups show them, as they would in SQL.
        self._uncommitted: Mapping[str, Host] = EMPTY

    def changes(self, cursor: object | None, known: Known) -> Changes:
        with self._lock:
            self._prepare()
            if cursor == self._commits:
                return Changes(cursor)
            if not isinstance(cursor, int):
                hosts = {name: self._read(name) for name in self._hosts}
                everything = Changes(self._commits, hosts, dict(self._groups), **self.catalogue()._asdict())
                return everything._replace(whole=True, statuses=dict(self._statuses))
            return Changes(
                self._commits,
                self._changed_hosts(cursor, known),
                self._group_log.entries_since(cursor, self._groups),
                tuple(self._aggregates.values()) if self._aggregates_changed > cursor else None,
                tuple(self._profiles.values()) if self._profiles_changed > cursor else None,
                statuses=self._status_log.entries_since(cursor, self._statuses),
                shared_providers=tuple(self._shared.values()) if self._shared_changed > cursor else None,
            )

    def _changed_hosts(self, cursor: int, known: Known) -> dict[str, StoredHost | None]:
        changed = {}
        for name in self._host_log.since(cursor):
            stored, seen = self._hosts.get(name), known(name)
            if stored is None or seen is None or seen.generation != stored.generation:
                changed[name] = self._read(name)
        return changed

    def _read(self, name: str) -> StoredHost | None:
        stored = self._hosts.get(name)
        if stored is None or (host := self._statuses[name].apply_to(stored.host)) is stored.host:
            return stored
        return StoredHost(host, stored.generation)

    def commit(self, write: Write) -> bool:
        with self._lock:
            self._prepare()
            if not self._is_current(write) or self._repeats_a_key(write.hosts):
                return False
            if write.record:
                self._record(write, write.record)
            self._unfinished = write, write.step or random_step()
            for change in write.hosts:
                if given_up := self._given_up_by(change):
                    self._instances.remove(change.name, given_up)
                self._instances.add(change.name, change.added)
            self._apply(*self._unfinished)
            self._unfinished = None
            return True

    def _record(self, write: Write, record: Callable[[None], object]) -> None:
        try:
            self._uncommitted = {change.name: change.after for change in write.hosts if change.after}
            run_record(self, record, None)
        finally:
            self._uncommitted = EMPTY

    def _with_uncommitted(self, names: Iterable[str]) -> list[Host]:
        """Return these hosts, and those of the uncommitted write as they will be."""
        hosts = {name: self._hosts[name].host for name in names}
        return [*{**hosts, **self._uncommitted}.values()]

    def _prepare(self) -> None:
        """Finish a commit that was interrupted. Every call starts here, so nobody sees half of one."""
        if self._closed:
            raise closed_store(self.label)
        if self._unfinished:
            self._apply(*self._unfinished)
            self._instances = InstanceIndex(stored.host for stored in self._hosts.values())
            self._unfinished = None

    def _is_current(self, write: Write) -> bool:
        for change in write.hosts:
            stored = self._hosts.get(change.name)
            if change.generation != (stored.generation if stored else 0):
                return False
        if write.statuses and not write.statuses.keys() <= self._hosts.keys():
            return False
        if write.unspent and self.spent(write.unspent):
            return False
        return not write.groups or all(self._groups.get(name, 0) == at for name, at in write.groups.items())

    def _repeats_a_key(self, changes: tuple[HostChange, ...]) -> bool:
        if len(changes) == 1 and not changes[0].added:  # the usual release
            return False
        if len(changes) == 1 and len(changes[0].added) == 1 and not changes[0].removed:  # the usual claim
            return bool(self._instances.hosts_with(*key_of_allocation(changes[0].added[0])))
        gains: dict[tuple[str, bool], int] = {}
        for change in changes:
            for key in map(key_of_allocation, change.added):
                gains[key] = gains.get(key, 0) + 1
            for key in map(key_of_allocation, self._given_up_by(change)):
                gains[key] = gains.get(key, 0) - 1
        return any(gain > 0 and (gain > 1 or self._instances.hosts_with(*key)) for key, gain in gains.items())

    def _given_up_by(self, change: HostChange) -> tuple[Allocation, ...]:
        if change.after is None and change.name in self._hosts:
            return self._hosts[change.name].host.allocations
        return change.removed

    def _apply(self, write: Write, step: int) -> None:
        """Apply the write. Applying it again, even after an interruption, gives the same state."""
        self._commits += 1
        for name, generation, after, _, _, _, _ in write.hosts:
            if after is None:
                self._last_generations[name] = generation + step
                self._hosts.pop(name, None)
                self._statuses.pop(name, None)
            else:
                if not generation:
                    generation = self._last_generations.get(name, 0)
                    self._set_status(name, _status_of(after, datetime.now(UTC)))
                self._hosts[name] = StoredHost(after, generation + step)
            self._host_log.note(name, self._commits)
        for name, status in write.statuses.items():
            fields = zip(self._statuses[name], status, strict=True)
            self._set_status(name, Status._make([old if new is None else new for old, new in fields]))
        for name, generation in write.groups.items():
            self._groups[name] = generation + step
            self._group_log.note(name, self._commits)
        if write.aggregates:
            _update(self._aggregates, write.aggregates)
            self._aggregates_changed = self._commits
        if write.device_profiles:
            _update(self._profiles, write.device_profiles)
            self._profiles_changed = self._commits
        if write.shared_providers:
            _update(self._shared, write.shared_providers)
            self._shared_changed = self._commits
        if self._history:
            self._released |= released_by(write)
        if write.spent:
            now = time.monotonic()
            self._spent.update(dict.fromkeys(write.spent, now))
            while now - next(iter(self._spent.values()), now) > SPENT_FOR.total_seconds():
                self._spent.popitem(last=False)

    def _set_status(self, name: str, status: Status) -> None:
        self._statuses[name] = status
        self._status_log.note(name, self._commits)

    def read_host(self, name: str) -> StoredHost | None:
        with self._lock:
            self._prepare()
            stored = self._read(name)
            if stored and name in self._uncommitted:
                return stored._replace(host=self._uncommitted[name])
            return stored

    def host_names(self) -> list[str]:
        with self._lock:
            self._prepare()
            return list(self._hosts)

    def holdings(self, instance: str) -> list[Holding]:
        with self._lock:
            self._prepare()
            return holdings_on(self._with_uncommitted(self._instances.hosts_of(instance)), instance)

    def holdings_of(self, owner: Owner, name: str) -> list[Holding]:
        with self._lock:
            self._prepare()
            index, hosts = self._owners.setdefault(owner, OwnerIndex(owner)), self._hosts
            changed = hosts if index.commit is None else self._host_log.since(index.commit)
            index.update([hosts[host].host for host in changed if host in hosts], self._commits)
            return index.find(name, hosts, self._uncommitted)

    def members(self, group: str) -> Members:
        with self._lock:
            places = {(host, held.instance) for host, held in self.holdings_of("server_group", group)}
            return Members(self._groups.get(group, 0), places)

    def catalogue(self) -> Catalogue:
        with self._lock:
            self._prepare()
            return Catalogue(
                tuple(self._aggregates.values()), tuple(self._profiles.values()), tuple(self._shared.values())
            )

    def released(self, instances: Collection[str]) -> set[str]:
        with self._lock:
            self._prepare()
            return self._released.intersection(instances)

    def spent(self, requests: Collection[RequestKey]) -> set[RequestKey]:
        with self._lock:
            self._prepare()
            return {key for key in requests if key in self._spent}

    def exclusively(self, action: Callable[[], T]) -> T:
        with self._lock:
            self._check_open()
            return action()

    def now(self) -> datetime | None:
        self._check_open()
        return datetime.now(UTC) if self._clock else None

    def close(self) -> None:
        self._closed = True

    def _check_open(self) -> None:
        if self._closed:
            raise closed_store(self.label)


def _status_of(host: Host, reported_at: datetime) -> Status:
    return Status(host.up, host.metrics, host.stats, reported_at)


def _update(entries: dict[str, T], changes: Mapping[str, T | None]) -> None:
    for name, entry in changes.items():
        if entry is None:
            entries.pop(name, None)
        else:
            entries[name] = entry
