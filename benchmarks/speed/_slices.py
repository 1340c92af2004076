"""What a request for MIG slices costs, on a fleet whose GPUs are cut at random."""

from __future__ import annotations

from random import Random

import attrs

from benchmarks.speed._common import SEED, workloads
from benchmarks.speed._timing import Pair, compare_decisions
from numasched import Fleet, Host, Request, Scheduler
from numasched.model import AllocatedDevice, Allocation
from numasched.testing import make_host, make_mig_gpus

#: The extra specs of each measured request.
SPECS = {
    "one slice": {"accel:slices": "2g.20gb"},
    "tied slices": {"accel:slices.0": "3g.40gb,1g.10gb"},
}

_GPUS = 4
_CUTS = ("1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb")


def with_mig(fleet: Fleet) -> Fleet:
    """Give every host four A100s, spread over its cells, each with up to four slices in use."""
    random = Random(SEED)
    return attrs.evolve(fleet, hosts=tuple(_with_gpus(host, random) for host in fleet.hosts))


def _with_gpus(host: Host, random: Random) -> Host:
    gpus, held = [], []
    for number in range(_GPUS):
        cell = host.cells[number * len(host.cells) // _GPUS].id
        gpu = attrs.evolve(_A100, address=f"0001:{number:02x}:00.0", cell=cell)
        used: set[int] = set()
        for name in random.choices(_CUTS, k=random.randrange(5)):
            profile = gpu.slices[name]
            start = random.choice(profile.starts or range(0, gpu.slots, profile.size))
            if used.isdisjoint(slots := range(start, start + profile.size)):
                used.update(slots)
                held.append(AllocatedDevice(gpu.address, slice=name, start=start))
        gpus.append(gpu)
    guest = Allocation(f"{host.name}-slices", devices=held)
    return attrs.evolve(host, devices=(*host.devices, *gpus), allocations=(*host.allocations, guest))


def asking_for(request: Request, specs: dict[str, str]) -> Request:
    flavor = attrs.evolve(request.flavor, extra_specs={**request.flavor.extra_specs, **specs})
    return attrs.evolve(request, flavor=flavor)


(_A100,) = make_host(devices=[make_mig_gpus()]).devices


def costs(fleet: Fleet, plain: Scheduler, request: Request) -> dict[str, Pair]:
    with_gpus = Scheduler(with_mig(fleet), workloads.CONFIG)

    def cost(asking: Request) -> Pair:
        if not with_gpus.rank(asking):
            raise AssertionError("the request for slices fits nowhere")
        return compare_decisions((with_gpus, asking), (plain, request))

    return {name: cost(asking_for(request, specs)) for name, specs in SPECS.items()}
