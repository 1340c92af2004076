"""An exception at any point of a call leaves a SQL store usable, with no transaction or lock open."""

import inspect
import itertools
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from numasched import InvalidFleet, Scheduler, open_store
from numasched.testing import make_request
from tests.stores.support import finish, host, start, two_hosts

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

CONNECTION = re.compile(r"_sql.(session|connection|sqlite|postgresql)\.py|contextlib\.py")
DRIVER = re.compile(r"psycopg.")
DRIVER_STRIDE = 1 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 41


def refused_removal(scheduler, name):
    with suppress(InvalidFleet):
        scheduler.store.remove_host(name)


CALLS = {
    "a claim": lambda scheduler, name: scheduler.schedule(make_request(1, 64, instance=name)),
    "an exclusive write": lambda scheduler, name: scheduler.store.set_aggregate({"name": name}),
    "a rollback": refused_removal,
    "many rows": lambda scheduler, name: scheduler.store.import_fleet(
        {"hosts": [host(letter, traits=[f"CUSTOM_{name}"]) for letter in "ab"]}
    ),
}


def interrupted(call, files, point, error):
    """Raise at one of the points in these files where a signal handler could. Return what came out."""
    points = itertools.count()

    def profile(frame, event, argument):
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        in_files = files.search(frame.f_code.co_filename) and frame.f_code.co_name != "__del__"
        if (starts or event == "c_return") and in_files and next(points) == point:
            raise error

    sys.setprofile(profile)
    try:
        call()
    except BaseException as caught:
        return caught
    finally:
        sys.setprofile(None)
    return None


def assert_survives(url, call, files, stride, error=KeyboardInterrupt):
    impatient = f"{url}?timeout=2" if url.startswith("sqlite") else f"{url}?options=-clock_timeout%3D20s"
    with open_store(impatient) as store, ThreadPoolExecutor(1) as thread:
        store.import_fleet(two_hosts())
        other = store if ":memory:" in url else open_store(impatient)
        scheduler = Scheduler(store)
        for point in itertools.count(0, stride):
            name = f"N{point}"
            # The exception stays alive during the checks, as it does in a handler or at a prompt.
            caught = interrupted(lambda name=name: call(scheduler, name), files, point, error)
            if caught is None:
                break
            # psycopg's own cleanup of a batch may fail, and raise in place of the interrupt.
            assert isinstance(caught, error) or files is DRIVER, point
            other.set_device_profile({"name": "theirs", "groups": [{"resources:PGPU": point + 1}]})
            thread.submit(store.set_aggregate, {"name": "ours", "metadata": {"point": name}}).result(10)
            scheduler.release(name)
            fleet = other.export_fleet()
            assert scheduler.fleet == fleet, point
            assert fleet.hosts[0].traits == fleet.hosts[1].traits
            assert not any(host.allocations for host in fleet.hosts)
            assert any(aggregate.metadata for aggregate in fleet.aggregates)
        other.close()
    assert point > 10


@pytest.mark.parametrize("call", CALLS)
def test_an_interrupt_at_any_point_in_the_connection(durable_url, call):
    assert_survives(durable_url, CALLS[call], CONNECTION, 1)


def test_an_ordinary_exception_from_a_signal_handler(durable_url):
    assert_survives(durable_url, CALLS["an exclusive write"], CONNECTION, 3, TimeoutError)


def test_sqlite_in_memory_keeps_its_data():
    assert_survives("sqlite:///:memory:", CALLS["an exclusive write"], CONNECTION, 1)


@pytest.mark.parametrize("call", ["a claim", "many rows"])
def test_an_interrupt_inside_psycopg(postgres, call):
    with postgres.database() as url:
        assert_survives(url, CALLS[call], DRIVER, DRIVER_STRIDE)


def test_an_interrupt_while_reconnecting(durable_url):
    with open_store(durable_url) as store:
        store.import_fleet(two_hosts())
        for point in itertools.count():
            finish(start(int))  # a fork closes the connection
            caught = interrupted(lambda: store.host("a"), CONNECTION, point, KeyboardInterrupt)
            store.set_aggregate({"name": "zone"})
            if caught is None:
                break
            assert isinstance(caught, KeyboardInterrupt)
    assert point > 10


def test_a_fork_while_a_store_is_half_built(tmp_path, monkeypatch):
    def profile(frame, event, argument):
        code = frame.f_code
        if event == "return" and code.co_name == "__init__" and "_sql" in code.co_filename:
            forks.append(start(int))

    forks, errors_in_hooks = [], []
    monkeypatch.setattr(sys, "unraisablehook", errors_in_hooks.append)
    open_store(tmp_path / "fleet.db").close()
    sys.setprofile(profile)
    try:
        store = open_store(tmp_path / "fleet.db")
    finally:
        sys.setprofile(None)
    store.close()
    finish(*forks)
    assert forks and errors_in_hooks == []
