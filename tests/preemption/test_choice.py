import pickle

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, dump, load_request
from numasched.testing import CONFIG, make_gpus, make_host, make_mig_gpus, make_request
from tests.preemption.support import cloud, findings, guest, held, host, outcome, spot, urgent

APART = {"name": "g", "policy": "anti-affinity"}
TOGETHER = {"name": "g", "policy": "affinity"}


def refusal(scheduler, request):
    with pytest.raises(NoValidHost) as caught:
        scheduler.schedule(request)
    return caught.value


def test_nothing_is_preempted_unless_it_is_asked_for_and_needed():
    scheduler = cloud([host("a", 4), host("b", 4)], spot("s", on="a"))
    assert outcome(scheduler.schedule(urgent())) == [("b",)]
    assert refusal(scheduler, guest("other", priority=99)).explanation.preemption is None


@pytest.mark.parametrize(
    "guests, expected",
    [
        ([spot("a1", 8, 2, "a"), spot("b1", 4, 1, "b"), spot("b2", 4, -5, "b")], ("b", "b1", "b2")),
        ([spot("a1", 8, 1, "a"), spot("b1", 4, 1, "b"), spot("b2", 4, -5, "b")], ("a", "a1")),
        ([spot("a1", 8, 1, "a", memory_mb=4096), spot("b1", 8, 1, "b")], ("b", "b1")),
    ],
    ids=["lowest priority", "fewest victims", "weighers"],
)
def test_the_order_of_hosts(guests, expected):
    assert outcome(cloud([host("a"), host("b")], *guests).schedule(urgent(cpus=8))) == [expected]


def test_the_smallest_guest_that_suffices_is_taken():
    scheduler = cloud([host("a")], spot("large", 6), spot("small", 2))
    assert scheduler.schedule(urgent(cpus=2))[0].victims == ("small",)


def test_victims_must_be_on_one_cell():
    guests = [spot("s1", 2), spot("s2", 2), guest("f1", 2), guest("f2", 2)]
    scheduler = cloud([host("a", 4, sockets=2)], *guests)
    assert len({held(scheduler, name).cells[0].host_cell for name in ("s1", "s2")}) == 2
    refusal(scheduler, urgent())
    assert scheduler.schedule(urgent(cells=2))[0].victims == ("s1", "s2")


def test_victims_are_chosen_to_free_sibling_threads():
    pin = {"resources": {"PCPU": 1}, "preemptible": True}
    guests = [
        {"instance": f"s{cpu}", "cells": [{"host_cell": 0, "pins": {0: cpu}}], **pin} for cpu in range(8)
    ]
    scheduler = cloud([host("a", 4, threads=2, allocations=guests)])
    request = urgent(cpus=2, specs={"hw:cpu_thread_policy": "require"})
    first, second = scheduler.schedule(request)[0].victims
    assert int(second[1:]) - int(first[1:]) == 4


@pytest.mark.parametrize("one_time, enabled", [(False, True), (True, True), (False, False)])
def test_a_device_makes_room_only_if_its_release_frees_it(one_time, enabled):
    gpu = dump(make_host(devices=[make_gpus(1)]).devices[0]) | {"tags": {"one_time_use": str(one_time)}}
    wants = {"pci_passthrough:alias": "gpu:1"}
    scheduler = cloud([host("a", devices=[gpu])], spot("s", 2, specs=wants), spot("t", 2))
    if not enabled:
        scheduler.store.disable_device("a", gpu["address"])
    assert scheduler.explain(urgent(cpus=2, specs=wants)).victims == (("s",) if enabled > one_time else ())


def test_slices_are_freed_where_the_new_one_can_start():
    small = [spot(f"s{n}", 1, specs={"accel:slices": "1g.10gb"}) for n in range(7)]
    scheduler = cloud([host("a", 16, devices=[make_mig_gpus(1)])], *small)
    (selection,) = scheduler.schedule(urgent(cpus=1, specs={"accel:slices": "3g.40gb"}))
    assert {held(scheduler, name).devices[0].start for name in selection.victims} == {4, 5, 6}
    assert findings(scheduler) == []


