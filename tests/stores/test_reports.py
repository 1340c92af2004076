"""A host reports its hardware. Guests keep their claims, and operators keep their settings."""

import pickle
import warnings
from datetime import timedelta

import attrs
import pytest

from numasched import (
    InvalidFleet,
    InvalidRequest,
    NoValidHost,
    NumaschedWarning,
    Scheduler,
    dump,
    hardware,
    load_fleet,
    open_store,
)
from numasched.filters import Filter
from numasched.formats import domain_xml, fleet_html, host_picture, host_text
from numasched.openstack import provider_trees
from numasched.operations import Agent, audit, reshape
from numasched.planning import capacity, drain, make_room
from numasched.testing import assert_valid_allocation

pytestmark = pytest.mark.filterwarnings("ignore::numasched.NumaschedWarning")

GPU, OTHER_GPU, PF, VF, FPGA = (
    f"0000:{bus}" for bus in ("03:00.0", "04:00.0", "81:00.0", "81:02.0", "5e:00.0")
)
CONF = {"pci": {"alias": [{"name": "gpu", "vendor_id": "10de", "product_id": "1eb8"}]}}
PINNED, WITH_GPU = {"hw:cpu_policy": "dedicated"}, {"pci_passthrough:alias": "gpu:1"}
PORT = {"id": "wan", "vnic_type": "direct", "physnet": "red"}
LEGACY = {"cpu_dedicated_set": None, "cpu_shared_set": None}
ONE_TIME = {"tags": {"one_time_use": "true"}}


@pytest.fixture
def store(store_url):
    with open_store(store_url) as empty:
        yield empty


def gpu(address=GPU, **keys):
    return {"address": address, "vendor_id": "10de", "product_id": "1eb8", "cell": 0, **keys}


def vf(address=VF, physnet="red", **keys):
    tags = {"physical_network": physnet}
    return {"address": address, "type": "type-VF", "parent": PF, "cell": 0, "tags": tags, **keys}


def fpga(**functions):
    return {"address": FPGA, "cell": 0, "regions": 2, "functions": functions}


def cell(number=0, cores=((0, 1), (2, 3), (4, 5)), **keys):
    return {"id": number, "cores": cores, "memory_mb": 8192, "hugepages": {2048: 512}, **keys}


def machine(**keys):
    """Only cell 0 has dedicated CPUs, huge pages and devices."""
    return {
        "cpu_shared_set": "0-1",
        "cpu_dedicated_set": "2-5",
        "traits": ["CUSTOM_FAST"],
        "cells": [cell(), SPARE_CELL],
        "devices": [gpu(), vf(), fpga(zip=2, aes=2)],
        **keys,
    }


SPARE_CELL = cell(1, [[6, 7]], hugepages={})
NO_SMT = {"cells": [cell(0, [[cpu] for cpu in range(6)])]}


def request(instance, specs=None, **keys):
    return {
        "instance": instance,
        "flavor": {"vcpus": 2, "memory_mb": 512, "extra_specs": specs or {}},
        **keys,
    }


def cloud(store, specs=None, before=None, **keys):
    """The guest vm is on a, beside a guest that needs nothing special. Host b is like a, and empty."""
    store.report("a", hardware=machine(**before or {}))
    scheduler = Scheduler(store, CONF)
    scheduler.schedule(request("vm", specs, **keys))
    scheduler.schedule(request("bystander"))
    store.report("b", hardware=machine(**before or {}))
    return scheduler


def named_by_audit(source):
    return {instance for finding in audit(source, conf=CONF).findings for instance in finding.instances}


def devices_for(scheduler, instance, specs=WITH_GPU, **keys):
    try:
        (selection,) = scheduler.schedule(request(instance, specs, force_hosts=["a"], **keys))
    except NoValidHost:
        return None
    return [entry.address for entry in selection.allocation.devices]


def isolate(policy="isolate"):
    return PINNED | {"hw:cpu_thread_policy": policy}


