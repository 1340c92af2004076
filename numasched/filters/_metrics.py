from __future__ import annotations

from collections.abc import Hashable

from numasched.conf import Config
from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.plugins._internal import factors

MISSING_METRIC = Code("missing-metric", "not reporting the metric {needed}", "does not report {needed}")


class MetricsFilter(KeyedFilter):
    """Keep hosts that report every metric in ``[metrics] weight_setting``."""

    cacheable = _ignores_ids = True

    _names: tuple[str, ...] = ()

    def configure(self, conf: Config) -> None:
        super().configure(conf)
        self._names = tuple(name for name, _ in factors(conf.metrics.weight_setting))

    def applies(self, request: RequestContext) -> bool:
        return bool(self._names)

    def key(self, host: HostState) -> Hashable:
        return self._first_missing(host)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        missing = self._first_missing(host)
        return missing is None or Reason(MISSING_METRIC, missing)

    def _first_missing(self, host: HostState) -> str | None:
        return next((name for name in self._names if name not in host.metrics), None)
