"""A compute node's vGPUs, encryption, TPM, persistent memory, image types and provider.yaml."""

import pytest

from numasched import Scheduler
from numasched.errors import InvalidConfig, InvalidFleet, NoValidHost, NumaschedWarning
from numasched.formats import dump, import_hosts
from numasched.model import Fleet
from numasched.testing import make_request
from tests.importers.helpers import EXAMPLES, Link, as_archive, edited, example, one_host, sysfs, written

CAPS = EXAMPLES / "compute-1.xml"
TPM = "COMPUTE_SECURITY_TPM_"
DOMCAPS = """<domainCapabilities>
  <devices>
    <disk supported='yes'><enum name='bus'><value>scsi</value><value>unheard-of</value></enum></disk>
    <tpm supported='yes'>
      <enum name='model'><value>tpm-crb</value></enum>
      <enum name='backendModel'><value>emulator</value></enum>
      <enum name='backendVersion'><value>2.0</value></enum>
    </tpm>
  </devices>
  <features><sev supported='yes'><maxGuests>400</maxGuests><maxESGuests>15</maxESGuests></sev></features>
</domainCapabilities>
"""


def gpu(bus, cell, **types):
    offered = "".join(
        f"<type id='{name}'><availableInstances>{count}</availableInstances></type>"
        for name, count in types.items()
    )
    return f"""<device><name>pci_0000_{bus:02x}_00_0</name><capability type='pci'>
        <domain>0</domain><bus>{bus}</bus><slot>0</slot><function>0</function>
        <product id='0x1eb8'/><vendor id='0x10de'/><numa node='{cell}'/>
        <capability type='mdev_types'>{offered}</capability></capability></device>\n"""


@pytest.fixture
def gpus(tmp_path):
    made = """<device><name>mdev_00000000_0000_0000_0000_000000000001_0000_02_00_0</name>
        <parent>pci_0000_02_00_0</parent><capability type='mdev'><type id='small'/></capability></device>"""
    text = made + gpu(1, 0, small=8, large=1) + gpu(2, 1, small=7, large=0) + gpu(3, 1, small=8, large=1)
    return [CAPS, written(tmp_path, "gpus.xml", text)]


def configured(tmp_path, conf, *paths, **options):
    return one_host([*(paths or [CAPS]), written(tmp_path, "nova.conf", conf)], name="n1", **options)


def provided(host):
    return {entry["name"]: entry["resources"] for entry in dump(host).get("providers", ())}


def placed(host, specs):
    """How many small guests with these extra specs the host takes."""
    scheduler, count = Scheduler(Fleet(hosts=(host,))), 0
    with pytest.raises(NoValidHost):
        while True:
            scheduler.schedule({"flavor": {"vcpus": 1, "memory_mb": 64, "extra_specs": specs}})
            count += 1
    return count


def test_each_gpu_is_a_provider_of_its_enabled_type(tmp_path, gpus):
    conf = "[devices]\nenabled_mdev_types = small, large\n[mdev_large]\ndevice_addresses = 0000:03:00.0\n"
    host = configured(tmp_path, conf + "mdev_class = CUSTOM_LARGE", *gpus)
    assert [(p.name, p.cell, p.device, p.mdev_type, p.resources) for p in host.providers] == [
        ("n1_pci_0000_01_00_0", 0, "0000:01:00.0", "small", {"VGPU": 8}),
        ("n1_pci_0000_02_00_0", 1, "0000:02:00.0", "small", {"VGPU": 8}),
        ("n1_pci_0000_03_00_0", 1, "0000:03:00.0", "large", {"CUSTOM_LARGE": 1}),
    ]
    assert placed(host, {"resources:CUSTOM_LARGE": 1}) == 1


def test_the_old_vgpu_names_are_read(tmp_path, gpus):
    conf = "[devices]\nenabled_vgpu_types = large\n[vgpu_large]\ndevice_addresses = 0000:01:00.0"
    assert provided(configured(tmp_path, conf, *gpus)) == {"n1_pci_0000_01_00_0": {"VGPU": 1}}


