"""The traits and resources that a guest's features need of its host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import attrs

from numasched.errors import InvalidRequest
from numasched.model import Guest, Request
from numasched.model._internal import EMPTY, FrozenDict, is_true, with_traits
from numasched.specs._cells import pmem_labels
from numasched.specs._image import CHOICES, image_properties
from numasched.specs._names import custom_name
from numasched.specs._topology import TOPOLOGY_KEYS, allowed_topologies
from numasched.specs._values import (
    Keys,
    agreed_value,
    choice,
    given_key,
    image_disagrees,
    image_key,
    limit_of,
)

_ENCRYPTION_TRAITS = {
    "amd-sev": "HW_CPU_X86_AMD_SEV",
    "amd-sev-es": "HW_CPU_X86_AMD_SEV_ES",
    "amd-sev-snp": "HW_CPU_X86_AMD_SEV_SNP",
    "intel-tdx": "HW_CPU_X86_INTEL_TDX",
}
_ADDRESS_SPACE_TRAITS = {
    "emulate": "COMPUTE_ADDRESS_SPACE_EMULATED",
    "passthrough": "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
}

#: The extra specs that this module reads.
FEATURE_KEYS = frozenset(
    {
        *TOPOLOGY_KEYS,
        "hw:ephemeral_encryption",
        "hw:ephemeral_encryption_format",
        "hw:locked_memory",
        "hw:maxphysaddr_mode",
        "hw:mem_encryption",
        "hw:mem_encryption_model",
        "hw:pmem",
        "hw:pmu",
        "hw:serial_port_count",
        "hw:sound_model",
        "hw:tpm_model",
        "hw:tpm_secret_security",
        "hw:tpm_version",
        "hw:vif_multiqueue_enabled",
        "hw:virtio_packed_ring",
        "os:secure_boot",
    }
)


def with_feature_needs(guest: Guest, request: Request) -> Guest:
    """Add the traits and resources that a vTPM, secure boot, memory encryption and the like need."""
    traits, resources = feature_needs(request)
    if not traits and not resources:
        return guest
    legacy = guest.legacy_resources
    return attrs.evolve(
        with_traits(guest, frozenset(traits)),
        resources=FrozenDict({**guest.resources, **resources}),
        legacy_resources=None if legacy is None else FrozenDict({**legacy, **resources}),
    )


def feature_needs(request: Request) -> tuple[set[str], dict[str, int]]:
    """Return the needed traits and resources. Raises `InvalidRequest` if flavor and image disagree."""
    traits = {"COMPUTE_REMOTE_MANAGED_PORTS" for port in request.ports if port.vnic_type == "remote-managed"}
    flavor, image = request.flavor, image_properties(request.image)
    if flavor is None or (not image and FEATURE_KEYS.isdisjoint(flavor.extra_specs)):
        return traits, {}
    specs = flavor.extra_specs
    _check_guest_hardware(flavor.vcpus, specs, image)
    allowed_topologies(request)
    traits.update(_tpm_traits(specs, image), _firmware_traits(specs, image), _device_traits(specs, image))
    resources = dict(Counter(custom_name(f"PMEM_NAMESPACE_{label}") for label in pmem_labels(specs)))
    if _flag("hw:mem_encryption", specs, image):
        traits.add(_encryption_trait(specs, image))
        resources["MEM_ENCRYPTION_CONTEXT"] = 1
    return traits, resources


def flavor_first(key: str, request: Request) -> tuple[str, str | None]:
    """Return an extra spec's key and value as the flavor has them, or else as the image does."""
    specs = request.flavor.extra_specs if request.flavor else EMPTY
    written = key if key.startswith("trait:") else given_key(key, specs)
    return written, specs.get(key) or request.image.properties.get(written) or None


def _flag(key: str, specs: Keys, image: Keys) -> bool:
    given = {is_true(text) for text in (specs.get(key), image.get(image_key(key))) if text is not None}
    if len(given) > 1:
        raise image_disagrees(key, specs, image)
    return True in given


def _option(key: str, specs: Keys, image: Keys) -> str | None:
    text = agreed_value(key, specs, image)
    return text and choice(key, text, CHOICES[image_key(key)])


def _tpm_traits(specs: Keys, image: Keys) -> Iterator[str]:
    version = _option("hw:tpm_version", specs, image)
    if not version:
        return
    model = _option("hw:tpm_model", specs, image) or "tpm-tis"
    if model == "tpm-crb" and version != "2.0":
        problem = f"needs version 2.0, but {given_key('hw:tpm_version', specs)} = {version!r}"
        raise InvalidRequest(problem, key=given_key("hw:tpm_model", specs), value=model)
    key = "hw:tpm_secret_security"
    security = choice(key, specs.get(key) or "user", ("user", "host", "deployment"))
    for suffix in (version.replace(".", "_"), model.removeprefix("tpm-"), f"SECRET_SECURITY_{security}"):
        yield f"COMPUTE_SECURITY_TPM_{suffix.upper()}"


def _firmware_traits(specs: Keys, image: Keys) -> Iterator[str]:
    if _option("os:secure_boot", specs, image) == "required":
        yield "COMPUTE_SECURITY_UEFI_SECURE_BOOT"
    if image.get("hw_firmware_stateless") == "True" and image.get("hw_firmware_type") == "uefi":
        yield "COMPUTE_SECURITY_STATELESS_FIRMWARE"
    if mode := _option("hw:maxphysaddr_mode", specs, image):
        yield _ADDRESS_SPACE_TRAITS[mode]


def _device_traits(specs: Keys, image: Keys) -> Iterator[str]:
    if _flag("hw:virtio_packed_ring", specs, image):
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if _option("hw:sound_model", specs, image) == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if _flag("hw:ephemeral_encryption", specs, image):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if disk_format := _option("hw:ephemeral_encryption_format", specs, image):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{disk_format.upper()}"


def _encryption_trait(specs: Keys, image: Keys) -> str:
    model = _option("hw:mem_encryption_model", specs, image) or "amd-sev"
    needed = {"hw_firmware_type": "uefi"}
    if model in ("amd-sev-snp", "intel-tdx"):
        needed["hw_firmware_stateless"] = "True"
    if model == "intel-tdx":
        needed["hw_video_model"] = "none"
    missing = [f"{name} = {value}" for name, value in needed.items() if image.get(name) != value]
    if "q35" not in image.get("hw_machine_type", "q35"):
        missing.append("a q35 hw_machine_type")
    if missing:
        key = given_key("hw:mem_encryption", specs)
        problem = f"{model} needs an image with {' and '.join(missing)}"
        raise InvalidRequest(problem, key=key, value=specs.get(key) or image.get(key))
    return _ENCRYPTION_TRAITS[model]


def _check_guest_hardware(vcpus: int, specs: Keys, image: Keys) -> None:
    _flag("hw:pmu", specs, image)
    if vcpus > 1:
        _flag("hw:vif_multiqueue_enabled", specs, image)
    if _flag("hw:locked_memory", specs, image) and not specs.get("hw:mem_page_size"):
        key = given_key("hw:locked_memory", specs)
        raise InvalidRequest("needs hw:mem_page_size", key=key, value=specs.get(key) or image.get(key))
    if specs.get("hw:serial_port_count"):
        limit_of("hw:serial_port_count", specs, image)
