"""Choosing a host for a request and claiming it, through lost races and repeated calls."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import attrs

from numasched.errors import LOG, InvalidRequest
from numasched.hardware._totals import claim_on
from numasched.hardware._usage import usage_of
from numasched.model import Allocation, Code, Host, Operation, Reason, Request, Role
from numasched.model._frozen import EMPTY, FrozenDict
from numasched.scheduler._batch import draft_batch
from numasched.scheduler._contest import Contest
from numasched.scheduler._engine import Engine
from numasched.scheduler._evidence import Refused, gather
from numasched.scheduler._job import Job, Unfit
from numasched.scheduler._moves import repeats, same_guest, still_moving
from numasched.scheduler._replica import Draft, LostRace
from numasched.scheduler._results import Alternates, Selection
from numasched.scheduler._sifting import refusal_on
from numasched.stores._contract import Vetoed

VETOED = Code("vetoed", "the claim was refused outside the store", "the claim was refused: {subject}")
HOST_GONE = Code("host-gone", "no longer in the fleet")

# Past this many hosts that no longer fit, filtering the fleet again is the quicker way.
_MOST_RETRIED = 8
# An unshelve that finds an older claim is no repeated call: the claim was never released.
_LONGEST_REPEAT = timedelta(minutes=5)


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
            job = self._job(self._instances[0])
            self._engine.lap("prefilter")
            try:
                if len(self._instances) > 1:
                    return self._place_batch(job)
                return [self._held(job, self._instances[0]) or self._place_one(job)]
            except Unfit as unfit:
                self._vetoes = FrozenDict({**self._vetoes, unfit.host: unfit.reason})

    def attempt_on(self, name: str, weight: float) -> Selection | Reason:
        """The same for one instance on one host."""
        job, live = self._job(self._instances[0]), self._engine.live
        if held := self._held(job, self._instances[0]):
            return held
        refusal = refusal_on(live.state(name), job) if name in live.hosts else Reason(HOST_GONE)
        try:
            return self._take(job, name, weight, ()) if refusal is None else refusal
        except Unfit as unfit:
            return unfit.reason

    def _job(self, instance: str) -> Job:
        job = self._engine.preparer.job(self._request, instance)
        return job._replace(vetoes=self._vetoes) if self._vetoes else job

    def _held(self, job: Job, instance: str) -> Selection | None:
        """The claim that an earlier call like this one made."""
        live, request = self._engine.live, job.request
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
            if request.operation is Operation.UNSHELVE and self._claims:
                held = self._renewed(name, held)
        else:
            name, held = holdings[-1]
            if held.role is not Role.DESTINATION:
                return None
            if not repeats(job.move._replace(request=request), name, held):
                raise still_moving(instance, name)
        return Selection(instance, name, 0.0, held, (), self._request)

    def _renewed(self, name: str, held: Allocation) -> Allocation:
        """An audit that still has the instance down as shelved spares only a young claim."""
        now = self._engine.replica.backend.now()
        if now is None or (held.claimed_at is not None and now - held.claimed_at < _LONGEST_REPEAT):
            return held
        draft, renewed = Draft(self._engine.replica), attrs.evolve(held, claimed_at=now)
        draft.replace(name, held, renewed)
        draft.commit()
        return renewed

    def _place_one(self, job: Job) -> Selection:
        live = self._engine.live
        contest, (position, *others) = self._resumed(job) or self._fresh(job)
        self._lost = contest, position, live.epoch
        spare = [(live.hosts[contest.name(other)], contest.weight(other)) for other in others]
        alternates = Alternates(partial(job.selections, spare, self._request))
        return self._take(job, contest.name(position), contest.weight(position), alternates)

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
        allocation = job.allocate(engine.live.hosts[name], now)
        if isinstance(allocation, Reason):
            raise Unfit(name, allocation)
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

    def _place_batch(self, job: Job) -> list[Selection]:
        done = {instance: held for instance in self._instances if (held := self._held(job, instance))}
        wanted = [instance for instance in self._instances if instance not in done]
        if wanted:
            draft, job = Draft(self._engine.replica), self._job(wanted[0]) if done else job
            now = self._engine.replica.backend.now() if self._claims else None
            try:
                done |= {
                    one.instance: one
                    for one in draft_batch(self._engine, draft, job, wanted, self._request, now)
                }
                if self._claims:
                    self._commit(draft, job)
            finally:
                draft.hide()
        return [done[instance] for instance in self._instances]

    def _commit(self, draft: Draft, job: Job) -> None:
        try:
            draft.commit(job.request.server_group)
        except Vetoed as veto:
            if veto.host in self._vetoes:
                raise
            raise Unfit(veto.host, Reason(VETOED, subject=veto.detail)) from None
        except LostRace:
            LOG.debug("instance %r: lost a race, and tries again", job.request.instance)
            raise
        finally:
            self._engine.lap("claim")


def _is_like(held: Allocation, host: Host, job: Job) -> bool:
    if held.request is not None and held.request.flavor is not None:
        return same_guest(held.request, job.stored)
    return held.resources == claim_on(usage_of(host, job.policy.defaults).inventory, job.request.guest)
