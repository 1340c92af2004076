import json
from collections import Counter

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numasched import InvalidRequest, NoValidHost, Reason, Scheduler, dump, open_store
from numasched.filters import ArrayFilter, Check, Filter
from numasched.model import ServerGroup
from numasched.planning import capacity
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_fpga,
    make_host,
    make_nic,
    make_request,
    strategies,
)
from tests.command import run
from tests.planning.fleets import boot, flat_host, pinning_host, scheduler_of, with_filters
from tests.shared import ROOT

FLEET, REQUEST = ROOT / "examples/fleet.yaml", ROOT / "examples/request.yaml"


class StopsAtThree(Filter):
    """It would pass a host with four guests again, so nothing may be assumed of it."""

    def host_passes(self, host, request):
        return host.num_instances != 3 or Reason("three")


class TwoOfAGroupInAll(Filter):
    def host_passes(self, host, request):
        return sum(request.group_hosts.values()) < 2


class SevenInTheFleet(ArrayFilter):
    def checks(self, fleet, request, candidates):
        yield Check("fleet-full", candidates & (sum(host.num_instances for host in fleet.hosts) < 7))


def scheduled_until_full(scheduler, request):
    counts = Counter()
    while True:
        try:
            counts[scheduler.schedule(request)[0].host] += 1
        except NoValidHost:
            return counts


def assert_matches_scheduling(scheduler, request):
    before = scheduler.fleet
    result = capacity(scheduler, request)
    assert scheduler.fleet == before
    really = scheduled_until_full(scheduler, request)
    assert {name: host.count for name, host in result.hosts.items() if host.count} == really
    assert result.total == really.total() == sum(result.zones.values())
    assert sum(limit.hosts for limit in result.limits) == len(before.hosts)
    return result


def test_each_guest_is_a_call_of_its_own_and_not_part_of_a_batch():
    class OneOfABatch(Filter):
        def host_passes(self, host, request):
            return host.name not in request.picks

    scheduler = scheduler_of(flat_host("a", 8), filters=[OneOfABatch()])
    assert assert_matches_scheduling(scheduler, make_request(2, 512)).total == 4


@pytest.mark.parametrize(("declared", "calls"), [("none", 1), ("all", 4), (None, 4)])
def test_a_filter_that_reads_no_usage_is_asked_once_for_a_host(declared, calls):
    asked = []

    class Watcher(Filter):
        local = True
        reads_usage = declared

        def host_passes(self, host, request):
            asked.append(host.name)
            return True

    assert capacity(scheduler_of(flat_host("a", 8), filters=[Watcher()]), make_request(2, 512)).total == 4
    assert len(asked) == calls


CONFIGS = [
    CONFIG,
    with_filters("NumInstancesFilter", max_instances_per_host=5),
    with_filters("IoOpsFilter", max_io_ops_per_host=1),
    {**CONFIG, "numasched": {"preset": "pack"}},
]
GROUPS = [
    None,
    ServerGroup("g", "affinity"),
    ServerGroup("g", "anti-affinity"),
    ServerGroup("g", "anti-affinity", 2),
    ServerGroup("g", "soft-anti-affinity"),
]
FILTERS = [[], [], [], [StopsAtThree], [TwoOfAGroupInAll], [SevenInTheFleet]]


@given(st.data())
def test_the_count_is_what_repeated_scheduling_achieves(data):
    fleet = data.draw(strategies.fleets(max_hosts=3))
    request = data.draw(strategies.requests(fleet.hosts[0]))
    request = attrs.evolve(request, server_group=data.draw(st.sampled_from(GROUPS)))
    conf, filters = data.draw(st.sampled_from(CONFIGS)), data.draw(st.sampled_from(FILTERS))
    scheduler = Scheduler(fleet, conf, filters=filters)
    if data.draw(st.booleans()) and scheduler.rank(request):
        scheduler.schedule(request)
    assert_matches_scheduling(scheduler, request)


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_twin_hosts_are_counted_as_scheduling_fills_them(data):
    host = attrs.evolve(data.draw(strategies.hosts()), allocations=())
    fleet = make_fleet([attrs.evolve(host, name=name) for name in "abc"], device_profiles=DEVICE_PROFILES)
    scheduler = Scheduler(fleet, CONFIG)
    other = data.draw(strategies.requests(host))
    if scheduler.rank(other):
        scheduler.schedule(other)
    assert_matches_scheduling(scheduler, data.draw(strategies.requests(host)))


@pytest.mark.parametrize(
    ("conf", "filters", "group", "total"),
    [
        (CONFIGS[0], [], None, 16),
        (CONFIGS[1], [], None, 10),
        (CONFIGS[2], [], None, 16),
        (CONFIG, [], GROUPS[1], 8),
        (CONFIG, [], GROUPS[2], 2),
        (CONFIG, [], GROUPS[3], 4),
        (CONFIG, [StopsAtThree], None, 6),
        (CONFIG, [TwoOfAGroupInAll], GROUPS[4], 2),
        (CONFIG, [SevenInTheFleet], None, 7),
    ],
)
@pytest.mark.parametrize("pinned", [False, True])
def test_limits_groups_and_plugins_count(conf, filters, group, total, pinned):
    hosts = [pinning_host(name, 4) if pinned else flat_host(name, 8) for name in "ab"]
    request = attrs.evolve(make_request(1, 512, pinned=pinned), server_group=group)
    assert assert_matches_scheduling(scheduler_of(*hosts, conf=conf, filters=filters), request).total == total


