"""Opens a read-only snapshot of one database."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from numasched.errors import InvalidConfig, InvalidFleet, MissingExtra, StoreUnavailable
from numasched.stores._sql._internal import label_of, read_location, without_secrets

Location = str | os.PathLike[str]
Row = Any  # SQLAlchemy's, with an attribute for each column

_BACKENDS = {
    "sqlite": "sqlite",
    "postgres": "postgresql",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mysql": "pymysql"}
# The server itself refuses any write, and all tables are read as of one moment.
_BEGIN = {
    "sqlite": ["BEGIN"],
    "postgresql": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
    "mysql": [
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT",
    ],
}
_CONNECT_SECONDS = "10"
_ROWS_PER_FETCH = 2000
_EXAMPLES = "write mysql://user:password@host/nova, postgresql://user:password@host/nova or sqlite:///nova.db"


def url_of(location: Location, what: str) -> sa.URL:
    """The URL with our driver in place of Nova's. Errors do not quote it, since it may hold a password."""
    url = read_location(os.fsdecode(location).strip())
    if isinstance(url, str):
        raise InvalidConfig(url, key=what, hint=_EXAMPLES)
    scheme = url.get_backend_name().lower()
    if scheme not in _BACKENDS:
        raise InvalidConfig(f"{scheme[:40]}:// cannot be read", key=what, hint=_EXAMPLES)
    backend = _BACKENDS[scheme]
    # A plugin, such as DevStack's query counter, would run the cloud's own code, which may write.
    return url.set(drivername=f"{backend}+{_DRIVERS[backend]}").difference_update_query(["plugin"])


class NovaDatabase:
    def __init__(self, connection: sa.Connection, label: str, what: str) -> None:
        self.label = label
        self._connection = connection
        self._what = what
        self._inspector = sa.inspect(connection)
        self.tables = set(self._inspector.get_table_names())

    def rows(self, table: str, columns: str, *conditions: sa.ColumnElement[bool]) -> Iterator[Row]:
        """The rows that are not soft-deleted, oldest first. Read them all before the next query.

        A column written ``name?`` is None in releases that lack it.
        """
        if table not in self.tables:
            raise self._missing(f"table {table}")
        present = {column["name"] for column in self._inspector.get_columns(table)}
        selected: list[sa.ColumnElement[Any]] = []
        for column in columns.split():
            name = column.removesuffix("?")
            if name not in present and name == column:
                raise self._missing(f"column {table}.{name}")
            selected.append(sa.column(name) if name in present else sa.null().label(name))
        query = sa.select(*selected).select_from(sa.table(table)).where(*conditions)
        if "deleted" in present:
            query = query.where(sa.column("deleted") == 0)
        if "id" in present:
            query = query.order_by(sa.column("id"))
        with self._connection.execute(query.execution_options(yield_per=_ROWS_PER_FETCH)) as result:
            yield from result

    def _missing(self, part: str) -> InvalidFleet:
        return InvalidFleet(f"is not {self._what}: it has no {part}", file=self.label)


@contextmanager
def snapshot(url: sa.URL, what: str) -> Iterator[NovaDatabase]:
    label, backend = label_of(url), url.get_backend_name()
    if backend != "sqlite" and find_spec(_DRIVERS[backend]) is None:
        raise MissingExtra(backend, f"reading {label}")
    if backend == "sqlite" and not os.path.isfile(url.database or ""):
        raise InvalidFleet("there is no such file", file=label)
    with _translated(url, what, (SQLAlchemyError, OSError, TypeError, ValueError)):
        engine = sa.create_engine(_read_only(url), poolclass=sa.NullPool)
        connection = engine.connect()  # a driver may raise any error for an unknown option
    with _translated(url, what, (SQLAlchemyError,)), connection:
        for statement in _BEGIN[backend]:
            connection.exec_driver_sql(statement)
        yield NovaDatabase(connection, label, what)


def _read_only(url: sa.URL) -> sa.URL:
    if url.get_backend_name() == "sqlite":
        path = quote(os.fsencode(os.path.abspath(url.database or "")))
        return url.set(database=f"file:{path}", query={"mode": "ro", "uri": "true"})
    return url.set(query={"connect_timeout": _CONNECT_SECONDS, **url.query})


@contextmanager
def _translated(url: sa.URL, what: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = without_secrets(str(getattr(error, "orig", None) or error), url)
        if url.get_backend_name() == "sqlite":
            raise InvalidFleet(f"cannot be read as {what}: {cause}", file=label_of(url)) from None
        raise StoreUnavailable(f"{label_of(url)}: cannot be read as {what}: {cause}") from None
