"""Readers of lists and mappings, made from the readers of their parts."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from itertools import count, islice
from numbers import Real
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidInput, did_you_mean
from numasched.formats._documents.errors import at, refuse, under
from numasched.formats._documents.limits import MAX_ENTRIES, MAX_FREE_FORM_NESTING, MAX_FREE_FORM_VALUES
from numasched.formats._documents.typed import stated_fields, unchanged
from numasched.formats._documents.values import Read, cpu_id, name, number, text, version
from numasched.model import CpuSet
from numasched.model._internal import (
    EMPTY,
    MAX_CPU_ID,
    Checkable,
    FrozenDict,
    checked_form,
    remember_check,
    trusted,
)

T = TypeVar("T")
K = TypeVar("K")

#: What wraps a reader to make its results shared: `shared`, or `unshared`.
Share = Callable[[Read[Any]], Read[Any]]

_CACHE_BYTES = 4 << 20
_ENTRY_BYTES = 256
_MOST_KEYS_LISTED = 12


def entries_of(raw: Any, most: int = MAX_ENTRIES) -> Mapping[Any, Any]:
    if not isinstance(raw, dict | Mapping):
        raise refuse(raw, "must be a mapping of keys to values")
    if len(raw) > most:
        raise InvalidInput(f"has more than the limit of {most} keys")
    return raw


def record(
    build: Callable[..., T],
    readers: Mapping[str, Read[Any]],
    *required: str,
    model: type[Any] | None = None,
    remember: bool = True,
) -> Read[T]:
    """A reader of a mapping with fixed keys, which become the arguments of ``build``. Null means absent.

    It reads an object of the class ``model`` in the same way, and returns that object if no field had to
    be converted. ``model`` is ``build`` itself, if that is a model class. Results are marked as checked,
    unless ``remember`` is false because the caller has more to check.
    """
    needed = frozenset(required)
    if isinstance(build, type) and attrs.has(build):
        model = build
    stated = stated_fields(model) if model else None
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
        if not is_as_read(given):
            found = read(given)
        elif build is not model:
            build(**given)  # it checks the fields against each other
        return remember_check(raw, found) if remember else found

    def is_as_read(given: dict[str, Any]) -> bool:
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
    """A `record` that may be a whole file, and so may have a ``version``, and ``x-`` keys for anchors."""
    read_record = record(build, readers, *required, remember=False)

    def read(raw: Any) -> T:
        if type(raw) is not dict and isinstance(raw, Checkable):
            return read_record(raw)
        entries = entries_of(raw)
        if entries.keys() <= readers.keys():
            return read_record(entries)
        # First, since a newer version explains whatever else would be refused.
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
    if not hint and len(known) <= _MOST_KEYS_LISTED:
        hint = f"the keys are {', '.join(known)}"
    return under(key, InvalidInput("unknown key", hint=hint))


def list_of(read_item: Read[T], most: int = MAX_ENTRIES, named_by: str | None = None) -> Read[tuple[T, ...]]:
    """A reader of a list. An error calls an entry by its value for ``named_by``, else by its index."""

    def read(raw: Any) -> tuple[T, ...]:
        items: list[T] = []
        for item in (
            raw if (type(raw) is list or type(raw) is tuple) and len(raw) <= most else _items_of(raw, most)
        ):
            try:
                items.append(read_item(item))
            except InvalidInput as error:
                raise at(label_of(item, named_by, len(items)), error) from None
        return tuple(items)

    return read


def _items_of(raw: Any, most: int) -> Iterator[Any]:
    if not isinstance(raw, list | tuple | range | Set | Iterator):
        raise refuse(raw, "must be a list", "write it in [ ], or each entry on a line that starts with -")
    too_many = InvalidInput(f"has more than the limit of {most} entries")
    if isinstance(raw, list | tuple) and len(raw) > most:
        raise too_many
    items = iter(raw)
    yield from islice(items, most)
    for _ in items:
        raise too_many


def label_of(item: Any, named_by: str | None, index: int) -> object:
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
    """A list of names. One name may stand alone, unless it looks like several."""
    if isinstance(raw, str | int) and "," not in text(raw):
        return (name(raw),)
    return _names(raw)


def name_set(raw: Any) -> frozenset[str]:
    return frozenset(names(raw))


def table(read_key: Read[K], read_value: Read[T], most: int = MAX_ENTRIES) -> Read[Mapping[K, T]]:
    """A reader of a mapping whose keys are the author's to choose."""

    def read(raw: Any) -> Mapping[K, T]:
        entries: dict[K, T] = {}
        for raw_key, value in entries_of(raw, most).items():
            try:
                key = read_key(raw_key)
                if key in entries:
                    raise InvalidInput("is given twice")
                entries[key] = read_value(value)
            except InvalidInput as error:
                raise under(raw_key, error) from None
        return FrozenDict(entries) if entries else EMPTY

    return read


#: Extra specs, image properties and the like, where OpenStack has only text.
texts = table(name, text)


def cpu_set(raw: Any) -> CpuSet:
    """Nova's spelling, one CPU id, or a list of ids and ranges."""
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


_cpu_spans = list_of(_cpu_span, most=MAX_CPU_ID + 1)


def free_form(known: Mapping[str, Read[Any]] = EMPTY) -> Read[Mapping[str, Any]]:
    """A reader of a mapping that holds whatever JSON can. Only the ``known`` keys have a type."""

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
    """``read``, giving one object for equal results and not reading the same input again.

    A fleet is thousands of copies of a few models of host, so this is where both its time and its memory
    are saved. The cache is bounded: when it is full it starts again.
    """
    by_input: dict[str | bytes, T] = {}
    by_result: dict[T, T] = {}
    size = 0

    def read_once(raw: Any) -> T:
        nonlocal size
        try:
            # The quickest exact fingerprint of plain data: it tells 1 from 1.0 and True. It is never loaded.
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
        twin = by_result.setdefault(found, found)
        if twin is not found and repr(twin) == repr(found):  # in free-form data, 1 equals True
            found = twin
        if key:
            by_input[key] = found
        return found

    return read_once


def unshared(read: Read[T]) -> Read[T]:
    return read
