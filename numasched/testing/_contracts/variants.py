"""Requests that a scheduler would treat as another, if the plugin's promises let it."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from numasched.model._internal import FrozenDict
from numasched.plugins import RequestContext


def like_request(request: RequestContext, *, zone: bool = True) -> RequestContext:
    """One with the same flavor, image, ports and zone, and nothing else."""
    return RequestContext(
        request.flavor,
        request.image,
        request.ports,
        availability_zone=request.availability_zone if zone else None,
        instance="another",
        environment=request._environment,
    )


def after_a_pick(request: RequestContext, host: str) -> RequestContext:
    """The request for the next instance of its batch."""
    members = _one_more(request.group_hosts, host) if request.server_group else request.group_hosts
    return attrs.evolve(request, picks=_one_more(request.picks, host), group_hosts=members)


def _one_more(counts: Mapping[str, int], host: str) -> Mapping[str, int]:
    return FrozenDict({**counts, host: counts.get(host, 0) + 1})
