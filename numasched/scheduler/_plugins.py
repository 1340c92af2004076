"""A scheduler's plugins, configured and in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from numasched.conf import Config
from numasched.errors import InvalidInput, NumaschedError, PluginError
from numasched.filters import ArrayFilter, Filter, KeyedFilter
from numasched.filters._internal import (
    AggregateMembership,
    AvailabilityZone,
    Capacity,
    Enabled,
    GroupScopes,
    MoveNeeds,
    MoveRules,
    NUMATopologyFilter,
    PciPassthroughFilter,
    Providers,
    RequestedHosts,
    ServerGroupAffinityFilter,
    ServerGroupAntiAffinityFilter,
    SharedProviders,
    Traits,
    may_have_scopes,
)
from numasched.hardware._internal import fit_config
from numasched.plugins import Plugin
from numasched.prefilters import Prefilter
from numasched.scheduler._loading import Loader
from numasched.scheduler._nova_differences import warn_of_options
from numasched.weighers import Weigher

P = TypeVar("P", bound=Plugin)
FleetFilter = KeyedFilter | ArrayFilter

# Users' pre-filters run between these two lists. They then see the finished guest, and the traits that they
# add count for isolated aggregates.
_FIRST_PREFILTERS = ("TenantAggregates", "CpuPolicyToPcpu", "FeatureTraits")
_LAST_PREFILTERS = ("ImageTypeSupport", "ImageMetadataTraits", "IsolatedAggregates")
_INSTANCE_CEILINGS = ("NumInstancesFilter", "AggregateNumInstancesFilter")


def as_plugin_error(plugin: Plugin, error: Exception, where: str = "") -> NumaschedError:
    """Wrap an exception that a plugin raised, unless it says that the input is invalid."""
    if isinstance(error, InvalidInput | PluginError):
        return error
    wrapped = PluginError(plugin.name, f"raised {type(error).__name__}{where}: {error}")
    wrapped.__cause__ = error
    return wrapped


class FilterChain(NamedTuple):
    """The filters for one kind of request."""

    #: All of them, in the order in which an explanation goes through them.
    filters: tuple[Filter, ...]
    #: The same, by how they are run.
    cacheable: tuple[FleetFilter, ...]
    uncached: tuple[FleetFilter, ...]
    per_host: tuple[Filter, ...]
    #: Those that may name scopes.
    scoped: tuple[Filter, ...]
    #: Whether any of the cacheable ones is an `ArrayFilter`.
    caches_arrays: bool

    @classmethod
    def of(cls, filters: Sequence[Filter]) -> FilterChain:
        whole = [plugin for plugin in filters if isinstance(plugin, FleetFilter)]
        whole.sort(key=lambda plugin: (type(plugin) is not RequestedHosts, not plugin.cacheable))
        per_host = tuple([plugin for plugin in filters if not isinstance(plugin, FleetFilter)])
        # The NUMA filter's fit counts the devices too, so the PCI filter serves only explanations.
        needed = [plugin for plugin in whole if type(plugin) is not PciPassthroughFilter]
        return cls(
            filters=(*whole, *per_host),
            cacheable=tuple([plugin for plugin in needed if plugin.cacheable]),
            uncached=tuple([plugin for plugin in needed if not plugin.cacheable]),
            per_host=per_host,
            scoped=tuple(filter(may_have_scopes, filters)),
            caches_arrays=any(plugin.cacheable and isinstance(plugin, ArrayFilter) for plugin in needed),
        )

    def keeping(self, keeps: Callable[[Filter], bool]) -> FilterChain:
        """Return the chain with only some of its filters. The cacheable ones always stay."""
        return self._replace(
            filters=tuple([plugin for plugin in self.filters if plugin in self.cacheable or keeps(plugin)]),
            uncached=tuple(filter(keeps, self.uncached)),
            per_host=tuple(filter(keeps, self.per_host)),
        )

    def for_move(self, needs: MoveNeeds) -> FilterChain:
        """Return the chain with the rules for this move, in place of any other move's."""
        rules = MoveRules(needs)
        filters = [plugin for plugin in self.filters if type(plugin) is not MoveRules]
        # If the guest cannot leave, that is the reason to give for every host that the call allows.
        filters.insert(1 if needs.obstacle is not None else 1 + len(self.cacheable), rules)
        uncached = [plugin for plugin in self.uncached if type(plugin) is not MoveRules]
        return self._replace(filters=tuple(filters), uncached=(rules, *uncached))


