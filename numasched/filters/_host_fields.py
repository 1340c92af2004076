"""The fields of Nova's ``HostState`` that flavors and queries may name. They can reach nothing else."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from numasched.fleet import HostState
from numasched.model._internal import FrozenDict, freeze

#: A field, and the keys that lead into it.
Path = tuple[str, ...]


def _stats(host: HostState) -> Mapping[str, Any]:
    """Return the statistics as Nova has them: as text, and with two of its own."""
    stats = {"io_workload": 0, **host.stats, "num_instances": host.num_instances}
    return FrozenDict({key: _stat(value) for key, value in stats.items()})


def _stat(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _service(host: HostState) -> Mapping[str, Any]:
    return FrozenDict(host=host.name, disabled=not host.enabled, forced_down=not host.up)


def _disk_mb_used(host: HostState) -> int:
    return host.total_usable_disk_gb * 1024 - host.free_disk_mb


def _same_names(names: str) -> dict[str, Callable[[HostState], Any]]:
    return {name: attrgetter(name) for name in names.split()}


_OWN_TO_EACH_HOST: dict[str, Callable[[HostState], Any]] = {
    **dict.fromkeys(("host", "nodename", "hypervisor_hostname"), attrgetter("name")),
    **_same_names("host_ip"),
    "service": _service,
}
_FROM_USAGE: dict[str, Callable[[HostState], Any]] = {
    **_same_names("free_ram_mb free_disk_mb vcpus_used num_instances num_io_ops"),
    "disk_mb_used": _disk_mb_used,
    "stats": _stats,
}
FIELDS: Mapping[str, Callable[[HostState], Any]] = {
    **_OWN_TO_EACH_HOST,
    **_FROM_USAGE,
    **_same_names("total_usable_ram_mb total_usable_disk_gb vcpus_total failed_builds"),
    **_same_names("cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio"),
    **_same_names("hypervisor_version supported_instances cpu_info"),
    "hypervisor_type": lambda host: host.hypervisor_type or "QEMU",
}


def is_fixed(path: Path) -> bool:
    """Tell whether no claim changes the value."""
    return path[0] not in _FROM_USAGE or (path[0] == "stats" and path[1:2] not in ((), ("num_instances",)))


def is_shared(path: Path) -> bool:
    """Tell whether even a large fleet has only a few distinct values at the path."""
    return is_fixed(path) and path[0] not in _OWN_TO_EACH_HOST


def value_at(host: HostState, path: Path) -> Any:
    """Return the value, which is hashable, or None if the host has none."""
    value = FIELDS[path[0]](host) if path[0] in FIELDS else None
    for key in path[1:]:
        if isinstance(value, str):
            value = _decoded(value)
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _decoded(text: str) -> Any:
    try:
        return freeze(json.loads(text))
    except (ValueError, RecursionError):
        return None
