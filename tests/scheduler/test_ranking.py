import pickle
from collections import Counter

import numpy as np
import pytest

from numasched import InvalidRequest, NoValidHost, Request, Scheduler, dump, load_fleet
from numasched.filters import Filter, KeyedFilter
from numasched.model import Flavor, Port
from numasched.scheduler import RankedHost
from numasched.testing import make_fleet, make_host, make_nic, make_request
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher
from tests.scheduler.support import conf, held, names, small_fleet, small_host

BY_MEMORY = make_fleet(
    [small_host(name, memory_mb=gb * 1024 + 512) for name, gb in zip("abcd", (8, 32, 16, 32), strict=True)]
)
ONLY_RAM = conf(weight_classes=["RAMWeigher"])


def test_the_best_host_comes_first_and_equals_go_by_name():
    ranked = Scheduler(BY_MEMORY, ONLY_RAM).rank(make_request())
    assert ranked == [RankedHost("b", 1.0), RankedHost("d", 1.0), RankedHost("c", 0.5), RankedHost("a", 0.25)]


def test_a_ranking_behaves_as_a_list():
    ranked = Scheduler(BY_MEMORY, ONLY_RAM).rank(make_request())
    assert (len(ranked), ranked[-1].host, names(ranked[1:3])) == (4, "a", ["d", "c"])
    assert pickle.loads(pickle.dumps(ranked)) == list(ranked)
    assert dump(ranked)[0] == {"host": "b", "weight": 1.0, "changes": 0}
    with pytest.raises(IndexError):
        ranked[4]


def test_a_ranking_stays_as_it_was_when_the_fleet_changes():
    scheduler = Scheduler(BY_MEMORY, ONLY_RAM)
    ranked = scheduler.rank(make_request())
    scheduler.schedule(make_request())
    scheduler.store.remove_host("a")
    assert [(one.host, one.weight) for one in ranked] == [("b", 1.0), ("d", 1.0), ("c", 0.5), ("a", 0.25)]


@pytest.mark.parametrize("fleet", [{"hosts": []}, small_fleet()], ids=["no hosts", "too small"])
def test_where_nothing_fits_the_ranking_is_empty_and_schedule_refuses(fleet):
    scheduler, request = Scheduler(fleet), make_request(64, pinned=True)
    assert scheduler.rank(request) == []
    with pytest.raises(NoValidHost, match=r"0 of \d fit"):
        scheduler.schedule(request)


def test_the_given_fleet_is_never_changed():
    fleet = small_fleet()
    before = dump(fleet)
    scheduler = Scheduler(fleet)
    scheduler.schedule(make_request(pinned=True, instance="vm"))
    assert dump(fleet) == before
    assert held(Scheduler(load_fleet(dump(scheduler.fleet)))) == {"a": ["vm"]}


def test_sums_that_differ_only_by_rounding_are_equal():
    class Tenths(Weigher):
        minval, maxval = 0, 1

        def __init__(self, **values):
            self.values = values

        def weigh(self, host, request):
            return self.values[host.name]

    weighers = [Tenths(a=0.3, b=0.1), Tenths(a=0.0, b=0.2)]
    ranked = Scheduler(small_fleet(), conf(weight_classes=[]), weighers=weighers).rank(make_request())
    assert ranked == [RankedHost("a", 0.3), RankedHost("b", 0.3)]


class PerHost(Weigher):
    minval, maxval = 10_000, 20_000

    def weigh(self, host, request):
        return host.memory_mb


class ByFact(FactWeigher):
    minval, maxval = 10_000, 20_000

    def fact(self, host):
        return host.memory_mb


class AsArray(ArrayWeigher):
    minval, maxval = 10_000, 20_000

    def weigh_all(self, fleet, request):
        return np.array([host.memory_mb for host in fleet.hosts])


@pytest.mark.parametrize("weigher", [PerHost, ByFact, AsArray])
def test_every_kind_of_weigher_is_bounded_and_scaled_alike(weigher):
    ranked = Scheduler(BY_MEMORY, conf(weight_classes=[]), weighers=[weigher]).rank(make_request())
    assert {one.host: one.weight for one in ranked} == {"a": 0.0, "b": 1.0, "c": 0.6896, "d": 1.0}


def first_choices(options, rounds=200):
    scheduler = Scheduler(BY_MEMORY, conf(weight_classes=["RAMWeigher"], **options), seed=1)
    return Counter(scheduler.select(make_request())[0].host for _ in range(rounds))


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, "b"),
        ({"host_subset_size": 3}, "bcd"),
        ({"host_subset_size": 99}, "abcd"),
        ({"shuffle_best_same_weighed_hosts": True}, "bd"),
        ({"shuffle_best_same_weighed_hosts": True, "host_subset_size": 3}, "bcd"),
    ],
)
def test_chance_chooses_only_among_the_hosts_that_the_options_allow(options, chosen):
    assert sorted(first_choices(options)) == list(chosen)


