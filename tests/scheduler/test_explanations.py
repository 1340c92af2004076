import json
import pickle

import pytest
from hypothesis import given

from numasched import InvalidFleet, NoValidHost, Reason, Scheduler, dump
from numasched.filters import ArrayFilter, Check, Filter, KeyedFilter
from numasched.testing import CONFIG, make_fleet, make_gpus, make_host, make_nic, make_request, strategies
from tests.scheduler.support import conf, names, small_fleet, small_host

GB = 1048576
MIXED = {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "2-14"}
UNEVEN = {"hw:numa_cpus.0": "0-12", "hw:numa_cpus.1": "13-15", "hw:numa_mem.0": 1024, "hw:numa_mem.1": 1024}


def refusal_of(scheduler, request):
    with pytest.raises(NoValidHost) as raised:
        scheduler.schedule(request)
    return raised.value


def test_a_refusal_leads_with_the_tally_and_its_nearest_miss():
    hosts = [
        make_host("a", cores=4),
        make_host("b", cores=5, shared_cores=2, threads=2),
        make_host("c", cores=8, threads=1, shared_cores=1),
        make_host("d"),
    ]
    zone = {"name": "z", "hosts": ["a", "b", "c"], "metadata": {"availability_zone": "az1"}}
    request = make_request(8, pinned=True, instance="vm-2", availability_zone="az1")
    error = refusal_of(Scheduler(make_fleet(hosts, aggregates=[zone])), request)
    assert str(error).split("\n") == [
        "No valid host for vm-2: 0 of 4 fit.",
        "  3  no cell has 8 free dedicated CPUs (nearest: c cell 0, with 7)",
        "  1  not in availability zone az1",
    ]
    assert {stage: count for stage, count in error.explanation.stages.items() if count} == {
        "AvailabilityZone": 1,
        "NUMATopologyFilter": 3,
    }
    assert [miss.host for miss in error.explanation.nearest] == ["c", "a", "b"]
    assert not any(name in error.tenant_message for name in ("az1", "cell", "vm-2"))


def inlet_of(host):
    return host.metrics.get("inlet")


class Hot(Filter):
    def host_passes(self, host, request):
        return Reason("hot", needed=35, found=inlet_of(host))


class HotByKey(Hot, KeyedFilter):
    def key(self, host):
        return inlet_of(host)


class HotAtOnce(ArrayFilter):
    def checks(self, fleet, request, candidates):
        yield Check("hot", fleet.column(inlet_of) <= 35, needed=35, found=fleet.column(inlet_of))


@pytest.mark.parametrize("kind", [Hot, HotByKey, HotAtOnce])
def test_the_nearest_miss_is_the_same_for_every_kind_of_filter(kind):
    hosts = [small_host("a"), small_host("b", metrics={"inlet": 50}), small_host("c", metrics={"inlet": 36})]
    explanation = Scheduler(make_fleet(hosts), filters=[kind]).explain(make_request())
    assert explanation.summary().endswith("3  hot (nearest: c, with 36)")
    assert names(explanation.nearest) == ["c", "b", "a"]


def test_hosts_are_counted_under_their_own_limit():
    busy = {"a": 9, "b": 20, "c": 8}
    fleet = make_fleet(
        [small_host(name, stats={"io_workload": count}) for name, count in busy.items()],
        aggregates=[{"name": "slow", "hosts": ["a"], "metadata": {"max_io_ops_per_host": "2"}}],
    )
    tally = Scheduler(fleet, conf(enabled_filters=["AggregateIoOpsFilter"])).explain(make_request()).tally
    assert [(one.count, one.text, one.nearest.host) for one in tally] == [
        (2, "at the limit of 8 I/O operations", "c"),
        (1, "at the limit of 2 I/O operations", "a"),
    ]


def test_a_reason_says_what_the_cell_with_the_device_lacks():
    host = make_host("a", cpu_dedicated_set="0-7,9-11", cpu_shared_set="8", devices=[make_nic(cell=1)])
    explanation = Scheduler(make_fleet([host])).explain(make_request(4, pinned=True, sriov="physnet0"))
    assert explanation.describe("a") == (
        "a is refused by NUMATopologyFilter: cell 1 has the VF but 3 free dedicated CPUs, 4 needed"
    )
    with pytest.raises(InvalidFleet, match="no host has this name"):
        explanation.describe("nowhere")


def test_a_host_has_all_its_reasons_with_the_first_first():
    scheduler = Scheduler(make_fleet([small_host("a", enabled=False)]))
    verdict = scheduler.explain(make_request(extra_specs={"trait:CUSTOM_X": "required"}, sriov="n")).hosts[
        "a"
    ]
    assert [reason.code for reason in verdict.reasons] == ["host-disabled", "missing-trait", "no-free-device"]
    assert (verdict.fits, verdict.stage, verdict.weight) == (False, "Enabled", None)


def test_it_describes_the_fleet_as_it_was_at_the_refusal():
    scheduler = Scheduler(small_fleet("a"))
    scheduler.schedule(make_request(3, pinned=True, instance="vm"))
    explanation = refusal_of(scheduler, make_request(2, pinned=True)).explanation
    scheduler.release("vm")
    assert explanation.hosts["a"].reasons[0] == Reason("insufficient-resource", 2, 1, "PCPU")
    assert explanation.suggestions[0].text == "ask for 1 instead of 2 vCPUs"


