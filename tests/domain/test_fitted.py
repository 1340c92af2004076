"""Domains of the allocations that the fit makes."""

import attrs
import pytest

from numasched import Scheduler
from numasched.formats import domain_xml
from numasched.hardware import fit
from numasched.model import CpuSet
from numasched.testing import make_fleet, make_host, make_mig_gpus, make_nic, make_request
from tests.domain.checks import assert_consistent, defined, emulator, guest_cells_of_devices, vcpu_pins

PARTS = {"hugepages": {2048: 4096}, "devices": [make_nic(cell=1)]}
NEW, LEGACY = make_host(**PARTS), make_host(legacy=True, **PARTS)
PINNED = {"hw:cpu_policy": "dedicated"}
EMULATOR = PINNED | {"hw:emulator_threads_policy": "isolate"}
UNLIKE = {"hw:numa_nodes": 2, "hw:numa_cpus.0": "0", "hw:numa_cpus.1": "1-3"}
CASES = {
    "pinned": (NEW, PINNED | {"hw:mem_page_size": "large"}),
    "two cells": (NEW, PINNED | {"hw:numa_nodes": 2, "hw:cpu_thread_policy": "require"}),
    "unlike cells": (NEW, EMULATOR | UNLIKE | {"hw:numa_mem.0": 512, "hw:numa_mem.1": 1536}),
    "floating": (NEW, {"hw:numa_nodes": 2}),
    "mixed": (NEW, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "2-3"}),
    "no cells": (NEW, {}),
    "legacy emulator": (LEGACY, EMULATOR),
    "idle siblings": (LEGACY, PINNED | {"hw:cpu_thread_policy": "isolate"}),
    "emulator and idle siblings": (
        LEGACY,
        EMULATOR | {"hw:cpu_thread_policy": "isolate", "hw:numa_nodes": 2},
    ),
}


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
@pytest.mark.parametrize(("host", "specs"), CASES.values(), ids=CASES)
def test_the_domain_is_valid_and_holds_exactly_the_allocation(host, specs, machine):
    request = make_request(4, 2048, specs, sriov="physnet0")
    allocation = fit(host, request)
    xml = domain_xml(allocation, host, request=request, machine=machine)
    assert xml == domain_xml(attrs.evolve(allocation, request=None), host, machine=machine)
    root = defined(xml)
    assert_consistent(root)
    assert (root.findtext("vcpu"), root.findtext("memory")) == ("4", "2048")

    placed, pins = vcpu_pins(root), {v: cpu for cell in allocation.cells for v, cpu in cell.pins.items()}
    assert {vcpu: placed[vcpu] for vcpu in pins} == {vcpu: {cpu} for vcpu, cpu in pins.items()}
    assert len({placed[vcpu] for vcpu in pins}) == len(pins)
    assert all(cpus <= host.cpu_shared_set for vcpu, cpus in placed.items() if vcpu not in pins)
    if "hw:emulator_threads_policy" in specs:
        assert len(emulator(root)) == 1
        assert emulator(root) <= allocation.cells[0].reserved_cpus - CpuSet(pins.values())
    near = next((cell.guest_cell for cell in allocation.cells if cell.host_cell == 1), None)
    assert guest_cells_of_devices(root) == {allocation.devices[0].address: near}


@pytest.mark.parametrize(("vnic_type", "passed_through"), [("direct", 1), ("macvtap", 0)])
def test_an_imported_guest_that_gained_a_port_has_a_domain(vnic_type, passed_through):
    cell = {"guest_cell": 0, "host_cell": 1, "vcpus": [0], "memory_mb": 1024}
    old = {"instance": "vm", "resources": {"VCPU": 1, "MEMORY_MB": 1024}, "cells": [cell]}
    scheduler = Scheduler(make_fleet(make_host("a", allocations=[old], **PARTS)))
    scheduler.attach_port("vm", {"id": "uplink", "vnic_type": vnic_type, "physnet": "physnet0"})
    [host] = scheduler.fleet.hosts
    [held] = host.allocations
    assert held.request.flavor is None
    root = defined(domain_xml(held, host))
    assert (root.findtext("vcpu"), len(guest_cells_of_devices(root))) == ("1", passed_through)
    assert len(root.findall("metadata/*/*")) == 1 - passed_through


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
def test_each_slice_is_a_mediated_device_that_keeps_its_address_in_a_live_migration(machine):
    hosts = [make_host(name, devices=[make_mig_gpus(cell=cell)]) for name, cell in [("a", 0), ("b", 1)]]
    scheduler = Scheduler(make_fleet(hosts))
    scheduler.schedule(make_request(extra_specs={"accel:slices": "3g.40gb"}, force_hosts=["b"]))
    specs = {"accel:slices": "1g.10gb,2g.20gb,1g.10gb"}
    boot = make_request(pinned=True, extra_specs=specs, instance="vm", force_hosts=["a"])
    seen = []
    for request in (boot, {"instance": "vm", "operation": "live-migrate"}):
        (selection,) = scheduler.schedule(request)
        domain = defined(
            domain_xml(selection.allocation, scheduler.fleet.host(selection.host), machine=machine)
        )
        listed = {entry.get("uuid"): entry.attrib for entry in domain.find("metadata/*")}
        held = [(entry.slice, str(entry.start)) for entry in selection.allocation.devices]
        assert [(entry["slice"], entry["start"]) for entry in listed.values()] == held
        seen.append(
            [
                (listed[mdev.find("source/address").get("uuid")]["slice"], mdev.find("address").attrib)
                for mdev in domain.findall("devices/hostdev[@type='mdev']")
            ]
        )
    assert len(seen[0]) == 3 and seen[0] == seen[1]
