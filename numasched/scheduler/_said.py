"""Putting what a move's caller says of a guest together with what was said of it before."""

from __future__ import annotations

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest, warn
from numasched.filters._eligible import zones_of
from numasched.fleet import HostState
from numasched.fleet._live import LiveFleet
from numasched.model import Allocation, Host, Operation, Port, Request
from numasched.model._guest import DeviceSelector
from numasched.model._request import NO_IMAGE, description_of, port_name
from numasched.scheduler._inference import (
    is_nameless,
    membership,
)
from numasched.scheduler._inferred_flavor import completed_flavor
from numasched.specs._pci import port_requests
from numasched.specs._pinning import name_pcpu

NOTHING_SAID = Request()
_UNSAID = description_of(NOTHING_SAID)


def named_ports(request: Request) -> dict[str, Port]:
    """A port without an id is known by its place, which would shift when another goes."""
    named = [attrs.evolve(port, id=port_name(port, number)) for number, port in enumerate(request.ports)]
    return {port.id or "": port for port in named}


def overlay(upper: Request, lower: Request) -> Request:
    layers = zip(description_of(upper), description_of(lower), _UNSAID, strict=True)
    return Request(*[below if above == unsaid else above for above, below, unsaid in layers])


def as_said(request: Request, before: Request, held: Allocation, live: LiveFleet) -> Request:
    """What callers have said of the guest, the latest word winning."""
    said = _after_upgrade(overlay(request, overlay(before, membership(held))), before, request)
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


def completes_to(given: Request, before: Request, held: Allocation, host: Host) -> bool:
    """Whether the stored flavor is the given one, as an earlier move of an imported guest completed it."""
    if given.flavor is None or before.flavor is None or given.flavor == before.flavor:
        return False
    said = overlay(given, before)
    completed = attrs.evolve(said, flavor=completed_flavor(said, held, host))
    try:
        return before.flavor in (completed.flavor, name_pcpu(completed).flavor)
    except InvalidRequest:  # it may blame an inferred key, which the caller never gave
        return False


def with_ports_restated(before: Request, given: Request) -> Request:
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


def names_its_devices(request: Request, held: Allocation) -> bool:
    names = {entry.requester or entry.address for entry in held.devices}
    return all(wanted.requester in names for wanted in port_requests(request.ports, None))


def for_rebuild(given: Request, held: Allocation, host: HostState, conf: Config) -> Request:
    """No filter checks a rebuild's zone or group. Stored, a false one would bind every later move."""
    zone, group = given.availability_zone, given.server_group
    if zone is not None and zone not in zones_of(host, conf):
        if zone != (held.request or NOTHING_SAID).availability_zone:
            warn(f"a rebuild leaves {given.instance} on {host.name}, so the zone {zone} is ignored")
        given = attrs.evolve(given, availability_zone=None)
    if group is not None and group.name != held.server_group:
        warn(f"a rebuild cannot put {given.instance} in the server group {group.name}, which is ignored")
        given = attrs.evolve(given, server_group=None)
    return given