def test_max_instances_leaves_out_whole_devices(tmp_path, gpus):
    conf = "[devices]\nenabled_mdev_types = small\n[mdev_small]\nmax_instances = 20"
    assert list(provided(configured(tmp_path, conf, *gpus)).values()) == [{"VGPU": 8}] * 2


def test_sysfs_gives_mdev_types_and_encryption(tmp_path):
    tree = sysfs()
    device = next(path for path in tree if path.endswith("83:00.0/vendor")).removesuffix("/vendor")
    tree[f"{device}/mdev_supported_types/small/available_instances"] = "3"
    tree[f"{device}/mdev_supported_types/small/devices/0-1"] = Link("../../../0-1")
    tree |= {f"sys/module/kvm_amd/parameters/{kind}": "Y" for kind in ("sev", "sev_es", "sev_snp")}
    tree["sys/fs/cgroup/misc.capacity"] = "sev 410\nsev_es 99"
    archive = written(tmp_path, "sys.tar", as_archive(tree))
    assert provided(configured(tmp_path, "[devices]\nenabled_mdev_types = small", archive)) == {
        "n1_pci_0000_83_00_0": {"VGPU": 4},
        "n1_amd_sev": {"MEM_ENCRYPTION_CONTEXT": {"total": 410, "max_unit": 1}},
        "n1_amd_sev_snp": {"MEM_ENCRYPTION_CONTEXT": {"total": 99, "max_unit": 1}},
    }


@pytest.mark.parametrize(
    ("conf", "warning"),
    [
        ("smal", "no device offers it; did you mean small"),
        ("small,large", "large is not used"),
        ("small\n[mdev_small]\ndevice_addresses = 0000:09:00.0", "not offered by 0000:09:00.0"),
        ("large\n[mdev_large]\ndevice_addresses = 0000:02:00.0", "none is available"),
        ("small\n[mdev_small]\nmax_instances = 2\ndevice_addresses = 0000:01:00.0", "max_instances = 2"),
        ('small\n[pci]\ndevice_spec = {"vendor_id": "10de"}', "both whole and as mediated"),
    ],
)
def test_mdev_options_that_miss_are_warned_of(tmp_path, gpus, conf, warning):
    with pytest.warns(NumaschedWarning) as seen:
        configured(tmp_path, f"[devices]\nenabled_mdev_types = {conf}", *gpus)
    assert warning in str(seen[0].message)


@pytest.mark.parametrize(
    ("conf", "warning"),
    [
        ("[devices]\nenabled_mdev_types = a", "enabled_mdev_types: a on n1: no file lists"),
        ("[libvirt]\nfile_backed_memory = 1048576", "file_backed_memory is ignored"),
        ("[libvirt]\nimages_type = rbd", "shared_providers"),
        ("[workarounds]\nreserve_disk_resource_for_image_cache = true", "image_cache is ignored"),
        ("[compute]\nprovider_config_location = /nowhere", "provider_config_location: /nowhere has no"),
    ],
)
def test_an_option_without_effect_is_named(tmp_path, conf, warning):
    with pytest.warns(NumaschedWarning, match=warning):
        assert not configured(tmp_path, conf, disk_gb=100).providers


@pytest.mark.parametrize(
    ("conf", "error"),
    [
        ("[devices]\nenabled_mdev_types = a\n[mdev_a]\ndevice_addresses = 1:2", "device_addresses = '1:2'"),
        ("[devices]\nenabled_mdev_types = a\n[mdev_a]\nmdev_class = gpu", "mdev_class = 'gpu'"),
        ("[libvirt]\npmem_namespaces = ns0", "pmem_namespaces = 'ns0': must look like"),
        ("[libvirt]\npmem_namespaces = A:ns0,B:ns0", "ns0 is listed twice"),
        ("[libvirt]\nswtpm_enabled = perhaps", "swtpm_enabled = 'perhaps'"),
    ],
)
def test_a_bad_option_is_named(tmp_path, conf, error):
    with pytest.raises(InvalidConfig, match=f"nova.conf: .*{error}"):
        configured(tmp_path, conf)


