import pytest

from numasched import NoValidHost
from tests.preemption.support import cloud, findings, guest, host, outcome, spot, urgent


def victims(selections):
    return {victim for selection in selections for victim in selection.victims}


def test_each_instance_of_a_batch_waits_only_for_its_own_victims():
    scheduler = cloud([host("a", 16)], spot("s1"), spot("s2"), spot("s3", priority=1))
    selections = scheduler.schedule(urgent(num_instances=3))
    assert sorted(selection.victims for selection in selections) == [(), ("s1",), ("s2",)]
    assert scheduler.schedule(urgent(num_instances=3)) == selections


@pytest.mark.parametrize("one_by_one", [False, True])
def test_instances_share_a_victim_that_makes_room_for_both(one_by_one):
    scheduler = cloud([host("a")], spot("large", 8))
    request = urgent(num_instances=2)
    placed = map(scheduler.claim, scheduler.select(request)) if one_by_one else scheduler.schedule(request)
    assert outcome(placed) == [("a", "large")] * 2
    assert findings(scheduler) == []


@pytest.mark.parametrize("others", [0, 18])
def test_a_victim_that_a_later_one_makes_needless_is_spared(others):
    hosts = [host("a", 4), host("b"), *[host(f"free{n}", 4) for n in range(others)]]
    scheduler = cloud(hosts, spot("small", on="a"), spot("large", 8, 1, "b"))
    assert victims(scheduler.schedule(urgent(num_instances=2 + others))) == {"large"}


def test_a_batch_is_all_or_none_and_says_what_priority_would_do():
    scheduler = cloud([host("a")], spot("s1"), spot("s2", priority=20))
    before = scheduler.fleet
    with pytest.raises(NoValidHost) as refusal:
        scheduler.schedule(urgent(num_instances=2))
    assert refusal.value.explanation.preemption.priority == 21
    assert scheduler.fleet == before
    assert scheduler.explain(urgent(num_instances=2, priority=21)).victims == ("s1", "s2")


def test_an_affinity_batch_takes_the_host_whose_highest_victim_is_lowest():
    guests = [spot("a1", 4, 0, "a"), spot("a2", 4, 5, "a"), spot("b1", 4, 1, "b"), spot("b2", 4, 2, "b")]
    scheduler = cloud([host("a"), host("b"), host("c", 4)], *guests)
    request = urgent(num_instances=2, server_group={"name": "g", "policy": "affinity"})
    assert victims(scheduler.schedule(request)) == {"b1", "b2"}


def test_a_gang_finds_the_arrangement_that_its_order_hides():
    scheduler = cloud([host("a"), host("b", 4)], spot("s1", 8, 0, "a"), spot("s2", 4, 1, "b"))
    gang = [urgent("small"), urgent("large", 8)]
    assert scheduler.explain_all(gang).victims == ("s2", "s1")
    assert outcome(scheduler.schedule_all(gang)) == [("b", "s2"), ("a", "s1")]


def test_a_member_that_does_not_ask_to_preempt_waits_for_nobody():
    scheduler = cloud([host("a"), host("b", 4)], spot("s", 8, on="a"))
    assert outcome(scheduler.select_all([urgent(), guest("modest")])) == [("a", "s"), ("b",)]
    with pytest.raises(NoValidHost):
        scheduler.schedule_all([urgent(), guest("modest"), guest("second")])


def test_members_never_preempt_each_other():
    with pytest.raises(NoValidHost):
        cloud([host("a", 4)]).schedule_all([spot("low"), urgent()])


def test_an_affinity_group_moves_as_one_onto_its_victims():
    group = {"name": "g", "policy": "affinity"}
    members = [guest(name, 4, 5, "a", server_group=group) for name in ("m1", "m2")]
    scheduler = cloud([host("a"), host("b", 12)], *members, *[spot(f"s{n}", on="b") for n in range(3)])
    moves = [{"instance": name, "operation": "migrate", "preempt": True} for name in ("m1", "m2")]
    selections = scheduler.schedule_all(moves)
    assert ({selection.host for selection in selections}, len(victims(selections))) == ({"b"}, 2)
    assert findings(scheduler) == []
