"""What every backend promises a scheduler."""

import threading
from datetime import UTC, datetime, timedelta

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from numasched.errors import StoreError
from numasched.formats import load_fleet
from numasched.formats._documents.fleet import read_host
from numasched.model import Aggregate, DeviceProfile, Role
from numasched.stores import open_store
from numasched.stores._backend import HostChange, StoredHost, Write, nothing_known
from numasched.stores._internal import change_of, edit_host
from numasched.stores._memory import MemoryBackend
from numasched.stores._store import backend_of
from tests.stores.support import Mirror, change, claim, floating, guests, host, pinned, two_hosts


def test_an_empty_store_has_empty_lists_not_unchanged_ones(store_url):
    with open_store(store_url) as store:
        assert backend_of(store).changes(None, nothing_known)[1:] == ({}, {}, (), (), True, {}, ())


def test_the_first_read_has_everything_and_the_next_nothing(backend):
    mirror = Mirror(backend)
    assert [stored.host for stored in mirror.hosts.values()] == [read_host(host(name)) for name in "ab"]
    assert mirror.catch_up()[1:] == ({}, {}, None, None, False, {}, None)


def test_only_the_changed_host_is_reported_even_to_a_reader_that_keeps_nothing(backend):
    cursor = Mirror(backend).cursor
    claim(backend, "b", pinned("vm", 1))
    changes = backend.changes(cursor, nothing_known)
    assert {name: (guests(stored.host), stored.generation) for name, stored in changes.hosts.items()} == {
        "b": (["vm"], backend.read_host("b").generation)
    }


def test_a_reader_is_not_told_of_its_own_claim(backend):
    mirror = Mirror(backend)
    own = change(backend, "a", pinned("mine", 1))
    assert backend.commit(Write((own,), step=7))
    mirror.hosts["a"] = StoredHost(own.after, own.generation + 7)
    claim(backend, "b", pinned("theirs", 1))
    assert list(mirror.catch_up().hosts) == ["b"]


def test_a_changed_host_keeps_the_known_objects_that_did_not_change(backend):
    claim(backend, "a", pinned("stays", 1), pinned("goes", 2), pinned("changes", 3))
    mirror = Mirror(backend)
    before = mirror.hosts["a"].host
    claim(backend, "a", pinned("changes", 5), pinned("comes", 6), drop=["goes", "changes"])
    after = mirror.catch_up().hosts["a"].host
    assert after == backend.read_host("a").host
    assert [list(held.cells[0].pins.values()) for held in after.allocations] == [[1], [5], [6]]
    assert after.allocations[0] is before.allocations[0]
    assert after.cells is before.cells


def test_a_new_inventory_reaches_a_reader_that_knows_the_old(store, backend):
    mirror = Mirror(backend)
    store.disable_host("a")
    assert mirror.catch_up().hosts["a"].host.enabled is False


@pytest.mark.parametrize("count", [1, 2], ids=["one claim", "two claims"])
def test_a_stale_generation_is_refused(backend, count):
    stale = change(backend, "a", *[pinned(f"late{cpu}", cpu) for cpu in (1, 2)[:count]])
    claim(backend, "a", pinned("first", 1))
    assert backend.commit(Write((stale,))) is False
    assert guests(backend.read_host("a").host) == ["first"]


def test_a_refused_write_changes_nothing_at_all(backend):
    good, stale = change(backend, "a", floating("one")), change(backend, "b", floating("two"))
    claim(backend, "b", floating("first"))
    mirror = Mirror(backend)
    assert not backend.commit(
        Write((good, stale), {"g": 0}, {"x": Aggregate("x")}, {"p": DeviceProfile("p")})
    )
    assert mirror.catch_up()[1:] == ({}, {}, None, None, False, {}, None)
    assert backend.holdings("one") == []
    assert backend.commit(Write((good,), {"g": 0}))


def test_a_group_generation_guards_claims_on_different_hosts(backend):
    mirror = Mirror(backend)
    assert not backend.commit(Write((change(backend, "a", floating("one")),), {"web": 1}))
    assert backend.commit(Write((change(backend, "a", floating("one")),), {"web": 0}, step=1))
    assert not backend.commit(Write((change(backend, "b", floating("two")),), {"web": 0}))
    assert mirror.catch_up().groups == {"web": 1}
    assert backend.commit(Write((change(backend, "b", floating("two")),), {"web": 1}, step=2**32))
    assert mirror.catch_up().groups == Mirror(backend).groups == {"web": 1 + 2**32}