def test_persistent_memory_is_counted_by_label(tmp_path):
    host = configured(tmp_path, "[libvirt]\npmem_namespaces = 4GB:ns0|ns1, small:ns2")
    assert host.resources == {"CUSTOM_PMEM_NAMESPACE_4GB": 2, "CUSTOM_PMEM_NAMESPACE_SMALL": 1}


def test_a_tpm_needs_its_option(tmp_path):
    specs = {"hw:tpm_version": "1.2"}
    assert placed(configured(tmp_path, "[libvirt]"), specs) == 0
    assert placed(configured(tmp_path, "[libvirt]\nswtpm_enabled = true"), specs) > 0


def test_domain_capabilities_narrow_the_options(tmp_path):
    conf = "[libvirt]\nswtpm_enabled = 1\nsupported_tpm_secret_security = host\n"
    domcaps = written(tmp_path, "domcaps.xml", DOMCAPS)
    host = configured(tmp_path, conf + "num_memory_encrypted_guests = 9", CAPS, domcaps)
    assert {trait for trait in host.traits if trait.startswith("COMPUTE_")} == {
        *(TPM + suffix for suffix in ("CRB", "2_0", "SECRET_SECURITY_HOST")),
        "COMPUTE_STORAGE_BUS_SCSI",
    }
    assert [(p.traits, p.resources["MEM_ENCRYPTION_CONTEXT"].total) for p in host.providers] == [
        ({"HW_CPU_X86_AMD_SEV"}, 9),
        ({"HW_CPU_X86_AMD_SEV_ES"}, 15),
    ]


def test_the_option_alone_gives_only_an_amd_host_sev(tmp_path):
    conf = "[libvirt]\nnum_memory_encrypted_guests = 2"
    intel = edited(tmp_path, "compute-1.xml", "<vendor>AMD", "<vendor>Intel")
    with pytest.warns(NumaschedWarning, match="can run no guests with SEV"):
        assert not configured(tmp_path, conf, intel).providers
    host = configured(tmp_path, conf)
    assert placed(host, {"resources:MEM_ENCRYPTION_CONTEXT": 1, "trait:HW_CPU_X86_AMD_SEV": "required"}) == 2


def test_image_types_go_to_every_host_if_one_states_them(tmp_path):
    conf = "[DEFAULT]\nforce_raw_images = 0\n[libvirt]\nimages_type = lvm\n"
    files = [written(tmp_path, f"{name}.xml", example("compute-1.xml")) for name in "ab"]
    files.append(written(tmp_path, "a.nova.conf", conf + "[compute]\nimage_type_exclude_list = aki,ami,ari"))
    types = [
        {trait.rpartition("_")[2] for trait in host.traits if "IMAGE_TYPE" in trait}
        for host in import_hosts(files).hosts
    ]
    assert types == [{"RAW", "ISO"}, {"RAW", "ISO", "QCOW2", "AKI", "AMI", "ARI"}]


def test_extra_flags_change_the_traits(tmp_path):
    own = edited(tmp_path, "compute-1.xml", "</vendor>", "</vendor><feature name='vmx'/>")
    traits = configured(tmp_path, "[libvirt]\ncpu_model_extra_flags = -vmx, +pcid", own).traits
    assert {"HW_CPU_X86_INTEL_PCID", "HW_ARCH_X86_64"} <= traits
    assert "HW_CPU_X86_VMX" not in traits


