"""An index of the reservations in a fleet, and of the hosts that have their slots."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from numasched.fleet._columns import Columns, names_of, row_of
from numasched.hardware._internal import Mask, hardware_fault, has_expired
from numasched.model import Host, Reservation

# For a reservation on fewer hosts, a new mask costs next to nothing.
_MIN_HOSTS_TO_CACHE = 16


class _CachedMask(NamedTuple):
    mask: Mask
    #: The hosts that it has a row for.
    names: Sequence[str]
    #: The hosts whose rows are out of date.
    changed: set[str]


class SlotIndex:
    def __init__(self) -> None:
        #: By host, the names of the reservations that have slots there.
        self.names_on: dict[str, set[str]] = {}
        #: By reservation, its hosts, each with the reservation as a slot there records it.
        self.hosts: dict[str, dict[str, Reservation]] = {}
        #: By reservation, the hosts where a guest could take a slot.
        self._ready: dict[str, set[str]] = {}
        self._masks: dict[str, _CachedMask] = {}
        #: No reservation expires before this. None if none ever does.
        self.earliest_expiry: datetime | None = None

    def update(self, host: Host) -> None:
        self.remove(host.name)
        for held in host.allocations:
            if (reservation := held.reservation) is not None:
                self.names_on.setdefault(host.name, set()).add(reservation.name)
                self.hosts.setdefault(reservation.name, {})[host.name] = reservation
                ready = self._ready.setdefault(reservation.name, set())
                if held.is_unused_slot and host.name not in ready and hardware_fault(held, host) is None:
                    ready.add(host.name)
                    self._note_change(reservation.name, host.name)
                expiry = reservation.expires_at
                if expiry and (self.earliest_expiry is None or expiry < self.earliest_expiry):
                    self.earliest_expiry = expiry

    def remove(self, host: str) -> None:
        for name in self.names_on.pop(host, ()):
            self._ready[name].discard(host)
            self._note_change(name, host)
            del self.hosts[name][host]
            if not self.hosts[name]:
                del self.hosts[name], self._ready[name]
                self._masks.pop(name, None)

    def _note_change(self, reservation: str, host: str) -> None:
        if cached := self._masks.get(reservation):
            cached.changed.add(host)

    def ready(self, reservation: str, columns: Columns) -> Mask:
        """Return the hosts where a guest could take a slot. The next call may change the mask."""
        ready, cached = self._ready.get(reservation, set()), self._masks.get(reservation)
        if cached is None or cached.names is not names_of(columns):
            cached = _CachedMask(np.zeros(len(columns), np.bool_), names_of(columns), set(ready))
            if len(ready) >= _MIN_HOSTS_TO_CACHE:
                self._masks[reservation] = cached
        mask, _, changed = cached
        for host in changed:
            if (row := row_of(columns, host)) is not None:
                mask[row] = host in ready
        changed.clear()
        return mask

    def reservation(self, name: str) -> Reservation | None:
        return next(iter(self.hosts.get(name, {}).values()), None)

    def hosts_with_expired(self, now: datetime) -> list[str]:
        if self.earliest_expiry is None or now < self.earliest_expiry:
            return []
        found = [entry for hosts in self.hosts.values() for entry in hosts.items() if entry[1].expires_at]
        self.earliest_expiry = min([own.expires_at for _, own in found if own.expires_at], default=None)
        return list(dict.fromkeys([host for host, own in found if has_expired(now, own)]))
