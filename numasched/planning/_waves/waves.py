"""`maintenance_waves`: choose the hosts, try a few ways to divide them, and keep the best."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from numasched._collector import collector_paused
from numasched.errors import InvalidFleet, InvalidInput, did_you_mean
from numasched.fleet._internal import FleetView
from numasched.formats._internal import fields
from numasched.model import Code, Operation, Reason
from numasched.planning._drain.evacuation import evacuation_of
from numasched.planning._drain.search import PackingSearch
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._movable import (
    Permitted,
    Stuck,
    by_host,
    check_aliases_of,
    gentlest_first,
    immovable_among,
    operations_for,
)
from numasched.planning._plan import Move, Outage, Plan, Progress, no_progress
from numasched.planning._waves import backtracking
from numasched.planning._waves.emptying import PlannedWave, WaveDrainer
from numasched.planning._waves.equipment import rarities, spread_over_waves
from numasched.planning._waves.greedy import GreedyWaves
from numasched.planning._waves.limits import WaveLimits
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run

NO_WAVE_FOUND = Code(
    "no-wave-found", "it can move now, but no order of the waves was found that leaves room for it"
)

_STEPS_FOR_A_REASON = 500
_USUAL_PASSES = 3


@attrs.frozen
class Wave:
    """``hosts`` that are out together, and the ``plan`` that empties them once the earlier waves are done."""

    hosts: tuple[str, ...]
    plan: Plan


@attrs.frozen
class Maintenance:
    """The ``waves`` in order, and one ``plan`` with all of them.

    No plan for their hosts has fewer waves than ``lower_bound``. The ``blocked`` hosts are in no wave,
    because of the guests that are ``stuck`` on them.
    """

    waves: tuple[Wave, ...]
    lower_bound: int
    blocked: tuple[str, ...]
    stuck: tuple[Stuck, ...]
    plan: Plan


@collector_paused()
def maintenance_waves(
    scheduler: Scheduler,
    hosts: str | Iterable[str] | None = None,
    *,
    aggregates: str | Iterable[str] = (),
    labels: Mapping[str, str | Iterable[str]] | None = None,
    max_hosts: int | None = None,
    by: str | None = None,
    max_domains: int | None = None,
    operation: Permitted = Operation.LIVE_MIGRATE,
    immovable: Collection[str] = (),
    progress: Progress | None = None,
) -> Maintenance:
    """Plan to empty each host once, in few waves and then in few moves. Nothing is changed.

    The hosts are those that are named, are in one of the ``aggregates`` or have one of the ``labels``. By
    default they are the whole fleet. A wave has at most ``max_hosts`` hosts, in at most ``max_domains``
    domains (by default one) of the label ``by``. ``operation`` and ``immovable`` are as in `drain`.
    """
    max_hosts, max_domains = (
        None if limit is None else fields.argument(key, limit, fields.positive, InvalidInput)
        for key, limit in (("max_hosts", max_hosts), ("max_domains", max_domains))
    )
    if max_domains is not None and by is None:
        raise InvalidInput("needs the label that names the domains, as with --by", key="max_domains")
    operations, run = gentlest_first(operation), dry_run(scheduler)
    names = _chosen_hosts(run, hosts, aggregates, fields.argument("labels", labels or {}, fields.entries_of))
    if by is not None:
        _hosts_by_domain(run.view, by, "by")
    limits = WaveLimits(run.view, max_hosts, by, max_domains or 1)
    staying = immovable_among(run.view, immovable)
    planner = _Planner(run, limits, operations, staying, len(names), progress or no_progress)
    stuck = planner.immovable_on(names)
    with_immovable = {guest.host for guest in stuck}
    planned = planner.plan([name for name in names if name not in with_immovable])
    done = {name for wave in planned for name in wave.hosts}
    blocked = tuple([name for name in names if name not in done])
    stuck += [guest for name in blocked if name not in with_immovable for guest in planner.stuck_on(name)]
    waves = tuple([_wave(run, *wave) for wave in planned])
    moves = tuple([move for wave in waves for move in wave.plan.moves])
    LooseGroups(run.fleet).warn_of(moves)
    planner.finish()
    return Maintenance(
        waves=waves,
        lower_bound=min(limits.fewest_waves(done), len(waves)),
        blocked=blocked,
        stuck=by_host(stuck),
        plan=Plan(moves, outages=tuple([outage for wave in waves for outage in wave.plan.outages])),
    )


def _wave(run: DryRun, hosts: list[str], moves: Sequence[Move]) -> Wave:
    names = tuple(sorted(hosts))
    disabled = tuple([name for name in names if not run.txn.host(name).enabled])
    return Wave(names, Plan(tuple(moves), names, outages=(Outage(names, len(moves), disabled),)))


def _chosen_hosts(
    run: DryRun,
    hosts: str | Iterable[str] | None,
    aggregates: str | Iterable[str],
    labels: Mapping[str, str | Iterable[str]],
) -> list[str]:
    view, aggregates = run.view, fields.names_argument("aggregates", aggregates)
    if hosts is None and not aggregates and not labels:
        return sorted(view.hosts)
    chosen = {
        run.txn.host(name).name for name in fields.names_argument("hosts", () if hosts is None else hosts)
    }
    members = {aggregate.name: aggregate.hosts for aggregate in view.aggregates}
    chosen.update(_members_of(aggregates, members, "aggregates", "no aggregate has this name"))
    for label, values in labels.items():
        domains, key = _hosts_by_domain(view, label, "labels"), f"labels.{label}"
        chosen.update(_members_of(fields.names_argument(key, values), domains, key, "no host has this value"))
    return sorted(chosen)


def _members_of(
    names: Iterable[str], members: Mapping[str, Iterable[str]], key: str, problem: str
) -> list[str]:
    for name in names:
        if name not in members:
            raise InvalidFleet(problem, key=key, value=name, hint=did_you_mean(name, members))
    return [host for name in names for host in members[name]]


def _hosts_by_domain(view: FleetView, label: str, key: str) -> dict[str, list[str]]:
    label, found = fields.name_argument(key, label), dict[str, list[str]]()
    for name in view.hosts:
        if (domain := view.domain(name, label)) is not None:
            found.setdefault(domain, []).append(name)
    if not found:
        raise InvalidFleet("no host has this label", key=key, value=label)
    return found


def _cost(waves: Sequence[PlannedWave]) -> tuple[int, int, int]:
    """Prefer more hosts emptied, then fewer waves, then fewer moves."""
    return -sum([len(wave.hosts) for wave in waves]), len(waves), sum([len(wave.moves) for wave in waves])


class _Planner:
    def __init__(
        self,
        run: DryRun,
        limits: WaveLimits,
        operations: Sequence[Operation],
        staying: Collection[str],
        hosts: int,
        progress: Progress,
    ) -> None:
        self._run = run
        self._limits = limits
        self._operations, self._staying = operations, staying
        self._stuck: dict[str, Sequence[Stuck]] = {}
        self._progress, self._done, self._total = progress, 0, hosts * _USUAL_PASSES + 1

    def _advance(self) -> None:
        self._done = min(self._done + 1, self._total - 1)
        self._progress(self._done, self._total)

    def finish(self) -> None:
        self._progress(self._total, self._total)

    def immovable_on(self, names: Iterable[str]) -> list[Stuck]:
        stuck = {}
        for host in map(self._run.txn.host, names):
            for held in host.allocations:
                verdict = operations_for(held, host, self._run.conf, self._staying, self._operations)
                if isinstance(verdict, Reason):
                    stuck[held.instance, host.name] = Stuck(held.instance, host.name, verdict)
        check_aliases_of(self._run, stuck.values())
        return list(stuck.values())

    def stuck_on(self, name: str) -> Sequence[Stuck]:
        """Say why a host is in no wave."""
        guests = self._run.txn.host(name).allocations
        return self._stuck_alone(name) or [
            Stuck(held.instance, name, Reason(NO_WAVE_FOUND)) for held in guests
        ]

    def _stuck_alone(self, name: str) -> Sequence[Stuck]:
        """Return the guests that are stuck if only this host is drained, from the fleet as it is."""
        if name not in self._stuck:
            evacuation = evacuation_of(PackingSearch(self._run), (name,), self._operations, self._staying)
            evacuation.plan(_STEPS_FOR_A_REASON, no_progress)
            self._stuck[name] = evacuation.stuck
        return self._stuck[name]

    def plan(self, names: list[str]) -> list[PlannedWave]:
        bound = self._limits.fewest_waves(names)
        order, best = self._emptiest_first(names, bound), self._evenly(names, bound)
        if left := _left_out(order, best):
            # Their guests may need room that the guests of earlier waves took.
            if hopeful := [name for name in left if not self._stuck_alone(name)]:
                first = [*hopeful, *[name for name in order if name not in left]]
                best = min(best, self._greedy(first), key=_cost)
            best = self._backtracked(order, best)
        if left := _left_out(order, best):
            order = [name for name in order if name not in left]
        return self._improved(order, best)

    def _improved(self, order: list[str], best: list[PlannedWave]) -> list[PlannedWave]:
        limits, bound = self._limits, self._limits.fewest_waves(order)
        largest_first = self._by_domain(sorted(order, key=limits.size, reverse=True))
        if len(best) > bound + 1:  # the bound ignores devices, so the waves may have been too large
            late = [name for wave in best[bound:] for name in wave.hosts]
            best = min(best, self._evenly(order, len(best) - 1, late), key=_cost)
        for other in dict.fromkeys([tuple(order), tuple(largest_first)]):
            if len(best) > bound:
                best = min(best, self._greedy(other, max_waves=len(best) - 1), key=_cost)
        best = self._backtracked(order, best)
        guests = sum([len(self._run.txn.host(name).allocations) for name in order])
        if _cost(best)[2] > guests and self._has_final_room(order):
            best = min(best, self._greedy(order, max_waves=len(best), direct=True), key=_cost)
        return best

    def _has_final_room(self, names: Collection[str]) -> bool:
        """Whether the first wave has destinations that no guest must leave again."""
        hosts = self._run.view.hosts
        return len(names) < len(hosts) or any(not hosts[name].allocations for name in names)

    def _emptiest_first(self, names: Iterable[str], waves: int) -> list[str]:
        """The guests of the first wave may have to move twice, so it should have few."""
        hosts, load = self._run.view.hosts, self._limits.load
        order = sorted(names, key=lambda name: (load[name], len(hosts[name].allocations)))
        return self._by_domain(spread_over_waves(order, rarities(hosts), waves))

    def _evenly(self, names: Sequence[str], waves: int, first: Sequence[str] = ()) -> list[PlannedWave]:
        """Aim at this many waves of one size."""
        order = self._by_domain(dict.fromkeys([*first, *self._emptiest_first(names, waves)]))
        return self._greedy(order, math.ceil(len(order) / (waves or 1)))

    def _by_domain(self, order: Iterable[str]) -> list[str]:
        domains: dict[object, list[str]] = {}
        for name in order:
            domains.setdefault(self._limits.domain[name], []).append(name)
        return [name for names in domains.values() for name in names]

    def _greedy(
        self, order: Sequence[str], max_busy: int = 0, max_waves: int = 0, direct: bool = False
    ) -> list[PlannedWave]:
        drainer = WaveDrainer(self._run, order, self._operations, self._staying)
        search = GreedyWaves(drainer, order, self._limits, self._advance, max_busy or len(order), direct)
        return search.plan(max_waves or len(order))

    def _backtracked(self, order: Sequence[str], best: list[PlannedWave]) -> list[PlannedWave]:
        known = len(order) + 1 if _left_out(order, best) else len(best)
        if len(order) > backtracking.MAX_HOSTS or known <= self._limits.fewest_waves(order):
            return best
        drainer = WaveDrainer(self._run, order, self._operations, self._staying)
        return backtracking.fewer_waves(drainer, order, self._limits, known) or best


def _left_out(order: Iterable[str], waves: Iterable[PlannedWave]) -> dict[str, None]:
    done = {name for wave in waves for name in wave.hosts}
    return dict.fromkeys([name for name in order if name not in done])
