"""Adds marks to a write, and tells whether it is a claim, a release or neither."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple
from uuid import uuid4

import attrs

from numasched.model import Allocation
from numasched.model._internal import resizes_in_place, with_allocations
from numasched.openstack._placement.mirror.marks import (
    AllocationKey,
    MarkState,
    MirrorEntry,
    entries_of,
    marked,
    new_mark,
)
from numasched.stores._internal import HostChange, StoredHost, Write, change_of, key_of_allocation

_amounts_of = attrgetter("resources", "providers", "waits_for")
_hardware_of = attrgetter("resources", "cells", "devices", "providers")


class MarkedWrite(NamedTuple):
    write: Write
    claimed: list[MirrorEntry]
    releasing: list[MirrorEntry]


class HostDiff:
    """Sorts one host's change into allocations that are ``new``, ``gone`` or ``updated``.

    A write lists an updated allocation as removed and added. Pairing the two lets it keep its consumer.
    """

    def __init__(self, change: HostChange, stored: StoredHost | None, provider: str) -> None:
        self.change = change
        self.stored = stored
        self.provider = provider
        self._entries = entries_of(stored.host, provider) if stored else {}
        self._old = {key_of_allocation(held): held for held in (stored.host.allocations if stored else ())}
        removed = self._old if change.after is None else map(key_of_allocation, change.removed)
        self._removed = {key: self._old[key] for key in removed if key in self._old}
        self.updated = self._pair_updates()
        self.gone = [key for key in self._removed if key not in self.updated]
        paired = set(map(key_of_allocation, self.updated.values()))
        self.new = [held for held in change.added if key_of_allocation(held) not in paired]

    def _pair_updates(self) -> dict[AllocationKey, Allocation]:
        """The new version of each updated allocation, by the key of its old one."""
        removed: dict[str, list[Allocation]] = defaultdict(list)
        for held in self._removed.values():
            removed[held.instance].append(held)
        pairs = [(old, new) for new in self.change.added for old in removed[new.instance]]
        # A slot keeps its consumer as guests come and go, so Placement never sees its room free.
        slots = {held.slot: held for held in self._removed.values() if held.slot}
        pairs += [(slots[new.slot], new) for new in self.change.added if new.slot in slots]
        updated: dict[AllocationKey, Allocation] = {}
        paired: set[AllocationKey] = set()
        for old, new in sorted(pairs, key=lambda pair: _similarity(*pair), reverse=True):
            if (
                any(_similarity(old, new))
                and key_of_allocation(old) not in updated
                and key_of_allocation(new) not in paired
            ):
                updated[key_of_allocation(old)] = new
                paired.add(key_of_allocation(new))
        return updated

    def unfinished(self) -> Iterator[MirrorEntry]:
        """The entries that it changes while another call is still claiming or releasing them."""
        entries = [self._entries[key] for key in self._removed if key in self._entries]
        return (entry for entry in entries if entry.mark.state is not MarkState.ACTIVE)

    def changes_consumers(self) -> bool:
        """Whether an updated allocation has no consumer yet, or needs other amounts."""
        return any(
            key not in self._entries or _amounts_of(self._old[key]) != _amounts_of(new)
            for key, new in self.updated.items()
        )

    def releasing(self) -> Iterator[MirrorEntry]:
        for key in self.gone:
            mark = (
                self._entries[key].mark if key in self._entries else new_mark(self.provider, MarkState.ACTIVE)
            )
            yield MirrorEntry(self.change.name, self._old[key], mark.moved_to(MarkState.RELEASING))

    def marked_change(self, entries: list[MirrorEntry], still_moving: set[str]) -> HostChange:
        """The change that keeps the existing marks, and stores these entries."""
        if self.change.after is None:
            return self.change
        changed = {
            key_of_allocation(entry.allocation): marked(entry.allocation, entry.mark) for entry in entries
        }
        for key, new in self.updated.items():
            if new.instance in still_moving:  # it keeps its role until the move's other end is deleted
                old = self._old[key]
                new = attrs.evolve(
                    new, role=old.role, request=old.request if resizes_in_place(old) else new.request
                )
            changed[key_of_allocation(new)] = marked(
                new, self._entries[key].mark if key in self._entries else None
            )
        kept = [held for key, held in self._old.items() if key not in self._removed]
        return change_of(self.stored, with_allocations(self.change.after, (*kept, *changed.values())))


def _similarity(old: Allocation, new: Allocation) -> tuple[bool, bool]:
    same = _hardware_of(old) == _hardware_of(new)
    return same, key_of_allocation(old) == key_of_allocation(new)


def mark_write(
    write: Write, diffs: list[HostDiff], can_veto: bool, now: Callable[[], datetime]
) -> MarkedWrite:
    """Mark a write that only adds allocations as a claim, and one that only removes some as a release.

    Any other write could not be undone or finished from its marks alone, so it takes effect at once and
    Placement is updated afterwards. Only the hosts' changes are replaced: the write keeps its step, its
    guards and its request ids. A claim with a ``record`` is stored as active, since Placement gets it first.
    """
    new = sum(len(diff.new) for diff in diffs)
    gone = {instance for diff in diffs for instance, _ in diff.gone}
    is_claim = bool(can_veto and new and not gone and all(diff.stored is not None for diff in diffs))
    is_release = bool(gone and not new and all(diff.change.after is not None for diff in diffs))
    is_pending = is_claim and not write.record
    state, since = (MarkState.PENDING, now()) if is_pending else (MarkState.ACTIVE, None)
    batch = str(uuid4()) if is_pending and new > 1 else None
    changes, all_entries = [], []
    for diff in diffs:
        name, provider = diff.change.name, diff.provider
        entries = [
            MirrorEntry(name, held, new_mark(provider, state)._replace(since=since, batch=batch))
            for held in diff.new
        ]
        entries += diff.releasing() if is_release else ()
        changes.append(diff.marked_change(entries, gone if is_release else set()))
        all_entries += entries
    return MarkedWrite(
        write._replace(hosts=tuple(changes)),
        claimed=all_entries if is_claim else [],
        releasing=all_entries if is_release else [],
    )
