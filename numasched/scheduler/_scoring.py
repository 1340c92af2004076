"""Running the weighers: each one's values are scaled from 0 to 1 among the hosts that fit, and multiplied."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from numasched.fleet import Columns, Groups, HostState
from numasched.fleet._internal import GroupValues, groups_version, inventory_version, is_uniform, members_of
from numasched.hardware._internal import Array
from numasched.plugins import RequestContext
from numasched.scheduler._plugins import as_plugin_error
from numasched.weighers import ArrayWeigher, FactWeigher, Weigher

#: Scores are whole billionths of a weight, so that sums which differ only by rounding are equal.
UNIT = 1e9

Fact = Callable[[HostState], float]
#: The values that count as 0 and as 1.
Scale = tuple[float, float]


class Term(NamedTuple):
    """One weigher's values for the feasible hosts. ``fact``, if it has one, gives the value of a host."""

    weigher: Weigher
    fact: Fact | None
    values: Array
    multiplier: float | Array

    def ends(self) -> tuple[float, float, list[int]]:
        """Return the values that scale to 0 and to 1, and the positions that they were taken from."""
        low, high, values, positions = self.weigher.minval, self.weigher.maxval, self.values, []
        if low is None:
            positions.append(int(values.argmin()))
            low = values.item(positions[-1])
        if high is None:
            positions.append(int(values.argmax()))
            high = values.item(positions[-1])
        return low, high, positions

    def scores(self, scales: list[Scale] | None = None) -> Array | None:
        """Return the scaled and multiplied values, or None if all are zero. ``scales`` gets the scale."""
        weigher, _, values, multiplier = self
        low = values.item(values.argmin()) if weigher.minval is None else weigher.minval
        high = values.item(values.argmax()) if weigher.maxval is None else weigher.maxval
        if scales is not None:
            scales.append((low, high))
        if low == high:
            return None
        scores: Array = (values - low if low else values) * (multiplier * (UNIT / (high - low)))
        return scores


def total(terms: Sequence[Term], hosts: int, scales: list[Scale] | None = None) -> Array:
    scores = None
    # As in Nova, a single feasible host is not weighed.
    for term in terms if hosts > 1 else ():
        part = term.scores(scales)
        if scores is None:
            scores = part
        elif part is not None:
            scores += part
    return np.zeros(hosts) if scores is None else np.rint(scores, scores)


class _Active(NamedTuple):
    weigher: Weigher
    fact: Fact | None
    fixed: bool
    #: One for all hosts, or an array with one for each.
    multiplier: float | Array


class Scorer:
    """Runs the weighers. It keeps their multipliers until a host's aggregates change."""

    def __init__(self, weighers: Sequence[Weigher]) -> None:
        self._weighers = [
            (
                weigher,
                _bounded(weigher) if isinstance(weigher, FactWeigher) else None,
                GroupValues(np.float64),
            )
            for weigher in weighers
        ]
        self._versions = 0, 0
        self._multiplied: list[_Active] = []
        self._active: list[_Active] = []

    def terms(self, request: RequestContext, columns: Columns, rows: Array) -> list[Term]:
        if self._versions[1] != inventory_version(columns):
            self._find_active(columns)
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
            factor = multiplier if isinstance(multiplier, float) else multiplier.take(rows)
            terms.append(Term(weigher, fact, values, factor))
        return terms

    def applying(self, request: RequestContext) -> list[Weigher]:
        """Return the weighers that `terms` would use."""
        applying = []
        for weigher, _, _, _ in self._active:
            try:
                if weigher.applies(request):
                    applying.append(weigher)
            except Exception as error:
                raise as_plugin_error(weigher, error)  # noqa: B904
        return applying

    def _find_active(self, columns: Columns) -> None:
        """Leave out the weighers that give every host of this fleet nothing."""
        by_aggregates = columns.groups(_aggregates, fixed=True)
        versions = groups_version(columns), inventory_version(columns)
        if self._versions[0] != versions[0]:
            self._multiplied = list(self._with_multipliers(by_aggregates))
        self._active = [active for active in self._multiplied if not _adds_nothing(active, columns)]
        self._versions = versions

    def _with_multipliers(self, by_aggregates: Groups) -> Iterator[_Active]:
        for weigher, fact, known in self._weighers:
            try:
                multipliers = known.update(by_aggregates, partial(_multiplier, weigher))
            except Exception as error:
                raise as_plugin_error(weigher, error)  # noqa: B904
            fixed = isinstance(weigher, FactWeigher) and weigher.fixed
            if (multipliers != multipliers[0]).any():
                yield _Active(weigher, fact, fixed, multipliers.take(members_of(by_aggregates)[1]))
            elif multipliers[0]:
                yield _Active(weigher, fact, fixed, multipliers.item(0))


def _aggregates(host: HostState) -> Hashable:
    return host.aggregates


def _multiplier(weigher: Weigher, host: HostState) -> float:
    multiplier = weigher.multiplier(host)
    if not math.isfinite(multiplier):
        raise ValueError("a multiplier is not a finite number")
    return multiplier


def _adds_nothing(active: _Active, columns: Columns) -> bool:
    weigher, fact, fixed, _ = active
    if fact is None or not fixed:
        return False
    try:
        return is_uniform(columns, fact) and weigher.minval in (None, fact(columns.hosts[0]))
    except Exception as error:
        raise as_plugin_error(weigher, error)  # noqa: B904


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
    if not np.isfinite(values).all():
        raise ValueError("a value is not a finite number")
    return values
