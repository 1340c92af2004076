"""A connection to a store's database: opening, transactions, reconnecting, forks and errors."""

from __future__ import annotations

import copy
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from sqlalchemy.engine import URL, Dialect
from sqlalchemy.exc import DBAPIError

from numasched.errors import StoreError, StoreUnavailable, printable
from numasched.model._internal import EMPTY
from numasched.stores._backend import Conflict, closed_store
from numasched.stores._cancellation import CANCELLATIONS, check_cancelled, interruptible
from numasched.stores._fork import fork_safe_lock
from numasched.stores._recording import RecordFailed
from numasched.stores._sql.documents import to_json
from numasched.stores._sql.schema import REVISIONS, VERSION_TABLE
from numasched.stores._sql.statements import DialectSql, Statements
from numasched.stores._sql.url import label_of, without_secrets

T = TypeVar("T")
Parameters = Mapping[str, Any]
Rows = list[tuple[Any, ...]]

#: How long a writer waits for a lock before the store counts as unavailable.
LOCK_TIMEOUT_S = 60.0
# No server restarts faster than this, so a connection that answered so recently needs no ping.
_PING_AFTER_S = 0.05
_MAX_JSON_ROWS = 1000
_SPOILED = "an in_transaction function must not commit, roll back, or go on after a failed statement"


class BulkStatement(NamedTuple):
    """A statement to run for each of ``rows``. If ``checked``, a row without effect is a conflict."""

    sql: str
    rows: Sequence[Parameters]
    parameters: Parameters = EMPTY
    checked: bool = False


class FeedCursor(NamedTuple):
    """A position in the change feed. It is valid only on its ``timeline``, which a restore changes."""

    timeline: object
    position: Any


