"""From a written value to a typed, frozen one. Every `ValueError` here has a cause that quotes nothing."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from oslo_config import cfg, types

from numasched._io import SAVE_AS_UTF8
from numasched.errors import did_you_mean

MAX_ITEMS = 20_000


class ReadOnlyMapping(Mapping[str, Any]):
    """The value of a dict option. Unlike a mapping proxy, it can be pickled."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


def frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return ReadOnlyMapping({key: frozen(item) for key, item in value.items()})
    return value


def swallowed_options(text: str) -> list[str]:
    """The names of ``name = value`` lines that indentation made part of the value above them."""
    return re.findall(r"(?<!,)\n([A-Za-z_]\w*)[ \t]*=", text)


def convert(opt: cfg.Opt, value: Any, expand: Callable[[str], str]) -> Any:
    """One value of an option, or one entry of a repeated option. None means that it is not set."""
    if value is None:
        return None
    try:
        prepared = _prepared(opt, value, expand)
    except (TypeError, RecursionError):
        raise ValueError(_expectation(opt.type, value)) from None
    if prepared == "" and (opt.multi or opt.default is None):
        return None
    try:
        typed = opt.type(prepared)
    except (ValueError, TypeError, AttributeError):
        raise ValueError(_expectation(opt.type, value)) from None
    if isinstance(typed, float) and not math.isfinite(typed):
        raise ValueError("must be a finite number")
    return frozen([item for item in typed if item != ""] if isinstance(typed, list) else typed)


def _prepared(opt: cfg.Opt, value: Any, expand: Callable[[str], str]) -> Any:
    """The value in a form that oslo's types check. They trust Python values, taking True for 1."""
    if isinstance(value, Mapping):
        if isinstance(opt.type, types.Dict):
            return {str(key): opt.type.value_type(_text(item, expand)) for key, item in value.items()}
        if opt.multi:
            return json.dumps(dict(value))
    if isinstance(value, list | tuple | Set) and isinstance(opt.type, types.List):
        items = [_text(item, expand).strip() for item in value]
        return sorted(items) if isinstance(value, Set) else items
    return _text(value, expand)


def _text(value: Any, expand: Callable[[str], str]) -> str:
    if isinstance(value, list | tuple | Set | Mapping | bytes):
        raise TypeError
    if not isinstance(value, str):
        return str(value)
    if swallowed_options(value):
        raise ValueError("the indented option below it is read as part of this value; remove the indentation")
    text = expand(value)
    if "\ufffd" in text:
        raise ValueError(f"has a character that is not valid UTF-8; {SAVE_AS_UTF8}")
    if text.count(",") > MAX_ITEMS:
        raise ValueError(f"has more than the limit of {MAX_ITEMS} items")
    return text


def _expectation(kind: object, value: object) -> str:
    wanted = _description(kind)
    if not isinstance(value, str):
        return f"must be {wanted}"
    if re.search(r"\s[#;]", value):
        return f"must be {wanted}; a comment needs a line of its own"
    hint = did_you_mean(value, map(str, getattr(kind, "choices", None) or ()))
    return f"must be {wanted}; {hint}" if hint else f"must be {wanted}"


def _description(kind: object) -> str:
    if choices := getattr(kind, "choices", None):
        return f"one of {', '.join(map(str, choices))}"
    if isinstance(kind, types.Boolean):
        return "true or false"
    if isinstance(kind, types.Number):
        noun = "a whole number" if isinstance(kind, types.Integer) else "a number"
        bounds = [("at least", kind.min), ("at most", kind.max)]
        return ", ".join([noun, *(f"{word} {bound}" for word, bound in bounds if bound is not None)])
    if isinstance(kind, types.List):
        return f"a list with commas between its items, each {_description(kind.item_type)}"
    if isinstance(kind, types.Dict):
        return "name:value pairs with commas between them"
    if isinstance(kind, types.String):
        return f"text that matches {kind.regex.pattern}" if kind.regex else "text"
    return f"a valid {getattr(kind, 'type_name', 'value')}"
