"""Presents a host as Nova's ``HostState``. Each field is computed when a plugin first reads it."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import CellCounts
from numasched.model import Aggregate, Cell, DeviceType
from numasched.model._internal import positions, thaw
from numasched.openstack._nova_plugins.instances import LazyInstances, node_name_of, zone_of
from numasched.openstack._nova_plugins.objects import (
    DEFAULTS,
    StandIn,
    StandInList,
    id_of,
    make,
    make_list,
    nova_objects,
    uuid_of,
)

_SAME_NAMES = frozenset(
    """
    total_usable_ram_mb free_ram_mb total_usable_disk_gb free_disk_mb vcpus_total vcpus_used num_instances
    num_io_ops failed_builds host_ip hypervisor_type hypervisor_version
    """.split()  # noqa: SIM905
)
_RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")
_PERCENTAGE = re.compile(r"cpu\.((user|kernel|idle|iowait)\.)?percent")
_SERVICE_VERSION_OF_NOVA_34 = 74


class _LazyHostState:
    def __init__(self, host: HostState) -> None:
        self._host = host
        self.host = host.name

    def __getattr__(self, name: str) -> Any:
        if name in _SAME_NAMES:
            value = getattr(self._host, name)
        elif name in _RATIOS:
            value = getattr(usage_in(self._host).inventory.overcommit, name)
        elif name in _DERIVED:
            value = _DERIVED[name](self._host)
        else:
            raise AttributeError(f"a HostState has no {name}")
        setattr(self, name, value)
        return value


@functools.cache
def _classes() -> tuple[type[_LazyHostState], Callable[..., Any]]:
    if nova_objects() is None:
        return _LazyHostState, StandIn
    from nova.scheduler import host_manager, weights

    return type("HostState", (_LazyHostState, host_manager.HostState), {}), weights.WeighedHost


def host_state_of(host: HostState) -> Any:
    """A new ``HostState`` on every call, so that a plugin's changes to it are discarded."""
    return _classes()[0](host)


def weighed_host_of(host: HostState) -> Any:
    return _classes()[1](obj=host_state_of(host), weight=0.0)


def _uuid(host: HostState) -> str:
    return str(host.metadata.get("uuid") or uuid_of("host", host.name))


def _service_version() -> int:
    if nova_objects() is None:
        return _SERVICE_VERSION_OF_NOVA_34
    from nova.objects.service import SERVICE_VERSION

    return int(SERVICE_VERSION)


def _service(host: HostState) -> dict[str, Any]:
    now = datetime.now(UTC)
    return {
        **DEFAULTS["Service"],
        "id": id_of("service", host.name),
        "uuid": uuid_of("service", host.name),
        "version": _service_version(),
        "host": host.name,
        "availability_zone": zone_of(host),
        "disabled": not host.enabled,
        "disabled_reason": host.metadata.get("disabled_reason"),
        "forced_down": not host.up,
        **dict.fromkeys(("last_seen_up", "created_at", "updated_at"), now),
    }


def _stats(host: HostState) -> dict[str, str]:
    counts = Counter(f"num_proj_{held.project_id}" for held in host.allocations if held.project_id)
    stats = {**counts, **host.stats, "num_instances": host.num_instances, "io_workload": host.num_io_ops}
    return {key: str(value) for key, value in stats.items()}


@functools.lru_cache(maxsize=1024)
def _aggregate(aggregate: Aggregate) -> Any:
    name, metadata = aggregate.name, dict(aggregate.metadata)
    made = make(
        "Aggregate",
        id=id_of("aggregate", name),
        uuid=uuid_of("aggregate", name),
        name=name,
        hosts=list(aggregate.hosts),
        metadata=metadata,
    )
    if isinstance(made, StandIn):
        made.availability_zone = metadata.get("availability_zone")
    return made


class _StandInMetrics(StandInList):
    def to_list(self) -> list[dict[str, Any]]:
        """The metrics as dicts, with percentages as fractions, as Nova gives them."""
        return [
            {
                "name": metric.name,
                "value": metric.value / 100 if _PERCENTAGE.fullmatch(metric.name) else metric.value,
                "timestamp": metric.timestamp.strftime("%Y-%m-%dT%H:%M:%S.%f"),
                "source": metric.source,
            }
            for metric in self
        ]


