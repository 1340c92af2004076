"""Every statement that a SQL store runs."""

from __future__ import annotations

import re
from functools import cache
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

# A read of several tables is one statement, so that it sees one consistent state. The first column says
# which kind of row it is. A row of the generations has its own kind there, or WHOLE_HOST.
POSITION, INVENTORY, ENTRY, STATUS, WHOLE_HOST = "position", "inventory", "entry", "status", "whole host"
_INVENTORY_ROWS = f"SELECT '{INVENTORY}', name, id, false, document, NULL FROM {HOSTS}"
_STATUS_ROWS = f"SELECT '{STATUS}', name, reported_at, up, metrics, stats FROM {STATUSES}"
_ENTRY_ROWS = f"SELECT '{ENTRY}', kind, id, false, document, NULL FROM {CATALOGUE}"

#: Joins a host's allocations into one column. Neither JSON nor a key can contain it.
SEPARATOR = "\x1e"

# A PostgreSQL function that fails like a lost race if one of the ids is spent. Unlike the statement that
# calls it, it sees the commits which that statement has waited for.
_CHECK_UNSPENT = "numasched_check_unspent"

# A write runs for each of many rows. `r.name` is a column of that row, and `{rows}` is where the rows are
# selected from. `{when}` is a condition without which the statement must have no effect.
_COLUMN = re.compile(r"\br\.(\w+)")
_TYPES = {
    **dict.fromkeys(("seen", "reported_at", "most"), "bigint"),
    **dict.fromkeys(("remove", "destination", "up"), "boolean"),
}


class DialectSql(NamedTuple):
    """The pieces of SQL that differ between SQLite and PostgreSQL."""

    #: The stamp of the commit being made.
    stamp: str
    #: The stamp that this commit has given to a generation already.
    same_stamp: str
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
    #: Joins the ``{text}`` of the rows of ``{source}`` with `SEPARATOR`, in order of id.
    joined: str
    #: Locks the rows of a subquery, and does so only to those that no other writer has locked.
    for_update: str
    skip_locked: str
    #: Whether a write takes all its rows at once, as the JSON array ``:rows``. Writes can then be combined.
    takes_json_rows: bool
    #: Lists the tables of the schema that the store uses.
    list_tables: str


