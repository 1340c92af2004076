"""Looking up the allocations of an instance, a project or a server group, and a project's usage."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime

from numasched.fleet._internal import Holding
from numasched.model import Role
from numasched.model._internal import is_expired, total_resources
from numasched.stores._backend import Backend


def current(backend: Backend, holdings: list[Holding]) -> list[Holding]:
    """Leave out expired slots, and sort by instance. A move's destination comes after its source."""
    now = _now(backend)
    return sorted(
        [holding for holding in holdings if not is_expired(holding[1], now)],
        key=lambda holding: (holding[1].instance, holding[1].role is Role.DESTINATION),
    )


def usage_of_project(backend: Backend, project: str) -> dict[str, int]:
    """Add up the project's resources. An instance with two allocations counts the larger of each class."""
    total, others = backend.amounts_of(project)
    now = _now(backend)
    sizes: dict[str, Counter[str]] = {}
    for held in others:
        if not is_expired(held, now):
            sizes[held.instance] = sizes.get(held.instance, Counter()) | total_resources(held)
    for size in sizes.values():
        total.update(size)
    return {name: amount for name, amount in sorted(total.items()) if amount}


def _now(backend: Backend) -> datetime:
    return backend.now() or datetime.now(UTC)
