"""Providers under running guests: reports that change them, their devices, and changes in place."""

import attrs
import pytest

from numasched import (
    InvalidRequest,
    NoValidHost,
    NumaschedWarning,
    Scheduler,
    dump,
    hardware,
    load_fleet,
    open_store,
    planning,
)
from numasched.operations import audit
from numasched.testing import (
    CONFIG,
    assert_valid_allocation,
    make_fleet,
    make_gpus,
    make_host,
    make_nic,
    make_request,
)
from tests.features.test_providers import (
    A_LARGE_VGPU,
    EGRESS,
    LARGE,
    POLICY,
    SMALL,
    boot,
    held,
    port,
    refusal,
)

GPU = "0000:10:00.0"
ON_GPU = {**LARGE, "cell": 0, "device": GPU, "mdev_type": "nvidia-22"}
CEPH = {"name": "ceph", "resources": {"DISK_GB": 100}, "traits": ["CUSTOM_SSD"], "hosts": ["a"]}


def vgpu(instance=None, specs=A_LARGE_VGPU, **keys):
    return make_request(2, 2048, specs, cells=1, instance=instance, **keys)


def cloud(providers=(ON_GPU,), url="memory://", **keys):
    store = open_store(url)
    store.import_fleet(make_fleet([make_host("a", providers=providers, **keys)], shared_providers=[CEPH]))
    return store, Scheduler(store, CONFIG)


@pytest.mark.parametrize(
    "change",
    [{"name": "new"}, {"name": "new", "device": "0000:20:00.0"}, {"name": "new", "device": None}],
    ids=["renamed", "renumbered", "without an address"],
)
def test_a_vgpu_is_not_given_again_under_another_name(change, tmp_path):
    store, scheduler = cloud(url=f"sqlite:///{tmp_path}/fleet.db")
    with store:
        boot(scheduler, vgpu("vm"))
        for memory_mb in (65536, 131072):  # a later report must not forget it
            report = make_host("a", providers=[ON_GPU | change, SMALL], memory_mb=memory_mb)
            assert store.report("a", hardware=report) == ["vm"]
            assert refusal(scheduler, vgpu()).code == "insufficient-resource"
        assert held(boot(scheduler, vgpu("other", {"resources:VGPU": 1})))[0][0] == "small"
        assert [finding.kind for finding in audit(store).findings] == ["hardware-missing"]
        with pytest.warns(NumaschedWarning, match="no provider large"):
            assert load_fleet(dump(scheduler.fleet)) == scheduler.fleet
        scheduler.release("vm")
        assert held(boot(scheduler, vgpu())) == [("new", {"VGPU": 1}, None)]


def test_a_provider_that_appears_later_or_has_another_type_is_not_withheld():
    store, scheduler = cloud()
    boot(scheduler, vgpu("vm"))
    other_type = {**ON_GPU, "name": "other", "device": "0000:20:00.0", "mdev_type": "nvidia-23"}
    later = {**ON_GPU, "name": "later", "device": "0000:30:00.0"}
    store.report("a", hardware=make_host("a", providers=[other_type]))
    store.report("a", hardware=make_host("a", providers=[other_type, later]))
    assert {held(boot(scheduler, vgpu()))[0][0] for _ in range(2)} == {"other", "later"}


def test_the_bandwidth_of_a_renamed_interface_stays_charged_to_its_pf():
    store, scheduler = cloud((), devices=[make_nic(bandwidth=1000)])
    boot(scheduler, make_request(instance="vm", ports=[port(600)]))
    host = scheduler.fleet.host("a")
    renamed = [attrs.evolve(provider, name="eth7") for provider in host.providers]
    assert store.report("a", hardware=attrs.evolve(host, providers=renamed, allocations=())) == ["vm"]
    assert refusal(scheduler, make_request(ports=[port(401)])).found == 400
    assert held(boot(scheduler, make_request(ports=[port(400)]))) == [("eth7", {EGRESS: 400}, "p")]


@pytest.mark.parametrize("group", ["", "1"])
@pytest.mark.parametrize(
    ("change", "traits", "words"),
    [
        ({"traits": []}, ["HW_CPU_X86_AVX2"], "the trait CUSTOM_LARGE"),
        ({}, [], "the trait HW_CPU_X86_AVX2"),
        ({"cell": 1}, ["HW_CPU_X86_AVX2"], "is not on cell 0"),
        ({"device": "0000:20:00.0"}, ["HW_CPU_X86_AVX2"], f"no longer on the device {GPU}"),
    ],
)
def test_a_report_names_a_guest_whose_provider_changed_though_its_disk_is_shared(
    change, traits, words, group
):
    store, scheduler = cloud(traits=["HW_CPU_X86_AVX2"])
    names = ("trait:HW_CPU_X86_AVX2", "trait:CUSTOM_SSD", f"trait{group}:CUSTOM_LARGE")
    boot(scheduler, vgpu("vm", {f"resources{group}:VGPU": 1, **dict.fromkeys(names, "required")}, root_gb=10))
    assert audit(store).findings == ()
    assert store.report("a", hardware=make_host("a", providers=[ON_GPU | change], traits=traits)) == ["vm"]
    (finding,) = audit(store).findings
    assert words in finding.problem
    assert store.report("a", hardware=make_host("a", providers=[ON_GPU], traits=["HW_CPU_X86_AVX2"])) == []


def test_a_gpu_with_mediated_devices_is_never_given_whole():
    whole = make_request(extra_specs={"pci_passthrough:alias": "gpu:1"})
    host = make_host(devices=[make_gpus()], providers=[ON_GPU])
    assert refusal(Scheduler(make_fleet([host]), CONFIG), whole).code == "no-free-device"
    with pytest.raises(AssertionError, match="taken whole"):
        assert_valid_allocation(
            host, whole, hardware.fit(make_host(devices=[make_gpus()]), whole, CONFIG), CONFIG
        )


