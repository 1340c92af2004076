"""Preparing a request: completing a move, running the pre-filters, and reusing the work of like requests."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from operator import is_
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidRequest, PluginError
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import FleetFit, GuestDemand
from numasched.model import Guest, Operation, Port, Request
from numasched.model._internal import (
    BOOTS,
    EMPTY,
    HOST_HINTS,
    DeviceSource,
    FrozenDict,
    as_stored,
    guest_key,
    port_name,
)
from numasched.plugins import RequestContext
from numasched.plugins._internal import (
    Constraints,
    Environment,
    constrained,
    constraints_of,
    copy_context,
    new_context,
    with_guest,
)
from numasched.prefilters import Prefilter
from numasched.scheduler._group_scopes import check_labels, with_group_scopes
from numasched.scheduler._lifecycle.checks import check_same_pins
from numasched.scheduler._lifecycle.in_place import FitsInPlace, check_in_place
from numasched.scheduler._lifecycle.inferred import Retained
from numasched.scheduler._lifecycle.moves import ResolvedMove, request_of, resolve_move, with_retained
from numasched.scheduler._lifecycle.request_ids import digest_of
from numasched.scheduler._nova_differences import warn_of_request
from numasched.scheduler._plugins import FilterChain, PluginSet, as_plugin_error
from numasched.scheduler._prepared import PreparedRequest, RequestClass
from numasched.scheduler._reservations.boots import (
    complete_boot,
    for_filters,
    ignores_room,
    with_slot_filter,
)
from numasched.specs import guest_of
from numasched.specs._internal import parse_guest, same_image

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MAX_CLASSES = 512
_UNCONSTRAINED = Constraints()


class Preparer:
    """Turns requests into `PreparedRequest` objects. Like requests share a `RequestClass`.

    ``whole_fleet`` says that its views have every host, so that a label which none has is a mistake.
    """

    def __init__(self, plugins: PluginSet, *, whole_fleet: bool = True) -> None:
        self.plugins = plugins
        self._whole_fleet = whole_fleet
        self._environment = Environment(plugins.conf)
        self._default_zone: str | None = plugins.conf.DEFAULT.default_schedule_zone
        self._classes: dict[object, RequestClass] = {}
        self._roomless_chains: dict[int, FilterChain] = {}
        self._fits: dict[Hashable, FleetFit] = {}

    def prepare(self, given: Request, instance: str | None, view: FleetView) -> PreparedRequest:
        plugins, request = self.plugins, given
        self._follow_catalogue(view)
        into_slot = request.reservation is not None and request.operation in BOOTS
        if into_slot:
            request = complete_boot(request, instance, view, partial(self._read_guest, request, view))
        if request.server_group is not None and request.server_group.scopes and self._whole_fleet:
            check_labels(request.server_group, view)
        if request.operation in BOOTS:
            request = self._with_defaults(request, instance, view)
            move, stored = None, as_stored(request)
            chain = plugins.forced_boot if request.force_hosts else plugins.usual
            if into_slot:
                request = for_filters(request, view)
        else:
            move = resolve_move(request, view, plugins.conf, partial(self._read_guest, request, view))
            request, stored, chain = move.request, move.stored, self._chain_for(move, view)
        constraints = None
        if plugins.prefilters:
            request = _rewritten(self._context(request, instance, view), plugins.prefilters)
            constraints = constraints_of(request)
        retained = None if move is None else move.retained
        ids = None if plugins.ignores_ids else (request.image.id, request.ports)
        key = (guest_key(request), ids, request.availability_zone, constraints, retained, id(chain))
        shared = _cached(self._classes, key, self._new_class, request, instance, view, retained)
        if move is not None:
            chain = chain.for_move(move.needs)
            if request.operation is Operation.LIVE_MIGRATE:
                check_same_pins(shared.request.guest, move.held, view.hosts[move.host])
        elif into_slot:
            roomless = _cached(self._roomless_chains, id(chain), chain.keeping, ignores_room)
            chain = with_slot_filter(roomless, given.reservation or "", view)
        demand = shared.demand
        names_ports = demand.device_slots or demand.guest.groups
        if names_ports and plugins.ignores_ids and request.ports != shared.request.ports:
            demand = _for_ports(demand, shared.request.ports, request.ports)
        context = self._context(request, instance, view, shared, demand.guest, move and move.host)
        digest = None if given.request_id is None else digest_of(given)
        if move is not None and given.in_place:
            check_in_place(move.source, move.held, demand.guest)
            fit = FitsInPlace(move, demand, plugins.policy)
            chain = chain._replace(filters=(*chain.filters, fit), per_host=(*chain.per_host, fit))
        return PreparedRequest(context, given, stored, shared, demand, chain, plugins.policy, move, digest)

    def _with_defaults(self, boot: Request, instance: str | None, view: FleetView) -> Request:
        """Fill in the scopes of the request's group and the default zone."""
        group = boot.server_group
        if group is not None and (joined := with_group_scopes(group, boot, instance, view)) is not group:
            boot = attrs.evolve(boot, server_group=joined)
        if self._default_zone and boot.availability_zone is None:
            boot = attrs.evolve(boot, availability_zone=self._default_zone)
        return boot

    def rewritten(
        self, description: Request, operation: Operation, instance: str | None, view: FleetView
    ) -> Request:
        """Run the pre-filters on a placed guest's request. Its allocation stores the original."""
        if not self.plugins.prefilters:
            return description
        self._follow_catalogue(view)
        request = attrs.evolve(description, operation=operation)
        try:
            context = self._context(request, instance, view)
            return _rewritten(context, self.plugins.prefilters)
        except InvalidRequest:  # a guest that they would refuse today may be running all the same
            return description

    def _read_guest(self, move: Request, view: FleetView, description: Request) -> Guest:
        request = self.rewritten(description, move.operation, move.instance, view)
        return guest_of(request, self.plugins.conf, view.device_profiles)

    def _follow_catalogue(self, view: FleetView) -> None:
        """Drop the request classes if the device profiles have changed, or aggregates that plugins read."""
        _, aggregates, profiles, shared, _ = self._environment
        if (
            aggregates is not view.aggregates
            or profiles is not view.device_profiles
            or shared is not view.shared
        ):
            if profiles is not view.device_profiles or not self.plugins.ignores_ids:
                self._classes.clear()
            self._environment = Environment(
                self.plugins.conf, view.aggregates, view.device_profiles, view.shared, view.nested_classes
            )

    def _chain_for(self, move: ResolvedMove, view: FleetView) -> FilterChain:
        plugins = self.plugins
        if move.request.in_place:
            return plugins.in_place
        if move.request.operation is not Operation.REBUILD:
            return plugins.forced_move if move.request.force_hosts else plugins.usual
        before = request_of(move.held, view.hosts[move.host])
        return plugins.same_image if same_image(before.image, move.request.image) else plugins.new_image

    def _context(
        self,
        request: Request,
        instance: str | None,
        view: FleetView,
        shared: RequestClass | None = None,
        guest: Guest | None = None,
        source: str | None = None,
    ) -> RequestContext:
        """Make the request that plugins see, with what the cacheable pre-filters made of its class."""
        group, hints = request.server_group, request.scheduler_hints
        rewritten = request if shared is None else shared.request
        with_ids = request if self.plugins.ignores_ids else rewritten
        return new_context(
            request,
            flavor=rewritten.flavor,
            image=with_ids.image,
            ports=with_ids.ports,
            availability_zone=rewritten.availability_zone,
            ignore_hosts=request.ignore_hosts and view.resolve_host_names(request.ignore_hosts),
            force_hosts=request.force_hosts and view.resolve_host_names(request.force_hosts),
            instance=instance,
            num_instances=len(request.instances) or request.num_instances,
            group_hosts=EMPTY if group is None else FrozenDict(view.group_hosts(group.name, instance)),
            hinted_hosts=hinted_hosts(hints, view) if hints else EMPTY,
            _environment=self._environment,
            _constraints=constraints_of(rewritten)
            if isinstance(rewritten, RequestContext)
            else _UNCONSTRAINED,
            _source=source,
            _guest=guest,
            _fit=shared and shared.fit,
        )

    def _new_class(
        self, given: Request, instance: str | None, view: FleetView, retained: Retained | None
    ) -> RequestClass:
        request = self._context(given, instance, view)
        parsed = parse_guest(request, self.plugins.conf, self._environment.device_profiles)
        request = with_guest(request, constrained(parsed, constraints_of(request)))
        warn_of_request(request, view, self.plugins.conf)
        request = _rewritten(request, self.plugins.cacheable_prefilters)
        guest = with_retained(request.guest, retained) if retained and any(retained) else request.guest
        request = copy_context(request, _environment=Environment())  # the class outlives the aggregates
        demand, limit = GuestDemand(guest), self.plugins.policy.search_limit
        if not (guest.devices or guest.functions or guest.slices or guest.locality.l3 or guest.groups):
            return RequestClass(request, demand, FleetFit(demand, limit))
        # The fit remembers the hosts that it solved one by one. Port ids, CPUs and memory do not affect that.
        devices = [
            attrs.evolve(wanted, requester="") if wanted.source is DeviceSource.PORT else wanted
            for wanted in guest.devices
        ]
        key = attrs.evolve(guest, devices=tuple(devices), resources=EMPTY, legacy_resources=None, groups=())
        return RequestClass(
            request, demand, _cached(self._fits, (key, demand.providers), FleetFit, demand, limit)
        )


