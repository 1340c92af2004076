"""A process that is stopped by SIGSTOP while it holds the store-wide lock."""

import itertools
import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest

from numasched import Scheduler, StoreUnavailable, open_store
from numasched.stores._backend import Write
from numasched.stores._internal import change_of
from numasched.stores._store import backend_of
from numasched.testing import make_host, make_request
from tests.stores.support import finish, guests, host, start, two_hosts

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

LOCK_TIMEOUT_S = 3
VM = make_request(1, 64, instance="vm", force_hosts=["a"])


def zone(owner):
    return {"name": "zone", "hosts": ["a"], "metadata": {"owner": owner}}


@contextmanager
def frozen(call, function, skip=0):
    """Run the call in a process that stops as it enters ``function``. Give a function that continues it."""

    def work():
        def profile(frame, event, argument):
            if event == "call" and frame.f_code.co_qualname.endswith(function) and next(calls) == skip:
                os.kill(os.getpid(), signal.SIGSTOP)

        calls = itertools.count()
        sys.setprofile(profile)
        try:
            sender.send(call())
        except StoreUnavailable as error:
            sender.send(error)

    def resume():
        os.kill(process.pid, signal.SIGCONT)
        finish(process)
        return receiver.recv()

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = start(work)
    try:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        yield resume
    finally:
        process.kill()


@pytest.fixture
def store(postgres):
    with postgres.database() as url:
        with open_store(url) as patient:  # on a busy machine, making the tables outlasts the short timeout
            patient.import_fleet(two_hosts())
        with open_store(f"{url}?options=-clock_timeout%3D{LOCK_TIMEOUT_S}s") as store:
            yield store


@pytest.mark.parametrize("function", ["Backend.host_names", "._run"], ids=["reading", "writing"])
def test_postgresql_takes_the_lock_away_before_a_claim_gives_up(store, function):
    scheduler = Scheduler(store)
    with frozen(lambda: store.set_aggregate(zone("stale")), function) as resume:
        started = time.monotonic()
        scheduler.schedule(VM)
        assert 0.5 < time.monotonic() - started < LOCK_TIMEOUT_S
        store.set_aggregate(zone("new"))
        before = store.export_fleet()
        assert isinstance(resume(), StoreUnavailable)
    assert store.export_fleet() == before


@pytest.mark.parametrize("waiter", ["a claim", "an exclusive write"])
def test_a_process_frozen_in_the_middle_of_a_statement_is_ended_by_a_waiter(store, waiter):
    """The server counts it as active, so its idle timeout does not apply."""
    backend, scheduler = backend_of(store), Scheduler(store)

    def send_a_batch():
        store.add_host(host("lost"))
        backend._connection._call(lambda: backend._connection._cursor.executemany("SELECT %s", [[1]] * 200))

    with frozen(lambda: backend.exclusively(send_a_batch), "_maybe_prepare_gen", 150) as resume:
        started = time.monotonic()
        scheduler.schedule(VM) if waiter == "a claim" else store.set_aggregate(zone("new"))
        assert time.monotonic() - started >= LOCK_TIMEOUT_S
        assert isinstance(resume(), StoreUnavailable)
    after = store.export_fleet()
    assert len(after.hosts) == 2 and (after.aggregates or after.hosts[0].allocations)


def test_a_write_that_encodes_slowly_keeps_the_lock(store):
    def slow_down(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "encode_host":
            time.sleep(LOCK_TIMEOUT_S / 10)

    backend = backend_of(store)
    write = Write(tuple(change_of(None, make_host(f"h{number}")) for number in range(8)))
    sys.setprofile(slow_down)
    try:
        assert backend.exclusively(lambda: backend.commit(write))
    finally:
        sys.setprofile(None)
    assert len(store.export_fleet().hosts) == 10


def test_on_sqlite_writers_are_unavailable_until_it_continues(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/fleet.db?timeout=0.2") as store:
        store.import_fleet(two_hosts())
        scheduler = Scheduler(store)
        with frozen(lambda: store.set_aggregate(zone("slow")), "Backend.host_names") as resume:
            assert scheduler.select(VM)[0].host == "a"
            with pytest.raises(StoreUnavailable, match="locked"):
                scheduler.schedule(VM)
            assert resume() == []
        scheduler.schedule(VM)
        assert guests(store.host("a")) == ["vm"] and store.export_fleet().aggregates
