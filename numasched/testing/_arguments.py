"""Reading the builders' lists and mappings, with the same errors as for documents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from numasched.errors import InvalidFleet, InvalidInput, as_error, refuse
from numasched.formats._internal import fields


def mapping(key: str, value: object, error: type[InvalidInput] = InvalidFleet) -> dict[Any, Any]:
    """Read a mapping argument. None stands for an empty one."""
    return {} if value is None else dict(fields.argument(key, value, fields.entries_of, error))


def listed(key: str, items: Any, error: type[InvalidInput] = InvalidFleet) -> list[Any]:
    """Read a list argument. A single value stands for a list of one, and None for an empty list."""
    if isinstance(items, Mapping | str) or attrs.has(type(items)):
        return [items]
    if items is not None and not isinstance(items, Iterable):
        raise as_error(error, refuse(items, "must be a list", key=key))
    return [] if items is None else list(items)
