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

# What a row is, in the first column of those statements that return several sorts.
POSITION, INVENTORY, ALLOCATION, ENTRY = "position", "inventory", "allocation", "entry"

#: Any statement. The type parameters of SQLAlchemy's differ between 2.0 and 2.1.
Query = Any

# A write prunes up to this many old ids for each that it spends, so a backlog shrinks.
_PRUNED_AT_ONCE = 16

_step = bindparam("step", type_=BigInteger)
_request_id = bindparam("request_id", type_=Text)
_name = bindparam("name", type_=Text)
_kind = bindparam("kind", type_=Text)
_instance = bindparam("instance", type_=Text)
_destination = bindparam("destination", type_=Boolean)
_document = bindparam("document", type_=Text)
_server_group = bindparam("server_group", type_=Text)


class Idioms(NamedTuple):
    """What SQLite and PostgreSQL say differently."""

    insert: Callable[[Table], Any]
    #: The stamp of the commit being made.
    stamp: str
    #: Text for the moment that the statement sees.
    position: str
    #: The database's time, in whole seconds since 1970.
    clock: str
    #: Whether a row's stamp comes after the cursor.
    is_new: ColumnElement[bool]
    #: The names in the JSON array ``:names``, as rows.
    names: Query
    #: Whether the column is among the rows of a subquery, in a way that uses its index.
    among: Callable[[ColumnElement[str], Any], ColumnElement[bool]]
    #: Whether one statement can write to two tables.
    chains_writes: bool


class Statements:
    def __init__(self, dialect: Dialect, idioms: Idioms) -> None:
        def sql(statement: ClauseElement) -> str:
            return str(statement.compile(dialect=dialect))

        self.feed = sql(union_all(*_feed(idioms)))
        self.feed_with_contents = sql(_feed_with_contents(idioms))
        self.host = sql(_one_host())
        self.host_names = sql(select(hosts.c.name).order_by(hosts.c.id))
        self.holdings = sql(_holdings())
        self.members = sql(_members())
        self.catalogue = sql(select(catalogue.c.kind, catalogue.c.document).order_by(catalogue.c.id))
        self.released = sql(select(released).where(idioms.among(released.c.instance, idioms.names)))
        self.spent = sql(
            select(spent.c.instance, spent.c.request_id).where(idioms.among(spent.c.instance, idioms.names))
        )

        self.swap = sql(_swap(idioms))
        self.start = sql(_start(idioms, generations.c.removed))
        self.touch = sql(_start(idioms, None))
        self.put_host = sql(_put_host(idioms))
        self.drop_host = sql(delete(hosts).where(hosts.c.name == _name))
        self.put_allocation = sql(_put_allocation(idioms))
        self.drop_allocations = sql(_drop_allocations())
        self.drop_allocation = sql(
            _drop_allocations().where(
                allocations.c.instance == _instance, allocations.c.destination == _destination
            )
        )
        self.note_release = sql(idioms.insert(released).values(instance=_instance).on_conflict_do_nothing())
        self.spend = sql(_spend(idioms))
        self.prune_spent = sql(_prune_spent(idioms))
        self.put_entry = sql(_put_entry(idioms))
        self.drop_entry = sql(delete(catalogue).where(catalogue.c.kind == _kind, catalogue.c.name == _name))
        #: A whole claim on one host, where that can be one statement.
        self.claim = sql(_claim(idioms)) if idioms.chains_writes else None


def _word(text: str) -> ColumnElement[str]:
    return literal_column(f"'{text}'", Text)


def _rows(sort: str, *columns: Any) -> Query:
    """Rows in the shape of `_rows.Row`. With one shape a read is one statement, which sees one moment."""
    return select(_word(sort), *columns, *[null()] * (6 - len(columns)))


def _heads() -> Query:
    columns = generations.c
    return select(
        columns.kind, columns.name, columns.generation, columns.removed, literal_column("0"), null(), null()
    )


def _feed(idioms: Idioms) -> tuple[Query, ...]:
    position = _rows(POSITION, null(), null(), null(), null(), literal_column(idioms.position))
    return _heads().where(idioms.is_new), position


def _contents(wanted: Callable[[ColumnElement[str]], ColumnElement[bool]]) -> tuple[Query, ...]:
    of, on = hosts.c, allocations.c
    return (
        _rows(INVENTORY, of.name, of.generation, false(), of.id, of.document).where(wanted(of.name)),
        _rows(ALLOCATION, on.host, on.generation, on.destination, on.id, on.document, on.instance).where(
            wanted(on.host)
        ),
    )


