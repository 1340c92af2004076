"""Trying changed requests on the fleet as it was at a refusal, to find suggestions."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from itertools import compress
from operator import is_not
from random import Random

import attrs

from numasched.errors import InvalidRequest, PluginError
from numasched.fleet._internal import host_of
from numasched.model import GroupPolicy, Request
from numasched.model._internal import hard_scopes, instances_of
from numasched.scheduler._claims import Schedule
from numasched.scheduler._commits import Committer
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import Diagnosis
from numasched.scheduler._explain.findings import Suggestion
from numasched.scheduler._explain.suggestions import suggest
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._pipeline import Pipeline
from numasched.stores._internal import Snapshot, Transaction

# The trials of a batch together place this many instances, or half as many again as its refusal did.
_MIN_BUDGET = 300


def suggestions_for(
    diagnosis: Diagnosis, pipeline: Pipeline, committer: weakref.ref[Committer] | None
) -> tuple[Suggestion, ...]:
    """Use the scheduler's cache if it can be put back to the time of the refusal, or else a new view."""

    def on_cache(txn: Transaction) -> tuple[Suggestion, ...] | None:
        return _Trials(diagnosis, pipeline.for_trials(), txn).run() if _rewind(txn, diagnosis) else None

    if committer and (alive := committer()) and (found := alive.read(on_cache, sync=False)) is not None:
        return found
    hosts = [diagnosis.before_batch.get(state.name) or host_of(state) for state in diagnosis.hosts]
    snapshot = Snapshot(attrs.evolve(diagnosis.catalogue, hosts=hosts), pipeline.plugins.policy.defaults)
    return _Trials(diagnosis, Pipeline(pipeline.plugins, Random(0)), Transaction(snapshot)).run()


def _rewind(txn: Transaction, diagnosis: Diagnosis) -> bool:
    """Put back the hosts that have changed since. Return False if anything else has changed."""
    view, then = txn.view, diagnosis.hosts
    now = view.columns.hosts
    if view.catalogue() != diagnosis.catalogue:
        return False
    changed = [host_of(state) for state in compress(then, map(is_not, then, now))]
    if len(then) != len(now) or any(host.name not in view.hosts for host in changed):
        return False
    for host in [*changed, *diagnosis.before_batch.values()]:
        txn.put(host)
    return True


def refusal_of_batch(
    txn: Transaction, pipeline: Pipeline, request: Request, instances: Sequence[str]
) -> Outcome | None:
    outcome = Schedule(pipeline, request, instances).select(txn.fork())
    return None if outcome.selections else outcome


class _Trials:
    def __init__(self, diagnosis: Diagnosis, pipeline: Pipeline, txn: Transaction) -> None:
        assert diagnosis.prepared is not None
        self._pipeline, self._txn = pipeline, txn
        self._refused = diagnosis.prepared.request
        self._request = attrs.evolve(diagnosis.prepared.given, request_id=None, preempt=False)
        self._placed = sum(self._refused.picks.values())
        self._is_repeat = any(map(txn.view.hosts_of, instances_of(self._request)))
        self._budget = max(_MIN_BUDGET, self._placed * 3 // 2)

    def run(self) -> tuple[Suggestion, ...]:
        return suggest(self._request, self._refused.guest, self._txn.view.hosts.values(), self._hosts_for)

    def _hosts_for(self, changed: Request) -> int | None:
        try:
            view = self._txn.view
            prepared = self._pipeline.preparer.prepare(changed, changed.instance, view)
            hosts = len(find_feasible(prepared, view).rows)
            return hosts if hosts and self._all_fit(changed, prepared.request.num_instances) else 0
        except (InvalidRequest, PluginError):  # a request that nobody made is no reason to raise
            return None

    def _all_fit(self, changed: Request, count: int) -> bool:
        """Tell whether the whole batch fits. One that the budget cannot try counts as refused."""
        if count == 1:
            return True
        if self._is_start_of_batch(changed):
            return count <= self._placed
        if count > self._budget:
            return False
        refusal = refusal_of_batch(self._txn, self._pipeline, changed, instances_of(changed))
        self._budget -= (
            sum(refusal.prepared.request.picks.values()) if refusal and refusal.prepared else count
        )
        return refusal is None

    def _is_start_of_batch(self, changed: Request) -> bool:
        """Tell whether the refused batch has tried this already, by placing its first instances."""
        request, group = self._request, self._request.server_group
        # The host or the domain of such a group depends on the count.
        on_one_host = group is not None and group.policy is GroupPolicy.AFFINITY
        if on_one_host or hard_scopes(self._refused.server_group):
            return False
        return (
            not self._is_repeat
            and attrs.evolve(changed, num_instances=request.num_instances, instances=request.instances)
            == request
        )
