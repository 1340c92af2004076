"""Convert an option's raw value to a typed, immutable one.

The messages here never quote the value, because it may be a secret.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Set
from typing import Any

from oslo_config import cfg, types

from numasched.errors import did_you_mean
from numasched.model._internal import freeze

MAX_ITEMS = 20_000


def indented_options(text: str) -> list[str]:
    """Return the names of ``name = value`` lines that were indented, and so became part of this value."""
    return re.findall(r"(?<!,)\n([A-Za-z_]\w*)[ \t]*=", text)


def convert(opt: cfg.Opt, value: Any, expand: Callable[[str], str]) -> Any:
    """Convert an option's value, or one entry of a repeated option. None means that it is not set."""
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
    return freeze([item for item in typed if item != ""] if isinstance(typed, list) else typed)


def _prepared(opt: cfg.Opt, value: Any, expand: Callable[[str], str]) -> Any:
    """Turn Python values into text. oslo's types check only text: they would accept True as a number."""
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
    if indented_options(value):
        raise ValueError("the indented option below it is read as part of this value; remove the indentation")
    text = expand(value)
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
