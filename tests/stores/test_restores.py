"""A store that goes back in time under its readers."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from numasched.stores import open_store
from numasched.stores._store import backend_of
from tests.stores.support import Mirror, claim, floating, two_hosts


def assert_follows(url, back_up, restore):
    with open_store(url) as store:
        store.import_fleet(two_hosts())
        backup, backend = back_up(), backend_of(store)
        claim(backend, "a", floating("lost"))
        mirror = Mirror(backend)
        restore(backup)
        for name in "xyz":
            claim(backend, "b", floating(name))
        assert mirror.catch_up().whole
        assert mirror.guests() == {"a": [], "b": ["x", "y", "z"]}
        assert not mirror.catch_up().whole


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
    return target


@pytest.mark.parametrize("restore", [copy_database, shutil.move])
def test_a_restored_sqlite_file_is_read_afresh(tmp_path, restore):
    path = tmp_path / "fleet.db"
    assert_follows(path, lambda: copy_database(path, tmp_path / "old.db"), lambda old: restore(old, path))


def test_a_dump_restored_under_a_live_session_is_read_afresh(postgres):
    with postgres.database() as url:
        assert_follows(
            url,
            lambda: postgres.run("pg_dump", "--clean", url),
            lambda dump: postgres.run("psql", "-v", "ON_ERROR_STOP=1", url, input=dump),
        )
