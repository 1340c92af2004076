from __future__ import annotations

from collections.abc import Hashable

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

OTHER_FLAVORS = Code(
    "reserved-for-other-flavors",
    "reserved for flavors other than {needed}",
    "reserved for the flavors {found}, not {needed}",
)


class AggregateTypeAffinityFilter(KeyedFilter):
    """Keep the hosts of an aggregate with an ``instance_type`` key for the flavors that it names."""

    cacheable = _ignores_ids = True

    def key(self, host: HostState) -> Hashable:
        return host.aggregate_metadata.get("instance_type")

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        names, name = host.aggregate_metadata.get("instance_type"), request.flavor.name
        return not names or name in names or Reason(OTHER_FLAVORS, name, sorted(names))
