"""Completing the request for a move from what its instance holds. Only a resize may change that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.conf._internal import aliases_of
from numasched.errors import InvalidRequest
from numasched.fleet._internal import FleetView
from numasched.model import Allocation, Guest, Host, Operation, Request, Role, ThreadPolicy
from numasched.model._internal import as_stored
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
from numasched.scheduler._lifecycle.merging import (
    EMPTY_REQUEST,
    completes_to,
    for_rebuild,
    merge_requests,
    named_ports,
    names_its_devices,
    overlay,
    with_ports_restated,
)
from numasched.specs import guest_of
from numasched.specs._internal import with_pcpu_spec
from numasched.stores._internal import slot_of


class Move(NamedTuple):
    #: The caller's request, completed from the stored one.
    request: Request
    #: The source, and what the instance holds there.
    host: str
    held: Allocation
    #: What the new allocation stores. An inferred flavor is left out, to be inferred again.
    stored: Request
    retained: Retained


def request_of(allocation: Allocation, host: Host) -> Request:
    """The request that made the allocation: the stored one, or else one that would make its like."""
    stored = allocation.request or EMPTY_REQUEST
    if stored.flavor is not None:
        return as_stored(stored)
    known = named_ports(stored)
    ports = [port for port in held_ports(allocation, host) if port.id not in known]
    flavor = completed_flavor(stored, allocation, host)
    return attrs.evolve(overlay(stored, membership(allocation)), flavor=flavor, ports=(*stored.ports, *ports))


def same_guest(first: Request, other: Request) -> bool:
    """Whether two requests describe one guest, though a data migration may have rewritten either."""
    first, other = as_stored(first), as_stored(other)
    return first == other or with_pcpu_spec(first) == with_pcpu_spec(other)


def is_resized_to(held: Allocation, resize: Request) -> bool:
    """Whether the allocation is already what the resize asks for: its flavor, image, ports and all."""
    stored = held.request or EMPTY_REQUEST
    if (
        stored.flavor is None and held.role is Role.DESTINATION
    ):  # an imported move does not say what it is for
        return True
    attached = [port for port in stored.ports if port.id and port.id not in named_ports(resize)]
    wanted = attrs.evolve(
        overlay(resize, stored), ports=(*resize.ports, *attached) if resize.ports else stored.ports
    )
    if wanted.server_group is not None and wanted.server_group.policy is None:
        wanted = (
            attrs.evolve(wanted, server_group=stored.server_group)
            if held.server_group == wanted.server_group.name
            else wanted
        )
    return same_guest(wanted, stored)


def holdings_of(view: FleetView, instance: str | None, action: str) -> list[tuple[str, Allocation]]:
    holdings = view.holdings(instance or "")
    if not holdings:
        problem = f"holds no allocation, so {action} is not possible"
        raise InvalidRequest(problem, key="instance", value=instance)
    if len({slot_of(held) for _, held in holdings}) < len(holdings):
        hosts = " and on ".join(name for name, _ in holdings)
        problem = f"is on {hosts}, but not as the ends of a move, so {action} is not possible"
        raise InvalidRequest(problem, key="instance", value=instance, hint="release it, or mend the fleet")
    return holdings


def still_moving(instance: str | None, destination: str) -> InvalidRequest:
    problem = f"is being moved to {destination}"
    return InvalidRequest(problem, key="instance", value=instance, hint="confirm or revert that first")


def resolve_move(request: Request, view: FleetView, conf: Config, read: Callable[[Request], Guest]) -> Move:
    """``read`` gives the guest that a request describes, after the pre-filters."""
    operation = request.operation
    name, held = holdings_of(view, request.instance, f"the operation {operation}")[0]
    host, before = view.hosts[name], held.request or EMPTY_REQUEST
    resizes = operation is Operation.RESIZE and request.flavor is not None
    if operation is Operation.REBUILD:
        request = for_rebuild(request, held, view.state(name), conf)
    if not resizes and completes_to(request, before, held, host):
        request = attrs.evolve(request, flavor=None)
    if request.ports and request.ports != before.ports:
        before = with_ports_restated(before, request)
    whole = merged = merge_requests(request, before, held, view)
    if before.flavor is None and not resizes:
        checks.check_size(request, held)
        whole = attrs.evolve(whole, flavor=completed_flavor(whole, held, host))
        checks.check_imported_guest(operation, guest_of(whole, conf, view.device_profiles), held, host)
    elif not resizes and (merged.flavor, merged.image, merged.ports) != (
        before.flavor,
        before.image,
        before.ports,
    ):
        checks.check_same_guest(operation, before, whole, read)
    retained = Retained()
    # A new flavor decides on the devices. Only an imported guest's ports are not known without them.
    if held.devices and not (resizes and before.flavor):
        guest = read(whole)
        grown = frozenset() if resizes else grown_profiles(held, guest)
        spare = unrequested_devices(held, without_profiles(guest, grown), host)
        of_flavors = (
            {*aliases_of(conf), *[profile.name for profile in view.device_profiles]} if resizes else ()
        )
        ports = [port for port in held_ports(spare, host) if port.id not in of_flavors]
        whole = attrs.evolve(whole, ports=(*whole.ports, *ports))
        retained = retained if resizes else retained_devices(spare, host)._replace(grown_profiles=grown)
    if operation is Operation.LIVE_MIGRATE:
        retained = retained._replace(cells=held_cells(held))
    elif operation is Operation.REBUILD:
        retained = retained._replace(reserved_cpus=any(cell.reserved_cpus for cell in held.cells))
    stored = merged if merged.flavor is None else whole
    if operation is Operation.REBUILD and request.ports and not names_its_devices(request, held):
        # The allocation stays, and nothing tells which of its devices each of these ports has.
        stored = resolve_move(attrs.evolve(request, ports=()), view, conf, read).stored
    return Move(_for_this_call(whole, request, name, conf), name, held, stored, retained)


def _for_this_call(whole: Request, given: Request, source: str, conf: Config) -> Request:
    """The whole request for this call, kept to the hosts that its operation allows."""
    operation, ignored, forced = given.operation, given.ignore_hosts, given.force_hosts
    if operation is Operation.REBUILD:
        if forced and source not in forced:
            problem = f"a rebuild stays on {source}"
            raise InvalidRequest(problem, key="force_hosts", value=list(forced), hint="use evacuate")
        forced = (source,)
    elif operation is not Operation.RESIZE or not conf.DEFAULT.allow_resize_to_same_host:
        ignored = (*ignored, source)
    return attrs.evolve(
        whole,
        ignore_hosts=ignored,
        force_hosts=forced,
        operation=operation,
        instance=given.instance,
        request_id=given.request_id,
    )


def with_retained(guest: Guest, retained: Retained) -> Guest:
    """The guest with what it keeps from its allocation."""
    known = retained.cells and all(cell.vcpus and cell.memory_mb for cell in retained.cells)
    # After a reshape, a host with SMT gives whole cores to no new guest.
    isolated = retained.reserved_cpus and guest.thread_policy is ThreadPolicy.ISOLATE
    return attrs.evolve(
        guest,
        thread_policy=ThreadPolicy.PREFER if isolated else guest.thread_policy,
        cells=retained.cells if known else guest.cells,
        devices=without_profiles(guest, retained.grown_profiles).devices + retained.devices,
        functions=guest.functions + retained.functions,
    )
