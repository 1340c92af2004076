"""Which stage refused which hosts, set down at the moment of a decision. No text is made here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np

from numasched.filters import ArrayFilter, Check, KeyedFilter
from numasched.filters._base import reason_for
from numasched.fleet import Columns, HostState
from numasched.fleet._columns import members_of, row_of
from numasched.fleet._live import LiveFleet
from numasched.hardware._cell_arrays import Array, Mask
from numasched.model import Code, Fleet, Host, Reason
from numasched.model._frozen import EMPTY
from numasched.plugins import RequestContext
from numasched.scheduler._contest import Contest
from numasched.scheduler._lineup import blame
from numasched.scheduler._sifting import groups_of, is_yes, reason_in

_CLAIM = "Claim"
_NUMBER = (int, float, np.integer, np.floating)


class Fall(NamedTuple):
    """The hosts that one stage refused in one way. ``gaps`` says by how much rows missed, if it can."""

    stage: str
    rows: Array
    reason: Callable[[int, HostState], Reason]
    gaps: Callable[[Array], Array | None]

    def nearest(self, count: int) -> list[int]:
        rows = self.rows
        if (gaps := self.gaps(rows)) is not None:
            rows = rows.take([gaps.argmin()] if count == 1 else np.argsort(gaps, kind="stable")[:count])
        return rows[:count].tolist()  # type: ignore[no-any-return]


class Evidence(NamedTuple):
    hosts: Sequence[HostState]
    stages: Sequence[str]
    falls: Sequence[Fall]
    contest: Contest | None = None
    fleet: Callable[[], Fleet] | None = None  # as it was before the earlier instances of a batch


class Refused(Exception):
    """No host fits."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence


def gather(contest: Contest, live: LiveFleet, before: Mapping[str, Host] = EMPTY) -> Evidence:
    job, columns = contest.job, live.columns
    remaining = np.ones(len(columns), np.bool_)
    stages: list[str] = []
    falls: list[Fall] = []
    for one in job.stages.in_order:
        try:
            if not one.applies(job.request):
                continue
            stages.append(one.name)
            if remaining.any():
                judge = _array_falls if isinstance(one, ArrayFilter) else _keyed_falls
                falls += judge(one, columns, job.request, remaining)  # type: ignore[arg-type]
        except Exception as error:
            raise blame(one, error)  # noqa: B904
    stages += [one.name for one in job.stages.per_host]
    for by, answers in contest.refusals:
        falls += _answered_falls(by.name, {row: reason_in(answer, by) for row, answer in answers.items()})
    vetoes = {
        row: why
        for name, why in job.vetoes.items()
        if (row := row_of(columns, name)) is not None and remaining[row]
    }
    if vetoes:
        stages.append(_CLAIM)
        falls += _answered_falls(_CLAIM, vetoes)
    hosts = list(columns.hosts)
    fleet = partial(_fleet, hosts, dict(before), Fleet((), live.aggregates, live.device_profiles))
    return Evidence(hosts, stages, falls, contest, fleet)


def of_one_host(host: HostState, stage: str, reason: Reason) -> Evidence:
    return Evidence([host], [stage], list(_answered_falls(stage, {0: reason})))


def _fleet(hosts: Iterable[HostState], before: Mapping[str, Host], catalogue: Fleet) -> Fleet:
    return attrs.evolve(catalogue, hosts=tuple([before.get(host.name, host) for host in hosts]))


def _array_falls(
    one: ArrayFilter, columns: Columns, request: RequestContext, remaining: Mask
) -> Iterator[Fall]:
    """It takes the hosts that fall out of ``remaining``."""
    for check in one.checks(columns, request, remaining.copy()):
        rows = (remaining > check.passes).nonzero()[0]
        if len(rows):
            remaining &= check.passes
            if check.found is not None:  # the next claim would change it
                check = attrs.evolve(check, found=np.array(check.found))
            yield Fall(one.name, rows, partial(reason_for, check), partial(_check_gaps, check))
            if not remaining.any():
                return


def _check_gaps(check: Check, rows: Array) -> Array | None:
    if check.found is None or check.found.dtype.kind not in "iuf" or not isinstance(check.needed, _NUMBER):
        return None
    gaps: Array = np.abs(check.found.take(rows) - np.float64(check.needed))
    # A column has NaN for a fact of None, and `argmin` would take that for the least.
    return np.fmin(gaps, np.inf) if check.found.dtype.kind == "f" else gaps


def _keyed_falls(
    one: KeyedFilter, columns: Columns, request: RequestContext, remaining: Mask
) -> Iterator[Fall]:
    examples, group_of = members_of(groups_of(one, columns))
    answers = enumerate([one.host_passes(example, request) for example in examples])
    reasons = {number: reason_in(answer, one) for number, answer in answers if not is_yes(answer)}
    for numbers in _alike(reasons):
        refused = np.zeros(len(examples), np.bool_)
        refused[numbers] = True
        falling = refused.take(group_of)
        falling &= remaining
        if len(rows := falling.nonzero()[0]):
            remaining ^= falling
            groups = group_of.copy()
            yield Fall(
                one.name, rows, partial(_of_group, reasons, groups), partial(_group_gaps, reasons, groups)
            )


def _of_group(reasons: Mapping[int, Reason], group_of: Array, row: int, host: HostState) -> Reason:
    return reasons[group_of.item(row)]


def _group_gaps(reasons: Mapping[int, Reason], group_of: Array, rows: Array) -> Array | None:
    if not isinstance(reasons[group_of.item(rows[0])].needed, _NUMBER):
        return None
    gaps = np.zeros(max(reasons) + 1)
    gaps[list(reasons)] = list(map(_gap, reasons.values()))
    return gaps.take(group_of.take(rows))


def _answered_falls(stage: str, reasons: Mapping[int, Reason]) -> Iterator[Fall]:
    for rows in _alike(reasons):
        yield Fall(stage, np.array(rows), lambda row, host: reasons[row], partial(_answer_gaps, reasons))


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


def _alike(reasons: Mapping[int, Reason]) -> Iterable[list[int]]:
    """The keys of the reasons that a tally counts together."""
    kinds: dict[object, list[int]] = {}
    for key, reason in reasons.items():
        worded = isinstance(reason.code, Code)
        kinds.setdefault((reason.code, reason.summary() if worded else None), []).append(key)
    return kinds.values()
