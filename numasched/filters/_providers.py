"""The filters for nested and shared resource providers."""

from __future__ import annotations

from collections.abc import Iterator

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._fit_checks import verdict
from numasched.fleet import Columns, HostState
from numasched.fleet._internal import hardware_of, usage_in
from numasched.hardware._internal import Mask
from numasched.model import Reason
from numasched.plugins import RequestContext
from numasched.plugins._internal import environment_of, fit_of, uses_shared_providers


class Providers(ArrayFilter):
    """Keep hosts whose providers can serve each request group, near the guest's cells and devices.

    It always runs.
    """

    local = True
    reads_usage = "fit"

    def applies(self, request: RequestContext) -> bool:
        guest, nested = request.guest, environment_of(request).nested_classes
        if not guest.groups and (not nested or nested.isdisjoint(guest.resources)):
            return False
        return not uses_shared_providers(request)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        shared = environment_of(request).shared
        for reason, passes, found in fit_of(request).providers.refusals(
            hardware_of(fleet), shared, candidates
        ):
            yield Check(reason.code, passes, reason.needed, found, reason.subject)

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        return fit_of(request).providers.fitting(
            hardware_of(fleet), environment_of(request).shared, candidates
        )

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return verdict(fit_of(request).providers.refusal(usage_in(host)))


class SharedProviders(Providers):
    """Stands in for `Providers` if a shared provider has one of the guest's classes. It always runs.

    A claim on one host can then change the verdict for another.
    """

    local = False
    reads_usage = "shared"

    def applies(self, request: RequestContext) -> bool:
        return uses_shared_providers(request)

    def scopes(self, request: RequestContext) -> tuple[str, ...]:
        """Name none: a transaction guards just those shared providers that its allocations take from."""
        return ()
