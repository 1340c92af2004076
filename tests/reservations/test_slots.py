"""Making a reservation, booting into it, and ending it."""

from datetime import timedelta

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import InvalidFleet, InvalidRequest, NoValidHost, Scheduler, dump, load_fleet
from numasched.filters import Filter
from numasched.formats import host_text
from numasched.operations import Agent, audit
from numasched.planning import capacity, make_room
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_allocation,
    assert_valid_handover,
    make_fleet,
    strategies,
)
from tests.groups.racks import APART, TOGETHER, racks
from tests.reservations.support import CONF, GPU, PINNED, WITH_GPU, boot, fleet, held, port, request, slots

EVERYTHING = {"hw:mem_page_size": "2MB", "pci_passthrough:alias": "gpu:1", "accel:slices": "3g.40gb"}


def test_a_guest_gets_exactly_what_its_slot_held_and_gives_it_back(store):
    scheduler = Scheduler(store, CONF)
    (slot,) = scheduler.reserve("acme", request(specs=EVERYTHING, ports=[port("template")]))
    asked = request(specs=EVERYTHING, ports=[{"id": "plain"}, port("own")])
    guest = boot(Scheduler(store, CONF), "vm", asked)
    assert guest.host == slot.host
    assert_valid_handover(slot.allocation, guest.allocation)
    assert_valid_allocation(store.host(guest.host), guest.allocation.request, guest.allocation, CONF)
    assert scheduler.release("vm")
    (again,) = store.host(slot.host).allocations
    assert attrs.evolve(again, claimed_at=slot.allocation.claimed_at) == slot.allocation


@settings(max_examples=40)
@given(st.data())
def test_any_slot_can_be_taken_and_is_held_again(data):
    host = data.draw(strategies.hosts(max_cells=2, max_cards=2, max_guests=2, reservation=True))
    scheduler = Scheduler(make_fleet(host, device_profiles=DEVICE_PROFILES), CONFIG)
    for slot in [own for own in host.allocations if own.is_unused_slot]:
        asked = attrs.evolve(slot.request, instance="guest", reservation="reservation")
        if scheduler.reservations()[0].available:
            assert_valid_handover(slot, scheduler.schedule(asked)[0].allocation)
            scheduler.release("guest")
            assert held(scheduler.fleet)[slot.instance][1] == slot


def test_nobody_else_gets_the_room_and_the_owner_is_not_refused_for_it():
    class Headroom(Filter):
        def host_passes(self, host, request):
            return host.room("PCPU") > 0

    scheduler = Scheduler(fleet(), CONF, filters=[Headroom()])
    scheduler.reserve("acme", PINNED, count=8)
    for keys in ({}, {"force_hosts": ["a"]}, {"priority": 9, "preempt": True}):
        with pytest.raises(NoValidHost):
            scheduler.schedule({**PINNED, **keys})
    assert len(scheduler.schedule({**PINNED, "num_instances": 7, "reservation": "acme"})) == 7
    with pytest.raises(NoValidHost):
        scheduler.schedule({**PINNED, "num_instances": 2, "reservation": "acme"})
    boot(scheduler, "last")
    with pytest.raises(NoValidHost, match="2  its slots of the reservation acme are all in use"):
        boot(scheduler, "one too many")


def test_all_slots_are_held_or_none(scheduler):
    with pytest.raises(NoValidHost, match="instance 9 of 9"):
        scheduler.reserve("acme", PINNED, count=9)
    assert held(scheduler.fleet) == {}


