"""Hosts with the slots of a reservation."""

from __future__ import annotations

from datetime import datetime

import attrs

from numasched import hardware
from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidRequest
from numasched.fleet import HostState
from numasched.formats import load_request
from numasched.formats._internal import read_host
from numasched.model import Host, Reason, Request, Reservation
from numasched.model._internal import as_stored
from numasched.testing._builders import as_state
from numasched.testing._cards import DEVICE_PROFILES


def with_reservation(
    host: Host,
    request: Request,
    name: str = "reservation",
    count: int = 1,
    expires_at: datetime | None = None,
    conf: ConfigSource = None,
) -> HostState:
    """Return the host with all of a reservation's slots on it, unused. ``expires_at`` may be in the past.

    Raises `InvalidRequest` if they do not fit.
    """
    request, aggregates = load_request(request), getattr(host, "aggregates", ())
    reservation = Reservation(name=name, count=count, expires_at=expires_at, request=as_stored(request))
    for slot in [f"{name}/slot-{number}" for number in range(1, count + 1)]:
        found = hardware.fit(
            host, attrs.evolve(reservation.request, instance=slot), load_config(conf), DEVICE_PROFILES
        )
        if isinstance(found, Reason):
            raise InvalidRequest(f"{slot} does not fit on {host.name}: {found}", key="count", value=count)
        unused = attrs.evolve(found, reservation=reservation, slot=slot, priority=0, preemptible=False)
        host = hardware.claim(host, unused)
    return as_state(read_host(host), aggregates)
