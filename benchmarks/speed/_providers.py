"""What a vGPU and a port's bandwidth cost, where every cell has a GPU and every PF a provider."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from statistics import median

import attrs

from benchmarks.speed._common import workloads
from benchmarks.speed._timing import Pair, decision_time, in_turns
from numasched import Fleet, Host, Request, Scheduler, load_request
from numasched.model import NestedProvider

_EGRESS = "NET_BW_EGR_KILOBIT_PER_SEC"


def costs(fleet: Fleet, ordinary: Request) -> dict[str, Pair]:
    """The ``ordinary`` request has a port. Each request has ports with ids of its own, as Neutron's do."""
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
        return in_turns(
            lambda: median(decision_time(scheduler, make(), 1) for _ in range(9)),
            lambda: decision_time(scheduler, ordinary, 9),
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
