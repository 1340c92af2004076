"""Caches in front of readers, so that a fleet's many equal parts are read once."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any, TypeVar

from numasched.formats._documents.fields.scalars import Read

T = TypeVar("T")

#: A wrapper that decides whether a reader caches its results: `shared` or `unshared`.
Share = Callable[[Read[Any]], Read[Any]]

_CACHE_BYTES = 4 << 20
_ENTRY_BYTES = 256


def shared(read: Read[T]) -> Read[T]:
    """Wrap a reader with a cache, so that equal input is read once and equal results are one object.

    A fleet is thousands of copies of a few models of host, so this saves most of the time and memory of
    loading it. Inputs range from a few bytes to megabytes, so the cache is bounded by bytes, which
    ``functools.lru_cache`` cannot do. It is emptied when it is full.
    """
    by_input: dict[str | bytes, T] = {}
    by_result: dict[T, T] = {}
    size = 0

    def read_once(raw: Any) -> T:
        nonlocal size
        try:
            # marshal is the fastest key that distinguishes 1, 1.0 and True. The key is never unmarshalled.
            key = raw if type(raw) is str else marshal.dumps(raw)
        except ValueError:  # not plain data
            key = b""
        found = by_input.get(key)
        if found is not None:
            return found
        found = read(raw)
        if size > _CACHE_BYTES:
            by_input.clear()
            by_result.clear()
            size = 0
        size += len(key) + _ENTRY_BYTES
        equal = by_result.setdefault(found, found)
        if equal is not found and repr(equal) == repr(found):  # in free-form data, 1 equals True
            found = equal
        if key:
            by_input[key] = found
        return found

    return read_once


def unshared(read: Read[T]) -> Read[T]:
    return read
