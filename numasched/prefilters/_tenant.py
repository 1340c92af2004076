from __future__ import annotations

from collections.abc import Mapping

from numasched.model import Aggregate
from numasched.plugins import RequestContext
from numasched.prefilters._base import Prefilter


class TenantAggregates(Prefilter):
    """Keep a project on the aggregates that name it in a ``filter_tenant_id`` key, with any suffix.

    ``[scheduler] limit_tenants_to_placement_aggregate`` turns it on. A key names one project. A project
    that no aggregate names may go anywhere, or nowhere under ``placement_aggregate_required_for_tenants``.
    """

    reads_usage = "none"
    # The index is cached, since this runs for every request and a cloud may have an aggregate per project.
    _indexed: tuple[tuple[Aggregate, ...], Mapping[str | None, list[str]]] = ((), {})

    def is_enabled(self) -> bool:
        return bool(self.conf.scheduler.limit_tenants_to_placement_aggregate)

    def rewrite(self, request: RequestContext) -> RequestContext:
        aggregates, by_project = self._indexed
        if aggregates is not request.aggregates:
            by_project = _by_project(request.aggregates)
            self._indexed = (request.aggregates, by_project)
        names = by_project.get(request.project_id, ())
        if names or self.conf.scheduler.placement_aggregate_required_for_tenants:
            return request.in_aggregates(names)
        return request


def _by_project(aggregates: tuple[Aggregate, ...]) -> Mapping[str | None, list[str]]:
    names: dict[str | None, list[str]] = {}
    for aggregate in aggregates:
        for key, project in aggregate.metadata.items():
            if key.startswith("filter_tenant_id"):
                names.setdefault(project, []).append(aggregate.name)
    return names
