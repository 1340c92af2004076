from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._fit_checks import as_checks, verdict
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import hardware_of, usage_in
from numasched.hardware._internal import Mask
from numasched.model import Reason
from numasched.plugins import RequestContext
from numasched.plugins._internal import fit_of


class NUMATopologyFilter(ArrayFilter):
    """Keep exactly the hosts on which cells, pinned CPUs, pages, networks and devices fit together.

    It always runs, whether or not it is listed.
    """

    local = True
    reads_usage = "fit"

    def applies(self, request: RequestContext) -> bool:
        guest = request.guest
        return bool(guest.cells or guest.devices or guest.functions or guest.slices)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        return as_checks(fit_of(request).checks(hardware_of(fleet), candidates))

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        if not np.count_nonzero(candidates):
            return candidates
        return fit_of(request).fitting(hardware_of(fleet), candidates)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return verdict(fit_of(request).refusal(usage_in(host)))
