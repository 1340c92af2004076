from __future__ import annotations

from numasched.fleet import HostState
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class BuildFailureWeigher(Multiplied, FactWeigher):
    """Avoid hosts with ``stats.failed_builds``, by ``build_failure_weight_multiplier``."""

    option = "build_failure_weight_multiplier"
    fixed = True

    def multiplier(self, host: HostState) -> float:
        return -super().multiplier(host)

    def fact(self, host: HostState) -> float:
        return host.failed_builds
