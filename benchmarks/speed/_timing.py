"""Timing a decision, and a cost beside its yardstick. Times are in seconds."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median

from benchmarks.speed._common import seconds
from numasched import NoValidHost, Request, Scheduler

Pair = tuple[float, float]

REPEATS = 41


def decision_time(scheduler: Scheduler, request: Request, repeats: int = REPEATS) -> float:
    """The time to a claim, which is then released, or to a refusal and the text of its tally."""

    def decide(claimed: list[str]) -> None:
        try:
            claimed += [selection.instance for selection in scheduler.schedule(request)]
        except NoValidHost as refusal:
            str(refusal)

    samples = []
    for _ in range(repeats):
        samples.append(seconds(decide, claimed := []))
        for instance in claimed:
            scheduler.release(instance)
    return median(samples)


def in_turns(ours: Callable[[], float], yardstick: Callable[[], float]) -> Pair:
    """A machine's speed drifts, so both are measured again and again."""
    own, other = zip(*[(ours(), yardstick()) for _ in range(9)], strict=True)
    return median(own), median(other)


def compare_decisions(ours: tuple[Scheduler, Request], yardstick: tuple[Scheduler, Request]) -> Pair:
    return in_turns(lambda: decision_time(*ours, 9), lambda: decision_time(*yardstick, 9))
