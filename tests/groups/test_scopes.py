"""The four policies over labels."""

import pickle

import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, dump, load_request
from numasched.testing import make_fleet, make_host
from tests.groups.racks import APART, TOGETHER, member, move, racks, racks_for

NO_FILTERS = {"filter_scheduler": {"enabled_filters": []}}
SAME_HOST = {"DEFAULT": {"allow_resize_to_same_host": True}}


def refusal(scheduler, request):
    with pytest.raises(NoValidHost) as caught:
        scheduler.schedule(request)
    return caught.value.explanation


def test_anti_affinity_gives_each_member_its_own_rack_and_names_the_full_ones():
    scheduler = Scheduler(racks(), NO_FILTERS)
    assert {scheduler.schedule(member(name, APART))[0].host[:2] for name in "abc"} == {"r0", "r1", "r2"}
    explanation = pickle.loads(pickle.dumps(refusal(scheduler, member("d", APART))))
    assert "6  in rack r0, r1, r2, at the limit of 1 for the anti-affinity group g" in str(explanation)
    assert "rack r1 runs 1 of the anti-affinity group g, where the limit is 1" in explanation.describe("r1-1")


def test_a_batch_keeps_the_limit_of_a_domain():
    scope, scheduler = {**APART, "max_per_domain": 2}, Scheduler(racks())
    refusal(scheduler, member("vm", scope, num_instances=7))
    placed = scheduler.schedule(member("vm", scope, num_instances=6))
    assert sorted(selection.host[:2] for selection in placed) == ["r0", "r0", "r1", "r1", "r2", "r2"]


def test_several_scopes_and_the_host_policy_hold_together():
    scopes = {"label": "leaf", "policy": "affinity"}, {**APART, "max_per_domain": 2}
    scheduler = Scheduler(racks(4, hosts=3))
    scheduler.schedule(member("a", *scopes, policy="anti-affinity", on="r2-0"))
    hosts = ["r2-0"] + [scheduler.schedule(member(n, *scopes, policy="anti-affinity"))[0].host for n in "bcd"]
    assert len(set(hosts)) == 4
    assert sorted(host[:2] for host in hosts) == ["r2", "r2", "r3", "r3"]
    explanation = refusal(scheduler, member("e", *scopes, policy="anti-affinity"))
    assert "is in leaf l0, but the affinity group g is in leaf l1" in explanation.describe("r0-0")


def test_a_forced_boot_skips_the_host_policy_but_not_the_scopes():
    scheduler = Scheduler(racks())
    for name in "ab":
        scheduler.schedule(member(name, TOGETHER, policy="anti-affinity", on="r0-0"))
    explanation = refusal(scheduler, member("c", TOGETHER, policy="anti-affinity", on="r1-0"))
    assert explanation.hosts["r1-0"].reasons[0].code == "scope-affinity"


def test_a_label_comes_from_the_aggregates_only_if_they_give_it_one_value():
    def host(name, *values, **keys):
        sets = [{"name": f"in {value}", "metadata": {"rack": value}} for value in values]
        return make_host(name, aggregates=sets, **keys)

    hosts = host("one", "r1"), host("two", "r1", "r2"), host("list", "r1,r2"), host("none")
    own = host("own", "r1", labels={"rack": "r9"})
    assert [state.all_labels.get("rack") for state in (*hosts, own)] == ["r1", None, None, None, "r9"]
    scheduler = Scheduler(make_fleet(*hosts, own))
    scheduler.schedule(member("a", APART, on="one"))
    assert [ranked.host for ranked in scheduler.rank(member("b", APART))] == ["own"]
    assert scheduler.explain(member("b", APART)).hosts["two"].reasons[0].code == "no-label"


@pytest.mark.parametrize(("policy", "racks_used"), [("soft-affinity", 1), ("soft-anti-affinity", 3)])
def test_a_soft_scope_decides_the_ranking_but_refuses_nothing(policy, racks_used):
    scope = {"label": "rack", "policy": policy}
    weighers = ["ServerGroupSoftAffinityWeigher", "ServerGroupSoftAntiAffinityWeigher"]
    fleet = racks(extra=[make_host("bare", vcpus=8, cpu_allocation_ratio=1)])
    scheduler = Scheduler(fleet, {"filter_scheduler": {"weight_classes": weighers}})
    first = {selection.host[:2] for selection in scheduler.schedule(member("a", scope, num_instances=3))}
    assert len(first) == racks_used
    assert "ba" not in first
    assert len(scheduler.schedule(member("b", scope, num_instances=25))) == 25


def test_a_moving_member_counts_in_both_racks_until_its_move_ends():
    scheduler = Scheduler(racks())
    scheduler.schedule(member("a", APART, on="r0-0"))
    scheduler.schedule(move("a", "r1-0"))
    assert racks_for(scheduler, member("b", APART)) == {"r2"}
    scheduler.confirm("a")
    assert racks_for(scheduler, member("b", APART)) == {"r0", "r2"}


