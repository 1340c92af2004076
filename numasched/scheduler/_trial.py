"""Asking "what if" of a scheduler, for the packages that plan with one."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.filters import Filter
from numasched.fleet._live import LiveFleet
from numasched.hardware._ledger import add_allocation
from numasched.hardware._usage import usage_of
from numasched.model import Fleet, Host, Reason, Request
from numasched.model._frozen import FrozenDict
from numasched.plugins import RequestContext
from numasched.prefilters import Prefilter
from numasched.scheduler._job import Job
from numasched.scheduler._scheduler import Scheduler
from numasched.scheduler._sifting import refusal_on


def copy_of(scheduler: Scheduler, fleet: Fleet | None = None) -> Scheduler:
    """A scheduler with the same plugins and configuration, on a copy of its fleet or on another."""
    copy = Scheduler.__new__(Scheduler)
    copy._start(scheduler.fleet if fleet is None else fleet, scheduler._engine.lineup, 0, None)
    return copy


def filters_of(scheduler: Scheduler) -> tuple[Filter, ...]:
    stages = scheduler._engine.lineup.usual
    return stages.in_order + stages.per_host


def prefilters_of(scheduler: Scheduler) -> tuple[Prefilter, ...]:
    lineup = scheduler._engine.lineup
    return lineup.prefilters + lineup.cacheable_prefilters


class Trial:
    """One request, on states that the hosts of a fleet could be in."""

    def __init__(self, job: Job, live: LiveFleet) -> None:
        self._job = job
        self._live = live

    @property
    def request(self) -> RequestContext:
        return self._job.request

    @property
    def filters(self) -> tuple[Filter, ...]:
        """Those that run for this request, in order."""
        stages = self._job.stages
        return tuple([one for one in stages.in_order + stages.per_host if one.applies(self.request)])

    def changed(self, **fields: object) -> Trial:
        """With other values in the request that leave the guest as it is, such as ``ignore_hosts``."""
        return Trial(self._job.changed(**fields), self._live)

    def refusal(
        self, host: Host, group_hosts: Mapping[str, int] | None = None, building: int = 0
    ) -> Reason | None:
        """Why the host could not take the guest, by every filter and the exact fit."""
        job = self._job if group_hosts is None else self._job.changed(group_hosts=FrozenDict(group_hosts))
        return refusal_on(self._live.state_if(host, building), job)

    def place(self, host: Host, instance: str, group_hosts: Mapping[str, int] | None = None) -> Host | Reason:
        """The host with the allocation that `Scheduler.schedule` would make there, as its last."""
        refusal = self.refusal(host, group_hosts)
        if refusal is not None:
            return refusal
        job = self._job if instance == self.request.instance else self._job.changed(instance=instance)
        allocation = job.allocate(host, None)
        if isinstance(allocation, Reason):
            return allocation
        return add_allocation(host, usage_of(host, job.policy.defaults), allocation)


def trial_of(scheduler: Scheduler, request: Request) -> Trial:
    engine = scheduler._engine
    return Trial(scheduler._transact(engine.preparer.job, request, request.instance), engine.live)
