import attrs
import pytest
from hypothesis import given

from numasched import InvalidRequest, NoValidHost, NumaschedWarning, Scheduler, dump, hardware, load_fleet
from numasched.operations import migrate_requests, reshape
from numasched.testing import (
    CONFIG,
    DEVICE_PROFILES,
    assert_valid_allocation,
    make_fleet,
    make_fpga,
    make_gpus,
    make_host,
    make_nic,
    make_request,
    strategies,
)
from tests.scheduler.support import conf, held, names, small_fleet, small_host

GB = 1048576
PINNING_IMAGE = {"id": "nfv", "properties": {"hw_cpu_policy": "dedicated"}}
BOOT = make_request(2, pinned=True, instance="vm", project_id="p", force_hosts=["a"])

ANY_DEVICE_MOVES = {
    **CONFIG,
    "numasched": {"disabled_move_rules": ["device-not-migratable", "accelerator-not-migratable"]},
}


def move(operation, **keys):
    return {"instance": "vm", "operation": operation, **keys}


def flavor(*arguments, **keys):
    return dump(make_request(*arguments, **keys).flavor)


def roles(scheduler):
    return [(host.name, one.role) for host in scheduler.fleet.hosts for one in host.allocations]


def booted(fleet, request=BOOT, config=None):
    scheduler = Scheduler(fleet, config)
    scheduler.schedule(request)
    return scheduler


def without_requests(fleet):
    document = dump(fleet)
    for host in document["hosts"]:
        for allocation in host.get("allocations", ()):
            del allocation["request"]
    return load_fleet(document)


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate", "resize"])
@pytest.mark.parametrize(("ending", "host"), [("confirm", "b"), ("revert", "a")])
def test_a_move_holds_both_hosts_until_it_ends(store, operation, ending, host):
    store.import_fleet(small_fleet())
    scheduler = booted(store)
    (moved,) = scheduler.schedule(move(operation))
    assert (moved.host, moved.allocation.project_id) == ("b", "p")
    assert roles(Scheduler(store)) == [("a", "source"), ("b", "destination")]
    assert not scheduler.rank(make_request(4, pinned=True))
    assert Scheduler(store).schedule(move(operation)) == [moved]
    end = getattr(Scheduler(store), ending)
    assert (end("vm"), end("vm"), roles(scheduler)) == (True, False, [(host, None)])


def test_releasing_a_moving_instance_frees_both_ends(store):
    store.import_fleet(small_fleet())
    scheduler = booted(store)
    scheduler.schedule(move("migrate"))
    assert scheduler.release("vm") and held(Scheduler(store)) == {}


def test_a_resize_may_stay_on_its_host_with_other_pins(store):
    store.import_fleet(small_fleet("a", cores=4))
    bigger = move("resize", flavor=flavor(4, pinned=True))
    with pytest.raises(NoValidHost, match="source of the move"):
        booted(store).schedule(bigger)
    scheduler = Scheduler(store, {"DEFAULT": {"allow_resize_to_same_host": True}})
    scheduler.schedule(bigger)
    source, destination = scheduler.fleet.host("a").allocations
    assert set(source.cells[0].pins.values()).isdisjoint(destination.cells[0].pins.values())
    scheduler.confirm("vm")
    (kept,) = store.host("a").allocations
    assert (kept.resources["PCPU"], kept.request.flavor.vcpus, kept.role) == (4, 4, None)


def test_a_move_gets_fresh_pins():
    scheduler = booted(small_fleet())
    (neighbour,) = scheduler.schedule(make_request(2, pinned=True, force_hosts=["b"]))
    (moved,) = scheduler.schedule(move("live-migrate"))
    assert set(moved.allocation.cells[0].pins.values()).isdisjoint(
        neighbour.allocation.cells[0].pins.values()
    )


def test_only_a_live_migration_keeps_the_page_size():
    pages = {"a": {2048: 2048}, "b": {GB: 4}, "c": {2048: 2048, GB: 4}}
    fleet = make_fleet([small_host(name, hugepages=sizes) for name, sizes in pages.items()])
    scheduler = booted(fleet, make_request(page_size="large", instance="vm", force_hosts=["a"]))
    assert sorted(names(scheduler.rank(move("migrate")))) == ["b", "c"]
    (moved,) = scheduler.schedule(move("live-migrate"))
    assert (moved.host, moved.allocation.cells[0].page_size_kb, moved.alternates) == ("c", 2048, [])
    assert moved.allocation.request.flavor.extra_specs["hw:mem_page_size"] == "large"


