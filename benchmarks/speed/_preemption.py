"""What a preemption costs in a full fleet, half of whose guests are preemptible."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import attrs

from benchmarks.speed._common import SEED, seconds, workloads
from benchmarks.speed._timing import Pair, decision_time, in_turns
from numasched import Fleet, Host, Request, Scheduler, Selection
from numasched.model._internal import copy_allocation, with_allocations

#: Only this many hosts are filled by the scheduler. The others are copies, with priorities of their own.
_FILLED = 250
_PRIORITIES = (0, 10, 20)
_MIN_HOSTS = 100


def full(fleet: Fleet, requests: Sequence[Request]) -> Fleet:
    """Return a fleet of this size in which none of the requests fits."""
    samples = {host.name for host in fleet.hosts[:_FILLED]}
    groups = [attrs.evolve(a, hosts=[name for name in a.hosts if name in samples]) for a in fleet.aggregates]
    scheduler, random = Scheduler(Fleet(fleet.hosts[:_FILLED], groups), workloads.CONFIG), Random(SEED)
    left = list(requests)
    while left:
        request = random.choice(left)
        if scheduler.rank(request):
            scheduler.schedule(request)
        else:
            left.remove(request)
    filled = scheduler.fleet.hosts
    copies = {host.name: filled[number % len(filled)] for number, host in enumerate(fleet.hosts)}
    aggregates = [
        attrs.evolve(group, hosts=[name for name, sample in copies.items() if sample.name in members])
        for group in groups
        for members in [set(group.hosts)]
    ]
    return Fleet(tuple([_copy(name, sample, random) for name, sample in copies.items()]), aggregates)


def _copy(name: str, sample: Host, random: Random) -> Host:
    guests = [
        copy_allocation(
            held,
            instance=f"{name}-{number}",
            priority=random.choice(_PRIORITIES),
            preemptible=random.random() < 0.5,
        )
        for number, held in enumerate(sample.allocations)
    ]
    return with_allocations(attrs.evolve(sample, name=name, allocations=()), tuple(guests))


def preempting(request: Request) -> Request:
    return attrs.evolve(request, priority=max(_PRIORITIES) + 1, preempt=True)


def costs(scheduler: Scheduler, plain: Scheduler, kinds: Sequence[Request]) -> dict[str, Pair]:
    """Time each kind of request as it preempts. Its victims are then released, so the fleet stays full."""

    def preemption(request: Request) -> float:
        """A request that fits in what earlier victims have left is not counted."""
        placed: list[Selection] = []
        while not (placed and placed[-1].victims):
            taken = seconds(lambda: placed.extend(scheduler.schedule(request)))
        for victim in placed[-1].victims:
            scheduler.release(victim)
        return taken

    def cost(kind: Request) -> Pair:
        return in_turns(lambda: preemption(preempting(kind)), lambda: decision_time(plain, kind, 9))

    first = preemption(preempting(kinds[0])), decision_time(plain, kinds[0])
    # In a small fleet, a rare kind of guest has too few hosts to go on preempting.
    common = [kind for kind in kinds if len(plain.rank(kind)) >= _MIN_HOSTS] or kinds[:1]
    pairs = sorted(map(cost, common), key=lambda pair: pair[0] / pair[1])
    return {"best preemption": pairs[0], "worst preemption": pairs[-1], "first preemption": first}
