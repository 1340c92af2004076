"""Completing the request for a move from what its instance holds. Only a resize may change that."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.conf._config import aliases_of
from numasched.errors import InvalidRequest
from numasched.fleet._live import LiveFleet
from numasched.model import Allocation, Guest, Host, Operation, Request, ThreadPolicy
from numasched.model._request import as_stored
from numasched.scheduler import _unchanged
from numasched.scheduler._inference import (
    Carried,
    grown_profiles,
    held_cells,
    held_devices,
    held_ports,
    membership,
    unasked,
    without_profiles,
)
from numasched.scheduler._inferred_flavor import completed_flavor
from numasched.scheduler._said import (
    NOTHING_SAID,
    as_said,
    completes_to,
    for_rebuild,
    named_ports,
    names_its_devices,
    overlay,
    with_ports_restated,
)
from numasched.specs import guest_of
from numasched.specs._pinning import name_pcpu
from numasched.stores._contract import slot_of


class Move(NamedTuple):
    request: Request  # whole
    host: str
    held: Allocation
    stored: Request  # for the new allocation; an inferred flavor is left out, to be inferred again
    carried: Carried


def request_of(allocation: Allocation, host: Host) -> Request:
    """The request that made the allocation: the stored one, or else one that would make its like."""
    stored = allocation.request or NOTHING_SAID
    if stored.flavor is not None:
        return as_stored(stored)
    known = named_ports(stored)
    ports = [port for port in held_ports(allocation, host) if port.id not in known]
    flavor = completed_flavor(stored, allocation, host)
    return attrs.evolve(overlay(stored, membership(allocation)), flavor=flavor, ports=(*stored.ports, *ports))


def same_guest(one: Request, other: Request) -> bool:
    """Whether two requests describe one guest, though a data migration may have rewritten either."""
    one, other = as_stored(one), as_stored(other)
    return one == other or name_pcpu(one) == name_pcpu(other)


def holdings_of(live: LiveFleet, instance: str | None, action: str) -> list[tuple[str, Allocation]]:
    holdings = live.holdings(instance or "")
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


def repeats(move: Move, host: str, destination: Allocation) -> bool:
    """Whether this is the move that made the destination. Imported data does not say which operation did."""
    request, made_by = move.request, destination.request or NOTHING_SAID
    if request.operation is Operation.REBUILD or made_by.operation not in (request.operation, Operation.BOOT):
        return False
    if host in request.ignore_hosts or host not in (request.force_hosts or [host]):
        return False
    return (
        request.operation is not Operation.RESIZE
        or made_by.flavor is None
        or same_guest(made_by, move.stored)
    )


def resolve(request: Request, live: LiveFleet, conf: Config, read: Callable[[Request], Guest]) -> Move:
    """``read`` gives the guest that a description would be placed as, pre-filters and all."""
    operation = request.operation
    name, held = holdings_of(live, request.instance, f"the operation {operation}")[0]
    host, before = live.hosts[name], held.request or NOTHING_SAID
    resizes = operation is Operation.RESIZE and request.flavor is not None
    if operation is Operation.REBUILD:
        request = for_rebuild(request, held, live.state(name), conf)
    if not resizes and completes_to(request, before, held, host):
        request = attrs.evolve(request, flavor=None)
    if request.ports and request.ports != before.ports:
        before = with_ports_restated(before, request)
    whole = said = as_said(request, before, held, live)
    if before.flavor is None and not resizes:
        _unchanged.check_size(request, held)
        whole = attrs.evolve(whole, flavor=completed_flavor(whole, held, host))
        _unchanged.check_running_guest(operation, guest_of(whole, conf, live.device_profiles), held, host)
    elif not resizes and (said.flavor, said.image, said.ports) != (before.flavor, before.image, before.ports):
        _unchanged.check_same_guest(operation, before, whole, read)
    carried = Carried()
    # A new flavor decides on the devices. Only an imported guest's ports are not known without them.
    if held.devices and not (resizes and before.flavor):
        guest = read(whole)
        grown = frozenset() if resizes else grown_profiles(held, guest)
        spare = unasked(held, without_profiles(guest, grown), host)
        of_flavors = {*aliases_of(conf), *[one.name for one in live.device_profiles]} if resizes else ()
        ports = [port for port in held_ports(spare, host) if port.id not in of_flavors]
        whole = attrs.evolve(whole, ports=(*whole.ports, *ports))
        carried = carried if resizes else held_devices(spare, host)._replace(grown_profiles=grown)
    if operation is Operation.LIVE_MIGRATE:
        carried = carried._replace(cells=held_cells(held))
    elif operation is Operation.REBUILD:
        carried = carried._replace(reserved_cpus=any(cell.reserved_cpus for cell in held.cells))
    stored = said if said.flavor is None else whole
    if operation is Operation.REBUILD and request.ports and not names_its_devices(request, held):
        # The allocation stays, and nothing tells which of its devices each of these ports has.
        stored = resolve(attrs.evolve(request, ports=()), live, conf, read).stored
    return Move(_addressed(whole, request, name, conf), name, held, stored, carried)


def _addressed(whole: Request, given: Request, source: str, conf: Config) -> Request:
    """With the hosts that the operation allows."""
    operation, ignored, forced = given.operation, given.ignore_hosts, given.force_hosts
    if operation is Operation.REBUILD:
        if forced and source not in forced:
            problem = f"a rebuild stays on {source}"
            raise InvalidRequest(problem, key="force_hosts", value=list(forced), hint="use evacuate")
        forced = (source,)
    elif operation is not Operation.RESIZE or not conf.DEFAULT.allow_resize_to_same_host:
        ignored = (*ignored, source)
    return attrs.evolve(
        whole, ignore_hosts=ignored, force_hosts=forced, operation=operation, instance=given.instance
    )


def carry(guest: Guest, carried: Carried) -> Guest:
    """The guest with what it keeps from its allocation."""
    known = carried.cells and all(cell.vcpus and cell.memory_mb for cell in carried.cells)
    # After a reshape, a host with SMT gives whole cores to no new guest.
    isolated = carried.reserved_cpus and guest.thread_policy is ThreadPolicy.ISOLATE
    return attrs.evolve(
        guest,
        thread_policy=ThreadPolicy.PREFER if isolated else guest.thread_policy,
        cells=carried.cells if known else guest.cells,
        devices=without_profiles(guest, carried.grown_profiles).devices + carried.devices,
        functions=guest.functions + carried.functions,
    )
