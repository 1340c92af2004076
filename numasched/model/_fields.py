"""Copying model objects by the names of their fields, so that adding a field is safe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs

T = TypeVar("T")


def field_names(model: type[Any], *, without: str = "") -> tuple[str, ...]:
    """Return the fields that the constructor takes."""
    return tuple(field.name for field in attrs.fields(model) if field.init and field.name != without)


def copier(model: type[T], copied: Sequence[str]) -> Callable[..., T]:
    """Make a function ``copy(source, **fields)`` that builds a ``model`` from the ``copied`` fields.

    Other fields get their defaults, unless they are given. The function is for hot paths: it skips the
    constructor and its converters, so its arguments must be frozen already.
    """
    return _generate(model, copied, ["source"], "pass")


def builder(model: type[T]) -> Callable[..., T]:
    """Make a constructor that takes keywords and, like a `copier`, runs no converters."""
    last_step = "made.__attrs_post_init__()" if hasattr(model, "__attrs_post_init__") else "pass"
    return _generate(model, (), [], last_step)


def _generate(model: type[T], copied: Sequence[str], required: list[str], last_step: str) -> Callable[..., T]:
    # Setting a frozen object's slots one call at a time is several times slower than plain assignment.
    # So the object starts as a subclass that allows assignment, and then changes its class.
    unfrozen = type(model.__name__, (model,), {"__slots__": (), **_ASSIGNABLE})
    scope: dict[str, Any] = {
        "__name__": __name__,
        "new": object.__new__,
        "unfrozen": unfrozen,
        "model": model,
    }
    optional, lines = [], ["made = new(unfrozen)"]
    for field in attrs.fields(model):  # type: ignore[arg-type]
        name = field.name
        if name in copied:
            optional.append(f"{name}=...")
            lines.append(f"made.{name} = source.{name} if {name} is ... else {name}")
            continue
        if field.default is attrs.NOTHING or type(field.default) is attrs.Factory:
            required.append(name)
        else:
            scope[f"default_{name}"] = field.default
            optional.append(f"{name}=default_{name}")
        lines.append(f"made.{name} = {name}")
    body = "\n    ".join([*lines, "made.__class__ = model", last_step, "return made"])
    # The fields are not keyword-only, because Python looks up each default of such a parameter in a dict.
    exec(f"def make({', '.join(required + optional)}):\n    {body}", scope)
    make: Callable[..., T] = scope["make"]
    return make


_ASSIGNABLE = {"__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
