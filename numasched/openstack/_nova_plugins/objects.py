"""Builds Nova's versioned objects, or plain stand-ins with the same fields if Nova is not installed."""

from __future__ import annotations

import functools
import uuid
import zlib
from collections.abc import Iterable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from numasched.model import Flavor, PageChoice
from numasched.openstack._nova_plugins.defaults import DEFAULTS

#: Nova's numbers for a page size that is left to the host.
PAGE_NUMBERS = {PageChoice.SMALL: -1, PageChoice.LARGE: -2, PageChoice.ANY: -3}


class StandIn(SimpleNamespace):
    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    obj_attr_is_set = __contains__


class StandInList(list[Any]):
    @property
    def objects(self) -> list[Any]:
        return self


@functools.cache
def nova_objects() -> Any:
    """Nova's ``objects`` module, or None if Nova is not installed."""
    if find_spec("nova") is None or find_spec("nova.objects") is None:
        return None
    from nova import objects

    objects.register_all()
    return objects


def make(kind: str, unchecked: dict[str, Any] | None = None, /, **fields: Any) -> Any:
    """Build an object. ``unchecked`` fields skip Nova's validation, so that a name can serve as a UUID."""
    objects = nova_objects()
    if objects is None:
        return StandIn(**{**DEFAULTS.get(kind, {}), **(unchecked or {}), **fields})
    made = getattr(objects, kind)(**fields)
    vars(made).update(_stored_defaults(kind) | vars(made) | _as_stored(unchecked or {}))
    return made


def _as_stored(fields: dict[str, Any]) -> dict[str, Any]:
    return {f"_obj_{name}": value for name, value in fields.items()}


@functools.cache
def _stored_defaults(kind: str) -> dict[str, Any]:
    return _as_stored(DEFAULTS.get(kind, {}))


def make_list(kind: str, members: Iterable[Any] = ()) -> Any:
    return make(kind, objects=list(members)) if nova_objects() else StandInList(members)


def uuid_of(kind: str, name: str) -> str:
    """A stable UUID for something that has only a name in a fleet."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {name}"))


def id_of(kind: str, name: str) -> int:
    """A stable number to serve as the database id of something that has only a name."""
    return zlib.crc32(f"{kind} {name}".encode(errors="replace")) % (2**31 - 1) + 1


def flavor_of(flavor: Flavor) -> Any:
    return make(
        "Flavor",
        id=id_of("flavor", flavor.name or f"{flavor.vcpus} {flavor.memory_mb} {flavor.root_gb}"),
        name=flavor.name or "",
        flavorid=flavor.name or "",
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        swap=flavor.swap,
        extra_specs=dict(flavor.extra_specs),
        projects=[],
    )
