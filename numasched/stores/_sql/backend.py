"""Claims kept in a SQL database."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from numasched.model import Aggregate, Allocation, DeviceProfile, Host
from numasched.model._internal import with_allocations
from numasched.stores._backend import (
    Backend,
    Changes,
    HostChange,
    Known,
    Members,
    RequestKey,
    StoredHost,
    Write,
    nothing_known,
    random_step,
    released_by,
    slot_of,
)
from numasched.stores._sql.connection import Cursor, Database, Parameters, Step
from numasched.stores._sql.rows import Codec, Reading, key_of, name_of
from numasched.stores._sql.schema import AGGREGATE, GROUP, HOST, PROFILE
from numasched.stores._sql.url import parse_url

# The fit or the clock made these keys of an allocation, or an import has checked them.
_OUR_OWN = frozenset({"cells", "devices", "claimed_at"})


def open_sql(location: str | os.PathLike[str], *, create: bool) -> SqlBackend:
    url = parse_url(location)
    database: Database
    if url.get_backend_name() == "sqlite":
        from numasched.stores._sql.sqlite import Sqlite

        database = Sqlite(url)
    else:
        from numasched.stores._sql.postgresql import Postgresql

        database = Postgresql(url)
    database.open(create=create)
    return SqlBackend(database)


class SqlBackend(Backend):
    def __init__(self, database: Database) -> None:
        self.label = database.label
        self._database = database
        self._sql = database.sql
        self._codec = Codec(database.label)

    def changes(self, cursor: object | None, known: Known) -> Changes:
        changes = self._changes(cursor, known) if isinstance(cursor, Cursor) else None
        while changes is None:
            changes = self._changes(None, nothing_known)
        return changes

    def _changes(self, cursor: Cursor | None, known: Known) -> Changes | None:
        """None if the store has left the cursor's timeline, or left its own between two statements."""
        reading, whole = Reading(), cursor is None
        with self._database.lock:
            latest = self._read_feed(reading, self._sql.feed, cursor)
            timeline = (cursor or latest).timeline
            if wanted := [*reading.stale_keys(known), *reading.changed_lists]:
                # This also catches up from the first statement, so the answer is of one moment: this one.
                latest = self._read_feed(
                    reading, self._sql.feed_with_contents, latest, names=json.dumps(wanted)
                )
        if latest.timeline != timeline:
            return None
        hosts: dict[str, StoredHost | None] = {} if whole else dict.fromkeys(reading.removed_hosts())
        if wanted:
            hosts.update(self._codec.hosts(reading, known))
        lists = (AGGREGATE, PROFILE) if whole else reading.changed_lists
        return Changes(
            latest,
            hosts,
            reading.groups,
            self._codec.decode(Aggregate, reading.entries(AGGREGATE)) if AGGREGATE in lists else None,
            self._codec.decode(DeviceProfile, reading.entries(PROFILE)) if PROFILE in lists else None,
            whole,
        )

    def _read_feed(self, reading: Reading, sql: str, cursor: Cursor | None, **more: str) -> Cursor:
        reading.add(self._database.read(sql, lambda: {**self._database.since(cursor), **more}))
        return self._database.cursor_at(reading.position)

    def commit(self, write: Write) -> bool:
        rise = write.step or random_step()
        if _is_one_claim(write):
            return self._commit_claim(write.hosts[0], rise)
        steps = [
            *self._swaps(write, rise),
            *self._host_steps(write),
            *self._catalogue_steps(write),
            *self._spending_steps(write),
        ]
        # Spent ids are looked up last: the insert of an allocation may have waited for its release.
        return self._database.write([step for step in steps if step.rows], lambda: self.spent(write.unspent))

    def _commit_claim(self, change: HostChange, rise: int) -> bool:
        """The usual write, by the shortest way."""
        head, row = _head(change.name, HOST, change.generation, rise), self._new_row(change, change.added[0])
        if self._sql.claim:
            return self._database.write_at_once(self._sql.claim, {**head, **row})
        return self._database.write(
            [Step(self._sql.swap, [head], checked=True), Step(self._sql.put_allocation, [row], checked=True)]
        )

    def _swaps(self, write: Write, rise: int) -> Iterator[Step]:
        """Raise the generations. All writers go in one order, so that none waits for another in a circle."""
        heads = [_head(c.name, HOST, c.generation, rise, remove=c.after is None) for c in write.hosts]
        heads += [_head(name, GROUP, generation, rise) for name, generation in write.groups.items()]
        heads.sort(key=itemgetter("of", "key"))
        for exists, rows in groupby(heads, lambda head: head["seen"] > 0):
            yield Step(self._sql.swap if exists else self._sql.start, list(rows), checked=True)
        lists = {AGGREGATE: write.aggregates, PROFILE: write.device_profiles}
        yield Step(
            self._sql.touch, [_head(kind, kind, 0, rise) for kind, entries in lists.items() if entries]
        )

    def _host_steps(self, write: Write) -> Iterator[Step]:
        sql, encode = self._sql, self._codec.encode
        gone = [{"name": key_of(change.name)} for change in write.hosts if change.after is None]
        yield Step(sql.drop_host, gone)
        yield Step(sql.drop_allocations, gone)
        yield Step(
            sql.drop_allocation, [_slot(c, allocation) for c in write.hosts for allocation in c.removed]
        )
        yield Step(sql.note_release, [{"instance": key_of(name)} for name in sorted(released_by(write))])
        inventories = [
            {"name": key_of(change.name), "document": encode(Host, with_allocations(change.after, ()))}
            for change in write.hosts
            if change.after is not None and (change.inventory_changed or not change.generation)
        ]
        yield Step(sql.put_host, inventories)
        added = [self._new_row(change, allocation) for change in write.hosts for allocation in change.added]
        yield Step(sql.put_allocation, added, checked=True)

    def _new_row(self, change: HostChange, allocation: Allocation) -> Parameters:
        return {
            **_slot(change, allocation),
            "document": self._codec.encode(Allocation, allocation, _OUR_OWN),
            "server_group": allocation.server_group and key_of(allocation.server_group),
        }

    def _catalogue_steps(self, write: Write) -> Iterator[Step]:
        for kind, entries in ((AGGREGATE, write.aggregates), (PROFILE, write.device_profiles)):
            rows = [
                {
                    "kind": kind,
                    "name": key_of(name),
                    "document": entry and self._codec.encode(type(entry), entry),
                }
                for name, entry in entries.items()
            ]
            yield Step(self._sql.drop_entry, [row for row in rows if not row["document"]])
            yield Step(self._sql.put_entry, [row for row in rows if row["document"]])

    def _spending_steps(self, write: Write) -> Iterator[Step]:
        rows = [{"instance": key_of(name), "request_id": key_of(id_)} for name, id_ in sorted(write.spent)]
        yield Step(self._sql.spend, rows)
        yield Step(self._sql.prune_spent, [{}] * len(rows))

    def read_host(self, name: str) -> StoredHost | None:
        reading = Reading()
        reading.add(self._database.read(self._sql.host, lambda: {"name": key_of(name)}))
        return self._codec.hosts(reading, nothing_known).get(name)

    def host_names(self) -> list[str]:
        return [name_of(key) for (key,) in self._database.read(self._sql.host_names)]

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        rows = self._database.read(self._sql.holdings, lambda: {"instance": key_of(instance)})
        return [(name_of(host), self._codec.decode(Allocation, [document])[0]) for host, document in rows]

    def members(self, group: str) -> Members:
        rows = self._database.read(self._sql.members, lambda: {"name": key_of(group)})
        return Members(
            next((generation for host, _, generation in rows if host is None), 0),
            {(name_of(host), name_of(instance)) for host, instance, _ in rows if host is not None},
        )

    def catalogue(self) -> tuple[tuple[Aggregate, ...], tuple[DeviceProfile, ...]]:
        rows = self._database.read(self._sql.catalogue)
        return (
            self._codec.decode(Aggregate, [document for kind, document in rows if kind == AGGREGATE]),
            self._codec.decode(DeviceProfile, [document for kind, document in rows if kind == PROFILE]),
        )

    def released(self, instances: Collection[str]) -> set[str]:
        names = json.dumps([key_of(instance) for instance in instances])
        return {name_of(key) for (key,) in self._database.read(self._sql.released, lambda: {"names": names})}

    def spent(self, requests: Collection[RequestKey]) -> set[RequestKey]:
        if not requests:
            return set()
        names = json.dumps([key_of(instance) for instance, _ in requests])
        rows = self._database.read(self._sql.spent, lambda: {"names": names})
        return {(name_of(instance), name_of(id_)) for instance, id_ in rows}.intersection(requests)

    def exclusive(self) -> AbstractContextManager[object]:
        return self._database.transaction(exclusive=True)

    def now(self) -> datetime:
        return self._database.now()

    def close(self) -> None:
        self._database.close()


def _is_one_claim(write: Write) -> bool:
    if len(write.hosts) != 1 or write.groups or write.aggregates or write.device_profiles:
        return False
    if write.spent or write.unspent:
        return False
    change = write.hosts[0]
    return (
        len(change.added) == 1 and change.generation > 0 and not (change.removed or change.inventory_changed)
    )


def _head(name: str, kind: str, generation: int, rise: int, *, remove: bool = False) -> Parameters:
    return {"key": key_of(name), "of": kind, "seen": generation, "step": rise, "remove": remove}


def _slot(change: HostChange, allocation: Allocation) -> Parameters:
    instance, destination = slot_of(allocation)
    return {"name": key_of(change.name), "instance": key_of(instance), "destination": destination}
