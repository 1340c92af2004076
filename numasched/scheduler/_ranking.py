"""The hosts that can take an instance, in order of merit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from random import Random

import numpy as np

from numasched.hardware._internal import Array
from numasched.scheduler._results import Grounds, RankedHosts
from numasched.scheduler._scoring import UNIT, Scale, Term, total

# Up to this many of the best are found by looking for the maximum again, which beats sorting.
_MAX_WITHOUT_SORTING = 8
_NO_GROUNDS = Grounds()


class Ranking:
    """The feasible hosts and their scores.

    A *position* is an index into ``rows``, which are in the order of the hosts' names.
    Hosts whose devices need fewer ``changes`` come first, whatever their ``scores``.
    """

    __slots__ = ("_best", "changes", "grounds", "names", "rows", "scales", "scores", "terms")

    def __init__(self, names: Sequence[str], rows: Array, terms: list[Term], changes: Array | None) -> None:
        self.names = names
        self.rows = rows
        self.terms = terms
        #: Each term's scale, as it was before any update by a batch.
        self.scales: list[Scale] = []
        self.scores = total(terms, len(rows), self.scales)
        self.changes = changes
        #: What the `Decision` event says of it, if the scheduler has a listener.
        self.grounds = _NO_GROUNDS
        #: The start of `order`, as far as it has been found.
        self._best: list[int] = []

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, position: int) -> str:
        name: str = self.names[self.rows.item(position)]
        return name

    def position_of(self, name: str) -> int:
        return int(self.rows.searchsorted(bisect_left(self.names, name)))

    def set_score(self, position: int, score: float) -> None:
        self.scores[position], self._best = score, []

    def rescore(self) -> None:
        """Work the scores out again, after a change to the terms."""
        self.scores, self._best = total(self.terms, len(self.rows)), []

    def to_list(self) -> RankedHosts:
        order = self.order()
        changes = np.zeros(len(order), np.int16) if self.changes is None else self.changes.take(order)
        return RankedHosts(self.names, self.rows.take(order), self.scores.take(order) / UNIT + 0.0, changes)

    def weight(self, position: int) -> float:
        weight: float = self.scores.item(position) / UNIT + 0.0  # never -0.0
        return weight

    def order(self) -> Array:
        if self.changes is None:
            return np.argsort(-self.scores, kind="stable")
        return np.lexsort((-self.scores, self.changes))

    def best(self, count: int) -> list[int]:
        """Return the first positions of `order`."""
        if count > len(self._best):
            self._best = self._find_best(min(count, len(self.rows)))
        return self._best[:count]

    def _find_best(self, count: int) -> list[int]:
        if count > _MAX_WITHOUT_SORTING or self.changes is not None:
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
        """Draw one of the ``subset`` best hosts or, with ``shuffle``, of all that tie for first place."""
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
