"""The filters for a host's eligibility: its name, state, zone and aggregates. They always run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from numasched.conf import Config
from numasched.filters._base import ArrayFilter, Check, KeyedFilter
from numasched.fleet import Columns, HostState
from numasched.hardware._internal import Mask
from numasched.model import Code, Port, Reason
from numasched.model._internal import is_enabled
from numasched.plugins import RequestContext

IGNORED = Code("ignored-host", "in ignore_hosts, or the source of the move")
NOT_FORCED = Code("not-forced-host", "not in force_hosts")
NOT_OWN_HOST = Code("not-own-host", "not the guest's host, where a resize in place stays")
DISABLED = Code("host-disabled", "disabled")
WRONG_ZONE = Code(
    "wrong-zone", "not in availability zone {needed}", "in availability zone {found}, not {needed}"
)
NOT_IN_AGGREGATE = Code("not-in-aggregate", "in none of the aggregates open to this request ({needed})")
IN_AGGREGATE = Code(
    "in-closed-aggregate",
    "in an aggregate that is closed to this request",
    "in aggregate {found}, which is closed to this request",
)
NOT_ON_SEGMENT = Code("not-on-segment", "on none of a port's network segments ({needed})")

# Neutron keeps an aggregate of this name with the hosts of each segment.
SEGMENT_AGGREGATE = "Neutron segment id "


class RequestedHosts(ArrayFilter):
    """Honour ``ignore_hosts`` and ``force_hosts``. The scheduler has already resolved their case."""

    local = True
    reads_usage = "none"
    run_on_rebuild = True

    def applies(self, request: RequestContext) -> bool:
        return bool(request.ignore_hosts or request.force_hosts)

    def checks(self, fleet: Columns, request: RequestContext, candidates: Mask) -> Iterator[Check]:
        if request.ignore_hosts:
            yield Check(IGNORED, ~_named(fleet, request.ignore_hosts))
        if request.force_hosts:
            yield Check(_not_named(request), _named(fleet, request.force_hosts))

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        if host.name in request.ignore_hosts:
            return Reason(IGNORED)
        return not request.force_hosts or host.name in request.force_hosts or Reason(_not_named(request))


def _not_named(request: RequestContext) -> Code:
    return NOT_OWN_HOST if request.in_place else NOT_FORCED


def _named(fleet: Columns, names: tuple[str, ...]) -> Mask:
    return fleet.by_name(dict.fromkeys(names, 1)) > 0


class Enabled(KeyedFilter):
    """Keep hosts that are not disabled, by ``enabled`` or by the trait that says so in Placement."""

    cacheable = _ignores_ids = True

    def key(self, host: HostState) -> Hashable:
        return is_enabled(host)

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        return bool(self.key(host)) or Reason(DISABLED)


def zones_of(host: HostState, conf: Config) -> frozenset[str]:
    return host.aggregate_metadata.get("availability_zone") or frozenset(
        {conf.DEFAULT.default_availability_zone}
    )


class AvailabilityZone(KeyedFilter):
    """Keep the hosts of the request's zone."""

    cacheable = _ignores_ids = True

    def applies(self, request: RequestContext) -> bool:
        return request.availability_zone is not None

    def key(self, host: HostState) -> Hashable:
        return host.aggregate_metadata.get("availability_zone")

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        zones, wanted = zones_of(host, self.conf), request.availability_zone
        return wanted is None or wanted in zones or Reason(WRONG_ZONE, wanted, sorted(zones))


class AggregateMembership(KeyedFilter):
    """Keep hosts in, and out of, the aggregates that pre-filters have named, and on the ports' segments."""

    cacheable = _ignores_ids = True

    def applies(self, request: RequestContext) -> bool:
        return bool(
            request.member_of or request.not_member_of or any(port.segments for port in request.ports)
        )

    def key(self, host: HostState) -> Hashable:
        return host.aggregates

    def host_passes(self, host: HostState, request: RequestContext) -> bool | Reason:
        own = {aggregate.name for aggregate in host.aggregates}
        for names in request.member_of:
            if own.isdisjoint(names):
                return Reason(NOT_IN_AGGREGATE, sorted(names), sorted(own))
        if closed := own & request.not_member_of:
            return Reason(IN_AGGREGATE, found=min(closed))
        reason = segment_refusal(host, request.ports)
        return True if reason is None else reason


def segment_refusal(host: HostState, ports: Iterable[Port]) -> Reason | None:
    """Return a refusal if one of the ports has segments, and the host is on none of them."""
    for port in ports:
        names = {SEGMENT_AGGREGATE + segment for segment in port.segments}
        if names and names.isdisjoint([aggregate.name for aggregate in host.aggregates]):
            return Reason(NOT_ON_SEGMENT, sorted(port.segments))
    return None
