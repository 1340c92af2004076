"""Every statement that a SQL store runs."""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import Dialect, text

from numasched.stores._backend import SPENT_FOR
from numasched.stores._sql.schema import (
    ALLOCATIONS,
    CATALOGUE,
    GENERATIONS,
    GROUP,
    HOST,
    HOSTS,
    RELEASED,
    SPENT,
    STATUSES,
)

# A read of several tables is one statement, so that it sees one consistent state. Its rows have the
# columns of `FeedRow`, and the first says which kind of row it is.
POSITION, INVENTORY, ALLOCATION, ENTRY, STATUS = "position", "inventory", "allocation", "entry", "status"
_GENERATION_ROWS = f"SELECT kind, name, generation, removed, 0, NULL, NULL FROM {GENERATIONS}"
_INVENTORY_ROWS = f"SELECT '{INVENTORY}', name, generation, false, id, document, NULL FROM {HOSTS}"
_ALLOCATION_ROWS = (
    f"SELECT '{ALLOCATION}', host, generation, destination, id, document, instance FROM {ALLOCATIONS}"
)
_STATUS_ROWS = f"SELECT '{STATUS}', name, reported_at, up, 0, metrics, stats FROM {STATUSES}"
_ENTRY_ROWS = f"SELECT '{ENTRY}', kind, NULL, NULL, id, document, NULL FROM {CATALOGUE}"

_HOST_GENERATION = f"(SELECT generation FROM {GENERATIONS} WHERE name = :name AND kind = '{HOST}')"
_INSERT_ALLOCATION = (
    f"INSERT INTO {ALLOCATIONS} (host, generation, instance, destination, document, server_group)"
)

# A write prunes up to this many old ids for each id that it spends, so a backlog shrinks.
_MAX_PRUNED = 16


class DialectSql(NamedTuple):
    """The pieces of SQL that differ between SQLite and PostgreSQL."""

    #: The stamp of the commit being made.
    stamp: str
    #: The feed position that the statement sees, as text.
    position: str
    #: The database's time, in whole seconds since 1970.
    clock: str
    #: Whether a row's stamp comes after the cursor.
    is_new: str
    #: Selects the names in the JSON array ``:names``.
    names: str
    #: Tests that a column is among the rows of the subquery ``{}``, in a way that uses its index.
    is_in: str
    #: Makes a subquery skip the rows that another writer has locked.
    skip_locked: str
    #: Whether one statement can write to two tables.
    has_writable_cte: bool
    #: Lists the tables of the schema that the store uses.
    list_tables: str


