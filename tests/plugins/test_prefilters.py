import pytest

from numasched.testing import make_host, make_request
from tests.plugins.support import host_in, passing, scheduler_with


def switched_on(hosts, *switches):
    return scheduler_with(hosts, groups={"scheduler": dict.fromkeys(switches, True)})


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ((), ["abc"] * 3),
        (("limit_tenants_to_placement_aggregate",), ["ab", "b", "abc"]),
        (
            ("limit_tenants_to_placement_aggregate", "placement_aggregate_required_for_tenants"),
            ["ab", "b", ""],
        ),
    ],
)
def test_a_project_keeps_to_the_aggregates_that_name_it(switches, expected):
    hosts = [
        host_in("a", {"filter_tenant_id": "p1"}),
        host_in("b", {"filter_tenant_id1": "p1", "filter_tenant_id2": "p2"}),
        host_in("c", {"filter_tenant_id": "p3,p4", "owner": "p3"}),
    ]
    scheduler = switched_on(hosts, *switches)
    assert [passing(scheduler, make_request(project_id=each)) for each in ("p1", "p2", "p3")] == expected


def requiring(*traits):
    return {f"trait:{trait}": "required" for trait in traits}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "c"),
        ({"extra_specs": requiring("CUSTOM_A")}, "ac"),
        ({"extra_specs": requiring("CUSTOM_B")}, "c"),
        ({"extra_specs": requiring("CUSTOM_A"), "image_properties": requiring("CUSTOM_B")}, "abc"),
    ],
)
def test_an_isolated_aggregate_is_for_requests_that_require_all_its_traits(keys, expected):
    traits = ["CUSTOM_A", "CUSTOM_B"]
    hosts = [
        host_in("a", requiring("CUSTOM_A"), traits=traits),
        host_in("b", requiring(*traits), {"other": "required"}, traits=traits),
        host_in("c", {"trait:CUSTOM_A": "forbidden"}, traits=traits),
    ]
    assert (
        passing(switched_on(hosts, "enable_isolated_aggregate_filtering"), make_request(**keys)) == expected
    )
    assert passing(switched_on(hosts), make_request(**keys)) == "abc"


@pytest.mark.parametrize(
    ("trait", "keys", "opens"),
    [
        ("COMPUTE_SECURITY_UEFI_SECURE_BOOT", {"extra_specs": {"os:secure_boot": "required"}}, True),
        ("HW_CPU_HYPERTHREADING", {"pinned": True, "extra_specs": {"hw:cpu_thread_policy": "require"}}, True),
        ("COMPUTE_NET_VIRTIO_PACKED", {"extra_specs": {"hw:virtio_packed_ring": "true"}}, False),
        ("COMPUTE_IMAGE_TYPE_RAW", {"image": {"disk_format": "raw"}}, False),
        ("COMPUTE_IMAGE_TYPE_RAW", {"extra_specs": requiring("COMPUTE_IMAGE_TYPE_RAW")}, True),
    ],
)
def test_an_implied_trait_opens_an_isolated_aggregate_where_it_does_in_nova(trait, keys, opens):
    hosts = [host_in("a", requiring(trait), traits=[trait])]
    switches = ("enable_isolated_aggregate_filtering", "query_placement_for_image_type_support")
    assert passing(switched_on(hosts, *switches), make_request(**keys)) == "a" * opens


@pytest.mark.parametrize(
    ("disk_format", "expected"), [("qcow2", "a"), ("raw", ""), ("odd", "ab"), (None, "ab")]
)
def test_a_host_must_support_the_images_format(disk_format, expected):
    hosts = [make_host("a", traits=["COMPUTE_IMAGE_TYPE_QCOW2"]), make_host("b")]
    asked = make_request(image={"disk_format": disk_format})
    assert passing(switched_on(hosts, "query_placement_for_image_type_support"), asked) == expected
    assert passing(switched_on(hosts), asked) == "ab"


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"hw_disk_bus": "scsi", "hw_vif_model": "spapr-vlan"}, "a"),
        ({"hw_cdrom_bus": "scsi", "hw_video_model": "vga"}, ""),
        ({"hw_disk_bus": "scsi", "hw_vif_model": "netfront"}, ""),
        ({"hw_disk_bus": "scsi", "hw_architecture": "armv7l"}, "ab"),
        ({"os_distro": "rhel"}, "ab"),
    ],
)
def test_a_host_must_support_the_images_devices(properties, expected):
    traits = ["COMPUTE_STORAGE_BUS_SCSI", "COMPUTE_NET_VIF_MODEL_SPAPR_VLAN"]
    hosts, asked = [make_host("a", traits=traits), make_host("b")], make_request(image_properties=properties)
    assert passing(switched_on(hosts, "image_metadata_prefilter"), asked) == expected
    assert passing(switched_on(hosts), asked) == "ab"


def test_a_feature_needs_its_trait():
    hosts = [make_host("a", traits=["COMPUTE_SOUND_MODEL_VIRTIO"]), make_host("b")]
    assert passing(switched_on(hosts), make_request(extra_specs={"hw:sound_model": "virtio"})) == "a"


@pytest.mark.parametrize(
    ("disabled", "expected"), [(False, {"a": "PCPU", "b": "VCPU"}), (True, {"a": "PCPU"})]
)
def test_a_dedicated_guest_takes_pcpu_or_a_legacy_hosts_vcpu(disabled, expected):
    groups = {"workarounds": {"disable_fallback_pcpu_query": disabled}}
    scheduler = scheduler_with([make_host("a"), make_host("b", legacy=True)], groups=groups)
    (best,) = scheduler.select(make_request(pinned=True))
    claims = {one.host: one.allocation.resources for one in (best, *best.alternates)}
    assert claims == {host: {resource: 2, "MEMORY_MB": 2048} for host, resource in expected.items()}
