"""The mirror's state, which it keeps in the metadata of the store's allocations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

import attrs

from numasched.model import Allocation, Host
from numasched.model._internal import FrozenDict, new_instance_id, with_allocations
from numasched.openstack._placement.providers import counts_of
from numasched.openstack._placement.remote import MIRRORED, Consumer
from numasched.stores._internal import Backend, Write, change_of, changes_anything, slot_of

KEY = "numasched:placement"

#: What `slot_of` gives.
Slot = tuple[str, bool]


class State(StrEnum):
    """An allocation holds its pins in every state."""

    PENDING = "pending"  # claimed, but Placement may yet refuse, and nobody has been told
    ACTIVE = "active"
    RELEASING = "releasing"
    WITHDRAWN = "withdrawn"  # releasing, and never active


class Mark(NamedTuple):
    """A consumer's UUID is never used for a second allocation, so a late write can only make an orphan."""

    consumer: str
    provider: str
    state: State
    since: datetime | None = None  # while pending
    batch: str | None = None  # while pending, and only if other allocations stand or fall with it


class Row(NamedTuple):
    host: str
    allocation: Allocation
    mark: Mark

    def as_consumer(self, generation: int | None = None) -> Consumer:
        holds = {self.mark.provider: counts_of(self.allocation)}
        return Consumer(self.mark.consumer, holds, MIRRORED, self.allocation.project_id, generation)


def new_mark(provider: str, state: State, since: datetime | None = None, batch: str | None = None) -> Mark:
    return Mark(new_instance_id(), provider, state, since, batch)


def marked(allocation: Allocation, mark: Mark | None) -> Allocation:
    metadata = {key: value for key, value in allocation.metadata.items() if key != KEY}
    if mark is not None:
        metadata[KEY] = FrozenDict({name: str(value) for name, value in mark._asdict().items() if value})
    return attrs.evolve(allocation, metadata=FrozenDict(metadata))


def unmarked(host: Host) -> Host:
    if not any(KEY in allocation.metadata for allocation in host.allocations):
        return host
    return with_allocations(host, tuple([marked(allocation, None) for allocation in host.allocations]))


def mark_of(allocation: Allocation, provider: str) -> Mark | None:
    """A process without the mirror may have copied a mark from another host, or a person mangled it."""
    try:
        found = allocation.metadata[KEY]
        state = State(found["state"])
        since = datetime.fromisoformat(found["since"]).astimezone(UTC) if state is State.PENDING else None
        mark = Mark(found["consumer"], found["provider"], state, since, found.get("batch"))
        return mark if mark.provider == provider and str(UUID(mark.consumer)) == mark.consumer else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def rows_of(host: Host, provider: str) -> dict[Slot, Row]:
    """The host's allocations that have a consumer of their own, by slot."""
    rows: dict[str, Row] = {}
    for allocation in host.allocations:
        if mark := mark_of(allocation, provider):
            rows.setdefault(mark.consumer, Row(host.name, allocation, mark))
    return {slot_of(row.allocation): row for row in rows.values()}


def with_marks(host: Host, marks: Mapping[Slot, Mark]) -> Host:
    """The host in which the allocations of these slots have these marks."""
    allocations = [
        marked(each, marks[slot_of(each)]) if slot_of(each) in marks else each for each in host.allocations
    ]
    return with_allocations(host, tuple(allocations))


def edit_hosts(
    backend: Backend, names: Iterable[str], edit: Callable[[dict[str, Host]], dict[str, Host]]
) -> dict[str, Host]:
    """Store in one write what ``edit`` makes of those of the hosts that exist, and return that."""
    wanted = list(dict.fromkeys(names))
    while True:
        stored = {name: found for name in wanted if (found := backend.read_host(name))}
        after = edit({name: each.host for name, each in stored.items()})
        changes = tuple(filter(changes_anything, [change_of(stored[name], after[name]) for name in after]))
        if not changes or backend.commit(Write(changes)):
            return after


def now_of(backend: Backend) -> datetime:
    return backend.now() or datetime.now(UTC)