def test_a_guest_in_a_slot_makes_no_room():
    scheduler = cloud([host("a", 4)])
    scheduler.reserve("acme", guest(None))
    scheduler.schedule(spot("s", reservation="acme"))
    (blocker,) = refusal(scheduler, urgent()).explanation.preemption.blockers
    assert blocker.reason.code == "reserved"
    scheduler.unreserve("acme")
    assert outcome(scheduler.schedule(urgent())) == [("a", "s")]


def test_a_member_in_the_way_of_anti_affinity_is_a_victim():
    scheduler = cloud([host("a")], spot("member", 2, server_group=APART), spot("other", 2, -1))
    assert outcome(scheduler.schedule(urgent(cpus=2, server_group=APART))) == [("a", "member")]


def test_a_member_on_another_host_of_the_rack_is_a_victim():
    group = {"name": "g", "scopes": [{"label": "rack", "policy": "anti-affinity"}]}
    hosts = [host("a", 2, labels={"rack": "r1"}), host("b", labels={"rack": "r1"})]
    scheduler = cloud(hosts, spot("member", 2, on="a", server_group=group))
    assert outcome(scheduler.schedule(urgent(server_group=group))) == [("b", "member")]
    assert findings(scheduler) == []


@pytest.mark.parametrize("scoped", [False, True])
def test_nobody_joins_an_affinity_group_that_a_preemption_splits(scoped):
    group = {"name": "g", "scopes": [{"label": "rack", "policy": "affinity"}]} if scoped else TOGETHER
    hosts = [host("a", 3, labels={"rack": "r1"}), host("b", labels={"rack": "r2"})]
    scheduler = cloud(hosts, spot("member", 2, on="a", server_group=group))
    assert outcome(scheduler.schedule(urgent(server_group=group))) == [("b", "member")]
    refusal(scheduler, guest("third", 1, server_group=group))
    scheduler.release("member")
    assert outcome(scheduler.schedule(guest("third", 1, server_group=group))) == [("b",)]


@pytest.mark.parametrize("scoped", [False, True])
def test_two_members_can_each_take_the_place_of_one(scoped):
    rule = {"label": "rack", "policy": "anti-affinity", "max_per_domain": 2}
    group = {"name": "g", "scopes": [rule]} if scoped else APART | {"max_server_per_host": 2}
    hosts = [host("a", 16, labels={"rack": "r1"}), *[host("b", 2, labels={"rack": "r1"})] * scoped]
    members = [spot(name, 1, on=hosts[-1].name, server_group=group) for name in ("m1", "m2")]
    scheduler = cloud(hosts, *members)
    victims = [scheduler.schedule(urgent(name, server_group=group))[0].victims for name in ("x", "y")]
    assert sorted(victims) == [("m1",), ("m2",)]


def test_the_guest_that_a_hint_asks_to_be_beside_is_kept():
    conf = {**CONFIG, "filter_scheduler": {"enabled_filters": ["SameHostFilter"]}}
    scheduler = cloud([host("a")], spot("friend", 4, -1), spot("other"), conf=conf)
    assert scheduler.schedule(urgent(scheduler_hints={"same_host": ["friend"]}))[0].victims == ("other",)


def test_holders_of_a_shared_provider_on_other_hosts_are_victims():
    pool = {"name": "ceph", "resources": {"DISK_GB": 100}, "hosts": ["a", "b"]}
    guests = [spot(name, 1, on="a", root_gb=size) for name, size in [("s1", 20), ("s2", 40), ("s3", 40)]]
    scheduler = cloud([host("a", 3), host("b", 12)], *guests, shared_providers=[pool])
    assert outcome(scheduler.schedule(urgent("x", root_gb=40))) == [("b", "s2")]
    assert outcome(scheduler.schedule(urgent("y", root_gb=30))) == [("b", "s3")]
    assert findings(scheduler) == []
    refusal(scheduler, guest("third", 1, root_gb=10))
    scheduler.release("s3")
    assert scheduler.schedule(guest("third", 1, root_gb=10))


