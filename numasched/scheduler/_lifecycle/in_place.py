"""A resize in place: what it may change, and the allocation of the new size."""

from __future__ import annotations

from collections import Counter

import attrs

from numasched.errors import InvalidRequest
from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.hardware._internal import (
    FitConfig,
    GuestDemand,
    Usage,
    refit,
    usage_of,
    usage_without,
    with_new_size,
)
from numasched.model import Allocation, Guest, Host, Reason
from numasched.model._internal import DeviceSource, is_whole
from numasched.plugins import RequestContext
from numasched.plugins._internal import environment_of
from numasched.scheduler._lifecycle.inferred import unrequested_devices, unserved_devices
from numasched.scheduler._lifecycle.moves import ResolvedMove


def check_in_place(host: Host, held: Allocation, guest: Guest) -> None:
    """Raise `InvalidRequest` if no amount of room would let ``held`` become this guest."""
    if held.former_hardware is not None:
        raise _refusal("its host's hardware has changed under it")
    if len(guest.cells) != len(held.cells):
        raise _refusal(
            f"the flavor changes the number of guest cells from {len(held.cells)} to {len(guest.cells)}"
        )
    if _shares_asked(guest) != Counter((e.function, e.slice) for e in held.devices if not is_whole(e)):
        raise _refusal("the flavor asks for other functions or slices than it has")
    if any(wanted.source is DeviceSource.PORT for wanted in unserved_devices(held, guest, host)):
        raise _refusal("it lacks the device of a port", "use attach_port")


class FitsInPlace(Filter):
    """Keep the guest's own host, if the new size fits there. It stands in for the usual fit."""

    def __init__(self, move: ResolvedMove, demand: GuestDemand, policy: FitConfig) -> None:
        self._move, self._demand, self._policy = move, demand, policy

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if host.name != self._move.host:
            return True
        usage = environment_of(request).shared.attach(host.name, usage_of(host, self._policy.defaults))
        resized = resize_in_place(usage, host, self._move.held, self._demand, self._policy.search_limit)
        return resized if isinstance(resized, Reason) else True


def resize_in_place(
    usage: Usage, host: Host, held: Allocation, demand: GuestDemand, limit: int
) -> Allocation | Reason:
    """Return ``held`` with the hardware of the new size. ``usage`` is the host's, with the old size."""
    # The release of a victim may have handed programming to the guest, and so replaced its allocation.
    held = next(own for own in host.allocations if own.instance == held.instance)
    guest = demand.guest
    missing = unserved_devices(held, guest, host)
    spare = [entry for entry in unrequested_devices(held, guest, host).devices if is_whole(entry)]
    kept = attrs.evolve(held, devices=tuple([entry for entry in held.devices if entry not in spare]))
    others = usage_without(usage, host, held)
    # It may use a spare device until the resize is confirmed, so that one still blocks its PF or VFs.
    resized = refit(others._replace(blocked=usage.blocked), kept, demand, list(missing.elements()), limit)
    return resized if isinstance(resized, Reason) else with_new_size(held, resized, host)


def _shares_asked(guest: Guest) -> Counter[tuple[str | None, str | None]]:
    shares = [(name, None) for wanted in guest.functions for name in wanted.functions]
    return Counter([*shares, *[(None, wanted.name) for wanted in guest.slices]])


def _refusal(why: str, hint: str = "resize it without in_place") -> InvalidRequest:
    return InvalidRequest(f"is not possible, since {why}", key="in_place", value=True, hint=hint)
