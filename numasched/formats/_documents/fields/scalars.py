"""Readers of single values: numbers, flags, text, names, addresses and times."""

from __future__ import annotations

import ipaddress
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, TypeVar
from uuid import UUID

from numasched.errors import did_you_mean, refuse
from numasched.formats._documents.limits import MAX_TEXT_LENGTH
from numasched.model._internal import (
    LARGEST_NUMBER,
    MAX_AMOUNT,
    MAX_CELL_ID,
    MAX_CPU_ID,
    MAX_NAME_LENGTH,
    MAX_RATIO,
)

T = TypeVar("T")
Choice = TypeVar("Choice", bound=StrEnum)
Read = Callable[[Any], T]

#: The version of the documents that this release writes, and the newest that it reads.
VERSION = 1

_DECIMAL = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.000")
_SURROGATE = re.compile("[\ud800-\udfff]")
_PCI_ID = re.compile(r"(?:0[xX])?([0-9a-fA-F]{4})")
_PCI_ADDRESS = re.compile(r"([0-9a-fA-F]{4,8}:)?([0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7])")
_RESOURCE_CLASS = re.compile(r"[A-Z0-9_]+")
_FLAGS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)
_MAX_NUMBER_LENGTH = 40
_QUOTE_IT = "if it is meant as text, put it in quotes"


def number(raw: Any) -> int | float:
    """Read a finite number. It is an int if it was written as one."""
    value = _parse_number(raw) if isinstance(raw, str) else raw
    if isinstance(value, bool) or not isinstance(value, Real):
        raise refuse(raw, "must be a number")
    found = int(value) if isinstance(value, Integral) else float(value)
    if isinstance(found, float):
        if not math.isfinite(found):
            raise refuse(raw, "must be a finite number")
    elif abs(found) > LARGEST_NUMBER:
        raise refuse(raw, f"is beyond the limit of {LARGEST_NUMBER}")
    return found


def _parse_number(raw: str) -> int | float | None:
    spelling = raw.strip()
    if len(spelling) > _MAX_NUMBER_LENGTH or not _DECIMAL.fullmatch(spelling):
        return None
    digits = spelling.replace("_", "")
    if _LEADING_ZERO.fullmatch(spelling) and _octal_differs(digits):
        raise refuse(raw, "is ambiguous: YAML reads a leading zero as octal", "leave the zero out")
    return int(digits) if digits.lstrip("+-").isdecimal() else float(digits)


def _octal_differs(digits: str) -> bool:
    return abs(int(digits)) > 7 and "8" not in digits and "9" not in digits


def integer(minimum: int = 0, maximum: int = MAX_AMOUNT) -> Read[int]:
    """Build a reader of whole numbers in a range."""

    def read(raw: Any) -> int:
        if type(raw) is int and minimum <= raw <= maximum:
            return raw
        if isinstance(raw, str) and _GROUPED.fullmatch(raw):
            raise refuse(raw, "is ambiguous: the dot may mark thousands", "write digits only")
        value = number(raw)
        if value != int(value):
            raise refuse(raw, "must be a whole number")
        if value < minimum:
            raise refuse(raw, f"must be at least {minimum}")
        if value > maximum:
            raise refuse(raw, f"is above the limit of {maximum}")
        return int(value)

    return read


amount = integer()
positive = integer(minimum=1)
cpu_id = integer(maximum=MAX_CPU_ID)
cell_id = integer(maximum=MAX_CELL_ID)


def ratio(raw: Any) -> float:
    value = float(number(raw))
    if value <= 0:
        raise refuse(raw, "must be above 0", "leave it out to take the configured ratio")
    if value > MAX_RATIO:
        raise refuse(raw, f"is above the limit of {MAX_RATIO:g}")
    return value


def version(raw: Any) -> int:
    found = number(raw)
    if found > VERSION:
        raise refuse(raw, f"is newer than this release reads, which is {VERSION}", "upgrade numasched")
    return positive(raw)


