"""Hosts and the fleet, as the fleet document describes them."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from operator import attrgetter
from typing import Any

import attrs

from numasched.errors import InvalidFleet, did_you_mean
from numasched.model._allocation import Allocation
from numasched.model._cpuset import CpuSet
from numasched.model._frozen import EMPTY, same_types
from numasched.model._resources import PCPU

#: Two traits that other facts of a host imply: SMT, and not being enabled.
HYPERTHREADING, STATUS_DISABLED = "HW_CPU_HYPERTHREADING", "COMPUTE_STATUS_DISABLED"


class DeviceType(StrEnum):
    """Nova's kinds of PCI device."""

    PCI = "type-PCI"
    PF = "type-PF"
    VF = "type-VF"
    VDPA = "vdpa"


@attrs.frozen(cache_hash=True, weakref_slot=False)
class Cell:
    """A NUMA cell of a host. ``cores`` lists the threads of each core; page sizes are in KiB."""

    id: int
    cores: tuple[tuple[int, ...], ...]
    memory_mb: int
    socket: int | None = None
    small_page_kb: int = 4
    hugepages: Mapping[int, int] = EMPTY
    reserved_hugepages: Mapping[int, int] = EMPTY
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False
    distances: Mapping[int, int] = EMPTY
    l3_groups: tuple[CpuSet, ...] = ()
    cpus: CpuSet = attrs.field(init=False, eq=False, repr=False)

    @cpus.default
    def _all_threads(self) -> CpuSet:
        return CpuSet(cpu for core in self.cores for cpu in core)


@attrs.frozen(cache_hash=True, weakref_slot=False)
class Device:
    """A PCI device that guests may have: whole, or by shares if it has ``functions``."""

    address: str
    vendor_id: str | None = None
    product_id: str | None = None
    type: DeviceType = DeviceType.PCI
    cell: int | None = None
    parent: str | None = None
    tags: Mapping[str, str] = EMPTY
    resource_class: str | None = None
    traits: frozenset[str] = frozenset()
    regions: int = 1
    functions: Mapping[str, int] = EMPTY
    configured: tuple[str, ...] = ()
    pcie_switch: str | None = None
    iommu_group: int | None = None
    metadata: Mapping[str, Any] = EMPTY


@attrs.frozen(weakref_slot=False)
class Host:
    """A host's inventory and its allocations.

    A CPU set, ratio or reserve that is None was not stated; ratios and reserves then come from the
    configuration. On a host with cells, ``vcpus`` and ``memory_mb`` are their sums.
    """

    name: str
    cells: tuple[Cell, ...] = ()
    devices: tuple[Device, ...] = ()
    link_groups: tuple[tuple[str, ...], ...] = ()
    enabled: bool = True
    up: bool = True
    cpu_dedicated_set: CpuSet | None = None
    cpu_shared_set: CpuSet | None = None
    vcpu_pin_set: CpuSet | None = None
    vcpus: int = 0
    memory_mb: int = 0
    disk_gb: int | None = None
    traits: frozenset[str] = frozenset()
    resources: Mapping[str, int] = EMPTY
    host_ip: str | None = None
    hypervisor_type: str | None = None
    hypervisor_version: int = 0
    supported_instances: tuple[tuple[str, ...], ...] = ()
    cpu_info: Mapping[str, Any] = EMPTY
    stats: Mapping[str, Any] = EMPTY
    metrics: Mapping[str, float] = EMPTY
    metadata: Mapping[str, Any] = EMPTY
    cpu_allocation_ratio: float | None = None
    ram_allocation_ratio: float | None = None
    disk_allocation_ratio: float | None = None
    reserved_host_memory_mb: int | None = None
    reserved_host_cpus: int | None = None
    reserved_host_disk_mb: int | None = None
    allocations: tuple[Allocation, ...] = ()
    # What `hardware` derived from the fields above; `attrs.evolve` starts without it.
    _usage: Any = attrs.field(default=None, init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.cells:
            object.__setattr__(self, "vcpus", sum([cell.cpus.bits.bit_count() for cell in self.cells]))
            object.__setattr__(self, "memory_mb", sum([cell.memory_mb for cell in self.cells]))

    @property
    def legacy(self) -> bool:
        """Whether one set of CPUs, reported as VCPU, serves pinned and floating guests alike."""
        return self.cpu_dedicated_set is None and (
            self.cpu_shared_set is None or self.vcpu_pin_set is not None
        )


#: Every field of a host but its allocations, in the constructor's order.
inventory_of = attrgetter(*[field.name for field in attrs.fields(Host) if field.init][:-1])
_free_form = attrgetter("cpu_info", "stats", "metadata")


def same_inventory(one: Host, other: Host) -> bool:
    """Free-form values are matched and exported as they are written, so ``1`` is not ``true``."""
    if inventory_of(one) != inventory_of(other) or not same_types(_free_form(one), _free_form(other)):
        return False
    return one.devices is other.devices or all(
        same_types(mine.metadata, theirs.metadata)
        for mine, theirs in zip(one.devices, other.devices, strict=True)
    )


def is_enabled(host: Host) -> bool:
    """Placement says with a trait that a host is disabled."""
    return host.enabled and STATUS_DISABLED not in host.traits


def awaits_reshape(host: Host, held: Allocation) -> bool:
    """Whether a pinned guest still holds the VCPU of the host's legacy days."""
    return not host.legacy and PCPU not in held.resources and any(cell.pins for cell in held.cells)


def with_allocations(host: Host, allocations: tuple[Allocation, ...]) -> Host:
    """The same inventory with other allocations."""
    return Host(*inventory_of(host), allocations)  # type: ignore[call-arg]


@attrs.frozen(cache_hash=True)
class Aggregate:
    """A named set of hosts, with metadata that filters and weighers read."""

    name: str
    hosts: tuple[str, ...] = attrs.field(default=(), hash=False)
    metadata: Mapping[str, str] = EMPTY


@attrs.frozen
class DeviceProfile:
    """An accelerator profile in Cyborg's shape: each group has ``resources:`` and ``trait:`` keys."""

    name: str
    groups: tuple[Mapping[str, str], ...] = ()


@attrs.frozen
class Fleet:
    """Hosts, their aggregates and the device profiles."""

    hosts: tuple[Host, ...] = ()
    aggregates: tuple[Aggregate, ...] = ()
    device_profiles: tuple[DeviceProfile, ...] = ()

    def host(self, name: str) -> Host:
        """The host of this name. Raises `InvalidFleet` if there is none."""
        for host in self.hosts:
            if host.name == name:
                return host
        raise unknown_host(name, [host.name for host in self.hosts])


def unknown_host(name: str, known: list[str]) -> InvalidFleet:
    return InvalidFleet("no host has this name", key="host", value=name, hint=did_you_mean(name, known))
