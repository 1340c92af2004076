"""What a scheduler asks of a store: a feed of changes, and one conditional write."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import NamedTuple

from numasched.errors import StoreError, printable
from numasched.model import Aggregate, Allocation, DeviceProfile, Host, Role
from numasched.model._internal import EMPTY

#: How long a store remembers a spent request id. The manual promises a day.
SPENT_FOR = timedelta(days=2)

#: An instance, and the id of a request for it.
RequestKey = tuple[str, str]


class HostChange(NamedTuple):
    """One host's part of a write.

    ``generation`` is the one that the writer last saw, and 0 for a new host. ``after`` is the whole host
    as it will be, or None to remove it. The other fields say how that differs from what is stored, so that
    a store need not compare. A changed allocation is removed and added.
    """

    name: str
    generation: int
    after: Host | None
    added: tuple[Allocation, ...] = ()
    removed: tuple[Allocation, ...] = ()
    inventory_changed: bool = False


class Write(NamedTuple):
    """Changes that happen together or not at all.

    It is refused if a host's or a server group's generation is not the one given (0 for a group that was
    never written), or if an instance would hold two destinations, or two allocations that are not one.
    Aggregates and profiles are replaced by name, or removed by None.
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


def random_step() -> int:
    """Generations rise by chance, so that a store which went back in time does not give one out again."""
    return int.from_bytes(os.urandom(4)) + 1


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
    added again. ``aggregates`` and ``device_profiles`` are whole, or None if none of them changed.

    If it is ``whole``, it has everything in the store and the reader must drop what it had. That is the
    answer to no cursor, and to one from a history that the store has lost, as in a failover.
    """

    cursor: object
    hosts: Mapping[str, StoredHost | None] = EMPTY
    groups: Mapping[str, int] = EMPTY
    aggregates: tuple[Aggregate, ...] | None = None
    device_profiles: tuple[DeviceProfile, ...] | None = None
    whole: bool = False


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


#: What a reader already has of the host of this name.
Known = Callable[[str], StoredHost | None]


class Backend(ABC):
    """Where claims are kept. Safe across threads and forks; once closed, every call raises `StoreError`."""

    #: Says which store this is, without its password.
    label: str

    @abstractmethod
    def changes(self, cursor: object | None, known: Known) -> Changes:
        """What changed after ``cursor``, or everything if that is None.

        Unless the answer is whole, a host that is ``known`` at its current generation is left out. Other
        known hosts lend their unchanged parts to the answer. The cost depends on what changed, not on the
        size of the fleet.
        """

    @abstractmethod
    def commit(self, write: Write) -> bool:
        """Make the write and return True, or lose a race, write nothing and return False.

        Removals are applied before additions.
        """

    @abstractmethod
    def read_host(self, name: str) -> StoredHost | None:
        """One host, without reading the others."""

    @abstractmethod
    def host_names(self) -> list[str]:
        """The names of all hosts, without reading the hosts."""

    @abstractmethod
    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        """The instance's allocations, each with its host's name. A move's destination comes last."""

    @abstractmethod
    def members(self, group: str) -> Members:
        """Where a server group's members are, without reading their hosts."""

    @abstractmethod
    def catalogue(self) -> tuple[tuple[Aggregate, ...], tuple[DeviceProfile, ...]]:
        """The aggregates and the device profiles."""

    @abstractmethod
    def released(self, instances: Collection[str]) -> set[str]:
        """Those of the instances that once gave up an allocation here without taking another."""

    @abstractmethod
    def spent(self, requests: Collection[RequestKey]) -> set[RequestKey]:
        """Those of the requests that a write has spent."""

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """A block in which nobody else commits, for an operator's rare, wide changes.

        Without it a write to every host could lose to single claims for ever. A commit in the block
        should be its last step: it is acknowledged only when the block ends.
        """

    @abstractmethod
    def now(self) -> datetime | None:
        """The time in UTC by the clock that all the store's users share, or None if it keeps no time."""

    @abstractmethod
    def close(self) -> None:
        """Give up the connection. Closing twice is no error."""


def nothing_known(name: str) -> None:
    """The `Known` of a reader that starts afresh."""


def slot_of(allocation: Allocation) -> tuple[str, bool]:
    """What no two allocations in a store have in common."""
    return allocation.instance, allocation.role is Role.DESTINATION


def released_by(write: Write) -> set[str]:
    """The instances that the write takes an allocation from and gives none."""
    losers = {allocation.instance for change in write.hosts for allocation in change.removed}
    return losers - {allocation.instance for change in write.hosts for allocation in change.added}


def closed_store(label: str) -> StoreError:
    return StoreError(f"the store {label} is closed")
