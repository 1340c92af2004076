"""The workload and the clock."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.shared import peer_module
from numasched import Fleet, Request, load_request
from numasched._collector import collector_paused
from numasched.formats._documents.fleet import Reader
from numasched.model import Aggregate, DeviceType
from numasched.model._frozen import FrozenDict

SEED = 1
WORST_CASES = [(cells, fits) for cells in (16, 32) for fits in (True, False)]

workloads = peer_module("workloads")


def seconds(work: Callable[..., object], *arguments: object) -> float:
    """CPU time, which other programs on the machine disturb the least."""
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def typical(repeats: int, work: Callable[..., object], *arguments: object) -> float:
    return median(seconds(work, *arguments) for _ in range(repeats))


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def requests() -> dict[str, Request]:
    return {kind: load_request(document) for kind, document in workloads.requests().items()}


def fleet_of(size: int) -> Fleet:
    """The workload's fleet, read a host at a time: the document of a large one would fill the memory.

    Of its aggregates only the one that a request names is kept, and three that divide it as its zones do.
    """
    with collector_paused():
        hosts = tuple(map(Reader().read_host, workloads.iter_hosts(size, SEED)))
    names = tuple(host.name for host in hosts)
    with_vfs = tuple(
        host.name for host in hosts if any(device.type is DeviceType.VF for device in host.devices)
    )
    zones = [Aggregate(f"z{n}", names[n::3], FrozenDict(availability_zone=f"z{n}")) for n in range(3)]
    return Fleet(hosts, (*zones, Aggregate("nfv", with_vfs, FrozenDict(nfv="true"))))
