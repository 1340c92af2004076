from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class HypervisorVersionWeigher(Multiplied, FactWeigher):
    """Favour hosts with a newer hypervisor, by ``hypervisor_version_weight_multiplier``."""

    option = "hypervisor_version_weight_multiplier"
    fixed = True

    def fact(self, host: HostState) -> float:
        return host.hypervisor_version
