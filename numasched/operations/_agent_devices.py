"""Bringing the store into line with what became of a host's reconfigurable devices."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from numasched.errors import InvalidFleet, InvalidInput, as_error, at, did_you_mean, under, warn
from numasched.formats._internal import check_device, fields
from numasched.hardware._internal import inheriting, programmed, shares_on
from numasched.model import Allocation, Device, Host, Reconfiguration, Role
from numasched.model._internal import with_allocations
from numasched.scheduler._internal import keep_only
from numasched.stores._internal import Backend, Transaction, edit_host, transact


def record_configured(
    backend: Backend, name: str, address: str, functions: Iterable[str]
) -> Reconfiguration | None:
    try:
        address, held = fields.address(address), fields.names(functions)
    except InvalidInput as error:
        raise as_error(InvalidFleet, error) from None

    def edit(host: Host) -> Host:
        owed = _owed(host, _reported(host, address, held))
        host = with_allocations(host, tuple([programmed(each, address, held) for each in host.allocations]))
        return _configured(host, address, [each for each in held if not owed or each not in owed.replaces])

    after = edit_host(backend, name, edit)
    return _owed(after, _reported(after, address, held))


def _reported(host: Host, address: str, functions: tuple[str, ...]) -> Device:
    devices = {device.address: device for device in host.devices if device.functions}
    if address not in devices:
        problem = f"host {host.name} has no such reconfigurable device"
        raise InvalidFleet(problem, key="address", value=address, hint=did_you_mean(address, devices))
    try:
        return check_device(attrs.evolve(devices[address], configured=functions))
    except InvalidInput as error:
        raise as_error(InvalidFleet, under("devices", at(address, error))) from None


def _owed(host: Host, device: Device) -> Reconfiguration | None:
    """What the device lacks for its guests, and what must make way."""
    in_use = [function for each in host.allocations for function in shares_on(each, device.address)]
    lacking = tuple(dict.fromkeys(function for function in in_use if function not in device.configured))
    if not lacking:
        return None
    # Programming that is under way will replace what its claim said, whatever is said here.
    doomed = {
        function
        for each in host.allocations
        for change in each.reconfigurations
        if change.address == device.address and not set(change.program).isdisjoint(lacking)
        for function in change.replaces
    }
    idle = [function for function in device.configured if function not in in_use]
    idle.sort(key=lambda function: function not in doomed)
    surplus = len(device.configured) + len(lacking) - device.regions
    return Reconfiguration(device.address, lacking, tuple(idle[: max(surplus, len(doomed & {*idle}))]))


def record_failure(backend: Backend, name: str, instance: str) -> tuple[str, ...]:
    def attempt(txn: Transaction) -> tuple[str, ...]:
        holdings = txn.holdings(instance)
        failed = next((held for host, held in reversed(holdings) if host == name), None)
        if failed is None:
            return ()
        if failed.role is Role.SOURCE or not failed.reconfigurations:
            warn(f"{instance} had nothing to program on {name}, so its claim stays")
            return ()
        host, heirs = without_functions(txn.host(name), failed)
        txn.put(host)
        ends = [held for _, held in txn.holdings(instance)]
        keep_only(txn, instance, ends[0] if len(ends) > 1 and failed.role is Role.DESTINATION else None)
        txn.commit()
        return heirs

    return transact(backend, attempt)


def without_functions(host: Host, failed: Allocation) -> tuple[Host, tuple[str, ...]]:
    """The host whose devices lack what failed, and the guests that must now program it for themselves.

    They keep their claims: one may be half built on its pins, and its own attempt may succeed.
    """
    heirs: dict[str, None] = {}
    # The source of a resize on this host was programmed long ago. If it went on listing that, a repeated
    # report would release a running guest.
    allocations = [
        attrs.evolve(each, reconfigurations=()) if each.instance == failed.instance else each
        for each in host.allocations
    ]
    for change in failed.reconfigurations:
        left = [each for each in _functions_on(host, change.address) if each not in change.program]
        host = _configured(host, change.address, left)
        staying = [
            held for held in allocations if (held.instance, held.role) != (failed.instance, failed.role)
        ]
        needed = {*left, *(function for held in staying for function in shares_on(held, change.address))}
        for index, allocation in enumerate(allocations):
            if allocation in staying and (heir := inheriting(allocation, change, needed)):
                allocations[index] = heir
                heirs[heir.instance] = None
    return with_allocations(host, tuple(allocations)), tuple(heirs)


def _functions_on(host: Host, address: str) -> tuple[str, ...]:
    return next((device.configured for device in host.devices if device.address == address), ())


def _configured(host: Host, address: str, functions: Iterable[str]) -> Host:
    devices = [
        attrs.evolve(device, configured=tuple(functions)) if device.address == address else device
        for device in host.devices
    ]
    return attrs.evolve(host, devices=tuple(devices))
