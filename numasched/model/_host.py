"""Hosts and the fleet, as the fleet document describes them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import attrs

from numasched.errors import InvalidFleet, InvalidRequest, did_you_mean
from numasched.model._allocation import Allocation, GuestCpu
from numasched.model._checked import Checkable
from numasched.model._converters import (
    to_amounts,
    to_data,
    to_metrics,
    to_name_rows,
    to_name_set,
    to_names,
    to_optional_cpus,
    to_text_groups,
    to_texts,
    to_tuple,
)
from numasched.model._cpuset import CpuSet
from numasched.model._fields import copier, field_names
from numasched.model._frozen import EMPTY, same_types
from numasched.model._hardware import Cell, Device, to_cells, to_devices
from numasched.model._provider import NestedProvider, SharedProvider, to_providers, to_shared_providers
from numasched.model._resources import PCPU

#: Two traits that other facts of a host imply: SMT, and not being enabled.
HYPERTHREADING, STATUS_DISABLED = "HW_CPU_HYPERTHREADING", "COMPUTE_STATUS_DISABLED"

CPU_MODES = ("host-model", "host-passthrough", "custom", "none")


def _to_allocations(items: Iterable[Allocation]) -> tuple[Allocation, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen(weakref_slot=False)
class Host(Checkable):
    """A host's inventory and its allocations.

    A CPU set, ratio or reserve that is None was not stated; ratios and reserves then come from the
    configuration. On a host with cells, ``vcpus`` and ``memory_mb`` are their sums. ``absent_devices``
    are not in the host now; a store keeps them so that they return with the operator's settings.
    ``cpu_mode`` and ``cpu_models`` are Nova's options, which say what CPU the host gives its guests.
    ``labels`` name the domains that it is in, such as its rack.
    """

    name: str
    cells: tuple[Cell, ...] = attrs.field(default=(), converter=to_cells)
    devices: tuple[Device, ...] = attrs.field(default=(), converter=to_devices)
    providers: tuple[NestedProvider, ...] = attrs.field(default=(), kw_only=True, converter=to_providers)
    link_groups: tuple[tuple[str, ...], ...] = attrs.field(default=(), converter=to_name_rows)
    enabled: bool = True
    up: bool = True
    cpu_dedicated_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    cpu_shared_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    vcpu_pin_set: CpuSet | None = attrs.field(default=None, converter=to_optional_cpus)
    vcpus: int = 0
    memory_mb: int = 0
    disk_gb: int | None = None
    traits: frozenset[str] = attrs.field(default=frozenset(), converter=to_name_set)
    resources: Mapping[str, int] = attrs.field(default=EMPTY, converter=to_amounts)
    host_ip: str | None = None
    hypervisor_type: str | None = None
    hypervisor_version: int = 0
    supported_instances: tuple[tuple[str, ...], ...] = attrs.field(default=(), converter=to_name_rows)
    cpu_info: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    stats: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    metrics: Mapping[str, float] = attrs.field(default=EMPTY, converter=to_metrics)
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    cpu_allocation_ratio: float | None = None
    ram_allocation_ratio: float | None = None
    disk_allocation_ratio: float | None = None
    reserved_host_memory_mb: int | None = None
    reserved_host_cpus: int | None = None
    reserved_host_disk_mb: int | None = None
    allocations: tuple[Allocation, ...] = attrs.field(default=(), converter=_to_allocations)
    absent_devices: tuple[Device, ...] = attrs.field(default=(), kw_only=True, converter=to_devices)
    cpu_mode: str | None = attrs.field(default=None, kw_only=True)
    cpu_models: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)
    labels: Mapping[str, str] = attrs.field(default=EMPTY, kw_only=True, converter=to_texts)
    # What `hardware` derived from the fields above; `attrs.evolve` starts without it.
    _usage: Any = attrs.field(default=None, init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.cells:
            vcpus = memory_mb = 0
            try:
                for cell in self.cells:
                    vcpus += cell.cpus.bits.bit_count()
                    memory_mb += cell.memory_mb
            except (AttributeError, TypeError):  # the call that gets this host says what is wrong with them
                return
            object.__setattr__(self, "vcpus", vcpus)
            object.__setattr__(self, "memory_mb", memory_mb)

    @property
    def legacy(self) -> bool:
        """Whether one set of CPUs, reported as VCPU, serves pinned and floating guests alike."""
        return self.cpu_dedicated_set is None and (
            self.cpu_shared_set is None or self.vcpu_pin_set is not None
        )


#: A host's fields are its status, its allocations and, as all the rest, its inventory.
HOST_FIELDS = field_names(Host)
STATUS_FIELDS = ("up", "metrics", "stats")
_inventory_of = attrgetter(*[name for name in HOST_FIELDS if name not in (*STATUS_FIELDS, "allocations")])
_copy_host = copier(Host, HOST_FIELDS)


def same_inventory(first: Host, second: Host) -> bool:
    """Compare everything but the status and the allocations. In free-form values, 1 differs from true."""
    if _inventory_of(first) != _inventory_of(second):
        return False
    if (first.cpu_info is not second.cpu_info or first.metadata is not second.metadata) and not same_types(
        (first.cpu_info, first.metadata), (second.cpu_info, second.metadata)
    ):
        return False
    return first.devices is second.devices or all(
        same_types(mine.metadata, theirs.metadata)
        for mine, theirs in zip(first.devices, second.devices, strict=True)
    )


def same_status(first: Host, second: Host) -> bool:
    return (
        first.up == second.up
        and (first.metrics is second.metrics or first.metrics == second.metrics)
        and (
            first.stats is second.stats
            or (first.stats == second.stats and same_types(first.stats, second.stats))
        )
    )


def with_status(host: Host, up: bool, metrics: Mapping[str, float], stats: Mapping[str, Any]) -> Host:
    if up is host.up and metrics is host.metrics and stats is host.stats:
        return host
    return _copy_host(host, up=up, metrics=metrics, stats=stats, _usage=host._usage)


def is_enabled(host: Host) -> bool:
    """Check both the flag and the trait by which Placement marks a disabled host."""
    return host.enabled and STATUS_DISABLED not in host.traits


def awaits_reshape(host: Host, held: Allocation) -> bool:
    """Tell whether a pinned guest is still counted in VCPU, although its host now has the new CPU sets."""
    return not host.legacy and PCPU not in held.resources and any(cell.pins for cell in held.cells)


def architectures_of(host: Host) -> frozenset[str]:
    """Return the architectures that the host runs natively, from the best fact that it states."""
    if arch := host.cpu_info.get("arch"):
        return frozenset([str(arch).lower()])
    supported = host.supported_instances
    return frozenset(
        [trait.removeprefix("HW_ARCH_").lower() for trait in host.traits if trait.startswith("HW_ARCH_")]
        or [arch for arch, hypervisor, _ in supported if hypervisor != "qemu"]
        or [arch for arch, _, _ in supported]
    )


def host_cpu(host: Host) -> GuestCpu:
    """Return the CPU that the host gives its guests, with all the models that it could choose from."""
    vendor = host.cpu_info.get("vendor")
    models = ("default",) if host.cpu_mode == "none" else host.cpu_models  # QEMU's default model
    return _shared_cpu(
        vendor=str(vendor) if vendor else None,
        models=models,
        features=host.cpu_info.get("features", ()),
        host_model=host.cpu_mode == "host-model",
    )


# Hosts of one model share the object, which is then hashed once and compared by identity.
_shared_cpu = functools.lru_cache(maxsize=256)(GuestCpu)


def cpu_of(held: Allocation, host: Host) -> GuestCpu:
    """Return the CPU that the guest was started with. Without a record, that is the one its host gives."""
    if held.started_cpu is not None:
        return held.started_cpu
    cpu, flavor = host_cpu(host), held.request and held.request.flavor
    # Nova gives a guest the first model, or a later one if the flavor requires features that the first lacks.
    specs = flavor.extra_specs if flavor else ()
    if len(cpu.models) < 2 or any(key.startswith("trait") and ":HW_CPU_" in key for key in specs):
        return cpu
    return attrs.evolve(cpu, models=cpu.models[:1])


def with_allocations(host: Host, allocations: tuple[Allocation, ...], usage: object = None) -> Host:
    """Return a copy of the host with these allocations, and with their usage if that is known."""
    return _copy_host(host, allocations=allocations, _usage=usage)


def as_claimed(host: Host, allocation: Allocation) -> Host:
    """Return the host with the cells, devices, providers and CPU sets that this allocation was made on."""
    former = allocation.former_hardware
    if former is None:
        return host
    return _copy_host(
        host,
        cells=tuple({cell.id: cell for cell in host.cells + former.cells}.values()),
        devices=tuple({device.address: device for device in host.devices + former.devices}.values()),
        providers=tuple({provider.name: provider for provider in host.providers + former.providers}.values()),
        cpu_dedicated_set=former.cpu_dedicated_set,
        cpu_shared_set=former.cpu_shared_set,
        vcpu_pin_set=former.vcpu_pin_set,
        allocations=(allocation,),
    )


@attrs.frozen(cache_hash=True)
class Aggregate(Checkable):
    """A named set of hosts, with metadata that filters and weighers read."""

    name: str
    hosts: tuple[str, ...] = attrs.field(default=(), hash=False, converter=to_names)
    metadata: Mapping[str, str] = attrs.field(default=EMPTY, converter=to_texts)


@attrs.frozen
class DeviceProfile(Checkable):
    """An accelerator profile in Cyborg's shape: each group has ``resources:`` and ``trait:`` keys."""

    name: str
    groups: tuple[Mapping[str, str], ...] = attrs.field(default=(), converter=to_text_groups)