def test_a_repeat_holds_nothing_more(store):
    first = Scheduler(store, CONF).reserve("acme", PINNED, 2)
    scheduler = Scheduler(store, CONF)
    assert scheduler.reserve("acme", {**PINNED, "instance": "ignored"}, 2) == first
    guest = boot(scheduler, "vm")
    assert guest in scheduler.reserve("acme", PINNED, 2)
    assert boot(scheduler, "vm") == guest
    assert len(held(store.export_fleet())) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("acme", request(4), 2), "another request"),
        (("acme", PINNED, 3), "another count"),
        (("acme", PINNED, 2, "2999-01-01"), "another expiry"),
        (("new", PINNED, 0), "count"),
        (("new", PINNED, 1, "2001-01-01"), "in the past"),
        (("new", PINNED, 1, "soon"), "must be a time"),
        (("", PINNED), "reservation"),
        (("n" * 250, PINNED), "at most 223"),
        (("new", {**PINNED, "preempt": True}), "only room that is free"),
        (("new", {"instance": "vm", "operation": "migrate"}), "for new guests"),
    ],
)
def test_a_bad_reservation_is_refused(scheduler, arguments, complaint):
    scheduler.reserve("acme", PINNED, 2)
    with pytest.raises(InvalidRequest, match=complaint):
        scheduler.reserve(*arguments)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"project_id": "other"}, "another project"),
        ({"project_id": None}, "another project"),
        (request(4), "differ in vcpus"),
        (WITH_GPU, "differ in devices"),
        ({"ports": [port("p")]}, "ports"),
        ({"image": {"properties": {"hw_numa_nodes": "2"}}}, "differ in cells"),
        ({"reservation": "acne"}, "did you mean acme"),
        ({"instance": "acme/slot-1"}, "is an unused slot"),
        ({"instance": "outsider"}, "only a boot can take one"),
    ],
)
def test_a_guest_must_match_its_reservation(scheduler, keys, complaint):
    scheduler.reserve("acme", PINNED)
    scheduler.schedule({**PINNED, "instance": "outsider"})
    with pytest.raises(InvalidRequest, match=complaint):
        scheduler.schedule({**PINNED, "instance": "vm", "reservation": "acme", **keys})


def test_another_name_image_and_priority_are_the_same_hardware(scheduler):
    scheduler.reserve("acme", PINNED)
    flavor = {"name": "other", "vcpus": 2, "memory_mb": 512}
    image = {"id": "i", "properties": {"hw_cpu_policy": "dedicated", "hw_cpu_sockets": "2"}}
    guest = boot(scheduler, "vm", flavor=flavor, image=image, priority=3).allocation
    assert (guest.flavor, guest.priority, guest.layout.sockets) == ("other", 3, 2)


def test_a_preemptible_guest_in_a_slot_makes_no_room(scheduler):
    scheduler.reserve("acme", {**PINNED, "preemptible": True}, 8)
    boot(scheduler, "spot", preemptible=True)
    with pytest.raises(NoValidHost):
        scheduler.schedule({**PINNED, "priority": 5, "preempt": True})


def test_ending_it_frees_the_unused_slots_and_leaves_the_guests(store):
    scheduler = Scheduler(store, CONF)
    scheduler.reserve("acme", PINNED, 3)
    guest = boot(scheduler, "vm")
    assert [scheduler.unreserve("acme"), scheduler.unreserve("acme")] == [True, False]
    left = attrs.evolve(guest.allocation, reservation=None, slot=None)
    assert held(store.export_fleet()) == {"vm": (guest.host, left)}
    assert boot(scheduler, "vm").allocation == left  # a late repeat
    scheduler.reserve("acme", PINNED)
    scheduler.release("vm")
    assert list(held(store.export_fleet())) == ["acme/slot-1"]


def test_an_instance_with_the_name_of_a_slot_does_not_lose_the_slot(scheduler):
    scheduler.reserve("acme", PINNED)
    boot(scheduler, "vm")
    scheduler.schedule({**PINNED, "instance": "acme/slot-1"})
    scheduler.release("vm")
    assert (scheduler.reservations()[0].available, len(held(scheduler.fleet))) == (1, 2)


def test_select_claim_and_an_agent_take_slots_too(store):
    scheduler = Scheduler(store, CONF)
    scheduler.reserve("acme", {**PINNED, "force_hosts": ["a"]}, 2)
    asked = {**PINNED, "reservation": "acme"}
    (selection,) = scheduler.select({**asked, "instance": "one"})
    assert scheduler.reservations()[0].available == 2
    assert scheduler.claim(selection).allocation.slot == "acme/slot-1"
    assert Agent(store, "b", CONF).claim({**asked, "instance": "two"}).code == "no-slot"
    assert Agent(store, "a", CONF).claim({**asked, "instance": "two"}).slot == "acme/slot-2"
    assert Agent(store, "a", CONF).claim({**asked, "instance": "three"}).code == "slots-in-use"


