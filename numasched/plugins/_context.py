"""A request as plugins see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import attrs

from numasched.conf import Config, load_config
from numasched.hardware._internal import FleetFit, GuestDemand, SharedPools
from numasched.model import Aggregate, DeviceProfile, Flavor, Guest, Request
from numasched.model._internal import EMPTY, FrozenDict, copier, field_names, with_traits
from numasched.specs import guest_of

_FIELD_NAMES = field_names(Request)
_field_values = attrgetter(*_FIELD_NAMES)


def request_fields(request: Request) -> dict[str, Any]:
    """Return the arguments that would make the same `Request`."""
    return dict(zip(_FIELD_NAMES, _field_values(request), strict=True))


class Environment(NamedTuple):
    """The configuration and the parts of the fleet that a request is read against."""

    conf: Config | None = None
    aggregates: tuple[Aggregate, ...] = ()
    device_profiles: tuple[DeviceProfile, ...] = ()
    shared: SharedPools = SharedPools()
    #: The resource classes of the fleet's nested providers.
    nested_classes: Set[str] = frozenset()


class Constraints(NamedTuple):
    """What pre-filters have added to a request."""

    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    member_of: tuple[frozenset[str], ...] = ()  # a host must be in one aggregate of each set
    not_member_of: frozenset[str] = frozenset()


@attrs.frozen(eq=False, weakref_slot=False)
class RequestContext(Request):
    """A `Request` for one instance, with its parsed ``guest`` and what the fleet knows of it. Read-only.

    ``group_hosts`` counts the other members of its server group on each host that has any, and ``picks``
    the earlier instances of its batch. ``hinted_hosts`` gives the hosts of the instances that the hints
    ``same_host`` and ``different_host`` name, by hint.
    """

    if TYPE_CHECKING:
        flavor: Flavor = attrs.field(default=Flavor(1, 1))  # a move has been given its flavor by now
    group_hosts: Mapping[str, int] = EMPTY
    picks: Mapping[str, int] = EMPTY
    hinted_hosts: Mapping[str, frozenset[str]] = EMPTY
    _environment: Environment = attrs.field(default=Environment(), repr=False)
    _constraints: Constraints = attrs.field(default=Constraints(), repr=False)
    _source: str | None = attrs.field(default=None, kw_only=True, repr=False)
    _companions: Mapping[str, str | None] = attrs.field(default=EMPTY, kw_only=True, repr=False)
    # Derived from the fields above, so `attrs.evolve` starts without them.
    _guest: Guest | None = attrs.field(default=None, init=False, repr=False)
    _fit: FleetFit | None = attrs.field(default=None, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return request_fields(self) == request_fields(other) if isinstance(other, Request) else NotImplemented

    __hash__ = Request.__hash__

    @property
    def guest(self) -> Guest:
        """The guest that the flavor, the image and the ports describe."""
        if self._guest is None:
            conf, profiles = self._environment.conf, self._environment.device_profiles
            object.__setattr__(self, "_guest", constrained(guest_of(self, conf, profiles), self._constraints))
        assert self._guest is not None
        return self._guest

    @property
    def aggregates(self) -> tuple[Aggregate, ...]:
        """All the aggregates of the fleet, for pre-filters to choose from."""
        return self._environment.aggregates

    @property
    def member_of(self) -> tuple[frozenset[str], ...]:
        """What `in_aggregates` has asked for: a host must be in one aggregate of each set."""
        return self._constraints.member_of

    @property
    def not_member_of(self) -> frozenset[str]:
        """The aggregates that `outside_aggregates` has ruled out."""
        return self._constraints.not_member_of

    def with_extra_specs(self, extra_specs: Mapping[str, str | None]) -> Self:
        """Return a copy whose flavor has these extra specs. None removes one."""
        merged = {**self.flavor.extra_specs, **extra_specs}
        specs = FrozenDict({key: str(value) for key, value in merged.items() if value is not None})
        return attrs.evolve(self, flavor=attrs.evolve(self.flavor, extra_specs=specs))

    def with_traits(self, required: Iterable[str] = (), forbidden: Iterable[str] = ()) -> Self:
        """Return a copy that needs a host with the ``required`` traits and none of the ``forbidden``."""
        own = self._constraints
        return self._constrain(
            own._replace(
                required_traits=own.required_traits | _names(required),
                forbidden_traits=own.forbidden_traits | _names(forbidden),
            )
        )

    def in_aggregates(self, names: Iterable[str]) -> Self:
        """Return a copy that only hosts in at least one of these aggregates can take."""
        own = self._constraints
        return self._constrain(own._replace(member_of=(*own.member_of, _names(names))))

    def outside_aggregates(self, names: Iterable[str]) -> Self:
        """Return a copy that no host in any of these aggregates can take."""
        own = self._constraints
        return self._constrain(own._replace(not_member_of=own.not_member_of | _names(names)))

    def _constrain(self, constraints: Constraints) -> Self:
        copy = attrs.evolve(self, constraints=constraints)
        if self._guest is not None:
            object.__setattr__(copy, "_guest", constrained(self._guest, constraints))
        return copy


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def constrained(guest: Guest, constraints: Constraints) -> Guest:
    required, forbidden = constraints.required_traits, constraints.forbidden_traits
    return with_traits(guest, required, forbidden) if required or forbidden else guest


def environment_of(request: RequestContext) -> Environment:
    return request._environment


def source_of(request: RequestContext) -> str | None:
    """Return the host that a move starts from."""
    return request._source


def uses_shared_providers(request: RequestContext) -> bool:
    """Tell whether a shared provider has any of the guest's resource classes."""
    classes = request._environment.shared.classes
    return bool(classes) and not classes.isdisjoint(request.guest.resources)


