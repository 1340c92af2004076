"""Gangs and batches under scopes, and groups that move as one."""

import pytest

from numasched import InvalidRequest, NoValidHost, Scheduler, dump
from numasched.operations import audit
from numasched.testing import make_fleet, make_host
from tests.gangs.support import guests, hosts, refusal, where
from tests.groups.racks import APART, TOGETHER, member, move, racks

SAME_LEAF = {"label": "leaf", "policy": "affinity"}


def sized_racks(**sizes):
    return make_fleet(
        *[
            make_host(f"{rack}-{number}", vcpus=size, cpu_allocation_ratio=1, labels={"rack": rack})
            for rack, own in sizes.items()
            for number, size in enumerate(own)
        ]
    )


def racks_of(selections):
    return [host[:2] for host in where(selections)]


def test_a_batch_takes_the_tightest_rack_that_holds_it():
    scheduler = Scheduler(sized_racks(r1=[16, 16], r2=[4, 4, 2], r3=[7], r4=[6, 6]))
    assert set(racks_of(scheduler.schedule(member("vm", TOGETHER, num_instances=4)))) == {"r2"}


def test_a_rack_that_only_a_search_can_fill_is_still_the_tightest():
    scheduler = Scheduler(sized_racks(r1=[16, 16], r2=[6, 4]))
    requests = [member(f"vm-{n}", TOGETHER, vcpus=size) for n, size in enumerate([3, 3, 4])]
    assert where(scheduler.schedule_all(requests)) == ["r2-0", "r2-0", "r2-1"]


def test_a_refusal_names_the_nearest_rack():
    scheduler = Scheduler(sized_racks(r1=[8, 8], r7=[15, 15], r9=[20]))
    with pytest.raises(NoValidHost, match="rack r7 holds 14 of the 16") as caught:
        scheduler.schedule(member("vm", TOGETHER, num_instances=16))
    explanation = caught.value.explanation
    assert (explanation.instance, explanation.reason.code) == ("vm-15", "domain-too-small")
    assert {line.code for line in explanation.tally} == {"scope-affinity", "insufficient-resource"}


def test_a_refused_batch_is_offered_a_size_that_one_rack_holds():
    explanation = Scheduler(sized_racks(r1=[8, 8], r7=[15, 15])).explain(
        member("vm", TOGETHER, num_instances=16)
    )
    assert 14 in [suggestion.request.num_instances for suggestion in explanation.suggestions]
    assert not any(verdict.fits for verdict in explanation.hosts.values())
    assert [tally.fitting for tally in explanation.by_label("rack")] == [0, 0]


def test_the_decision_of_a_batch_counts_the_hosts_of_other_racks():
    decisions = []
    Scheduler(racks(), on_decision=decisions.append).schedule(member("vm", TOGETHER, num_instances=2))
    assert sum(entry["count"] for entry in dump(decisions[0])["tally"]) == 4


def test_a_group_that_grows_is_told_what_its_rack_holds():
    scheduler = Scheduler(sized_racks(r1=[8], r2=[32]))
    scheduler.schedule(member("first", TOGETHER, on=["r1-0"]))
    assert "rack r1 holds 3 of the 4" in refusal(scheduler, [member("vm", num_instances=4)]).summary()


def test_two_groups_swap_racks_if_the_tightest_is_the_wrong_one():
    scheduler = Scheduler(sized_racks(r1=[4], r2=[3, 3]))
    small = member("small", TOGETHER, group="s", vcpus=1, num_instances=2)
    large = [
        member(f"large-{size}", TOGETHER, group="l", vcpus=size, ignore_hosts=["r2-1"]) for size in (1, 3)
    ]
    assert racks_of(scheduler.schedule_all([small, *large])) == ["r2", "r2", "r1", "r1"]


def test_a_batch_under_crossing_scopes_is_searched():
    labels = {"a": ("r1", "east"), "b": ("r1", "west"), "c": ("r2", "east")}
    fleet = make_fleet(
        *[
            make_host(name, vcpus=64 if name == "a" else 8, labels={"rack": rack, "feed": feed})
            for name, (rack, feed) in labels.items()
        ]
    )
    request = member("vm", APART, {"label": "feed", "policy": "anti-affinity"}, num_instances=2)
    assert sorted(where(Scheduler(fleet).schedule(request))) == ["b", "c"]


def test_a_spread_within_one_leaf_skips_a_leaf_with_too_few_racks():
    selections = Scheduler(racks(3)).schedule(member("vm", SAME_LEAF, APART, num_instances=2))
    assert sorted(racks_of(selections)) == ["r0", "r1"]


def test_unlike_members_of_an_affinity_group_get_a_host_that_holds_them_all():
    fleet = make_fleet(
        *hosts(8, memory_mb=65536).hosts, make_host("z", vcpus=9, memory_mb=8192, cpu_allocation_ratio=1)
    )
    requests = guests(2, 7, server_group={"name": "g", "policy": "affinity"})
    assert where(Scheduler(fleet).schedule_all(requests)) == ["z", "z"]


def test_a_member_gets_the_scopes_that_another_of_the_gang_states():
    first, second = Scheduler(racks()).schedule_all([member("a"), member("b", APART)])
    assert first.allocation.request.server_group == second.allocation.request.server_group
    assert first.host[:2] != second.host[:2]


def test_members_must_agree_on_their_scopes():
    with pytest.raises(InvalidRequest, match="disagree"):
        Scheduler(racks()).schedule_all([member("a", TOGETHER), member("b", APART)])


@pytest.fixture(params=["host", "rack"])
def pair(request):
    """A scheduler with two members of an affinity group on ``r0-0``."""
    scheduler = Scheduler(racks())
    scopes, policy = ([], "affinity") if request.param == "host" else ([TOGETHER], None)
    scheduler.schedule_all([member(name, *scopes, policy=policy, on=["r0-0"]) for name in "ab"])
    return scheduler


def away(instance, **keys):
    return move(instance, ignore_hosts=["r0-0", "r0-1"], **keys)


def test_an_affinity_group_moves_as_one(pair):
    first, second = pair.schedule_all([away("a"), away("b")])
    assert first.host[:2] == second.host[:2] != "r0"
    assert pair.schedule_all([away("a"), away("b")]) == [first, second]
    for instance in "ab":
        assert not audit(pair.store).findings
        assert pair.confirm(instance)
    assert not audit(pair.store).findings


def test_part_of_an_affinity_group_cannot_leave(pair):
    assert refusal(pair, [away("a"), *guests(1)]).instance == "a"


def test_the_members_that_move_cannot_part(pair):
    refusal(pair, [move("a", ["r1-0"]), move("b", ["r2-0"])])


def test_a_new_member_joins_the_group_where_it_is_going(pair):
    group = pair.store.find("a")[0][1].request.server_group
    new = {**member("c"), "server_group": group}
    assert racks_of(pair.schedule_all([new, move("a", ["r2-1"]), away("b")])) == ["r2"] * 3


def test_a_member_whose_move_was_reverted_can_follow_the_others(pair):
    requests = [away("a"), away("b")]
    first, _ = pair.schedule_all(requests)
    pair.revert("b")
    assert racks_of(pair.schedule_all(requests)) == [first.host[:2]] * 2


def test_members_that_move_together_still_count_at_both_ends_for_anti_affinity():
    scheduler = Scheduler(racks(2))
    scheduler.schedule_all([member("a", APART, on=["r0-0"]), member("b", APART, on=["r1-0"])])
    refusal(scheduler, [move("a", ["r1-1"]), move("b", ["r0-1"])])
