"""Claims kept in a SQL database."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from numasched._collector import collector_paused
from numasched.errors import StoreError
from numasched.model import Allocation
from numasched.stores._backend import (
    Backend,
    Catalogue,
    Changes,
    Documents,
    HostChange,
    Known,
    Members,
    Owner,
    RequestKey,
    Status,
    StoredHost,
    Write,
    key_of_allocation,
    nothing_known,
    random_step,
    released_by,
)
from numasched.stores._recording import is_recording, run_record
from numasched.stores._sql.connection import BulkStatement, FeedCursor, StoreConnection
from numasched.stores._sql.connection_set import ConnectionSet
from numasched.stores._sql.documents import (
    DAMAGE,
    DocumentCodec,
    index_row,
    key_of,
    name_of,
    read_amounts,
    status_row,
    to_json,
)
from numasched.stores._sql.feed import Feed
from numasched.stores._sql.schema import GROUP, HOST, LISTS
from numasched.stores._sql.session import Parameters, Rows
from numasched.stores._sql.statements import POSITION
from numasched.stores._sql.url import parse_url

T = TypeVar("T")

# A write prunes up to this many old ids for each id that it spends, so a backlog shrinks.
_MAX_PRUNED = 16


def open_sql(location: str | os.PathLike[str], *, create: bool, shared: bool = False) -> SqlBackend:
    url = parse_url(location)
    connection: StoreConnection
    if url.get_backend_name() == "sqlite":
        from numasched.stores._sql.sqlite import SqliteConnection

        connection = SqliteConnection(url)
    else:
        from numasched.stores._sql.postgresql import PostgresqlConnection

        connection = PostgresqlConnection(url)
    connection.open(create=create, shared=shared)
    return SqlBackend(connection)


class SqlBackend(Backend):
    shares_commits = True

    def __init__(self, connection: StoreConnection) -> None:
        self.label = connection.label
        self._connections = ConnectionSet(connection)
        self.reads_beside_writes = self._connections.are_separate
        self._sql = connection.sql
        self._codec = DocumentCodec()
        #: A host and the generation that our last write gave it. The writer need not read that back.
        self._last_written = "", 0

    @property
    def _connection(self) -> StoreConnection:
        """The connection that this thread reads from."""
        return self._connections.own() or self._connections.reads

    def changes(self, cursor: object | None, known: Known) -> Changes:
        connection = self._connection if cursor is None else self._connections.reads
        changes = self._changes(connection, cursor, known) if isinstance(cursor, FeedCursor) else None
        while changes is None:
            with collector_paused():
                changes = self._changes(connection, None, nothing_known)
        return changes

    def _changes(
        self, connection: StoreConnection, cursor: FeedCursor | None, known: Known
    ) -> Changes | None:
        """The changes after the cursor, or None if the timeline has changed since then or during the read."""

        def parameters() -> Parameters:
            names = to_json(named) if named else ""
            return {**connection.feed_parameters(cursor), "names": names, "own": own}

        name, generation = self._last_written
        own = generation if (cached := known(name)) and cached.generation == generation else 0

        feed: Feed | None = None
        whole = cursor is None
        named = [*LISTS] if whole else []
        while True:  # one statement is enough, unless a list has changed or the reader lacks part of a host
            with connection.lock:
                rows = connection.read(self._sql.feed_with_named if named else self._sql.feed, parameters)
                latest = connection.cursor_at(next(row[4] for row in rows if row[0] == POSITION))
            if cursor and latest.timeline != cursor.timeline:
                return None
            if not (feed or named) and _has_no_news(rows, known):
                return Changes(latest)
            feed = feed or Feed(self._codec, known)
            cursor, named = latest, self._decoded(feed.add, rows, named)
            if not named:
                return feed.changes(latest, whole)

    def _decoded(self, decode: Callable[..., T], *arguments: object) -> T:
        try:
            return decode(*arguments)
        except DAMAGE as error:
            raise StoreError(f"the store {self.label} is damaged: {error}") from None

    def encoded(self, change: HostChange) -> HostChange:
        return change._replace(documents=self._documents_of(change))

    def _documents_of(self, change: HostChange) -> Documents:
        self._connection.keep_alive()  # a large write may encode for a long time while it holds the lock
        host = change.after if change.inventory_changed or not change.generation else None
        return Documents(
            self._codec.encode_host(host) if host else None,
            [*map(self._codec.encode_allocation, change.added)],
        )

    def commit(self, write: Write) -> bool:
        step = {"step": write.step or random_step()}
        if write.hosts:
            self._last_written = write.hosts[0].name, write.hosts[0].generation + step["step"]
        statements = [*self._generation_statements(write, step), *self._host_statements(write)]
        if write.statuses or not all(change.generation for change in write.hosts):
            statements += self._status_statements(write)
        if write.aggregates or write.device_profiles or write.shared_providers:
            statements += self._catalogue_statements(write, step)
        if write.spent:
            statements += self._spent_id_statements(write)
        statements = [statement for statement in statements if statement.rows]
        connection = self._connections.for_write(write)
        if not write.record and connection.can_combine() and _compares_only_generations(write):
            return connection.write_combined(statements, _id_rows(write.unspent))
        # Spent ids are looked up last: the insert of an allocation may have waited for its release.
        record = partial(run_record, self, write.record) if write.record else None
        return connection.write(statements, lambda: self.spent(write.unspent), record)

    def _generation_statements(self, write: Write, step: Parameters) -> Iterator[BulkStatement]:
        """Raise the generations. All writers lock the rows in one order, so that they cannot deadlock."""
        rows = [
            _generation_row(change.name, HOST, change.generation, remove=change.after is None)
            for change in write.hosts
        ]
        rows += [_generation_row(name, GROUP, generation) for name, generation in write.groups.items()]
        rows.sort(key=itemgetter("kind", "name"))
        yield BulkStatement(self._sql.compare_and_swap, rows, step, checked=True)

    def _host_statements(self, write: Write) -> Iterator[BulkStatement]:
        sql = self._sql
        if gone := [{"name": key_of(change.name)} for change in write.hosts if change.after is None]:
            for statement in (sql.drop_host, sql.drop_status, sql.drop_allocations):
                yield BulkStatement(statement, gone)
        if removed := [_allocation_key(held) for change in write.hosts for held in change.removed]:
            yield BulkStatement(sql.drop_allocation, removed)
            released = [{"instance": key_of(name)} for name in sorted(released_by(write))]
            yield BulkStatement(sql.mark_released, released)
        inventories, added = [], []
        for change in write.hosts:
            name, documents = key_of(change.name), change.documents or self._documents_of(change)
            if documents.inventory:
                inventories.append({"name": name, "document": documents.inventory})
            for allocation, document in zip(change.added, documents.added, strict=True):
                added.append(
                    _allocation_key(allocation) | {"name": name, "document": document} | index_row(allocation)
                )
        yield BulkStatement(sql.put_host, inventories)
        yield BulkStatement(sql.put_allocation, added)

    def _status_statements(self, write: Write) -> Iterator[BulkStatement]:
        """Statuses are locked after generations and in order of name, so that writers cannot deadlock."""
        new = [change.after for change in write.hosts if change.after and not change.generation]
        added = [status_row(host.name, Status(host.up, host.metrics, host.stats, self.now())) for host in new]
        yield BulkStatement(self._sql.add_status, added)
        reported = [status_row(name, write.statuses[name]) for name in sorted(write.statuses)]
        yield BulkStatement(self._sql.update_status, reported, checked=True)

    def _catalogue_statements(self, write: Write, step: Parameters) -> Iterator[BulkStatement]:
        lists: list[Mapping[str, Any]] = [write.aggregates, write.device_profiles, write.shared_providers]
        for kind, entries in zip(LISTS, lists, strict=True):
            if not entries:
                continue
            yield BulkStatement(self._sql.next_generation, [_generation_row(kind, kind, 0)], step)
            rows = [
                {
                    "kind": kind,
                    "name": key_of(name),
                    "document": entry and self._codec.encode_entry(kind, entry),
                }
                for name, entry in entries.items()
            ]
            yield BulkStatement(self._sql.drop_entry, [row for row in rows if not row["document"]])
            yield BulkStatement(self._sql.put_entry, [row for row in rows if row["document"]])

    def _spent_id_statements(self, write: Write) -> Iterator[BulkStatement]:
        yield BulkStatement(self._sql.spend, _id_rows(write.spent))
        yield BulkStatement(self._sql.prune_spent, [{"most": _MAX_PRUNED * len(write.spent)}])

    def read_host(self, name: str) -> StoredHost | None:
        feed = Feed(self._codec, nothing_known)
        self._decoded(feed.add, self._connection.read(self._sql.host, lambda: {"name": key_of(name)}), [])
        return feed.hosts.get(name)

    def host_names(self) -> list[str]:
        return [name_of(key) for (key,) in self._connection.read(self._sql.host_names)]

    def holdings(self, instance: str) -> list[tuple[str, Allocation]]:
        rows = self._connection.read(self._sql.holdings, lambda: {"instance": key_of(instance)})
        return self._holdings_in(rows)

    def holdings_of(self, owner: Owner, name: str) -> list[tuple[str, Allocation]]:
        return self._holdings_in(
            self._connection.read(self._sql.holdings_of[owner], lambda: {"name": key_of(name)})
        )

    def _holdings_in(self, rows: Rows) -> list[tuple[str, Allocation]]:
        return [(name_of(host), self._decoded(self._codec.allocation, text)) for host, text in rows]

    def amounts_of(self, project: str) -> tuple[Counter[str], list[Allocation]]:
        if is_recording(self):
            self._connection.take_turn(f"numasched project {key_of(project)}")
        total, others = Counter[str](), []
        for text, count in self._connection.read(self._sql.amounts_of, lambda: {"name": key_of(project)}):
            if count is None:
                others.append(self._decoded(self._codec.allocation, text))
            else:
                total.update(self._decoded(read_amounts, text, count))
        return total, others

    def members(self, group: str) -> Members:
        rows = self._connection.read(self._sql.members, lambda: {"name": key_of(group)})
        return Members(
            next((generation for host, _, generation in rows if host is None), 0),
            {(name_of(host), name_of(instance)) for host, instance, _ in rows if host is not None},
        )

    def catalogue(self) -> Catalogue:
        rows = self._connection.read(self._sql.catalogue)
        return Catalogue._make(
            self._decoded(self._codec.entries, wanted, [text for kind, text in rows if kind == wanted])
            for wanted in LISTS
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
        return self._connections.for_write().transaction(action, exclusive=True)

    def now(self) -> datetime:
        return self._connections.reads.now()

    def close(self) -> None:
        self._connections.close()


def _has_no_news(rows: Rows, known: Known) -> bool:
    """Whether the feed has only the reader's own writes, as it usually does."""
    for kind, key, generation, _, _, _ in rows:
        if kind != POSITION:
            stored = known(name_of(key)) if kind == HOST else None
            if stored is None or stored.generation != generation:
                return False
    return True


def _compares_only_generations(write: Write) -> bool:
    """Whether all that the write depends on are generations that exist, as with claims and releases."""
    seen = [change.generation for change in write.hosts] + [*write.groups.values()]
    return bool(seen) and all(seen) and not write.statuses


def _generation_row(name: str, kind: str, generation: int, *, remove: bool = False) -> Parameters:
    return {"name": key_of(name), "kind": kind, "seen": generation, "remove": remove}


def _allocation_key(allocation: Allocation) -> dict[str, object]:
    instance, destination = key_of_allocation(allocation)
    return {"instance": key_of(instance), "destination": destination}


def _id_rows(requests: Iterable[RequestKey]) -> list[Parameters]:
    return [{"instance": key_of(name), "request_id": key_of(id_)} for name, id_ in sorted(set(requests))]
