from __future__ import annotations

from numasched.filters._ceiling import CeilingFilter
from numasched.fleet import HostState
from numasched.model import Code

TOO_BUSY = Code(
    "too-many-io-ops",
    "at the limit of {needed} I/O operations",
    "{found} I/O operations under way, where the limit is {needed}",
)


class IoOpsFilter(CeilingFilter):
    """Keep hosts with fewer than ``max_io_ops_per_host`` I/O operations under way.

    Those are the host's ``stats.io_workload``, and the guests that the current batch has put there.
    """

    reads_usage = "none"
    code = TOO_BUSY
    option = "max_io_ops_per_host"

    def count(self, host: HostState) -> int:
        return host.num_io_ops


class AggregateIoOpsFilter(IoOpsFilter):
    """Like ``IoOpsFilter``, but the lowest ``max_io_ops_per_host`` of a host's aggregates is its limit."""

    reads_usage = "none"
    per_aggregate = True
