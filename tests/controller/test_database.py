"""A store in the controller's own database, and behind pgbouncer in transaction mode."""

import asyncio
import os
import signal
import time
from contextlib import suppress

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from numasched import AsyncScheduler, Scheduler, StoreError, StoreUnavailable, open_store
from numasched.stores._internal import backend_of, nothing_known
from tests.controller.support import (
    FLEET,
    boot,
    claims_locked,
    connect,
    guests,
    insert_servers,
    query,
    race_for_quota,
)
from tests.pgbouncer import pooling
from tests.postgres import Postgres

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

SERVERS = "CREATE TABLE servers (id text PRIMARY KEY, host text)"


def test_a_store_lives_beside_a_controllers_tables_and_its_alembic_history(durable_url):
    metadata = sa.MetaData()
    sa.Table("servers", metadata, sa.Column("id", sa.Text, primary_key=True), sa.Column("host", sa.Text))
    engine = sa.create_engine(
        durable_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    metadata.create_all(engine)
    query(durable_url, "CREATE TABLE alembic_version (version_num text)")
    query(durable_url, "INSERT INTO alembic_version VALUES ('abc123')")
    with pytest.raises(StoreError, match="shared=True"):
        open_store(durable_url)
    with pytest.raises(StoreError, match="no store yet"):
        open_store(durable_url, shared=True, create=False)
    with open_store(durable_url, shared=True) as store:
        store.import_fleet(FLEET)
        scheduler = Scheduler(store)
        with engine.connect() as connection:
            options = {"include_name": lambda name, *_: not (name or "").startswith("numasched_")}
            context = MigrationContext.configure(connection, opts=options)
            assert (context.get_current_revision(), compare_metadata(context, metadata)) == ("abc123", [])
        query(durable_url, "CREATE INDEX servers_by_host ON servers (host)")
        scheduler.schedule(boot("vm"), in_transaction=insert_servers)
    with open_store(durable_url, create=False) as store:
        assert (guests(store), query(durable_url, "SELECT * FROM servers")) == (["vm"], [("vm", "a")])


@pytest.fixture
def pooled(postgres, pgbouncer):
    """The pooler's URL of a database with a controller's table. The pool has two sessions in it already."""
    with postgres.database() as direct:
        url = pgbouncer(direct)
        with connect(url) as holder:
            holder.execute("BEGIN")
            query(url, SERVERS)
            holder.execute("COMMIT")
        with open_store(url, shared=True) as store:
            store.import_fleet(FLEET)
        yield url


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+psycopg2"])
def test_schedulers_follow_each_other_through_pgbouncer_and_leave_nothing_in_its_sessions(pooled, driver):
    settings = (
        "SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^(application_name|transaction_)'"
    )
    with open_store(pooled.replace("postgresql", driver)) as one, open_store(pooled) as other:
        schedulers = Scheduler(one), Scheduler(other)
        for number in range(16):  # more than it takes psycopg to prepare a statement
            record = insert_servers if number % 4 < 2 else None
            schedulers[number % 2].schedule(boot(f"vm%{number}", request_id="boot"), in_transaction=record)
            one.report("a", metrics={"inlet": number})
        assert schedulers[0].release("vm%1") and one.usage("acme")["VCPU"] == 15
        other.set_aggregate({"name": "zone", "hosts": ["a"]})
        assert schedulers[0].fleet == schedulers[1].fleet == one.export_fleet()
    for _ in range(4):
        assert query(pooled, f"{settings} UNION ALL SELECT name FROM pg_prepared_statements") == []


def test_a_quota_holds_through_pgbouncer(pooled):
    race_for_quota(pooled, 7)
    assert len(query(pooled, "SELECT id FROM servers")) == 7


def test_a_timeout_ends_a_wait_through_pgbouncer(pooled):
    async def main():
        await scheduler.fleet
        with claims_locked(pooled):
            with pytest.raises(TimeoutError):
                await scheduler.schedule(boot("late"), timeout=0.3)
            assert await scheduler.release("nobody") is False  # it comes after the other has ended
        await scheduler.schedule(boot("vm"))

    with open_store(pooled) as store:
        scheduler = AsyncScheduler(store, timeout=20)
        asyncio.run(main())
        assert guests(store) == ["vm"]


def test_an_option_that_pgbouncer_refuses_is_not_taken_for_an_outage(postgres, pgbouncer):
    with pytest.raises(StoreError, match="unsupported startup parameter") as caught:
        open_store(pgbouncer(postgres.url("postgres")) + "?options=-cwork_mem%3D8MB")
    assert not isinstance(caught.value, StoreUnavailable)


def test_a_crash_that_the_pooler_hides_makes_readers_start_again(postgres):
    with (
        Postgres() as server,
        pooling(server) as through,
        open_store(through(server.url("postgres"))) as store,
    ):
        backend = backend_of(store)
        cursor = backend.changes(None, nothing_known).cursor
        assert not backend.changes(cursor, nothing_known).whole
        with connect(server.url("postgres")) as victim:
            pid = victim.info.backend_pid
            os.kill(pid, signal.SIGKILL)
        for _ in range(300):
            time.sleep(0.05)
            with suppress(Exception):
                if (pid,) not in query(server.url("postgres"), "SELECT pid FROM pg_stat_activity"):
                    break
        assert backend.changes(cursor, nothing_known).whole
