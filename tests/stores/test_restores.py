"""Running schedulers notice a store that went back in time, and give out nothing twice."""

import shutil
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from numasched import Scheduler, StoreUnavailable, open_store
from numasched.testing import make_request
from tests.claims.support import claims_in, pins_in, placed, small_hosts
from tests.postgres import Postgres, free_port
from tests.stores.support import finish, guests, host, start

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

PAIR = make_request(2, 512, pinned=True)


def assert_two_schedulers_go_on(url, back_up, restore, *, loses=True):
    with open_store(url) as store, open_store(url) as other_store:
        store.import_fleet(small_hosts(1))
        first, second = Scheduler(store), Scheduler(other_store)
        kept = placed(first, PAIR, instance="kept")
        backup = back_up()
        late = placed(first, make_request(1, 512, pinned=True), instance="late")
        store.add_host(host("late-host", enabled=False))
        assert first.fleet == second.fleet
        restore(backup)
        # The second scheduler makes as many writes as were lost, before the first one looks again.
        claims = kept | ({} if loses else late)
        for number, scheduler in enumerate([second, second, first, second]):
            claims |= placed(scheduler, PAIR, instance=f"new{number}")
        assert len(set(pins_in(claims))) == 10 + (not loses)
        assert claims_in(store) == claims_in(other_store) == claims
        assert first.fleet == second.fleet == store.export_fleet()
        assert len(first.fleet.hosts) == (1 if loses else 2)
    with open_store(url) as reopened:
        assert claims_in(reopened) == claims


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
    return target


def vacuum_into(source, target):
    """Unlike `copy_database`, this makes a file that is not in WAL mode."""
    with closing(sqlite3.connect(source)) as old:
        old.execute("VACUUM INTO ?", [str(target)])
    return target


@pytest.mark.parametrize("back_up", [copy_database, vacuum_into])
@pytest.mark.parametrize("restore", [copy_database, shutil.move], ids=["in place", "replaced"])
def test_a_restored_sqlite_file(tmp_path, back_up, restore):
    path = tmp_path / "fleet.db"
    assert_two_schedulers_go_on(
        path, lambda: back_up(path, tmp_path / "old.db"), lambda backup: restore(backup, path)
    )


@pytest.mark.parametrize("copy", [shutil.copy, shutil.move])
def test_a_sqlite_file_restored_while_a_fork_has_closed_every_connection(tmp_path, copy):
    def restore(backup):
        finish(start(int))
        copy(backup, path)

    path = tmp_path / "fleet.db"
    assert_two_schedulers_go_on(path, lambda: copy_database(path, tmp_path / "old.db"), restore)


def test_a_sqlite_file_that_is_moved_away_is_unavailable_and_loses_nothing(tmp_path):
    path = tmp_path / "fleet.db"
    with open_store(path) as store:
        store.add_host(host("a"))
        path.rename(tmp_path / "away.db")
        with pytest.raises(StoreUnavailable):
            store.host("a")
        (tmp_path / "away.db").rename(path)
        assert guests(store.host("a")) == []


@pytest.fixture
def pg_restore(postgres):
    """An empty database's URL, a function that dumps it, and one that restores it."""
    with postgres.database() as url:
        yield (
            url,
            lambda: postgres.run("pg_dump", "--format=custom", "--file=dump", url),
            lambda _: postgres.run("pg_restore", "--clean", "--single-transaction", "-d", url, "dump"),
        )


def test_pg_restore_under_live_sessions(pg_restore):
    assert_two_schedulers_go_on(*pg_restore)


def test_a_plain_dump_restored_under_live_sessions(postgres):
    with postgres.database() as url:
        assert_two_schedulers_go_on(
            url,
            lambda: postgres.run("pg_dump", "--clean", url),
            lambda dump: postgres.run("psql", "-v", "ON_ERROR_STOP=1", url, input=dump),
        )


def test_pg_restore_under_busy_schedulers(pg_restore, tmp_path):
    def work(worker):
        scheduler, step = Scheduler(store), 0
        while not (tmp_path / "stop").exists():
            step += 1
            placed(scheduler, PAIR, instance=f"{worker}-{step}")
            (tmp_path / "busy").touch()
        while placed(scheduler, PAIR, instance=f"{worker}-{(step := step + 1)}"):
            pass

    url, back_up, restore = pg_restore
    with open_store(url) as store:
        store.import_fleet(small_hosts(4))
        backup, workers = back_up(), [start(work, worker) for worker in range(2)]
        while not (tmp_path / "busy").exists():
            time.sleep(0.01)
        try:
            for _ in range(3):
                try:
                    restore(backup)
                except RuntimeError as error:  # the server may end a deadlock at the restore's cost
                    assert "deadlock" in str(error)
        finally:
            (tmp_path / "stop").touch()
        finish(*workers)
        assert len(set(pins_in(claims_in(store)))) == 48


@pytest.mark.parametrize("synchronous", [False, True], ids=["a standby that lags", "a synchronous standby"])
def test_a_failover(postgres, synchronous):
    def start_standby():
        standby = servers.enter_context(Postgres(standby_of=primary, streaming=synchronous, port=port))
        if synchronous:
            on_primary("ALTER SYSTEM SET synchronous_standby_names = '*'")
            on_primary("SELECT pg_reload_conf()")
            while on_primary("SELECT sync_state FROM pg_stat_replication") != "sync\n":
                time.sleep(0.05)
        return standby

    def on_primary(sql):
        return primary.run("psql", "-Atc", sql, primary.url("postgres"))

    def fail_over(standby):
        primary.halt(crash=True)
        standby.promote()

    with Postgres() as primary, ExitStack() as servers:
        port = free_port()
        hosts = f"host=127.0.0.1:{primary.port}&host=127.0.0.1:{port}"
        url = f"postgresql://postgres@/postgres?{hosts}&target_session_attrs=read-write"
        assert_two_schedulers_go_on(url, start_standby, fail_over, loses=not synchronous)
