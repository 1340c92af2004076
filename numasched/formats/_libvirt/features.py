"""Add what a guest's claim implies: firmware, memory encryption, a vTPM, an IOMMU and the like.

A feature is written if the request made the scheduler require its trait, so the two cannot disagree.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple
from xml.etree.ElementTree import Element

import attrs

from numasched.errors import InvalidRequest
from numasched.formats._libvirt.elements import child
from numasched.model import Allocation, Flavor, Request
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, total_resources
from numasched.specs._internal import CpuTopology, choice, feature_needs, flavor_first, number

_ENCRYPTION_CONTEXT = "MEM_ENCRYPTION_CONTEXT"
_PMEM = "CUSTOM_PMEM_NAMESPACE_"
_TPM = "COMPUTE_SECURITY_TPM_"
_DISK_ENCRYPTION = "COMPUTE_EPHEMERAL_ENCRYPTION"
_SEV = "HW_CPU_X86_AMD_SEV"
# The type and policy of ``launchSecurity``, by trait. No policy lets the host debug the guest.
_LAUNCH_SECURITY = {
    "HW_CPU_X86_INTEL_TDX": ("tdx", "0x10000000"),
    "HW_CPU_X86_AMD_SEV_SNP": ("sev-snp", "0x00030000"),
    "HW_CPU_X86_AMD_SEV_ES": ("sev", "0x0037"),
    _SEV: ("sev", "0x0033"),
}
_IOMMU_MODELS = {"q35": ("intel", "virtio"), "virt": ("smmuv3", "virtio")}
# Without extended interrupts an APIC id has 8 bits, and 255 is the broadcast address.
_MAX_APIC_ID = 254


class Features(NamedTuple):
    traits: Set[str]
    resources: Mapping[str, int]
    #: The type and policy of ``launchSecurity``, if memory is encrypted.
    encryption: tuple[str, str] | None
    iommu: str | None
    address_bits: int | None


def features_of(allocation: Allocation, request: Request | None, chipset: str, cpus: CpuTopology) -> Features:
    """Work out the features. Raises `InvalidRequest` if the chipset cannot have one of them."""
    request = request or Request()
    if request.flavor is None:  # the image of an imported guest still counts
        request = attrs.evolve(request, flavor=Flavor(vcpus=1, memory_mb=1))
    traits, needed = feature_needs(request)
    resources = {**needed, **total_resources(allocation)}
    encryption = None
    if resources.get(_ENCRYPTION_CONTEXT):
        _require_q35(chipset, "encrypted memory")
        by_hand = {
            trait for trait in _LAUNCH_SECURITY if flavor_first(f"trait:{trait}", request)[1] == "required"
        }
        named = traits & _LAUNCH_SECURITY.keys() or by_hand or {_SEV}
        encryption = next(found for trait, found in _LAUNCH_SECURITY.items() if trait in named)
    if "COMPUTE_SECURITY_UEFI_SECURE_BOOT" in traits and chipset == "i440fx":
        _require_q35(chipset, "secure boot")
    if chipset == "virt" and not traits.isdisjoint((f"{_TPM}1_2", f"{_TPM}CRB")):
        problem = "can have only a vTPM of version 2.0 and of the model tpm-tis"
        raise InvalidRequest(problem, key="machine", value=chipset)
    key, bits = flavor_first("hw:maxphysaddr_bits", request)
    return Features(
        traits=traits,
        resources=resources,
        encryption=encryption,
        iommu=_iommu_model(request, chipset, cpus),
        address_bits=number(key, bits, minimum=1) if bits else None,
    )


def _require_q35(chipset: str, what: str) -> None:
    if chipset != "q35":
        raise InvalidRequest(f"cannot run a guest with {what}, which needs q35", key="machine", value=chipset)


def _iommu_model(request: Request, chipset: str, cpus: CpuTopology) -> str | None:
    key, model = flavor_first("hw:viommu_model", request)
    if model:
        choice(key, model, ("auto", "intel", "smmuv3", "virtio"))
    if chipset != "virt" and _highest_apic_id(cpus) > _MAX_APIC_ID:
        _require_q35(chipset, f"APIC ids above {_MAX_APIC_ID}")
        if model not in (None, "auto", "intel"):
            problem = (
                f"a guest with APIC ids above {_MAX_APIC_ID} needs the intel model's extended interrupts"
            )
            raise InvalidRequest(problem, key=key, value=model)
        return "intel"
    chosen = "virtio" if model == "auto" else model
    if chosen and chosen not in _IOMMU_MODELS.get(chipset, ()):
        raise InvalidRequest(f"the machine {chipset} cannot have this IOMMU", key=key, value=model)
    return chosen


def _highest_apic_id(cpus: CpuTopology) -> int:
    """Return the last vCPU's APIC id. Its socket, core and thread each take a whole number of bits."""
    apic_id = 0
    for count in cpus:
        apic_id = apic_id << (count - 1).bit_length() | count - 1
    return apic_id


