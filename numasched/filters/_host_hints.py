from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from numasched.filters._base import ArrayFilter, Check
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

NOT_SAME_HOST = Code("not-same-host", "running none of the instances in the hint same_host ({needed})")
NOT_DIFFERENT_HOST = Code("not-different-host", "running an instance in the hint different_host ({needed})")


class HintFilter(ArrayFilter):
    local = True

    _hint: ClassVar[str]
    _attracts: ClassVar[bool]
    _code: ClassVar[Code]

    def applies(self, request: RequestContext) -> bool:
        return bool(request.scheduler_hints.get(self._hint))

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        hinted = fleet.by_name(dict.fromkeys(request.hinted_hosts.get(self._hint, ()), 1))
        yield Check(self._code, hinted == self._attracts, request.scheduler_hints[self._hint])

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        instances = request.scheduler_hints.get(self._hint)
        hinted = host.name in request.hinted_hosts.get(self._hint, ())
        return not instances or hinted == self._attracts or Reason(self._code, instances)


class SameHostFilter(HintFilter):
    """Keep hosts that run any of the instances in the hint ``same_host``.

    Earlier instances of the same batch count.
    """

    reads_usage = "none"
    _hint = "same_host"
    _attracts = True
    _code = NOT_SAME_HOST


class DifferentHostFilter(HintFilter):
    """Keep hosts that run none of the instances in the hint ``different_host``.

    Earlier instances of the same batch count.
    """

    reads_usage = "none"
    _hint = "different_host"
    _attracts = False
    _code = NOT_DIFFERENT_HOST
