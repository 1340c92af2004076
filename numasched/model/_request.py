"""A request, as its author wrote it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from enum import StrEnum
from operator import attrgetter
from typing import Any

import attrs

from numasched.model._checked import Checkable
from numasched.model._converters import to_amounts, to_data, to_member, to_names, to_texts, to_tuple
from numasched.model._fields import copier, field_names
from numasched.model._frozen import EMPTY


class Operation(StrEnum):
    """What is being done to the instance."""

    BOOT = "boot"
    UNSHELVE = "unshelve"
    RESIZE = "resize"
    MIGRATE = "migrate"
    LIVE_MIGRATE = "live-migrate"
    EVACUATE = "evacuate"
    REBUILD = "rebuild"


#: The operations that place an instance which holds nothing yet.
BOOTS = frozenset({Operation.BOOT, Operation.UNSHELVE})
#: The scheduler hints that name other instances.
HOST_HINTS = SAME_HOST, DIFFERENT_HOST = "same_host", "different_host"


class GroupPolicy(StrEnum):
    """How the members of a server group are placed relative to each other."""

    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"


HARD_POLICIES = frozenset({GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY})


class NumaPolicy(StrEnum):
    """How near to the guest's cells a device must be."""

    REQUIRED = "required"
    SOCKET = "socket"
    LEGACY = "legacy"
    PREFERRED = "preferred"


def _to_operation(value: Operation | str) -> Operation:
    return value if type(value) is Operation else to_member(Operation, value)


def _to_group_policy(value: GroupPolicy | str | None) -> GroupPolicy | None:
    return value if value is None or type(value) is GroupPolicy else to_member(GroupPolicy, value)


def _to_scope_policy(value: GroupPolicy | str) -> GroupPolicy:
    return value if type(value) is GroupPolicy else to_member(GroupPolicy, value)


def _to_numa_policy(value: NumaPolicy | str | None) -> NumaPolicy | None:
    return value if value is None or type(value) is NumaPolicy else to_member(NumaPolicy, value)


class _EmptyBatch(tuple[str, ...]):
    """An empty list of instances. It is refused, whereas the default ``()`` boots one instance."""

    __slots__ = ()


def _to_instances(instances: Iterable[str]) -> tuple[str, ...]:
    if type(instances) is tuple:
        return instances
    converted = to_tuple(instances)
    return _EmptyBatch() if converted == () else converted


@attrs.frozen(cache_hash=True)
class Flavor(Checkable):
    """The size of a guest, and its extra specs. ``swap`` is in MB."""

    vcpus: int
    memory_mb: int
    name: str | None = None
    root_gb: int = 0
    ephemeral_gb: int = 0
    swap: int = 0
    extra_specs: Mapping[str, str] = attrs.field(default=EMPTY, converter=to_texts)


@attrs.frozen(cache_hash=True)
class Image(Checkable):
    """The image that a guest boots from. It needs ``min_ram`` MB of memory and ``min_disk`` GB of disk."""

    id: str | None = None
    properties: Mapping[str, str] = attrs.field(default=EMPTY, converter=to_texts)
    disk_format: str | None = None
    min_ram: int = attrs.field(default=0, kw_only=True)
    min_disk: int = attrs.field(default=0, kw_only=True)


NO_IMAGE = Image()


@attrs.frozen(cache_hash=True)
class Port(Checkable):
    """A network port. Its ``vnic_type`` decides whether it needs a device.

    ``resource_request`` is Neutron's, in either of its shapes. A ``trusted`` port needs a VF tagged so.
    On a routed network, ``segments`` has the ids of those that the port can use.
    """

    id: str | None = None
    vnic_type: str = "normal"
    physnet: str | None = None
    tunneled: bool = False
    numa_affinity_policy: NumaPolicy | None = attrs.field(default=None, converter=_to_numa_policy)
    resource_request: Mapping[str, Any] = attrs.field(default=EMPTY, kw_only=True, converter=to_data)
    trusted: bool = attrs.field(default=False, kw_only=True)
    segments: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=to_names)


@attrs.frozen
class GroupScope(Checkable):
    """A group's policy over the domains of a label, such as racks. Only anti-affinity has a limit."""

    label: str
    policy: GroupPolicy = attrs.field(converter=_to_scope_policy)
    max_per_domain: int = 1


