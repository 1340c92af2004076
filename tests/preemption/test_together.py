from itertools import combinations, product
from random import Random

import pytest

from numasched import NoValidHost
from numasched.testing import CONFIG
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


@pytest.mark.parametrize(
    "member", [spot("low"), {"instance": "low", "operation": "migrate"}], ids=["boot", "move"]
)
def test_a_member_that_holds_its_claim_already_is_no_victim(member):
    hosts = [host(name, 4) for name in ("ab" if isinstance(member, dict) else "a")]
    scheduler = cloud(hosts, spot("low"), member)
    with pytest.raises(NoValidHost, match="No higher priority would help"):
        scheduler.schedule_all([member, urgent()])


def test_a_repeated_batch_is_not_told_to_outrank_itself():
    scheduler = cloud([host("a")], urgent(num_instances=2, preemptible=True))
    scheduler.release("new-2")
    scheduler.schedule(guest("other"))
    with pytest.raises(NoValidHost, match="No higher priority would help"):
        scheduler.schedule(urgent(num_instances=2, preemptible=True))


def test_an_affinity_group_moves_as_one_onto_its_victims():
    group = {"name": "g", "policy": "affinity"}
    members = [guest(name, 4, 5, "a", server_group=group) for name in ("m1", "m2")]
    scheduler = cloud([host("a"), host("b", 12)], *members, *[spot(f"s{n}", on="b") for n in range(3)])
    moves = [{"instance": name, "operation": "migrate", "preempt": True} for name in ("m1", "m2")]
    selections = scheduler.schedule_all(moves)
    assert ({selection.host for selection in selections}, len(victims(selections))) == ({"b"}, 2)
    assert findings(scheduler) == []


def lowest_member_must_skip_its_best_host(**keys):
    """``low`` is cheapest on a, which ``high`` needs whole. It may not end the guest on b."""
    guests = [spot("a1", 2, 1, "a"), spot("a2", 2, 2, "a"), spot("b1", 2, 2, "b")]
    guests += [spot("c1", 1, 0, "c"), spot("c2", 2, 1, "c")]
    scheduler = cloud([host("a", 4), host("b", 2), host("c", 3)], *guests, **keys)
    return scheduler, [urgent("low", 2, 2), urgent("middle", 2, 3), urgent("high", 4, 4)]


def test_a_gang_of_mixed_priorities_gives_each_member_victims_that_it_may_end():
    scheduler, gang = lowest_member_must_skip_its_best_host()
    assert outcome(scheduler.schedule_all(gang)) == [("c", "c2"), ("b", "b1"), ("a", "a1", "a2")]


def test_a_search_for_victims_that_gives_up_says_so():
    scheduler, gang = lowest_member_must_skip_its_best_host(
        conf={**CONFIG, "numasched": {"search_limit": 150}}
    )
    explanation = scheduler.explain_all(gang)
    assert (explanation.reason.code, explanation.preemption) == ("search-limit", None)


def fits_without(victims, sizes, guests, gang):
    """A member runs beside the other members and beside every guest that it may not end."""

    def has_room(name, members, priority):
        staying = [g for g in guests if g[3] == name and not (g in victims and g[2] < priority)]
        return (
            sum(g[1] for g in staying) + sum(cpus for cpus, own in members if own <= priority) <= sizes[name]
        )

    def works(hosts):
        on = {name: [member for member, at in zip(gang, hosts, strict=True) if at == name] for name in sizes}
        return all(has_room(name, on[name], priority) for name in sizes for _, priority in on[name])

    return any(map(works, product(sizes, repeat=len(gang))))


def draw_tight_case(dice):
    """The larger members have the higher priorities, so the small ones can take room that they need."""
    parts = {name: dice.choice([[2], [2], [2, 2], [1, 2], [1]]) for name in "abcd"}
    sizes = {name: sum(own) + dice.choice([0, 0, 0, 1]) for name, own in parts.items()}
    guests = [(f"{at}{n}", cpus, dice.randrange(4), at) for at in parts for n, cpus in enumerate(parts[at])]
    small = [(dice.choice([1, 2, 2]), dice.randrange(1, 4)) for _ in range(dice.choice([1, 2]))]
    return sizes, guests, [*small, (max(sizes.values()), 4)]


@pytest.mark.parametrize("seed", range(3))
def test_a_gang_of_mixed_priorities_is_placed_if_any_set_would_do(seed):
    dice = Random(seed)
    for _ in range(20):
        sizes, guests, gang = draw_tight_case(dice)
        scheduler = cloud([host(*entry) for entry in sizes.items()], *[spot(*entry) for entry in guests])
        explanation = scheduler.explain_all([urgent(f"m{n}", *member) for n, member in enumerate(gang)])
        assert explanation.placed == fits_without(guests, sizes, guests, gang)
        ended = [entry for entry in guests if entry[0] in explanation.victims]
        if ended:
            assert fits_without(ended, sizes, guests, gang)
            assert not any(
                fits_without(rest, sizes, guests, gang) for rest in combinations(ended, len(ended) - 1)
            )
