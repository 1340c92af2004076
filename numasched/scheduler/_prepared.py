"""A request for one instance, with everything that can be worked out before looking at a host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from numasched.hardware._internal import FleetFit, Mask, Needs, Policy, allocate, find_placement, usage_of
from numasched.model import Allocation, Host, Operation, Reason, Request, Role
from numasched.model._internal import EMPTY, FrozenDict
from numasched.plugins import RequestContext
from numasched.plugins._internal import attach_guest, next_in_batch
from numasched.scheduler._lifecycle.moves import Move
from numasched.scheduler._plugins import FilterChain
from numasched.scheduler._results import Selection
from numasched.stores._internal import request_ids


class RequestClass:
    """The work that requests with the same flavor, image, ports and zone share."""

    __slots__ = ("eligible", "epoch", "fit", "needs", "request")

    def __init__(self, request: RequestContext, needs: Needs, fit: FleetFit) -> None:
        self.request = request
        self.needs = needs
        self.fit = fit
        #: The hosts that pass the cacheable filters, as of this epoch of the view.
        self.eligible: Mask | None = None
        self.epoch = 0


class PreparedRequest(NamedTuple):
    #: The request as plugins see it: rewritten by the pre-filters, and completed if it is a move.
    request: RequestContext
    #: The request as the caller gave it.
    given: Request
    #: The request as the allocation will keep it.
    stored: Request
    request_class: RequestClass
    chain: FilterChain
    policy: Policy
    move: Move | None = None
    #: Of the given request, if it has an id.
    digest: str | None = None
    #: Hosts that passed the filters and still could not be claimed.
    vetoes: Mapping[str, Reason] = EMPTY

    def allocate(self, host: Host, now: datetime | None) -> Allocation | Reason:
        """The cells, pins, pages and devices that the instance would get on the host."""
        request, move, needs = self.request, self.move, self.request_class.needs
        if move is not None and request.operation is Operation.REBUILD:
            return attrs.evolve(move.held, request=self.stored, **self._request_ids())
        usage = usage_of(host, self.policy.defaults)
        placement = find_placement(usage, needs, self.policy)
        if isinstance(placement, Reason):
            return placement
        instance, role = request.instance or "", None if move is None else Role.DESTINATION
        allocation = allocate(usage, needs, placement, instance, self.stored, role, now)
        if move is None:
            return allocation if self.digest is None else attrs.evolve(allocation, **self._request_ids())
        return attrs.evolve(
            allocation,
            flavor=request.flavor.name,
            # The operation tells a repeated call from another move.
            request=attrs.evolve(self.stored, operation=request.operation),
            metadata=move.held.metadata,
            **self._request_ids(),
        )

    def _request_ids(self) -> dict[str, Any]:
        return {
            "request_id": self.given.request_id,
            "request_digest": self.digest,
            "earlier_request_ids": () if self.move is None else request_ids(self.move.held),
        }

    def selections(self, hosts: Iterable[tuple[Host, float]]) -> list[Selection]:
        """An unclaimed selection on each of these hosts, which come with their weights."""
        fits = [(host.name, weight, self.allocate(host, None)) for host, weight in hosts]
        return [
            Selection(fit.instance, name, weight, fit, (), self.given) for name, weight, fit in fits if fit
        ]

    def vetoing(self, host: str, reason: Reason) -> PreparedRequest:
        return self._replace(vetoes=FrozenDict({**self.vetoes, host: reason}))

    def next_in_batch(self, host: str, instance: str | None) -> PreparedRequest:
        """The request for the batch's next instance, once this one is on the host."""
        return self._replace(request=next_in_batch(self.request, host, instance))

    def changed(self, **fields: Any) -> PreparedRequest:
        """With other values in its request, which must leave the guest as it is."""
        request = attrs.evolve(self.request, **fields)
        attach_guest(request, self.request_class.needs.guest, self.request_class.fit)
        return self._replace(request=request)
