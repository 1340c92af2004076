"""Domains of allocations that are written out here. The host's cell 0 has CPUs 0-3,8-11, with 0,8 shared."""

import attrs
import pytest

from numasched.errors import InvalidFleet, InvalidRequest
from numasched.formats import domain_xml
from numasched.formats._internal import read_allocation
from numasched.model import AllocatedDevice, CpuSet, Operation, Port, Request
from numasched.testing import make_host, make_request
from tests.domain.checks import (
    assert_consistent,
    cpus,
    defined,
    emulator,
    guest_cells_of_devices,
    topology,
    vcpu_pins,
)

NAMESPACE = "urn:numasched:domain:1"
A, B, C, FPGA, VDPA = (f"0000:8{n}:1f.7" for n in range(5))
DEVICES = [
    {"address": A, "cell": 0},
    {"address": B, "cell": 1, "type": "type-VF", "tags": {"managed": "false"}},
    {"address": C},
    {"address": FPGA, "cell": 0, "functions": {"<f>": 2}},
    {"address": VDPA, "cell": 0, "type": "vdpa"},
]
HOST = make_host(cores=4, hugepages={2048: 1024, 1048576: 4}, devices=DEVICES)
LEGACY = make_host(cores=4, legacy=True)
MACHINES = ["q35", "pc-q35-8.2", "i440fx", "pc-i440fx-7.2", "virt"]


def cell(pins, guest_cell=0, host_cell=0, **keys):
    return {
        "guest_cell": guest_cell,
        "host_cell": host_cell,
        "vcpus": list(pins),
        "pins": pins,
        "memory_mb": 1024,
    } | keys


def allocation(*cells, **keys):
    return read_allocation({"instance": "vm-1", "cells": list(cells)} | keys)


def domain(held, host=HOST, **options):
    root = defined(domain_xml(held, host, **options))
    assert_consistent(root)
    return root


def crossed(**keys):
    """Guest cell 0 on host cell 1, and 1 on 0."""
    first, second = cell({0: 5, 1: 13}, 0, 1, page_size_kb=1048576), cell({2: 1, 3: 9}, 1, 0, page_size_kb=4)
    return allocation(second, first, **keys)


def test_guest_cells_and_host_cells_are_not_confused():
    root = domain(crossed())
    assert vcpu_pins(root) == {0: {5}, 1: {13}, 2: {1}, 3: {9}}
    assert emulator(root) == {1, 5, 9, 13}
    assert [(n.get("cellid"), n.get("nodeset")) for n in root.findall("numatune/memnode")] == [
        ("0", "1"),
        ("1", "0"),
    ]
    assert root.find("numatune/memory").attrib == {"mode": "strict", "nodeset": "0-1"}
    pages = [page.attrib for page in root.findall("memoryBacking/hugepages/page")]
    assert pages == [{"size": "1048576", "unit": "KiB", "nodeset": "0"}]
    cells = [(c.get("cpus"), c.get("memAccess")) for c in root.findall("cpu/numa/cell")]
    assert cells == [("0-1", "shared"), ("2-3", None)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([cell({0: 1, 1: 9, 2: 2, 3: 10})], (1, 2, 2)),
        ([cell({0: 1, 1: 2, 2: 9, 3: 10})], (1, 4, 1)),
        ([cell({0: 1, 1: 9, 2: 2})], (1, 3, 1)),
        ([cell({0: 1, 1: 9}), cell({2: 5, 3: 13}, 1, 1)], (2, 1, 2)),
        ([cell({0: 1, 1: 2}), cell({2: 5, 3: 6, 4: 7, 5: 13}, 1, 1)], (3, 2, 1)),
        ([cell({0: 1, 2: 9}), cell({1: 5, 3: 13}, 1, 1)], (4, 1, 1)),
    ],
    ids=["siblings", "siblings apart", "odd", "two cells", "unlike cells", "interleaved"],
)
def test_the_topology_shows_only_what_is_true(cells, expected):
    assert topology(domain(allocation(*cells))) == expected


@pytest.mark.parametrize(
    ("host", "floating"),
    [(HOST, "4,12"), (LEGACY, "4-7,12-15"), (make_host(cores=4, vcpu_pin_set="2-5"), "4-5")],
)
def test_floating_vcpus_stay_on_the_shared_cpus_of_their_cell(host, floating):
    root = domain(allocation(cell({1: 5}, 0, 1, vcpus=[0, 1])), host)
    assert vcpu_pins(root) == {0: CpuSet.parse(floating), 1: {5}}


@pytest.mark.parametrize(("host", "cpuset"), [(HOST, "0,4,8,12"), (LEGACY, None)])
def test_a_guest_without_cells_floats_on_the_hosts_shared_cpus(host, cpuset):
    root = domain(allocation(resources={"VCPU": 3, "MEMORY_MB": 512}), host)
    assert (root.findtext("vcpu"), root.find("vcpu").get("cpuset"), root.findtext("memory")) == (
        "3",
        cpuset,
        "512",
    )
    assert root.find("numatune") is root.find("cpu/numa") is None


