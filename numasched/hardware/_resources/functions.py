"""Functions on reconfigurable devices, such as FPGAs (rules A2 to A5).

A device runs one function in each of its regions, and each function has a number of shares. A guest takes
shares, and its allocation lists the functions that must be programmed first.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from numasched.hardware._resources.base import MISSING, OVERFULL, CountedResource, Pool, Violation
from numasched.model import AllocatedDevice, Allocation, Code, Device, Guest, Host, Reconfiguration
from numasched.model._internal import FunctionRequest, positions

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

#: The kind of pool. The place is the device's index, and the detail is the function.
SHARES = "shares"

FUNCTION_UNAVAILABLE = Code(
    "function-unavailable",
    "no device can give a share of {needed}",
    "no single device can provide {needed} (available alone: {found})",
)
FUNCTION_NOT_LOCAL = Code(
    "function-not-local",
    "no device that can provide the functions is near cells with room for the guest",
    "the devices near cells with room for the guest cannot provide {needed}",
)


class Functions(CountedResource):
    kinds = (SHARES,)

    def capacity(self, host: Host) -> Iterable[tuple[Pool, int]]:
        return [
            (Pool(SHARES, index, function), shares)
            for index, device in enumerate(host.devices)
            if device.functions
            for function, shares in device.functions.items()
        ]

    def held(self, inventory: Inventory, allocation: Allocation) -> Iterable[tuple[Pool, int]]:
        index_of = inventory.devices.index
        return [(Pool(SHARES, index_of[e.address], e.function), 1) for e in allocation.devices if e.function]

    def describe(self, inventory: Inventory, pool: Pool, used: int, size: int) -> str:
        address = inventory.devices.devices[pool.place].address
        return f"device {address} is overfull, with {used} shares of {pool.detail} in use of {size}"

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        table = inventory.devices
        for entry in allocation.devices:
            offered = table.devices[table.index[entry.address]].functions
            if entry.function is None and offered:
                problem = f"device {entry.address} is given out by shares, not whole"
            elif entry.function is not None and entry.function not in offered:
                problem = f"device {entry.address} has no function {entry.function}"
            else:
                continue
            yield Violation(host.name, MISSING, problem, [allocation.instance])

    def violations(self, host: Host, usage: Usage) -> Iterator[Violation]:
        if not usage.held:
            return
        for index in sorted({pool.place for pool in usage.held if pool.kind == SHARES}):
            device, running = usage.inventory.devices.devices[index], len(_in_use(usage, index))
            if running > device.regions:
                problem = (
                    f"device {device.address} is overfull, "
                    f"with {running} functions in use in {device.regions} regions"
                )
                instances = [held.instance for held in host.allocations if shares_on(held, device.address)]
                excess = {("regions", device.address): running - device.regions}
                yield Violation(host.name, OVERFULL, problem, instances, excess)


def demand(guest: Guest) -> tuple[FunctionRequest, ...]:
    """Return the guest's function requests. The search relies on those tied to a cell coming first."""
    return tuple(sorted(guest.functions, key=lambda request: request.guest_cell is None))


def _in_use(usage: Usage, device: int) -> list[str]:
    return [function for kind, index, function in usage.held if index == device and kind == SHARES]


def can_provide(usage: Usage, device: int, functions: Sequence[str]) -> bool:
    """Return whether the device has a free share for each entry of ``functions``, and enough regions."""
    described = usage.inventory.devices.devices[device]
    return len({*functions, *_in_use(usage, device)}) <= described.regions and all(
        usage.held.get(Pool(SHARES, device, name), 0) + functions.count(name)
        <= described.functions.get(name, 0)
        for name in functions
    )


def devices_for(usage: Usage, functions: Sequence[str]) -> list[int]:
    """Return the devices that could provide these shares if the guest asked for no others."""
    available = usage.inventory.devices.reconfigurable & ~usage.blocked
    return [device for device in positions(available) if can_provide(usage, device, functions)]


class DeviceState(NamedTuple):
    """All that decides which functions a reconfigurable device can provide, and what it must program."""

    shares: Mapping[str, int]
    regions: int
    configured: tuple[str, ...]
    held: tuple[tuple[str, int], ...]

    def seen_by(self, wanted: Mapping[str, int]) -> Hashable:
        """Return the part that matters to a guest that wants this many shares of each function."""
        held = dict(self.held)
        seen: list[Hashable] = [min(self.regions - len(held), len(wanted))]
        for name, count in wanted.items():
            left = self.shares.get(name, 0) - held.get(name, 0)
            seen.append((min(left, count), name in held, name in held or name in self.configured))
        return tuple(seen)


def state_of(usage: Usage, device: int) -> DeviceState:
    described = usage.inventory.devices.devices[device]
    held = [(name, usage.held[Pool(SHARES, device, name)]) for name in _in_use(usage, device)]
    return DeviceState(described.functions, described.regions, described.configured, tuple(held))


