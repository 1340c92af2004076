"""Devices that hold a few functions at once, each shared by a few guests."""

from collections import Counter
from functools import partial

import pytest

from numasched import NoValidHost, Scheduler, dump, load_fleet, open_store
from numasched.model import Reconfiguration
from numasched.operations import Agent
from numasched.testing import make_fpga, make_host, make_request
from tests.features.support import fill, fleet_of, placed, ranked, refusals, scheduler_of, together

SHARES = {"A": 2, "B": 2, "C": 2}
FPGA = "0000:10:00.0"


def host(name, configured="", regions=2, memory_gb=64, functions=SHARES, **keys):
    card = make_fpga(functions, regions=regions, configured=list(configured))
    return make_host(name, memory_mb=memory_gb * 1024, devices=[card], **keys)


def asking(functions, **keys):
    return make_request(2, 1024, {"accel:functions": functions}, **keys)


def configured(store, name="a"):
    return set(store.host(name).devices[0].configured)


def graded():
    """The weighers like a host the better, the more must be programmed on it."""
    return [
        host("ready", "AB", memory_gb=8),
        host("half", "AC", memory_gb=64),
        *[host(f"blank{number}", memory_gb=512) for number in range(3)],
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ram_weight_multiplier": 1e6},
        {"host_subset_size": 5},
        {"shuffle_best_same_weighed_hosts": True, "ram_weight_multiplier": 0, "host_subset_size": 2},
    ],
    ids=str,
)
def test_a_ready_host_wins_whatever_the_weighers_and_the_subset_say(options):
    for seed in range(8):
        scheduler = Scheduler(fleet_of(*graded()), {"filter_scheduler": options}, seed=seed)
        ranking = scheduler.rank(asking("A,B"))
        assert [(each.host, each.changes) for each in ranking[:2]] == [("ready", 0), ("half", 1)]
        assert [each.changes for each in ranking[2:]] == [2, 2, 2]
        assert scheduler.select(asking("A,B"))[0].host == "ready"
        assert [placed(scheduler, asking("A,B")).host for _ in range(4)] == ["ready", "ready", "half", "half"]


@pytest.mark.parametrize("subset", [1, 5])
def test_the_rule_holds_within_a_batch_which_shares_what_it_has_programmed(subset, store):
    scheduler = scheduler_of(*graded(), store=store, conf={"filter_scheduler": {"host_subset_size": subset}})
    batch = scheduler.schedule(asking("A,B", num_instances=6))
    assert [each.host[:5] for each in batch] == ["ready", "ready", "half", "half", "blank", "blank"]
    assert batch[4].host == batch[5].host
    assert [sum(len(change.program) for change in each.reconfigurations) for each in batch] == [
        0,
        0,
        1,
        0,
        2,
        0,
    ]


def test_the_weighers_still_decide_among_equally_ready_hosts_and_alternates_keep_the_order():
    scheduler = scheduler_of(
        host("a", "A", memory_gb=8), host("b", "A", memory_gb=16), host("c", memory_gb=512)
    )
    selection = placed(scheduler, asking("A"))
    assert [selection.host, *[each.host for each in selection.alternates]] == ["b", "a", "c"]
    assert selection.alternates[1].reconfigurations == (Reconfiguration(FPGA, ("A",)),)


def test_a_ready_host_that_does_not_otherwise_fit_or_has_no_free_share_does_not_count():
    scheduler = scheduler_of(
        host("off", "A", enabled=False), host("small", "A", memory_gb=1), host("full", "A"), host("blank")
    )
    assert [each.host for each in scheduler.schedule(asking("A", num_instances=2))] == ["full", "full"]
    assert ranked(scheduler, asking("A")) == ["blank"]
    assert refusals(scheduler, asking("A"))["full"] == "function-unavailable"


def test_the_functions_must_be_on_one_device():
    cards = [make_fpga(SHARES, regions=2, configured=[name]) for name in "AB"]
    lacking = [make_fpga({name: 2}, configured=[name]) for name in "AB"]
    scheduler = scheduler_of(make_host("split", devices=cards), make_host("apart", devices=lacking))
    assert [(each.host, each.changes) for each in scheduler.rank(asking("A,B"))] == [("split", 1)]


def test_an_image_may_ask_and_names_may_be_uuids():
    name = "D5CA2F11-3108-4426-a11c-a959987565df"
    scheduler = scheduler_of(host("a", functions={name: 1, "other": 1}), host("b"))
    selection = placed(scheduler, make_request(image_properties={"accel_functions": f"{name}, other"}))
    assert [entry.function for entry in selection.allocation.devices] == [name, "other"]


