from __future__ import annotations

from typing import ClassVar

import numpy as np

from numasched.fleet import Columns
from numasched.hardware._internal import Array
from numasched.model import GroupPolicy
from numasched.plugins import RequestContext
from numasched.weighers._base import ArrayWeigher
from numasched.weighers._multiplied import Multiplied


class _SoftPolicyWeigher(Multiplied, ArrayWeigher):
    """Counts the members on each host, and in its domain under each scope that has the same policy."""

    _policy: ClassVar[GroupPolicy]
    _per_member: ClassVar[float]

    def applies(self, request: RequestContext) -> bool:
        group = request.server_group
        return group is not None and (
            (group.policy is self._policy and bool(request.group_hosts))
            or any(scope.policy is self._policy for scope in group.scopes)
        )

    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        group = request.server_group
        if group is None:
            return np.zeros(len(fleet))
        on_hosts = fleet.by_name(request.group_hosts) * self._per_member
        weights = on_hosts if group.policy is self._policy else np.zeros(len(fleet))
        for scope in group.scopes:
            if scope.policy is self._policy:
                weights = weights + _in_domains(fleet, scope.label, on_hosts)
        return weights


def _in_domains(fleet: Columns, label: str, on_hosts: Array) -> Array:
    """Add up the weights in each domain. A host without the label ranks with the worst, and below a tie."""
    domains = fleet.domains(label)
    labelled = domains.labelled
    weights = domains.totals(on_hosts).take(domains.numbers)
    if labelled.all() or not labelled.any():
        return weights * labelled
    low, high = weights[labelled].min(), weights[labelled].max()
    return np.where(labelled, weights, low - (low == high))


class ServerGroupSoftAffinityWeigher(_SoftPolicyWeigher):
    """Favour hosts and domains with many members of a ``soft-affinity`` group."""

    option = "soft_affinity_weight_multiplier"
    _policy = GroupPolicy.SOFT_AFFINITY
    _per_member = 1.0


class ServerGroupSoftAntiAffinityWeigher(_SoftPolicyWeigher):
    """Favour hosts and domains with few members of a ``soft-anti-affinity`` group."""

    option = "soft_anti_affinity_weight_multiplier"
    _policy = GroupPolicy.SOFT_ANTI_AFFINITY
    _per_member = -1.0
