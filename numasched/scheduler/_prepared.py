"""A request for one instance, with everything that can be worked out before looking at a host."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from numasched.filters import Filter
from numasched.filters._internal import MoveNeeds, ready_slot
from numasched.fleet._internal import GroupValues
from numasched.hardware._internal import (
    MISSING_TRAIT,
    Assignment,
    FitConfig,
    FleetFit,
    GuestDemand,
    Mask,
    Usage,
    allocate,
    find_assignment,
    keep_layout,
    lost_traits,
    usage_of,
    with_programming_of_slots,
    with_topology,
)
from numasched.model import Allocation, Host, Operation, Reason, Request, Role
from numasched.model._internal import EMPTY, FrozenDict, copy_allocation, copy_request, cpu_of
from numasched.plugins import RequestContext
from numasched.plugins._internal import copy_context, environment_of, next_in_batch
from numasched.scheduler._lifecycle.in_place import resize_in_place
from numasched.scheduler._lifecycle.moves import ResolvedMove
from numasched.scheduler._plugins import FilterChain
from numasched.scheduler._reservations.slots import take_slot
from numasched.scheduler._results import Selection
from numasched.specs._internal import allowed_topologies, same_image
from numasched.stores._internal import request_ids

#: A filter, with the hosts that were left before it and after it.
Narrowing = tuple[Filter, Mask, Mask]


class RequestClass:
    """The work that requests with the same flavor, image, ports and zone share."""

    __slots__ = ("demand", "eligible", "fit", "narrowings", "request", "topologies", "verdicts", "version")

    def __init__(self, request: RequestContext, demand: GuestDemand, fit: FleetFit) -> None:
        self.request = request
        self.demand = demand
        self.fit = fit
        self.topologies = allowed_topologies(request)
        #: The hosts that pass the cacheable filters, as of this version of the fleet.
        self.eligible: Mask | None = None
        self.version = 0
        self.narrowings: list[Narrowing] = []
        #: What each cacheable `KeyedFilter`, by its position, answered for each group of hosts.
        self.verdicts: dict[int, GroupValues] = {}


class PreparedRequest(NamedTuple):
    #: The request as plugins see it: rewritten by the pre-filters, and completed if it is a move.
    request: RequestContext
    #: The request as the caller gave it.
    given: Request
    #: The request as the allocation will keep it.
    stored: Request
    request_class: RequestClass
    demand: GuestDemand
    chain: FilterChain
    policy: FitConfig
    move: ResolvedMove | None = None
    #: The digest of the given request, if that has an id.
    digest: str | None = None
    #: Hosts that passed the filters and still could not be claimed.
    vetoes: Mapping[str, Reason] = EMPTY

    @property
    def instance(self) -> str:
        return self.request.instance or ""

    def allocate(
        self, host: Host, now: datetime | None, chosen: Assignment | None = None
    ) -> Allocation | Reason:
        """Choose the instance's pins and pages on the host, and its cells and devices unless ``chosen``."""
        request, move = self.request, self.move
        operation, reservation = request.operation, self.given.reservation
        if move is None:
            held = (
                self._fitted(host, now, chosen)
                if reservation is None
                else self._in_slot(host, reservation, now)
            )
        elif operation is Operation.REBUILD:
            held = self._rebuilt(host, move.held)
        elif request.in_place:
            held = self._resized_in_place(host, move.held, now)
        else:
            held = self._moved(host, move, now, chosen)
        if isinstance(held, Reason):
            return held
        if (topologies := self.request_class.topologies) and operation is not Operation.LIVE_MIGRATE:
            held = with_topology(held, host, topologies)
        if request.metadata:
            held = copy_allocation(held, metadata=request.metadata)
        # A rebuild keeps its claim, so without an id of its own it keeps that of the earlier request.
        if self.digest is None and (move is None or operation is Operation.REBUILD):
            return held
        earlier = () if move is None else request_ids(move.held)
        return copy_allocation(
            held, request_id=self.given.request_id, request_digest=self.digest, earlier_request_ids=earlier
        )

    def _fitted(self, host: Host, now: datetime | None, chosen: Assignment | None) -> Allocation | Reason:
        move, demand, usage = self.move, self.demand, self.usage_of(host)
        assignment = chosen or find_assignment(usage, demand, self.policy)
        if isinstance(assignment, Reason):
            return assignment
        role = None if move is None else Role.DESTINATION
        allocation = allocate(usage, demand, assignment, self.instance, self.stored, role, now)
        if move is not None and self.request.operation is Operation.LIVE_MIGRATE:
            allocation = keep_layout(
                move.held, move.source, allocation, host, usage, demand, assignment, self.policy, bool(chosen)
            )
        return with_programming_of_slots(allocation, host) if demand.functions else allocation

    def _in_slot(self, host: Host, reservation: str, now: datetime | None) -> Allocation | Reason:
        slot = ready_slot(host, reservation)
        return slot if isinstance(slot, Reason) else take_slot(slot, self.instance, self.stored, now)

    def _moved(
        self, host: Host, move: ResolvedMove, now: datetime | None, chosen: Assignment | None
    ) -> Allocation | Reason:
        allocation = self._fitted(host, now, chosen)
        if isinstance(allocation, Reason):
            return allocation
        if move.keeps_slot:
            allocation = copy_allocation(allocation, reservation=move.held.reservation, slot=move.held.slot)
        return copy_allocation(
            allocation,
            flavor=self.request.flavor.name,
            # The operation tells a repeated call from another move.
            request=copy_request(self.stored, operation=self.request.operation),
            attach_request_ids=move.held.attach_request_ids,
            started_cpu=None if move.needs.cpu in (None, cpu_of(allocation, host)) else move.needs.cpu,
        )

    def _rebuilt(self, host: Host, held: Allocation) -> Allocation | Reason:
        request = self.request
        # The filters pass a trait on any provider, but the guest stays on those that it has.
        if not same_image(request.image, (held.request or Request()).image) and (
            lost := lost_traits(self.usage_of(host).inventory, held, self.demand.guest)
        ):
            return Reason(MISSING_TRAIT, needed=min(lost))
        return attrs.evolve(
            held,
            request=self.stored,
            layout=None,
            started_cpu=None,
            priority=request.priority,
            preemptible=request.preemptible,
        )

    def _resized_in_place(self, host: Host, held: Allocation, now: datetime | None) -> Allocation | Reason:
        resized = resize_in_place(self.usage_of(host), host, held, self.demand, self.policy.search_limit)
        if isinstance(resized, Reason):
            return resized
        request = copy_request(self.stored, operation=Operation.RESIZE, in_place=True)
        return copy_allocation(
            resized,
            flavor=self.request.flavor.name,
            project_id=request.project_id,
            server_group=request.server_group and request.server_group.name,
            priority=request.priority,
            preemptible=request.preemptible,
            request=request,
            role=Role.DESTINATION,
            claimed_at=now,
        )

    def usage_of(self, host: Host) -> Usage:
        """Return the host's usage, with its shared providers as the view of the fleet now shows them."""
        return environment_of(self.request).shared.attach(host.name, usage_of(host, self.policy.defaults))

    def selection(self, host: str, weight: float, allocation: Allocation) -> Selection:
        """Make a selection without alternates."""
        return Selection(allocation.instance, host, weight, allocation, (), self.given)

    def selections(self, hosts: Iterable[tuple[Host, float]]) -> list[Selection]:
        """Make an unclaimed selection for each pair of a host and its weight."""
        fits = [(host.name, weight, self.allocate(host, None)) for host, weight in hosts]
        return [self.selection(name, weight, fit) for name, weight, fit in fits if fit]

    def with_filters(self, keeps: Callable[[Filter], bool]) -> PreparedRequest:
        return self._replace(chain=self.chain.keeping(keeps))

    def vetoing(self, host: str, reason: Reason) -> PreparedRequest:
        return self._replace(vetoes=FrozenDict({**self.vetoes, host: reason}))

    def with_needs(self, needs: MoveNeeds) -> PreparedRequest:
        """Return the move of the same guest from another host."""
        assert self.move is not None
        return self._replace(move=self.move._replace(needs=needs), chain=self.chain.for_move(needs))

    def next_in_batch(self, host: str, instance: str | None) -> PreparedRequest:
        """Return the request for the batch's next instance, once this one is on the host."""
        return self._replace(request=next_in_batch(self.request, host, instance))

    def changed(self, **fields: Any) -> PreparedRequest:
        """Return a copy with other values in its request. They must not affect the guest."""
        return self._replace(request=copy_context(self.request, **fields))
