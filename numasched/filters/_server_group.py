from __future__ import annotations

from collections.abc import Iterator

from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.fleet._columns import row_of
from numasched.hardware._cell_arrays import Mask
from numasched.model import Code, GroupPolicy, Operation, Reason, ServerGroup
from numasched.plugins import RequestContext

APART_FROM_GROUP = Code("group-affinity", "running no member of the affinity group {subject}")
GROUP_FULL = Code(
    "group-anti-affinity",
    "at the limit of {needed} per host for the anti-affinity group {subject}",
    "runs {found} of the anti-affinity group {subject}, where the limit is {needed}",
)


class ServerGroupAffinityFilter(ArrayFilter):
    """Keep the hosts of an ``affinity`` group's other members. The first member may go anywhere.

    It always runs, whether or not it is listed.
    """

    def applies(self, request: RequestContext) -> bool:
        group = request.server_group
        return group is not None and group.policy is GroupPolicy.AFFINITY and bool(request.group_hosts)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        yield Check(APART_FROM_GROUP, fleet.by_name(request.group_hosts) > 0, subject=_group(request).name)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if not self.applies(request) or request.group_hosts.get(host.name):
            return True
        return Reason(APART_FROM_GROUP, subject=_group(request).name)


class ServerGroupAntiAffinityFilter(ArrayFilter):
    """Keep hosts with fewer than ``max_server_per_host`` other members of an ``anti-affinity`` group.

    A guest that is resized may stay where it is. It always runs, whether or not it is listed.
    """

    local = True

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
