import json
import re
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from numasched import Scheduler, dump, load_fleet, open_store
from numasched.testing import CONFIG
from tests.postgres import postgres  # noqa: F401
from tests.released.stored import REQUESTS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/sqlite.db"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "1.0.0"


def assert_whole_and_usable(store, document):
    assert store.export_fleet() == load_fleet(document)
    written = yaml.safe_load(document.read_text(encoding="utf-8"))
    assert json.loads(json.dumps(dump(store.export_fleet()))) == json.loads(json.dumps(written))
    unindexed = Scheduler(document).store
    projects = {held.project_id for host in store.export_fleet().hosts for held in host.allocations} - {None}
    assert projects
    for project in projects:
        assert store.usage(project) == unindexed.usage(project) != {}
        assert store.find_project(project) == unindexed.find_project(project)
    scheduler = Scheduler(store, CONFIG)
    (zipper,) = scheduler.schedule(REQUESTS[1])
    assert (zipper.host, zipper.reconfigurations[0].replaces) == ("a", ("aes",))
    assert scheduler.confirm("mover")
    assert scheduler.schedule({"instance": "mover", "operation": "live-migrate"})[0].host == "a"


@each_release
def test_a_sqlite_store_and_its_document_open_whole(release, tmp_path):
    with open_store(shutil.copy(release / "sqlite.db", tmp_path), create=False) as store:
        assert_whole_and_usable(store, release / "sqlite.yaml")


def load_dump(server, url, release):
    server.run("psql", "-v", "ON_ERROR_STOP=1", url, input=(release / "postgresql.sql").read_text("utf-8"))


@pytest.fixture
def old_url(postgres):  # noqa: F811
    """A PostgreSQL store as release 1.0.0 left it."""
    with postgres.database() as url:
        load_dump(postgres, url, RELEASES[0])
        yield url


@each_release
def test_a_postgresql_store_and_its_document_open_whole(release, postgres):  # noqa: F811
    with postgres.database() as url:
        load_dump(postgres, url, release)
        with open_store(url, create=False) as store:
            assert_whole_and_usable(store, release / "postgresql.json")


def test_a_backup_of_the_first_release_can_be_restored_under_a_running_scheduler(tmp_path):
    backup = shutil.copy(RELEASES[0] / "sqlite.db", tmp_path)
    with open_store(tmp_path / "fleet.db") as store:
        scheduler = Scheduler(store, CONFIG)
        with closing(sqlite3.connect(backup)) as old, closing(sqlite3.connect(tmp_path / "fleet.db")) as live:
            old.backup(live)
        assert scheduler.fleet == load_fleet(RELEASES[0] / "sqlite.yaml")
        assert scheduler.revert("mover")


def assert_every_old_statement_is_refused(kind, url, connection, error, parameters):
    """``statements.json`` has every statement that 1.0.0 sends after it has connected."""
    statements = json.loads((RELEASES[0] / "statements.json").read_text())[kind]

    def run_and_undo(sql):
        connection.execute("BEGIN")
        try:
            connection.execute(sql, dict.fromkeys(re.findall(parameters, sql)))
        finally:
            connection.execute("ROLLBACK")

    run_and_undo(statements["swap"])
    run_and_undo(statements["feed_with_contents"])
    open_store(url, create=False).close()
    assert len(statements) >= 19
    for name, sql in statements.items():
        # SQLite refuses to write to a view before it reads it. The next call gives the advice.
        with pytest.raises(error, match=r"upgrade numasched|is a view|UPSERT a view") as caught:
            run_and_undo(sql)
        assert "upgrade numasched" in str(caught.value) or not sql.startswith(("SELECT", "WITH")), name


def test_a_running_process_of_the_first_release_is_stopped_on_sqlite(tmp_path):
    path = shutil.copy(RELEASES[0] / "sqlite.db", tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        assert_every_old_statement_is_refused("sqlite", path, connection, sqlite3.Error, r":(\w+)")


def test_a_running_process_of_the_first_release_is_stopped_on_postgresql(old_url):
    import psycopg

    with psycopg.connect(old_url, autocommit=True, prepare_threshold=0) as connection:
        assert_every_old_statement_is_refused(
            "postgresql", old_url, connection, psycopg.Error, r"%\((\w+)\)s"
        )


def test_the_migration_starts_again_after_a_deadlock_with_an_old_process(old_url):
    import psycopg

    stores = []
    opener = threading.Thread(target=lambda: stores.append(open_store(old_url)))
    with psycopg.connect(old_url) as old:
        old.execute("SET deadlock_timeout = '1min'; SELECT FROM numasched_hosts")
        opener.start()
        while not old.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall():
            time.sleep(0.01)
        old.execute("SELECT FROM numasched_generations")
    opener.join()
    with stores[0] as store:
        assert_whole_and_usable(store, RELEASES[0] / "postgresql.json")


def test_other_roles_keep_their_privileges(old_url, postgres):  # noqa: F811
    grants = """
        CREATE ROLE "Old-worker" LOGIN PASSWORD 'x';
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "Old-worker";
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO "Old-worker";
    """
    postgres.run("psql", "-v", "ON_ERROR_STOP=1", old_url, input=grants)
    open_store(old_url).close()
    with open_store(old_url.replace("postgres@", "Old-worker:x@"), create=False) as store:
        assert_whole_and_usable(store, RELEASES[0] / "postgresql.json")
        scheduler = Scheduler(store, CONFIG)
        scheduler.schedule({"instance": "new", "request_id": "boot", "flavor": {"vcpus": 1, "memory_mb": 64}})
        assert scheduler.release("new")
