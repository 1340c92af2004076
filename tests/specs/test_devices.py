import pytest

from numasched.conf import load_config
from numasched.errors import InvalidRequest
from numasched.model import Device, DeviceProfile, DeviceType
from numasched.model._internal import DeviceKind, FunctionRequest, Locality, PciePolicy
from numasched.specs import guest_of
from tests.specs.requests import keys, request

IDS = {"vendor_id": "10de", "product_id": "20b5"}
PROFILES = [
    DeviceProfile(
        "crypto",
        (
            keys("resources:FPGA=2 trait:CUSTOM_A=required trait:CUSTOM_B=forbidden accel:bitstream_id=x"),
            keys("resources:CUSTOM_QAT=1"),
        ),
    ),
    DeviceProfile("empty", (keys("trait:CUSTOM_A=required"),)),
    DeviceProfile("huge", (keys("resources:FPGA=257"),)),
]


def kind(type="type-PCI", tags="", traits=(), **fields):
    device = Device(
        "0000:01:00.0", type=DeviceType(type), tags=keys(tags), traits=frozenset(traits), **IDS | fields
    )
    return DeviceKind.of(device)


def with_alias(in_placement=False, **fields):
    alias = {"name": "gpu", **IDS, **fields}
    return load_config({"pci": {"alias": alias}, "filter_scheduler": {"pci_in_placement": in_placement}})


@pytest.mark.parametrize(
    ("fields", "taken", "left"),
    [
        ({"vendor_id": "10DE"}, kind(), kind(product_id="1db4")),
        ({}, kind("type-VF", "physical_network=a"), kind("type-PF")),
        ({}, kind(), kind("vdpa")),
        ({}, kind(tags="remote_managed=false"), kind(tags="remote_managed=true")),
        ({"device_type": "type-PF"}, kind("type-PF"), kind()),
        ({"live_migratable": "no"}, kind(tags="live_migratable=false"), kind()),
        ({"resource_class": "gpu", "traits": "fast"}, kind(), kind(vendor_id="8086")),
        ({"in_placement": True, "resource_class": "gpu"}, kind(resource_class="CUSTOM_GPU"), kind()),
        (
            {"in_placement": True, "resource_class": "gpu"},
            kind(resource_class="gpu"),
            kind(resource_class="PGPU"),
        ),
        (
            {"in_placement": True, "traits": "a, b"},
            kind(traits=["CUSTOM_A", "CUSTOM_B"]),
            kind(traits=["CUSTOM_A"]),
        ),
    ],
)
def test_an_alias_takes_what_equals_its_entry(fields, taken, left):
    (wanted,) = guest_of(request("pci_passthrough:alias=gpu:1"), with_alias(**fields)).devices
    assert wanted.accepts(taken)
    assert not wanted.accepts(left)


@pytest.mark.parametrize(("text", "counts"), [("gpu:1, gpu : 2", [3]), ("gpu:0", []), ("gpu:256", [256])])
def test_an_alias_makes_one_request(text, counts):
    devices = guest_of(request({"pci_passthrough:alias": text}), with_alias()).devices
    assert [(device.requester, device.count) for device in devices] == [("gpu", count) for count in counts]


@pytest.mark.parametrize(
    ("vnic_type", "taken", "left"),
    [
        ("direct", kind("type-VF", "physical_network=a"), kind("type-VF", "physical_network=b")),
        ("macvtap", kind("type-VF", "physical_network=a"), kind("type-VF")),
        ("virtio-forwarder", kind("type-VF", "physical_network=a"), kind("type-PCI", "physical_network=a")),
        ("direct-physical", kind("type-PF", "physical_network=a"), kind("type-VF", "physical_network=a")),
        ("vdpa", kind("vdpa", "physical_network=a"), kind("vdpa", "physical_network=a remote_managed=true")),
        (
            "remote-managed",
            kind("type-VF", "physical_network=a remote_managed=true"),
            kind("type-VF", "physical_network=a"),
        ),
    ],
)
def test_a_port_takes_its_type_on_its_physnet(vnic_type, taken, left):
    (wanted,) = guest_of(request(ports=[{"vnic_type": vnic_type, "physnet": "a"}])).devices
    assert wanted.accepts(taken)
    assert not wanted.accepts(left)