def test_a_gpu_that_is_held_whole_gives_no_mediated_device():
    store, scheduler = cloud((), devices=[make_gpus()])
    boot(scheduler, make_request(extra_specs={"pci_passthrough:alias": "gpu:1"}, instance="vm"))
    store.report("a", hardware=make_host("a", devices=[make_gpus()], providers=[ON_GPU]))
    assert refusal(scheduler, vgpu()).code == "insufficient-resource"
    scheduler.release("vm")
    assert held(boot(scheduler, vgpu()))


def resize_in_place(scheduler, request):
    resize = {"instance": "vm", "operation": "resize", "in_place": True, "flavor": request.flavor}
    return scheduler.schedule(resize)[0].allocation


def test_a_disabled_gpu_keeps_its_vgpus_and_gives_no_more():
    store, scheduler = cloud([ON_GPU | {"resources": {"VGPU": 4}}], devices=[make_gpus()])
    boot(scheduler, vgpu("vm"))
    scheduler.reserve("acme", vgpu(project_id="acme"), count=1)
    assert store.disable_device("a", GPU) == ["acme/slot-1", "vm"]
    assert refusal(scheduler, vgpu()).code == "insufficient-resource"
    with pytest.raises(NoValidHost):
        scheduler.schedule(vgpu(project_id="acme", reservation="acme"))
    assert held(resize_in_place(scheduler, make_request(1, 1024, A_LARGE_VGPU, cells=1)))
    store.enable_device("a", GPU)
    assert held(boot(scheduler, vgpu()))


def test_on_an_overfull_provider_a_guest_can_shrink_in_place_but_not_grow():
    store, scheduler = cloud()
    boot(scheduler, make_request(instance="vm", root_gb=50))
    store.set_shared_provider(CEPH | {"resources": {"DISK_GB": 10}})
    with pytest.raises(NoValidHost):
        resize_in_place(scheduler, make_request(root_gb=51))
    assert held(resize_in_place(scheduler, make_request(1, root_gb=50))) == [("ceph", {"DISK_GB": 50}, None)]


def test_a_rebuild_finds_its_images_traits_only_on_the_guests_own_providers():
    _, scheduler = cloud([SMALL, LARGE])
    boot(scheduler, vgpu("vm", root_gb=10))

    def rebuild(trait):
        image = {"properties": {f"trait:{trait}": "required"}}
        return scheduler.schedule({"instance": "vm", "operation": "rebuild", "image": image})

    with pytest.raises(NoValidHost, match="without the trait CUSTOM_SMALL"):
        rebuild("CUSTOM_SMALL")
    assert rebuild("CUSTOM_SSD")


@pytest.mark.parametrize(
    ("vfs", "cell", "words"),
    [
        (4, 1, "too far from the providers with room"),
        (1, 0, "providers with room for the ports have too few"),
    ],
)
def test_a_port_that_cannot_be_attached_for_bandwidth_does_not_blame_the_devices(vfs, cell, words):
    _, scheduler = cloud((), devices=[make_nic(bandwidth=100), make_nic(vfs=vfs, cell=cell, bandwidth=1000)])
    boot(scheduler, make_request(cells=1, instance="vm", ports=[port(200 if cell == 0 else 50)]))
    with pytest.raises(NoValidHost, match=words):
        scheduler.attach_port("vm", port(200, "q"))


def test_stranded_room_counts_only_the_providers_that_suit_the_guest():
    request = make_request(1, 128, {**A_LARGE_VGPU, POLICY: "required"}, pinned=True)
    scheduler = Scheduler(make_fleet([make_host(providers=[SMALL, LARGE], shared_cores=0)]))
    first = boot(
        scheduler, make_request(16, 128, {**A_LARGE_VGPU, POLICY: "required"}, pinned=True, instance="vm")
    )
    full = attrs.evolve(
        scheduler.fleet.hosts[0], allocations=(attrs.evolve(first, providers=(), request=None),)
    )
    result = planning.capacity(Scheduler(make_fleet([full])), request)
    assert (result.total, result.stranded, result.stranded_resources["VGPU"]) == (0, 1, 1)


@pytest.mark.parametrize("key", ["resources.1:VGPU", f"resources{'x' * 65}:VGPU", "trait[1]:CUSTOM_LARGE"])
@pytest.mark.filterwarnings("ignore:unknown extra spec")
def test_a_group_with_a_malformed_suffix_is_refused(key):
    with pytest.raises(InvalidRequest, match="suffix") as raised:
        cloud()[1].schedule({"flavor": {"vcpus": 1, "memory_mb": 128, "extra_specs": {key: "1"}}})
    assert (raised.value.key, raised.value.value) == (key, "1")


def test_making_room_names_a_shared_provider_as_what_prevents_a_proof():
    hosts = [
        make_host(name, devices=[make_nic(bandwidth=100), make_nic(cell=1, bandwidth=100)]) for name in "ab"
    ]
    scheduler = Scheduler(make_fleet(hosts, shared_providers=[CEPH | {"hosts": ["a", "b"]}]))
    for _ in range(2):
        boot(scheduler, make_request(cells=1, root_gb=10, ports=[port(60)], force_hosts=["a"]))
    room = planning.make_room(scheduler, make_request(cells=1, root_gb=10, ports=[port(90), port(90, "q")]))
    assert room.outcome == "not-found" and "shared provider" in room.reason
