"""A request, as its author wrote it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from enum import StrEnum
from operator import attrgetter
from typing import Any

import attrs
from attrs.converters import optional

from numasched.model._frozen import EMPTY, FrozenDict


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


class NumaPolicy(StrEnum):
    """How near to the guest's cells a device must be."""

    REQUIRED = "required"
    SOCKET = "socket"
    LEGACY = "legacy"
    PREFERRED = "preferred"


def _read_only(keys: Mapping[str, str]) -> Mapping[str, str]:
    """Flavors and images are the keys of caches, so those made by hand must not change either."""
    return keys if isinstance(keys, FrozenDict) else FrozenDict({k: str(text) for k, text in keys.items()})


@attrs.frozen(cache_hash=True)
class Flavor:
    """The size of a guest, and its extra specs. ``swap`` is in MB."""

    vcpus: int
    memory_mb: int
    name: str | None = None
    root_gb: int = 0
    ephemeral_gb: int = 0
    swap: int = 0
    extra_specs: Mapping[str, str] = attrs.field(default=EMPTY, converter=_read_only)


@attrs.frozen(cache_hash=True)
class Image:
    """The image that a guest boots from."""

    id: str | None = None
    properties: Mapping[str, str] = attrs.field(default=EMPTY, converter=_read_only)
    disk_format: str | None = None


NO_IMAGE = Image()


@attrs.frozen(cache_hash=True)
class Port:
    """A network port. Its ``vnic_type`` decides whether it needs a device."""

    id: str | None = None
    vnic_type: str = "normal"
    physnet: str | None = None
    tunneled: bool = False
    numa_affinity_policy: NumaPolicy | None = attrs.field(default=None, converter=optional(NumaPolicy))


@attrs.frozen
class ServerGroup:
    """The group that a guest joins. Without a policy it is a member, but asks for nothing."""

    name: str
    policy: GroupPolicy | None = attrs.field(default=None, converter=optional(GroupPolicy))
    max_server_per_host: int = 1


@attrs.frozen
class Request:
    """One or more like instances to place, or one to move.

    A move may leave out whatever stays as it was, the flavor included. With a ``request_id`` it is carried
    out at most once for each of its instances, however often and however late it is repeated.
    """

    flavor: Flavor | None = None
    image: Image = NO_IMAGE
    ports: tuple[Port, ...] = ()
    project_id: str | None = None
    availability_zone: str | None = None
    server_group: ServerGroup | None = None
    scheduler_hints: Mapping[str, Any] = EMPTY
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    operation: Operation = Operation.BOOT
    instance: str | None = None
    instances: tuple[str, ...] = ()
    num_instances: int = 1
    request_id: str | None = attrs.field(default=None, kw_only=True)


#: The fields of a request that describe the guest, rather than one call about it.
description_of = attrgetter(
    "flavor", "image", "ports", "project_id", "availability_zone", "server_group", "scheduler_hints"
)


def port_name(port: Port, index: int) -> str:
    """A port without an id is known by its place among the request's."""
    return port.id or f"port-{index}"


def as_stored(request: Request) -> Request:
    """The request as an allocation keeps it for later moves."""
    return Request(*description_of(request))


def instances_of(request: Request) -> tuple[str, ...]:
    """The id of each instance. A named batch numbers its name, as Nova does, so it is safe to repeat."""
    if request.instances:
        return request.instances
    if request.num_instances == 1:
        return (request.instance or new_instance_id(),)
    numbers = range(1, request.num_instances + 1)
    return tuple([f"{request.instance}-{n}" if request.instance else new_instance_id() for n in numbers])


def new_instance_id() -> str:
    """A random UUID, at a third of the cost of `uuid.uuid4`."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
