"""An affinity group ends on one host, however its open moves end."""

import pytest

from numasched import NoValidHost, Scheduler
from numasched.operations import Agent
from numasched.testing import make_request
from tests.scheduler.support import Meanwhile, held, small_fleet

SAME_HOST = {"DEFAULT": {"allow_resize_to_same_host": True}}
MOVE = {"instance": "first", "operation": "live-migrate"}


def member(instance, **keys):
    return make_request(1, 512, instance=instance, server_group={"name": "g", "policy": "affinity"}, **keys)


@pytest.fixture
def scheduler(store):
    store.import_fleet(small_fleet("abc"))
    scheduler = Scheduler(store, SAME_HOST)
    scheduler.schedule(member("first"))
    return scheduler


@pytest.mark.parametrize(("ending", "host"), [("confirm", "b"), ("revert", "a")])
def test_nobody_joins_a_group_whose_only_member_is_moving(scheduler, ending, host):
    (early,) = scheduler.select(member("second"))
    scheduler.schedule(MOVE)
    with pytest.raises(NoValidHost, match="2  running only members of the affinity group g that are being"):
        scheduler.schedule(member("second"))
    assert scheduler.claim(early).code == "group-moving"
    assert [Agent(scheduler.store, name).claim(member("second")).code for name in "ab"] == [
        "group-moving"
    ] * 2
    getattr(scheduler, ending)("first")
    scheduler.schedule(member("second"))
    assert held(scheduler) == {host: ["first", "second"]}


def test_a_move_that_starts_during_the_decision_is_seen(scheduler):
    slow = Scheduler(scheduler.store, filters=[Meanwhile(lambda: scheduler.schedule(MOVE))])
    with pytest.raises(NoValidHost):
        slow.schedule(member("second"))


def test_a_member_that_is_resized_on_its_own_host_can_be_joined(scheduler):
    flavor = {"vcpus": 2, "memory_mb": 512}
    scheduler.schedule({"instance": "first", "operation": "resize", "flavor": flavor, "force_hosts": ["a"]})
    assert scheduler.schedule(member("second"))[0].host == "a"


def test_a_split_group_can_be_joined_where_a_member_stays(scheduler):
    scheduler.schedule(member("forced", force_hosts=["c"]))
    assert scheduler.schedule(MOVE)[0].host == "c"
    assert [ranked.host for ranked in scheduler.rank(member("second"))] == ["c"]
