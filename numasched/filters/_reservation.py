"""The filter that takes the place of the fit when a guest boots into a reservation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import SlotIndex, row_of
from numasched.hardware._internal import Mask, hardware_fault
from numasched.model import Allocation, Code, Host, Reason
from numasched.plugins import RequestContext

NO_SLOT = Code("no-slot", "holding no slot of the reservation {subject}")
SLOTS_IN_USE = Code("slots-in-use", "its slots of the reservation {subject} are all in use")


def ready_slot(host: Host, reservation: str) -> Allocation | Reason:
    """Return an unused slot of the reservation that works, or the reason why the host has none."""
    slots = [held for held in host.allocations if held.reservation and held.reservation.name == reservation]
    reason = Reason(SLOTS_IN_USE if slots else NO_SLOT, subject=reservation)
    # A slot that is being moved comes last, since taking it calls the move off.
    for held in sorted(slots, key=lambda held: (held.role is not None, held.slot)):
        if held.is_unused_slot:
            if (fault := hardware_fault(held, host)) is None:
                return held
            reason = fault
    return reason


class ReservationSlots(ArrayFilter):
    """Keep the hosts with an unused slot of one reservation. Each boot into one gets its own."""

    local = True
    reads_usage = "all"

    def __init__(self, reservation: str, index: SlotIndex) -> None:
        self.reservation, self._index = reservation, index

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        return candidates & self._index.ready(self.reservation, fleet)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        hosts = dict.fromkeys(self._index.hosts.get(self.reservation, ()), 1)
        yield Check(NO_SLOT, fleet.by_name(hosts) > 0, subject=self.reservation)
        refused: dict[str, dict[str, int]] = {}
        for name in hosts:
            row = row_of(fleet, name)
            if row is not None and (reason := _refusal(self.reservation, fleet.hosts[row])) is not None:
                refused.setdefault(reason.code, {})[name] = 1
        for code, names in refused.items():
            yield Check(code, fleet.by_name(names) == 0, explain=partial(_refusal, self.reservation))

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        reason = _refusal(self.reservation, host)
        return True if reason is None else reason


def _refusal(reservation: str, host: Host) -> Reason | None:
    found = ready_slot(host, reservation)
    return found if isinstance(found, Reason) else None
