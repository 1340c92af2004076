"""Placement follows every kind of write, and may veto a claim."""

from datetime import timedelta

import attrs
import pytest

import numasched
from numasched import NoValidHost, NumaschedWarning, Scheduler, operations
from numasched.openstack import MirroredStore, Placement
from numasched.testing import make_fleet, make_fpga, make_host, make_nic, make_request
from tests.placement.support import CONF, assert_mirrored, kinds, move, pinned, rows

CLAIM = {"PCPU": 4, "MEMORY_MB": 2048}


def test_a_host_is_one_provider_with_the_room_that_the_fit_sees(service, line):
    conf = {"DEFAULT": {"cpu_allocation_ratio": 2.5, "reserved_host_disk_mb": 1025}}
    store = MirroredStore(numasched.open_store("memory://"), Placement(line), conf)
    store.add_host(make_host("a", disk_gb=90, resources={"CUSTOM_KEY": 3}, traits=["CUSTOM_FAST"]))
    found = service.get("a", "inventories")
    assert {
        n: (e["total"], e["reserved"], e["allocation_ratio"], e["max_unit"]) for n, e in found.items()
    } == {
        "VCPU": (8, 0, 2.5, 8),
        "PCPU": (24, 0, 1.0, 24),
        "MEMORY_MB": (65536, 512, 1.0, 65536),
        "DISK_GB": (90, 2, 1.0, 90),
        "CUSTOM_KEY": (3, 0, 1.0, 3),
    }
    assert set(service.get("a", "traits")) == {
        "CUSTOM_FAST",
        "CUSTOM_NUMASCHED_FLAT",
        "HW_CPU_HYPERTHREADING",
    }
    assert store.audit() == ()


def test_a_claim_and_a_release_are_one_call_each(service, line, scheduler, plain):
    (first,) = scheduler.schedule(pinned("vm", project_id="shop"))
    (consumer,) = service.consumers("a")
    found = service.call("GET", f"/allocations/{consumer}")
    assert (found["consumer_type"], found["project_id"], service.used("a")) == ("NUMASCHED", "shop", CLAIM)
    assert scheduler.schedule(pinned("vm", project_id="shop"))[0].allocation == first.allocation
    assert scheduler.release("vm")
    assert line.calls[1:] == ["POST /allocations", f"DELETE /allocations/{consumer}"]
    assert (rows(plain), service.used("a")) == ([], {})


def test_readers_see_the_metadata_that_was_written_and_no_more(store, plain):
    allocation = {"instance": "old", "resources": {"VCPU": 1}, "metadata": {"note": "kept"}}
    store.update_host(make_host("a", allocations=[allocation]))
    assert store.host("a").allocations[0].metadata == {"note": "kept"}
    assert store.export_fleet().host("a") == store.host("a")
    assert rows(plain) == [("a", "old", "", "active")]


@pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")
def test_a_guest_whose_cpus_are_gone_stays_mirrored_until_it_moves(service, scheduler, store, plain):
    scheduler.schedule(pinned("vm", force_hosts=["a"]))
    (consumer,) = service.consumers("a")
    assert store.report("a", hardware={"vcpus": 4, "memory_mb": 1024}) == ["vm"]
    assert (list(service.consumers("a")), service.used("a"), store.audit()) == ([consumer], CLAIM, ())
    scheduler.schedule({"instance": "vm", "operation": "migrate"})
    scheduler.confirm("vm")
    assert (service.used("a"), service.used("b")) == ({}, CLAIM)
    store.report("c", hardware=make_host("c", allocations=[{"instance": "old", "resources": {"VCPU": 1}}]))
    assert_mirrored(service, plain)


def test_a_batch_is_one_write(service, line, scheduler, plain):
    placed = scheduler.schedule(make_request(4, pinned=True, num_instances=5))
    assert {selection.host for selection in placed} == {"a", "b"}
    assert line.calls[1:] == ["POST /allocations"]
    assert_mirrored(service, plain)


