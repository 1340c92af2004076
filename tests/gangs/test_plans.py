"""Plans that move an affinity group as one."""

import pytest

from numasched import NumaschedWarning, Scheduler, dump
from numasched.model import Flavor
from numasched.operations import audit
from numasched.planning import (
    Arrival,
    apply_plan,
    drain,
    load_plan,
    maintenance_waves,
    make_room,
    rebalance,
    simulate,
    unabsorbed_failures,
)
from tests.gangs.support import guests, hosts
from tests.groups.racks import TOGETHER, member, racks
from tests.planning.fleets import guests_by_host


def with_group(fleet, *sizes, others=()):
    """The members ``m0``, ``m1`` and so on are on host ``a``. Each of the ``others`` is a size and a host."""
    scheduler = Scheduler(fleet)
    for number, size in enumerate(sizes):
        scheduler.schedule(member(f"m{number}", policy="affinity", vcpus=size, on=["a"]))
    for request, (_, host) in zip(guests(*[size for size, _ in others]), others, strict=True):
        scheduler.schedule({**request, "force_hosts": [host]})
    return scheduler


def carried_out(scheduler, plan):
    assert apply_plan(scheduler, load_plan(dump(plan))).outcome == "done"
    assert not audit(scheduler.store).findings
    return guests_by_host(scheduler)


def test_a_drain_takes_the_group_to_a_host_that_holds_it_all():
    scheduler = with_group(hosts(8, 3, 5), 2, 2)
    result = drain(scheduler, "a")
    assert (result.outcome, [move.group for move in result.plan.moves]) == ("possible", ["g", "g"])
    assert carried_out(scheduler, result.plan)["c"] == ["m0", "m1"]
    assert "a" not in [failure.host for failure in unabsorbed_failures(with_group(hosts(8, 3, 5), 2, 2))]


def test_a_drain_searches_for_the_group_and_the_other_guests_together():
    scheduler = with_group(hosts(16, 6, 4), 2, 2, others=[(3, "a"), (3, "a")])
    assert carried_out(scheduler, drain(scheduler, "a").plan) == {
        "a": [],
        "b": ["vm-0", "vm-1"],
        "c": ["m0", "m1"],
    }


def test_a_group_that_no_host_holds_is_told_the_nearest():
    scheduler = with_group(hosts(8, 3, 5), 2, 2, 2)
    result = drain(scheduler, "a")
    assert result.outcome == "impossible"
    assert all("host c holds 2 of the 3" in str(stuck.reason) for stuck in result.stuck)
    assert [failure.outcome for failure in unabsorbed_failures(scheduler, "a")] == ["impossible"]


def test_a_group_that_fits_only_without_the_other_guests_is_proved_stuck():
    result = drain(with_group(hosts(16, 6, 2), 2, 2, others=[(3, "a")]), "a")
    assert (result.outcome, {stuck.reason.code for stuck in result.stuck}) == (
        "impossible",
        {"no-arrangement"},
    )


def in_one_rack(vcpus):
    scheduler = Scheduler(racks(2))
    for name, host in (("m0", "r0-0"), ("m1", "r0-1")):
        scheduler.schedule(member(name, TOGETHER, vcpus=vcpus, on=[host]))
    return scheduler


def test_a_member_stays_in_its_rack_if_that_has_room():
    (move,) = drain(in_one_rack(4), "r0-0").plan.moves
    assert (move.destination, move.group) == ("r0-1", None)
    assert "group" not in dump(move)


def test_a_full_rack_is_left_by_the_whole_group():
    scheduler = in_one_rack(6)
    assert not unabsorbed_failures(scheduler)
    assert [stuck.reason.code for stuck in drain(scheduler, "r0-0", immovable=["m1"]).stuck] == [
        "held-by-affinity"
    ]
    after = carried_out(scheduler, drain(scheduler, "r0-0").plan)
    assert after["r1-0"] + after["r1-1"] in (["m0", "m1"], ["m1", "m0"])


def test_room_is_made_by_moving_a_group():
    scheduler, (request,) = with_group(hosts(8, 5), 2, 2), guests(8)
    assert make_room(scheduler, request, max_moves=1).outcome == "not-found"
    room = make_room(scheduler, request)
    assert (len(room.plan.moves), room.proven_smallest) == (2, True)
    carried_out(scheduler, room.plan)
    assert scheduler.schedule(request)[0].host == "a"


