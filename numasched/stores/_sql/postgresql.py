"""A store in PostgreSQL."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy.engine import URL, Dialect
from sqlalchemy.exc import ArgumentError

from numasched.errors import MissingExtra, StoreError, StoreUnavailable
from numasched.stores._cancellation import Cancelled
from numasched.stores._sql.connection import LOCK_TIMEOUT_S, FeedCursor, StoreConnection
from numasched.stores._sql.schema import GENERATIONS, STATUSES, TIMELINE
from numasched.stores._sql.session import Parameters
from numasched.stores._sql.statements import SEPARATOR, DialectSql
from numasched.stores._sql.url import MalformedLocation

_OLDEST_SERVER = 13
_MIGRATION_LOCK = int.from_bytes(b"numasche")
_CLOCK_TTL_S = 60.0
_CLOCK = "extract(epoch FROM clock_timestamp())"
_XID = "CAST(CAST(pg_current_xact_id() AS text) AS bigint)"
_HORIZON = "CAST(CAST(pg_snapshot_xmax(pg_current_snapshot()) AS text) AS bigint)"
# A failover changes the server's start time, and a restore rewrites the row. During a restore it is empty.
# A pooler hides a crash from its clients, but the recovery from one resets the server's statistics.
_POOLED = "numasched.pooled"
_CURRENT_TIMELINE = f"""coalesce((
    SELECT concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), tableoid, xmin,
        CASE WHEN current_setting('{_POOLED}', true) = 'on'
        THEN extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()) END
    ) FROM {TIMELINE}
), '')"""
# Without these a server that vanishes from the network keeps its clients waiting for hours.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "numasched",
}
# Every statement is a few index lookups, and a plan made while the tables were small must stay that way.
_PLANS = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
_SESSION_ONLY = {
    "default_transaction_isolation": "read committed",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
_SERVER_FACTS = """
    SELECT pg_backend_pid(), CAST(setting AS int), current_setting('synchronous_commit')
    FROM pg_settings WHERE name = 'lock_timeout'
"""
_TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtextextended(%(name)s, 0))"
# The caller's own statements are planned as they would be on its own connections.
_DEFAULT_PLANS = "SET LOCAL plan_cache_mode TO DEFAULT; SET LOCAL enable_seqscan TO DEFAULT;"
# The idle timeout misses a client that froze while it sent a large statement or received a large result.
_END_FROZEN_SESSIONS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < now() - %(idle_limit)s::interval
    AND pid IN (
        SELECT pid FROM pg_locks WHERE relation IN ('{GENERATIONS}'::regclass, '{STATUSES}'::regclass)
        AND granted
    )
"""
_LOCK_TIMEOUT, _CANCELLED = "55P03", "57014"
_CANCEL_TIMEOUT_S = 5.0
_CONFLICTS = {"40001", "40P01"}  # a serialization failure, a deadlock
_UNIQUE_VIOLATION = "23505"
_OUTAGE_CLASSES = {"08", "53", "55", "57", "58"}
# libpq gives no SQLSTATE for a failure to connect, so only its text tells a refusal from an outage.
_REFUSALS = re.compile(
    r'authentication failed|no password supplied|(role|database) ".*" does not exist|pg_hba.conf'
    r"|permission denied for|not permitted to log in|certificate|server does not support SSL"
    r"|invalid \w+ value|invalid value for parameter|unrecognized configuration parameter"
    r"|unsupported startup parameter|no such (database|user)"  # these are pgbouncer's
)
_READ_ONLY = "25006"  # a standby, as during a failover


class _XidSnapshot(NamedTuple):
    """Which transactions a reader has not seen: those ``running`` then, and all from ``horizon`` on."""

    session: object
    horizon: int
    running: str


