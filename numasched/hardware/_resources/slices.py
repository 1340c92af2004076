"""Slices of devices that are cut on demand, such as GPUs with MIG.

A device is a row of slots, and a slice takes adjacent slots from one of its profile's starts. A set of slots
is an integer with bit i set for slot i. `_solver` chooses each slice's device, and `assign` its start.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

import attrs

from numasched.hardware._resources.base import (
    GIVEN_TWICE,
    MISSING,
    OVERFULL,
    Pool,
    Resource,
    Violation,
)
from numasched.model import AllocatedDevice, Allocation, Code, Device, Guest, Host, Reason, SliceProfile
from numasched.model._internal import EMPTY, DeviceKind, SliceRequest, bits_of, starts_of

if TYPE_CHECKING:
    from numasched.hardware._resources.devices import DeviceTable
    from numasched.hardware._usage import Inventory, Usage

#: The kind of pool. Its place is any set of devices, so pools of this kind can overlap.
SLOTS = "slots"

SLICE_NOT_OFFERED = Code("slice-not-offered", "no available device offers the slice {subject}")
NO_FREE_SLOTS = Code(
    "no-free-slots",
    "no slots left for {needed} x {subject}",
    "no slots left for {needed} x {subject} (room for {found})",
)
SLOTS_FRAGMENTED = Code(
    "slots-fragmented",
    "slots are left, but not where {subject} can start",
    "slots are left, but not where {subject} can start (room for {found} of {needed})",
)
SLICE_MAX_REACHED = Code(
    "slice-max-reached",
    "slots are left, but the devices allow no more of {subject}",
    "slots are left, but the devices allow no more of {subject} (room for {found} of {needed})",
)
OTHER_SLICE_SIZE = Code(
    "other-slice-size", "slots are left for {subject}, but on devices that are cut to another size"
)
SLICE_CONFLICT = Code("slice-conflict", "the slices {needed} each fit alone, but not together")
SLICE_NOT_LOCAL = Code(
    "slice-not-local",
    "no device with room for the slices is near cells with room for the guest",
    "the devices near cells with room for the guest cannot give {needed}",
)
# The refusal for each count of `room_by_rule`.
_ROOM_CODES = (NO_FREE_SLOTS, SLOTS_FRAGMENTED, SLICE_MAX_REACHED, OTHER_SLICE_SIZE)
#: The codes that `lacking_slice` gives.
LACKING_CODES = (SLICE_NOT_OFFERED, *_ROOM_CODES)

# `best_starts` keeps this many layouts divided by the square of the slots. For eight slots, that is all.
_MAX_LAYOUTS = 8192
# `room_if_repacked` gives up on a device whose slices have more subsets than this.
_MAX_SUBSETS = 4096


class Geometry:
    """The slices that a device offers. Equal devices share one geometry, so it is compared by identity."""

    def __init__(
        self, kind: DeviceKind, slots: int, profiles: Mapping[str, SliceProfile], mixed: bool
    ) -> None:
        self.kind = kind
        self.slots = slots
        self.profiles = profiles
        self.mixed = mixed
        self.sizes = sorted({profile.size for profile in profiles.values()}, reverse=True)
        #: For each profile, the slots that it takes from each of its starts, in order.
        self.spans = {
            name: {start: (1 << profile.size) - 1 << start for start in sorted(starts_of(profile, slots))}
            for name, profile in profiles.items()
        }
        #: For each profile, those that the device cannot hold beside it.
        self.rivals = {name: set(profile.excludes) for name, profile in profiles.items()}
        for name, profile in profiles.items():
            for other in profile.excludes:
                self.rivals[other].add(name)

    def has_rivals(self, names: Collection[str]) -> bool:
        return any(not self.rivals[name].isdisjoint(names) for name in names)

    def offers(self, request: SliceRequest) -> bool:
        if request.migratable and self.kind.live_migratable is False:
            return False
        return request.name in self.profiles and (
            request.selector is None or request.selector.accepts(self.kind)
        )


_geometry = functools.lru_cache(maxsize=256)(Geometry)


def capacity(device: Device) -> Geometry:
    return _geometry(DeviceKind.of(device), device.slots, device.slices, device.mixed_slices)


class SliceState(NamedTuple):
    """A device with the slices that it holds."""

    geometry: Geometry
    used: int = 0  # the slots
    names: tuple[str, ...] = ()  # the profile of each slice, sorted

    def with_slice(self, name: str, start: int) -> SliceState:
        span = (1 << self.geometry.profiles[name].size) - 1 << start
        return SliceState(self.geometry, self.used | span, tuple(sorted([*self.names, name])))

    @property
    def free_slots(self) -> int:
        return self.geometry.slots - self.used.bit_count()

    def seen_by(self, wanted: Mapping[SliceRequest, int]) -> Hashable:
        """Return the part that matters to a guest that wants this many of each slice."""
        rooms = [
            (request, tuple([min(room, count) for room in room_by_rule(self, request.name)]))
            for request, count in wanted.items()
            if self.geometry.offers(request)
        ]
        # Which slots are free matters only if unlike slices could meet on this device.
        return self if sum([room[-1] > 0 for _, room in rooms]) > 1 else tuple(rooms)


def demand(guest: Guest) -> Mapping[SliceRequest, int]:
    """Count the guest's slices of each kind, on whichever cells."""
    return Counter(untied(guest.slices)) if guest.slices else EMPTY


