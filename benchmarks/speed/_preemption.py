"""A full fleet, half of whose guests are preemptible."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import attrs

from benchmarks.speed._common import SEED, workloads
from numasched import Fleet, Host, Request, Scheduler
from numasched.model._internal import copy_allocation, with_allocations

#: Only this many hosts are filled by the scheduler. The others are copies, with priorities of their own.
_FILLED = 250
_PRIORITIES = (0, 10, 20)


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
