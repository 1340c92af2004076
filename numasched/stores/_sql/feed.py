"""Turning the rows of the change feed into hosts, with as much as possible reused from the reader's cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numasched.hardware._internal import cache_usage, charge, overlapped_by
from numasched.model import Allocation
from numasched.model._internal import with_allocations
from numasched.stores._backend import Changes, Known, Status, StoredHost, key_of_allocation
from numasched.stores._sql.documents import DocumentCodec, name_of, read_status
from numasched.stores._sql.schema import AGGREGATE, GROUP, HOST, LISTS, PROFILE, SHARED
from numasched.stores._sql.statements import ENTRY, INVENTORY, POSITION, SEPARATOR, STATUS, WHOLE_HOST


class Feed:
    """Collects the changes from successive statements, each of which goes on where the last one ended."""

    def __init__(self, codec: DocumentCodec, known: Known) -> None:
        self._codec, self._known = codec, known
        self.hosts: dict[str, StoredHost | None] = {}
        self._groups: dict[str, int] = {}
        self._statuses: dict[str, Status] = {}
        self._lists: dict[str, tuple[Any, ...]] = {}

    def add(self, rows: Iterable[tuple[Any, ...]], named: list[str]) -> list[str]:
        """Take in the rows of a statement. Return the keys of the hosts and lists that must be read whole."""
        changed: dict[str, tuple[int, bool, str | None]] = {}
        whole: dict[str, tuple[int, bool, str | None]] = {}
        inventories: dict[str, tuple[int, str]] = {}
        entries, wanted = [], []
        for kind, key, number, flag, text, stats in rows:
            if kind == HOST:
                changed[key] = number, flag, text
            elif kind == STATUS:
                self._statuses[name_of(key)] = read_status(flag, text, stats, number)
            elif kind == INVENTORY:
                inventories[key] = number, text
            elif kind == WHOLE_HOST:
                whole[key] = number, flag, text
            elif kind == GROUP:
                self._groups[name_of(key)] = number
            elif kind == ENTRY:
                entries.append((number, key, text))
            elif kind != POSITION and kind not in named:
                wanted.append(kind)
        for kind in named:
            if kind in LISTS:
                texts = [text for _, key, text in sorted(entries) if key == kind]
                self._lists[kind] = self._codec.entries(kind, texts)
        changed |= whole
        # New hosts come in the order in which they were added.
        for key in sorted(changed, key=lambda key: inventories.get(key, ())) if inventories else changed:
            if not self._add_host(name_of(key), *changed[key], inventories.get(key)):
                wanted.append(key)
        if wanted and not whole.keys().isdisjoint(wanted):
            raise ValueError("a host lacks its inventory or its status")
        return wanted

    def _add_host(
        self, name: str, generation: int, removed: bool, lines: str | None, inventory: tuple[int, str] | None
    ) -> bool:
        """Record the host, and return False if the rows and the cache together do not have all of it."""
        cached = self.hosts[name] if name in self.hosts else self._known(name)
        if removed:
            self.hosts[name] = None
            return True
        if cached and cached.generation == generation:
            return True
        before = cached.host if cached else None
        host = self._codec.host(inventory[1]) if inventory else before
        status = self._statuses.get(name, Status(before.up, before.metrics, before.stats) if before else None)
        if lines is None or host is None or status is None:
            return False
        old = before.allocations if before else ()
        kept, new = self._allocations(lines, old)
        if kept is None:
            return False
        host = status.apply_to(host)
        after = with_allocations(host, kept + new)
        if kept is old and host._usage and not any(overlapped_by(held, old) for held in new):
            cache_usage(after, charge(host._usage, new))
        self.hosts[name] = StoredHost(after, generation)
        return True

    def _allocations(
        self, lines: str, old: tuple[Allocation, ...]
    ) -> tuple[tuple[Allocation, ...] | None, tuple[Allocation, ...]]:
        """Return the allocations that are kept, or None if ``old`` lacks one, and the new ones."""
        keys, new = [], []
        for line in lines.split(SEPARATOR) if lines else ():
            if line[:1] in ("a", "d"):
                keys.append(line)
            else:
                new.append(self._codec.allocation(line))
        # A reader has all that is older than its cursor, followed by what it has written itself.
        own = len(old) - len(keys)
        if own >= 0 and list(old[len(keys) :]) == new[:own]:
            return old, tuple(new[own:])
        by_slot = {key_of_allocation(allocation): allocation for allocation in old}
        try:
            return tuple([by_slot[name_of(key[1:]), key[0] == "d"] for key in keys]), tuple(new)
        except KeyError:
            return None, ()

    def changes(self, cursor: object, whole: bool) -> Changes:
        hosts = {
            name: self._with_status(stored) for name, stored in self.hosts.items() if stored or not whole
        }
        lists = self._lists
        return Changes(
            cursor,
            hosts,
            self._groups,
            lists.get(AGGREGATE),
            lists.get(PROFILE),
            whole,
            self._statuses,
            lists.get(SHARED),
        )

    def _with_status(self, stored: StoredHost | None) -> StoredHost | None:
        """Apply a status that came in a later statement than its host."""
        if stored and (status := self._statuses.get(stored.host.name)):
            return StoredHost(status.apply_to(stored.host), stored.generation)
        return stored
