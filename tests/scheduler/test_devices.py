"""A running guest gains or drops a passthrough device."""

import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, dump
from numasched.operations import audit
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    make_fleet,
    make_gpus,
    make_host,
    make_nic,
    make_request,
)

MIGRATE = {"instance": "vm", "operation": "migrate"}


def boot(gpus=1, specs=None, **keys):
    specs = {**({"pci_passthrough:alias": f"gpu:{gpus}"} if gpus else {}), **(specs or {})}
    return make_request(2, 2048, specs, pinned=True, instance="vm", force_hosts=["a"], **keys)


def running(request, devices=None, store=None):
    hosts = [make_host(name, devices=devices or [make_gpus(3)]) for name in "ab"]
    fleet = make_fleet(hosts, device_profiles=DEVICE_PROFILES)
    if store:
        store.import_fleet(fleet)
    scheduler = Scheduler(store or fleet, CONFIG)
    return scheduler, scheduler.schedule(request)[0].allocation


def test_an_attached_device_is_claimed_and_goes_with_its_guest(store):
    scheduler, old = running(boot(), store=store)
    new = scheduler.attach_device("vm", "gpu").allocation
    assert (new.cells, new.devices[:1], len(new.devices)) == (old.cells, old.devices, 2)
    assert not audit(scheduler.fleet, conf=CONFIG).findings
    assert Scheduler(store, CONFIG).schedule(boot())[0].allocation == new
    assert len(Scheduler(store, CONFIG).schedule(MIGRATE)[0].allocation.devices) == 2


def test_a_detached_device_of_the_flavor_is_free_and_does_not_come_back():
    scheduler, old = running(boot(3))
    assert scheduler.detach_device("vm", old.devices[0].address).allocation.devices == old.devices[1:]
    assert not audit(scheduler.fleet, conf=CONFIG).findings
    assert scheduler.rank({**dump(boot()), "instance": "other"})
    assert len(scheduler.schedule({**MIGRATE, "flavor": boot(3).flavor})[0].allocation.devices) == 2


def test_detaching_undoes_attaching():
    scheduler, old = running(boot(0), [make_gpus(cell=0), make_gpus(cell=1)])
    address = scheduler.attach_device("vm", "gpu").allocation.devices[-1].address
    assert scheduler.detach_device("vm", address).allocation == old
    with pytest.warns(NumaschedWarning, match="has no device"):
        assert scheduler.detach_device("vm", address).allocation == old


@pytest.mark.parametrize("flavors_gpus, held", [(1, 2), (3, 3), (0, 0)])
def test_a_resize_keeps_attached_devices_unless_the_flavor_changes_their_number(flavors_gpus, held):
    scheduler, _ = running(boot())
    scheduler.attach_device("vm", "gpu")
    resize = {"instance": "vm", "operation": "resize", "flavor": boot(flavors_gpus, root_gb=1).flavor}
    assert len(scheduler.schedule(resize)[0].allocation.devices) == held


def test_an_id_makes_it_safe_to_repeat_however_late(store):
    scheduler, _ = running(boot(request_id="boot"), store=store)
    first = scheduler.attach_device("vm", "gpu", request_id="r")
    assert Scheduler(store, CONFIG).attach_device("vm", "gpu", request_id="r") == first
    assert not scheduler.release("vm", request_id="r")
    for alias, request_id in [("vf", "r"), ("gpu", "boot")]:
        with pytest.raises(InvalidRequest, match="another request"):
            scheduler.attach_device("vm", alias, request_id=request_id)
    for end in (
        lambda: scheduler.detach_device("vm", first.allocation.devices[-1].address),
        lambda: (scheduler.schedule(MIGRATE), scheduler.confirm("vm")),
        lambda: (scheduler.release("vm"), scheduler.schedule(boot())),
    ):
        end()
        with pytest.raises(InvalidRequest, match="was carried out"):
            scheduler.attach_device("vm", "gpu", request_id="r")


@pytest.mark.parametrize(
    "others, specs, code",
    [
        ([], {}, "no-free-device"),
        ([make_gpus(cell=1)], {}, "not-near-guest"),
        ([make_gpus(2, cell=0, linked=True)], {"locality:links": "required"}, "not-linked"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(others, specs, code):
    scheduler, old = running(boot(2, specs), [make_gpus(2, linked=True), *others])
    with pytest.raises(NoValidHost) as refusal:
        scheduler.attach_device("vm", "gpu")
    assert [line.code for line in refusal.value.explanation.tally] == [code]
    assert scheduler.fleet.host("a").allocations == (old,)


def test_a_vf_attached_to_an_imported_guest_is_not_taken_for_a_port():
    held = {"instance": "vm", "resources": {"VCPU": 1}}
    hosts = [make_host("a", devices=[make_nic()], allocations=[held]), make_host("b", devices=[make_nic()])]
    scheduler = Scheduler(make_fleet(hosts), CONFIG)
    (attached,) = scheduler.attach_device("vm", "vf").allocation.devices
    assert len(scheduler.select(MIGRATE)[0].allocation.devices) == 1
    assert not scheduler.detach_device("vm", attached.address).allocation.devices


def test_an_imported_guest_keeps_its_own_devices_beside_an_attached_one():
    held = {"instance": "vm", "resources": {"VCPU": 1}, "devices": [{"address": "0000:10:00.0"}]}
    hosts = [
        make_host("a", devices=[make_gpus(2)], allocations=[held]),
        make_host("b", devices=[make_gpus(2)]),
    ]
    scheduler = Scheduler(make_fleet(hosts), CONFIG)
    scheduler.attach_device("vm", "gpu")
    assert len(scheduler.select(MIGRATE)[0].allocation.devices) == 2
    scheduler.detach_device("vm", "0000:10:00.0")
    assert len(scheduler.select(MIGRATE)[0].allocation.devices) == 1


def test_wrong_calls_name_the_argument():
    request = boot(0, {"accel:device_profile": "one-gpu"}, sriov="physnet0")
    scheduler, old = running(request, [make_gpus(), make_nic()])
    with pytest.raises(InvalidRequest, match=r"^alias = 'gpus'.*did you mean gpu"):
        scheduler.attach_device("vm", "gpus")
    for entry, hint in zip(old.devices, ["detach the port", "resize"], strict=True):
        with pytest.raises(InvalidRequest, match=f"^address = .*{hint}"):
            scheduler.detach_device("vm", entry.address)
    scheduler.schedule(MIGRATE)
    with pytest.raises(InvalidRequest, match="is being moved"):
        scheduler.attach_device("vm", "gpu")
