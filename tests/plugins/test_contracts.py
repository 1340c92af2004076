"""Our own plugins pass the checks that we ship, on cases that they both pass and refuse."""

from importlib.metadata import entry_points

import pytest

from numasched.filters._capacity import Capacity
from numasched.filters._eligible import AvailabilityZone, Enabled, RequestedHosts
from numasched.filters._traits import Traits
from numasched.testing import check_filter, check_prefilter, check_weigher, make_host, make_request
from tests.plugins.support import host_in

pytestmark = pytest.mark.filterwarnings(
    # A check that has seen only one kind of answer warns.
    "error::numasched.NumaschedWarning",
    "ignore:AllHostsFilter refused no host",
    # Outside a scheduler, a request's guest has been through these already.
    "ignore:(CpuPolicyToPcpu|FeatureTraits) changed no request",
)


def ours(kind):
    points = entry_points(group=f"numasched.{kind}")
    return {point.attr: point.load() for point in points if point.module.startswith("numasched.")}


def specs(*extra_specs):
    return [make_request(extra_specs=each) for each in extra_specs]


def hints(*scheduler_hints):
    return [make_request(scheduler_hints=each) for each in scheduler_hints]


FILTERS = ours("filters") | {
    one.__name__: one for one in (AvailabilityZone, Capacity, Enabled, RequestedHosts, Traits)
}
CONF = {
    "filter_scheduler": {
        "isolated_hosts": ["b"],
        "isolated_images": ["a"],
        "image_props_weight_multiplier": 1,
    },
    "metrics": {"weight_setting": ["cpu.percent=-1"]},
    "scheduler": {
        "enable_isolated_aggregate_filtering": True,
        "image_metadata_prefilter": True,
        "limit_tenants_to_placement_aggregate": True,
        "query_placement_for_image_type_support": True,
    },
}
RHEL = {"instance": "vm", "request": make_request(image_properties={"os_distro": "rhel"})}

#: For the plugins whose input the checks cannot guess.
CASES = {
    "ComputeCapabilitiesFilter": {
        "requests": specs(
            {"capabilities:free_ram_mb": ">= 9000"},
            {"capabilities:num_instances": "<= 1"},
            {"capabilities:stats:num_instances": "<= 1"},
            {"capabilities:stats": "<in> '0'"},
            {"capabilities:num_io_ops": "<= 1", "capabilities:io_workload": "<= 1"},
            {"capabilities:host": "s< k", "hypervisor_type": "QEMU"},
        )
    },
    "JsonFilter": {
        "requests": hints(
            {"query": [">=", "$free_ram_mb", 9000]},
            {"query": ["or", ["=", "$stats.num_instances", "1"], ["<", "$host", "k"]]},
            {"query": ["=", "$hypervisor_type", "QEMU"]},
        )
    },
    "SimpleCIDRAffinityFilter": {
        "requests": hints(
            {"build_near_host_ip": "10.0.0.9"}, {"build_near_host_ip": "fd00::2", "cidr": "/64"}
        )
    },
    "ImagePropertiesWeigher": {"hosts": [make_host("a", allocations=[RHEL]), make_host("b")]},
    "FeatureTraits": {"requests": specs({"hw:tpm_version": "2.0"}, {"hw:pmem": "4GB"})},
    "IsolatedAggregates": {"hosts": [host_in("a", {"trait:CUSTOM_A": "required"})]},
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_keeps_its_contract(name):
    check_filter(FILTERS[name], conf=CONF, **CASES.get(name, {}))


@pytest.mark.parametrize("name", ours("weighers"))
def test_a_weigher_keeps_its_contract(name):
    check_weigher(ours("weighers")[name], conf=CONF, **CASES.get(name, {}))


@pytest.mark.parametrize("name", ours("prefilters"))
def test_a_prefilter_keeps_its_contract(name):
    check_prefilter(ours("prefilters")[name], conf=CONF, **CASES.get(name, {}))


def test_a_rebuild_runs_the_filters_that_read_the_image():
    assert {name for name, one in ours("filters").items() if one.run_on_rebuild} == {
        "AggregateImagePropertiesIsolation",
        "ImagePropertiesFilter",
        "IsolatedHostsFilter",
    }
