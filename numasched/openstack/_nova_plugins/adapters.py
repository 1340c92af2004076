"""Wraps Nova's filters and weighers as numasched plugins. Nova is imported only when one runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self, cast

import numpy as np
from oslo_config import cfg

from numasched.conf import Config
from numasched.errors import InvalidConfig
from numasched.filters import ArrayFilter, Check, Filter
from numasched.filters._internal import Capacity, NUMATopologyFilter
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Array, Mask
from numasched.model import Operation, Reason, Request
from numasched.openstack._nova_plugins.host_state import host_state_of, weighed_host_of
from numasched.openstack._nova_plugins.request_spec import add_group_members, request_spec_of
from numasched.plugins import Plugin, RequestContext
from numasched.scheduler._internal import REFUSED
from numasched.weighers import ArrayWeigher, Weigher

_FILTER_BASES = frozenset({"BaseHostFilter", "BaseFilter"})
_WEIGHER_BASES = frozenset({"BaseHostWeigher", "BaseWeigher"})


def adapt(plugin_object: object, kind: str) -> Plugin | None:
    """The wrapper for one of Nova's filters or weighers, and None for anything else."""
    bases = {base.__name__ for base in type(plugin_object).__mro__}
    if kind == "filter" and bases & _FILTER_BASES:
        return NovaFilter(plugin_object)
    if kind == "weigher" and bases & _WEIGHER_BASES:
        return NovaWeigher(plugin_object)
    return None


def _overrides(plugin: object, method: str, bases: frozenset[str]) -> bool:
    kind = plugin if isinstance(plugin, type) else type(plugin)
    return any(method in vars(base) for base in kind.__mro__ if base.__name__ not in bases)


def _nova_conf_is_loaded() -> bool:
    return "config_file" in cfg.CONF


class _NovaAdapter(Plugin):
    def __init__(self, plugin: Any, *methods: str) -> None:
        self._given_as_class = isinstance(plugin, type)
        self._plugin = plugin() if isinstance(plugin, type) else plugin
        self._built_before_conf = not _nova_conf_is_loaded()
        self._last: tuple[Request, Any] | None = None
        if not any(hasattr(self._plugin, method) for method in methods):
            raise InvalidConfig(f"{self.name} was not written for Nova: it has no {' or '.join(methods)}")

    @property
    def name(self) -> str:
        """The name of the wrapped class."""
        return type(self._plugin).__name__

    def configure(self, conf: Config) -> None:
        """Load our files into the global ``CONF`` that Nova's plugins read, unless it has files already."""
        super().configure(conf)
        if not conf.files or not self._built_before_conf:
            return
        if not _nova_conf_is_loaded():
            cfg.CONF([], project="nova", default_config_files=list(conf.files), default_config_dirs=[])
        listed = [*conf.filter_scheduler.enabled_filters, *conf.filter_scheduler.weight_classes]
        if self._given_as_class or any(path.rpartition(".")[2] == self.name for path in listed):
            self._plugin = type(self._plugin)()  # many read their options in their constructors
        self._built_before_conf = False

    def _spec(self, request: RequestContext, hosts: Sequence[HostState]) -> Any:
        last = self._last
        if last is None or last[0] is not request:
            last = self._last = request, request_spec_of(request)
        if request.server_group:
            add_group_members(last[1], hosts, request)
        return last[1]


def _rows_with_room(fleet: Columns, request: RequestContext, candidates: Mask) -> list[int]:
    """The rows of the hosts with room, since Nova never shows a plugin full hosts. A rebuild needs none."""
    if request.operation is Operation.REBUILD:
        return candidates.nonzero()[0].tolist()
    for fit in (Capacity(), NUMATopologyFilter()):
        if fit.applies(request):
            candidates = fit.narrow(fleet, request, candidates)
    return candidates.nonzero()[0].tolist()


