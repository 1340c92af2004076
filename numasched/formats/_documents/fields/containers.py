"""Readers of lists, sets, and mappings with arbitrary keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from itertools import count, islice
from numbers import Real
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidInput, at, refuse, refuse_repeats, under
from numasched.formats._documents.fields.scalars import Read, cpu_id, name, number, text
from numasched.formats._documents.limits import MAX_ENTRIES, MAX_FREE_FORM_NESTING, MAX_FREE_FORM_VALUES
from numasched.model import CpuSet
from numasched.model._internal import EMPTY, MAX_CPU_ID, MAX_LABELS, FrozenDict

T = TypeVar("T")
K = TypeVar("K")


def entries_of(raw: Any, limit: int = MAX_ENTRIES) -> Mapping[Any, Any]:
    """Check that ``raw`` is a mapping of at most ``limit`` keys, and return it."""
    if not isinstance(raw, dict | Mapping):
        raise refuse(raw, "must be a mapping of keys to values")
    if len(raw) > limit:
        raise InvalidInput(f"has more than the limit of {limit} keys")
    return raw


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


def names(raw: Any) -> tuple[str, ...]:
    """Read a list of names. A single name needs no list, unless it contains a comma."""
    if isinstance(raw, str | int) and "," not in text(raw):
        return (name(raw),)
    return _names(raw)


def name_set(raw: Any) -> frozenset[str]:
    return frozenset(names(raw))


def host_names(raw: Any) -> tuple[str, ...]:
    hosts = names(raw)
    refuse_repeats(hosts, "this host is listed twice")
    return hosts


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
