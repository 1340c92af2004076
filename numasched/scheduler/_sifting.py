"""Running the filters: over the whole fleet, or on one host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numasched.filters import ArrayFilter, Filter, KeyedFilter
from numasched.fleet import Columns, Groups, HostState
from numasched.fleet._live import LiveFleet
from numasched.hardware._cell_arrays import Array, Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.scheduler._job import Job
from numasched.scheduler._lineup import FleetFilter, blame

REFUSED = Code("refused", "refused by {subject}")


class Refusals(NamedTuple):
    """What a per-host filter answered for the rows that it refused."""

    by: Filter
    answers: Mapping[int, object]


def is_yes(answer: object) -> bool:
    """Text is a reason's code, however true it is to Python."""
    return answer is True or (not isinstance(answer, str) and bool(answer))


def reason_in(answer: object, by: Filter) -> Reason:
    if isinstance(answer, Reason):
        return answer
    return Reason(answer) if answer and isinstance(answer, str) else Reason(REFUSED, subject=by.name)


def sift(job: Job, live: LiveFleet) -> tuple[Array, list[Refusals]]:
    """The rows of the hosts that pass, and the answers of per-host filters, which are asked only once."""
    request, shape, stages, columns = job.request, job.shape, job.stages, live.columns
    if shape.eligible is None or shape.epoch != live.epoch:
        shape.eligible = _narrow(stages.cacheable, columns, request, np.ones(len(columns), np.bool_))
        shape.eligible.flags.writeable = False
        shape.epoch = live.epoch
    candidates = shape.eligible
    if job.vetoes:
        candidates = candidates & (columns.by_name(dict.fromkeys(job.vetoes, 1)) == 0)
    candidates = _narrow(stages.changing, columns, request, candidates)
    refusals = []
    for one in stages.per_host:
        if answers := _ask_each(one, columns.hosts, request, candidates):
            refusals.append(Refusals(one, answers))
            candidates = candidates.copy()
            candidates[np.fromiter(answers, np.intp, len(answers))] = False
    return candidates.nonzero()[0], refusals


def groups_of(keyed: KeyedFilter, columns: Columns) -> Groups:
    return columns.groups(keyed.key, fixed=keyed.cacheable)


def _narrow(filters: Iterable[FleetFilter], columns: Columns, request: RequestContext, passing: Mask) -> Mask:
    for one in filters:
        try:
            if not one.applies(request):
                continue
            if isinstance(one, ArrayFilter):
                passing = one.narrow(columns, request, passing)
            else:
                passing = passing & _judge_groups(one, columns, request)
        except Exception as error:
            raise blame(one, error)  # noqa: B904
    return passing


def _judge_groups(keyed: KeyedFilter, columns: Columns, request: RequestContext) -> Mask:
    return groups_of(keyed, columns).map(lambda host: is_yes(keyed.host_passes(host, request)))


def _ask_each(
    one: Filter, hosts: Sequence[HostState], request: RequestContext, candidates: Mask
) -> dict[int, object]:
    host, passes = None, one.host_passes
    try:
        if not one.applies(request):
            return {}
        answers: dict[int, object] = {}
        for row in candidates.nonzero()[0].tolist():
            host = hosts[row]
            answer = passes(host, request)
            if answer is not True and (answer is False or not is_yes(answer)):
                answers[row] = answer
    except Exception as error:
        raise blame(one, error, "" if host is None else f" on host {host.name}")  # noqa: B904
    return answers


def reasons_on(host: HostState, request: RequestContext, filters: Iterable[Filter]) -> Iterator[Reason]:
    """The reason of each of these filters that refuses the host."""
    for one in filters:
        try:
            if not one.applies(request) or is_yes(answer := one.host_passes(host, request)):
                continue
        except Exception as error:
            raise blame(one, error, f" on host {host.name}")  # noqa: B904
        yield reason_in(answer, one)


def refusal_on(host: HostState, job: Job) -> Reason | None:
    """The first reason why this one host cannot take the job."""
    if host.name in job.vetoes:
        return job.vetoes[host.name]
    return next(reasons_on(host, job.request, job.stages.in_order + job.stages.per_host), None)
