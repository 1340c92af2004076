"""What is wrong with flavors on one particular fleet."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from numasched.conf import Config
from numasched.errors import some_of
from numasched.filters._internal import Capacity, NUMATopologyFilter, PciPassthroughFilter
from numasched.model import Aggregate, CpuPolicy, Flavor, Guest, Host, Image, Request
from numasched.model._internal import STATUS_DISABLED, FrozenDict, trusted
from numasched.planning._lint.keys import Finding, error, warning
from numasched.planning._words import tally_in_words
from numasched.scheduler import Explanation, RankedHost, Scheduler
from numasched.scheduler._internal import copy_of

_TRAP = "floating guests run on the CPUs that others have pinned"
_WAY_OUT = "keep the two kinds in different aggregates, or set cpu_dedicated_set"


class EmptyFleet:
    """The fleet without its guests, and with every host in service."""

    def __init__(self, scheduler: Scheduler) -> None:
        fleet = scheduler.fleet
        self._has_hosts = bool(fleet.hosts)
        #: None if there is no fleet to tell.
        self.device_profiles = fleet.device_profiles if fleet.hosts or fleet.device_profiles else None
        self._scheduler = copy_of(
            scheduler, trusted(attrs.evolve(fleet, hosts=tuple(map(_emptied, fleet.hosts))))
        )
        self._users = _users_of(fleet.aggregates, scheduler.conf)
        legacy = [host for host in fleet.hosts if host.legacy]
        self._legacy = {host.name for host in legacy}
        with_legacy = [each for each in fleet.aggregates if not self._legacy.isdisjoint(each.hosts)]
        self._legacy_users = _users_of(with_legacy, scheduler.conf) if legacy else []
        #: The legacy hosts that run pinned guests, at True, and floating ones.
        self._running: tuple[set[str], set[str]] = (set(), set())
        for host in legacy:
            for allocation in host.allocations:
                self._running[any(cell.pins for cell in allocation.cells)].add(host.name)
        #: The legacy hosts that take each flavor, in the same way.
        self._taking: tuple[dict[int, set[str]], dict[int, set[str]]] = ({}, {})

    def try_flavor(self, index: int, flavor: Flavor, guest: Guest) -> Iterator[Finding]:
        if not self._has_hosts:
            return
        if any(self._rank(user, flavor) for user in self._users):
            hosts = {each.host for user in self._legacy_users for each in self._rank(user, flavor)}
            self._taking[guest.cpu_policy is not CpuPolicy.SHARED][index] = hosts & self._legacy
            return
        refusals = (
            self._scheduler.explain(trusted(attrs.evolve(user, flavor=flavor))) for user in self._users
        )
        reasons = tally_in_words(max(refusals, key=_hosts_too_small).tally)
        yield error("never-fits", None, f"no host could take it, even when empty ({reasons})")

    def _rank(self, user: Request, flavor: Flavor) -> Sequence[RankedHost]:
        return self._scheduler.rank(trusted(attrs.evolve(user, flavor=flavor)))

    def legacy_traps(self, names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        """Flavors that could mix pinned and floating guests. A pair is told under the pinned one."""
        floating, pinned = self._taking
        for is_pinned, flavors in ((True, pinned), (False, floating)):
            others = "floating" if is_pinned else "pinned"
            for index, hosts in flavors.items():
                rival = next((other for other in floating if is_pinned and hosts & floating[other]), None)
                if shared := hosts & self._running[not is_pinned]:
                    what = f"{others} guests already run"
                elif rival is not None:
                    shared, what = hosts & floating[rival], f"the floating flavor {names[rival]} fits too"
                else:
                    continue
                message = f"it fits legacy hosts where {what} ({some_of(sorted(shared))}), and there {_TRAP}"
                yield index, warning("pinned-and-floating", None, f"{message}; {_WAY_OUT}")

    def mixed_legacy_hosts(self) -> Iterator[Finding]:
        if both := self._running[0] & self._running[1]:
            message = f"legacy hosts run both kinds of guest ({some_of(sorted(both))}), so {_TRAP}"
            yield warning("pinned-and-floating", None, f"{message}; {_WAY_OUT}")


def _users_of(aggregates: Sequence[Aggregate], conf: Config) -> list[Request]:
    """A host may be open only to some projects, images or zone, and a flavor says nothing of those."""
    projects = [None, *_listed_under(aggregates, "filter_tenant_id")]
    images = [Image(), *map(Image, conf.filter_scheduler.isolated_images[:1])]
    zones: list[str | None] = [None]
    if conf.DEFAULT.default_schedule_zone:
        zones += [conf.DEFAULT.default_availability_zone, *_listed_under(aggregates, "availability_zone")]
    return [
        Request(project_id=project, image=image, availability_zone=zone)
        for project, image, zone in itertools.product(projects, images, zones)
    ]


def _listed_under(aggregates: Sequence[Aggregate], prefix: str) -> list[str]:
    texts = [text for each in aggregates for key, text in each.metadata.items() if key.startswith(prefix)]
    return list(dict.fromkeys(item.strip() for text in texts for item in text.split(",")))


def _hosts_too_small(refusal: Explanation) -> int:
    """That a host is kept for others says nothing of the flavor; that it is too small does."""
    return sum(
        refusal.stages.get(stage.__name__, 0)
        for stage in (Capacity, PciPassthroughFilter, NUMATopologyFilter)
    )


def _emptied(host: Host) -> Host:
    stats = FrozenDict({**host.stats, "io_workload": 0}) if "io_workload" in host.stats else host.stats
    traits = host.traits - {STATUS_DISABLED}
    return attrs.evolve(host, allocations=(), enabled=True, up=True, stats=stats, traits=traits)
