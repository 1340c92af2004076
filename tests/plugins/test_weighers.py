import pytest

from numasched import NumaschedWarning, Scheduler
from numasched.testing import make_fleet, make_fpga, make_gpus, make_host, make_nic, make_request
from tests.plugins.support import host_in, scheduler_with, weights


def holding(name, **resources):
    return {"allocations": [{"instance": name, "resources": resources}]}


#: The keys of two hosts, and their weights under a multiplier of 1.
CASES = {
    "RAMWeigher": ("ram", {"memory_mb": 8704}, {"memory_mb": 8704, **holding("b", MEMORY_MB=2048)}, 1, 0.75),
    "CPUWeigher": ("cpu", {"cpu_allocation_ratio": 2}, holding("b", PCPU=8), 16 / 24, 1),
    "DiskWeigher": ("disk", {"disk_gb": 100}, {"disk_gb": 50, **holding("b", DISK_GB=10)}, 1, 0.4),
    "IoOpsWeigher": ("io_ops", {"stats": {"io_workload": 1}}, {"stats": {"io_workload": 4}}, 0.25, 1),
    "NumInstancesWeigher": ("num_instances", {}, holding("b"), 0, 1),
    "BuildFailureWeigher": ("build_failure", {}, {"stats": {"failed_builds": 3}}, 0, -1),
    "HypervisorVersionWeigher": ("hypervisor_version", {"hypervisor_version": 8002000}, {}, 1, 0),
    "PCIWeigher": ("pci", {}, {"devices": [make_gpus()]}, 1, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_a_weight_is_scaled_and_multiplied_by_the_option_or_the_lowest_aggregate(name):
    stem, a, b, weight_a, weight_b = CASES[name]
    option = f"{stem}_weight_multiplier"
    plain = scheduler_with([host_in("a", **a), host_in("b", **b)], weighers=[name], **{option: 2})
    assert weights(plain) == pytest.approx({"a": 2 * weight_a, "b": 2 * weight_b})
    hosts = [host_in("a", {option: 5}, {option: -1.5}, **a), host_in("b", {option: 3}, **b)]
    overridden = scheduler_with(hosts, weighers=[name], **{option: 0})
    assert weights(overridden) == pytest.approx({"a": -1.5 * weight_a, "b": 3 * weight_b})


@pytest.mark.parametrize("text", ["lots", "nan", "inf", "1,2"])
def test_an_unreadable_multiplier_is_named_and_leaves_the_option(text):
    hosts = [host_in("a", {"ram_weight_multiplier": text}), host_in("b")]
    with pytest.warns(NumaschedWarning, match="aggregate a0: ram_weight_multiplier"):
        assert weights(scheduler_with(hosts, weighers=["RAMWeigher"])) == {"a": 1, "b": 1}


def test_overcommitted_memory_weighs_as_none():
    over = make_host("a", memory_mb=4096, ram_allocation_ratio=4, **holding("a", MEMORY_MB=4096))
    assert weights(scheduler_with([over, make_host("b")], weighers=["RAMWeigher"])) == {"a": 0, "b": 1}


def test_free_pci_devices_count_up_to_99():
    vf = {"allocations": [{"instance": "vm", "devices": [{"address": "0000:10:00.1"}]}]}
    hosts = [
        make_host("none", devices=[{"address": "0000:10:00.0", "resource_class": "FPGA"}]),
        make_host("three", devices=[make_nic(vfs=4), make_fpga({"A": 1})], **vf),
        make_host("many", devices=[make_nic(vfs=98)]),
        make_host("more", devices=[make_nic(vfs=120)]),
    ]
    expected = {"none": 1, "three": 96 / 99, "many": 0, "more": 0}
    assert weights(scheduler_with(hosts, weighers=["PCIWeigher"])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weight_setting": ["x=1", "y=0"]}, [0, 0.5, 1]),
        ({"weight_setting": ["x=1", "y=-1"], "weight_of_unavailable": 5}, [1, 0, 0.5]),
        ({"weight_setting": ["x=-1"], "weight_multiplier": 2}, [2, 1, 0]),
        ({}, [0, 0, 0]),
    ],
)
def test_metrics_are_added_up(options, expected):
    metrics = [{"x": 10, "y": 0}, {"x": 20, "y": 20}, {"x": 30}]
    hosts = [make_host(name, metrics=own) for name, own in zip("abc", metrics, strict=True)]
    scheduler = scheduler_with(hosts, weighers=["MetricsWeigher"], groups={"metrics": options})
    assert weights(scheduler) == dict(zip("abc", expected, strict=True))


RHEL = {"os_distro": "rhel", "hw_machine_type": "q35"}
CELLS = {"hw_numa_nodes": 2, "hw_numa_cpus.0": "0", "hw_numa_cpus.1": "1", "hw_numa_mem.0": 1024}
CELLS["hw_numa_mem.1"] = 1024


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (RHEL, {}, [1, 1 / 3, 0]),
        (RHEL, {"image_props_weight_setting": ["hw_machine_type=-1", "os_distro=2"]}, [1, 0, 0.25]),
        (RHEL, {"image_props_weight_multiplier": 0}, [0, 0, 0]),
        ({**CELLS, "os_distro": "rhel"}, {}, [2 / 3, 0, 1]),
        ({"trait:CUSTOM_A": "required", "own": "1"}, {}, [0, 0, 1]),
    ],
)
def test_guests_with_like_images_attract(image, options, expected):
    hosts = [make_host(name, traits=["CUSTOM_A"]) for name in "abc"]
    options = {"image_props_weight_multiplier": 1} | options
    scheduler = scheduler_with(hosts, weighers=["ImagePropertiesWeigher"], **options)
    for host, properties in [
        ("a", RHEL),
        ("a", {"os_distro": "rhel", "own": "1"}),
        ("b", {"os_distro": "debian", "hw_machine_type": "q35"}),
        ("c", {**CELLS, "trait:CUSTOM_A": "required"}),
    ]:
        scheduler.schedule(make_request(image_properties=properties, force_hosts=[host]))
    found = weights(scheduler, make_request(image_properties=image))
    assert found == pytest.approx(dict(zip("abc", expected, strict=True)))


def test_novas_class_paths_load():
    paths = ["nova.scheduler.weights.ram.RAMWeigher", "nova.scheduler.weights.cross_cell.CrossCellWeigher"]
    scheduler = Scheduler(make_fleet(2), {"filter_scheduler": {"weight_classes": paths}})
    assert scheduler.explain(make_request()).hosts["host0"].shares == {"RAMWeigher": 1}
