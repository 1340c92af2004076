"""Asking "what if" of a scheduler: its decisions, in a transaction that is never committed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from random import Random
from typing import TypeVar

from numasched.conf import Config
from numasched.errors import NoValidHost
from numasched.filters._internal import needs_whole_fleet
from numasched.fleet._internal import FleetView
from numasched.hardware._internal import fleet_without_expired
from numasched.model import Allocation, Fleet, Host, Reason, Request, Role
from numasched.model._internal import EMPTY, FrozenDict, copy_allocation, copy_request, instances_of
from numasched.scheduler._claims import Schedule
from numasched.scheduler._cycle import place_on
from numasched.scheduler._domain_room import room_in_domains, starts_a_scope
from numasched.scheduler._explain.explaining import explain, explanation_of
from numasched.scheduler._explain.explanation import Explanation
from numasched.scheduler._filtering import find_feasible, reasons_on, refusal_on
from numasched.scheduler._gang.call import ScheduleAll
from numasched.scheduler._lifecycle.release import end_move, release
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._prepare import hinted_hosts
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import RankedHost, Selection
from numasched.scheduler._scheduler import Scheduler
from numasched.scheduler._scoring import Scorer
from numasched.stores._internal import Snapshot, Transaction
from numasched.weighers import Weigher

T = TypeVar("T")


def dry_run(scheduler: Scheduler, fleet: Fleet | None = None) -> DryRun:
    """Start a dry run with the scheduler's plugins and configuration, on its current fleet or on another."""
    plugins = scheduler._pipeline.plugins
    fleet = scheduler.fleet if fleet is None else fleet_without_expired(fleet, datetime.now(UTC))
    snapshot = Snapshot(fleet, plugins.policy.defaults)
    return DryRun(Pipeline(plugins, Random(0)), Transaction(snapshot))


def ask(scheduler: Scheduler, question: Callable[[DryRun], T]) -> T:
    """Answer one question in a dry run on the scheduler's own cache, which spares copying the fleet."""
    return scheduler._committer.read(lambda txn: question(DryRun(scheduler._pipeline.for_trials(), txn)))


def _in_free_room(request: Request) -> Request:
    """A plan never ends a guest."""
    return copy_request(request, preempt=False) if request.preempt else request


