"""A store in a SQLite file."""

from __future__ import annotations

import math
import os
import random
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import bindparam, column, func, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.engine import URL

from numasched.errors import StoreError, StoreUnavailable, did_you_mean
from numasched.stores._sql.connection import LOCK_TIMEOUT_S, Cursor, Database, Parameters
from numasched.stores._sql.schema import generations
from numasched.stores._sql.statements import Idioms
from numasched.stores._sql.url import MalformedLocation

_LAST_STAMP = f"(SELECT coalesce(max(stamp), 0) FROM {generations.name})"
_SMALLEST_PAGE, _OUR_PAGE = 512, 4096
_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_OUTAGES = _BUSY | {sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


class Sqlite(Database):
    """Writers take turns, so stamps simply count up and a cursor is the last one seen."""

    idioms = Idioms(
        insert=insert,
        stamp=f"{_LAST_STAMP} + 1",
        # A restore through SQLite's backup API raises the schema version.
        position=f"{_LAST_STAMP} || ':' || (SELECT schema_version FROM pragma_schema_version)",
        clock="CAST(strftime('%s', 'now') AS integer)",
        is_new=generations.c.stamp > bindparam("after"),
        names=select(column("value")).select_from(func.json_each(bindparam("names"))),
        among=lambda name, rows: name.in_(rows),
        chains_writes=False,
    )
    tables_sql = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"

    def __init__(self, url: URL) -> None:
        super().__init__(url, SQLiteDialect_pysqlite(dbapi=sqlite3, paramstyle="named"))
        self._timeout_s = _timeout_in(url)
        # Absolute, so that it is the same file after a change of directory.
        self._path = None if url.database in (None, "", ":memory:") else Path(url.database or "").absolute()
        self._mode = "rw"
        self._file: tuple[int, int] | None = None
        self._session = object()
        self._has_written = False
        self._random = random.SystemRandom()  # forked writers must not wait in step

    def _open(self, create: bool) -> None:
        if self._path:
            self._inspect(self._path, create)
        self._mode = "rwc" if create else "rw"
        super()._open(create)
        self._mode = "rw"  # a file that vanishes later is an outage, not a new store

    def _inspect(self, path: Path, create: bool) -> None:
        """Refuse now what would be changed by merely connecting to it."""
        size = _size_of(path)
        if size is None and not create:
            raise StoreError(f"the store {self.label} does not exist; import a fleet to create it")
        if size is None:
            if not os.path.isdir(path.parent):
                raise StoreError(f"the store {self.label} cannot be made: its directory does not exist")
            return
        if not path.is_file() or 0 < size < _SMALLEST_PAGE:
            raise StoreError(f"the store {self.label} cannot be used: file is not a database")
        # A connection that may write would fold another program's unfinished log into its file.
        if _size_of(f"{path.resolve()}-wal") or (size > _OUR_PAGE and _size_of(f"{path.resolve()}-journal")):
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", self._timeout_s, uri=True)) as reader:
                self._revision(lambda sql: reader.execute(sql).fetchall())

    def _connect(self) -> Any:
        target = f"{self._path.as_uri()}?mode={self._mode}" if self._path else ":memory:"
        return sqlite3.connect(target, timeout=0, isolation_level=None, check_same_thread=False, uri=True)

    def _attach(self) -> None:
        file = _identity_of(self._path)  # taken first, so that a replacement just now is noticed later
        super()._attach()
        self._file = file or _identity_of(self._path)
        self._session, self._has_written = object(), False
        self._execute("PRAGMA synchronous = FULL")
        self._execute("PRAGMA fullfsync = ON")  # macOS does not reach the disk without it

    def _is_replaced(self) -> bool:
        return _identity_of(self._path) != self._file

    def _leave_replaced(self) -> None:
        # A log that stayed behind would be read as part of the new file.
        with suppress(sqlite3.Error):
            self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
        self._disconnect()

    def _execute(self, sql: str, parameters: Parameters | None = None) -> None:
        # SQLite's own waiting sleeps longer and longer, so that newcomers starve whoever came first.
        # Short pauses of random length give every writer the same chance at each turn.
        started = time.monotonic()
        while True:
            try:
                super()._execute(sql, parameters)
                break
            except sqlite3.OperationalError as error:
                waited_s = time.monotonic() - started
                if _code_of(error) not in _BUSY or waited_s >= self._timeout_s:
                    raise
            time.sleep(self._random.uniform(0, 0.002 if waited_s < 1 else 0.02))
        if sql == "COMMIT" and self._is_replaced():
            self._leave_replaced()
            raise StoreUnavailable(f"the file of the store {self.label} was replaced during a write")

    def _begin(self, *, exclusive: bool) -> None:
        if not self._has_written:  # a restored backup may be in another mode
            self._rows("PRAGMA journal_mode = WAL")
            self._has_written = True
        self._execute("BEGIN IMMEDIATE")

    def _begin_migration(self) -> None:
        self._begin(exclusive=True)

    def _is_lost_race(self, error: Exception) -> bool:
        return False  # a writer is alone from its BEGIN on

    def _is_outage(self, error: Exception) -> bool:
        return _code_of(error) in _OUTAGES

    def since(self, cursor: Cursor | None) -> Parameters:
        return {"after": cursor.place if cursor else 0}

    def cursor_at(self, position: str) -> Cursor:
        # Only an open file keeps its inode from being used again, so each connection is a new timeline.
        stamp, schema_version = position.split(":")
        return Cursor((self._session, schema_version), int(stamp))

    def now(self) -> datetime:
        self.check_open()
        return datetime.now(UTC)

    def _disconnect(self) -> None:
        # A database in memory lives in its connection. A child gets a copy, as of memory://.
        if self._path or self._closed:
            super()._disconnect()


def _code_of(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _identity_of(path: Path | None) -> tuple[int, int] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return status and (status.st_dev, status.st_ino)


def _size_of(path: Path | str) -> int | None:
    try:
        return Path(path).stat().st_size
    except OSError:
        return None


def _timeout_in(url: URL) -> float:
    if url.host or url.username or url.password:
        raise MalformedLocation(
            "a SQLite URL has three slashes before a relative path, and four before an absolute"
        )
    for option in url.query.keys() - {"timeout"}:
        hint = did_you_mean(option, ["timeout"]) or "the only one is timeout"
        raise MalformedLocation(f"a SQLite store has no option {option}", hint=hint)
    try:
        timeout_s = float(str(url.query.get("timeout", LOCK_TIMEOUT_S)))
    except ValueError:
        timeout_s = math.nan
    if not 0 <= timeout_s <= 86_400:
        raise MalformedLocation("the timeout of a SQLite store must be a number of seconds from 0 to 86400")
    return timeout_s