@pytest.mark.parametrize("ending", ["confirm", "revert", "release"])
@pytest.mark.parametrize(
    ("host", "vcpus"), [("b", 6), ("a", 6), ("a", 4)], ids=["away", "in place", "in place and alike"]
)
def test_a_move_holds_both_ends_until_it_ends(
    service, scheduler, plain, host, vcpus, ending, both_commit_modes
):
    (before,) = scheduler.schedule(pinned("vm"))
    (source,) = service.consumers("a")
    (after,) = scheduler.schedule(pinned("vm", vcpus, name="other", operation="resize", force_hosts=[host]))
    (destination,) = service.consumers(host).keys() - {source}
    assert rows(plain) == sorted([("a", "vm", "source", "active"), (host, "vm", "destination", "active")])
    assert getattr(scheduler, ending)("vm")
    assert_mirrored(service, plain)
    left = [(held.cells, held.role) for stored in plain.export_fleet().hosts for held in stored.allocations]
    assert (left, [*service.consumers("a"), *service.consumers("b")]) == {
        "confirm": ([(after.allocation.cells, None)], [destination]),
        "revert": ([(before.allocation.cells, None)], [source]),
        "release": ([], []),
    }[ending]


def test_what_changes_no_count_needs_no_call(service, line, store, scheduler, plain):
    store.update_host(make_host("a", devices=[make_nic(), make_nic(cell=1)]))
    scheduler.schedule(pinned("vm", force_hosts=["a"]))
    line.calls.clear()
    attached = scheduler.attach_port("vm", {"id": "p", "vnic_type": "direct", "physnet": "physnet0"})
    assert len(attached.allocation.devices) == len(plain.host("a").allocations[0].devices) == 1
    scheduler.detach_port("vm", "p")
    scheduler.schedule(move("vm", "rebuild"))
    store.update_host(attrs.evolve(store.host("a"), metrics={"cpu.percent": 5}))
    assert line.calls == []
    assert_mirrored(service, plain)


def test_hosts_are_updated_disabled_and_removed(service, store, scheduler, plain):
    scheduler.schedule(pinned("vm"))
    store.update_host(make_host("a", memory_mb=131072))
    store.disable_host("a")
    store.remove_host("b")
    assert service.get("a", "inventories")["MEMORY_MB"]["total"] == 131072
    assert "COMPUTE_STATUS_DISABLED" in service.get("a", "traits")
    store.enable_host("a")
    assert "COMPUTE_STATUS_DISABLED" not in service.get("a", "traits")
    assert_mirrored(service, plain)


def test_a_reshape_is_one_step_in_placement_too(service, line, store, scheduler, plain):
    store.add_host(make_host("old", legacy=True))
    scheduler.schedule(pinned("vm", force_hosts=["old"]))
    scheduler.schedule(make_request(2, instance="floating", force_hosts=["old"]))
    assert service.used("old") == {"VCPU": 6, "MEMORY_MB": 4096}
    consumers = set(service.consumers("old"))
    line.calls.clear()
    operations.reshape(store, "old", cpu_shared_set="7,15,23,31")
    assert [call for call in line.calls if not call.startswith("GET")] == ["POST /reshaper"]
    assert service.used("old") == {"PCPU": 4, "VCPU": 2, "MEMORY_MB": 4096}
    assert set(service.consumers("old")) == consumers
    assert_mirrored(service, plain)


def test_a_class_that_a_foreign_consumer_holds_outlives_a_reshape_with_no_room(service, store, scheduler):
    store.add_host(make_host("old", legacy=True))
    scheduler.schedule(pinned("vm", force_hosts=["old"]))
    theirs = service.add_consumer("old", VCPU=2)
    operations.reshape(store, "old", cpu_dedicated_set="0-31")
    vcpu = service.get("old", "inventories")["VCPU"]
    assert (vcpu["reserved"], service.used("old")) == (vcpu["total"], {**CLAIM, "VCPU": 2})
    service.call("DELETE", f"/allocations/{theirs}")
    assert kinds(store.sync()) == [("inventory", "old", True)]
    assert "VCPU" not in service.get("old", "inventories")


def test_the_agent_and_the_audit_of_instances_are_mirrored(service, store, plain):
    operations.Agent(store, "b").claim(pinned("vm"))
    assert service.used("b") == CLAIM
    operations.audit(store, {"vm": "deleted"}, release=True, grace=timedelta())
    assert (service.used("b"), rows(plain)) == ({}, [])


def test_a_veto_sends_the_guest_to_the_next_host(service, scheduler, plain, both_commit_modes):
    theirs = service.add_consumer("a", PCPU=22)
    assert scheduler.rank(pinned("vm"))[0].host == "a"
    assert scheduler.schedule(pinned("vm"))[0].host == "b"
    assert rows(plain) == [("b", "vm", "", "active")]
    assert service.consumers("a") == {theirs: {"PCPU": 22}}


