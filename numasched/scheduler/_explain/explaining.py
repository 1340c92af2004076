"""Making an explanation from the outcome of a decision."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import partial

from numasched.model import Request
from numasched.model._internal import EMPTY, FrozenDict, hard_scopes, instances_of
from numasched.scheduler import _preemption
from numasched.scheduler._claims import Schedule
from numasched.scheduler._commits import Committer
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import diagnose
from numasched.scheduler._explain.explanation import Explanation, new_explanation
from numasched.scheduler._explain.trials import suggestions_for
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._gang.call import ScheduleAll
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction


def explain(
    pipeline: Pipeline, request: Request, txn: Transaction, committer: Committer | None = None
) -> Explanation:
    """Explain the first instance or, if a batch is refused, the instance that found no host."""
    instances = instances_of(request)
    if len(instances) > 1:
        return explain_call(pipeline, Schedule(pipeline, request, instances), txn, committer)
    prepared = pipeline.preparer.prepare(request, instances[0], txn.view)
    outcome = _judged(prepared, pipeline, txn)
    if not outcome.ranking and request.preempt:
        outcome = _preemption.preempt(txn.fork(), prepared, pipeline, None, outcome)
    return explanation_of(outcome, pipeline, instances, committer)


def explain_call(
    pipeline: Pipeline, call: Schedule, txn: Transaction, committer: Committer | None = None
) -> Explanation:
    """Explain the instance of a batch or a gang that found no host or, if all did, the first."""
    outcome = call.select(txn.fork())
    if outcome.selections and not (outcome.diagnosis and outcome.diagnosis.preemption):
        request, instances = call.parts[0]
        first = pipeline.preparer.prepare(request, instances[0], txn.view)
        placement: Mapping[str, str] = EMPTY
        if isinstance(call, ScheduleAll) or hard_scopes(first.request.server_group):
            first = outcome.prepared or first
            placement = FrozenDict({selection.instance: selection.host for selection in outcome.selections})
        outcome = _judged(first, pipeline, txn, placement if len(placement) > 1 else EMPTY)
    return explanation_of(outcome, pipeline, call.instances, committer)


def _judged(
    prepared: PreparedRequest, pipeline: Pipeline, txn: Transaction, placement: Mapping[str, str] = EMPTY
) -> Outcome:
    view = txn.view
    feasible = find_feasible(prepared, view)
    ranking = pipeline.score(prepared, feasible, view)
    return Outcome([], prepared, ranking, diagnose(prepared, feasible, view)._replace(placement=placement))


def explanation_of(
    outcome: Outcome, pipeline: Pipeline, instances: Sequence[str], committer: Committer | None = None
) -> Explanation:
    """With the scheduler's ``committer``, suggestions are tried on its cache, which is far quicker."""
    prepared, ranking, diagnosis = outcome.prepared, outcome.ranking, outcome.diagnosis
    assert prepared is not None and diagnosis is not None
    request, flavor = prepared.request, prepared.request.flavor.name
    # An id that was made up for a claim that never came would only puzzle the reader.
    instance = request.instance if prepared.given.instance or prepared.given.instances else None
    subject = instance or (f"flavor {flavor}" if flavor else "the request")
    if len(instances) > 1:
        subject += f", instance {instances.index(request.instance) + 1} of {len(instances)}"
    suggestions = partial(suggestions_for, diagnosis, pipeline, weakref.ref(committer) if committer else None)
    # A change to one request of a gang would have to be tried with all the others.
    is_alone = len(instances) <= request.num_instances
    return new_explanation(diagnosis, ranking, instance, subject, suggestions if is_alone else tuple)
