"""The mirror's own state: a mark in the metadata of each allocation, which names its consumer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID, uuid4

import attrs

from numasched.model import Allocation, Host
from numasched.model._internal import FrozenDict, with_allocations
from numasched.stores._internal import (
    Backend,
    Conflict,
    Write,
    change_of,
    changes_anything,
    key_of_allocation,
    retry,
)

_METADATA_KEY = "numasched:placement"

#: Identifies an allocation in a store: its instance, and whether it is a move's destination.
AllocationKey = tuple[str, bool]


class MarkState(StrEnum):
    """How far an allocation has come in Placement. It holds its pins in every phase."""

    PENDING = "pending"  # in the store, but Placement may still refuse it, and the caller is waiting
    ACTIVE = "active"
    RELEASING = "releasing"  # released, but its consumer may still exist
    WITHDRAWN = "withdrawn"  # like releasing, for a claim that never became active


class Mark(NamedTuple):
    """A consumer's UUID is never reused, so a write that reaches Placement late can only leave an orphan."""

    consumer: str
    provider: str
    state: MarkState
    since: datetime | None = None  # only while pending
    batch: str | None = None  # only while pending; allocations of one batch succeed or fail together

    def moved_to(self, state: MarkState) -> Mark:
        return Mark(self.consumer, self.provider, state)


class MirrorEntry(NamedTuple):
    """An allocation with its host's name and its mark."""

    host: str
    allocation: Allocation
    mark: Mark


def new_mark(provider: str, state: MarkState) -> Mark:
    return Mark(str(uuid4()), provider, state)


def marked(allocation: Allocation, mark: Mark | None) -> Allocation:
    metadata = {key: value for key, value in allocation.metadata.items() if key != _METADATA_KEY}
    if mark is not None:
        fields = {name: str(value) for name, value in mark._asdict().items() if value}
        metadata[_METADATA_KEY] = FrozenDict(fields)
    return attrs.evolve(allocation, metadata=FrozenDict(metadata))


def unmarked(host: Host) -> Host:
    if not any(_METADATA_KEY in allocation.metadata for allocation in host.allocations):
        return host
    return with_allocations(host, tuple([marked(allocation, None) for allocation in host.allocations]))


def mark_of(allocation: Allocation, provider: str) -> Mark | None:
    """The allocation's mark, or None if it is missing, malformed, or was copied from another host."""
    try:
        found = allocation.metadata[_METADATA_KEY]
        state = MarkState(found["state"])
        since = datetime.fromisoformat(found["since"]).astimezone(UTC) if state is MarkState.PENDING else None
        mark = Mark(found["consumer"], found["provider"], state, since, found.get("batch"))
        return mark if mark.provider == provider and str(UUID(mark.consumer)) == mark.consumer else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def entries_of(host: Host, provider: str) -> dict[AllocationKey, MirrorEntry]:
    """The host's marked allocations. If several name one consumer, only the first counts as marked."""
    entries: dict[str, MirrorEntry] = {}
    for allocation in host.allocations:
        if mark := mark_of(allocation, provider):
            entries.setdefault(mark.consumer, MirrorEntry(host.name, allocation, mark))
    return {key_of_allocation(entry.allocation): entry for entry in entries.values()}


def with_marks(host: Host, marks: Mapping[AllocationKey, Mark]) -> Host:
    allocations = [
        marked(held, marks[key_of_allocation(held)]) if key_of_allocation(held) in marks else held
        for held in host.allocations
    ]
    return with_allocations(host, tuple(allocations))


def edit_hosts(backend: Backend, names: Iterable[str], edit: Callable[[dict[str, Host]], None]) -> None:
    """Let ``edit`` replace the hosts in a dict of those that exist, and store them in one write.

    Unlike a `Transaction`, this spends no request id when it deletes an allocation. A release has spent
    its ids already, and a withdrawn claim must stay free to be made again.
    """
    wanted = list(dict.fromkeys(names))

    def attempt() -> None:
        stored = {name: found for name in wanted if (found := backend.read_host(name))}
        after = {name: found.host for name, found in stored.items()}
        edit(after)
        changes = tuple(filter(changes_anything, [change_of(stored[name], after[name]) for name in after]))
        if changes and not backend.commit(Write(hosts=changes)):
            raise Conflict

    retry(backend, attempt)
