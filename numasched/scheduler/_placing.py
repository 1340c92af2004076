"""Choosing hosts for the instances of one request, and claiming them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

import attrs

from numasched.errors import LOG, InvalidRequest
from numasched.fleet import HostState
from numasched.hardware._ledger import add_allocation
from numasched.hardware._totals import claim_on
from numasched.hardware._usage import usage_of
from numasched.model import Allocation, Code, GroupPolicy, Host, Operation, Reason, Request, Role
from numasched.model._frozen import EMPTY, FrozenDict
from numasched.scheduler._contest import Contest
from numasched.scheduler._engine import Engine
from numasched.scheduler._evidence import Evidence, gather
from numasched.scheduler._moves import same_guest, still_moving
from numasched.scheduler._preparing import Job
from numasched.scheduler._replica import Draft, LostRace
from numasched.scheduler._results import Alternates, Selection
from numasched.scheduler._sifting import refusal_on
from numasched.stores._contract import Vetoed

VETOED = Code("vetoed", "the claim was refused outside the store", "the claim was refused: {subject}")
HOST_GONE = Code("host-gone", "no longer in the fleet")


class Refused(Exception):
    """No host fits."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence


class Placing:
    """One call. `attempt` is repeated after each lost race, and goes on from what the last one learnt."""

    __slots__ = ("_claims", "_engine", "_instances", "_lost", "_request", "_vetoes")

    def __init__(self, engine: Engine, request: Request, instances: Sequence[str], claims: bool) -> None:
        self._engine = engine
        self._request = request
        self._instances = instances
        self._claims = claims
        self._vetoes: FrozenDict[str, Reason] = EMPTY
        #: The ranking in which a race was lost, the position that was tried, and the fleet's epoch then.
        self._lost: tuple[Contest, int, int] | None = None

    def attempt(self) -> list[Selection]:
        """Raises `Refused` or `LostRace`."""
        self._engine.lap("sync")
        while True:
            job = self._job()
            self._engine.lap("prefilter")
            try:
                if len(self._instances) > 1:
                    return self._place_batch(job)
                return [self._held(job) or self._place_one(job)]
            except _Unfit as unfit:
                self._vetoes = FrozenDict({**self._vetoes, unfit.host: unfit.reason})

    def attempt_on(self, name: str, weight: float) -> Selection | Reason:
        """The same for one instance on one host."""
        job, live = self._job(), self._engine.live
        if held := self._held(job):
            return held
        refusal = refusal_on(live.state(name), job) if name in live.hosts else Reason(HOST_GONE)
        try:
            return self._take(job, name, weight, ()) if refusal is None else refusal
        except _Unfit as unfit:
            return unfit.reason

    def _job(self) -> Job:
        job = self._engine.preparer.job(self._request, self._instances[0])
        return job._replace(vetoes=self._vetoes) if self._vetoes else job

    def _held(self, job: Job, instance: str | None = None) -> Selection | None:
        """The claim that an earlier call like this one made."""
        live, request = self._engine.live, job.request
        instance = instance or self._instances[0]
        if not live.hosts_of(instance):
            return None
        holdings = live.holdings(instance)
        # Asking the store lets a mirror finish, or give up, a claim that a crash left half made.
        if len(self._engine.replica.backend.holdings(instance)) < len(holdings):
            raise LostRace
        if job.move is None:
            name, held = holdings[0]
            if not _is_like(held, live.hosts[name], job):
                problem = f"is on {name} already, for another request"
                raise InvalidRequest(problem, key="instance", value=instance, hint="release it, or move it")
        else:
            name, held = holdings[-1]
            if held.role is not Role.DESTINATION:
                return None
            wanted = name not in request.ignore_hosts and name in (request.force_hosts or [name])
            if request.operation is Operation.REBUILD or not (
                wanted and same_guest(held.request, job.stored)
            ):
                raise still_moving(instance, name)
        return Selection(instance, name, 0.0, held, (), self._request)

    def _place_one(self, job: Job) -> Selection:
        engine = self._engine
        contest, positions = self._resumed(job) or self._fresh(job)
        self._lost = contest, positions[0], engine.live.epoch
        others = [
            (engine.live.hosts[contest.name(position)], contest.weight(position))
            for position in positions[1:]
        ]
        alternates = Alternates(partial(_fit_alternates, job, others, self._request))
        return self._take(job, contest.name(positions[0]), contest.weight(positions[0]), alternates)

    def _fresh(self, job: Job) -> tuple[Contest, list[int]]:
        contest = self._engine.contest(job)
        if not contest:
            raise Refused(gather(contest, self._engine.live))
        return contest, self._engine.choose(contest, self._engine.alternates)

    def _resumed(self, job: Job) -> tuple[Contest, list[int]] | None:
        """After a lost race: that host if it still fits, and else the next in the old ranking that does."""
        if self._lost is None:
            return None
        (contest, tried, epoch), live = self._lost, self._engine.live
        # Who has a function configured may have changed, and that outranks every weight.
        if epoch != live.epoch or contest.changes is not None:
            return None
        if contest.job.request.group_hosts != job.request.group_hosts:
            return None
        line = [tried, *[position for position in contest.best(_MOST_RETRIED) if position != tried]]
        for place, position in enumerate(line):
            if refusal_on(live.state(contest.name(position)), job) is None:
                return contest, line[place : place + 1 + self._engine.alternates]
        return None

    def _take(self, job: Job, name: str, weight: float, alternates: Sequence[Selection]) -> Selection:
        engine, move = self._engine, job.move
        now = engine.replica.backend.now() if self._claims else None
        allocation = _allocate(job, engine.live.hosts[name], now)
        engine.lap("fit")
        if self._claims:
            draft = Draft(engine.replica)
            if move is not None and job.request.operation is Operation.REBUILD:
                draft.replace(name, move.held, allocation)
            else:
                draft.add(name, allocation)
                if move is not None:
                    draft.replace(
                        move.host, move.held, attrs.evolve(move.held, role=Role.SOURCE, claimed_at=now)
                    )
            self._commit(draft, job)
        return Selection(allocation.instance, name, weight, allocation, alternates, self._request)

    def _commit(self, draft: Draft, job: Job) -> None:
        try:
            draft.commit(job.request.server_group)
        except Vetoed as veto:
            if veto.host in self._vetoes:
                raise
            raise _Unfit(veto.host, Reason(VETOED, subject=veto.detail)) from None
        except LostRace:
            LOG.debug("instance %r: lost a race, and tries again", job.request.instance)
            raise
        finally:
            self._engine.lap("claim")

    def _place_batch(self, job: Job) -> list[Selection]:
        done = {instance: held for instance in self._instances if (held := self._held(job, instance))}
        wanted = [instance for instance in self._instances if instance not in done]
        if wanted:
            draft = Draft(self._engine.replica)
            try:
                done |= self._draft_batch(
                    draft, self._engine.preparer.job(self._request, wanted[0]) if done else job, wanted
                )
                if self._claims:
                    self._commit(draft, job)
            finally:
                draft.hide()
        return [done[instance] for instance in self._instances]

    def _draft_batch(self, draft: Draft, job: Job, instances: list[str]) -> dict[str, Selection]:
        engine, live, group = self._engine, self._engine.live, job.request.server_group
        job = job._replace(vetoes=self._vetoes)
        now = engine.replica.backend.now() if self._claims else None
        contest = engine.contest(job)
        position = self._host_for_all(contest, instances)
        picks: dict[str, int] = {}
        members = dict(job.request.group_hosts)
        placed: list[tuple[str, str, float, Allocation]] = []
        for instance, following in zip(instances, [*instances[1:], instances[-1]], strict=True):
            if not contest:
                draft.show()
                raise Refused(gather(contest, live, len(placed), draft.shown))
            if position is None or placed:
                position = engine.choose(contest)[0]
            name = contest.name(position)
            allocation = _allocate(job, draft.host(name), now)
            after = draft.add(name, allocation)
            placed.append((instance, name, contest.weight(position), allocation))
            picks[name] = picks.get(name, 0) + 1
            if group is not None:
                members[name] = members.get(name, 0) + 1
            job = job.changed(instance=following, picks=FrozenDict(picks), group_hosts=FrozenDict(members))
            engine.lap("fit")
            if contest.can_follow(job, engine.scorer):
                contest.follow(job, position, live.state_if(after, picks[name]))
                engine.lap("weigh")
            else:
                draft.show()
                contest = engine.contest(job)
        # As in Nova, the alternates are hosts that have room beside the whole batch.
        spare = [
            (draft.host(contest.name(at)), contest.weight(at)) for at in contest.best(engine.alternates + 1)
        ]
        return {
            instance: Selection(
                instance,
                name,
                weight,
                allocation,
                Alternates(
                    partial(_batch_alternates, job, instance, name, spare, engine.alternates, self._request)
                ),
                self._request,
            )
            for instance, name, weight, allocation in placed
        }

    def _host_for_all(self, contest: Contest, instances: list[str]) -> int | None:
        """The first member of an affinity group decides for all, so it must not pick too small a host."""
        job = contest.job
        group = job.request.server_group
        if (
            group is None
            or group.policy is not GroupPolicy.AFFINITY
            or job.request.group_hosts
            or not contest
        ):
            return None
        takes_all = partial(_takes_all, job, len(instances), self._engine.live.state_if)
        line = [*self._engine.choose(contest), *contest.order().tolist()]
        return next((at for at in line if takes_all(self._engine.live.hosts[contest.name(at)])), None)


