"""Recording why a host was chosen, for the `Decision` event. Reasons are worded only when they are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.hardware._internal import Mask
from numasched.model import Reason
from numasched.model._internal import FrozenDict
from numasched.plugins import RequestContext
from numasched.scheduler._explain.findings import Miss
from numasched.scheduler._filtering import FeasibleHosts, reason_in, reasons_on
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Grounds, LazyList, Refusals, ScoredHost

_BEST_HOSTS = 3
_EXAMPLES = 3


class _Refused(NamedTuple):
    plugin: Filter
    hosts: int
    #: The first few hosts, each with its filter's answer if that is known.
    examples: list[tuple[HostState, object]]


def grounds_of(
    request: RequestContext, feasible: FeasibleHosts, ranking: Ranking, hosts: Sequence[HostState]
) -> Grounds:
    best = [
        ScoredHost(ranking.name(position), ranking.weight(position), FrozenDict(ranking.shares(position)))
        for position in ranking.best(_BEST_HOSTS)
    ]
    refused = []
    for plugin, before, after in feasible.narrowings:
        dropped = before > after
        if count := int(np.count_nonzero(dropped)):
            rows = _first_rows(dropped, min(count, _EXAMPLES))
            refused.append(_Refused(plugin, count, [(hosts[row], None) for row in rows]))
    for plugin, answers in feasible.refusals:
        first = zip(answers.items(), range(_EXAMPLES), strict=False)
        refused.append(_Refused(plugin, len(answers), [(hosts[row], answer) for (row, answer), _ in first]))
    return Grounds(tuple(best), LazyList(partial(_tally, request, refused)))


def _first_rows(mask: Mask, count: int) -> list[int]:
    """`nonzero` would go through the whole mask, while `argmax` stops at the first row that is set."""
    rows = []
    for _ in range(count):
        rows.append(int(mask.argmax()))
        mask[rows[-1]] = False
    return rows


def _tally(request: RequestContext, refused: list[_Refused]) -> list[Refusals]:
    def reason(plugin: Filter, host: HostState, answer: object) -> Reason:
        # A filter that reads the whole fleet cannot be asked again, now that the fleet has moved on.
        reasons = reasons_on(host, request, [plugin]) if answer is None else iter(())
        return next(reasons, reason_in(answer, plugin))

    return [
        Refusals(
            plugin.name,
            count,
            tuple([Miss(host.name, plugin.name, reason(plugin, host, answer)) for host, answer in examples]),
        )
        for plugin, count, examples in sorted(refused, key=lambda stage: -stage.hosts)
    ]