def test_a_move_keeps_the_zone_and_the_group_even_when_forced():
    zone = {"name": "z", "hosts": ["a", "b", "c"], "metadata": {"availability_zone": "z1"}}
    keys = {"availability_zone": "z1", "server_group": {"name": "g", "policy": "anti-affinity"}}
    scheduler = booted(
        make_fleet(small_fleet("abcd").hosts, aggregates=[zone]), make_request(instance="vm", **keys)
    )
    scheduler.schedule(make_request(**keys))
    assert names(scheduler.rank(move("evacuate"))) == ["c"]
    assert not scheduler.rank(move("evacuate", force_hosts=["b", "d"]))


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"instance": "other", "operation": "migrate"}, "'other': holds no allocation"),
        (move("migrate", flavor=flavor(4, pinned=True)), "flavor.vcpus = 4: the instance has 2.*use resize"),
        (move("live-migrate", flavor=flavor(2)), "flavor: would change the guest's CPU policy"),
        (move("migrate", flavor=flavor(2, pinned=True, root_gb=1)), "would change the guest's resources"),
        (move("rebuild", force_hosts=["b"]), "a rebuild stays on a"),
        (
            move("rebuild", image={"properties": {"hw_numa_nodes": "2"}}),
            "image: would change the guest's cells",
        ),
    ],
)
def test_a_move_that_makes_no_sense_is_invalid(request_, words):
    with pytest.raises(InvalidRequest, match=words):
        booted(small_fleet()).schedule(request_)


@pytest.mark.parametrize(
    "second",
    [
        move("resize", flavor=flavor(1)),
        move("migrate", force_hosts=["c"]),
        move("rebuild"),
        move("evacuate"),
        move("live-migrate"),
    ],
)
def test_another_move_must_wait_for_the_first_to_end(second):
    scheduler = booted(small_fleet("abc"))
    scheduler.schedule(move("migrate"))
    with pytest.raises(InvalidRequest, match="is being moved to b; confirm or revert"):
        scheduler.schedule(second)


def test_a_rebuild_keeps_its_pins_on_a_full_host_and_stores_the_image(store):
    store.import_fleet(small_fleet())
    scheduler = booted(store, make_request(4, pinned=True, instance="vm"))
    (before,) = store.host("a").allocations
    (rebuilt,) = scheduler.schedule(move("rebuild", image={"id": "new"}))
    assert store.host("a").allocations == (rebuilt.allocation,)
    assert (rebuilt.allocation.cells, rebuilt.allocation.request.image.id) == (before.cells, "new")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"availability_zone": "far"}, "the zone far is ignored"),
        ({"server_group": {"name": "g", "policy": "affinity"}}, "cannot put vm in the server group g"),
    ],
)
def test_a_rebuild_stores_no_zone_or_group_that_its_guest_is_not_in(keys, words):
    scheduler = booted(small_fleet())
    with pytest.warns(NumaschedWarning, match=words):
        (rebuilt,) = scheduler.schedule(move("rebuild", **keys))
    assert (rebuilt.allocation.request.availability_zone, rebuilt.allocation.request.server_group) == (
        None,
        None,
    )
    assert scheduler.schedule(move("live-migrate"))[0].host == "b"


def test_a_rebuild_stores_the_zone_that_its_guest_is_in():
    (rebuilt,) = booted(small_fleet()).schedule(move("rebuild", availability_zone="nova"))
    assert rebuilt.allocation.request.availability_zone == "nova"


def test_a_rebuild_is_refused_if_the_host_does_not_suit_the_new_image():
    fleet = make_fleet([small_host("a"), small_host("b", traits=["CUSTOM_X"])])
    image = {"id": "new", "properties": {"trait:CUSTOM_X": "required"}}
    with pytest.raises(NoValidHost, match="without the trait CUSTOM_X"):
        booted(fleet).schedule(move("rebuild", image=image))


