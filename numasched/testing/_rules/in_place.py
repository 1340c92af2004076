"""The rule for guests beside a resize in place: they must be valid with either of its sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import attrs

from numasched.model import Allocation, Host, Role
from numasched.testing._rules.case import outcomes

InstanceAndRole = tuple[str, Role | None]


def resize_endings(allocations: Iterable[Allocation]) -> Iterator[set[InstanceAndRole]]:
    """Yield the ends that are gone, for each way to confirm or revert the open resizes in place."""
    resized = [held.instance for held in allocations if held.request and held.request.in_place]
    for roles in outcomes(Role.SOURCE, Role.DESTINATION, len(resized)):
        yield set(zip(resized, roles, strict=True))


def without_ends(host: Host, ended: Collection[InstanceAndRole]) -> Host:
    kept = [held for held in host.allocations if (held.instance, held.role) not in ended]
    return host if len(kept) == len(host.allocations) else attrs.evolve(host, allocations=tuple(kept))
