from __future__ import annotations

from collections.abc import Hashable

from numasched.conf import Config
from numasched.filters._base import KeyedFilter
from numasched.fleet import HostState
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

NOT_ISOLATED = Code("host-not-isolated", "not among the isolated_hosts, which image {needed} needs")
ISOLATED = Code("host-isolated", "reserved for the isolated_images")


class IsolatedHostsFilter(KeyedFilter):
    """Keep ``isolated_images`` on ``isolated_hosts``.

    Other images stay off those hosts, unless ``restrict_isolated_hosts_to_isolated_images`` is false.
    """

    cacheable = True
    run_on_rebuild = True

    _hosts: frozenset[str] = frozenset()

    def configure(self, conf: Config) -> None:
        super().configure(conf)
        self._hosts = frozenset(conf.filter_scheduler.isolated_hosts)

    def key(self, host: HostState) -> Hashable:
        return host.name in self._hosts

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        options, isolated = self.conf.filter_scheduler, host.name in self._hosts
        if request.image.id in options.isolated_images:
            return isolated or Reason(NOT_ISOLATED, request.image.id)
        return not (isolated and options.restrict_isolated_hosts_to_isolated_images) or Reason(ISOLATED)
