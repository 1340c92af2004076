"""The kinds of value that extra specs and image properties have."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import TypeVar

from numasched.errors import InvalidRequest, did_you_mean
from numasched.model import CpuSet
from numasched.model._internal import MAX_AMOUNT

#: Extra specs, or canonical image properties.
Keys = Mapping[str, str]

E = TypeVar("E", bound=StrEnum)


def image_key(key: str) -> str:
    """The image property that stands for an extra spec."""
    return key.replace(":", "_", 1)


def number(key: str, text: str, least: int = 0, most: int = MAX_AMOUNT) -> int:
    try:
        value = int(text)
    except ValueError:
        raise InvalidRequest("must be a whole number", key=key, value=text) from None
    if value < least:
        raise InvalidRequest(f"must be at least {least}", key=key, value=text)
    if value > most:
        raise InvalidRequest(f"is above the limit of {most}", key=key, value=text)
    return value


def choice(key: str, text: str, choices: Collection[str]) -> str:
    if text not in choices:
        raise _not_among(key, text, choices)
    return text


def member(keys: Keys, key: str, kind: type[E]) -> E | None:
    """The member of ``kind`` that a key names. An empty value is as good as none."""
    text = keys.get(key)
    if not text:
        return None
    try:
        return kind(text)
    except ValueError:
        raise _not_among(key, text, list(kind)) from None


def _not_among(key: str, text: str, choices: Collection[str]) -> InvalidRequest:
    return InvalidRequest(
        f"must be one of {', '.join(choices)}", key=key, value=text, hint=did_you_mean(text, choices)
    )


def cpu_set(key: str, text: str) -> CpuSet:
    try:
        return CpuSet.parse(text)
    except ValueError as error:
        raise InvalidRequest(str(error), key=key, value=text) from None


def within_guest(key: str, text: str, bits: int, vcpus: int) -> int:
    if bits >> vcpus:
        problem = f"names vCPU {bits.bit_length() - 1}, but vcpus = {vcpus} gives only 0 to {vcpus - 1}"
        raise InvalidRequest(problem, key=key, value=text)
    return bits


def contradiction(key: str, value: str, other_key: str, other_value: str, hint: str) -> InvalidRequest:
    return InvalidRequest(f"contradicts {other_key} = {other_value[:120]!r}", key=key, value=value, hint=hint)


def image_disagrees(key: str, specs: Keys, image: Keys, hint: str = "") -> InvalidRequest:
    """The error for an image property that the flavor's extra spec ``key`` does not allow."""
    name = image_key(key)
    return contradiction(name, image[name], key, specs[key], hint or "make them equal, or remove one")


def agreed(key: str, specs: Keys, image: Keys) -> str | None:
    """The value of a key that flavor and image may both give, if they give the same."""
    ours, theirs = specs.get(key), image.get(image_key(key))
    if ours and theirs and ours != theirs:
        raise image_disagrees(key, specs, image)
    return ours or theirs or None


def as_given(key: str, specs: Keys) -> str:
    """The name under which a key was given: the flavor's if it has it, else the image's."""
    return key if specs.get(key) else image_key(key)
