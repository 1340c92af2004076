"""Recording what an agent reports about a host's reconfigurable devices."""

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
    address = fields.argument("address", address, fields.address)
    held = fields.argument("functions", functions, fields.names)

    def edit(host: Host) -> Host:
        needed = _needed_reconfiguration(host, _reported_device(host, address, held))
        host = with_allocations(host, tuple([programmed(guest, address, held) for guest in host.allocations]))
        return _with_configured(
            host, address, [name for name in held if not needed or name not in needed.replaces]
        )

    after = edit_host(backend, name, edit)
    return _needed_reconfiguration(after, _reported_device(after, address, held))


def _reported_device(host: Host, address: str, functions: tuple[str, ...]) -> Device:
    devices = {device.address: device for device in host.devices if device.functions}
    if address not in devices:
        problem = f"host {host.name} has no such reconfigurable device"
        raise InvalidFleet(problem, key="address", value=address, hint=did_you_mean(address, devices))
    try:
        return check_device(attrs.evolve(devices[address], configured=functions))
    except InvalidInput as error:
        raise as_error(InvalidFleet, under("devices", at(address, error))) from None


def _needed_reconfiguration(host: Host, device: Device) -> Reconfiguration | None:
    """Return the functions that the device's guests still need, and the idle ones that they replace."""
    in_use = [
        function for allocation in host.allocations for function in shares_on(allocation, device.address)
    ]
    missing = tuple(dict.fromkeys(function for function in in_use if function not in device.configured))
    if not missing:
        return None
    # Programming that is under way will replace the functions that its claim named, so prefer those.
    being_replaced = {
        function
        for allocation in host.allocations
        for change in allocation.reconfigurations
        if change.address == device.address and not set(change.program).isdisjoint(missing)
        for function in change.replaces
    }
    idle = [function for function in device.configured if function not in in_use]
    idle.sort(key=lambda function: function not in being_replaced)
    surplus = len(device.configured) + len(missing) - device.regions
    replaced = idle[: max(surplus, len(being_replaced & {*idle}))]
    return Reconfiguration(address=device.address, program=missing, replaces=tuple(replaced))


def record_failure(backend: Backend, name: str, instance: str) -> tuple[str, ...]:
    def attempt(txn: Transaction) -> tuple[str, ...]:
        holdings = txn.holdings(instance)
        failed = next((held for host, held in reversed(holdings) if host == name), None)
        if failed is None:
            return ()
        if failed.role is Role.SOURCE or not failed.reconfigurations:
            warn(f"{instance} had nothing to program on {name}, so its claim stays")
            return ()
        host, reassigned = without_functions(txn.host(name), failed)
        txn.put(host)
        ends = txn.holdings(instance)
        keep_only(txn, ends, ends[0][1] if len(ends) > 1 and failed.role is Role.DESTINATION else None)
        for where, slot in txn.holdings(failed.slot) if failed.slot else ():
            if where == name:  # the guest's slot is held again, and its next guest must do the programming
                changes = [attrs.evolve(change, replaces=()) for change in failed.reconfigurations]
                txn.replace(name, slot, attrs.evolve(slot, reconfigurations=changes))
        txn.commit()
        return reassigned

    return transact(backend, attempt)


def without_functions(host: Host, failed: Allocation) -> tuple[Host, tuple[str, ...]]:
    """Remove the functions that failed to program. Return the host, and the guests that now need them.

    Those guests keep their claims: they may be half built on their pins, and their own attempt may succeed.
    """
    reassigned: dict[str, None] = {}
    # The source of a resize on this host was programmed long ago. If it went on listing that, a repeated
    # report would release a running guest.
    allocations = [
        attrs.evolve(allocation, reconfigurations=())
        if allocation.instance == failed.instance
        else allocation
        for allocation in host.allocations
    ]
    for change in failed.reconfigurations:
        left = [name for name in _functions_on(host, change.address) if name not in change.program]
        host = _with_configured(host, change.address, left)
        staying = [
            held for held in allocations if (held.instance, held.role) != (failed.instance, failed.role)
        ]
        needed = {*left, *(function for held in staying for function in shares_on(held, change.address))}
        for index, allocation in enumerate(allocations):
            if allocation in staying and (updated := inheriting(allocation, change, needed)):
                allocations[index] = updated
                reassigned[updated.instance] = None
    return with_allocations(host, tuple(allocations)), tuple(reassigned)


def _functions_on(host: Host, address: str) -> tuple[str, ...]:
    return next((device.configured for device in host.devices if device.address == address), ())


def _with_configured(host: Host, address: str, functions: Iterable[str]) -> Host:
    devices = [
        attrs.evolve(device, configured=tuple(functions)) if device.address == address else device
        for device in host.devices
    ]
    return attrs.evolve(host, devices=tuple(devices))
