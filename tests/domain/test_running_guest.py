"""What a running guest sees stays the same through live migrations and changes of its ports."""

from xml.etree.ElementTree import fromstring

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numasched import InvalidFleet, InvalidRequest, NoValidHost, dump, load_fleet
from numasched.model import GuestDevice, GuestLayout
from numasched.operations import audit
from numasched.testing import assert_valid_allocation, assert_valid_move, make_fleet, make_fpga, make_nic
from tests.domain.checks import topology
from tests.domain.guests import CONF, WITH_GPU, Cloud, cards, gpus, neighbours, port

ONE_CELL = {"sockets": 1, "cores": 4, "shared_cores": 0}  # CPU n is the sibling of n + 4


def topology_on(cloud, host):
    return topology(fromstring(cloud.xml(host)))


def host_cores(cloud, name):
    """Number the host cores of the guest's vCPUs, in the order of their first use."""
    held, host = cloud.on(name)
    core_of = {cpu: core for cell in host.cells for core in cell.cores for cpu in core}
    cores = [core_of[cpu] for _, cpu in sorted(pin for cell in held.cells for pin in cell.pins.items())]
    return [list(dict.fromkeys(cores)).index(core) for core in cores]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({}, {"threads": 1}, (1, 2, 2)),
        ({"threads": 1}, {}, (1, 4, 1)),
        ({}, {"threads": 4}, (1, 2, 2)),
        ({}, ONE_CELL | {"allocations": neighbours(0, 1, 2)}, (1, 2, 2)),
    ],
    ids=["losing SMT", "gaining SMT", "wider cores", "half-used cores"],
)
def test_a_live_migration_keeps_the_cpu_topology_and_a_cold_one_follows_the_pins(a, b, expected):
    live, cold = (Cloud(a=a, b=b).boot().move(operation=kind) for kind in ("live-migrate", "migrate"))
    assert topology_on(live, "a") == topology_on(live, "b") == expected
    assert topology_on(cold, "b") != expected


def test_the_topology_lasts_through_later_moves_until_the_guest_restarts():
    cloud = Cloud(b={"threads": 1}, c={"threads": 1}).boot().move()
    cloud.scheduler.confirm("vm")
    assert topology_on(cloud.move("c"), "c") == (1, 2, 2)
    cloud.scheduler.revert("vm")
    assert topology_on(cloud, "b") == (1, 2, 2)
    assert topology_on(cloud.move("b", "rebuild"), "b") == (1, 4, 1)


def test_an_allocation_stores_no_layout_while_that_follows_from_its_pins_and_devices():
    cloud = (
        Cloud(a={"devices": cards()}, b={"devices": cards()}).boot(specs=WITH_GPU, ports=[port("p")]).move()
    )
    assert cloud.on("a")[0].layout is cloud.on("b")[0].layout is None


def test_a_live_migration_takes_a_cell_whose_cores_suit_the_guest():
    # The fit would rather leave cell 1 to guests that need its GPU.
    fragmented = {"cores": 4, "shared_cores": 0, "allocations": neighbours(0, 1, 2), "devices": gpus(1)}
    assert host_cores(Cloud(b=fragmented).boot().move(operation="migrate"), "b") != [0, 0, 1, 1]
    assert host_cores(Cloud(b=fragmented).boot().move(), "b") == [0, 0, 1, 1]


def test_a_live_migration_does_not_split_a_guest_core_over_two_wider_host_cores():
    three_free_in_each = ONE_CELL | {"cores": 2, "threads": 4, "allocations": neighbours(0, 1)}
    assert host_cores(Cloud(b=three_free_in_each).boot().move(), "b") == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("specs", "cores"), [({}, [0, 0, 1, 1]), ({"locality:l3": "required"}, [0, 0, 1, 2])]
)
def test_siblings_come_before_one_l3_cache_unless_that_is_required(specs, cores):
    split = ONE_CELL | {"cores": 6, "l3_groups": 2, "allocations": neighbours(0, 1, 3, 4, 9)}
    assert host_cores(Cloud(b=split).boot(specs=specs).move(), "b") == cores


def test_a_live_migration_puts_a_device_on_the_cell_where_the_guest_sees_it():
    for source, destination in ((0, 1), (1, 0)):
        cloud = Cloud(a={"devices": gpus(source)}, b={"devices": gpus(destination)})
        held, _ = cloud.boot(specs=WITH_GPU, cells=2).move().on("b")
        ((seen, _),) = cloud.view("a").devices["gpu"]
        assert held.cells[seen].host_cell == destination
        assert held.devices[0].guest_cell is None


