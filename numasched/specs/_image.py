"""Image properties, under their current names and in their canonical spelling."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from numasched.conf._internal import ARCHITECTURES
from numasched.errors import InvalidRequest
from numasched.model import Image
from numasched.model._internal import EMPTY, MAX_AMOUNT, FrozenDict, is_true
from numasched.specs._values import choice, number

_FORMER_NAMES = {
    "architecture": "hw_architecture",
    "auto_disk_config": "hw_auto_disk_config",
    "bdm_v2": "img_bdm_v2",
    "bittorrent": "img_bittorrent",
    "cache_in_nova": "img_cache_in_nova",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "ipxe_boot": "hw_ipxe_boot",
    "owner_id": "img_owner_id",
    "root_device_name": "img_root_device_name",
    "vm_mode": "hw_vm_mode",
    "vmware_disktype": "hw_disk_type",
    "vmware_image_version": "img_version",
    "vmware_linked_clone": "img_linked_clone",
    "vmware_ostype": "os_distro",
    "xenapi_device_id": "hw_device_id",
    "xenapi_image_compression_level": "img_compression_level",
    "xenapi_skip_agent_inject_files_at_boot": "os_skip_agent_inject_files_at_boot",
    "xenapi_skip_agent_inject_ssh": "os_skip_agent_inject_ssh",
    "xenapi_use_agent": "img_use_agent",
}


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_BUSES = _words("fdc ide lxc sata scsi uml usb virtio xen")

#: The values of each property that has a fixed set of them.
CHOICES = {
    "hw_architecture": ARCHITECTURES,
    "hw_cdrom_bus": _BUSES,
    "hw_cpu_policy": _words("shared dedicated mixed"),
    "hw_cpu_thread_policy": _words("prefer require isolate"),
    "hw_disk_bus": _BUSES,
    "hw_emulation_architecture": ARCHITECTURES,
    "hw_ephemeral_encryption_format": _words("plain luks luksv2"),
    "hw_firmware_type": _words("bios uefi"),
    "hw_floppy_bus": _BUSES,
    "hw_input_bus": _words("usb virtio"),
    "hw_maxphysaddr_mode": _words("emulate passthrough"),
    "hw_mem_encryption_model": _words("amd-sev amd-sev-es amd-sev-snp intel-tdx"),
    "hw_pci_numa_affinity_policy": _words("required socket legacy preferred"),
    "hw_pointer_model": _words("usbtablet"),
    "hw_rescue_bus": _BUSES,
    "hw_rescue_device": _words("cdrom disk floppy fs lun"),
    "hw_rng_model": _words("virtio"),
    "hw_scsi_model": _words("buslogic ibmvscsi lsilogic lsisas1068 lsisas1078 virtio-scsi vmpvscsi"),
    "hw_sound_model": _words("ac97 es1370 ich6 ich9 pcspk sb16 usb virtio"),
    "hw_tpm_model": _words("tpm-crb tpm-tis"),
    "hw_tpm_version": _words("1.2 2.0"),
    "hw_usb_model": _words("nec-xhci none qemu-xhci"),
    "hw_video_model": _words("bochs cirrus gop none qxl vga virtio vmvga xen"),
    "hw_vif_model": _words(
        "e1000 e1000e igb lan9118 ne2k_pci netfront pcnet rtl8139 spapr-vlan sriov virtio vmxnet vmxnet3"
    ),
    "hw_viommu_model": _words("auto intel smmuv3 virtio"),
    "hw_vm_mode": _words("exe hvm uml xen"),
    "hw_watchdog_action": _words("disabled none pause poweroff reset"),
    "img_config_drive": _words("mandatory optional"),
    "img_hv_type": _words(
        "baremetal bhyve docker fake hyperv ironic kqemu kvm lxc lxd openvz parallels phyp prsm qemu test "
        "uml vbox vmware vz xen zvm"
    ),
    "os_secure_boot": _words("disabled optional required"),
    "os_type": _words("linux windows"),
}

_ARCHITECTURE_SYNONYMS = {
    "amd64": "x86_64",
    **dict.fromkeys(_words("i386 i486 i586 x86_32 x86_32p"), "i686"),
}

# The properties whose values ignore case, and the other spellings of those values.
_SYNONYMS: dict[str, dict[str, str]] = {
    "hw_architecture": _ARCHITECTURE_SYNONYMS,
    "hw_emulation_architecture": _ARCHITECTURE_SYNONYMS,
    "hw_scsi_model": {"lsilogicsas": "lsisas1068", "paravirtual": "vmpvscsi"},
    "hw_vif_model": {
        "virtualpcnet32": "pcnet",
        "virtualsriovethernetcard": "sriov",
        **{f"virtual{model}": model for model in _words("e1000 e1000e vmxnet vmxnet3")},
    },
    "hw_vm_mode": {"baremetal": "hvm", "hv": "hvm", "pv": "xen"},
    "img_hv_type": {"xapi": "xen"},
    "os_type": {},
}

FLAG_PROPERTIES = _words(
    "hw_boot_menu hw_ephemeral_encryption hw_firmware_stateless hw_ipxe_boot hw_locked_memory "
    "hw_mem_encryption hw_pmu hw_qemu_guest_agent hw_time_hpet hw_vif_multiqueue_enabled "
    "hw_virtio_packed_ring img_bdm_v2 img_bittorrent img_cache_in_nova img_hide_hypervisor_id "
    "img_linked_clone img_use_agent os_require_quiesce os_skip_agent_inject_files_at_boot "
    "os_skip_agent_inject_ssh"
)
NUMBER_PROPERTIES = _words(
    "hw_cpu_cores hw_cpu_max_cores hw_cpu_max_sockets hw_cpu_max_threads hw_cpu_sockets hw_cpu_threads "
    "hw_device_id hw_maxphysaddr_bits hw_numa_nodes hw_redirected_usb_ports hw_serial_port_count "
    "hw_video_ram img_compression_level img_version"
)
_TEXTS = _words(
    "hw_auto_disk_config hw_cpu_realtime_mask hw_disk_type hw_ephemeral_encryption_secret_uuid "
    "hw_machine_type hw_mem_page_size img_hv_requested_version img_owner_id img_root_device_name "
    "img_signature img_signature_certificate_uuid img_signature_hash_method img_signature_key_type "
    "os_admin_user os_command_line os_distro"
)
KNOWN_PROPERTIES = frozenset({*CHOICES, *FLAG_PROPERTIES, *NUMBER_PROPERTIES, *_TEXTS})
PER_CELL_PROPERTIES = ("hw_numa_cpus.", "hw_numa_mem.")


def image_properties(image: Image) -> Mapping[str, str]:
    """Return the properties as Nova's filters see them. Raises `InvalidRequest` for an invalid value.

    Former names and synonyms become the current ones, flags ``True`` or ``False``, and properties that
    Nova does not know are left out.
    """
    return _canonical_properties(image) if image.properties else EMPTY


@functools.lru_cache(maxsize=1024)
def _canonical_properties(image: Image) -> Mapping[str, str]:
    given = image.properties
    found = {name: _canonical(key, name, given[key]) for key, name in _FORMER_NAMES.items() if key in given}
    if adapter := given.get("vmware_adaptertype"):
        found["hw_disk_bus"] = "ide" if adapter == "ide" else "scsi"
        if adapter != "ide":
            found["hw_scsi_model"] = _canonical("vmware_adaptertype", "hw_scsi_model", adapter)
    for key, text in given.items():
        if key in KNOWN_PROPERTIES or key.startswith(PER_CELL_PROPERTIES):
            found[key] = _canonical(key, key, text)
    return FrozenDict(found)


def _canonical(key: str, name: str, text: str) -> str:
    if name in _SYNONYMS:
        spelling = _SYNONYMS[name].get(text.lower(), text.lower())
        return choice(key, spelling if spelling in CHOICES[name] else text, CHOICES[name])
    if name in CHOICES:
        return choice(key, text, CHOICES[name])
    if name in FLAG_PROPERTIES:
        return str(is_true(text))
    if name in NUMBER_PROPERTIES:
        return str(number(key, text, minimum=-MAX_AMOUNT))
    if name == "img_hv_requested_version":
        _check_version_tests(key, text)
    return text


def _check_version_tests(key: str, text: str) -> None:
    for test in text.split(","):
        if not re.fullmatch(r"([<>]=?|[=!]=)\s*[0-9]{1,10}(\.[0-9]{1,10})*", test.strip()):
            raise InvalidRequest("must be version tests such as >=6.2,<9.0", key=key, value=text)