def test_the_flavor_gives_the_size_where_resources_are_overridden():
    held = allocation(resources={"CUSTOM_SLOT": 1})
    assert domain(held, request=make_request(3, 512, {"resources:MEMORY_MB": 0})).findtext("memory") == "512"


@pytest.mark.parametrize("with_request", [True, False])
@pytest.mark.parametrize(
    ("host", "specs", "held", "expected"),
    [
        (HOST, {"hw:emulator_threads_policy": "isolate"}, cell({0: 1}, reserved_cpus=[9]), {9}),
        (LEGACY, {"hw:cpu_thread_policy": "isolate"}, cell({0: 1, 1: 2}, reserved_cpus=[9, 10]), {1, 2}),
        (
            LEGACY,
            {"hw:emulator_threads_policy": "isolate"},
            cell({0: 1, 1: 9, 2: 2}, reserved_cpus=[10]),
            {10},
        ),
        (
            LEGACY,
            {"hw:cpu_thread_policy": "isolate", "hw:emulator_threads_policy": "isolate"},
            cell({0: 8}, reserved_cpus=[0, 3, 11]),
            {3},
        ),
    ],
    ids=["isolated emulator", "idle siblings", "emulator beside a pin", "both"],
)
def test_the_emulators_cpu_is_told_from_idle_siblings(host, specs, held, expected, with_request):
    request = make_request(len(held["pins"]), 1024, specs, pinned=True) if with_request else None
    assert emulator(domain(allocation(held), host, request=request)) == expected


@pytest.mark.parametrize(("host", "expected"), [(HOST, {0, 4, 8, 12}), (LEGACY, {1})])
def test_a_shared_emulator_runs_on_the_shared_cpus_if_there_are_any(host, expected):
    request = make_request(1, 1024, {"hw:emulator_threads_policy": "share"}, pinned=True)
    assert emulator(domain(allocation(cell({0: 1})), host, request=request)) == expected


def test_realtime_vcpus_get_their_scheduler_and_locked_memory():
    specs = {
        "hw:cpu_realtime": "yes",
        "hw:cpu_realtime_mask": "^0",
        "pci_passthrough:alias": "unknown-here:1",
    }
    root = domain(attrs.evolve(crossed(), request=make_request(4, 2048, specs, pinned=True, cells=2)))
    assert (
        cpus(root.find("cputune/vcpusched"), "vcpus"),
        root.find("cputune/vcpusched").get("scheduler"),
    ) == ({1, 2, 3}, "fifo")
    assert [part.tag for part in root.find("memoryBacking")] == ["hugepages", "nosharepages", "locked"]


@pytest.mark.parametrize("machine", MACHINES)
def test_a_device_is_behind_an_expander_of_its_guest_cell(machine):
    root = domain(crossed(devices=[{"address": address} for address in (A, B, C)]), machine=machine)
    assert guest_cells_of_devices(root) == {A: 1, B: 0, C: None}
    assert [hostdev.get("managed") for hostdev in root.findall("devices/hostdev")] == ["no", "yes", "yes"]


def test_the_guest_cell_of_an_entry_wins():
    assert guest_cells_of_devices(domain(crossed(devices=[{"address": A, "guest_cell": 0}]))) == {A: 0}


def test_a_device_on_another_host_cell_has_no_guest_cell():
    assert guest_cells_of_devices(domain(allocation(cell({0: 1}), devices=[{"address": B}]))) == {B: None}


def crowded(count):
    devices = [{"address": f"0000:{n:02x}:00.0", "cell": n % 2} for n in range(count)]
    return crossed(devices=[{"address": d["address"]} for d in devices]), make_host(cores=4, devices=devices)


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
def test_more_devices_than_an_expander_has_slots(machine):
    found = guest_cells_of_devices(domain(*crowded(70), machine=machine))
    assert found == {f"0000:{n:02x}:00.0": 1 - n % 2 for n in range(70)}


def test_more_devices_than_there_are_buses_are_refused():
    with pytest.raises(InvalidFleet, match="more devices than the 256 buses"):
        domain_xml(*crowded(240))


def test_what_is_not_passed_through_is_listed_in_the_metadata():
    share = {"address": FPGA, "function": "<f>"}
    held = crossed(devices=[share, share, {"address": VDPA}, {"address": B, "requester": "port-0"}])
    root = domain(held, request=make_request(4, 2048, ports=[{"vnic_type": "macvtap", "physnet": "a"}]))
    assert guest_cells_of_devices(root) == {}
    listed = root.findall("metadata/n:devices/n:device", {"n": NAMESPACE})
    assert [(d.get("kind"), d.get("address"), d.get("function"), d.get("guest_cell")) for d in listed] == [
        ("function", FPGA, "<f>", "1"),
        ("function", FPGA, "<f>", "1"),
        ("vdpa", VDPA, None, "1"),
        ("macvtap", B, None, "0"),
    ]


