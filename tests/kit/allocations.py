"""Short ways to write allocations, and to ask which rules they break."""

import re

from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet
from numasched.testing import CONFIG, DEVICE_PROFILES, assert_valid_allocation


def cell(pins=(), *, vcpus=None, on=0, guest=0, reserved=(), mb=1024, page=None):
    """A guest cell whose first vCPUs are pinned to these CPUs."""
    vcpus = CpuSet(range(len(pins)) if vcpus is None else vcpus)
    return AllocatedCell(guest, on, vcpus, mb, dict(zip(vcpus, pins, strict=False)), CpuSet(reserved), page)


def holding(*parts, instance="vm", **resources):
    """An allocation of these cells, devices and addresses, by default with the resources they imply."""
    cells = tuple(part for part in parts if isinstance(part, AllocatedCell))
    devices = [
        AllocatedDevice(part) if isinstance(part, str) else part for part in parts if part not in cells
    ]
    pinned = sum(len(part.pins) for part in cells)
    implied = {
        "PCPU": pinned,
        "VCPU": sum(len(part.vcpus) for part in cells) - pinned if cells else 1,
        "MEMORY_MB": sum(part.memory_mb for part in cells) or 1024,
    }
    amounts = {name: amount for name, amount in (implied | resources).items() if amount}
    return Allocation(instance, amounts, cells, tuple(devices))


def other(*parts, **resources):
    return holding(*parts, instance="other", **resources)


def broken(host, request, allocation, conf=CONFIG):
    """The names of the rules that the allocation breaks."""
    try:
        assert_valid_allocation(host, request, allocation, conf, DEVICE_PROFILES)
    except AssertionError as error:
        return set(re.findall(r"^  (\S+): ", str(error), re.MULTILINE)) or {str(error)}
    return set()