class PostgresqlConnection(StoreConnection):
    """Writers run side by side and commit in any order, so a stamp is the transaction's id.

    A cursor is a snapshot. It lists the transactions that were still running, so a long one costs nothing.
    Ids mean nothing in another cluster, and a crash may hand some out again: a cursor is therefore valid
    only in the session that made it. In any other, the reader compares every generation once.

    Behind a pooler each transaction may run in another session of the server. It then brings its own
    settings, leaves none behind, and uses no prepared statement.
    """

    has_row_locks = True
    dialect_sql = DialectSql(
        stamp=_XID,
        same_stamp=_XID,
        position=f"CAST(pg_current_snapshot() AS text) || ':' || {_CLOCK} || ':' || {_CURRENT_TIMELINE}",
        clock="CAST(extract(epoch FROM now()) AS bigint)",
        # The upper bound keeps out rows restored from a cluster that had counted further.
        is_new=f"""(
            stamp >= :start AND stamp < coalesce(CAST(:stop AS bigint), {_HORIZON})
            OR stamp = ANY (CAST(CAST(:running AS text) AS bigint[]))
        )""",
        names="SELECT json_array_elements_text(CAST(CAST(:names AS text) AS json))",
        is_in="= ANY (ARRAY({}))",
        joined=f"SELECT string_agg({{text}}, chr({ord(SEPARATOR)}) ORDER BY id) FROM {{source}}",
        for_update="FOR UPDATE",
        skip_locked="FOR UPDATE SKIP LOCKED",
        takes_json_rows=True,
        list_tables="""
            SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = current_schema() AND relkind IN ('r', 'p', 'v', 'm', 'f')
            AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
        """,
    )

    def __init__(self, url: URL) -> None:
        super().__init__(url, _dialect_for(url))
        self._idle_limit = ""
        #: Behind a pooler, the statements that start each transaction.
        self._preamble = ""
        self._clock_offset_s = 0.0
        self._clock_read = -_CLOCK_TTL_S

    def _new_connection(self) -> Any:
        arguments, options = self._dialect.create_connect_args(self._url)
        options.pop("context", None)  # SQLAlchemy's type adapters: only text and numbers pass here
        defaults = {**_CONNECTION_DEFAULTS, "client_encoding": "utf8"}
        if "PGCONNECT_TIMEOUT" in os.environ:
            del defaults["connect_timeout"]
        connection = self._dialect.loaded_dbapi.connect(*arguments, **{**defaults, **options})
        connection.autocommit = True
        return connection

    def _connect(self) -> None:
        self._cursor = self._new_connection().cursor()
        if self._cursor.connection.info.server_version < _OLDEST_SERVER * 10_000:
            raise StoreError(f"the store {self.label} needs PostgreSQL {_OLDEST_SERVER} or later")
        connection, self._preamble = self._cursor.connection, ""
        ((server_pid, lock_timeout_ms, synchronous),) = self._fetch(_SERVER_FACTS)
        lock_timeout_ms = lock_timeout_ms or int(LOCK_TIMEOUT_S * 1000)
        # A client that freezes or vanishes in a transaction loses its locks before the others give up.
        self._idle_limit = f"{max(lock_timeout_ms // 2, 1000)}ms"
        settings = {
            **_PLANS,
            "lock_timeout": f"{lock_timeout_ms}ms",
            "idle_in_transaction_session_timeout": self._idle_limit,
            **({"synchronous_commit": "on"} if synchronous == "off" else {}),
        }
        if server_pid == connection.info.backend_pid:  # a pooler makes up the id that it gives its clients
            self._execute(_assignments("SET", settings | _SESSION_ONLY))
            return
        local = _assignments("SET LOCAL", settings | {_POOLED: "on"})
        self._preamble = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {local}"
        if self._is_psycopg3:  # only with values bound in the client does it send several statements at once
            connection.prepare_threshold = None
            self._cursor = self._dialect.loaded_dbapi.ClientCursor(connection)

    @property
    def _is_psycopg3(self) -> bool:
        return self._url.get_driver_name() == "psycopg"

    def _execute(self, sql: str, parameters: Parameters | None = None) -> None:
        if not self._preamble or self._cursor.connection.info.transaction_status:
            super()._execute(sql, parameters)
            return
        super()._execute(self._preamble + sql, parameters)  # statements sent together are one transaction
        while self._is_psycopg3 and self._cursor.nextset():
            pass

    def take_turn(self, name: str) -> None:
        self._call(lambda: self._run(lambda: self._fetch(_TAKE_TURN, {"name": name})))

    def _interrupter(self) -> Callable[[], None]:
        connection = self._cursor.connection

        def interrupt() -> None:
            with suppress(self._driver_error):
                if hasattr(connection, "cancel_safe"):  # it lets other threads run
                    connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
                else:
                    connection.cancel()

        return interrupt

    def _translate(self, error: Exception) -> StoreError:
        if self._was_cancelled and _sqlstate(error) == _CANCELLED:
            return Cancelled()
        return super()._translate(error)

    def _begin(self, *, exclusive: bool) -> None:
        self._execute("BEGIN")
        if exclusive:
            self._execute(f"LOCK TABLE {GENERATIONS} IN EXCLUSIVE MODE")  # readers go on

    def _begin_migration(self) -> None:
        self._execute("BEGIN")
        self._execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    def _is_conflict(self, error: Exception) -> bool:
        state = _sqlstate(error)
        if state == _UNIQUE_VIOLATION:
            return "numasched_allocations_by_instance" in str(error)
        return state in _CONFLICTS or (state == _LOCK_TIMEOUT and self._end_frozen_sessions())

    def _is_deadlock(self, error: Exception) -> bool:
        return _sqlstate(error) in _CONFLICTS

    def _begin_record(self) -> None:
        self._execute(f"{_DEFAULT_PLANS} SAVEPOINT record")

    def _end_frozen_sessions(self) -> bool:
        """End the sessions of frozen numasched processes that lock this store. Return whether any did."""
        # Our own transaction has failed, so this takes a connection of its own.
        with suppress(self._driver_error), closing(self._new_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute(_END_FROZEN_SESSIONS, {"idle_limit": self._idle_limit})
            return bool(cursor.rowcount)
        return False

    def _is_outage(self, error: Exception) -> bool:
        state = _sqlstate(error)
        if self._is_disconnected():
            return True
        if state:
            return state[:2] in _OUTAGE_CLASSES or state in (_READ_ONLY, *_CONFLICTS)
        failed_to_connect = isinstance(error, self._dialect.loaded_dbapi.OperationalError)
        return failed_to_connect and not _REFUSALS.search(str(error))

    def feed_parameters(self, cursor: FeedCursor | None) -> Parameters:
        if cursor and cursor.position.session is self._session:
            _, horizon, running = cursor.position
            return {"start": horizon, "stop": None, "running": running, "follows": True}
        return {"start": 0, "stop": 2**63 - 1, "running": "{}", "follows": cursor is None}

    def cursor_at(self, position: str) -> FeedCursor:
        _, horizon, running, clock, current = position.split(":")
        if not current:
            raise StoreUnavailable(f"the store {self.label} is unavailable: it is being restored")
        self._set_clock(float(clock))
        return FeedCursor(current, _XidSnapshot(self._session, int(horizon), f"{{{running}}}"))

    def now(self) -> datetime:
        self.check_open()
        if time.monotonic() - self._clock_read >= _CLOCK_TTL_S:
            self._set_clock(float(self.read(f"SELECT {_CLOCK}")[0][0]))
        return datetime.fromtimestamp(time.monotonic() + self._clock_offset_s, UTC)

    def _set_clock(self, server_time_s: float) -> None:
        self._clock_read = time.monotonic()
        self._clock_offset_s = server_time_s - self._clock_read


def _assignments(command: str, settings: dict[str, str]) -> str:
    return "".join(f"{command} {name} = '{value}'; " for name, value in settings.items())


def _sqlstate(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""


def _dialect_for(url: URL) -> Dialect:
    kind: Any = url.get_dialect()
    try:
        dialect: Dialect = kind(dbapi=kind.import_dbapi())
        dialect.create_connect_args(url)
    except ImportError:
        purpose = "a PostgreSQL store"
        if url.get_driver_name() == "psycopg2":
            purpose = "psycopg2 is not installed, and a plain postgresql:// store"
        raise MissingExtra("postgresql", purpose) from None
    except ArgumentError:
        pass  # its text quotes the URL
    else:
        return dialect
    raise MalformedLocation("the hosts and ports in the store's URL do not pair up")
