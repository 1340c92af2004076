"""Checks of flavors against one particular fleet."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs

from numasched.conf import Config
from numasched.conf._internal import aliases_of
from numasched.errors import InvalidRequest, some_of
from numasched.model import Aggregate, CpuPolicy, Flavor, Guest, Host, Image, Request
from numasched.model._internal import STATUS_DISABLED, FrozenDict, trusted
from numasched.planning._lint.keys import Finding, error, refusal, warning
from numasched.planning._movable import can_move
from numasched.planning._plugins import plugins_of, usage_read_by
from numasched.planning._words import tally_in_words
from numasched.scheduler import Explanation, Scheduler
from numasched.scheduler._internal import dry_run
from numasched.specs._internal import ALIAS, alias_counts, check_slice_names

_TPM_SECRET = "hw:tpm_secret_security"
_RISK = "floating guests run on the CPUs that others have pinned"
_ADVICE = "keep the two kinds in different aggregates, or set cpu_dedicated_set"


class EmptyFleet:
    """The fleet without its guests, and with every host in service."""

    def __init__(self, scheduler: Scheduler) -> None:
        fleet = scheduler.fleet
        self._hosts = fleet.hosts
        #: None if no fleet was given.
        self.device_profiles = fleet.device_profiles if fleet.hosts or fleet.device_profiles else None
        self._run = dry_run(scheduler, attrs.evolve(fleet, hosts=tuple(map(_emptied, fleet.hosts))))
        self.plugins = plugins_of(self._run)
        self._requests = _sample_requests(fleet.aggregates, scheduler.conf)
        legacy = [host for host in fleet.hosts if host.legacy]
        self._legacy = {host.name for host in legacy}
        with_legacy = [aggregate for aggregate in fleet.aggregates if self._legacy & set(aggregate.hosts)]
        self._legacy_requests = _sample_requests(with_legacy, scheduler.conf) if legacy else []
        #: The legacy hosts that run floating guests, and those that run pinned guests.
        self._running: tuple[set[str], set[str]] = (set(), set())
        for host in legacy:
            for allocation in host.allocations:
                self._running[any(cell.pins for cell in allocation.cells)].add(host.name)
        #: The legacy hosts that take each floating flavor, and each pinned flavor, by its index.
        self._taking: tuple[dict[int, set[str]], dict[int, set[str]]] = ({}, {})

    def try_flavor(self, index: int, flavor: Flavor, image: Image, guest: Guest) -> Iterator[Finding]:
        if not self._hosts:
            return
        try:
            check_slice_names(flavor.extra_specs, self._hosts)
        except InvalidRequest as fault:
            yield refusal("unknown-slice", fault)
            return
        requests = [_completed(sample, flavor, image) for sample in self._requests]
        if fitting := next(filter(self._run.rank, requests), None):
            yield from self._live_migration_faults(fitting)
            on_legacy = [_completed(sample, flavor, image) for sample in self._legacy_requests]
            hosts = {ranked.host for request in on_legacy for ranked in self._run.rank(request)}
            self._taking[guest.cpu_policy is not CpuPolicy.SHARED][index] = hosts & self._legacy
            return
        refusals = map(self._run.explain, requests)
        reasons = tally_in_words(max(refusals, key=self._hosts_too_small).tally)
        yield error("never-fits", None, f"no host could take it, even when empty ({reasons})")

    def _live_migration_faults(self, request: Request) -> Iterator[Finding]:
        """Boot a flavor that prepares for live migration, and ask the rules for moves whether it could."""
        run, specs = self._run.fork(), request.flavor.extra_specs if request.flavor else {}
        aliases = [entry for name in alias_counts(specs) for entry in aliases_of(run.conf).get(name, ())]
        key = ALIAS if any(entry.live_migratable for entry in aliases) else _TPM_SECRET
        if key == ALIAS or specs.get(key) == "host":
            (booted,) = run.schedule(request)
            movable = can_move(booted.allocation, run.txn.host(booted.host), run.conf)
            if movable is not True:
                message = f"allows live migration, but on {booted.host} {movable} ({movable.code})"
                yield warning("no-live-migration", key, message)

    def _hosts_too_small(self, explanation: Explanation) -> int:
        """Count the hosts that lack the hardware. Those reserved for others say nothing about the flavor."""
        return sum(
            explanation.stages.get(p.name, 0) for p in self.plugins if usage_read_by(p) in ("fit", "shared")
        )

    def legacy_conflicts(self, names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        """Find flavors that could mix pinned and floating guests. A pair is reported under the pinned one."""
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
                message = f"it fits legacy hosts where {what} ({some_of(sorted(shared))}), and there {_RISK}"
                yield index, warning("pinned-and-floating", None, f"{message}; {_ADVICE}")

    def mixed_legacy_hosts(self) -> Iterator[Finding]:
        if both := self._running[0] & self._running[1]:
            message = f"legacy hosts run both kinds of guest ({some_of(sorted(both))}), so {_RISK}"
            yield warning("pinned-and-floating", None, f"{message}; {_ADVICE}")


def _sample_requests(aggregates: Sequence[Aggregate], conf: Config) -> list[Request]:
    """Return a request for each project, image and zone that hosts are reserved for. Flavors name none."""
    projects = [None, *_listed_under(aggregates, "filter_tenant_id")]
    images = [Image(), *map(Image, conf.filter_scheduler.isolated_images[:1])]
    zones: list[str | None] = [None]
    if conf.DEFAULT.default_schedule_zone:
        zones += [conf.DEFAULT.default_availability_zone, *_listed_under(aggregates, "availability_zone")]
    return [
        Request(project_id=project, image=image, availability_zone=zone)
        for project, image, zone in itertools.product(projects, images, zones)
    ]


def _completed(sample: Request, flavor: Flavor, image: Image) -> Request:
    named = attrs.evolve(image, id=image.id or sample.image.id)
    return trusted(attrs.evolve(sample, flavor=flavor, image=named))


def _listed_under(aggregates: Sequence[Aggregate], prefix: str) -> list[str]:
    pairs = [pair for aggregate in aggregates for pair in aggregate.metadata.items()]
    texts = [text for key, text in pairs if key.startswith(prefix)]
    return list(dict.fromkeys(item.strip() for text in texts for item in text.split(",")))


def _emptied(host: Host) -> Host:
    stats = FrozenDict({**host.stats, "io_workload": 0}) if "io_workload" in host.stats else host.stats
    traits = host.traits - {STATUS_DISABLED}
    return attrs.evolve(host, allocations=(), enabled=True, up=True, stats=stats, traits=traits)
