"""Every statement that a SQL store runs, compiled once for its database."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    ClauseElement,
    ColumnElement,
    Table,
    Text,
    bindparam,
    delete,
    false,
    literal_column,
    null,
    select,
    tuple_,
    union,
    union_all,
    update,
)
from sqlalchemy.engine import Dialect

from numasched.stores._backend import SPENT_FOR
from numasched.stores._sql.schema import (
    GROUP,
    HOST,
    allocations,
    catalogue,
    generations,
    hosts,
    released,
    spent,
)

# The first column of a statement that reads several tables says which kind of row this is.
POSITION, INVENTORY, ALLOCATION, ENTRY = "position", "inventory", "allocation", "entry"

#: Any statement. The type parameters of SQLAlchemy's differ between 2.0 and 2.1.
Query = Any

# A write prunes up to this many old ids for each that it spends, so a backlog shrinks.
_MAX_PRUNED = 16

_step = bindparam("step", type_=BigInteger)
_request_id = bindparam("request_id", type_=Text)
_name = bindparam("name", type_=Text)
_kind = bindparam("kind", type_=Text)
_instance = bindparam("instance", type_=Text)
_destination = bindparam("destination", type_=Boolean)
_document = bindparam("document", type_=Text)
_server_group = bindparam("server_group", type_=Text)


class DialectSql(NamedTuple):
    """The pieces of SQL that differ between SQLite and PostgreSQL."""

    insert: Callable[[Table], Any]
    #: The stamp of the commit being made.
    stamp: str
    #: The feed position that the statement sees, as text.
    position: str
    #: The database's time, in whole seconds since 1970.
    clock: str
    #: Whether a row's stamp comes after the cursor.
    is_new: ColumnElement[bool]
    #: The names in the JSON array ``:names``, as rows.
    names: Query
    #: Whether the column is among the rows of a subquery, in a way that uses its index.
    is_in: Callable[[ColumnElement[str], Any], ColumnElement[bool]]
    #: Whether one statement can write to two tables.
    has_writable_cte: bool
    #: Lists the tables of the schema that the store uses.
    list_tables: str


class Statements:
    def __init__(self, dialect: Dialect, dialect_sql: DialectSql) -> None:
        def sql(statement: ClauseElement) -> str:
            return str(statement.compile(dialect=dialect))

        self.feed = sql(union_all(*_feed(dialect_sql)))
        self.feed_with_contents = sql(_feed_with_contents(dialect_sql))
        self.host = sql(_one_host())
        self.host_names = sql(select(hosts.c.name).order_by(hosts.c.id))
        self.holdings = sql(_holdings())
        self.members = sql(_members())
        self.catalogue = sql(select(catalogue.c.kind, catalogue.c.document).order_by(catalogue.c.id))
        self.released = sql(select(released).where(dialect_sql.is_in(released.c.instance, dialect_sql.names)))
        self.spent = sql(
            select(spent.c.instance, spent.c.request_id).where(
                dialect_sql.is_in(spent.c.instance, dialect_sql.names)
            )
        )

        self.compare_and_swap = sql(_compare_and_swap(dialect_sql))
        self.first_generation = sql(_upsert_generation(dialect_sql, generations.c.removed))
        self.next_generation = sql(_upsert_generation(dialect_sql, None))
        self.put_host = sql(_put_host(dialect_sql))
        self.drop_host = sql(delete(hosts).where(hosts.c.name == _name))
        self.put_allocation = sql(_put_allocation(dialect_sql))
        self.drop_allocations = sql(_drop_allocations())
        self.drop_allocation = sql(
            _drop_allocations().where(
                allocations.c.instance == _instance, allocations.c.destination == _destination
            )
        )
        self.mark_released = sql(
            dialect_sql.insert(released).values(instance=_instance).on_conflict_do_nothing()
        )
        self.spend = sql(_spend(dialect_sql))
        self.prune_spent = sql(_prune_spent(dialect_sql))
        self.put_entry = sql(_put_entry(dialect_sql))
        self.drop_entry = sql(delete(catalogue).where(catalogue.c.kind == _kind, catalogue.c.name == _name))
        #: A whole claim on one host as one statement, or None if the database cannot do that.
        self.claim = sql(_claim(dialect_sql)) if dialect_sql.has_writable_cte else None


def _literal(text: str) -> ColumnElement[str]:
    return literal_column(f"'{text}'", Text)


def _rows(kind: str, *columns: Any) -> Query:
    """Select rows in the shape of `FeedRow`. One shape lets a read be one consistent statement."""
    return select(_literal(kind), *columns, *[null()] * (6 - len(columns)))


def _generation_rows() -> Query:
    columns = generations.c
    return select(
        columns.kind, columns.name, columns.generation, columns.removed, literal_column("0"), null(), null()
    )


def _feed(dialect_sql: DialectSql) -> tuple[Query, ...]:
    position = _rows(POSITION, null(), null(), null(), null(), literal_column(dialect_sql.position))
    return _generation_rows().where(dialect_sql.is_new), position


def _contents(wanted: Callable[[ColumnElement[str]], ColumnElement[bool]]) -> tuple[Query, ...]:
    of, on = hosts.c, allocations.c
    return (
        _rows(INVENTORY, of.name, of.generation, false(), of.id, of.document).where(wanted(of.name)),
        _rows(ALLOCATION, on.host, on.generation, on.destination, on.id, on.document, on.instance).where(
            wanted(on.host)
        ),
    )


def _feed_with_contents(dialect_sql: DialectSql) -> Query:
    """The feed, with the documents of everything that changed and of the hosts in ``:names``."""
    changed = select(generations.c.name).where(dialect_sql.is_new, generations.c.kind != _literal(GROUP))
    wanted = select(union(dialect_sql.names, changed).cte("wanted"))
    entry = catalogue.c
    entries = _rows(ENTRY, entry.kind, null(), null(), entry.id, entry.document)
    return union_all(
        *_contents(lambda name: dialect_sql.is_in(name, wanted)),
        entries.where(dialect_sql.is_in(entry.kind, wanted)),
        *_feed(dialect_sql),
    )


def _one_host() -> Query:
    generation_row = _generation_rows().where(
        generations.c.name == _name, generations.c.kind == _literal(HOST)
    )
    return union_all(*_contents(lambda name: name == _name), generation_row)


def _holdings() -> Query:
    on = allocations.c
    return select(on.host, on.document).where(on.instance == _instance).order_by(on.destination)


def _members() -> Query:
    """A row for each allocation of a server group, and one without a host for its generation."""
    on, generation_row = allocations.c, generations.c
    return union_all(
        select(on.host, on.instance, null()).where(on.server_group == _name),
        select(null(), null(), generation_row.generation).where(
            generation_row.name == _name, generation_row.kind == _literal(GROUP)
        ),
    )


def _compare_and_swap(dialect_sql: DialectSql) -> Query:
    columns = generations.c
    return (
        update(generations)
        .where(columns.name == bindparam("key", type_=Text), columns.kind == bindparam("of", type_=Text))
        .where(columns.generation == bindparam("seen", type_=BigInteger), ~columns.removed)
        .values(
            generation=columns.generation + _step,
            removed=bindparam("remove", type_=Boolean),
            stamp=literal_column(dialect_sql.stamp),
        )
    )


def _upsert_generation(dialect_sql: DialectSql, condition: ColumnElement[bool] | None) -> Query:
    """Give a name its first generation, or its next if it has a row that meets the condition."""
    state = {"removed": bindparam("remove", type_=Boolean), "stamp": literal_column(dialect_sql.stamp)}
    return (
        dialect_sql.insert(generations)
        .values(
            name=bindparam("key", type_=Text), kind=bindparam("of", type_=Text), generation=_step, **state
        )
        .on_conflict_do_update(
            index_elements=["name", "kind"],
            set_={"generation": generations.c.generation + _step, **state},
            where=condition,
        )
    )


def _host_generation() -> ColumnElement[int]:
    columns = generations.c
    return (
        select(columns.generation)
        .where(columns.name == _name, columns.kind == _literal(HOST))
        .scalar_subquery()
    )


def _put_host(dialect_sql: DialectSql) -> Query:
    insert = (
        dialect_sql.insert(hosts)
        .inline()
        .values(name=_name, generation=_host_generation(), document=_document)
    )
    updated = {"generation": insert.excluded.generation, "document": insert.excluded.document}
    return insert.on_conflict_do_update(index_elements=["name"], set_=updated)


def _put_allocation(dialect_sql: DialectSql) -> Query:
    values = {
        "instance": _instance,
        "destination": _destination,
        "document": _document,
        "server_group": _server_group,
    }
    insert = (
        dialect_sql.insert(allocations).inline().values(host=_name, generation=_host_generation(), **values)
    )
    return insert.on_conflict_do_nothing(index_elements=["instance", "destination"])


def _drop_allocations() -> Query:
    return delete(allocations).where(allocations.c.host == _name)


def _spend(dialect_sql: DialectSql) -> Query:
    now: dict[str, Any] = {"spent_at": literal_column(dialect_sql.clock)}
    insert = dialect_sql.insert(spent).values(instance=_instance, request_id=_request_id, **now)
    return insert.on_conflict_do_update(index_elements=["instance", "request_id"], set_=now)


def _prune_spent(dialect_sql: DialectSql) -> Query:
    """Drop a few of the oldest ids. Those that another writer is dropping are skipped, not waited for."""
    old = spent.alias("old")
    expired = (
        select(old.c.instance, old.c.request_id)
        .where(old.c.spent_at < literal_column(f"{dialect_sql.clock} - {SPENT_FOR.total_seconds():.0f}"))
        .order_by(old.c.spent_at)
        .suffix_with(f"LIMIT {_MAX_PRUNED}")  # limit() would add a parameter for SQLite's OFFSET
        .suffix_with("FOR UPDATE SKIP LOCKED", dialect="postgresql")
    )
    return delete(spent).where(tuple_(spent.c.instance, spent.c.request_id).in_(expired))


def _put_entry(dialect_sql: DialectSql) -> Query:
    insert = dialect_sql.insert(catalogue).inline().values(kind=_kind, name=_name, document=_document)
    return insert.on_conflict_do_update(index_elements=["kind", "name"], set_={"document": _document})


def _claim(dialect_sql: DialectSql) -> Query:
    """A stale generation inserts no row; a second claim for the instance breaks the unique constraint."""
    swapped = (
        _compare_and_swap(dialect_sql).returning(generations.c.name, generations.c.generation).cte("swapped")
    )
    row = select(swapped.c.name, swapped.c.generation, _instance, _destination, _document, _server_group)
    columns = ["host", "generation", "instance", "destination", "document", "server_group"]
    return dialect_sql.insert(allocations).from_select(columns, row)