def flag(raw: Any) -> bool:
    if isinstance(raw, bool):
        return raw
    spelling = raw if isinstance(raw, str) else str(raw) if isinstance(raw, int) and raw in (0, 1) else ""
    found = _FLAGS.get(spelling.strip().lower())
    if found is None:
        raise refuse(raw, "must be true or false")
    return found


def text(raw: Any) -> str:
    """Read text that a database can store. Numbers and booleans are written as YAML writes them."""
    if isinstance(raw, str):
        if len(raw) > MAX_TEXT_LENGTH:
            raise refuse(raw, f"is longer than the limit of {MAX_TEXT_LENGTH} characters")
        if "\0" in raw:
            raise refuse(raw, "has a NUL character")
        if not raw.isascii() and _SURROGATE.search(raw):
            raise refuse(raw, "is not valid Unicode: it has a lone surrogate")
        return str.__str__(raw)
    if isinstance(raw, bool):
        return "true" if raw else "false"
    if isinstance(raw, Real):
        return str(number(raw))
    if isinstance(raw, date):
        return raw.isoformat()
    if isinstance(raw, UUID):
        return str(raw)
    raise refuse(raw, "has no value" if raw is None else "must be text", _QUOTE_IT)


def name(raw: Any) -> str:
    if type(raw) is str and 0 < len(raw) <= MAX_NAME_LENGTH and raw.isprintable():
        return raw
    if isinstance(raw, bool):  # it may have been "no" or "on" before another parser read it
        raise refuse(raw, "must be a name, not a boolean", _QUOTE_IT)
    found = text(raw)
    if not found:
        raise refuse(raw, "must not be empty")
    if len(found) > MAX_NAME_LENGTH:
        raise refuse(raw, f"is longer than the limit of {MAX_NAME_LENGTH} characters")
    return found


def choice(options: type[Choice]) -> Read[Choice]:
    """Build a reader of an enumeration's values. It ignores case."""
    by_spelling = {option.lower(): option for option in options}
    problem = f"must be one of {', '.join(options)}"

    def read(raw: Any) -> Choice:
        if not isinstance(raw, str):
            raise refuse(raw, problem)
        found = by_spelling.get(raw.strip().lower())
        if found is None:
            raise refuse(raw, problem, did_you_mean(raw, options))
        return found

    return read


def resource_class(raw: Any) -> str:
    found = name(raw)
    if not _RESOURCE_CLASS.fullmatch(found):
        hint = f"did you mean {found.upper()}?" if _RESOURCE_CLASS.fullmatch(found.upper()) else None
        raise refuse(raw, "a resource class has only capitals, digits and _", hint)
    return found


def pci_id(raw: Any) -> str:
    """Read a vendor or product id. Fewer digits are refused: another parser may have read 0710 as octal."""
    match = _PCI_ID.fullmatch(text(raw).strip())
    if not match:
        raise refuse(raw, "must be four hexadecimal digits", 'write it in quotes, such as "0710"')
    return match[1]


def address(raw: Any) -> str:
    """Read a device's address. A PCI address is normalised, so that equal addresses compare equal."""
    if isinstance(raw, float):  # YAML 1.1 parsers read 0000:41:00.1 as a number in base 60
        raise refuse(raw, "must be an address, not a number", 'write it in quotes, such as "0000:41:00.1"')
    found = name(raw)
    match = _PCI_ADDRESS.fullmatch(found.strip())
    return f"{match[1] or '0000:'}{match[2]}".lower() if match else found


def ip_address(raw: Any) -> str:
    found = name(raw).strip()
    try:
        ipaddress.ip_address(found)
    except ValueError:
        raise refuse(raw, "must be an IPv4 or IPv6 address") from None
    return found


def moment(raw: Any) -> datetime:
    """Read a time and convert it to UTC. A time without a zone is in UTC, as in YAML."""
    try:
        found = datetime.fromisoformat(text(raw).strip().upper() if isinstance(raw, str | date) else "")
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise refuse(raw, "must be a time such as 2026-01-31T12:00:00Z") from None
