"""Completing the request for a move from what its instance holds. Only a resize may change that."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import attrs

from numasched.conf import Config
from numasched.conf._config import aliases_of
from numasched.errors import InvalidRequest, warn
from numasched.fleet._live import LiveFleet
from numasched.model import Allocation, Guest, Host, Operation, Port, Request, ThreadPolicy
from numasched.model._guest import DeviceSelector
from numasched.model._request import NO_IMAGE, as_stored, description_of, port_name
from numasched.scheduler import _unchanged
from numasched.scheduler._inference import (
    Carried,
    grown_profiles,
    held_cells,
    held_devices,
    held_ports,
    is_nameless,
    membership,
    unasked,
    without_profiles,
)
from numasched.scheduler._inferred_flavor import completed_flavor
from numasched.specs import guest_of
from numasched.specs._pci import port_requests
from numasched.specs._pinning import name_pcpu
from numasched.stores._contract import slot_of

_NOTHING = Request()
_UNSAID = description_of(_NOTHING)


class Move(NamedTuple):
    request: Request  # whole
    host: str
    held: Allocation
    stored: Request  # for the new allocation; an inferred flavor is left out, to be inferred again
    carried: Carried


def request_of(allocation: Allocation, host: Host) -> Request:
    """The request that made the allocation: the stored one, or else one that would make its like."""
    stored = allocation.request or _NOTHING
    if stored.flavor is not None:
        return as_stored(stored)
    known = named_ports(stored)
    ports = [port for port in held_ports(allocation, host) if port.id not in known]
    flavor = completed_flavor(stored, allocation, host)
    return attrs.evolve(
        _overlay(stored, membership(allocation)), flavor=flavor, ports=(*stored.ports, *ports)
    )


def named_ports(request: Request) -> dict[str, Port]:
    """A port without an id is known by its place, which would shift when another goes."""
    named = [attrs.evolve(port, id=port_name(port, number)) for number, port in enumerate(request.ports)]
    return {port.id or "": port for port in named}


def _overlay(upper: Request, lower: Request) -> Request:
    layers = zip(description_of(upper), description_of(lower), _UNSAID, strict=True)
    return Request(*[below if above == unsaid else above for above, below, unsaid in layers])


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
    request, made_by = move.request, destination.request or _NOTHING
    if request.operation is Operation.REBUILD or made_by.operation not in (request.operation, Operation.BOOT):
        return False
    if host in request.ignore_hosts or host not in (request.force_hosts or [host]):
        return False
    return (
        request.operation is not Operation.RESIZE
        or made_by.flavor is None
        or same_guest(made_by, move.stored)
    )


def resolve(request: Request, live: LiveFleet, conf: Config) -> Move:
    operation = request.operation
    name, held = holdings_of(live, request.instance, f"the operation {operation}")[0]
    host, before = live.hosts[name], held.request or _NOTHING
    read = partial(guest_of, conf=conf, device_profiles=live.device_profiles)
    resizes = operation is Operation.RESIZE and request.flavor is not None
    if not resizes and _completes_to(request, before, held, host):
        request = attrs.evolve(request, flavor=None)
    if request.ports and request.ports != before.ports:
        before = _with_ports_restated(before, request)
    whole = said = _as_said(request, before, held, live)
    if before.flavor is None and not resizes:
        _unchanged.check_size(request, held)
        whole = attrs.evolve(whole, flavor=completed_flavor(whole, held, host))
        _unchanged.check_running_guest(operation, read(whole), held, host)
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
    if operation is Operation.REBUILD and request.ports and not _names_its_devices(request, held):
        # The allocation stays, and nothing tells which of its devices each of these ports has.
        stored = resolve(attrs.evolve(request, ports=()), live, conf).stored
    return Move(_addressed(whole, request, name, conf), name, held, stored, carried)


def _completes_to(given: Request, before: Request, held: Allocation, host: Host) -> bool:
    """Whether the stored flavor is the given one, as an earlier move of an imported guest completed it."""
    if given.flavor is None or before.flavor is None or given.flavor == before.flavor:
        return False
    said = _overlay(given, before)
    completed = attrs.evolve(said, flavor=completed_flavor(said, held, host))
    try:
        return before.flavor in (completed.flavor, name_pcpu(completed).flavor)
    except InvalidRequest:  # it may blame an inferred key, which the caller never gave
        return False


def _with_ports_restated(before: Request, given: Request) -> Request:
    """A stored port may have been inferred, and then its id, type and policy are only guesses."""
    stored, told = named_ports(before), named_ports(given)
    new = [port for name, port in told.items() if name not in stored]
    ports = []
    for port in before.ports:
        rivals = [told[port.id]] if port.id in told else new if port.id and is_nameless(port.id) else []
        better = next((one for one in rivals if _selectors(one) == _selectors(port) != []), port)
        if better in new:
            new.remove(better)
        ports.append(better)
    return attrs.evolve(before, ports=tuple(ports))


def _selectors(port: Port) -> list[tuple[DeviceSelector, ...]]:
    return [wanted.selectors for wanted in port_requests([port], None)]


def _names_its_devices(request: Request, held: Allocation) -> bool:
    names = {entry.requester or entry.address for entry in held.devices}
    return all(wanted.requester in names for wanted in port_requests(request.ports, None))


def _as_said(request: Request, before: Request, held: Allocation, live: LiveFleet) -> Request:
    """What callers have said of the guest, the latest word winning."""
    said = _after_upgrade(_overlay(request, _overlay(before, membership(held))), before, request)
    if request.ports:
        given = named_ports(request)
        attached = [port for port in before.ports if port.id and port.id not in given]
        said = attrs.evolve(said, ports=(*request.ports, *attached))
    if said.server_group is not None and said.server_group.policy is None:
        said = attrs.evolve(said, server_group=live.server_group(said.server_group.name))
    return said


def _after_upgrade(said: Request, before: Request, given: Request) -> Request:
    """The data migration turns an image's CPU policy into ``resources:PCPU`` in the stored flavor."""
    if before.flavor is None or said.flavor is None or "resources:PCPU" not in before.flavor.extra_specs:
        return said
    properties = dict(said.image.properties)
    if given.flavor is None and properties.pop("hw_cpu_policy", None) is not None:
        return attrs.evolve(said, image=attrs.evolve(said.image, properties=properties))
    specs = said.flavor.extra_specs
    if given.image != NO_IMAGE or "hw:cpu_policy" in specs or "resources:PCPU" in specs:
        return said
    if given.operation is Operation.RESIZE:
        warn(
            f"{given.instance} is pinned, and this flavor is not; if its image pins it, give the image again"
        )
        return said
    pinning = {"resources:PCPU": before.flavor.extra_specs["resources:PCPU"]}
    return attrs.evolve(said, flavor=attrs.evolve(said.flavor, extra_specs={**specs, **pinning}))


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
