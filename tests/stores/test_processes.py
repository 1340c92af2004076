"""Several processes on one store: races, forks and sudden deaths."""

import ctypes
import itertools
import os
import random
import threading
import time

import pytest

from numasched.formats._documents.fleet import read_allocation
from numasched.model._host import with_allocations
from numasched.stores import open_store
from numasched.stores._backend import Write
from numasched.stores._fork import fork_safe_lock
from numasched.stores._internal import change_of
from numasched.stores._store import backend_of
from tests.stores.support import (
    Mirror,
    change,
    claim,
    finish,
    floating,
    guests,
    host,
    pinned,
    start,
    two_hosts,
)

DEDICATED = {1, 2, 3, 5, 6, 7}

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def shared(durable_url):
    with open_store(durable_url) as store:
        store.import_fleet(two_hosts())
        yield store


def pins(host):
    return [cpu for allocation in host.allocations for cell in allocation.cells for cpu in cell.pins.values()]


def adding(stored, allocation):
    return change_of(
        stored, with_allocations(stored.host, (*stored.host.allocations, read_allocation(allocation)))
    )


def claim_pairs(backend, instances):
    """Give each instance's two halves to a and b in one write."""
    mirror = Mirror(backend)
    for instance in instances:
        names = random.sample("ab", 2)
        while not backend.commit(
            Write(tuple(adding(mirror.hosts[n], floating(instance + n)) for n in names))
        ):
            mirror.catch_up()
        yield instance


def test_eight_processes_fill_a_fleet_with_nothing_given_twice(shared):
    def fill(worker):
        mirror = Mirror(backend_of(shared))
        for attempt in itertools.count():
            mirror.catch_up()
            free = [
                (stored, cpu)
                for stored in mirror.hosts.values()
                for cpu in DEDICATED - set(pins(stored.host))
            ]
            if not free:
                return
            stored, cpu = random.choice(free[:12])
            mirror.backend.commit(Write((adding(stored, pinned(f"{worker}-{attempt}", cpu)),)))

    shared.import_fleet({"hosts": [host(f"h{number}") for number in range(30)]})
    watcher = Mirror(backend_of(shared))
    workers = [start(fill, worker) for worker in range(8)]
    while any(worker.is_alive() for worker in workers):
        watcher.catch_up()
        time.sleep(0.002)
    finish(*workers)
    watcher.catch_up()
    assert [sorted(pins(stored.host)) for stored in watcher.hosts.values()] == [sorted(DEDICATED)] * 32
    assert watcher.hosts == Mirror(backend_of(shared)).hosts


def test_a_reader_never_sees_half_a_write(shared):
    def work(worker):
        assert len(list(claim_pairs(backend_of(shared), [f"{worker}-{step}" for step in range(25)]))) == 25

    watcher = Mirror(backend_of(shared))
    workers = [start(work, worker) for worker in range(4)]
    while any(worker.is_alive() for worker in workers):
        watcher.catch_up()
        assert len(watcher.guests()["a"]) == len(watcher.guests()["b"])
    finish(*workers)
    watcher.catch_up()
    assert len(watcher.guests()["a"]) == 100


def test_racers_for_one_instance_get_one_claim(shared):
    def race(name):
        for step in range(20):
            backend_of(shared).commit(Write((change(backend_of(shared), name, floating(f"vm{step}")),)))

    finish(start(race, "a"), start(race, "b"))
    assert sorted(guests(shared.host("a")) + guests(shared.host("b"))) == sorted(f"vm{n}" for n in range(20))


def test_an_import_of_every_host_gets_through_a_stream_of_claims(shared, tmp_path):
    def stream(name):
        backend = backend_of(shared)
        while not (tmp_path / "stop").exists():
            for add in ([floating(name)], []):
                while not backend.commit(Write((change(backend, name, *add, drop=[name]),))):
                    pass

    names = ["a", "b", *[f"h{number}" for number in range(200)]]
    workers = [start(stream, name) for name in "ab"]
    while len(backend_of(shared).released(["a", "b"])) < 2:
        time.sleep(0.01)
    shared.import_fleet({"hosts": [host(name, traits=["CUSTOM_NEW"]) for name in names]})
    (tmp_path / "stop").touch()
    finish(*workers)
    assert [stored.traits for stored in shared.export_fleet().hosts] == [{"CUSTOM_NEW"}] * len(names)


