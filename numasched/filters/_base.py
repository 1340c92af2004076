"""The three ways to write a filter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import attrs
import numpy as np

from numasched.fleet import Columns, HostState
from numasched.hardware._cell_arrays import Array, Mask
from numasched.model import Reason
from numasched.plugins import Plugin, RequestContext


class Filter(Plugin, ABC):
    """Judges one host at a time. Such filters run last, on the hosts that all others let through."""

    #: Whether a rebuild with a new image must pass it too.
    run_on_rebuild = False

    def applies(self, request: RequestContext) -> bool:
        """False if every host would pass this request, so that the filter can be skipped."""
        return True

    @abstractmethod
    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        """True, or else False or a `Reason`."""


class _WholeFleetFilter(Filter):
    #: Promises that `applies` and the verdicts depend only on a host's inventory and aggregates, and on the
    #: request's flavor, image, ports and zone. They are then reused for like requests.
    cacheable = False
    #: Promises that placing an instance of a batch changes the verdict for no other host.
    local = False


class KeyedFilter(_WholeFleetFilter):
    """Judges one host for all that share its `key`, which is quick where there are few keys."""

    @abstractmethod
    def key(self, host: HostState) -> Hashable:
        """Everything about the host that `host_passes` reads."""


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
        """The tests that a host must pass. The first that it fails gives its reason.

        The answers matter only for the ``candidates``, the hosts that earlier filters let through.
        """

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        """The candidates that pass every check, leaving the argument as it is. Override it only for speed."""
        for check in self.checks(fleet, request, candidates):
            candidates = candidates & check.passes
        return candidates

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        """The checks, on a fleet of one."""
        fleet = Columns([host])
        if self.applies(request):
            for check in self.checks(fleet, request, np.ones(1, np.bool_)):
                if not check.passes[0]:
                    return reason_for(check, 0, host)
        return True