def companions_of(request: RequestContext) -> Mapping[str, str | None]:
    """Return the group's members that move in the same commit, each with the host that it leaves, if any."""
    return request._companions


def affinity_hosts(request: RequestContext) -> Mapping[str, int]:
    """Return ``group_hosts`` as affinity counts it: a member that moves in the same commit has left."""
    if not request._companions:
        return request.group_hosts
    left = Counter(host for name, host in request._companions.items() if name != request.instance)
    return {host: count - left[host] for host, count in request.group_hosts.items() if count > left[host]}


def constraints_of(request: RequestContext) -> Constraints:
    return request._constraints


#: Makes a context from a `Request`, and from other fields that are given by attribute name.
new_context = copier(RequestContext, _FIELD_NAMES)
#: Copies a context with its parsed guest, so the fields that are given must leave that as it is.
copy_context = copier(RequestContext, [field.name for field in attrs.fields(RequestContext)])


def with_guest(request: RequestContext, guest: Guest) -> RequestContext:
    """Return the request with another guest for its flavor, image and ports."""
    return request if guest is request._guest else copy_context(request, _guest=guest, _fit=None)


def next_in_batch(request: RequestContext, host: str, instance: str | None) -> RequestContext:
    """Return the context of the batch's next instance, once this one is on the host."""
    return copy_context(
        request,
        instance=instance,
        picks=_one_more(request.picks, host),
        group_hosts=EMPTY if request.server_group is None else _one_more(request.group_hosts, host),
        hinted_hosts=_hinted_hosts_after(host, request),
    )


def _one_more(counts: Mapping[str, int], host: str) -> Mapping[str, int]:
    more = FrozenDict(counts)
    dict.__setitem__(more, host, counts.get(host, 0) + 1)  # a second copy would be felt in a large batch
    return more


def _hinted_hosts_after(host: str, request: RequestContext) -> Mapping[str, frozenset[str]]:
    """Add the host to each hint that names this instance, as a hint may name its own batch."""
    hinted = request.hinted_hosts
    for hint, hosts in hinted.items():
        if request.instance in request.scheduler_hints[hint]:
            hinted = FrozenDict({**hinted, hint: hosts | {host}})
    return hinted


def attach_guest(request: RequestContext, guest: Guest, fit: FleetFit | None) -> None:
    """Give a context its parsed guest, and the fit that like requests share."""
    object.__setattr__(request, "_guest", guest)
    object.__setattr__(request, "_fit", fit)


def fit_of(request: RequestContext) -> FleetFit:
    if request._fit is None:
        limit = load_config(request._environment.conf).numasched.search_limit
        attach_guest(request, request.guest, FleetFit(GuestDemand(request.guest), limit))
    assert request._fit is not None
    return request._fit
