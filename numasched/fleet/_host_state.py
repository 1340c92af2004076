"""A host with its usage and its aggregates."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from operator import attrgetter

import attrs

from numasched.conf import load_config
from numasched.hardware._internal import Overcommit, Usage, cache_usage, fit_config, usage_of
from numasched.model import Aggregate, CpuSet, Device, Host
from numasched.model._internal import DISK_GB, MEMORY_MB, VCPU, FrozenDict, inventory_of, positions

_HOST_FIELDS = [field.name for field in attrs.fields(Host) if field.init]
_before_overcommit = attrgetter(*_HOST_FIELDS[: _HOST_FIELDS.index(Overcommit._fields[0])])


@attrs.frozen
class FreeCell:
    """What a cell has left. ``memory_mb`` is by page size in KiB."""

    id: int
    dedicated_cpus: CpuSet
    floating_vcpus: int
    memory_mb: Mapping[int, int]


@attrs.frozen(eq=False, weakref_slot=False)
class HostState(Host):
    """A `Host`, with its ``aggregates`` and with what follows from its allocations. It is read-only.

    In a scheduler its ratios and reserves are never None: the configuration has filled them in. The
    figures that Nova's ``HostState`` has carry Nova's names and meanings.
    """

    aggregates: tuple[Aggregate, ...] = ()
    # Guests that the current batch has put here. Like Nova, we count them as I/O operations.
    _building: int = attrs.field(default=0, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Host):
            return NotImplemented
        return (inventory_of(self), self.allocations) == (inventory_of(other), other.allocations)

    __hash__ = Host.__hash__

    @property
    def aggregate_metadata(self) -> Mapping[str, frozenset[str]]:
        """For each key, the values that the host's aggregates give it. A value is split at commas."""
        return _merged_metadata(self.aggregates)

    @property
    def availability_zone(self) -> str | None:
        """The zone that an aggregate puts the host in, if any does."""
        return min(self.aggregate_metadata.get("availability_zone", ()), default=None)

    @property
    def all_traits(self) -> frozenset[str]:
        """The ``traits``, with those that follow from the hardware."""
        return usage_in(self).inventory.traits

    def used(self, resource: str) -> int:
        """How much of a resource class the allocations hold."""
        return usage_in(self).used.get(resource, 0)

    def room(self, resource: str) -> int:
        """The most of a resource class that one more guest can have. It is negative if overfull."""
        return usage_in(self).room(resource)

    @property
    def free_cells(self) -> tuple[FreeCell, ...]:
        """What each cell has left."""
        return tuple(
            FreeCell(
                counts.layout.id,
                CpuSet.from_bits(counts.free),
                counts.floating_room,
                FrozenDict(
                    zip([pool.size_kb for pool in counts.layout.pools], counts.pool_room, strict=True)
                ),
            )
            for counts in usage_in(self).cells
        )

    @property
    def free_devices(self) -> tuple[Device, ...]:
        """The devices that a guest could have whole."""
        return tuple([self.devices[index] for index in positions(usage_in(self).free_devices)])

    @property
    def total_usable_ram_mb(self) -> int:
        """All memory, the reserve included."""
        return self.memory_mb

    @property
    def free_ram_mb(self) -> int:
        """Memory less the reserve and what is used, with no ratio. It may be negative."""
        usage = usage_in(self)
        return (
            self.memory_mb - usage.inventory.overcommit.reserved_host_memory_mb - usage.used.get(MEMORY_MB, 0)
        )

    @property
    def total_usable_disk_gb(self) -> int:
        """All disk, or zero where it is not tracked."""
        return self.disk_gb or 0

    @property
    def free_disk_mb(self) -> int:
        """Disk less the reserve and what is used, with no ratio; zero where it is not tracked."""
        if self.disk_gb is None:
            return 0
        usage = usage_in(self)
        reserved_gb = usage.inventory.overcommit.reserved_host_disk_mb // 1024  # Nova drops the fraction
        return (self.disk_gb - reserved_gb - usage.used.get(DISK_GB, 0)) * 1024

    @property
    def vcpus_total(self) -> int:
        """The VCPU inventory, which leaves out dedicated CPUs."""
        return usage_in(self).inventory.totals.get(VCPU, 0)

    @property
    def vcpus_used(self) -> int:
        """``reserved_host_cpus`` and every guest's vCPUs, pinned ones too."""
        usage = usage_in(self)
        return usage.inventory.overcommit.reserved_host_cpus + usage.guest_vcpus

    @property
    def num_instances(self) -> int:
        """The number of allocations."""
        return len(self.allocations)

    @property
    def num_io_ops(self) -> int:
        """``stats.io_workload``, and the guests that the current batch has put here."""
        return _count(self.stats.get("io_workload", 0)) + self._building

    @property
    def failed_builds(self) -> int:
        """``stats.failed_builds``."""
        return _count(self.stats.get("failed_builds", 0))


def usage_in(state: HostState) -> Usage:
    # Only a state that was built by hand, for a test, comes without its usage.
    return state._usage or usage_of(state, fit_config(load_config()).defaults)


def state_of(
    host: Host, aggregates: tuple[Aggregate, ...], defaults: Overcommit, building: int = 0
) -> HostState:
    usage = usage_of(host, defaults)
    state = HostState(*_before_overcommit(host), *usage.inventory.overcommit, host.allocations, aggregates)  # type: ignore[call-arg]
    cache_usage(state, usage)
    if building:
        object.__setattr__(state, "_building", building)
    return state


@functools.lru_cache(maxsize=4096)
def _merged_metadata(aggregates: tuple[Aggregate, ...]) -> Mapping[str, frozenset[str]]:
    merged: dict[str, frozenset[str]] = {}
    for aggregate in aggregates:
        for key, text in aggregate.metadata.items():
            merged[key] = merged.get(key, frozenset()) | {value.strip() for value in text.split(",")}
    return FrozenDict(merged)


def _count(value: object) -> int:
    """Nova keeps its statistics as text."""
    try:
        return int(value)  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError, OverflowError):
        return 0
