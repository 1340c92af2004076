"""Our side: what other things cost, each beside its yardstick. Both are in seconds."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import attrs

from benchmarks.speed import _gangs, _preemption, _reservations, _scopes, _slices
from benchmarks.speed._common import SEED, WORST_CASES, fleet_of, requests, seconds, typical, workloads
from benchmarks.speed._stream import unseen
from numasched import Fleet, Host, NoValidHost, Request, Scheduler, Selection, Store, load_request, open_store
from numasched.filters import Filter
from numasched.fleet import HostState
from numasched.model import NestedProvider
from numasched.plugins import RequestContext
from numasched.scheduler import Decision

Pair = tuple[float, float]

_REPEATS = 41
_PREEMPTION_HOSTS = 100
_EGRESS = "NET_BW_EGR_KILOBIT_PER_SEC"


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
        fresh = [unseen(load_request(request), number) for number in range(_REPEATS)]
        found.append(median(_decision(scheduler, each, 1) for each in fresh))
    return found


def in_memory(size: int) -> dict[str, Pair]:
    fleet = fleet_of(size)
    scheduler, kinds = Scheduler(fleet, workloads.CONFIG), requests()
    filtered = Scheduler(fleet, workloads.CONFIG, filters=[_NotOnOneHost()])
    first, usual = _decision(scheduler, kinds["sriov"], 1), _decision(scheduler, kinds["sriov"])
    roomy = [kind for kind in kinds.values() if len(scheduler.rank(kind)) >= 100]
    batches = sorted((_batch(scheduler, kind) for kind in roomy), key=lambda pair: pair[0] / pair[1])
    return {
        "refusal": _refusal(scheduler, kinds["sriov"]),
        "best batch": batches[0],
        "worst batch": batches[-1],
        "filter": _own_filter(scheduler, filtered, kinds["shared"]),
        **_mig(scheduler, Scheduler(_slices.with_mig(fleet), workloads.CONFIG), kinds["pinned"]),
        **with_scopes(scheduler, kinds["pinned"]),
        **{name: _into_reservation(scheduler, name, kinds["pinned"]) for name in _reservations.SLOTS},
        **with_preemption(scheduler, list(kinds.values())),
        **_gangs.costs(fleet, kinds),
        "first": (first, usual),
        "record": _decision_record(fleet, scheduler, kinds["pinned"]),
    } | with_providers(fleet, kinds["sriov"])


def _decision_record(fleet: Fleet, plain: Scheduler, request: Request) -> Pair:
    watched = Scheduler(fleet, workloads.CONFIG, on_decision=lambda decision: None)
    return _in_turns(lambda: _decision(watched, request, 9), lambda: _decision(plain, request, 9))


def with_providers(fleet: Fleet, ordinary: Request) -> dict[str, Pair]:
    """Time a vGPU and a port's bandwidth, where every cell has a GPU and every PF a provider.

    The ``ordinary`` request has a port. Each request has ports with ids of its own, as Neutron's do.
    """
    hosts = tuple(attrs.evolve(host, providers=_providers_of(host)) for host in fleet.hosts)
    scheduler, numbers = Scheduler(attrs.evolve(fleet, hosts=hosts), workloads.CONFIG), itertools.count()
    specs = {**ordinary.flavor.extra_specs, "resources1:VGPU": "1", "trait1:CUSTOM_VGPU_0": "required"}
    vgpu = attrs.evolve(ordinary, flavor=attrs.evolve(ordinary.flavor, extra_specs=specs), ports=())

    def with_bandwidth() -> Request:
        name = f"uplink-{next(numbers)}"
        group = {"id": name, "resources": {_EGRESS: 1_000_000}, "required": ["CUSTOM_VNIC_TYPE_DIRECT"]}
        port = attrs.evolve(ordinary.ports[0], id=name, resource_request={"request_groups": [group]})
        return load_request(attrs.evolve(ordinary, ports=(port, *ordinary.ports[1:])))

    def timed(make: Callable[[], Request]) -> Pair:
        if not scheduler.rank(make()):
            raise AssertionError("a request for a provider fits nowhere")
        return _in_turns(
            lambda: median(_decision(scheduler, make(), 1) for _ in range(9)),
            lambda: _decision(scheduler, ordinary, 9),
        )

    return {"vgpu": timed(lambda: vgpu), "bandwidth": timed(with_bandwidth)}


def _providers_of(host: Host) -> list[NestedProvider]:
    pfs = dict.fromkeys(device.parent for device in host.devices if device.parent)
    gpus = [
        NestedProvider(f"gpu{cell.id}", {"VGPU": 8}, [f"CUSTOM_VGPU_{cell.id % 2}"], cell=cell.id)
        for cell in host.cells
    ]
    return gpus + [
        NestedProvider(pf, {_EGRESS: 25_000_000}, ["CUSTOM_VNIC_TYPE_DIRECT"], device=pf) for pf in pfs
    ]


def with_preemption(plain: Scheduler, kinds: Sequence[Request]) -> dict[str, Pair]:
    """Time each kind of request as it preempts. Its victims are then released, so the fleet stays full."""
    scheduler = Scheduler(_preemption.full(plain.fleet, kinds), workloads.CONFIG)

    def preemption(request: Request) -> float:
        """A request that fits in what earlier victims have left is not counted."""
        placed: list[Selection] = []
        while not (placed and placed[-1].victims):
            taken = seconds(lambda: placed.extend(scheduler.schedule(request)))
        for victim in placed[-1].victims:
            scheduler.release(victim)
        return taken

    def cost(kind: Request) -> Pair:
        return _in_turns(lambda: preemption(_preemption.preempting(kind)), lambda: _decision(plain, kind, 9))

    first = preemption(_preemption.preempting(kinds[0])), _decision(plain, kinds[0])
    # In a small fleet, a rare kind of guest has too few hosts to go on preempting.
    common = [kind for kind in kinds if len(plain.rank(kind)) >= _PREEMPTION_HOSTS] or kinds[:1]
    pairs = sorted(map(cost, common), key=lambda pair: pair[0] / pair[1])
    return {"best preemption": pairs[0], "worst preemption": pairs[-1], "first preemption": first}


def _mig(plain: Scheduler, with_gpus: Scheduler, request: Request) -> dict[str, Pair]:
    def cost(asking: Request) -> Pair:
        if not with_gpus.rank(asking):
            raise AssertionError("the request for slices fits nowhere")
        return _in_turns(lambda: _decision(with_gpus, asking, 9), lambda: _decision(plain, request, 9))

    return {name: cost(_slices.asking_for(request, specs)) for name, specs in _slices.SPECS.items()}


def with_scopes(plain: Scheduler, request: Request) -> dict[str, Pair]:
    racked = Scheduler(_scopes.in_racks(plain.fleet), workloads.CONFIG)

    def cost(member: Request) -> Pair:
        return _in_turns(lambda: _decision(racked, member, 9), lambda: _decision(plain, request, 9))

    costs = {name: cost(_scopes.next_member(racked, request, name)) for name in _scopes.SCOPES}
    return {**costs, "first member": cost(_scopes.first_member(request))}


def _into_reservation(scheduler: Scheduler, name: str, request: Request) -> Pair:
    into = _reservations.reserved(scheduler, name, request)
    pair = _in_turns(lambda: _decision(scheduler, into, 9), lambda: _decision(scheduler, request, 9))
    scheduler.unreserve(name)
    return pair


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
    own, other = zip(*[(ours(), yardstick()) for _ in range(9)], strict=True)
    return median(own), median(other)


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
