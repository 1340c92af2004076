"""Time decisions in a cloud that runs, beside those on a still fleet in the same process."""

from __future__ import annotations

import gc
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from statistics import fmean, median, quantiles
from time import process_time
from typing import Any

import attrs

from benchmarks.shared import apart, parser_for, peer_module, publish, ratio_in_words, table, time_in_words
from benchmarks.speed._common import SEED, requests, resident_bytes, seconds, workloads
from numasched import Fleet, NoValidHost, Request, Scheduler, load_fleet, load_request
from numasched._collector import collector_paused
from numasched.formats._internal import Reader
from numasched.model import Aggregate, DeviceType

live = peer_module("live_workload")

_RUNNING = 200
_STEPS_A_TURN = 100
_WARM_UP_TURNS = 3
_REPEATS = 21
_HARD_KEYS = ("locality:", "accel:functions")
_COMPETING = ("nvidia:", "vf:")


def live_fleet(size: int) -> Fleet:
    """Read the live workload's fleet a host at a time: the document of a large one would fill the memory."""
    with collector_paused():
        documents = map(live._enrich, workloads.iter_hosts(size, SEED), range(size))
        hosts = list(map(Reader().read_host, documents))
    names = [host.name for host in hosts]
    aggregates = [Aggregate(f"az{n + 1}", names[n::3], {"availability_zone": f"az{n + 1}"}) for n in range(3)]
    for name, kind in (("nfv", DeviceType.VF), ("gpu", DeviceType.PCI)):
        members = [
            host.name for host in hosts if any(d.type is kind and not d.functions for d in host.devices)
        ]
        aggregates.append(Aggregate(name, members, {name: "true"}))
    for number, first in enumerate(range(0, size, live.RACK_SIZE)):
        rack = f"rack{number}"
        aggregates.append(Aggregate(rack, names[first : first + live.RACK_SIZE], {"rack": rack}))
    return load_fleet(Fleet(hosts, aggregates))


class Cloud:
    """A scheduler whose oldest guests leave, untimed, as new ones come."""

    def __init__(self, fleet: Fleet) -> None:
        self.scheduler = Scheduler(fleet, live.CONFIG)
        self._running: deque[str] = deque()

    def decide(self, request: Request | dict[str, Any]) -> float:
        """Return the time to a claim, or to a refusal and its ``str()``."""
        start = process_time()
        try:
            self._running.append(self.scheduler.schedule(request)[0].instance)
        except NoValidHost as refusal:
            str(refusal)
        took = process_time() - start
        if len(self._running) > _RUNNING:
            # Released through the scheduler, which would otherwise catch up with it in the next decision.
            self.scheduler.release(self._running.popleft())
        return took

    def step(self, step: dict[str, Any]) -> float:
        store = self.scheduler.store
        store.report_many(step["reports"])
        if step["edit"]:
            method, argument = step["edit"]
            getattr(store, method)(argument)
        return self.decide(step["request"])


