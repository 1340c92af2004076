"""URLs, migrations, databases that are not ours, and passwords."""

import logging
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

from numasched.errors import MissingExtra, StoreError, StoreUnavailable
from numasched.stores import open_store
from numasched.stores._sql import schema
from numasched.stores._sql.schema import REVISIONS, VERSION_TABLE
from numasched.stores._sql.upgrade import scripts
from numasched.stores._sql.url import parse_url
from numasched.stores._store import backend_of
from tests.stores.support import finish, host, start

SECRET = "hunter2-Zq9"


def engine_for(url):
    return sqlalchemy.create_engine(parse_url(url), poolclass=sqlalchemy.NullPool)


def execute(url, *statements):
    with engine_for(url).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def tables(url):
    return sqlalchemy.inspect(engine_for(url)).get_table_names()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith("-shm")}


def test_the_migrations_make_the_tables_that_the_code_names(durable_url):
    open_store(durable_url).close()
    named = [value for name, value in vars(schema).items() if name.isupper() and "numasched_" in value]
    assert sorted(tables(durable_url)) == sorted(named)


def test_the_list_of_revisions_is_that_of_the_scripts():
    assert tuple(script.revision for script in scripts().walk_revisions())[::-1] == REVISIONS


def test_eight_processes_may_all_be_first(durable_url):
    def add(name):
        with open_store(durable_url) as store:
            store.add_host(host(name))

    finish(*[start(add, name) for name in "abcdefgh"])
    with open_store(durable_url, create=False) as store:
        assert sorted(added.name for added in store.export_fleet().hosts) == list("abcdefgh")


@pytest.mark.parametrize(
    ("url", "unwanted"), [("memory://", "sqlalchemy"), ("fleet.db", "alembic")], ids=["memory", "up to date"]
)
def test_a_store_imports_only_what_it_needs(tmp_path, url, unwanted):
    open_store(tmp_path / "fleet.db").close()
    code = f"import sys, numasched.stores as s; s.open_store({url!r}); sys.exit({unwanted!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["fleet.db", "a b#c?d%41 é@x.db"])
def test_a_path_is_a_sqlite_file_and_stays_the_same_one(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with open_store(name) as store:
        monkeypatch.chdir(tmp_path.parent)
        finish(start(store.add_host, host("a")))
    with open_store(tmp_path / name, create=False) as store:
        assert store.host("a").name == "a"


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+psycopg2"])
def test_postgresql_goes_by_several_names(postgres, scheme):
    if scheme.endswith("2"):
        pytest.importorskip("psycopg2")
    with open_store(postgres.new_database().replace("postgresql", scheme, 1)) as store:
        store.add_host(host("a"))
        assert store.host("a").name == "a"


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtra, match=r"numasched\[postgresql\]"):
        open_store("postgresql://nowhere.invalid/db")


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("", "neither a URL nor a file"),
        ("mysql://host/db", "cannot be kept in mysql://"),
        ("sqlite://fleet.db", "three slashes"),
        ("sqlite:///fleet.db?timeout=soon", "number of seconds"),
        ("sqlite:///fleet.db?timeuot=1", "did you mean timeout"),
        (".", "not a database"),
    ],
)
def test_a_bad_location_is_refused_and_nothing_is_made(tmp_path, monkeypatch, url, problem):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=problem):
        open_store(url)
    assert files(tmp_path) == {}


def test_a_file_in_a_missing_folder_is_no_outage(tmp_path):
    with pytest.raises(StoreError, match=r"nowhere.*directory does not exist"):
        open_store(tmp_path / "nowhere" / "fleet.db")


def test_without_create_nothing_is_made(durable_url, tmp_path):
    with pytest.raises(StoreError, match="import a fleet"):
        open_store(durable_url, create=False)
    assert files(tmp_path) == {}
    assert tables(durable_url) == []
    with pytest.raises(StoreError, match="holds no store"):
        open_store(durable_url, create=False)


