"""The results of a scheduler's calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

import attrs

from numasched.formats import dump
from numasched.formats._internal import register
from numasched.hardware._internal import Array
from numasched.model import Allocation, Operation, Reconfiguration, Request

T = TypeVar("T")


@attrs.frozen
class RankedHost:
    """A host that can take the guest. ``changes`` counts the functions that it must program first."""

    host: str
    weight: float
    changes: int = 0


@attrs.frozen(weakref_slot=False)
class Selection:
    """Where one instance goes, and what it holds there.

    ``alternates`` are selections on the next best hosts, which hold nothing until one is given to
    `Scheduler.claim`. Two selections are equal if instance, host and allocation are.
    """

    instance: str
    host: str
    weight: float = attrs.field(eq=False)
    allocation: Allocation
    alternates: Sequence[Selection] = attrs.field(default=(), eq=False, repr=False)
    _request: Request | None = attrs.field(default=None, eq=False, repr=False)

    @property
    def reconfigurations(self) -> tuple[Reconfiguration, ...]:
        """What to program on the host's devices before the guest starts, and what that replaces."""
        return self.allocation.reconfigurations

    @property
    def victims(self) -> tuple[str, ...]:
        """The guests to end and release before this one can start. Only a request to ``preempt`` has any."""
        return self.allocation.waits_for


@register(Selection)
def _dump_selection(selection: Selection) -> dict[str, Any]:
    fields = ("instance", "host", "weight", "allocation", "alternates")
    data = {name: dump(getattr(selection, name)) for name in fields}
    if selection.reconfigurations:
        data["reconfigurations"] = dump(selection.reconfigurations)
    if selection.victims:
        data["victims"] = list(selection.victims)
    return data


@attrs.frozen
class Decision:
    """The event that ``on_decision`` gets after each `Scheduler.schedule` and `Scheduler.select`.

    ``outcome`` is ``placed``, ``selected`` or ``refused``, and ``conflicts`` counts the races that it
    lost on the way. ``seconds`` has the time of each stage that ran: ``wait`` (for other threads),
    ``sync``, ``prefilter``, ``filter``, ``weigh``, ``fit``, ``claim`` and ``explain``.
    """

    instances: tuple[str, ...]
    operation: Operation
    outcome: str
    hosts: tuple[str, ...]
    conflicts: int
    seconds: Mapping[str, float]


class _LazySequence(Sequence[T]):
    """A sequence whose items are made on demand. It compares, prints and pickles as a list."""

    __slots__ = ()

    def _item(self, index: int) -> T:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        wanted = range(len(self))[index]
        return self._item(wanted) if isinstance(wanted, int) else list(map(self._item, wanted))

    def __eq__(self, other: object) -> bool:
        return (
            list(self) == list(other) if isinstance(other, list | tuple | _LazySequence) else NotImplemented
        )

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class RankedHosts(_LazySequence[RankedHost]):
    """The result of `Scheduler.rank`. Making an object for every host would cost more than the ranking."""

    __slots__ = ("_changes", "_names", "_rows", "_weights")

    def __init__(self, names: Sequence[str], rows: Array, weights: Array, changes: Array) -> None:
        self._names = names
        self._rows = rows
        self._weights = weights
        self._changes = changes

    def __len__(self) -> int:
        return len(self._rows)

    def _item(self, index: int) -> RankedHost:
        return RankedHost(
            self._names[self._rows.item(index)], self._weights.item(index), self._changes.item(index)
        )

    def __iter__(self) -> Iterator[RankedHost]:
        names = map(self._names.__getitem__, self._rows.tolist())
        return map(RankedHost, names, self._weights.tolist(), self._changes.tolist())


class Alternates(_LazySequence[Selection]):
    """A selection's alternates. They are fitted on first use, on the hosts as they were at the decision."""

    __slots__ = ("_made", "_make")

    def __init__(self, make: Callable[[], list[Selection]]) -> None:
        self._make = make
        self._made: list[Selection] | None = None

    def _all(self) -> list[Selection]:
        if self._made is None:
            self._made = self._make()
        return self._made

    def __len__(self) -> int:
        return len(self._all())

    def _item(self, index: int) -> Selection:
        return self._all()[index]
