"""Completing a move's request from the instance's allocation. Only a resize may change the guest."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.conf._internal import aliases_of
from numasched.errors import InvalidRequest
from numasched.filters._internal import MoveNeeds, PassedDevice, find_obstacle, move_needs
from numasched.fleet._internal import FleetView
from numasched.model import Allocation, Guest, Host, Operation, Reason, Request, Role, ThreadPolicy
from numasched.model._internal import (
    EMPTY,
    GUEST_FIELDS,
    DeviceSource,
    FrozenDict,
    as_stored,
    copy_allocation,
    copy_request,
    named_ports,
)
from numasched.scheduler._group_scopes import completed_group
from numasched.scheduler._lifecycle import checks
from numasched.scheduler._lifecycle.inferred import (
    Retained,
    grown_profiles,
    held_cells,
    held_ports,
    membership,
    retained_devices,
    unrequested_devices,
    without_profiles,
)
from numasched.scheduler._lifecycle.inferred_flavor import completed_flavor
from numasched.scheduler._lifecycle.inferred_groups import mdev_types, with_held_bandwidth
from numasched.scheduler._lifecycle.live_devices import (
    passed_devices,
    requests_for_like_devices,
    requests_for_like_slices,
)
from numasched.scheduler._lifecycle.merging import (
    EMPTY_REQUEST,
    completes_to,
    for_rebuild,
    merge_requests,
    names_its_devices,
    overlay,
    with_ports_restated,
    with_stored_needs,
)
from numasched.scheduler._lifecycle.waiting import refuse_unsettled, why_unsettled
from numasched.scheduler._reservations.boots import checked_move, keeps_slot
from numasched.specs import guest_of
from numasched.specs._internal import (
    check_image_minimums,
    check_new_flavor,
    same_image,
    with_pcpu_spec,
    without_minimums,
)
from numasched.stores._internal import key_of_allocation


class ResolvedMove(NamedTuple):
    #: The caller's request, completed from the stored one.
    request: Request
    #: The source host, and the allocation there.
    host: str
    held: Allocation
    #: What the new allocation stores. An inferred flavor is left out, to be inferred again.
    stored: Request
    retained: Retained
    needs: MoveNeeds
    source: Host
    #: Whether the destination is the same slot of a reservation as the source.
    keeps_slot: bool = False


def stored_request(held: Allocation) -> Request:
    """Return the stored request. A document may give a priority in the allocation alone, and that counts."""
    stored = held.request or EMPTY_REQUEST
    if (stored.priority, stored.preemptible) == (held.priority, held.preemptible):
        return stored
    return copy_request(stored, priority=held.priority, preemptible=held.preemptible)


def request_of(allocation: Allocation, host: Host) -> Request:
    """Return the allocation's stored request or, for an imported guest, infer one."""
    stored = stored_request(allocation)
    if stored.flavor is not None:
        return with_held_bandwidth(as_stored(stored), allocation, host)
    known = {*named_ports(stored), *stored.attached_devices}  # a VF that an alias attached is no port
    ports = [port for port in held_ports(allocation, host) if port.id not in known]
    flavor = completed_flavor(stored, allocation, host)
    inferred = copy_request(
        overlay(stored, membership(allocation)), flavor=flavor, ports=(*stored.ports, *ports)
    )
    return with_held_bandwidth(inferred, allocation, host)


def obstacle_to(operation: Operation, held: Allocation, host: Host, conf: Config) -> Reason | None:
    """Return why the rules for moves would refuse this move on every other host, or None."""
    if (unsettled := why_unsettled(held, host)) is not None:
        return unsettled
    return find_obstacle(operation, held, host, _passed_devices(operation, held, host), conf)


def needs_of_move(operation: Operation, held: Allocation, host: Host, conf: Config) -> MoveNeeds:
    """Return what `resolve_move` would find that the rules ask, at less cost."""
    image = (held.request or EMPTY_REQUEST).image
    return move_needs(operation, image, held, host, _passed_devices(operation, held, host), conf)


def _passed_devices(operation: Operation, held: Allocation, host: Host) -> list[PassedDevice]:
    if operation is not Operation.LIVE_MIGRATE or not held.devices:
        return []
    return passed_devices(held, host, request_of(held, host).ports)