@pytest.mark.parametrize("to", ["r0-0", "r0-1"])
def test_a_member_that_moves_within_its_rack_counts_there_once(to):
    scope, scheduler = {**APART, "max_per_domain": 2}, Scheduler(racks(1), SAME_HOST)
    scheduler.schedule(member("a", scope, on="r0-0"))
    scheduler.schedule(move("a", to, "resize", flavor={"vcpus": 1, "memory_mb": 512}))
    scheduler.schedule(member("b", scope))
    assert refusal(scheduler, member("c", scope)).tally[0].nearest.reason.found == 2


def test_nobody_joins_a_member_that_may_leave_its_rack():
    scheduler = Scheduler(racks())
    scheduler.schedule(member("a", TOGETHER, on="r0-0"))
    scheduler.schedule(move("a", "r0-1"))
    assert racks_for(scheduler, member("b", TOGETHER)) == {"r0"}
    scheduler.revert("a")
    scheduler.schedule(move("a", "r1-0"))
    assert refusal(scheduler, member("b", TOGETHER)).hosts["r1-1"].reasons[0].code == "scope-moving"


@pytest.mark.parametrize("operation", ["live-migrate", "migrate", "evacuate", "resize"])
@pytest.mark.parametrize("group", [None, {"name": "g"}, {"name": "g", "policy": "soft-affinity"}])
def test_a_move_keeps_the_scopes_that_it_leaves_out(operation, group):
    scheduler = Scheduler(racks())
    scheduler.schedule(member("a", APART, on="r0-0"))
    scheduler.schedule(member("b", APART, on="r1-0"))
    flavor = {"vcpus": 1, "memory_mb": 512} if operation == "resize" else None
    refusal(scheduler, move("a", "r1-1", operation, flavor=flavor, server_group=group))
    (moved,) = scheduler.schedule(move("a", "r2-0", operation, flavor=flavor, server_group=group))
    assert dump(moved.allocation.request.server_group.scopes) == [APART]


def test_a_boot_that_leaves_the_scopes_out_gets_the_groups_and_can_be_repeated():
    scheduler = Scheduler(racks())
    (early,) = scheduler.schedule(member("early", on="r0-0"))
    scheduler.schedule(member("a", APART, on="r1-0"))
    (late,) = scheduler.schedule(member("late"))
    assert late.host.startswith("r2")
    scheduler.release("a")
    assert scheduler.schedule(member("late"))[0].allocation == late.allocation
    assert scheduler.schedule(member("early", on="r0-0"))[0].allocation == early.allocation
    assert racks_for(scheduler, move("early")) == {"r0", "r1"}


def test_members_must_agree_on_the_scopes_but_not_on_their_order():
    leaf, scheduler = {"label": "leaf", "policy": "affinity"}, Scheduler(racks())
    scheduler.schedule(member("a", APART, leaf, on="r0-0"))
    scheduler.schedule(member("b", leaf, APART))
    with pytest.raises(InvalidRequest, match="disagree on its scopes: a has anti-affinity over rack and aff"):
        scheduler.schedule(member("c", TOGETHER))
    scheduler.release("a")
    scheduler.release("b")
    assert scheduler.schedule(member("c", TOGETHER))


def test_a_rebuild_cannot_add_scopes():
    scheduler = Scheduler(racks())
    scheduler.schedule(member("a"))
    with pytest.warns(NumaschedWarning, match="cannot change the scopes"):
        (rebuilt,) = scheduler.schedule(member("a", APART, operation="rebuild"))
    assert rebuilt.allocation.request.server_group.scopes == ()


def test_a_label_that_no_host_has_is_an_error():
    with pytest.raises(InvalidRequest, match=r"no host has this label.*did you mean rack"):
        Scheduler(racks()).schedule(member("a", {"label": "rak", "policy": "soft-affinity"}))


def test_braces_in_a_label_stay_text():
    scheduler = Scheduler(make_fleet(make_host("a", labels={"{x}": "{0}"})))
    scope = {**APART, "label": "{x}"}
    scheduler.schedule(member("a", scope))
    assert "{x} {0} runs 1 of" in refusal(scheduler, member("b", scope)).describe("a")


@pytest.mark.parametrize(
    ("scopes", "error"),
    [
        ([{"label": "rack"}], r"scopes\[rack\].policy.*is required"),
        ([{**TOGETHER, "max_per_domain": 2}], "max_per_domain.*is a limit of anti-affinity"),
        ([{**APART, "max_per_domain": 0}], "must be at least 1"),
        ([APART, APART], "listed twice"),
        ([{**APART, "label": str(number)} for number in range(9)], "limit of 8"),
    ],
)
def test_a_bad_scope_is_refused(scopes, error):
    with pytest.raises(InvalidRequest, match=error):
        load_request(member("a", *scopes))
