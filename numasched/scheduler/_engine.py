"""The parts of one scheduler, and the questions that claim nothing."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from random import Random

import numpy as np

from numasched.model import Request
from numasched.scheduler._contest import Contest
from numasched.scheduler._job import Job
from numasched.scheduler._lineup import Lineup
from numasched.scheduler._preparing import Preparer
from numasched.scheduler._replica import Replica
from numasched.scheduler._results import Ranking
from numasched.scheduler._scoring import UNIT, Scorer
from numasched.stores._contract import Backend


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Count the time since the last lap to this stage."""
        before, self._last = self._last, time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._last - before


def untimed(stage: str) -> None:
    """The lap of a decision that nobody watches."""


class Engine:
    """It is for one thread at a time."""

    def __init__(self, lineup: Lineup, backend: Backend, random: Random) -> None:
        self.lineup = lineup
        self.replica = Replica(backend, lineup.policy.defaults)
        self.live = self.replica.live
        self.preparer = Preparer(lineup, self.live)
        self.scorer = Scorer(lineup.weighers, self.live)
        self.lap: Callable[[str], None] = untimed
        self.alternates: int = lineup.conf.scheduler.max_attempts - 1
        self._subset: int = lineup.conf.filter_scheduler.host_subset_size
        self._shuffle: bool = lineup.conf.filter_scheduler.shuffle_best_same_weighed_hosts
        self._random = random
        #: How far down an order `choose` may look.
        self.depth = sys.maxsize if self._shuffle else max(self._subset, 1)

    def contest(self, job: Job) -> Contest:
        return Contest(job, self.live, self.scorer, self.lap)

    def choose(self, contest: Contest, more: int = 0) -> list[int]:
        """The position of the host to take, and of so many ``more`` to fall back on."""
        best = contest.best(1 + more)
        if self._subset <= 1 and not self._shuffle:
            return best
        drawn = contest.draw(self._subset, self._shuffle, self._random)
        return [drawn, *[position for position in best if position != drawn][:more]]

    def rank(self, request: Request) -> Ranking:
        contest = self.contest(self.preparer.job(request, request.instance))
        order = contest.order()
        changes = np.zeros(len(order), np.int16) if contest.changes is None else contest.changes.take(order)
        return Ranking(
            contest.names, contest.rows.take(order), contest.scores.take(order) / UNIT + 0.0, changes
        )