class NovaFilter(_NovaAdapter, Filter):
    """Runs one of Nova's filters, given as an object or a class, on Nova's ``HostState`` and ``RequestSpec``.

    A scheduler wraps any subclass of Nova's ``BaseHostFilter`` in this by itself.
    """

    def __new__(cls, plugin: object = None) -> Self:
        takes_list = cls is NovaFilter and _overrides(plugin, "filter_all", _FILTER_BASES)
        kind: Any = _ListFilter if takes_list else cls
        return cast(Self, object.__new__(kind))

    def __init__(self, plugin: object) -> None:
        super().__init__(plugin, "host_passes", "filter_all")
        self.run_on_rebuild = bool(getattr(plugin, "RUN_ON_REBUILD", False))

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        """The wrapped filter's verdict."""
        return self._passing([host], request)[0] or Reason(REFUSED, subject=self.name)

    def _passing(self, hosts: Sequence[HostState], request: RequestContext) -> list[bool]:
        spec, states = self._spec(request, hosts), [host_state_of(host) for host in hosts]
        if not hasattr(self._plugin, "filter_all"):
            return [bool(self._plugin.host_passes(state, spec)) for state in states]
        passed = {state.host for state in self._plugin.filter_all(states, spec) or ()}
        return [host.name in passed for host in hosts]


class _ListFilter(NovaFilter, ArrayFilter):
    """Wraps a filter that overrides ``filter_all``, and so expects all hosts at once."""

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        passes = np.ones(len(fleet), np.bool_)
        if rows := _rows_with_room(fleet, request, candidates):
            passes[rows] = self._passing([fleet.hosts[row] for row in rows], request)
        yield Check(REFUSED, passes, subject=self.name)


class NovaWeigher(_NovaAdapter, Weigher):
    """Runs one of Nova's weighers, given as an object or a class, with its bounds and its multiplier.

    A scheduler wraps any subclass of Nova's ``BaseHostWeigher`` in this by itself.
    """

    def __new__(cls, plugin: object = None) -> Self:
        takes_list = cls is NovaWeigher and _overrides(plugin, "weigh_objects", _WEIGHER_BASES)
        kind: Any = _ListWeigher if takes_list else cls
        return cast(Self, object.__new__(kind))

    def __init__(self, plugin: object) -> None:
        super().__init__(plugin, "_weigh_object", "weigh_objects")
        self._take_bounds()

    def configure(self, conf: Config) -> None:
        """Load our files into the global ``CONF`` that Nova's plugins read, unless it has files already."""
        super().configure(conf)
        self._take_bounds()

    def multiplier(self, host: HostState) -> float:
        """The wrapped weigher's ``weight_multiplier``."""
        if not hasattr(self._plugin, "weight_multiplier"):
            return 1.0
        return float(self._plugin.weight_multiplier(host_state_of(host)))

    def weigh(self, host: HostState, request: RequestContext) -> float:
        """The wrapped weigher's value."""
        return self._values([host], request)[0]

    def _take_bounds(self) -> None:
        self.minval, self.maxval = (getattr(self._plugin, bound, None) for bound in ("minval", "maxval"))

    def _values(self, hosts: Sequence[HostState], request: RequestContext) -> list[float]:
        spec = self._spec(request, hosts)
        if not hasattr(self._plugin, "weigh_objects"):
            return [float(self._plugin._weigh_object(host_state_of(host), spec)) for host in hosts]
        return list(map(float, self._plugin.weigh_objects(list(map(weighed_host_of, hosts)), spec)))


class _ListWeigher(NovaWeigher, ArrayWeigher):
    """Wraps a weigher that overrides ``weigh_objects``, and so expects all hosts at once."""

    def weigh_all(self, fleet: Columns, request: RequestContext) -> Array:
        values = np.zeros(len(fleet))
        if rows := _rows_with_room(fleet, request, np.ones(len(fleet), np.bool_)):
            values[rows] = self._values([fleet.hosts[row] for row in rows], request)
        return values
