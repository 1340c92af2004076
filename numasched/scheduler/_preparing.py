"""From a request to a job: pre-filters have run, and what like requests share is reused."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import attrs

from numasched.errors import InvalidRequest, PluginError
from numasched.fleet._live import LiveFleet
from numasched.hardware._fleet_fit import FleetFit
from numasched.hardware._needs import Needs
from numasched.model import Guest, Operation, Request
from numasched.model._frozen import EMPTY, FrozenDict
from numasched.model._guest import DeviceSource
from numasched.model._request import BOOTS, HOST_HINTS, as_stored
from numasched.plugins import RequestContext
from numasched.plugins._context import Constraints, Environment, constrained, constraints_of, settle
from numasched.prefilters import Prefilter
from numasched.scheduler._inference import Carried
from numasched.scheduler._job import Job, Shape
from numasched.scheduler._lineup import Lineup, Stages, blame
from numasched.scheduler._moves import Move, carry, request_of, resolve
from numasched.scheduler._unchanged import check_same_pins
from numasched.specs._parse import guest_of, parse_guest

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MOST_SHAPES = 256
_UNCONSTRAINED = Constraints()


class Preparer:
    def __init__(self, lineup: Lineup, live: LiveFleet) -> None:
        self._lineup = lineup
        self._live = live
        self._environment = Environment(lineup.conf, live.aggregates, live.device_profiles)
        self._default_zone: str | None = lineup.conf.DEFAULT.default_schedule_zone
        self._shapes: dict[object, Shape] = {}
        self._fits: dict[Guest, FleetFit] = {}

    def job(self, request: Request, instance: str | None) -> Job:
        live, lineup = self._live, self._lineup
        self._read_catalogue()
        if request.operation in BOOTS:
            if self._default_zone and request.availability_zone is None:
                request = attrs.evolve(request, availability_zone=self._default_zone)
            move, stored = None, as_stored(request)
            stages = lineup.forced_boot if request.force_hosts else lineup.usual
        else:
            move = resolve(request, live, lineup.conf, partial(self._guest_in, request))
            request, stored, stages = move.request, move.stored, self._stages_of(move)
        constraints = _UNCONSTRAINED
        if lineup.prefilters:
            request = _rewritten(self._context(request, request, instance, constraints), lineup.prefilters)
            constraints = constraints_of(request)
        carried = None if move is None else move.carried
        key = (
            request.flavor,
            request.image,
            request.ports,
            request.availability_zone,
            constraints,
            carried,
            id(stages),
        )
        shape = self._shapes.get(key)
        if shape is None:
            shape = _remember(
                self._shapes,
                key,
                self._shape(self._context(request, request, instance, constraints), carried),
            )
        if move is not None and request.operation is Operation.LIVE_MIGRATE:
            check_same_pins(shape.request.guest, move.held, live.hosts[move.host])
        context = self._context(request, shape.request, instance, constraints_of(shape.request))
        settle(context, shape.needs.guest, shape.fit)
        return Job(context, shape, stages, stored, move, lineup.policy)

    def rewritten(self, description: Request, operation: Operation, instance: str | None) -> Request:
        """A placed guest's description as the pre-filters rewrite it. Its allocation stores the caller's."""
        if not self._lineup.prefilters:
            return description
        self._read_catalogue()
        request = attrs.evolve(description, operation=operation)
        try:
            context = self._context(request, request, instance, _UNCONSTRAINED)
            return _rewritten(context, self._lineup.prefilters)
        except InvalidRequest:  # what they would refuse today may be running all the same
            return description

    def _guest_in(self, move: Request, description: Request) -> Guest:
        request = self.rewritten(description, move.operation, move.instance)
        return guest_of(request, self._lineup.conf, self._live.device_profiles)

    def _read_catalogue(self) -> None:
        live = self._live
        _, aggregates, profiles = self._environment
        if aggregates is not live.aggregates or profiles is not live.device_profiles:
            self._environment = Environment(self._lineup.conf, live.aggregates, live.device_profiles)
            self._shapes.clear()

    def _stages_of(self, move: Move) -> Stages:
        lineup = self._lineup
        if move.request.operation is not Operation.REBUILD:
            return lineup.forced_move if move.request.force_hosts else lineup.usual
        before = request_of(move.held, self._live.hosts[move.host])
        return lineup.same_image if before.image == move.request.image else lineup.new_image

    def _context(
        self, request: Request, shaped: Request, instance: str | None, constraints: Constraints
    ) -> RequestContext:
        group, hints = request.server_group, request.scheduler_hints
        return RequestContext(
            shaped.flavor,
            shaped.image,
            shaped.ports,
            request.project_id,
            shaped.availability_zone,
            group,
            hints,
            request.ignore_hosts and self._live.spelt(request.ignore_hosts),
            request.force_hosts and self._live.spelt(request.force_hosts),
            request.operation,
            instance,
            request.instances,
            len(request.instances) or request.num_instances,
            EMPTY if group is None else FrozenDict(self._live.group_hosts(group.name, instance)),
            EMPTY,
            self._hinted_hosts(hints) if hints else EMPTY,
            self._environment,
            constraints,
            request_id=request.request_id,
        )

    def _hinted_hosts(self, hints: Mapping[str, Iterable[str]]) -> Mapping[str, frozenset[str]]:
        return FrozenDict(
            {
                hint: frozenset(host for instance in hints[hint] for host in self._live.hosts_of(instance))
                for hint in HOST_HINTS
                if hints.get(hint)
            }
        )

    def _shape(self, request: RequestContext, carried: Carried | None) -> Shape:
        parsed = parse_guest(request, self._lineup.conf, self._live.device_profiles)
        settle(request, constrained(parsed, constraints_of(request)), None)
        request = _rewritten(request, self._lineup.cacheable_prefilters)
        guest = carry(request.guest, carried) if carried and any(carried) else request.guest
        needs = Needs(guest)
        if not (guest.devices or guest.functions or guest.locality.l3):
            return Shape(request, needs, FleetFit(needs, self._lineup.policy.search_limit))
        # Hosts that were solved one by one stay solved for other port ids and other totals.
        devices = [
            attrs.evolve(one, requester="") if one.source is DeviceSource.PORT else one
            for one in guest.devices
        ]
        like = attrs.evolve(guest, devices=tuple(devices), resources=EMPTY, legacy_resources=None)
        fit = self._fits.get(like) or _remember(
            self._fits, like, FleetFit(needs, self._lineup.policy.search_limit)
        )
        return Shape(request, needs, fit)


def _remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= _MOST_SHAPES:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


def _rewritten(request: RequestContext, prefilters: Iterable[Prefilter]) -> RequestContext:
    for prefilter in prefilters:
        try:
            request = prefilter.rewrite(request)
        except Exception as error:
            raise blame(prefilter, error)  # noqa: B904
        if not isinstance(request, RequestContext):
            raise PluginError(
                prefilter.name, f"returned {type(request).__name__}, not the request to go on with"
            )
    return request