def test_a_seed_repeats_the_choices():
    assert first_choices({"host_subset_size": 3}) == first_choices({"host_subset_size": 3})


def test_host_names_ignore_case_unless_one_is_exact():
    scheduler = Scheduler(small_fleet(["a", "A", "Bee"]))
    assert names(scheduler.rank(make_request(force_hosts=["bee"]))) == ["Bee"]
    assert sorted(names(scheduler.rank(make_request(ignore_hosts=["a"])))) == ["A", "Bee"]


def test_a_forced_host_skips_filters_but_never_the_fit():
    class Never(Filter):
        def host_passes(self, host, request):
            return False

    scheduler = Scheduler(small_fleet(), filters=[Never()])
    assert names(scheduler.rank(make_request(4, pinned=True, force_hosts=["b"]))) == ["b"]
    assert not scheduler.rank(make_request(5, pinned=True, force_hosts=["b"]))


def test_the_fit_is_checked_with_no_filter_enabled():
    scheduler = Scheduler(make_fleet([make_host("a")]), conf(enabled_filters=[]))
    assert not scheduler.rank(make_request(14, pinned=True))  # 24 are free, but 12 on each cell
    assert not scheduler.rank(make_request(sriov="physnet0"))


def test_what_was_remembered_of_a_request_follows_changes_to_hosts_and_aggregates():
    scheduler = Scheduler(small_fleet())
    store, request = scheduler.store, make_request(extra_specs={"aggregate_instance_extra_specs:ssd": "true"})
    seen = [names(scheduler.rank(request))]
    for change in (
        lambda: store.set_aggregate({"name": "ssd", "hosts": ["a", "b"], "metadata": {"ssd": "true"}}),
        lambda: store.disable_host("a"),
        lambda: store.add_host(small_host("c")),
        lambda: store.set_aggregate({"name": "ssd", "hosts": ["b", "c"], "metadata": {"ssd": "true"}}),
        lambda: store.update_host(small_host("b", up=False)),
        lambda: store.remove_host("c"),
    ):
        change()
        seen.append(names(scheduler.rank(request)))
    assert seen == [[], ["a", "b"], ["b"], ["b"], ["b", "c"], ["c"], []]


def test_a_keyed_filter_that_reads_usage_sees_each_claim():
    class OneEach(KeyedFilter):
        def key(self, host):
            return host.num_instances

        def host_passes(self, host, request):
            return host.num_instances == 0

    scheduler = Scheduler(small_fleet(), filters=[OneEach()])
    assert [scheduler.schedule(make_request())[0].host for _ in "12"] == ["a", "b"]
    assert not scheduler.rank(make_request())


def test_the_default_zone_is_kept_for_later_moves():
    zones = [{"name": "z", "hosts": ["b"], "metadata": {"availability_zone": "z1"}}]
    fleet = make_fleet([small_host("a"), small_host("b")], aggregates=zones)
    (placed,) = Scheduler(fleet, {"DEFAULT": {"default_schedule_zone": "z1"}}).schedule(make_request())
    assert (placed.host, placed.allocation.request.availability_zone) == ("b", "z1")


def test_a_request_made_by_hand_is_read_like_a_document():
    scheduler = Scheduler(small_fleet("a", devices=[make_nic()]))
    flavor = Flavor(2, 1024, extra_specs={"hw:cpu_policy": "dedicated", "hw:numa_nodes": 1})
    (placed,) = scheduler.schedule(Request(flavor, ports=[Port("p", "direct", "physnet0")], operation="boot"))
    assert (len(placed.allocation.cells[0].pins), len(placed.allocation.devices)) == (2, 1)
    for wrong in (Request(), Request(flavor, num_instances=0), Request(flavor, instances=("x", "x"))):
        with pytest.raises(InvalidRequest):
            scheduler.schedule(wrong)


@pytest.mark.parametrize("vnic_type", ["direct", "normal"])
def test_a_guest_with_one_cell_needs_all_its_networks_and_devices_on_that_one(vnic_type):
    def host(name, second_cell):
        document = dump(make_host(name, devices=[make_nic("x"), make_nic("y", cell=second_cell)]))
        if vnic_type == "normal":
            document["cells"][0]["physnets"] = ["x"]
            document["cells"][second_cell].setdefault("physnets", []).append("y")
        return document

    scheduler = Scheduler(make_fleet([host("apart", 1), host("together", 0)]))
    ports = [{"vnic_type": vnic_type, "physnet": physnet} for physnet in "xy"]
    assert names(scheduler.rank(make_request(cells=1, ports=ports))) == ["together"]
    assert len(scheduler.rank(make_request(cells=2, ports=ports))) == 2
    (reason,) = scheduler.explain(make_request(cells=1, ports=ports)).hosts["apart"].reasons
    assert reason.code == ("device-not-local" if vnic_type == "direct" else "network-not-local")
