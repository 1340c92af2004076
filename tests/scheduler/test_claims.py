import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, StoreError, dump, load_fleet
from numasched.testing import assert_valid_allocation, make_fleet, make_request
from tests.scheduler.support import Meanwhile, conf, held, names, small_fleet, small_host

PINNED = make_request(2, pinned=True)


def pinned(instance, vcpus=2, **keys):
    return make_request(vcpus, pinned=True, instance=instance, **keys)


def pins(selection):
    return set(selection.allocation.cells[0].pins.values())


def test_a_claim_is_kept_until_it_is_released(store):
    store.import_fleet(small_fleet())
    (placed,) = Scheduler(store).schedule(pinned("vm"))
    other = Scheduler(store)
    assert other.fleet.host(placed.host).allocations == (placed.allocation,)
    assert placed.allocation.claimed_at is not None
    assert (other.release("vm"), other.release("vm"), held(other)) == (True, False, {})


@pytest.mark.parametrize("places", ["ab", "abc"])
def test_an_instance_that_a_document_has_twice_cannot_move_and_is_released_everywhere(places):
    guest = {"instance": "vm", "resources": {"VCPU": 1}}
    document = dump(small_fleet("abcd"))
    for host in document["hosts"]:
        host["allocations"] = [guest] * places.count(host["name"])
    with pytest.warns(NumaschedWarning, match="but it is not moving"):
        scheduler = Scheduler(load_fleet(document))
    with pytest.raises(InvalidRequest, match=f"is on {' and on '.join(places)}, but not as the ends"):
        scheduler.schedule(make_request(1, instance="vm", operation="migrate"))
    assert (scheduler.release("vm"), held(scheduler), scheduler.release("vm")) == (True, {}, False)
    (placed,) = scheduler.schedule(pinned("vm"))
    assert held(scheduler) == {placed.host: ["vm"]}


def test_repeating_a_boot_returns_its_claim_even_from_another_scheduler(store):
    store.import_fleet(small_fleet("a"))
    first, second = Scheduler(store), Scheduler(store)
    assert (
        first.schedule(pinned("vm", 4)) == second.schedule(pinned("vm", 4)) == first.schedule(pinned("vm", 4))
    )
    assert held(first) == {"a": ["vm"]}


def test_booting_a_placed_instance_for_another_request_is_invalid():
    imported = small_host("b", allocations=[{"instance": "old", "resources": {"VCPU": 2, "MEMORY_MB": 2048}}])
    scheduler = Scheduler(make_fleet([small_host("a"), imported]))
    scheduler.schedule(pinned("vm"))
    assert scheduler.schedule(make_request(instance="old"))[0].host == "b"
    for request in (pinned("vm", 4), make_request(1, instance="old")):
        with pytest.raises(InvalidRequest, match="already, for another request"):
            scheduler.schedule(request)


def test_alternates_are_valid_on_the_next_hosts_as_they_were():
    fleet = small_fleet("abcd")
    scheduler = Scheduler(fleet)
    (placed,) = scheduler.schedule(pinned("vm", 4))
    scheduler.schedule(pinned("later", 4))
    assert (placed.host, names(placed.alternates)) == ("a", ["b", "c"])
    for alternate in placed.alternates:
        assert_valid_allocation(fleet.host(alternate.host), pinned("vm", 4), alternate.allocation)
    assert set(dump(placed)) == {"instance", "host", "weight", "allocation", "alternates", "request"}
    assert Scheduler(fleet, {"scheduler": {"max_attempts": 1}}).schedule(PINNED)[0].alternates == []


def test_a_conductor_claims_a_selection_or_falls_back_on_an_alternate(store):
    store.import_fleet(small_fleet())
    scheduler, conductor = Scheduler(store), Scheduler(store)
    choice = pickle.loads(pickle.dumps(scheduler.select(pinned("vm", 4))[0]))
    assert held(scheduler) == {}
    scheduler.schedule(pinned("rival"))
    refusal = conductor.claim(choice)
    assert (bool(refusal), refusal.code, refusal.found) == (False, "insufficient-resource", 2)
    claimed = conductor.claim(choice.alternates[0])
    assert claimed == conductor.claim(choice.alternates[0]) == conductor.claim(choice)
    assert held(scheduler) == {"a": ["rival"], "b": ["vm"]}


def test_claiming_a_stale_selection_gives_fresh_pins():
    scheduler = Scheduler(small_fleet("a"))
    one, other = (scheduler.select(pinned(name))[0] for name in ("one", "other"))
    assert pins(one) == pins(other)
    assert pins(scheduler.claim(one)).isdisjoint(pins(scheduler.claim(other)))


def test_a_selection_on_a_removed_host_is_refused():
    scheduler = Scheduler(small_fleet())
    (choice,) = scheduler.select(PINNED)
    scheduler.store.remove_host(choice.host)
    assert scheduler.claim(choice).code == "host-gone"


def race(store, fleet, rival_requests, request, config=None):
    """Schedule ``request`` while a rival gets in first, once with each of its requests."""
    store.import_fleet(fleet)
    rival, decisions = Scheduler(store), []
    spy = Meanwhile(*[lambda each=each: rival.schedule(each) for each in rival_requests])
    placed = Scheduler(store, config, filters=[spy], on_decision=decisions.append).schedule(request)
    return placed, decisions[0].conflicts, spy.asked, rival