def _for_ports(demand: GuestDemand, old: Sequence[Port], new: Sequence[Port]) -> GuestDemand:
    """Return the demand of the same guest with other ids for its ports."""
    names = {
        port_name(before, index): port_name(after, index)
        for index, (before, after) in enumerate(zip(old, new, strict=True))
        if before.id != after.id
    }
    devices = tuple(
        attrs.evolve(wanted, requester=names[wanted.requester])
        if wanted.source is DeviceSource.PORT and wanted.requester in names
        else wanted
        for wanted in demand.guest.devices
    )
    groups = tuple(
        attrs.evolve(group, requester=names[group.requester])
        if group.of_port and group.requester in names
        else group
        for group in demand.guest.groups
    )
    if all(map(is_, devices + groups, demand.guest.devices + demand.guest.groups)):
        return demand
    return demand.with_requesters(attrs.evolve(demand.guest, devices=devices, groups=groups))


def refreshed(prepared: PreparedRequest, view: FleetView, **changes: Any) -> PreparedRequest:
    """Return the request with its group and its hinted instances where the view has them."""
    request = prepared.request
    group, hints = request.server_group, request.scheduler_hints
    if group is None and not request.hinted_hosts and not changes:
        return prepared
    return prepared.changed(
        group_hosts=EMPTY if group is None else FrozenDict(view.group_hosts(group.name, request.instance)),
        hinted_hosts=hinted_hosts(hints, view) if request.hinted_hosts else EMPTY,
        **changes,
    )


def hinted_hosts(hints: Mapping[str, Iterable[str]], view: FleetView) -> Mapping[str, frozenset[str]]:
    return FrozenDict(
        {
            hint: frozenset(host for instance in hints[hint] for host in view.hosts_of(instance))
            for hint in HOST_HINTS
            if hints.get(hint)
        }
    )


def _cached(cache: dict[K, V], key: K, make: Callable[..., V], *arguments: object) -> V:
    """Look the key up, or make its value. The entry that was used least recently makes way."""
    value = cache.pop(key, None) or make(*arguments)
    cache[key] = value
    if len(cache) > _MAX_CLASSES:
        del cache[next(iter(cache))]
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
