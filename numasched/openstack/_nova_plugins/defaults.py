"""Default values for the fields of Nova's objects that a fleet does not record."""

from __future__ import annotations

import uuid
from datetime import UTC, datetime
from typing import Any

#: Stands in for an unknown timestamp.
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
NIL_UUID = str(uuid.UUID(int=0))


def _fields(value: object, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


_ROW = {"created_at": UNKNOWN_TIME, "updated_at": None, "deleted_at": None, "deleted": False}

#: By kind of object. The values are shared, so none may be mutable.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Aggregate": _ROW,
    "EC2Ids": _fields(None, "ami_id kernel_id ramdisk_id"),
    "Flavor": {
        **_ROW,
        "rxtx_factor": 1.0,
        "vcpu_weight": 0,
        "description": None,
        "is_public": True,
        "disabled": False,
    },
    "ImageMeta": {
        **_fields("", "checksum owner direct_url"),
        **_fields(0, "size virtual_size min_ram min_disk"),
        "id": NIL_UUID,
        "name": "",
        "status": "active",
        "visibility": "public",
        "protected": False,
        "container_format": "bare",
        "disk_format": "raw",
        "created_at": UNKNOWN_TIME,
        "updated_at": None,
    },
    "Instance": {
        **_ROW,
        **_fields("", "kernel_id ramdisk_id config_drive"),
        **_fields(0, "launch_index progress"),
        **_fields(False, "locked auto_disk_config shutdown_terminate disable_terminate cleaned hidden"),
        **_fields(None, "user_id key_name key_data task_state ephemeral_key_uuid user_data reservation_id"),
        **_fields(None, "terminated_at display_description locked_by root_device_name cell_name fault"),
        **_fields(None, "default_ephemeral_device default_swap_device access_ip_v4 access_ip_v6 info_cache"),
        **_fields(None, "pci_requests device_metadata old_flavor new_flavor vcpu_model migration_context"),
        **_fields(None, "trusted_certs resources"),
    },
    "InstanceGroup": {**_ROW, "user_id": None},
    "InstanceNUMACell": _fields(None, "cpuset_reserved cpu_topology cpu_pinning_raw cpu_thread_policy"),
    "InstanceNUMATopology": {"id": 0, "emulator_threads_policy": None},
    "InstancePCIRequest": {"is_new": False},
    "MonitorMetric": {"numa_membw_values": None, "source": "numasched"},
    "NetworkRequest": _fields(None, "network_id address pci_request_id tag arq_uuid device_profile"),
    "PciDevice": {**_ROW, "status": "allocated", "request_id": None},
    "Service": {**_ROW, "binary": "nova-compute", "topic": "compute", "report_count": 1},
}
