"""A call that carries a request id does no harm, however often and however late it arrives."""

from datetime import timedelta

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, dump, load_fleet
from numasched.operations import Agent, audit
from numasched.testing import make_fpga, make_request
from tests.scheduler.support import Meanwhile, held, small_fleet

SPENT = "has since been reverted, released or replaced"
BOOT = make_request(1, 512, pinned=True, instance="vm", request_id="boot")


def move(request_id, operation="live-migrate", **keys):
    return {"instance": "vm", "operation": operation, "request_id": request_id, **keys}


@pytest.fixture
def scheduler(store):
    store.import_fleet(small_fleet("abc", devices=[make_fpga({"gzip": 2, "aes": 2})]))
    return Scheduler(store)


@pytest.fixture
def booted(scheduler):
    scheduler.schedule(BOOT)
    return scheduler


def refuses(scheduler, request, words=SPENT):
    before = scheduler.fleet
    for call in (scheduler.schedule, scheduler.select, Scheduler(scheduler.store).schedule):
        with pytest.raises(InvalidRequest, match=words):
            call(request)
    return scheduler.fleet == before


def test_a_repeat_gets_the_claim_until_the_move_that_replaces_it_is_confirmed(scheduler):
    first = scheduler.schedule(BOOT)
    assert Scheduler(scheduler.store).schedule(BOOT) == first
    scheduler.schedule(move("m1"))
    assert scheduler.schedule(BOOT)[0].host == first[0].host
    scheduler.confirm("vm", "m1")
    assert refuses(scheduler, BOOT)


def test_a_delayed_boot_does_not_bring_back_a_released_claim(booted):
    assert booted.release("vm")
    assert refuses(booted, BOOT)
    assert held(booted) == {}


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate"])
def test_a_move_repeated_after_its_confirm_starts_no_second_move(booted, operation):
    (moved,) = booted.schedule(move("m1", operation))
    assert booted.confirm("vm", request_id="m1")
    (again,) = booted.schedule(move("m1", operation))
    assert (again.host, again.allocation.cells) == (moved.host, moved.allocation.cells)
    assert held(booted) == {moved.host: ["vm"]}


def test_a_late_ending_leaves_the_next_move_open(booted):
    booted.schedule(move("m1"))
    assert booted.revert("vm", request_id="m1")
    assert refuses(booted, move("m1"))
    second = booted.schedule(move("m2"))
    for request_id in ("m1", "boot", "unknown"):
        assert not booted.revert("vm", request_id=request_id)
        assert not booted.confirm("vm", request_id=request_id)
    assert booted.schedule(move("m2")) == second


def test_another_id_is_another_request(booted):
    assert refuses(booted, make_request(1, 512, pinned=True, instance="vm", request_id="new"), "already")
    booted.schedule(move("m1"))
    assert refuses(booted, move("m2"), "is being moved")


def test_the_same_id_with_another_request_is_refused(booted):
    assert refuses(booted, make_request(2, 512, instance="vm", request_id="boot"), "another request")
    assert refuses(booted, move("boot"), "another request")
    booted.schedule(move("m1"))
    assert refuses(booted, move("m1", "evacuate"), "another request")
    assert refuses(booted, move("m1", ignore_hosts=["c"]), "another request")


@pytest.mark.parametrize("request_id", ["boot", "reverted", "confirmed", "rebuilt", "open"])
def test_release_takes_the_id_of_the_boot_or_of_any_move_since(booted, request_id):
    booted.schedule(move("reverted"))
    booted.revert("vm")
    booted.schedule(move("confirmed"))
    booted.confirm("vm")
    booted.schedule(move(None))
    booted.confirm("vm")
    booted.schedule(move("rebuilt", "rebuild"))
    booted.schedule(move("open"))
    assert not booted.release("vm", request_id="unknown")
    assert booted.release("vm", request_id=request_id)
    assert held(booted) == {}


def test_the_calls_of_an_earlier_life_leave_the_next_alone(booted):
    booted.schedule(move("m1"))
    booted.release("vm", request_id="boot")
    booted.schedule({**dump(BOOT), "operation": "unshelve", "request_id": "back"})
    assert not booted.release("vm", request_id="boot")
    assert not booted.release("vm", request_id="m1")
    assert refuses(booted, move("m1")) and refuses(booted, BOOT)


