"""Weighted random choices. Each shrinks to its simplest result: the lowest number, first option or no."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from numasched.testing._cards import Document

T = TypeVar("T")

#: What hosts and requests can vary in. Without any, a small guest, pinned or not, meets a host with room.
FEATURES = frozenset(
    {
        "totals",
        "cells",
        "cpus",
        "l3",
        "pages",
        "networks",
        "pci",
        "profiles",
        "functions",
        "slices",
        "locality",
        "providers",
    }
)
DEVICE_FEATURES = frozenset({"pci", "profiles", "functions", "slices"})

_SIDES = 20


@attrs.frozen
class Dice:
    """Hypothesis's ``draw``, with the features that may vary."""

    draw: st.DrawFn
    features: frozenset[str]

    def number(self, least: int, most: int) -> int:
        # Hypothesis splices earlier examples, and a draw that meets a choice of another range takes its
        # plainest value. With one range for all, spliced examples stay as rich as fresh ones.
        outcomes = most - least + 1
        sides = max(_SIDES, outcomes)
        return least if outcomes == 1 else least + self.draw(st.integers(0, sides - 1)) * outcomes // sides

    def pick(self, *options: T) -> T:
        """Choose one of the options. Name one twice to make it likelier."""
        return options[self.number(0, len(options) - 1)]

    def chance(self, percent: int) -> bool:
        return self.number(0, 19) * 5 >= 100 - percent

    def has(self, feature: str, percent: int = 100) -> bool:
        return feature in self.features and (percent == 100 or self.chance(percent))

    def some(self, options: Iterable[T], percent: int) -> list[T]:
        return [option for option in options if self.chance(percent)]

    def several(self, least: int, most: int, roll: Callable[..., T], *args: Any) -> list[T]:
        """Call ``roll`` several times, in such a way that the shrinker can drop any one result."""
        items: list[T] = []
        while len(items) < most:
            item = self.draw(rolled(self.features, _one_more, len(items) < least, roll, *args))
            if not item:
                break
            items += item
        return items

    def narrowed(self, to: float) -> Dice:
        """Keep about this many of the features. With all of them at once, almost no request would fit."""
        percent = min(90, int(100 * to / max(1, len(self.features))))
        return Dice(self.draw, frozenset(self.some(sorted(self.features), percent)))


@st.composite
def rolled(draw: st.DrawFn, features: frozenset[str], roll: Callable[..., T], *args: Any) -> T:
    """A strategy that calls ``roll`` with `Dice`."""
    return roll(Dice(draw, features), *args)


def _one_more(dice: Dice, needed: bool, roll: Callable[..., T], *args: Any) -> list[T]:
    return [roll(dice, *args)] if dice.chance(65) or needed else []


def known_features(features: Iterable[str]) -> frozenset[str]:
    chosen = frozenset([features] if isinstance(features, str) else features)
    if unknown := chosen - FEATURES:
        raise InvalidArgument(f"features has {sorted(unknown)}; the features are {sorted(FEATURES)}")
    return chosen


def check_at_least(least: int, **sizes: int) -> None:
    for name, size in sizes.items():
        if size < least:
            raise InvalidArgument(f"{name}={size} must be at least {least}")


def without_empty(**keys: Any) -> dict[str, Any]:
    """Build a document from the keys whose values are not None or empty."""
    return {key: value for key, value in keys.items() if value not in (None, [], {})}


@attrs.define
class RequestDraft:
    """A request while it is being drawn."""

    dice: Dice
    specs: dict[str, str] = attrs.Factory(dict)
    image: dict[str, str] = attrs.Factory(dict)
    ports: list[Document] = attrs.Factory(list)
    aliases: list[str] = attrs.Factory(list)
    cells: int = 0

    def ask(self, **keys: object) -> None:
        """Put these ``hw:`` keys in the flavor, or now and then in the image."""
        target, prefix = (self.image, "hw_") if self.dice.chance(15) else (self.specs, "hw:")
        target.update({prefix + key: str(value) for key, value in keys.items()})
