"""Durable claims by several schedulers at once, and what one costs beside a bare transaction."""

from __future__ import annotations

import contextlib
import gc
import itertools
import multiprocessing
import sqlite3
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import attrs

import numasched
from benchmarks.claims_rates import delayed, kubernetes_rate, reload_waits, tasks_rate, threads_rate
from benchmarks.claims_ways import WAYS, Way, in_the_scheduler
from benchmarks.shared import parser_for, peer_module, publish, ratio_in_words, table, time_in_words
from numasched import Request, Scheduler, Store
from numasched.model._host import with_allocations
from numasched.operations import audit
from numasched.stores._backend import Write
from numasched.stores._internal import change_of
from numasched.stores._store import backend_of
from tests.postgres import Postgres, find_programs

_PACKING = {f"{resource}_weight_multiplier": -1.0 for resource in ("ram", "cpu", "disk")}
_POLICIES = {"spread": {}, "pack": _PACKING}
_PREFIX = "bench-"

# What a forked worker inherits. A scheduler cannot be pickled.
_job: tuple[Scheduler, Way, Barrier]


@contextlib.contextmanager
def _databases() -> Iterator[dict[str, tuple[str, Callable[[], Any]]]]:
    """Each database's URL, and a way to connect to it with its bare driver."""
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "fleet.db"

        def sqlite() -> Any:
            connection = sqlite3.connect(path, isolation_level=None)
            connection.execute("PRAGMA synchronous = FULL")
            return connection

        found = {"SQLite": (f"sqlite:///{path}", sqlite)}
        if find_programs():
            import psycopg

            url = stack.enter_context(Postgres(fsync=True)).new_database()
            found["PostgreSQL"] = (url, lambda: psycopg.connect(url, autocommit=True))
        else:
            print("PostgreSQL is not installed, so it is left out")
        yield found


def _stream(count: int) -> list[Request]:
    documents = peer_module("workloads").requests()
    del documents["gpu-4cell"]  # the fleet has too few GPUs for its share of a run
    kinds = [numasched.load_request(document) for document in documents.values()]
    return [
        attrs.evolve(kind, instance=f"{_PREFIX}{number}")
        for number, kind in zip(range(count), itertools.cycle(kinds))
    ]


def _scheduler(store: Store, policy: str, stream: Sequence[Request]) -> Scheduler:
    conf = peer_module("workloads").CONFIG
    scheduler = Scheduler(store, {**conf, "filter_scheduler": conf["filter_scheduler"] | _POLICIES[policy]})
    for request in stream[:16]:
        scheduler.select(request)
    return scheduler


@contextlib.contextmanager
def _watching_commits(store: Store, note: Callable[[bool, float], None]) -> Iterator[None]:
    """Tell ``note`` whether each commit won, and the seconds that it took."""
    backend = backend_of(store)
    commit = backend.commit

    def watched(write: Write) -> bool:
        started = time.perf_counter()
        won = commit(write)
        note(won, time.perf_counter() - started)
        return won

    backend.commit = watched
    try:
        yield
    finally:
        del backend.commit


def _work(requests: Sequence[Request]) -> tuple[float, float, Counter[str]]:
    scheduler, way, ready = _job
    counts: Counter[str] = Counter()
    scheduler.select(requests[0])  # connects
    with _watching_commits(scheduler.store, lambda won, _: counts.update(conflicts=not won)):
        ready.wait(60)
        started = time.monotonic()
        for request in requests:
            way(scheduler, request, counts)
    return started, time.monotonic(), counts


def _race(
    scheduler: Scheduler, way: Way, stream: Sequence[Request], processes: int
) -> tuple[float, int, int]:
    """Return the claims a second, the conflicts and the late failures."""
    global _job
    context = multiprocessing.get_context("fork")
    _job = scheduler, way, context.Barrier(processes)
    share = len(stream) // processes
    with ProcessPoolExecutor(processes, context) as pool:
        shares = [stream[first : first + share] for first in range(0, len(stream), share)]
        starts, ends, counts = zip(*pool.map(_work, shares), strict=True)
    built = _built_and_removed(scheduler)
    conflicts = sum(count["conflicts"] for count in counts)
    return built / (max(ends) - min(starts)), conflicts, len(stream) - built


def _built_and_removed(scheduler: Scheduler) -> int:
    """How many of the run's guests have a claim that nothing contests. The fleet is then as it was before."""
    backend = backend_of(scheduler.store)
    fleet = scheduler.fleet
    claimed, changes = set(), []
    for host in fleet.hosts:
        ours = {held.instance for held in host.allocations if held.instance.startswith(_PREFIX)}
        if ours and (stored := backend.read_host(host.name)):
            claimed |= ours
            others = tuple(held for held in stored.host.allocations if held.instance not in ours)
            changes.append(change_of(stored, with_allocations(stored.host, others)))
    findings = audit(fleet, conf=scheduler.conf).findings
    contested = {name for finding in findings for name in finding.instances}
    assert backend.commit(Write(tuple(changes)))
    return len(claimed - contested)