def untied(requests: Sequence[SliceRequest]) -> tuple[SliceRequest, ...]:
    return tuple([attrs.evolve(request, guest_cell=None) for request in requests])


def charge(
    held: Mapping[int, SliceState], table: DeviceTable, allocation: Allocation
) -> dict[int, SliceState]:
    """Return the devices' states with the allocation's slices added."""
    states = dict(held)
    for entry in allocation.devices:
        if entry.slice is not None and entry.start is not None:
            index = table.index[entry.address]
            state = states.get(index) or SliceState(table.geometries[index])
            states[index] = state.with_slice(entry.slice, entry.start)
    return states


def state_of(usage: Usage, device: int) -> SliceState:
    return usage.slices.get(device) or SliceState(usage.inventory.devices.geometries[device])


def offering(usage: Usage, request: SliceRequest) -> list[int]:
    """Return the available devices that have the profile, whether or not they have room."""
    geometries, blocked = usage.inventory.devices.geometries, usage.blocked
    return [device for device, own in geometries.items() if own.offers(request) and not blocked >> device & 1]


@functools.lru_cache(maxsize=65536)
def room_by_rule(state: SliceState, name: str) -> tuple[int, int, int, int]:
    """Return how many more such slices fit by the free slots, and then under each further rule.

    The rules are the profile's starts, its ``max`` and ``excludes``, and the device's ``mixed_slices``.
    """
    geometry, used, names = state
    profile, by_starts = geometry.profiles[name], 0
    for span in geometry.spans[name].values():  # for slices of one size, the earliest start is never worse
        if not span & used:
            used, by_starts = used | span, by_starts + 1
    by_max = by_starts if profile.max is None else max(min(by_starts, profile.max - names.count(name)), 0)
    if not geometry.rivals[name].isdisjoint(names):
        by_max = 0
    mixes = not geometry.mixed and any(geometry.profiles[other].size != profile.size for other in names)
    return max(state.free_slots, 0) // profile.size, by_starts, by_max, 0 if mixes else by_max


def rooms(usage: Usage, request: SliceRequest) -> dict[int, int]:
    """Return how many such slices fit on each device that has room for any."""
    return {
        device: room
        for device in offering(usage, request)
        if (room := room_by_rule(state_of(usage, device), request.name)[-1])
    }


@functools.lru_cache(maxsize=16384)
def usable_slots(state: SliceState, names: frozenset[str]) -> int:
    """Count the free slots that a slice of any of these profiles could cover."""
    spans = [span for name in names for span in state.geometry.spans.get(name, {}).values()]
    return functools.reduce(or_, [span for span in spans if not span & state.used], 0).bit_count()


def room_by_profile(state: SliceState) -> dict[str, int]:
    """Return how many more slices of each profile fit, if the device gets no others."""
    return {name: room_by_rule(state, name)[-1] for name in state.geometry.profiles}


