from __future__ import annotations

from collections.abc import Hashable

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

DOWN = Code("host-down", "down")


class ComputeFilter(KeyedFilter):
    """Keep hosts that are up. A disabled host is refused with or without it."""

    cacheable = _ignores_ids = True

    def key(self, host: HostState) -> Hashable:
        return host.up

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return host.up or Reason(DOWN)
