"""Read flavors and images, in numasched's own format or as the ``openstack`` command prints them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from numasched.errors import InvalidInput, refuse, under
from numasched.formats._documents.fields import (
    Read,
    amount,
    entries_of,
    integer,
    name,
    positive,
    record,
    texts,
)
from numasched.model import Flavor, Image
from numasched.model._internal import MAX_GUEST_VCPUS

# OpenStack's name for each field, in "flavor list", "flavor show" and a server's own flavor.
_FLAVOR_FIELDS = {
    "name": ("Name", "name", "original_name"),
    "vcpus": ("VCPUs", "vcpus"),
    "memory_mb": ("RAM", "ram"),
    "root_gb": ("Disk", "disk"),
    "ephemeral_gb": ("Ephemeral", "OS-FLV-EXT-DATA:ephemeral", "ephemeral"),
    "swap": ("Swap", "swap"),
    "extra_specs": ("Properties", "properties", "extra_specs"),
}
_FLAVOR_FIELD_OF = {key: field for field, spellings in _FLAVOR_FIELDS.items() for key in spellings}
# These keys appear only in a client's output. There, an unknown key is a newer column and not a typo.
_PRINTED_FLAVOR_KEYS = frozenset(
    ("OS-FLV-DISABLED:disabled", "os-flavor-access:is_public", "rxtx_factor", "Is Public", "RXTX Factor")
)
_OTHER_FLAVOR_KEYS = ("id", "ID", "description", "access_project_ids", "is_public", "is_disabled")
_PRINTED_IMAGE_KEYS = frozenset(("checksum", "container_format", "schema", "status", "visibility"))
_OTHER_IMAGE_KEYS = _PRINTED_IMAGE_KEYS | {
    *("created_at", "file", "hash_algo", "hash_value", "is_hidden", "name"),
    *("owner", "protected", "self", "size", "tags", "updated_at", "virtual_size"),
}
_NEXT_PROPERTY = re.compile(r"', (?=[^=',]+=')")


def _properties(raw: Any) -> Mapping[str, str]:
    """Read a mapping, or the single string ``a='1', b='2'`` that older clients print."""
    if not isinstance(raw, str):
        return texts(raw)
    entries = {}
    for pair in _NEXT_PROPERTY.split(raw.removesuffix("'")) if raw else ():
        key, equals, value = pair.partition("='")
        if not equals or not raw.endswith("'"):
            raise refuse(raw, "must be a mapping, or text such as a='1', b='2'")
        if key in entries:
            raise under(key, InvalidInput("is given twice"))
        entries[key] = value
    return texts(entries)


def _swap(raw: Any) -> int:
    return 0 if isinstance(raw, str) and not raw else amount(raw)


_FLAVOR_READERS: dict[str, Read[Any]] = {
    "name": name,
    "vcpus": integer(1, MAX_GUEST_VCPUS),
    "memory_mb": positive,
    "root_gb": amount,
    "ephemeral_gb": amount,
    "swap": _swap,
    "extra_specs": _properties,
}
_native_flavor = record(Flavor, _FLAVOR_READERS, "vcpus", "memory_mb")
_IMAGE_READERS: dict[str, Read[Any]] = {
    "id": name,
    "disk_format": name,
    "properties": _properties,
    "min_ram": amount,
    "min_disk": amount,
}
_native_image = record(Image, _IMAGE_READERS)
_openstack_flavor_keys: Read[dict[str, Any]] = record(
    dict,
    {key: _FLAVOR_READERS[field] for key, field in _FLAVOR_FIELD_OF.items()}
    | dict.fromkeys(_OTHER_FLAVOR_KEYS, bool),
)


def read_flavor(raw: Any) -> Flavor:
    if isinstance(raw, Flavor):
        return _native_flavor(raw)
    entries = entries_of(raw)
    if "memory_mb" in entries or ("ram" not in entries and "RAM" not in entries):
        return _native_flavor(entries)
    if "RAM" in entries and "Is Public" in entries and "Properties" not in entries:
        raise InvalidInput("has no extra specs", hint="list the flavors with --long, which prints them")
    if not _PRINTED_FLAVOR_KEYS.isdisjoint(entries):
        entries = {key: value for key, value in entries.items() if key in _FLAVOR_FIELD_OF}
    return _native_flavor(_to_native_keys(_openstack_flavor_keys(entries).items()))


def _to_native_keys(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in entries:
        field = _FLAVOR_FIELD_OF.get(key)
        if field and fields.setdefault(field, value) != value:
            raise refuse(value, f"contradicts another key that gives {field}", key=key)
    return fields


def read_image(raw: Any) -> Image:
    if isinstance(raw, Image):
        return _native_image(raw)
    entries = entries_of(raw)
    if _PRINTED_IMAGE_KEYS.isdisjoint(entries):
        return _native_image(entries)
    # Glance keeps an image's properties beside its fields; the client gathers them under one key.
    beside = {key: value for key, value in entries.items() if key not in _OTHER_IMAGE_KEYS}
    fields = {key: beside.pop(key, None) for key in _IMAGE_READERS}
    if isinstance(fields["properties"], Mapping):
        fields["properties"] = _single_values(fields["properties"])
    image = _native_image(fields)
    return attrs.evolve(image, properties=texts({**_single_values(beside), **image.properties}))


def _single_values(properties: Mapping[Any, Any]) -> dict[Any, Any]:
    """Drop nested values such as ``locations``. They describe storage, and no filter reads them."""
    return {key: value for key, value in properties.items() if not isinstance(value, list | dict | None)}
