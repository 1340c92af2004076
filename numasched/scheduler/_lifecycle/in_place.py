"""A resize in place: what it may change, and the allocation of the new size."""

from __future__ import annotations

from collections import Counter

import attrs

from numasched.errors import InvalidRequest
from numasched.hardware._internal import GuestDemand, Usage, refit, usage_without, with_new_size
from numasched.model import Allocation, Guest, Host, Reason
from numasched.model._internal import DeviceSource, is_whole
from numasched.scheduler._lifecycle.inferred import unrequested_devices, unserved_devices


def resize_in_place(
    usage: Usage, host: Host, held: Allocation, demand: GuestDemand, limit: int
) -> Allocation | Reason:
    """Return ``held`` with the hardware of the new size. ``usage`` is the host's, with the old size."""
    guest = demand.guest
    if held.former_hardware is not None:
        raise _refusal("its host's hardware has changed under it")
    if len(guest.cells) != len(held.cells):
        raise _refusal(f"it has {len(held.cells)} guest cells, and the flavor asks for {len(guest.cells)}")
    if _shares_asked(guest) != Counter((e.function, e.slice) for e in held.devices if not is_whole(e)):
        raise _refusal("the flavor asks for other functions or slices than it has")
    missing = unserved_devices(held, guest, host)
    if any(wanted.source is DeviceSource.PORT for wanted in missing):
        raise _refusal("it lacks the device of a port", "use attach_port")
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
