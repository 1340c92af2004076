"""Choosing hosts for several like instances, each of which sees those before it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from numasched.fleet._live import LiveFleet
from numasched.hardware._ledger import add_allocation
from numasched.hardware._totals import claim_on
from numasched.hardware._usage import usage_of
from numasched.model import Allocation, GroupPolicy, Host, Reason, Request
from numasched.model._frozen import EMPTY, FrozenDict
from numasched.scheduler._contest import Contest
from numasched.scheduler._engine import Engine
from numasched.scheduler._evidence import Refused, gather
from numasched.scheduler._following import Follower, can_follow
from numasched.scheduler._job import Job, Unfit
from numasched.scheduler._replica import Draft
from numasched.scheduler._results import Alternates, Selection
from numasched.scheduler._sifting import refusal_on


def draft_batch(
    engine: Engine, draft: Draft, job: Job, instances: Sequence[str], call: Request, now: datetime | None
) -> list[Selection]:
    """Add them all to the draft, or raise `Refused`."""
    live, group = engine.live, job.request.server_group
    contest = engine.contest(job)
    first = _host_for_all(engine, contest, instances)
    picks: dict[str, int] = {}
    members = dict(job.request.group_hosts)
    placed: list[tuple[str, float, Allocation]] = []
    follower = None
    for following in [*instances[1:], instances[-1]]:
        if not contest:
            draft.show()
            raise Refused(gather(contest, live, draft.shown))
        position = engine.choose(contest)[0] if placed or first is None else first
        name = contest.name(position)
        allocation = job.allocate(draft.host(name), now)
        if isinstance(allocation, Reason):
            raise Unfit(name, allocation)
        after = draft.add(name, allocation)
        placed.append((name, contest.weight(position), allocation))
        picks[name] = picks.get(name, 0) + 1
        if group is not None:
            members[name] = members.get(name, 0) + 1
        job = job.following(name, following, FrozenDict(picks), FrozenDict(members) if members else EMPTY)
        engine.lap("fit")
        if can_follow(contest, job, engine.scorer):
            follower = follower or Follower(contest)
            depth = engine.depth if len(placed) < len(instances) else engine.alternates + 1
            follower.follow(job, position, live.state_if(after, picks[name]), depth)
            engine.lap("weigh")
        else:
            draft.show()
            contest, follower = engine.contest(job), None
    # As in Nova, the alternates are hosts that have room beside the whole batch.
    spare = [(draft.host(contest.name(at)), contest.weight(at)) for at in contest.best(engine.alternates + 1)]
    alternates = partial(_alternates, job, spare, engine.alternates, call)
    return [
        Selection(
            held.instance, name, weight, held, Alternates(partial(alternates, held.instance, name)), call
        )
        for name, weight, held in placed
    ]


def _alternates(
    job: Job, spare: list[tuple[Host, float]], most: int, call: Request, instance: str, own_host: str
) -> list[Selection]:
    others = [(host, weight) for host, weight in spare if host.name != own_host][:most]
    return job.changed(instance=instance).selections(others, call)


def _host_for_all(engine: Engine, contest: Contest, instances: Sequence[str]) -> int | None:
    """The first member of an affinity group decides for all, so it must not pick too small a host."""
    job, live = contest.job, engine.live
    group = job.request.server_group
    if group is None or group.policy is not GroupPolicy.AFFINITY or job.request.group_hosts or not contest:
        return None
    line = [*engine.choose(contest), *contest.order().tolist()]
    return next((at for at in line if _takes_all(live.hosts[contest.name(at)], job, instances, live)), None)


def _takes_all(host: Host, job: Job, instances: Sequence[str], live: LiveFleet) -> bool:
    usage = usage_of(host, job.policy.defaults)
    for resource, amount in claim_on(usage.inventory, job.request.guest).items():
        if usage.used.get(resource, 0) + len(instances) * amount > usage.inventory.capacity[resource]:
            return False
    for placed, instance in enumerate(instances):
        if placed:
            here = FrozenDict({host.name: placed})
            job = job.following(host.name, instance, here, here)
            if refusal_on(live.state_if(host, placed), job) is not None:
                return False
        allocation = job.allocate(host, None)
        if isinstance(allocation, Reason):
            return False
        host = add_allocation(host, usage_of(host, job.policy.defaults), allocation)
    return True
