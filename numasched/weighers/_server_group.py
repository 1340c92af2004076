from __future__ import annotations

from typing import ClassVar

from numasched.fleet import Columns
from numasched.hardware._internal import Array
from numasched.model import GroupPolicy
from numasched.plugins import RequestContext
from numasched.weighers._base import ArrayWeigher
from numasched.weighers._multiplied import Multiplied


class _SoftPolicyWeigher(Multiplied, ArrayWeigher):
    _policy: ClassVar[GroupPolicy]
    _per_member: ClassVar[float]

    def applies(self, request: RequestContext) -> bool:
        group = request.server_group
        return group is not None and group.policy is self._policy and bool(request.group_hosts)

    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        return fleet.by_name(request.group_hosts if self.applies(request) else {}) * self._per_member


class ServerGroupSoftAffinityWeigher(_SoftPolicyWeigher):
    """Favour hosts with many members of a ``soft-affinity`` group."""

    option = "soft_affinity_weight_multiplier"
    _policy = GroupPolicy.SOFT_AFFINITY
    _per_member = 1.0


class ServerGroupSoftAntiAffinityWeigher(_SoftPolicyWeigher):
    """Favour hosts with few members of a ``soft-anti-affinity`` group."""

    option = "soft_anti_affinity_weight_multiplier"
    _policy = GroupPolicy.SOFT_ANTI_AFFINITY
    _per_member = -1.0