def test_a_function_tied_to_a_guest_cell_is_ready_only_if_that_cell_has_room():
    cards = [make_fpga(SHARES, cell=0, configured=["A"]), make_fpga(SHARES, cell=1)]
    scheduler = scheduler_of(make_host(cpu_dedicated_set="0-1,8-15", devices=cards))
    for vcpus, changes, cell in ((2, 0, 0), (4, 1, 1)):
        request = make_request(vcpus, 1024, {"accel:functions.0": "A"}, pinned=True)
        assert scheduler.rank(request)[0].changes == changes
        allocation = scheduler.select(request)[0].allocation
        assert (allocation.cells[0].host_cell, allocation.devices[0].guest_cell) == (cell, 0)


def test_the_selection_says_what_to_program_and_what_that_replaces(store):
    scheduler = scheduler_of(host("a", "AB"), store=store)
    selection = placed(scheduler, asking("B,C", instance="vm"))
    assert dump(selection.reconfigurations) == [{"address": FPGA, "program": ["C"], "replaces": ["A"]}]
    assert configured(store) == {"B", "C"}
    assert (
        placed(Scheduler(store), asking("B,C", instance="vm")).reconfigurations == selection.reconfigurations
    )


def test_a_function_in_use_is_never_replaced(store):
    scheduler = scheduler_of(host("a", "AB"), store=store)
    placed(scheduler, asking("A", instance="keeps-a"))
    assert placed(scheduler, asking("C")).reconfigurations[0].replaces == ("B",)
    assert refusals(scheduler, asking("B")) == {"a": "function-unavailable"}
    scheduler.release("keeps-a")
    assert placed(scheduler, asking("B")).reconfigurations[0].replaces == ("A",)


def test_what_a_claim_configured_outlives_its_release_a_new_import_and_an_export(store):
    scheduler = scheduler_of(host("a", "C", regions=1), host("b", regions=1, memory_gb=512), store=store)
    placed(scheduler, asking("A", instance="vm", force_hosts=["a"]))
    scheduler.release("vm")
    store.import_fleet(fleet_of(host("a", "C", regions=1, disk_gb=100)))
    assert configured(store) == {"A"}
    for each in (scheduler, Scheduler(store), Scheduler(load_fleet(dump(store.export_fleet())))):
        assert [(entry.host, entry.changes) for entry in each.rank(asking("A"))] == [("a", 0), ("b", 1)]


def test_nothing_is_configured_without_a_claim(store):
    scheduler = scheduler_of(host("a"), store=store)
    scheduler.rank(asking("A"))
    selection = scheduler.select(asking("A"))[0]
    with pytest.raises(NoValidHost):
        scheduler.schedule(asking("A", num_instances=3))
    assert configured(store) == set()
    assert scheduler.claim(selection)
    assert configured(store) == {"A"}


def test_shares_are_counted_through_claims_moves_and_releases(store):
    scheduler = scheduler_of(host("a", "A"), host("b"), store=store)
    placed(scheduler, asking("A,A", instance="vm"))
    assert ranked(scheduler, asking("A")) == ["b"]
    moved = placed(scheduler, {"instance": "vm", "operation": "migrate"})
    assert (moved.host, moved.reconfigurations[0].program) == ("b", ("A",))
    assert ranked(scheduler, asking("A")) == []
    scheduler.revert("vm")
    assert [(each.host, each.changes) for each in scheduler.rank(asking("A"))] == [("b", 0)]
    scheduler.release("vm")
    assert len(fill(scheduler, asking("A"))) == 4


def test_racing_schedulers_never_overdraw_a_function_or_a_region(durable_url):
    def fill_with(function):
        with open_store(durable_url) as store:
            return fill(Scheduler(store), asking(function))

    with open_store(durable_url) as store:
        store.import_fleet(fleet_of(*[host(name, functions=dict.fromkeys("ABC", 5)) for name in "ab"]))
        claimed = together(*[partial(fill_with, function) for function in "ABCA"])
        assert sum(map(len, claimed)) == 20
        for each in store.export_fleet().hosts:
            in_use = Counter(allocation.devices[0].function for allocation in each.allocations)
            assert in_use == dict.fromkeys(each.devices[0].configured, 5)
            programmed = [name for a in each.allocations for c in a.reconfigurations for name in c.program]
            assert sorted(programmed) == sorted(in_use)


def test_after_failed_programming_the_host_no_longer_counts_as_ready(store):
    scheduler = scheduler_of(host("a", "B", regions=1), store=store)
    placed(scheduler, asking("A", instance="vm"))
    Agent(store, "a").report_failed("vm")
    assert store.host("a").allocations == ()
    assert [scheduler.rank(asking(function))[0].changes for function in "AB"] == [1, 1]


def test_what_the_agent_finds_on_a_device_decides_where_the_next_guest_goes(store):
    scheduler = scheduler_of(host("a", "A"), host("b"), store=store)
    Agent(store, "a").report_configured(FPGA, ["C"])
    Agent(store, "b").report_configured(FPGA, ["A"])
    assert [(each.host, each.changes) for each in scheduler.rank(asking("A"))] == [("b", 0), ("a", 1)]