def test_vetoes_everywhere_are_a_refusal_that_says_so(service, scheduler, plain):
    for host in "ab":
        service.add_consumer(host, PCPU=22)
    with pytest.raises(NoValidHost) as refusal:
        scheduler.schedule(pinned("vm"))
    (reason,) = refusal.value.explanation.hosts["b"].reasons
    assert reason.code == "vetoed"
    assert "exceed the capacity" in str(reason)
    assert rows(plain) == []


def test_a_vetoed_batch_is_all_or_none(service, scheduler, plain):
    service.add_consumer("b", PCPU=22)
    with pytest.raises(NoValidHost):
        scheduler.schedule(make_request(12, pinned=True, num_instances=3))
    assert (rows(plain), service.used("a")) == ([], {})
    assert [
        selection.host for selection in scheduler.schedule(make_request(12, pinned=True, num_instances=2))
    ] == [
        "a",
        "a",
    ]


def test_a_vetoed_move_leaves_the_guest_where_it_was(service, scheduler, plain, both_commit_modes):
    scheduler.schedule(pinned("vm"))
    service.add_consumer("b", PCPU=22)
    with pytest.raises(NoValidHost):
        scheduler.schedule(move("vm"))
    assert (rows(plain), service.used("a")) == ([("a", "vm", "", "active")], CLAIM)


def test_a_vetoed_claim_has_programmed_nothing(service, store, scheduler):
    store.update_host(make_host("a", devices=[make_fpga({"A": 1, "B": 1}, configured=["A"])]))
    service.add_consumer("a", VCPU=8, MEMORY_MB=65000)
    with pytest.raises(NoValidHost):
        scheduler.schedule(make_request(extra_specs={"accel:functions": "B"}))
    assert store.host("a").devices[0].configured == ("A",)


def test_a_host_that_is_someone_elses_is_never_taken(service, store, scheduler):
    service.add_provider("0-nova", VCPU=8)
    before = service.providers()["0-nova"]
    with pytest.warns(NumaschedWarning, match="0-nova: provider .* is not ours"):
        store.add_host(make_host("0-nova"))
    assert scheduler.rank(pinned("vm"))[0].host == "0-nova"
    assert scheduler.schedule(pinned("vm"))[0].host == "a"
    assert kinds(store.audit()) == [("foreign-provider", "0-nova", False)]
    store.remove_host("0-nova")
    assert service.providers()["0-nova"] == before


@pytest.mark.parametrize("how", ["update_host", "import_fleet"])
def test_guests_that_already_run_are_never_vetoed(service, store, plain, how):
    service.add_consumer("a", MEMORY_MB=60000)
    running = [{"instance": f"vm{mb}", "resources": {"MEMORY_MB": mb}} for mb in (9000, 1000)]
    host = make_host("a", allocations=running)
    with pytest.warns(NumaschedWarning, match="no room for vm9000"):
        getattr(store, how)(host if how == "update_host" else make_fleet([host]))
    assert (len(rows(plain)), service.used("a")) == (2, {"MEMORY_MB": 61000})
    assert kinds(store.sync()) == [("foreign-consumer", "a", False), ("refused", "a", False)]


def test_what_a_process_without_the_mirror_did_causes_no_false_veto(service, scheduler, plain):
    scheduler.schedule(make_request(12, pinned=True, instances=["v1", "v2", "v3", "v4"]))
    Scheduler(plain).release("v1")
    assert scheduler.schedule(pinned("v5", 12))[0].host == "a"
    plain.add_host(make_host("c"))
    assert scheduler.schedule(pinned("v6", 12))[0].host == "c"
    assert_mirrored(service, plain)


def test_names_that_placement_cannot_spell_are_mirrored_too(service, line):
    store = MirroredStore(numasched.open_store("memory://"), Placement(line), CONF)
    names = ["h" * 254 + "1", "h" * 254 + "2", "né &?#%s/"]
    store.import_fleet(
        make_fleet([make_host(name, resources={"KEYS": 1}, traits=["FAST"]) for name in names])
    )
    with pytest.warns(NumaschedWarning, match="CUSTOM_KEYS"):
        request = make_request(extra_specs={"resources:KEYS": 1}, num_instances=3, project_id="p" * 255)
    Scheduler(store).schedule(request)
    assert [len(service.consumers(name)) for name in service.providers()] == [1, 1, 1]
    assert store.audit() == ()
