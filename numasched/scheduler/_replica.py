"""A scheduler's copy of a store, and its writes to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from numasched.errors import InvalidInput, NoValidHost, PluginError
from numasched.fleet._live import LiveFleet
from numasched.hardware._ledger import add_allocation
from numasched.hardware._policy import Overcommit
from numasched.hardware._usage import usage_of
from numasched.model import Aggregate, Allocation, Fleet, GroupPolicy, Host, ServerGroup
from numasched.model._frozen import EMPTY
from numasched.model._host import with_allocations
from numasched.stores._contract import Backend, HostChange, StoredHost, Write, nothing_known

T = TypeVar("T")

# After this many a writer shuts the others out for one commit, so that nobody loses for ever.
_MOST_LOST_RACES = 8


class LostRace(Exception):
    """Another writer changed a host or a group first. Nothing was written."""


class Replica:
    def __init__(self, backend: Backend, defaults: Overcommit) -> None:
        self.backend = backend
        self.defaults = defaults
        self.lost_races = 0
        everything = backend.changes(None, nothing_known)
        hosts = [stored for stored in everything.hosts.values() if stored]
        self.live = LiveFleet(
            Fleet(
                tuple([host for host, _ in hosts]),
                everything.aggregates or (),
                everything.device_profiles or (),
            ),
            defaults,
        )
        self.generations = {host.name: generation for host, generation in hosts}
        self.groups = dict(everything.groups)
        self._cursor: object | None = everything.cursor

    def _known(self, name: str) -> StoredHost | None:
        generation = self.generations.get(name)
        return None if generation is None else StoredHost(self.live.hosts[name], generation)

    def sync(self) -> None:
        """Catch up with the store."""
        cursor, hosts, groups, aggregates, profiles, _ = self.backend.changes(self._cursor, self._known)
        live = self.live
        if self._cursor is None:
            hosts = {**dict.fromkeys(live.hosts), **hosts}
        if hosts or aggregates is not None:
            self._take(hosts, live.aggregates if aggregates is None else aggregates)
        if profiles is not None:
            live.device_profiles = profiles
        if groups:
            self.groups.update(groups)
        self._cursor = cursor

    def _take(self, hosts: Mapping[str, StoredHost | None], aggregates: tuple[Aggregate, ...]) -> None:
        live = self.live
        news = {name: stored for name, stored in hosts.items() if stored or name in live.hosts}
        if aggregates == live.aggregates and all(
            stored and name in live.hosts for name, stored in news.items()
        ):
            for host, _ in filter(None, news.values()):
                live.update(host)
        else:
            live.rebuild({name: stored.host if stored else None for name, stored in news.items()}, aggregates)
        for name, stored in news.items():
            if stored is None:
                self.generations.pop(name, None)
            else:
                self.generations[name] = stored.generation

    def transact(self, attempt: Callable[[], T]) -> T:
        """Call ``attempt`` on the latest state until it ends in something other than a lost race."""
        losses = 0
        while True:
            try:
                if losses >= _MOST_LOST_RACES:
                    return self._alone(attempt)
                self.sync()
                return attempt()
            except LostRace:
                losses += 1
                self.lost_races += 1

    def _alone(self, attempt: Callable[[], T]) -> T:
        try:
            with self.backend.exclusive():
                self.sync()
                return attempt()
        except (LostRace, NoValidHost, InvalidInput, PluginError):
            raise
        except BaseException:
            # The block may have failed after its commit, which we took for done. So read everything again.
            self._cursor, self.generations = None, {}
            raise


class Draft:
    """Changes to allocations, which `commit` writes together."""

    __slots__ = ("_changes", "_replica", "shown")

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._changes: dict[str, HostChange] = {}
        #: The hosts that the live fleet shows changed, as they were.
        self.shown: dict[str, Host] = {}

    def host(self, name: str) -> Host:
        change = self._changes.get(name)
        return self._replica.live.hosts[name] if change is None else change.after  # type: ignore[return-value]

    def add(self, name: str, allocation: Allocation) -> Host:
        host = self.host(name)
        after = add_allocation(host, usage_of(host, self._replica.defaults), allocation)
        self._note(after, (allocation,), (), after.devices is not host.devices)
        return after

    def replace(self, name: str, old: Allocation, new: Allocation | None) -> None:
        host = self.host(name)
        kept = [new if held is old else held for held in host.allocations]
        self._note(with_allocations(host, tuple(filter(None, kept))), (new,) if new else (), (old,), False)

    def _note(
        self, after: Host, added: tuple[Allocation, ...], removed: tuple[Allocation, ...], reconfigured: bool
    ) -> None:
        name = after.name
        if earlier := self._changes.get(name):
            # What an earlier step added and this one takes back never reaches the store.
            still_added = (
                tuple([one for one in earlier.added if one not in removed]) if removed else earlier.added
            )
            added, removed = (
                still_added + added,
                earlier.removed + tuple([one for one in removed if one not in earlier.added]),
            )
            reconfigured |= earlier.inventory_changed
        self._changes[name] = HostChange(
            name, self._replica.generations[name], after, added, removed, reconfigured
        )

    def show(self) -> None:
        """Let plugins see the additions so far, as guests that are being built. `hide` must follow."""
        live = self._replica.live
        for name, _, after, added, _, _ in self._changes.values():
            if after is not None and live.hosts[name] is not after:
                self.shown.setdefault(name, live.hosts[name])
                live.add(after, added, len(added))

    def hide(self) -> None:
        while self.shown:
            self._replica.live.update(self.shown.popitem()[1])

    def commit(self, group: ServerGroup | None = None) -> None:
        """Raises `LostRace`. ``group`` is the server group that the additions join."""
        replica = self._replica
        groups: Mapping[str, int] = EMPTY
        # Members that must be apart can clash only on one host, whose generation guards them.
        if group is not None and group.policy is GroupPolicy.AFFINITY:
            groups = {group.name: replica.groups.get(group.name, 0)}
        changes = tuple(self._changes.values())
        if not replica.backend.commit(Write(changes, groups)):
            raise LostRace
        self.shown.clear()
        for name, generation, after, added, removed, _ in changes:
            assert after is not None
            if removed:
                replica.live.update(after)
            else:
                replica.live.add(after, added)
            replica.generations[name] = generation + 1
