"""The checks and the filters for a request that names a reservation, or moves one of its slots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable

from numasched.errors import InvalidRequest, did_you_mean
from numasched.filters import Filter
from numasched.filters._internal import CeilingFilter, ReservationSlots
from numasched.fleet._internal import FleetView
from numasched.model import Allocation, Guest, Operation, Request, ServerGroup
from numasched.model._internal import (
    DeviceSource,
    copy_request,
    field_names,
    guest_key,
    named_ports,
    port_without_ids,
)
from numasched.scheduler._group_scopes import completed_group
from numasched.scheduler._plugins import FilterChain
from numasched.scheduler._reservations.slots import refuse_in_slot

#: Runs the pre-filters on a request, and parses its guest.
ReadGuest = Callable[[Request], Guest]

# The filters check a slot's host for the traits. The other two only say how the request was spelled.
_NOT_HARDWARE = ("required_traits", "forbidden_traits", "cpu_policy_named", "legacy_resources")


def unknown_reservation(name: str, view: FleetView) -> InvalidRequest:
    hint = did_you_mean(name, view.slots.hosts) or "it may have expired or been ended"
    return InvalidRequest("no reservation has this name", key="reservation", value=name, hint=hint)


def complete_boot(request: Request, instance: str | None, view: FleetView, read: ReadGuest) -> Request:
    """Check a boot against the reservation that it names, and give it that one's zone and group."""
    name = request.reservation or ""
    reservation = view.slots.reservation(name)
    if holdings := view.holdings(instance or ""):  # a repeat, which may come after the reservation's end
        held = holdings[0][1]
        _check_is_in(request, held, view)
        if reservation is None:
            return _inheriting(request, held.request or request)
    if reservation is None:
        raise unknown_reservation(name, view)
    reserved = reservation.request
    if request.project_id != reserved.project_id:
        raise InvalidRequest("belongs to another project", key="reservation", value=name)
    if differences := hardware_differences(request, reserved, read):
        problem = f"holds other hardware than the request asks for; they differ in {', '.join(differences)}"
        raise InvalidRequest(problem, key="reservation", value=name)
    group, given = reserved.server_group, request.server_group
    if group is not None and given is not None and not _is_part_of(given, group):
        problem = f"is not the group {group.name} with the rules that the reservation {name} was made for"
        raise InvalidRequest(problem, key="server_group", value=given.name, hint="leave it out")
    return _inheriting(request, reserved)


def _inheriting(request: Request, reserved: Request) -> Request:
    group = reserved.server_group
    return copy_request(
        request,
        server_group=group if group and _is_part_of(request.server_group, group) else request.server_group,
        availability_zone=request.availability_zone or reserved.availability_zone,
    )


def _is_part_of(given: ServerGroup | None, group: ServerGroup) -> bool:
    """Tell whether a group is the other, perhaps with its policy or its scopes left out."""
    return given is None or completed_group(given, group) == group


def _check_is_in(request: Request, held: Allocation, view: FleetView) -> None:
    """Refuse a request that names a reservation for an instance which was placed outside it."""
    name = request.reservation
    if name in view.slots.hosts and (held.reservation is None or held.reservation.name != name):
        problem = f"has no slot that {held.instance} is in, and only a boot can take one"
        raise InvalidRequest(problem, key="reservation", value=name)


def hardware_differences(request: Request, reserved: Request, read: ReadGuest) -> list[str]:
    """Name the parts of the hardware in which two requests differ. Names and ids make no difference."""
    if guest_key(request) == guest_key(reserved):
        return []
    ours, theirs = _hardware(request, read(request)), _hardware(reserved, read(reserved))
    return [part for part in ours if ours[part] != theirs[part]]


def _hardware(request: Request, guest: Guest) -> dict[str, object]:
    of_ports = {wanted.requester for wanted in guest.devices if wanted.source is DeviceSource.PORT}
    of_ports.update([group.requester or "" for group in guest.groups if group.of_port])
    ports: Counter[Hashable] = Counter(
        [port_without_ids(port) for name, port in named_ports(request).items() if name in of_ports]
    )
    parts = {name: getattr(guest, name) for name in field_names(Guest) if name not in _NOT_HARDWARE}
    return parts | {
        "devices": [wanted for wanted in guest.devices if wanted.source is not DeviceSource.PORT],
        "groups": [group for group in guest.groups if group.requester and not group.of_port],
        "ports": ports,
    }


def checked_move(request: Request, held: Allocation, view: FleetView) -> Request:
    """Check a move that involves a reservation. That of an unused slot is cold, since nothing runs in it."""
    _check_is_in(request, held, view)
    if request.in_place:
        refuse_in_slot(held, "a resize in place")
    if not held.is_unused_slot:
        return request
    if request.operation in (Operation.RESIZE, Operation.REBUILD):
        refuse_in_slot(held, f"the operation {request.operation}")
    if request.preempt:
        refuse_in_slot(held, "preempting for it")
    return Request(
        operation=Operation.MIGRATE,
        instance=request.instance,
        request_id=request.request_id,
        ignore_hosts=request.ignore_hosts,
        force_hosts=request.force_hosts,
    )


def keeps_slot(held: Allocation, after: Request, operation: Operation, read: ReadGuest) -> bool:
    """Tell whether a guest's slot goes with it. After a resize to other hardware it stays behind, unused."""
    reservation = held.reservation
    if reservation is None:
        return False
    if operation is not Operation.RESIZE:
        return True
    before = held.request or reservation.request
    if not hardware_differences(after, before, read):
        return True
    if reservation.request.server_group is not None:  # the group would gain a member, unchecked
        refuse_in_slot(held, "a resize to other hardware, as a member of its server group,")
    return False


def for_filters(request: Request, view: FleetView) -> Request:
    """Hide the slots' group from the filters. A slot is a member already, so its guest changes no count."""
    reservation = view.slots.reservation(request.reservation or "")
    return (
        copy_request(request, server_group=None)
        if reservation and reservation.request.server_group
        else request
    )


def with_slot_filter(chain: FilterChain, reservation: str, view: FleetView) -> FilterChain:
    slots, (requested_hosts, *others) = ReservationSlots(reservation, view.slots), chain.filters
    return chain._replace(filters=(requested_hosts, slots, *others), uncached=(slots, *chain.uncached))


def ignores_room(plugin: Filter) -> bool:
    """Tell whether a filter never refuses a host for lack of room, and so may judge a slot's host."""
    if getattr(plugin, "cacheable", False):
        return True
    declared = vars(type(plugin)).get("reads_usage")
    return declared in ("none", "group") and not isinstance(plugin, CeilingFilter)