class Statements:
    """The statements for one database, with parameters in its driver's style."""

    def __init__(self, dialect: Dialect, pieces: DialectSql) -> None:
        self._dialect, self._pieces = dialect, pieces
        self._templates: dict[str, str] = {}
        self.combined = cache(self._combined)
        self._define_reads(pieces)
        self._define_writes(pieces)

    def _compile(self, statement: str) -> str:
        return str(text(statement).compile(dialect=self._dialect))

    def _define_reads(self, pieces: DialectSql) -> None:
        def allocations(each: str) -> str:
            joined = pieces.joined.format(text=each, source=f"{ALLOCATIONS} WHERE host = g.name")
            return f"coalesce(({joined}), '')"

        def whole_hosts(condition: str) -> str:
            return f"""
                SELECT '{WHOLE_HOST}', name, generation, removed, {allocations("document")}, NULL
                FROM {GENERATIONS} g WHERE name {condition} AND kind = '{HOST}'
                UNION ALL {_INVENTORY_ROWS} WHERE name {condition}
                UNION ALL {_STATUS_ROWS} WHERE name {condition}"""

        sql, is_new, is_named = self._compile, pieces.is_new, pieces.is_in.format(pieces.names)
        document_or_key = f"""
            CASE WHEN {is_new} THEN document WHEN destination THEN 'd' || instance ELSE 'a' || instance END"""
        feed = f"""
            SELECT kind, name, generation, removed,
                CASE WHEN :follows AND kind = '{HOST}' AND generation != :own
                THEN {allocations(document_or_key)} END, NULL
            FROM {GENERATIONS} g WHERE {is_new}
            UNION ALL {_INVENTORY_ROWS} WHERE :follows AND {is_new}
            UNION ALL {_STATUS_ROWS} WHERE {is_new}
            UNION ALL SELECT '{POSITION}', NULL, NULL, NULL, {pieces.position}, NULL"""
        #: What changed. Of a changed host it has the new documents, and the keys of the other allocations.
        #: Unless it ``:follows`` the cursor, it has every generation and no documents. It has none either for
        #: the generation ``:own``, which the reader wrote itself.
        self.feed = sql(feed)
        #: The feed, with all documents of the hosts and lists in ``:names``.
        self.feed_with_named = sql(f"""
            {feed} UNION ALL {whole_hosts(is_named)} UNION ALL {_ENTRY_ROWS} WHERE kind {is_named}""")
        self.host = sql(whole_hosts("= :name"))
        self.host_names = sql(f"SELECT name FROM {HOSTS} ORDER BY id")
        self.holdings = sql(
            f"SELECT host, document FROM {ALLOCATIONS} WHERE instance = :instance ORDER BY destination"
        )
        #: A row for each allocation of a server group, and a row without a host for the group's generation.
        self.members = sql(f"""
            SELECT host, instance, NULL FROM {ALLOCATIONS} WHERE server_group = :name
            UNION ALL SELECT NULL, NULL, generation FROM {GENERATIONS} WHERE name = :name AND kind = '{GROUP}'
        """)
        self.holdings_of = {
            owner: sql(f"SELECT host, document FROM {ALLOCATIONS} WHERE {owner} = :name")
            for owner in ("project_id", "server_group")
        }
        #: Counts the project's allocations of each size. Those without ``amounts`` come whole, with no count.
        self.amounts_of = sql(f"""
            SELECT amounts, count(*) FROM {ALLOCATIONS}
            WHERE project_id = :name AND amounts IS NOT NULL GROUP BY amounts
            UNION ALL SELECT document, NULL FROM {ALLOCATIONS} WHERE project_id = :name AND amounts IS NULL
        """)
        self.catalogue = sql(f"SELECT kind, document FROM {CATALOGUE} ORDER BY id")
        self.released = sql(f"SELECT instance FROM {RELEASED} WHERE instance {is_named}")
        self.spent = sql(f"SELECT instance, request_id FROM {SPENT} WHERE instance {is_named}")

    def _define_writes(self, pieces: DialectSql) -> None:
        # There are no joins here. A join that was planned for small tables could take quadratic time.
        def sql(template: str) -> str:
            statement = self._compile(self._fill(template, "rows", "true"))
            self._templates[statement] = template
            return statement

        def among(value: str) -> str:
            return pieces.is_in.format(f"SELECT {value} {rows}")

        def stored(column: str) -> str:
            return f"(SELECT {column} FROM {STATUSES} WHERE name = r.name {pieces.for_update})"

        rows, stamp = "{rows} WHERE {when}", pieces.stamp
        self.next_generation = sql(
            next_generation := f"""
            INSERT INTO {GENERATIONS} AS g (name, kind, generation, removed, stamp)
            SELECT r.name, r.kind, r.seen + :step, r.remove, {stamp} {rows}
            AND (r.seen = 0 OR (SELECT true FROM {GENERATIONS} WHERE name = r.name AND kind = r.kind))
            ON CONFLICT (name, kind) DO UPDATE
            SET generation = g.generation + :step, removed = excluded.removed, stamp = excluded.stamp"""
        )
        #: This has no effect unless the generation is the one that was seen. A removed host's counts as 0.
        self.compare_and_swap = sql(f"""{next_generation}
            WHERE CASE WHEN g.removed THEN 0 ELSE g.generation END = excluded.generation - :step""")
        self.put_host = sql(f"""
            INSERT INTO {HOSTS} (name, document, stamp)
            SELECT r.name, r.document, {pieces.same_stamp} {rows}
            ON CONFLICT (name) DO UPDATE SET document = excluded.document, stamp = excluded.stamp""")
        self.drop_host = sql(f"DELETE FROM {HOSTS} WHERE name {among('r.name')}")
        insert_status = f"INSERT INTO {STATUSES} (name, up, metrics, stats, reported_at, stamp)"
        self.add_status = sql(
            f"{insert_status} SELECT r.name, r.up, r.metrics, r.stats, r.reported_at, {stamp} {rows}"
        )
        parts = ("up", "metrics", "stats", "reported_at")
        self.update_status = sql(f"""
            {insert_status}
            SELECT r.name, {", ".join(f"coalesce(r.{part}, {stored(part)})" for part in parts)}, {stamp}
            {rows} AND {stored("true")} ON CONFLICT (name) DO UPDATE
            SET {", ".join(f"{part} = excluded.{part}" for part in (*parts, "stamp"))}""")
        self.drop_status = sql(f"DELETE FROM {STATUSES} WHERE name {among('r.name')}")
        #: A second claim for an instance breaks a unique constraint, which counts as a conflict.
        self.put_allocation = sql(f"""
            INSERT INTO {ALLOCATIONS}
            (host, instance, destination, document, server_group, project_id, amounts, stamp)
            SELECT r.name, r.instance, r.destination, r.document, r.server_group, r.project_id, r.amounts,
            {pieces.same_stamp} {rows}""")
        self.drop_allocations = sql(f"DELETE FROM {ALLOCATIONS} WHERE host {among('r.name')}")
        allocation = f"""(
            SELECT id FROM {ALLOCATIONS} WHERE instance = r.instance AND destination = r.destination
        )"""
        self.drop_allocation = sql(f"DELETE FROM {ALLOCATIONS} WHERE id {among(allocation)}")
        self.mark_released = sql(f"INSERT INTO {RELEASED} SELECT r.instance {rows} ON CONFLICT DO NOTHING")
        self.spend = sql(f"""
            INSERT INTO {SPENT} (instance, request_id, spent_at)
            SELECT r.instance, r.request_id, {pieces.clock} {rows}
            ON CONFLICT (instance, request_id) DO UPDATE SET spent_at = excluded.spent_at""")
        self.prune_spent = sql(f"""
            DELETE FROM {SPENT} WHERE (instance, request_id) IN (
                SELECT instance, request_id FROM {SPENT}
                WHERE spent_at < {pieces.clock} - {SPENT_FOR.total_seconds():.0f}
                ORDER BY spent_at LIMIT coalesce((SELECT r.most {rows}), 0) {pieces.skip_locked}
            )""")
        self.put_entry = sql(f"""
            INSERT INTO {CATALOGUE} (kind, name, document) SELECT r.kind, r.name, r.document {rows}
            ON CONFLICT (kind, name) DO UPDATE SET document = excluded.document""")
        entry = f"(SELECT id FROM {CATALOGUE} WHERE kind = r.kind AND name = r.name)"
        self.drop_entry = sql(f"DELETE FROM {CATALOGUE} WHERE id {among(entry)}")

    def _fill(self, template: str, parameter: str, when: str) -> str:
        if not self._pieces.takes_json_rows:
            return _COLUMN.sub(r":\1", template.format(rows="", when=when))
        names = dict.fromkeys(_COLUMN.findall(template))
        columns = ", ".join(f"{name} {_TYPES.get(name, 'text')}" for name in names)
        rows = f"FROM json_to_recordset(CAST(CAST(:{parameter} AS text) AS json)) AS r ({columns})"
        return template.format(rows=rows, when=when)

    def _combined(self, statements: tuple[str, ...], checks_ids: bool) -> str:
        """Make one PostgreSQL statement of several writes, whose rows are ``:rows0``, ``:rows1`` and so on.

        The first is `compare_and_swap`. All its generations are locked before anything is written, and if
        one has changed, nothing is. The statement returns a row if it has written.
        """
        is_current = f"""
            SELECT bool_and(coalesce((
                SELECT true FROM {GENERATIONS}
                WHERE name = r.name AND kind = r.kind AND generation = r.seen AND NOT removed FOR UPDATE
            ), false)) {{rows}}"""
        when = "(TABLE won)"
        parts = [f"won AS MATERIALIZED ({self._fill(is_current, 'rows0', '')})"]
        for number, statement in enumerate(statements):
            filled = self._fill(self._templates[statement], f"rows{number}", when)
            parts.append(f"write{number} AS ({filled} RETURNING 1)")
            when = f"(TABLE won) AND (SELECT count(*) >= 0 FROM write{number})"  # this orders the writes
        check = f"{_CHECK_UNSPENT}(CAST(CAST(:unspent AS text) AS json))" if checks_ids else "true"
        return self._compile(f"WITH {', '.join(parts)} SELECT {check} WHERE {when}")
