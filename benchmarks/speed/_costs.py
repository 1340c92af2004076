"""Our side: what other things cost, each beside its yardstick. Both are in seconds."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import attrs

from benchmarks.speed import _gangs, _preemption, _providers, _reservations, _scopes, _slices
from benchmarks.speed._common import SEED, WORST_CASES, fleet_of, requests, seconds, typical, workloads
from benchmarks.speed._stream import unseen
from benchmarks.speed._timing import REPEATS, Pair, compare_decisions, decision_time, in_turns
from numasched import Fleet, Request, Scheduler, Selection, Store, load_request, open_store
from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.plugins import RequestContext
from numasched.scheduler import Decision


class _NotOnOneHost(Filter):
    def host_passes(self, host: HostState, request: RequestContext) -> bool:
        return host.name != "host000007"


def worst_cases() -> list[float]:
    found = []
    for cells, fits in WORST_CASES:
        fleet, request = workloads.worst_case(fits, cells)
        scheduler = Scheduler(fleet, workloads.CONFIG)
        if bool(scheduler.rank(request)) != fits:
            raise AssertionError(f"the worst case on {cells} cells has the wrong answer")
        fresh = [unseen(load_request(request), number) for number in range(REPEATS)]
        found.append(median(decision_time(scheduler, variant, 1) for variant in fresh))
    return found


def in_memory(size: int) -> dict[str, Pair]:
    fleet = fleet_of(size)
    scheduler, kinds = Scheduler(fleet, workloads.CONFIG), requests()
    filtered = Scheduler(fleet, workloads.CONFIG, filters=[_NotOnOneHost()])
    first, usual = decision_time(scheduler, kinds["sriov"], 1), decision_time(scheduler, kinds["sriov"])
    roomy = [kind for kind in kinds.values() if len(scheduler.rank(kind)) >= 100]
    batches = sorted((_batch(scheduler, kind) for kind in roomy), key=lambda pair: pair[0] / pair[1])
    return {
        "refusal": _refusal(scheduler, kinds["sriov"]),
        "best batch": batches[0],
        "worst batch": batches[-1],
        "filter": _own_filter(scheduler, filtered, kinds["shared"]),
        **_slices.costs(fleet, scheduler, kinds["pinned"]),
        **_scopes.costs(scheduler, kinds["pinned"]),
        **_on_a_full_fleet(scheduler, kinds),
        **_gangs.costs(fleet, kinds),
        "first": (first, usual),
        "record": _decision_record(fleet, scheduler, kinds["pinned"]),
        **_providers.costs(fleet, kinds["sriov"]),
    }


def _decision_record(fleet: Fleet, plain: Scheduler, request: Request) -> Pair:
    watched = Scheduler(fleet, workloads.CONFIG, on_decision=lambda decision: None)
    return compare_decisions((watched, request), (plain, request))


def _refusal(scheduler: Scheduler, request: Request) -> Pair:
    """No cell is this large, so every stage up to the fit has hosts to count."""
    too_large = attrs.evolve(request, flavor=attrs.evolve(request.flavor, vcpus=50))
    if scheduler.rank(too_large):
        raise AssertionError("the request that should be refused fits")
    return compare_decisions((scheduler, too_large), (scheduler, request))


def _batch(scheduler: Scheduler, request: Request) -> Pair:
    def one_by_one() -> float:
        claimed: list[Selection] = []
        took = seconds(lambda: claimed.extend(scheduler.schedule(request)[0] for _ in range(100)))
        for selection in claimed:
            scheduler.release(selection.instance)
        return took

    return in_turns(lambda: decision_time(scheduler, attrs.evolve(request, num_instances=100), 1), one_by_one)


def _own_filter(plain: Scheduler, filtered: Scheduler, request: Request) -> Pair:
    hosts, passes = plain.fleet.hosts, _NotOnOneHost().host_passes
    return in_turns(
        lambda: decision_time(filtered, request, 5) - decision_time(plain, request, 5),
        lambda: typical(5, lambda: [passes(host, request) for host in hosts]),
    )


def on_disk(sizes: Sequence[int]) -> dict[int, dict[str, Pair]]:
    """What loading, catching up and a release by the command cost at each size."""
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            path, url = Path(folder, f"{size}.json"), f"sqlite:///{folder}/{size}.db"
            path.write_text(json.dumps(workloads.fleet(size, SEED)))
            with open_store(url) as store, open_store(url) as rivals_store:
                store.import_fleet(path)
                costs[size] = _loading(path, url) | _catching_up(store, rivals_store) | _commands(store, url)
    return costs


def _loading(path: Path, url: str) -> dict[str, Pair]:
    # Our loader pauses the garbage collector, so the yardstick may too.
    setup = "import gc, json, numasched; numasched.Scheduler(numasched.open_store('sqlite://')); gc.disable()"
    parsing, from_json, from_store = (
        min(_time_in_new_process(code, setup) for _ in range(3))
        for code in (
            f"kept = json.load(open({str(path)!r}))",
            f"kept = numasched.Scheduler({str(path)!r})",
            f"kept = numasched.Scheduler(numasched.open_store({url!r}))",
        )
    )
    return {"json": (from_json, parsing), "store": (from_store, parsing)}


def _catching_up(store: Store, rivals_store: Store) -> dict[str, Pair]:
    """Time what another's claim adds to the reading that starts every decision."""
    decisions: list[Decision] = []
    rival, kinds = Scheduler(rivals_store, workloads.CONFIG), requests()
    follower = Scheduler(store, workloads.CONFIG, on_decision=decisions.append)
    del kinds["gpu-4cell"]  # a small fleet has too few GPUs
    for request in [*kinds.values()] * 9:
        (selection,) = rival.schedule(request)
        follower.select(request)
        (own,) = follower.schedule(request)
        for instance in (selection.instance, own.instance):
            follower.release(instance)
        follower.select(request)
    behind, claimed, idle = (decisions[first::3] for first in range(3))
    syncs = [median(decision.seconds["sync"] for decision in part) for part in (behind, claimed)]
    selecting, claiming = (
        median(sum(decision.seconds.values()) for decision in part) for part in (idle, claimed)
    )
    return {"catch up": (syncs[0] - syncs[1], selecting), "catch up, claim": (syncs[0] - syncs[1], claiming)}