def test_twins_with_the_same_totals_but_other_cells_in_use_differ():
    scheduler = scheduler_of(pinning_host("a", 4), pinning_host("b", 4))
    boot(scheduler, "narrow", "a", 2, pinned=True)
    boot(scheduler, "wide", "b", 2, pinned=True, cells=2)
    result = assert_matches_scheduling(scheduler, make_request(3, pinned=True))
    assert (result.hosts["a"].count, result.hosts["b"].count) == (1, 2)


def test_shares_of_a_function_are_counted_through_reconfiguration():
    cards = [make_fpga({"A": 3, "B": 1}, configured=["B"]), make_fpga({"A": 2, "B": 1}, cell=1)]
    scheduler = scheduler_of(make_host("a", devices=cards))
    request = make_request(1, 512, {"accel:functions": "A"})
    assert assert_matches_scheduling(scheduler, request).total == 5


def test_cpus_that_are_free_on_different_cells_are_stranded():
    result = capacity(scheduler_of(pinning_host("a", 6)), make_request(4, 1024, pinned=True))
    assert (result.total, result.stranded, result.hosts["a"].stranded) == (2, 1, 1)
    assert result.stranded_resources == {"PCPU": 4, "MEMORY_MB": 1024}
    assert result.hosts["a"].limit.code == "cell-dedicated-cpus"


def test_cpus_away_from_the_nic_are_stranded_as_far_as_vfs_are_left():
    scheduler = scheduler_of(pinning_host("a", 8, devices=[make_nic(vfs=3)]))
    result = capacity(scheduler, make_request(4, pinned=True, sriov="physnet0"))
    assert (result.total, result.stranded, result.limits[0].code) == (2, 1, "device-not-local")


@pytest.mark.parametrize(
    "request_",
    [
        make_request(4, pinned=True, page_size="1GB"),
        make_request(8, pinned=True),
        make_request(4, pinned=True, availability_zone="elsewhere"),
    ],
    ids=["no such pages", "larger than a cell", "another zone"],
)
def test_nothing_is_stranded_on_a_host_that_does_not_suit(request_):
    result = capacity(scheduler_of(pinning_host("a", 6)), request_)
    assert (result.total, result.stranded) == (0, 0)


def test_counts_are_summed_by_zone_and_aggregate():
    aggregates = [
        {"name": "east", "hosts": ["a", "b"], "metadata": {"availability_zone": "az1"}},
        {"name": "ssd", "hosts": ["b", "c"]},
    ]
    scheduler = scheduler_of(flat_host("a", 2), flat_host("b", 4), flat_host("c", 8), aggregates=aggregates)
    result = capacity(scheduler, make_request(2).flavor)
    assert (result.zones, result.aggregates) == ({"az1": 3, "nova": 4}, {"east": 3, "ssd": 6})
    assert [(limit.code, limit.hosts, limit.guests) for limit in result.limits] == [
        ("insufficient-resource", 3, 7)
    ]


def test_the_names_and_number_in_a_request_are_left_aside():
    scheduler = scheduler_of(flat_host("a", 8))
    boot(scheduler, "vm", "a")
    assert capacity(scheduler, make_request(2, instance="vm")).total == 3
    assert capacity(scheduler, make_request(2, num_instances=2)).total == 3


def test_a_move_and_a_guest_that_takes_nothing_are_refused():
    scheduler = scheduler_of(flat_host("a", 8))
    with pytest.raises(InvalidRequest, match="operation"):
        capacity(scheduler, {"instance": "vm", "operation": "migrate"})
    with pytest.raises(InvalidRequest, match="takes so little"):
        capacity(scheduler, make_request(1, 1, {"resources:VCPU": "0", "resources:MEMORY_MB": "0"}))


def test_progress_ends_at_the_total_and_no_decision_is_reported():
    calls, decisions = [], []
    scheduler = Scheduler(make_fleet(3), filters=[SevenInTheFleet], on_decision=decisions.append)
    capacity(scheduler, make_request(), progress=lambda *call: calls.append(call))
    assert (calls[-1], decisions) == ((3, 3), [])


def test_the_command_gives_the_total_and_claims_nothing(tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.db"
    with open_store(url) as store:
        store.import_fleet(FLEET)
        before = store.export_fleet()
        outcome = run("capacity", "--store", url, "--request", REQUEST, "--format", "json")
        assert store.export_fleet() == before
    assert (outcome.status, outcome.json["total"], outcome.json["stranded"]) == (0, 4, 1)
    assert outcome.json["hosts"]["nfv-1"]["limit"]["code"] == "device-not-local"


def test_the_command_succeeds_when_nothing_fits(tmp_path):
    (tmp_path / "huge.json").write_text(json.dumps(dump(make_request(999))))
    outcome = run("capacity", "--fleet", FLEET, "--request", tmp_path / "huge.json", "--by-host")
    assert outcome.status == 0
    assert outcome.out.startswith("Room for 0 more such guests.")


def test_an_invalid_flavor_does_not_hide_the_others(tmp_path):
    bad = {"name": "bad", "vcpus": 3, "memory_mb": 512, "extra_specs": {"hw:numa_nodes": "2"}}
    (tmp_path / "flavors.json").write_text(json.dumps([bad, {"vcpus": 8, "memory_mb": 16384}]))
    outcome = run("capacity", "--fleet", FLEET, "--flavors", tmp_path / "flavors.json", "--format", "json")
    assert [(each["flavor"], each["total"]) for each in outcome.json] == [("flavor 2", 3)]
    assert outcome.status == 2
    assert "flavors.json: bad: hw:numa_nodes" in outcome.err