def test_a_group_gives_its_generation_and_where_its_members_are(backend):
    assert backend.members("wéb") == (0, set())
    claim(backend, "a", floating("one", server_group="wéb"))
    claim(backend, "a", floating("other", server_group="db"), floating("loner"))
    assert backend.commit(
        Write((change(backend, "b", floating("two", server_group="wéb")),), {"wéb": 0}, step=1)
    )
    assert backend.members("wéb") == (1, {("a", "one"), ("b", "two")})
    claim(backend, "a", drop=["one"])
    assert backend.members("wéb") == (1, {("b", "two")})


def test_hosts_groups_and_lists_of_one_name_do_not_mix(store, backend):
    store.add_host(host("aggregate"))
    mirror = Mirror(backend)
    assert backend.commit(
        Write((change(backend, "aggregate", floating("vm")),), {"a": 0, "profile": 0}, step=1)
    )
    changes = mirror.catch_up()
    assert (list(changes.hosts), *changes[2:5]) == (["aggregate"], {"a": 1, "profile": 1}, None, None)


@pytest.mark.parametrize(
    ("first", "second", "allowed"),
    [
        (None, None, False),
        ("source", None, False),
        ("destination", "destination", False),
        ("source", "destination", True),
    ],
)
@pytest.mark.parametrize("groups", [{}, {"g": 0}], ids=["alone", "with a group"])
def test_an_instance_has_one_destination_and_one_other_allocation(backend, first, second, allowed, groups):
    claim(backend, "a", floating("vm", role=first))
    before = backend.read_host("b").generation
    assert backend.commit(Write((change(backend, "b", floating("vm", role=second)),), groups)) is allowed
    assert (backend.read_host("b").generation > before) is allowed


def test_one_write_cannot_place_an_instance_twice(backend):
    assert not backend.commit(Write(tuple(change(backend, name, floating("vm")) for name in "ab")))
    assert backend.holdings("vm") == []


def test_removals_come_before_additions(backend):
    claim(backend, "b", floating("vm"))
    assert backend.commit(Write((change(backend, "a", floating("vm")), change(backend, "b", drop=["vm"]))))
    assert [name for name, _ in backend.holdings("vm")] == ["a"]
    assert backend.released(["vm"]) == set()


@pytest.mark.parametrize("destination", "ab")
def test_holdings_list_the_source_and_then_the_destination(backend, destination):
    claim(backend, destination, floating("vm", role="destination"), floating("other"))
    claim(backend, "b", floating("vm", role="source"))
    held = [(name, allocation.role) for name, allocation in backend.holdings("vm")]
    assert held == [("b", Role.SOURCE), (destination, Role.DESTINATION)]


def test_a_removed_host_is_reported_and_its_generations_never_repeat(store, backend):
    mirror, sleeper = Mirror(backend), Mirror(backend)
    stale = change(backend, "a", floating("vm"))
    assert backend.commit(Write((HostChange("a", stale.generation, None),), step=1))
    assert mirror.catch_up().hosts == {"a": None}
    assert list(backend.changes(None, sleeper.hosts.get).hosts) == ["b"]
    assert list(Mirror(backend).hosts) == backend.host_names() == ["b"]
    assert backend.read_host("a") is None
    assert not backend.commit(Write((stale._replace(generation=stale.generation + 1),)))

    store.add_host(host("a", traits=["CUSTOM_NEW"]))
    assert not backend.commit(Write((stale,)))
    again = sleeper.catch_up().hosts["a"]
    assert again.generation > stale.generation + 1
    assert again.host.traits == {"CUSTOM_NEW"}


def test_removing_a_host_frees_its_instances(backend):
    claim(backend, "a", floating("vm"))
    assert backend.commit(Write((HostChange("a", backend.read_host("a").generation, None),)))
    claim(backend, "b", floating("vm"))
    assert [name for name, _ in backend.holdings("vm")] == ["b"]


def test_a_host_cannot_be_added_twice(backend):
    assert not backend.commit(Write((change_of(None, read_host(host("a"))),)))


def test_each_list_is_reported_whole_and_only_when_it_changed(backend):
    x, y, profile = Aggregate("x", ("a",)), Aggregate("y"), DeviceProfile("x")
    mirror = Mirror(backend)
    assert backend.commit(Write(aggregates={"y": y, "x": x}))
    assert mirror.catch_up()[3:5] == ((y, x), None)
    assert backend.commit(Write(device_profiles={"x": profile}))
    assert mirror.catch_up()[3:5] == (None, (profile,))
    assert backend.catalogue() == ((y, x), (profile,), ())
    assert backend.commit(Write(aggregates={"x": None}, device_profiles={"x": None}))
    assert mirror.catch_up()[3:5] == ((y,), ())