def lacking_slice(usage: Usage, wanted: Mapping[SliceRequest, int]) -> Reason | None:
    """Return a refusal for a profile of which the host has too few, even if the guest asked for no other."""
    for request, needed in wanted.items():
        name = request.name
        devices = [room_by_rule(state_of(usage, device), name) for device in offering(usage, request)]
        if not devices:
            return Reason(SLICE_NOT_OFFERED, subject=name)
        totals = list(map(sum, zip(*devices, strict=True)))
        for code, total in zip(_ROOM_CODES, totals, strict=True):
            if total < needed:
                return Reason(code, needed, totals[-1], name)
    return None


@functools.lru_cache(maxsize=65536)
def can_hold(state: SliceState, names: tuple[str, ...]) -> bool:
    """Return whether these slices fit on the device together.

    For any order of the slices along the row, it is best to give each its earliest start. So it is enough to
    know, for each subset of the slices, how early it can end.
    """
    geometry, wanted = state.geometry, Counter(names)
    if any(room_by_rule(state, name)[-1] < count for name, count in wanted.items()):
        return False
    if len(wanted) < 2:
        return True
    if geometry.has_rivals(wanted):
        return False
    if not geometry.mixed and len({geometry.profiles[name].size for name in wanted}) > 1:
        return False
    spans = [[span for span in geometry.spans[name].values() if not span & state.used] for name in wanted]
    ends = {tuple(wanted.values()): 0}  # by the number of each profile that is still to be placed
    for _ in names:
        later: dict[tuple[int, ...], int] = {}
        for left, end in ends.items():
            for index, count in enumerate(left):
                if count and (span := next((s for s in spans[index] if s & -s >= 1 << end), 0)):
                    rest = (*left[:index], count - 1, *left[index + 1 :])
                    later[rest] = min(span.bit_length(), later.get(rest, geometry.slots))
        ends = later
    return bool(ends)


@functools.lru_cache(maxsize=16384)
def _room_if_repacked(state: SliceState, name: str) -> int:
    room, empty = room_by_rule(state, name)[-1], SliceState(state.geometry)
    while room < room_by_rule(state, name)[0]:
        names = (*state.names, *[name] * (room + 1))
        subsets = math.prod([count + 1 for count in Counter(names).values()])
        if subsets > _MAX_SUBSETS or not can_hold(empty, names):
            break
        room += 1
    return room


def room_if_repacked(usage: Usage, request: SliceRequest) -> int:
    """Return how many such slices would fit if those that each device holds were at the best starts."""
    return sum([_room_if_repacked(state_of(usage, d), request.name) for d in offering(usage, request)])


@functools.lru_cache(maxsize=65536)
def _room_by_size(state: SliceState) -> tuple[int, ...]:
    """Return the room for the profiles of each size, the largest size first."""
    room = dict.fromkeys(state.geometry.sizes, 0)
    for name, profile in state.geometry.profiles.items():
        room[profile.size] += room_by_rule(state, name)[-1]
    return tuple(room.values())