def same_guest(first: Request, other: Request) -> bool:
    """Tell whether two requests describe the same guest. The pinning upgrade may have rewritten either."""
    first, other = (
        copy_request(as_stored(side), attached_devices=EMPTY, image=without_minimums(side.image))
        for side in (first, other)
    )
    return first == other or with_pcpu_spec(first) == with_pcpu_spec(other)


def may_be_for(destination: Allocation, resize: Request) -> bool:
    """Tell whether a destination that has no stored flavor can be the one that the resize asks for."""
    if (destination.request or EMPTY_REQUEST).operation is Operation.BOOT:
        return True  # an imported move does not say what it is for
    try:
        checks.check_size(resize, destination)  # the move named no flavor, so the guest kept its size
    except InvalidRequest:
        return False
    return True


def is_resized_to(held: Allocation, resize: Request) -> bool:
    """Tell whether the allocation already has the flavor, image and ports that the resize asks for."""
    stored = held.request or EMPTY_REQUEST
    if stored.flavor is None and held.role is Role.DESTINATION:
        return may_be_for(held, resize)
    attached = [port for port in stored.ports if port.id and port.id not in named_ports(resize)]
    wanted = attrs.evolve(
        overlay(resize, stored), ports=(*resize.ports, *attached) if resize.ports else stored.ports
    )
    group = wanted.server_group
    if group is not None and group.name == held.server_group:
        if stored.server_group is not None:
            wanted = attrs.evolve(wanted, server_group=completed_group(group, stored.server_group))
        elif not (group.policy or group.scopes):
            wanted = attrs.evolve(wanted, server_group=None)
    return same_guest(wanted, stored)


def holdings_of(view: FleetView, instance: str | None, action: str) -> list[tuple[str, Allocation]]:
    holdings = view.holdings(instance or "")
    if not holdings:
        problem = f"holds no allocation, so {action} is not possible"
        raise InvalidRequest(problem, key="instance", value=instance)
    if len({key_of_allocation(held) for _, held in holdings}) < len(holdings):
        hosts = " and on ".join(name for name, _ in holdings)
        problem = f"is on {hosts}, but not as the ends of a move, so {action} is not possible"
        raise InvalidRequest(problem, key="instance", value=instance, hint="release it, or fix the fleet")
    return holdings


def still_moving(instance: str | None, destination: str) -> InvalidRequest:
    problem = f"is being moved to {destination}"
    return InvalidRequest(problem, key="instance", value=instance, hint="confirm or revert that first")


