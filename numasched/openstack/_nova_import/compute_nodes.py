"""Reads the compute nodes of one cell database, with their services and PCI rows."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple

from oslo_config import cfg

from numasched.conf import Config
from numasched.errors import warn
from numasched.openstack._nova_import.columns import ImportWarnings, timestamp
from numasched.openstack._nova_import.database import NovaDatabase, Row

_NODE_COLUMNS = """
    id uuid host hypervisor_hostname hypervisor_type hypervisor_version host_ip cpu_info supported_instances
    vcpus vcpus_used memory_mb memory_mb_used local_gb local_gb_used numa_topology pci_stats stats metrics
    cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio
"""
_DEVICE_COLUMNS = """
    compute_node_id address vendor_id product_id dev_type numa_node parent_addr status instance_uuid
    request_id extra_info
"""
_SERVICE_OPTIONS = (
    cfg.IntOpt("service_down_time", default=60),
    cfg.StrOpt("servicegroup_driver", default="db"),
)

#: A node as instances and migrations name it: its service's host, and its hypervisor's name.
NodeKey = tuple[str, str]


class ComputeNode(NamedTuple):
    row: Row
    devices: list[Row]
    enabled: bool
    up: bool
    disabled_reason: str | None
    #: The URL of its cell's database, without the password.
    database: str

    @property
    def key(self) -> NodeKey:
        return self.row.host, self.row.hypervisor_hostname

    @property
    def is_ironic(self) -> bool:
        return str(self.row.hypervisor_type).lower() == "ironic"


def read_nodes(cell: NovaDatabase, conf: Config, notes: ImportWarnings) -> list[ComputeNode]:
    rows = list(cell.rows("compute_nodes", _NODE_COLUMNS))
    devices: dict[int, list[Row]] = {row.id: [] for row in rows}
    for device in cell.rows("pci_devices", _DEVICE_COLUMNS):
        devices.get(device.compute_node_id, []).append(device)
    columns = "host binary disabled disabled_reason forced_down last_seen_up created_at"
    services = list(cell.rows("services", columns))
    computes = {service.host: service for service in services if service.binary == "nova-compute"}
    silent = _silent_hosts(services, conf, cell.label) if rows else set()
    nodes = []
    for row in rows:
        service = computes.get(row.host)
        if service is None:
            notes.add("a compute node without a service is imported as down", row.host)
            nodes.append(
                ComputeNode(
                    row, devices[row.id], enabled=True, up=False, disabled_reason=None, database=cell.label
                )
            )
        else:
            up = not service.forced_down and row.host not in silent
            nodes.append(
                ComputeNode(
                    row, devices[row.id], not service.disabled, up, service.disabled_reason, cell.label
                )
            )
    return nodes


def _silent_hosts(services: list[Row], conf: Config, label: str) -> set[str]:
    """The compute services whose heartbeat is overdue. In a backup, ages count from the newest heartbeat."""
    options = conf.with_options("DEFAULT", _SERVICE_OPTIONS).DEFAULT
    if options.servicegroup_driver != "db":
        warn(f"{label}: heartbeats are kept elsewhere, so only hosts that are forced down count as down")
        return set()
    seen = [(service, timestamp(service.last_seen_up or service.created_at)) for service in services]
    now = datetime.now(UTC)
    newest = max([time for _, time in seen if time], default=now)
    if (now - newest).total_seconds() > options.service_down_time:
        warn(f"{label}: no service has reported since {newest:%F %T} UTC, so hosts are up or down as of then")
        now = newest
    return {
        service.host
        for service, time in seen
        if service.binary == "nova-compute"
        and (time is None or (now - time).total_seconds() > options.service_down_time)
    }