def test_shelving_is_a_release_and_unshelving_a_boot():
    scheduler = booted(small_fleet())
    scheduler.release("vm")
    (back,) = scheduler.schedule(make_request(2, pinned=True, instance="vm", operation="unshelve"))
    assert roles(scheduler) == [(back.host, None)]


@pytest.mark.parametrize("ending", ["confirm", "revert"])
@pytest.mark.parametrize("role", ["source", "destination"])
def test_the_only_end_of_an_imported_move_is_never_dropped(ending, role):
    allocations = [{"instance": "vm", "role": role, "resources": {"VCPU": 1}}]
    scheduler = Scheduler(make_fleet([small_host("a", allocations=allocations)]))
    getattr(scheduler, ending)("vm")
    assert roles(scheduler) == [("a", None)]


def essence(allocation):
    cells = [
        (c.vcpus, set(c.pins), len(c.reserved_cpus), c.memory_mb, c.page_size_kb) for c in allocation.cells
    ]
    return (
        allocation.resources,
        cells,
        sorted((one.function or "", one.guest_cell or 0) for one in allocation.devices),
    )


@pytest.mark.parametrize("legacy", [False, True], ids=["new", "legacy"])
@pytest.mark.parametrize(
    "specs",
    [
        {"resources:CUSTOM_LICENSE": "1"},
        {"hw:cpu_policy": "dedicated", "hw:emulator_threads_policy": "isolate", "hw:mem_page_size": "1GB"},
        {
            "hw:numa_nodes": "2",
            "hw:numa_cpus.0": "0",
            "hw:numa_cpus.1": "1-3",
            "hw:numa_mem.0": "512",
            "hw:numa_mem.1": "1536",
        },
        {"hw:cpu_policy": "dedicated", "pci_passthrough:alias": "gpu:2", "accel:functions.0": "A,A"},
    ],
)
def test_a_guest_without_a_stored_request_moves_as_it_is(specs, legacy):
    cards = [make_nic(), make_gpus(2), make_fpga({"A": 2})]
    keys = {"hugepages": {GB: 4}, "devices": cards, "resources": {"CUSTOM_LICENSE": 1}, "legacy": legacy}
    fleet = make_fleet([make_host("a", **keys), make_host("b", **keys), make_host("bare", memory_mb=262144)])
    request = make_request(4, 2048, specs, sriov="physnet0", instance="vm", force_hosts=["a"], conf=CONFIG)
    scheduler = Scheduler(without_requests(booted(fleet, request, CONFIG).fleet))
    (source,) = scheduler.fleet.host("a").allocations
    (moved,) = scheduler.schedule(move("evacuate"))
    assert (moved.host, essence(moved.allocation), moved.allocation.request.flavor) == (
        "b",
        essence(source),
        None,
    )


@pytest.mark.parametrize("emulator", ["share", "isolate"])
def test_isolated_threads_are_told_from_an_isolated_emulator(emulator):
    specs = {"hw:cpu_thread_policy": "isolate", "hw:emulator_threads_policy": emulator}
    fleet = make_fleet([make_host(name, legacy=True) for name in "ab"])
    request = make_request(2, 2048, specs, pinned=True, instance="vm")
    (moved,) = Scheduler(without_requests(booted(fleet, request).fleet)).schedule(move("migrate"))
    assert_valid_allocation(fleet.host("b"), request, moved.allocation)


def test_of_several_stored_policies_every_scheduler_takes_the_same():
    member = {"instance": "vm", "server_group": "g", "resources": {"VCPU": 1, "MEMORY_MB": 512}}
    scheduler = Scheduler(
        make_fleet([small_host("a"), small_host("b"), small_host("c", allocations=[member])])
    )
    for host, policy in (("b", "soft-anti-affinity"), ("a", "anti-affinity")):
        scheduler.schedule(make_request(force_hosts=[host], server_group={"name": "g", "policy": policy}))
    restarted = Scheduler(scheduler.store)
    assert scheduler.rank(move("migrate")) == restarted.rank(move("migrate")) == []


