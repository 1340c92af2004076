from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext
from numasched.plugins._internal import AggregateOverride


class CeilingFilter(ArrayFilter):
    """Keeps hosts on which some count is still below a limit."""

    local = True

    code: ClassVar[Code]
    #: The limit's name, under ``[filter_scheduler]`` and in aggregates.
    option: ClassVar[str]
    per_aggregate: ClassVar[bool] = False

    def __init__(self) -> None:
        self._override = AggregateOverride(self.option, int)

    @abstractmethod
    def count(self, host: HostState) -> int:
        """Return the count that is limited."""

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        """Yield a check for each distinct limit, since a line of a tally states one limit."""
        full = candidates & ~fleet.column(self._has_room, dtype=bool)
        while full.any():
            limits = fleet.column(self._limit, fixed=True)
            limit = limits.item(full.argmax())
            passes = ~full | (limits != limit)
            yield Check(self.code, passes, limit, fleet.column(self.count), explain=self._refusal)
            full &= passes

    def narrow(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Mask:
        passes: Mask = fleet.column(self._has_room, dtype=bool)
        return candidates & passes

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return self._has_room(host) or self._refusal(host)

    def _has_room(self, host: HostState) -> bool:
        return self.count(host) < self._limit(host)

    def _refusal(self, host: HostState) -> Reason:
        return Reason(self.code, self._limit(host), self.count(host))

    def _limit(self, host: HostState) -> int:
        limit: int = getattr(self.conf.filter_scheduler, self.option)
        return self._override.among(host.aggregates, limit) if self.per_aggregate else limit
