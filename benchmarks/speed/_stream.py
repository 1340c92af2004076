"""Our side: a stream of mixed requests, each claimed."""

from __future__ import annotations

import gc
import os
from collections import deque
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from time import process_time
from typing import NamedTuple

import attrs

from benchmarks.speed._common import SEED, fleet_of, requests, typical, workloads
from numasched import NoValidHost, Request, Scheduler, load_fleet
from tests import brute_force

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


def stream(size: int, rounds: int) -> Stream:
    Scheduler(fleet_of(1), workloads.CONFIG)  # what is imported on first use is no part of a host
    before = _resident_bytes()
    scheduler = Scheduler(fleet_of(size), workloads.CONFIG)
    kinds = requests()
    seen: dict[str, list[float]] = {kind: [] for kind in kinds}
    fresh: list[float] = []
    # The oldest guests leave, untimed, so that the scarce GPUs last.
    running: deque[str] = deque()
    numbers = count(1)
    for round_ in range(rounds):
        for kind, request in kinds.items():
            is_fresh = round_ % _FRESH_SHARE == 0
            request = _unseen(request, next(numbers)) if is_fresh and round_ else request
            start = process_time()
            try:
                running.append(scheduler.schedule(request)[0].instance)
            except NoValidHost:
                continue
            (fresh if is_fresh else seen[kind]).append(process_time() - start)
            if len(running) > size // 5:
                scheduler.release(running.popleft())
    return Stream(
        {kind: Times.of(samples) for kind, samples in seen.items()},
        Times.of([sample for samples in seen.values() for sample in samples]),
        Times.of(fresh),
        (_resident_bytes() - before) / size,
    )


def _unseen(request: Request, number: int) -> Request:
    """Another name and another claim, so that nothing remembered of the request can serve."""
    flavor = request.flavor
    return attrs.evolve(
        request, flavor=attrs.evolve(flavor, name=f"{flavor.name}-{number}", root_gb=21 + number % 300)
    )


def _resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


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
        ours, theirs = {one.host for one in scheduler.rank(request)}, set(by_nova[kind])
        for name in ours ^ theirs:
            if (brute_force.find(fleet.host(name), request, workloads.CONFIG) is not None) != (name in ours):
                raise AssertionError(f"for {kind} on {name}, the exhaustive search sides with Nova")
        took = typical(101, lambda request: scheduler.rank(request)[:1], request)
        found[kind] = Ranked(took, len(ours), len(ours - theirs))
    return found
