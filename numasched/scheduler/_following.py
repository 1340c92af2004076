"""Keeping a contest true from one pick of a batch to the next, without running it again.

Only the picked host has changed. Whether it still fits is asked only once that matters: when it comes
near the top again, or would set an end of a weigher's scale.
"""

from __future__ import annotations

import numpy as np

from numasched.fleet import HostState
from numasched.scheduler._contest import Contest
from numasched.scheduler._job import Job
from numasched.scheduler._lineup import blame
from numasched.scheduler._scoring import UNIT, Scorer, Term, total
from numasched.scheduler._sifting import reasons_on

# To look this far down the order at each pick would cost more than judging the picked host at once.
_DEEP = 8


def can_follow(contest: Contest, job: Job, scorer: Scorer) -> bool:
    """Whether a pick changes the standing of no host but its own, up to this later job."""
    if contest.changes is not None or job.stages.per_host:
        return False
    for one in job.stages.changing:
        try:
            if not one.local and (one.applies(job.request) or one.applies(contest.job.request)):
                return False
        except Exception as error:
            raise blame(one, error)  # noqa: B904
    by_facts = [term.weigher for term in contest.terms if term.fact]
    return len(contest) < 2 or (
        len(by_facts) == len(contest.terms) and by_facts == scorer.applying(job.request)
    )


class Follower:
    def __init__(self, contest: Contest) -> None:
        self._contest = contest
        #: By row, the picked hosts that may no longer fit.
        self._unsure: dict[int, HostState] = {}
        self._ends: list[tuple[float, float]] = []
        #: The positions of hosts that fit and have a value at an end of a scale.
        self._witnesses: set[int] = set()
        self._find_ends()

    def follow(self, job: Job, position: int, host: HostState, depth: int) -> None:
        """The host at this position is now like this. The first ``depth`` of the order must be right."""
        contest = self._contest
        contest.job = job
        self._unsure[contest.rows.item(position)] = host
        if depth > _DEEP and self._drop_unfit([position]):
            self._rescale()
        else:
            self._reweigh(position, host)
        # A host without a rival is not weighed, so it must be known whether there is one.
        if len(contest) < len(self._unsure) + 2:
            depth = len(contest)
        while self._unsure and self._drop_unfit(contest.best(depth)):
            self._rescale()

    def _reweigh(self, position: int, host: HostState) -> None:
        contest = self._contest
        score, scales_hold = 0.0, position not in self._witnesses and len(contest) > 1
        for (weigher, fact, values, multiplier), (low, high) in zip(contest.terms, self._ends, strict=True):
            try:
                values[position] = value = float(fact(host))  # type: ignore[misc]
            except Exception as error:
                raise blame(weigher, error, f" on host {host.name}")  # noqa: B904
            if not low <= value <= high:
                scales_hold = False
            elif low != high:
                factor = multiplier if isinstance(multiplier, float) else multiplier.item(position)
                score += (value - low) * (factor * (UNIT / (high - low)))
        if scales_hold:
            contest.scores[position] = round(score)
        else:
            self._rescale()

    def _rescale(self) -> None:
        self._find_ends()
        while self._drop_unfit(list(self._witnesses)):
            self._find_ends()
        self._contest.scores = total(self._contest.terms, len(self._contest))

    def _find_ends(self) -> None:
        self._ends.clear()
        self._witnesses.clear()
        for term in self._contest.terms if self._contest else ():
            low, high, witnesses = term.ends()
            self._ends.append((low, high))
            self._witnesses.update(witnesses)

    def _drop_unfit(self, positions: list[int]) -> bool:
        """Make sure of the hosts at these positions, and say whether any had to go."""
        contest, unfit = self._contest, []
        for position in positions:
            host = self._unsure.pop(contest.rows.item(position), None)
            if (
                host
                and next(reasons_on(host, contest.job.request, contest.job.stages.changing), None) is not None
            ):
                unfit.append(position)
        if unfit:
            kept = np.ones(len(contest), np.bool_)
            kept[unfit] = False
            contest.rows = contest.rows[kept]
            contest.terms = [
                Term(weigher, fact, values[kept], factor if isinstance(factor, float) else factor[kept])
                for weigher, fact, values, factor in contest.terms
            ]
        return bool(unfit)
