"""Making the `HostSnapshot` of a host, and the `MovableGuest` of an allocation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable

from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Holding, Usage, empty_usage
from numasched.model import Allocation, Host
from numasched.planning._make_room.hosts import HostSnapshot, MovableGuest


class SnapshotFactory:
    def __init__(self, view: FleetView, is_movable: Callable[[Allocation, Host], bool]) -> None:
        self._view = view
        self._is_movable = is_movable
        self._holdings: dict[Hashable, tuple[Holding, int]] = {}
        self._holding_keys: dict[Hashable, int] = {}  # small numbers, since they are hashed very often

    def _empty_usage(self, host: Host) -> Usage:
        return self._view.shared.attach(host.name, empty_usage(host, self._view.defaults))

    def at_start(self, host: Host) -> HostSnapshot:
        def find_movable() -> list[MovableGuest]:
            return [self._guest(held, empty) for held in host.allocations if self._is_movable(held, host)]

        empty = self._empty_usage(host)
        return HostSnapshot(host, self._view.usage(host), empty, find_movable, self._empty_usage)

    def after_arrival(self, before: HostSnapshot, host: Host, *, movable: bool) -> HostSnapshot:
        """Return the snapshot of a host whose last allocation is new."""
        arrived = [self._guest(host.allocations[-1], before.empty)] if movable else []
        return before.with_more(host, self._view.usage(host), *arrived)

    def after_moves(self, before: HostSnapshot, host: Host, moved: Collection[str]) -> HostSnapshot:
        """Return the snapshot of a host that these instances may have left or come to."""
        empty = self._empty_usage(host)
        movable = [guest for guest in before.movable if guest.instance not in moved]
        movable += [self._guest(held, empty) for held in host.allocations if held.instance in moved]
        return HostSnapshot(host, self._view.usage(host), empty, lambda: movable, self._empty_usage)

    def _guest(self, allocation: Allocation, empty: Usage) -> MovableGuest:
        """Describe a guest. Equal allocations on hosts of one model share a `Holding`, to save time."""
        cells = [
            (c.host_cell, c.vcpus.bits, c.reserved_cpus.bits, c.memory_mb, c.page_size_kb, *c.pins.values())
            for c in allocation.cells
        ]
        group = allocation.server_group
        # Further resources may read any field of the allocation, so nothing is shared on hosts that have any.
        unique = allocation.instance if empty.inventory.counted else None
        held = (id(empty), unique, group, allocation.devices, *allocation.resources.items(), *cells)
        if held not in self._holdings:
            holding = Holding(empty, allocation)
            key = self._holding_keys.setdefault((holding.key, group), len(self._holding_keys))
            self._holdings[held] = holding, key
        return MovableGuest(allocation, *self._holdings[held])
