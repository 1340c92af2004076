"""What a boot into a reservation costs on a full fleet, beside an ordinary decision on one with room."""

from __future__ import annotations

import attrs

from benchmarks.speed._preemption import preempting
from benchmarks.speed._timing import Pair, compare_decisions
from numasched import Request, Scheduler, load_request

#: The most slots of each measured reservation. A small fleet gets one for every other host that fits.
SLOTS = {"small reservation": 10, "large reservation": 1000}


def costs(full: Scheduler, plain: Scheduler, request: Request) -> dict[str, Pair]:
    pairs = {}
    for name, slots in SLOTS.items():
        count = min(slots, len(plain.rank(request)) // 2)
        _clear_room(full, request, count)
        full.reserve(name, request, count)
        into = load_request(attrs.evolve(request, reservation=name))
        pairs[name] = compare_decisions((full, into), (plain, request))
        full.unreserve(name)
    return pairs


def _clear_room(full: Scheduler, request: Request, count: int) -> None:
    """End just enough preemptible guests for so many slots, which then fill the fleet again."""
    placed = [full.schedule(preempting(request))[0] for _ in range(count)]
    for selection in placed:
        for instance in (*selection.victims, selection.instance):
            full.release(instance)