def add_boot(domain: Element, features: Features, arch: str, machine: str) -> None:
    """Add the ``os`` and ``features`` elements. libvirt finds a firmware that has what they ask for."""
    secure = "COMPUTE_SECURITY_UEFI_SECURE_BOOT" in features.traits
    stateless = "COMPUTE_SECURITY_STATELESS_FIRMWARE" in features.traits
    uefi = secure or stateless or features.encryption
    os = child(domain, "os", firmware="efi" if uefi else None)
    child(os, "type", "hvm", arch=arch, machine=machine)
    if uefi:
        firmware = child(os, "firmware")
        for name in ("secure-boot", "enrolled-keys"):
            child(firmware, "feature", enabled="yes" if secure else "no", name=name)
    if stateless:
        child(os, "loader", stateless="yes")
    if arch != "x86_64" and not uefi:  # the guest learns of its cells through ACPI, which on Arm needs UEFI
        return
    flags = child(domain, "features")
    child(flags, "acpi")
    if arch == "x86_64":
        child(flags, "apic")
        if secure:
            child(flags, "smm", state="on")
        if features.iommu == "intel":  # interrupt remapping needs the I/O APIC outside the kernel
            child(flags, "ioapic", driver="qemu")


def add_address_width(cpu: Element, features: Features) -> None:
    if "COMPUTE_ADDRESS_SPACE_PASSTHROUGH" in features.traits:
        child(cpu, "maxphysaddr", mode="passthrough")
    elif "COMPUTE_ADDRESS_SPACE_EMULATED" in features.traits and features.address_bits:
        child(cpu, "maxphysaddr", mode="emulate", bits=features.address_bits)


def add_emulated_devices(devices: Element, features: Features) -> None:
    if version := _tpm_version(features):
        model = "tpm-crb" if f"{_TPM}CRB" in features.traits else "tpm-tis"
        child(child(devices, "tpm", model=model), "backend", type="emulator", version=version)
    if "COMPUTE_SOUND_MODEL_VIRTIO" in features.traits:
        child(devices, "sound", model="virtio")
    if features.iommu:
        iommu = child(devices, "iommu", model=features.iommu)
        if features.iommu == "intel":  # a device that is passed through needs the caching mode
            child(iommu, "driver", intremap="on", caching_mode="on", eim="on", iotlb="on", aw_bits=48)


def add_launch_security(domain: Element, features: Features) -> None:
    if features.encryption:
        kind, policy = features.encryption
        child(child(domain, "launchSecurity", type=kind), "policy", policy)


def _tpm_version(features: Features) -> str | None:
    versions = {f"{_TPM}1_2": "1.2", f"{_TPM}2_0": "2.0"}
    return next((version for trait, version in versions.items() if trait in features.traits), None)


def _suffix(features: Features, prefix: str) -> str | None:
    found = (trait.removeprefix(prefix).lower() for trait in features.traits if trait.startswith(prefix))
    return next(found, None)


def left_to_agent(features: Features, elsewhere: Counter[str]) -> Iterator[dict[str, object]]:
    """Yield the attributes of a ``metadata`` entry for each thing that needs a path, a secret or a disk.

    ``elsewhere`` has the resources that the domain describes in another way.
    """
    for name, amount in sorted((Counter(features.resources) - elsewhere).items()):
        if name.startswith(_PMEM):
            yield {"kind": "pmem", "label": name.removeprefix(_PMEM), "amount": amount}
        elif amount and name not in (VCPU, PCPU, MEMORY_MB, DISK_GB, _ENCRYPTION_CONTEXT):
            yield {"kind": "resource", "resource_class": name, "amount": amount}
    if _tpm_version(features):
        yield {"kind": "tpm-secret", "security": _suffix(features, f"{_TPM}SECRET_SECURITY_")}
    if _DISK_ENCRYPTION in features.traits:
        yield {"kind": "disk-encryption", "format": _suffix(features, f"{_DISK_ENCRYPTION}_")}
    if "COMPUTE_NET_VIRTIO_PACKED" in features.traits:
        yield {"kind": "packed-ring"}
