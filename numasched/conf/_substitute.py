"""Expand oslo.config's ``$name`` and ``${group.name}`` references."""

from __future__ import annotations

import re
from collections.abc import Callable

from numasched.conf._layer import Key, group_key

MAX_VALUE_LENGTH = 2**20
_MAX_DEPTH = 20
_REFERENCE = re.compile(r"[\\$]\$|\$([A-Za-z_][\w.]*)|\$\{([A-Za-z_][\w.]*)\}", re.ASCII)


class Substitution:
    """Replaces each reference with the text that ``look_up`` returns.

    An unknown reference is left as written. It may refer to one of Nova's many other defaults, such as
    ``$state_path``, or be part of a password.
    """

    def __init__(self, look_up: Callable[[Key], str | None]) -> None:
        self._look_up = look_up
        self._expanded: dict[Key, str | None] = {}

    def expand(self, text: str, group: str, depth: int = 0) -> str:
        """Expand every reference in ``text``. The message of a `ValueError` never quotes a value."""
        if depth > _MAX_DEPTH:
            raise ValueError("its $ references are circular; write a dollar sign as $$")
        length = len(text)

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            name = match[1] or match[2]
            value = self._value_of(name, group, depth) if name else "$"
            if value is None:
                return match[0]
            length += len(value)
            _check_length(length)
            return value

        _check_length(length)
        return _REFERENCE.sub(replace, text)

    def _value_of(self, reference: str, group: str, depth: int) -> str | None:
        other, dot, name = reference.partition(".")
        for key in [(group_key(other), name)] if dot else [(group, reference), ("DEFAULT", reference)]:
            if key not in self._expanded:
                text = self._look_up(key)
                self._expanded[key] = text and self.expand(text, key[0], depth + 1)
            if self._expanded[key] is not None:
                return self._expanded[key]
        return None


def _check_length(length: int) -> None:
    if length > MAX_VALUE_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_VALUE_LENGTH} characters")
