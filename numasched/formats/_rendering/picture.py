"""The data behind a picture of a host. The terminal and HTML renderers both draw from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.formats._documents.fleet import read_host
from numasched.formats._words import device_in_words, in_usual_order
from numasched.hardware._internal import (
    PROVIDED,
    SHARES,
    CellCounts,
    Pool,
    Usage,
    fit_config,
    overlaps_in,
    room_by_profile,
    slice_state,
    usage_of,
    violations_of,
)
from numasched.model import Allocation, Cell, Device, Host, NestedProvider
from numasched.model._internal import DISK_GB, EMPTY, is_enabled


class Use(StrEnum):
    """What a CPU is doing."""

    FREE = "free"
    PINNED = "pinned"
    RESERVED = "reserved"
    SHARED = "shared"
    HOST = "host"
    GIVEN_TWICE = "given-twice"


@attrs.frozen
class Amount:
    used: int
    total: int


def total_of(amounts: Sequence[Amount]) -> Amount:
    return Amount(sum(amount.used for amount in amounts), sum(amount.total for amount in amounts))


@attrs.frozen
class Thread:
    cpu: int
    use: Use
    instances: tuple[str, ...] = ()
    vcpu: int | None = None


@attrs.frozen
class Core:
    threads: tuple[Thread, ...]
    l3_group: int | None


@attrs.frozen
class Pages:
    size_kb: int
    used_mb: int
    total_mb: int


@attrs.frozen
class CellPicture:
    id: int
    socket: int | None
    cores: tuple[Core, ...]
    pages: tuple[Pages, ...]
    floating_vcpus: Amount
    physnets: frozenset[str]
    tunneled: bool


@attrs.frozen
class FunctionPicture:
    name: str
    configured: bool
    shares: Amount


@attrs.frozen(kw_only=True)
class SlicePicture:
    name: str
    start: int
    size: int
    instance: str


@attrs.frozen(kw_only=True)
class SlotsPicture:
    total: int
    held: tuple[SlicePicture, ...]
    #: How many more slices fit of each profile that still fits.
    room: Mapping[str, int]


@attrs.frozen
class DevicePicture:
    address: str
    description: str
    cell: int | None
    #: ``free``, ``held``, ``disabled``, or ``blocked`` by a guest that may use it, such as its PF's holder.
    state: str
    instances: tuple[str, ...]
    functions: tuple[FunctionPicture, ...]
    slots: SlotsPicture | None = None


@attrs.frozen
class ProviderPicture:
    name: str
    cell: int | None
    resources: Mapping[str, Amount]
    instances: tuple[str, ...]


@attrs.frozen
class HostPicture:
    name: str
    enabled: bool
    up: bool
    legacy: bool
    resources: Mapping[str, Amount]
    cells: tuple[CellPicture, ...]
    devices: tuple[DevicePicture, ...]
    allocations: tuple[Allocation, ...]
    faults: tuple[str, ...]
    #: The nested providers.
    providers: tuple[ProviderPicture, ...] = attrs.field(default=(), kw_only=True)
    #: The host's own labels.
    labels: Mapping[str, str] = attrs.field(default=EMPTY, kw_only=True)


def host_picture(host: Host, conf: ConfigSource = None) -> HostPicture:
    """Return the use of each CPU, page pool and device of a host, as a frozen value for `dump`.

    :param conf: gives the ratios and reserves that the host does not state.
    """
    host, config = read_host(host), load_config(conf)
    usage = usage_of(host, fit_config(config).defaults)
    held = _held_threads(host)
    ratio = usage.inventory.overcommit.cpu_allocation_ratio
    shared = 0 if host.legacy or host.cpu_shared_set is None else host.cpu_shared_set.bits
    return HostPicture(
        name=host.name,
        enabled=is_enabled(host),
        up=host.up,
        legacy=host.legacy,
        labels=host.labels,
        resources=_resources(usage),
        cells=tuple(_cell(*pair, held, shared, ratio) for pair in zip(host.cells, usage.cells, strict=True)),
        devices=tuple(_devices(host, usage)),
        allocations=host.allocations,
        faults=tuple(map(str, violations_of(host, config))),
        providers=tuple([_provider(provider, host, usage) for provider in host.providers]),
    )


def _provider(provider: NestedProvider, host: Host, usage: Usage) -> ProviderPicture:
    pools = [Pool(PROVIDED, provider.name, name) for name in provider.resources]
    holders = [
        held.instance for held in host.allocations for entry in held.providers if entry.name == provider.name
    ]
    return ProviderPicture(
        name=provider.name,
        cell=provider.cell,
        resources={
            pool.detail: Amount(usage.held.get(pool, 0), usage.inventory.sizes[pool]) for pool in pools
        },
        instances=tuple(dict.fromkeys(holders)),
    )


def _resources(usage: Usage) -> dict[str, Amount]:
    totals = {**dict.fromkeys(usage.used, 0), **usage.inventory.capacity}
    if not usage.inventory.tracks_disk:
        totals.pop(DISK_GB, None)
    return {name: Amount(usage.used.get(name, 0), totals[name]) for name in in_usual_order(totals)}


def _held_threads(host: Host) -> dict[int, Thread]:
    held: dict[int, Thread] = {}
    overlaps = overlaps_in(host.allocations)
    may_share = {frozenset([later.instance, other.instance]) for later, own in overlaps for other in own}
    for allocation in host.allocations:
        holder = (allocation.instance,)
        for cell in allocation.cells:
            threads = [Thread(cpu, Use.PINNED, holder, vcpu) for vcpu, cpu in cell.pins.items()]
            for thread in threads + [Thread(cpu, Use.RESERVED, holder) for cpu in cell.reserved_cpus]:
                if earlier := held.get(thread.cpu):
                    holders = earlier.instances + holder
                    # A victim and its successor, or a guest's two sizes, are shown as the one that runs now.
                    thread = (
                        earlier
                        if frozenset(holders) in may_share
                        else Thread(thread.cpu, Use.GIVEN_TWICE, holders)
                    )
                held[thread.cpu] = thread
    return held


def _cell(
    cell: Cell, counts: CellCounts, held: Mapping[int, Thread], shared: int, ratio: float
) -> CellPicture:
    layout = counts.layout
    group_of = {cpu: index for index, group in enumerate(cell.l3_groups) for cpu in group}

    def idle(cpu: int) -> Thread:
        if layout.dedicated >> cpu & 1:
            return Thread(cpu, Use.FREE)
        return Thread(cpu, Use.SHARED if shared >> cpu & 1 else Use.HOST)

    cores = (
        Core(tuple([held.get(cpu) or idle(cpu) for cpu in core]), group_of.get(core[0]))
        for core in cell.cores
    )
    pools = zip(layout.pools, layout.pool_mb, counts.pool_room, strict=True)
    floating = int(layout.shared_cpus * ratio)
    return CellPicture(
        cell.id,
        cell.socket,
        tuple(cores),
        tuple(Pages(pool.size_kb, total - room, total) for pool, total, room in pools if total or room),
        Amount(floating - counts.floating_room, floating),
        cell.physnets,
        cell.tunneled,
    )


def _devices(host: Host, usage: Usage) -> Iterator[DevicePicture]:
    holders: dict[str, dict[str, None]] = {}
    for allocation in host.allocations:
        for entry in allocation.devices:
            holders.setdefault(entry.address, {})[allocation.instance] = None
    for index, device in enumerate(host.devices):
        instances = tuple(holders.get(device.address, ()))
        unheld = "disabled" if not device.enabled else "blocked" if usage.blocked >> index & 1 else "free"
        state = "held" if instances else unheld
        functions = tuple(_functions(device, index, usage))
        slots = _slots(host, index, usage) if device.slices else None
        yield DevicePicture(
            device.address, device_in_words(device), device.cell, state, instances, functions, slots
        )


def _slots(host: Host, index: int, usage: Usage) -> SlotsPicture:
    device = host.devices[index]
    held = [
        SlicePicture(
            name=name, start=entry.start or 0, size=device.slices[name].size, instance=allocation.instance
        )
        for allocation in host.allocations
        for entry in allocation.devices
        if entry.address == device.address and (name := entry.slice or "") in device.slices
    ]
    room = {} if usage.blocked >> index & 1 else room_by_profile(slice_state(usage, index))
    return SlotsPicture(
        total=device.slots,
        held=tuple(sorted(held, key=lambda part: part.start)),
        room={name: count for name, count in room.items() if count},
    )


def _functions(device: Device, index: int, usage: Usage) -> Iterator[FunctionPicture]:
    for name, shares in device.functions.items():
        used = usage.held.get(Pool(SHARES, index, name), 0)
        yield FunctionPicture(name, name in device.configured or used > 0, Amount(used, shares))
