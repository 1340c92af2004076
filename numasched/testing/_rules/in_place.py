"""The rule for guests beside a resize in place: they must be valid with either of its sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import product

import attrs

from numasched.model import Allocation, Host, Role

_MAX_UNDECIDED = 8
_ROLES = (Role.SOURCE, Role.DESTINATION)

End = tuple[str, Role | None]


def resize_endings(allocations: Iterable[Allocation]) -> Iterator[set[End]]:
    """Yield the ends that are gone, for each way to confirm or revert the open resizes in place."""
    resized = [held.instance for held in allocations if held.request and held.request.in_place]
    choices: Iterable[tuple[Role, ...]] = product(_ROLES, repeat=len(resized))
    if len(resized) > _MAX_UNDECIDED:  # only the extremes
        choices = [(role,) * len(resized) for role in _ROLES]
    for roles in choices:
        yield set(zip(resized, roles, strict=True))


def after(host: Host, ended: Collection[End]) -> Host:
    kept = [held for held in host.allocations if (held.instance, held.role) not in ended]
    return host if len(kept) == len(host.allocations) else attrs.evolve(host, allocations=tuple(kept))
