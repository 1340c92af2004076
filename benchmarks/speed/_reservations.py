"""What a boot into a reservation costs, beside a decision for the same request without one."""

from __future__ import annotations

import attrs

from numasched import Request, Scheduler, load_request

#: The most slots of each measured reservation. A small fleet gets one for every other host that fits.
SLOTS = {"small reservation": 10, "large reservation": 1000}


def reserved(scheduler: Scheduler, name: str, request: Request) -> Request:
    """Make the reservation, and return the request that boots into it."""
    scheduler.reserve(name, request, min(SLOTS[name], len(scheduler.rank(request)) // 2))
    return load_request(attrs.evolve(request, reservation=name))