class DryRun:
    """Answers as a `Scheduler` would after the same changes. Use it and its forks from one thread."""

    def __init__(self, pipeline: Pipeline, txn: Transaction) -> None:
        self._pipeline = pipeline
        #: For changes other than claims, such as emptying or disabling a host.
        self.txn = txn
        self._fleet_filters = tuple(filter(needs_whole_fleet, pipeline.plugins.usual.filters))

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

    def fork(self, *hosts: Host) -> DryRun:
        """Return an independent dry run, in which these hosts replace those of the same names.

        The cost of forking, and of switching between forks, depends on the changes and not on the fleet.
        """
        fork = copy.copy(self)
        fork.txn = self.txn.fork()
        for host in hosts:
            fork.txn.put(host)
        return fork

    def restarted(self) -> DryRun:
        """Return a dry run of the fleet as it now is that shares nothing with this one."""
        snapshot = Snapshot(self.fleet, self.plugins.policy.defaults)
        return DryRun(Pipeline(self.plugins, Random(0)), Transaction(snapshot))

    def reseed(self) -> None:
        """Draw among the best hosts as a new dry run would. Forks otherwise share their random numbers."""
        self._pipeline = self._pipeline.for_trials()

    def settle(self) -> None:
        """Make the changes so far cost later forks nothing. Every other fork becomes unusable."""
        snapshot = self.txn.snapshot
        snapshot.keep(self.view)
        self.txn = Transaction(snapshot)

    def weighed_by(self, weighers: Sequence[Weigher]) -> DryRun:
        """Return a fork that ranks hosts with these weighers in place of the configured ones."""
        fork = self.fork()
        fork._pipeline = copy.copy(self._pipeline)
        fork._pipeline.scorer = Scorer(weighers)
        return fork

    def prepare(self, request: Request) -> PreparedRequest:
        return self._pipeline.preparer.prepare(request, request.instance, self.txn.view)

    def rank(self, request: Request) -> Sequence[RankedHost]:
        return self._pipeline.rank(request, self.txn.view)

    def roomiest_start(self, request: Request) -> str | None:
        """For the first member of an affinity scope, return its best host in the domain with most room."""
        prepared, view = self.prepare(request), self.view
        if not starts_a_scope(prepared):
            return None
        ranking = self._pipeline.score(prepared, find_feasible(prepared, view), view, tightest=False)
        if not ranking:
            return None
        order = ranking.order()
        return ranking.name(order[room_in_domains(prepared, view.columns, ranking.rows).take(order).argmax()])

    def explain(self, request: Request) -> Explanation:
        return explain(self._pipeline, _in_free_room(request), self.txn)

    def schedule(self, request: Request) -> list[Selection]:
        """Like every call here but `preempt`, this takes only room that is free."""
        return self._decide(Schedule(self._pipeline, _in_free_room(request), instances_of(request)))

    def preempt(self, request: Request) -> list[Selection]:
        preempting = copy_request(request, preempt=True)
        return self._decide(Schedule(self._pipeline, preempting, instances_of(request)))

    def schedule_all(
        self, requests: Sequence[Request], steps: int | None = None, hosts: Mapping[str, str] = EMPTY
    ) -> list[Selection]:
        """``steps`` takes the place of ``[numasched] search_limit``. ``hosts`` is as in `ScheduleAll`."""
        return self._decide(ScheduleAll(self._pipeline, list(map(_in_free_room, requests)), steps, hosts))

    def _decide(self, call: Schedule) -> list[Selection]:
        outcome = call.select(self.txn)
        if not outcome.selections:
            raise NoValidHost(explanation_of(outcome, self._pipeline, call.instances))
        return outcome.selections

    def release(self, instance: str) -> bool:
        return release(self.txn, instance)

    def confirm(self, instance: str) -> bool:
        return end_move(self.txn, instance, keep=Role.DESTINATION)

    def revert(self, instance: str) -> bool:
        return end_move(self.txn, instance, keep=Role.SOURCE)

    def move(self, request: Request, destination: str) -> Allocation | Reason:
        """Make and confirm a move to this host. Unlike ``force_hosts``, this skips no filter."""
        return self.move_prepared(self.prepare(request), destination)

    def move_prepared(self, prepared: PreparedRequest, destination: str) -> Allocation | Reason:
        allocation = place_on(self.txn, prepared, destination, None)
        if not isinstance(allocation, Reason):
            self.confirm(allocation.instance)
        return allocation

    # A search asks about one prepared request in many forks. The methods below are its inner loop, so they
    # bring the shared view up to date only if the request or a filter reads other hosts.

    def refresh(self, prepared: PreparedRequest, instance: str | None) -> PreparedRequest:
        """Return the request for this instance, with its group and its hinted instances where they are."""
        request = prepared.request
        group, hints = request.server_group, request.scheduler_hints
        members = FrozenDict(self.view.group_hosts(group.name, instance)) if group else request.group_hosts
        hinted = hinted_hosts(hints, self.view) if request.hinted_hosts else request.hinted_hosts
        if (instance, members, hinted) == (request.instance, request.group_hosts, request.hinted_hosts):
            return prepared
        return prepared.changed(instance=instance, group_hosts=members, hinted_hosts=hinted)

    def rank_prepared(self, prepared: PreparedRequest) -> Sequence[RankedHost]:
        view = self.view
        return self._pipeline.score(prepared, find_feasible(prepared, view), view).to_list()

    def refusal(self, prepared: PreparedRequest, name: str) -> Reason | None:
        """Return the first reason why a filter or the fit refuses the host, or None."""
        request, filters = prepared.request, prepared.chain.filters
        if any(plugin.applies(request) for plugin in self._fleet_filters):
            return refusal_on(prepared, self.view, name)
        state = self.txn.snapshot.view.state_if(self.txn.host(name))
        return next(reasons_on(state, request, filters), None)

    def place(self, prepared: PreparedRequest, name: str) -> Host | Reason:
        """Filter the host, add the allocation as its last, and return the host.

        A move's allocation is added as if the move were confirmed. Its source is left as it is.
        """
        refusal = self.refusal(prepared, name)
        allocation = prepared.allocate(self.txn.host(name), None) if refusal is None else refusal
        if isinstance(allocation, Reason):
            return allocation
        return self.txn.add(
            name, allocation if prepared.move is None else copy_allocation(allocation, role=None)
        )
