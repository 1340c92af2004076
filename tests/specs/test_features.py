import os_traits
import pytest

from numasched.model import Image
from numasched.specs import guest_of, matches
from numasched.specs._internal import image_properties
from tests.specs.requests import keys, prefiltered, request

UEFI = "hw_firmware_type=uefi"
TPM = "COMPUTE_SECURITY_TPM"


@pytest.mark.parametrize(
    ("specs", "image", "traits"),
    [
        ("hw:tpm_version=1.2", "", f"{TPM}_1_2 {TPM}_TIS {TPM}_SECRET_SECURITY_USER"),
        (
            "hw:tpm_secret_security=host",
            "hw_tpm_version=2.0 hw_tpm_model=tpm-crb",
            f"{TPM}_2_0 {TPM}_CRB {TPM}_SECRET_SECURITY_HOST",
        ),
        ("hw:tpm_model=tpm-crb", "", ""),
        ("os:secure_boot=required", "", "COMPUTE_SECURITY_UEFI_SECURE_BOOT"),
        ("", "os_secure_boot=optional", ""),
        ("", f"hw_firmware_stateless=yes {UEFI}", "COMPUTE_SECURITY_STATELESS_FIRMWARE"),
        ("", "hw_firmware_stateless=yes", ""),
        ("hw:mem_encryption=true hw:mem_encryption_model=amd-sev-es", UEFI, "HW_CPU_X86_AMD_SEV_ES"),
        ("hw:maxphysaddr_mode=emulate", "", "COMPUTE_ADDRESS_SPACE_EMULATED"),
        ("hw:virtio_packed_ring=true", "hw_virtio_packed_ring=yes", "COMPUTE_NET_VIRTIO_PACKED"),
        ("hw:sound_model=virtio", "", "COMPUTE_SOUND_MODEL_VIRTIO"),
        ("hw:sound_model=ich9 hw:usb_model=qemu-xhci hw:viommu_model=auto", "", ""),
        (
            "hw:ephemeral_encryption=true",
            "hw_ephemeral_encryption_format=luks",
            "COMPUTE_EPHEMERAL_ENCRYPTION COMPUTE_EPHEMERAL_ENCRYPTION_LUKS",
        ),
    ],
)
def test_a_feature_requires_its_standard_traits(specs, image, traits):
    required = guest_of(request(specs, image)).required_traits
    assert required == set(traits.split())
    assert required <= set(os_traits.get_traits())


def test_a_remote_managed_port_requires_its_trait():
    guest = guest_of(request(ports=[{"vnic_type": "remote-managed"}]))
    assert guest.required_traits == {"COMPUTE_REMOTE_MANAGED_PORTS"}


def test_a_features_resources_are_claimed_once_on_either_kind_of_host():
    asked = request("hw:cpu_policy=dedicated hw:pmem=4gb,small,4gb hw:mem_encryption=true", UEFI)
    guest = guest_of(asked)
    needs = {"CUSTOM_PMEM_NAMESPACE_4GB": 2, "CUSTOM_PMEM_NAMESPACE_SMALL": 1, "MEM_ENCRYPTION_CONTEXT": 1}
    assert guest.resources == {"PCPU": 4, "MEMORY_MB": 4096, **needs}
    assert guest.legacy_resources == {"VCPU": 4, "MEMORY_MB": 4096, **needs}
    assert prefiltered("FeatureTraits", asked) == guest


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        (
            "architecture=AMD64 hypervisor_type=xapi vm_mode=pv",
            "hw_architecture=x86_64 img_hv_type=xen hw_vm_mode=xen",
        ),
        ("hw_architecture=i386 architecture=aarch64", "hw_architecture=i686"),
        ("hypervisor_version_requires=>=6.2,<9", "img_hv_requested_version=>=6.2,<9"),
        ("vmware_adaptertype=paraVirtual", "hw_disk_bus=scsi hw_scsi_model=vmpvscsi"),
        ("os_type=Windows hw_pmu=yes hw_cpu_cores=02", "os_type=windows hw_pmu=True hw_cpu_cores=2"),
        ("os_distro=RHEL owner=me", "os_distro=RHEL"),
    ],
)
def test_image_properties_are_canonical(given, seen):
    assert image_properties(Image(properties=keys(given))) == keys(seen)


@pytest.mark.parametrize(
    ("requirement", "passes", "fails"),
    [
        ("= 4", "10", "3.9"),
        ("== 4", "4.0", "5"),
        ("!= 4", "5", "4.0"),
        ("!= 4", "5", "four"),
        (">= 4", "4", "3"),
        ("<= 4", "4", "10"),
        ("s== 4", "4", "4.0"),
        ("s!= 4", "4.0", "4"),
        ("s< 4", "10", "4"),
        ("s<= 4", "4", "5"),
        ("s> 4", "5", "4"),
        ("s>= 4", "4", "10"),
        ("<in> avx", "sse avx2", "sse"),
        ("<all-in> aes avx", "avx aes", "aes"),
        ("<or> ssd <or> nvme", "nvme", "<or>"),
        ("two words", "two words", "two"),
        (">=4", ">=4", "5"),
        ("", "", "a"),
    ],
)
def test_each_operator_has_novas_meaning(requirement, passes, fails):
    assert matches(passes, requirement)
    assert not matches(fails, requirement)


@pytest.mark.parametrize("requirement", ["=", "s==", "<in>", "<all-in>", "<or>", ">= many"])
def test_an_operator_without_a_usable_operand_matches_nothing(requirement):
    assert not matches("4", requirement)
    assert not matches(requirement, requirement)
