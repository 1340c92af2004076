"""What a scheduler asks of a store: a feed of changes, and one conditional write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from numasched.model import Aggregate, Allocation, DeviceProfile, Host
from numasched.model._frozen import EMPTY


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
    It raises each of those generations by one. Aggregates and profiles are replaced by name, or removed
    by None.
    """

    hosts: tuple[HostChange, ...] = ()
    groups: Mapping[str, int] = EMPTY
    aggregates: Mapping[str, Aggregate | None] = EMPTY
    device_profiles: Mapping[str, DeviceProfile | None] = EMPTY


class StoredHost(NamedTuple):
    host: Host
    generation: int


class Changes(NamedTuple):
    """What changed after a cursor, as of one moment.

    A host that is None was removed. A name's generations never repeat, even if its host is removed and
    added again. ``aggregates`` and ``device_profiles`` are whole, or None if none of them changed.
    """

    cursor: object
    hosts: Mapping[str, StoredHost | None] = EMPTY
    groups: Mapping[str, int] = EMPTY
    aggregates: tuple[Aggregate, ...] | None = None
    device_profiles: tuple[DeviceProfile, ...] | None = None
