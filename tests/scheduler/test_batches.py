import random

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched import NoValidHost, Scheduler, dump
from numasched.filters import Filter
from numasched.testing import (
    CONFIG,
    assert_valid_allocation,
    make_fleet,
    make_gpus,
    make_host,
    make_request,
    strategies,
)
from numasched.weighers import FactWeigher
from tests.scheduler.support import Meanwhile, conf, held, names, small_fleet, small_host


def batch(count, vcpus=2, **keys):
    return make_request(vcpus, pinned=True, num_instances=count, **keys)


def test_a_batch_that_does_not_fit_whole_claims_nothing(store):
    store.import_fleet(small_fleet())
    scheduler = Scheduler(store)
    with pytest.raises(NoValidHost, match="instance 5 of 5") as refusal:
        scheduler.schedule(batch(5))
    assert held(scheduler) == held(Scheduler(store)) == {}
    assert refusal.value.explanation.suggestions[0].text == "ask for 4 instead of 5 instances"
    assert len({one.instance for one in scheduler.schedule(batch(4))}) == 4


@pytest.mark.parametrize("keys", [{"instances": ["vm-1", "vm-2", "vm-3"]}, {"instance": "vm"}])
def test_a_named_batch_is_safe_to_repeat(store, keys):
    store.import_fleet(small_fleet())
    placed = Scheduler(store).schedule(batch(3, **keys))
    assert [one.instance for one in placed] == ["vm-1", "vm-2", "vm-3"]
    assert Scheduler(store).schedule(batch(3, **keys)) == placed


def test_repeating_a_batch_places_only_the_instances_that_hold_nothing():
    scheduler = Scheduler(small_fleet())
    first = scheduler.schedule(batch(3, instance="vm"))
    scheduler.release("vm-1")
    again = scheduler.schedule(batch(3, instance="vm"))
    assert again[1:] == first[1:] and again[0].instance == "vm-1"
    assert sum(map(len, held(scheduler).values())) == 3


def test_a_batch_that_loses_a_race_is_placed_again_whole(store):
    store.import_fleet(small_fleet())
    rival = Scheduler(store)
    scheduler = Scheduler(store, filters=[Meanwhile(lambda: rival.schedule(batch(1, 4, instance="rival")))])
    scheduler.schedule(batch(2, instance="vm"))
    assert held(scheduler) == held(rival) == {"a": ["rival"], "b": ["vm-1", "vm-2"]}


def test_anti_affinity_counts_the_batchs_own_members():
    scheduler = Scheduler(make_fleet(2))
    group = {"name": "g", "policy": "anti-affinity", "max_server_per_host": 2}
    with pytest.raises(NoValidHost, match="anti-affinity"):
        scheduler.schedule(batch(5, server_group=group))
    assert sorted(names(scheduler.schedule(batch(4, server_group=group)))) == ["host0"] * 2 + ["host1"] * 2


def test_an_affinity_batch_passes_over_a_best_host_that_cannot_take_it_all():
    # The totals of "split" would do, but each of its cells takes only one.
    split = make_host("split", cores=4, threads=2, memory_mb=262144)
    fleet = make_fleet([small_host("tiny", memory_mb=524288), split, small_host("whole", cores=8)])
    request = batch(3, 4, server_group={"name": "g", "policy": "affinity"})
    assert names(Scheduler(fleet).rank(request))[-1] == "whole"
    placed = Scheduler(fleet).schedule(request)
    assert names(placed) == ["whole"] * 3 and not placed[0].alternates


def test_a_batch_counts_as_io_only_while_it_is_placed():
    scheduler = Scheduler(make_fleet(1), conf(enabled_filters=["IoOpsFilter"], max_io_ops_per_host=2))
    with pytest.raises(NoValidHost):
        scheduler.schedule(batch(3))
    assert [len(scheduler.schedule(batch(2))) for _ in range(2)] == [2, 2]


def test_alternates_have_room_beside_the_whole_batch():
    placed = Scheduler(small_fleet("abcd")).schedule(batch(2, 4))
    assert [(one.host, names(one.alternates)) for one in placed] == [("a", ["c", "d"]), ("b", ["c", "d"])]
    assert [one.alternates[0].allocation.instance for one in placed] == [one.instance for one in placed]


