from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class DiskWeigher(Multiplied, FactWeigher):
    """Favour hosts with much free disk, by ``disk_weight_multiplier``. Untracked disk counts as none."""

    option = "disk_weight_multiplier"
    minval = 0

    def fact(self, host: HostState) -> float:
        return host.free_disk_mb
