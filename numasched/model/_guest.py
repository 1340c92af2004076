"""A guest: what a request's strings mean, validated and typed."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, TypeVar

import attrs

from numasched.model._cpuset import NO_CPUS, CpuSet
from numasched.model._frozen import EMPTY
from numasched.model._hardware import Device, DeviceType
from numasched.model._limits import YES
from numasched.model._request import NumaPolicy

HasTraits = TypeVar("HasTraits", "Guest", "RequestGroup")

#: Nova's trait for a device with the tag ``one_time_use``.
ONE_TIME_USE = "HW_PCI_ONE_TIME_USE"


def is_true(text: str | None) -> bool:
    """Whether OpenStack reads this text as true."""
    return text is not None and text.strip().lower() in YES


class CpuPolicy(StrEnum):
    SHARED = "shared"
    DEDICATED = "dedicated"
    MIXED = "mixed"


class ThreadPolicy(StrEnum):
    PREFER = "prefer"
    REQUIRE = "require"
    ISOLATE = "isolate"


class EmulatorPolicy(StrEnum):
    SHARE = "share"
    ISOLATE = "isolate"


class PageChoice(StrEnum):
    """A page size that is left to the host cell."""

    SMALL = "small"
    LARGE = "large"
    ANY = "any"


class PciePolicy(StrEnum):
    REQUIRED = "required"
    PAIRED = "paired"


class DeviceSource(StrEnum):
    """What asked for a device."""

    ALIAS = "alias"
    PORT = "port"
    PROFILE = "profile"


@attrs.frozen
class GuestCell:
    """One NUMA cell of a guest. ``pinned`` is part of ``vcpus``; a ``page_size`` in numbers is in KiB."""

    id: int
    vcpus: CpuSet
    pinned: CpuSet
    memory_mb: int
    page_size: int | PageChoice | None = None


class DeviceKind(NamedTuple):
    """The facts of a device that a request can ask about. Devices of one kind differ only in place."""

    vendor_id: str | None
    product_id: str | None
    type: DeviceType
    physnet: str | None
    remote_managed: bool
    live_migratable: bool | None
    resource_class: str | None
    traits: frozenset[str]
    trusted: bool

    @classmethod
    def of(cls, device: Device) -> DeviceKind:
        migratable = device.tags.get("live_migratable")
        implied = [ONE_TIME_USE] if is_true(device.tags.get("one_time_use")) else []
        return cls(
            device.vendor_id and device.vendor_id.lower(),
            device.product_id and device.product_id.lower(),
            device.type,
            device.tags.get("physical_network"),
            is_true(device.tags.get("remote_managed")),
            None if migratable is None else is_true(migratable),
            device.resource_class and device.resource_class.upper(),
            frozenset([*map(str.upper, device.traits), *implied]),
            is_true(device.tags.get("trusted")),
        )


@attrs.frozen(cache_hash=True)
class DeviceSelector:
    """A test of a device's kind. None accepts anything; ids are in lower case, classes and traits in upper.

    ``physnets`` holds None to accept a device that has no physical network. ``without_class`` accepts only a
    device that states no resource class.
    """

    types: frozenset[DeviceType] = frozenset(DeviceType)
    vendor_id: str | None = None
    product_id: str | None = None
    physnets: frozenset[str | None] | None = None
    remote_managed: bool | None = None
    live_migratable: bool | None = None
    resource_class: str | None = None
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    trusted: bool | None = None
    without_class: bool = False

    def accepts(self, kind: DeviceKind) -> bool:
        return (
            kind.type in self.types
            and self.vendor_id in (None, kind.vendor_id)
            and self.product_id in (None, kind.product_id)
            and (self.physnets is None or kind.physnet in self.physnets)
            and self.remote_managed in (None, kind.remote_managed)
            and self.live_migratable in (None, kind.live_migratable)
            and self.resource_class in (None, kind.resource_class)
            and self.required_traits <= kind.traits
            and self.forbidden_traits.isdisjoint(kind.traits)
            and self.trusted in (None, kind.trusted)
            and not (self.without_class and kind.resource_class)
        )


@attrs.frozen(cache_hash=True)
class DeviceRequest:
    """``count`` whole devices, each accepted by any one of the ``selectors``.

    With a ``guest_cell`` they lie on that cell's host cell, whatever the ``policy``. A profile's devices
    may be anywhere, so their policy is ``preferred``.
    """

    source: DeviceSource
    requester: str
    selectors: tuple[DeviceSelector, ...]
    count: int = 1
    policy: NumaPolicy = NumaPolicy.LEGACY
    guest_cell: int | None = None

    def accepts(self, kind: DeviceKind) -> bool:
        return any(selector.accepts(kind) for selector in self.selectors)


@attrs.frozen
class FunctionRequest:
    """One share for each name, all on one reconfigurable device."""

    functions: tuple[str, ...]
    guest_cell: int | None = None


@attrs.frozen(kw_only=True, cache_hash=True)
class SliceRequest:
    """One slice of the profile ``name``.

    A live migration adds a ``selector`` for the model of the device, and asks for one that is ``migratable``.
    """

    name: str
    guest_cell: int | None = None
    selector: DeviceSelector | None = None
    migratable: bool = False


@attrs.frozen(kw_only=True)
class RequestGroup:
    """Resources that one provider must serve, and the traits that it must have.

    ``requester`` is a port's name or the suffix of a flavor's keys. None marks the unnumbered group, which
    has only its traits here: it takes the rest of the guest's resources, each class from any one provider.
    """

    requester: str | None
    resources: Mapping[str, int] = EMPTY
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    of_port: bool = False
    #: Whether it is in its port's ``same_subtree``.
    same_subtree: bool = False
    #: A port's own NUMA policy, which overrides the guest's.
    policy: NumaPolicy | None = None


@attrs.frozen
class Locality:
    """The ``locality:`` keys: which preferences are requirements."""

    l3: bool = False
    pcie: PciePolicy | None = None
    links: bool = False
    distinct_pfs: bool = False


@attrs.frozen(cache_hash=True, kw_only=True)
class Guest:
    """What one instance needs from a host.

    ``resources`` are its claim on a host with the new CPU sets. ``legacy_resources`` are its claim on
    a legacy host, where that differs. ``cpu_policy_named`` tells ``hw:cpu_policy`` from a policy that
    ``resources:PCPU`` implies, which never falls back to VCPU.

    The resources and traits include those of all request ``groups``. If there are groups, the first is the
    unnumbered one.
    """

    vcpus: int
    memory_mb: int
    resources: Mapping[str, int]
    legacy_resources: Mapping[str, int] | None = None
    cpu_policy: CpuPolicy = CpuPolicy.SHARED
    cpu_policy_named: bool = False
    thread_policy: ThreadPolicy = ThreadPolicy.PREFER
    emulator_policy: EmulatorPolicy | None = None
    realtime_vcpus: CpuSet = NO_CPUS
    cells: tuple[GuestCell, ...] = ()
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False
    devices: tuple[DeviceRequest, ...] = ()
    functions: tuple[FunctionRequest, ...] = ()
    locality: Locality = Locality()
    slices: tuple[SliceRequest, ...] = ()
    groups: tuple[RequestGroup, ...] = ()
    isolates_groups: bool = False
    #: How near to the guest's cells its providers must be.
    provider_policy: NumaPolicy | None = None
    #: The types of a running guest's mediated devices, which a live migration must keep.
    mdev_types: frozenset[str] = frozenset()

    @property
    def isolates_emulator(self) -> bool:
        """Whether the emulator thread has a CPU of its own, beside guest cell 0."""
        return self.emulator_policy is EmulatorPolicy.ISOLATE


def with_traits(guest: Guest, required: frozenset[str], forbidden: frozenset[str] = frozenset()) -> Guest:
    """Return the guest with these traits added to its unnumbered group."""

    def added(holder: HasTraits) -> HasTraits:
        if required <= holder.required_traits and forbidden <= holder.forbidden_traits:
            return holder
        return attrs.evolve(
            holder,
            required_traits=holder.required_traits | required,
            forbidden_traits=holder.forbidden_traits | forbidden,
        )

    if guest.groups and (unnumbered := added(guest.groups[0])) is not guest.groups[0]:
        guest = attrs.evolve(guest, groups=(unnumbered, *guest.groups[1:]))
    return added(guest)
