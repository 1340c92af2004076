"""How many more of a guest the fleet can take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import attrs

from numasched.errors import InvalidRequest, NoValidHost
from numasched.formats import load_request
from numasched.formats._internal import Source
from numasched.model import Flavor, Fleet, GroupPolicy, Request
from numasched.model._internal import BOOTS, FrozenDict, trusted
from numasched.planning._capacity.fill import Filler, HostCapacity, check_count
from numasched.planning._plan import Progress, unwatched
from numasched.planning._plugins import looks_across_hosts
from numasched.scheduler import Explanation, Scheduler
from numasched.scheduler._internal import copy_of, trial_of

_HOSTS_PER_REPORT = 64


@attrs.frozen
class Limit:
    """One reason for refusing the next guest: how many ``hosts`` give it, after how many ``guests``."""

    code: str
    text: str
    hosts: int
    guests: int


@attrs.frozen
class Capacity:
    """How many more guests of one kind fit: the ``total``, and its parts by zone, aggregate and host.

    ``limits`` says what runs out first, the commonest first. ``stranded`` more would fit if what each host
    then has free were not on the wrong cells, and they would take ``stranded_resources``.
    """

    flavor: str | None
    total: int
    stranded: int
    stranded_resources: Mapping[str, int]
    limits: tuple[Limit, ...]
    zones: Mapping[str, int]
    aggregates: Mapping[str, int]
    hosts: Mapping[str, HostCapacity]


def capacity(
    scheduler: Scheduler, request: Request | Flavor | Source, *, progress: Progress | None = None
) -> Capacity:
    """Count the guests that calling ``schedule`` again and again would place. Nothing is claimed.

    The request's instance names and number are left aside. Raises `InvalidRequest` for a move, and for a
    guest that takes so little that there is no end to them.
    """
    one = _one_more(load_request(Request(flavor=request) if isinstance(request, Flavor) else request))
    report = progress or unwatched
    # A copy stands still while others write to the store.
    copy = copy_of(scheduler)
    trial, fleet = trial_of(copy, one), copy.fleet
    if looks_across_hosts(copy, one.server_group is not None):
        placed, refusal = _schedule_until_full(copy, one, report)
        filler = Filler(trial, copy.conf, trial_of(copy, one).request.group_hosts)
        hosts = {
            host.name: filler.already_full(host, placed[host.name], refusal.hosts[host.name].reasons[0])
            for host in copy.fleet.hosts
        }
    else:
        filler = Filler(trial, copy.conf, trial.request.group_hosts or _first_member(copy, one))
        hosts = {}
        for host in fleet.hosts:
            if len(hosts) % _HOSTS_PER_REPORT == 0:
                report(len(hosts), len(fleet.hosts))
            hosts[host.name] = filler.fill(host)
    report(len(hosts), len(hosts))
    return Capacity(
        flavor=trial.request.flavor.name,
        total=sum(each.count for each in hosts.values()),
        stranded=sum(each.stranded for each in hosts.values()),
        stranded_resources=FrozenDict(filler.stranded_resources),
        limits=_limits(hosts.values()),
        zones=_by_zone(fleet, hosts, scheduler.conf.DEFAULT.default_availability_zone),
        aggregates=FrozenDict(
            {each.name: sum(hosts[name].count for name in each.hosts) for each in fleet.aggregates}
        ),
        hosts=FrozenDict(sorted(hosts.items())),
    )


def _one_more(request: Request) -> Request:
    if request.operation not in BOOTS:
        problem = "capacity counts new guests, not moves"
        raise InvalidRequest(problem, key="operation", value=request.operation, hint="leave it out")
    return trusted(attrs.evolve(request, instance=None, instances=(), num_instances=1, request_id=None))


def _first_member(scheduler: Scheduler, request: Request) -> Mapping[str, int]:
    """A new affinity group gets the best host, and no other."""
    group = request.server_group
    if group is None or group.policy is not GroupPolicy.AFFINITY:
        return {}
    ranked = scheduler.rank(request)
    return {ranked[0].host: 1} if ranked else {}


def _schedule_until_full(
    copy: Scheduler, request: Request, report: Progress
) -> tuple[Counter[str], Explanation]:
    placed: Counter[str] = Counter()
    hosts = len(copy.fleet.hosts)
    while True:
        try:
            host = copy.schedule(request)[0].host
        except NoValidHost as refusal:
            return placed, refusal.explanation
        placed[host] += 1
        check_count(placed[host])
        report(len(placed), hosts)


def _limits(hosts: Iterable[HostCapacity]) -> tuple[Limit, ...]:
    tallies: dict[tuple[str, str], list[int]] = {}
    for host in hosts:
        reason = host.limit
        tally = tallies.setdefault((str(reason.code), reason.summary()), [0, 0])
        tally[0] += 1
        tally[1] += host.count
    limits = [Limit(*words, *tally) for words, tally in tallies.items()]
    return tuple(sorted(limits, key=lambda limit: (-limit.hosts, -limit.guests, limit.text)))


def _by_zone(fleet: Fleet, hosts: Mapping[str, HostCapacity], default: str) -> Mapping[str, int]:
    zone_of = {
        name: aggregate.metadata["availability_zone"]
        for aggregate in fleet.aggregates
        if "availability_zone" in aggregate.metadata
        for name in aggregate.hosts
    }
    zones: Counter[str] = Counter()
    for name, host in hosts.items():
        zones[zone_of.get(name, default)] += host.count
    return FrozenDict(sorted(zones.items()))
