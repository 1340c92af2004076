from __future__ import annotations

from collections.abc import Iterator

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._fit_checks import as_checks, verdict
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import hardware_of, usage_in
from numasched.hardware._internal import Mask, lacking_device
from numasched.model import Reason
from numasched.plugins import RequestContext
from numasched.plugins._internal import fit_of


class PciPassthroughFilter(ArrayFilter):
    """Keep hosts with enough free devices for each alias, port, profile and slice, on whichever cells.

    It always runs, whether or not it is listed.
    """

    local = True
    reads_usage = "fit"

    def applies(self, request: RequestContext) -> bool:
        return bool(request.guest.devices or request.guest.functions or request.guest.slices)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        return as_checks(fit_of(request).device_checks(hardware_of(fleet)))

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        return fit_of(request).with_devices(hardware_of(fleet), candidates)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return verdict(lacking_device(usage_in(host), fit_of(request).demand))