def test_an_imported_member_takes_its_groups_policy_from_the_others():
    member = {"instance": "vm", "server_group": "g", "resources": {"VCPU": 1, "MEMORY_MB": 512}}
    fleet = make_fleet([small_host("a", allocations=[member]), small_host("b"), small_host("c")])
    scheduler = booted(fleet, make_request(server_group={"name": "g", "policy": "anti-affinity"}), conf())
    assert names(scheduler.rank(move("migrate"))) == ["c"]


@given(strategies.hosts(), strategies.requests())
def test_whatever_fitted_a_host_can_move_to_its_twin_without_a_stored_request(host, request):
    allocation = hardware.fit(host, attrs.evolve(request, instance="vm"), CONFIG, DEVICE_PROFILES)
    if not allocation:
        return
    source = hardware.claim(host, attrs.evolve(allocation, request=None))
    others = tuple(attrs.evolve(one, instance=f"twin-{one.instance}") for one in host.allocations)
    twin = attrs.evolve(host, name="twin", allocations=others, enabled=True, up=True)
    (moved,) = Scheduler(make_fleet([source, twin]), ANY_DEVICE_MOVES).schedule(move("live-migrate"))
    assert essence(moved.allocation)[1:] == essence(allocation)[1:]


def migrated_guest_that_its_image_pinned():
    scheduler = booted(small_fleet(), make_request(instance="vm", image=PINNING_IMAGE))
    assert migrate_requests(scheduler.store).migrated == ("vm",)
    return scheduler


@pytest.mark.parametrize("operation", ["rebuild", "evacuate"])
@pytest.mark.parametrize("keys", [{}, {"flavor": flavor()}], ids=["image", "flavor and image"])
def test_after_the_data_migration_a_move_may_still_name_the_image_that_pins(operation, keys):
    (moved,) = migrated_guest_that_its_image_pinned().schedule(move(operation, image=PINNING_IMAGE, **keys))
    assert moved.allocation.resources["PCPU"] == 2


def test_after_the_data_migration_a_resize_that_unpins_warns():
    with pytest.warns(NumaschedWarning, match="vm is pinned, and this flavor is not"):
        migrated_guest_that_its_image_pinned().schedule(move("resize", flavor=flavor(1)))


PINNED_BY_IMAGE = {"properties": {"hw_cpu_policy": "dedicated", "hw_mem_page_size": "1GB"}}


def imported_gpu_guest():
    """Pinned by an image that the store does not know, with a GPU, a VF by alias and a VF for a port."""
    keys = {"hugepages": {GB: 4}, "devices": [make_gpus(tags={"live_migratable": "true"}), make_nic()]}
    fleet = make_fleet([make_host("a", **keys), make_host("b", **keys), make_host("bare", memory_mb=262144)])
    specs = {"pci_passthrough:alias": "gpu:1,vf:1", "hw:mem_page_size": "any"}
    request = make_request(2, 2048, specs, sriov="physnet0", image=PINNED_BY_IMAGE, instance="vm")
    document = dump(without_requests(booted(fleet, request, CONFIG).fleet))
    for entry in document["hosts"][0]["allocations"][0]["devices"]:
        del entry["requester"]
    return Scheduler(document, CONFIG)


@pytest.mark.parametrize("operation", ["migrate", "live-migrate", "evacuate", "rebuild"])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"flavor": flavor()},
        {"flavor": flavor(2, 2048, {"pci_passthrough:alias": "vf:1,gpu:1"})},
        {"flavor": flavor(page_size="any"), "image": PINNED_BY_IMAGE},
        {"image": {"properties": {"hw_numa_nodes": "1", "hw_mem_page_size": "1048576"}}},
        {"ports": [{"id": "p", "vnic_type": "direct", "physnet": "physnet0"}]},
    ],
)
def test_an_imported_guest_keeps_just_what_it_holds_however_much_the_move_repeats(operation, keys):
    scheduler = imported_gpu_guest()
    (source,) = scheduler.fleet.host("a").allocations
    (moved,) = scheduler.schedule(move(operation, **keys))
    assert essence(moved.allocation) == essence(source)
    assert scheduler.schedule(move(operation))[0].host == moved.host
    scheduler.confirm("vm")
    assert essence(scheduler.schedule(move("migrate"))[0].allocation) == essence(source)