@functools.lru_cache(maxsize=16384)
def best_starts(state: SliceState, names: tuple[str, ...]) -> tuple[tuple[int, ...], SliceState]:
    """Return the starts that leave most room for the largest slices, and the state then.

    The slices must fit.
    """
    layouts: dict[SliceState, tuple[int, ...]] = {state: ()}
    kept = max(_MAX_LAYOUTS // state.geometry.slots**2, 1)
    for done, name in enumerate(names, 1):
        longer: dict[SliceState, tuple[int, ...]] = {}
        for before, starts in layouts.items():
            for start, span in state.geometry.spans[name].items():
                if not span & before.used:
                    longer.setdefault(before.with_slice(name, start), (*starts, start))
        layouts = {}
        for after in sorted(longer, key=_room_by_size, reverse=True):
            if len(layouts) < kept and can_hold(after, names[done:]):
                layouts[after] = longer[after]
    best = next(iter(layouts))
    return layouts[best], best


@functools.lru_cache(maxsize=16384)
def room_lost(state: SliceState, names: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    """Return each size for which the last of these slices takes room, and how much. Less is better."""
    before, after = [_room_by_size(best_starts(state, some)[1]) for some in (names[:-1], names)]
    return tuple(
        [
            (size, was - now)
            for size, was, now in zip(state.geometry.sizes, before, after, strict=True)
            if was > now
        ]
    )


def assign(usage: Usage, requests: Sequence[SliceRequest], devices: Sequence[int]) -> list[AllocatedDevice]:
    """Return an allocation's entries, given the device that the solver chose for each slice."""
    chosen = list(zip(requests, devices, strict=True))
    starts = {
        device: iter(
            best_starts(state_of(usage, device), tuple([r.name for r, on in chosen if on == device]))[0]
        )
        for device in set(devices)
    }
    return [
        AllocatedDevice(
            address=usage.inventory.devices.devices[device].address,
            guest_cell=request.guest_cell,
            slice=request.name,
            start=next(starts[device]),
        )
        for request, device in chosen
    ]


def slots_needed(usage: Usage, request: SliceRequest, within: int) -> tuple[Pool, int]:
    """Return the slots of those of these devices that offer the slice, and the fewest that it takes."""
    geometries = usage.inventory.devices.geometries
    sizes = {
        device: geometry.profiles[request.name].size
        for device, geometry in geometries.items()
        if geometry.offers(request) and within >> device & 1
    }
    return Pool(SLOTS, bits_of(sizes)), min(sizes.values(), default=1)


def keeps_slots(entry: AllocatedDevice, old: Device, new: Device) -> bool:
    """Return whether a held slice takes the same slots under a device's new description."""
    before, after = [capacity(device).spans.get(entry.slice or "", {}) for device in (old, new)]
    return before.get(entry.start or 0) == after.get(entry.start or 0)


def uncut(usage: Usage) -> int:
    """Return the available devices of which no slice is held."""
    return usage.inventory.devices.sliced & ~usage.blocked & ~bits_of(usage.slices)


class Slices(Resource):
    kinds = (SLOTS,)

    def free(self, usage: Usage, pool: Pool) -> int:
        devices = pool.place & ~usage.blocked
        geometries = usage.inventory.devices.geometries
        return sum([state_of(usage, device).free_slots for device in geometries if devices >> device & 1])

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        table = inventory.devices
        for entry in allocation.devices:
            geometry = table.geometries.get(table.index[entry.address])
            if entry.slice is None:
                if geometry is None:
                    continue
                problem = "is given out by slices only"
            elif geometry is None or entry.slice not in geometry.profiles:
                problem = f"has no slice {entry.slice}"
            elif entry.start not in geometry.spans[entry.slice]:
                problem = f"has no slice {entry.slice} that starts at slot {entry.start}"
            else:
                continue
            yield Violation(host.name, MISSING, f"device {entry.address} {problem}", [allocation.instance])

    def violations(self, host: Host, usage: Usage) -> Iterator[Violation]:
        for index, state in usage.slices.items():
            address, profiles = usage.inventory.devices.devices[index].address, state.geometry.profiles
            held = [
                (
                    allocation.instance,
                    entry.slice,
                    SliceState(state.geometry).with_slice(entry.slice, entry.start).used,
                )
                for allocation in host.allocations
                for entry in allocation.devices
                if entry.address == address
                and entry.slice
                and entry.slice in profiles
                and entry.start is not None
            ]
            for (first, _, span), (second, _, other) in combinations(held, 2):
                if twice := span & other:
                    problem = (
                        f"slot {(twice & -twice).bit_length() - 1} of device {address} is given out twice"
                    )
                    yield Violation(host.name, GIVEN_TWICE, problem, [first, second])
            for name, count in Counter(state.names).items():
                if count > (most := profiles[name].max or count):
                    problem = f"device {address} is overfull, with {count} slices {name} of at most {most}"
                    instances = [instance for instance, own, _ in held if own == name]
                    yield Violation(host.name, OVERFULL, problem, instances, {(address, name): count - most})
            for name, rival in combinations(sorted(set(state.names)), 2):
                if rival in state.geometry.rivals[name]:
                    problem = f"device {address} has the slices {name} and {rival}, which exclude each other"
                    instances = [instance for instance, own, _ in held if own in (name, rival)]
                    yield Violation(host.name, OVERFULL, problem, instances)
            if not state.geometry.mixed and len({profiles[name].size for name in state.names}) > 1:
                problem = f"device {address} has slices of several sizes, but mixed_slices is false"
                yield Violation(host.name, OVERFULL, problem, [instance for instance, _, _ in held])
