"""The filter for a host's totals of VCPU, PCPU, memory, disk and custom resource classes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._fit_checks import verdict
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import (
    INSUFFICIENT_RESOURCE,
    LARGER_THAN_HOST,
    LEGACY_HOST,
    Array,
    Mask,
    clamped_room,
    lacking_resource,
    limit_per_guest,
)
from numasched.model import Reason
from numasched.model._internal import PCPU, VCPU
from numasched.plugins import RequestContext


class Capacity(ArrayFilter):
    """Keep hosts with room for each resource class, as Placement counts it. It always runs."""

    local = True
    reads_usage = "fit"

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        guest, legacy = request.guest, fleet.column(_is_legacy, dtype=np.bool_, fixed=True)
        for resource, amount in guest.resources.items():
            room = _rooms(fleet, resource)
            passes = room >= amount
            if resource == PCPU and guest.legacy_resources is None:
                yield Check(LEGACY_HOST, ~legacy, amount, subject=PCPU)
            elif resource == PCPU and guest.legacy_resources is not None:
                vcpus, shared = guest.legacy_resources[VCPU], _rooms(fleet, VCPU)
                yield from _enough(fleet, ~legacy | (shared >= vcpus), vcpus, shared, VCPU)
                passes |= legacy
            yield from _enough(fleet, passes, amount, room, resource)

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        guest = request.guest
        for resource, amount in guest.resources.items():
            passes: Mask = fleet.column(_room, resource, dtype=np.int32) >= amount
            if resource == PCPU and guest.legacy_resources is not None:
                legacy = fleet.column(_is_legacy, dtype=np.bool_, fixed=True)
                if np.count_nonzero(legacy):
                    passes |= legacy & (_rooms(fleet, VCPU) >= guest.legacy_resources[VCPU])
            passes &= candidates
            candidates = passes
        return candidates

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return verdict(lacking_resource(usage_in(host), request.guest))


def _enough(fleet: Columns, passes: Mask, amount: int, room: Array, resource: str) -> Iterator[Check]:
    """Yield the checks for one resource class, telling a guest that is too large from a host that is full."""
    if not passes.all():
        capped = room == fleet.column(_limit, resource, dtype=np.int64, fixed=True)
        yield Check(LARGER_THAN_HOST, passes | ~capped, amount, room, resource)
        yield Check(INSUFFICIENT_RESOURCE, passes, amount, room, resource)


def _limit(host: HostState, resource: str) -> int:
    return limit_per_guest(usage_in(host).inventory, resource)


def _rooms(fleet: Columns, resource: str) -> Array:
    return fleet.column(_room, resource, dtype=np.int32)


def _room(host: HostState, resource: str) -> int:
    return clamped_room(host._usage or usage_in(host), resource)


def _is_legacy(host: HostState) -> bool:
    return host.legacy
