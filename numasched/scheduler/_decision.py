"""Recording why a host was chosen, for the `Decision` event. Reasons are worded only when they are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.hardware._internal import Array
from numasched.model import Reason
from numasched.model._internal import FrozenDict
from numasched.plugins import RequestContext
from numasched.scheduler._explain.findings import Miss
from numasched.scheduler._filtering import FeasibleHosts, reason_in, reasons_on
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import Grounds, LazyList, Refusals, ScoredHost
from numasched.scheduler._scoring import UNIT, Scale
from numasched.weighers import Weigher

_BEST_HOSTS = 3
_EXAMPLES = 3


#: A filter, how many hosts it refused, and the first few of them, each with its answer if that is known.
_Refused = tuple[Filter, int, list[tuple[HostState, object]]]
#: A weigher, with its values for the best hosts, and its multiplier or theirs.
_Weighed = tuple[Weigher, list[float], float | Array]


def grounds_of(
    request: RequestContext, feasible: FeasibleHosts, ranking: Ranking, hosts: Sequence[HostState]
) -> Grounds:
    """Copy only the few numbers and hosts that are needed, since this runs in every decision."""
    best = ranking.best(_BEST_HOSTS)
    weighed = [
        (weigher, [*map(values.item, best)], factor if isinstance(factor, float) else factor[best])
        for weigher, _, values, factor in ranking.terms
    ]
    rows, scores = [*map(ranking.rows.item, best)], [*map(ranking.scores.item, best)]
    scored = partial(_scored, ranking.names, rows, scores, weighed, ranking.scales)
    refused: list[_Refused] = []
    for plugin, before, after in feasible.narrowings:
        dropped = before > after
        if count := int(np.count_nonzero(dropped)):
            examples: list[tuple[HostState, object]] = []
            for _ in range(min(count, _EXAMPLES)):  # `argmax` stops at the first row, unlike `nonzero`
                row = int(dropped.argmax())
                examples.append((hosts[row], None))
                dropped[row] = False
            refused.append((plugin, count, examples))
    for plugin, answers in feasible.refusals:
        first = islice(answers.items(), _EXAMPLES)
        refused.append((plugin, len(answers), [(hosts[row], answer) for row, answer in first]))
    return Grounds(LazyList(scored), LazyList(partial(_tally, request, refused)))


def _scored(
    names: Sequence[str], rows: list[int], scores: list[float], weighed: list[_Weighed], scales: list[Scale]
) -> list[ScoredHost]:
    shares: dict[str, Array] = {}
    for (weigher, values, multiplier), (low, high) in zip(weighed, scales, strict=True):
        scaled = np.rint(np.subtract(values, low) * multiplier * (0 if low == high else UNIT / (high - low)))
        shares[weigher.name] = shares.get(weigher.name, 0.0) + scaled / UNIT
    return [
        ScoredHost(
            names[row], score / UNIT + 0.0, FrozenDict({name: own.item(at) for name, own in shares.items()})
        )
        for at, (row, score) in enumerate(zip(rows, scores, strict=True))
    ]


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
        for plugin, count, examples in sorted(refused, key=lambda stage: -stage[1])
    ]
