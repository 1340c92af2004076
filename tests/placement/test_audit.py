"""Lost replies, outages and drift, and how they are repaired."""

import logging
import socket
from datetime import timedelta

import pytest
from keystoneauth1.adapter import Adapter
from keystoneauth1.noauth import NoAuth
from keystoneauth1.session import Session

import numasched
from numasched import NoValidHost, Scheduler, StoreError, StoreUnavailable
from numasched.openstack import MirroredStore, Placement
from numasched.testing import make_host, make_request
from tests.placement.service import TOKEN
from tests.placement.support import (
    CLAIMING,
    RELEASING,
    assert_mirrored,
    at,
    cut,
    interrupted,
    kinds,
    move,
    pinned,
    rows,
)

NOW = timedelta()


pytestmark = pytest.mark.usefixtures("no_head_start")


def test_a_lost_reply_is_asked_again_and_claims_once(service, line, scheduler, plain):
    line.after = cut(CLAIMING, times=1)
    scheduler.schedule(make_request(4, pinned=True, num_instances=2))
    assert len(rows(plain)) == 2
    assert_mirrored(service, plain)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_repeated_call_finishes_a_pending_batch(service, line, scheduler, other, plain, side):
    batch = make_request(4, pinned=True, instances=["v1", "v2"])
    interrupted(line, side, CLAIMING, scheduler.schedule, batch)
    assert rows(plain) == [("a", "v1", "", "pending"), ("b", "v2", "", "pending")]
    pins = [host.allocations[0].cells for host in plain.export_fleet().hosts]
    assert [selection.allocation.cells for selection in Scheduler(other).schedule(batch)] == pins
    assert_mirrored(service, plain)


def test_a_pending_batch_that_is_then_vetoed_goes_whole(service, line, scheduler, plain, both_commit_modes):
    batch = make_request(12, pinned=True, instances=["v1", "v2", "v3"])
    interrupted(line, "before", CLAIMING, scheduler.schedule, batch)
    service.add_consumer("b", PCPU=20)
    with pytest.raises(NoValidHost):
        scheduler.schedule(batch)
    assert (rows(plain), service.used("a")) == ([], {})


def test_an_outage_leaves_one_claim_pending_and_no_more(line, scheduler, plain):
    scheduler.schedule(pinned("v0"))
    line.before = cut()
    for instance in ("v1", "v2", "v3"):
        with pytest.raises(StoreUnavailable):
            scheduler.schedule(pinned(instance))
    assert rows(plain) == [("a", "v0", "", "active"), ("b", "v1", "", "pending")]


@pytest.mark.parametrize("ending", ["release", "confirm", "revert"])
def test_a_repeated_call_finishes_a_release(service, line, scheduler, plain, ending):
    scheduler.schedule(pinned("vm"))
    scheduler.schedule(move("vm"))
    interrupted(line, "before", RELEASING, getattr(scheduler, ending), "vm")
    assert len(rows(plain)) == 2
    getattr(scheduler, ending)("vm")
    assert [row[:3] for row in rows(plain)] == {
        "confirm": [("b", "vm", "")],
        "revert": [("a", "vm", "")],
    }.get(ending, [])
    assert_mirrored(service, plain)


def test_a_releasing_row_is_not_handed_out_as_a_claim(service, line, scheduler, plain):
    scheduler.schedule(pinned("vm"))
    (old,) = service.consumers("a")
    interrupted(line, "before", RELEASING, scheduler.release, "vm")
    scheduler.schedule(pinned("vm"))
    assert old not in service.consumers("a")
    assert len(rows(plain)) == 1
    assert_mirrored(service, plain)


def test_a_host_is_disabled_even_while_placement_is_down(line, store):
    line.before = cut()
    with pytest.raises(StoreUnavailable, match="the store has the change"):
        store.disable_host("a")
    line.mend()
    assert not store.host("a").enabled
    assert kinds(store.sync()) == [("traits", "a", True)]


def test_the_audit_gives_up_a_claim_only_after_its_lease(service, line, store, scheduler, plain):
    scheduler.schedule(pinned("vm"))
    interrupted(line, "after", CLAIMING, scheduler.schedule, move("vm"))
    assert store.audit() == store.sync() == ()
    assert kinds(store.audit(lease=NOW, dry_run=True)) == [("abandoned-claim", "b", False)]
    assert kinds(store.audit(lease=NOW)) == [("abandoned-claim", "b", True)]
    assert rows(plain) == [("a", "vm", "", "active")]
    assert_mirrored(service, plain)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_claim_that_stalls_past_its_lease_is_made_again(service, line, scheduler, other, plain, side):
    audits = []
    setattr(line, side, at(CLAIMING, lambda: audits.extend(other.audit(lease=NOW))))
    scheduler.schedule(pinned("vm"))
    assert kinds(audits) == [("abandoned-claim", "a", True)]
    assert rows(plain) == [("a", "vm", "", "active")]
    assert_mirrored(service, plain)


@pytest.mark.parametrize("side", ["before", "after"])
def test_work_done_during_an_audit_is_not_taken_for_drift(service, line, store, other, plain, side):
    busy = Scheduler(other)
    busy.schedule(pinned("goes"))

    def work():
        busy.release("goes")
        busy.schedule(pinned("comes", force_hosts=["a"]))

    setattr(line, side, at(f"GET /resource_providers/{service.providers()['a']['uuid']}/allocations", work))
    assert store.audit() == ()
    assert rows(plain) == [("a", "comes", "", "active")]
    assert_mirrored(service, plain)


