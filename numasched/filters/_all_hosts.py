from __future__ import annotations

from collections.abc import Hashable

from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Reason
from numasched.plugins import RequestContext


class AllHostsFilter(KeyedFilter):
    """Keep every host."""

    cacheable = _ignores_ids = True

    def applies(self, request: RequestContext) -> bool:
        return False

    def key(self, host: HostState) -> Hashable:
        return None

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return True
