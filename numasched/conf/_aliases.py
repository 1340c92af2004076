"""Parse and validate the JSON entries of ``[pci] alias``, and group them by name."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numasched.errors import InvalidConfig, did_you_mean
from numasched.model._internal import NO, YES, FrozenDict

_CHOICES = {
    "capability_type": ("pci",),
    "device_type": ("type-PCI", "type-PF", "type-VF"),
    "numa_policy": ("required", "socket", "legacy", "preferred"),
}
_FIELDS = ("name", "vendor_id", "product_id", "resource_class", "traits", "live_migratable", *_CHOICES)
_MAX_NAME_LENGTH = 256


class AliasEntry(NamedTuple):
    """One entry of an alias. Ids are in lower case."""

    name: str
    vendor_id: str | None
    product_id: str | None
    device_type: str | None
    numa_policy: str
    live_migratable: bool | None
    resource_class: str | None
    traits: tuple[str, ...]


def load_json(text: str) -> Any:
    """Parse JSON, rejecting duplicate keys. Raises `ValueError` with the cause."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error.msg} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"gives {name[:40]} twice")
        fields[name] = value
    return fields


def parse_entry(text: str) -> AliasEntry:
    """Parse one alias. Raises `ValueError` with the cause."""
    fields = load_json(text)
    if not isinstance(fields, dict):
        raise ValueError("must be one JSON object; repeat the option for each alias")
    for field, value in fields.items():
        _check_field(field, value)
    name = fields.get("name", "").strip()
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise ValueError(f"needs a name of 1 to {_MAX_NAME_LENGTH} characters")
    migratable = fields.get("live_migratable")
    return AliasEntry(
        name,
        fields.get("vendor_id", "").lower() or None,
        fields.get("product_id", "").lower() or None,
        fields.get("device_type"),
        fields.get("numa_policy", "legacy"),
        None if migratable is None else migratable.strip().lower() in YES,
        fields.get("resource_class") or None,
        tuple(filter(None, map(str.strip, fields.get("traits", "").split(",")))),
    )


def _check_field(field: str, value: object) -> None:
    if field not in _FIELDS:
        hint = did_you_mean(field, _FIELDS) or f"the fields are {', '.join(_FIELDS)}"
        raise ValueError(f"an alias has no field {field[:40]}; {hint}")
    if not isinstance(value, str):
        raise ValueError(f"{field} must be text in double quotes")
    if field in _CHOICES and value not in _CHOICES[field]:
        raise ValueError(f"{field} must be one of {', '.join(_CHOICES[field])}")
    if field.endswith("_id") and not re.fullmatch(r"[0-9a-fA-F]{4}", value):
        raise ValueError(f"{field} must be four hexadecimal digits")
    if field == "live_migratable" and value.strip().lower() not in YES + NO:
        raise ValueError("live_migratable must be yes or no")


def group_aliases(texts: Iterable[str], in_placement: bool) -> Mapping[str, tuple[AliasEntry, ...]]:
    """Group entries by alias name, and check that they agree. Each must already pass `parse_entry`."""
    aliases: dict[str, dict[AliasEntry, None]] = {}
    for text in texts:
        entry = parse_entry(text)
        entries = aliases.setdefault(entry.name, {})
        if problem := _conflict(entry, next(iter(entries), entry), in_placement):
            raise InvalidConfig(problem, key="[pci] alias", value=text)
        entries[entry] = None
    return FrozenDict({name: tuple(entries) for name, entries in aliases.items()})


def _conflict(entry: AliasEntry, first: AliasEntry, in_placement: bool) -> str | None:
    if not (entry.vendor_id and entry.product_id) and not (in_placement and entry.resource_class):
        return "needs vendor_id and product_id, or resource_class with [filter_scheduler] pci_in_placement"
    if in_placement and entry != first:
        return f"{entry.name} has a second entry, which [filter_scheduler] pci_in_placement does not allow"
    for field in ("numa_policy", "device_type"):
        if getattr(entry, field) != getattr(first, field):
            return f"the entries of {entry.name} must all have the same {field}"
    return None
