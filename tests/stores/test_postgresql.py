"""What only a server can do to a store: commit out of order, restart, and be restored elsewhere."""

import threading
import time
from contextlib import closing

import pytest

from numasched.errors import StoreError, StoreUnavailable
from numasched.stores import open_store
from numasched.stores._backend import Write, nothing_known
from numasched.stores._store import backend_of
from tests.postgres import Postgres
from tests.stores.support import Mirror, change, claim, floating, guests, host, two_hosts

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def url(postgres):
    with postgres.database() as url:
        with open_store(url) as store:
            store.import_fleet(two_hosts())
        yield url


@pytest.fixture
def connect(url):
    stores = []

    def connect():
        stores.append(open_store(url))
        return backend_of(stores[-1])

    yield connect
    for store in stores:
        store.close()


@pytest.fixture
def admin(url):
    with closing(psycopg.connect(url, autocommit=True)) as connection:
        yield connection


def reported(backend, cursor):
    return list(backend.changes(cursor, nothing_known).hosts)


def wait_until_someone_is_blocked(admin):
    while not admin.execute("SELECT FROM pg_locks WHERE NOT granted").fetchall():
        time.sleep(0.01)


def test_a_commit_that_began_first_and_ends_last_is_not_missed(connect):
    slow, quick, mirror = connect(), connect(), Mirror(connect())

    def write():
        claim(slow, "a", floating("slow"))
        claim(quick, "b", floating("quick"))
        assert list(mirror.catch_up().hosts) == ["b"]
        assert mirror.catch_up().hosts == {}

    slow._connection.transaction(write)
    assert list(mirror.catch_up().hosts) == ["a"]


def test_a_long_transaction_does_not_make_readers_see_changes_again(connect, admin):
    admin.execute("BEGIN; SELECT pg_current_xact_id()")
    backend = connect()
    claim(backend, "a", floating("one"))
    cursor = Mirror(backend).cursor
    claim(backend, "b", floating("two"))
    assert reported(backend, cursor) == ["b"]


def test_a_deadlock_is_a_lost_race(connect, admin):
    backend, outcome = connect(), []
    write = Write(tuple(change(backend, name, floating(name)) for name in "ab"))
    thread = threading.Thread(target=lambda: outcome.append(backend.commit(write)))
    admin.execute("SET deadlock_timeout = '1min'")
    with admin.transaction():
        admin.execute("SELECT FROM numasched_store_generations WHERE name = 'b' FOR UPDATE")
        thread.start()
        wait_until_someone_is_blocked(admin)
        admin.execute("SELECT FROM numasched_store_generations WHERE name = 'a' FOR UPDATE")
        thread.join()
    assert outcome == [False]
    assert backend.commit(write)


def test_a_late_boot_sees_the_release_that_its_insert_waited_for(connect, admin):
    releaser, late, outcome, keys = connect(), connect(), [], (("vm", "boot"),)
    claim(releaser, "a", floating("vm"))
    boot = Write((change(late, "b", floating("vm")),), unspent=keys)
    thread = threading.Thread(target=lambda: outcome.append(late.commit(boot)))

    def release():
        assert releaser.commit(Write((change(releaser, "a", drop=["vm"]),), spent=keys))
        thread.start()
        wait_until_someone_is_blocked(admin)

    releaser._connection.transaction(release)
    thread.join()
    assert (outcome, late.holdings("vm")) == ([False], [])


def test_writers_prune_old_request_ids_without_waiting_for_each_other(connect, admin):
    admin.execute("INSERT INTO numasched_store_spent SELECT n, 'old', n FROM generate_series(1, 40) n")
    slow, quick = connect(), connect()

    def write():
        assert slow.commit(Write(spent=(("one", "new"),)))
        assert quick.commit(Write(spent=(("two", "new"),)))

    slow._connection.transaction(write)
    counts = admin.execute("SELECT request_id, count(*) FROM numasched_store_spent GROUP BY 1").fetchall()
    assert dict(counts) == {"old": 8, "new": 2}


def test_reports_and_claims_do_not_wait_for_each_other(url, connect):
    claimer = connect()
    with open_store(f"{url}?options=-clock_timeout%3D2s") as store:
        claimer.exclusively(lambda: (claim(claimer, "a", floating("one")), store.report("a", up=False)))
        late = Write((change(claimer, "a", floating("two")),))
        reporter = backend_of(store)._connection
        assert reporter.transaction(
            lambda: (store.report("a", metrics={"inlet": 1}), claimer.commit(late))[1]
        )
        after = store.host("a")
    assert (guests(after), after.up, after.metrics) == (["one", "two"], False, {"inlet": 1})


