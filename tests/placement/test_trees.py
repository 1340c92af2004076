"""Trees in the real service, and the queries that are asked of them."""

import itertools
import json
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import numasched
from numasched import Scheduler
from numasched.openstack import MirroredStore, Placement, candidate_queries, provider_trees
from numasched.specs import guest_of
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_mig_gpus,
    make_nic,
    make_request,
    strategies,
)
from tests.placement.support import kinds, pinned
from tests.shared import SHARED, needs_shared

GB = 1024 * 1024


@pytest.fixture
def placement(line):
    return Placement(line)


def publish(placement, fleet, conf):
    assert placement.export(provider_trees(fleet, conf)) == ()
    with MirroredStore(numasched.open_store("memory://"), placement, conf) as store:
        store.import_fleet(fleet)


def assert_none_is_missed(placement, fleet, conf, requests):
    """Returns how many hosts were accepted, and how many the queries ruled out."""
    scheduler, accepted, ruled_out = Scheduler(fleet, conf), 0, 0
    for request in requests:
        ours = {ranked.host for ranked in scheduler.rank(request)}
        queries = candidate_queries(request, fleet, conf)
        theirs = set(placement.candidate_hosts(queries))
        assert ours <= theirs, [str(query) for query in queries]
        accepted, ruled_out = accepted + len(ours), ruled_out + len(fleet.hosts) - len(theirs)
    return accepted, ruled_out