CHANGES = {
    # The guest's extra specs and ports, the host before, and the host after.
    "a device is gone": (WITH_GPU, [], {}, {"devices": []}),
    "another device": (WITH_GPU, [], {}, {"devices": [gpu(vendor_id="144d"), gpu(OTHER_GPU)]}),
    "a VF is gone": ({}, [PORT], {}, {"devices": [{"address": PF, "type": "type-PF"}]}),
    "another physnet": ({}, [PORT], {}, {"devices": [vf(physnet="blue")]}),
    "a VF on another cell": (PINNED, [PORT], {}, {"devices": [vf(cell=1)]}),
    "a function is gone": ({"accel:functions": "zip"}, [], {}, {"devices": [fpga(aes=2)]}),
    "no longer reconfigurable": ({"accel:functions": "zip"}, [], {}, {"devices": [fpga()]}),
    "a trait": ({"trait:CUSTOM_FAST": "required"}, [], {}, {"traits": []}),
    "CPUs are gone": (PINNED, [], {}, {"cells": [cell(0, [[0, 1]])], "cpu_dedicated_set": None}),
    "CPUs are not dedicated": (PINNED, [], {}, {"cpu_dedicated_set": "6-7"}),
    "a cell is gone": (
        PINNED,
        [],
        {},
        {"cells": [SPARE_CELL], "devices": [], "cpu_shared_set": "6-7", "cpu_dedicated_set": None},
    ),
    "all cells are gone": (PINNED, [], {}, {"cells": [], "vcpus": 8, "memory_mb": 8192, **LEGACY}),
    "a cell is renumbered": (PINNED, [], {}, {"cells": [cell(7)], "devices": []}),
    "a page size is gone": ({"hw:mem_page_size": "2MB"}, [], {}, {"cells": [cell(hugepages={})]}),
    "too few pages": ({"hw:mem_page_size": "2MB"}, [], {}, {"cells": [cell(hugepages={2048: 255})]}),
    "SMT is off": (isolate("require"), [], {}, NO_SMT),
    "other siblings": (isolate("require"), [], {}, {"cells": [cell(0, [[0, 1], [2, 4], [3, 5]])]}),
    "SMT is on": (isolate(), [], NO_SMT, {"cells": [cell(0, [[0, 1], [2, 4], [3, 5]])]}),
    "a sibling for guests": (
        isolate(),
        [],
        LEGACY | {"vcpu_pin_set": "2,4"},
        LEGACY | {"vcpu_pin_set": "2-5"},
    ),
    "other idle siblings": (isolate(), [], LEGACY, LEGACY | {"cells": [cell(0, [[0, 4], [1, 2], [3, 5]])]}),
    "the new CPU sets": (PINNED, [], LEGACY, {"cpu_shared_set": "0-1", "cpu_dedicated_set": "2-7"}),
}
each_change = pytest.mark.parametrize(("specs", "ports", "before", "after"), CHANGES.values(), ids=CHANGES)


@each_change
def test_a_change_under_a_guest_is_never_silent(store, specs, ports, before, after):
    scheduler = cloud(store, specs, before, ports=ports)
    original, changed = store.host("a"), {"name": "a", **machine(**after)}
    with pytest.raises(InvalidFleet) as refusal:
        store.update_host(changed)
    assert pickle.loads(pickle.dumps(refusal.value)).instances == ("vm",)
    assert [host.affected for host in store.preview_import({"hosts": [changed]}).hosts] == [("vm",)]
    assert store.host("a") == original

    assert store.report("a", hardware=changed) == store.report("a", hardware=changed) == ["vm"]
    assert attrs.evolve(store.host("a"), allocations=()) == load_fleet({"hosts": [changed]}).hosts[0]
    exported = load_fleet(dump(store.export_fleet()))
    assert exported == store.export_fleet()
    assert "vm" in named_by_audit(store) == named_by_audit(exported)
    assert "vm" in host_text(store.host("a")) and "vm" in fleet_html(exported)
    assert any("vm" in fault for fault in host_picture(store.host("a")).faults)
    assert len(provider_trees(store)) == 2
    assert scheduler.explain(request("next", specs, ports=ports)).summary()
    assert dump(capacity(scheduler, request("next", specs, ports=ports)))
    store.update_host(changed | {"metadata": {"rack": 1}})  # it breaks nothing more

    assert store.report("a", hardware=machine(**before)) == []
    assert named_by_audit(store) == set()
    assert set(store.host("a").allocations) == set(original.allocations)


