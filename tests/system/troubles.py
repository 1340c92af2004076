"""What can happen to a call while it runs. It comes in through a plugin, a driver or the interpreter."""

import inspect
import os
import re
import socket
import sqlite3
import sys
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import numasched
from numasched.filters import Filter

_SOURCE = os.path.dirname(numasched.__file__)
_WRITES = re.compile(r"\b(BEGIN|INSERT|UPDATE|DELETE)\b")


class Wire:
    """Hears of the moments in a call, and springs one trap on one of them.

    The moments are ``decision`` (a scheduler filters a host), ``statement`` (any is about to be sent),
    ``write`` (one is about to begin) and ``commit`` (a write has taken effect, and its reply is on the way).
    """

    def __init__(self):
        self._moment = None
        self.sprung = False

    @contextmanager
    def trap(self, moment, action, skip=0):
        """``action`` is given a function that breaks the connection, if the moment has one."""
        self.sprung = False
        self.set_again(moment, action, skip)
        try:
            yield
        finally:
            self._moment = None

    def set_again(self, moment, action, skip=0):
        """For an action that has more in store for the same call."""
        self._moment, self._action, self._skip = moment, action, skip

    def reach(self, moment, cut=None):
        if moment == self._moment:
            self._skip -= 1
            if self._skip < 0:
                self._moment, self.sprung = None, True
                self._action(cut)

    @contextmanager
    def interrupt(self, skip):
        """Raise `KeyboardInterrupt` where a signal can land: as a function starts, or a C call ends."""

        def watch(frame, event, argument):
            code = frame.f_code
            starts = event == "call" and not code.co_flags & inspect.CO_GENERATOR
            if (starts or event == "c_return") and code.co_filename.startswith(_SOURCE):
                self.reach("signal")

        before = sys.getprofile()
        with self.trap("signal", press_control_c, skip):
            sys.setprofile(watch)
            try:
                yield
            finally:
                sys.setprofile(before)


def press_control_c(cut):
    raise KeyboardInterrupt


class Doorway(Filter):
    """Passes every host, and lets a rival into the middle of the decision."""

    def __init__(self, wire):
        self._wire = wire

    def host_passes(self, host, request):
        self._wire.reach("decision")
        return True


def _tapped(cursor_class, wire, in_transaction, cut):
    """A cursor class that tells the wire what it sends."""

    def send(method, cursor, sql, *arguments, **options):
        connection = cursor.connection
        cut_this = partial(cut, cursor)
        was_writing = in_transaction(connection)
        begins = not was_writing and bool(_WRITES.search(sql))
        if begins:
            wire.reach("write", cut_this)
        if not sql.startswith("ROLLBACK"):
            wire.reach("statement", cut_this)
        result = method(cursor, sql, *arguments, **options)
        if (begins or was_writing) and not in_transaction(connection) and not sql.startswith("ROLLBACK"):
            wire.reach("commit", cut_this)
        return result

    class Cursor(cursor_class):
        def execute(self, *arguments, **options):
            return send(cursor_class.execute, self, *arguments, **options)

        def executemany(self, *arguments, **options):
            return send(cursor_class.executemany, self, *arguments, **options)

    return Cursor


@contextmanager
def sqlite_tapped(wire):
    def fail(cursor):
        sqlite3.Cursor.execute(cursor, "")  # as a real failure would, drop the last statement and its locks
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR, "SQLITE_IOERR"
        raise error

    cursor_class = _tapped(sqlite3.Cursor, wire, lambda connection: connection.in_transaction, fail)

    class Connection(sqlite3.Connection):
        def cursor(self, factory=cursor_class):
            return super().cursor(factory)

    with mock.patch("sqlite3.connect", partial(sqlite3.connect, factory=Connection)):
        yield


@contextmanager
def postgresql_tapped(wire):
    """Gives a function that cuts every connection made in the block."""
    import psycopg

    connections = []

    def cut(connection):
        with socket.socket(fileno=os.dup(connection.fileno())) as line, suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    def fail(cursor):
        cut(cursor.connection)
        cursor.connection.execute("SELECT 1")  # the driver raises what it does for any broken connection

    def in_transaction(connection):
        return connection.info.transaction_status.name in ("INTRANS", "INERROR")

    def connect(*arguments, **options):
        connections.append(psycopg.Connection.connect(*arguments, **options, cursor_factory=cursor_class))
        return connections[-1]

    def cut_everyone():
        for connection in connections:
            if not connection.closed:
                cut(connection)

    cursor_class = _tapped(psycopg.Cursor, wire, in_transaction, fail)
    # A connection pings after a pause. Pinging always keeps the statements the same at any speed.
    with (
        mock.patch("psycopg.connect", connect),
        mock.patch("numasched.stores._sql.connection._PING_AFTER_S", -1),
    ):
        yield cut_everyone
