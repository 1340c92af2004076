"""Slots in moves and drains, and slots whose hardware fails."""

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler
from numasched.operations import Agent, audit
from numasched.planning import apply_plan, drain, maintenance_waves, make_room
from numasched.testing import assert_valid_move, make_fleet
from tests.reservations.support import CONF, GPU, PINNED, WITH_GPU, boot, fleet, held, host, request, slots

ON_A = {"force_hosts": ["a"]}


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate", "resize"])
@pytest.mark.parametrize(("ending", "where"), [("confirm", "b"), ("revert", "a"), ("release", "a")])
def test_a_slot_goes_with_its_guest(scheduler, operation, ending, where):
    scheduler.reserve("acme", PINNED | ON_A)
    before = boot(scheduler, "vm").allocation
    (moved,) = scheduler.schedule({"instance": "vm", "operation": operation, "force_hosts": ["b"]})
    assert_valid_move(
        scheduler.store.host("a"), before, scheduler.store.host("b"), moved.allocation, operation
    )
    assert slots(scheduler) == [("a", "vm")]
    getattr(scheduler, ending)("vm")
    scheduler.release("vm")
    assert slots(scheduler) == [(where, None)]
    assert list(held(scheduler.fleet)) == ["acme/slot-1"]


def test_a_guest_that_is_released_during_an_evacuation_leaves_its_slot_at_the_end_that_works(scheduler):
    scheduler.reserve("acme", PINNED | ON_A)
    boot(scheduler, "vm")
    scheduler.store.report("a", up=False)
    scheduler.schedule({"instance": "vm", "operation": "evacuate"})
    scheduler.release("vm")
    assert slots(scheduler) == [("b", None)]


@pytest.mark.parametrize("to", ["a", "b"])
@pytest.mark.parametrize(("ending", "tenant"), [("confirm", None), ("revert", "vm")])
def test_a_guest_that_is_resized_to_other_hardware_leaves_its_slot_behind(store, to, ending, tenant):
    scheduler = Scheduler(store, CONF)
    scheduler.reserve("acme", PINNED | ON_A)
    boot(scheduler, "vm")
    resize = {"instance": "vm", "operation": "resize", "flavor": request(4)["flavor"]}
    with pytest.raises(InvalidRequest, match="a resize in place is not possible"):
        scheduler.schedule({**resize, "in_place": True})
    scheduler.schedule({**resize, "force_hosts": [to]})
    getattr(scheduler, ending)("vm")
    assert slots(scheduler) == [("a", tenant)]
    assert audit(store, conf=CONF).clean


def test_a_drain_moves_unused_slots_without_the_migration_program(store):
    scheduler, migrated = Scheduler(store, CONF), []
    scheduler.reserve("acme", PINNED | ON_A, 2)
    scheduler.reserve("gpu", WITH_GPU | ON_A)  # no guest could be live-migrated with it
    boot(scheduler, "vm")
    found = drain(scheduler, "a")
    applied = apply_plan(scheduler, found.plan, migrate=lambda move, _: migrated.append(move.instance))
    assert (applied.outcome, len(applied.made), migrated) == ("done", 3, ["vm"])
    assert store.host("a").allocations == ()
    assert [status.available for status in scheduler.reservations()] == [1, 1]


def test_room_is_made_by_moving_an_unused_slot(scheduler):
    for name in "ab":
        scheduler.reserve(name, {**PINNED, "force_hosts": [name]})
    whole_host = request(8, {"hw:numa_nodes": "2"})
    assert apply_plan(scheduler, make_room(scheduler, whole_host).plan).outcome == "done"
    assert scheduler.schedule(whole_host)


def test_a_guest_can_take_a_slot_that_is_being_moved(scheduler):
    scheduler.reserve("acme", PINNED | ON_A)
    scheduler.schedule({"instance": "acme/slot-1", "operation": "live-migrate"})
    guest = boot(scheduler, "vm")
    assert [own for own in scheduler.fleet.hosts if own.allocations] == [scheduler.store.host(guest.host)]
    assert not scheduler.confirm("acme/slot-1")


FAILURES = {
    "slot-host-closed": lambda store: store.report("a", up=False),
    "slot-device-disabled": lambda store: store.disable_device("a", GPU),
    "slot-hardware-changed": lambda store: store.report("a", hardware=host("a", devices=[])),
}


