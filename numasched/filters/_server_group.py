from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import row_of, unsettled_members
from numasched.hardware._internal import Mask
from numasched.model import Code, GroupPolicy, Operation, Reason, ServerGroup
from numasched.plugins import RequestContext
from numasched.plugins._internal import affinity_hosts, companions_of

APART_FROM_GROUP = Code("group-affinity", "running no member of the affinity group {subject}")
GROUP_MOVING = Code(
    "group-moving",
    "running only members of the affinity group {subject} that are being moved",
    "its members of the affinity group {subject} are being moved; confirm or revert that first",
)
GROUP_FULL = Code(
    "group-anti-affinity",
    "at the limit of {needed} per host for the anti-affinity group {subject}",
    "runs {found} of the anti-affinity group {subject}, where the limit is {needed}",
)


class ServerGroupAffinityFilter(ArrayFilter):
    """Keep the hosts of an ``affinity`` group's other members. The first member may go anywhere.

    A member that is being moved may end on either of its hosts, so nobody can join it on one of them.
    Members that move in one commit count only where they are going. It always runs, listed or not.
    """

    reads_usage = "group"

    def applies(self, request: RequestContext) -> bool:
        return _has_affinity(request) and bool(affinity_hosts(request))

    def scopes(self, request: RequestContext) -> Iterable[str]:
        return (_group(request).name,) if _has_affinity(request) else ()

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        group_hosts = affinity_hosts(request)
        group, has_members = _group(request).name, fleet.by_name(group_hosts) > 0
        yield Check(APART_FROM_GROUP, has_members, subject=group)
        keeps_one = has_members.copy()
        for row in has_members.nonzero()[0].tolist():
            host = fleet.hosts[row]
            # A preemption splits a group until it has ended, one way or the other.
            unsettled = unsettled_members(host, group, request.instance) if len(group_hosts) > 1 else 0
            keeps_one[row] = _may_leave(host, request) + unsettled < group_hosts[host.name]
        yield Check(GROUP_MOVING, keeps_one, subject=group)


def _has_affinity(request: RequestContext) -> bool:
    return request.server_group is not None and request.server_group.policy is GroupPolicy.AFFINITY


def _may_leave(host: HostState, request: RequestContext) -> int:
    """Count the members that an open move of another commit may take off the host."""
    group, companions = _group(request).name, companions_of(request)
    ends = Counter(
        held.instance
        for held in host.allocations
        if held.role is not None and held.server_group == group and held.instance != request.instance
    )
    # A resize on one host has both its ends there.
    return sum([count == 1 for instance, count in ends.items() if instance not in companions])


class ServerGroupAntiAffinityFilter(ArrayFilter):
    """Keep hosts with fewer than ``max_server_per_host`` other members of an ``anti-affinity`` group.

    A guest that is resized may stay where it is. It always runs, whether or not it is listed.
    """

    local = True
    reads_usage = "group"

    def applies(self, request: RequestContext) -> bool:
        group = request.server_group
        return group is not None and group.policy is GroupPolicy.ANTI_AFFINITY

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        group, members = _group(request), fleet.by_name(request.group_hosts)
        passes = members < group.max_server_per_host
        if request.operation is Operation.RESIZE:
            for name in request.group_hosts:
                row = row_of(fleet, name)
                if row is not None and _stays_on(fleet.hosts[row], request):
                    passes[row] = True
        yield Check(GROUP_FULL, passes, group.max_server_per_host, members, group.name)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if not self.applies(request):
            return True
        group, members = _group(request), request.group_hosts.get(host.name, 0)
        if members < group.max_server_per_host or _stays_on(host, request):
            return True
        return Reason(GROUP_FULL, group.max_server_per_host, members, group.name)


def _group(request: RequestContext) -> ServerGroup:
    assert request.server_group is not None
    return request.server_group


def _stays_on(host: HostState, request: RequestContext) -> bool:
    resized = request.operation is Operation.RESIZE
    return resized and any(allocation.instance == request.instance for allocation in host.allocations)
