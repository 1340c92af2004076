"""A mapping that can be a field of a frozen value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A dict that cannot be changed, and so can be hashed and shared."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is read-only; change a copy made with dict()")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


EMPTY: FrozenDict[Any, Any] = FrozenDict()
_SCALARS = frozenset({str, int, float, bool, type(None)})


def freeze(data: Any) -> Any:
    """Return plain data with every mapping, list and set made read-only."""
    if type(data) in _SCALARS:
        return data
    if isinstance(data, dict | Mapping):
        return FrozenDict({key: freeze(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return tuple(freeze(item) for item in data)
    return frozenset(data) if isinstance(data, set) else data


def thaw(data: Any) -> Any:
    """Undo `freeze`, giving new dicts and lists."""
    if isinstance(data, dict):
        return {key: thaw(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [thaw(item) for item in data]
    return data


def same_types(first: Any, second: Any) -> bool:
    """Tell whether two equal values also have equal types throughout. To Python, 1 equals 1.0 and True."""
    if first is second:
        return True
    if isinstance(first, dict):
        return all(same_types(value, second[key]) for key, value in first.items())
    if isinstance(first, tuple):
        return all(map(same_types, first, second))
    return type(first) is type(second)
