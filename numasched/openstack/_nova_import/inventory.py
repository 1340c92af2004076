"""Turns a compute node's inventory into the keys of a host document."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Sequence

from numasched.formats import dump
from numasched.formats._importers._internal import (
    Facts,
    cells_of,
    cpu_traits,
    read_numa_topology,
    reserved_pages,
)
from numasched.model._internal import DISK_GB, HYPERTHREADING, MEMORY_MB, PCPU, VCPU
from numasched.openstack._nova_import.columns import Document, data_of, parsed
from numasched.openstack._nova_import.database import Row
from numasched.openstack._nova_import.instances import InstanceClaim
from numasched.openstack._nova_import.placement_database import ProviderTree, capacity_of

_CELL_INVENTORY = ("id", "socket", "cpuset", "pcpuset", "siblings", "memory")
_RATIOS = {VCPU: "cpu_allocation_ratio", MEMORY_MB: "ram_allocation_ratio", DISK_GB: "disk_allocation_ratio"}
_RESERVES = {
    VCPU: ("reserved_host_cpus", 1),
    MEMORY_MB: ("reserved_host_memory_mb", 1),
    DISK_GB: ("reserved_host_disk_mb", 1024),
}


def inventory_of(
    row: Row, cells: list[Document], claims: Sequence[InstanceClaim], provider: ProviderTree | None
) -> Document:
    """The host's description, hardware, ratios and reserves. ``cells`` are Nova's ``NUMACell`` fields."""
    host = _description(row) | {ratio: getattr(row, ratio) or None for ratio in _RATIOS.values()}
    host |= _hardware(cells) if cells else {"vcpus": row.vcpus, "memory_mb": row.memory_mb}
    host |= {"disk_gb": row.local_gb} | _reserves(row, claims)
    if "cpu_shared_set" in host or "cpu_dedicated_set" in host:
        host["reserved_host_cpus"] = 0  # Nova refuses to start with both
    memory_mb = row.memory_mb
    if provider is not None and MEMORY_MB in provider.inventories:
        host |= _from_placement(provider)
        memory_mb = provider.inventories[MEMORY_MB].total
    if cells and host["reserved_host_memory_mb"] is not None:
        # A host's memory is the sum of its cells', which differs a little from the total that Nova counts.
        surplus = sum(cell["memory"] for cell in cells) - memory_mb
        host["reserved_host_memory_mb"] = max(host["reserved_host_memory_mb"] + surplus, 0)
    return host


def _description(row: Row) -> Document:
    cpu_info, traits = _processor(row.cpu_info)
    stats = parsed(row.stats, "stats") or {}
    return {
        "host_ip": str(row.host_ip) if row.host_ip else None,
        "hypervisor_type": row.hypervisor_type or None,
        "hypervisor_version": row.hypervisor_version,
        "supported_instances": parsed(row.supported_instances, "supported_instances"),
        "cpu_info": cpu_info,
        "traits": traits,
        "stats": {key: value for key, value in stats.items() if not key.startswith(("num_", "uptime"))},
        "metrics": {
            # Percentages are stored as fractions, and scaled again before any weigher sees them.
            metric["name"]: round(metric["value"] * 100)
            if metric["name"].endswith("percent")
            else metric["value"]
            for metric in parsed(row.metrics, "metrics") or ()
            if "value" in metric
        },
    }


@functools.lru_cache(maxsize=256)
def _processor(text: str | None) -> tuple[Document, list[str]]:
    info = json.loads(text) if text and text.startswith("{") else {}  # some drivers write a word
    traits = cpu_traits({"arch": info.get("arch") or "", "features": info.get("features") or ()})
    if (info.get("topology") or {}).get("threads", 1) > 1:  # the cells omit threads that guests cannot have
        traits |= {HYPERTHREADING}
    return info, sorted(traits)


def _hardware(cells: list[Document]) -> Document:
    """The cells and CPU sets. Hosts of one model differ only in memory, so their cores are parsed once."""
    layout = json.dumps(
        [{key: cell[key] for key in _CELL_INVENTORY if key in cell} | {"memory": 0} for cell in cells]
    )
    described, cpu_sets = _cores(layout)
    memory = {cell["id"]: _memory_and_networks(cell) for cell in cells}
    return {"cells": [cell | memory[cell["id"]] for cell in described], **cpu_sets}


@functools.lru_cache(maxsize=256)
def _cores(layout: str) -> tuple[list[Document], Document]:
    facts = Facts()
    cells = [{"nova_object.data": cell} for cell in json.loads(layout)]
    read_numa_topology({"nova_object.data": {"cells": cells}}, facts)
    cpu_sets = {key: str(cpus) for key, cpus in facts.cpu_sets.items()}
    return [dump(cell) for cell in cells_of(facts, None, None)], cpu_sets


def _memory_and_networks(cell: Document) -> Document:
    small, *huge = sorted(map(data_of, cell.get("mempages") or ()), key=lambda pool: pool["size_kb"]) or [{}]
    networks = data_of(cell.get("network_metadata"))
    return {
        "memory_mb": cell["memory"],
        "small_page_kb": small.get("size_kb"),
        "hugepages": {pool["size_kb"]: pool["total"] for pool in huge if pool["total"]},
        "reserved_hugepages": reserved_pages(cell),
        "physnets": networks.get("physnets"),
        "tunneled": networks.get("tunneled"),
    }


def _reserves(row: Row, claims: Sequence[InstanceClaim]) -> Document:
    """Infer the reserves. Nova's usage counters include them, so they are the usage minus the guests'."""
    flavors = [claim.flavor for claim in claims]
    left = {
        VCPU: row.vcpus_used - sum(flavor["vcpus"] for flavor in flavors),
        MEMORY_MB: row.memory_mb_used - sum(flavor["memory_mb"] for flavor in flavors),
        DISK_GB: row.local_gb_used
        - sum(claim.local_gb + claim.flavor.get("swap", 0) // 1024 for claim in claims),
    }
    return {key: left[name] * unit if left[name] >= 0 else None for name, (key, unit) in _RESERVES.items()}


def _from_placement(provider: ProviderTree) -> Document:
    inventories = provider.inventories
    resources = +Counter({name: capacity_of(row) for name, row in inventories.items()})
    host: Document = {
        "traits": sorted(provider.traits),
        "resources": {name: amount for name, amount in resources.items() if name not in (*_RATIOS, PCPU)},
        # A node without its own DISK_GB inventory uses a sharing provider's disk.
        "disk_gb": inventories[DISK_GB].total if DISK_GB in inventories else None,
    }
    for name, (key, unit) in _RESERVES.items():
        if name in inventories:
            host[key] = inventories[name].reserved * unit
            host[_RATIOS[name]] = round(inventories[name].allocation_ratio, 5)  # MySQL's floats are inexact
    return host


def limited_classes(provider: ProviderTree) -> list[str]:
    """The root's classes of which one guest cannot have just any amount up to the total."""
    return [
        name
        for name, row in provider.inventories.items()
        if (row.min_unit, row.step_size) != (1, 1) or row.max_unit < row.total - row.reserved
    ]
