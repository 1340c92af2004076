from __future__ import annotations

from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class CPUWeigher(Multiplied, FactWeigher):
    """Favour hosts with many free vCPUs, by ``cpu_weight_multiplier``.

    As in Nova, that is the shared CPUs times their ratio, less the vCPUs of all guests, pinned ones too.
    """

    option = "cpu_weight_multiplier"
    minval = 0

    def fact(self, host: HostState) -> float:
        ratio = usage_in(host).inventory.overcommit.cpu_allocation_ratio
        return host.vcpus_total * ratio - host.vcpus_used
