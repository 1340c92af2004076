"""The interface of a store's backend: a feed of changes, and one conditional write."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from random import Random
from typing import Any, Literal, NamedTuple, TypeVar

from numasched.errors import StoreError, printable
from numasched.model import Aggregate, Allocation, DeviceProfile, Host, Role, SharedProvider
from numasched.model._internal import EMPTY, with_status

T = TypeVar("T")

#: How long a store remembers a spent request id. The manual promises a day.
SPENT_FOR = timedelta(days=2)

#: An instance, and the id of a request for it.
RequestKey = tuple[str, str]
#: A field of an allocation that a store has an index of.
Owner = Literal["project_id", "server_group"]


class Documents(NamedTuple):
    """The text that a database stores for a change: the inventory if it is new, and the added allocations."""

    inventory: str | None
    added: list[str]


class HostChange(NamedTuple):
    """One host's part of a write.

    ``generation`` is the one that the writer last saw, and 0 for a new host. ``after`` is the whole host
    as it will be, or None to remove it. The other fields say how that differs from what is stored, so that
    a store need not compare. A changed allocation is removed and added. The status of ``after`` is stored
    only for a new host.
    """

    name: str
    generation: int
    after: Host | None
    added: tuple[Allocation, ...] = ()
    removed: tuple[Allocation, ...] = ()
    inventory_changed: bool = False
    #: Set only by `Backend.encoded`.
    documents: Documents | None = None


class Status(NamedTuple):
    """The part of a host that changes with every report. It has no generation, so it causes no conflicts.

    In a `Write`, a field that is None stays as it is. In `Changes`, every field is set.
    """

    up: bool | None = None
    metrics: Mapping[str, float] | None = None
    stats: Mapping[str, Any] | None = None
    #: When the host last reported, or else when it was added.
    reported_at: datetime | None = None

    def apply_to(self, host: Host) -> Host:
        return with_status(
            host,
            host.up if self.up is None else self.up,
            host.metrics if self.metrics is None else self.metrics,
            host.stats if self.stats is None else self.stats,
        )


class Write(NamedTuple):
    """Changes that happen together or not at all.

    The write is refused if the generation of a host or a scope (``groups``) is not the one given, if two
    allocations would have the same `key_of_allocation`, or if a status is of a host that is not there.
    A scope that was never written has generation 0. Aggregates, profiles and shared providers are replaced
    by name, or removed by None.
    """

    hosts: tuple[HostChange, ...] = ()
    groups: Mapping[str, int] = EMPTY
    aggregates: Mapping[str, Aggregate | None] = EMPTY
    device_profiles: Mapping[str, DeviceProfile | None] = EMPTY
    #: The ids of the instances that it releases. The store remembers them for `SPENT_FOR`.
    spent: tuple[RequestKey, ...] = ()
    #: The ids of the allocations that it adds. It is refused if one of them is spent.
    unspent: tuple[RequestKey, ...] = ()
    #: What it adds to each generation. If that is None, the store takes a `random_step`.
    step: int | None = None
    statuses: Mapping[str, Status] = EMPTY
    shared_providers: Mapping[str, SharedProvider | None] = EMPTY
    #: Runs last in the transaction, with a DB-API cursor or None. If it raises, nothing is written.
    record: Callable[[Any], object] | None = None


class Catalogue(NamedTuple):
    """The parts of a fleet other than its hosts."""

    aggregates: tuple[Aggregate, ...]
    device_profiles: tuple[DeviceProfile, ...]
    shared_providers: tuple[SharedProvider, ...]


def scope_of_provider(name: str) -> str:
    """Return the scope that guards what is left of a shared provider."""
    return f"shared provider {name}"


_steps = Random()
os.register_at_fork(after_in_child=_steps.seed)


def random_step() -> int:
    """Return a random rise for generations. A store that went back in time then cannot reuse one."""
    return _steps.getrandbits(32) + 1


class StoredHost(NamedTuple):
    host: Host
    generation: int


class Members(NamedTuple):
    """A server group as of one moment. Each of its ``places`` is a host's name and an instance there."""

    generation: int
    places: set[tuple[str, str]]


class Changes(NamedTuple):
    """What changed after a cursor, as of one moment.

    A host that is None was removed. A name's generations never repeat, even if its host is removed and
    added again. Each list of the `Catalogue` is whole, or None if nothing in it changed.

    If it is ``whole``, it has everything in the store and the reader must drop what it had. That is the
    answer to no cursor, and to one from a history that the store has lost, as in a failover.
    """

    cursor: object
    hosts: Mapping[str, StoredHost | None] = EMPTY
    groups: Mapping[str, int] = EMPTY
    aggregates: tuple[Aggregate, ...] | None = None
    device_profiles: tuple[DeviceProfile, ...] | None = None
    whole: bool = False
    #: The statuses that changed, and those of new hosts. The ``hosts`` have theirs already.
    statuses: Mapping[str, Status] = EMPTY
    shared_providers: tuple[SharedProvider, ...] | None = None


