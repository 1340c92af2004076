"""A request as a scheduler with some fleet would show it to plugins."""

from __future__ import annotations

from collections import Counter

from numasched.conf import Config
from numasched.model import Fleet, Request
from numasched.model._internal import HOST_HINTS, FrozenDict
from numasched.plugins import RequestContext
from numasched.plugins._internal import Environment, request_fields


def context_of(request: Request, fleet: Fleet, conf: Config | None) -> RequestContext:
    held = {(host.name, one.instance, one.server_group) for host in fleet.hosts for one in host.allocations}
    group = request.server_group
    members = [
        host for host, instance, own in held if group and own == group.name and instance != request.instance
    ]
    hinted = {
        hint: frozenset(host for host, instance, _ in held if instance in request.scheduler_hints[hint])
        for hint in HOST_HINTS
        if hint in request.scheduler_hints
    }
    return RequestContext(
        **request_fields(request),
        group_hosts=FrozenDict(Counter(sorted(members))),
        hinted_hosts=FrozenDict(hinted),
        environment=Environment(conf, fleet.aggregates, fleet.device_profiles),
    )