class PluginSet:
    """A scheduler's plugins. The set never changes, so the scheduler's dry runs share it."""

    def __init__(
        self,
        conf: Config,
        filters: Iterable[object],
        weighers: Iterable[object],
        prefilters: Iterable[object],
    ) -> None:
        options = conf.filter_scheduler
        listed = Loader[Filter](Filter, "filter", "[filter_scheduler] enabled_filters", conf).load(
            options.enabled_filters, filters
        )
        self.weighers = Loader[Weigher](Weigher, "weigher", "[filter_scheduler] weight_classes", conf).load(
            options.weight_classes, weighers
        )
        all_prefilters = Loader[Prefilter](
            Prefilter, "prefilter", "[numasched] enabled_prefilters", conf
        ).load([*_FIRST_PREFILTERS, *_LAST_PREFILTERS, *conf.numasched.enabled_prefilters], prefilters)
        all_prefilters.sort(key=lambda plugin: plugin.name in _LAST_PREFILTERS)
        requested = RequestedHosts()
        eligibility = [requested, Enabled(), AvailabilityZone(), AggregateMembership(), Traits()]
        scopes = GroupScopes()
        groups = [ServerGroupAffinityFilter(), ServerGroupAntiAffinityFilter(), scopes]
        fit = [Capacity(), PciPassthroughFilter(), NUMATopologyFilter(), Providers(), SharedProviders()]
        always = {type(plugin) for plugin in [*eligibility, *groups, *fit]}
        everything = [
            *eligibility,
            *groups,
            *[plugin for plugin in listed if type(plugin) not in always],
            *fit,
        ]

        self.conf = _configure([*all_prefilters, *everything, *self.weighers], conf)
        self.policy = fit_config(self.conf)
        enabled = [plugin for plugin in all_prefilters if _is_enabled(plugin)]
        self.prefilters = tuple([plugin for plugin in enabled if not plugin.cacheable])
        self.cacheable_prefilters = tuple([plugin for plugin in enabled if plugin.cacheable])
        self.usual = FilterChain.of(everything)
        cacheable = [*self.cacheable_prefilters, *self.usual.cacheable]
        #: Whether requests that differ only in the ids of their image and ports are of one class.
        self.ignores_ids = all(vars(type(plugin)).get("_ignores_ids") for plugin in cacheable)
        # A forced claim skips filters, but it changes what they read for others, so it guards their scopes.
        self.forced_boot = FilterChain.of([*eligibility, scopes, *fit])._replace(scoped=self.usual.scoped)
        # Naming a move's destination is routine, and no reason to break a group.
        self.forced_move = FilterChain.of([*eligibility, *groups, *fit])._replace(scoped=self.usual.scoped)
        # These would count the guest's old size beside its new one. `resize_in_place` does the fit.
        counting = [plugin for plugin in everything if plugin in fit or plugin.name in _INSTANCE_CEILINGS]
        self.in_place = FilterChain.of([plugin for plugin in everything if plugin not in counting])._replace(
            scoped=self.usual.scoped
        )
        self.new_image = FilterChain.of([plugin for plugin in everything if plugin.run_on_rebuild])
        self.same_image = FilterChain.of([requested])


def _configure(plugins: list[Plugin], conf: Config) -> Config:
    try:
        for plugin in plugins:
            conf = conf.with_options(plugin.option_group, plugin.options)
        for plugin in plugins:
            plugin.configure(conf)
    except Exception as error:
        raise as_plugin_error(plugin, error, " as it was configured")  # noqa: B904
    conf.warn_unread()
    warn_of_options(conf)
    return conf


def _is_enabled(prefilter: Prefilter) -> bool:
    try:
        return prefilter.is_enabled()
    except Exception as error:
        raise as_plugin_error(prefilter, error)  # noqa: B904
