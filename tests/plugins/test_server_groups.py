from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import NoValidHost
from numasched.testing import make_host, make_request
from tests.plugins.support import passing, running, scheduler_with, weights

SOFT = ["ServerGroupSoftAffinityWeigher", "ServerGroupSoftAntiAffinityWeigher"]
HOSTS = [
    running("a", "vm1", "vm2", group="g"),
    running("b", "vm3", group="g"),
    running("c", "vm4", group="h"),
]


def member(policy, name="g", limit=None, **keys):
    group = {"name": name, "policy": policy} | ({"max_server_per_host": limit} if limit else {})
    return make_request(server_group=group, **keys)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (member("affinity"), "ab"),
        (member("affinity", "new"), "abc"),
        (member("anti-affinity"), "c"),
        (member("anti-affinity", limit=2), "bc"),
        (member("soft-affinity"), "abc"),
        (member(None), "abc"),
    ],
)
def test_hard_policies_hold_although_their_filters_are_not_listed(asked, expected):
    assert passing(scheduler_with(HOSTS), asked) == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("soft-affinity", [1, 0.5, 0]), ("soft-anti-affinity", [0, 0.5, 1]), (None, [0, 0, 0])],
)
def test_soft_policies_weigh_by_members(policy, expected):
    assert weights(scheduler_with(HOSTS, weighers=SOFT), member(policy)) == dict(
        zip("abc", expected, strict=True)
    )


@settings(max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 7))
def test_a_batch_fills_exactly_the_places_that_anti_affinity_leaves(members, limit, count):
    before = {f"h{number}": held for number, held in enumerate(members)}
    hosts = [
        running(name, *[f"{name}-{n}" for n in range(held)], group="g", memory_mb=16384 * 4 ** int(name[1]))
        for name, held in before.items()
    ]
    scheduler = scheduler_with(hosts, weighers=["RAMWeigher"])
    asked = member("anti-affinity", limit=limit, num_instances=count)
    if count > sum(max(0, limit - held) for held in members):
        with pytest.raises(NoValidHost, match="anti-affinity"):
            scheduler.schedule(asked)
    else:
        added = Counter(one.host for one in scheduler.schedule(asked))
        assert added.total() == count
        assert all(before[name] + more <= limit for name, more in added.items())


@pytest.mark.parametrize(
    ("policy", "hosts_used"), [("affinity", 1), ("soft-affinity", 1), ("soft-anti-affinity", 3)]
)
def test_earlier_picks_of_a_batch_are_members(policy, hosts_used):
    spreading = 0.1 if hosts_used == 1 else -0.1
    hosts = [make_host(name) for name in "abc"]
    scheduler = scheduler_with(hosts, weighers=[*SOFT, "RAMWeigher"], ram_weight_multiplier=spreading)
    assert len({one.host for one in scheduler.schedule(member(policy, num_instances=3))}) == hosts_used


def test_a_resized_member_may_stay_where_it_is():
    scheduler = scheduler_with(HOSTS, groups={"DEFAULT": {"allow_resize_to_same_host": True}})
    assert passing(scheduler, member("anti-affinity", instance="vm1", operation="resize")) == "ac"


def test_the_only_member_of_an_affinity_group_may_move():
    assert passing(scheduler_with(HOSTS), member("affinity", "h", instance="vm4", operation="resize")) == "ab"