def test_a_refusal_under_the_exclusive_lock_leaves_the_transaction_usable(backend):
    good, stale = change(backend, "a", floating("one")), change(backend, "b", floating("two"))
    claim(backend, "b", floating("first"))

    def write():
        assert not backend.commit(Write((good, stale)))
        assert not backend.commit(Write((change(backend, "a", floating("first")),)))
        return backend.commit(Write((good,)))

    assert backend.exclusively(write)
    assert Mirror(backend).guests() == {"a": ["one"], "b": ["first"]}


def test_an_edit_starts_again_after_a_lost_race(backend):
    seen = []

    def disable(host):
        if not seen:
            claim(backend, "a", floating("racer"))
        seen.append(guests(host))
        return attrs.evolve(host, enabled=False)

    edit_host(backend, "a", disable)
    assert seen == [[], ["racer"]]
    after = backend.read_host("a").host
    assert (after.enabled, guests(after)) == (False, ["racer"])


def test_an_edit_that_changes_nothing_writes_nothing(backend):
    before = backend.read_host("a")
    edit_host(backend, "a", attrs.evolve)
    assert backend.read_host("a") == before


def test_threads_share_a_store_and_lose_no_claim(any_url):
    def work(number):
        for step in range(10):
            while not backend.commit(Write((change(backend, "a", floating(f"{number}-{step}")),))):
                pass

    with open_store(any_url) as store:
        store.import_fleet(two_hosts())
        backend = backend_of(store)
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len(store.host("a").allocations) == 40


def test_a_first_generation_is_the_step(backend):
    assert backend.commit(Write((change_of(None, read_host(host("c"))),), step=2**32))
    assert backend.read_host("c").generation == 2**32


def test_a_spent_request_id_is_refused_for_that_instance_alone(backend):
    key, others = ("vé", "r\\é"), (("vé", "r2"), ("other", "r\\é"))
    claim(backend, "a", floating("vé"))
    assert backend.commit(Write((change(backend, "a", drop=["vé"]),), spent=(key,)))
    assert backend.spent([key, *others]) == {key}
    again = (change(backend, "b", floating("vé")),)
    assert not backend.commit(Write(again, unspent=(key,)))
    assert backend.commit(Write(again, unspent=others))


def test_the_clock_is_in_utc(backend):
    assert backend.now().utcoffset() == timedelta(0)
    assert abs(backend.now() - datetime.now(UTC)) < timedelta(minutes=1)


def test_memory_takes_a_fleet_as_it_is_and_can_do_without_a_clock():
    fleet = load_fleet({"hosts": [host("a", allocations=[floating("vm")]), host("b")]})
    backend = MemoryBackend(fleet, clock=False)
    assert backend.read_host("a").host is fleet.hosts[0]
    assert backend.now() is None
    assert not backend.commit(Write((change(backend, "b", floating("vm")),)))


def test_a_closed_store_refuses_every_call(store, backend):
    write, cursor = Write((change(backend, "a", floating("vm")),)), Mirror(backend).cursor
    store.close()
    store.close()
    for call in (
        lambda: backend.changes(cursor, nothing_known),
        lambda: backend.commit(write),
        lambda: backend.holdings("vm"),
        backend.catalogue,
        backend.now,
        store.export_fleet,
        lambda: store.remove_host("a"),
    ):
        with pytest.raises(StoreError, match="is closed"):
            call()


_STEP = st.tuples(
    st.sampled_from(["toggle", "move", "own", "host", "enable", "report", "read"]),
    st.sampled_from("abc"),
    st.integers(0, 3),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(steps=st.lists(_STEP, max_size=25))
def test_a_reader_that_catches_up_at_any_time_has_what_a_new_one_has(store, backend, steps):
    mirror = Mirror(backend)
    for action, name, number in steps:
        stored = backend.read_host(name)
        if action == "read":
            mirror.catch_up()
        elif stored is None:
            store.add_host(host(name, hypervisor_version=number))
        elif action == "host":
            backend.commit(Write((HostChange(name, stored.generation, None),)))
        elif action == "report":
            store.report(
                name, **[{"up": False}, {"up": True}, {"metrics": {"inlet": 1}}, {"metrics": {}}][number]
            )
        elif action == "own":  # a reader applies its own write, and its cursor stays behind
            mirror.catch_up()
            vm = f"vm{number}"
            own = change(backend, name, *[floating(vm)] * (vm not in guests(stored.host)), drop=[vm])
            if backend.commit(Write((own,), step=5)):
                mirror.hosts[name] = StoredHost(own.after, own.generation + 5)
        elif action == "enable":
            (store.enable_host if number % 2 else store.disable_host)(name)
        else:
            vm = f"vm{number}"
            held = vm in guests(stored.host)
            added = [] if held and action == "toggle" else [floating(vm, flavor=f"f{stored.generation}")]
            backend.commit(Write((change(backend, name, *added, drop=[vm]),)))
    mirror.catch_up()
    assert mirror.hosts == Mirror(backend).hosts
