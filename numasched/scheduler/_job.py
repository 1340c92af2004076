"""One instance to place, with all that is known of it before a host is looked at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import attrs

from numasched.hardware._cell_arrays import Mask
from numasched.hardware._fit import allocate, find_placement
from numasched.hardware._fleet_fit import FleetFit
from numasched.hardware._needs import Needs
from numasched.hardware._policy import Policy
from numasched.hardware._usage import usage_of
from numasched.model import Allocation, Host, Operation, Reason, Request, Role
from numasched.model._frozen import EMPTY
from numasched.plugins import RequestContext
from numasched.plugins._context import in_batch, settle
from numasched.scheduler._lineup import Stages
from numasched.scheduler._moves import Move
from numasched.scheduler._results import Selection


class Shape:
    """What requests with one flavor, image, list of ports and zone have in common."""

    __slots__ = ("eligible", "epoch", "fit", "needs", "request")

    def __init__(self, request: RequestContext, needs: Needs, fit: FleetFit) -> None:
        self.request = request
        self.needs = needs
        self.fit = fit
        #: The hosts that the cacheable filters passed, as of this epoch of the fleet.
        self.eligible: Mask | None = None
        self.epoch = 0


class Job(NamedTuple):
    """One instance to place. ``vetoes`` are the hosts that a claim has failed on, for good."""

    request: RequestContext
    shape: Shape
    stages: Stages
    stored: Request
    move: Move | None
    policy: Policy
    vetoes: Mapping[str, Reason] = EMPTY

    def allocate(self, host: Host, now: datetime | None) -> Allocation | Reason:
        request, move, needs = self.request, self.move, self.shape.needs
        if move is not None and request.operation is Operation.REBUILD:
            return attrs.evolve(move.held, request=self.stored)
        usage = usage_of(host, self.policy.defaults)
        placement = find_placement(usage, needs, self.policy)
        if isinstance(placement, Reason):
            return placement
        instance, role = request.instance or "", None if move is None else Role.DESTINATION
        allocation = allocate(usage, needs, placement, instance, self.stored, role, now)
        if move is None:
            return allocation
        # The operation tells a repeated call from another move.
        stored = attrs.evolve(self.stored, operation=request.operation)
        return attrs.evolve(
            allocation, flavor=request.flavor.name, request=stored, metadata=move.held.metadata
        )

    def selections(self, hosts: Iterable[tuple[Host, float]], call: Request) -> list[Selection]:
        """On each of these hosts, which come with their weights."""
        fits = [(host.name, weight, self.allocate(host, None)) for host, weight in hosts]
        return [Selection(fit.instance, name, weight, fit, (), call) for name, weight, fit in fits if fit]

    def following(
        self, host: str, instance: str | None, picks: Mapping[str, int], group_hosts: Mapping[str, int]
    ) -> Job:
        """The job of the batch's next instance, once this one is on the host."""
        return Job(in_batch(self.request, host, instance, picks, group_hosts), *self[1:])

    def changed(self, **fields: object) -> Job:
        """The job with other values in its request, none of which alters the guest."""
        request = attrs.evolve(self.request, **fields)  # type: ignore[arg-type]
        settle(request, self.shape.needs.guest, self.shape.fit)
        return self._replace(request=request)


class Unfit(Exception):
    """A host that the filters passed cannot be claimed, and trying it again would not help."""

    def __init__(self, host: str, reason: Reason) -> None:
        self.host = host
        self.reason = reason
