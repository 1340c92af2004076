"""Requests that a scheduler would treat as another, if the plugin's promises let it."""

from __future__ import annotations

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
