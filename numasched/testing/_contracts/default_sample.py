"""The varied hosts and requests that a check uses by default. They are the same on every run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from random import Random
from string import ascii_lowercase
from typing import Any

from numasched.testing._cards import GPU, VF, Document
from numasched.testing._contracts.introspection import Constants

HOST_NAMES = ascii_lowercase[:24]
REQUESTS = 20

_TRAIT = re.compile(r"(CUSTOM|HW|COMPUTE)_[A-Z0-9_]+")
_NIC = {"address": "0000:10:00.1", **VF, "cell": 0, "tags": {"physical_network": "physnet0"}}
_MACHINES: Sequence[Document] = (
    {},
    {"sockets": 1, "cores": 2, "memory_mb": 8192},
    {"threads": 1, "cores": 4},
    {"hugepages": {2048: 2048}},
    {"cells_per_socket": 2, "cores": 4, "memory_mb": 524288},
    {"legacy": True, "cores": 2},
    {"vcpus": 8, "memory_mb": 16384},
)
_GUESTS: Sequence[Document] = (
    {},
    {"vcpus": 4, "pinned": True},
    {"vcpus": 16, "memory_mb": 32768},
    {"vcpus": 4, "memory_mb": 4096, "cells": 2},
    {"pinned": True, "page_size": "2MB"},
    {"pinned": True, "sriov": "physnet0"},
    {"vcpus": 1, "memory_mb": 512, "root_gb": 200},
)
_POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")


def default_hosts(constants: Constants) -> list[Document]:
    """Return arguments for `make_host`. The first host has only the builder's defaults."""
    random = Random(0)
    return [{"name": "a"}, *(_host(random, name, constants) for name in HOST_NAMES[1:])]


def _host(random: Random, name: str, constants: Constants) -> Document:
    machine = random.choice(_MACHINES)
    cards = [[{"address": "0000:11:00.0", **GPU}]] + ([] if "vcpus" in machine else [[_NIC]])
    zones = [[{"name": zone, "metadata": {"availability_zone": zone}}] for zone in ("az0", "az1")]
    guests = [
        {"instance": f"{name}{number}", "resources": {"MEMORY_MB": 1024}, **_some(random, _labels(constants))}
        for number in range(random.choice((0, 0, 1, 2, 4)))
    ]
    choices: Mapping[str, Sequence[Any]] = {
        "up": (True, False),
        "enabled": (True, False),
        "disk_gb": (100, 2000),
        "devices": cards,
        "traits": [[trait] for trait in _traits(constants)],
        "host_ip": ("10.0.0.1", "10.0.1.1", "fd00::1"),
        "hypervisor_type": ("QEMU", "ironic"),
        "hypervisor_version": (6002000, 8002000),
        "supported_instances": ([["x86_64", "kvm", "hvm"]], [["aarch64", "qemu", "hvm"]]),
        "stats": ({"io_workload": 1}, {"io_workload": 9, "failed_builds": 2}),
        "cpu_allocation_ratio": (1.0, 16.0),
        "aggregates": [*zones, [{"name": "a"}]],
    }
    return {"name": name, **machine, **_some(random, choices), **({"allocations": guests} if guests else {})}


def default_requests(constants: Constants) -> list[Document]:
    """Return arguments for `make_request`. The first request has only the builder's defaults."""
    random = Random(0)
    images = [{"id": word, "disk_format": "qcow2"} for word in _words(constants)]
    choices: Mapping[str, Sequence[Any]] = {
        "name": _words(constants),
        "project_id": _words(constants),
        "image": images,
        "image_properties": ({"hw_architecture": "x86_64"}, {"os_distro": "rhel", "hw_disk_bus": "scsi"}),
        "extra_specs": [{f"trait:{trait}": "required"} for trait in _traits(constants)],
        "availability_zone": ("az0", "nova"),
    }
    requests = [{**_GUESTS[number % len(_GUESTS)], **_some(random, choices)} for number in range(REQUESTS)]
    requests[0] = {}
    # One group has members and the other none, under each policy.
    for number, (policy, name) in enumerate((policy, name) for policy in _POLICIES for name in ("g", "new")):
        requests[2 * number + 1]["server_group"] = {"name": name, "policy": policy}
    instances = [f"{name}0" for name in HOST_NAMES[:6]]
    requests[2] |= {"scheduler_hints": {"same_host": instances}, "ignore_hosts": ["b"]}
    requests[4] |= {"scheduler_hints": {"different_host": instances}, "num_instances": 2}
    requests[6] |= {"operation": "resize", "instance": "moving"}
    requests[8] |= {"operation": "live-migrate", "instance": "moving", "force_hosts": ["b"]}
    return requests


def _labels(constants: Constants) -> Mapping[str, Sequence[str]]:
    return {"project_id": _words(constants), "flavor": _words(constants), "server_group": ("g",)}


def _words(constants: Constants) -> list[str]:
    return ["a", "b", *constants.words]


def _traits(constants: Constants) -> list[str]:
    return ["CUSTOM_A", *filter(_TRAIT.fullmatch, constants.words)]


def _some(random: Random, choices: Mapping[str, Sequence[Any]]) -> Document:
    return {key: random.choice(values) for key, values in choices.items() if random.random() < 0.5}
