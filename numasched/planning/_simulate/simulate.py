"""Replaying a trace of arrivals and departures through the scheduler."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import fmean

import attrs

from numasched.errors import InvalidInput, NoValidHost, warn
from numasched.model import Allocation, Flavor, Reason, Request
from numasched.model._internal import PCPU, VCPU, trusted, with_allocations
from numasched.planning._group_moves import MemberMove, in_commits, make_group_move
from numasched.planning._make_room.search import Room, RoomOutcome, check_limits, find_room
from numasched.planning._plan import Move, Progress, no_progress
from numasched.planning._simulate.guests import Shape, Size, Workload, describe, total
from numasched.planning._simulate.results import Sample, Simulation
from numasched.planning._simulate.trace import Arrival
from numasched.scheduler import Scheduler
from numasched.scheduler._internal import DryRun, dry_run

_SAMPLES = 100
_SHAPES_PROBED = 16
_ARRIVALS_BETWEEN_REPORTS = 100
#: A replay makes room many times, so it searches briefly, and longer only if that finds nothing. It uses no
#: solver, so that its results do not depend on what is installed.
ROOM_EFFORTS = (0.1, 0.5)


def simulate(
    scheduler: Scheduler,
    trace: Iterable[Arrival],
    *,
    load: float | None = None,
    fill: bool = False,
    warm_up: int = 0,
    make_room: bool = False,
    max_moves: int | None = None,
    progress: Progress | None = None,
) -> Simulation:
    """Offer a trace's guests to a copy of the scheduler's fleet. By default they leave when the trace says.

    :param load: hold this load, such as 0.95: guests leave, in the trace's order, only when those that were
        offered would need more than this share of the fleet's CPUs, memory or GPUs.
    :param fill: let no guest leave, and stop at the first refusal.
    :param warm_up: how many arrivals to leave out of the sums and means.
    :param make_room: whether a guest that fits nowhere may have others live-migrated, at most ``max_moves``.
    """
    arrivals = sorted(trace, key=attrgetter("time"))
    if not arrivals:
        raise InvalidInput("has no arrivals", key="trace")
    if load is not None and not 0 < load <= 1:
        raise InvalidInput("must be above 0 and at most 1", key="load", value=load, hint="for 95% give 0.95")
    if load is not None and fill:
        raise InvalidInput("cannot be held while the fleet is filled", key="load", value=load)
    if not 0 <= warm_up < len(arrivals):
        problem = f"must be at least 0, and less than the {len(arrivals)} arrivals"
        raise InvalidInput(problem, key="warm_up", value=warm_up)
    check_limits(max_moves)
    replay = Replay(scheduler, arrivals, load, fill, warm_up, max_moves if make_room else 0)
    return replay.run(progress or no_progress)


class Replay:
    """One simulation, in a dry run of the scheduler."""

    def __init__(
        self,
        scheduler: Scheduler,
        arrivals: Sequence[Arrival],
        load: float | None,
        fill: bool,
        warm_up: int,
        max_moves: int | None,
    ) -> None:
        self._arrivals = arrivals
        self._load, self._fill, self._warm_up, self._max_moves = load, fill, warm_up, max_moves
        self._workload = Workload(arrivals, scheduler.fleet, scheduler.conf)
        fleet = self._workload.fleet
        self.dry_run = dry_run(scheduler, fleet)
        measured = [self._workload.measure(host) for host in fleet.hosts]
        self._capacity = total([capacity for capacity, _ in measured])
        # The load: the fleet's own guests, and every arrival that has not left, even if it was refused.
        self._present = total([used for _, used in measured])
        self._leaving: list[tuple[float, int, Size]] = []
        self._prefix = "simulated-"
        while any(
            held.instance.startswith(self._prefix) for host in fleet.hosts for held in host.allocations
        ):
            self._prefix += "-"
        by_cpus = sorted(self._workload.shapes.values(), key=lambda shape: -shape.arrivals * shape.size.cpus)
        self._probes = by_cpus[:_SHAPES_PROBED]
        # As in `capacity`, a host that could not take a guest even when empty strands nothing.
        emptied = attrs.evolve(fleet, hosts=tuple([with_allocations(host, ()) for host in fleet.hosts]))
        vacant = dry_run(scheduler, emptied)
        self._suitable = [
            {ranked.host for ranked in vacant.rank(trusted(Request(flavor=p.flavor)))} for p in self._probes
        ]
        self._offered_cpus = self._refused_cpus = self._refused = 0
        self._plans: list[int] = []
        self._preempted: list[int] = []  # the CPUs of each victim
        guests: list[Arrival | Allocation] = [
            *arrivals,
            *[held for host in fleet.hosts for held in host.allocations],
        ]
        self._lowest = min([guest.priority for guest in guests if guest.preemptible], default=math.inf)
        # The flavors refused since the fleet last changed. Guests come in bursts, so this saves searches.
        self._just_refused: set[tuple[Flavor, int]] = set()

    def run(self, progress: Progress) -> Simulation:
        arrivals = self._arrivals
        self._warn_of_unplaceable()
        samples: list[Sample] = []
        first_refusal = None
        stride = self._stride()
        for done, arrival in enumerate(arrivals, 1):
            shape = self._workload.shape_of(arrival)
            self._process_departures(arrival, shape.size)
            placed = self._offer(done, arrival, shape)
            if not placed and first_refusal is None:
                first_refusal = self._sample(done)
            last = done == len(arrivals) or (self._fill and not placed)
            if last or done % stride == 0:
                samples.append(self._sample(done))
            if last:
                break
            if done % _ARRIVALS_BETWEEN_REPORTS == 0:
                progress(done, len(arrivals))
        progress(len(arrivals), len(arrivals))
        if samples[-1].arrivals <= self._warm_up:
            warn(
                f"nothing was measured: the fleet was full at arrival {samples[-1].arrivals}, "
                f"within the warm-up of {self._warm_up}"
            )
        return self._outcome(first_refusal, samples)

    def _stride(self) -> int:
        """Return the arrivals between samples. A fill ends at the latest when all CPUs are asked for."""
        expected, asked = len(self._arrivals), self._present.cpus
        for done, arrival in enumerate(self._arrivals if self._fill else (), 1):
            asked += arrival.flavor.vcpus
            if asked > self._capacity.cpus:
                expected = done
                break
        return math.ceil(expected / _SAMPLES)

    def _warn_of_unplaceable(self) -> None:
        """Warn of guests that no host takes even at the start, since they say nothing about a policy."""
        shapes = self._workload.shapes.values()
        unplaceable = [
            shape for shape in shapes if not self.dry_run.rank(trusted(Request(flavor=shape.flavor)))
        ]
        if unplaceable:
            commonest = max(unplaceable, key=attrgetter("arrivals"))
            tally = self.dry_run.explain(trusted(Request(flavor=commonest.flavor))).tally
            warn(
                f"{sum(shape.arrivals for shape in unplaceable)} of the trace's {len(self._arrivals)} guests "
                f"fit no host even before the first arrives, such as those of {describe(commonest)}"
                + (f" ({tally[0].text})" if tally else "")
            )

    def _process_departures(self, arrival: Arrival, size: Size) -> None:
        while self._leaving and self._must_leave(arrival, size):
            _, number, gone = heapq.heappop(self._leaving)
            self._present = Size(*[a - b for a, b in zip(self._present, gone, strict=True)])
            if self.dry_run.release(f"{self._prefix}{number}"):
                self._just_refused.clear()

    def _must_leave(self, arrival: Arrival, size: Size) -> bool:
        if self._load is None:
            return not self._fill and self._leaving[0][0] <= arrival.time
        return any(
            capacity and present + more > self._load * capacity + 1e-6
            for present, more, capacity in zip(self._present, size, self._capacity, strict=True)
        )

    def _offer(self, number: int, arrival: Arrival, shape: Shape) -> bool:
        size, kind = shape.size, (shape.flavor, arrival.priority)
        request = trusted(
            Request(
                flavor=shape.flavor,
                instance=f"{self._prefix}{number}",
                priority=arrival.priority,
                preemptible=arrival.preemptible,
            )
        )
        departure = math.inf if arrival.departure is None else arrival.departure
        heapq.heappush(self._leaving, (departure, number, size))
        self._present = Size(*[a + b for a, b in zip(self._present, size, strict=True)])
        moves = None
        if kind not in self._just_refused:
            moves = self._place(request)
            if moves is None and arrival.priority > self._lowest and self._preempt(request, number):
                moves = 0
        self._just_refused = self._just_refused | {kind} if moves is None else set()
        if number > self._warm_up:
            self._offered_cpus += size.cpus
            if moves is None:
                self._refused += 1
                self._refused_cpus += size.cpus
            elif moves:
                self._plans.append(moves)
        return moves is not None

    def _place(self, request: Request) -> int | None:
        """Place the guest. Return the number of moves that it took, or None if it was refused."""
        with contextlib.suppress(NoValidHost):
            self.dry_run.schedule(request)
            return 0
        plan = None if self._max_moves == 0 else self.room_for(request).plan
        if plan is None:
            return None
        fork = self.dry_run.fork()
        if not all(_make_moves(fork, commit) for commit in in_commits(plan.moves)):
            return None
        try:
            fork.schedule(request)
        except NoValidHost:  # a plugin need not answer as it did when the plan was made
            return None
        self.dry_run.txn.adopt(fork.txn)
        return len(plan.moves)

    def _preempt(self, request: Request, number: int) -> bool:
        """Place the guest in the place of victims, which end at once and do not come back."""
        try:
            (selection,) = self.dry_run.preempt(request)
        except NoValidHost:
            return False
        for victim in selection.victims:
            resources = self.dry_run.view.holdings(victim)[0][1].resources
            self.dry_run.release(victim)
            if number > self._warm_up:
                self._preempted.append(resources.get(VCPU, 0) + resources.get(PCPU, 0))
        return True

    def room_for(self, request: Request) -> Room:
        for effort in ROOM_EFFORTS:
            room = find_room(self.dry_run, request, max_moves=self._max_moves, effort=effort, solver=False)
            if room.outcome is not RoomOutcome.NOT_FOUND:
                break
        return room

    def _sample(self, done: int) -> Sample:
        measured = {host.name: self._workload.measure(host) for host in self.dry_run.fleet.hosts}
        used = total([used for _, used in measured.values()])
        free = {name: max(capacity.cpus - used.cpus, 0) for name, (capacity, used) in measured.items()}
        stranded = []
        for probe, suitable in zip(self._probes, self._suitable, strict=True):
            refusing = suitable - {
                ranked.host for ranked in self.dry_run.rank(trusted(Request(flavor=probe.flavor)))
            }
            stranded.append(sum(free[name] for name in refusing))
        weights = [probe.arrivals * probe.size.cpus for probe in self._probes]
        return Sample(
            arrivals=done,
            time=self._arrivals[done - 1].time - self._arrivals[0].time,
            cpu_use=_share(used.cpus, self._capacity.cpus),
            memory_use=_share(used.memory_mb, self._capacity.memory_mb),
            stranded=_share(fmean(stranded, weights), self._capacity.cpus),
            offered_cpus=self._offered_cpus,
            refused_cpus=self._refused_cpus,
            moves=sum(self._plans),
        )

    def _outcome(self, first_refusal: Sample | None, samples: list[Sample]) -> Simulation:
        measured = [sample for sample in samples if sample.arrivals > self._warm_up] or samples[-1:]
        return Simulation(
            load=self._load,
            offered=max(samples[-1].arrivals - self._warm_up, 0),
            refused=self._refused,
            offered_cpus=self._offered_cpus,
            refused_cpus=self._refused_cpus,
            refused_share=_share(self._refused_cpus, self._offered_cpus),
            rescued=len(self._plans),
            moves=sum(self._plans),
            longest_plan=max(self._plans, default=0),
            cpu_use=fmean(sample.cpu_use for sample in measured),
            memory_use=fmean(sample.memory_use for sample in measured),
            stranded=fmean(sample.stranded for sample in measured),
            first_refusal=first_refusal,
            samples=tuple(samples),
            preempted=len(self._preempted),
            preempted_cpus=sum(self._preempted),
        )


def _make_moves(run: DryRun, commit: Sequence[Move]) -> bool:
    members = [
        MemberMove([Request(instance=move.instance, operation=move.operation)], move.source, move.destination)
        for move in commit
    ]
    if (group := commit[0].group) is not None:
        return make_group_move(run, group, members) is not None
    return not isinstance(run.move(members[0].requests[0], members[0].destination), Reason)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
