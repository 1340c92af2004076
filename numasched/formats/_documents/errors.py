"""How a reader says what is wrong, and where.

A reader knows only its own value. The path to it is added as the error passes up through the readers
above, so a document without faults pays nothing for it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from numasched.errors import InvalidInput

E = TypeVar("E", bound=InvalidInput)

_LONGEST_STEP = 80
_ENTRIES_SHOWN = 12


class Repeated:
    """What a parser leaves under a key that was given twice. No reader takes it, so its path is found."""

    def __init__(self, line: int | None = None) -> None:
        self.line = line

    def __repr__(self) -> str:
        return "<given twice>"


def refuse(value: object, problem: str, hint: str | None = None, key: str | None = None) -> InvalidInput:
    """The error for a value that cannot be used."""
    if isinstance(value, Repeated):
        return InvalidInput("is given twice" + (f", again in line {value.line}" if value.line else ""))
    return InvalidInput(problem, key=key, value=_abridged(value), hint=hint)


def under(key: object, error: E) -> E:
    """``error``, one key further down."""
    return _below(_step(key), error)


def at(label: object, error: E) -> E:
    """``error``, in the entry of a list that has this name or index."""
    return _below(f"[{_step(label)}]", error)


def as_error(kind: type[E], error: InvalidInput, file: str | None = None) -> E:
    """A reader's error as the kind that the caller was promised."""
    return kind(error.problem, key=error.key, value=error.value, hint=error.hint, file=error.file or file)


def refuse_repeats(values: Iterable[Hashable], problem: str, key: str | None = None) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise refuse(value, problem, key=key)
        seen.add(value)


def _below(step: str, error: E) -> E:
    rest = error.key or ""
    error.key = f"{step}.{rest}" if rest and not rest.startswith("[") else step + rest
    return error


def _step(key: object) -> str:
    try:
        text = str(key)
    except ValueError:  # an integer too long to print
        return "..."
    return text if len(text) <= _LONGEST_STEP else f"{text[:_LONGEST_STEP]}..."


def _abridged(value: object, depth: int = 3) -> object:
    """Enough of a value to know it by. Printing all of one that is full of aliases might never end."""
    if isinstance(value, Mapping):
        entries = islice(value.items(), _ENTRIES_SHOWN)
        return {key: _abridged(item, depth - 1) for key, item in entries} if depth else "..."
    if isinstance(value, list | tuple):
        rest = ["..."] if len(value) > _ENTRIES_SHOWN else []
        return [_abridged(item, depth - 1) for item in value[:_ENTRIES_SHOWN]] + rest if depth else "..."
    return value