def test_an_alias_with_the_name_of_a_forwarded_port_is_still_passed_through():
    held = crossed(devices=[{"address": A, "requester": "net"}, {"address": B, "requester": "net"}])
    root = domain(held, request=make_request(4, 2048, ports=[{"id": "net", "vnic_type": "macvtap"}]))
    assert list(guest_cells_of_devices(root)) == [A]
    assert [d.get("address") for d in root.findall("metadata/n:devices/n:device", {"n": NAMESPACE})] == [B]


@pytest.mark.parametrize(
    ("instance", "name"),
    [("a<b>&'\"é", "a<b>&'\"é"), ("</name>\n\1%", "<%2Fname>%0A%01%25")],
    ids=["markup", "what libvirt refuses"],
)
def test_an_instances_name_stays_text(instance, name):
    root = domain(attrs.evolve(crossed(), instance=instance))
    assert (root.findtext("name"), root.find("uuid")) == (name, None)


@pytest.mark.parametrize("instance", ["a\0", "\ud800"], ids=["NUL", "half a character"])
def test_a_name_that_no_document_may_have_is_refused(instance):
    with pytest.raises(InvalidFleet, match="instance"):
        domain(attrs.evolve(crossed(), instance=instance))


def test_an_instance_that_is_a_uuid_is_the_domains():
    uuid = "0b0e6f0c-5d3f-4c57-9d1e-3f1a2b4c5d6e"
    assert domain(crossed(instance=uuid)).findtext("uuid") == uuid


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (allocation(cell({0: 1}, 0, 7)), "has no cell 7"),
        (allocation(cell({0: 5})), "cell 0 of host host has no CPUs 5"),
        (allocation(cell({1: 1})), "vCPUs must be numbered from 0"),
        (allocation(cell({0: 1}, 1)), "guest cells must be numbered from 0"),
        (allocation(cell({0: 1, 1: 1})), "CPU 1 is pinned twice"),
        (allocation(cell({0: 1}), devices=[{"address": "0000:01:00.0"}]), "has no device 0000:01:00.0"),
        (
            attrs.evolve(crossed(), devices=(AllocatedDevice(A, guest_cell=2),)),
            "guest cell 2, which it lacks",
        ),
        (allocation(), "no request that gives its size"),
    ],
)
def test_an_allocation_that_cannot_run_on_the_host_is_refused(held, message):
    with pytest.raises(InvalidFleet, match=f"allocation = 'vm-1': .*{message}"):
        domain_xml(held, HOST)


def test_the_machine_must_be_known_and_of_the_hosts_architecture():
    with pytest.raises(InvalidRequest, match="machine = 'isapc': must be q35"):
        domain_xml(crossed(), HOST, machine="isapc")
    with pytest.raises(InvalidRequest, match="is for x86_64, but host host is aarch64"):
        domain_xml(crossed(), make_host(cores=4, cpu_info={"arch": "aarch64"}), machine="q35")


@pytest.mark.parametrize(
    ("arch", "machine", "hint"),
    [
        ("aarch64", "q35", "--machine virt"),
        ("x86_64", "virt", "--machine q35"),
        ("s390x", "q35", "only x86_64"),
    ],
)
def test_a_machine_of_another_architecture_is_told_the_right_one(arch, machine, hint):
    with pytest.raises(InvalidRequest, match=hint):
        domain_xml(crossed(), make_host(cores=4, cpu_info={"arch": arch}), machine=machine)


REALTIME = {"hw:cpu_policy": "dedicated", "hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": "^0"}
SHARE = {"hw:emulator_threads_policy": "share"}
OVERLAPPING = make_host(cores=4, vcpu_pin_set="0-15", cpu_shared_set="0-2")


@pytest.mark.parametrize(
    ("host", "specs", "held", "expected"),
    [
        (HOST, {}, cell({0: 1, 1: 2, 2: 3}), {1}),
        (HOST, {"hw:cpu_realtime_mask": "1"}, cell({0: 1, 1: 2, 2: 3}), {1, 3}),
        (HOST, {"hw:cpu_policy": "mixed"}, cell({1: 2, 2: 3}, vcpus=[0, 1, 2]), {0, 8}),
        (LEGACY, SHARE, cell({0: 1, 1: 2, 2: 3}), {1}),
        (HOST, SHARE | {"hw:cpu_realtime_mask": "0-2"}, cell({0: 1, 1: 2, 2: 3}), {0, 4, 8, 12}),
        (OVERLAPPING, SHARE, cell({0: 1, 1: 2, 2: 3}), {0, 1}),
        (OVERLAPPING, SHARE, cell({0: 3, 1: 0, 2: 1}), {2}),
    ],
    ids=[
        "dedicated",
        "one realtime vCPU",
        "mixed",
        "no shared set",
        "all realtime",
        "overlap",
        "one is left",
    ],
)
def test_the_emulator_keeps_off_the_realtime_cpus(host, specs, held, expected):
    request = make_request(3, 1024, REALTIME | specs)
    assert emulator(domain(allocation(held), host, request=request)) == expected


