"""Attaching and detaching the passthrough devices of a running guest, which keeps everything else."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.errors import InvalidRequest, warn
from numasched.hardware._internal import more_devices, usage_without
from numasched.model import Allocation, Guest, Reason, Request
from numasched.model._internal import DeviceSource, is_whole, named_ports
from numasched.scheduler._lifecycle.hotplug import at_rest_on, refusal_on_host, update_guest
from numasched.scheduler._lifecycle.inferred import unserved_devices
from numasched.scheduler._lifecycle.moves import holdings_of, request_of
from numasched.scheduler._lifecycle.repeats import used_id
from numasched.scheduler._prepare import Preparer
from numasched.scheduler._reservations.slots import refuse_in_slot
from numasched.scheduler._results import Selection
from numasched.specs._internal import ALIAS, parse_guest, requested_aliases
from numasched.stores._internal import Transaction, request_ids


def attach_device(
    txn: Transaction, instance: str, alias: str, request_id: str | None, preparer: Preparer
) -> Selection:
    name, held = holdings_of(txn.view, instance, "attaching a device")[0]
    if request_id is not None and _is_repeat(txn, held, alias, request_id):  # a move may have begun since
        return Selection(instance, name, 0.0, held)
    host, held = at_rest_on(txn, instance, "attaching a device")
    refuse_in_slot(held, "attaching a device")
    before = request_of(held, host)
    attached = _attached_after(before, alias, 1)
    try:
        guest = _guest(txn, attrs.evolve(before, attached_devices=attached), held, preparer)
    except InvalidRequest as error:
        raise _as_argument(error, alias) from None
    wanted = next(
        request
        for request in guest.devices
        if request.source is DeviceSource.ALIAS and request.requester == alias
    )
    usage, limit = usage_without(txn.view.usage(host), host, held), preparer.plugins.policy.search_limit
    added = more_devices(usage, held, guest, [attrs.evolve(wanted, count=1)], limit)
    if isinstance(added, Reason):
        raise refusal_on_host(txn, host, "AttachDevice", added, instance, f"a device {alias}")
    after = attrs.evolve(
        held,
        devices=(*held.devices, attrs.evolve(added[0], request_id=request_id)),
        attach_request_ids=(*held.attach_request_ids, *filter(None, [request_id])),
    )
    return update_guest(txn, host, held, after, attached_devices=attached)


def detach_device(txn: Transaction, instance: str, address: str, preparer: Preparer) -> Selection:
    host, held = at_rest_on(txn, instance, "detaching a device")
    refuse_in_slot(held, "detaching a device")
    entry = next((entry for entry in held.devices if entry.address == address), None)
    if entry is None:
        addresses = ", ".join(dict.fromkeys(entry.address for entry in held.devices)) or "none"
        warn(f"{instance} has no device {address}; its devices are: {addresses}")
        return Selection(instance, host.name, 0.0, held)
    before = request_of(held, host)
    after = attrs.evolve(held, devices=tuple([other for other in held.devices if other is not entry]))
    guest = _guest(txn, before, held, preparer)
    # Once the device is gone, the request that it served is one device short.
    short = unserved_devices(after, guest, host) - unserved_devices(held, guest, host)
    source, name = next(((wanted.source, wanted.requester) for wanted in short), (None, ""))
    if source is DeviceSource.PORT or entry.requester in named_ports(before):
        problem = f"is the device of port {name or entry.requester}"
        raise InvalidRequest(problem, key="address", value=address, hint="detach the port")
    if source is DeviceSource.PROFILE or not is_whole(entry):
        problem = "was not asked for by a PCI alias"
        raise InvalidRequest(problem, key="address", value=address, hint="resize to a flavor without it")
    attached = before.attached_devices if source is None else _attached_after(before, name, -1)
    return update_guest(txn, host, held, after, attached_devices=attached)


def _attached_after(request: Request, alias: str, change: int) -> Mapping[str, int]:
    """Return the request's ``attached_devices`` for one more or one fewer device of the alias."""
    of_flavor = requested_aliases(attrs.evolve(request, attached_devices={})).get(alias, 0)
    count = requested_aliases(request).get(alias, 0) + change
    attached = {**request.attached_devices, alias: count - of_flavor}
    return {name: difference for name, difference in attached.items() if difference}


def _guest(txn: Transaction, request: Request, held: Allocation, preparer: Preparer) -> Guest:
    rewritten = preparer.rewritten(request, request.operation, held.instance, txn.view)
    return parse_guest(rewritten, preparer.plugins.conf, txn.view.device_profiles)


def _as_argument(error: InvalidRequest, alias: str) -> InvalidRequest:
    """Name the caller's argument in an error about it, and not the flavor's key."""
    if (error.key, error.value) != (ALIAS, alias):
        return error
    return type(error)(error.problem, key="alias", value=alias, hint=error.hint)


def _is_repeat(txn: Transaction, held: Allocation, alias: str, request_id: str) -> bool:
    """Tell whether the id's device is attached. Raises `InvalidRequest` if the id has had any other use."""
    txn.snapshot.check_claims(held.instance)
    entry = next((entry for entry in held.devices if entry.request_id == request_id), None)
    if entry is not None and entry.requester == alias:
        return True
    if entry is not None or request_id in request_ids(held):
        problem = f"is the id of another request for {held.instance}"
    elif request_id in held.attach_request_ids or txn.snapshot.spent_among([held.instance], request_id):
        problem = f"was carried out for {held.instance}, and has since been detached, released or moved"
    else:
        return False
    raise used_id(request_id, problem)
