import attrs
import pytest
from hypothesis import given

from numasched import Scheduler
from numasched.conf import load_config
from numasched.errors import InvalidRequest
from numasched.operations import migrate_requests
from numasched.specs import guest_of
from numasched.testing import make_fleet, make_host
from tests.specs.requests import prefiltered, request
from tests.specs.strategies import requests

DEDICATED = "hw:cpu_policy=dedicated"
MIXED = "hw:cpu_policy=mixed hw:cpu_dedicated_mask=1-3"
EMULATOR = "hw:emulator_threads_policy=isolate"
SIZED = "hw:numa_nodes=2 hw:numa_cpus.0=0 hw:numa_cpus.1=1-3 hw:numa_mem.0=1024 hw:numa_mem.1=3072"


def cpus(resources):
    return resources and {name: amount for name, amount in resources.items() if name.endswith("CPU")}


@pytest.mark.parametrize(
    ("specs", "image", "policy", "resources", "legacy"),
    [
        ("", "", "shared", {"VCPU": 4}, None),
        ("resources:VCPU=7", "", "shared", {"VCPU": 7}, None),
        ("resources:VCPU=0", "", "shared", {}, None),
        ("resources:PCPU=0", "", "shared", {"VCPU": 4}, None),
        (DEDICATED, "", "dedicated", {"PCPU": 4}, {"VCPU": 4}),
        (DEDICATED, "hw_cpu_policy=shared", "dedicated", {"PCPU": 4}, {"VCPU": 4}),
        ("", "hw_cpu_policy=dedicated", "dedicated", {"PCPU": 4}, {"VCPU": 4}),
        (f"{DEDICATED} resources:VCPU=0", "", "dedicated", {"PCPU": 4}, {"VCPU": 4}),
        (f"{DEDICATED} {EMULATOR}", "", "dedicated", {"PCPU": 5}, {"VCPU": 4}),
        (f"resources:PCPU=5 {EMULATOR}", "", "dedicated", {"PCPU": 5}, None),
        ("resources1:PCPU=1 resources_b:PCPU=3", "", "dedicated", {"PCPU": 4}, None),
        (MIXED, "hw_cpu_policy=shared", "mixed", {"PCPU": 3, "VCPU": 1}, None),
        (f"{MIXED} {EMULATOR}", "", "mixed", {"PCPU": 4, "VCPU": 1}, None),
        (
            "hw:cpu_realtime=yes hw:cpu_realtime_mask=^0-2",
            "hw_cpu_policy=mixed",
            "mixed",
            {"PCPU": 1, "VCPU": 3},
            None,
        ),
    ],
)
def test_the_policy_decides_the_claim(specs, image, policy, resources, legacy):
    guest = guest_of(request(specs, image))
    assert (guest.cpu_policy, cpus(guest.resources), cpus(guest.legacy_resources)) == (
        policy,
        resources,
        legacy,
    )


@pytest.mark.parametrize("specs", [DEDICATED, MIXED])
def test_translating_a_policy_to_pcpu_again_changes_nothing(specs):
    assert prefiltered("CpuPolicyToPcpu", request(specs)) == guest_of(request(specs))


def test_the_workaround_ends_the_fallback():
    conf = load_config({"workarounds": {"disable_fallback_pcpu_query": True}})
    assert guest_of(request(DEDICATED), conf).legacy_resources is None


@pytest.mark.parametrize(
    ("specs", "resources"),
    [
        ("", {"MEMORY_MB": 4096, "DISK_GB": 17}),
        ("resources:MEMORY_MB=0 resources:DISK_GB=3", {"DISK_GB": 3}),
        (
            "resources:DISK_GB=0 resources:CUSTOM_A=1 resources2:CUSTOM_A=2",
            {"MEMORY_MB": 4096, "CUSTOM_A": 3},
        ),
    ],
)
def test_resources_keys_replace_add_and_remove(specs, resources):
    assert guest_of(request(specs, root_gb=10, ephemeral_gb=5, swap=1025)).resources == {
        "VCPU": 4,
        **resources,
    }


