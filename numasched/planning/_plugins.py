"""What a planner may assume about a scheduler's plugins, from what they declare."""

from __future__ import annotations

from numasched.filters._internal import needs_whole_fleet
from numasched.filters._internal import usage_read_by as usage_read_by
from numasched.model._internal import hard_scopes
from numasched.plugins import Plugin
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._internal import DryRun, PreparedRequest, scopes_of
from numasched.scheduler._internal import filters_reading as filters_reading


def plugins_of(run: DryRun) -> list[Plugin]:
    """Return the pre-filters and the filters."""
    return [*run.plugins.prefilters, *run.plugins.cacheable_prefilters, *run.plugins.usual.filters]


def with_filters(prepared: PreparedRequest, *levels: str) -> PreparedRequest:
    """Return the request with only those of `filters_reading`, for `DryRun.refusal`."""
    return prepared._replace(chain=prepared.chain._replace(filters=filters_reading(prepared, *levels)))


def reads_other_hosts(run: DryRun, prepared: PreparedRequest) -> bool:
    """Whether a guest on one host may change the verdict for another, by a rule that no planner models."""
    return (
        uses_shared_providers(prepared.request)
        or bool(hard_scopes(prepared.request.server_group))
        or bool(_unmodelled_scopes(prepared))
        or _prefilter_may_read_group(run, prepared)
    )


def reads_more_than_group_hosts(run: DryRun, prepared: PreparedRequest) -> bool:
    """Like `reads_other_hosts`, but disregard filters that see other hosts only through ``group_hosts``."""
    group = prepared.request.server_group
    return (
        uses_shared_providers(prepared.request)
        or any(
            needs_whole_fleet(plugin) and usage_read_by(plugin) is None for plugin in prepared.chain.filters
        )
        or any(group is None or scope != group.name for scope in _unmodelled_scopes(prepared))
        or _prefilter_may_read_group(run, prepared)
    )


def _unmodelled_scopes(prepared: PreparedRequest) -> list[str]:
    scoped = tuple([plugin for plugin in prepared.chain.scoped if usage_read_by(plugin) is None])
    return scopes_of(prepared._replace(chain=prepared.chain._replace(scoped=scoped))) if scoped else []


def _prefilter_may_read_group(run: DryRun, prepared: PreparedRequest) -> bool:
    """A search runs the pre-filters once, so they see every group where it was at the start."""
    in_group = prepared.request.server_group is not None
    return in_group and any(usage_read_by(plugin) is None for plugin in run.plugins.prefilters)
