from collections.abc import Iterable, Iterator

import numpy as np

from numasched.filters import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.model import GroupPolicy
from numasched.plugins import RequestContext


class OnePerRackFilter(ArrayFilter):
    """Put each member of an anti-affinity group in a different ``rack``, as the hosts' metadata names it.

    Hosts without a rack count as one rack.
    """

    def applies(self, request: RequestContext) -> bool:
        return request.server_group is not None and request.server_group.policy is GroupPolicy.ANTI_AFFINITY

    def scopes(self, request: RequestContext) -> Iterable[str]:
        # The verdict depends on where the other members are, so claims for one group must not overlap.
        return [request.server_group.name] if request.server_group and self.applies(request) else []

    def checks(self, fleet: Columns, request: RequestContext, candidates: np.ndarray) -> Iterator[Check]:
        racks = fleet.column(rack_name, dtype=str, fixed=True)
        taken = racks[fleet.by_name(request.group_hosts) > 0]
        yield Check("rack-taken", ~np.isin(racks, taken), found=racks)


def rack_name(host: HostState) -> str:
    return str(host.metadata.get("rack", ""))
