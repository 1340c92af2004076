import numpy as np

from numasched import InvalidRequest
from numasched.fleet import Columns, HostState
from numasched.plugins import RequestContext
from numasched.weighers import ArrayWeigher

FAR = 10


class NearRackWeigher(ArrayWeigher):
    """Favour hosts whose metadata has a ``rack`` near the number in the hint ``near_rack``."""

    minval, maxval = -FAR, 0

    def applies(self, request: RequestContext) -> bool:
        return "near_rack" in request.scheduler_hints

    def weigh_all(self, fleet: Columns, request: RequestContext) -> np.ndarray:
        wanted = str(request.scheduler_hints["near_rack"])
        if not wanted.isdecimal():
            raise InvalidRequest("must be a rack's number", key="scheduler_hints.near_rack", value=wanted)
        return -np.minimum(abs(fleet.column(rack_of, fixed=True) - float(wanted)), FAR)


def rack_of(host: HostState) -> float:
    return float(host.metadata.get("rack", -FAR))
