"""A host with one allocation more or less."""

from __future__ import annotations

import attrs

from numasched.hardware._functions import configured_after, shares_by_device
from numasched.hardware._usage import Usage, charge, remember
from numasched.model import Allocation, Host
from numasched.model._internal import with_allocations


def add_allocation(host: Host, usage: Usage, allocation: Allocation) -> Host:
    """The host that holds this allocation too, with its devices configured for it."""
    allocations = (*host.allocations, allocation)
    devices = host.devices
    for index, functions in shares_by_device(usage, allocation.devices).items():
        configured = configured_after(usage, index, functions)
        if configured != devices[index].configured:
            devices = (
                *devices[:index],
                attrs.evolve(devices[index], configured=configured),
                *devices[index + 1 :],
            )
    if devices is not host.devices:
        return attrs.evolve(host, devices=devices, allocations=allocations)
    after = with_allocations(host, allocations)
    remember(after, charge(usage, (allocation,)))
    return after
