"""The room in each domain for the first member of a group with an affinity scope, which binds the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numasched.fleet import Columns, HostState
from numasched.fleet._internal import hardware_of, usage_in
from numasched.hardware._internal import Array, GuestDemand, Mask, device_pools, most_guests, total_left
from numasched.model import GroupPolicy, Request, ServerGroup
from numasched.model._internal import BOOTS, MAX_AMOUNT, hard_scopes
from numasched.plugins import RequestContext
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._scoring import Term
from numasched.weighers import Weigher

_UNBOUNDED = 1 << 48


def affinity_labels(group: ServerGroup | None) -> tuple[str, ...]:
    return tuple([scope.label for scope in hard_scopes(group) if scope.policy is GroupPolicy.AFFINITY])


def has_affinity(request: Request | None) -> bool:
    """Tell whether the request must share a host or another domain with its group."""
    group = request.server_group if request else None
    return group is not None and (group.policy is GroupPolicy.AFFINITY or bool(affinity_labels(group)))


def joint_domains(columns: Columns, labels: Sequence[str]) -> Array:
    """Number the hosts so that those with equal values of all these labels share a number."""
    domains = columns.domains(labels[0]).numbers
    for label in labels[1:]:
        pairs = domains * (len(columns.domains(label).names) + 1) + columns.domains(label).numbers
        domains = np.unique(pairs, return_inverse=True)[1]
    return domains


def totals_left(columns: Columns, resource: str) -> Array:
    return columns.column(_total_left, resource, dtype=np.int64)


def _total_left(host: HostState, resource: str) -> int:
    left = total_left(usage_in(host), resource)
    return _UNBOUNDED if left is None or left >= MAX_AMOUNT else max(left, 0)


def guests_per_host(columns: Columns, demand: GuestDemand, hosts: Mask) -> Array:
    """Bound the number of such guests that each of these hosts could take."""
    return np.minimum(most_guests(hardware_of(columns), demand, hosts), _by_totals(columns, demand))


def _by_totals(columns: Columns, demand: GuestDemand) -> Array:
    """Bound it by each host's totals alone, which takes a fraction of the time of counting cells."""
    pools = [
        (amount, totals_left(columns, name)) for name, amount in demand.guest.resources.items() if amount
    ]
    pools += device_pools(hardware_of(columns), demand).values()
    most = np.full(len(columns), _UNBOUNDED)
    for amount, left in pools:
        np.minimum(most, left // amount, out=most)
    return most


def starts_a_scope(prepared: PreparedRequest) -> bool:
    """Tell whether this new guest decides the domain of its group. A reservation's slot has one already."""
    request = prepared.request
    is_new = not request.group_hosts and request.operation in BOOTS and not prepared.given.reservation
    return is_new and bool(affinity_labels(request.server_group))


def room_in_domains(prepared: PreparedRequest, columns: Columns, rows: Array) -> Array:
    """For each of these hosts, bound how many such members they could take together in its domain."""
    group = prepared.request.server_group
    assert group is not None
    most = _by_totals(columns, prepared.demand).take(rows)
    if group.policy is GroupPolicy.ANTI_AFFINITY:
        most = most.clip(max=group.max_server_per_host)
    domains = joint_domains(columns, affinity_labels(group)).take(rows)
    return np.bincount(domains, most).take(domains)


class TightestDomain(Weigher):
    """Names the share of a weight that `tightest_first` gives. It is no plugin, and is never asked."""

    def weigh(self, host: HostState, request: RequestContext) -> float:
        raise NotImplementedError


_TIGHTEST = TightestDomain()


def tightest_first(prepared: PreparedRequest, columns: Columns, rows: Array, terms: Sequence[Term]) -> Term:
    """Return a term that outweighs the others in favor of the domains with the least room."""
    room = room_in_domains(prepared, columns, rows)
    factors = [term.multiplier for term in terms]
    spread = sum([abs(f) if isinstance(f, float) else 2 * float(abs(f).max()) for f in factors])
    return Term(_TIGHTEST, None, (room == room.min()).astype(np.float64), 1.0 + spread)