def test_select_and_explain_show_the_victims_and_claim_takes_them():
    scheduler = cloud([host("a", 4)], spot("s"))
    before, (selection,), explanation = (
        scheduler.fleet,
        scheduler.select(urgent()),
        scheduler.explain(urgent()),
    )
    assert scheduler.fleet == before
    assert (
        selection.victims == explanation.victims == pickle.loads(pickle.dumps(explanation)).victims == ("s",)
    )
    assert (explanation.placed, explanation.best, dump(selection)["victims"]) == (True, ("a",), ["s"])
    assert "Victims:\n  s" in str(explanation)
    assert scheduler.claim(selection).victims == ("s",)
    assert scheduler.claim(scheduler.select(urgent())[0]).victims == ("s",)


def test_a_claim_ends_nobody_once_there_is_room_or_if_its_selection_named_nobody():
    scheduler = cloud([host("a", 4), host("b", 4)], spot("s", on="a"))
    (without_victims,) = scheduler.select(urgent("x"))
    scheduler.schedule(spot("t", priority=1))
    assert not scheduler.claim(without_victims)
    (with_victims,) = scheduler.select(urgent("y"))
    scheduler.release("t")
    assert not scheduler.claim(with_victims)


def test_a_refusal_says_which_priority_would_help():
    scheduler = cloud([host("a")], spot("alice-1", 4, 10), spot("alice-2", 4, 30))
    error = refusal(scheduler, urgent())
    preemption = error.explanation.preemption
    assert (preemption.priority, [blocker.instance for blocker in preemption.blockers]) == (11, ["alice-1"])
    assert "A higher priority would help: 11 or more" in str(error)
    assert "alice-1: has the priority 10" in str(error.explanation)
    assert "alice" not in error.tenant_message + str(error)
    assert scheduler.schedule(urgent(priority=11))


def test_a_refusal_names_the_guests_that_no_priority_ends():
    error = refusal(cloud([host("a")], spot("s", 2), guest("f1", 4), guest("f2", 2)), urgent(cpus=6))
    preemption = error.explanation.preemption
    assert [(blocker.instance, blocker.reason.code) for blocker in preemption.blockers] == [
        ("f1", "not-preemptible")
    ]
    assert preemption.priority is None and "No higher priority would help" in str(error)
    assert refusal(cloud([host("a")], spot("s")), urgent(cpus=9)).explanation.preemption.blockers == ()


def test_the_arrays_follow_hosts_that_come_go_and_change():
    scheduler = cloud([host("b", 4), host("d", 4)], spot("s1", priority=3), spot("s2", priority=3))
    assert scheduler.select(urgent())
    scheduler.store.add_host(host("a", 8, sockets=4))
    for number in range(32):
        scheduler.schedule(spot(f"t{number}", 1, 2))
    scheduler.release("s1")
    scheduler.store.remove_host("b")
    (selection,) = scheduler.select(urgent())
    assert (selection.host, len(selection.victims)) == ("a", 4)
    assert selection == Scheduler(scheduler.fleet, CONFIG).select(urgent())[0]


def test_a_host_of_many_small_guests_gives_the_fewest():
    guests = [make_request(1, 256 + 256 * (n % 2), instance=f"s{n}", preemptible=True) for n in range(160)]
    machine = make_host("a", vcpus=64, memory_mb=61440, reserved_host_memory_mb=0, ram_allocation_ratio=1)
    (selection,) = cloud([machine], *guests).schedule(make_request(1, 20480, priority=1, preempt=True))
    assert len(selection.victims) == 40


@pytest.mark.parametrize("key, value", [("priority", 1.5), ("priority", 2**31), ("preempt", "perhaps")])
def test_bad_values_are_refused_by_key(key, value):
    with pytest.raises(InvalidRequest, match=key):
        load_request({"flavor": {"vcpus": 1, "memory_mb": 1}, key: value})