@each_change
@pytest.mark.parametrize("operation", ["evacuate", "migrate"])
@pytest.mark.parametrize("imported", [False, True], ids=["booted", "imported"])
def test_such_a_guest_moves_and_gets_what_it_had(specs, ports, before, after, operation, imported):
    store = open_store("memory://")
    cloud(store, specs, before, ports=ports)
    fleet = dump(store.export_fleet())
    (held,) = [held for held in fleet["hosts"][0]["allocations"] if held["instance"] == "vm"]
    if imported:
        del held["request"]
    store = open_store("memory://")
    store.import_fleet(fleet)
    # Without the request, only reserved siblings show a thread policy, and nothing shows a trait.
    only_requested = specs.keys() & {"trait:CUSTOM_FAST", "hw:cpu_thread_policy"}
    unknown = imported and only_requested and not any(part["reserved_cpus"] for part in held.get("cells", ()))
    assert store.report("a", hardware=machine(**after)) == ([] if unknown else ["vm"])
    scheduler = Scheduler(store, CONF)
    assert "vm" in {move.instance for move in drain(scheduler, "a", operation=operation).plan.moves}
    (selection,) = scheduler.schedule({"instance": "vm", "operation": operation})
    arrived = dump(selection.allocation)
    assert (selection.host, arrived.get("cells")) == ("b", held.get("cells"))
    assert [entry["address"] for entry in arrived.get("devices", ())] == [
        entry["address"] for entry in held.get("devices", ())
    ]
    assert load_fleet(dump(store.export_fleet())) == store.export_fleet()
    assert scheduler.confirm("vm")
    assert named_by_audit(store) == set()


@pytest.mark.parametrize("name", ["another device", "another physnet", "a trait", "SMT is off", "SMT is on"])
def test_the_audit_finds_a_change_in_a_document_that_was_edited(name):
    specs, ports, before, after = CHANGES[name]
    fleet = dump(cloud(open_store("memory://"), specs, before, ports=ports).fleet)
    fleet["hosts"][0] |= after
    assert [(found.kind, found.instances) for found in audit(fleet, conf=CONF).findings] == [
        ("hardware-changed", ("vm",))
    ]


def test_a_refused_import_names_the_guests_of_every_host(store):
    cloud(store, WITH_GPU).schedule(request("second", WITH_GPU))
    with pytest.raises(InvalidFleet, match="on other hosts those of second") as refusal:
        store.import_fleet({"hosts": [{"name": name, **machine(devices=[])} for name in "ab"]})
    assert refusal.value.instances == ("second", "vm")


def test_floating_guests_keep_off_pins_that_are_now_shared_cpus(store):
    cloud(store, PINNED)
    assert store.report("a", hardware=machine(cpu_shared_set="0-3", cpu_dedicated_set="4-5")) == ["vm"]
    host = store.host("a")
    assert 'cpuset="0-1"' in domain_xml(next(held for held in host.allocations if not held.cells), host)


def test_a_mistyped_address_is_refused_even_in_a_marked_claim(store):
    cloud(store, WITH_GPU)
    store.report("a", hardware=machine(devices=[]))
    fleet = dump(store.export_fleet())
    (held,) = [held for held in fleet["hosts"][0]["allocations"] if held["instance"] == "vm"]
    held["devices"][0]["address"] = OTHER_GPU
    with pytest.raises(InvalidFleet, match="no such device"):
        load_fleet(fleet)


def test_a_card_that_may_have_been_renumbered_waits_for_its_guest_to_leave(store):
    scheduler = cloud(store, WITH_GPU)
    store.report("a", hardware=machine(**CHANGES["another device"][3]))
    assert devices_for(scheduler, "second") is None
    with pytest.raises(InvalidFleet, match="vm may still use"):
        hardware.claim(store.host("a"), {"instance": "second", "devices": [{"address": OTHER_GPU}]})
    with pytest.raises((InvalidFleet, InvalidRequest), match="is now another device"):
        domain_xml(next(held for held in store.host("a").allocations if held.devices), store.host("a"))
    scheduler.release("vm")
    assert devices_for(scheduler, "second") == [OTHER_GPU]


