"""Preparing a request: completing a move, running the pre-filters, and reusing the work of like requests."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import attrs

from numasched.errors import InvalidRequest, PluginError
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import FleetFit, Needs
from numasched.model import Guest, Operation, Request
from numasched.model._internal import BOOTS, EMPTY, HOST_HINTS, DeviceSource, FrozenDict, as_stored
from numasched.plugins import RequestContext
from numasched.plugins._internal import (
    Constraints,
    Environment,
    attach_guest,
    constrained,
    constraints_of,
    request_fields,
)
from numasched.prefilters import Prefilter
from numasched.scheduler._lifecycle.checks import check_same_pins
from numasched.scheduler._lifecycle.inferred import Retained
from numasched.scheduler._lifecycle.moves import Move, request_of, resolve_move, with_retained
from numasched.scheduler._lifecycle.request_ids import digest_of
from numasched.scheduler._plugins import FilterChain, PluginSet, as_plugin_error
from numasched.scheduler._prepared import PreparedRequest, RequestClass
from numasched.specs import guest_of
from numasched.specs._internal import parse_guest

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MAX_CLASSES = 256
_UNCONSTRAINED = Constraints()


class Preparer:
    def __init__(self, plugins: PluginSet) -> None:
        self.plugins = plugins
        self._environment = Environment(plugins.conf)
        self._default_zone: str | None = plugins.conf.DEFAULT.default_schedule_zone
        self._classes: dict[object, RequestClass] = {}
        self._fits: dict[Guest, FleetFit] = {}

    def prepare(self, given: Request, instance: str | None, view: FleetView) -> PreparedRequest:
        plugins, request = self.plugins, given
        self._follow_catalogue(view)
        if request.operation in BOOTS:
            if self._default_zone and request.availability_zone is None:
                request = attrs.evolve(request, availability_zone=self._default_zone)
            move, stored = None, as_stored(request)
            chain = plugins.forced_boot if request.force_hosts else plugins.usual
        else:
            move = resolve_move(request, view, plugins.conf, partial(self._guest_in_move, request, view))
            request, stored, chain = move.request, move.stored, self._chain_for(move, view)
        constraints = _UNCONSTRAINED
        if plugins.prefilters:
            request = _rewritten(
                self._context(request, request, instance, constraints, view), plugins.prefilters
            )
            constraints = constraints_of(request)
        retained = None if move is None else move.retained
        key = (
            request.flavor,
            request.image,
            request.ports,
            request.availability_zone,
            constraints,
            retained,
            id(chain),
        )
        shared = self._classes.get(key)
        if shared is None:
            context = self._context(request, request, instance, constraints, view)
            shared = _remember(self._classes, key, self._new_class(context, retained))
        if move is not None and request.operation is Operation.LIVE_MIGRATE:
            check_same_pins(shared.request.guest, move.held, view.hosts[move.host])
        context = self._context(request, shared.request, instance, constraints_of(shared.request), view)
        attach_guest(context, shared.needs.guest, shared.fit)
        digest = None if given.request_id is None else digest_of(given)
        return PreparedRequest(context, given, stored, shared, chain, plugins.policy, move, digest)

    def rewritten(
        self, description: Request, operation: Operation, instance: str | None, view: FleetView
    ) -> Request:
        """A placed guest's request as the pre-filters rewrite it. Its allocation stores the original."""
        if not self.plugins.prefilters:
            return description
        self._follow_catalogue(view)
        request = attrs.evolve(description, operation=operation)
        try:
            context = self._context(request, request, instance, _UNCONSTRAINED, view)
            return _rewritten(context, self.plugins.prefilters)
        except InvalidRequest:  # a guest that they would refuse today may be running all the same
            return description

    def _guest_in_move(self, move: Request, view: FleetView, description: Request) -> Guest:
        request = self.rewritten(description, move.operation, move.instance, view)
        return guest_of(request, self.plugins.conf, view.device_profiles)

    def _follow_catalogue(self, view: FleetView) -> None:
        """Request classes depend on the aggregates and the device profiles."""
        _, aggregates, profiles = self._environment
        if aggregates is not view.aggregates or profiles is not view.device_profiles:
            self._classes.clear()
            self._environment = Environment(self.plugins.conf, view.aggregates, view.device_profiles)

    def _chain_for(self, move: Move, view: FleetView) -> FilterChain:
        plugins = self.plugins
        if move.request.operation is not Operation.REBUILD:
            return plugins.forced_move if move.request.force_hosts else plugins.usual
        before = request_of(move.held, view.hosts[move.host])
        return plugins.same_image if before.image == move.request.image else plugins.new_image

    def _context(
        self,
        request: Request,
        shared: Request,
        instance: str | None,
        constraints: Constraints,
        view: FleetView,
    ) -> RequestContext:
        """``shared`` gives the parts that cacheable pre-filters may have rewritten."""
        group, hints = request.server_group, request.scheduler_hints
        fields = request_fields(request)
        fields.update(
            flavor=shared.flavor,
            image=shared.image,
            ports=shared.ports,
            availability_zone=shared.availability_zone,
            ignore_hosts=request.ignore_hosts and view.resolve_host_names(request.ignore_hosts),
            force_hosts=request.force_hosts and view.resolve_host_names(request.force_hosts),
            instance=instance,
            num_instances=len(request.instances) or request.num_instances,
        )
        return RequestContext(
            **fields,
            group_hosts=EMPTY if group is None else FrozenDict(view.group_hosts(group.name, instance)),
            hinted_hosts=hinted_hosts(hints, view) if hints else EMPTY,
            environment=self._environment,
            constraints=constraints,
        )

    def _new_class(self, request: RequestContext, retained: Retained | None) -> RequestClass:
        parsed = parse_guest(request, self.plugins.conf, self._environment.device_profiles)
        attach_guest(request, constrained(parsed, constraints_of(request)), None)
        request = _rewritten(request, self.plugins.cacheable_prefilters)
        guest = with_retained(request.guest, retained) if retained and any(retained) else request.guest
        needs, limit = Needs(guest), self.plugins.policy.search_limit
        if not (guest.devices or guest.functions or guest.locality.l3):
            return RequestClass(request, needs, FleetFit(needs, limit))
        # Hosts that were solved one by one stay solved for other port ids and other totals.
        devices = [
            attrs.evolve(wanted, requester="") if wanted.source is DeviceSource.PORT else wanted
            for wanted in guest.devices
        ]
        key = attrs.evolve(guest, devices=tuple(devices), resources=EMPTY, legacy_resources=None)
        fit = self._fits.get(key) or _remember(self._fits, key, FleetFit(needs, limit))
        return RequestClass(request, needs, fit)


def hinted_hosts(hints: Mapping[str, Iterable[str]], view: FleetView) -> Mapping[str, frozenset[str]]:
    return FrozenDict(
        {
            hint: frozenset(host for instance in hints[hint] for host in view.hosts_of(instance))
            for hint in HOST_HINTS
            if hints.get(hint)
        }
    )


def _remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= _MAX_CLASSES:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


def _rewritten(request: RequestContext, prefilters: Iterable[Prefilter]) -> RequestContext:
    for prefilter in prefilters:
        try:
            request = prefilter.rewrite(request)
        except Exception as error:
            raise as_plugin_error(prefilter, error)  # noqa: B904
        if not isinstance(request, RequestContext):
            raise PluginError(
                prefilter.name, f"returned {type(request).__name__}, not the request to go on with"
            )
    return request
