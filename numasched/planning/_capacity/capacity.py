"""`capacity`: the count for the whole fleet, and its parts by zone, aggregate and host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import attrs

from numasched.errors import InvalidRequest, NoValidHost
from numasched.fleet._internal import FleetView
from numasched.formats import load_request
from numasched.formats._internal import Source
from numasched.model import Flavor, Fleet, GroupPolicy, Request
from numasched.model._internal import BOOTS, EMPTY, FrozenDict, trusted
from numasched.planning._capacity.fill import HostCapacity, HostFiller, check_count
from numasched.planning._plan import Progress, no_progress
from numasched.planning._plugins import reads_other_hosts
from numasched.scheduler import Explanation, Scheduler
from numasched.scheduler._internal import DryRun, dry_run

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

    ``labels`` has the parts by each label and its domains, such as ``labels["rack"]["r1"]``.
    ``limits`` says what runs out first, the commonest first. ``stranded`` counts the further guests that
    would fit if each host's cells were merged into one and each device's slices were repacked, and
    ``stranded_resources`` is what they would take.
    """

    flavor: str | None
    total: int
    stranded: int
    stranded_resources: Mapping[str, int]
    limits: tuple[Limit, ...]
    zones: Mapping[str, int]
    aggregates: Mapping[str, int]
    hosts: Mapping[str, HostCapacity]
    labels: Mapping[str, Mapping[str, int]] = attrs.field(default=EMPTY, kw_only=True)
    #: The unused slots of each reservation. Their room counts only for a request that names it.
    reserved: Mapping[str, int] = attrs.field(default=FrozenDict(), kw_only=True)


def capacity(
    scheduler: Scheduler, request: Request | Flavor | Source, *, progress: Progress | None = None
) -> Capacity:
    """Count the guests that calling ``schedule`` again and again would place. Nothing is claimed.

    The request's instance names and number are ignored. Raises `InvalidRequest` for a move, and for a
    guest that takes so little that over 10,000 would fit on one host.
    """
    single = one_new_guest(request)
    run, report = dry_run(scheduler), progress or no_progress
    prepared, fleet = run.prepare(single), run.fleet
    group = prepared.request.server_group
    # The first member of an affinity group decides the host for all, so hosts cannot be filled one by one.
    if reads_other_hosts(run, prepared) or (group and group.policy is GroupPolicy.AFFINITY):
        placed, refusal = schedule_until_full(run, single, report)
        prepared = run.prepare(single)
        filler = HostFiller(run, prepared)
        hosts = {
            host.name: filler.already_full(host, placed[host.name], refusal.hosts[host.name].reasons[0])
            for host in run.fleet.hosts
        }
    else:
        filler, hosts = HostFiller(run, run.refresh(prepared, "capacity-0")), {}
        for host in fleet.hosts:
            if len(hosts) % _HOSTS_PER_REPORT == 0:
                report(len(hosts), len(fleet.hosts))
            hosts[host.name] = filler.fill(host)
    report(len(hosts), len(hosts))
    return Capacity(
        flavor=prepared.request.flavor.name,
        total=sum(host.count for host in hosts.values()),
        stranded=sum(host.stranded for host in hosts.values()),
        stranded_resources=FrozenDict(filler.stranded_resources),
        limits=_limits(hosts.values()),
        zones=_by_zone(fleet, hosts, scheduler.conf.DEFAULT.default_availability_zone),
        aggregates=FrozenDict(
            {
                aggregate.name: sum(hosts[name].count for name in aggregate.hosts)
                for aggregate in fleet.aggregates
            }
        ),
        hosts=FrozenDict(sorted(hosts.items())),
        labels=by_label(run.view, {name: host.count for name, host in hosts.items()}),
        reserved=_unused_slots(fleet),
    )


def one_new_guest(given: Request | Flavor | Source) -> Request:
    """Return the request for one new guest without a name."""
    request = load_request(Request(flavor=given) if isinstance(given, Flavor) else given)
    if request.operation not in BOOTS:
        problem = "only new guests can be counted, not moves"
        raise InvalidRequest(problem, key="operation", value=request.operation, hint="leave it out")
    return trusted(attrs.evolve(request, instance=None, instances=(), num_instances=1, request_id=None))


def schedule_until_full(run: DryRun, request: Request, report: Progress) -> tuple[Counter[str], Explanation]:
    placed: Counter[str] = Counter()
    hosts = len(run.view.hosts)
    run.reseed()  # one fleet must always give one count
    # By itself the first member would take the tightest domain, but a batch can fill the roomiest.
    if start := run.roomiest_start(request):
        placed[run.schedule(trusted(attrs.evolve(request, force_hosts=(start,))))[0].host] += 1
    while True:
        try:
            host = run.schedule(request)[0].host
        except NoValidHost as refusal:
            return placed, refusal.explanation
        placed[host] += 1
        check_count(placed[host])
        report(len(placed), hosts)


def _unused_slots(fleet: Fleet) -> Mapping[str, int]:
    slots = {
        held.slot: held.reservation.name
        for host in fleet.hosts
        for held in host.allocations
        if held.reservation and held.is_unused_slot
    }
    return FrozenDict(sorted(Counter(slots.values()).items()))


def _limits(hosts: Iterable[HostCapacity]) -> tuple[Limit, ...]:
    tallies: dict[tuple[str, str], list[int]] = {}
    for host in hosts:
        reason = host.limit
        tally = tallies.setdefault((str(reason.code), reason.summary()), [0, 0])
        tally[0] += 1
        tally[1] += host.count
    limits = [Limit(*words, *tally) for words, tally in tallies.items()]
    return tuple(sorted(limits, key=lambda limit: (-limit.hosts, -limit.guests, limit.text)))


def by_label(view: FleetView, counts: Mapping[str, int]) -> Mapping[str, Mapping[str, int]]:
    labels: dict[str, Counter[str]] = {}
    for name, count in counts.items():
        for label, domain in view.labels(name).items():
            labels.setdefault(label, Counter())[domain] += count
    return FrozenDict({label: FrozenDict(sorted(labels[label].items())) for label in sorted(labels)})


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
