"""Updating a ranking after each pick of a batch, instead of filtering and weighing the fleet again.

Only the picked host has changed. It is filtered again only once that matters: when it comes near the top
again, or when its value would set an end of a weigher's scale.
"""

from __future__ import annotations

import numpy as np

from numasched.fleet import HostState
from numasched.scheduler._filtering import reasons_on
from numasched.scheduler._plugins import as_plugin_error
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._scoring import UNIT, Scorer, Term

# Looking further down the order at each pick would cost more than filtering the picked host at once.
_MAX_LAZY_DEPTH = 8


def can_update(ranking: Ranking, before: PreparedRequest, after: PreparedRequest, scorer: Scorer) -> bool:
    """Tell whether the last pick can have changed the verdict or the score of the picked host alone."""
    if ranking.changes is not None or after.chain.per_host:
        return False
    for plugin in after.chain.uncached:
        try:
            if not plugin.local and (plugin.applies(after.request) or plugin.applies(before.request)):
                return False
        except Exception as error:
            raise as_plugin_error(plugin, error)  # noqa: B904
    by_facts = [term.weigher for term in ranking.terms if term.fact]
    return len(ranking) < 2 or (
        len(by_facts) == len(ranking.terms) and by_facts == scorer.applying(after.request)
    )


class IncrementalRanking:
    _prepared: PreparedRequest

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking
        #: By row, the picked hosts that may no longer fit.
        self._unchecked: dict[int, HostState] = {}
        self._ends: list[tuple[float, float]] = []
        #: The positions of hosts that fit and have a value at an end of a scale.
        self._extremes: set[int] = set()
        self._find_ends()

    def update(self, prepared: PreparedRequest, position: int, host: HostState, depth: int) -> None:
        """Take in the new state of the picked host. Afterwards the first ``depth`` hosts are in order."""
        ranking = self._ranking
        self._prepared = prepared
        self._unchecked[ranking.rows.item(position)] = host
        if depth > _MAX_LAZY_DEPTH and self._drop_unfit([position]):
            self._rescale()
        else:
            self._reweigh(position, host)
        # A single feasible host is not weighed, so we must know whether more than one is left.
        if len(ranking) < len(self._unchecked) + 2:
            depth = len(ranking)
        while self._unchecked and self._drop_unfit(ranking.best(depth)):
            self._rescale()

    def _reweigh(self, position: int, host: HostState) -> None:
        ranking = self._ranking
        score, scales_hold = 0.0, position not in self._extremes and len(ranking) > 1
        for (weigher, fact, values, multiplier), (low, high) in zip(ranking.terms, self._ends, strict=True):
            try:
                values[position] = value = float(fact(host))  # type: ignore[misc]
            except Exception as error:
                raise as_plugin_error(weigher, error, f" on host {host.name}")  # noqa: B904
            if not low <= value <= high:
                scales_hold = False
            elif low != high:
                factor = multiplier if isinstance(multiplier, float) else multiplier.item(position)
                score += (value - low) * (factor * (UNIT / (high - low)))
        if scales_hold:
            ranking.set_score(position, round(score))
        else:
            self._rescale()

    def _rescale(self) -> None:
        self._find_ends()
        while self._drop_unfit(list(self._extremes)):
            self._find_ends()
        self._ranking.rescore()

    def _find_ends(self) -> None:
        self._ends.clear()
        self._extremes.clear()
        for term in self._ranking.terms if self._ranking else ():
            low, high, extremes = term.ends()
            self._ends.append((low, high))
            self._extremes.update(extremes)

    def _drop_unfit(self, positions: list[int]) -> bool:
        """Filter the picked hosts among these positions, and say whether any was dropped."""
        ranking, unfit = self._ranking, []
        for position in positions:
            host = self._unchecked.pop(ranking.rows.item(position), None)
            if (
                host
                and next(reasons_on(host, self._prepared.request, self._prepared.chain.uncached), None)
                is not None
            ):
                unfit.append(position)
        if unfit:
            kept = np.ones(len(ranking), np.bool_)
            kept[unfit] = False
            ranking.rows = ranking.rows[kept]
            ranking.terms = [
                Term(weigher, fact, values[kept], factor if isinstance(factor, float) else factor[kept])
                for weigher, fact, values, factor in ranking.terms
            ]
        return bool(unfit)