def _to_hosts(items: Iterable[Host]) -> tuple[Host, ...]:
    return items if type(items) is tuple else to_tuple(items)


def _to_aggregates(items: Iterable[Aggregate]) -> tuple[Aggregate, ...]:
    return items if type(items) is tuple else to_tuple(items)


def _to_device_profiles(items: Iterable[DeviceProfile]) -> tuple[DeviceProfile, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen
class Fleet(Checkable):
    """Hosts, their aggregates, the device profiles and the shared providers."""

    hosts: tuple[Host, ...] = attrs.field(default=(), converter=_to_hosts)
    aggregates: tuple[Aggregate, ...] = attrs.field(default=(), converter=_to_aggregates)
    device_profiles: tuple[DeviceProfile, ...] = attrs.field(default=(), converter=_to_device_profiles)
    shared_providers: tuple[SharedProvider, ...] = attrs.field(
        default=(), kw_only=True, converter=to_shared_providers
    )

    def host(self, name: str) -> Host:
        """Return the host of this name. Raises `InvalidFleet` if there is none."""
        name = str(name)  # a number or a UUID that named the host has become text
        for host in self.hosts:
            if host.name == name:
                return host
        raise unknown_host(name, [host.name for host in self.hosts])


def unknown_label(label: str, known: Iterable[str], key: str = "label") -> InvalidRequest:
    return InvalidRequest("no host has this label", key=key, value=label, hint=did_you_mean(label, known))


def unknown_host(name: str, known: list[str]) -> InvalidFleet:
    return InvalidFleet("no host has this name", key="host", value=name, hint=did_you_mean(name, known))
