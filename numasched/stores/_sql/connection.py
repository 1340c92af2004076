"""A connection to a store's database: opening, transactions, reconnecting, forks and errors."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, TypeVar

from sqlalchemy.engine import URL, Dialect
from sqlalchemy.exc import DBAPIError

from numasched.errors import StoreError, StoreUnavailable, printable
from numasched.stores._backend import closed_store
from numasched.stores._fork import fork_safe_lock
from numasched.stores._sql.schema import REVISIONS, VERSION_TABLE
from numasched.stores._sql.statements import Idioms, Statements
from numasched.stores._sql.url import label_of, without_secrets

T = TypeVar("T")
Parameters = Mapping[str, Any]
Row = tuple[Any, ...]

#: How long one writer may keep the others waiting before the store counts as unavailable.
LOCK_TIMEOUT_S = 60.0
# No server restarts faster than this, so a connection that answered so recently needs no test.
_FRESH_S = 0.05


class Step(NamedTuple):
    """A statement to run for each of ``rows``. If ``checked``, a row without effect is a lost race."""

    sql: str
    rows: Sequence[Parameters]
    checked: bool = False


class Cursor(NamedTuple):
    """A ``place`` in the feed. It means nothing on another ``timeline``, as after a restore."""

    timeline: object
    place: Any


class _LostRace(Exception):
    pass


class Database(ABC):
    """One connection, which threads take in turns and which never crosses a fork.

    Statements are compiled by SQLAlchemy once and run on the driver, which halves the cost of a claim.
    """

    idioms: ClassVar[Idioms]
    #: Lists the tables where the store's would be.
    tables_sql: ClassVar[str]

    def __init__(self, url: URL, dialect: Dialect) -> None:
        self.label = label_of(url)
        self.sql = Statements(dialect, self.idioms)
        self.lock = fork_safe_lock(self._before_fork)
        self._url = url
        self._dialect = dialect
        self._driver_error: type[Exception] = dialect.loaded_dbapi.Error
        self._cursor: Any = None
        self._inherited: list[Any] = []
        self._pid = os.getpid()
        self._answered = 0.0
        self._depth = 0
        self._closed = False

    @abstractmethod
    def _connect(self) -> Any:
        """A new connection of the driver's, in autocommit mode."""

    @abstractmethod
    def _begin(self, *, exclusive: bool) -> None:
        """Start a transaction that will write."""

    @abstractmethod
    def _begin_migration(self) -> None:
        """Start a transaction that no other migration runs beside."""

    @abstractmethod
    def _is_lost_race(self, error: Exception) -> bool:
        """Whether the database undid the write because of another."""

    @abstractmethod
    def _is_outage(self, error: Exception) -> bool:
        """Whether the same call may succeed later."""

    @abstractmethod
    def since(self, cursor: Cursor | None) -> Parameters:
        """The parameters with which the feed selects what came after the cursor."""

    @abstractmethod
    def cursor_at(self, position: str) -> Cursor:
        """The cursor for the position that the feed has just reported."""

    @abstractmethod
    def now(self) -> datetime:
        """The database's time."""

    def open(self, *, create: bool) -> None:
        """Connect, and bring the tables up to date. What is not our database is left as it is."""
        try:
            self._guarded(lambda: self._open(create), connect=False)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool) -> None:
        self._attach()
        revision = self._revision(self._rows)
        if revision is None and not create:
            raise StoreError(f"{self.label} holds no store yet; import a fleet into it first")
        if revision != REVISIONS[-1]:
            from numasched.stores._sql.upgrade import borrowed, upgrade

            with borrowed(self._url.drivername, self._cursor.connection) as connection:
                self._begin_migration()
                self._revision(self._rows)  # another process may have come first
                upgrade(connection)
                self._execute("COMMIT")

    def _revision(self, rows: Callable[[str], list[Row]]) -> str | None:
        """The revision of the tables, or None if there are none. Raises if they are not for this release."""
        tables = sorted(name for (name,) in rows(self.tables_sql))
        if not tables:
            return None
        found = rows(f"SELECT version_num FROM {VERSION_TABLE}") if VERSION_TABLE in tables else []
        if len(found) != 1:
            examples = printable(", ".join(tables[:3]))
            raise StoreError(
                f"{self.label} is not a numasched store: it has other tables, such as {examples}"
            )
        revision = str(found[0][0])
        if revision not in REVISIONS:
            raise StoreError(
                f"{self.label} was written by a newer release of numasched (its revision is "
                f"{printable(revision)}, and this release knows up to {REVISIONS[-1]}); upgrade numasched"
            )
        return revision

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._disconnect()

    def check_open(self) -> None:
        if self._closed:
            raise closed_store(self.label)

    def read(self, sql: str, parameters: Callable[[], Parameters] = dict) -> list[Row]:
        """The rows of one statement, and so of one moment. A connection that has died is replaced."""
        return self._guarded(lambda: self._rows(sql, parameters()), repeatable=True)

    def write(self, steps: Sequence[Step], lost: Callable[[], object] = bool) -> bool:
        """Run the steps in one transaction. If it loses a race, write nothing and return False.

        ``lost`` is asked after the last step, and so sees the commits of all whom the steps waited for.
        """
        try:
            with self.transaction():
                self._guarded(lambda: self._run(steps))
                if lost():
                    raise _LostRace
        except _LostRace:
            return False
        return True

    def write_at_once(self, sql: str, parameters: Parameters) -> bool:
        """Like `write` for one checked statement, in one round trip."""
        with self.lock:
            if self._depth:
                return self.write([Step(sql, [parameters], checked=True)])
            if time.monotonic() - self._answered > _FRESH_S:
                self.read("SELECT 1")  # the write cannot be repeated: nobody would know if it had happened
            try:
                self._guarded(lambda: self._run([Step(sql, [parameters], checked=True)]))
            except _LostRace:
                return False
            return True

    @contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[None]:
        with self.lock:
            nested = self._depth > 0
            try:
                if nested:
                    self._guarded(lambda: self._execute("SAVEPOINT nested"))
                else:
                    self._guarded(lambda: self._begin(exclusive=exclusive), repeatable=True)
                self._depth += 1
                try:
                    yield
                    self._guarded(lambda: self._execute("RELEASE nested" if nested else "COMMIT"))
                finally:
                    self._depth -= 1
            except BaseException:
                self._roll_back("ROLLBACK TO nested" if nested else "ROLLBACK")
                raise

    def _roll_back(self, sql: str) -> None:
        if self._cursor is not None:
            try:
                self._cursor.execute(sql)
            except self._driver_error:
                self._disconnect()

    def _run(self, steps: Sequence[Step]) -> None:
        try:
            for sql, rows, checked in steps:
                if len(rows) == 1:
                    self._execute(sql, rows[0])
                else:
                    self._cursor.executemany(sql, rows)
                if checked and self._cursor.rowcount != len(rows):
                    raise _LostRace
        except self._driver_error as error:
            if self._is_lost_race(error):
                raise _LostRace from None
            raise

    def _execute(self, sql: str, parameters: Parameters | None = None) -> None:
        self._cursor.execute(sql, parameters or ())

    def _rows(self, sql: str, parameters: Parameters | None = None) -> list[Row]:
        self._execute(sql, parameters)
        rows: list[Row] = self._cursor.fetchall()
        return rows

    def _guarded(self, action: Callable[[], T], *, repeatable: bool = False, connect: bool = True) -> T:
        """Run the action on a live connection, with the driver's errors turned into ours."""
        with self.lock:
            self.check_open()
            if self._pid != os.getpid():
                self._disconnect()
            if self._cursor is not None and not self._depth and self._is_replaced():
                self._leave_replaced()
            was_connected = self._cursor is not None
            try:
                if connect and not was_connected:
                    self._reconnect()
                result = action()
                self._answered = time.monotonic()
                return result
            except (self._driver_error, DBAPIError) as error:
                cause = error.orig if isinstance(error, DBAPIError) else error
                assert isinstance(cause, Exception)
                failure = self._failure(cause)
                was_cut = was_connected and self._was_cut()
            except _LostRace:
                raise
            except BaseException:
                self._disconnect()  # an interrupt may have left a statement or a transaction half done
                raise
            self._disconnect()
            if repeatable and was_cut and not self._depth:
                return self._guarded(action)
            # Raised out here, so that it has no context: the driver's error knows the password.
            raise failure

    def _is_replaced(self) -> bool:
        """Whether the connection leads to something that is no longer the store."""
        return False

    def _leave_replaced(self) -> None:
        self._disconnect()

    def _was_cut(self) -> bool:
        return bool(getattr(self._cursor and self._cursor.connection, "closed", False))

    def _failure(self, error: Exception) -> StoreError:
        cause = without_secrets(str(error), self._url)
        if self._is_outage(error):
            return StoreUnavailable(f"the store {self.label} is unavailable: {cause}")
        return StoreError(f"the store {self.label} cannot be used: {cause}")

    def _attach(self) -> None:
        self._cursor = self._connect().cursor()

    def _reconnect(self) -> None:
        if self._depth:
            raise StoreUnavailable(f"the connection to the store {self.label} was lost during a write")
        self._attach()
        if self._revision(self._rows) != REVISIONS[-1]:
            raise StoreError(f"{self.label} no longer holds the store that was opened")

    def _disconnect(self) -> None:
        cursor, self._cursor = self._cursor, None
        self._answered = 0.0
        if self._pid != os.getpid():
            # Also reached after a fork made from C, which runs no handlers. That connection is the parent's.
            self._inherited.append(cursor)
            self._pid = os.getpid()
        elif cursor is not None:
            with suppress(self._driver_error):
                cursor.connection.close()

    def _before_fork(self) -> None:
        # A child's copy of a socket would keep a killed parent's transaction open, and its copy of
        # SQLite's bookkeeping would make it believe that it holds the parent's file locks.
        self._disconnect()