@settings(
    max_examples=max(settings().max_examples // 33, 1),
    suppress_health_check=list(HealthCheck),
)
@given(strategies.fleets(min_hosts=3, max_hosts=3), st.data())
def test_the_candidates_include_every_host_that_we_accept(service, placement, fleet, data):
    publish(placement, fleet, CONFIG)
    requests = [data.draw(strategies.requests(host, max_cells=4)) for host in fleet.hosts * 4]
    assert_none_is_missed(placement, fleet, CONFIG, requests)


@needs_shared
def test_so_they_do_for_the_guests_of_several_cells_that_nova_gets_wrong(service, placement):
    accepted = 0
    for scenario in json.loads((SHARED / "conformance" / "beyond-nova.json").read_text()):
        with warnings.catch_warnings(action="ignore"):
            fleet, conf = (
                numasched.load_fleet(scenario["fleet"]),
                numasched.load_config(scenario.get("config")),
            )
        cases = [case for case in scenario["cases"] if case.get("hosts")]
        requests = [numasched.load_request(case["request"]) for case in cases]
        requests = [
            request
            for request in requests
            if 1 < len(guest_of(request, conf, fleet.device_profiles).cells) <= 4
        ]
        if requests:
            placement.export(provider_trees(fleet, conf))
            accepted += assert_none_is_missed(placement, fleet, conf, requests)[0]
    assert accepted > 0


def holding(name, cpus_on_each_cell, **keys):
    scheduler = Scheduler(make_fleet([make_host(name, **keys)]))
    scheduler.schedule(pinned(f"{name}-vm", 2 * cpus_on_each_cell, cells=2))
    return scheduler.fleet.hosts[0]


def on_cell(profile, cell=1, **keys):
    return make_request(4, cells=2, extra_specs={f"accel:device_profile.{cell}": profile}, **keys)


def by_alias(alias, policy):
    specs = {"pci_passthrough:alias": alias, "hw:pci_numa_affinity_policy": policy}
    return make_request(cells=1, extra_specs=specs)


# Each request, and exactly the hosts that have room for it.
CASES = [
    (make_request(8, pinned=True), "gpus legacy nic paged split"),
    (make_request(8, pinned=True, cells=2), "gpus legacy nic paged split spread"),
    (make_request(24, pinned=True, cells=2), "gpus legacy nic paged split"),
    (make_request(16, pinned=True), "legacy"),
    (make_request(3, 3072, pinned=True, cells=3), ""),
    (make_request(12, pinned=True, extra_specs={"hw:emulator_threads_policy": "isolate"}), "legacy"),
    (make_request(2, pinned=True, extra_specs={"hw:cpu_thread_policy": "isolate"}), "legacy"),
    (make_request(2, 4096, page_size="1GB"), "paged"),
    (make_request(2, 5120, page_size="large"), ""),
    (make_request(2, 30720, page_size="small"), "gpus legacy nic split spread"),
    (make_request(6, cells=1), "legacy"),
    (on_cell("one-gpu"), "gpus split"),
    (on_cell("two-gpus"), "gpus"),
    (on_cell("unlike-gpus", 0), "gpus"),
    (make_request(cells=1, extra_specs={"accel:device_profile": "unlike-gpus"}), "gpus split"),
    (by_alias("gpu:2", "preferred"), "gpus split"),
    (by_alias("gpu:2", "required"), "gpus"),
    (by_alias("gpu:3", "preferred"), ""),
    (make_request(cells=1, extra_specs={"accel:functions.0": "A,A"}), "nic"),
    (make_request(cells=1, extra_specs={"accel:functions.0": "A,A,A"}), ""),
    (make_request(cells=2, sriov=["physnet0"] * 2), "nic"),
    (make_request(3, 3072, cells=3, sriov=["physnet0"] * 2), ""),
    (make_request(cells=1, sriov=["physnet0"] * 3), ""),
    (make_request(cells=1, root_gb=50), "gpus legacy paged split spread"),
    (make_request(8, extra_specs={"trait:HW_CPU_X86_AVX2": "required"}), "paged"),
    (make_request(9), "legacy"),
]


def test_the_service_takes_each_query_as_it_is_and_rules_out_hosts_without_room(service, placement):
    big = {"product_id": "2330", "traits": ["CUSTOM_GPU_BIG"]}
    hosts = [
        holding("spread", 6),  # 12 CPUs are free, but only 6 on a cell
        make_host("legacy", legacy=True),
        make_host("off", enabled=False),
        make_host("paged", hugepages={GB: 4}, traits=["HW_CPU_X86_AVX2"]),
        make_host("gpus", devices=[make_gpus(cell=1), make_gpus(cell=1, **big)]),
        make_host("split", devices=[make_gpus(cell=0), make_gpus(cell=1, **big)]),
        make_host("nic", disk_gb=40, devices=[make_nic(vfs=2), make_fpga({"A": 2})]),
    ]
    fleet = make_fleet(hosts, device_profiles=DEVICE_PROFILES)
    publish(placement, fleet, CONFIG)
    scheduler, names = (
        Scheduler(fleet, CONFIG),
        {provider["uuid"]: n for n, provider in service.providers().items()},
    )
    for request, expected in CASES:
        queries = candidate_queries(request, fleet, CONFIG)
        summaries = [service.call("GET", str(query))["provider_summaries"].values() for query in queries]
        roots = {names[summary["root_provider_uuid"]] for summary in itertools.chain(*summaries)}
        ours = sorted(ranked.host for ranked in scheduler.rank(request))
        assert sorted(root.removesuffix(":tree") for root in roots) == ours == expected.split(), request


def test_a_profiles_devices_are_found_below_the_cell_that_the_flavor_names(service, placement):
    cards = [make_gpus(cell=1), make_gpus(cell=1, traits=["CUSTOM_GPU_BIG"])]
    fleet = make_fleet([make_host("a", devices=cards)], device_profiles=DEVICE_PROFILES)
    placement.export(provider_trees(fleet))
    (query,) = candidate_queries(on_cell("unlike-gpus", 0), fleet)
    (candidate,) = service.call("GET", str(query))["allocation_requests"]
    names = {provider["uuid"]: name for name, provider in service.providers().items()}
    assert {suffix: names[uuid] for suffix, (uuid,) in candidate["mappings"].items()} == {
        "_c0": "a:cell1",
        "_c0_d0": "a:0000:11:00.0",
        "_c0_d1": "a:0000:10:00.0",
        "_c1": "a:cell0",
    }


def test_a_name_that_the_service_has_never_seen_is_one_that_no_host_has(placement):
    placement.export(provider_trees(make_fleet([make_host("a")])))

    def hosts(specs):
        return placement.candidate_hosts(candidate_queries(make_request(pinned=True, extra_specs=specs)))

    assert hosts({"trait:CUSTOM_NEW": "forbidden"}) == ["a"]
    assert hosts({"trait:CUSTOM_NEW": "required"}) == hosts({"resources:CUSTOM_NEW": 1}) == []


def test_an_export_follows_the_fleet_and_writes_only_what_differs(service, line, placement):
    scheduler = Scheduler(make_fleet([make_host("a", devices=[make_nic(cell=1)]), make_host("b")]))
    scheduler.schedule(pinned("v1", sriov="physnet0"))
    placement.export(provider_trees(scheduler.fleet))
    providers = service.providers()
    assert providers["a:0000:10:00.1"]["parent_provider_uuid"] == providers["a:cell1"]["uuid"]
    assert (service.used("a:cell1")["PCPU"], service.used("a:0000:10:00.1")) == (4, {"PCI_DEVICE": 1})
    line.calls.clear()
    placement.export(provider_trees(scheduler.fleet))
    assert all(call.startswith("GET") for call in line.calls)

    placement.export(provider_trees(make_fleet([holding("a", 1, devices=[make_nic(cell=0, vfs=0)])])))
    providers = service.providers()
    assert set(providers) == {"a:tree", "a:cell0", "a:cell1", "a:0000:10:00.0"}
    assert providers["a:0000:10:00.0"]["parent_provider_uuid"] == providers["a:cell0"]["uuid"]
    assert service.used("a:cell0")["PCPU"] == service.used("a:cell1")["PCPU"] == 1


def test_an_export_leaves_what_is_foreign(service, placement):
    placement.export(provider_trees(make_fleet([make_host("a")])))
    theirs = service.add_consumer("a:cell0", PCPU=1)
    service.add_provider("b:tree", VCPU=1)
    left = placement.export(provider_trees(make_fleet([make_host("b")])))
    assert {(kind, host) for kind, host, _ in kinds(left)} == {
        ("foreign-consumer", "a"),
        ("refused", "a"),
        ("foreign-provider", "b"),
    }
    assert service.consumers("a:cell0") == {theirs: {"PCPU": 1}}
    assert set(service.providers()) == {"a:tree", "a:cell0", "b:tree"}
    assert placement.candidate_hosts(candidate_queries(pinned("vm"))) == []


def test_an_overfull_small_pool_does_not_hide_free_huge_pages(placement):
    cell = {"guest_cell": 0, "host_cell": 0, "vcpus": [0], "memory_mb": 20000}
    crowd = [
        {"instance": name, "resources": {"VCPU": 1, "MEMORY_MB": 20000}, "cells": [cell]} for name in "xy"
    ]
    with warnings.catch_warnings(action="ignore"):
        fleet = make_fleet([make_host("a", hugepages={GB: 4}, allocations=crowd, cpu_dedicated_set="2-7")])
    assert placement.export(provider_trees(fleet)) == ()
    huge, small = make_request(2, 4096, pinned=True, page_size="1GB"), make_request(2, 512, pinned=True)
    assert assert_none_is_missed(placement, fleet, None, [huge, small]) == (1, 1)


def test_slices_are_counted_on_their_device_and_found_below_the_cell(service, placement):
    hosts = [make_host("a100", devices=[make_mig_gpus(cell=1)]), make_host("bare")]
    scheduler = Scheduler(make_fleet(hosts))
    request = make_request(pinned=True, extra_specs={"accel:slices.0": "3g.40gb"})
    for left in (1, 0):
        scheduler.schedule(request)
        assert placement.export(provider_trees(scheduler.fleet)) == ()
        uuid = service.providers()["a100:0000:10:00.0"]["uuid"]
        usages = service.call("GET", f"/resource_providers/{uuid}/usages")["usages"]
        assert usages["CUSTOM_SLOTS"] == 8 - 4 * left
        query = candidate_queries(request, scheduler.fleet)[0]
        assert len(service.call("GET", str(query))["allocation_requests"]) == left
