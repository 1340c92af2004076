from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class NumInstancesWeigher(Multiplied, FactWeigher):
    """Favour hosts with many instances, by ``num_instances_weight_multiplier``, which is 0 unless set."""

    option = "num_instances_weight_multiplier"

    def fact(self, host: HostState) -> float:
        return host.num_instances
