from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class RAMWeigher(Multiplied, FactWeigher):
    """Favour hosts with much free memory, by ``ram_weight_multiplier``. Overcommit does not count."""

    option = "ram_weight_multiplier"
    minval = 0

    def fact(self, host: HostState) -> float:
        return host.free_ram_mb