def test_after_kill_9_every_acknowledged_write_is_there_and_none_by_half(shared):
    def work(life, pipe):
        for instance in claim_pairs(backend_of(shared), (f"{life}-{step}" for step in itertools.count())):
            os.write(pipe, f"{instance}\n".encode())

    acknowledged, rng = set(), random.Random(1)
    for life in range(6):
        ours, theirs = os.pipe()
        worker = start(work, life, theirs)
        os.close(theirs)
        with open(ours) as pipe:
            first = pipe.readline()
            time.sleep(rng.uniform(0, 0.03))
            worker.kill()
            acknowledged.update((first + pipe.read()).split())
        worker.join()
    on_a, on_b = ({name[:-1] for name in guests(stored)} for stored in shared.export_fleet().hosts)
    assert on_a == on_b >= acknowledged
    assert len(acknowledged) >= 6


def test_a_child_goes_on_after_its_parent_has_closed_the_store(shared, durable_url):
    def child():
        claim(backend_of(shared), "a", floating("before"))
        os.write(up[1], b".")
        os.read(down[0], 1)
        claim(backend_of(shared), "a", floating("after"))

    up, down = os.pipe(), os.pipe()
    worker = start(child)
    os.read(up[0], 1)
    claim(backend_of(shared), "b", floating("parent"))
    shared.close()
    os.write(down[1], b".")
    finish(worker)
    for end in (*up, *down):
        os.close(end)
    with open_store(durable_url) as store:
        assert Mirror(backend_of(store)).guests() == {"a": ["before", "after"], "b": ["parent"]}


def test_a_parent_goes_on_after_its_child_has_closed_the_store(shared):
    def child():
        claim(backend_of(shared), "a", floating("child"))
        shared.close()

    mirror = Mirror(backend_of(shared))
    finish(start(child))
    assert list(mirror.catch_up().hosts) == ["a"]


def test_a_fork_that_runs_no_handlers_leaves_the_parent_its_connection(postgres):
    with open_store(postgres.new_database()) as store:
        store.import_fleet(two_hosts())
        backend = backend_of(store)
        session = backend._connection.read("SELECT pg_backend_pid()")
        child = ctypes.PyDLL(None).fork()
        if child == 0:
            try:
                shared_it = backend._connection.read("SELECT pg_backend_pid()") == session
                store.close()
                os._exit(shared_it)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert backend._connection.read("SELECT pg_backend_pid()") == session


def test_a_fork_waits_for_a_thread_that_is_writing(any_url):
    def write_slowly():
        inside.set()
        time.sleep(0.2)
        claim(backend_of(store), "a", floating("thread"))

    def child():
        claim(backend_of(store), "a", floating("child"))
        assert guests(store.host("a")) == ["thread", "child"]

    with open_store(any_url) as store:
        store.import_fleet(two_hosts())
        inside, thread = (
            threading.Event(),
            threading.Thread(target=backend_of(store).exclusively, args=[write_slowly]),
        )
        thread.start()
        inside.wait()
        finish(start(child))
        thread.join()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_fork_does_not_deadlock_with_a_thread_that_nests_locks(order):
    def nest():
        with locks[order[0]]:
            inside.set()
            time.sleep(0.1)
            with locks[order[1]]:
                pass

    def child():
        assert all(lock.acquire(blocking=False) for lock in locks)

    locks = [fork_safe_lock(), fork_safe_lock()]
    inside, thread = threading.Event(), threading.Thread(target=nest)
    thread.start()
    inside.wait()
    finish(start(child))
    thread.join()
