from __future__ import annotations

from collections.abc import Hashable

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

OTHER_PROJECTS = Code(
    "reserved-for-other-projects",
    "reserved for projects other than {needed}",
    "reserved for the projects {found}, not {needed}",
)


class AggregateMultiTenancyIsolation(KeyedFilter):
    """Keep the hosts of an aggregate with ``filter_tenant_id`` keys for the projects that those name.

    A key may have any suffix. The projects may still use hosts that are reserved for nobody.
    """

    local = True
    reads_usage = "none"

    def key(self, host: HostState) -> Hashable:
        return _projects(host)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        projects, project = _projects(host), request.project_id
        return not projects or project in projects or Reason(OTHER_PROJECTS, project, sorted(projects))


def _projects(host: HostState) -> frozenset[str]:
    listed = [names for key, names in host.aggregate_metadata.items() if key.startswith("filter_tenant_id")]
    return frozenset().union(*listed)
