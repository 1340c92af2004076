import pytest

from numasched.conf import load_config
from numasched.errors import InvalidConfig, NumaschedWarning
from numasched.formats._importers.device_spec import parse_device_specs, spec_for
from numasched.model import Device, DeviceType
from numasched.model._guest import DeviceKind
from numasched.specs import guest_of
from numasched.testing import make_request
from tests.importers.helpers import EXAMPLES, one_host

DEVICES = {
    "pf": Device("0000:0a:00.0", "8086", "1572", DeviceType.PF),
    "vf": Device("0000:0b:02.1", "8086", "154c", DeviceType.VF, parent="0000:0a:00.0"),
    "gpu": Device("0001:0a:1f.7", "10de", "0710"),
}


@pytest.mark.parametrize(
    ("source", "selected"),
    [
        ({}, "pf vf gpu"),
        ({"vendor_id": "10DE", "product_id": "*"}, "gpu"),
        ({"product_id": "710"}, "gpu"),
        ({"vendor_id": "0x8086", "product_id": "1572"}, "pf"),
        ({"address": "0000:0A:00.0"}, "pf vf"),
        ({"address": "0:a:0.0", "product_id": "154c"}, "vf"),
        ({"address": "0000:0a:00.*"}, "pf"),
        ({"address": "0a:00.0"}, "pf"),
        ({"address": "*:0a:*.*"}, "pf gpu"),
        ({"address": ":0b:"}, "vf"),
        ({"address": ".7"}, "gpu"),
        ({"address": "1f"}, "gpu"),
        ({"address": {"bus": "0[a-b]", "function": "[0-1]"}}, "pf vf"),
        ({"address": {"slot": "1"}}, "gpu"),
        ({"address": {"domain": "0000", "bus": "0a", "slot": "00", "function": "0"}}, "pf vf"),
        ({"devname": "eth0"}, "pf vf"),
        ({"devname": "eth9"}, ""),
        ('[{"product_id": "154c"}, {"vendor_id": "10de"}]', "vf gpu"),
    ],
    ids=str,
)
def test_a_spec_selects_as_in_nova(source, selected):
    specs, netdevs = parse_device_specs(source), {"eth0": "0000:0a:00.0"}
    assert [name for name, device in DEVICES.items() if spec_for(device, specs, netdevs)] == selected.split()


def test_the_first_matching_spec_gives_tags_class_and_traits():
    first = {"physical_network": None, "trusted": True, "managed": "NO", "rack": 7}
    first |= {"vendor_id": "10de", "resource_class": "a100-gpu", "traits": "gold, HW_NIC_SRIOV,CUSTOM_X"}
    specs = parse_device_specs([first, {"resource_class": "pgpu"}])
    gpu, pf = (spec_for(DEVICES[name], specs).applied_to(DEVICES[name]) for name in ("gpu", "pf"))
    assert gpu.tags == {"trusted": "true", "managed": "false", "rack": "7"}
    assert (gpu.resource_class, gpu.traits) == (
        "CUSTOM_A100_GPU",
        {"CUSTOM_GOLD", "HW_NIC_SRIOV", "CUSTOM_X"},
    )
    assert (pf.tags, pf.resource_class) == ({}, "PGPU")


@pytest.mark.parametrize("key", ["resource_class", "traits"])
@pytest.mark.parametrize("name", ["a100-40g", "CUSTOM_A100-40G", "custom-a100", "pci-device", "hw-nic-sriov"])
def test_an_alias_finds_the_device_whose_spec_has_the_same_name(key, name):
    ids = {"vendor_id": "10de", "product_id": "0710"}
    (spec,) = parse_device_specs(ids | {key: name})
    alias = {"name": "gpu", key: name, **ids}
    conf = load_config({"pci": {"alias": alias}, "filter_scheduler": {"pci_in_placement": True}})
    (wanted,) = guest_of(make_request(1, 512, {"pci_passthrough:alias": "gpu:1"}), conf).devices
    assert wanted.accepts(DeviceKind.of(spec.applied_to(DEVICES["gpu"])))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("vendor_id=8086", "is not JSON"),
        ("[1]", "must be an object"),
        ('{"vendor_id": 8086}', "vendor_id must be text"),
        ('{"vendor_id": "10000"}', "up to ffff"),
        ('{"vendor_id": "1", "vendor_id": "2"}', "twice"),
        ('{"address": "0:0:20.0"}', "slot must be .* up to 1f"),
        ('{"address": "0:0:0:0.0"}', "must look like"),
        ('{"address": {"bus": "*"}}', "not a regular expression"),
        ('{"address": {"func": "1"}}', "no field func"),
        ('{"address": "0a:", "devname": "eth0"}', "both address and devname"),
        ('{"managed": "perhaps"}', "must be true or false"),
    ],
)
def test_a_bad_spec_is_refused(source, message):
    with pytest.raises(InvalidConfig, match=f"device_spec = .*{message}"):
        one_host(EXAMPLES / "compute-1.xml", device_specs=source)


def test_a_misspelt_key_gets_a_warning():
    with pytest.warns(NumaschedWarning, match="did you mean vendor_id"):
        parse_device_specs({"vendorid": "8086"})


def test_without_a_spec_no_device_is_taken():
    assert one_host(EXAMPLES / "gpu-1.xml").devices == ()


def test_only_a_spec_that_selects_nothing_gets_a_warning():
    with pytest.warns(NumaschedWarning) as caught:
        one_host(EXAMPLES / "gpu-1.xml", device_specs=[{"vendor_id": "10de"}, {"vendor_id": "1002"}])
    assert [str(warning.message) for warning in caught] == [
        'device_spec {"vendor_id": "1002"} selects no device'
    ]


def test_a_network_device_that_no_port_can_get_gets_a_warning():
    with pytest.warns(NumaschedWarning, match="not known to be a PF or a VF"):
        one_host(EXAMPLES / "gpu-1.xml", device_specs={"physical_network": "a"})
