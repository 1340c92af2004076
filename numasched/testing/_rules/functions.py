"""The rules about shares of reconfigurable devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from numasched.model import AllocatedDevice
from numasched.testing._rules.case import Case, Fault, Faults


def function_faults(case: Case, placement: Mapping[int, int], shares: Sequence[AllocatedDevice]) -> Faults:
    yield from _key_faults(case, placement, shares)
    for address in sorted({share.address for share in shares}):
        names = [str(share.function) for share in shares if share.address == address]
        yield from room_faults(case, address, names)


def _key_faults(case: Case, placement: Mapping[int, int], shares: Sequence[AllocatedDevice]) -> Faults:
    # A guest has one key for each of its cells and one for none, so guest_cell tells whose a share is.
    asked = {key.guest_cell: sorted(key.functions) for key in case.guest.functions}
    for guest_cell in dict.fromkeys([*asked, *(share.guest_cell for share in shares)]):
        key = "accel:functions" if guest_cell is None else f"accel:functions.{guest_cell}"
        given = [share for share in shares if share.guest_cell == guest_cell]
        names = sorted(str(share.function) for share in given)
        addresses = sorted({share.address for share in given})
        if names != asked.get(guest_cell, []):
            yield Fault("A2", f"the shares for {key} are {names}, not {asked.get(guest_cell, [])}")
        elif len(addresses) > 1:
            yield Fault("A2", f"the shares for {key} are on several devices: {addresses}")
        elif guest_cell is not None and (cell := case.devices[addresses[0]].cell) != placement[guest_cell]:
            yield Fault("A5", f"{addresses[0]} is on cell {cell}; {key} needs it on {placement[guest_cell]}")


def room_faults(case: Case, address: str, names: Sequence[str]) -> Faults:
    """Whether a device has one more share for each of these names."""
    device = case.devices[address]
    for name, count in Counter(names).items():
        held, limit = case.held_shares[address, name], device.functions.get(name, 0)
        if held + count > limit:
            yield Fault("A3", f"{address} has {limit} shares of {name}, less than {held} in use + {count}")
    in_use = case.functions_in_use(address) | set(names)
    if len(in_use) > device.regions:
        yield Fault("A4", f"{address} would run {sorted(in_use)} in {device.regions} regions")
