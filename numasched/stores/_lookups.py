"""Looking up the allocations of an instance, a project or a server group, and a project's usage."""

from __future__ import annotations

from collections import Counter
from datetime import datetime

from numasched.fleet._internal import Holding, destination_last
from numasched.hardware._internal import after_reservation, has_expired
from numasched.model import Allocation
from numasched.model._internal import total_resources
from numasched.stores._backend import Backend
from numasched.stores._expiry import store_time


def unexpired(backend: Backend, holdings: list[Holding]) -> list[Holding]:
    """End expired reservations, and sort by instance. A move's destination comes after its source."""
    now = store_time(backend)
    kept = destination_last([(host, left) for host, held in holdings if (left := _as_of(now, held))])
    return sorted(kept, key=lambda holding: holding[1].instance)


def usage_of_project(backend: Backend, project: str) -> dict[str, int]:
    """Add up the project's resources. An instance with two allocations counts the larger of each class."""
    total, others = backend.amounts_of(project)
    now = store_time(backend)
    sizes: dict[str, Counter[str]] = {}
    for held in others:
        if _as_of(now, held) is None:
            continue
        if held.role is None and not held.providers:  # most are, and a counter for each would be slow
            for name, amount in held.resources.items():
                total[name] += amount
        else:
            sizes[held.instance] = sizes.get(held.instance, Counter()) | total_resources(held)
    for size in sizes.values():
        total.update(size)
    return {name: amount for name, amount in sorted(total.items()) if amount}


def _as_of(now: datetime, held: Allocation) -> Allocation | None:
    expired = held.reservation is not None and has_expired(now, held.reservation)
    return after_reservation(held) if expired else held