class Conflict(Exception):
    """Another writer changed what an attempt had read. Nothing was written."""


class Vetoed(StoreError):
    """A commit wrote nothing, because something outside the store refuses what it adds to this host."""

    def __init__(self, host: str, detail: str) -> None:
        super().__init__(host, detail)
        self.host = host
        self.detail = detail

    def __str__(self) -> str:
        return printable(f"the claim on host {self.host} was refused: {self.detail}")


#: Looks up a host in the reader's cache.
Known = Callable[[str], StoredHost | None]


class Backend(ABC):
    """Where claims are kept. Safe across threads and forks; once closed, every call raises `StoreError`."""

    #: Says which store this is, without its password.
    label: str
    #: Whether a commit is slow. Concurrent calls then share one, and the loser of a race pauses.
    shares_commits = False
    #: Whether other threads can read while one is in `commit` or `exclusively`.
    reads_beside_writes = False

    @cached_property
    def listeners(self) -> list[Callable[[Any], object]]:
        """The functions that get the events of this process's writes."""
        return []

    @abstractmethod
    def changes(self, cursor: object | None, known: Known) -> Changes:
        """Return what changed after ``cursor``, or everything if that is None.

        Unless the answer is whole, a host that is ``known`` at its current generation is left out. Unchanged
        parts of other known hosts are reused, so none may be older than the cursor. The cost depends on
        what changed, not on the size of the fleet.
        """

    @abstractmethod
    def commit(self, write: Write) -> bool:
        """Make the write and return True, or lose a race, write nothing and return False.

        Removals are applied before additions.
        """

    def encoded(self, change: HostChange) -> HostChange:
        """Return the change with its encoding done ahead, so that its commit holds locks for less time."""
        return change

    @abstractmethod
    def read_host(self, name: str) -> StoredHost | None:
        """Read one host, without reading the others."""

    @abstractmethod
    def host_names(self) -> list[str]:
        """List the names of all hosts, without reading the hosts."""

    @abstractmethod
    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        """List the instance's allocations, each with its host's name. A move's destination comes last."""

    @abstractmethod
    def holdings_of(self, owner: Owner, name: str) -> list[tuple[str, Allocation]]:
        """List the allocations of a project or a server group, each with its host's name, in any order."""

    def amounts_of(self, project: str) -> tuple[Counter[str], list[Allocation]]:
        """Return the sum of some of the project's allocations, and a list of the others.

        The sum must leave out moving guests and unused slots, which the caller counts in its own way.
        In a write's ``record`` it first waits for other transactions that have asked about this project.
        """
        return Counter(), [held for _, held in self.holdings_of("project_id", project)]

    @property
    def unwrapped(self) -> Backend:
        """The backend that keeps the data. Only a mirror wraps another."""
        return self

    def resume(self, instance: str) -> None:  # noqa: B027
        """Finish or undo what a crash left half done for the instance. Only a mirror has such work."""

    @abstractmethod
    def members(self, group: str) -> Members:
        """Find a server group's members, without reading their hosts."""

    @abstractmethod
    def catalogue(self) -> Catalogue:
        """Read the aggregates, the device profiles and the shared providers."""

    @abstractmethod
    def released(self, instances: Collection[str]) -> set[str]:
        """Return those of the instances that have ever been released from this store."""

    @abstractmethod
    def spent(self, requests: Collection[RequestKey]) -> set[RequestKey]:
        """Those of the requests that a write has spent."""

    @abstractmethod
    def exclusively(self, action: Callable[[], T]) -> T:
        """Call the action while other writers wait. Writes of statuses alone may go on.

        Without it a write to every host could lose to single claims for ever. A commit in the action
        should be its last step: it is acknowledged only when this returns.
        """

    @abstractmethod
    def now(self) -> datetime | None:
        """Return the time in UTC by the clock that the store's users share, or None if it has none."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection. Closing twice is no error."""


def nothing_known(name: str) -> None:
    """The `Known` of a reader without a cache."""


def key_of_allocation(allocation: Allocation) -> tuple[str, bool]:
    """Return the allocation's unique key in a store."""
    return allocation.instance, allocation.role is Role.DESTINATION


def released_by(write: Write) -> set[str]:
    """Return the instances that lose an allocation in the write and get no other."""
    losers = {allocation.instance for change in write.hosts for allocation in change.removed}
    return losers - {allocation.instance for change in write.hosts for allocation in change.added}


def closed_store(label: str) -> StoreError:
    return StoreError(f"the store {label} is closed")
