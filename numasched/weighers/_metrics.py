from __future__ import annotations

from collections.abc import Sequence

from numasched.conf import Config
from numasched.fleet import HostState
from numasched.plugins import RequestContext
from numasched.plugins._internal import factors
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied


class MetricsWeigher(Multiplied, FactWeigher):
    """Weigh by the sum of the metrics in ``[metrics] weight_setting``, each times its factor.

    A host that lacks one gets ``weight_of_unavailable``; ``MetricsFilter`` refuses it instead. The
    multiplier is ``[metrics] weight_multiplier``, or an aggregate's ``metrics_weight_multiplier``.
    """

    option = "metrics_weight_multiplier"
    fixed = True

    _factors: Sequence[tuple[str, float]] = ()

    def configure(self, conf: Config) -> None:
        super().configure(conf)
        self._factors = factors(conf.metrics.weight_setting)

    def applies(self, request: RequestContext) -> bool:
        return bool(self._factors)

    def fact(self, host: HostState) -> float:
        total = 0.0
        for name, factor in self._factors:
            if name in host.metrics:
                total += host.metrics[name] * factor
            elif factor and self.multiplier(host):
                return float(self.conf.metrics.weight_of_unavailable)
        return total

    def _configured_multiplier(self) -> float:
        return float(self.conf.metrics.weight_multiplier)
