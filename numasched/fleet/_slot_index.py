"""An index of the reservations in a fleet, and of the hosts that have their slots."""

from __future__ import annotations

from datetime import datetime

from numasched.hardware._internal import hardware_fault, has_expired
from numasched.model import Host, Reservation


class SlotIndex:
    def __init__(self) -> None:
        #: By host, the names of the reservations that have slots there.
        self.names_on: dict[str, set[str]] = {}
        #: By reservation, its hosts, each with the reservation as a slot there records it.
        self.hosts: dict[str, dict[str, Reservation]] = {}
        #: By reservation, the hosts where a guest could take a slot, and how many slots that is.
        self.ready: dict[str, dict[str, int]] = {}
        #: No reservation expires before this. None if none ever does.
        self.earliest_expiry: datetime | None = None

    def update(self, host: Host) -> None:
        self.remove(host.name)
        for held in host.allocations:
            if (reservation := held.reservation) is not None:
                self.names_on.setdefault(host.name, set()).add(reservation.name)
                self.hosts.setdefault(reservation.name, {})[host.name] = reservation
                ready = self.ready.setdefault(reservation.name, {})
                if held.is_unused_slot and hardware_fault(held, host) is None:
                    ready[host.name] = ready.get(host.name, 0) + 1
                expiry = reservation.expires_at
                if expiry and (self.earliest_expiry is None or expiry < self.earliest_expiry):
                    self.earliest_expiry = expiry

    def remove(self, host: str) -> None:
        for name in self.names_on.pop(host, ()):
            self.ready[name].pop(host, None)
            del self.hosts[name][host]
            if not self.hosts[name]:
                del self.hosts[name], self.ready[name]

    def reservation(self, name: str) -> Reservation | None:
        return next(iter(self.hosts.get(name, {}).values()), None)

    def hosts_with_expired(self, now: datetime) -> list[str]:
        if self.earliest_expiry is None or now < self.earliest_expiry:
            return []
        found = [entry for hosts in self.hosts.values() for entry in hosts.items() if entry[1].expires_at]
        self.earliest_expiry = min([own.expires_at for _, own in found if own.expires_at], default=None)
        return list(dict.fromkeys([host for host, own in found if has_expired(now, own)]))
