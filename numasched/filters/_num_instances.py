from __future__ import annotations

from numasched.filters._ceiling import CeilingFilter
from numasched.fleet import HostState
from numasched.model import Code

TOO_MANY = Code(
    "too-many-instances",
    "at the limit of {needed} instances",
    "runs {found} instances, where the limit is {needed}",
)


class NumInstancesFilter(CeilingFilter):
    """Keep hosts with fewer than ``max_instances_per_host`` allocations."""

    reads_usage = "counts"
    code = TOO_MANY
    option = "max_instances_per_host"

    def count(self, host: HostState) -> int:
        return host.num_instances


class AggregateNumInstancesFilter(NumInstancesFilter):
    """Like ``NumInstancesFilter``, but the lowest ``max_instances_per_host`` of a host's aggregates wins."""

    reads_usage = "counts"
    per_aggregate = True
