"""Parses Nova's text columns, and collects warnings about damaged ones."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from numasched.errors import InvalidInput, some_of, warn

Document = dict[str, Any]

#: The errors that reading a malformed column can raise.
DAMAGE_ERRORS = (
    InvalidInput,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    ArithmeticError,
    RecursionError,
)

_MAX_NAMED = 3


def parsed(text: str | None, column: str) -> Any:
    try:
        return json.loads(text) if text else None
    except (TypeError, ValueError, RecursionError):
        raise InvalidInput("is not JSON", key=column) from None


def data_of(versioned_object: Any) -> Document:
    """The fields of one of Nova's serialised objects, or an empty dict for null."""
    return dict(versioned_object["nova_object.data"]) if versioned_object else {}


def timestamp(value: object) -> datetime | None:
    """Parse a timestamp. Nova stores UTC without a zone, and SQLite returns text."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else None


def cause_of(error: Exception) -> str:
    if isinstance(error, InvalidInput):
        return str(error)
    return f"no {error}" if isinstance(error, KeyError) else "a column is malformed"


class ImportWarnings:
    """Collects problems, to give one warning for each kind however many rows have it."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, problem: str, subject: object, error: Exception | None = None) -> None:
        text = str(subject) if error is None else f"{subject} ({cause_of(error)})"
        self._subjects.setdefault(problem, {})[text] = None

    def warn(self) -> None:
        for problem, subjects in self._subjects.items():
            warn(f"{problem}: {some_of(subjects, _MAX_NAMED)}")
