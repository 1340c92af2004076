"""The rules about shares of reconfigurable devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from numasched.model import AllocatedDevice
from numasched.testing._rules.case import BrokenRule, Case, Violations


def function_violations(
    case: Case, host_cell_of: Mapping[int, int], shares: Sequence[AllocatedDevice]
) -> Violations:
    yield from _key_violations(case, host_cell_of, shares)
    for address in sorted({share.address for share in shares}):
        names = [str(share.function) for share in shares if share.address == address]
        yield from room_violations(case, address, names)


def _key_violations(
    case: Case, host_cell_of: Mapping[int, int], shares: Sequence[AllocatedDevice]
) -> Violations:
    # A guest has one key for each of its cells and one for none, so guest_cell tells whose a share is.
    requested = {key.guest_cell: sorted(key.functions) for key in case.guest.functions}
    for guest_cell in dict.fromkeys([*requested, *(share.guest_cell for share in shares)]):
        key = "accel:functions" if guest_cell is None else f"accel:functions.{guest_cell}"
        given = [share for share in shares if share.guest_cell == guest_cell]
        names = sorted(str(share.function) for share in given)
        addresses = sorted({share.address for share in given})
        if names != requested.get(guest_cell, []):
            yield BrokenRule("A2", f"the shares for {key} are {names}, not {requested.get(guest_cell, [])}")
        elif len(addresses) > 1:
            yield BrokenRule("A2", f"the shares for {key} are on several devices: {addresses}")
        elif guest_cell is not None and (cell := case.devices[addresses[0]].cell) != host_cell_of[guest_cell]:
            yield BrokenRule(
                "A5", f"{addresses[0]} is on cell {cell}; {key} needs it on {host_cell_of[guest_cell]}"
            )


def room_violations(case: Case, address: str, names: Sequence[str]) -> Violations:
    """Check that a device has one more share for each of these names."""
    device = case.devices[address]
    for name, count in Counter(names).items():
        held, limit = case.held_shares[address, name], device.functions.get(name, 0)
        if held + count > limit:
            yield BrokenRule(
                "A3", f"{address} has {limit} shares of {name}, less than {held} in use + {count}"
            )
    in_use = case.functions_in_use(address) | set(names)
    if len(in_use) > device.regions:
        yield BrokenRule("A4", f"{address} would run {sorted(in_use)} in {device.regions} regions")
