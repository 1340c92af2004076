"""An empty store of each kind, for one example."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager

from numasched import open_store
from tests.system.troubles import postgresql_tapped, sqlite_tapped


class Memory:
    has_driver = False

    @contextmanager
    def running(self, wire):
        with open_store("memory://") as self._store:
            yield

    def open(self):
        return self._store


class Sqlite:
    has_driver = True

    @contextmanager
    def running(self, wire):
        with tempfile.TemporaryDirectory() as folder, sqlite_tapped(wire):
            self._path = f"{folder}/fleet.db"
            yield

    def open(self):
        return open_store(f"sqlite:///{self._path}?timeout=1")  # with one thread, a wait never ends

    def backup(self):
        with (
            closing(sqlite3.connect(self._path)) as live,
            closing(sqlite3.connect(self._path + ".bak")) as copy,
        ):
            live.backup(copy)

    def restore(self):
        """The stores that are open keep their connections."""
        with (
            closing(sqlite3.connect(self._path)) as live,
            closing(sqlite3.connect(self._path + ".bak")) as copy,
        ):
            copy.backup(live)


class Postgresql:
    has_driver = True

    def __init__(self, server):
        self._server = server

    @contextmanager
    def running(self, wire):
        import psycopg

        with (
            self._server.database() as self._url,
            psycopg.connect(self._url, autocommit=True) as self._admin,
            postgresql_tapped(wire) as self._cut_everyone,
        ):
            yield

    def open(self):
        return open_store(self._url)

    def _tables(self):
        return [
            name
            for (name,) in self._admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        ]

    def backup(self):
        for table in self._tables():
            self._admin.execute(f"DROP TABLE IF EXISTS pg_temp.old_{table}")
            self._admin.execute(f"CREATE TEMPORARY TABLE old_{table} AS TABLE {table}")

    def restore(self):
        """As in a failover, every client loses its connection and then finds the older rows."""
        self._cut_everyone()
        with self._admin.transaction():
            self._admin.execute("SET LOCAL session_replication_role = replica")  # so tables go in any order
            for table in self._tables():
                self._admin.execute(f"DELETE FROM {table}")
                self._admin.execute(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE old_{table}")
