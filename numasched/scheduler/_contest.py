"""The hosts that fit one job, in order of merit."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

import numpy as np

from numasched.fleet._columns import hardware_of, names_of
from numasched.fleet._live import LiveFleet
from numasched.hardware._cell_arrays import Array
from numasched.model import Operation
from numasched.scheduler._job import Job
from numasched.scheduler._scoring import UNIT, Scorer, total
from numasched.scheduler._sifting import sift

# Up to this many of the best are found by looking for the maximum again, which beats sorting.
_FEW = 8


class Contest:
    """A *position* counts among the hosts that fit, which are in the order of their names.

    Hosts whose devices need fewer ``changes`` come first, whatever their ``scores``.
    """

    __slots__ = ("changes", "job", "names", "refusals", "rows", "scores", "terms")

    def __init__(self, job: Job, live: LiveFleet, scorer: Scorer, lap: Callable[[str], None]) -> None:
        self.job = job
        self.names = names_of(live.columns)
        self.rows, self.refusals = sift(job, live)
        self.changes: Array | None = None
        if job.shape.needs.functions and job.request.operation is not Operation.REBUILD:
            self.changes = job.shape.fit.changes(hardware_of(live.columns), self.rows)
        lap("filter")
        self.terms = scorer.terms(job.request, self.rows) if len(self.rows) > 1 else []
        self.scores = total(self.terms, len(self.rows))
        lap("weigh")

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, position: int) -> str:
        name: str = self.names[self.rows.item(position)]
        return name

    def weight(self, position: int) -> float:
        weight: float = self.scores.item(position) / UNIT + 0.0  # never -0.0
        return weight

    def order(self) -> Array:
        if self.changes is None:
            return np.argsort(-self.scores, kind="stable")
        return np.lexsort((-self.scores, self.changes))

    def best(self, count: int) -> list[int]:
        """The first positions of `order`."""
        count = min(count, len(self.rows))
        if count > _FEW or self.changes is not None:
            return self.order()[:count].tolist()  # type: ignore[no-any-return]
        if count == 1:
            return [int(self.scores.argmax())]
        scores, taken = self.scores, {}
        for _ in range(count):
            position = int(scores.argmax())
            taken[position], scores[position] = scores.item(position), -np.inf
        for position, score in taken.items():
            scores[position] = score
        return list(taken)

    def draw(self, subset: int, shuffle: bool, random: Random) -> int:
        """A random one of the ``subset`` best, or with ``shuffle`` of all that tie for the first place."""
        pool, scores = self.best(subset), self.scores
        if self.changes is not None:
            fewest = self.changes == self.changes[pool[0]]
            pool, scores = (
                [position for position in pool if fewest[position]],
                np.where(fewest, scores, -np.inf),
            )
        if shuffle and len(tied := (scores == scores[pool[0]]).nonzero()[0]) > len(pool):
            return int(tied[random.randrange(len(tied))])
        return random.choice(pool)
