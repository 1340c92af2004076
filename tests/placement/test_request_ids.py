"""A request id is spent by a release or a revert, and never by a claim that did not succeed."""

from datetime import timedelta

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler
from tests.placement.support import CLAIMING, RELEASING, assert_mirrored, at, interrupted, move, pinned, rows

pytestmark = pytest.mark.usefixtures("no_head_start")

BOOT, MOVE = pinned("vm", request_id="boot"), move("vm", request_id="move")
ON_A = [("a", "vm", "", "active")]
MOVING = [("a", "vm", "source", "active"), ("b", "vm", "destination", "active")]


def claims(plain):
    """The allocations, without the time that the start of a move sets on its source."""
    return [
        attrs.evolve(held, claimed_at=None)
        for host in plain.export_fleet().hosts
        for held in host.allocations
    ]


def assert_spent(scheduler, request):
    with pytest.raises(InvalidRequest, match=r"request_id.* has since been"):
        scheduler.schedule(request)


def test_a_mirror_publishes_each_change_once(scheduler):
    events = []
    scheduler.store.subscribe(events.append)
    (placed,) = scheduler.schedule(BOOT)
    assert scheduler.store.find("vm") == [("a", placed.allocation)]
    scheduler.release("vm")
    assert [event.kind for event in events] == ["claimed", "released"]


def test_a_repeat_gets_its_claim_until_that_ends(service, scheduler, other, plain, both_commit_modes):
    late = Scheduler(other)
    for request in (BOOT, MOVE):
        (first,) = scheduler.schedule(request)
        assert late.schedule(request)[0].allocation == first.allocation
    assert not late.revert("vm", request_id="another")
    assert scheduler.revert("vm", request_id="move")
    assert_spent(late, MOVE)
    assert rows(plain) == ON_A
    assert scheduler.release("vm", request_id="boot")
    for request in (BOOT, MOVE):
        assert_spent(late, request)
    assert (rows(plain), service.used("a"), service.used("b")) == ([], {}, {})


def test_a_late_revert_leaves_a_later_move_alone(service, scheduler, plain):
    scheduler.schedule(BOOT)
    scheduler.schedule(MOVE)
    scheduler.revert("vm", request_id="move")
    scheduler.schedule(move("vm", request_id="second"))
    assert not scheduler.revert("vm", request_id="move")
    assert rows(plain) == MOVING
    assert_mirrored(service, plain)


@pytest.mark.parametrize(("earlier", "vetoed", "after"), [([], BOOT, ON_A), ([BOOT], MOVE, MOVING)])
def test_a_vetoed_claim_can_be_repeated(service, scheduler, plain, both_commit_modes, earlier, vetoed, after):
    for request in earlier:
        scheduler.schedule(request)
    before = claims(plain)
    theirs = [service.add_consumer(host, PCPU=24 - service.used(host).get("PCPU", 0)) for host in "ab"]
    with pytest.raises(NoValidHost):
        scheduler.schedule(vetoed)
    assert claims(plain) == before
    for consumer in theirs:
        service.call("DELETE", f"/allocations/{consumer}")
    scheduler.schedule(vetoed)
    assert rows(plain) == after
    assert_mirrored(service, plain)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_claim_that_the_audit_withdrew_can_be_repeated(service, line, store, scheduler, plain, side):
    for request, after in [(BOOT, ON_A), (MOVE, MOVING)]:
        interrupted(line, side, CLAIMING, scheduler.schedule, request)
        assert [drift.kind for drift in store.audit(lease=timedelta())] == ["abandoned-claim"]
        scheduler.schedule(request)
        assert rows(plain) == after
    assert_mirrored(service, plain)


@pytest.mark.parametrize(("ending", "ended", "left"), [("release", BOOT, []), ("revert", MOVE, ON_A)])
def test_an_unfinished_release_has_spent_its_id(service, line, scheduler, other, plain, ending, ended, left):
    scheduler.schedule(BOOT)
    scheduler.schedule(MOVE)
    interrupted(line, "before", RELEASING, getattr(scheduler, ending), "vm")
    assert_spent(Scheduler(other), ended)
    assert rows(plain) == left
    assert_mirrored(service, plain)


def test_a_boot_that_is_overtaken_by_its_repeat_and_release_claims_nothing(
    service, line, scheduler, other, plain
):
    def overtake():
        Scheduler(other).schedule(BOOT)
        assert Scheduler(other).release("vm")

    # The first call to Placement comes after the decision and before the write to the store.
    line.before = at("GET", overtake)
    assert_spent(scheduler, pinned("vm", request_id="boot"))
    assert (rows(plain), service.used("a")) == ([], {})
