"""What Nova keeps in text columns, and how damage to them is reported."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from numasched.errors import InvalidInput, some_of, warn

Document = dict[str, Any]

#: What reading a column raises if it is not shaped as Nova writes it.
DAMAGE = (InvalidInput, AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)

_MOST_NAMED = 3


def parsed(text: str | None, column: str) -> Any:
    try:
        return json.loads(text) if text else None
    except (TypeError, ValueError, RecursionError):
        raise InvalidInput("is not JSON", key=column) from None


def data_of(versioned_object: Any) -> Document:
    """The fields of one of Nova's objects, or none for null."""
    return dict(versioned_object["nova_object.data"]) if versioned_object else {}


def moment(value: object) -> datetime | None:
    """Nova's times are in UTC, with no zone. SQLite gives them as text."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else None


def cause_of(error: Exception) -> str:
    if isinstance(error, InvalidInput):
        return str(error)
    return f"no {error}" if isinstance(error, KeyError) else "a column is not as Nova writes it"


class Notes:
    """One warning for each kind of trouble, however many rows have it."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, trouble: str, subject: object, error: Exception | None = None) -> None:
        text = str(subject) if error is None else f"{subject} ({cause_of(error)})"
        self._subjects.setdefault(trouble, {})[text] = None

    def warn(self) -> None:
        for trouble, subjects in self._subjects.items():
            warn(f"{trouble}: {some_of(subjects, _MOST_NAMED)}")