def test_a_refusal_asks_no_filter_anything_more_until_it_is_read():
    class Counting(Filter):
        calls = 0

        def host_passes(self, host, request):
            self.calls += 1
            return Reason("inlet-too-hot", 35, 36 + self.calls)

    counting = Counting()
    error = refusal_of(Scheduler(small_fleet(), filters=[counting]), make_request())
    assert (str(error).split("\n")[1], counting.calls) == ("  2  inlet-too-hot (nearest: a, with 37)", 2)


def test_the_shares_of_the_weighers_add_up_to_the_weight():
    scheduler = Scheduler(make_fleet([small_host("a"), make_host("b", devices=[make_gpus()])]))
    explanation = scheduler.explain(make_request(instance="vm"))
    assert explanation.placed and list(explanation.best) == names(scheduler.rank(make_request()))
    for ranked in scheduler.rank(make_request()):
        verdict = explanation.hosts[ranked.host]
        assert sum(verdict.shares.values()) == pytest.approx(ranked.weight) == verdict.weight
    assert "b fits, with weight 2.000: CPUWeigher +1.000, RAMWeigher +1.000" in str(explanation)


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (make_request(13, pinned=True), "ask for 12 instead of 13 vCPUs"),
        (make_request(24, pinned=True), "set hw:numa_nodes=2"),
        (make_request(2, 5120, page_size="1GB"), "ask for 4096 instead of 5120 MB of memory"),
        (make_request(page_size="2MB"), "set hw:mem_page_size=large"),
        (
            make_request(image_properties={"hw_mem_page_size": "2MB"}, page_size="any"),
            "set hw:mem_page_size=large",
        ),
        (make_request(extra_specs={"trait:CUSTOM_X": "required"}), "drop trait:CUSTOM_X"),
        (make_request(14, extra_specs={"resources:PCPU": 14}), "ask for 12 instead of 14 vCPUs"),
        (make_request(15, extra_specs=MIXED), "ask for 14 instead of 15 vCPUs"),
        (
            make_request(16, cells=2, pinned=True, extra_specs=UNEVEN),
            "set hw:numa_nodes=2 in place of hw:numa_cpus.N and hw:numa_mem.N",
        ),
        (make_request(availability_zone="moon"), "allow any availability zone"),
        (
            make_request(extra_specs={"pci_passthrough:alias": "gpu:3"}),
            "ask for 1 instead of 3 of the alias gpu",
        ),
        (
            make_request(extra_specs={"pci_passthrough:alias": "gpu:1"}, pinned=True, sriov="physnet0"),
            "set the ports' numa_affinity_policy to preferred",
        ),
        (
            make_request(13, 5120, pinned=True, page_size="1GB"),
            "ask for 12 instead of 13 vCPUs and ask for 4096 instead of 5120 MB of memory",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_smallest_change_that_fits_is_suggested_first(request_, text):
    host = make_host("a", hugepages={GB: 4}, devices=[make_gpus(), make_nic(cell=1)])
    scheduler = Scheduler(make_fleet([host]), CONFIG)
    first = scheduler.explain(request_).suggestions[0]
    assert (first.text, first.hosts) == (text, 1)
    assert scheduler.schedule(first.request)[0].host == "a"


def test_a_guest_larger_than_an_overcommitted_host_is_not_told_that_it_is_full():
    scheduler = Scheduler(small_fleet("a"))
    assert scheduler.explain(make_request(3)).hosts["a"].reasons == (
        Reason("larger-than-host", 3, 2, "VCPU"),
    )
    scheduler.schedule(make_request(1, 512, num_instances=7))
    assert scheduler.explain(make_request(2)).hosts["a"].reasons == (
        Reason("insufficient-resource", 2, 1, "VCPU"),
    )


@pytest.mark.parametrize(("size", "pages"), [("1GB", "1 GB pages"), ("large", "large pages")])
def test_memory_that_is_no_whole_number_of_pages_is_not_blamed_on_a_lack_of_them(size, pages):
    explanation = Scheduler(small_fleet("a", hugepages={GB: 8})).explain(
        make_request(2, 1536, page_size=size)
    )
    assert explanation.tally[0].text == f"1536 MB is not a whole number of {pages}"


def test_a_plugin_that_only_a_suggestion_would_reach_cannot_spoil_the_refusal():
    class Careless(Filter):
        def host_passes(self, host, request):
            return host.metrics["absent"]

    error = refusal_of(Scheduler(small_fleet(), filters=[Careless()]), make_request(5, pinned=True))
    assert error.explanation.suggestions == ()


def test_a_refusal_survives_the_way_to_another_process():
    error = refusal_of(Scheduler(small_fleet()), make_request(5, pinned=True))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), str(copy.explanation)) == (str(error), str(error.explanation))
    assert dump(copy.explanation) == dump(error.explanation)


@given(strategies.fleets(), strategies.requests())
def test_an_explanation_accounts_for_every_host_and_its_suggestions_fit(fleet, request):
    scheduler = Scheduler(fleet, CONFIG)
    explanation, fitting = scheduler.explain(request), names(scheduler.rank(request))
    data = json.loads(json.dumps(dump(explanation)))
    assert {name for name, host in data["hosts"].items() if not host["reasons"]} == set(fitting)
    refused = len(fleet.hosts) - len(fitting)
    assert sum(data["stages"].values()) == sum(one["count"] for one in data["tally"]) == refused
    assert "None" not in str(explanation) and "{" not in str(explanation)
    for suggestion in explanation.suggestions:
        assert len(scheduler.rank(suggestion.request)) == suggestion.hosts > 0
