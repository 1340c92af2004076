from __future__ import annotations

from collections.abc import Hashable

from numasched.filters._base import KeyedFilter
from numasched.filters._fit_checks import verdict
from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import wrong_threads, wrong_trait
from numasched.model import Reason, ThreadPolicy
from numasched.plugins import RequestContext


class Traits(KeyedFilter):
    """Keep hosts with the right traits, and with or without SMT as the thread policy asks. It always runs."""

    cacheable = _ignores_ids = True
    run_on_rebuild = True

    def applies(self, request: RequestContext) -> bool:
        guest = request.guest
        return (
            bool(guest.required_traits or guest.forbidden_traits)
            or guest.thread_policy is not ThreadPolicy.PREFER
        )

    def key(self, host: HostState) -> Hashable:
        providers = usage_in(host).inventory.providers
        return host.all_traits, host.legacy, providers.traits, providers.classes

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        inventory = usage_in(host).inventory
        reason = wrong_trait(inventory, request.guest)
        return verdict(wrong_threads(inventory, request.guest.thread_policy) if reason is None else reason)
