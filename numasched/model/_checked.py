"""Remembering that a frozen value has passed the checks that its document would get."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


class _Checkable:
    """The base of values that are checked only once. A copy, by `attrs.evolve` or `pickle`, starts anew."""

    # True, or the converted value if the readers had to convert a field, such as a UUID to its text.
    __slots__ = ("_checked",)


#: The class itself has a private name, as it is no part of what the public classes promise.
Checkable = _Checkable

_remember = vars(Checkable)["_checked"].__set__  # the values are frozen


def checked_form(value: T) -> T | None:
    """Return the value as the readers converted it, or None if they have not checked it."""
    found: Any = getattr(value, "_checked", None)
    return value if found is True else found


def trusted(value: T) -> T:
    """Mark a value that was read, or made from checked parts, so that no call checks it or warns again."""
    _remember(value, True)
    return value


def remember_check(given: object, found: T) -> T:
    """Note that reading ``given``, a document or a model object, gave ``found``."""
    if given is not found and isinstance(given, Checkable):
        _remember(given, found)
    _remember(found, True)
    return found