@pytest.mark.parametrize(("source", "destination"), [(0, None), (None, 0)])
def test_a_device_keeps_its_guest_cell_where_the_host_has_it_on_none_or_another(source, destination):
    cloud = Cloud(a={"devices": gpus(source)}, b={"devices": gpus(destination)}).boot(specs=WITH_GPU).move()
    assert cloud.view("b") == cloud.view("a")
    assert cloud.view("b").devices["gpu"][0][0] == source


@pytest.mark.parametrize("machine", ["q35", "i440fx"])
def test_attaching_and_detaching_move_no_other_device_and_change_no_bus(machine):
    cloud = Cloud(a={"devices": cards()}, b={"devices": cards(1, 1)}).boot(specs=WITH_GPU, ports=[port("p")])
    booted = cloud.view("a", machine=machine)
    cloud.scheduler.attach_port("vm", port("q"))
    assert cloud.view("a", machine=machine) == booted._replace(devices=booted.devices | {"q": [(None,)]})
    cloud.scheduler.detach_port("vm", "p")
    left = {"gpu": booted.devices["gpu"], "q": [(None,)]}
    assert cloud.view("a", machine=machine) == booted._replace(devices=left)
    cloud.scheduler.attach_port("vm", port("r"))
    expected = booted._replace(devices=left | {"r": booted.devices["p"]})
    assert cloud.view("a", machine=machine) == cloud.move().view("b", machine=machine) == expected


def test_a_restart_gives_an_attached_port_its_guest_cell():
    cloud = Cloud(a={"devices": cards()}, b={"devices": cards()}).boot()
    cloud.scheduler.attach_port("vm", port("p"))
    assert cloud.view("a").devices == {"p": [(None,)]}
    assert cloud.move(operation="migrate").view("b").devices == {"p": [(0, ("0x02", "0x00"))]}


def test_devices_whose_addresses_libvirt_picks_keep_their_order():
    cloud = Cloud(a={"devices": cards()}, b={"devices": cards()}).boot(specs=WITH_GPU, pinned=False)
    cloud.scheduler.attach_port("vm", port("p"))
    assert list(cloud.view("a").devices) == list(cloud.move().view("b").devices) == ["gpu", "p"]


def test_what_the_agent_attaches_keeps_its_guest_cell():
    cloud = Cloud(a={"devices": cards(0)}, b={"devices": [make_nic(cell=None)]})
    assert cloud.boot(ports=[port("p", "macvtap")]).move().view("b").devices == {"p": ["0"]}


def test_a_port_change_leaves_a_share_of_a_function_on_its_cell():
    cloud = Cloud(a={"devices": [make_nic(cell=0), make_fpga({"gzip": 2}, cell=0)]})
    cloud.boot(specs={"accel:functions": "gzip"}, ports=[port("p")]).scheduler.detach_port("vm", "p")
    assert cloud.view("a").devices == {"gzip": ["0"]}


def test_an_imported_guest_keeps_the_topology_of_its_pins_and_the_order_of_its_nameless_devices():
    devices = [*gpus(0), {**gpus(0, 0)[1], "product_id": "1234"}]
    imported = {
        "instance": "vm",
        "resources": {"PCPU": 2, "MEMORY_MB": 256},
        "cells": [{"host_cell": 0, "pins": {0: 1, 1: 5}, "memory_mb": 256}],
        "devices": [{"address": device["address"]} for device in reversed(devices)],
    }
    cloud = Cloud(
        a=ONE_CELL | {"devices": devices, "allocations": [imported]}, b={"threads": 1, "devices": devices}
    )
    source, destination = (fromstring(cloud.move().xml(name)) for name in "ab")
    assert topology(source) == topology(destination) == (1, 1, 2)
    for domain in (source, destination):
        assert [found.get("bus") for found in domain.findall("devices/hostdev/source/address")] == [
            "0xc1",
            "0xc0",
        ]


def test_a_guest_that_was_started_without_its_flavors_topology_keeps_the_one_that_it_has():
    held, _ = Cloud().boot(specs={"hw:cpu_sockets": 4}).on("a")
    cloud = Cloud(a={"allocations": [dump(attrs.evolve(held, layout=None))]})
    assert topology_on(cloud.move(), "b") == (1, 2, 2)
    cloud.scheduler.confirm("vm")
    assert topology_on(cloud.move("a", "migrate"), "a") == (4, 1, 1)


def test_a_live_migration_cannot_add_an_iommu():
    cloud = Cloud().boot()
    with pytest.raises(InvalidRequest, match="would change the guest's features"):
        cloud.move(image={"properties": {"hw_viommu_model": "intel"}})


