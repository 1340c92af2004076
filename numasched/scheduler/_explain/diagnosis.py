"""Which filter refused which hosts, recorded at the moment of a decision. No text is made here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np

from numasched.filters import ArrayFilter, Check, KeyedFilter
from numasched.filters._internal import reason_for
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import FleetView, members_of, row_of
from numasched.hardware._internal import Array, Mask
from numasched.model import Code, Fleet, Host, Reason
from numasched.model._internal import EMPTY
from numasched.plugins import RequestContext
from numasched.scheduler._explain.findings import Preemption
from numasched.scheduler._filtering import FeasibleHosts, groups_of, is_yes, reason_in
from numasched.scheduler._plugins import as_plugin_error
from numasched.scheduler._prepared import PreparedRequest

_CLAIM = "Claim"
_NUMBER = (int, float, np.integer, np.floating)


class Rejection(NamedTuple):
    """The hosts that one stage refused in one way. ``gaps`` gives each row's shortfall, if it is a number."""

    stage: str
    rows: Array
    reason: Callable[[int, HostState], Reason]
    gaps: Callable[[Array], Array | None]

    def nearest(self, count: int) -> list[int]:
        rows = self.rows
        if (gaps := self.gaps(rows)) is not None:
            rows = rows.take([gaps.argmin()] if count == 1 else np.argsort(gaps, kind="stable")[:count])
        return rows[:count].tolist()  # type: ignore[no-any-return]


class Diagnosis(NamedTuple):
    hosts: Sequence[HostState]
    stages: Sequence[str]
    rejections: Sequence[Rejection]
    prepared: PreparedRequest | None = None
    #: The fleet without its hosts.
    catalogue: Fleet = Fleet()
    #: The hosts that earlier instances of a batch changed, as they were before.
    before_batch: Mapping[str, Host] = EMPTY
    preemption: Preemption | None = None
    #: Why a gang as a whole was refused, or the host of each of its instances if it was not.
    reason: Reason | None = None
    placement: Mapping[str, str] = EMPTY


def diagnose(
    prepared: PreparedRequest, feasible: FeasibleHosts, view: FleetView, before: Mapping[str, Host] = EMPTY
) -> Diagnosis:
    """Run the fleet's filters again, check by check. ``before`` has the hosts that a batch has changed."""
    request, chain, columns = prepared.request, prepared.chain, view.columns
    remaining = np.ones(len(columns), np.bool_)
    stages: list[str] = []
    rejections: list[Rejection] = []
    for plugin in chain.filters:
        try:
            if plugin in chain.per_host:
                stages.append(plugin.name)
            elif plugin.applies(request):
                stages.append(plugin.name)
                if remaining.any():
                    judge = _array_rejections if isinstance(plugin, ArrayFilter) else _keyed_rejections
                    rejections += judge(plugin, columns, request, remaining)  # type: ignore[arg-type]
        except Exception as error:
            raise as_plugin_error(plugin, error)  # noqa: B904
    for plugin, answers in feasible.refusals:
        reasons = {row: reason_in(answer, plugin) for row, answer in answers.items()}
        rejections += _answered_rejections(plugin.name, reasons)
    vetoes = {
        row: why
        for name, why in prepared.vetoes.items()
        if (row := row_of(columns, name)) is not None and remaining[row]
    }
    if vetoes:
        stages.append(_CLAIM)
        rejections += _answered_rejections(_CLAIM, vetoes)
    return Diagnosis(list(columns.hosts), stages, rejections, prepared, view.catalogue(), before)


def diagnosis_of_host(host: HostState, stage: str, reason: Reason) -> Diagnosis:
    return Diagnosis([host], [stage], list(_answered_rejections(stage, {0: reason})))


def _array_rejections(
    plugin: ArrayFilter, columns: Columns, request: RequestContext, remaining: Mask
) -> Iterator[Rejection]:
    """Yield a rejection for each failed check, and take its hosts out of ``remaining``."""
    for check in plugin.checks(columns, request, remaining.copy()):
        rows = (remaining > check.passes).nonzero()[0]
        if len(rows):
            remaining &= check.passes
            if check.found is not None:  # the next claim would change it
                check = attrs.evolve(check, found=np.array(check.found))
            yield Rejection(plugin.name, rows, partial(reason_for, check), partial(_check_gaps, check))
            if not remaining.any():
                return


def _check_gaps(check: Check, rows: Array) -> Array | None:
    if check.found is None or check.found.dtype.kind not in "iuf" or not isinstance(check.needed, _NUMBER):
        return None
    gaps: Array = np.abs(check.found.take(rows) - np.float64(check.needed))
    # A column has NaN for a fact of None, and `argmin` would take that for the least.
    return np.fmin(gaps, np.inf) if check.found.dtype.kind == "f" else gaps


def _keyed_rejections(
    plugin: KeyedFilter, columns: Columns, request: RequestContext, remaining: Mask
) -> Iterator[Rejection]:
    examples, group_of = members_of(groups_of(plugin, columns, request))
    answers = enumerate([plugin.host_passes(example, request) for example in examples])
    reasons = {number: reason_in(answer, plugin) for number, answer in answers if not is_yes(answer)}
    for numbers in _grouped(reasons):
        refused = np.zeros(len(examples), np.bool_)
        refused[numbers] = True
        rejected = refused.take(group_of)
        rejected &= remaining
        if len(rows := rejected.nonzero()[0]):
            remaining ^= rejected
            groups = group_of.copy()
            yield Rejection(
                plugin.name, rows, partial(_of_group, reasons, groups), partial(_group_gaps, reasons, groups)
            )


def _of_group(reasons: Mapping[int, Reason], group_of: Array, row: int, host: HostState) -> Reason:
    return reasons[group_of.item(row)]


def _group_gaps(reasons: Mapping[int, Reason], group_of: Array, rows: Array) -> Array | None:
    if not isinstance(reasons[group_of.item(rows[0])].needed, _NUMBER):
        return None
    gaps = np.zeros(max(reasons) + 1)
    gaps[list(reasons)] = list(map(_gap, reasons.values()))
    return gaps.take(group_of.take(rows))


def _answered_rejections(stage: str, reasons: Mapping[int, Reason]) -> Iterator[Rejection]:
    for rows in _grouped(reasons):
        yield Rejection(stage, np.array(rows), lambda row, host: reasons[row], partial(_answer_gaps, reasons))


def _answer_gaps(reasons: Mapping[int, Reason], rows: Array) -> Array | None:
    if not isinstance(reasons[rows.item(0)].needed, _NUMBER):
        return None
    return np.array([_gap(reasons[row]) for row in rows.tolist()])


def _gap(reason: Reason) -> float:
    try:
        gap = abs(float(reason.found - reason.needed))
    except (TypeError, ValueError, OverflowError):  # a plugin may put anything in its reason
        return math.inf
    return math.inf if math.isnan(gap) else gap


def _grouped(reasons: Mapping[int, Reason]) -> Iterable[list[int]]:
    """Group the keys of the reasons that a tally counts together."""
    kinds: dict[object, list[int]] = {}
    for key, reason in reasons.items():
        worded = isinstance(reason.code, Code)
        kinds.setdefault((reason.code, reason.summary() if worded else None), []).append(key)
    return kinds.values()
