"""Parsing single values of extra specs and image properties, and the errors for them."""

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


def number(key: str, text: str, minimum: int = 0, maximum: int = MAX_AMOUNT) -> int:
    try:
        value = int(text)
    except ValueError:
        raise InvalidRequest("must be a whole number", key=key, value=text) from None
    if value < minimum:
        raise InvalidRequest(f"must be at least {minimum}", key=key, value=text)
    if value > maximum:
        raise InvalidRequest(f"is above the limit of {maximum}", key=key, value=text)
    return value


def choice(key: str, text: str, choices: Collection[str]) -> str:
    if text not in choices:
        raise _not_among(key, text, choices)
    return text


def enum_value(keys: Keys, key: str, kind: type[E]) -> E | None:
    """The member of ``kind`` that a key names, or None if the key is absent or empty."""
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


def agreed_value(key: str, specs: Keys, image: Keys) -> str | None:
    """The value of a key from the flavor or the image. If both have it, they must agree."""
    from_flavor, from_image = specs.get(key), image.get(image_key(key))
    if from_flavor and from_image and from_flavor != from_image:
        raise image_disagrees(key, specs, image)
    return from_flavor or from_image or None


def given_key(key: str, specs: Keys) -> str:
    """The key as the user wrote it: the extra spec if the flavor has it, or else the image property."""
    return key if specs.get(key) else image_key(key)


def limit_of(key: str, specs: Keys, image: Keys) -> int:
    """The limit that a key sets, which the image may only lower. Zero is no limit."""
    from_flavor, from_image = number(key, specs.get(key, "0")), int(image.get(image_key(key), 0))
    if from_flavor and from_image > from_flavor:
        raise image_disagrees(key, specs, image, "the image may not ask for more than the flavor allows")
    return from_image or from_flavor
