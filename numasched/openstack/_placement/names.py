"""The names that hosts, traits and resource classes have in Placement."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Iterable, Mapping

from numasched.model import DeviceType
from numasched.specs._internal import custom_name, standard_classes, standard_traits

#: The traits that tell our two kinds of root provider from each other, and from anyone else's.
FLAT_TRAIT, TREE_TRAIT = "CUSTOM_NUMASCHED_FLAT", "CUSTOM_NUMASCHED_TREE"
CELL = "HW_NUMA_ROOT"
#: Added to a host's label to name the root of its tree.
ROOT_SUFFIX = ":tree"

DEVICE = "PCI_DEVICE"
GUEST_CELL = "CUSTOM_GUEST_CELL"
SLOTS = "CUSTOM_SLOTS"
LEGACY_PCPU = "CUSTOM_LEGACY_PCPU"
SMALL_PAGES, LARGE_PAGES = "CUSTOM_MEMORY_MB_SMALL_PAGES", "CUSTOM_MEMORY_MB_LARGE_PAGES"

_NAMESPACE = uuid.UUID("5d0c3b0e-6f0b-4a49-9d1f-7a2e64c1b8d3")
_CUSTOM = re.compile(r"CUSTOM_[A-Z0-9_]{1,248}")
_MAX_NAME_LENGTH = 200
# A tree's providers add to their host's name.
_MAX_LABEL_LENGTH = 160


def derived_uuid(owner: str, *parts: str) -> str:
    """A UUID that is always the same for these arguments, and differs for each owner."""
    return str(uuid.uuid5(_NAMESPACE, ascii((owner, *parts))))


def host_label(host: str) -> str:
    """The host's name, shortened if it is too long for Placement."""
    return host if len(host) <= _MAX_LABEL_LENGTH else f"{host[: _MAX_LABEL_LENGTH - 9]}-{_digest(host)}"


def shared_label(name: str) -> str:
    return f"{host_label(name)}:shared"


def nested_label(root: str, name: str) -> str:
    """The name of a nested provider below the root provider of this name."""
    label = f"{root}/{name}"
    return label if len(label) <= _MAX_NAME_LENGTH else f"{label[: _MAX_NAME_LENGTH - 9]}-{_digest(label)}"


def traits(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name if name in standard_traits() else _custom(name) for name in names)


def resource_class(name: str) -> str:
    return name if name in standard_classes() else _custom(name)


def amounts(resources: Mapping[str, int]) -> dict[str, int]:
    """The resources under Placement's class names, without the zeros that it refuses."""
    return {resource_class(name): amount for name, amount in resources.items() if amount}


def page_class(size_kb: int) -> str:
    return f"CUSTOM_MEMORY_MB_{size_kb}KB_PAGES"


def function_class(function: str) -> str:
    return _custom(f"CUSTOM_FUNCTION_{function}")


def slice_class(profile: str) -> str:
    return _custom(f"CUSTOM_SLICE_{profile}")


def device_trait(fact: str, value: str) -> str:
    """The trait of devices whose vendor, product, type, physnet or class is this."""
    word = value.removeprefix("type-") if isinstance(value, DeviceType) else value
    return custom_name(f"DEVICE_{fact}_{word}")[:255]


def _custom(name: str) -> str:
    """A valid custom name. One that has to be changed gets a digest, so that no two names collide."""
    if _CUSTOM.fullmatch(name):
        return name
    return f"{custom_name(name.removeprefix('CUSTOM_'))[:240]}_{_digest(name).upper()}"


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
