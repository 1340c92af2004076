"""Model objects as input. They go through the readers of their documents, which hold all the rules."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import attrs

from numasched.model import Host
from numasched.model._internal import FrozenDict


def stated_fields(model: type[Any]) -> Callable[[Any], dict[str, Any]]:
    """A function that gives an object's fields as a document would state them: without the defaults."""
    defaults = {field.name: field.default for field in attrs.fields(model) if field.init}
    names, unstated, values_of = tuple(defaults), tuple(defaults.values()), attrgetter(*defaults)

    def stated(source: Any) -> dict[str, Any]:
        # Identity, not equality: False equals the default 0, and is no number.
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
    """Whether a reader found nothing to convert. Equality would not tell 2.0 from 2, or text from an enum."""
    if given is found:
        return True
    kind = type(given)
    if kind is not type(found):
        return False
    if kind is tuple:
        return len(given) == len(found) and all(map(unchanged, given, found))
    if kind is FrozenDict:
        return unchanged((*given, *given.values()), (*found, *found.values()))
    # A reader returns the very model object that it was given, unless it had to convert a field.
    return not attrs.has(kind) and bool(given == found)
