"""The words and numbers that a plugin is likely to compare things with."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numasched.model import Code
from numasched.plugins import Plugin

_MOST = 8
_LONGEST_WORD = 64
_MOST_ITEMS = 32
_LARGEST_NUMBER = 10**15


class Constants(NamedTuple):
    words: list[str]
    numbers: list[float]  # each with its neighbours


def constants_of(plugin: Plugin) -> Constants:
    """From its options, its attributes, its methods and the globals of its module that those name."""
    group = getattr(plugin.conf, plugin.option_group)
    own = [cls for cls in type(plugin).__mro__ if _is_own(cls)]
    roots = [
        *(getattr(group, option.dest) for option in plugin.options),
        *vars(plugin).values(),
        *(value for cls in own for name, value in vars(cls).items() if not name.startswith("__")),
    ]
    modules = {root.__module__ for root in roots if isinstance(root, FunctionType | staticmethod)}
    seen: set[int] = set()
    found = [leaf for root in roots for leaf in _leaves(root, modules, seen)]
    words = [leaf for leaf in found if isinstance(leaf, str) and _is_word(leaf)]
    numbers = [leaf for leaf in found if type(leaf) in (int, float) and _is_usable(leaf)]
    near = [number + step for number in list(dict.fromkeys(numbers))[: _MOST // 2] for step in (0, 1, -1)]
    return Constants(list(dict.fromkeys(words))[:_MOST], list(dict.fromkeys(near)))


def _is_own(cls: type) -> bool:
    return not (cls.__module__.startswith("numasched.") and cls.__module__.endswith(("._base", "._plugin")))


def _is_word(text: str) -> bool:
    plain = text.isprintable() and " " not in text and any(map(str.isalnum, text))
    return plain and len(text) <= _LONGEST_WORD and not isinstance(text, Code)


def _is_usable(number: float) -> bool:
    return abs(number) < _LARGEST_NUMBER and math.isfinite(number)


def _leaves(value: Any, modules: set[str], seen: set[int]) -> Iterator[Any]:
    if isinstance(value, str | int | float):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value, modules):
            yield from _leaves(part, modules, seen)


def _parts(value: Any, modules: set[str]) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value, *value.values()][:_MOST_ITEMS]
    if isinstance(value, Set):
        return sorted(value, key=repr)[:_MOST_ITEMS]
    if isinstance(value, list | tuple):
        return list(value[:_MOST_ITEMS])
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
