"""Asking "what if" of a scheduler: its decisions, in a transaction that is never committed."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from numasched.conf import Config
from numasched.errors import NoValidHost
from numasched.filters._internal import needs_whole_fleet
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import add_allocation, usage_of
from numasched.model import Fleet, Host, Reason, Request, Role
from numasched.model._internal import instances_of
from numasched.scheduler._claims import Call
from numasched.scheduler._explain.explaining import explain, explanation_of
from numasched.scheduler._explain.explanation import Explanation
from numasched.scheduler._filtering import reasons_on, refusal_on
from numasched.scheduler._lifecycle.release import end_move, release
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import RankedHost, Selection
from numasched.scheduler._scheduler import Scheduler, plugins_of
from numasched.stores._internal import Snapshot, Transaction


def dry_run(scheduler: Scheduler, fleet: Fleet | None = None) -> DryRun:
    """The scheduler's plugins and configuration, on its fleet as it is now or on another."""
    plugins = plugins_of(scheduler)
    snapshot = Snapshot(scheduler.fleet if fleet is None else fleet, plugins.policy.defaults)
    return DryRun(Pipeline(plugins, Random(0)), Transaction(snapshot))


class DryRun:
    """It answers as a `Scheduler` would after the same changes. It and its forks are for one thread."""

    def __init__(self, pipeline: Pipeline, txn: Transaction) -> None:
        self._pipeline = pipeline
        #: For changes other than claims, such as emptying or disabling a host.
        self.txn = txn

    @property
    def plugins(self) -> PluginSet:
        return self._pipeline.plugins

    @property
    def conf(self) -> Config:
        return self._pipeline.plugins.conf

    @property
    def view(self) -> FleetView:
        return self.txn.view

    @property
    def fleet(self) -> Fleet:
        return self.txn.view.to_fleet()

    def fork(self) -> DryRun:
        """Its cost, and that of switching between forks, depends on the changes and not on the fleet."""
        return DryRun(self._pipeline, self.txn.fork())

    def prepare(self, request: Request) -> PreparedRequest:
        return self._pipeline.preparer.prepare(request, request.instance, self.txn.view)

    def rank(self, request: Request) -> Sequence[RankedHost]:
        return self._pipeline.rank(request, self.txn.view)

    def explain(self, request: Request) -> Explanation:
        return explain(self._pipeline, request, self.txn)

    def schedule(self, request: Request) -> list[Selection]:
        instances = instances_of(request)
        txn = self.txn.fork() if len(instances) > 1 else self.txn  # a refused batch must leave nothing behind
        outcome = Call(self._pipeline, request, instances).select(txn)
        if not outcome.selections:
            raise NoValidHost(explanation_of(outcome, self.plugins, instances))
        self.txn = txn
        return outcome.selections

    def release(self, instance: str) -> bool:
        return release(self.txn, instance)

    def confirm(self, instance: str) -> bool:
        return end_move(self.txn, instance, keep=Role.DESTINATION)

    def revert(self, instance: str) -> bool:
        return end_move(self.txn, instance, keep=Role.SOURCE)

    def refusal_if(self, prepared: PreparedRequest, host: Host, building: int = 0) -> Reason | None:
        """Why the host could not take the instance if it were like this, by every filter and the fit."""
        request, filters = prepared.request, prepared.chain.filters
        if any(needs_whole_fleet(plugin) and plugin.applies(request) for plugin in filters):
            fork = self.txn.fork()
            fork.put(host, building)
            return refusal_on(prepared, fork.view, host.name)
        # Filters that read one host need no change to the view, which searches would make very often.
        return next(reasons_on(self.txn.snapshot.view.state_if(host, building), request, filters), None)

    def place_if(self, prepared: PreparedRequest, host: Host) -> Host | Reason:
        """That host with the allocation that `schedule` would make there, as its last. Nothing changes."""
        refusal = self.refusal_if(prepared, host)
        allocation = prepared.allocate(host, None) if refusal is None else refusal
        if isinstance(allocation, Reason):
            return allocation
        return add_allocation(host, usage_of(host, prepared.policy.defaults), allocation)
