"""The operators of ``aggregate_instance_extra_specs:`` and ``capabilities:`` keys."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

_Test = Callable[[Any, Any], bool]

_ON_NUMBERS: dict[str, _Test] = {
    "=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
}
_ON_TEXT: dict[str, _Test] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
}


def matches(value: str, requirement: str) -> bool:
    """Whether a host's ``value`` meets an extra spec such as ``>= 4`` or ``<or> ssd <or> nvme``.

    A requirement that opens with no operator must equal the value. ``=`` means at least, and a
    comparison of numbers is false where either side is not a number.
    """
    name, *operands = requirement.split() or [""]
    if name == "<or>":
        return value in operands[::2]
    if name == "<all-in>":
        return bool(operands) and all(operand in value for operand in operands)
    if name in _ON_TEXT:
        return bool(operands) and _ON_TEXT[name](value, operands[0])
    if name not in _ON_NUMBERS:
        return value == requirement
    try:
        return bool(operands) and _ON_NUMBERS[name](float(value), float(operands[0]))
    except ValueError:
        return False
