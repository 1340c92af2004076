"""The part of the configuration that the fit reads."""

from __future__ import annotations

import functools
from operator import attrgetter
from typing import NamedTuple

from numasched.conf import Config
from numasched.model import Host


class Overcommit(NamedTuple):
    """A host's ratios and reserves. The fields are named as in the fleet document."""

    cpu_allocation_ratio: float
    ram_allocation_ratio: float
    disk_allocation_ratio: float
    reserved_host_memory_mb: int
    reserved_host_cpus: int
    reserved_host_disk_mb: int

    def on(self, host: Host) -> Overcommit:
        """Return these defaults, overridden by the values that the host states."""
        pairs = zip(_stated_by(host), self, strict=True)
        return Overcommit._make([default if own is None else own for own, default in pairs])


_stated_by = attrgetter(*Overcommit._fields)


class FitConfig(NamedTuple):
    defaults: Overcommit
    pack_cells: bool
    search_limit: int


@functools.lru_cache(maxsize=32)
def fit_config(conf: Config) -> FitConfig:
    options = conf.DEFAULT
    # As in Nova, a ratio of zero means that the option is not set.
    defaults = Overcommit(
        options.cpu_allocation_ratio or options.initial_cpu_allocation_ratio,
        options.ram_allocation_ratio or options.initial_ram_allocation_ratio,
        options.disk_allocation_ratio or options.initial_disk_allocation_ratio,
        options.reserved_host_memory_mb,
        options.reserved_host_cpus,
        options.reserved_host_disk_mb,
    )
    return FitConfig(
        defaults, conf.compute.packing_host_numa_cells_allocation_strategy, conf.numasched.search_limit
    )
