"""Readers of mappings with fixed keys."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidInput, did_you_mean, under
from numasched.formats._documents.fields.containers import entries_of
from numasched.formats._documents.fields.scalars import Read, version
from numasched.model import Host
from numasched.model._internal import Checkable, FrozenDict, checked_form, remember_check, trusted

T = TypeVar("T")

_MAX_KEYS_LISTED = 12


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
                if found is not value and not _unchanged(value, found):
                    return False
        except InvalidInput:
            return False
        return True

    return read


_version: Read[object] = record(dict, {"version": version})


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


def _unchanged(given: Any, found: Any) -> bool:
    """Return whether a reader converted nothing. ``==`` would miss 2.0 becoming 2, or text an enum."""
    if given is found:
        return True
    kind = type(given)
    if kind is not type(found):
        return False
    if kind is tuple:
        return len(given) == len(found) and all(map(_unchanged, given, found))
    if kind is FrozenDict:
        return _unchanged((*given, *given.values()), (*found, *found.values()))
    # A reader returns the same model object that it was given, unless it had to convert a field.
    return not attrs.has(kind) and bool(given == found)
