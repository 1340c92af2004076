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
from typing import Self

from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.engine import URL

from numasched.errors import StoreError, StoreUnavailable, did_you_mean
from numasched.stores._cancellation import check_cancelled
from numasched.stores._sql.connection import LOCK_TIMEOUT_S, FeedCursor, StoreConnection
from numasched.stores._sql.schema import ALLOCATIONS, GENERATIONS, STATUSES
from numasched.stores._sql.session import Parameters, Rows
from numasched.stores._sql.statements import SEPARATOR, DialectSql
from numasched.stores._sql.url import MalformedLocation

_LAST_STAMP = f"""max(
    (SELECT coalesce(max(stamp), 0) FROM {GENERATIONS}), (SELECT coalesce(max(stamp), 0) FROM {STATUSES})
)"""
_WRITE_AT = f"""
    SELECT * FROM (
        SELECT stamp, name, generation FROM {GENERATIONS}
        UNION ALL SELECT stamp, name, json_array(up, metrics, stats, reported_at) FROM {STATUSES}
    ) WHERE stamp = """
_SMALLEST_PAGE, _DEFAULT_PAGE = 512, 4096
_BUSY = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL}
_OUTAGES = _BUSY | {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}

_FileId = tuple[int, int] | None
#: The database file and its write-ahead log.
_FileIds = tuple[_FileId, _FileId]