def test_a_guest_that_leaves_the_emulator_only_realtime_cpus_is_refused():
    request = make_request(2, 1024, REALTIME | SHARE | {"hw:cpu_realtime_mask": "0-1"})
    with pytest.raises(InvalidFleet, match="every vCPU is realtime"):
        domain_xml(allocation(cell({0: 1, 1: 2})), LEGACY, request=request)


@pytest.mark.parametrize(
    ("specs", "properties", "expected"),
    [
        ({"hw:locked_memory": "true"}, {}, ["locked"]),
        ({}, {"hw_locked_memory": "yes"}, ["locked"]),
        ({"hw:locked_memory": "false"}, {}, []),
    ],
)
def test_memory_is_locked_if_the_flavor_or_the_image_asks(specs, properties, expected):
    request = make_request(1, 1024, specs | {"hw:mem_page_size": "small"}, image={"properties": properties})
    root = domain(allocation(cell({0: 1}, page_size_kb=4)), request=request)
    assert [part.tag for part in root.findall("memoryBacking/*")] == expected


@pytest.mark.parametrize("cells", [[], [cell({0: 1, 1: 9})]], ids=["no cells", "pinned"])
def test_a_stored_request_without_a_flavor_still_gives_its_ports(cells):
    held = allocation(
        *cells, resources={"VCPU": 2, "MEMORY_MB": 1024}, devices=[{"address": B, "requester": "p"}]
    )
    root = domain(attrs.evolve(held, request=Request(ports=(Port("p", "macvtap", "a"),))))
    assert (root.findtext("vcpu"), root.findtext("memory"), guest_cells_of_devices(root)) == ("2", "1024", {})
    assert root.find("metadata/n:devices/n:device", {"n": NAMESPACE}).get("kind") == "macvtap"


@pytest.mark.parametrize(("pcpus", "expected"), [(1, {1}), (2, {9})], ids=["idle sibling", "emulator"])
def test_on_a_reshaped_host_the_count_of_pcpus_tells_what_a_reserved_sibling_is_for(pcpus, expected):
    assert (
        emulator(domain(allocation(cell({0: 1}, reserved_cpus=[9]), resources={"PCPU": pcpus}))) == expected
    )


@pytest.mark.parametrize("part", ["flavor", "image"])
def test_after_the_data_migration_the_request_of_a_move_may_have_the_old_flavor_or_image(part):
    specs = {"hw:emulator_threads_policy": "isolate"}
    old = make_request(1, 1024, specs, image_properties={"hw_cpu_policy": "dedicated"})
    stored = make_request(1, 1024, {**specs, "resources:PCPU": "2"})
    held = attrs.evolve(allocation(cell({0: 1}, reserved_cpus=[2])), request=stored)
    assert emulator(domain(held, request=Request(**{part: getattr(old, part)}))) == {2}


def test_the_request_of_a_move_leaves_the_stored_flavor_in_force():
    held = attrs.evolve(allocation(cell({0: 1, 1: 2})), request=make_request(2, 1024, REALTIME))
    assert emulator(domain(held, request=Request(instance="vm-1"))) == {1}


def test_the_request_of_a_resize_leaves_the_stored_image_in_force():
    stored = make_request(2, 1024, REALTIME, image={"properties": {"hw_cpu_realtime_mask": "0"}})
    held = attrs.evolve(allocation(cell({0: 1, 1: 2})), request=stored)
    resize = Request(stored.flavor, instance="vm-1", operation=Operation.RESIZE)
    assert emulator(domain(held, request=resize)) == {2}


@pytest.mark.parametrize("ports", [(), (Port("q"),)], ids=["no ports", "another port"])
def test_the_request_of_a_resize_leaves_the_stored_ports_attached(ports):
    stored = make_request(2, 1024, ports=[Port("p", "macvtap", "a")])
    held = allocation(cell({0: 1, 1: 2}), devices=[{"address": B, "requester": "p"}])
    resize = Request(stored.flavor, ports=ports, instance="vm-1", operation=Operation.RESIZE)
    root = domain(attrs.evolve(held, request=stored), request=resize)
    assert guest_cells_of_devices(root) == {}
    assert root.find("metadata/n:devices/n:device", {"n": NAMESPACE}).get("kind") == "macvtap"