def _commands(store: Store, url: str) -> dict[str, Pair]:
    def run(*arguments: str) -> float:
        code = f"from numasched.cli._main import main; assert main({[*arguments, '--store', url]!r}) == 0"
        return _time_in_new_process(code, setup="pass")

    hosts = [host for host in store.export_fleet().hosts if host.allocations][:3]
    pairs = [
        (run("release", host.allocations[0].instance), run("host", "disable", host.name)) for host in hosts
    ]
    releases, disables = zip(*pairs, strict=True)
    return {"release": (min(releases), min(disables))}


def importing() -> dict[str, Pair]:
    """Packages load on first use, so the bare import says little. The other one is what a controller pays."""
    libraries = "import numpy, attrs, stevedore, oslo_config.cfg"
    imports = [libraries, "import numasched", "from numasched import Scheduler"]
    samples = [{code: _time_in_new_process(code, setup="pass") for code in imports} for _ in range(9)]
    least = {code: min(sample[code] for sample in samples) for code in imports}
    return {code: (least[code], least[libraries]) for code in imports[1:]}


def _time_in_new_process(code: str, setup: str) -> float:
    # Only this thread counts: numpy starts others as it loads.
    program = f"import time; {setup}; start = time.thread_time()\n{code}\nprint(time.thread_time() - start)"
    # With bytecode, as after an install; the first of several runs may have to write it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment).splitlines()[-1])


def _on_a_full_fleet(plain: Scheduler, kinds: dict[str, Request]) -> dict[str, Pair]:
    every_kind = list(kinds.values())
    full = Scheduler(_preemption.full(plain.fleet, every_kind), workloads.CONFIG)
    preemptions = _preemption.costs(full, plain, every_kind)
    return _reservations.costs(full, plain, kinds["pinned"]) | preemptions