def test_reports_of_different_parts_do_not_undo_each_other(url, admin):
    with open_store(url) as first, open_store(url) as second:
        thread = threading.Thread(target=second.report, args=["a"], kwargs={"metrics": {"inlet": 1}})

        def report():
            first.report("a", up=False)
            thread.start()
            wait_until_someone_is_blocked(admin)

        backend_of(first)._connection.transaction(report)
        thread.join()
        assert (first.host("a").up, first.host("a").metrics) == (False, {"inlet": 1})


def test_the_servers_defaults_cannot_weaken_a_commit(connect, admin):
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    assert connect()._connection.read("SHOW synchronous_commit") == [("on",)]


def test_catching_up_reads_a_few_rows_however_the_fleet_grew(url, connect, admin):
    def rows_read():
        sql = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^numasched'"
        return backend._connection.read(sql)[0][0]

    backend = connect()
    mirror = Mirror(backend)
    for step in range(12):  # enough for the driver to prepare the statements, and the server to plan them
        claim(backend, "a", floating(f"early{step}"))
        mirror.catch_up()
    with open_store(url) as store:
        store.import_fleet({"hosts": [host(f"h{n}", allocations=[floating(f"vm{n}")]) for n in range(1000)]})
    mirror.catch_up()
    claim(connect(), "b", floating("one"))

    def count():
        before = rows_read()
        assert list(mirror.catch_up().hosts) == ["b"]
        claim(backend, "b", floating("two"), drop=["one"])
        assert len(backend.holdings("two")) == 1
        assert 0 < rows_read() - before < 100

    backend._connection.transaction(count)


@pytest.fixture(scope="module")
def own_server(postgres):
    """A server whose restarts disturb no other test."""
    with Postgres() as server:
        yield server


@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
def test_the_first_call_after_a_restart_works_and_no_claim_is_lost(own_server, crash):
    url = own_server.new_database()
    with open_store(url) as store, open_store(url) as one, open_store(url) as many, open_store(url) as reader:
        store.import_fleet(two_hosts())
        backend, mirror = backend_of(store), Mirror(backend_of(reader))
        claim(backend, "a", floating("before"))
        single, double = (
            change(backend, "a", floating("x")),
            change(backend, "b", floating("y"), floating("z")),
        )
        own_server.restart(crash=crash)
        assert backend_of(one).commit(Write((single,)))
        assert backend_of(many).commit(Write((double,)))
        store.disable_host("b")
        mirror.catch_up()
        assert mirror.guests() == {"a": ["before", "x"], "b": ["y", "z"]}


def test_a_server_that_is_down_is_unavailable_until_it_is_back(own_server):
    with open_store(own_server.new_database()) as store:
        store.import_fleet(two_hosts())
        write = Write((change(backend_of(store), "a", floating("vm")),))
        own_server.halt()
        try:
            for call in (lambda: backend_of(store).commit(write), lambda: backend_of(store).holdings("vm")):
                with pytest.raises(StoreUnavailable):
                    call()
        finally:
            own_server.start()
        assert backend_of(store).commit(write)


def test_a_connection_lost_in_the_middle_of_a_write_is_an_outage_not_a_refusal(connect, admin):
    backend = connect()
    ((session,),) = backend._connections.for_write().read("SELECT pg_backend_pid()")

    def write():
        claim(backend, "a", floating("vm"))
        admin.execute("SELECT pg_terminate_backend(%s)", [session])
        while admin.execute("SELECT FROM pg_stat_activity WHERE pid = %s", [session]).fetchall():
            time.sleep(0.01)

    with pytest.raises(StoreUnavailable):
        backend.exclusively(write)
    assert guests(backend.read_host("a").host) == []


def test_a_store_that_was_upgraded_meanwhile_is_refused(connect, admin):
    backend = connect()
    admin.execute("UPDATE numasched_alembic_version SET version_num = '9999'")
    admin.execute("ALTER TABLE numasched_store_hosts RENAME TO renamed_by_the_upgrade")
    with pytest.raises(StoreError, match="newer release"):
        backend.read_host("a")


def test_a_dump_works_in_a_cluster_that_has_counted_fewer_transactions(postgres, own_server, url, admin):
    admin.execute("UPDATE numasched_store_generations SET stamp = stamp + 1000000")
    restored = own_server.new_database()
    own_server.run("psql", "-v", "ON_ERROR_STOP=1", restored, input=postgres.run("pg_dump", url))
    with open_store(restored, create=False) as store:
        backend = backend_of(store)
        mirror = Mirror(backend)
        assert list(mirror.hosts) == ["a", "b"]
        assert reported(backend, mirror.cursor) == []
        claim(backend, "b", floating("vm"))
        assert reported(backend, mirror.cursor) == ["b"]


def test_a_schema_of_its_own_lets_a_store_live_beside_other_tables(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE instances (); CREATE SCHEMA claims")
    with open_store(f"{url}?options=-csearch_path%3Dclaims") as store:
        store.add_host(host("a"))
        assert store.host("a").name == "a"