def test_the_other_cards_of_a_host_stay_in_use(store):
    scheduler = cloud(store, WITH_GPU, {"devices": [gpu(), gpu(OTHER_GPU)]})
    assert store.report("a", hardware=machine(devices=[gpu(OTHER_GPU)])) == ["vm"]
    assert devices_for(scheduler, "second") == [OTHER_GPU]


def test_the_pf_of_a_lost_vf_is_withheld(store):
    pf = {"address": PF, "type": "type-PF", "tags": {"physical_network": "red"}}
    scheduler, ports = cloud(store, ports=[PORT]), [PORT | {"vnic_type": "direct-physical"}]
    store.report("a", hardware=machine(devices=[pf]))
    assert devices_for(scheduler, "second", {}, ports=ports) is None
    scheduler.detach_port("vm", "wan")
    assert named_by_audit(store) == set()
    assert devices_for(scheduler, "second", {}, ports=ports) == [PF]


def test_a_port_is_attached_beside_a_lost_one(store):
    spare = "0000:81:02.1"
    scheduler = cloud(store, PINNED, {"devices": [vf(), vf(spare)]}, ports=[PORT])
    store.report("a", hardware=machine(devices=[vf(spare)]))
    assert scheduler.attach_port("vm", PORT | {"id": "lan"}).allocation.devices[-1].address == spare
    assert scheduler.detach_port("vm", "wan").allocation.former_hardware is None


@pytest.mark.parametrize("name", ["a cell is renumbered", "SMT is on"])
def test_cpus_that_a_guest_may_still_use_go_to_nobody_else(store, name):
    specs, _, before, after = CHANGES[name]
    scheduler = cloud(store, specs, before)
    store.report("a", hardware=machine(**after))
    free = set()
    while devices_for(scheduler, f"more-{len(free)}", PINNED) is not None:
        newest = store.host("a").allocations[-1]
        assert_valid_allocation(store.host("a"), newest.request, newest)
        free |= set(newest.cells[0].pins.values())
    assert free == ({4, 5} if specs is PINNED else set())


def test_huge_pages_follow_a_renumbered_cell(store):
    huge = {"hw:mem_page_size": "2MB"}
    scheduler = cloud(store, huge)
    assert store.report("a", hardware=machine(cells=[cell(7)], devices=[])) == ["vm"]
    assert [devices_for(scheduler, name, huge) for name in ("second", "third")] == [[], None]


def test_a_reshape_mends_a_host_that_reported_the_new_sets_early(store):
    cloud(store, PINNED, LEGACY)
    assert store.report("a", hardware=machine(**CHANGES["the new CPU sets"][3])) == ["vm"]
    assert [claim.instance for claim in reshape(store, "a", "2-7", "0-1").converted] == ["vm"]
    assert not any(held.former_hardware for held in store.host("a").allocations)


def test_a_report_leaves_what_the_operator_set(store):
    store.add_host(
        {"name": "a", **machine(metadata={"rack": 7}, devices=[gpu(metadata={"slot": 1})], up=False)}
    )
    store.disable_host("a")
    store.disable_device("a", GPU)
    before = store.host("a")
    noise = {
        "metadata": {"rack": 0},
        "up": True,
        "allocations": [{"instance": "x", "devices": [{"address": VF}]}],
    }
    store.report("a", hardware=machine(devices=[], **noise))
    assert store.host("a").devices == ()
    store.report("a", hardware=machine(devices=[gpu()], **noise))
    assert store.host("a") == before


def test_a_host_object_may_be_reported_with_the_allocations_that_it_was_read_with(store):
    cloud(store, WITH_GPU)
    assert store.report("a", hardware=attrs.evolve(store.host("a"), devices=())) == ["vm"]


