"""Transactions and writes on a session with a store's database."""

from __future__ import annotations

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from numasched.errors import StoreError
from numasched.model._internal import EMPTY
from numasched.stores._backend import Conflict
from numasched.stores._recording import RecordFailed
from numasched.stores._sql.documents import to_json
from numasched.stores._sql.session import Parameters, Session

T = TypeVar("T")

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


class StoreConnection(Session):
    """What a backend needs of a database. SQLite and PostgreSQL each have a subclass."""

    @abstractmethod
    def _begin(self, *, exclusive: bool) -> None:
        """Start a transaction that will write."""

    @abstractmethod
    def feed_parameters(self, cursor: FeedCursor | None) -> Parameters:
        """The parameters with which the feed selects what came after the cursor."""

    @abstractmethod
    def cursor_at(self, position: str) -> FeedCursor:
        """The cursor for the position that the feed has just reported."""

    @abstractmethod
    def now(self) -> datetime:
        """The database's time."""

    def take_turn(self, name: str) -> None:
        """Wait for other transactions that have given this name, unless all writers take turns anyway."""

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
