"""The domain holds what was claimed, and the CPU topology and IOMMU that the request asks for."""

from xml.etree.ElementTree import fromstring

import attrs
import pytest

from numasched import InvalidRequest, NoValidHost, NumaschedWarning
from numasched.formats import domain_xml
from numasched.hardware import fit
from numasched.model import Allocation
from numasched.planning import lint
from numasched.specs import guest_of
from numasched.testing import make_host, make_request
from tests.domain.checks import assert_consistent, defined, topology
from tests.domain.guests import Cloud

UEFI = {"hw_firmware_type": "uefi"}
STATELESS = UEFI | {"hw_firmware_stateless": "true"}
ARM, AMD = {"arch": "aarch64"}, {"arch": "x86_64", "vendor": "AMD"}


def xml_of(specs=None, image=None, vcpus=2, host=None, **options):
    """Return the domain of a guest on a host that has whatever the guest needs."""
    request = make_request(vcpus, 256, specs, image_properties=image, instance="vm")
    guest = guest_of(request)
    resources = {name: 4 for name in guest.resources if name not in ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")}
    cores = max(8, vcpus // 2 + 2)
    host = make_host(
        cores=cores, shared_cores=cores // 2, traits=guest.required_traits, resources=resources, **host or {}
    )
    return domain_xml(fit(host, request), host, **options)


def left_to_agent(domain):
    return [entry.attrib for entry in domain.findall("metadata/*/*")]


@pytest.mark.parametrize(
    ("specs", "image", "expected"),
    [
        ({"hw:cpu_sockets": 2, "hw:cpu_cores": 2, "hw:cpu_threads": 2}, {}, (2, 2, 2)),
        ({"hw:cpu_sockets": 2}, {}, (2, 4, 1)),
        ({"hw:cpu_cores": 2}, {}, (4, 2, 1)),
        ({"hw:cpu_threads": 2}, {}, (4, 1, 2)),
        ({"hw:cpu_max_cores": 2, "hw:cpu_max_sockets": 2}, {}, (2, 2, 2)),
        ({"hw:cpu_max_sockets": 2}, {}, (1, 8, 1)),
        ({"hw:cpu_sockets": 3, "hw:cpu_cores": 2}, {}, (4, 2, 1)),
        ({"hw:cpu_sockets": 2, "hw:cpu_threads": 2}, {"hw_cpu_sockets": 4}, (4, 2, 1)),
        ({"hw:cpu_sockets": 4, "hw:cpu_threads": 2}, {"hw_cpu_max_sockets": 2}, (1, 8, 1)),
        ({"hw:cpu_policy": "dedicated", "hw:cpu_sockets": 2}, {}, (2, 2, 2)),
        ({"hw:cpu_policy": "dedicated", "hw:cpu_max_threads": 1}, {}, (8, 1, 1)),
        ({"hw:numa_nodes": 2, "hw:cpu_threads": 2, "hw:cpu_max_sockets": 2}, {}, (2, 2, 2)),
    ],
)
def test_the_topology_is_the_one_that_is_asked_for(specs, image, expected):
    root = fromstring(xml_of(specs, image, vcpus=8))
    assert_consistent(root)
    assert topology(root) == expected


def test_maxima_that_no_topology_meets_are_ignored_with_a_warning():
    maxima = {"hw:cpu_max_sockets": 1, "hw:cpu_max_cores": 1}
    with pytest.warns(NumaschedWarning, match="4 vCPUs .*hw:cpu_max_cores = 1, hw_cpu_max_threads = 1"):
        cloud = Cloud().boot(4, maxima, image_properties={"hw_cpu_max_threads": 1})
    cloud.move()
    assert topology(fromstring(cloud.xml("a"))) == topology(fromstring(cloud.xml("b"))) == (1, 2, 2)


def test_lint_finds_maxima_that_no_topology_meets():
    maxima = {f"hw:cpu_max_{part}": "1" for part in ("sockets", "cores", "threads")}
    findings = lint(Cloud().scheduler, [{"vcpus": 2, "memory_mb": 256, "extra_specs": maxima}])
    assert ("idle-key", "hw:cpu_max_sockets") in [(finding.code, finding.key) for finding in findings]


def test_a_rebuild_applies_the_new_images_topology():
    cloud = Cloud().boot().move("a", "rebuild", image={"id": "new", "properties": {"hw_cpu_sockets": "2"}})
    assert topology(fromstring(cloud.xml("a"))) == (2, 1, 2)


@pytest.mark.parametrize(
    ("cpu_info", "vcpus", "expected"),
    [(AMD, 2, ["topoext"]), (AMD, 1, []), ({"vendor": "Intel"}, 2, [])],
    ids=["threads on AMD", "no threads", "Intel"],
)
def test_threads_on_amd_need_topoext(cpu_info, vcpus, expected):
    root = defined(xml_of({"hw:cpu_policy": "dedicated"}, vcpus=vcpus, host={"cpu_info": cpu_info}))
    assert [feature.get("name") for feature in root.findall("cpu/feature[@policy='require']")] == expected


@pytest.mark.parametrize(
    ("model", "image", "kind", "policy"),
    [
        ("amd-sev", UEFI, "sev", "0x0033"),
        ("amd-sev-es", UEFI, "sev", "0x0037"),
        ("amd-sev-snp", STATELESS, "sev-snp", "0x00030000"),
        ("intel-tdx", STATELESS | {"hw_video_model": "none"}, "tdx", "0x10000000"),
    ],
)
def test_encrypted_memory_is_launched_securely_from_uefi_and_locked(model, image, kind, policy):
    xml = xml_of({"hw:mem_encryption": "true", "hw:mem_encryption_model": model}, image)
    root = defined(xml) if kind == "sev" else fromstring(xml)  # Debian 12's libvirt knows only SEV and SEV-ES
    assert (root.find("launchSecurity").get("type"), root.findtext("launchSecurity/policy")) == (kind, policy)
    assert (root.find("os").get("firmware"), root.find("memoryBacking/locked").tag) == ("efi", "locked")
    assert (root.find("os/loader[@stateless='yes']") is not None) == (kind != "sev")


def test_a_claim_of_an_encryption_context_is_enough():
    imported = Allocation(instance="vm", resources={"VCPU": 1, "MEMORY_MB": 256, "MEM_ENCRYPTION_CONTEXT": 1})
    assert defined(domain_xml(imported, make_host())).findtext("launchSecurity/policy") == "0x0033"
    by_hand = {"resources:MEM_ENCRYPTION_CONTEXT": 1, "trait:HW_CPU_X86_AMD_SEV_ES": "required"}
    assert defined(xml_of(by_hand)).findtext("launchSecurity/policy") == "0x0037"


@pytest.mark.parametrize(("version", "model"), [("1.2", "tpm-tis"), ("2.0", "tpm-crb")])
def test_a_vtpm_is_emulated_and_its_secret_is_left_to_the_agent(version, model):
    root = defined(
        xml_of({"hw:tpm_version": version, "hw:tpm_secret_security": "host"}, {"hw_tpm_model": model})
    )
    assert (root.find("devices/tpm").get("model"), root.find("devices/tpm/backend").get("version")) == (
        model,
        version,
    )
    assert left_to_agent(root) == [{"kind": "tpm-secret", "security": "host"}]


def test_what_needs_a_path_or_a_disk_is_left_to_the_agent():
    specs = {
        "hw:pmem": "4GB,4GB,big",
        "resources:VGPU": 1,
        "hw:ephemeral_encryption": "true",
        "hw:ephemeral_encryption_format": "luks",
        "hw:virtio_packed_ring": "true",
    }
    assert left_to_agent(defined(xml_of(specs))) == [
        {"kind": "pmem", "label": "4GB", "amount": "2"},
        {"kind": "pmem", "label": "BIG", "amount": "1"},
        {"kind": "resource", "resource_class": "VGPU", "amount": "1"},
        {"kind": "disk-encryption", "format": "luks"},
        {"kind": "packed-ring"},
    ]


@pytest.mark.parametrize(
    ("specs", "path"),
    [
        ({"os:secure_boot": "required"}, "os/firmware/feature[@name='secure-boot'][@enabled='yes']"),
        ({"hw:maxphysaddr_mode": "passthrough"}, "cpu/maxphysaddr[@mode='passthrough']"),
        ({"hw:maxphysaddr_mode": "emulate", "hw:maxphysaddr_bits": 42}, "cpu/maxphysaddr[@bits='42']"),
        ({"hw:sound_model": "virtio"}, "devices/sound[@model='virtio']"),
        ({"hw:viommu_model": "intel"}, "devices/iommu[@model='intel']/driver[@intremap='on']"),
        ({"hw:viommu_model": "auto"}, "devices/iommu[@model='virtio']"),
    ],
)
def test_a_feature_is_there_only_if_it_is_asked_for(specs, path):
    assert fromstring(xml_of(specs)).find(path) is not None
    assert fromstring(xml_of()).find(path) is None


def test_the_image_of_an_imported_guest_gives_its_features():
    request = attrs.evolve(make_request(image_properties={"hw_tpm_version": "2.0"}), flavor=None)
    imported = Allocation(instance="vm", resources={"VCPU": 1, "MEMORY_MB": 256})
    assert defined(domain_xml(imported, make_host(), request=request)).find("devices/tpm") is not None


@pytest.mark.parametrize(
    ("vcpus", "specs", "needed"),
    [
        (255, {}, False),
        (256, {}, True),
        (256, {"hw:viommu_model": "auto"}, True),
        (195, {"hw:cpu_sockets": 3}, True),
    ],
    ids=["255", "256", "auto", "gaps between sockets"],
)
def test_a_guest_with_high_apic_ids_gets_extended_interrupts(vcpus, specs, needed):
    root = fromstring(xml_of(specs, vcpus=vcpus))
    found = (
        root.find("devices/iommu[@model='intel']/driver[@eim='on']"),
        root.find("features/ioapic[@driver='qemu']"),
    )
    assert [element is not None for element in found] == [needed, needed]


@pytest.mark.parametrize(
    ("specs", "vcpus", "machine", "message"),
    [
        ({}, 256, "i440fx", "APIC ids above 254, which needs q35"),
        ({"hw:viommu_model": "virtio"}, 256, "q35", "hw:viommu_model = 'virtio': .* needs the intel model"),
        ({"hw:viommu_model": "smmuv3"}, 2, "q35", "the machine q35 cannot have this IOMMU"),
        ({"hw:viommu_model": "auto"}, 2, "pc", "the machine i440fx cannot have this IOMMU"),
        ({"hw:viommu_model": "intl"}, 2, "q35", "must be one of auto, intel"),
        ({"resources:MEM_ENCRYPTION_CONTEXT": 1}, 2, "i440fx", "encrypted memory, which needs q35"),
        ({"os:secure_boot": "required"}, 2, "i440fx", "secure boot, which needs q35"),
    ],
)
def test_a_feature_that_the_machine_cannot_have_is_refused(specs, vcpus, machine, message):
    with pytest.raises(InvalidRequest, match=message):
        xml_of(specs, vcpus=vcpus, machine=machine)


def test_an_arm_host_gets_virt_by_default():
    root = defined(xml_of(image={"hw_viommu_model": "smmuv3"}, host={"cpu_info": ARM}))
    assert root.find("os/type").attrib == {"arch": "aarch64", "machine": "virt"}
    assert root.find("devices/iommu").get("model") == "smmuv3"


@pytest.mark.parametrize(
    "facts",
    [
        {"traits": ["HW_ARCH_AARCH64"]},
        {"supported_instances": [["aarch64", "kvm", "hvm"], ["x86_64", "qemu", "hvm"]]},
        {"cpu_info": {"arch": "AARCH64"}},
    ],
)
def test_any_fact_that_makes_a_host_arm_for_a_move_does_so_for_its_domain(facts):
    root = fromstring(Cloud(a=facts).boot().xml("a"))
    assert (root.get("type"), root.find("os/type").attrib) == ("kvm", {"arch": "aarch64", "machine": "virt"})


@pytest.mark.parametrize(
    "specs", [{"hw:tpm_version": "1.2"}, {"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb"}]
)
def test_a_vtpm_that_arm_cannot_have_is_refused(specs):
    with pytest.raises(InvalidRequest, match="machine = 'virt': can have only a vTPM of version 2"):
        xml_of(specs, host={"cpu_info": ARM})


@pytest.mark.parametrize(("source", "destination"), [(ARM, AMD), (AMD, ARM)])
def test_a_guest_must_restart_to_change_between_a_real_cpu_and_an_emulated_one(source, destination):
    cloud = Cloud(a={"cpu_info": source}, b={"cpu_info": destination}, c={"cpu_info": source})
    cloud.boot(image_properties={"hw_emulation_architecture": "aarch64"})
    with pytest.raises(NoValidHost, match="architecture"):
        cloud.move("b")
    cloud.move("c").scheduler.confirm("vm")
    cloud.move("b", "migrate")
    assert {fromstring(cloud.xml(name)).get("type") for name in "bc"} == {"kvm", "qemu"}


def test_an_image_of_another_architecture_is_emulated():
    root = defined(xml_of(image={"hw_emulation_architecture": "aarch64"}, host={"cpu_info": AMD}))
    assert (root.get("type"), root.find("os/type").get("arch")) == ("qemu", "aarch64")