class Statements:
    """The statements for one database, with parameters in its driver's style."""

    def __init__(self, dialect: Dialect, pieces: DialectSql) -> None:
        def sql(statement: str) -> str:
            return str(text(statement).compile(dialect=dialect))

        is_named = pieces.is_in.format(pieces.names)
        is_wanted = pieces.is_in.format("SELECT name FROM wanted")
        feed = f"""
            {_GENERATION_ROWS} WHERE {pieces.is_new}
            UNION ALL {_STATUS_ROWS} WHERE {pieces.is_new}
            UNION ALL SELECT '{POSITION}', NULL, NULL, NULL, NULL, {pieces.position}, NULL"""
        self.feed = sql(feed)
        #: The feed, with the documents of everything that changed and of the hosts in ``:names``.
        self.feed_with_contents = sql(f"""
            WITH wanted (name) AS (
                {pieces.names}
                UNION SELECT name FROM {GENERATIONS} WHERE {pieces.is_new} AND kind != '{GROUP}'
            )
            {_INVENTORY_ROWS} WHERE name {is_wanted}
            UNION ALL {_ALLOCATION_ROWS} WHERE host {is_wanted}
            UNION ALL {_STATUS_ROWS} WHERE name {is_wanted}
            UNION ALL {_ENTRY_ROWS} WHERE kind {is_wanted}
            UNION ALL {feed}""")
        self.host = sql(f"""
            {_INVENTORY_ROWS} WHERE name = :name
            UNION ALL {_ALLOCATION_ROWS} WHERE host = :name
            UNION ALL {_STATUS_ROWS} WHERE name = :name
            UNION ALL {_GENERATION_ROWS} WHERE name = :name AND kind = '{HOST}'""")
        self.host_names = sql(f"SELECT name FROM {HOSTS} ORDER BY id")
        self.holdings = sql(
            f"SELECT host, document FROM {ALLOCATIONS} WHERE instance = :instance ORDER BY destination"
        )
        #: A row for each allocation of a server group, and a row without a host for the group's generation.
        self.members = sql(f"""
            SELECT host, instance, NULL FROM {ALLOCATIONS} WHERE server_group = :name
            UNION ALL SELECT NULL, NULL, generation FROM {GENERATIONS} WHERE name = :name AND kind = '{GROUP}'
        """)
        self.catalogue = sql(f"SELECT kind, document FROM {CATALOGUE} ORDER BY id")
        self.released = sql(f"SELECT instance FROM {RELEASED} WHERE instance {is_named}")
        self.spent = sql(f"SELECT instance, request_id FROM {SPENT} WHERE instance {is_named}")

        advance = (
            f"SET generation = {GENERATIONS}.generation + :step, removed = :remove, stamp = {pieces.stamp}"
        )
        compare_and_swap = f"""
            UPDATE {GENERATIONS} {advance}
            WHERE name = :key AND kind = :of AND generation = :seen AND NOT removed"""
        next_generation = f"""
            INSERT INTO {GENERATIONS} (name, kind, generation, removed, stamp)
            VALUES (:key, :of, :step, :remove, {pieces.stamp}) ON CONFLICT (name, kind) DO UPDATE {advance}"""
        self.compare_and_swap = sql(compare_and_swap)
        self.next_generation = sql(next_generation)
        #: This has no effect on a name that is in use.
        self.first_generation = sql(f"{next_generation} WHERE {GENERATIONS}.removed")
        self.put_host = sql(f"""
            INSERT INTO {HOSTS} (name, generation, document) VALUES (:name, {_HOST_GENERATION}, :document)
            ON CONFLICT (name) DO UPDATE SET generation = excluded.generation, document = excluded.document
        """)
        self.drop_host = sql(f"DELETE FROM {HOSTS} WHERE name = :name")
        self.add_status = sql(f"""
            INSERT INTO {STATUSES} (name, up, metrics, stats, reported_at, stamp)
            VALUES (:name, :up, :metrics, :stats, :reported_at, {pieces.stamp})""")
        self.update_status = sql(f"""
            UPDATE {STATUSES} SET up = coalesce(:up, up), metrics = coalesce(:metrics, metrics),
                stats = coalesce(:stats, stats), reported_at = coalesce(:reported_at, reported_at),
                stamp = {pieces.stamp}
            WHERE name = :name""")
        self.drop_status = sql(f"DELETE FROM {STATUSES} WHERE name = :name")
        self.put_allocation = sql(f"""
            {_INSERT_ALLOCATION}
            VALUES (:name, {_HOST_GENERATION}, :instance, :destination, :document, :server_group)
            ON CONFLICT (instance, destination) DO NOTHING""")
        self.drop_allocations = sql(f"DELETE FROM {ALLOCATIONS} WHERE host = :name")
        self.drop_allocation = sql(f"""
            DELETE FROM {ALLOCATIONS}
            WHERE host = :name AND instance = :instance AND destination = :destination""")
        self.mark_released = sql(f"INSERT INTO {RELEASED} VALUES (:instance) ON CONFLICT DO NOTHING")
        self.spend = sql(f"""
            INSERT INTO {SPENT} (instance, request_id, spent_at)
            VALUES (:instance, :request_id, {pieces.clock})
            ON CONFLICT (instance, request_id) DO UPDATE SET spent_at = excluded.spent_at""")
        self.prune_spent = sql(f"""
            DELETE FROM {SPENT} WHERE (instance, request_id) IN (
                SELECT instance, request_id FROM {SPENT}
                WHERE spent_at < {pieces.clock} - {SPENT_FOR.total_seconds():.0f}
                ORDER BY spent_at LIMIT {_MAX_PRUNED} {pieces.skip_locked}
            )""")
        self.put_entry = sql(f"""
            INSERT INTO {CATALOGUE} (kind, name, document) VALUES (:kind, :name, :document)
            ON CONFLICT (kind, name) DO UPDATE SET document = excluded.document""")
        self.drop_entry = sql(f"DELETE FROM {CATALOGUE} WHERE kind = :kind AND name = :name")
        #: A whole claim on one host, for a database with writable CTEs. A stale generation inserts no row,
        #: and a second claim for the instance breaks the unique constraint.
        self.claim = sql(f"""
            WITH swapped AS ({compare_and_swap} RETURNING name, generation) {_INSERT_ALLOCATION}
            SELECT name, generation, :instance, :destination, :document, :server_group FROM swapped""")