def test_reports_are_one_transaction(store):
    cloud(store, WITH_GPU)
    before = store.export_fleet()
    new = machine(allocations=[{"instance": "old", "resources": {"VCPU": 1}}])
    reports = {
        "a": {"hardware": machine(devices=[])},
        "b": {"up": False},
        "c": {"hardware": new, "metrics": {"x": 1}},
    }
    for bad, problem in [
        ({"up": True}, "no host has this name"),
        ({"hardware": {"name": "e"}}, "another host"),
        ({"hardware": 3}, "hardware"),
    ]:
        with pytest.raises(InvalidFleet, match=problem):
            store.report_many(reports | {"d": bad})
        assert store.export_fleet() == before
    assert store.report_many(reports) == ["vm"]
    assert not store.host("b").up
    assert (store.host("c").metrics, [held.instance for held in store.host("c").allocations]) == (
        {"x": 1},
        ["old"],
    )


@pytest.mark.parametrize(("devices", "conflicts"), [([gpu()], 0), ([gpu(), gpu(OTHER_GPU)], 1)])
def test_only_changed_hardware_makes_a_claim_lose_a_race(store, devices, conflicts):
    class Heartbeat(Filter):
        def host_passes(self, host, request):
            store.report("a", hardware=machine(devices=devices), metrics={"beats": len(decisions)})
            return True

    decisions = []
    store.report("a", hardware=machine(devices=[gpu()]))
    store.disable_device("a", GPU)
    Scheduler(store, filters=[Heartbeat()], on_decision=decisions.append).schedule(request("vm"))
    assert decisions[0].conflicts == conflicts


def test_a_disabled_device_stays_with_its_holder_and_goes_to_nobody_else(store):
    scheduler = cloud(store, WITH_GPU)
    assert store.disable_device("a", GPU) == ["vm"]
    assert named_by_audit(store) == set()
    scheduler.release("vm")
    assert devices_for(scheduler, "second") is None
    assert host_picture(store.host("a")).devices[0].state == "disabled"
    assert store.enable_device("a", GPU) == []
    assert devices_for(scheduler, "second") == [GPU]
    with pytest.raises(InvalidFleet, match=f"no such device; did you mean {GPU}"):
        store.disable_device("a", "0000:03:00.1")


def move(scheduler, ending):
    scheduler.schedule({"instance": "vm", "operation": "migrate"})
    assert all(device.enabled for host in scheduler.fleet.hosts for device in host.devices)
    getattr(scheduler, ending)("vm")


def repair(scheduler):
    audit(scheduler.store, {"vm": "deleted", "bystander": "active"}, release=True, grace=timedelta())


LEAVINGS = {
    "release": (lambda scheduler: scheduler.release("vm"), {("a", GPU), ("a", VF)}),
    "confirm": (lambda scheduler: move(scheduler, "confirm"), {("a", GPU), ("a", VF)}),
    "revert": (lambda scheduler: move(scheduler, "revert"), {("b", GPU), ("b", VF)}),
    "detach": (lambda scheduler: scheduler.detach_port("vm", "wan"), {("a", VF)}),
    "audit": (repair, {("a", GPU), ("a", VF)}),
    "rebuild": (lambda scheduler: scheduler.schedule({"instance": "vm", "operation": "rebuild"}), set()),
}


@pytest.mark.parametrize(("leave", "disabled"), LEAVINGS.values(), ids=LEAVINGS)
def test_a_one_time_device_is_disabled_when_its_holder_leaves(store, leave, disabled):
    devices = [gpu(**ONE_TIME), vf(tags={"physical_network": "red", "one_time_use": "true"})]
    scheduler = cloud(store, WITH_GPU, {"devices": devices}, ports=[PORT])
    leave(scheduler)
    store.report_many({name: {"hardware": machine(devices=devices)} for name in "ab"})
    store.import_fleet({"hosts": [{"name": name, **machine(devices=devices)} for name in "ab"]})
    assert {
        (host.name, d.address) for host in scheduler.fleet.hosts for d in host.devices if not d.enabled
    } == disabled


