"""Nova's versioned objects where Nova is installed, and plain look-alikes where it is not."""

from __future__ import annotations

import functools
import uuid
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from numasched.model import Flavor, PageChoice

#: Nova's numbers for a page size that is left to the host.
PAGE_NUMBERS = {PageChoice.SMALL: -1, PageChoice.LARGE: -2, PageChoice.ANY: -3}


class Plain(SimpleNamespace):
    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    obj_attr_is_set = __contains__


@functools.cache
def nova_objects() -> Any:
    """Nova's registry, or None."""
    if find_spec("nova") is None or find_spec("nova.objects") is None:
        return None
    from nova import objects

    objects.register_all()
    return objects


def make(kind: str, unchecked: dict[str, Any] | None = None, /, **fields: Any) -> Any:
    """``unchecked`` fields may hold what Nova would not: a name for a UUID, a metric of the operator's."""
    objects = nova_objects()
    if objects is None:
        return Plain(**(unchecked or {}), **fields)
    made = getattr(objects, kind)(**fields)
    vars(made).update({f"_obj_{name}": value for name, value in (unchecked or {}).items()})
    return made


def uuid_of(kind: str, name: str) -> str:
    """The same UUID each time, for something that has only a name here."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {name}"))


def flavor_of(flavor: Flavor) -> Any:
    return make(
        "Flavor",
        name=flavor.name or "",
        flavorid=flavor.name or "",
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        swap=flavor.swap,
        extra_specs=dict(flavor.extra_specs),
        is_public=True,
        disabled=False,
    )