def _feed_with_contents(idioms: Idioms) -> Query:
    """The feed, with the documents of all that it names and of ``:names``."""
    changed = select(generations.c.name).where(idioms.is_new, generations.c.kind != _word(GROUP))
    wanted = select(union(idioms.names, changed).cte("wanted"))
    entry = catalogue.c
    entries = _rows(ENTRY, entry.kind, null(), null(), entry.id, entry.document)
    return union_all(
        *_contents(lambda name: idioms.among(name, wanted)),
        entries.where(idioms.among(entry.kind, wanted)),
        *_feed(idioms),
    )


def _one_host() -> Query:
    head = _heads().where(generations.c.name == _name, generations.c.kind == _word(HOST))
    return union_all(*_contents(lambda name: name == _name), head)


def _holdings() -> Query:
    on = allocations.c
    return select(on.host, on.document).where(on.instance == _instance).order_by(on.destination)


def _members() -> Query:
    """A row for each allocation of a server group, and one without a host for its generation."""
    on, head = allocations.c, generations.c
    return union_all(
        select(on.host, on.instance, null()).where(on.server_group == _name),
        select(null(), null(), head.generation).where(head.name == _name, head.kind == _word(GROUP)),
    )


def _swap(idioms: Idioms) -> Query:
    columns = generations.c
    return (
        update(generations)
        .where(columns.name == bindparam("key", type_=Text), columns.kind == bindparam("of", type_=Text))
        .where(columns.generation == bindparam("seen", type_=BigInteger), ~columns.removed)
        .values(
            generation=columns.generation + _step,
            removed=bindparam("remove", type_=Boolean),
            stamp=literal_column(idioms.stamp),
        )
    )


def _start(idioms: Idioms, may_go_on: ColumnElement[bool] | None) -> Query:
    """Give a name its first generation or, where it ``may_go_on``, its next."""
    state = {"removed": bindparam("remove", type_=Boolean), "stamp": literal_column(idioms.stamp)}
    return (
        idioms.insert(generations)
        .values(
            name=bindparam("key", type_=Text), kind=bindparam("of", type_=Text), generation=_step, **state
        )
        .on_conflict_do_update(
            index_elements=["name", "kind"],
            set_={"generation": generations.c.generation + _step, **state},
            where=may_go_on,
        )
    )


def _host_generation() -> ColumnElement[int]:
    columns = generations.c
    return (
        select(columns.generation).where(columns.name == _name, columns.kind == _word(HOST)).scalar_subquery()
    )


def _put_host(idioms: Idioms) -> Query:
    insert = (
        idioms.insert(hosts).inline().values(name=_name, generation=_host_generation(), document=_document)
    )
    news = {"generation": insert.excluded.generation, "document": insert.excluded.document}
    return insert.on_conflict_do_update(index_elements=["name"], set_=news)


def _put_allocation(idioms: Idioms) -> Query:
    values = {
        "instance": _instance,
        "destination": _destination,
        "document": _document,
        "server_group": _server_group,
    }
    insert = idioms.insert(allocations).inline().values(host=_name, generation=_host_generation(), **values)
    return insert.on_conflict_do_nothing(index_elements=["instance", "destination"])


def _drop_allocations() -> Query:
    return delete(allocations).where(allocations.c.host == _name)


def _spend(idioms: Idioms) -> Query:
    now: dict[str, Any] = {"spent_at": literal_column(idioms.clock)}
    insert = idioms.insert(spent).values(instance=_instance, request_id=_request_id, **now)
    return insert.on_conflict_do_update(index_elements=["instance", "request_id"], set_=now)


def _prune_spent(idioms: Idioms) -> Query:
    """Drop a few of the oldest ids. Those that another writer is dropping are skipped, not waited for."""
    old = spent.alias("old")
    expired = (
        select(old.c.instance, old.c.request_id)
        .where(old.c.spent_at < literal_column(f"{idioms.clock} - {SPENT_FOR.total_seconds():.0f}"))
        .order_by(old.c.spent_at)
        .suffix_with(f"LIMIT {_PRUNED_AT_ONCE}")  # limit() would add a parameter for SQLite's OFFSET
        .suffix_with("FOR UPDATE SKIP LOCKED", dialect="postgresql")
    )
    return delete(spent).where(tuple_(spent.c.instance, spent.c.request_id).in_(expired))


def _put_entry(idioms: Idioms) -> Query:
    insert = idioms.insert(catalogue).inline().values(kind=_kind, name=_name, document=_document)
    return insert.on_conflict_do_update(index_elements=["kind", "name"], set_={"document": _document})


def _claim(idioms: Idioms) -> Query:
    """A stale generation inserts no row; a second claim for the instance breaks the unique constraint."""
    swapped = _swap(idioms).returning(generations.c.name, generations.c.generation).cte("swapped")
    row = select(swapped.c.name, swapped.c.generation, _instance, _destination, _document, _server_group)
    columns = ["host", "generation", "instance", "destination", "document", "server_group"]
    return idioms.insert(allocations).from_select(columns, row)