def _metrics(host: HostState) -> Any:
    now = datetime.now(UTC)
    metrics = [make("MonitorMetric", {"name": k, "value": v}, timestamp=now) for k, v in host.metrics.items()]
    return make_list("MonitorMetricList", metrics) if nova_objects() else _StandInMetrics(metrics)


def _numa_topology(host: HostState) -> Any:
    if not host.cells:
        return None
    pairs = zip(host.cells, usage_in(host).cells, strict=True)
    return make("NUMATopology", cells=[_cell(host, cell, counts) for cell, counts in pairs])


def _cell(host: HostState, cell: Cell, counts: CellCounts) -> Any:
    dedicated = set(positions(counts.layout.dedicated))
    shared = dedicated if host.legacy else set(cell.cpus & (host.cpu_shared_set or frozenset()))
    usable = dedicated | shared
    guests = [
        held for allocation in host.allocations for held in allocation.cells if held.host_cell == cell.id
    ]
    used_kb: Counter[int] = Counter()
    for guest in guests:
        used_kb[guest.page_size_kb or cell.small_page_kb] += guest.memory_mb * 1024
    pages = {cell.small_page_kb: counts.small_total * 1024 // cell.small_page_kb, **cell.hugepages}
    return make(
        "NUMACell",
        id=cell.id,
        socket=cell.socket,
        cpuset=set(shared),
        pcpuset=dedicated,
        pinned_cpus=dedicated.difference(positions(counts.free)),
        siblings=[threads for core in cell.cores if (threads := usable.intersection(core))],
        cpu_usage=sum(len(guest.vcpus) - len(guest.pins) for guest in guests),
        memory=cell.memory_mb,
        memory_usage=sum(guest.memory_mb for guest in guests),
        mempages=[
            make(
                "NUMAPagesTopology",
                size_kb=size,
                total=total,
                used=used_kb[size] // size,
                reserved=cell.reserved_hugepages.get(size, 0),
            )
            for size, total in sorted(pages.items())
        ],
        network_metadata=make("NetworkMetadata", physnets=set(cell.physnets), tunneled=cell.tunneled),
    )


def _pci_stats(host: HostState) -> Any:
    counts: Counter[tuple[tuple[str, Any], ...]] = Counter()
    for device in host.free_devices:
        pool = {
            "vendor_id": device.vendor_id,
            "product_id": device.product_id,
            "numa_node": device.cell,
            "dev_type": device.type.value,
            "address": device.parent or device.address,
            **({} if device.type is DeviceType.PCI else {"remote_managed": "false"}),
            **device.tags,
        }
        counts[tuple(pool.items())] += 1
    pools = sorted((dict(pool, count=count) for pool, count in counts.items()), key=len)
    if nova_objects() is None:
        return StandIn(pools=pools)
    from nova.pci.stats import PciDeviceStats

    stats = PciDeviceStats(_numa_topology(host))
    stats.pools = pools
    return stats


_DERIVED: dict[str, Callable[[HostState], Any]] = {
    "uuid": _uuid,
    "nodename": node_name_of,
    "hypervisor_hostname": node_name_of,
    "cell_uuid": lambda host: uuid_of("cell", "fleet"),
    "updated": lambda host: datetime.now(UTC),
    "limits": lambda host: {},
    "allocation_candidates": lambda host: [{"allocations": {}, "mappings": {"": [_uuid(host)]}}],
    "disk_mb_used": lambda host: host.total_usable_disk_gb * 1024 - host.free_disk_mb,
    "cpu_info": lambda host: json.dumps(thaw(host.cpu_info)),
    "supported_instances": lambda host: thaw(host.supported_instances),
    "metrics": _metrics,
    "aggregates": lambda host: list(map(_aggregate, host.aggregates)),
    "service": _service,
    "stats": _stats,
    "instances": LazyInstances,
    "numa_topology": _numa_topology,
    "pci_stats": _pci_stats,
}