def reconfiguration(usage: Usage, device: int, functions: Iterable[str]) -> Reconfiguration:
    """Return what to program on the device so that it runs these functions, and what that replaces."""
    described = usage.inventory.devices.devices[device]
    wanted, in_use = list(dict.fromkeys(functions)), _in_use(usage, device)
    loaded = list(dict.fromkeys([*described.configured, *in_use]))
    program = [function for function in wanted if function not in loaded]
    idle = [function for function in loaded if function not in wanted and function not in in_use]
    surplus = len(loaded) + len(program) - described.regions if program else 0
    return Reconfiguration(
        address=described.address, program=tuple(program), replaces=tuple(idle[: max(surplus, 0)])
    )


def reconfigurations(
    usage: Usage, requests: Sequence[FunctionRequest], devices: Sequence[int]
) -> list[Reconfiguration]:
    """Return what must be programmed if the first requests go to these devices."""
    wanted: dict[int, list[str]] = {}
    for request, device in zip(requests, devices, strict=False):
        wanted.setdefault(device, []).extend(request.functions)
    return [change for share in wanted.items() if (change := reconfiguration(usage, *share)).program]


def count_changes(usage: Usage, requests: Sequence[FunctionRequest], devices: Sequence[int]) -> int:
    """Return how many functions must be programmed if the first requests go to these devices."""
    if not devices:
        return 0
    return sum([len(change.program) for change in reconfigurations(usage, requests, devices)])


def assign(
    usage: Usage, requests: Sequence[FunctionRequest], devices: Sequence[int]
) -> list[AllocatedDevice]:
    """Return an allocation's entries, given the device that the solver chose for each request."""
    described = usage.inventory.devices.devices
    return [
        AllocatedDevice(address=described[device].address, guest_cell=request.guest_cell, function=function)
        for request, device in zip(requests, devices, strict=True)
        for function in request.functions
    ]


def configure(usage: Usage, devices: tuple[Device, ...], allocation: Allocation) -> tuple[Device, ...]:
    """Return the host's devices with the allocation's functions loaded, or ``devices`` if they all are.

    The oldest idle functions make way.
    """
    for address in dict.fromkeys([entry.address for entry in allocation.devices if entry.function]):
        index = usage.inventory.devices.index[address]
        device, busy = devices[index], [*_in_use(usage, index), *shares_on(allocation, address)]
        loaded = list(dict.fromkeys([*device.configured, *busy]))
        idle = [function for function in loaded if function not in busy]
        dropped = idle[: max(len(loaded) - device.regions, 0)]
        configured = tuple([function for function in loaded if function not in dropped])
        if configured != device.configured:
            devices = (*devices[:index], attrs.evolve(device, configured=configured), *devices[index + 1 :])
    return devices


def shares_on(allocation: Allocation, address: str) -> list[str]:
    """Return the function of each share that the allocation holds on the device."""
    return [entry.function for entry in allocation.devices if entry.address == address and entry.function]


def inheriting(allocation: Allocation, pending: Reconfiguration, needed: Container[str]) -> Allocation | None:
    """Return the allocation with the task of programming those ``pending`` functions that it uses itself.

    It is None if it uses none of them. The ``needed`` functions are not replaced.
    """
    program = [function for function in shares_on(allocation, pending.address) if function in pending.program]
    if not program:
        return None
    replaces = [function for function in pending.replaces if function not in needed]
    others = []
    for own in allocation.reconfigurations:
        if own.address == pending.address:
            program += own.program
            replaces += own.replaces
        else:
            others.append(own)
    change = Reconfiguration(
        address=pending.address,
        program=tuple(dict.fromkeys(program)),
        replaces=tuple(dict.fromkeys(replaces)),
    )
    return attrs.evolve(allocation, reconfigurations=(*others, change))


def reassign_programming(
    leaving: Allocation, staying: Iterable[Allocation]
) -> list[tuple[Allocation, Allocation]]:
    """Pass a leaving guest's unfinished programming to the guests that share its functions.

    Returns each changed allocation as it was and as it becomes.
    """
    before = list(staying)
    after = list(before)
    for pending in leaving.reconfigurations:
        needed = {function for allocation in before for function in shares_on(allocation, pending.address)}
        after = [inheriting(allocation, pending, needed) or allocation for allocation in after]
    return [(old, new) for old, new in zip(before, after, strict=True) if new is not old]


def programmed(allocation: Allocation, address: str, loaded: Container[str]) -> Allocation:
    """Return the allocation without its reconfiguration of this device, if all of that is now ``loaded``."""
    left = [
        change
        for change in allocation.reconfigurations
        if change.address != address or not all(function in loaded for function in change.program)
    ]
    return attrs.evolve(allocation, reconfigurations=tuple(left))