def test_room_is_made_for_the_group_first():
    scheduler = with_group(hosts(6, 4, 2), 2, 2, others=[(2, "b")])
    room = make_room(scheduler, {"flavor": {"vcpus": 6, "memory_mb": 64}})
    assert carried_out(scheduler, room.plan) == {"a": [], "b": ["m0", "m1"], "c": ["vm-0"]}


def test_room_is_made_by_moving_a_group_to_another_rack():
    scheduler = in_one_rack(6)
    request = {"flavor": {"vcpus": 8, "memory_mb": 64}, "ignore_hosts": ["r1-0", "r1-1"]}
    assert not carried_out(scheduler, make_room(scheduler, request).plan)["r0-0"]


def test_a_rebalance_never_ends_within_the_move_of_a_group():
    scheduler, (request,) = with_group(hosts(8, 5), 2, 2), guests(6)
    assert not rebalance(scheduler, request, max_moves=1).plan.moves
    assert carried_out(scheduler, rebalance(scheduler, request, max_moves=2).plan)["b"] == ["m0", "m1"]


def test_waves_empty_the_host_of_a_group():
    scheduler = with_group(hosts(8, 5), 2, 2)
    (wave,) = maintenance_waves(scheduler, ["a"]).waves
    assert carried_out(scheduler, wave.plan)["b"] == ["m0", "m1"]


def test_all_members_have_their_claims_before_the_first_is_migrated():
    scheduler, seen = with_group(hosts(8, 8), 2, 2), []
    apply_plan(
        scheduler, drain(scheduler, "a").plan, migrate=lambda *_: seen.append(guests_by_host(scheduler))
    )
    assert seen == [{"a": ["m0", "m1"], "b": ["m0", "m1"]}, {"a": ["m1"], "b": ["m0", "m1"]}]


@pytest.mark.parametrize(("failing", "on_b"), [("m0", []), ("m1", ["m0", "m2"]), ("m2", ["m0", "m1"])])
def test_a_plan_is_resumed_after_a_member_failed_to_migrate(failing, on_b):
    def migrate(move, selection):
        if move.instance == failing:
            raise RuntimeError("no route")

    scheduler = with_group(hosts(8, 8), 2, 2, 2)
    plan = drain(scheduler, "a").plan
    assert apply_plan(scheduler, plan, migrate=migrate).outcome == "failed"
    assert guests_by_host(scheduler)["b"] == on_b
    assert carried_out(scheduler, plan)["b"] == ["m0", "m1", "m2"]


def test_a_plan_is_applied_one_step_at_a_time():
    scheduler = with_group(hosts(8, 8), 2, 2, 2)
    plan = drain(scheduler, "a").plan
    assert [apply_plan(scheduler, plan, steps=1).outcome for _ in range(3)] == ["paused", "paused", "done"]


def test_a_plan_does_not_leave_a_new_member_behind():
    scheduler = with_group(hosts(8, 8), 2, 2)
    plan = drain(scheduler, "a").plan
    scheduler.schedule(member("late", policy="affinity"))
    assert apply_plan(scheduler, plan).outcome == "changed"
    assert guests_by_host(scheduler)["b"] == []


def test_room_for_a_batch_is_made_in_a_rack_that_can_hold_it_all():
    lone = {"name": "a", "vcpus": 8, "memory_mb": 4096, "cpu_allocation_ratio": 1, "labels": {"rack": "r9"}}
    scheduler = Scheduler(racks(1, extra=[lone]))
    scheduler.schedule({**guests(2)[0], "force_hosts": ["r0-0"]})
    batch = member("m", TOGETHER, vcpus=7, num_instances=2)
    assert carried_out(scheduler, make_room(scheduler, batch).plan)["a"] == ["vm-0"]
    assert len(scheduler.schedule(batch)) == 2


def test_room_for_a_batch_is_made_on_a_host_that_can_hold_it_all():
    scheduler = Scheduler(hosts(5, 8))
    scheduler.schedule({**guests(2)[0], "force_hosts": ["b"]})
    room = make_room(scheduler, member("m", policy="affinity", vcpus=4, num_instances=2))
    assert (len(room.plan.moves), room.hosts) == (1, ("b", "b"))


def test_a_simulation_moves_a_group_as_one():
    scheduler = with_group(hosts(8, 4), 2, 2)
    with pytest.warns(NumaschedWarning, match="before the first arrives"):
        result = simulate(scheduler, [Arrival(0, None, Flavor(8, 64))], make_room=True)
    assert (result.refused, result.moves) == (0, 2)