def test_after_a_lost_race_the_same_host_is_fitted_again_without_filtering_the_rest(store):
    (placed,), conflicts, asked, rival = race(store, small_fleet("abc"), [pinned("rival")], pinned("vm"))
    assert (placed.host, conflicts, asked) == ("a", 1, ["a", "b", "c", "a"])
    assert pins(placed).isdisjoint(rival.fleet.host("a").allocations[0].cells[0].pins.values())


def test_if_that_host_is_full_the_next_in_the_ranking_is_taken(store):
    (placed,), conflicts, asked, _ = race(store, small_fleet("abc"), [pinned("rival", 4)], pinned("vm"))
    assert (placed.host, names(placed.alternates), conflicts, asked) == ("b", ["c"], 1, ["a", "b", "c", "b"])


def test_a_host_that_was_freed_during_the_race_is_found(store):
    store.import_fleet(small_fleet())
    rival = Scheduler(store)
    rival.schedule(pinned("leaving", 4, force_hosts=["b"]))
    spy = Meanwhile(lambda: (rival.schedule(pinned("rival", 4)), rival.release("leaving")))
    assert Scheduler(store, filters=[spy]).schedule(pinned("vm", 4))[0].host == "b"


def test_contention_alone_never_refuses(store):
    rivals = [make_request(1, 64, instance=f"rival-{number}") for number in range(8)]
    (placed,), conflicts, _, _ = race(store, small_fleet("a"), rivals, pinned("vm"))
    assert (placed.host, conflicts) == ("a", 8)


def test_one_instance_booted_by_two_schedulers_at_once_is_claimed_once(store):
    (placed,), _, _, rival = race(store, small_fleet(), [pinned("vm", force_hosts=["b"])], pinned("vm"))
    assert (placed.host, held(rival)) == ("b", {"b": ["vm"]})


@pytest.mark.parametrize(
    ("policy", "rivals_host", "host"), [("affinity", "b", "b"), ("anti-affinity", "a", "b")]
)
def test_a_group_rule_holds_against_a_member_placed_meanwhile(store, policy, rivals_host, host):
    group = {"name": "g", "policy": policy}
    rival = pinned("rival", server_group=group, force_hosts=[rivals_host])
    (placed,), conflicts, _, _ = race(store, small_fleet(), [rival], pinned("vm", server_group=group))
    assert (placed.host, conflicts) == (host, 1)


def test_threads_fill_a_fleet_to_the_last_cpu():
    scheduler = Scheduler(small_fleet("abcdefgh"), conf(host_subset_size=3))

    def boot(_):
        try:
            (placed,) = scheduler.schedule(make_request(1, 512, pinned=True))
        except NoValidHost:
            return None
        return placed.host, *pins(placed)

    with ThreadPoolExecutor(8) as pool:
        taken = [cpu for cpu in pool.map(boot, range(40)) if cpu]
    assert len(taken) == len(set(taken)) == 32


def test_a_closed_store_is_an_error_of_its_own(store):
    store.import_fleet(small_fleet())
    scheduler = Scheduler(store)
    store.close()
    with pytest.raises(StoreError, match="closed"):
        scheduler.schedule(PINNED)


def test_each_decision_is_told_with_the_time_of_its_stages():
    decisions = []
    scheduler = Scheduler(small_fleet("a"), on_decision=decisions.append)
    scheduler.select(pinned("vm", 4))
    scheduler.schedule(pinned("vm", 4))
    with pytest.raises(NoValidHost):
        scheduler.schedule(pinned("late"))
    assert [(one.outcome, one.instances, one.hosts) for one in decisions] == [
        ("selected", ("vm",), ("a",)),
        ("placed", ("vm",), ("a",)),
        ("refused", ("late",), ()),
    ]
    assert list(decisions[1].seconds) == ["wait", "sync", "prefilter", "filter", "weigh", "fit", "claim"]
    assert min(decisions[1].seconds.values()) >= 0


def test_a_callback_that_raises_does_not_lose_the_claim(caplog):
    scheduler = Scheduler(small_fleet(), on_decision=lambda decision: 1 / 0)
    assert scheduler.schedule(pinned("vm"))[0].host == "a"
    assert "ZeroDivisionError" in caplog.text


def test_the_log_names_the_instance_on_one_line(caplog):
    caplog.set_level(logging.INFO, "numasched")
    scheduler = Scheduler(small_fleet("a"))
    scheduler.schedule(pinned("vm", 4))
    with pytest.raises(NoValidHost):
        scheduler.schedule(pinned("late"))
    scheduler.release("vm")
    assert [record.instance_id for record in caplog.records] == ["vm", "late", "vm"]
    assert caplog.messages[0] == "instance vm: boot placed on a"
    assert "less than 2 PCPU free" in caplog.messages[1] and "\n" not in caplog.messages[1]


def test_a_scheduler_sees_a_statistic_turn_from_one_to_true(store):
    store.import_fleet(small_fleet("a", stats={"ssd": 1}))
    scheduler, request = Scheduler(store), make_request(extra_specs={"capabilities:ssd": "true"})
    assert names(scheduler.rank(request)) == []
    store.update_host(small_host("a", stats={"ssd": True}))
    assert names(scheduler.rank(request)) == ["a"]
