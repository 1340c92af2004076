"""Running the weighers: each one's values are scaled from 0 to 1 among the hosts that fit, and multiplied."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from numasched.fleet import Columns, HostState
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import Array
from numasched.plugins import RequestContext
from numasched.scheduler._plugins import as_plugin_error
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher

#: Scores are whole billionths of a weight, so that sums which differ only by rounding are equal.
UNIT = 1e9

Fact = Callable[[HostState], float]


class Term(NamedTuple):
    """One weigher's part, with an entry for each host that fits. ``fact`` gives a value afresh."""

    weigher: Weigher
    fact: Fact | None
    values: Array
    multiplier: float | Array

    def ends(self) -> tuple[float, float, list[int]]:
        """The values that count as 0 and as 1, and the positions that they were taken from."""
        low, high, values, positions = self.weigher.minval, self.weigher.maxval, self.values, []
        if low is None:
            positions.append(int(values.argmin()))
            low = values.item(positions[-1])
        if high is None:
            positions.append(int(values.argmax()))
            high = values.item(positions[-1])
        return low, high, positions

    def scores(self) -> Array | None:
        """None if it gives every host nothing."""
        _, _, values, multiplier = self
        low, high, _ = self.ends()
        if low == high:
            return None
        scores: Array = (values - low if low else values) * (multiplier * (UNIT / (high - low)))
        return scores


def total(terms: Sequence[Term], hosts: int) -> Array:
    scores = None
    # As in Nova, a host that has no rival is not weighed.
    for term in terms if hosts > 1 else ():
        part = term.scores()
        if scores is None:
            scores = part
        elif part is not None:
            scores += part
    return np.zeros(hosts) if scores is None else np.rint(scores, scores)


class Scorer:
    def __init__(self, weighers: Sequence[Weigher]) -> None:
        self._facts = [
            (weigher, _bounded(weigher) if isinstance(weigher, FactWeigher) else None) for weigher in weighers
        ]
        self._epoch = 0
        self._active: list[tuple[Weigher, Fact | None, bool, float | Array]] = []

    def terms(self, request: RequestContext, view: FleetView, rows: Array) -> list[Term]:
        if self._epoch != view.epoch:
            self._find_active(view)
        columns = view.columns
        terms = []
        for weigher, fact, fixed, multiplier in self._active:
            try:
                if not weigher.applies(request):
                    continue
                if fact is None:
                    values = _values(weigher, columns, request, rows)
                else:
                    values = columns.column(fact, fixed=fixed).take(rows)
            except Exception as error:
                raise as_plugin_error(weigher, error)  # noqa: B904
            terms.append(
                Term(
                    weigher,
                    fact,
                    values,
                    multiplier if isinstance(multiplier, float) else multiplier.take(rows),
                )
            )
        return terms

    def applying(self, request: RequestContext) -> list[Weigher]:
        """The weighers that `terms` would use."""
        try:
            return [weigher for active in self._active if (weigher := active[0]).applies(request)]
        except Exception as error:
            raise as_plugin_error(weigher, error)  # noqa: B904

    def _find_active(self, view: FleetView) -> None:
        """Leave out the weighers that give every host of this fleet nothing."""
        columns, active = view.columns, []
        by_aggregates = columns.groups(_aggregates, fixed=True)
        for weigher, fact in self._facts:
            fixed = isinstance(weigher, FactWeigher) and weigher.fixed
            try:
                multipliers = _finite(by_aggregates.map(weigher.multiplier, np.float64), "multiplier")
                if not multipliers.any() or (
                    fixed and fact and _adds_nothing(weigher, columns.column(fact, fixed=True))
                ):
                    continue
            except Exception as error:
                raise as_plugin_error(weigher, error)  # noqa: B904
            uniform = multipliers.min() == multipliers.max()
            active.append((weigher, fact, fixed, float(multipliers[0]) if uniform else multipliers))
        self._active, self._epoch = active, view.epoch


def _aggregates(host: HostState) -> Hashable:
    return host.aggregates


def _adds_nothing(weigher: Weigher, values: Array) -> bool:
    return bool(values.min() == values.max()) and weigher.minval in (None, values[0])


def _bounded(weigher: FactWeigher) -> Fact:
    fact = weigher.fact
    low = -math.inf if weigher.minval is None else weigher.minval
    high = math.inf if weigher.maxval is None else weigher.maxval

    def bounded(host: HostState) -> float:
        value = fact(host)
        if low < value < high:
            return value
        value = low if value <= low else high if value >= high else value
        if not math.isfinite(value):
            raise ValueError(f"the value for host {host.name} is {value}")
        return value

    return bounded


def _values(weigher: Weigher, columns: Columns, request: RequestContext, rows: Array) -> Array:
    if isinstance(weigher, ArrayWeigher):
        values = np.asarray(weigher.weigh_all(columns, request), np.float64)
        if values.shape != (len(columns),):
            raise ValueError(f"its array has the shape {values.shape}, for {len(columns)} hosts")
        values = values.take(rows)
    else:
        hosts, weigh = columns.hosts, weigher.weigh
        values = np.array([weigh(hosts[row], request) for row in rows.tolist()], np.float64)
    if weigher.minval is not None or weigher.maxval is not None:
        values = np.clip(values, weigher.minval, weigher.maxval)
    return _finite(values, "value")


def _finite(numbers: Array, what: str) -> Array:
    if not np.isfinite(numbers).all():
        raise ValueError(f"a {what} is not a finite number")
    return numbers
