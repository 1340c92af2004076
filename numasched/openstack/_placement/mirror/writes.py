"""What a write means for Placement, and the write that the store gets in its place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

import attrs

from numasched.model import Allocation
from numasched.model._internal import new_instance_id, with_allocations
from numasched.openstack._placement.mirror.marks import Row, Slot, State, marked, new_mark, rows_of
from numasched.stores._internal import HostChange, StoredHost, Write, change_of, slot_of


class Rewritten(NamedTuple):
    write: Write
    pending: list[Row]
    releasing: list[Row]


class HostDifference:
    """One host's change, as allocations that are ``new``, ``gone``, or carry on from an earlier one.

    The writer has seen no marks, and only says that a changed allocation is removed and added.
    """

    def __init__(self, change: HostChange, stored: StoredHost | None, provider: str) -> None:
        self.change = change
        self.stored = stored
        self.provider = provider
        self.rows = rows_of(stored.host, provider) if stored else {}
        self._old = {slot_of(each): each for each in (stored.host.allocations if stored else ())}
        self.removed = list(self._old) if change.after is None else [slot_of(each) for each in change.removed]
        self.heirs = self._pair()
        self.gone = [slot for slot in self.removed if slot in self._old and slot not in self.heirs]
        heirs = {slot_of(each) for each in self.heirs.values()}
        self.new = [each for each in change.added if slot_of(each) not in heirs]

    def _pair(self) -> dict[Slot, Allocation]:
        removed: dict[str, list[Allocation]] = defaultdict(list)
        for slot in self.removed:
            if slot in self._old:
                removed[slot[0]].append(self._old[slot])
        pairs = [(old, new) for new in self.change.added for old in removed[new.instance]]
        heirs: dict[Slot, Allocation] = {}
        taken: set[Slot] = set()
        for old, new in sorted(pairs, key=lambda pair: _likeness(*pair), reverse=True):
            if any(_likeness(old, new)) and slot_of(old) not in heirs and slot_of(new) not in taken:
                heirs[slot_of(old)] = new
                taken.add(slot_of(new))
        return heirs

    def unsettled(self) -> Iterator[Row]:
        """The rows that it changes, and that another call has not finished with."""
        rows = [self.rows[slot] for slot in self.removed if slot in self.rows]
        return (row for row in rows if row.mark.state is not State.ACTIVE)

    def changes_consumers(self) -> bool:
        """Whether an allocation that carries on needs a consumer, or other amounts."""
        return any(
            slot not in self.rows or self._old[slot].resources != heir.resources
            for slot, heir in self.heirs.items()
        )

    def instances_gone(self) -> set[str]:
        return {instance for instance, _ in self.gone}

    def rows_to_release(self) -> list[Row]:
        marks = {slot: row.mark._replace(state=State.RELEASING) for slot, row in self.rows.items()}
        return [
            Row(
                self.change.name, self._old[slot], marks.get(slot) or new_mark(self.provider, State.RELEASING)
            )
            for slot in self.gone
        ]

    def rewritten(self, rows: list[Row], still_moving: set[str]) -> HostChange:
        """The change with marks, and with these rows in place of what it has in their slots."""
        if self.change.after is None:
            return self.change
        changed = {slot_of(row.allocation): marked(row.allocation, row.mark) for row in rows}
        for slot, heir in self.heirs.items():
            if heir.instance in still_moving:  # until the row of its other end is deleted
                heir = attrs.evolve(heir, role=self._old[slot].role)
            changed[slot_of(heir)] = marked(heir, self.rows[slot].mark if slot in self.rows else None)
        removed = set(self.removed)
        kept = [each for slot, each in self._old.items() if slot not in removed]
        return change_of(self.stored, with_allocations(self.change.after, (*kept, *changed.values())))


def _likeness(old: Allocation, new: Allocation) -> tuple[bool, bool]:
    same = (old.resources, old.cells, old.devices) == (new.resources, new.cells, new.devices)
    return same, slot_of(old) == slot_of(new)


def rewritten(
    write: Write, differences: list[HostDifference], vetoable: bool, now: Callable[[], datetime]
) -> Rewritten:
    """A write that only adds allocations is a claim, and one that only drops some is a release.

    Any other could not be undone or finished from its rows alone. It is made at once, and Placement follows.
    """
    new = sum(len(each.new) for each in differences)
    gone = {instance for each in differences for instance in each.instances_gone()}
    hosts_stay = all(each.change.after is not None for each in differences)
    hosts_exist = all(each.stored is not None for each in differences)
    claims = bool(new and not gone and hosts_exist and vetoable)
    releases = bool(gone and not new and hosts_stay)
    since, batch = now() if claims else None, new_instance_id() if claims and new > 1 else None
    state = State.PENDING if claims else State.ACTIVE
    changes, all_rows = [], []
    for each in differences:
        rows = [Row(each.change.name, one, new_mark(each.provider, state, since, batch)) for one in each.new]
        rows += each.rows_to_release() if releases else []
        changes.append(each.rewritten(rows, gone if releases else set()))
        all_rows += rows
    return Rewritten(
        write._replace(hosts=tuple(changes)), all_rows if claims else [], all_rows if releases else []
    )