def test_a_boot_that_is_overtaken_by_its_twin_and_a_release_claims_nothing(scheduler):
    def twin():
        (placed,) = scheduler.schedule(BOOT)
        scheduler.release("vm")
        assert placed.host == "a"

    # It prefers another host, so no generation tells it of the twin.
    slow = Scheduler(scheduler.store, filters=[Meanwhile(twin)])
    (selection,) = Scheduler(scheduler.store).select(BOOT)
    with pytest.raises(InvalidRequest, match=SPENT):
        slow.claim(selection.alternates[0])
    assert held(scheduler) == {}


def test_a_refusal_uses_up_no_id(scheduler):
    for name in "abc":
        scheduler.store.disable_host(name)
    with pytest.raises(NoValidHost):
        scheduler.schedule(BOOT)
    scheduler.store.enable_host("b")
    assert scheduler.schedule(BOOT)[0].host == "b"


def test_a_batch_is_not_repeated_once_a_member_is_released(scheduler):
    batch = make_request(1, 512, instances=["x", "y"], request_id="batch")
    assert scheduler.schedule(batch) == scheduler.schedule(batch)
    assert scheduler.release("y", request_id="batch")
    assert refuses(scheduler, batch, f"for y, and {SPENT}")


@pytest.mark.parametrize("names", [{"instances": ["x-1", "x-2"]}, {"instance": "x", "num_instances": 2}])
def test_a_repeat_finishes_a_batch_that_was_claimed_in_part(scheduler, names):
    batch = make_request(1, 512, request_id="batch", **names)
    first = scheduler.claim(scheduler.select(batch)[0])
    assert [scheduler.claim(selection) for selection in scheduler.select(batch)[:1]] == [first]
    finished = scheduler.schedule(batch)
    assert [selection.instance for selection in finished] == ["x-1", "x-2"]
    assert finished[0] == first
    assert scheduler.schedule(batch) == finished


@pytest.mark.parametrize("earlier", [["x"], ["x", "y"]])
def test_an_id_cannot_be_reused_for_a_larger_batch(scheduler, earlier):
    scheduler.schedule(make_request(1, 512, instances=earlier, request_id="batch"))
    larger = make_request(1, 512, instances=[*earlier, "z"], request_id="batch")
    assert refuses(scheduler, larger, "that z was not in")


def test_an_id_needs_named_instances(scheduler):
    assert refuses(scheduler, {"flavor": {"vcpus": 1, "memory_mb": 512}, "request_id": "r"}, "needs instance")


def test_ids_survive_an_export(booted):
    booted.schedule(move("m1"))
    booted.revert("vm")
    (moving,) = booted.schedule(move("m2"))
    copy = Scheduler(load_fleet(dump(booted.fleet)))
    assert refuses(copy, move("m1"))
    assert copy.schedule(move("m2")) == [moving]
    assert copy.release("vm", request_id="boot")


def test_the_agent_shares_the_schedulers_ids(booted):
    here, there = Agent(booted.store, "a"), Agent(booted.store, "b")
    assert here.claim(BOOT) == here.fetch("vm")
    assert there.claim(BOOT).code == "claimed-elsewhere"
    arrived = there.claim(move("m1"))
    assert booted.schedule(move("m1"))[0].allocation == there.claim(move("m1")) == arrived
    assert booted.revert("vm", "m1") and booted.release("vm", "m1")
    for agent, request in ((there, move("m1")), (here, BOOT)):
        with pytest.raises(InvalidRequest, match=SPENT):
            agent.claim(request)


def test_what_the_audit_ends_is_spent(booted):
    booted.schedule(move("m1"))
    audit(booted.store, {"vm": {"state": "active", "host": "a"}}, release=True, grace=timedelta(0))
    assert refuses(booted, move("m1"))
    audit(booted.store, {"vm": "deleted"}, release=True, grace=timedelta(0))
    assert refuses(booted, BOOT)


def test_what_failed_programming_ends_is_spent(scheduler):
    boot = make_request(1, 512, {"accel:functions": "aes"}, instance="vm", request_id="boot")
    scheduler.schedule(boot)
    (moved,) = scheduler.schedule(move("m1", "migrate"))
    Agent(scheduler.store, moved.host).report_failed("vm")
    assert refuses(scheduler, move("m1", "migrate"))
    Agent(scheduler.store, "a").report_failed("vm")
    assert refuses(scheduler, boot)


def test_a_rebuild_without_an_id_leaves_the_claim_of_the_boot_standing(booted):
    (rebuilt,) = booted.schedule({"instance": "vm", "operation": "rebuild", "image": {"id": "new"}})
    assert booted.schedule(BOOT) == [rebuilt]
