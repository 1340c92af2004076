"""Strategies for a configuration, a fleet and requests that both Nova and we can read, as documents."""

import json
from typing import NamedTuple

from numasched import dump
from numasched.testing import CONFIG, make_host
from numasched.testing.strategies import fleets, hosts, requests
from numasched.testing.strategies._dice import rolled

HARDWARE = frozenset({"totals", "cells", "cpus", "pages", "networks", "pci"})

# Nova cannot read an alias of several entries unless each has a type.
ALIASES = [
    json.dumps({"device_type": "type-PCI"} | alias if alias["name"] == "gpu" else alias)
    for alias in map(json.loads, CONFIG["pci"]["alias"])
]

#: We run these whether or not they are listed.
ALWAYS = [
    "NUMATopologyFilter",
    "PciPassthroughFilter",
    "ServerGroupAffinityFilter",
    "ServerGroupAntiAffinityFilter",
]
FILTERS = [
    "AggregateImagePropertiesIsolation",
    "AggregateInstanceExtraSpecsFilter",
    "AggregateIoOpsFilter",
    "AggregateMultiTenancyIsolation",
    "AggregateNumInstancesFilter",
    "AggregateTypeAffinityFilter",
    "AllHostsFilter",
    "ComputeCapabilitiesFilter",
    "ComputeFilter",
    "DifferentHostFilter",
    "ImagePropertiesFilter",
    "IoOpsFilter",
    "IsolatedHostsFilter",
    "JsonFilter",
    "MetricsFilter",
    "NumInstancesFilter",
    "SameHostFilter",
    "SimpleCIDRAffinityFilter",
]
WEIGHERS = [
    "affinity.ServerGroupSoftAffinityWeigher",
    "affinity.ServerGroupSoftAntiAffinityWeigher",
    "compute.BuildFailureWeigher",
    "cpu.CPUWeigher",
    "cross_cell.CrossCellWeigher",
    "disk.DiskWeigher",
    "hypervisor_version.HypervisorVersionWeigher",
    "io_ops.IoOpsWeigher",
    "metrics.MetricsWeigher",
    "num_instances.NumInstancesWeigher",
    "pci.PCIWeigher",
    "ram.RAMWeigher",
]
PREFILTER_SWITCHES = [
    "enable_isolated_aggregate_filtering",
    "image_metadata_prefilter",
    "limit_tenants_to_placement_aggregate",
    "query_placement_for_image_type_support",
]
SIGNED = ["ram", "cpu", "disk", "io_ops", "hypervisor_version", "num_instances", "build_failure"]
UNSIGNED = ["pci", "soft_affinity", "soft_anti_affinity"]
TRAITS = [
    "COMPUTE_IMAGE_TYPE_QCOW2",
    "COMPUTE_IMAGE_TYPE_RAW",
    "COMPUTE_NET_VIRTIO_PACKED",
    "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    "COMPUTE_STORAGE_BUS_SCSI",
    "CUSTOM_LICENSED",
    "HW_ARCH_X86_64",
]
NUMBER_TESTS = ["4", "= 4", "== 4", "!= 4", ">= 8", "<= 4", "<or> 2 <or> 8"]
TEXT_TESTS = [
    "ssd",
    "s== ssd",
    "s!= ssd",
    "s< ssd",
    "s>= nvme",
    "<in> sd",
    "<all-in> s d",
    "<or> hdd <or> ssd",
]
AGGREGATE_KEYS = {
    "disk": ["ssd", "nvme", "hdd, ssd"],
    "lanes": ["2", "4", "4,8"],
    "filter_tenant_id": ["p1", "p2", "p1, p2"],
    "filter_tenant_id_2": ["p2", "p3"],
    "instance_type": ["small", "small , large"],
    "os_distro": ["rhel", "rhel,debian"],
    "hw_boot_menu": ["True", "true"],
    "max_instances_per_host": ["1", "3", "many"],
    "max_io_ops_per_host": ["2", "20", "2.5"],
    **{f"{name}_weight_multiplier": ["0", "-2.5", "3", "?"] for name in [*SIGNED, *UNSIGNED, "metrics"]},
}
EXTRA_SPECS = {
    "aggregate_instance_extra_specs:disk": TEXT_TESTS,
    "aggregate_instance_extra_specs:lanes": NUMBER_TESTS,
    "disk": TEXT_TESTS,
    "hypervisor_type": ["QEMU", "s!= QEMU"],
    "capabilities:cpu_info:vendor": ["Intel", "<or> AMD <or> ARM"],
    "capabilities:cpu_info:features": ["<in> avx", "<all-in> aes avx2"],
    "capabilities:cpu_info:topology:cores": NUMBER_TESTS,
    "capabilities:free_ram_mb": [">= 8192"],
    "capabilities:host": ["host1", "s> host0"],
    "capabilities:hypervisor_version": [">= 7000000"],
    "capabilities:num_instances": ["<= 1", "0"],
    "capabilities:rack": NUMBER_TESTS,
    "capabilities:vcpus_used": ["<= 2"],
    "hw:maxphysaddr_bits": ["40", "48"],
    "hw:virtio_packed_ring": ["true", "false"],
    "os:secure_boot": ["required", "optional"],
    "trait:COMPUTE_NET_VIRTIO_PACKED": ["required"],
    "trait:CUSTOM_LICENSED": ["required", "required", "forbidden"],
}
IMAGE_PROPERTIES = {
    "hw_architecture": ["x86_64", "amd64", "aarch64", "armv7l"],
    "hw_boot_menu": ["yes", "no"],
    "hw_disk_bus": ["scsi", "virtio", "xen"],
    "hw_vm_mode": ["hvm", "pv"],
    "hypervisor_type": ["kvm", "QEMU"],
    "img_hv_requested_version": [">=7.0", ">6.2,<9", "==8.2", "!=8.2.0"],
    "os_distro": ["rhel", "debian", "alpine"],
}
HOST_KEYS = {
    "cpu_info": [
        {
            "vendor": "Intel",
            "features": ["aes", "avx2"],
            "topology": {"cores": 4},
            "maxphysaddr": {"bits": 46},
        },
        {"vendor": "AMD", "features": ["aes"], "topology": {"cores": 8}},
    ],
    "hypervisor_type": ["QEMU", "ironic"],
    "hypervisor_version": [6002000, 8002000, 10000000],
    "metrics": [{"cpu.percent": 10, "cpu.frequency": 2400}, {"cpu.percent": 90, "cpu.frequency": 3000}, {}],
    "stats": [{"io_workload": 2, "rack": 4}, {"io_workload": 8}, {"failed_builds": 1, "rack": 8}],
    "supported_instances": [
        [["x86_64", "kvm", "hvm"], ["i686", "qemu", "hvm"]],
        [["aarch64", "qemu", "hvm"]],
    ],
}


