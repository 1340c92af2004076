"""What a boot into a reservation costs, beside a decision for the same request without one."""

from __future__ import annotations

import attrs

from benchmarks.speed._timing import Pair, compare_decisions
from numasched import Request, Scheduler, load_request

#: The most slots of each measured reservation. A small fleet gets one for every other host that fits.
SLOTS = {"small reservation": 10, "large reservation": 1000}


def costs(scheduler: Scheduler, request: Request) -> dict[str, Pair]:
    pairs = {}
    for name, slots in SLOTS.items():
        scheduler.reserve(name, request, min(slots, len(scheduler.rank(request)) // 2))
        into = load_request(attrs.evolve(request, reservation=name))
        pairs[name] = compare_decisions((scheduler, into), (scheduler, request))
        scheduler.unreserve(name)
    return pairs
