"""Putting an explanation together from the outcome of a decision."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from random import Random

import attrs

from numasched.errors import InvalidRequest, PluginError
from numasched.model import Request
from numasched.model._internal import instances_of
from numasched.scheduler._claims import Call
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import Diagnosis, diagnose
from numasched.scheduler._explain.explanation import Explanation, new_explanation
from numasched.scheduler._explain.findings import Suggestion
from numasched.scheduler._explain.suggestions import suggest
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._plugins import PluginSet
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Snapshot, Transaction


def explain(pipeline: Pipeline, request: Request, txn: Transaction) -> Explanation:
    """Of the first instance, unless the request is a batch and a later one finds no host."""
    instances = instances_of(request)
    outcome = _refusal_of_batch(txn, pipeline, request, instances)
    if outcome is None:
        view = txn.view
        prepared = pipeline.preparer.prepare(request, instances[0], view)
        feasible = find_feasible(prepared, view)
        ranking = pipeline.score(prepared, feasible, view)
        outcome = Outcome([], prepared, ranking, diagnose(prepared, feasible, view))
    return explanation_of(outcome, pipeline.plugins, instances)


def explanation_of(outcome: Outcome, plugins: PluginSet, instances: Sequence[str]) -> Explanation:
    _, prepared, ranking, diagnosis = outcome
    assert prepared is not None and diagnosis is not None
    request, flavor = prepared.request, prepared.request.flavor.name
    # An id that was made up for a claim that never came would only puzzle the reader.
    instance = request.instance if prepared.given.instance or prepared.given.instances else None
    subject = instance or (f"flavor {flavor}" if flavor else "the request")
    if len(instances) > 1:
        subject += f", instance {instances.index(request.instance) + 1} of {len(instances)}"
    suggestions = partial(_suggestions, diagnosis, plugins, prepared)
    return new_explanation(diagnosis, ranking, instance, subject, suggestions)


def _refusal_of_batch(
    txn: Transaction, pipeline: Pipeline, request: Request, instances: Sequence[str]
) -> Outcome | None:
    if len(instances) < 2:
        return None
    outcome = Call(pipeline, request, instances).select(txn.fork())
    return None if outcome.selections else outcome


def _suggestions(
    diagnosis: Diagnosis, plugins: PluginSet, prepared: PreparedRequest
) -> tuple[Suggestion, ...]:
    """They are tried on the fleet as it was at the decision, which the scheduler may have left behind."""
    assert diagnosis.fleet is not None
    pipeline = Pipeline(plugins, Random(0))
    txn = Transaction(Snapshot(diagnosis.fleet(), plugins.policy.defaults))

    def hosts_for(changed: Request) -> int | None:
        try:
            view = txn.view
            hosts = len(find_feasible(pipeline.preparer.prepare(changed, changed.instance, view), view).rows)
            return (
                hosts if hosts and not _refusal_of_batch(txn, pipeline, changed, instances_of(changed)) else 0
            )
        except (InvalidRequest, PluginError):  # a request that nobody made is no reason to raise
            return None

    return suggest(attrs.evolve(prepared.given, request_id=None), prepared.request.guest, hosts_for)