@pytest.mark.parametrize(
    ("keys", "mode", "model"),
    [
        ({}, "host-passthrough", None),
        ({"cpu_mode": "host-model"}, "host-model", None),
        ({"cpu_mode": "none"}, None, None),
        ({"cpu_mode": "custom", "cpu_models": ["Nehalem", "Haswell"]}, "custom", "Nehalem"),
    ],
)
def test_a_guest_keeps_the_cpu_mode_of_the_host_that_started_it(keys, mode, model):
    cloud = Cloud(a=keys, b={"cpu_mode": "custom", "cpu_models": ["Haswell", "Nehalem"]}).boot().move()
    for name in "ab":
        cpu = fromstring(cloud.xml(name)).find("cpu")
        assert (cpu.get("mode"), cpu.findtext("model")) == (mode, model)


_hosts = st.fixed_dictionaries(
    {
        "threads": st.sampled_from([1, 2, 4]),
        "cores": st.just(6),
        "shared_cores": st.just(1),
        "allocations": st.sets(st.integers(1, 5), max_size=3).map(lambda cpus: neighbours(*cpus)),
        "devices": st.lists(st.sampled_from([0, 1, None]), min_size=3, max_size=3).map(
            lambda cells: [make_nic(cell=cells[0]), *gpus(*cells[1:])]
        ),
    }
)
_steps = st.lists(st.sampled_from(["move", "p", "q", "r"]), max_size=6)


@given(_hosts, _hosts, st.sampled_from([1, 2]), st.sampled_from([1, 2]), _steps)
def test_no_sequence_of_moves_and_port_changes_alters_what_the_guest_keeps(a, b, cells, count, steps):
    for neighbour in b["allocations"]:
        neighbour["instance"] += "-b"
    cloud, here, there = Cloud(a=a, b=b), "a", "b"
    before = cloud.boot(4, {"pci_passthrough:alias": f"gpu:{count}"}, cells=cells, ports=[port("p")]).view(
        here
    )
    for step in steps:
        if step == "move":
            try:
                cloud.move(there)
            except NoValidHost:
                continue
            assert not audit(cloud.scheduler.fleet, conf=CONF).findings
            cloud.scheduler.confirm("vm")
            here, there = there, here
        elif step in before.devices:
            cloud.scheduler.detach_port("vm", step)
        else:
            cloud.scheduler.attach_port("vm", port(step))
        after = cloud.view(here)
        assert (after.cpu, after.buses) == (before.cpu, before.buses)
        assert all(after.devices[name] == places for name, places in before.devices.items() if name != step)
        assert load_fleet(dump(cloud.scheduler.fleet)) == cloud.scheduler.fleet
        before = after


def test_the_audit_and_the_kit_find_a_live_migration_whose_ends_differ():
    cloud = Cloud(b={"threads": 1}).boot().move()
    held, host = cloud.on("b")
    forgetful = attrs.evolve(host, allocations=(attrs.evolve(held, layout=None),))
    (finding,) = audit(make_fleet(cloud.on("a")[1], forgetful)).findings
    assert (finding.kind, finding.instances, finding.hosts) == ("layout-changed", ("vm",), ("a", "b"))
    with pytest.raises(AssertionError, match="layout-changed"):
        assert_valid_move(*reversed(cloud.on("a")), host, *forgetful.allocations, "live-migrate")
    assert not audit(Cloud(b={"threads": 1}).boot().move(operation="migrate").scheduler.fleet).findings


_SLOT = GuestDevice(cell=0, slot=0)


@pytest.mark.parametrize(
    ("keys", "message", "rule"),
    [
        ({"sockets": 3}, "layout.sockets = 3: .* does not divide the guest's 4 vCPUs", "G1"),
        ({"devices": ()}, "layout.devices: has 0 entries, but the allocation has 2", "G2"),
        ({"cell_slots": {0: 2, 1: 1}}, "layout.cell_slots = 1: the guest has no such cell", "G2"),
        ({"devices": (_SLOT, GuestDevice(cell=1))}, r"layout.devices\[1\].cell = 1", "G2"),
        ({"cell_slots": {0: 1}}, r"layout.devices\[1\].slot = 1: is not among", "G3"),
        ({"devices": (_SLOT, _SLOT)}, r"layout.devices\[1\].slot = 0: .* another device has it", "G3"),
    ],
)
def test_a_layout_that_is_not_its_allocations_is_refused(keys, message, rule):
    held, host = Cloud(a={"devices": cards()}).boot(specs=WITH_GPU, ports=[port("p")]).on("a")
    sound = {"cell_slots": {0: 2}, "devices": (_SLOT, GuestDevice(cell=0, slot=1))}
    wrong = attrs.evolve(held, layout=GuestLayout(**sound | keys))
    with pytest.raises(InvalidFleet, match=message):
        load_fleet({"hosts": [dump(attrs.evolve(host, allocations=(wrong,)))]})
    with pytest.raises(AssertionError, match=rule):
        assert_valid_allocation(attrs.evolve(host, allocations=()), held.request, wrong, CONF)