@pytest.mark.parametrize(
    ("specs", "image", "policy", "required", "forbidden"),
    [
        ("", "", "prefer", False, False),
        ("hw:cpu_thread_policy=isolate", "", "isolate", False, False),
        ("", "hw_cpu_thread_policy=require", "require", False, False),
        ("hw:cpu_thread_policy=prefer", "hw_cpu_thread_policy=require", "prefer", False, False),
        ("trait:HW_CPU_HYPERTHREADING=forbidden", "", "isolate", False, True),
        ("", "trait:HW_CPU_HYPERTHREADING=required", "require", True, False),
        ("", "trait:HW_CPU_HYPERTHREADING=forbidden", "prefer", False, False),
    ],
)
def test_the_smt_trait_sets_the_thread_policy_but_not_the_reverse(specs, image, policy, required, forbidden):
    guest = guest_of(request(f"{DEDICATED} {specs}", image))
    assert (guest.thread_policy, bool(guest.required_traits), bool(guest.forbidden_traits)) == (
        policy,
        required,
        forbidden,
    )


@pytest.mark.parametrize(
    ("specs", "image", "realtime"),
    [
        ("hw:cpu_realtime_mask=^0", "", ""),
        ("hw:cpu_realtime=yes hw:cpu_realtime_mask=^0", "", "1-3"),
        ("hw:cpu_realtime=yes hw:cpu_realtime_mask=^0", "hw_cpu_realtime_mask=2", "2"),
        ("hw:cpu_realtime=yes hw:emulator_threads_policy=share", "", "0-3"),
    ],
)
def test_the_images_realtime_mask_wins(specs, image, realtime):
    assert str(guest_of(request(f"{DEDICATED} {specs}", image)).realtime_vcpus) == realtime


@pytest.mark.parametrize(
    ("specs", "image", "cells"),
    [
        ("hw:numa_cpus.0=0-3 hw:numa_mem.0=4096", "", []),
        ("hw:pmem=small", "", [("0-3", "", 4096)]),
        (DEDICATED, "", [("0-3", "0-3", 4096)]),
        (MIXED, "hw_numa_nodes=2", [("0-1", "1", 2048), ("2-3", "2-3", 2048)]),
        (f"{MIXED} {SIZED}", "", [("0", "", 1024), ("1-3", "1-3", 3072)]),
        ("", SIZED.replace(":", "_"), [("0", "", 1024), ("1-3", "", 3072)]),
    ],
)
def test_cells_are_split_evenly_or_as_sized(specs, image, cells):
    found = guest_of(request(specs, image)).cells
    assert [(str(cell.vcpus), str(cell.pinned), cell.memory_mb) for cell in found] == cells
    assert [cell.id for cell in found] == list(range(len(cells)))


@pytest.mark.parametrize(
    ("flavor", "image", "size"),
    [
        ("small", "", "small"),
        ("2048", "", 2048),
        ("2MiB", "", 2048),
        ("0.5GB", "", 524_288),
        ("any", "1GB", 1_048_576),
        ("large", "small", "small"),
    ],
)
def test_every_cell_has_the_page_size(flavor, image, size):
    guest = guest_of(request(f"hw:numa_nodes=2 hw:mem_page_size={flavor}", f"hw_mem_page_size={image}"))
    assert [cell.page_size for cell in guest.cells] == [size, size]


def after_migration(stored):
    """The stored request of a pinned guest, after `migrate_requests`."""
    cell = {"guest_cell": 0, "host_cell": 0, "vcpus": [0], "memory_mb": 512, "pins": {0: 2}}
    guest = {"instance": "vm", "resources": {"PCPU": 1}, "cells": [cell], "request": stored}
    store = Scheduler(make_fleet(make_host(allocations=[guest]))).store
    migrate_requests(store)
    return store.host("host").allocations[0].request


@given(requests())
def test_naming_pcpu_keeps_the_guest_but_for_its_fallback(original):
    try:
        before = guest_of(original)
    except InvalidRequest:
        return
    migrated = after_migration(original)
    if before.legacy_resources is None:
        assert migrated == original
    else:
        assert guest_of(migrated) == attrs.evolve(before, legacy_resources=None, cpu_policy_named=False)
        assert after_migration(migrated) == migrated


def test_naming_pcpu_counts_the_emulator_and_drops_both_policies():
    migrated = after_migration(request(f"{DEDICATED} {EMULATOR}", "hw_cpu_policy=shared os_type=linux"))
    assert migrated == request(f"{EMULATOR} resources:PCPU=5", "os_type=linux")