def _cost(scheduler: Scheduler, connection: Any, stream: Sequence[Request]) -> list[str]:
    """Claims and bare transactions take turns, so that both meet the same disk."""
    connection.execute("CREATE TABLE bare (id INTEGER PRIMARY KEY, n INTEGER)")
    connection.execute("INSERT INTO bare VALUES (1, 0)")
    bare: list[float] = []
    commits: list[float] = []
    calls: list[float] = []
    with _watching_commits(scheduler.store, lambda _, seconds: commits.append(seconds)):
        for request in stream:
            started = time.perf_counter()
            for statement in ("BEGIN", "UPDATE bare SET n = n + 1 WHERE id = 1", "COMMIT"):
                connection.execute(statement)
            between = time.perf_counter()
            scheduler.schedule(request)
            calls.append(time.perf_counter() - between)
            bare.append(between - started)
    _built_and_removed(scheduler)
    unit, *ours = map(statistics.median, (bare, commits, calls))
    return [f"{unit * 1e3:.2f} ms", *(f"{took * 1e3:.2f} ms ({took / unit:.1f} times)" for took in ours)]


def _rates(url: str, stream: Sequence[Request], rounds: int, kubernetes: float | None) -> str:
    """Set many callers on PostgreSQL beside one. They take turns, as a machine's speed drifts."""
    with_ids = [attrs.evolve(request, request_id="first") for request in stream]
    runs = itertools.count()

    def threads(scheduler: Scheduler, requests: Sequence[Request], count: int) -> float:
        new_id = f"run-{next(runs)}"
        fresh = [attrs.evolve(request, request_id=request.request_id and new_id) for request in requests]
        rate = threads_rate(scheduler, fresh, count)
        assert _built_and_removed(scheduler) == len(requests)
        return rate

    def tasks(scheduler: Scheduler, requests: Sequence[Request], count: int) -> float:
        rate = tasks_rate(numasched.AsyncScheduler(scheduler.store, scheduler.conf), requests, count)
        assert _built_and_removed(scheduler) == len(requests)
        return rate

    def processes(scheduler: Scheduler, requests: Sequence[Request], count: int) -> float:
        return _race(scheduler, in_the_scheduler, requests, count)[0]

    rows = []
    with delayed(url, 0.001) as slow_url:
        for what, location, measure, requests, count in (
            ("32 threads", url, threads, stream, 32),
            ("32 threads, request ids", url, threads, with_ids, 32),
            ("32 threads, 1 ms a round trip", slow_url, threads, stream, 32),
            ("32 threads, 1 ms, request ids", slow_url, threads, with_ids, 32),
            ("32 asyncio tasks", url, tasks, stream, 32),
            ("8 processes", url, processes, stream, 8),
        ):
            with numasched.open_store(location) as store:
                scheduler = _scheduler(store, "spread", stream)
                gc.freeze()
                pairs = [[measure(scheduler, requests, n) for n in (count, 1)] for _ in range(rounds)]
            rows.append((what, "one", *map(statistics.median, zip(*pairs, strict=True))))
    if kubernetes:
        rows.append((rows[0][0], "Kubernetes", rows[0][2], kubernetes))
    return table(
        ["Callers", "Claims a second", "Beside", "Its rate", "Ratio"],
        [
            [what, f"{own:,.0f}", beside, f"{other:,.0f}", ratio_in_words(own / other)]
            for what, beside, own, other in rows
        ],
    )


def _reloads(hosts: int) -> str:
    request = numasched.load_request(peer_module("workloads").requests()["pinned"])
    with _databases() as databases:
        rows = [
            [name, f"{changed:,} of {hosts:,}", *map(time_in_words, times)]
            for name, (url, _) in databases.items()
            for changed, *times in reload_waits(url, hosts, request)
        ]
    return table(["Store", "Hosts changed", "The reload", "Longest commit", "Longest ``schedule``"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    args = parser_for(__doc__).parse_args(argv)
    hosts, claims, crowds = (100, 16, (2,)) if args.quick else (1000, 512, (1, 2, 4, 8))
    fleet, stream = peer_module("workloads").fleet(hosts, seed=1), _stream(claims)
    costs, races = [], []
    with _databases() as databases:
        for name, (url, connect) in databases.items():
            with numasched.open_store(url) as store:
                store.import_fleet(fleet)
                schedulers = {policy: _scheduler(store, policy, stream) for policy in _POLICIES}
                gc.freeze()  # or each worker's collector would copy every page that it has inherited
                with contextlib.closing(connect()) as connection:
                    costs.append([name, *_cost(schedulers["spread"], connection, stream)])
                for (policy, scheduler), crowd in itertools.product(schedulers.items(), crowds):
                    results = [
                        "{:,.0f} / {} / {}".format(*_race(scheduler, way, stream, crowd))
                        for way in WAYS.values()
                    ]
                    races.append([name, policy, crowd, *results])
        if "PostgreSQL" in databases:
            kubernetes = None if args.quick else kubernetes_rate(hosts, 4 * claims)
            rounds, requests = (1, _stream(64)) if args.quick else (5, _stream(2 * claims))
            publish("claims-rates", _rates(databases["PostgreSQL"][0], requests, rounds, kubernetes), args)
    text = (
        f"{claims} requests on {hosts:,} hosts. Claims a second / conflicts / late failures:\n\n"
        + table(["Store", "Weighers", "Processes", *WAYS], races)
        + "\nThe median time of one claim, in one process:\n\n"
        + table(["Store", "Bare transaction", "The claim's commit", "All of ``schedule``"], costs)
    )
    publish("claims", text, args)
    publish("claims-reload", _reloads(100 if args.quick else 10_000), args)


if __name__ == "__main__":
    main()