def test_a_newer_database_is_refused_untouched(durable_url, tmp_path):
    open_store(durable_url).close()
    execute(durable_url, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    before = files(tmp_path)
    with pytest.raises(StoreError, match=r"newer release.*9999") as caught:
        open_store(durable_url)
    assert not isinstance(caught.value, StoreUnavailable)
    assert files(tmp_path) == before


@pytest.mark.parametrize("table", ["instances", "alembic_version", VERSION_TABLE])
def test_a_foreign_database_is_refused_untouched(durable_url, tmp_path, table):
    execute(durable_url, f"CREATE TABLE {table} (version_num TEXT)")
    before = files(tmp_path)
    with pytest.raises(StoreError, match=f"not a numasched store.*{table}"):
        open_store(durable_url)
    assert files(tmp_path) == before
    assert tables(durable_url) == [table]


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_what_another_program_left_unfinished_is_not_finished_for_it(tmp_path, mode):
    def crash():
        connection = sqlite3.connect(tmp_path / "other.db", isolation_level=None)
        connection.executescript(f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1; CREATE TABLE t (x)")
        connection.execute("BEGIN")
        connection.executemany("INSERT INTO t VALUES (?)", [("x" * 999,)] * 200)
        os._exit(0)

    finish(start(crash))
    before = files(tmp_path)
    assert len(before) == 2
    with pytest.raises(StoreError):
        open_store(tmp_path / "other.db")
    assert files(tmp_path) == before


@pytest.mark.parametrize("content", [b"\n", b"hosts: []\n", b"hosts: []\n" * 999], ids=len)
def test_a_file_that_is_no_database_is_refused_untouched(tmp_path, content):
    (tmp_path / "fleet.yaml").write_bytes(content)
    with pytest.raises(StoreError, match="not a database"):
        open_store(tmp_path / "fleet.yaml")
    assert files(tmp_path) == {"fleet.yaml": content}


@pytest.mark.parametrize("document", ["{", '{"name": "a", "vcpus": -1}', ""])
def test_a_damaged_row_is_an_error_of_the_store(durable_url, document):
    with open_store(durable_url) as store:
        store.add_host(host("a"))
        execute(durable_url, f"UPDATE numasched_store_hosts SET document = '{document}'")
        with pytest.raises(StoreError, match="damaged"):
            store.export_fleet()


def test_a_sqlite_file_that_stays_locked_is_unavailable_until_it_is_free(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/fleet.db?timeout=0.1") as store:
        with closing(sqlite3.connect(tmp_path / "fleet.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert store.export_fleet().hosts == ()
            with pytest.raises(StoreUnavailable, match="locked"):
                store.add_host(host("a"))
        store.add_host(host("a"))
        assert store.host("a").name == "a"


def test_a_sqlite_store_syncs_every_commit_to_its_log_even_when_restored_from_a_backup(tmp_path):
    open_store(tmp_path / "fleet.db").close()
    with closing(sqlite3.connect(tmp_path / "fleet.db")) as original:
        original.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    with open_store(tmp_path / "backup.db") as store:
        store.add_host(host("a"))
        read = backend_of(store)._connection.read
        assert read("PRAGMA journal_mode") + read("PRAGMA synchronous") == [("wal",), (2,)]


def assert_keeps_the_secret(url, caplog, error=StoreError):
    with caplog.at_level(logging.DEBUG), pytest.raises(error) as caught:
        open_store(url)
    assert "authentication" not in str(caught.value) or type(caught.value) is StoreError
    assert (caught.value.__context__, caught.value.__cause__) == (None, None)
    shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value) + caplog.text
    assert not any(part in shown for part in SECRET.split("-"))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:{secret}@{server}/db",
        "postgresql://{server}/db?password={secret}",
        "postgresql://{server}/db?sslpassword={secret}&pasword={secret}",
        "postgresql://user:x@{secret}@{server}/db",
        "postgresql://{server}/db?password=x@{secret}",
        "postgresql://{server}/db?user=me@corp&password={secret}",
        "postgresql://{server}/db&password={secret}",
        "postgresql://user:{secret}/db",
        "postgresql://user:{secret}@127.0.0.1:port/db",
        "postgresql://user:{secret}@/db?host=127.0.0.1,127.0.0.1&port=x",
        "postgresql+nope://user:{secret}@{server}/db",
        "postgresql:/user:{secret}@{server}/db",
        "postgresql//user:{secret}@{server}/db",
        " postgresql://user:{secret}@{server}/db",
        "user:{secret}@{server}/db",
        "host=127.0.0.1 password={secret}",
        "sqlite://user:{secret}@/fleet.db",
    ],
)
def test_no_error_shows_the_password(url, caplog, tmp_path, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.chdir(tmp_path)
    with socket.socket() as deaf:  # bound but not listening, so it refuses connections
        deaf.bind(("127.0.0.1", 0))
        assert_keeps_the_secret(url.format(secret=SECRET, server="{}:{}".format(*deaf.getsockname())), caplog)
    assert files(tmp_path) == {}


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg2"])
@pytest.mark.parametrize(
    ("login", "setup", "problem"),
    [
        ("{role}:wrong@{server}/{database}", "SELECT", "authentication failed"),
        ("{role}@{server}/{database}", "SELECT", "no password supplied"),
        ("nobody:right@{server}/{database}", "SELECT", "authentication failed"),
        ("{role}:right@{server}/missing", "SELECT", "does not exist"),
        ("{role}:right@{server}/{database}?sslmode=maybe", "SELECT", "sslmode"),
        ("{role}:right@{server}/{database}?sslmode=require", "SELECT", "SSL"),
        ("{role}:right@{server}/{database}?colour=red", "SELECT", "colour"),
        ("{role}:right@{server}/{database}", "ALTER ROLE {role} NOLOGIN", "not permitted to log in"),
        ("{role}:right@{server}/{database}", "REVOKE ALL ON DATABASE {database} FROM PUBLIC", "denied"),
        ("{role}:right@{server}/{database}", "SELECT", "denied"),
        (
            "{role}:right@{server}/{database}",
            "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
            "denied",
        ),
    ],
)
def test_a_refused_login_or_privilege_is_no_outage(postgres, scheme, login, setup, problem):
    if scheme.endswith("2"):
        pytest.importorskip("psycopg2")
    with postgres.database() as admin:
        database = admin.rpartition("/")[2]
        names = {"role": f"user_of_{database}", "database": database, "server": f"127.0.0.1:{postgres.port}"}
        open_store(admin).close()
        execute(admin, f"CREATE ROLE {names['role']} LOGIN PASSWORD 'right'", setup.format(**names))
        url = f"{scheme}://{login.format(**names)}"
        with pytest.raises(StoreError, match=problem) as caught, open_store(url) as store:
            store.add_host(host("a"))
    assert not isinstance(caught.value, StoreUnavailable)


@pytest.mark.parametrize(
    ("file_mode", "folder_mode"), [(0o000, 0o777), (0o444, 0o777), (0o666, 0o555), (None, 0o555)]
)
def test_a_sqlite_file_without_permission_is_no_outage(file_mode, folder_mode):
    def work():
        if os.geteuid() == 0:  # root has every permission
            os.setuid(65534)
        with pytest.raises(StoreError, match=r"unable to open|readonly") as caught, open_store(path) as store:
            store.add_host(host("a"))
        assert not isinstance(caught.value, StoreUnavailable)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.db")
        open_store(path).close()
        path.unlink() if file_mode is None else path.chmod(file_mode)
        path.parent.chmod(folder_mode)
        finish(start(work))


def test_a_password_is_used_but_never_shown(postgres, caplog):
    admin = postgres.new_database()
    execute(admin, f"CREATE ROLE keeper LOGIN SUPERUSER PASSWORD '{SECRET}@/'")
    assert_keeps_the_secret(admin.replace("postgres@", f"keeper:{SECRET}@"), caplog)
    with caplog.at_level(logging.DEBUG):
        store = open_store(admin.replace("postgres@", f"keeper:{SECRET}%40%2F@"))
        store.add_host(host("a"))
        store.close()
    with pytest.raises(StoreError) as caught:
        store.host("a")
    assert "keeper:***@127.0.0.1" in repr(store)
    assert SECRET not in repr(store) + str(caught.value) + caplog.text
