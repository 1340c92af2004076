"""Fleets to replay a trace on: identical hosts, or Alibaba's list of nodes."""

from __future__ import annotations

import functools
import os
import re

import attrs

from numasched._io import FilePath
from numasched.errors import InvalidFleet, InvalidInput, as_error, refuse, refuse_repeats, under
from numasched.formats._internal import fields
from numasched.model import Cell, CpuSet, Device, Fleet, Host
from numasched.model._internal import MAX_CELLS, MAX_CPU_ID, MAX_GUEST_DEVICES
from numasched.planning._simulate.csv_table import CsvRow, CsvTable

#: A trace's GPUs are the devices of this resource class. A trait with this prefix names the model.
GPU_CLASS, GPU_TRAIT_PREFIX = "PGPU", "CUSTOM_GPU_"
MAX_UNIFORM_HOSTS = 100_000

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
_gpus = fields.integer(0, MAX_GUEST_DEVICES)


def gpu_trait(model: str) -> str:
    return GPU_TRAIT_PREFIX + re.sub(r"[^A-Z0-9]+", "_", model.upper())


def uniform_fleet(
    hosts: int = 50,
    *,
    cells: int = 2,
    cpus: int = 80,
    memory_mb: int = 180 * 1024,
    gpus: int = 0,
    pinned: bool = True,
) -> Fleet:
    """Make identical hosts without SMT, reserves or tracked disk, each split evenly into its cells.

    All CPUs are dedicated, or all shared if ``pinned`` is false. The defaults are the hosts that papers use
    with Huawei's trace. Raises `InvalidFleet` for a size that no host can have.
    """
    _check("hosts", hosts, fields.integer(1, MAX_UNIFORM_HOSTS))
    _check("cells", cells, fields.integer(1, MAX_CELLS))
    _check("cpus", cpus, fields.integer(cells, MAX_CPU_ID + 1))
    _check("memory_mb", memory_mb, fields.integer(cells))
    _check("gpus", gpus, _gpus)
    model = _host(cells, cpus, memory_mb, gpus, "", pinned)
    digits = len(str(hosts))
    return Fleet(tuple(attrs.evolve(model, name=f"host-{n:0{digits}}") for n in range(1, hosts + 1)))


def load_nodes(path: FilePath, *, cells: int = 2, pinned: bool = True) -> Fleet:
    """Read a list of hosts with the columns of Alibaba's trace. Raises `InvalidFleet`.

    The list states no topology, so each host is laid out as in `uniform_fleet`.
    """
    _check("cells", cells, fields.integer(1, MAX_CELLS))

    def node(row: CsvRow) -> Host:
        cpus = row.whole("cpu_milli", fields.integer(1000, MAX_CPU_ID * 1000)) // 1000
        memory_mb = row.whole("memory_mib", fields.positive)
        gpus = row.whole("gpu", _gpus) if row.has("gpu") else 0
        model = row.value("model", fields.name) if row.has("model") else ""
        host = _host(min(cells, cpus), cpus, memory_mb, gpus, model, pinned)
        return attrs.evolve(host, name=row.value("sn", fields.name))

    try:
        table = CsvTable(path, _NODE_COLUMNS, ", ".join(_NODE_COLUMNS))
        for name in _NODE_COLUMNS[:3]:
            if name not in table.columns:
                raise refuse(None, f"has no column {name}", f"expected {', '.join(_NODE_COLUMNS)}")
        hosts = table.read(node)
        refuse_repeats((host.name for host in hosts), "is the name of two hosts", key="sn")
    except InvalidInput as error:
        raise as_error(InvalidFleet, error, os.fsdecode(path)) from None
    return Fleet(tuple(hosts))


def _check(key: str, value: int, read: fields.Read[int]) -> None:
    try:
        read(value)
    except InvalidInput as error:
        raise as_error(InvalidFleet, under(key, error)) from None


@functools.lru_cache(maxsize=64)
def _host(cells: int, cpus: int, memory_mb: int, gpus: int, model: str, pinned: bool) -> Host:
    def share(total: int, cell: int) -> range:
        return range(total * cell // cells, total * (cell + 1) // cells)

    traits = frozenset([gpu_trait(model)] if model else [])
    every_cpu = CpuSet(range(cpus))
    return Host(
        "host",
        cells=tuple(
            Cell(n, tuple((cpu,) for cpu in share(cpus, n)), len(share(memory_mb, n)), socket=n)
            for n in range(cells)
        ),
        devices=tuple(
            Device(f"0000:{n:02x}:00.0", cell=n * cells // gpus, resource_class=GPU_CLASS, traits=traits)
            for n in range(gpus)
        ),
        cpu_dedicated_set=every_cpu if pinned else None,
        cpu_shared_set=None if pinned else every_cpu,
        reserved_host_memory_mb=0,
    )