class StoreConnection(ABC):
    """One connection, which threads use in turn and which never crosses a fork.

    Any error or interrupt during a statement drops the connection, since that ends its transaction and
    frees its locks whatever state the driver is in. The next call reconnects.

    Statements run directly on the driver. Going through SQLAlchemy would double the cost of a claim.
    """

    dialect_sql: ClassVar[DialectSql]
    #: Whether writers of different rows go on side by side.
    has_row_locks: ClassVar[bool] = False

    def __init__(self, url: URL, dialect: Dialect) -> None:
        self.label = label_of(url)
        self.sql = Statements(dialect, self.dialect_sql)
        self._url = url
        self._dialect = dialect
        self._driver_error: type[Exception] = dialect.loaded_dbapi.Error
        self._may_create = self._may_share = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._cursor: Any = None
        self._session = object()
        self._parent_cursors: list[Any] = []
        self._pid = os.getpid()
        self._answered_at = 0.0
        self._in_transaction = self._closed = self._was_cancelled = False
        self._thread = 0
        # A child's copy of a socket would keep a killed parent's transaction open, and its copy of
        # SQLite's bookkeeping would make it believe that it holds the parent's file locks.
        # This comes last, because another thread may fork at once.
        self.lock = fork_safe_lock(before_fork=self._disconnect)

    def sibling(self) -> Self:
        """Return another connection to the same store, which connects when it is first used."""
        other = copy.copy(self)
        other._start_afresh()
        return other

    @abstractmethod
    def _connect(self) -> None:
        """Set ``_cursor`` to a cursor on a new connection in autocommit mode."""

    @abstractmethod
    def _begin(self, *, exclusive: bool) -> None:
        """Start a transaction that will write."""

    @abstractmethod
    def _begin_migration(self) -> None:
        """Start a transaction that excludes other migrations."""

    @abstractmethod
    def _is_outage(self, error: Exception) -> bool:
        """Whether the same call may succeed later."""

    @abstractmethod
    def feed_parameters(self, cursor: FeedCursor | None) -> Parameters:
        """The parameters with which the feed selects what came after the cursor."""

    @abstractmethod
    def cursor_at(self, position: str) -> FeedCursor:
        """The cursor for the position that the feed has just reported."""

    @abstractmethod
    def now(self) -> datetime:
        """The database's time."""

    def _is_conflict(self, error: Exception) -> bool:
        """Whether the statement failed because of another writer, so that a new attempt can succeed."""
        return False

    def take_turn(self, name: str) -> None:  # noqa: B027
        """Wait for other transactions that have given this name, unless all writers take turns anyway."""

    def _interrupter(self) -> Callable[[], None] | None:
        """Return what ends a running statement from another thread, if its waits cannot check for that."""
        return None

    def _interruptibly(self, action: Callable[[], T]) -> T:
        cancellations = CANCELLATIONS.get()
        if not cancellations or not (interrupt := self._interrupter()):
            return action()
        try:
            return interruptible(action, interrupt)
        finally:
            # An interrupt may still be on its way, and must not hit another call's statement.
            self._was_cancelled |= any(cancellation.cancelled for cancellation in cancellations)

    def _is_replaced(self) -> bool:
        """Whether the connection leads to something that is no longer the store."""
        return False

    def open(self, *, create: bool, shared: bool = False) -> None:
        """Connect, and migrate the tables if they are old. A foreign database is left untouched."""
        self._may_create, self._may_share = create, shared
        try:
            self._call(lambda: None, repeatable=True)
        except BaseException:
            self.close()
            raise
        self._may_create = self._may_share = False

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._disconnect()

    def check_open(self) -> None:
        if self._closed:
            raise closed_store(self.label)

    def read(self, sql: str, parameters: Callable[[], Parameters] = dict) -> Rows:
        """The rows of one statement, which sees one consistent state."""
        return self._call(lambda: self._fetch(sql, parameters()), repeatable=True)

    def write(
        self,
        statements: Sequence[BulkStatement],
        is_refused: Callable[[], object] = bool,
        record: Callable[[Any], None] | None = None,
    ) -> bool:
        """Run the statements in one transaction. After a conflict, write nothing and return False.

        ``is_refused`` comes after them, so it sees the commit of every writer that the statements waited for.
        Last, ``record`` is called with a cursor.
        """

        def run() -> None:
            self._call(lambda: self._run(lambda: self._execute_all(statements)))
            if is_refused():
                raise Conflict
            if record:
                self._record(record)

        with suppress(Conflict):
            self.transaction(run)
            return True
        return False

    def _record(self, record: Callable[[Any], None]) -> None:
        self._call(self._begin_record)
        cursor = self._cursor.connection.cursor()
        try:
            self._interruptibly(lambda: record(cursor))
        except RecordFailed as failure:
            error = failure.error
            if isinstance(error, Conflict) or self._is_deadlock(error):
                raise Conflict from None
            if isinstance(error, self._driver_error) and self._is_disconnected():
                raise self._translate(error) from None
            raise
        finally:
            with suppress(self._driver_error):
                cursor.close()
        if self._cursor is None:  # a look-up failed, and the function went on
            raise self._lost()
        # PostgreSQL answers the COMMIT of a failed transaction by rolling back, and without an error.
        try:
            self._execute("RELEASE record")
            return
        except self._driver_error as error:
            failed = self._translate(error) if self._is_outage(error) else StoreError(_SPOILED)
        raise failed

    def _begin_record(self) -> None:
        self._execute("SAVEPOINT record")

    def _is_deadlock(self, error: Exception) -> bool:
        """Whether the database ended the transaction only so that another could go on."""
        return False

    def write_combined(self, statements: Sequence[BulkStatement], unspent: Sequence[Parameters]) -> bool:
        """`write` in one round trip, as `Statements.combined` describes. A spent id is a conflict."""
        sql = self.sql.combined(tuple([statement.sql for statement in statements]), bool(unspent))
        parameters = {f"rows{number}": to_json(bulk.rows) for number, bulk in enumerate(statements)}
        parameters |= {**statements[0].parameters, "unspent": to_json(unspent)}
        with self.lock, suppress(Conflict):
            self._ping()  # a write on a dead connection cannot be repeated, as it may have happened
            return bool(self._call(lambda: self._run(lambda: self._fetch(sql, parameters))))
        return False

    def can_combine(self) -> bool:
        # A failed statement would spoil an open transaction. Another thread's only costs us the short cut.
        return self.dialect_sql.takes_json_rows and not self._in_transaction

    def is_own_transaction(self) -> bool:
        return self._in_transaction and self._thread == threading.get_ident()

    def keep_alive(self) -> None:
        """Show the server that a process which is busy inside a transaction is not frozen."""
        if self._in_transaction:
            self._ping()

    def _ping(self) -> None:
        if time.monotonic() - self._answered_at > _PING_AFTER_S:
            self.read("SELECT 1")

    def transaction(self, action: Callable[[], T], *, exclusive: bool = False) -> T:
        """Call the action and commit, or roll back after an exception. Transactions may be nested."""
        with self.lock:
            nested = self._in_transaction
            try:
                if nested:
                    self._call(lambda: self._execute("SAVEPOINT nested"))
                else:
                    self._call(lambda: self._begin(exclusive=exclusive), repeatable=True)
                self._thread, self._in_transaction = threading.get_ident(), True
                result = action()
                self._call(lambda: self._execute("RELEASE nested" if nested else "COMMIT"))
                return result
            except BaseException:
                try:
                    if self._cursor is not None:
                        self._cursor.execute("ROLLBACK TO nested" if nested else "ROLLBACK")
                except BaseException as error:
                    self._disconnect()
                    if not isinstance(error, self._driver_error):
                        raise
                raise
            finally:
                self._in_transaction = nested

    def _run(self, writing: Callable[[], T]) -> T:
        try:
            return writing()
        except self._driver_error as error:
            if self._is_conflict(error):
                raise Conflict from None
            raise

    def _execute_all(self, statements: Sequence[BulkStatement]) -> None:
        for sql, rows, parameters, checked in statements:
            if self.dialect_sql.takes_json_rows:
                count = 0
                for start in range(0, len(rows), _MAX_JSON_ROWS):
                    self._execute(sql, {"rows": to_json(rows[start : start + _MAX_JSON_ROWS]), **parameters})
                    count += self._cursor.rowcount
            else:
                self._cursor.executemany(sql, [{**row, **parameters} for row in rows] if parameters else rows)
                count = self._cursor.rowcount
            if checked and count != len(rows):
                raise Conflict

    def _execute(self, sql: str, parameters: Parameters | None = None) -> None:
        self._cursor.execute(sql, parameters or ())

    def _fetch(self, sql: str, parameters: Parameters | None = None) -> Rows:
        self._execute(sql, parameters)
        rows: Rows = self._cursor.fetchall()
        return rows

    def _call(self, action: Callable[[], T], *, repeatable: bool = False) -> T:
        """Run the action on a live connection, and turn the driver's errors into `StoreError`."""
        with self.lock:
            self.check_open()
            check_cancelled()
            if self._cursor is not None and (
                self._pid != os.getpid()
                or (not self._in_transaction and (self._was_cancelled or self._is_replaced()))
            ):
                self._disconnect()
            was_connected = self._cursor is not None
            try:
                if not was_connected:
                    self._start_session()
                result = self._interruptibly(action)
                self._answered_at = time.monotonic()
                return result
            except (self._driver_error, DBAPIError) as error:
                cause = getattr(error, "orig", error)
                failure = self._translate(cause)
                # A new connection also checks the revision, which a restore or an upgrade may have changed.
                is_stale = was_connected and (self._is_disconnected() or not self._is_outage(cause))
                repeat = repeatable and not self._in_transaction and (is_stale or self._is_conflict(cause))
            except Conflict:
                raise
            except BaseException:
                self._disconnect()
                raise
            self._disconnect()
            if repeat:
                return self._call(action, repeatable=True)
            # Raised outside the handler, so that it has no context: the driver's error knows the password.
            raise failure

    def _is_disconnected(self) -> bool:
        return bool(getattr(self._cursor and self._cursor.connection, "closed", False))

    def _translate(self, error: Exception) -> StoreError:
        cause = without_secrets(str(error), self._url)
        if self._is_outage(error):
            return StoreUnavailable(f"the store {self.label} is unavailable: {cause}")
        return StoreError(f"the store {self.label} cannot be used: {cause}")

    def _lost(self) -> StoreUnavailable:
        return StoreUnavailable(f"the connection to the store {self.label} was lost during a write")

    def _start_session(self) -> None:
        if self._in_transaction:
            raise self._lost()
        self._session, self._pid = object(), os.getpid()
        self._was_cancelled = False
        self._connect()
        revision = self._revision(self._fetch)
        if revision is None and not self._may_create:
            raise StoreError(f"{self.label} holds no store yet; import a fleet into it first")
        if revision != REVISIONS[-1]:
            from numasched.stores._sql.upgrade import upgrade, wrap_connection

            with wrap_connection(self._url.drivername, self._cursor.connection) as connection:
                self._begin_migration()
                self._revision(self._fetch)  # a newer release may have come first
                upgrade(connection)
                self._execute("COMMIT")

    def _revision(self, fetch: Callable[[str], Rows]) -> str | None:
        """The revision of the tables, or None if there are none. Raises if they are foreign or too new."""
        tables = sorted(name for (name,) in fetch(self.dialect_sql.list_tables))
        if not tables or (self._may_share and not any(name.startswith("numasched_") for name in tables)):
            return None
        found = fetch(f"SELECT version_num FROM {VERSION_TABLE}") if VERSION_TABLE in tables else []
        if len(found) != 1:
            examples = printable(", ".join(tables[:3]))
            raise StoreError(
                f"{self.label} is not a numasched store: it has other tables, such as {examples}; "
                "to make one beside them, call open_store with shared=True"
            )
        revision = str(found[0][0])
        if revision not in REVISIONS:
            raise StoreError(
                f"{self.label} was written by a newer release of numasched (its revision is "
                f"{printable(revision)}, and this release knows up to {REVISIONS[-1]}); upgrade numasched"
            )
        return revision

    def _disconnect(self) -> None:
        if self._cursor is None:
            return
        try:
            if self._pid == os.getpid():
                with suppress(self._driver_error):
                    self._close_connection()
            else:
                # A fork made from C runs no handlers. Keep the parent's connection from being finalized.
                self._parent_cursors.append(self._cursor)
        finally:
            self._cursor, self._answered_at = None, 0.0

    def _close_connection(self) -> None:
        self._cursor.connection.close()