@pytest.mark.parametrize("filters", [[], [Meanwhile()]], ids=["followed", "filtered again"])
def test_a_hint_may_name_instances_of_its_own_batch(filters):
    config = conf(enabled_filters=["DifferentHostFilter"], weight_classes=[])
    scheduler = Scheduler(make_fleet(3), config, filters=filters)
    request = make_request(instances=["w", "x", "y", "z"], scheduler_hints={"different_host": ["x", "y"]})
    assert names(scheduler.schedule(request)) == ["host0", "host0", "host1", "host2"]


def test_the_last_host_of_a_batch_has_no_rival_and_so_no_weight():
    class OnAFixedScale(FactWeigher):
        minval, maxval = 0, 65536

        def fact(self, host):
            return host.free_ram_mb

    fleet = make_fleet(small_host("a", memory_mb=32768), small_host("b", cores=8))
    placed = Scheduler(fleet, conf(weight_classes=[]), weighers=[OnAFixedScale]).schedule(batch(3, 4))
    assert [(one.host, one.weight) for one in placed[1:]] == [("b", 0.0), ("b", 0.0)]


def test_a_filter_sees_the_earlier_picks():
    class OnePerBatch(Filter):
        def host_passes(self, host, request):
            return host.name not in request.picks

    packing = {"numasched": {"preset": "pack"}}
    assert names(Scheduler(make_fleet(3), packing, filters=[OnePerBatch()]).schedule(batch(3))) == [
        "host0",
        "host1",
        "host2",
    ]


@pytest.mark.parametrize("options", [{}, {"host_subset_size": 3}, {"shuffle_best_same_weighed_hosts": True}])
@pytest.mark.parametrize("ram_multiplier", [1.0, -1.0, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_batch_is_placed_as_if_the_fleet_were_filtered_for_each_instance(
    seed, ram_multiplier, options
):
    dice = random.Random(seed)
    hosts = [
        small_host(
            f"h{n}",
            cores=dice.randint(3, 6),
            memory_mb=dice.randint(6, 30) * 1024,
            devices=[make_gpus(dice.randint(1, 9))],
        )
        for n in range(20)
    ]
    favoured = {"name": "x", "hosts": ["h1", "h2"], "metadata": {"ram_weight_multiplier": "2.5"}}
    fleet = make_fleet(hosts, aggregates=[favoured])
    config = {
        **CONFIG,
        **conf(ram_weight_multiplier=ram_multiplier, num_instances_weight_multiplier=0.3, **options),
    }
    request = batch(24, 3, instance="vm", extra_specs={"pci_passthrough:alias": "gpu:1"})
    quick, thorough = (
        dump(Scheduler(fleet, config, filters=filters, seed=seed).schedule(request))
        for filters in ([], [Meanwhile()])
    )
    assert quick == thorough


def outcome(scheduler, request):
    try:
        return [(one.host, one.weight, one.allocation) for one in scheduler.schedule(request)]
    except NoValidHost as refusal:
        return refusal.explanation.instance


@given(strategies.fleets(), strategies.requests(), st.integers(2, 5), st.sampled_from(["pack", "spread"]))
def test_judging_only_the_picked_host_again_gives_what_filtering_everything_would(
    fleet, request, count, preset
):
    config = {**CONFIG, "numasched": {"preset": preset}}
    request = attrs.evolve(request, instance="new", num_instances=count)
    quick, thorough = Scheduler(fleet, config), Scheduler(fleet, config, filters=[Meanwhile()])
    before = dump(fleet)
    placed = outcome(quick, request)
    assert placed == outcome(thorough, request)
    assert quick.rank(request) == Scheduler(quick.fleet, config).rank(request)
    if isinstance(placed, str):
        assert dump(quick.fleet) == before
    for host, _, allocation in placed if isinstance(placed, list) else ():
        if not allocation.reconfigurations:
            assert_valid_allocation(
                quick.fleet.host(host), request, allocation, config, fleet.device_profiles
            )
