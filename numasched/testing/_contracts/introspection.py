"""Inspecting a plugin's code, for the constants that it compares with and the state that it shares."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numasched.model import Code
from numasched.model._internal import FrozenDict
from numasched.plugins import Plugin

_MAX_CONSTANTS = 8
_MAX_WORD_LENGTH = 64
_MAX_NUMBER = 10**15

_MAX_ITEMS = 32


def reachable(plugin: Plugin) -> list[Any]:
    """List the plugin's options and attributes, and the constants and globals that its methods use."""
    group = getattr(plugin.conf, plugin.option_group)
    roots = [
        *(getattr(group, option.dest) for option in plugin.options),
        *vars(plugin).values(),
        *(value for cls in _own_classes(plugin) for value in _attributes(cls).values()),
    ]
    modules = {root.__module__ for root in roots if isinstance(root, FunctionType | staticmethod)}
    seen: dict[int, Any] = {}
    return [value for root in roots for value in _walk(root, modules, seen)]


class SharedState:
    """The state that a plugin keeps outside its instance: in its class, its module or a closure."""

    def __init__(self, plugin: Plugin) -> None:
        self._classes = {cls: _attributes(cls) for cls in _own_classes(plugin)}
        self._containers = [
            (value, copy.copy(value))
            for value in reachable(plugin)
            if isinstance(value, list | set | dict) and not isinstance(value, FrozenDict)
        ]

    def restore(self) -> None:
        for cls, attributes in self._classes.items():
            for name, value in attributes.items():
                if vars(cls).get(name) is not value:
                    setattr(cls, name, value)
        for container, content in self._containers:
            if isinstance(container, list):
                container[:] = content
            elif _identities(container) != _identities(content):  # other threads may read it
                container.clear()
                container.update(content)


def _identities(container: Any) -> list[int]:
    return sorted(map(id, [*container, *(container.values() if isinstance(container, dict) else ())]))


def _own_classes(plugin: Plugin) -> list[type]:
    ours = ("._base", "._plugin")
    return [
        cls
        for cls in type(plugin).__mro__
        if not (cls.__module__.startswith("numasched.") and cls.__module__.endswith(ours))
    ]


def _attributes(cls: type) -> dict[str, Any]:
    return {name: value for name, value in vars(cls).items() if not name.startswith("__")}


def _walk(value: Any, modules: set[str], seen: dict[int, Any]) -> Iterator[Any]:
    if id(value) not in seen:
        seen[id(value)] = value
        yield value
        for part in _parts(value, modules):
            yield from _walk(part, modules, seen)


def _parts(value: Any, modules: set[str]) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()][:_MAX_ITEMS]
    if isinstance(value, Set):
        return sorted(value, key=repr)[:_MAX_ITEMS]
    if isinstance(value, list | tuple):
        return list(value[:_MAX_ITEMS])
    if isinstance(value, CodeType):
        return list(value.co_consts)
    function = value.fget if isinstance(value, property) else value
    function = inspect.unwrap(function) if callable(function) else function
    if not isinstance(function, FunctionType) or function.__module__ not in modules:
        return []
    parts = [function.__code__, *map(function.__globals__.get, _names_in(function.__code__))]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            parts.append(cell.cell_contents)
    return parts


def _names_in(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names_in(part)]
    return [*code.co_names, *inner]


class Constants(NamedTuple):
    """The words and numbers that a plugin is likely to compare with."""

    words: list[str]
    numbers: list[float]  # also each plus and minus one


def constants_of(plugin: Plugin) -> Constants:
    found = reachable(plugin)
    words = [leaf for leaf in found if isinstance(leaf, str) and _is_word(leaf)]
    numbers = [leaf for leaf in found if type(leaf) in (int, float) and _is_usable(leaf)]
    near = [
        number + step for number in list(dict.fromkeys(numbers))[: _MAX_CONSTANTS // 2] for step in (0, 1, -1)
    ]
    return Constants(list(dict.fromkeys(words))[:_MAX_CONSTANTS], list(dict.fromkeys(near)))


def _is_word(text: str) -> bool:
    plain = text.isprintable() and " " not in text and any(map(str.isalnum, text))
    return plain and len(text) <= _MAX_WORD_LENGTH and not isinstance(text, Code)


def _is_usable(number: float) -> bool:
    return abs(number) < _MAX_NUMBER and math.isfinite(number)