def _to_scopes(items: Iterable[GroupScope]) -> tuple[GroupScope, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen
class ServerGroup(Checkable):
    """The group that a guest joins. ``policy`` is about hosts, and ``scopes`` are about their labels.

    With neither, the guest is a member but asks for nothing.
    """

    name: str
    policy: GroupPolicy | None = attrs.field(default=None, converter=_to_group_policy)
    max_server_per_host: int = 1
    scopes: tuple[GroupScope, ...] = attrs.field(default=(), kw_only=True, converter=_to_scopes)


def hard_scopes(group: ServerGroup | None) -> tuple[GroupScope, ...]:
    """Return the scopes that a placement must keep, as opposed to those that it prefers."""
    if group is None or not group.scopes:
        return ()
    return tuple([scope for scope in group.scopes if scope.policy in HARD_POLICIES])


def _to_ports(items: Iterable[Port]) -> tuple[Port, ...]:
    return items if type(items) is tuple else to_tuple(items)


@attrs.frozen
class Request(Checkable):
    """One or more like instances to place, or one to move.

    A move may leave out whatever stays as it was, the flavor included. With a ``request_id`` it is carried
    out at most once for each of its instances, however often and however late it is repeated.
    With ``preempt`` it may take the place of ``preemptible`` guests of a lower ``priority``.
    """

    flavor: Flavor | None = None
    image: Image = NO_IMAGE
    ports: tuple[Port, ...] = attrs.field(default=(), converter=_to_ports)
    project_id: str | None = None
    availability_zone: str | None = None
    server_group: ServerGroup | None = None
    scheduler_hints: Mapping[str, Any] = attrs.field(default=EMPTY, converter=to_data)
    ignore_hosts: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    force_hosts: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    operation: Operation = attrs.field(default=Operation.BOOT, converter=_to_operation)
    instance: str | None = None
    instances: tuple[str, ...] = attrs.field(default=(), converter=_to_instances)
    num_instances: int = 1
    boot_from_volume: bool = attrs.field(default=False, kw_only=True)
    request_id: str | None = attrs.field(default=None, kw_only=True)
    #: Free-form data, which goes to the allocation's ``metadata``.
    metadata: Mapping[str, Any] = attrs.field(default=EMPTY, kw_only=True, converter=to_data)
    #: For a resize: keep the host and the cells, and as many pins and devices as possible.
    in_place: bool = attrs.field(default=False, kw_only=True)
    #: For each PCI alias, how many more devices the guest has than its flavor asks for. It may be negative.
    attached_devices: Mapping[str, int] = attrs.field(default=EMPTY, kw_only=True, converter=to_amounts)
    priority: int = attrs.field(default=0, kw_only=True)
    preemptible: bool = attrs.field(default=False, kw_only=True)
    preempt: bool = attrs.field(default=False, kw_only=True)
    #: The reservation whose slots the instances take.
    reservation: str | None = attrs.field(default=None, kw_only=True)


#: The fields of a request that its `Guest` is parsed from.
GUEST_FIELDS = ("flavor", "image", "ports", "boot_from_volume", "attached_devices")
#: The fields of a request that describe the guest, rather than one call about it.
DESCRIPTION_FIELDS = (
    "flavor", "image", "boot_from_volume", "ports", "project_id", "availability_zone", "server_group",
    "scheduler_hints", "attached_devices", "priority", "preemptible",
)  # fmt: skip
#: Their values, for comparing requests.
description_of = attrgetter(*DESCRIPTION_FIELDS)
_copy_description = copier(Request, DESCRIPTION_FIELDS)
#: Like `attrs.evolve` but several times quicker. The fields that are given must be frozen already.
copy_request = copier(Request, field_names(Request))


_port_facts = attrgetter(*[name for name in field_names(Port) if name not in ("id", "resource_request")])
_image_without_id = attrgetter(*field_names(Image, without="id"))


def port_groups(port: Port) -> tuple[tuple[Mapping[str, int], frozenset[str], bool], ...]:
    """Return each of the port's request groups: its resources, its traits, and if it is in same_subtree."""
    request = port.resource_request
    together = request.get("same_subtree", ())
    groups = request.get("request_groups") or ([request] if request.get("resources") else [])
    return tuple(
        [
            (group.get("resources", EMPTY), frozenset(group.get("required", ())), group.get("id") in together)
            for group in groups
        ]
    )


def port_resources(port: Port) -> Counter[str]:
    """Return the sum of the port's request groups."""
    return sum([Counter(resources) for resources, _, _ in port_groups(port)], Counter())


def port_without_ids(port: Port) -> Hashable:
    return (_port_facts(port), port_groups(port)) if port.resource_request else _port_facts(port)


def guest_key(request: Request) -> Hashable:
    """Return a key that is equal for requests whose flavor, image and ports differ only in their ids."""
    ports, image = request.ports, None if request.image is NO_IMAGE else _image_without_id(request.image)
    key = request.flavor, image, request.boot_from_volume, request.attached_devices or None
    if not ports:
        return key
    # A repeated id is an error, so such a request must not pass for a sound one.
    repeats = len(ports) > 1 and len(set(map(port_name, ports, range(len(ports))))) < len(ports)
    return key, tuple(map(port_without_ids, ports)), repeats


def port_name(port: Port, index: int) -> str:
    """Return the port's id or, if it has none, a name from its position in the request."""
    return port.id or f"port-{index}"


def named_ports(request: Request) -> dict[str, Port]:
    """Return the ports by name. Each gets an id, as a name by position would shift when a port is removed."""
    named = [attrs.evolve(port, id=port_name(port, number)) for number, port in enumerate(request.ports)]
    return {port.id or "": port for port in named}


def as_stored(request: Request) -> Request:
    """Return the part of the request that an allocation keeps for later moves."""
    return _copy_description(request)


def instances_of(request: Request) -> tuple[str, ...]:
    """Return the id of each instance. A named batch gets numbered names, as in Nova, so it can repeat."""
    if request.instances:
        return request.instances
    if request.num_instances == 1:
        return (request.instance or new_instance_id(),)
    numbers = range(1, request.num_instances + 1)
    return tuple([f"{request.instance}-{n}" if request.instance else new_instance_id() for n in numbers])


def new_instance_id() -> str:
    """Return a random UUID, at a third of the cost of `uuid.uuid4`."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
