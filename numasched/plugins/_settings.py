"""Reading the settings that both filters and weighers use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from numasched.errors import warn
from numasched.model import Aggregate

N = TypeVar("N", int, float)


class AggregateOverride(Generic[N]):
    """An option that aggregates may override with a metadata key. The lowest of their values wins."""

    def __init__(self, key: str, kind: Callable[[str], N]) -> None:
        self._key = key
        self._kind: Callable[[str], N] = kind
        self._warned_of: set[tuple[str, str]] = set()

    def among(self, aggregates: Iterable[Aggregate], default: N) -> N:
        """Return the lowest override. As in Nova, one unreadable value makes the default apply."""
        values = [self._read(aggregate) for aggregate in aggregates if self._key in aggregate.metadata]
        numbers = [value for value in values if value is not None]
        return min(numbers) if numbers and len(numbers) == len(values) else default

    def _read(self, aggregate: Aggregate) -> N | None:
        text = aggregate.metadata[self._key]
        try:
            if math.isfinite(number := self._kind(text)):
                return number
        except (ValueError, OverflowError):
            pass
        if (aggregate.name, text) not in self._warned_of:
            self._warned_of.add((aggregate.name, text))
            wanted = "a whole number" if self._kind is int else "a number"
            warn(
                f"aggregate {aggregate.name}: {self._key} = {text[:120]!r} is not {wanted}; "
                "its hosts get the configured value"
            )
        return None


def factors(setting: Iterable[str]) -> list[tuple[str, float]]:
    """Parse the ``name=number`` items of an option, which the configuration has already checked."""
    return [(name.strip(), float(factor)) for name, _, factor in (item.partition("=") for item in setting)]
