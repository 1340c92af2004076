"""Claims kept in a SQL database."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Container, Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from numasched.model import Aggregate, Allocation, DeviceProfile, Host
from numasched.model._internal import with_allocations
from numasched.stores._backend import (
    Backend,
    Changes,
    HostChange,
    Known,
    Members,
    RequestKey,
    Status,
    StoredHost,
    Write,
    nothing_known,
    random_step,
    released_by,
    slot_of,
)
from numasched.stores._sql.connection import BulkStatement, FeedCursor, Parameters, StoreConnection
from numasched.stores._sql.rows import DocumentCodec, ResultSet, key_of, name_of, status_row
from numasched.stores._sql.schema import AGGREGATE, GROUP, HOST, PROFILE
from numasched.stores._sql.url import parse_url

T = TypeVar("T")

# These keys of an allocation need no check: they come from the fit or the clock, or an import checked them.
_TRUSTED_KEYS = frozenset({"cells", "devices", "claimed_at"})


def open_sql(location: str | os.PathLike[str], *, create: bool) -> SqlBackend:
    url = parse_url(location)
    connection: StoreConnection
    if url.get_backend_name() == "sqlite":
        from numasched.stores._sql.sqlite import SqliteConnection

        connection = SqliteConnection(url)
    else:
        from numasched.stores._sql.postgresql import PostgresqlConnection

        connection = PostgresqlConnection(url)
    connection.open(create=create)
    return SqlBackend(connection)


class SqlBackend(Backend):
    shares_commits = True

    def __init__(self, connection: StoreConnection) -> None:
        self.label = connection.label
        self._connection = connection
        self._sql = connection.sql
        self._codec = DocumentCodec(connection.label)

    def changes(self, cursor: object | None, known: Known) -> Changes:
        changes = self._changes(cursor, known) if isinstance(cursor, FeedCursor) else None
        while changes is None:
            changes = self._changes(None, nothing_known)
        return changes

    def _changes(self, cursor: FeedCursor | None, known: Known) -> Changes | None:
        """The changes after the cursor, or None if the timeline has changed since then or during the read."""
        result, whole = ResultSet(), cursor is None
        with self._connection.lock:
            latest = self._read_feed(result, self._sql.feed, cursor)
            timeline = (cursor or latest).timeline
            if wanted := [*result.stale_keys(known), *result.changed_lists]:
                # This repeats the feed from the first statement's position, so the answer is consistent.
                latest = self._read_feed(
                    result, self._sql.feed_with_contents, latest, names=json.dumps(wanted)
                )
        if latest.timeline != timeline:
            return None
        hosts: dict[str, StoredHost | None] = {} if whole else dict.fromkeys(result.removed_hosts())
        statuses = self._codec.statuses(result)
        if wanted:
            hosts.update(self._codec.hosts(result, known, statuses))
        lists = (AGGREGATE, PROFILE) if whole else result.changed_lists
        return Changes(
            latest,
            hosts,
            result.groups,
            self._codec.decode(Aggregate, result.entries(AGGREGATE)) if AGGREGATE in lists else None,
            self._codec.decode(DeviceProfile, result.entries(PROFILE)) if PROFILE in lists else None,
            whole,
            statuses,
        )

    def _read_feed(self, result: ResultSet, sql: str, cursor: FeedCursor | None, **more: str) -> FeedCursor:
        result.add(self._connection.read(sql, lambda: {**self._connection.feed_parameters(cursor), **more}))
        return self._connection.cursor_at(result.position)

    def commit(self, write: Write) -> bool:
        step = write.step or random_step()
        if _is_one_claim(write):
            return self._commit_claim(write.hosts[0], step)
        statements = [
            *self._generation_statements(write, step),
            *self._host_statements(write),
            *self._status_statements(write),
            *self._catalogue_statements(write),
            *self._spent_id_statements(write),
        ]
        # Spent ids are looked up last: the insert of an allocation may have waited for its release.
        return self._connection.write(
            [statement for statement in statements if statement.rows], lambda: self.spent(write.unspent)
        )

    def _commit_claim(self, change: HostChange, step: int) -> bool:
        """The fast path for the usual write, which adds one allocation to one host."""
        generation = _generation_row(change.name, HOST, change.generation, step)
        allocation = self._allocation_row(change, change.added[0])
        if self._connection.dialect_sql.has_writable_cte:
            return self._connection.write_one(self._sql.claim, {**generation, **allocation})
        swap = BulkStatement(self._sql.compare_and_swap, [generation], checked=True)
        insert = BulkStatement(self._sql.put_allocation, [allocation], checked=True)
        return self._connection.write([swap, insert])

    def _generation_statements(self, write: Write, step: int) -> Iterator[BulkStatement]:
        """Raise the generations. All writers lock the rows in one order, so that they cannot deadlock."""
        sql = self._sql
        rows = [
            _generation_row(change.name, HOST, change.generation, step, remove=change.after is None)
            for change in write.hosts
        ]
        rows += [_generation_row(name, GROUP, generation, step) for name, generation in write.groups.items()]
        rows.sort(key=itemgetter("of", "key"))
        for exists, run in groupby(rows, lambda row: row["seen"] > 0):
            yield BulkStatement(
                sql.compare_and_swap if exists else sql.first_generation, [*run], checked=True
            )
        lists = {AGGREGATE: write.aggregates, PROFILE: write.device_profiles}
        changed = [_generation_row(kind, kind, 0, step) for kind, entries in lists.items() if entries]
        yield BulkStatement(sql.next_generation, changed)

    def _host_statements(self, write: Write) -> Iterator[BulkStatement]:
        sql, encode = self._sql, self._encode
        gone = [{"name": key_of(change.name)} for change in write.hosts if change.after is None]
        yield BulkStatement(sql.drop_host, gone)
        yield BulkStatement(sql.drop_status, gone)
        yield BulkStatement(sql.drop_allocations, gone)
        yield BulkStatement(
            sql.drop_allocation,
            [_allocation_key(change, held) for change in write.hosts for held in change.removed],
        )
        yield BulkStatement(
            sql.mark_released, [{"instance": key_of(name)} for name in sorted(released_by(write))]
        )
        inventories = [
            {"name": key_of(change.name), "document": encode(Host, with_allocations(change.after, ()))}
            for change in write.hosts
            if change.after is not None and (change.inventory_changed or not change.generation)
        ]
        yield BulkStatement(sql.put_host, inventories)
        added = [
            self._allocation_row(change, allocation) for change in write.hosts for allocation in change.added
        ]
        yield BulkStatement(sql.put_allocation, added, checked=True)

    def _status_statements(self, write: Write) -> Iterator[BulkStatement]:
        """Statuses are locked after generations and in order of name, so that writers cannot deadlock."""
        new = [change.after for change in write.hosts if change.after and not change.generation]
        added = [status_row(host.name, Status(host.up, host.metrics, host.stats, self.now())) for host in new]
        yield BulkStatement(self._sql.add_status, added)
        reported = [status_row(name, write.statuses[name]) for name in sorted(write.statuses)]
        yield BulkStatement(self._sql.update_status, reported, checked=True)

    def _encode(self, kind: type[T], value: T, trusted: Container[str] = ()) -> str:
        self._connection.keep_alive()  # a large import encodes for a long time while it holds the lock
        return self._codec.encode(kind, value, trusted)

    def _allocation_row(self, change: HostChange, allocation: Allocation) -> Parameters:
        return {
            **_allocation_key(change, allocation),
            "document": self._encode(Allocation, allocation, _TRUSTED_KEYS),
            "server_group": allocation.server_group and key_of(allocation.server_group),
        }

    def _catalogue_statements(self, write: Write) -> Iterator[BulkStatement]:
        for kind, entries in ((AGGREGATE, write.aggregates), (PROFILE, write.device_profiles)):
            rows = [
                {
                    "kind": kind,
                    "name": key_of(name),
                    "document": entry and self._encode(type(entry), entry),
                }
                for name, entry in entries.items()
            ]
            yield BulkStatement(self._sql.drop_entry, [row for row in rows if not row["document"]])
            yield BulkStatement(self._sql.put_entry, [row for row in rows if row["document"]])

    def _spent_id_statements(self, write: Write) -> Iterator[BulkStatement]:
        rows = [{"instance": key_of(name), "request_id": key_of(id_)} for name, id_ in sorted(write.spent)]
        yield BulkStatement(self._sql.spend, rows)
        yield BulkStatement(self._sql.prune_spent, [{}] * len(rows))

    def read_host(self, name: str) -> StoredHost | None:
        result = ResultSet()
        result.add(self._connection.read(self._sql.host, lambda: {"name": key_of(name)}))
        return self._codec.hosts(result, nothing_known, self._codec.statuses(result)).get(name)

    def host_names(self) -> list[str]:
        return [name_of(key) for (key,) in self._connection.read(self._sql.host_names)]

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        rows = self._connection.read(self._sql.holdings, lambda: {"instance": key_of(instance)})
        return [(name_of(host), self._codec.decode(Allocation, [document])[0]) for host, document in rows]

    def members(self, group: str) -> Members:
        rows = self._connection.read(self._sql.members, lambda: {"name": key_of(group)})
        return Members(
            next((generation for host, _, generation in rows if host is None), 0),
            {(name_of(host), name_of(instance)) for host, instance, _ in rows if host is not None},
        )

    def catalogue(self) -> tuple[tuple[Aggregate, ...], tuple[DeviceProfile, ...]]:
        rows = self._connection.read(self._sql.catalogue)
        return (
            self._codec.decode(Aggregate, [document for kind, document in rows if kind == AGGREGATE]),
            self._codec.decode(DeviceProfile, [document for kind, document in rows if kind == PROFILE]),
        )

    def released(self, instances: Collection[str]) -> set[str]:
        names = json.dumps([key_of(instance) for instance in instances])
        return {
            name_of(key) for (key,) in self._connection.read(self._sql.released, lambda: {"names": names})
        }

    def spent(self, requests: Collection[RequestKey]) -> set[RequestKey]:
        if not requests:
            return set()
        names = json.dumps([key_of(instance) for instance, _ in requests])
        rows = self._connection.read(self._sql.spent, lambda: {"names": names})
        return {(name_of(instance), name_of(id_)) for instance, id_ in rows}.intersection(requests)

    def exclusively(self, action: Callable[[], T]) -> T:
        return self._connection.transaction(action, exclusive=True)

    def now(self) -> datetime:
        return self._connection.now()

    def close(self) -> None:
        self._connection.close()


def _is_one_claim(write: Write) -> bool:
    if len(write.hosts) != 1 or write.groups or write.aggregates or write.device_profiles:
        return False
    if write.spent or write.unspent or write.statuses:
        return False
    change = write.hosts[0]
    return (
        len(change.added) == 1 and change.generation > 0 and not (change.removed or change.inventory_changed)
    )


def _generation_row(name: str, kind: str, generation: int, step: int, *, remove: bool = False) -> Parameters:
    return {"key": key_of(name), "of": kind, "seen": generation, "step": step, "remove": remove}


def _allocation_key(change: HostChange, allocation: Allocation) -> Parameters:
    instance, destination = slot_of(allocation)
    return {"name": key_of(change.name), "instance": key_of(instance), "destination": destination}
