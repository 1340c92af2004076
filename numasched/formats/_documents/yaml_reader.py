"""Parse YAML to plain data, without YAML's implicit type conversions.

An unquoted word becomes a number only if that number prints as the same word, so nothing is lost: ``0710``,
``0000:41:00.1``, ``1.10`` and ``no`` stay text, and the reader of their key decides what they mean.
Building from the parser's events is also several times quicker than PyYAML's loaders, and lets the limits
stop a file before it is read to its end.
"""

from __future__ import annotations

import re
from typing import Any

import yaml

from numasched.errors import DuplicateKey, InvalidInput
from numasched.formats._documents.limits import MAX_ALIASED_VALUES, MAX_NESTING

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?[0-9]+\.[0-9]+(e[-+][0-9]{1,3})?")
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", f"{_STANDARD}str"}
_OTHER_TAGS = {f"{_STANDARD}{kind}" for kind in ("int", "float", "bool", "null", "timestamp", "seq", "map")}
_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING} levels"
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
# Characters pasted from a web page or a word processor. YAML would silently keep them in the value.
_PASTED = {
    re.compile(f"^{_ODD_SPACE}|:{_ODD_SPACE}|{_ODD_SPACE}$"): "a no-break or invisible space",
    re.compile("^[\u2018\u2019\u201c-\u201e]"): "curly quotes",
}
_LIKELY_CAUSES = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^ *(```|~~~)", "remove the lines of the Markdown fence"),
    (r"^ *(//|/\*)", "JSON has no comments, and those of YAML start with #"),
    (r"^(<{7}|>{7}) ", "the file has a merge conflict"),
    (_ODD_SPACE, "replace the no-break or invisible spaces with ordinary ones"),
)


def parse_yaml(text: str) -> Any:
    """Parse the single document in ``text``. Keys are always text, as in JSON. Empty text gives None."""
    try:
        return _YamlBuilder(text).document()
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InvalidInput(f"line {line} has the control character U+{error.character:04X}") from None


class _YamlBuilder:
    def __init__(self, text: str) -> None:
        parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self._next_event = parser.get_event
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values in it
        self._values = 0
        self._aliased = 0

    def document(self) -> Any:
        found = None
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                data = self._value(self._next_event(), 0)
                if data is not None and found is not None:
                    raise _error(event, "a second document starts here", "a file holds one")
                found = found if data is None else data
        return found

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if event.tag and event.tag not in _TEXT_TAGS and event.tag not in _OTHER_TAGS:
            raise _error(event, f"the tag {event.tag[:80]} is not supported", "if it is text, quote it")
        before = self._values
        self._values += 1
        if kind is yaml.ScalarEvent:
            is_text = event.tag in _TEXT_TAGS if event.tag else event.style
            data = event.value if is_text else _unquoted(event)
        elif depth >= MAX_NESTING:
            raise _error(event, _TOO_DEEP)
        else:
            data = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._list(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = data, self._values - before
        return data

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event, f"the alias *{event.anchor[:80]} has no finished anchor before it")
        data, values = self._anchors[event.anchor]
        self._values += values
        self._aliased += values
        if self._aliased > MAX_ALIASED_VALUES:
            raise _error(event, f"the aliases expand to more than the limit of {MAX_ALIASED_VALUES} values")
        return data

    def _list(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        inherited = None
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            key = self._key(event, depth)
            value = self._value(self._next_event(), depth)
            if key != "<<" or getattr(event, "style", None):
                entries[key] = DuplicateKey(event.start_mark.line + 1) if key in entries else value
            elif inherited is None:
                inherited = _merged(value, event)
            else:
                raise _error(event, "the key << is given twice", "write <<: [*first, *second]")
        return inherited | entries if inherited else entries

    def _key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            raise _error(event, "a key must be text, not a list or a mapping")
        return event.value if type(event) is yaml.ScalarEvent else str(key)


def _unquoted(event: Any) -> Any:
    word = event.value
    if not word.isascii():
        for sign, cause in _PASTED.items():
            if sign.search(word):
                raise _error(event, f"{word[:80]!r} has {cause}", "type it again, or put it in plain quotes")
        return word
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    match = _FLOAT.fullmatch(word)
    return float(word) if match and (match[1] or repr(float(word)) == word) else word


def _merged(sources: Any, event: Any) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _error(event, "<< merges only mappings")
        entries |= source
    return entries


def _error(event: Any, problem: str, hint: str | None = None) -> InvalidInput:
    return InvalidInput(f"line {event.start_mark.line + 1}: {problem}", hint=hint)


def _not_yaml(error: yaml.MarkedYAMLError, text: str) -> InvalidInput:
    mark, opened = error.problem_mark, error.context_mark
    assert mark
    if "nesting depth" in str(error.problem):  # newer versions of libyaml look ahead, and stop first
        return InvalidInput(f"line {mark.line + 1}: {_TOO_DEEP}")
    problem = f"is not valid YAML: line {mark.line + 1}, column {mark.column + 1}: {error.problem}"
    if opened and opened.line != mark.line:
        problem += f" ({error.context} from line {opened.line + 1})"
    near = "\n".join(text.split("\n", mark.line + 1)[max(mark.line - 1, 0) : mark.line + 1])
    hint = next((cause for sign, cause in _LIKELY_CAUSES if re.search(sign, near, re.MULTILINE)), None)
    return InvalidInput(problem, hint=hint)
