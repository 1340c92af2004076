"""The hosts that fit one job, in order of merit."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

import numpy as np

from numasched.fleet import HostState
from numasched.fleet._columns import hardware_of, names_of
from numasched.fleet._live import LiveFleet
from numasched.hardware._cell_arrays import Array
from numasched.model import Operation
from numasched.scheduler._job import Job
from numasched.scheduler._lineup import blame
from numasched.scheduler._scoring import UNIT, Scorer, total
from numasched.scheduler._sifting import reasons_on, sift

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

    def can_follow(self, job: Job, scorer: Scorer) -> bool:
        """Whether a batch's last pick has changed the standing of no host but its own."""
        if self.changes is not None or job.stages.per_host:
            return False
        for one in job.stages.changing:
            try:
                if not one.local and (one.applies(job.request) or one.applies(self.job.request)):
                    return False
            except Exception as error:
                raise blame(one, error)  # noqa: B904
        by_facts = [term.weigher for term in self.terms if term.fact]
        return len(self.rows) < 2 or (
            len(by_facts) == len(self.terms) and by_facts == scorer.applying(job.request)
        )

    def follow(self, job: Job, position: int, host: HostState) -> None:
        """Go on to a batch's next job, judging only the host that was picked, as it is now."""
        self.job = job
        if next(reasons_on(host, job.request, job.stages.changing), None) is None:
            for weigher, fact, values, _ in self.terms:
                try:
                    values[position] = fact(host)  # type: ignore[misc]
                except Exception as error:
                    raise blame(weigher, error, f" on host {host.name}")  # noqa: B904
        else:
            others = np.arange(len(self.rows)) != position
            self.rows = self.rows[others]
            self.terms = [
                term._replace(
                    values=term.values[others],
                    multiplier=term.multiplier
                    if isinstance(term.multiplier, float)
                    else term.multiplier[others],
                )
                for term in self.terms
            ]
        self.scores = total(self.terms, len(self.rows))