def test_a_reservation_in_one_rack_keeps_its_guests_there():
    scheduler = Scheduler(racks())
    plain = {"flavor": {"vcpus": 4, "memory_mb": 512}}
    placed = scheduler.reserve("acme", {**plain, "server_group": {"name": "g", "scopes": [TOGETHER]}}, 3)
    (rack,) = {selection.host[:2] for selection in placed}
    assert boot(scheduler, "vm", plain).allocation.server_group == "g"
    ranking = scheduler.rank({"instance": "vm", "operation": "migrate"})
    assert {ranked.host[:2] for ranked in ranking} <= {rack}
    with pytest.raises(InvalidRequest, match="is not the group g"):
        boot(scheduler, "other", plain, server_group={"name": "h"})


def test_slots_that_are_kept_apart_do_not_keep_their_own_guests_out():
    scheduler = Scheduler(racks())
    group = {"name": "g", "policy": "anti-affinity", "scopes": [APART]}
    asked = {"flavor": {"vcpus": 1, "memory_mb": 512}, "server_group": group}
    scheduler.reserve("acme", asked, 3)
    assert not scheduler.rank(asked)
    assert {boot(scheduler, f"vm{n}", asked).host[:2] for n in range(3)} == {"r0", "r1", "r2"}


def test_a_guests_own_group_is_kept_among_the_slots(scheduler):
    scheduler.reserve("acme", PINNED, 8)
    group = {"name": "g", "policy": "anti-affinity"}
    assert {boot(scheduler, name, server_group=group).host for name in "xy"} == {"a", "b"}
    with pytest.raises(NoValidHost, match="anti-affinity"):
        boot(scheduler, "z", server_group=group)
    scheduler.release("x")
    assert boot(scheduler, "z", server_group=group)


def test_a_one_time_device_is_used_up_by_a_guest_but_not_by_a_slot():
    scheduler = Scheduler(fleet("a", gpu_tags={"one_time_use": "true"}), CONF)
    for _ in range(2):
        scheduler.unreserve("acme")
        scheduler.reserve("acme", WITH_GPU)
    boot(scheduler, "vm", WITH_GPU)
    scheduler.release("vm")
    with pytest.raises(NoValidHost, match="a device of its slot is disabled"):
        boot(scheduler, "next", WITH_GPU)
    scheduler.store.enable_device("a", GPU)
    assert boot(scheduler, "next", WITH_GPU)


@pytest.mark.parametrize("ends", [False, True])
def test_nobody_relies_on_an_unused_slot_to_program_a_function(ends):
    scheduler, gzip = Scheduler(fleet("a"), CONF), request(specs={"accel:functions": "gzip"})
    scheduler.reserve("acme", gzip)
    if ends:
        scheduler.unreserve("acme")
    assert [change.program for change in scheduler.schedule(gzip)[0].reconfigurations] == [("gzip",)]


def test_a_port_that_was_attached_is_no_part_of_the_slot(scheduler):
    (slot,) = scheduler.reserve("acme", request(ports=[port("template")]))
    boot(scheduler, "vm", ports=[port("own")])
    scheduler.attach_port("vm", port("extra"))
    with pytest.raises(InvalidRequest, match="is in a slot"):
        scheduler.detach_port("vm", "own")
    scheduler.release("vm")
    assert held(scheduler.fleet) == {"acme/slot-1": (slot.host, slot.allocation)}
    with pytest.raises(InvalidRequest, match="is an unused slot"):
        scheduler.attach_port("acme/slot-1", port("extra"))


def test_an_export_loads_back_with_its_slots(store):
    scheduler = Scheduler(store, CONF)
    scheduler.reserve("acme", PINNED, 2, "2999-01-01T00:00:00Z")
    boot(scheduler, "vm")
    copy = Scheduler(load_fleet(dump(store.export_fleet())), CONF)
    assert copy.reservations() == scheduler.reservations()
    copy.release("vm")
    assert [instance for _, instance in slots(copy)] == [None, None]