# Past this many hosts that no longer fit, filtering the fleet again is the quicker way.
_MOST_RETRIED = 8


class _Unfit(Exception):
    """A host that the filters passed cannot be claimed, and trying it again would not help."""

    def __init__(self, host: str, reason: Reason) -> None:
        self.host = host
        self.reason = reason


def _allocate(job: Job, host: Host, now: datetime | None) -> Allocation:
    allocation = job.allocate(host, now)
    if isinstance(allocation, Reason):
        raise _Unfit(host.name, allocation)
    return allocation


def _is_like(held: Allocation, host: Host, job: Job) -> bool:
    if held.request is not None:
        return same_guest(held.request, job.stored)
    return held.resources == claim_on(usage_of(host, job.policy.defaults).inventory, job.request.guest)


def _takes_all(job: Job, count: int, state_if: Callable[[Host, int], HostState], host: Host) -> bool:
    usage = usage_of(host, job.policy.defaults)
    for resource, amount in claim_on(usage.inventory, job.request.guest).items():
        if usage.used.get(resource, 0) + count * amount > usage.inventory.capacity[resource]:
            return False
    for placed in range(count):
        if placed:
            here = FrozenDict({host.name: placed})
            job = job.changed(picks=here, group_hosts=here)
            if refusal_on(state_if(host, placed), job) is not None:
                return False
        allocation = job.allocate(host, None)
        if isinstance(allocation, Reason):
            return False
        host = add_allocation(host, usage_of(host, job.policy.defaults), allocation)
    return True


def _fit_alternates(job: Job, hosts: list[tuple[Host, float]], request: Request) -> list[Selection]:
    fits = [(host.name, weight, job.allocate(host, None)) for host, weight in hosts]
    return [
        Selection(fit.instance, name, weight, fit, (), request)
        for name, weight, fit in fits
        if isinstance(fit, Allocation)
    ]


def _batch_alternates(
    job: Job, instance: str, own_host: str, spare: list[tuple[Host, float]], most: int, request: Request
) -> list[Selection]:
    others = [(host, weight) for host, weight in spare if host.name != own_host][:most]
    return _fit_alternates(job.changed(instance=instance), others, request)
