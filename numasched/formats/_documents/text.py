"""Plain data as JSON or YAML that a person can read: what is short stays on one line."""

from __future__ import annotations

import io
import json
import math
import re
from itertools import chain
from typing import Any

_COLLECTIONS = (dict, list, tuple)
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

    stream = io.StringIO()
    dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    emit = dumper(stream, width=_WIDTH, allow_unicode=True).emit

    # Events, since PyYAML's representers take several times as long and hold the whole document twice.
    def write(value: Any, inline: bool) -> None:
        if isinstance(value, str):
            emit(yaml.ScalarEvent(None, None, (True, True), str.__str__(value), style=_quote_for(value)))
        elif isinstance(value, dict):
            inline = inline or (value is not data and _is_inline(value))
            emit(yaml.MappingStartEvent(None, None, True, flow_style=inline))
            for key, item in value.items():
                write(key, inline)
                write(item, inline)
            emit(yaml.MappingEndEvent())
        elif isinstance(value, list | tuple):
            inline = inline or (value is not data and _is_inline(value))
            emit(yaml.SequenceStartEvent(None, None, True, flow_style=inline))
            for item in value:
                write(item, inline)
            emit(yaml.SequenceEndEvent())
        else:
            emit(yaml.ScalarEvent(None, None, (True, False), _yaml_word(value)))

    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    write(data, inline=False)
    emit(yaml.DocumentEndEvent())
    emit(yaml.StreamEndEvent())
    return stream.getvalue()


def _quote_for(text: str) -> str | None:
    return None if _BARE.fullmatch(text) and text.lower() not in _WORDS else '"'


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
    if not isinstance(data, _COLLECTIONS):
        return True
    if isinstance(data, dict):
        kinds = set(map(type, data.values()))
    else:
        kinds = set(map(type, data))
        if kinds == {list}:
            kinds = set(map(type, chain.from_iterable(data)))
        if kinds == {int}:
            return True
    if any(issubclass(kind, _COLLECTIONS) for kind in kinds):
        return False
    return len(repr(data)) <= _LONGEST_INLINE