def test_the_address_width_decides_who_fits(tmp_path):
    width = "</vendor><maxphysaddr mode='emulate' bits='46'/>"
    scheduler = Scheduler(import_hosts(edited(tmp_path, "compute-1.xml", "</vendor>", width)))

    def wide(bits):
        return make_request(extra_specs={"hw:maxphysaddr_mode": "emulate", "hw:maxphysaddr_bits": bits})

    assert scheduler.schedule(wide("46"))
    with pytest.raises(NoValidHost):
        scheduler.schedule(wide("47"))


def provider_yaml(tmp_path, *entries, name="provider.yaml"):
    listed = "".join(f"  - {{{entry}}}\n" for entry in entries)
    return written(tmp_path, name, f"meta:\n  schema_version: '1.0'\nproviders:\n{listed}")


EVERY = "identification: {uuid: $COMPUTE_NODE}, "


def test_provider_yaml_adds_resources_with_their_units(tmp_path):
    classes = "{CUSTOM_A: {total: 5, reserved: 2}}, {CUSTOM_B: {total: 8, step_size: 2, max_unit: 4}}"
    entry = EVERY + f"inventories: {{additional: [{classes}]}}, traits: {{additional: [CUSTOM_GOLD]}}"
    host = one_host([CAPS, provider_yaml(tmp_path, entry)])
    assert placed(host, {"resources:CUSTOM_A": 1, "trait:CUSTOM_GOLD": "required"}) == 3
    assert [placed(host, {"resources:CUSTOM_B": amount}) for amount in (2, 3, 4, 6)] == [4, 0, 2, 0]


def test_a_named_entry_replaces_the_general_one_and_reaches_a_gpu(tmp_path, gpus):
    provider_yaml(
        tmp_path,
        EVERY + "traits: {additional: [CUSTOM_ANY]}",
        "identification: {name: n1.example.org}, traits: {additional: [CUSTOM_OWN]}",
        "identification: {name: n1.example.org_pci_0000_03_00_0}, traits: {additional: [CUSTOM_T4]}",
        name="config/00.yaml",
    )
    conf = f"[devices]\nenabled_mdev_types = large\n[compute]\nprovider_config_location = {tmp_path}/config"
    host = configured(tmp_path, conf, *gpus)
    assert {trait for trait in host.traits if trait.startswith("CUSTOM")} == {"CUSTOM_OWN"}
    assert [provider.traits for provider in host.providers] == [set(), {"CUSTOM_T4"}]


def test_an_entry_for_nothing_is_warned_of(tmp_path):
    with pytest.warns(NumaschedWarning, match="no host or provider is named other"):
        one_host([CAPS, provider_yaml(tmp_path, "identification: {name: other}")])


@pytest.mark.parametrize(
    ("entries", "error"),
    [
        (
            [EVERY + "traits: {additional: [HW_CPU_X86_AVX]}"],
            r"additional\[0\] = 'HW_CPU_X86_AVX': must be a",
        ),
        ([EVERY + "inventories: {additional: [{CUSTOM_A: {total: -1}}]}"], "CUSTOM_A.total = -1"),
        (["identification: {uuid: a, name: b}"], "either a name or a uuid"),
        ([EVERY, EVERY], "is already described in"),
    ],
)
def test_a_bad_provider_yaml_is_named(tmp_path, entries, error):
    with pytest.raises(InvalidFleet, match=f"provider.yaml: .*{error}"):
        one_host([CAPS, provider_yaml(tmp_path, *entries)])


def test_a_gpu_in_a_32_bit_domain_gets_a_warning_and_no_provider(tmp_path):
    text = gpu(1, 0, small=8) + gpu(2, 0, small=8).replace("<domain>0<", "<domain>65536<")
    files = CAPS, written(tmp_path, "gpus.xml", text)
    with pytest.warns(NumaschedWarning, match="10000:02:00.0 is skipped"):
        host = configured(tmp_path, "[devices]\nenabled_mdev_types = small", *files)
    assert list(provided(host)) == ["n1_pci_0000_01_00_0"]
