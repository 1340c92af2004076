"""A scheduler's plugins, configured and in the order in which they run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from numasched.conf import Config
from numasched.errors import InvalidInput, NumaschedError, PluginError
from numasched.filters import ArrayFilter, Filter, KeyedFilter
from numasched.filters._capacity import Capacity
from numasched.filters._eligible import AggregateMembership, AvailabilityZone, Enabled, RequestedHosts
from numasched.filters._numa import NUMATopologyFilter
from numasched.filters._pci import PciPassthroughFilter
from numasched.filters._server_group import ServerGroupAffinityFilter, ServerGroupAntiAffinityFilter
from numasched.filters._traits import Traits
from numasched.hardware._policy import policy_of
from numasched.plugins import Plugin
from numasched.prefilters import Prefilter
from numasched.scheduler._loading import Loader
from numasched.weighers import Weigher

P = TypeVar("P", bound=Plugin)
FleetFilter = KeyedFilter | ArrayFilter

# Anyone's pre-filters go between these: they see the whole guest, and isolated aggregates see their traits.
_FIRST_PREFILTERS = ("TenantAggregates", "CpuPolicyToPcpu", "FeatureTraits")
_LAST_PREFILTERS = ("ImageTypeSupport", "ImageMetadataTraits", "IsolatedAggregates")


def blame(plugin: Plugin, error: Exception, where: str = "") -> NumaschedError:
    """What to raise for an exception out of a plugin. Calling input invalid is a plugin's right."""
    if isinstance(error, InvalidInput | PluginError):
        return error
    blamed = PluginError(plugin.name, f"raised {type(error).__name__}{where}: {error}")
    blamed.__cause__ = error
    return blamed


class Stages(NamedTuple):
    """The filters for one kind of request."""

    in_order: tuple[FleetFilter, ...]  # as an explanation goes through them
    cacheable: tuple[FleetFilter, ...]
    changing: tuple[FleetFilter, ...]
    per_host: tuple[Filter, ...]

    @classmethod
    def of(cls, filters: Sequence[Filter]) -> Stages:
        whole = [one for one in filters if isinstance(one, FleetFilter)]
        in_order = sorted(whole, key=lambda one: (type(one) is not RequestedHosts, not one.cacheable))
        return cls(
            tuple(in_order),
            tuple([one for one in in_order if one.cacheable]),
            # The joint fit counts the devices too.
            tuple([one for one in in_order if not one.cacheable and type(one) is not PciPassthroughFilter]),
            tuple([one for one in filters if not isinstance(one, FleetFilter)]),
        )


class Lineup:
    """It never changes once made, so schedulers on copies of a fleet share it."""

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
        rewriters = Loader[Prefilter](Prefilter, "prefilter", "[numasched] enabled_prefilters", conf).load(
            [*_FIRST_PREFILTERS, *_LAST_PREFILTERS, *conf.numasched.enabled_prefilters], prefilters
        )
        rewriters.sort(key=lambda one: one.name in _LAST_PREFILTERS)
        requested = RequestedHosts()
        eligibility = [requested, Enabled(), AvailabilityZone(), AggregateMembership(), Traits()]
        groups = [ServerGroupAffinityFilter(), ServerGroupAntiAffinityFilter()]
        fit = [Capacity(), PciPassthroughFilter(), NUMATopologyFilter()]
        always = {type(one) for one in [*eligibility, *groups, *fit]}
        everything = [*eligibility, *groups, *[one for one in listed if type(one) not in always], *fit]

        self.conf = _configure([*rewriters, *everything, *self.weighers], conf)
        self.policy = policy_of(self.conf)
        enabled = [one for one in rewriters if _is_enabled(one)]
        self.prefilters = tuple([one for one in enabled if not one.cacheable])
        self.cacheable_prefilters = tuple([one for one in enabled if one.cacheable])
        self.usual = Stages.of(everything)
        self.forced_boot = Stages.of([*eligibility, *fit])
        # Naming a move's destination is routine, and no reason to break a group.
        self.forced_move = Stages.of([*eligibility, *groups, *fit])
        self.new_image = Stages.of([one for one in everything if one.run_on_rebuild])
        self.same_image = Stages.of([requested])


def _configure(plugins: list[Plugin], conf: Config) -> Config:
    try:
        for plugin in plugins:
            conf = conf.with_options(plugin.option_group, plugin.options)
        for plugin in plugins:
            plugin.configure(conf)
    except Exception as error:
        raise blame(plugin, error, " as it was configured")  # noqa: B904
    conf.warn_unread()
    return conf


def _is_enabled(prefilter: Prefilter) -> bool:
    try:
        return prefilter.is_enabled()
    except Exception as error:
        raise blame(prefilter, error)  # noqa: B904
