"""What a SQL store avoids doing: more statements, parsing again, and long work under its lock."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from numasched import InvalidRequest, Scheduler, StoreError, open_store
from numasched.cli._main import main
from numasched.stores._backend import Write
from numasched.testing import make_request
from tests.stores.support import Mirror, change, claim, floating, guests, host, pinned, two_hosts


@pytest.fixture
def store(durable_url):
    with open_store(durable_url) as store:
        store.import_fleet(two_hosts())
        yield store


def spy_on(monkeypatch, owner, method):
    """Return a list that gets the first argument of each call."""
    calls, original = [], getattr(owner, method)

    def spy(first, *others):
        if first not in ("SELECT 1", "PRAGMA schema_version"):  # a ping, and the check for a restore
            calls.append(first)
        return original(first, *others)

    monkeypatch.setattr(owner, method, spy)
    return calls


def test_catching_up_takes_one_statement_and_parses_only_what_is_new(store, backend, monkeypatch):
    claim(backend, "a", floating("stays"), floating("goes"))
    mirror = Mirror(backend)
    claim(backend, "a", pinned("comes", 1), drop=["goes"])
    store.disable_host("b")
    store.report("b", up=False)
    store.add_host(host("c"))
    statements = spy_on(monkeypatch, backend._connection, "_execute")
    parsed = spy_on(monkeypatch, backend._codec, "allocation")
    mirror.catch_up()
    assert (len(statements), len(parsed)) == (1, 1)
    assert mirror.hosts == Mirror(backend).hosts


def test_an_aggregate_that_did_not_change_is_not_parsed_again(store, backend):
    store.set_aggregate({"name": "stays", "hosts": ["a"]})
    mirror = Mirror(backend)
    (before,) = mirror.aggregates
    store.set_aggregate({"name": "new"})
    assert mirror.catch_up().aggregates[0] is before


@pytest.mark.parametrize("durable_url", ["postgresql"], indirect=True)
def test_claims_and_releases_with_their_ids_commit_in_one_statement(backend, monkeypatch):
    claim(backend, "a", floating("old"))
    changes = change(backend, "a", floating("one"), drop=["old"]), change(backend, "b", floating("two"))
    statements = spy_on(monkeypatch, backend._connections.for_write(), "_execute")
    assert backend.commit(Write(changes, spent=(("old", "r"),), unspent=(("one", "r"), ("two", "r"))))
    assert len(statements) == 1
    assert Mirror(backend).guests() == {"a": ["one"], "b": ["two"]}
    assert backend.spent([("old", "r")]) and backend.released(["old"])


def test_a_lost_race_writes_no_part_of_a_release(backend):
    claim(backend, "a", floating("old"))
    changes = change(backend, "a", drop=["old"]), change(backend, "b", floating("new"))
    claim(backend, "b", floating("rival"))
    assert not backend.commit(Write(changes, spent=(("old", "r"),)))
    assert Mirror(backend).guests() == {"a": ["old"], "b": ["rival"]}
    assert not backend.spent([("old", "r")]) and not backend.released(["old"])


@pytest.mark.parametrize("late", [False, True], ids=["all new", "one spent"])
def test_calls_that_share_a_commit_look_up_their_ids_together(store, backend, monkeypatch, late):
    scheduler, started = Scheduler(store), threading.Barrier(7)
    requests = [make_request(1, 64, instance=f"vm{number}", request_id="boot") for number in range(6)]
    if late:
        scheduler.schedule(requests[0])
        scheduler.release("vm0")
    lookups = spy_on(monkeypatch, backend, "spent")
    with ThreadPoolExecutor(6) as pool:
        with scheduler._committer._lock:  # the calls gather meanwhile
            calls = [pool.submit(lambda r: (started.wait(), scheduler.schedule(r)), r) for r in requests]
            started.wait()
            time.sleep(0.3)
        errors = [type(call.exception()) for call in calls if call.exception()]
    assert errors == [InvalidRequest] * late
    assert sum(len(host.allocations) for host in store.export_fleet().hosts) == 6 - late
    assert late or len(lookups) < 6


def test_under_its_lock_an_import_encodes_only_the_hosts_that_changed_meanwhile(store, backend, monkeypatch):
    exclusively, encoded = backend.exclusively, spy_on(monkeypatch, backend._codec, "encode_host")

    def meddle_first(action):
        claim(backend, "a", floating("late"))
        encoded.clear()
        return exclusively(action)

    monkeypatch.setattr(backend, "exclusively", meddle_first)
    store.import_fleet({"hosts": [host(name, traits=["CUSTOM_NEW"]) for name in "abc"]})
    assert [host.name for host in encoded] == ["a"]
    assert [(guests(host), host.traits) for host in store.export_fleet().hosts] == [
        (names, {"CUSTOM_NEW"}) for names in (["late"], [], [])
    ]


def test_the_release_command_reads_only_the_hosts_of_its_instance(store, backend, durable_url):
    claim(backend, "a", floating("vm"))
    connection = backend._connection
    connection._call(
        lambda: connection._execute("UPDATE numasched_store_hosts SET document = '' WHERE name = 'b'")
    )
    assert main(["release", "vm", "--store", durable_url]) == 0
    assert guests(store.host("a")) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [('"vm"', "[]"), ('"host_cell"', '"cell"'), ('"vcpus":[0]', '"vcpus":[-1]'), ("PCPU", "pcpu")],
)
def test_damage_to_any_part_of_an_allocation_is_found(store, backend, old, new):
    claim(backend, "a", pinned("vm", 1))
    damage = f"UPDATE numasched_store_allocations SET document = replace(document, '{old}', '{new}')"
    backend._connection._call(lambda: backend._connection._execute(damage))
    with pytest.raises(StoreError, match="damaged"):
        store.export_fleet()
