"""A session with a store's database: opening, reconnecting, forks, cancelling and errors."""

from __future__ import annotations

import copy
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self, TypeVar

from sqlalchemy.engine import URL, Dialect
from sqlalchemy.exc import DBAPIError

from numasched.errors import StoreError, StoreUnavailable, printable
from numasched.stores._backend import Conflict, closed_store
from numasched.stores._cancellation import CANCELLATIONS, check_cancelled, interruptible
from numasched.stores._fork import fork_safe_lock
from numasched.stores._sql.schema import REVISIONS, VERSION_TABLE
from numasched.stores._sql.statements import DialectSql, Statements
from numasched.stores._sql.url import label_of, without_secrets

T = TypeVar("T")
Parameters = Mapping[str, Any]
Rows = list[tuple[Any, ...]]


class Session(ABC):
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
    def _begin_migration(self) -> None:
        """Start a transaction that excludes other migrations."""

    @abstractmethod
    def _is_outage(self, error: Exception) -> bool:
        """Whether the same call may succeed later."""

    def _is_conflict(self, error: Exception) -> bool:
        """Whether the statement failed because of another writer, so that a new attempt can succeed."""
        return False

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
