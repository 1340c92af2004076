"""What is wrong with flavors on one particular fleet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from numasched.errors import some_of
from numasched.filters._capacity import Capacity
from numasched.filters._numa import NUMATopologyFilter
from numasched.filters._pci import PciPassthroughFilter
from numasched.model import CpuPolicy, Flavor, Guest, Host, Image, Request
from numasched.model._frozen import FrozenDict
from numasched.planning._lint_keys import Finding, error, warning
from numasched.planning._words import tally_in_words
from numasched.scheduler import Explanation, Scheduler
from numasched.scheduler._trial import copy_of

_TRAP = "floating guests run on the CPUs that others have pinned"
_WAY_OUT = "keep the two kinds in different aggregates, or set cpu_dedicated_set"


class EmptyFleet:
    """The fleet without its guests, and with every host in service."""

    def __init__(self, scheduler: Scheduler) -> None:
        fleet = scheduler.fleet
        self._has_hosts = bool(fleet.hosts)
        #: None if there is no fleet to tell.
        self.device_profiles = fleet.device_profiles if fleet.hosts or fleet.device_profiles else None
        self._scheduler = copy_of(scheduler, attrs.evolve(fleet, hosts=tuple(map(_emptied, fleet.hosts))))
        # A host may be reserved for some projects or images, and a flavor says nothing of either.
        projects = {
            project.strip(): None
            for aggregate in fleet.aggregates
            for key, text in aggregate.metadata.items()
            if key.startswith("filter_tenant_id")
            for project in text.split(",")
        }
        images = [Image(), *map(Image, scheduler.conf.filter_scheduler.isolated_images[:1])]
        self._users = [
            Request(project_id=each, image=image) for each in (None, *projects) for image in images
        ]
        legacy = [host for host in fleet.hosts if host.legacy]
        self._legacy = {host.name for host in legacy}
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
        for user in self._users:
            if ranked := self._scheduler.rank(attrs.evolve(user, flavor=flavor)):
                hosts = self._legacy and self._legacy.intersection(each.host for each in ranked)
                self._taking[guest.cpu_policy is not CpuPolicy.SHARED][index] = hosts
                return
        refusals = (self._scheduler.explain(attrs.evolve(user, flavor=flavor)) for user in self._users)
        reasons = tally_in_words(max(refusals, key=_hosts_too_small).tally)
        yield error("never-fits", None, f"no host could take it, even when empty ({reasons})")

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


def _hosts_too_small(refusal: Explanation) -> int:
    """That a host is kept for others says nothing of the flavor; that it is too small does."""
    return sum(
        refusal.stages.get(stage.__name__, 0)
        for stage in (Capacity, PciPassthroughFilter, NUMATopologyFilter)
    )


def _emptied(host: Host) -> Host:
    stats = FrozenDict({**host.stats, "io_workload": 0}) if "io_workload" in host.stats else host.stats
    return attrs.evolve(host, allocations=(), enabled=True, up=True, stats=stats)