def measure(size: int, turns: int) -> dict[str, float]:
    Scheduler(live_fleet(1), live.CONFIG)  # what is imported on first use is no part of a host
    before = resident_bytes()
    fleet = live_fleet(size)
    cloud, kinds = Cloud(fleet), itertools.cycle(requests().values())
    steps = live.steps({"hosts": [{"name": host.name} for host in fleet.hosts]}, SEED)
    for step in itertools.islice(steps, _WARM_UP_TURNS * _STEPS_A_TURN):
        cloud.step(step)
    figures = {"bytes": (resident_bytes() - before) / size}
    still = Cloud(fleet)
    for request in itertools.islice(kinds, _WARM_UP_TURNS * _STEPS_A_TURN):
        still.decide(request)
    on_still, on_live, resident = [], [], []
    for turn in range(turns):  # they take turns, since a machine's speed drifts
        on_still += map(still.decide, itertools.islice(kinds, _STEPS_A_TURN))
        on_live += map(cloud.step, itertools.islice(steps, _STEPS_A_TURN))
        if turn in (turns // 2, turns - 1):
            resident.append(resident_bytes())
    figures |= {
        "still": fmean(on_still),
        "live": fmean(on_live),
        "mean": fmean(on_live) / fmean(on_still),
        "p99": quantiles(on_live, n=100)[-1] / fmean(on_still),
        "growth": (resident[-1] - resident[0]) / size,
    }
    return figures | _events(still, fleet, steps)


def _events(cloud: Cloud, fleet: Fleet, steps: Iterator[dict[str, Any]]) -> dict[str, float]:
    """Time single events, each over the decisions for the same kind of request just before it."""
    store, names = cloud.scheduler.store, [host.name for host in fleet.hosts]
    ratios: dict[str, list[float]] = defaultdict(list)
    kinds = requests()
    request, spare = kinds["sriov"], attrs.evolve(fleet.hosts[0], allocations=())
    refused = attrs.evolve(request, flavor=attrs.evolve(request.flavor, vcpus=50))
    bonded = {**request.flavor.extra_specs, "locality:distinct_pfs": "true"}
    for n in range(_REPEATS):
        usual = median(cloud.decide(request) for _ in range(9))
        store.report(names[n], metrics={"inlet.celsius": 20 + n})
        ratios["report"].append(cloud.decide(request) / usual)
        store.add_host(attrs.evolve(spare, name=f"added{n}"))
        ratios["host"].append(cloud.decide(request) / usual)
        store.remove_host(f"added{n}")
        ratios["removed"].append(cloud.decide(request) / usual)
        store.set_aggregate({"name": "maintenance", "hosts": names[n : n + 5]})
        ratios["aggregate"].append(cloud.decide(request) / usual)
        ports = [attrs.evolve(port, id=f"port-{n}-{index}") for index, port in enumerate(request.ports)]
        own = attrs.evolve(
            request, ports=ports, project_id=f"p{n}", image=attrs.evolve(request.image, id=f"i{n}")
        )
        ratios["ids"].append(cloud.decide(own) / usual)
        # No host has three NICs, but only the exact search can tell. Each size is a first request.
        flavor = attrs.evolve(request.flavor, memory_mb=1024 * (n + 1), extra_specs=bonded)
        three_ports = attrs.evolve(request, flavor=flavor, ports=request.ports[:1] * 3)
        ratios["hard refusal"].append(cloud.decide(three_ports) / usual)
        ratios["text"].append(seconds(_full_text, cloud.scheduler, refused) / usual)
    # The first request with a zone makes a column, once in a scheduler's life.
    cloud.decide(attrs.evolve(request, availability_zone="az1"))
    seen = set()
    for step in itertools.islice(steps, 2_000):
        hard = load_request(step["request"])
        specs = hard.flavor.extra_specs
        is_hard = any(key.startswith(_HARD_KEYS) for key in specs) or any(
            alias in str(specs.values()) for alias in _COMPETING
        )
        if is_hard and (shape := (hard.flavor.name, tuple(specs.items()))) not in seen and len(seen) < 60:
            seen.add(shape)
            usual = median(cloud.decide(request) for _ in range(3))
            ratios["hard"].append(cloud.decide(hard) / usual)
    figures = {name: median(samples) for name, samples in ratios.items()}
    return figures | {
        "hardest": max(ratios["hard"]),
        "batch text": _batch_text(cloud.scheduler, kinds["sriov"]),
    }


def _full_text(scheduler: Scheduler, request: Request) -> None:
    try:
        scheduler.schedule(request)
    except NoValidHost as refusal:
        str(refusal.explanation)
    else:
        raise AssertionError("the request that should be refused fits")


def _batch_text(scheduler: Scheduler, request: Request) -> float:
    """Time the full text for a batch of 1,000 that runs out of hosts, over its refusal alone."""
    hosts = [ranked.host for ranked in scheduler.rank(request)[:300]]
    batch = attrs.evolve(request, num_instances=1_000, force_hosts=hosts[:240])
    gc.collect()
    start = process_time()
    try:
        scheduler.schedule(batch)
    except NoValidHost as refusal:
        refused = process_time() - start
        return seconds(str, refusal.explanation) / refused
    raise AssertionError("the batch that should be refused fits")


_ROWS = {
    "mean": "A live decision, mean",
    "p99": "A live decision, 99th percentile",
    "report": "The decision after one report",
    "host": "The decision after a host is added",
    "removed": "The decision after a host is removed",
    "aggregate": "The decision after an aggregate changes",
    "ids": "A request with its own port ids, image and project",
    "hard": "A first request with ``locality:``, functions or competing devices",
    "hardest": "The slowest of those",
    "hard refusal": "A first refusal for ``locality:distinct_pfs``, with its tally",
    "text": "A refusal with its full text",
}


def main() -> None:
    args = parser_for(__doc__).parse_args()
    sizes, turns = ((200,), 2) if args.quick else ((1_000, 10_000, 100_000), 30)
    results = [apart(measure, size, turns) for size in sizes]
    rows = [
        ["A still decision, mean", *[time_in_words(result["still"]) for result in results]],
        *[[text, *[ratio_in_words(result[key]) for result in results]] for key, text in _ROWS.items()],
        [
            "The full text for a batch of 1,000, in its refusals",
            *[ratio_in_words(r["batch text"]) for r in results],
        ],
        ["Memory a host", *[f"{result['bytes'] / 1000:.1f} kB" for result in results]],
        ["Its growth in the second half of the run", *[f"{r['growth'] / 1000:.1f} kB" for r in results]],
    ]
    publish("live", table(["Cost, in still decisions", *[f"{size:,} hosts" for size in sizes]], rows), args)


if __name__ == "__main__":
    main()
