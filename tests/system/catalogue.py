"""What examples are made of. There is little of everything, so that operations meet each other."""

from functools import cache

import attrs

from numasched import load_config
from numasched.model import Flavor, GroupScope, NestedProvider, Port, ServerGroup
from numasched.testing import CONFIG, make_fpga, make_gpus, make_host, make_mig_gpus, make_nic

CONF = load_config(
    {
        **CONFIG,
        "DEFAULT": {"allow_resize_to_same_host": True, "cpu_allocation_ratio": 2.0},
        "filter_scheduler": {
            "enabled_filters": ["ComputeFilter", "AggregateMultiTenancyIsolation"],
            "host_subset_size": 2,  # so that racing schedulers sometimes agree on a host, and sometimes not
        },
    }
)

HOSTS = ("a", "b", "c", "d")
INSTANCES = tuple(f"vm-{number}" for number in range(10))
IN_PLACE = "resize in place"
PROJECTS = ("red", "blue")
AGGREGATES = {"east": {"availability_zone": "east"}, "reserved": {"filter_tenant_id": "red"}}
FUNCTIONS = {"gzip": 2, "aes": 2}
VF, GPU, FPGA, MIG = "0000:10:00.1", "0000:11:00.0", "0000:12:00.0", "0000:13:00.0"
ONE_TIME = {("a", VF), ("b", VF), ("b", GPU), ("c", MIG)}

_CARDS = (
    make_nic(vfs=2, cell=0),
    make_gpus(cell=1, tags={"live_migratable": "true"}),
    make_fpga(FUNCTIONS),
    make_mig_gpus(slices="A30-24GB", cell=1),
)
EGRESS, SEAT, SEATS = "NET_BW_EGR_KILOBIT_PER_SEC", "CUSTOM_SEAT", 3
#: A host has these if it has the cards. All hosts may share one pool of seats.
PROVIDERS = (
    NestedProvider("vgpus", {"VGPU": 2}, cell=1),
    NestedProvider("link", {EGRESS: 1000}, cell=0, device="0000:10:00.0"),
)
HOST_KINDS = {
    "full": {"devices": _CARDS},
    "bare": {},
    "narrow": {"devices": _CARDS, "shared_cores": 2},
    "legacy": {"devices": _CARDS, "legacy": True},
    "down": {"devices": _CARDS, "up": False},
}
#: A swapped host has a disk at its GPU's address, its VFs on another physnet, and another geometry of slices.
REPORTED_KINDS = ("full", "bare", "narrow", "legacy", "swapped", "one cell")
#: What each host's CPU can do, and its hypervisor's version.
FEATURES = {"a": {"avx2"}, "b": {"avx2", "avx512f"}, "c": {"avx2", "avx512f"}, "d": {"avx2", "avx512f"}}
VERSIONS = {"a": 8, "b": 8, "c": 8, "d": 9}
LABELS = {"a": ("r1", "l1"), "b": ("r1", "l1"), "c": ("r2", "l1"), "d": ("r3", "l2")}


@cache
def host_of_kind(name, kind):
    """Two cells, each with two shared CPUs, four dedicated ones and 1 GB of huge pages, unless narrow."""
    platform = {"cpu_info": {"features": sorted(FEATURES[name])}, "hypervisor_version": VERSIONS[name]}
    host = make_host(
        name,
        cores=3,
        memory_mb=32768,
        hugepages={2048: 512},
        providers=() if kind == "bare" else PROVIDERS,
        labels=dict(zip(("rack", "leaf"), LABELS[name], strict=True)),
        **platform,
        **HOST_KINDS.get(kind, HOST_KINDS["full"]),
    )
    devices = [
        attrs.evolve(device, tags={**device.tags, "one_time_use": "true"})
        if (name, device.address) in ONE_TIME
        else device
        for device in host.devices
    ]
    if kind == "swapped":
        devices = list(map(_swapped, devices))
    if kind != "one cell":
        return attrs.evolve(host, devices=devices)
    cpus = host.cells[0].cpus
    sets = {"cpu_dedicated_set": host.cpu_dedicated_set & cpus, "cpu_shared_set": host.cpu_shared_set & cpus}
    devices = [device for device in devices if device.cell == 0]
    return attrs.evolve(host, cells=host.cells[:1], devices=devices, providers=PROVIDERS[1:], **sets)


def _swapped(device):
    if device.address == MIG:
        return attrs.evolve(device, slices={"1g.6gb": device.slices["1g.6gb"]})
    if device.address == GPU:
        return attrs.evolve(device, vendor_id="144d")
    return (
        attrs.evolve(device, tags={**device.tags, "physical_network": "other"}) if device.parent else device
    )


_PINNED = {"hw:cpu_policy": "dedicated"}
FLAVORS = {
    name: Flavor(vcpus, memory_mb, name, extra_specs=specs)
    for name, vcpus, memory_mb, specs in [
        ("floating", 3, 512, {}),
        ("pinned", 2, 512, _PINNED),
        ("large", 4, 1024, {**_PINNED, "hw:cpu_sockets": "2"}),
        ("wide", 4, 512, {**_PINNED, "hw:numa_nodes": "2"}),
        ("emulator", 1, 512, {**_PINNED, "hw:emulator_threads_policy": "isolate"}),
        ("mixed", 2, 768, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"}),
        ("huge", 1, 768, {"hw:mem_page_size": "2MB"}),
        ("gpu", 1, 256, {**_PINNED, "pci_passthrough:alias": "gpu:1"}),
        ("quarter", 1, 64, {"accel:slices": "1g.6gb"}),
        ("half", 1, 320, {**_PINNED, "accel:slices.0": "2g.12gb"}),
        ("vgpu", 1, 352, {"resources1:VGPU": "1"}),
        ("seat", 1, 384, {f"resources:{SEAT}": "1"}),
        ("gzip", 1, 128, {"accel:functions": "gzip"}),
        ("aes", 1, 192, {"accel:functions": "aes"}),
    ]
}
PORTS = (
    Port("near", "direct", "physnet0", numa_affinity_policy="required"),
    Port(
        "anywhere",
        "direct",
        "physnet0",
        numa_affinity_policy="preferred",
        resource_request={"resources": {EGRESS: 600}},
    ),
)
PER_RACK = 2
RACKED = ServerGroup(
    "racked", scopes=[GroupScope("leaf", "affinity"), GroupScope("rack", "anti-affinity", PER_RACK)]
)
GROUPS = (ServerGroup("together", "affinity"), ServerGroup("apart", "anti-affinity"), RACKED)
