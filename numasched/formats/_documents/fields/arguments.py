"""Reading the arguments of a call as a document's fields are read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from numasched.errors import InvalidFleet, InvalidInput, as_error, under
from numasched.formats._documents.fields.scalars import Read, name

T = TypeVar("T")


def argument(key: str | None, value: object, read: Read[T], error: type[InvalidInput] = InvalidFleet) -> T:
    """Read the argument of a call as a document's field is read. A failure is raised as ``error``."""
    try:
        return read(value)
    except InvalidInput as failure:
        raise as_error(error, under(key, failure) if key else failure) from None


def name_argument(key: str, value: object) -> str:
    """Read an argument that names something in a fleet, so that whatever value named it also finds it."""
    return argument(key, value, name)


def names_argument(key: str, value: object) -> tuple[str, ...]:
    """Read an argument that has one name or several, and drop repeats."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(dict.fromkeys(name_argument(key, item) for item in values))