class Cloud(NamedTuple):
    config: dict
    fleet: dict
    requests: list


def clouds(*, odd_hardware):
    """Either irregular machines under few policies, or regular ones, which most guests fit, under many."""
    return rolled(HARDWARE, _cloud, odd_hardware)


def _cloud(dice, odd_hardware):
    often = 10 if odd_hardware else 30
    if odd_hardware:
        features = dice.narrowed(to=4).features
        built = dice.draw(fleets(hosts(features=features), min_hosts=2, max_hosts=3)).hosts
        asked = [dump(dice.draw(requests(host, features=features))) for host in built * 2]
    else:
        built = [_regular_host(dice, f"host{number}") for number in range(dice.number(2, 6))]
        asked = [{"flavor": {"vcpus": dice.pick(1, 4), "memory_mb": 1024}} for _ in range(6)]
    machines = [_with_facts(dice, dump(host), often) for host in built]
    names = [host["name"] for host in machines]
    aggregates = [_aggregate(dice, f"agg{number}", names, often) for number in range(dice.number(0, 3))]
    aggregates.append({"name": "zone", "hosts": names[1:], "metadata": {"availability_zone": "az1"}})
    config = _config(dice, often)
    asked = [_with_wishes(dice, request, machines, often // 3) for request in asked]
    return Cloud(config, {"hosts": machines, "aggregates": aggregates}, asked)


def _some_keys(dice, choices, percent):
    return {key: dice.pick(*choices[key]) for key in dice.some(choices, percent)}


def _regular_host(dice, name):
    guests = [
        {"instance": f"{name}-vm{number}", "resources": {"VCPU": dice.pick(1, 3), "MEMORY_MB": 2048}}
        for number in range(dice.number(0, 3))
    ]
    sizes = {"memory_mb": dice.pick(8192, 16384), "disk_gb": dice.pick(100, 500), "cores": dice.pick(4, 8)}
    devices = [{"address": f"0000:10:00.{number}"} for number in range(dice.pick(0, 0, 1, 3))]
    return make_host(name, allocations=guests, devices=devices, **sizes)


def _with_facts(dice, host, often):
    host |= _some_keys(dice, HOST_KEYS, 80) | {"host_ip": dice.pick("10.0.0.1", "10.0.0.200", "10.0.1.1")}
    for device in host.get("devices", ()):
        device.pop("enabled", None)  # Nova cannot disable one
    host |= {"up": not dice.chance(5), "enabled": not dice.chance(5)}
    host["traits"] = [*host.get("traits", ()), *dice.some(TRAITS, 85)]
    for allocation in host.get("allocations", ()):
        allocation |= _some_keys(dice, {"server_group": ["g"]}, 40)
    return host


def _aggregate(dice, name, names, often):
    metadata = _some_keys(dice, AGGREGATE_KEYS, often)
    metadata |= {f"trait:{trait}": "required" for trait in dice.some(TRAITS, 5)}
    return {"name": name, "hosts": dice.some(names, 50), "metadata": metadata}


def _config(dice, often):
    options = {f"{name}_weight_multiplier": [-1.0, 0.0, 2.5] for name in SIGNED}
    options |= {f"{name}_weight_multiplier": [0.0, 2.5] for name in UNSIGNED}
    options |= {
        "image_properties_default_architecture": ["x86_64"],
        "isolated_hosts": [["host0"], ["host0", "host1"]],
        "isolated_images": [["secret"]],
        "max_instances_per_host": [2, 3],
        "max_io_ops_per_host": [2, 9],
        "restrict_isolated_hosts_to_isolated_images": [False],
    }
    own = _some_keys(dice, options, often) | {"enabled_filters": [*dice.some(FILTERS, often), *ALWAYS]}
    if dice.chance(15):
        own["aggregate_image_properties_isolation_namespace"] = "os"
        own["aggregate_image_properties_isolation_separator"] = dice.pick("_", ".")
    if dice.chance(30):
        own["weight_classes"] = [f"nova.scheduler.weights.{path}" for path in dice.some(WEIGHERS, 50)]
    metrics = {
        "weight_multiplier": [0.0, -2.0],
        "weight_of_unavailable": [5.0],
        "weight_setting": [["cpu.percent=-1"], ["cpu.percent=0", "cpu.frequency=0.01"]],
    }
    switches = [
        *dice.some(PREFILTER_SWITCHES, 20),
        *dice.some(["placement_aggregate_required_for_tenants"], 15),
    ]
    return {
        "pci": {"alias": ALIASES},
        "compute": {"packing_host_numa_cells_allocation_strategy": dice.chance(30)},
        "filter_scheduler": own,
        # Where a required metric is missing, Nova fails the whole request.
        "metrics": _some_keys(dice, metrics, often) | {"required": False},
        "scheduler": dict.fromkeys(switches, True),
        "workarounds": {"disable_fallback_pcpu_query": dice.chance(15)},
    }


def _with_wishes(dice, request, machines, seldom):
    flavor, image = request["flavor"], request.setdefault("image", {})
    flavor["name"] = dice.pick("small", "large", "other")
    flavor["extra_specs"] = _some_keys(dice, EXTRA_SPECS, seldom // 2 or 5) | flavor.get("extra_specs", {})
    image["properties"] = _some_keys(dice, IMAGE_PROPERTIES, 2 * seldom) | image.get("properties", {})
    image |= {"id": dice.pick("plain", "plain", "secret"), "disk_format": dice.pick("qcow2", "raw", "none")}
    instances = [held["instance"] for host in machines for held in host.get("allocations", ())]
    hints = {
        "same_host": lambda: dice.some(instances, 50),
        "different_host": lambda: dice.some(instances, 30),
        "build_near_host_ip": lambda: "10.0.0.7",
        "cidr": lambda: dice.pick("/25", "/16", "/255.255.255.0"),
        "query": lambda: json.dumps(_query(dice, 2)),
    }
    request["scheduler_hints"] = {hint: hints[hint]() for hint in dice.some(hints, 5 * seldom)}
    request["project_id"] = dice.pick("p1", "p2", "p3")
    names = [host["name"] for host in machines]
    places = {
        "availability_zone": ["az1"],
        "ignore_hosts": [names[:1], [names[1].upper()]],
        "force_hosts": [[name] for name in names],
    }
    request |= _some_keys(dice, places, max(5, seldom))
    if dice.chance(4 * seldom):
        policy = dice.pick("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
        request["server_group"] = {"name": "g", "policy": policy}
        if policy == "anti-affinity":
            request["server_group"]["max_server_per_host"] = dice.pick(1, 2)
    return request


def _query(dice, depth):
    if depth and dice.chance(50):
        return [dice.pick("and", "or", "not"), *(_query(dice, depth - 1) for _ in range(dice.number(1, 2)))]
    field, *values = dice.pick(
        ("$free_ram_mb", 5632, 12000),
        ("$free_disk_mb", 102400, 200000),
        ("$vcpus_used", 0, 3),
        ("$num_instances", 1, 2),
        ("$hypervisor_hostname", "host0", "host1"),
        ("$stats.rack", "4", "8"),
        ("$service.disabled", False, True),
        ("$no_such_field", 1, 2),
    )
    return [dice.pick("=", "<", "<=", ">", ">=", "in"), field, *values[dice.number(0, 1) :]]
