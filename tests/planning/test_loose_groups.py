"""Plans for imported guests, which know their server group's name but not its policy."""

import pytest

from numasched import NumaschedWarning
from numasched.planning import drain, make_room
from numasched.testing import make_request
from tests.planning.fleets import boot, flat_host, guests_by_host, replay, scheduler_of

pytestmark = pytest.mark.filterwarnings("error::numasched.errors.NumaschedWarning")


def host(name, vcpus, *members):
    resources = {"VCPU": 2, "MEMORY_MB": 512}
    allocations = [{"instance": each, "resources": resources, "server_group": "db"} for each in members]
    return flat_host(name, vcpus, allocations=allocations)


def emptying_a(scheduler):
    return drain(scheduler, "a").plan


def room_on_a(scheduler):
    return make_room(scheduler, make_request(4, 512, force_hosts=["a"]), solver=False).plan


@pytest.mark.parametrize("planner", [emptying_a, room_on_a])
@pytest.mark.parametrize(("b", "c"), [(4, 32), (32, 2)])
def test_members_that_are_apart_stay_so_if_they_can(planner, b, c):
    scheduler = scheduler_of(host("a", 4, "db1"), host("b", b, "db2"), host("c", c))
    assert [move.destination for move in planner(scheduler).moves] == ["c"]


@pytest.mark.parametrize("planner", [emptying_a, room_on_a])
def test_a_plan_that_joins_members_warns(planner):
    scheduler = scheduler_of(host("a", 4, "db1"), host("b", 4, "db2"))
    with pytest.warns(NumaschedWarning, match="puts db1 with db2 on b; both are in the server group db"):
        assert len(planner(scheduler).moves) == 1


@pytest.mark.parametrize("planner", [emptying_a, room_on_a])
def test_a_plan_that_parts_members_warns(planner):
    scheduler = scheduler_of(host("a", 4, "db1", "db2"), host("b", 2), host("c", 2))
    with pytest.warns(NumaschedWarning, match="separates db. from db.") as caught:
        assert len(planner(scheduler).moves) == 2
    assert len(caught) == 1


def test_members_that_leave_different_hosts_do_not_meet():
    scheduler = scheduler_of(host("a", 4, "db1"), host("b", 4, "db2"), host("c", 32), host("d", 2))
    assert {move.destination for move in drain(scheduler, ["a", "b"]).plan.moves} == {"c", "d"}


def test_members_that_are_together_leave_together():
    scheduler = scheduler_of(host("a", 4, "db1", "db2"), host("b", 8), host("c", 8))
    assert ["db1", "db2"] in guests_by_host(replay(scheduler, emptying_a(scheduler))).values()


def test_a_known_policy_needs_no_warning():
    scheduler = scheduler_of(host("a", 4, "db1"), host("b", 4))
    boot(scheduler, "db2", "b", server_group={"name": "db", "policy": "soft-anti-affinity"})
    assert len(emptying_a(scheduler).moves) == 1
