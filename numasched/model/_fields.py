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
    # Setting a frozen object's slots one call at a time is several times slower than plain assignment.
    # So the copy starts as a subclass that allows assignment, and then changes its class.
    unfrozen = type(model.__name__, (model,), {"__slots__": (), **_ASSIGNABLE})
    scope: dict[str, Any] = {"new": object.__new__, "unfrozen": unfrozen, "model": model, "SAME": object()}
    parameters, lines = [], []
    for field in attrs.fields(model):  # type: ignore[arg-type]
        name = field.name
        if name in copied:
            parameters.append(f"{name}=SAME")
            lines.append(f"made.{name} = source.{name} if {name} is SAME else {name}")
        elif field.default is attrs.NOTHING or type(field.default) is attrs.Factory:
            raise TypeError(f"{model.__name__}.{name} must be copied or have a constant default")
        else:
            scope[f"default_{name}"] = field.default
            parameters.append(f"{name}=default_{name}")
            lines.append(f"made.{name} = {name}")
    body = "\n    ".join(["made = new(unfrozen)", *lines, "made.__class__ = model", "return made"])
    exec(f"def copy(source, {', '.join(parameters)}):\n    {body}", scope)
    copy: Callable[..., T] = scope["copy"]
    return copy


_ASSIGNABLE = {"__setattr__": object.__setattr__, "__delattr__": object.__delattr__}


def unconverting_init(model: type[Any]) -> Callable[..., None]:
    """Make an ``__init__`` for ``model`` that takes keywords and runs no converters."""
    fields = {
        field.name: attrs.field(default=field.default, init=field.init, kw_only=True)
        for field in attrs.fields(model)
    }
    body = {name: value for name, value in vars(model).items() if name == "__attrs_post_init__"}
    twin: Any = attrs.make_class(model.__name__, fields, class_body=body, frozen=True, slots=True, eq=False)
    init: Callable[..., None] = twin.__init__
    return init
