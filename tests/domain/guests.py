"""Two hosts and one guest, which the tests boot, change and move."""

from numasched import Scheduler
from numasched.formats import domain_xml
from numasched.testing import (
    assert_valid_allocation,
    assert_valid_move,
    make_fleet,
    make_host,
    make_nic,
    make_request,
)
from tests.domain.checks import guest_view

GPU = {"vendor_id": "10de", "product_id": "20b0"}
CONF = {"pci": {"alias": [{"name": "gpu", "device_type": "type-PCI", "numa_policy": "preferred", **GPU}]}}
WITH_GPU = {"pci_passthrough:alias": "gpu:1"}


def gpus(*cells):
    return [
        {"address": f"0000:c{number}:00.0", "cell": cell, "tags": {"live_migratable": "true"}, **GPU}
        for number, cell in enumerate(cells)
    ]


def cards(nic=0, gpu=0):
    return [make_nic(cell=nic), *gpus(gpu)]


def port(name, vnic_type="direct"):
    return {"id": name, "vnic_type": vnic_type, "physnet": "physnet0", "numa_affinity_policy": "preferred"}


def neighbours(*cpus, cell=0):
    return [
        {
            "instance": f"neighbour-{cpu}",
            "resources": {"PCPU": 1, "MEMORY_MB": 64},
            "cells": [{"host_cell": cell, "pins": {0: cpu}, "memory_mb": 64}],
        }
        for cpu in cpus
    ]


class Cloud:
    """The keywords describe the hosts ``a``, ``b`` and any others. The guest ``vm`` boots on ``a``."""

    def __init__(self, **hosts):
        self.hosts = [make_host(name, **keys) for name, keys in ({"a": {}, "b": {}} | hosts).items()]
        self.scheduler = Scheduler(make_fleet(self.hosts), CONF)

    def boot(self, vcpus=4, specs=None, pinned=True, **keys):
        request = make_request(
            vcpus, 256, specs, pinned=pinned, conf=CONF, instance="vm", force_hosts=["a"], **keys
        )
        self.scheduler.schedule(request)
        return self

    def move(self, host="b", operation="live-migrate", **keys):
        source, running = next(
            (h, held) for h in self.scheduler.fleet.hosts for held in h.allocations if held.instance == "vm"
        )
        self.scheduler.schedule({"instance": "vm", "operation": operation, "force_hosts": [host], **keys})
        held, there = self.on(host)
        assert_valid_move(source, running, there, held, operation)
        if held.request.flavor:
            assert_valid_allocation(there, held.request, held, CONF)
        return self

    def on(self, name):
        host = self.scheduler.fleet.host(name)
        (held,) = [held for held in host.allocations if held.instance == "vm"]
        return held, host

    def view(self, name, **options):
        return guest_view(*self.on(name), **options)

    def xml(self, name, **options):
        return domain_xml(*self.on(name), **options)
