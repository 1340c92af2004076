"""Hosts report their liveness, metrics and statistics while guests are placed."""

import time

import pytest

from numasched import InvalidFleet, NoValidHost, Scheduler
from numasched.planning import capacity
from numasched.testing import make_request
from tests.scheduler.support import Meanwhile, names, small_fleet, small_host

GUEST = make_request(1, 512)
COOLEST = {"metrics": {"weight_setting": ["inlet=-1"], "weight_multiplier": 100.0}}


@pytest.fixture
def store(store):
    store.import_fleet(small_fleet("ab"))
    return store


def status(store, name):
    host = store.host(name)
    return host.up, host.metrics, host.stats


def test_each_argument_replaces_its_part_and_the_rest_stays(store):
    store.report("a", metrics={"inlet": 24, "fan": 900}, stats={"io_workload": 1})
    store.report("a", up=False)
    assert status(store, "a") == (False, {"inlet": 24, "fan": 900}, {"io_workload": 1})
    assert store.report("a", metrics={"inlet": 25}, stats={}) == []
    assert status(store, "a") == (False, {"inlet": 25}, {})
    assert store.export_fleet().host("a") == store.host("a") == Scheduler(store).fleet.host("a")


def test_a_report_does_not_enable_a_disabled_host(store):
    store.disable_host("a")
    store.report("a", up=True, metrics={"inlet": 1})
    assert names(Scheduler(store).rank(GUEST)) == ["b"]


def test_claims_and_operators_do_not_undo_a_report_that_came_meanwhile(store):
    scheduler = Scheduler(store, filters=[Meanwhile(lambda: store.report("a", metrics={"inlet": 30}))])
    scheduler.schedule(make_request(1, 512, force_hosts=["a"], instance="first"))
    scheduler.schedule(make_request(1, 512, ignore_hosts=["b"]))
    store.disable_host("a")
    scheduler.release("first")
    assert store.host("a").metrics == scheduler.fleet.host("a").metrics == {"inlet": 30}


def test_an_update_replaces_the_status_too(store):
    store.report("a", up=False, metrics={"inlet": 30})
    store.update_host(small_host("a"))
    assert status(store, "a") == (True, {}, {})


def test_a_running_scheduler_filters_and_weighs_by_the_latest_reports(store):
    scheduler = Scheduler(store, COOLEST)
    store.report_many({"a": {"metrics": {"inlet": 30}}, "b": {"metrics": {"inlet": 30}}})
    assert names(scheduler.rank(GUEST)) == ["a", "b"]
    store.report("b", metrics={"inlet": 20})
    assert names(scheduler.rank(GUEST)) == ["b", "a"]
    store.report("b", up=False)
    assert names(scheduler.rank(GUEST)) == ["a"]
    store.report("b", up=True, stats={"failed_builds": 1})
    assert names(scheduler.rank(GUEST)) == ["a", "b"]


def test_reports_never_make_a_claim_lose_a_race(store):
    def heartbeat():
        store.report_many({name: {"up": True, "metrics": {"inlet": time.time()}} for name in "ab"})

    decisions = []
    scheduler = Scheduler(store, filters=[Meanwhile(*[heartbeat] * 50)], on_decision=decisions.append)
    scheduler.schedule(make_request(1, 512, num_instances=4))
    assert [decision.conflicts for decision in decisions] == [0]


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({"bb": {"up": True}}, "no host has this name"),
        ({"b": {"up": "maybe"}}, r"b\.up = 'maybe'"),
        ({"b": {"metrics": {"inlet": "warm"}}}, r"metrics\.inlet = 'warm'"),
        ({"b": {"metric": {}}}, "did you mean metrics"),
    ],
)
def test_a_bad_report_is_refused_with_the_others_of_its_call(store, report, words):
    with pytest.raises(InvalidFleet, match=words):
        store.report_many({"a": {"up": False}, **report})
    assert store.host("a").up


def test_a_host_that_stays_silent_counts_as_down_until_it_reports(store):
    conf = {"numasched": {"host_timeout": 1}}
    scheduler = Scheduler(store, conf)
    time.sleep(1.3)
    with pytest.raises(NoValidHost, match="2  down"):
        scheduler.schedule(GUEST)
    assert capacity(scheduler, GUEST).total == 0
    store.disable_host("a")
    store.enable_host("a")
    store.report("b")
    assert names(scheduler.rank(GUEST)) == names(Scheduler(store, conf).rank(GUEST)) == ["b"]
    scheduler.schedule(make_request(1, 512, force_hosts=["a"]))
    assert store.host("a").up
    assert len(Scheduler(store).rank(GUEST)) == 2
