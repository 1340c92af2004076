"""Plain data as JSON or YAML that a person can read: what is short stays on one line."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

_WIDTH = 110
_LONGEST_INLINE = 90
# Whatever starts otherwise, or is one of these words, some YAML reader takes for a number, a date or a flag.
_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_WORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})


def to_json(data: Any) -> str:
    """What `dump` gave, as JSON in ASCII that ends with a newline."""
    return _json(data, "") + "\n"


def _json(data: Any, indent: str) -> str:
    if _is_inline(data):
        return json.dumps(data)
    inner = indent + "  "
    if isinstance(data, dict):
        lines = [f"{inner}{_json_key(key)}: {_json(value, inner)}" for key, value in data.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _json(item, inner) for item in data) + f"\n{indent}]"


def _json_key(key: object) -> str:
    return json.dumps(key if isinstance(key, str) else json.dumps(key))


def to_yaml(data: Any) -> str:
    """What `dump` gave, as YAML that any reader of version 1.1 or 1.2 takes the same way."""
    import yaml

    def events(value: Any, inline: bool) -> Iterator[yaml.Event]:
        if isinstance(value, dict):
            yield yaml.MappingStartEvent(None, None, True, flow_style=inline)
            for key, item in value.items():
                yield from events(key, True)
                yield from events(item, inline or _is_inline(item))
            yield yaml.MappingEndEvent()
        elif isinstance(value, list | tuple):
            yield yaml.SequenceStartEvent(None, None, True, flow_style=inline)
            for item in value:
                yield from events(item, inline or _is_inline(item))
            yield yaml.SequenceEndEvent()
        elif isinstance(value, str):
            bare = _BARE.fullmatch(value) and value.lower() not in _WORDS
            yield yaml.ScalarEvent(None, None, (True, True), str.__str__(value), style=None if bare else '"')
        else:
            yield yaml.ScalarEvent(None, None, (True, False), _yaml_word(value))

    def stream() -> Iterator[yaml.Event]:
        yield from (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
        yield from events(data, inline=False)
        yield from (yaml.DocumentEndEvent(), yaml.StreamEndEvent())

    dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.emit(stream(), Dumper=dumper, width=_WIDTH, allow_unicode=True))


def _yaml_word(value: object) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(float(value)).replace("inf", ".inf").replace("nan", ".nan")
    word = json.dumps(value)
    # YAML 1.1 takes 1e+22 for text.
    return word.replace("e", ".0e") if isinstance(value, float) and "." not in word else word


def _is_inline(data: Any) -> bool:
    """Single values, lists of numbers (the cores of a cell, too), and other short and flat collections."""
    if isinstance(data, dict):
        parts = list(data.values())
    elif isinstance(data, list | tuple):
        parts = [part for item in data for part in (item if isinstance(item, list | tuple) else [item])]
    else:
        return True
    if any(isinstance(part, dict | list | tuple) for part in parts):
        return False
    if not isinstance(data, dict) and all(type(part) is int for part in parts):
        return True
    return len(repr(data)) <= _LONGEST_INLINE