@pytest.mark.parametrize(
    ("operation", "keys", "words"),
    [
        ("migrate", {"flavor": flavor(1)}, "flavor.vcpus = 1: the instance has 2"),
        ("rebuild", {"flavor": flavor(2, 512)}, "flavor.memory_mb = 512"),
        ("live-migrate", {"flavor": flavor(2, 2048, {"hw:cpu_policy": "shared"})}, "CPU policy"),
        ("rebuild", {"image": {"properties": {"hw_numa_nodes": "2"}}}, "cells"),
        ("rebuild", {"image": {"properties": {"hw_mem_page_size": "2MB"}}}, "cells"),
        ("rebuild", {"flavor": flavor(2, 2048, {"pci_passthrough:alias": "gpu:2"})}, "devices"),
    ],
)
def test_only_a_resize_changes_an_imported_guest(operation, keys, words):
    with pytest.raises(InvalidRequest, match=f"{words}.*use resize"):
        imported_gpu_guest().schedule(move(operation, **keys))


@pytest.mark.parametrize("stored", [True, False])
def test_a_move_keeps_a_port_that_was_attached_since_the_boot(stored):
    ports = [{"id": name, "vnic_type": "direct", "physnet": "physnet0"} for name in ("first", "later")]
    fleet = booted(
        small_fleet(devices=[make_nic()]), make_request(cells=1, instance="vm", ports=ports[:1])
    ).fleet
    scheduler = Scheduler(fleet if stored else without_requests(fleet))
    scheduler.attach_port("vm", {**ports[1], "numa_affinity_policy": "required"})
    (moved,) = scheduler.schedule(move("migrate", ports=ports[:1]))
    assert [entry.requester for entry in moved.allocation.devices] == ["first", "later"]
    assert moved.allocation.request.ports[1].numa_affinity_policy == "required"


def test_after_the_data_migration_a_migration_with_the_old_flavor_stays_pinned():
    (moved,) = migrated_guest_that_its_image_pinned().schedule(move("migrate", flavor=flavor()))
    assert moved.allocation.resources["PCPU"] == 2


@pytest.mark.parametrize("policy", ["shared", "mixed"])
def test_after_the_data_migration_a_move_may_still_name_an_image_that_the_flavor_overruled(policy):
    image = {"id": "any", "properties": {"hw_cpu_policy": policy}}
    scheduler = booted(small_fleet(), make_request(pinned=True, instance="vm", image=image))
    migrate_requests(scheduler.store)
    assert scheduler.schedule(move("evacuate", image=image))[0].allocation.resources["PCPU"] == 2


def test_a_guest_with_whole_cores_can_be_rebuilt_after_its_host_is_reshaped():
    request = make_request(2, 2048, {"hw:cpu_thread_policy": "isolate"}, pinned=True, instance="vm")
    scheduler = booted(small_fleet(legacy=True), request)
    with pytest.warns(NumaschedWarning, match="keep their whole cores"):
        reshape(scheduler.store, "a")
    assert scheduler.schedule(move("rebuild", image={"id": "new"}))[0].host == "a"


@pytest.mark.parametrize("key", ["accel:device_profile", "accel:device_profile.0"])
@pytest.mark.parametrize("count", [1, 3], ids=["shrunk", "grown"])
def test_only_a_resize_follows_a_profile_that_has_changed_its_count(key, count):
    fleet = make_fleet(small_fleet(devices=[make_gpus(4)]).hosts, device_profiles=DEVICE_PROFILES)
    request = make_request(2, 2048, {key: "two-gpus"}, cells=1, instance="vm")
    scheduler = booted(fleet, request, ANY_DEVICE_MOVES)
    (source,) = scheduler.fleet.host("a").allocations
    scheduler.store.set_device_profile({"name": "two-gpus", "groups": [{"resources:PGPU": str(count)}]})
    for operation in ("live-migrate", "evacuate"):
        assert essence(scheduler.schedule(move(operation))[0].allocation) == essence(source)
        scheduler.confirm("vm")
    assert len(scheduler.schedule(move("resize", flavor=dump(request.flavor)))[0].allocation.devices) == count
