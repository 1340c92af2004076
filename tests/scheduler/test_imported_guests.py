"""What a move infers of an imported guest must not stand in the way of what later calls say."""

import pytest

from numasched import InvalidRequest, NumaschedWarning, Scheduler, dump
from numasched.operations import migrate_requests
from numasched.testing import CONFIG, make_fleet, make_nic, make_request
from tests.scheduler.support import small_fleet
from tests.scheduler.test_moves import booted, essence, flavor, move, without_requests

PORT = {"id": "data", "vnic_type": "macvtap", "physnet": "physnet0", "numa_affinity_policy": "required"}
VF_ALIAS = {"pci_passthrough:alias": "vf:1"}


def imported(specs=None, named=True, **keys):
    request = make_request(2, 2048, specs, instance="vm", **keys)
    document = dump(without_requests(booted(small_fleet(devices=[make_nic()]), request, CONFIG).fleet))
    for entry in [] if named else document["hosts"][0]["allocations"][0]["devices"]:
        del entry["requester"]
    return Scheduler(document, CONFIG)


def moved(scheduler, operation, **keys):
    (selection,) = scheduler.schedule(move(operation, **keys))
    scheduler.confirm("vm")
    return selection.allocation


def requesters(allocation):
    return [entry.requester for entry in allocation.devices]


@pytest.mark.parametrize("data_migration", [False, True])
@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "rebuild"])
def test_a_flavor_that_was_completed_once_can_be_given_again(operation, data_migration):
    scheduler = imported({"hw:emulator_threads_policy": "isolate"}, pinned=True)
    first = moved(scheduler, operation, flavor=flavor())
    if data_migration:
        migrate_requests(scheduler.store)
    assert essence(moved(scheduler, operation, flavor=flavor())) == essence(first)


def test_a_repeated_rebuild_with_a_flavor_changes_nothing():
    scheduler = imported(pinned=True)
    first, second = [moved(scheduler, "rebuild", flavor=flavor(pinned=True)) for _ in range(2)]
    assert first == second


@pytest.mark.parametrize(
    "keys",
    [
        {"image": {"properties": {"hw_cpu_policy": "mixed"}}},
        {
            "flavor": flavor(
                2, 2048, {"hw:cpu_policy": "mixed", "hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": "1"}
            )
        },
    ],
    ids=["by its image", "by its realtime vCPUs"],
)
def test_a_guest_that_the_move_calls_mixed_keeps_its_pinned_vcpus(keys):
    scheduler = imported({"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "1"})
    assert list(moved(scheduler, "migrate", **keys).cells[0].pins) == [1]


@pytest.mark.parametrize("named", [True, False])
def test_a_later_move_may_say_what_an_inferred_port_really_is(named):
    scheduler = imported(named=named, ports=[PORT])
    moved(scheduler, "migrate", flavor=flavor())
    after = moved(scheduler, "migrate", ports=[PORT])
    assert (requesters(after), dump(after.request)["ports"]) == (["data"], [PORT])
    with pytest.raises(InvalidRequest, match="would change the guest's devices"):
        moved(scheduler, "migrate", ports=[{**PORT, "id": "another"}])


@pytest.mark.parametrize("keys", [{}, {"flavor": flavor()}], ids=["ports", "flavor and ports"])
def test_after_a_rebuild_a_port_is_never_detached_without_its_device(keys):
    scheduler = imported(named=False, ports=[PORT])
    rebuilt = moved(scheduler, "rebuild", ports=[PORT], **keys)
    assert moved(scheduler, "rebuild", ports=[PORT], **keys) == rebuilt
    with pytest.warns(NumaschedWarning, match="its ports are: 0000:10:00.1$"):
        scheduler.detach_port("vm", "data")
    assert scheduler.detach_port("vm", "0000:10:00.1").allocation.devices == ()


def test_a_resize_does_not_give_the_vf_of_a_port_to_the_new_flavors_alias():
    after = moved(imported(ports=[PORT]), "resize", flavor=flavor(2, 2048, VF_ALIAS))
    assert requesters(after) == ["data", "vf"]


def test_a_resize_does_not_turn_the_nic_of_the_old_flavors_profile_into_a_port():
    profile = {"name": "nic", "groups": [{"resources:CUSTOM_NIC": "1"}]}
    hosts = small_fleet(devices=[make_nic(resource_class="CUSTOM_NIC")]).hosts
    request = make_request(2, 2048, {"accel:device_profile": "nic"}, instance="vm")
    scheduler = Scheduler(
        without_requests(booted(make_fleet(hosts, device_profiles=[profile]), request).fleet)
    )
    assert moved(scheduler, "resize", flavor=flavor()).devices == ()


def test_a_resize_does_not_turn_the_vf_of_the_old_flavors_alias_into_a_port():
    assert requesters(moved(imported(VF_ALIAS, ports=[PORT]), "resize", flavor=flavor())) == ["data"]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("operation", ["migrate", "evacuate", "live-migrate", "rebuild"])
@pytest.mark.parametrize(
    "keys",
    [
        {"flavor": flavor(extra_specs={"pci_passthrough:alias": "vf:2"})},
        {"flavor": flavor(extra_specs=VF_ALIAS), "ports": [PORT]},
        {"flavor": flavor(extra_specs={**VF_ALIAS, "accel:functions": "gzip"})},
    ],
    ids=["a larger count", "a port", "a function"],
)
def test_only_a_resize_gives_an_imported_guest_more_devices(keys, operation, named):
    scheduler = imported(VF_ALIAS, named=named)
    with pytest.raises(InvalidRequest, match="would change the guest's devices"):
        scheduler.schedule(move(operation, **keys))
    assert len(moved(scheduler, operation, flavor=flavor(extra_specs=VF_ALIAS)).devices) == 1
