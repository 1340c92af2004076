"""The caller's own rows commit with a write, or nothing does."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, StoreError, open_store
from numasched.testing import make_request
from tests.controller.support import (
    FLEET,
    OverQuota,
    boot,
    connect,
    guests,
    insert_servers,
    query,
    race_for_quota,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

MOVE = {"instance": "vm", "operation": "live-migrate"}


@pytest.fixture
def url(durable, durable_url):
    query(durable_url, "CREATE TABLE servers (id text PRIMARY KEY, host text)")
    return durable_url


def test_it_runs_once_for_each_change_and_not_for_a_repeat_or_a_refusal(store, store_url):
    scheduler, seen = Scheduler(store), []

    def record(cursor, selections):
        assert (cursor is None) == (store_url == "memory://")
        seen.append([(s.instance, s.host, len(store.find(s.instance))) for s in selections])

    for call, argument in [
        (scheduler.schedule, boot("vm")),
        (scheduler.schedule, MOVE),
        (scheduler.revert, "vm"),
        (scheduler.schedule, MOVE),
        (scheduler.confirm, "vm"),
        (scheduler.release, "vm"),
    ]:
        call(argument, in_transaction=record)
        call(argument, in_transaction=record)
    with pytest.raises(NoValidHost):
        scheduler.schedule(boot("huge", 4000), in_transaction=record)
    assert seen == [[("vm", *end)] for end in [("a", 1), ("b", 2), ("a", 1), ("b", 2), ("b", 1), ("b", 0)]]


def test_a_batch_that_is_partly_a_repeat_records_only_its_new_instances():
    scheduler, seen = Scheduler(FLEET), []
    scheduler.schedule(make_request(instance="one"))
    scheduler.schedule(make_request(instances=["one", "two"]), in_transaction=lambda _, new: seen.extend(new))
    assert [selection.instance for selection in seen] == ["two"]


@pytest.mark.parametrize("error", [OverQuota(), StoreError("mine"), sqlite3.OperationalError("locked")])
def test_if_it_raises_nothing_changes_and_the_caller_gets_that_exception(error, durable, url):
    scheduler = Scheduler(durable)

    def fail(cursor, selections):
        cursor.execute("DELETE FROM servers")
        raise error

    scheduler.schedule(boot("vm"), in_transaction=insert_servers)
    for call, argument in [(scheduler.schedule, boot("other")), (scheduler.release, "vm")]:
        with pytest.raises(type(error)) as caught:
            call(argument, in_transaction=fail)
        assert caught.value is error
    assert (guests(durable), query(url, "SELECT * FROM servers")) == (["vm"], [("vm", "a")])
    assert scheduler.fleet == durable.export_fleet()


def test_a_quota_is_checked_in_the_same_way_in_every_store(store):
    scheduler = Scheduler(store)

    def record(cursor, selections):
        if store.usage("acme")["VCPU"] > 2:
            raise OverQuota

    scheduler.schedule(boot("one", 2), in_transaction=record)
    with pytest.raises(OverQuota):
        scheduler.schedule(boot("two"), in_transaction=record)
    assert (guests(store), store.usage("acme")["VCPU"]) == (["one"], 2)


def test_a_quota_holds_across_racing_processes(durable, url):
    race_for_quota(url, 7)
    assert durable.usage("acme")["VCPU"] == 7
    assert [name for (name,) in query(url, "SELECT id FROM servers")] == guests(durable)


def test_a_failed_statement_of_the_caller_raises_the_drivers_error(durable, url):
    query(url, "INSERT INTO servers VALUES ('vm', 'old')")
    with pytest.raises(Exception, match=r"(?i)unique") as caught:
        Scheduler(durable).schedule(boot("vm"), in_transaction=insert_servers)
    assert not isinstance(caught.value, StoreError) and guests(durable) == []


def test_one_failure_in_a_shared_commit_harms_no_other_caller(durable, url):
    scheduler = Scheduler(durable)

    def record(cursor, selections):
        insert_servers(cursor, selections)
        if selections[0].instance == "vm2":
            raise OverQuota

    with ThreadPoolExecutor(5) as pool, scheduler._committer._lock:  # the calls gather meanwhile
        calls = [pool.submit(scheduler.schedule, boot(f"vm{n}"), in_transaction=record) for n in range(5)]
        time.sleep(0.2)
    assert [type(call.exception()) for call in calls if call.exception()] == [OverQuota]
    assert [name for (name,) in query(url, "SELECT id FROM servers")] == guests(durable)
    assert guests(durable) == ["vm0", "vm1", "vm3", "vm4"]


def test_after_a_lost_race_its_rows_are_written_once(durable, url, monkeypatch):
    scheduler, backend = Scheduler(durable), durable._backend
    commit = backend.commit

    def lose_once(write):
        monkeypatch.undo()
        with open_store(url) as other:
            other.disable_host("a")
        return commit(write)

    monkeypatch.setattr(backend, "commit", lose_once)
    scheduler.schedule(boot("vm"), in_transaction=insert_servers)
    assert query(url, "SELECT * FROM servers") == [("vm", "b")]


@pytest.mark.parametrize("durable_url", ["postgresql"], indirect=True)
def test_a_deadlock_over_the_callers_rows_is_a_lost_race(durable, url):
    query(url, "INSERT INTO servers VALUES ('x', ''), ('y', '')")
    has_x, runs = threading.Event(), []

    def record(cursor, selections):
        runs.append(cursor.execute("SET LOCAL deadlock_timeout = '300ms'"))
        cursor.execute("UPDATE servers SET host = host || '+' WHERE id = 'x'")
        has_x.set()
        cursor.execute("UPDATE servers SET host = host || '+' WHERE id = 'y'")

    with connect(url) as rival, ThreadPoolExecutor(1) as pool:
        rival.execute("BEGIN; SET deadlock_timeout = '1min'; SELECT FROM servers WHERE id = 'y' FOR UPDATE")
        call = pool.submit(Scheduler(durable).schedule, boot("vm"), in_transaction=record)
        assert has_x.wait(30)
        rival.execute("SELECT FROM servers WHERE id = 'x' FOR UPDATE; COMMIT")
        call.result(30)
    assert (len(runs), query(url, "SELECT host FROM servers")) == (2, [("+",), ("+",)])


def swallow_an_error(cursor, selections):
    with suppress(Exception):
        cursor.execute("SELECT 1/0" if hasattr(cursor, "pgresult") else "ROLLBACK")


def test_a_transaction_that_it_spoiled_is_not_acknowledged(durable):
    scheduler = Scheduler(durable)
    with pytest.raises(StoreError, match="must not commit, roll back"):
        scheduler.schedule(boot("vm"), in_transaction=swallow_an_error)
    assert guests(durable) == [] and scheduler.schedule(boot("vm"))


def test_it_may_ask_the_scheduler_but_not_write(store):
    scheduler = Scheduler(store)
    for write in (lambda: store.disable_host("b"), lambda: scheduler.schedule(boot("inner"))):
        with pytest.raises(StoreError, match="cannot write"):
            scheduler.schedule(boot("vm"), in_transaction=lambda *_, write=write: write())
    scheduler.schedule(boot("vm"), in_transaction=lambda *_: scheduler.select(boot("inner")))
    assert guests(store) == ["vm"] and scheduler.fleet == store.export_fleet()


async def awaited(cursor, selections):
    pass


@pytest.mark.parametrize("record", [awaited, lambda *given: awaited(*given), "record"])
def test_only_a_plain_function_is_taken(record):
    scheduler = Scheduler(FLEET)
    with pytest.raises(InvalidRequest, match="in_transaction"):
        scheduler.schedule(boot("vm"), in_transaction=record)
    assert guests(scheduler.store) == []
