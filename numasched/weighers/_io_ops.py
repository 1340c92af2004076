from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class IoOpsWeigher(Multiplied, FactWeigher):
    """Weigh by the I/O operations under way. ``io_ops_weight_multiplier`` is -1, and so favours few."""

    option = "io_ops_weight_multiplier"
    minval = 0

    def fact(self, host: HostState) -> float:
        return host.num_io_ops