def test_a_slot_in_a_document_needs_its_reservation():
    with pytest.raises(InvalidFleet, match=r"reservation.*is required with slot"):
        load_fleet({"hosts": [{"name": "a", "allocations": [{"instance": "s", "slot": "s"}]}]})


def test_capacity_pictures_events_and_the_audit_tell_slots_from_guests(store):
    scheduler, events = Scheduler(store, CONF), []
    store.subscribe(events.append)
    scheduler.reserve("acme", {**PINNED, "force_hosts": ["a"]}, 2)
    boot(scheduler, "vm")
    assert sorted(event.kind for event in events) == ["claimed", "slot-held", "slot-held", "slot-taken"]
    room = capacity(scheduler, PINNED)
    assert (room.total, room.reserved) == (6, {"acme": 1})
    assert capacity(scheduler, {**PINNED, "reservation": "acme"}).total == 1
    picture = host_text(store.host("a"), width=120)
    assert "vm (in acme/slot-1)" in picture and "acme/slot-2 (unused slot)" in picture
    report = audit(store, {"vm": "active"}, CONF, grace=timedelta(), release=True)
    assert (report.instances, report.findings) == (1, ())


def test_a_reservation_on_many_hosts_follows_its_guests_and_the_fleet():
    scheduler, plain = Scheduler(racks(10)), {"flavor": {"vcpus": 8, "memory_mb": 512}}
    scheduler.reserve("acme", plain, 20)
    taken = {boot(scheduler, f"vm{n}", plain).host for n in range(3)}
    scheduler.store.add_host({"name": "a-new-first-row", "vcpus": 8, "memory_mb": 4096})
    taken.add(boot(scheduler, "vm3", plain).host)
    taken.remove(held(scheduler.fleet)["vm0"][0])
    scheduler.release("vm0")
    open_hosts = {ranked.host for ranked in scheduler.rank({**plain, "reservation": "acme"})}
    assert open_hosts == {host.name for host in racks(10).hosts} - taken


def test_a_new_affinity_group_goes_to_a_host_with_slots_for_all_of_it(scheduler):
    scheduler.schedule({**PINNED, "force_hosts": ["a"], "num_instances": 3})
    scheduler.reserve("acme", PINNED, 5)
    group = {"name": "g", "policy": "affinity"}
    placed = scheduler.schedule({**PINNED, "reservation": "acme", "num_instances": 3, "server_group": group})
    assert {selection.host for selection in placed} == {"b"}


def test_a_refusal_is_explained_and_no_plan_can_help(scheduler):
    scheduler.reserve("acme", {**PINNED, "force_hosts": ["a"]})
    boot(scheduler, "vm")
    asked = {**PINNED, "reservation": "acme"}
    explanation = scheduler.explain(asked)
    assert {tally.code for tally in explanation.tally} == {"no-slot", "slots-in-use"}
    assert explanation.suggestions == ()
    assert make_room(scheduler, asked).plan is None


def test_a_guest_in_a_slot_has_its_own_metadata_and_gets_no_more_devices(scheduler):
    scheduler.reserve("acme", PINNED)
    assert boot(scheduler, "vm", metadata={"owner": "x"}).allocation.metadata == {"owner": "x"}
    with pytest.raises(InvalidRequest, match="is in a slot"):
        scheduler.attach_device("vm", "gpu")
    scheduler.release("vm")
    assert held(scheduler.fleet)["acme/slot-1"][1].metadata == {}


def test_a_gang_mixes_guests_in_slots_with_others(scheduler):
    scheduler.reserve("acme", PINNED, 7)
    members = [{**PINNED, "instance": f"vm{n}", "reservation": "acme" if n else None} for n in range(8)]
    assert [bool(own.allocation.slot) for own in scheduler.schedule_all(members)] == [False] + [True] * 7


def test_programming_that_failed_is_left_to_the_slots_next_guest(scheduler):
    gzip = request(specs={"accel:functions": "gzip"})
    scheduler.reserve("acme", gzip)
    Agent(scheduler.store, boot(scheduler, "first", gzip).host, CONF).report_failed("first")
    assert [change.program for change in boot(scheduler, "next", gzip).reconfigurations] == [("gzip",)]
