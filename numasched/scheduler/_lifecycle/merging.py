"""Merging a move's request with the stored one. The move's values win."""

from __future__ import annotations

import attrs

from numasched.conf import Config
from numasched.errors import InvalidRequest, warn
from numasched.filters._internal import zones_of
from numasched.fleet import HostState
from numasched.fleet._internal import FleetView
from numasched.model import Allocation, Host, Operation, Port, Request
from numasched.model._internal import (
    DESCRIPTION_FIELDS,
    NO_IMAGE,
    DeviceSelector,
    FrozenDict,
    as_stored,
    copy_request,
    description_of,
    named_ports,
    port_name,
)
from numasched.scheduler._group_scopes import with_group_scopes
from numasched.scheduler._lifecycle.inferred import (
    is_nameless,
    membership,
)
from numasched.scheduler._lifecycle.inferred_flavor import completed_flavor
from numasched.specs._internal import alias_counts, port_requests, with_pcpu_spec

EMPTY_REQUEST = Request()


def overlay(upper: Request, lower: Request) -> Request:
    """Return the stored form of ``lower``, overridden by each field that ``upper`` sets."""
    fields = zip(DESCRIPTION_FIELDS, description_of(upper), description_of(EMPTY_REQUEST), strict=True)
    given = {name: value for name, value, default in fields if value is not default and value != default}
    return copy_request(as_stored(lower), **given)


def merge_requests(request: Request, before: Request, held: Allocation, view: FleetView) -> Request:
    """Merge the move's request, the stored one and the allocation's project and group. The first wins."""
    merged = _after_upgrade(overlay(request, overlay(before, membership(held))), before, request)
    if merged.attached_devices and request.operation is Operation.RESIZE and not request.attached_devices:
        merged = copy_request(merged, attached_devices=_still_attached(before, merged))
    if request.ports:
        given = named_ports(request)
        attached = [port for port in before.ports if port.id and port.id not in given]
        merged = copy_request(merged, ports=(*request.ports, *attached))
    if (group := merged.server_group) is not None:
        if group.policy is None:
            group = attrs.evolve(view.server_group(group.name), scopes=group.scopes)
        merged = copy_request(merged, server_group=with_group_scopes(group, request, held.instance, view))
    return merged


def _still_attached(before: Request, resized: Request) -> FrozenDict[str, int]:
    """A flavor that asks for another number of an alias decides how many of it the guest has."""
    old, new = (alias_counts(side.flavor.extra_specs) if side.flavor else {} for side in (before, resized))
    return FrozenDict(
        {name: n for name, n in before.attached_devices.items() if old.get(name) == new.get(name)}
    )


def _after_upgrade(merged: Request, before: Request, given: Request) -> Request:
    """Allow for the pinning upgrade, which turns an image's CPU policy into ``resources:PCPU``."""
    if before.flavor is None or merged.flavor is None or "resources:PCPU" not in before.flavor.extra_specs:
        return merged
    properties = dict(merged.image.properties)
    if given.flavor is None and properties.pop("hw_cpu_policy", None) is not None:
        return attrs.evolve(merged, image=attrs.evolve(merged.image, properties=properties))
    specs = merged.flavor.extra_specs
    if given.image != NO_IMAGE or "hw:cpu_policy" in specs or "resources:PCPU" in specs:
        return merged
    if given.operation is Operation.RESIZE:
        warn(
            f"{given.instance} is pinned, and this flavor is not; if its image pins it, give the image again"
        )
        return merged
    pinning = {"resources:PCPU": before.flavor.extra_specs["resources:PCPU"]}
    return attrs.evolve(merged, flavor=attrs.evolve(merged.flavor, extra_specs={**specs, **pinning}))


def completes_to(given: Request, before: Request, held: Allocation, host: Host) -> bool:
    """Tell whether the stored flavor is the given one plus the extra specs that an earlier move inferred."""
    if given.flavor is None or before.flavor is None or given.flavor == before.flavor:
        return False
    merged = overlay(given, before)
    completed = attrs.evolve(merged, flavor=completed_flavor(merged, held, host))
    try:
        return before.flavor in (completed.flavor, with_pcpu_spec(completed).flavor)
    except InvalidRequest:  # the error may be about an inferred key, which the caller never gave
        return False


def with_stored_needs(given: Request, before: Request) -> Request:
    """Let each given port keep the ``resource_request``, the trust and the segments that it leaves out."""
    stored, ports = named_ports(before), []
    for number, port in enumerate(given.ports):
        old = stored.get(port_name(port, number), port)
        needs = port.resource_request or old.resource_request
        trusted, segments = port.trusted or old.trusted, port.segments or old.segments
        ports.append(attrs.evolve(port, resource_request=needs, trusted=trusted, segments=segments))
    return attrs.evolve(given, ports=tuple(ports))


def with_ports_restated(before: Request, given: Request) -> Request:
    """Replace stored ports by the given ones that match. An inferred port's id and policy are guesses."""
    stored, restated = named_ports(before), named_ports(given)
    new = [port for name, port in restated.items() if name not in stored]
    ports = []
    for port in before.ports:
        candidates = new if port.id and is_nameless(port.id) else []
        if port.id in restated:
            candidates = [restated[port.id]]
        better = next((other for other in candidates if _selectors(other) == _selectors(port) != []), port)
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
    """Drop a zone or group that the guest is not in. No filter checks it, and it would bind later moves."""
    zone, group = given.availability_zone, given.server_group
    if zone is not None and zone not in zones_of(host, conf):
        if zone != (held.request or EMPTY_REQUEST).availability_zone:
            warn(f"a rebuild leaves {given.instance} on {host.name}, so the zone {zone} is ignored")
        given = attrs.evolve(given, availability_zone=None)
    if group is not None and group.name != held.server_group:
        warn(f"a rebuild cannot put {given.instance} in the server group {group.name}, which is ignored")
        given = attrs.evolve(given, server_group=None)
    elif group is not None and group.scopes:
        known = held.request and held.request.server_group
        if set(group.scopes) != set(known.scopes if known else ()):
            warn(f"a rebuild cannot change the scopes of {given.instance}, so those given are ignored")
        given = attrs.evolve(given, server_group=attrs.evolve(group, scopes=()))
    return given
