"""What the planners ask of a scheduler."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.filters import Filter
from numasched.model import Fleet, Host, Reason, Request
from numasched.model._internal import FrozenDict
from numasched.plugins import RequestContext
from numasched.prefilters import Prefilter
from numasched.scheduler._dry_run import DryRun
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._scheduler import Scheduler, plugins_of


def copy_of(scheduler: Scheduler, fleet: Fleet | None = None) -> Scheduler:
    """A scheduler with the same plugins and configuration, on a copy of its fleet or on another."""
    copy = Scheduler.__new__(Scheduler)
    copy._start(scheduler.fleet if fleet is None else fleet, plugins_of(scheduler), 0, None)
    return copy


def filters_of(scheduler: Scheduler) -> tuple[Filter, ...]:
    return plugins_of(scheduler).usual.filters


def prefilters_of(scheduler: Scheduler) -> tuple[Prefilter, ...]:
    return plugins_of(scheduler).prefilters + plugins_of(scheduler).cacheable_prefilters


class Trial:
    """One request, on states that the hosts of a fleet could be in."""

    def __init__(self, prepared: PreparedRequest, run: DryRun) -> None:
        self._prepared = prepared
        self._run = run

    @property
    def request(self) -> RequestContext:
        return self._prepared.request

    @property
    def filters(self) -> tuple[Filter, ...]:
        return tuple([plugin for plugin in self._prepared.chain.filters if plugin.applies(self.request)])

    def changed(self, **fields: object) -> Trial:
        return Trial(self._prepared.changed(**fields), self._run)

    def _among(self, group_hosts: Mapping[str, int] | None) -> PreparedRequest:
        return (
            self._prepared
            if group_hosts is None
            else self._prepared.changed(group_hosts=FrozenDict(group_hosts))
        )

    def refusal(
        self, host: Host, group_hosts: Mapping[str, int] | None = None, building: int = 0
    ) -> Reason | None:
        return self._run.refusal_if(self._among(group_hosts), host, building)

    def place(self, host: Host, instance: str, group_hosts: Mapping[str, int] | None = None) -> Host | Reason:
        return self._run.place_if(self._among(group_hosts).changed(instance=instance), host)


def trial_of(scheduler: Scheduler, request: Request) -> Trial:
    run = scheduler._transact(lambda txn: DryRun(scheduler._pipeline, txn))
    return Trial(run.prepare(request), run)
