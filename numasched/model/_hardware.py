"""The cells and devices of a host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import attrs

from numasched.model._checked import Checkable
from numasched.model._converters import (
    is_cpu_id,
    to_amounts,
    to_cores,
    to_cpu_groups,
    to_cpus,
    to_data,
    to_member,
    to_name_set,
    to_names,
    to_numbered,
    to_optional_cpus,
    to_texts,
    to_tuple,
)
from numasched.model._cpuset import NO_CPUS, CpuSet
from numasched.model._frozen import EMPTY
from numasched.model._geometries import SliceProfile, to_slices
from numasched.model._provider import NestedProvider, to_providers


class DeviceType(StrEnum):
    """Nova's kinds of PCI device."""

    PCI = "type-PCI"
    PF = "type-PF"
    VF = "type-VF"
    VDPA = "vdpa"


def _to_device_type(value: DeviceType | str) -> DeviceType:
    return value if type(value) is DeviceType else to_member(DeviceType, value)


@attrs.frozen(cache_hash=True, weakref_slot=False)
class Cell(Checkable):
    """A NUMA cell of a host. ``cores`` lists the threads of each core; page sizes are in KiB."""

    id: int
    cores: tuple[tuple[int, ...], ...] = attrs.field(converter=to_cores)
    memory_mb: int
    socket: int | None = None
    small_page_kb: int = 4
    hugepages: Mapping[int, int] = attrs.field(default=EMPTY, converter=to_numbered)
    reserved_hugepages: Mapping[int, int] = attrs.field(default=EMPTY, converter=to_numbered)
    physnets: frozenset[str] = attrs.field(default=frozenset(), converter=to_name_set)
    tunneled: bool = False
    distances: Mapping[int, int] = attrs.field(default=EMPTY, converter=to_numbered)
    l3_groups: tuple[CpuSet, ...] = attrs.field(default=(), converter=to_cpu_groups)
    cpus: CpuSet = attrs.field(init=False, eq=False, repr=False)

    @cpus.default
    def _all_threads(self) -> CpuSet:
        try:
            return CpuSet(cpu for core in self.cores for cpu in core if is_cpu_id(cpu))
        except TypeError:  # the call that gets this cell says what is wrong with its cores
            return NO_CPUS


@attrs.frozen(cache_hash=True, weakref_slot=False)
class Device(Checkable):
    """A PCI device that guests may have: whole, by shares of its ``functions``, or in ``slices``.

    No new guest gets a device that is not ``enabled``.
    """

    address: str
    vendor_id: str | None = None
    product_id: str | None = None
    type: DeviceType = attrs.field(default=DeviceType.PCI, converter=_to_device_type)
    cell: int | None = None
    parent: str | None = None
    tags: Mapping[str, str] = attrs.field(default=EMPTY, converter=to_texts)
    resource_class: str | None = None
    traits: frozenset[str] = attrs.field(default=frozenset(), converter=to_name_set)
    regions: int = 1
    functions: Mapping[str, int] = attrs.field(default=EMPTY, converter=to_amounts)
    configured: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    pcie_switch: str | None = None
    iommu_group: int | None = None
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    enabled: bool = attrs.field(default=True, kw_only=True)
    slots: int = attrs.field(default=0, kw_only=True)
    slices: Mapping[str, SliceProfile] = attrs.field(default=EMPTY, kw_only=True, converter=to_slices)
    mixed_slices: bool = attrs.field(default=True, kw_only=True)


def to_cells(items: Iterable[Cell]) -> tuple[Cell, ...]:
    return items if type(items) is tuple else to_tuple(items)


def to_devices(items: Iterable[Device]) -> tuple[Device, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen(kw_only=True)
class FormerHardware:
    """What a claim was made on, kept while its host's hardware differs in a way that breaks the claim.

    ``cells``, ``devices`` and ``providers`` are those that the guest holds, and the CPU sets are the host's,
    all as they were. No other guest gets the ``withheld_cpus`` or the ``withheld_devices``, since this one
    may use them. What it holds of a provider that is gone counts on each of the ``withheld_providers``.
    """

    cells: tuple[Cell, ...] = attrs.field(default=(), converter=to_cells)
    devices: tuple[Device, ...] = attrs.field(default=(), converter=to_devices)
    cpu_dedicated_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    cpu_shared_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    vcpu_pin_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    withheld_cpus: CpuSet = attrs.field(default=NO_CPUS, converter=to_cpus)
    withheld_devices: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    providers: tuple[NestedProvider, ...] = attrs.field(default=(), converter=to_providers)
    withheld_providers: tuple[str, ...] = attrs.field(default=(), converter=to_names)
