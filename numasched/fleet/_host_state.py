"""A host with its usage and its aggregates."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import attrs

from numasched.conf import load_config
from numasched.hardware._internal import Overcommit, SharedPools, Usage, fit_config, usage_of
from numasched.model import Aggregate, CpuSet, Device, Host
from numasched.model._internal import (
    DISK_GB,
    HOST_FIELDS,
    MEMORY_MB,
    VCPU,
    FrozenDict,
    copier,
    positions,
    same_inventory,
    same_status,
)


class Aggregates(tuple[Aggregate, ...]):
    """The aggregates that a host is in. Hosts that are in the same ones share an instance."""

    @functools.cached_property
    def metadata(self) -> Mapping[str, frozenset[str]]:
        merged: dict[str, frozenset[str]] = {}
        for aggregate in self:
            for key, text in aggregate.metadata.items():
                merged[key] = merged.get(key, frozenset()) | {value.strip() for value in text.split(",")}
        return FrozenDict(merged)

    @functools.cached_property
    def labels(self) -> Mapping[str, str]:
        """The keys of the metadata that have one value."""
        single = {key: min(values) for key, values in self.metadata.items() if len(values) == 1}
        return FrozenDict({key: value for key, value in single.items() if value})


def domain_of(host: Host, aggregates: tuple[Aggregate, ...], label: str) -> str | None:
    """Return the host's own value of a label, or else the one value that its aggregates give it."""
    return host.labels.get(label) or _indexed(aggregates).labels.get(label)


def _indexed(aggregates: tuple[Aggregate, ...]) -> Aggregates:
    return aggregates if isinstance(aggregates, Aggregates) else Aggregates(aggregates)


@attrs.frozen
class FreeCell:
    """The free resources of one cell. ``memory_mb`` is by page size in KiB."""

    id: int
    dedicated_cpus: CpuSet
    floating_vcpus: int
    memory_mb: Mapping[int, int]


@attrs.frozen(eq=False, weakref_slot=False)
class HostState(Host):
    """A read-only `Host`, with its ``aggregates`` and its usage.

    In a scheduler its ratios and reserves are never None: the configuration has filled them in. The
    figures that Nova's ``HostState`` has carry Nova's names and meanings.
    """

    aggregates: tuple[Aggregate, ...] = ()
    # Guests that the current batch has put here. Like Nova, we count them as I/O operations.
    _building: int = attrs.field(default=0, init=False, repr=False)
    _host: Host | None = attrs.field(default=None, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Host):
            return NotImplemented
        return (
            self.allocations == other.allocations and same_inventory(self, other) and same_status(self, other)
        )

    __hash__ = Host.__hash__

    @property
    def aggregate_metadata(self) -> Mapping[str, frozenset[str]]:
        """For each key, the values that the host's aggregates give it. A value is split at commas."""
        return _indexed(self.aggregates).metadata

    @property
    def all_labels(self) -> Mapping[str, str]:
        """The ``labels``, and each other key to which the aggregates' metadata gives one value."""
        return FrozenDict({**_indexed(self.aggregates).labels, **self.labels})

    def domain(self, label: str) -> str | None:
        """The value of one of `all_labels`, or None if the host lacks it."""
        return domain_of(self, self.aggregates, label)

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
        """The largest amount of a resource class that a new guest can get. Negative if overfull."""
        return usage_in(self).room(resource)

    @property
    def free_cells(self) -> tuple[FreeCell, ...]:
        """The free resources of each cell."""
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


_new_state = copier(HostState, HOST_FIELDS)


def usage_in(state: HostState) -> Usage:
    # Only a state that was built by hand, for a test, comes without its usage.
    return state._usage or usage_of(state, fit_config(load_config()).defaults)


def host_of(state: HostState) -> Host:
    """Return the host that the state was made from, whose ratios and reserves may be unset."""
    return state._host or state


def state_of(
    host: Host,
    aggregates: tuple[Aggregate, ...],
    defaults: Overcommit,
    building: int = 0,
    shared: SharedPools | None = None,
) -> HostState:
    usage = usage_of(host, defaults)
    if shared is not None and shared.providers:
        usage = shared.attach(host.name, usage)
    overcommit = usage.inventory.overcommit
    return _new_state(
        host,
        cpu_allocation_ratio=overcommit.cpu_allocation_ratio,
        ram_allocation_ratio=overcommit.ram_allocation_ratio,
        disk_allocation_ratio=overcommit.disk_allocation_ratio,
        reserved_host_memory_mb=overcommit.reserved_host_memory_mb,
        reserved_host_cpus=overcommit.reserved_host_cpus,
        reserved_host_disk_mb=overcommit.reserved_host_disk_mb,
        aggregates=aggregates,
        _usage=usage,
        _building=building,
        _host=host,
    )


def _count(value: object) -> int:
    """Read a statistic, which Nova keeps as text."""
    try:
        return int(value)  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError, OverflowError):
        return 0
