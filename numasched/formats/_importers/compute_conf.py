"""Apply a compute node's ``nova.conf`` to an imported host."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import attrs
from oslo_config import cfg, types

from numasched.conf import Config
from numasched.errors import InvalidConfig, warn
from numasched.formats._importers.device_spec import DeviceSpec, parse_device_specs
from numasched.formats._importers.values import kibibytes
from numasched.model import Cell, CpuSet
from numasched.model._internal import FrozenDict

_RESERVES = ("reserved_host_memory_mb", "reserved_host_cpus", "reserved_host_disk_mb")
_RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")


def cpu_sets(conf: Config, given: Mapping[str, CpuSet]) -> dict[str, Any]:
    """Return the host's CPU sets. Those in ``given`` win over the configuration's."""
    stated = {
        "cpu_dedicated_set": conf.compute.cpu_dedicated_set,
        "cpu_shared_set": conf.compute.cpu_shared_set,
        "vcpu_pin_set": conf.DEFAULT.vcpu_pin_set,
    }
    if given.keys() & {"cpu_dedicated_set", "vcpu_pin_set"}:  # each of these rules out the other
        del stated["cpu_dedicated_set"], stated["vcpu_pin_set"]
    return {**{name: CpuSet.parse(text) for name, text in stated.items() if text}, **given}


def limits(conf: Config) -> dict[str, Any]:
    """Return the reserves and ratios that are set. The scheduler's configuration supplies the others."""
    return {
        field: getattr(conf.DEFAULT, option)
        for field in (*_RESERVES, *_RATIOS)
        for option in (f"initial_{field}", field)
        if conf.is_set("DEFAULT", option)
    }


def guest_cpu(conf: Config) -> dict[str, Any]:
    """Return the host's ``cpu_mode`` and ``cpu_models``, if the configuration states them."""
    mode, models = conf.libvirt.cpu_mode, conf.libvirt.cpu_models
    if (mode == "custom") != bool(models):
        warn("[libvirt] cpu_mode = custom and cpu_models need each other, so both are ignored")
        return {}
    return {} if mode is None else {"cpu_mode": mode, "cpu_models": tuple(models)}


def device_specs(conf: Config) -> list[DeviceSpec]:
    try:
        return parse_device_specs(conf.pci.device_spec)
    except InvalidConfig as error:
        raise error.in_file(files_of_conf(conf)) from None


def configured_cells(conf: Config, cells: tuple[Cell, ...], host: str) -> tuple[Cell, ...]:
    """Return the cells with the configured reserved pages and networks added."""
    by_id = {cell.id: cell for cell in cells}
    reserved = _reserved_pages(conf, by_id, host)
    physnets = {name: _numa_nodes(conf, f"neutron_physnet_{name}", by_id) for name in conf.neutron.physnets}
    tunneled = _numa_nodes(conf, "neutron_tunnel", by_id)
    return tuple(
        attrs.evolve(
            cell,
            reserved_hugepages=FrozenDict({**cell.reserved_hugepages, **reserved.get(cell.id, {})}),
            physnets=cell.physnets | {name for name, ids in physnets.items() if cell.id in ids},
            tunneled=cell.tunneled or cell.id in tunneled,
        )
        for cell in cells
    )


def _reserved_pages(conf: Config, cells: Mapping[int, Cell], host: str) -> dict[int, dict[int, int]]:
    reserved: dict[int, dict[int, int]] = {}
    for entry in conf.DEFAULT.reserved_huge_pages:
        cell_id, count = int(entry["node"]), int(entry["count"])
        amount, unit = re.findall(r"([0-9]+)(.?)", entry["size"])[0]
        size_kb = kibibytes(int(amount), unit or "K", "size")  # for Nova, MB is MiB
        cell = cells.get(cell_id)
        if cell and (size_kb in cell.hugepages or size_kb == cell.small_page_kb):
            reserved.setdefault(cell_id, {})[size_kb] = count
        elif count:
            warn(f"reserved_huge_pages: {host} has no huge pages of {size_kb} KiB in cell {cell_id}")
    return reserved


def _numa_nodes(conf: Config, group: str, cells: Mapping[int, Cell]) -> tuple[int, ...]:
    option = cfg.ListOpt("numa_nodes", item_type=types.Integer(min=0), default=[])
    ids: tuple[int, ...] = options_of(conf, group, option).numa_nodes
    for cell_id in ids:
        if cell_id not in cells:
            problem = f"the host has no such cell, only {', '.join(map(str, cells))}"
            raise InvalidConfig(problem, key=f"[{group}] numa_nodes", value=cell_id, file=files_of_conf(conf))
    return ids


def options_of(conf: Config, group: str, *options: cfg.Opt) -> Any:
    """Read options that only an import needs, so that a scheduler neither checks nor lists them."""
    return getattr(conf.with_options(group, options), group)


def files_of_conf(conf: Config) -> str | None:
    return ", ".join(conf.files) or None
