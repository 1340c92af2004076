"""Converters from the values that model constructors take to the frozen ones that they keep.

A converter never refuses. It keeps what it cannot convert, and the call that gets the model object then
fails as it does for a document. Each returns at once if it is given the frozen type.

The annotation of a converter's argument is what a type checker allows for the field. It cannot be generic,
which is why some converters differ in nothing else.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, TypeVar

from numasched.model._cpuset import CpuSet
from numasched.model._frozen import FrozenDict, freeze
from numasched.model._limits import MAX_CPU_ID, MAX_NAME_LENGTH

T = TypeVar("T")

LARGEST_NUMBER = 2**63


def _frozen(value: Any) -> Any:
    try:
        return freeze(value)
    except RecursionError:  # it holds itself
        return value


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _items(value: Any, convert: Any = _frozen) -> Any:
    return tuple(map(convert, value)) if _is_list(value) else _frozen(value)


def to_tuple(items: Iterable[T]) -> tuple[T, ...]:
    return items if type(items) is tuple else _items(items)


def to_rows(rows: Iterable[Iterable[T]]) -> tuple[tuple[T, ...], ...]:
    if type(rows) is tuple and (not rows or set(map(type, rows)) == {tuple}):
        return rows
    converted: tuple[tuple[T, ...], ...] = _items(rows, _items)
    return converted


def to_cores(cores: Iterable[Iterable[int]]) -> tuple[tuple[int, ...], ...]:
    return to_rows(cores)


def to_name_rows(rows: Iterable[Iterable[str]]) -> tuple[tuple[str, ...], ...]:
    return rows if type(rows) is tuple and not rows else to_rows(rows)


def to_names(names: Iterable[str]) -> tuple[str, ...]:
    """Convert a list of names. A single name becomes a list of one, not a list of its letters."""
    if type(names) is tuple:
        return names
    if isinstance(names, str) and _is_name(names) and "," not in names:
        return (names,)
    return to_tuple(names)


def to_name_set(names: Iterable[str]) -> frozenset[str]:
    if type(names) is frozenset:
        return names
    listed: Any = to_names(names)
    # A list with a doubtful name keeps its order, so that the error can say which entry is wrong.
    return frozenset(listed) if type(listed) is tuple and all(map(_is_name, listed)) else listed


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()


def to_numbered(entries: Mapping[int, int]) -> Mapping[int, int]:
    return entries if isinstance(entries, FrozenDict) else _frozen(entries)


def to_amounts(entries: Mapping[str, int]) -> Mapping[str, int]:
    return entries if isinstance(entries, FrozenDict) else _frozen(entries)


def to_metrics(entries: Mapping[str, float]) -> Mapping[str, float]:
    return entries if isinstance(entries, FrozenDict) else _frozen(entries)


def to_data(entries: Mapping[str, Any]) -> Mapping[str, Any]:
    return entries if isinstance(entries, FrozenDict) else _frozen(entries)


def to_texts(entries: Mapping[str, str | float]) -> Mapping[str, str]:
    """Convert extra specs and the like, whose values OpenStack keeps as text."""
    kept: Any = entries
    if not isinstance(entries, FrozenDict) and isinstance(entries, Mapping):
        kept = FrozenDict({key: text if type(text) is str else _text(text) for key, text in entries.items()})
    converted: Mapping[str, str] = to_data(kept)
    return converted


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    is_number: bool = isinstance(value, Real)
    return str(value) if is_number and abs(value) <= LARGEST_NUMBER else _frozen(value)


def to_text_groups(groups: Iterable[Mapping[str, str | float]]) -> tuple[Mapping[str, str], ...]:
    converted: tuple[Mapping[str, str], ...] = _items(groups, to_texts)
    return converted


def to_cpus(cpus: Iterable[int] | str) -> CpuSet:
    return cpus if type(cpus) is CpuSet else _cpus(cpus)


def to_optional_cpus(cpus: Iterable[int] | str | None) -> CpuSet | None:
    return cpus if cpus is None or type(cpus) is CpuSet else _cpus(cpus)


def to_cpu_groups(groups: Iterable[Iterable[int] | str]) -> tuple[CpuSet, ...]:
    converted: tuple[CpuSet, ...] = _items(groups, to_cpus)
    return converted


def _cpus(value: Any) -> Any:
    if isinstance(value, str):
        try:
            return CpuSet.parse(value)
        except ValueError:
            return value
    ids = _items(value)
    sound = type(ids) is tuple and all(map(is_cpu_id, ids)) and len(set(ids)) == len(ids)
    return CpuSet(ids) if sound else ids


def is_cpu_id(value: Any) -> bool:
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return whole and 0 <= int(value) <= MAX_CPU_ID


def to_member(options: type[StrEnum], value: object) -> Any:
    """Return the member of an enumeration that has this value, ignoring case."""
    if not isinstance(value, str):
        return _frozen(value)
    spelling = value.strip().lower()
    return next((option for option in options if option.lower() == spelling), value)
