"""Our side: what other things cost, each beside its yardstick. Both are in seconds."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import attrs

from benchmarks.speed._common import SEED, WORST_CASES, fleet_of, requests, seconds, typical, workloads
from numasched import NoValidHost, Request, Scheduler, Selection, load_request, open_store
from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.plugins import RequestContext

Pair = tuple[float, float]

_REPEATS = 41


class _NotOnOneHost(Filter):
    def host_passes(self, host: HostState, request: RequestContext) -> bool:
        return host.name != "host000007"


def _decision(scheduler: Scheduler, request: Request, repeats: int = _REPEATS) -> float:
    """The time to a claim, which is then released, or to a refusal and the text of its tally."""

    def decide(claimed: list[str]) -> None:
        try:
            claimed += [one.instance for one in scheduler.schedule(request)]
        except NoValidHost as refusal:
            str(refusal)

    samples = []
    for _ in range(repeats):
        samples.append(seconds(decide, claimed := []))
        for instance in claimed:
            scheduler.release(instance)
    return median(samples)


def worst_cases() -> list[float]:
    found = []
    for cells, fits in WORST_CASES:
        fleet, request = workloads.worst_case(fits, cells)
        scheduler = Scheduler(fleet, workloads.CONFIG)
        if bool(scheduler.rank(request)) != fits:
            raise AssertionError(f"the worst case on {cells} cells has the wrong answer")
        found.append(_decision(scheduler, load_request(request)))
    return found


def in_memory(size: int) -> dict[str, Pair]:
    fleet = fleet_of(size)
    scheduler, kinds = Scheduler(fleet, workloads.CONFIG), requests()
    return {
        "refusal": _refusal(scheduler, kinds["sriov"]),
        "batch": _batch(scheduler, kinds["pinned"]),
        "filter": _own_filter(
            scheduler, Scheduler(fleet, workloads.CONFIG, filters=[_NotOnOneHost()]), kinds["shared"]
        ),
    }


def _refusal(scheduler: Scheduler, request: Request) -> Pair:
    """No cell is this large, so every stage up to the fit has hosts to count."""
    too_large = attrs.evolve(request, flavor=attrs.evolve(request.flavor, vcpus=50))
    if scheduler.rank(too_large):
        raise AssertionError("the request that should be refused fits")
    return _in_turns(lambda: _decision(scheduler, too_large, 9), lambda: _decision(scheduler, request, 9))


def _batch(scheduler: Scheduler, request: Request) -> Pair:
    def one_by_one() -> float:
        claimed: list[Selection] = []
        took = seconds(lambda: claimed.extend(scheduler.schedule(request)[0] for _ in range(100)))
        for selection in claimed:
            scheduler.release(selection.instance)
        return took

    return _in_turns(lambda: _decision(scheduler, attrs.evolve(request, num_instances=100), 1), one_by_one)


def _own_filter(plain: Scheduler, filtered: Scheduler, request: Request) -> Pair:
    hosts, passes = plain.fleet.hosts, _NotOnOneHost().host_passes
    return _in_turns(
        lambda: _decision(filtered, request, 5) - _decision(plain, request, 5),
        lambda: typical(5, lambda: [passes(host, request) for host in hosts]),
    )


def _in_turns(ours: Callable[[], float], yardstick: Callable[[], float]) -> Pair:
    """A machine's speed drifts, so both are measured again and again."""
    own, other = zip(*[(ours(), yardstick()) for _ in range(15)], strict=True)
    return median(own), median(other)


def on_disk(size: int) -> dict[str, Pair]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stores:
        path, url = Path(folder, "fleet.json"), f"sqlite:///{folder}/fleet.db"
        path.write_text(json.dumps(workloads.fleet(size, SEED)))
        store, rivals_store = (stores.enter_context(open_store(url)) for _ in range(2))
        store.import_fleet(path)
        parsing, from_json, from_store = (
            min(_time_in_new_process(code) for _ in range(2))
            for code in (
                f"kept = json.load(open({str(path)!r}))",
                f"kept = numasched.Scheduler({str(path)!r})",
                f"kept = numasched.Scheduler(numasched.open_store({url!r}))",
            )
        )
        decisions, request = [], requests()["pinned"]
        rival = Scheduler(rivals_store, workloads.CONFIG)
        follower = Scheduler(store, workloads.CONFIG, on_decision=decisions.append)
        for _ in range(2 * _REPEATS):
            rival.schedule(request)
            follower.select(request)
    catching_up = median(decision.seconds["sync"] for decision in decisions)
    return {"json": (from_json, parsing), "store": (from_store, parsing), "sync": (catching_up, 0.0)}


def importing() -> dict[str, Pair]:
    """Packages load on first use, so the bare import says little. The other one is what a controller pays."""
    libraries = "import numpy, attrs, stevedore, oslo_config.cfg"
    imports = [libraries, "import numasched", "from numasched import Scheduler"]
    samples = [{code: _time_in_new_process(code, setup="pass") for code in imports} for _ in range(9)]
    least = {code: min(sample[code] for sample in samples) for code in imports}
    return {code: (least[code], least[libraries]) for code in imports[1:]}


def _time_in_new_process(code: str, setup: str = "import json, numasched, sqlalchemy") -> float:
    # Only this thread counts: numpy starts others as it loads.
    program = f"import time; {setup}; start = time.thread_time()\n{code}\nprint(time.thread_time() - start)"
    # With bytecode, as after an install; the first of several runs may have to write it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))