def resolve_move(
    request: Request, view: FleetView, conf: Config, read: Callable[[Request], Guest]
) -> ResolvedMove:
    """Complete and check a move's request. ``read`` runs the pre-filters and parses a request's guest."""
    name, held = holdings_of(view, request.instance, f"the operation {request.operation}")[0]
    if held.slot is not None or request.reservation is not None:
        request = checked_move(request, held, view)
    operation = request.operation
    host, before = view.hosts[name], stored_request(held)
    if held.role is None:  # otherwise this may be a repeat of the move that is open
        refuse_unsettled(held, host, f"the operation {operation}")
    resizes = operation is Operation.RESIZE and request.flavor is not None
    if operation is Operation.REBUILD:
        request = for_rebuild(request, held, view.state(name), conf)
    if not resizes and completes_to(request, before, held, host):
        request = copy_request(request, flavor=None)
    if request.ports and request.ports != before.ports:
        request = with_stored_needs(request, before)
        before = with_ports_restated(before, request)
    completed = merged = merge_requests(request, before, held, view)
    if before.flavor is None and not resizes:
        checks.check_size(request, held)
        completed = copy_request(completed, flavor=completed_flavor(completed, held, host))
        checks.check_imported_guest(operation, guest_of(completed, conf, view.device_profiles), held, host)
    elif not resizes and any(getattr(merged, key) != getattr(before, key) for key in GUEST_FIELDS):
        checks.check_same_guest(operation, before, completed, read)
    if resizes and completed.flavor != before.flavor:
        check_new_flavor(completed)
    elif operation is Operation.REBUILD and not same_image(completed.image, before.image):
        check_image_minimums(completed)
    retained, passed = Retained(), _passed_devices(operation, held, host)
    # In a resize the new flavor decides the devices. An imported guest's ports must still be inferred.
    if held.devices and not (resizes and before.flavor):
        guest = read(completed)
        grown = frozenset() if resizes else grown_profiles(held, guest)
        spare = unrequested_devices(held, without_profiles(guest, grown), host)
        not_ports = (
            {*aliases_of(conf), *[profile.name for profile in view.device_profiles]} if resizes else ()
        )
        ports = [port for port in held_ports(spare, host) if port.id not in not_ports]
        completed = copy_request(completed, ports=(*completed.ports, *ports))
        retained = retained if resizes else retained_devices(spare, host)._replace(grown_profiles=grown)
        if passed:
            wanted = with_retained(guest, retained)
            retained = retained._replace(
                like_devices=requests_for_like_devices(wanted.devices, passed, conf),
                like_slices=requests_for_like_slices(wanted.slices, held, passed, conf),
            )
    completed = with_held_bandwidth(completed, held, host)
    if operation is Operation.LIVE_MIGRATE:
        retained = retained._replace(cells=held_cells(held), mdev_types=mdev_types(held, host))
    elif operation is Operation.REBUILD:
        retained = retained._replace(reserved_cpus=any(cell.reserved_cpus for cell in held.cells))
    stored = merged if merged.flavor is None else completed
    if operation is Operation.REBUILD and request.ports and not names_its_devices(request, held):
        # A rebuild keeps the allocation, and we cannot tell which of its devices belongs to which port.
        stored = resolve_move(copy_request(request, ports=()), view, conf, read).stored
    # Only the caller's flavor can tell that an imported guest has a vTPM, for example.
    described = held if before.flavor else copy_allocation(held, request=completed)
    needs = move_needs(operation, completed.image, described, host, passed, conf)
    in_slot = held.slot is not None and keeps_slot(held, completed, operation, read)
    return ResolvedMove(
        _for_this_call(completed, request, name, held, conf),
        name,
        held,
        stored,
        retained,
        needs,
        host,
        in_slot,
    )


def _for_this_call(
    completed: Request, given: Request, source: str, held: Allocation, conf: Config
) -> Request:
    """Add the call's own fields to the completed request, and limit it to the hosts that it may use."""
    operation, ignored, forced = given.operation, given.ignore_hosts, given.force_hosts
    if operation is Operation.REBUILD or given.in_place:
        if forced and source not in forced:
            kind, hint = ("resize in place", None) if given.in_place else ("rebuild", "use evacuate")
            raise InvalidRequest(
                f"a {kind} stays on {source}", key="force_hosts", value=list(forced), hint=hint
            )
        forced = (source,)
    elif operation is not Operation.RESIZE or not conf.DEFAULT.allow_resize_to_same_host:
        ignored = (*ignored, source)
    return copy_request(
        completed,
        ignore_hosts=ignored,
        force_hosts=forced,
        operation=operation,
        instance=given.instance,
        request_id=given.request_id,
        in_place=given.in_place,
        metadata=FrozenDict({**held.metadata, **given.metadata}) if given.metadata else held.metadata,
    )


def with_retained(guest: Guest, retained: Retained) -> Guest:
    """Return the guest with the cells and devices that it keeps from its allocation."""
    known = retained.cells and all(cell.vcpus and cell.memory_mb for cell in retained.cells)
    # After a reshape, a host with SMT refuses the isolate policy, although this guest runs there.
    isolated = retained.reserved_cpus and guest.thread_policy is ThreadPolicy.ISOLATE
    devices = without_profiles(guest, retained.grown_profiles).devices + retained.devices
    if retained.like_devices:
        ports = [wanted for wanted in devices if wanted.source is DeviceSource.PORT]
        places = {wanted.requester: place for place, wanted in enumerate(devices)}
        devices = tuple(
            sorted([*retained.like_devices, *ports], key=lambda wanted: places.get(wanted.requester, 0))
        )
    return attrs.evolve(
        guest,
        thread_policy=ThreadPolicy.PREFER if isolated else guest.thread_policy,
        cells=retained.cells if known else guest.cells,
        devices=devices,
        functions=guest.functions + retained.functions,
        slices=retained.like_slices or guest.slices + retained.slices,
        mdev_types=retained.mdev_types,
    )
