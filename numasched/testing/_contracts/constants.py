"""The words and numbers that a plugin is likely to compare things with."""

from __future__ import annotations

import math
from typing import NamedTuple

from numasched.model import Code
from numasched.plugins import Plugin
from numasched.testing._contracts.reach import reachable

_MOST = 8
_LONGEST_WORD = 64
_LARGEST_NUMBER = 10**15


class Constants(NamedTuple):
    words: list[str]
    numbers: list[float]  # each with its neighbours


def constants_of(plugin: Plugin) -> Constants:
    found = reachable(plugin)
    words = [leaf for leaf in found if isinstance(leaf, str) and _is_word(leaf)]
    numbers = [leaf for leaf in found if type(leaf) in (int, float) and _is_usable(leaf)]
    near = [number + step for number in list(dict.fromkeys(numbers))[: _MOST // 2] for step in (0, 1, -1)]
    return Constants(list(dict.fromkeys(words))[:_MOST], list(dict.fromkeys(near)))


def _is_word(text: str) -> bool:
    plain = text.isprintable() and " " not in text and any(map(str.isalnum, text))
    return plain and len(text) <= _LONGEST_WORD and not isinstance(text, Code)


def _is_usable(number: float) -> bool:
    return abs(number) < _LARGEST_NUMBER and math.isfinite(number)
