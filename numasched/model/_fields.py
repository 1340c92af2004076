"""Copying model objects by the names of their fields, so that adding a field is safe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import attrs

T = TypeVar("T")


def field_names(model: type[Any], *, without: str = "") -> tuple[str, ...]:
    """The fields that the constructor takes."""
    return tuple(field.name for field in attrs.fields(model) if field.init and field.name != without)


def copier(model: type[T], copied: Sequence[str]) -> Callable[..., T]:
    """A function ``copy(source, **fields)`` that makes a ``model`` with the ``copied`` fields of ``source``.

    Other fields have their defaults, unless they are given by attribute name. It is for hot paths, so it
    skips the constructor and its converters: what it is given must be frozen already.
    """
    fields = attrs.fields(model)  # type: ignore[arg-type]
    setters = {field.name: getattr(model, field.name).__set__ for field in fields}
    others = [field for field in fields if field.name not in copied]
    defaults = tuple([field.default for field in others])
    if any(default is attrs.NOTHING or type(default) is attrs.Factory for default in defaults):
        raise TypeError(f"each field of {model.__name__} must be copied or have a constant default")
    in_order = [setters[name] for name in (*copied, *[field.name for field in others])]
    values_of = attrgetter(*copied)

    def copy(source: object, **given: object) -> T:
        made = object.__new__(model)
        for set_field, value in zip(in_order, values_of(source) + defaults):  # noqa: B905
            set_field(made, value)
        for name, value in given.items():
            setters[name](made, value)
        return made

    return copy


def unconverting_init(model: type[Any]) -> Callable[..., None]:
    """The ``__init__`` of ``model`` by keyword and without converters, for values that are frozen already."""
    fields = {
        field.name: attrs.field(default=field.default, init=field.init, kw_only=True)
        for field in attrs.fields(model)
    }
    body = {name: value for name, value in vars(model).items() if name == "__attrs_post_init__"}
    twin: Any = attrs.make_class(model.__name__, fields, class_body=body, frozen=True, slots=True, eq=False)
    init: Callable[..., None] = twin.__init__
    return init