def test_a_repair_that_crosses_a_release_leaves_no_orphan(service, line, store, other, plain):
    Scheduler(plain).schedule(pinned("vm"))
    line.before = at(CLAIMING, lambda: Scheduler(other).release("vm"))
    assert kinds(store.sync()) == [("missing-consumer", "a", True), ("orphan", "a", True)]
    assert (rows(plain), service.used("a")) == ([], {})


def test_the_remains_of_a_failed_write_do_not_block_a_consumer(service, store, scheduler, plain):
    scheduler.schedule(pinned("vm"))
    (consumer,) = service.consumers("a")
    service.call("DELETE", f"/allocations/{consumer}")
    empty = {"allocations": {}, "consumer_generation": None, "consumer_type": "NUMASCHED"}
    service.call("PUT", f"/allocations/{consumer}", {**empty, "project_id": "p", "user_id": "numasched"})
    assert kinds(store.sync()) == [("missing-consumer", "a", True)]
    assert_mirrored(service, plain)


def test_sync_catches_up_with_a_process_that_has_no_mirror(service, line, store, scheduler, plain):
    store.add_host(make_host("old", legacy=True))
    for instance, host in [("released", "a"), ("rebuilt", "a"), ("reshaped", "old")]:
        scheduler.schedule(pinned(instance, force_hosts=[host]))
    unaware = Scheduler(plain)
    unaware.release("released")
    unaware.schedule(move("rebuilt", "rebuild"))
    plain.remove_host("b")
    plain.add_host(make_host("c"))
    unaware.schedule(pinned("new", force_hosts=["c"]))
    numasched.operations.reshape(plain, "old")
    expected = [
        ("amounts", "old"),
        ("inventory", "old"),
        ("missing-consumer", "c"),
        ("missing-provider", "c"),
        ("orphan", "a"),
        ("stale-provider", "b"),
    ]
    before = plain.export_fleet()
    line.calls.clear()
    assert kinds(store.sync(dry_run=True)) == [(*drift, False) for drift in expected]
    assert plain.export_fleet() == before
    assert all(call.startswith("GET") for call in line.calls)
    assert kinds(store.sync()) == [(*drift, True) for drift in expected]
    assert_mirrored(service, plain)


def test_an_emptied_placement_is_filled_again(service, store, scheduler, plain):
    scheduler.schedule(make_request(4, pinned=True, num_instances=3))
    service.empty()
    assert all(drift.repaired for drift in store.audit())
    assert_mirrored(service, plain)


def test_nothing_foreign_is_touched(service, line, store, plain):
    second = MirroredStore(numasched.open_store("memory://"), Placement(line, owner="second"))
    second.add_host(make_host("c"))
    Scheduler(second).schedule(pinned("vm"))
    service.add_provider("nova", VCPU=8)
    service.add_consumer("nova", "NUMASCHED", "numasched", VCPU=1)
    service.add_consumer("a", "INSTANCE", "numasched", VCPU=1)
    service.add_consumer("b", "NUMASCHED", "second", VCPU=1)
    before = {name: service.consumers(name) for name in service.providers()}
    store.remove_host("b")
    assert kinds(store.audit(lease=NOW)) == [
        ("foreign-consumer", "a", False),
        ("foreign-consumer", "b", False),
    ]
    assert {name: service.consumers(name) for name in service.providers()} == before
    assert [
        inventory["total"] - inventory["reserved"] for inventory in service.get("b", "inventories").values()
    ] == [0]


def test_a_provider_with_a_foreign_child_stays_with_no_room(service, store, plain):
    service.add_provider("their-nic", service.providers()["a"]["uuid"], VCPU=1)
    plain.remove_host("a")
    plain.disable_host("b")
    assert kinds(store.sync()) == [
        ("refused", "a", False),
        ("stale-provider", "a", False),
        ("traits", "b", True),
    ]
    assert (service.get("a", "inventories"), len(service.get("their-nic", "inventories"))) == ({}, 1)


def test_a_mistyped_owner_changes_nothing(service, line, scheduler, plain):
    scheduler.schedule(pinned("vm"))
    before = plain.export_fleet()
    drifts = MirroredStore(plain, Placement(line, owner="mistyped")).audit(lease=NOW)
    assert kinds(drifts) == [("foreign-provider", "a", False), ("foreign-provider", "b", False)]
    assert plain.export_fleet() == before
    assert_mirrored(service, plain)


def test_a_port_where_nothing_listens_is_an_unavailable_store(service, plain, caplog):
    caplog.set_level(logging.DEBUG)
    plain.add_host(make_host("a"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        store = MirroredStore(plain, Placement(url, TOKEN))
        with pytest.raises(StoreUnavailable, match=f"Placement at {url} cannot be reached") as failure:
            Scheduler(store).schedule(pinned("vm"))
    assert rows(plain) == []
    assert (failure.value.__cause__, failure.value.__context__) == (None, None)
    assert url in caplog.text
    assert TOKEN not in f"{failure.value} {store!r} {caplog.text}"


def test_a_user_who_may_not_write_holds_no_pins(service, store, plain):
    headers = {"X-Auth-Token": TOKEN, "X-Roles": "admin"}
    adapter = Adapter(Session(auth=NoAuth(service.url)), additional_headers=headers)
    scheduler = Scheduler(MirroredStore(plain, Placement(adapter)))
    scheduler.schedule(pinned("v1"))
    headers["X-Roles"] = "member"
    with pytest.raises(StoreError, match=r"403 .* roles admin and service") as failure:
        scheduler.schedule(pinned("v2"))
    assert not isinstance(failure.value, StoreUnavailable)
    assert TOKEN not in str(failure.value)
    assert rows(plain) == [("a", "v1", "", "active")]
