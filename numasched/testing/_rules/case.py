"""One host and one guest, as the plain sets and sums that the rules use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple, TypeVar

import attrs

from numasched.conf import Config
from numasched.model import (
    AllocatedCell,
    AllocatedDevice,
    Allocation,
    Cell,
    Device,
    Fleet,
    Guest,
    Host,
    NestedProvider,
    SharedProvider,
)

T = TypeVar("T")

SMT_TRAIT = "HW_CPU_HYPERTHREADING"
_MAX_UNDECIDED = 8


class BrokenRule(NamedTuple):
    """The name of a violated rule, and the details."""

    rule: str
    details: str


Violations = Iterator[BrokenRule]


class Case:
    """What a guest asks for, what a host has, and what other guests hold there."""

    def __init__(self, host: Host, guest: Guest, conf: Config, fleet: Fleet | None = None) -> None:
        self.host, self.guest, self.conf = host, guest, conf
        self.cells = {cell.id: cell for cell in host.cells}
        self.devices = {device.address: device for device in host.devices}
        self.smt = SMT_TRAIT in host.traits or any(len(core) > 1 for c in host.cells for core in c.cores)
        self.dedicated, self.shared = _cpu_sets(host)

        shared = (
            [provider for provider in fleet.shared_providers if host.name in provider.hosts] if fleet else []
        )
        self.providers: dict[str, NestedProvider | SharedProvider] = {p.name: p for p in shared}
        self.providers |= {provider.name: provider for provider in host.providers}
        self.provided_classes = {name for provider in self.providers.values() for name in provider.resources}
        #: Whether the rules for providers stand in for those for the host's totals and traits.
        self.by_providers = bool(self.providers or guest.groups)
        self.provider_use = _provider_use(
            host, [other for other in fleet.hosts if other.name != host.name] if fleet else [], self.providers
        )

        self.other_cells = [cell for allocation in host.allocations for cell in _cells_now(host, allocation)]
        self.held_cpus = {cpu for c in self.other_cells for cpu in (*c.pins.values(), *c.reserved_cpus)}
        entries = [entry for allocation in host.allocations for entry in allocation.devices]
        self.held_devices = {entry.address for entry in entries}
        self.held_whole = {entry.address for entry in entries if entry.function is entry.slice is None}
        self.held_slices = [entry for entry in entries if entry.slice is not None]
        self.held_shares = Counter((e.address, e.function) for e in entries if e.function is not None)
        # A guest whose hardware has changed may still use more than its allocation lists.
        changed = [
            allocation.former_hardware for allocation in host.allocations if allocation.former_hardware
        ]
        self.former_devices = [device for former in changed for device in former.devices]
        self.held_cpus.update(*[former.withheld_cpus for former in changed])
        withheld = {address for former in changed for address in former.withheld_devices}
        self.held_devices |= withheld
        self.held_whole |= withheld | {
            old.address for old in self.former_devices if not self._is_as_it_was(old)
        }

    def _is_as_it_was(self, old: Device) -> bool:
        """Whether a shared device is the same card, with the functions or slices that guests use."""
        new = self.devices.get(old.address)
        if new is None or (new.vendor_id, new.product_id) != (old.vendor_id, old.product_id):
            return False
        if old.slices:
            return all(
                slots_of(old, entry) == slots_of(new, entry)
                for entry in self.held_slices
                if entry.address == old.address
            )
        return bool(old.functions) and self.functions_in_use(old.address) <= set(new.functions)

    def ratio(self, kind: str) -> float:
        """The allocation ratio of ``cpu``, ``ram`` or ``disk``."""
        name = f"{kind}_allocation_ratio"
        own = getattr(self.host, name)
        if own is not None:
            return float(own)
        return float(getattr(self.conf.DEFAULT, name) or getattr(self.conf.DEFAULT, f"initial_{name}"))

    def reserve(self, name: str) -> int:
        own = getattr(self.host, name)
        return int(getattr(self.conf.DEFAULT, name) if own is None else own)

    def neighbours(self, cell: Cell) -> list[AllocatedCell]:
        """The cells of other guests on this host cell."""
        return [other for other in self.other_cells if other.host_cell == cell.id]

    def dedicated_cores(self, cell: Cell) -> list[set[int]]:
        """The dedicated threads of each core that has any."""
        return [threads for core in cell.cores if (threads := set(core) & self.dedicated)]

    def functions_in_use(self, address: str) -> set[str]:
        return {function for at, function in self.held_shares if at == address}


def _provider_use(
    host: Host, others: list[Host], providers: Mapping[str, NestedProvider | SharedProvider]
) -> Counter[tuple[str, str]]:
    """What is held of each provider and class: by the host's guests and, if it is shared, by other hosts'."""
    entries = [entry for allocation in host.allocations for entry in allocation.providers]
    entries += [
        entry
        for other in others
        for allocation in other.allocations
        for entry in allocation.providers
        if isinstance(providers.get(entry.name), SharedProvider)
        and all(own.name != entry.name for own in other.providers)
    ]
    used: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        used.update({(entry.name, name): amount for name, amount in entry.resources.items()})
    return used


def _cells_now(host: Host, allocation: Allocation) -> Iterator[AllocatedCell]:
    """The allocation's cells. One whose host cell has been renumbered is where most of its CPUs went."""
    former = (
        {cell.id: set(cell.cpus) for cell in allocation.former_hardware.cells}
        if allocation.former_hardware
        else {}
    )
    for held in allocation.cells:
        common = {cell.id: len(set(cell.cpus) & former.get(held.host_cell, set())) for cell in host.cells}
        most = max(common.values(), default=0)
        if most > common.get(held.host_cell, 0):
            yield attrs.evolve(held, host_cell=max(cell for cell in common if common[cell] == most))
        else:
            yield held


def slots_of(device: Device, entry: AllocatedDevice) -> set[int]:
    """The slots that a slice takes. There are none if the device has no such slice at that start."""
    profile, start = device.slices.get(entry.slice or ""), entry.start
    if profile is None or start is None or not 0 <= start <= device.slots - profile.size:
        return set()
    allowed = start % profile.size == 0 if profile.starts is None else start in profile.starts
    return set(range(start, start + profile.size)) if allowed else set()


def _cpu_sets(host: Host) -> tuple[set[int], set[int]]:
    if host.cpu_dedicated_set is None and host.vcpu_pin_set is not None:
        return set(host.vcpu_pin_set), set(host.vcpu_pin_set)
    if host.cpu_dedicated_set is None and host.cpu_shared_set is None:
        every = {cpu for cell in host.cells for core in cell.cores for cpu in core}
        return every, every
    return set(host.cpu_dedicated_set or ()), set(host.cpu_shared_set or ())


def outcomes(first: T, second: T, count: int) -> Iterable[tuple[T, ...]]:
    """Return each way in which so many open questions can end. If they are many, return only the extremes."""
    if count > _MAX_UNDECIDED:
        return [(first,) * count, (second,) * count]
    return product((first, second), repeat=count)