@pytest.mark.parametrize("code", FAILURES)
@pytest.mark.parametrize("by_repeat", [False, True])
def test_a_failed_slot_is_reported_and_placed_again(scheduler, code, by_repeat):
    scheduler.reserve("acme", WITH_GPU | ON_A)
    FAILURES[code](scheduler.store)
    (status,) = scheduler.reservations()
    assert (status.available, status.slots[0].fault.code) == (0, code)
    assert "slot-failed" in {finding.kind for finding in audit(scheduler.store, conf=CONF).findings}
    with pytest.raises(NoValidHost):
        boot(scheduler, "vm", WITH_GPU)
    if by_repeat:
        scheduler.reserve("acme", WITH_GPU)
    else:
        assert scheduler.repair_reservation("acme").available == 1
    assert boot(scheduler, "vm", WITH_GPU).host == "b"
    assert audit(scheduler.store, conf=CONF).clean


def test_a_repair_places_as_many_as_fit_and_keeps_the_others():
    scheduler = Scheduler(fleet(), CONF)
    scheduler.reserve("acme", PINNED | ON_A, 4)
    scheduler.schedule({**PINNED, "force_hosts": ["b"], "num_instances": 2})
    boot(scheduler, "vm")
    scheduler.store.report("a", up=False)
    assert scheduler.repair_reservation("acme").available == 2
    assert slots(scheduler) == [("a", "vm"), ("b", None), ("b", None), ("a", None)]


def test_a_repair_brings_back_a_slot_that_was_released_by_name(scheduler):
    scheduler.reserve("acme", PINNED, 2)
    assert scheduler.release("acme/slot-1")
    assert scheduler.reservations()[0].available == 1
    assert scheduler.repair_reservation("acme").available == 2


def test_slots_that_must_stay_together_are_drained_together(scheduler):
    scheduler.reserve("acme", {**PINNED, **ON_A, "server_group": {"name": "g", "policy": "affinity"}}, 3)
    boot(scheduler, "vm")
    migrated = []
    apply_plan(scheduler, drain(scheduler, "a").plan, migrate=lambda move, _: migrated.append(move.instance))
    assert (slots(scheduler), migrated) == ([("b", "vm"), ("b", None), ("b", None)], ["vm"])


def test_maintenance_waves_keep_every_slot(scheduler):
    scheduler.reserve("acme", WITH_GPU)
    plan, migrated = maintenance_waves(scheduler, ["a", "b"]).plan, []
    applied = apply_plan(scheduler, plan, migrate=lambda *move: migrated.append(move), maintain=list)
    assert (applied.outcome, sorted(applied.maintained), migrated) == ("done", ["a", "b"], [])
    assert scheduler.reservations()[0].available == 1


def test_an_unused_slot_neither_preempts_nor_is_fetched(scheduler):
    (slot,) = scheduler.reserve("acme", PINNED)
    with pytest.raises(InvalidRequest, match=r"is an unused slot .* preempting for it is not possible"):
        scheduler.schedule(
            {"instance": slot.instance, "operation": "migrate", "priority": 4, "preempt": True}
        )
    assert Agent(scheduler.store, slot.host, CONF).fetch(slot.instance) is None


@pytest.fixture
def moving_onto_a_victim(scheduler):
    scheduler.reserve("acme", {**PINNED, **ON_A})
    boot(scheduler, "vm", priority=1)
    scheduler.schedule(request(instance="spot", num_instances=4, preemptible=True, force_hosts=["b"]))
    (moved,) = scheduler.schedule({"instance": "vm", "operation": "migrate", "preempt": True})
    return moved


def test_a_slot_moves_for_good_only_once_its_victims_are_gone(scheduler, moving_onto_a_victim):
    with pytest.raises(InvalidRequest, match="before its victims are released"):
        scheduler.confirm("vm")
    assert all(map(scheduler.release, moving_onto_a_victim.victims))
    assert scheduler.confirm("vm") and scheduler.release("vm")
    assert slots(scheduler) == [("b", None)]


def test_a_slot_is_never_held_again_on_top_of_a_victim(scheduler, moving_onto_a_victim):
    without_source = Scheduler(make_fleet(host("a"), scheduler.fleet.host("b")), CONF)
    assert without_source.release("vm")
    assert audit(without_source.store, conf=CONF).clean
