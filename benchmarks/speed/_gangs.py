"""What gangs cost, beside their guests placed singly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from statistics import median

import attrs

from benchmarks.speed._common import seconds, workloads
from benchmarks.speed._scopes import in_racks
from numasched import Fleet, NoValidHost, Request, Scheduler, load_request
from numasched.model import GroupScope, ServerGroup
from numasched.testing import make_gpus, make_host

_JOB, _UNLIKE, _TURNS = 16, 8, 9
_GPU_ALIAS = '{"name": "job-gpu", "vendor_id": "10de", "product_id": "beef"}'
_IN_ONE_RACK = ServerGroup("job", scopes=[GroupScope("rack", "affinity")])


def costs(fleet: Fleet, kinds: Mapping[str, Request]) -> dict[str, tuple[float, float]]:
    """Return each gang's time, with that of its guests singly or, for a refusal, of one decision."""
    aliases = [*workloads.CONFIG.get("pci", {}).get("alias", ()), _GPU_ALIAS]
    scheduler = Scheduler(in_racks(_with_gpus(fleet)), {**workloads.CONFIG, "pci": {"alias": aliases}})
    pinned = kinds["pinned"]
    specs = {**pinned.flavor.extra_specs, "pci_passthrough:alias": "job-gpu:1"}
    worker = load_request(attrs.evolve(pinned, flavor=attrs.evolve(pinned.flavor, extra_specs=specs)))
    job = attrs.evolve(worker, server_group=_IN_ONE_RACK, num_instances=_JOB)
    unlike = list(
        islice(cycle(kind for kind in kinds.values() if len(scheduler.rank(kind)) > _UNLIKE), _UNLIKE)
    )
    # A rack has 20 hosts, so no rack holds this many guests that each need a host of their own.
    too_large = attrs.evolve(
        job, server_group=attrs.evolve(_IN_ONE_RACK, policy="anti-affinity"), num_instances=24
    )
    refused, decisions = _in_turns(scheduler, [too_large], [pinned] * _JOB, fits=False)
    return {
        "job": _in_turns(scheduler, [job], [worker] * _JOB),
        "unlike": _in_turns(scheduler, unlike, unlike),
        "refused gang": (refused, decisions / _JOB),
    }


def _with_gpus(fleet: Fleet) -> Fleet:
    (model,) = make_host(devices=[make_gpus()]).devices
    hosts = []
    for host in fleet.hosts:
        gpus = [
            attrs.evolve(
                model, address=f"0002:{number:02x}:00.0", product_id="beef", cell=cell.id, iommu_group=None
            )
            for number, cell in enumerate(host.cells * 2)
        ]
        hosts.append(attrs.evolve(host, devices=(*host.devices, *gpus)))
    return attrs.evolve(fleet, hosts=hosts)


def _in_turns(
    scheduler: Scheduler, gang: Sequence[Request], guests: Sequence[Request], fits: bool = True
) -> tuple[float, float]:
    gang, placed = list(map(load_request, gang)), []

    def together() -> None:
        try:
            placed.extend(scheduler.schedule_all(gang))
        except NoValidHost as refusal:
            str(refusal)
        if bool(placed) != fits:
            raise AssertionError("a gang has the wrong answer")

    def singly() -> None:
        for guest in guests:
            placed.extend(scheduler.schedule(guest))

    times: dict[object, list[float]] = {together: [], singly: []}
    for _ in range(_TURNS):
        for work in (together, singly):
            times[work].append(seconds(work))
            while placed:
                scheduler.release(placed.pop().instance)
    return median(times[together]), median(times[singly])
