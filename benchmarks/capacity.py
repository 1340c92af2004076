"""Time capacity beside the repeated scheduling that it stands for, and the trial of every host failure."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from benchmarks import shared
from numasched import NoValidHost, Scheduler, load_fleet, load_request
from numasched.planning import capacity, unabsorbed_failures

SEED = 1


def scheduled_until_full(scheduler: Scheduler, request: Any) -> int:
    placed = 0
    try:
        while True:
            placed += len(scheduler.schedule(request))
    except NoValidHost:
        return placed


def capacity_rows(workloads: Any, hosts: int, compared: int) -> list[list[object]]:
    large = Scheduler(load_fleet(workloads.fleet(hosts, SEED)), workloads.CONFIG)
    small = load_fleet(workloads.fleet(compared, SEED))
    rows: list[list[object]] = []
    for kind, document in workloads.requests().items():
        request, scheduler = load_request(document), Scheduler(small, workloads.CONFIG)
        start = time.perf_counter()
        counted = capacity(scheduler, request).total
        counted_at = time.perf_counter()
        placed = scheduled_until_full(scheduler, request)
        placed_at = time.perf_counter()
        if counted != placed:
            raise SystemExit(f"{kind}: capacity counted {counted}, but scheduling placed {placed}")
        result = capacity(large, request)
        seconds, ratio = time.perf_counter() - placed_at, (placed_at - counted_at) / (counted_at - start)
        rows.append([kind, f"{result.total:,}", f"{result.stranded:,}", f"{seconds:.2f}", f"{ratio:.1f}"])
    return rows


def failure_row(workloads: Any, hosts: int, fill: float) -> list[object]:
    fleet = load_fleet(workloads.fleet(hosts, SEED, fill))
    scheduler = Scheduler(fleet, workloads.CONFIG)
    start = time.perf_counter()
    outcomes = [failure.outcome for failure in unabsorbed_failures(scheduler)]
    seconds = time.perf_counter() - start
    guests = sum(len(host.allocations) for host in fleet.hosts)
    counts = [hosts - len(outcomes), outcomes.count("impossible"), outcomes.count("not-found")]
    return [f"{fill:.0%}", f"{guests:,}", *counts, f"{seconds:.1f}"]


def main(argv: Sequence[str] | None = None) -> None:
    args = shared.parser_for(__doc__).parse_args(argv)
    workloads = shared.peer_module("workloads")
    hosts, fewer = (100, 30) if args.quick else (10_000, 1_000)
    counts = shared.table(
        ["Request", "Guests that fit", "Stranded", "Seconds", "Times faster"],
        capacity_rows(workloads, hosts, fewer),
    )
    failures = shared.table(
        ["CPUs in use", "Guests", "Absorbed", "Impossible", "Not found", "Seconds"],
        [failure_row(workloads, fewer, fill) for fill in (0.6, 0.95)],
    )
    text = (
        f"``capacity`` on {hosts:,} hosts of five models, with about 60% of their CPUs in use.\n"
        "The last column compares it with calling ``schedule`` until the fleet is full, on the first\n"
        f"{fewer:,} of those hosts, where the run also checks that the two counts are equal.\n\n{counts}\n"
        f"``unabsorbed_failures`` on {fewer:,} hosts, each of which fails in turn:\n\n{failures}"
    )
    shared.publish("capacity", text, args)


if __name__ == "__main__":
    main()
