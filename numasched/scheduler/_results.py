"""The results of a scheduler's calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import attrs

from numasched.errors import InvalidRequest
from numasched.formats import dump, load_request
from numasched.formats._internal import fields, read_allocation, register
from numasched.hardware._internal import Array
from numasched.model import Allocation, Operation, Reconfiguration, Request
from numasched.scheduler._explain.findings import Miss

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
    names = ("instance", "host", "weight", "allocation", "alternates")
    data = {name: dump(getattr(selection, name)) for name in names}
    if selection.reconfigurations:
        data["reconfigurations"] = dump(selection.reconfigurations)
    if selection._request is not None:
        data["request"] = dump(selection._request)
    if selection.victims:
        data["victims"] = list(selection.victims)
    return data


def read_selection(selection: Selection | Mapping[str, Any]) -> Selection:
    """Return a selection that can be claimed. It may be given as `dump` made it."""
    if isinstance(selection, Mapping) and selection.get("request") and selection.get("allocation"):
        allocation = read_allocation(selection["allocation"])
        host = fields.argument("host", selection.get("host"), fields.name, InvalidRequest)
        weight = fields.argument("weight", selection.get("weight", 0.0), fields.number, InvalidRequest)
        return Selection(
            allocation.instance, host, weight, allocation, (), load_request(selection["request"])
        )
    if not isinstance(selection, Selection) or selection._request is None:
        raise InvalidRequest("only what select() or schedule() gave can be claimed", value=selection)
    return selection


@attrs.frozen
class ScoredHost:
    """A host that could take the guest, with its ``weight`` and each weigher's share of that."""

    host: str
    weight: float
    shares: Mapping[str, float]


@attrs.frozen
class Refusals:
    """How many hosts one ``stage`` refused, and the reasons of the first few."""

    stage: str
    count: int
    examples: tuple[Miss, ...]


@attrs.frozen
class Decision:
    """The event that ``on_decision`` gets after each call that places or selects hosts.

    ``outcome`` is ``placed``, ``selected`` or ``refused``, and ``conflicts`` counts the races that it
    lost on the way. ``seconds`` has the time of each stage that ran: ``wait`` (for other threads),
    ``sync``, ``prefilter``, ``filter``, ``weigh``, ``fit``, ``claim`` and ``explain``.

    ``best`` has the three best hosts, and ``tally`` the refused ones, as the fleet was at the decision.
    They are about one instance of the request or, if a gang is refused, about the one that found no host.
    Both are empty for a repeated call.
    """

    instances: tuple[str, ...]
    operation: Operation
    outcome: str
    hosts: tuple[str, ...]
    conflicts: int
    seconds: Mapping[str, float]
    request: Request | None = attrs.field(default=None, kw_only=True)
    best: Sequence[ScoredHost] = attrs.field(default=(), kw_only=True)
    tally: Sequence[Refusals] = attrs.field(default=(), kw_only=True)


class Grounds(NamedTuple):
    """Why a ranking is as it is. It refers to a few hosts and to no array, so it is cheap to keep."""

    best: Sequence[ScoredHost] = ()
    tally: Sequence[Refusals] = ()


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


class LazyList(_LazySequence[T]):
    """A list that is made on first use."""

    __slots__ = ("_made", "_make")

    def __init__(self, make: Callable[[], list[T]]) -> None:
        self._make = make
        self._made: list[T] | None = None

    def _all(self) -> list[T]:
        if self._made is None:
            self._made = self._make()
        return self._made

    def __len__(self) -> int:
        return len(self._all())

    def _item(self, index: int) -> T:
        return self._all()[index]


#: A selection's alternates. They are fitted on first use, on the hosts as they were at the decision.
Alternates = LazyList
