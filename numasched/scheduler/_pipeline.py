"""A scheduler's plugins, with the caches that they keep from one decision to the next."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Callable
from random import Random

from numasched.fleet._internal import FleetView, hardware_of, names_of
from numasched.model import Operation, Request
from numasched.scheduler._decision import grounds_of
from numasched.scheduler._domain_room import starts_a_scope, tightest_first
from numasched.scheduler._filtering import FeasibleHosts, find_feasible
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._prepare import Preparer
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._ranking import Ranking
from numasched.scheduler._results import RankedHosts
from numasched.scheduler._scoring import Scorer


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Count the time since the last lap to this stage."""
        before, self._last = self._last, time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._last - before


def untimed(stage: str) -> None:
    """Stand in for `Stopwatch.lap` when nobody wants the times."""


class Pipeline:
    """The stages of a decision. One thread may use it at a time."""

    def __init__(self, plugins: PluginSet, random: Random, records_grounds: bool = False) -> None:
        self.plugins = plugins
        self.records_grounds = records_grounds
        self.preparer = Preparer(plugins)
        self.scorer = Scorer(plugins.weighers)
        self.lap: Callable[[str], None] = untimed
        self.alternates: int = plugins.conf.scheduler.max_attempts - 1
        self._subset: int = plugins.conf.filter_scheduler.host_subset_size
        self._shuffle: bool = plugins.conf.filter_scheduler.shuffle_best_same_weighed_hosts
        self._random = random
        #: How far down a ranking `choose` may look.
        self.depth = sys.maxsize if self._shuffle else max(self._subset, 1)

    def for_trials(self) -> Pipeline:
        """Return a pipeline that shares the caches, but does not use up the scheduler's random numbers."""
        trials = copy.copy(self)
        trials._random, trials.records_grounds = Random(0), False
        return trials

    def score(
        self, prepared: PreparedRequest, feasible: FeasibleHosts, view: FleetView, tightest: bool = True
    ) -> Ranking:
        """A gang chooses a domain for all its members, so it turns ``tightest`` off."""
        request, rows, changes = prepared.request, feasible.rows, None
        if prepared.demand.functions and request.operation is not Operation.REBUILD:
            changes = prepared.request_class.fit.changes(hardware_of(view.columns), rows)
        self.lap("filter")
        terms = self.scorer.terms(request, view.columns, rows) if len(rows) > 1 else []
        if request.server_group is not None and len(rows) > 1 and tightest and starts_a_scope(prepared):
            terms.append(tightest_first(prepared, view.columns, rows, terms))
        ranking = Ranking(names_of(view.columns), rows, terms, changes)
        if self.records_grounds:
            ranking.grounds = grounds_of(request, feasible, ranking, view.columns.hosts)
        self.lap("weigh")
        return ranking

    def rank(self, request: Request, view: FleetView) -> RankedHosts:
        prepared = self.preparer.prepare(request, request.instance, view)
        return self.score(prepared, find_feasible(prepared, view), view).to_list()

    def choose(self, ranking: Ranking, alternates: int = 0) -> list[int]:
        """Return the position of the host to take, followed by those of its alternates."""
        best = ranking.best(1 + alternates)
        if self._subset <= 1 and not self._shuffle:
            return best
        drawn = ranking.draw(self._subset, self._shuffle, self._random)
        return [drawn, *[position for position in best if position != drawn][:alternates]]
