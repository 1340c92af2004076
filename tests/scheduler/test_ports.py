import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, dump
from numasched.testing import (
    CONFIG,
    assert_valid_allocation,
    make_fleet,
    make_gpus,
    make_host,
    make_nic,
    make_request,
)


def port(name="extra", physnet="physnet0", **keys):
    return {"id": name, "vnic_type": "direct", "physnet": physnet, **keys}


def running(devices, specs=None, ports=(), store=None):
    """A scheduler with one pinned guest, which its GPU ties to cell 0."""
    fleet = make_fleet([make_host("a", devices=[make_gpus(pcie_switch="s0"), *devices]), make_host("b")])
    if store:
        store.import_fleet(fleet)
    scheduler = Scheduler(store or fleet, CONFIG)
    specs = {"pci_passthrough:alias": "gpu:1", **(specs or {})}
    (placed,) = scheduler.schedule(
        make_request(2, 2048, specs, pinned=True, instance="vm", ports=list(ports))
    )
    return scheduler, placed.allocation


def test_a_guest_gains_and_drops_a_port_and_keeps_its_pins(store):
    scheduler, before = running([make_nic(cell=1), make_nic()], store=store)
    after = scheduler.attach_port("vm", port()).allocation
    assert (after.cells, after.devices[:-1], after.devices[-1].requester) == (
        before.cells,
        before.devices,
        "extra",
    )
    assert_valid_allocation(store.host("a"), after.request, after, CONFIG)
    assert scheduler.attach_port("vm", port()).allocation == after
    assert scheduler.detach_port("vm", "extra").allocation == before
    with pytest.warns(NumaschedWarning, match="vm has no port extra"):
        assert scheduler.detach_port("vm", "extra").allocation == before
    assert store.host("a").allocations == (before,)


@pytest.mark.parametrize(
    ("devices", "specs", "wanted", "code"),
    [
        ([make_nic("other")], {}, port(), "no-free-device"),
        ([make_nic(vfs=1)], {}, port(vnic_type="direct-physical"), "no-free-device"),
        ([make_nic("far", cell=1)], {}, port(physnet="far"), "not-near-guest"),
        ([], {"locality:distinct_pfs": "true"}, port(physnet="first"), "shared-pf"),
        ([make_nic(pcie_switch="s1")], {"locality:pcie": "required"}, port(), "no-common-switch"),
        ([make_nic(pcie_switch="s0")], {"locality:pcie": "paired"}, port(), "not-paired"),
    ],
)
def test_a_port_that_cannot_be_served_is_refused_with_the_reason(devices, specs, wanted, code):
    if wanted["vnic_type"] == "direct-physical":  # the guest's own VF stands in the way
        wanted = {**wanted, "physnet": "first"}
    scheduler, before = running(
        [make_nic("first", pcie_switch="s0"), *devices], specs, [port("own", "first")]
    )
    with pytest.raises(NoValidHost, match="port extra of vm") as refusal:
        scheduler.attach_port("vm", wanted)
    assert dump(refusal.value.explanation)["hosts"]["a"]["reasons"][0]["code"] == code
    assert scheduler.fleet.host("a").allocations == (before,)


def test_a_port_that_only_prefers_a_near_device_takes_a_far_one():
    scheduler, _ = running([make_nic(cell=1)])
    assert len(scheduler.attach_port("vm", port(numa_affinity_policy="preferred")).allocation.devices) == 2


def test_a_port_may_share_an_iommu_group_with_the_guests_own_device():
    scheduler, _ = running([make_nic(iommu_group=7)], ports=[port("own")])
    assert len(scheduler.attach_port("vm", port()).allocation.devices) == 3


def test_an_attached_port_counts_in_later_moves():
    fleet = make_fleet([make_host("a", devices=[make_nic()]), make_host("b")])
    scheduler = Scheduler(fleet)
    scheduler.schedule(make_request(instance="vm", force_hosts=["a"]))
    scheduler.attach_port("vm", port())
    assert not scheduler.rank({"instance": "vm", "operation": "migrate"})
    scheduler.detach_port("vm", "extra")
    scheduler.schedule({"instance": "vm", "operation": "migrate"})
    with pytest.raises(InvalidRequest, match="is being moved"):
        scheduler.attach_port("vm", port())


def test_unnamed_ports_keep_their_devices_when_one_goes():
    scheduler, before = running([make_nic()], ports=[{"vnic_type": "direct", "physnet": "physnet0"}] * 2)
    after = scheduler.detach_port("vm", "port-0").allocation
    assert after.devices == tuple(one for one in before.devices if one.requester != "port-0")
    assert_valid_allocation(scheduler.fleet.host("a"), after.request, after, CONFIG)


def test_an_imported_guest_drops_a_port_by_its_address():
    scheduler, held = running([make_nic()], ports=[port("own")])
    entries = tuple(attrs.evolve(entry, requester=None) for entry in held.devices)
    host = attrs.evolve(
        scheduler.fleet.host("a"), allocations=(attrs.evolve(held, request=None, devices=entries),)
    )
    imported = Scheduler(make_fleet([host]))
    assert imported.detach_port("vm", entries[0].address).allocation.devices == entries[1:]
    assert len(imported.attach_port("vm", port()).allocation.devices) == 2


def test_an_imported_guest_moves_with_the_port_that_it_had_and_the_one_that_it_gained():
    held = {
        "instance": "vm",
        "resources": {"VCPU": 1, "MEMORY_MB": 512},
        "devices": [{"address": "0000:10:00.1"}],
    }
    hosts = [make_host("a", devices=[make_nic()], allocations=[held]), make_host("b", devices=[make_nic()])]
    scheduler = Scheduler(make_fleet(hosts))
    scheduler.attach_port("vm", port())
    (moved,) = scheduler.schedule({"instance": "vm", "operation": "migrate"})
    assert sorted(entry.requester for entry in moved.allocation.devices) == ["0000:10:00.1", "extra"]


@pytest.mark.parametrize(
    ("instance", "wanted", "words"),
    [
        ("nobody", port(), "holds no allocation"),
        ("vm", {"vnic_type": "direct"}, "port.id: is required"),
        ("vm", port("own", "other"), "another port with this id"),
        ("vm", port(vnic_typo="direct"), "did you mean vnic_type"),
    ],
)
def test_a_wrong_port_is_invalid(instance, wanted, words):
    with pytest.raises(InvalidRequest, match=words):
        running([make_nic()], ports=[port("own")])[0].attach_port(instance, wanted)


@pytest.mark.parametrize("vnic_type", ["direct", "normal"])
def test_a_port_that_is_named_like_an_alias_leaves_the_aliases_device_when_it_goes(vnic_type):
    scheduler, before = running([make_nic()])
    scheduler.attach_port("vm", port("gpu", vnic_type=vnic_type))
    assert scheduler.detach_port("vm", "gpu").allocation == before
