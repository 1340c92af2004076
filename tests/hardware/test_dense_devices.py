"""Brute force on hosts where nearly every request turns on switches, links, ports or functions."""

import random
from collections import Counter

import attrs
from hypothesis import settings

from numasched.testing import make_fpga, make_gpus, make_host, make_nic
from tests.hardware.support import gpus, pinned
from tests.hardware.test_against_brute_force import check


def dense_host(dice, cells):
    cards = []
    for _ in range(dice.randint(4, 9)):
        switch = dice.randrange(4)
        place = {
            "cell": dice.choice([switch % cells] * 10 + [None, 0]),
            "pcie_switch": dice.choice([f"s{switch}"] * 12 + [None]),
            "iommu_group": dice.choice([None] * 16 + [1, 2]),
        }
        gpu = make_gpus(dice.randint(1, 2), **place)
        nic = make_nic(dice.choice(["p0", "p0", "p1"]), vfs=dice.randint(1, 2), **place)
        held = dice.sample("AB", dice.randint(0, 1))
        fpga = make_fpga({"A": 2, "B": 1}, regions=dice.randint(1, 2), configured=held, **place)
        cards.append(dice.choice([gpu, gpu, nic, nic, fpga]))
    host = make_host(sockets=cells, cores=2, threads=1, shared_cores=0, devices=cards)
    names = [device.address for device in host.devices if device.resource_class == "PGPU"]
    groups = [tuple(name for name in names if dice.random() < 0.6) for _ in range(dice.randint(0, 3))]
    return attrs.evolve(host, link_groups=tuple(group for group in groups if len(group) > 1))


def dense_request(dice, host):
    cells = dice.randint(1, len(host.cells))
    specs = gpus(
        dice.randint(1, 3),
        pcie=dice.choice(["preferred", "paired", "paired", "paired", "required"]),
        links=dice.choice(["preferred", "preferred", "required"]),
        distinct_pfs=dice.choice(["false", "false", "true"]),
    )
    specs["hw:pci_numa_affinity_policy"] = dice.choice(["legacy", "preferred"])
    for suffix in ["", *[f".{cell}" for cell in range(cells)]]:
        if dice.random() < 0.1:
            specs[f"accel:device_profile{suffix}"] = "one-gpu"
        if dice.random() < 0.2 and any(device.functions for device in host.devices):
            specs[f"accel:functions{suffix}"] = dice.choice(["A", "A", "B", "A,B"])
    vfs = [device for device in host.devices if device.parent]
    ports = [
        {
            "vnic_type": dice.choice(["direct"] * 8 + ["direct-physical"]),
            "physnet": vf.tags["physical_network"],
        }
        for vf in dice.sample(vfs, min(len(vfs), dice.randint(1, 3)))
    ]
    return pinned(cells, specs, memory_mb=512 * cells, cells=cells, ports=ports)


def test_the_fit_is_exact_and_the_cases_reach_every_outcome():
    outcomes = Counter()
    for seed in range(4 * settings().max_examples):
        dice = random.Random(seed)
        host = dense_host(dice, dice.randint(1, 4))
        request = dense_request(dice, host)
        found = check(host, request)
        paired = request.flavor.extra_specs["locality:pcie"] == "paired" and len(request.ports) > 1
        outcomes[found.code if not found else "several pairs" if paired else "fits"] += 1
    assert set(outcomes) == {
        *("fits", "several pairs", "not-paired", "no-common-switch", "not-linked", "shared-pf"),
        *(
            "no-free-device",
            "device-conflict",
            "device-not-local",
            "function-unavailable",
            "function-not-local",
        ),
    }
