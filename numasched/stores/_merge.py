"""What a description of a host may change in the stored one.

The description is right about the hardware. The store is right about every instance that it has known,
and about what reconfigurable devices hold.
"""

from __future__ import annotations

from collections.abc import Container

import attrs

from numasched.formats._internal import check_host
from numasched.hardware._internal import new_violations, violation_error, violations_of
from numasched.model import Aggregate, Device, Host
from numasched.model._internal import same_inventory, with_allocations


def merged(stored: Host | None, described: Host, known_instances: Container[str]) -> Host:
    """Return the host to store. Raises `InvalidFleet` if that would break an allocation."""
    adopted = tuple(each for each in described.allocations if each.instance not in known_instances)
    if stored is None:
        return with_allocations(described, adopted)
    updated = attrs.evolve(described, devices=_devices(stored, described), allocations=stored.allocations)
    if not same_inventory(updated, stored):
        if violations := new_violations(stored, updated):
            hint = "move or release them first"
            raise violation_error(stored.name, "the update would break the claims of", violations, hint)
        check_host(updated)
    if not adopted:
        return updated
    after = with_allocations(updated, updated.allocations + adopted)
    # A conflict among the adopted allocations themselves is left for the audit to report.
    new = {allocation.instance for allocation in adopted}
    conflicts = [
        violation
        for violation in violations_of(after)
        if not (
            violation.by_ratio or new.isdisjoint(violation.instances) or new.issuperset(violation.instances)
        )
    ]
    if conflicts:
        hint = "release one side, or leave the new allocations out"
        raise violation_error(
            stored.name, "new allocations conflict with the store's claims:", conflicts, hint
        )
    return after


def _devices(stored: Host, described: Host) -> tuple[Device, ...]:
    """The described devices, configured as the store knows them to be, as far as they still can be."""
    configured = {device.address: device.configured for device in stored.devices if device.functions}
    if not configured:
        return described.devices
    in_use = {(held.address, held.function) for each in stored.allocations for held in each.devices}
    devices = []
    for device in described.devices:
        kept = [
            name for name in configured.get(device.address, device.configured) if name in device.functions
        ]
        idle = [name for name in kept if (device.address, name) not in in_use]
        while len(kept) > device.regions and idle:
            kept.remove(idle.pop())
        devices.append(attrs.evolve(device, configured=tuple(kept)))
    return tuple(devices)


def merged_aggregate(stored: Aggregate | None, described: Aggregate, hosts: Container[str]) -> Aggregate:
    """A document speaks for the ``hosts`` that it describes. The aggregate's other members stay."""
    others = tuple(name for name in stored.hosts if name not in hosts) if stored else ()
    return attrs.evolve(described, hosts=others + described.hosts)


def overdrafts(before: Host, after: Host) -> list[str]:
    """Describe each limit that depends on a ratio, and that the change lowers to below its use."""
    if not after.allocations:
        return []
    return list(map(str, new_violations(with_allocations(before, after.allocations), after, by_ratio=True)))
