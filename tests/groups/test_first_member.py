"""Where a new affinity scope starts."""

import pytest

from numasched import Scheduler
from numasched.planning import capacity
from numasched.testing import make_fleet, make_host
from tests.groups.racks import TOGETHER, member


def sized(**sizes):
    """Each host is in the rack of its first letter."""
    hosts = [
        make_host(name, vcpus=size, cpu_allocation_ratio=1, labels={"rack": name[0]})
        for name, size in sizes.items()
    ]
    return make_fleet(hosts)


@pytest.mark.parametrize("multiplier", [1, 1000])
def test_a_lone_member_takes_the_best_host_of_the_tightest_rack(multiplier):
    conf = {"filter_scheduler": {"cpu_weight_multiplier": multiplier}}
    scheduler, request = Scheduler(sized(a1=32, b1=4, b2=8, c1=3), conf), member("m", TOGETHER, vcpus=4)
    assert [ranked.host for ranked in scheduler.rank(request)] == ["b2", "b1", "a1"]
    assert "TightestDomain" in str(scheduler.explain(request))
    assert scheduler.select_all([request])[0].host == "b2"
    assert scheduler.schedule(request)[0].host == "b2"


def test_a_soft_scope_starts_where_the_weighers_say():
    request = member("m", {**TOGETHER, "policy": "soft-affinity"})
    assert Scheduler(sized(a1=32, b1=4)).schedule(request)[0].host == "a1"


def test_capacity_counts_the_largest_batch_that_one_rack_holds():
    scheduler = Scheduler(sized(a1=10, b1=8, b2=8, c1=2))
    assert capacity(scheduler, member("m", TOGETHER)).total == 8
    assert len(scheduler.schedule(member("m", TOGETHER, num_instances=8))) == 8


@pytest.mark.parametrize(("taken", "expected"), [(False, {"b1", "b2"}), (True, {"a1", "a2"})])
def test_a_repair_takes_a_reservation_to_another_rack_unless_a_guest_holds_it(taken, expected):
    scheduler = Scheduler(sized(a1=4, a2=4, b1=8, b2=8))
    request = member(None, TOGETHER, vcpus=4, project_id="acme")
    scheduler.reserve("held", request, count=2)
    if taken:
        scheduler.schedule({**request, "reservation": "held", "force_hosts": ["a2"]})
    scheduler.store.disable_host("a1")
    assert {slot.host for slot in scheduler.repair_reservation("held").slots} == expected
