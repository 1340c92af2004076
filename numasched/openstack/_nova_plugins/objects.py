"""Builds Nova's versioned objects, or plain stand-ins with the same fields if Nova is not installed."""

from __future__ import annotations

import functools
import uuid
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from numasched.model import Flavor, PageChoice

#: Nova's numbers for a page size that is left to the host.
PAGE_NUMBERS = {PageChoice.SMALL: -1, PageChoice.LARGE: -2, PageChoice.ANY: -3}
#: Stands in for an unknown timestamp.
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)


def _fields(value: object, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


_ROW = {"created_at": UNKNOWN_TIME, "updated_at": None, "deleted_at": None, "deleted": False}

#: The fields that a fleet does not record, by kind of object. They are shared, so none may be mutable.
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
        "id": str(uuid.UUID(int=0)),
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


class StandIn(SimpleNamespace):
    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    obj_attr_is_set = __contains__


class StandInList(list[Any]):
    @property
    def objects(self) -> list[Any]:
        return self


@functools.cache
def nova_objects() -> Any:
    """Nova's ``objects`` module, or None if Nova is not installed."""
    if find_spec("nova") is None or find_spec("nova.objects") is None:
        return None
    from nova import objects

    objects.register_all()
    return objects


def make(kind: str, unchecked: dict[str, Any] | None = None, /, **fields: Any) -> Any:
    """Build an object. ``unchecked`` fields skip Nova's validation, so that a name can serve as a UUID."""
    objects = nova_objects()
    if objects is None:
        return StandIn(**{**DEFAULTS.get(kind, {}), **(unchecked or {}), **fields})
    made = getattr(objects, kind)(**fields)
    vars(made).update(_stored_defaults(kind) | vars(made) | _as_stored(unchecked or {}))
    return made


def _as_stored(fields: dict[str, Any]) -> dict[str, Any]:
    return {f"_obj_{name}": value for name, value in fields.items()}


@functools.cache
def _stored_defaults(kind: str) -> dict[str, Any]:
    return _as_stored(DEFAULTS.get(kind, {}))


def make_list(kind: str, members: Iterable[Any] = ()) -> Any:
    return make(kind, objects=list(members)) if nova_objects() else StandInList(members)


def uuid_of(kind: str, name: str) -> str:
    """A stable UUID for something that has only a name in a fleet."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {name}"))


def id_of(kind: str, name: str) -> int:
    """A stable number to serve as the database id of something that has only a name."""
    return zlib.crc32(f"{kind} {name}".encode(errors="replace")) % (2**31 - 1) + 1


def flavor_of(flavor: Flavor) -> Any:
    return make(
        "Flavor",
        id=id_of("flavor", flavor.name or f"{flavor.vcpus} {flavor.memory_mb} {flavor.root_gb}"),
        name=flavor.name or "",
        flavorid=flavor.name or "",
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        swap=flavor.swap,
        extra_specs=dict(flavor.extra_specs),
        projects=[],
    )
