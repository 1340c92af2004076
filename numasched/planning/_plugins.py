"""What a planner may assume about a scheduler's plugins, from what they declare."""

from __future__ import annotations

from numasched.filters import Filter
from numasched.filters._internal import may_have_scopes, needs_whole_fleet
from numasched.model._internal import hard_scopes
from numasched.plugins import Plugin
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._internal import DryRun, PreparedRequest, scopes_of


def plugins_of(run: DryRun) -> list[Plugin]:
    """Return the pre-filters and the filters."""
    return [*run.plugins.prefilters, *run.plugins.cacheable_prefilters, *run.plugins.usual.filters]


def usage_read_by(plugin: Plugin) -> str | None:
    """Return the plugin's `Filter.reads_usage`, or None if it may read anything, even an instance's name."""
    if getattr(plugin, "cacheable", False):
        return "none"
    declared: str | None = vars(type(plugin)).get("reads_usage")  # a subclass may read more than its base
    if declared not in ("group", "shared") and isinstance(plugin, Filter) and may_have_scopes(plugin):
        return None
    return declared


def filters_reading(prepared: PreparedRequest, *levels: str | None) -> tuple[Filter, ...]:
    """Return the filters that apply to the request and declare one of these values of ``reads_usage``."""
    filters = prepared.chain.filters
    return tuple([f for f in filters if usage_read_by(f) in levels and f.applies(prepared.request)])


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
