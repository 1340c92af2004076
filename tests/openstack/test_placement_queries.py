"""Provider trees and queries as data. tests/placement puts both to the real service."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import numasched
from numasched import Allocation, InvalidRequest, hardware
from numasched.openstack import candidate_queries, provider_trees
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_gpus,
    make_host,
    make_nic,
    make_request,
    strategies,
)
from tests.command import run
from tests.shared import ROOT

PROFILES = make_fleet([], device_profiles=DEVICE_PROFILES)


def room(provider, name):
    inventory = provider.inventories.get(name)
    if inventory is None:
        return 0
    used = sum(held.get(name, 0) for held in provider.allocations.values())
    capacity = int((inventory.total - inventory.reserved) * inventory.allocation_ratio)
    return min(capacity - used, inventory.max_unit)


def has_traits(provider, value):
    words = value.removeprefix("in:").split(",")
    test = any if value.startswith("in:") else all
    return test((word.lstrip("!") in provider.traits) != word.startswith("!") for word in words)


def amounts(query, suffix):
    items = [item.split(":") for item in dict(query.parameters)[f"resources{suffix}"].split(",")]
    return [(name, int(amount)) for name, amount in items]


def serves(provider, query, suffix):
    return all(room(provider, name) >= amount for name, amount in amounts(query, suffix)) and all(
        has_traits(provider, value) for key, value in query.parameters if key == f"required{suffix}"
    )


def below(provider):
    return [provider, *(node for child in provider.children for node in below(child))]


@given(strategies.hosts(), st.data())
def test_the_cells_that_the_fit_chooses_serve_their_groups(host, data):
    fleet = numasched.Fleet((host,), device_profiles=DEVICE_PROFILES)
    (root,) = provider_trees(fleet, CONFIG)
    assert all(room(provider, name) >= 0 for provider in below(root) for name in provider.inventories)
    for _ in range(3):
        request = data.draw(strategies.requests(host, max_cells=4))
        allocation = hardware.fit(host, request, CONFIG, DEVICE_PROFILES)
        if not isinstance(allocation, Allocation) or not allocation.cells:
            continue
        query = candidate_queries(request, fleet, CONFIG)[-1 if host.legacy else 0]
        assert has_traits(root, dict(query.parameters)["root_required"])
        by_name = {child.name: child for child in root.children}
        host_cells = {
            f"_c{cell.guest_cell}": by_name[f"host:cell{cell.host_cell}"] for cell in allocation.cells
        }
        for suffix in [key.removeprefix("resources") for key, _ in query.parameters if "resources" in key]:
            top = host_cells.get(suffix.partition("_d")[0], root)
            providers = [top] if suffix in host_cells else below(top)
            if suffix:
                assert any(serves(provider, query, suffix) for provider in providers)
            else:
                for name, amount in amounts(query, suffix):
                    assert any(room(provider, name) >= amount for provider in providers)


def test_a_tree_has_cells_below_the_host_and_like_devices_together_below_their_cell():
    fleet = make_fleet([make_host("a", disk_gb=50, devices=[make_nic(cell=1), make_gpus(2, cell=None)])])
    scheduler = numasched.Scheduler(fleet)
    scheduler.schedule(make_request(4, pinned=True, sriov="physnet0", root_gb=10, instance="vm"))
    (root,) = provider_trees(scheduler.store)
    _, cell, gpus = root.children
    pf, vfs = cell.children
    assert [provider.name for provider in (root, cell, gpus, vfs)] == [
        "a:tree",
        "a:cell1",
        "a:0000:11:00.0",
        "a:0000:10:00.1",
    ]
    assert [room(provider, "PCI_DEVICE") for provider in (gpus, pf, vfs)] == [2, 0, 3]
    assert (root.allocations, room(cell, "PCPU")) == ({"vm": {"DISK_GB": 10}}, 8)
    assert numasched.dump(root)["children"][1]["inventories"]["PCPU"]["total"] == 12


def only_query(request, conf=None):
    (query,) = candidate_queries(request, PROFILES, conf)
    assert parse_qsl(urlsplit(str(query)).query) == list(query.parameters)
    return query


def test_a_profile_without_traits_is_merged_into_its_cells_group():
    query = only_query(make_request(4, cells=2, extra_specs={"accel:device_profile.1": "two-gpus"}))
    assert [(key, value) for key, value in query.parameters if "required" not in key] == [
        ("resources_c0", "VCPU:2,MEMORY_MB:1024"),
        ("resources_c1", "VCPU:2,MEMORY_MB:1024,PGPU:2"),
        ("group_policy", "isolate"),
    ]


def test_a_device_with_traits_gets_a_sub_group():
    query = only_query(make_request(4, cells=2, extra_specs={"accel:device_profile.1": "unlike-gpus"}))
    parameters = dict(query.parameters)
    assert parameters["same_subtree"] == "_c1,_c1_d0,_c1_d1"
    assert parameters["required_c1_d0"] == "CUSTOM_DEVICE_CLASS_PGPU,CUSTOM_GPU_BIG"
    assert parameters["required_c1_d1"] == "CUSTOM_DEVICE_CLASS_PGPU,!CUSTOM_GPU_BIG"


def test_many_devices_are_asked_for_by_a_few_groups_that_cover_every_kind():
    specs = {"pci_passthrough:alias": "gpu:8,fpga:1"}
    query = only_query(make_request(cells=1, extra_specs=specs), CONFIG)
    assert [key for key, _ in query.parameters if key.startswith("resources_d")] == [
        f"resources_d{number}" for number in range(4)
    ]
    assert "CUSTOM_DEVICE_VENDOR_1172" in str(query)


def test_only_a_guest_that_may_fall_back_has_a_second_query():
    assert [query.legacy for query in candidate_queries(make_request(pinned=True))] == [False, True]
    only_query(make_request(pinned=True), {"workarounds": {"disable_fallback_pcpu_query": True}})
    only_query(make_request(extra_specs={"resources:PCPU": 2}))


def test_a_guest_without_cells_is_asked_of_the_flat_providers():
    query = only_query(make_request(root_gb=5, extra_specs={"trait:CUSTOM_SLOW": "forbidden"}))
    assert query.flat
    assert str(query) == (
        "/allocation_candidates?resources=VCPU:2,MEMORY_MB:2048,DISK_GB:5"
        "&root_required=CUSTOM_NUMASCHED_FLAT,!COMPUTE_STATUS_DISABLED,!CUSTOM_SLOW"
    )


def test_a_guest_that_asks_for_nothing_has_no_query():
    with pytest.raises(InvalidRequest, match="asks for no resources"):
        candidate_queries(make_request(extra_specs={"resources:VCPU": 0, "resources:MEMORY_MB": 0}))


def test_a_rebuild_has_no_query_since_its_host_may_be_full():
    scheduler = numasched.Scheduler(make_fleet(1))
    scheduler.schedule(make_request(instance="vm-1"))
    with pytest.raises(InvalidRequest, match="needs no room"):
        candidate_queries({"instance": "vm-1", "operation": "rebuild"}, scheduler.fleet)


def test_users_names_stay_apart_and_cannot_add_to_a_query():
    names = ["a-b", "a_b", "A_B", "a&limit=1,x"]
    query = only_query(make_request(cells=1, extra_specs={"accel:functions": ",".join(names)}))
    classes = dict(query.parameters)["resources_d0"].split(",")
    assert len(classes) == 5
    assert all(re.fullmatch(r"CUSTOM_[A-Z0-9_]+:1", amount) for amount in classes)


def test_the_commands_that_need_no_service():
    examples = ROOT / "examples"
    asked = run("placement", "query", "--request", examples / "request.yaml", "--format", "json")
    assert [query["path"] for query in asked.json["queries"]] == list(
        map(str, candidate_queries(examples / "request.yaml"))
    )
    trees = run("placement", "export", "--fleet", examples / "fleet.yaml", "--dry-run", "--format", "json")
    assert trees.json == numasched.dump(provider_trees(examples / "fleet.yaml"))
