"""Field readers, from which the reader of each document is built.

A reader is a function that takes parsed data, and returns the model's type or raises `InvalidInput`. The
key decides a value's type: ``"4"`` is a number where a number is expected, and ``101`` is a name where a
name is. A reader knows only its own value. The readers above it add their keys as the error passes through
them, so a valid document pays nothing for error paths.
"""

from __future__ import annotations

import ipaddress
import marshal
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from datetime import UTC, date, datetime
from enum import StrEnum
from itertools import count, islice
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

import attrs

from numasched.errors import InvalidFleet, InvalidInput, as_error, at, did_you_mean, refuse, under
from numasched.formats._documents.limits import (
    MAX_ENTRIES,
    MAX_FREE_FORM_NESTING,
    MAX_FREE_FORM_VALUES,
    MAX_TEXT_LENGTH,
)
from numasched.model import CpuSet, Host
from numasched.model._internal import (
    EMPTY,
    LARGEST_NUMBER,
    MAX_AMOUNT,
    MAX_CELL_ID,
    MAX_CPU_ID,
    MAX_LABELS,
    MAX_NAME_LENGTH,
    MAX_RATIO,
    Checkable,
    FrozenDict,
    checked_form,
    remember_check,
    trusted,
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


K = TypeVar("K")

#: A wrapper that decides whether a reader caches its results: `shared` or `unshared`.
Share = Callable[[Read[Any]], Read[Any]]

_CACHE_BYTES = 4 << 20
_ENTRY_BYTES = 256
_MAX_KEYS_LISTED = 12


def entries_of(raw: Any, limit: int = MAX_ENTRIES) -> Mapping[Any, Any]:
    """Check that ``raw`` is a mapping of at most ``limit`` keys, and return it."""
    if not isinstance(raw, dict | Mapping):
        raise refuse(raw, "must be a mapping of keys to values")
    if len(raw) > limit:
        raise InvalidInput(f"has more than the limit of {limit} keys")
    return raw


def record(
    build: Callable[..., T],
    readers: Mapping[str, Read[Any]],
    *required: str,
    model: type[Any] | None = None,
    remember: bool = True,
) -> Read[T]:
    """Build a reader of a mapping with fixed keys, which become arguments of ``build``. Null means absent.

    The reader also accepts an object of the class ``model``, and returns that same object if no field needs
    converting. If ``build`` is a model class, it is the ``model``. Results are marked as checked; pass
    ``remember=False`` if the caller has more to check.
    """
    needed = frozenset(required)
    if isinstance(build, type) and attrs.has(build):
        model = build
    stated = _non_default_fields(model) if model else None
    remember = remember and model is not None and issubclass(model, Checkable)

    def read(raw: Any) -> T:
        entries = raw
        if type(raw) is not dict:
            if model and stated and isinstance(raw, model):
                known: T | None = checked_form(raw)
                return known or read_object(raw, stated(raw))
            entries = entries_of(raw)
        fields = {}
        for key, value in entries.items():
            if key not in readers:
                raise _unknown_key(key, value, readers)
            if value is not None:
                try:
                    fields[key] = readers[key](value)
                except InvalidInput as error:
                    raise under(key, error) from None
        if not fields.keys() >= needed:
            raise InvalidInput("is required", key=next(key for key in required if key not in fields))
        return trusted(build(**fields)) if remember else build(**fields)

    def read_object(raw: T, given: dict[str, Any]) -> T:
        found = raw
        if not needs_no_conversion(given):
            found = read(given)
        elif build is not model:
            build(**given)  # it checks the fields against each other
        return remember_check(raw, found) if remember else found

    def needs_no_conversion(given: dict[str, Any]) -> bool:
        try:
            for key, value in given.items():
                if value is None:
                    return False
                found = readers[key](value)
                if found is not value and not unchanged(value, found):
                    return False
        except InvalidInput:
            return False
        return True

    return read


def document(build: Callable[..., T], readers: Mapping[str, Read[Any]], *required: str) -> Read[T]:
    """Build a `record` reader for a whole file, which may also have a ``version`` and ``x-`` keys."""
    read_record = record(build, readers, *required, remember=False)

    def read(raw: Any) -> T:
        if type(raw) is not dict and isinstance(raw, Checkable):
            return read_record(raw)
        entries = entries_of(raw)
        if entries.keys() <= readers.keys():
            return read_record(entries)
        # Check the version first: a newer version is the real cause of any unknown keys.
        _version({"version": entries.get("version")})
        return read_record({key: value for key, value in entries.items() if not _is_preamble(key)})

    return read


def _is_preamble(key: object) -> bool:
    return isinstance(key, str) and (key == "version" or key.startswith("x-"))


def _unknown_key(key: object, value: object, known: Collection[str]) -> InvalidInput:
    hint = did_you_mean(key, known) if isinstance(key, str) else None
    if isinstance(key, str) and value is None:
        if key.lstrip("^")[:1].isdecimal():
            hint = "inside { }, a comma ends a value: put the value before it in quotes"
        elif key.partition(":")[0] in known and ":" in key:
            hint = "put a space after the colon"
    if not hint and len(known) <= _MAX_KEYS_LISTED:
        hint = f"the keys are {', '.join(known)}"
    return under(key, InvalidInput("unknown key", hint=hint))


def list_of(read_item: Read[T], limit: int = MAX_ENTRIES, named_by: str | None = None) -> Read[tuple[T, ...]]:
    """Build a reader of a list. Errors identify an entry by its ``named_by`` key, or else by its index."""

    def read(raw: Any) -> tuple[T, ...]:
        items: list[T] = []
        for item in (
            raw if (type(raw) is list or type(raw) is tuple) and len(raw) <= limit else _items_of(raw, limit)
        ):
            try:
                items.append(read_item(item))
            except InvalidInput as error:
                raise at(label_of(item, named_by, len(items)), error) from None
        return tuple(items)

    return read


def _items_of(raw: Any, limit: int) -> Iterator[Any]:
    if not isinstance(raw, list | tuple | range | Set | Iterator):
        raise refuse(raw, "must be a list", "write it in [ ], or each entry on a line that starts with -")
    too_many = InvalidInput(f"has more than the limit of {limit} entries")
    if isinstance(raw, list | tuple) and len(raw) > limit:
        raise too_many
    items = iter(raw)
    yield from islice(items, limit)
    for _ in items:
        raise too_many


def label_of(item: Any, named_by: str | None, index: int) -> object:
    """Return what identifies a list entry in an error path: its name, its id or its index."""
    label = None
    if named_by and isinstance(item, Mapping):
        label = item.get(named_by)
    elif named_by and attrs.has(type(item)):
        label = getattr(item, named_by, None)
    if type(label) is str and label:
        return label
    return f"{named_by}={label}" if type(label) is int and label.bit_length() < 64 else index


_names = list_of(name)
_version: Read[object] = record(dict, {"version": version})


def names(raw: Any) -> tuple[str, ...]:
    """Read a list of names. A single name needs no list, unless it contains a comma."""
    if isinstance(raw, str | int) and "," not in text(raw):
        return (name(raw),)
    return _names(raw)


def name_set(raw: Any) -> frozenset[str]:
    return frozenset(names(raw))


def table(read_key: Read[K], read_value: Read[T], limit: int = MAX_ENTRIES) -> Read[Mapping[K, T]]:
    """Build a reader of a mapping with arbitrary keys."""

    def read(raw: Any) -> Mapping[K, T]:
        entries: dict[K, T] = {}
        for raw_key, value in entries_of(raw, limit).items():
            try:
                key = read_key(raw_key)
                if key in entries:
                    raise InvalidInput("is given twice")
                entries[key] = read_value(value)
            except InvalidInput as error:
                raise under(raw_key, error) from None
        return FrozenDict(entries) if entries else EMPTY

    return read


#: Reads a mapping whose values OpenStack stores as text, such as extra specs or image properties.
texts = table(name, text)
#: Reads a host's labels.
labels = table(name, lambda raw: name(text(raw)), MAX_LABELS)


def cpu_set(raw: Any) -> CpuSet:
    """Read a CPU set: Nova's syntax (``0-7,^3``), one CPU id, or a list of ids and ranges."""
    if isinstance(raw, str):
        try:
            return CpuSet.parse(text(raw))
        except ValueError as error:
            raise refuse(raw, str(error)) from None
    if type(raw) is CpuSet and raw.bits.bit_length() <= MAX_CPU_ID + 1:
        return raw
    if isinstance(raw, Real):
        return CpuSet([cpu_id(raw)])
    if not isinstance(raw, list | tuple | range | Set):
        raise refuse(raw, "must be a set of CPUs, such as 0-7,^3 or [0, 1]")
    bits = 0
    for part in _cpu_spans(raw):
        if bits & part:
            raise refuse(raw, f"lists CPU {CpuSet.from_bits(bits & part)} twice")
        bits |= part
    return CpuSet.from_bits(bits)


def _cpu_span(raw: Any) -> int:
    return cpu_set(raw).bits if isinstance(raw, str) and "-" in raw and "^" not in raw else 1 << cpu_id(raw)


_cpu_spans = list_of(_cpu_span, MAX_CPU_ID + 1)


def free_form(known: Mapping[str, Read[Any]] = EMPTY) -> Read[Mapping[str, Any]]:
    """Build a reader of a mapping of any JSON data. Only the ``known`` keys have a fixed type."""

    def read(raw: Any) -> Mapping[str, Any]:
        entries = dict(_any_data(entries_of(raw), 0, count()))
        for key in known.keys() & entries.keys():
            if entries[key] is None:
                del entries[key]
                continue
            try:
                entries[key] = known[key](entries[key])
            except InvalidInput as error:
                raise under(key, error) from None
        return FrozenDict(entries) if entries else EMPTY

    return read


def _any_data(raw: Any, depth: int, values: Iterator[int]) -> Any:
    if next(values) > MAX_FREE_FORM_VALUES:
        raise InvalidInput(f"holds more than the limit of {MAX_FREE_FORM_VALUES} values")
    if raw is None or isinstance(raw, bool):
        return raw
    if isinstance(raw, Real):
        return number(raw)
    if not isinstance(raw, Mapping | list | tuple):
        return text(raw)
    if depth >= MAX_FREE_FORM_NESTING:
        raise InvalidInput(f"is nested deeper than the limit of {MAX_FREE_FORM_NESTING} levels")

    def read_part(part: Any) -> Any:
        return _any_data(part, depth + 1, values)

    return table(text, read_part)(raw) if isinstance(raw, Mapping) else list_of(read_part)(raw)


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


def _non_default_fields(model: type[Any]) -> Callable[[Any], dict[str, Any]]:
    """Build a function that returns an object's fields as a document has them: without defaults."""
    defaults = {field.name: field.default for field in attrs.fields(model) if field.init}
    names, unstated, values_of = tuple(defaults), tuple(defaults.values()), attrgetter(*defaults)

    def stated(source: Any) -> dict[str, Any]:
        # Compare by identity: False equals the default 0, but must be rejected as a number.
        fields = {
            name: value
            for name, value, default in zip(names, values_of(source), unstated)  # noqa: B905
            if value is not default
        }
        if model is Host and source.cells:  # these are then derived
            fields.pop("vcpus", None)
            fields.pop("memory_mb", None)
        return fields

    return stated


def unchanged(given: Any, found: Any) -> bool:
    """Return whether a reader converted nothing. ``==`` would miss 2.0 becoming 2, or text an enum."""
    if given is found:
        return True
    kind = type(given)
    if kind is not type(found):
        return False
    if kind is tuple:
        return len(given) == len(found) and all(map(unchanged, given, found))
    if kind is FrozenDict:
        return unchanged((*given, *given.values()), (*found, *found.values()))
    # A reader returns the same model object that it was given, unless it had to convert a field.
    return not attrs.has(kind) and bool(given == found)
