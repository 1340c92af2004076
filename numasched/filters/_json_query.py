from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from numasched.filters._base import ArrayFilter, Check
from numasched.filters._host_fields import Path, is_fixed, value_at
from numasched.filters._query import Query, query_of
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Reason
from numasched.plugins import RequestContext

UNMET = Code(
    "query-not-met", "not meeting the query {needed}", "has {found}, and so fails the query {needed}"
)


class JsonFilter(ArrayFilter):
    """Keep hosts that meet the hint ``query``, such as ``[">=", "$free_ram_mb", 1024]``.

    The operators are ``=``, ``<``, ``<=``, ``>``, ``>=``, ``in``, ``not``, ``or`` and ``and``.

    As in Nova, ``not`` works only at the top. Elsewhere it is always true, and gets a warning. The query
    may be JSON text or plain data, and ``$stats.rack`` reads an entry of a field.
    """

    local = True
    reads_usage = "all"

    def applies(self, request: RequestContext) -> bool:
        return bool(request.scheduler_hints.get("query"))

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        query = query_of(request.scheduler_hints["query"])
        groups = fleet.groups(_values, query.paths, fixed=all(map(is_fixed, query.paths)))
        passes = groups.map(functools.partial(_meets, query))
        yield Check(UNMET, passes, explain=functools.partial(_refusal, query))

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if not self.applies(request):
            return True
        query = query_of(request.scheduler_hints["query"])
        return _meets(query, host) or _refusal(query, host)


def _values(host: HostState, paths: tuple[Path, ...]) -> tuple[Any, ...]:
    return tuple([value_at(host, path) for path in paths])


def _meets(query: Query, host: HostState) -> bool:
    return query.accepts(_values(host, query.paths))


def _refusal(query: Query, host: HostState) -> Reason:
    return Reason(UNMET, query.text, [f"${'.'.join(path)} = {value_at(host, path)}" for path in query.paths])
