"""Optimistic transactions: decide on what was read, commit if it still holds, and else try again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from numasched.stores._contract import Backend

T = TypeVar("T")

# After this many a writer locks the others out for one commit, so that nobody loses for ever.
_MAX_CONFLICTS = 8


class Conflict(Exception):
    """Another writer changed what an attempt had read. Nothing was written."""


def retry(backend: Backend, attempt: Callable[[], T]) -> T:
    """Call ``attempt``, which reads afresh each time, until it ends in something other than a `Conflict`."""
    conflicts = 0
    while True:
        try:
            if conflicts < _MAX_CONFLICTS:
                return attempt()
            with backend.exclusive():
                return attempt()
        except Conflict:
            conflicts += 1