def test_a_one_time_device_is_disabled_when_its_programming_fails(store):
    cloud(store, {"accel:functions": "zip"}, {"devices": [fpga(zip=2) | ONE_TIME]})
    Agent(store, "a").report_failed("vm")
    assert not store.host("a").devices[0].enabled


@pytest.mark.parametrize("address", [GPU, OTHER_GPU])
def test_a_one_time_device_that_was_away_when_its_holder_left_is_disabled(store, address):
    scheduler = cloud(store, WITH_GPU, {"devices": [gpu(**ONE_TIME)]})
    store.report("a", hardware=machine(devices=[gpu(address, **ONE_TIME)] * (address != GPU)))
    scheduler.release("vm")
    store.report("a", hardware=machine(devices=[gpu(address, **ONE_TIME)]))
    assert devices_for(scheduler, "second") is None
    store.enable_device("a", address)
    assert devices_for(scheduler, "second") == [address]


def test_a_used_one_time_device_that_returns_later_at_another_address_is_disabled(store):
    scheduler = cloud(store, WITH_GPU, {"devices": [gpu(**ONE_TIME)]})
    scheduler.release("vm")
    store.report("a", hardware=machine(devices=[]))
    moved = machine(devices=[gpu(OTHER_GPU, **ONE_TIME)])
    store.report("a", hardware=moved)
    assert devices_for(scheduler, "second") is None
    store.enable_device("a", OTHER_GPU)
    store.report("a", hardware=moved)
    assert devices_for(scheduler, "second") == [OTHER_GPU]


@pytest.mark.parametrize(("used", "other"), [(PF, VF), (VF, PF)])
def test_a_used_one_time_device_is_not_reached_through_its_pf_or_vfs(store, used, other):
    tags = {"physical_network": "red", "one_time_use": "true"}
    devices = [{"address": PF, "type": "type-PF", "cell": 0, "tags": tags}, vf(tags=tags)]
    ports = {VF: [PORT], PF: [PORT | {"vnic_type": "direct-physical"}]}
    scheduler = cloud(store, {}, {"devices": devices}, ports=ports[used])
    scheduler.release("vm")
    assert devices_for(scheduler, "second", {}, ports=ports[other]) is None
    allocation = hardware.fit(store.host("b"), request("second", ports=ports[other]))
    with pytest.raises(InvalidFleet, match="is the PF or a VF of a disabled one-time device"):
        hardware.claim(store.host("a"), allocation)
    store.enable_device("a", used)
    assert devices_for(scheduler, "second", {}, ports=ports[other]) == [other]


def test_a_report_refuses_a_name_that_is_not_text(store):
    with pytest.raises(InvalidFleet, match=r"host = \['a'\]"):
        store.report(["a"], up=True)


@pytest.mark.parametrize("one_time", [False, True])
@pytest.mark.parametrize("solver", [False, None])
def test_no_plan_counts_on_a_one_time_device(one_time, solver):
    store = open_store("memory://")
    tags = {"live_migratable": "true", "one_time_use": str(one_time)}
    scheduler = cloud(store, WITH_GPU, {"devices": [gpu(tags=tags)]})
    store.report("b", hardware=machine(devices=[gpu(tags=tags)], traits=[]))
    room = make_room(scheduler, request("next", WITH_GPU | {"trait:CUSTOM_FAST": "required"}), solver=solver)
    assert (room.outcome == "found") is not one_time


def test_an_import_warns_of_what_it_enables_unless_told_to_keep_it(store):
    fleet = {"hosts": [{"name": "a", **machine()}]}
    store.import_fleet(fleet)
    store.disable_host("a")
    store.disable_device("a", GPU)
    disabled = store.host("a")
    assert store.preview_import(fleet).hosts[0].reenabled == ("host a", f"device {GPU} of a")
    assert store.preview_import(fleet, keep_disabled=True).hosts == ()
    with warnings.catch_warnings(action="error"):
        store.import_fleet(fleet, keep_disabled=True)
    assert store.host("a") == disabled
    with pytest.warns(NumaschedWarning, match=f"enabled host a, device {GPU} of a again"):
        store.import_fleet(fleet)
    assert store.host("a") == load_fleet(fleet).hosts[0]
