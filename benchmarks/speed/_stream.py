"""Our side: a stream of mixed requests, each claimed."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import count, product
from statistics import median, quantiles
from time import process_time
from typing import NamedTuple

import attrs

from benchmarks.speed._common import SEED, fleet_of, requests, resident_bytes, typical, workloads
from numasched import NoValidHost, Request, Scheduler, load_fleet
from tests import brute_force

_ROUNDS_A_TURN = 12
_FRESH_SHARE = 4  # of so many rounds, one has shapes that were never seen


class Times(NamedTuple):
    median: float
    p99: float

    @classmethod
    def of(cls, samples: list[float]) -> Times:
        return cls(median(samples), quantiles(samples, n=100, method="inclusive")[-1])


class Stream(NamedTuple):
    by_kind: dict[str, Times]
    seen: Times
    fresh: Times
    bytes_per_host: float


class _Run:
    """One scheduler, and the times of its decisions so far."""

    def __init__(self, size: int) -> None:
        before = resident_bytes()
        self._scheduler = Scheduler(fleet_of(size), workloads.CONFIG)
        self._size, self._kinds, self._numbers = size, requests(), count(1)
        self._seen: dict[str, list[float]] = {kind: [] for kind in self._kinds}
        self._fresh: list[float] = []
        self._running: deque[str] = deque()
        for request in self._kinds.values():  # each column is made on first use
            self._scheduler.rank(request)
        self._bytes_per_host = (resident_bytes() - before) / size

    def go_on(self, rounds: int) -> None:
        for round_, (kind, request) in product(range(rounds), self._kinds.items()):
            is_fresh = round_ % _FRESH_SHARE == 0
            request = unseen(request, next(self._numbers)) if is_fresh else request
            start = process_time()
            try:
                self._running.append(self._scheduler.schedule(request)[0].instance)
            except NoValidHost:
                continue
            (self._fresh if is_fresh else self._seen[kind]).append(process_time() - start)
            # The oldest guests leave, untimed, so that the scarce GPUs last.
            if len(self._running) > self._size // 5:
                self._scheduler.release(self._running.popleft())

    def result(self) -> Stream:
        by_kind = {kind: Times.of(samples) for kind, samples in self._seen.items()}
        seen = Times.of([sample for samples in self._seen.values() for sample in samples])
        return Stream(by_kind, seen, Times.of(self._fresh), self._bytes_per_host)


def streams(sizes: Sequence[int], rounds: int) -> dict[int, Stream]:
    """The sizes take turns, since a machine's speed drifts."""
    Scheduler(fleet_of(1), workloads.CONFIG)  # what is imported on first use is no part of a host
    runs = {size: _Run(size) for size in sizes}
    for _, run in product(range(rounds // _ROUNDS_A_TURN), runs.values()):
        run.go_on(_ROUNDS_A_TURN)
    return {size: run.result() for size, run in runs.items()}


def unseen(request: Request, number: int) -> Request:
    """Another name and disk, so that the request is parsed, pre-filtered and filtered afresh."""
    flavor = request.flavor
    return attrs.evolve(
        request, flavor=attrs.evolve(flavor, name=f"{flavor.name}-{number}", root_gb=21 + number % 300)
    )


class Ranked(NamedTuple):
    seconds: float
    hosts: int
    missed_by_nova: int


def ranks(size: int, by_nova: Mapping[str, list[str]]) -> dict[str, Ranked]:
    """Wherever the two differ, an exhaustive search must side with us."""
    fleet = load_fleet(workloads.fleet(size, SEED))
    scheduler = Scheduler(fleet, workloads.CONFIG)
    found = {}
    for kind, request in requests().items():
        ours, theirs = {ranked.host for ranked in scheduler.rank(request)}, set(by_nova[kind])
        for name in ours ^ theirs:
            if (brute_force.find(fleet.host(name), request, workloads.CONFIG) is not None) != (name in ours):
                raise AssertionError(f"for {kind} on {name}, the exhaustive search sides with Nova")
        took = typical(101, lambda request: scheduler.rank(request)[:1], request)
        found[kind] = Ranked(took, len(ours), len(ours - theirs))
    return found
