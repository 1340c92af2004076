"""Read ``numa_topology`` and ``pci_stats``, as copied from a row of Nova's ``compute_nodes`` table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from numasched.errors import InvalidFleet, warn
from numasched.formats._importers.facts import CellFacts, Facts, grouped, union
from numasched.formats._importers.values import cpu_id, known_number, number
from numasched.model import CpuSet, Device, DeviceType
from numasched.model._internal import MAX_DEVICES, FrozenDict

T = TypeVar("T")

_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_NOT_TAGS = ("dev_type", "address", "parent_addr", "parent_ifname", "rp_uuid")


def read_numa_topology(document: dict[str, Any], facts: Facts) -> None:
    cells = [_data(cell) for cell in _field(_data(document), "cells", list)]
    for cell in cells:
        cpus = _cpus(cell.get("cpuset"), "cpuset") | _cpus(cell.get("pcpuset"), "pcpuset")
        facts.add_cell(_number(cell, "id"), _cell(cell, cpus))
        cores = [_cpus(core, "siblings") for core in _field(cell, "siblings", list)]
        facts.cores += [*cores, *(CpuSet([cpu]) for cpu in cpus - union(cores))]
    facts.sockets = grouped(
        (_known(cell, "socket"), cpu) for cell in cells for cpu in facts.cells[_number(cell, "id")].cpus
    )
    shared, dedicated = (union(_cpus(cell.get(key), key) for cell in cells) for key in ("cpuset", "pcpuset"))
    # A legacy host gives the same CPUs for both; before Nova had the two sets, there was no pcpuset.
    if shared != dedicated and any("pcpuset" in cell for cell in cells):
        sets = {"cpu_shared_set": shared, "cpu_dedicated_set": dedicated}
        facts.cpu_sets = {key: cpus for key, cpus in sets.items() if cpus}
    if any(cell.get("pinned_cpus") or cell.get("memory_usage") for cell in cells):
        warn(
            f"{facts.file}: guests run on this host, but the column does not list them; it is imported empty"
        )


def _cell(cell: dict[str, Any], cpus: CpuSet) -> CellFacts:
    found = CellFacts(cpus, _number(cell, "memory"))
    if pools := _page_pools(cell):
        found.small_page_kb = min(pools)
        del pools[found.small_page_kb]
        found.hugepages = {size: _number(pool, "total") for size, pool in pools.items()}
        found.reserved_hugepages = reserved_pages(cell)
    if cell.get("network_metadata"):
        networks = _data(cell["network_metadata"])
        found.physnets = [str(name) for name in _field(networks, "physnets", list)]
        found.tunneled = _field(networks, "tunneled", bool) or None
    return found


def _page_pools(cell: dict[str, Any]) -> dict[int, dict[str, Any]]:
    return {_number(pool, "size_kb"): pool for pool in map(_data, _field(cell, "mempages", list))}


def reserved_pages(cell: dict[str, Any]) -> dict[int, int]:
    """Return the reserved pages by size, small pages included. A reserve is capped at its pool's size."""
    pools = _page_pools(cell)
    asked = {size: count for size, pool in pools.items() if size and (count := _known(pool, "reserved"))}
    if not asked:
        return {}
    small, *huge = sorted(pools)
    totals = {size: _number(pools[size], "total") for size in huge}
    small_kb = _number(cell, "memory") * 1024 - sum(size * total for size, total in totals.items())
    kept = {
        size: min(count, small_kb // size if size == small else totals[size]) for size, count in asked.items()
    }
    return {size: count for size, count in kept.items() if count > 0}


def pool_tags(tags: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the operator's tags of a PCI pool, without the keys that Nova adds for its own use."""
    kept = {key: str(value) for key, value in tags.items() if key not in _NOT_TAGS and value is not None}
    if kept.get("remote_managed", "").lower() == "false":  # Nova adds this to every SR-IOV pool
        del kept["remote_managed"]
    return FrozenDict(kept)


def read_pci_stats(document: dict[str, Any], facts: Facts) -> None:
    """Read the PCI pools. A pool has a count but no addresses, so its devices are named after it."""
    for index, pool in enumerate(map(_data, _field(_data(document), "objects", list))):
        count, tags = _number(pool, "count"), _field(pool, "tags", dict)
        if len(facts.selected_devices) + count > MAX_DEVICES:
            raise InvalidFleet(f"has more than the limit of {MAX_DEVICES} PCI devices")
        kind = _field(tags, "dev_type", str) or DeviceType.PCI
        if kind not in list(DeviceType):
            raise InvalidFleet(f"must be one of {', '.join(DeviceType)}", key="dev_type", value=kind)
        kept = pool_tags(tags)
        facts.selected_devices += [
            Device(
                address=f"pool{index}-{unit}",
                vendor_id=_field(pool, "vendor_id", str) or None,
                product_id=_field(pool, "product_id", str) or None,
                type=DeviceType(kind),
                cell=_known(pool, "numa_node"),
                parent=(_field(tags, "address", str) or None) if kind == DeviceType.VF else None,
                tags=kept,
            )
            for unit in range(count)
        ]


def _data(document: object) -> dict[str, Any]:
    data = document.get("nova_object.data") if isinstance(document, dict) else None
    if not isinstance(data, dict):
        raise InvalidFleet("is not one of Nova's objects: it has no nova_object.data", value=document)
    return data


def _field(data: dict[str, Any], key: str, kind: type[T]) -> T:
    """Return a field of the given type, or that type's empty value if the field is absent."""
    value = data.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise InvalidFleet(f"must be {_KINDS[kind]}", key=key, value=value)
    return value


def _number(data: dict[str, Any], key: str) -> int:
    return number(None if data.get(key) is None else str(data[key]), key)


def _known(data: dict[str, Any], key: str) -> int | None:
    return None if data.get(key) is None else known_number(str(data[key]), key)


def _cpus(ids: object, key: str) -> CpuSet:
    return CpuSet(cpu_id(str(cpu), key) for cpu in _field({key: ids}, key, list))
