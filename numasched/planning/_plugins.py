"""What a planner may assume of a scheduler's plugins."""

from __future__ import annotations

from numasched.filters import ArrayFilter
from numasched.plugins import Plugin
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import filters_of, prefilters_of

_OUR_PACKAGES = ("numasched.filters.", "numasched.prefilters.")


def plugins_of(scheduler: Scheduler) -> list[Plugin]:
    """Its pre-filters and filters."""
    return [*prefilters_of(scheduler), *filters_of(scheduler)]


def is_built_in(plugin: Plugin) -> bool:
    return type(plugin).__module__.startswith(_OUR_PACKAGES)


def unpredictable_plugins(scheduler: Scheduler) -> list[Plugin]:
    """Someone else's, which may read anything: a guest's name, or where the rest of its group is."""
    return [
        plugin
        for plugin in plugins_of(scheduler)
        if not (is_built_in(plugin) or getattr(plugin, "cacheable", False))
    ]


def looks_across_hosts(scheduler: Scheduler, in_a_group: bool) -> bool:
    """Whether, by someone else's plugin, a guest on one host might change the verdict for another."""
    return any(
        in_a_group or (isinstance(plugin, ArrayFilter) and not plugin.local)
        for plugin in unpredictable_plugins(scheduler)
    )