def test_every_port_gives_its_network_and_sriov_ports_a_device():
    ports = [{"physnet": "a"}, {"tunneled": True}, {"vnic_type": "direct", "physnet": "b"}]
    guest = guest_of(request(ports=[*ports, {"id": "p", "vnic_type": "direct"}]))
    assert (guest.physnets, guest.tunneled) == ({"a", "b"}, True)
    assert [device.requester for device in guest.devices] == ["port-2", "p"]
    assert guest.devices[1].accepts(kind("type-VF"))


@pytest.mark.parametrize(
    ("specs", "image", "policies"),
    [
        ("", "", ["preferred", "legacy", "required"]),
        ("hw:pci_numa_affinity_policy=socket", "", ["preferred", "socket", "socket"]),
        ("", "hw_pci_numa_affinity_policy=socket", ["preferred", "socket", "socket"]),
    ],
)
def test_the_guests_policy_wins_over_an_aliass_and_yields_to_a_ports(specs, image, policies):
    ports = [{"vnic_type": "direct", "numa_affinity_policy": "preferred"}, {"vnic_type": "direct"}]
    guest = guest_of(
        request(f"{specs} pci_passthrough:alias=gpu:1", image, ports), with_alias(numa_policy="required")
    )
    assert [device.policy for device in guest.devices] == policies
    assert not guest.required_traits


def test_a_profile_makes_one_request_for_each_group_and_key():
    specs = "hw:numa_nodes=2 accel:device_profile.1=crypto accel:device_profile=crypto"
    guest = guest_of(request(specs), device_profiles=iter(PROFILES))
    assert [(device.count, device.guest_cell) for device in guest.devices] == [
        (2, None),
        (1, None),
        (2, 1),
        (1, 1),
    ]
    assert {(device.requester, device.policy) for device in guest.devices} == {("crypto", "preferred")}
    assert guest.devices[0].accepts(kind("type-PF", resource_class="FPGA", traits=["CUSTOM_A"]))
    assert not guest.devices[0].accepts(kind(resource_class="FPGA", traits=["CUSTOM_A", "CUSTOM_B"]))
    assert not guest.devices[0].accepts(kind(resource_class="FPGA"))
    assert (set(guest.resources), guest.required_traits) == ({"VCPU", "MEMORY_MB"}, set())


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        ("pci_passthrough:alias=gpus:1", "did you mean gpu"),
        ("accel:device_profile=cripto", "did you mean crypto"),
        ("accel:device_profile=empty", "names no device"),
        ("accel:device_profile=huge", "limit of 256"),
    ],
)
def test_what_the_configuration_or_the_fleet_lacks_is_refused(specs, cause):
    with pytest.raises(InvalidRequest, match=cause):
        guest_of(request(specs), with_alias(), PROFILES)


@pytest.mark.parametrize(
    ("specs", "image", "functions"),
    [
        ("accel:functions=A,A,B", "", [(("A", "A", "B"), None)]),
        ("", "accel_functions=A", [(("A",), None)]),
        ("accel:functions=A,B", "accel_functions=B,A", [(("A", "B"), None)]),
        ("hw:numa_nodes=1 accel:functions.0=B", "accel_functions=A", [(("A",), None), (("B",), 0)]),
    ],
)
def test_flavor_and_image_name_one_list_of_functions(specs, image, functions):
    assert guest_of(request(specs, image)).functions == tuple(
        FunctionRequest(functions=names, guest_cell=cell) for names, cell in functions
    )


@pytest.mark.parametrize(
    ("specs", "locality"),
    [
        ("locality:l3=required locality:pcie=paired", Locality(l3=True, pcie=PciePolicy.PAIRED)),
        ("locality:links=required locality:distinct_pfs=True", Locality(links=True, distinct_pfs=True)),
        ("locality:l3=preferred locality:pcie=preferred locality:distinct_pfs=false", Locality()),
    ],
)
def test_locality_keys_turn_preferences_into_requirements(specs, locality):
    assert guest_of(request(specs)).locality == locality
