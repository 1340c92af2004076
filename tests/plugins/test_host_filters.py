import pytest

from numasched import NoValidHost
from numasched.testing import make_host, make_request
from tests.plugins.support import passing, running, scheduler_with

INTEL = {"vendor": "Intel", "features": ["aes", "avx2"], "maxphysaddr": {"bits": 46}}
KVM = ["x86_64", "kvm", "hvm"]


def test_only_compute_filter_minds_a_host_that_is_down():
    hosts = [make_host("a"), make_host("b", up=False), make_host("c", enabled=False)]
    assert passing(scheduler_with(hosts, ["ComputeFilter"])) == "a"
    assert passing(scheduler_with(hosts, ["AllHostsFilter"])) == "ab"


@pytest.mark.parametrize(
    ("key", "wanted", "expected"),
    [
        ("capabilities:cpu_info:vendor", "Intel", "a"),
        ("capabilities:cpu_info:features", "<all-in> aes avx2", "a"),
        ("capabilities:cpu_info", '<in> "AMD"', "b"),
        ("capabilities:cpu_info:vendor:deeper", "Intel", ""),
        ("capabilities:hypervisor_type", "QEMU", "ac"),
        ("capabilities:free_ram_mb", "<= 7680", "c"),
        ("capabilities:cpu_allocation_ratio", "4.0", "abc"),
        ("capabilities:rack", ">= 5", "b"),
        ("capabilities:power:feeds", "2", "a"),
        ("capabilities:__class__", "<in> Host", ""),
        ("rack", ">= 5", "bc"),
        ("hypervisor_type", "ironic", "b"),
        ("unheard_of", "1", "abc"),
        ("hw:maxphysaddr_bits", "46", "a"),
        ("hw:maxphysaddr_bits", "47", ""),
    ],
)
def test_capabilities_are_fields_and_statistics(key, wanted, expected):
    hosts = [
        make_host("a", cpu_info=INTEL, stats={"rack": 4, "power": '{"feeds": 2}'}),
        make_host("b", cpu_info={"vendor": "AMD"}, stats={"rack": 5}, hypervisor_type="ironic"),
        make_host("c", memory_mb=8192),
    ]
    scheduler = scheduler_with(hosts, ["ComputeCapabilitiesFilter"])
    assert passing(scheduler, make_request(extra_specs={key: wanted})) == expected


def test_a_capability_follows_claims_and_releases():
    scheduler = scheduler_with([make_host("a")], ["ComputeCapabilitiesFilter"])
    alone = make_request(extra_specs={"capabilities:num_instances": "0"})
    (selection,) = scheduler.schedule(alone)
    assert passing(scheduler, alone) == ""
    scheduler.release(selection.instance)
    assert passing(scheduler, alone) == "a"


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, "abcd"),
        ({"img_hv_requested_version": ">=99"}, "abcd"),
        ({"architecture": "AMD64"}, "ab"),
        ({"hw_architecture": "aarch64", "img_hv_type": "qemu"}, "bc"),
        ({"hw_architecture": "aarch64", "img_hv_type": "kvm"}, ""),
        ({"hw_vm_mode": "hvm", "img_hv_requested_version": ">=8.2, <10"}, "ac"),
        ({"hw_vm_mode": "hvm", "img_hv_requested_version": "!=8.2"}, "bc"),
        ({"hw_vm_mode": "hvm", "img_hv_requested_version": "\t>=\x1f8.2\x1f,<10\n"}, "ac"),
        ({"hw_vm_mode": "hvm", "img_hv_requested_version": ">9.1"}, "bc"),
        ({"hw_vm_mode": "hvm", "hw_maxphysaddr_bits": 46}, "abc"),
        ({"hw_vm_mode": "hvm", "hw_maxphysaddr_bits": 47}, "bc"),
    ],
)
def test_one_supported_kind_of_instance_must_suit_the_image(properties, expected):
    arm = ["aarch64", "qemu", "hvm"]
    hosts = [
        make_host("a", supported_instances=[KVM], hypervisor_version=8002000, cpu_info=INTEL),
        make_host("b", supported_instances=[KVM, arm], hypervisor_version=10000000),
        make_host("c", supported_instances=[arm]),
        make_host("d"),
    ]
    scheduler = scheduler_with(hosts, ["ImagePropertiesFilter"])
    assert passing(scheduler, make_request(image_properties=properties)) == expected


def test_an_image_without_an_architecture_has_the_configured_one():
    hosts = [make_host("a", supported_instances=[KVM]), make_host("b")]
    options = {"image_properties_default_architecture": "x86_64"}
    assert passing(scheduler_with(hosts, ["ImagePropertiesFilter"], **options)) == "a"


@pytest.mark.parametrize(
    ("images", "restrict", "expected"),
    [(["secret"], True, ["a", "b"]), (["secret"], False, ["a", "ab"]), ([], True, ["b", "b"])],
)
def test_isolated_images_and_hosts_keep_to_each_other(images, restrict, expected):
    scheduler = scheduler_with(
        [make_host("a"), make_host("b")],
        ["IsolatedHostsFilter"],
        isolated_hosts=["a"],
        isolated_images=images,
        restrict_isolated_hosts_to_isolated_images=restrict,
    )
    assert [passing(scheduler, make_request(image={"id": each})) for each in ("secret", "plain")] == expected


def test_a_rebuild_is_judged_by_its_new_image_alone():
    filters = ["ImagePropertiesFilter", "NumInstancesFilter"]
    scheduler = scheduler_with([make_host("a", supported_instances=[KVM])], filters, max_instances_per_host=1)
    scheduler.schedule(make_request(instance="vm"))

    def rebuild(architecture):
        image = {"id": architecture, "properties": {"hw_architecture": architecture}}
        return scheduler.schedule({"instance": "vm", "operation": "rebuild", "image": image})

    with pytest.raises(NoValidHost, match="unable to run aarch64"):
        rebuild("aarch64")
    assert rebuild("x86_64")[0].host == "a"


def test_every_weighed_metric_must_be_reported():
    hosts = [make_host("a", metrics={"x": 0, "y": 1}), make_host("b", metrics={"x": 1}), running("c")]
    groups = {"metrics": {"weight_setting": ["x=1", "y = 0"]}}
    assert passing(scheduler_with(hosts, ["MetricsFilter"], groups=groups)) == "a"
    assert passing(scheduler_with(hosts, ["MetricsFilter"])) == "abc"
