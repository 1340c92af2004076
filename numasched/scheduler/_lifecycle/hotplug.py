"""Attaching and detaching the ports of a running guest, which keeps everything else."""

from __future__ import annotations

from typing import Any

import attrs

from numasched.errors import InvalidRequest, NoValidHost, warn
from numasched.filters._internal import segment_refusal
from numasched.hardware._internal import (
    mark_broken_claims,
    one_more_port,
    usage_without,
    why_network_is_far,
    with_devices_changed,
    without_port,
)
from numasched.model import AllocatedDevice, Allocation, Host, Port, Reason, Request, Role
from numasched.model._internal import as_claimed, named_ports, port_resources
from numasched.scheduler._explain.diagnosis import diagnosis_of_host
from numasched.scheduler._explain.explanation import new_explanation
from numasched.scheduler._lifecycle.merging import EMPTY_REQUEST
from numasched.scheduler._lifecycle.moves import holdings_of, request_of, still_moving
from numasched.scheduler._prepare import Preparer
from numasched.scheduler._reservations.slots import check_detach, refuse_unused_slot
from numasched.scheduler._results import Selection
from numasched.specs._internal import device_of_port, parse_guest
from numasched.stores._internal import Transaction


def attach_port(txn: Transaction, instance: str, port: Port, preparer: Preparer) -> Selection:
    if port.id is None:
        raise InvalidRequest("is required, to detach the port by", key="port.id")
    host, held = at_rest_on(txn, instance, "attaching a port")
    before = request_of(held, host)
    ports = named_ports(before)
    if port.id in ports:
        # An inferred port has only a guess at its policy.
        if _essentials(ports[port.id]) != _essentials(port):
            raise InvalidRequest(
                f"instance {instance} has another port with this id", key="port.id", value=port.id
            )
        return Selection(instance, host.name, 0.0, held)
    after = attrs.evolve(before, ports=(*before.ports, port))
    added = _with_last_port(txn, preparer, host, held, after)
    if isinstance(added, Reason):
        raise refusal_on_host(txn, host, "AttachPort", added, instance, f"port {port.id}")
    return update_guest(txn, host, held, added, ports=(*(held.request or EMPTY_REQUEST).ports, port))


def refusal_on_host(
    txn: Transaction, host: Host, stage: str, reason: Reason, instance: str, what: str
) -> NoValidHost:
    diagnosis = diagnosis_of_host(txn.view.state(host.name), stage, reason)
    return NoValidHost(new_explanation(diagnosis, None, instance, f"{what} of {instance}"))


def _essentials(port: Port) -> tuple[object, ...]:
    return port.vnic_type, port.physnet, port_resources(port)


def detach_port(txn: Transaction, instance: str, port_id: str) -> Selection:
    host, held = at_rest_on(txn, instance, "detaching a port")
    ports = named_ports(request_of(held, host))
    if port_id not in ports:
        warn(f"{instance} has no port {port_id}; its ports are: {', '.join(ports) or 'none'}")
        return Selection(instance, host.name, 0.0, held)
    own = _device_of(ports[port_id], held, host)
    check_detach(held, ports[port_id], own is not None)
    others = [port for port in named_ports(held.request or EMPTY_REQUEST).values() if port.id != port_id]
    asked = port_resources(ports[port_id])
    devices = tuple([entry for entry in held.devices if entry is not own])
    after = without_port(held, port_id, asked, _providers_of(port_id, own, host))
    return update_guest(txn, host, held, attrs.evolve(after, devices=devices), ports=tuple(others))


def _device_of(port: Port, held: Allocation, host: Host) -> AllocatedDevice | None:
    by_address = {device.address: device for device in as_claimed(host, held).devices}
    named = [entry for entry in held.devices if port.id in (entry.requester, entry.address)]
    own = device_of_port(port, [by_address[entry.address] for entry in named])
    return next((entry for entry in named if own and entry.address == own.address), None)


def _providers_of(port_id: str, own: AllocatedDevice | None, host: Host) -> set[str]:
    """Name the providers that the port's bandwidth may be on, if its claim has no requester."""
    addresses = {d.parent or d.address for d in host.devices if own and d.address == own.address}
    return {port_id, *[provider.name for provider in host.providers if provider.device in addresses]}


def at_rest_on(txn: Transaction, instance: str, action: str) -> tuple[Host, Allocation]:
    """Return a guest's host and allocation. Raises `InvalidRequest` during a move."""
    name, held = holdings_of(txn.view, instance, action)[-1]
    refuse_unused_slot(held, action)
    if held.role is Role.DESTINATION:
        raise still_moving(instance, name)
    return txn.view.hosts[name], held


def _with_last_port(
    txn: Transaction, preparer: Preparer, host: Host, held: Allocation, request: Request
) -> Allocation | Reason:
    """Return the allocation with the device and the providers that the request's last port needs."""
    port, policy = request.ports[-1], preparer.plugins.policy
    if (reason := segment_refusal(txn.view.state(host.name), [port])) is not None:
        return reason
    rewritten = preparer.rewritten(request, request.operation, held.instance, txn.view)
    guest = parse_guest(rewritten, conf=None, profiles=None)
    usage = usage_without(txn.view.usage(host), host, held)
    for network in [*filter(None, [port.physnet]), *[None] * port.tunneled]:
        if (reason := why_network_is_far(usage, held, network)) is not None:
            return reason
    return one_more_port(usage, held, guest, port.id or "", policy.search_limit)


def update_guest(
    txn: Transaction, host: Host, held: Allocation, changed: Allocation, **request_fields: Any
) -> Selection:
    """Replace a running guest's allocation by one with other devices, and update its stored request.

    An imported guest's request may stay empty, since inferred ports are not stored.
    """
    request = attrs.evolve(held.request or EMPTY_REQUEST, **request_fields)
    allocation = attrs.evolve(changed, request=None if request == EMPTY_REQUEST else request)
    allocation = with_devices_changed(held, allocation, host)
    txn.replace(host.name, held, allocation)
    if held.former_hardware:  # the port may have been what broke its claim
        position = host.allocations.index(held)
        txn.put(mark_broken_claims(txn.host(host.name), txn.host(host.name)))
        allocation = txn.host(host.name).allocations[position]
    return Selection(held.instance, host.name, 0.0, allocation)