class SqliteConnection(StoreConnection):
    """Writers take turns, so stamps simply count up and a cursor is the last one seen."""

    dialect_sql = DialectSql(
        stamp=f"{_LAST_STAMP} + 1",
        same_stamp=_LAST_STAMP,
        position=f"CAST({_LAST_STAMP} AS text)",
        clock="CAST(strftime('%s', 'now') AS integer)",
        is_new="stamp > :after",
        names="SELECT value FROM json_each(:names)",
        is_in="IN ({})",
        joined=f"SELECT group_concat(line, char({ord(SEPARATOR)})) "
        "FROM (SELECT {text} AS line FROM {source} ORDER BY id)",
        for_update="",
        skip_locked="",
        takes_json_rows=False,
        list_tables="SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND name NOT GLOB 'sqlite_*'",
    )

    def __init__(self, url: URL) -> None:
        super().__init__(url, SQLiteDialect_pysqlite(dbapi=sqlite3, paramstyle="named"))
        self._timeout_s = _parse_timeout(url)
        # Absolute, so that it is the same file after a change of directory.
        self._path = None if url.database in (None, "", ":memory:") else Path(url.database or "").absolute()
        # A database in memory lives in its connection, which therefore stays open until the store closes.
        self._memory = None if self._path else _open(":memory:")
        self._real_path = ""
        self._opened_files: _FileIds = (None, None)
        #: The previous session, and the last write in the store when it ended.
        self._previous: tuple[object, Rows] = (None, [])
        self._schema_version = 0
        self._has_written = False
        self._random = random.SystemRandom()  # forked writers must not wait in step

    def sibling(self) -> Self:
        return super().sibling() if self._path else self

    def close(self) -> None:
        super().close()
        if self._memory:
            self._memory.close()

    def _check_file(self, path: Path) -> None:
        """Refuse a file that is no store, before an ordinary connection can change it."""
        size = _size_of(path)
        if size is None and not self._may_create:
            raise StoreError(f"the store {self.label} does not exist; import a fleet to create it")
        if size is None:
            if not os.path.isdir(path.parent):
                raise StoreError(f"the store {self.label} cannot be made: its directory does not exist")
            return
        if not path.is_file() or 0 < size < _SMALLEST_PAGE:
            raise StoreError(f"the store {self.label} cannot be used: file is not a database")
        # A connection that may write would fold another program's unfinished log into its file.
        real_path = path.resolve()
        if _size_of(f"{real_path}-wal") or (size > _DEFAULT_PAGE and _size_of(f"{real_path}-journal")):
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", self._timeout_s, uri=True)) as reader:
                self._revision(lambda sql: reader.execute(sql).fetchall())

    def _connect(self) -> None:
        self._has_written = False
        if not self._path:
            self._cursor = self._memory and self._memory.cursor()
            return
        if not self._real_path:  # a file that vanishes later is an outage, not a wrong name
            self._check_file(self._path)
        self._real_path = os.path.realpath(self._path)
        file_id = _file_id(self._path)  # taken first, so that a replacement just now is noticed later
        self._opened_files = (file_id, None)
        self._cursor = _open(f"{self._path.as_uri()}?mode={'rwc' if self._may_create else 'rw'}").cursor()
        self._execute("PRAGMA synchronous = FULL")  # this reads the schema, and so opens the log
        self._execute("PRAGMA fullfsync = ON")  # macOS does not reach the disk without it
        self._opened_files = (file_id or _file_id(self._path), self._current_files()[1])

    def _current_files(self) -> _FileIds:
        return (_file_id(self._path), _file_id(f"{self._real_path}-wal")) if self._path else (None, None)

    def _is_replaced(self) -> bool:
        file_id, log_id = self._opened_files
        if self._path and log_id:  # the usual case takes one system call, and a commit checks the log too
            return _file_id(self._path) != file_id
        return self._current_files() != self._opened_files

    def _close_connection(self) -> None:
        connection, self._previous = self._cursor.connection, (None, [])
        try:
            self._execute("")  # an unfinished statement would keep its locks even after the close
            connection.rollback()
            if self._has_orphaned_log():
                self._remove_orphaned_log()
            self._previous = (self._session, self._fetch(_WRITE_AT + _LAST_STAMP))
        finally:
            if self._path:
                connection.close()

    def _has_orphaned_log(self) -> bool:
        """Whether the database file was replaced, while its write-ahead log is still in place."""
        (file_id, log_id), (our_file_id, our_log_id) = self._current_files(), self._opened_files
        return file_id != our_file_id and log_id is not None and log_id == our_log_id

    def _remove_orphaned_log(self) -> None:
        """Remove the old file's log, which SQLite would otherwise apply to the new file."""
        self._fetch("PRAGMA wal_checkpoint(FULL)")  # the old file may only have been renamed
        self._execute("BEGIN IMMEDIATE")  # its users take turns, so that none removes the new file's log
        if self._has_orphaned_log():
            for suffix in ("-shm", "-wal"):
                with suppress(OSError):
                    os.unlink(self._real_path + suffix)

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
            check_cancelled()
            time.sleep(self._random.uniform(0, 0.002 if waited_s < 1 else 0.02))
        if sql == "COMMIT" and self._current_files() != self._opened_files:
            raise StoreUnavailable(f"the file of the store {self.label} was replaced during a write")

    def _begin(self, *, exclusive: bool) -> None:
        if not self._has_written:  # a restored backup may be in another mode
            self._fetch("PRAGMA journal_mode = WAL")
            self._has_written = True
        self._execute("BEGIN IMMEDIATE")
        if self._opened_files[1] is None:
            self._opened_files = (self._opened_files[0], self._current_files()[1])

    def _begin_migration(self) -> None:
        self._begin(exclusive=True)

    def _is_conflict(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.IntegrityError) and f"{ALLOCATIONS}.instance" in str(error)

    def _is_outage(self, error: Exception) -> bool:
        if self._path and _code_of(error) == sqlite3.SQLITE_CANTOPEN:  # it may be a lack of permission
            existing = next(filter(os.path.exists, (self._path, *self._path.parents)))
            return os.access(existing, os.R_OK | os.W_OK)
        return _code_of(error) in _OUTAGES

    def feed_parameters(self, cursor: FeedCursor | None) -> Parameters:
        # Generations are random, so a file that still has that last write has lost nothing. The previous
        # session's cursors then stay valid, which spares a scheduler a whole read after a fork.
        (session, last_write), self._previous = self._previous, (None, [])
        if last_write and self._fetch(f"{_WRITE_AT}{last_write[0][0]}") == last_write:
            self._session = session
        # A restore through SQLite's backup API raises the schema version. One that comes between this and the
        # feed is noticed at the next read, as if it had come just after.
        ((self._schema_version,),) = self._fetch("PRAGMA schema_version")
        return {"after": cursor.position if cursor else 0, "follows": True}

    def cursor_at(self, position: str) -> FeedCursor:
        # Only an open file keeps its inode from being used again, so each session is a new timeline.
        return FeedCursor((self._session, self._schema_version), int(position))

    def now(self) -> datetime:
        self.check_open()
        return datetime.now(UTC)


def _open(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True)


def _code_of(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _stat(path: Path | str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno is None:  # such as the TimeoutError of a signal handler
            raise
        return None


def _file_id(path: Path | str) -> _FileId:
    status = _stat(path)
    return status and (status.st_dev, status.st_ino)


def _size_of(path: Path | str) -> int | None:
    status = _stat(path)
    return status and status.st_size


def _parse_timeout(url: URL) -> float:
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
