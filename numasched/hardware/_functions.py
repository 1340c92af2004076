"""Reconfigurable devices: who can give a share of which functions, and at the cost of what programming."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from numasched.hardware._usage import Usage
from numasched.model import AllocatedDevice, Reconfiguration
from numasched.model._internal import FunctionRequest, positions


def _in_use(usage: Usage, device: int) -> list[str]:
    return [function for index, function in usage.shares if index == device]


def reconfiguration(usage: Usage, device: int, functions: Iterable[str]) -> Reconfiguration:
    described = usage.inventory.devices.devices[device]
    wanted, in_use = list(dict.fromkeys(functions)), _in_use(usage, device)
    held = list(dict.fromkeys([*described.configured, *in_use]))
    program = [function for function in wanted if function not in held]
    idle = [function for function in held if function not in wanted and function not in in_use]
    surplus = len(held) + len(program) - described.regions if program else 0
    return Reconfiguration(described.address, tuple(program), tuple(idle[: max(surplus, 0)]))


def shares_by_device(usage: Usage, entries: Iterable[AllocatedDevice]) -> dict[int, list[str]]:
    shares: dict[int, list[str]] = {}
    for entry in entries:
        if entry.function is not None:
            shares.setdefault(usage.inventory.devices.index[entry.address], []).append(entry.function)
    return shares


def reconfigurations_for(usage: Usage, entries: Iterable[AllocatedDevice]) -> tuple[Reconfiguration, ...]:
    found = [reconfiguration(usage, *share) for share in shares_by_device(usage, entries).items()]
    return tuple([change for change in found if change.program])


def configured_after(usage: Usage, device: int, functions: list[str]) -> tuple[str, ...]:
    """What the device holds once a guest has these shares, oldest first."""
    described = usage.inventory.devices.devices[device]
    busy = [*_in_use(usage, device), *functions]
    held = list(dict.fromkeys([*described.configured, *busy]))
    idle = [function for function in held if function not in busy]
    dropped = idle[: max(len(held) - described.regions, 0)]
    return tuple([function for function in held if function not in dropped])


def can_give(usage: Usage, device: int, functions: Sequence[str]) -> bool:
    described = usage.inventory.devices.devices[device]
    return len({*functions, *_in_use(usage, device)}) <= described.regions and all(
        usage.shares.get((device, function), 0) + count <= described.functions.get(function, 0)
        for function, count in Counter(functions).items()
    )


def givers(usage: Usage, functions: Sequence[str]) -> list[int]:
    """The devices that could give these shares, were they the guest's only ones."""
    available = usage.inventory.devices.reconfigurable & ~usage.blocked
    return [device for device in positions(available) if can_give(usage, device, functions)]


def count_changes(usage: Usage, requests: Sequence[FunctionRequest], devices: Sequence[int]) -> int:
    """How many functions must be programmed if each request goes to its device."""
    wanted: dict[int, list[str]] = {}
    for request, device in zip(requests, devices, strict=False):
        wanted.setdefault(device, []).extend(request.functions)
    return sum([len(reconfiguration(usage, *share).program) for share in wanted.items()])
