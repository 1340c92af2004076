"""The three ways to write a filter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeGuard

import attrs
import numpy as np

from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Array, Mask
from numasched.model import Reason
from numasched.plugins import Plugin, RequestContext


class Filter(Plugin, ABC):
    """Judges one host at a time. Such filters run last, on the hosts that all others let through."""

    #: Whether a rebuild with a new image must pass it too.
    run_on_rebuild = False
    #: Promises that its verdict on a host does not depend on the other hosts or on their guests.
    local = False
    #: What a ``local`` filter reads of a host's guests, which lets the planners take shortcuts: ``"none"``;
    #: ``"counts"``, which leaves out their cells, CPUs and devices; or ``"all"``. Any value also promises
    #: that it ignores the name of the instance. Subclasses do not inherit the promise. ``"fit"``,
    #: ``"group"`` and ``"shared"`` mark the built-in filters whose rules the planners know themselves.
    reads_usage: str | None = None

    def applies(self, request: RequestContext) -> bool:
        """Return False if every host would pass this request, so that the filter can be skipped."""
        return True

    def scopes(self, request: RequestContext) -> Iterable[str]:
        """Name what the filter reads beyond the host that it judges, such as the request's server group.

        Of two racing claims that share a scope, one commits and the other is filtered again. It is asked
        even where `applies` is false. The default is safe: unless the filter is ``local`` or ``cacheable``,
        it is the server group, and for an `ArrayFilter` one scope for all its claims.
        """
        if _reads_one_host(self):
            return ()
        if isinstance(self, ArrayFilter):
            return (self.name,)
        return () if request.server_group is None else (request.server_group.name,)

    @abstractmethod
    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        """Return True to keep the host, and False or a `Reason` to refuse it."""


class _WholeFleetFilter(Filter):
    #: Promises that `applies` and the verdicts depend only on a host's inventory and aggregates, and on the
    #: request's flavor, image, ports and zone. They are then reused for like requests.
    cacheable = False


class KeyedFilter(_WholeFleetFilter):
    """Judges one host for all that share its `key`, which is quick where there are few keys."""

    @abstractmethod
    def key(self, host: HostState) -> Hashable:
        """Return everything about the host that `host_passes` reads."""


@attrs.frozen(eq=False)
class Check:
    """One test of all hosts. ``passes`` and ``found`` are arrays with an entry for each.

    A host that fails gets a `Reason` from the other fields, or from ``explain(host)`` if that is given.
    """

    code: str
    passes: Mask
    needed: Any = None
    found: Array | None = None
    subject: str | None = None
    explain: Callable[[HostState], Reason | None] | None = None


def reason_for(check: Check, row: int, host: HostState) -> Reason:
    reason = None if check.explain is None else check.explain(host)
    if reason is not None:
        return reason
    return Reason(
        check.code, check.needed, None if check.found is None else check.found.item(row), check.subject
    )


class ArrayFilter(_WholeFleetFilter):
    """Judges all hosts at once, with numpy."""

    @abstractmethod
    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterable[Check]:
        """Yield the checks that a host must pass. The first that it fails gives its reason.

        The answers matter only for the ``candidates``, the hosts that earlier filters let through.
        """

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        """Return the candidates that pass every check, as a new array. Override it only for speed."""
        for check in self.checks(fleet, request, candidates):
            candidates = candidates & check.passes
        return candidates

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        """Run the checks on a fleet of one host."""
        return not self.applies(request) or verdict_in_fleet(self, Columns([host]), 0, request)


def verdict_in_fleet(plugin: ArrayFilter, fleet: Columns, row: int, request: RequestContext) -> bool | Reason:
    """Return the filter's answer for one host, letting it see the whole fleet."""
    candidates = np.zeros(len(fleet), np.bool_)
    candidates[row] = True
    for check in plugin.checks(fleet, request, candidates):
        if not check.passes[row]:
            return reason_for(check, row, fleet.hosts[row])
    return True


def needs_whole_fleet(plugin: Filter) -> TypeGuard[ArrayFilter]:
    """Tell whether the filter's answer for a host may depend on the other hosts."""
    return not plugin.local and isinstance(plugin, ArrayFilter)


def may_have_scopes(plugin: Filter) -> bool:
    return type(plugin).scopes is not Filter.scopes or not _reads_one_host(plugin)


def usage_read_by(plugin: Plugin) -> str | None:
    """Return the plugin's `Filter.reads_usage`, or None if it may read anything, even an instance's name."""
    if getattr(plugin, "cacheable", False):
        return "none"
    declared: str | None = vars(type(plugin)).get("reads_usage")  # a subclass may read more than its base
    if declared not in ("group", "shared") and isinstance(plugin, Filter) and may_have_scopes(plugin):
        return None
    return declared


def _reads_one_host(plugin: Filter) -> bool:
    """Tell whether the filter reads the guests of one host at most. A cacheable filter reads none."""
    return plugin.local or getattr(plugin, "cacheable", False)
