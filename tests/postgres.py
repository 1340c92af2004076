"""A throwaway PostgreSQL server, and fixtures that give a test an empty store of each kind.

To use the fixtures, import them (with ``postgres``, on which they depend) into a conftest.py.
"""

import importlib.util
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

from tests.shared import require


def find_programs():
    """The folder of the newest server's programs, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    """A server on a free loopback port, gone after `stop` or the ``with`` block.

    The role ``postgres`` needs no password; others do. Without ``fsync`` commits survive any end of the
    server, but not of the machine: benchmarks should turn it on. With ``standby_of`` it starts as a standby
    from a base backup of that server, and receives nothing later unless it is ``streaming``.
    """

    def __init__(self, *, fsync=False, standby_of=None, streaming=False, port=None):
        self._programs = find_programs()
        if self._programs is None:
            raise FileNotFoundError("PostgreSQL's initdb is not installed")
        self._folder = Path(tempfile.mkdtemp(prefix="numasched-pg-"))
        self._data = self._folder / "data"
        self._user = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(self._folder, "postgres")
            self._user = {"user": "postgres", "group": "postgres", "extra_groups": []}
        self._names = (f"store{number}" for number in itertools.count())
        self._owner = os.getpid()
        self.port = port or free_port()
        try:
            if standby_of:
                self._copy(standby_of, streaming)
            else:
                self._initialize()
            self._configure(fsync)
            self.start()
        except BaseException:
            self.stop()
            raise

    def _initialize(self):
        self.run(
            "initdb", "-D", self._data, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "-N"
        )
        (self._data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            "host replication postgres 127.0.0.1/32 trust\n"
        )

    def _copy(self, primary, streaming):
        options = ["--checkpoint=fast", "--no-sync", *["--write-recovery-conf"] * streaming]
        self.run("pg_basebackup", "-D", self._data, "-d", primary.url("postgres"), *options)
        (self._data / "standby.signal").touch()

    def _configure(self, fsync):
        with (self._data / "postgresql.conf").open("a") as conf:
            conf.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            conf.write("fsync = on\n" if fsync else "fsync = off\ncheckpoint_flush_after = 0\n")

    def run(self, program, *arguments, input=None):
        """Run one of PostgreSQL's programs and return what it printed."""
        command = [self._programs / program, *arguments]
        done = subprocess.run(
            command, cwd=self._folder, input=input, capture_output=True, text=True, **self._user
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
        return done.stdout

    def url(self, database, user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def database(self):
        """A `new_database` for one block. Its 300 files are quickest to delete before they reach the disk."""
        url = self.new_database()
        try:
            yield url
        finally:
            self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, sql):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(sql)

    def start(self):
        self.run("pg_ctl", "-D", self._data, "-l", self._folder / "log", "-w", "start")

    def promote(self):
        self.run("pg_ctl", "-D", self._data, "-w", "promote")

    def halt(self, *, crash=False):
        """Shut the server down but keep its data. After a ``crash`` it must recover from its log."""
        self.run("pg_ctl", "-D", self._data, "-m", "immediate" if crash else "fast", "-w", "stop")

    def restart(self, *, crash=False):
        self.halt(crash=crash)
        self.start()

    def stop(self):
        """End the server and delete its data."""
        if os.getpid() != self._owner:
            return
        if (self._data / "postmaster.pid").exists():
            self.halt(crash=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def postgres():
    require(find_programs(), "PostgreSQL")
    require(importlib.util.find_spec("psycopg"), "psycopg")
    with Postgres() as server:
        yield server


def _empty_store(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").database()
    return nullcontext("memory://" if request.param == "memory" else f"sqlite:///{tmp_path / 'fleet.db'}")


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store_url(request, tmp_path):
    """The URL of an empty store of each kind. Each opening of ``memory://`` is a store of its own."""
    with _empty_store(request, tmp_path) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def durable_url(request, tmp_path):
    """The URL of an empty store that several processes can open."""
    with _empty_store(request, tmp_path) as url:
        yield url
