"""The request that boots a stopped guest again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from numasched.errors import InvalidRequest
from numasched.formats import load_request
from numasched.formats._internal import read_allocation, read_host
from numasched.model import Allocation, Host, Operation, Request
from numasched.model._internal import as_stored, named_ports
from numasched.scheduler._lifecycle.moves import request_of, stored_request
from numasched.scheduler._reservations.slots import refuse_unused_slot


def unshelve_request(
    allocation: Allocation | Mapping[str, Any],
    host: Host | Mapping[str, Any] | None = None,
    *,
    request_id: str | None = None,
) -> Request:
    """Return the request that boots a released guest again, under its own id, from its old allocation.

    The guest keeps its size, ports, attached devices, project, group and metadata. An imported guest has no
    stored flavor, so give the ``host`` that it was on. Raises `InvalidRequest` if it cannot be described.
    """
    held = read_allocation(allocation)
    refuse_unused_slot(held, "unshelving it")
    if held.request is not None and held.request.flavor is not None:
        request = as_stored(stored_request(held))
    elif host is None:
        raise _undescribed(held, "has no stored flavor", "give the host that it was on, to infer one")
    else:
        request = request_of(held, read_host(host))
        known = {*named_ports(request), *request.attached_devices}
        for entry in held.devices:
            if known.isdisjoint((entry.requester, entry.address)):
                problem = f"has no stored flavor to tell which alias gave it the device {entry.address}"
                raise _undescribed(held, problem, "unshelve it with a request of your own")
    return load_request(
        attrs.evolve(
            request,
            operation=Operation.UNSHELVE,
            instance=held.instance,
            request_id=request_id,
            metadata=held.metadata,
            reservation=held.reservation.name if held.reservation else None,
        )
    )


def _undescribed(held: Allocation, problem: str, hint: str) -> InvalidRequest:
    return InvalidRequest(problem, key="instance", value=held.instance, hint=hint)
