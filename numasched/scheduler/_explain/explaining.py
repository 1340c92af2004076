"""Making an explanation from the outcome of a decision."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial

from numasched.model import Request
from numasched.model._internal import instances_of
from numasched.scheduler._commits import Committer
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.diagnosis import diagnose
from numasched.scheduler._explain.explanation import Explanation, new_explanation
from numasched.scheduler._explain.trials import refusal_of_batch, suggestions_for
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._pipeline import Pipeline
from numasched.stores._internal import Transaction


def explain(
    pipeline: Pipeline, request: Request, txn: Transaction, committer: Committer | None = None
) -> Explanation:
    """Explain the first instance or, if a batch is refused, the instance that found no host."""
    instances = instances_of(request)
    outcome = refusal_of_batch(txn, pipeline, request, instances) if len(instances) > 1 else None
    if outcome is None:
        view = txn.view
        prepared = pipeline.preparer.prepare(request, instances[0], view)
        feasible = find_feasible(prepared, view)
        ranking = pipeline.score(prepared, feasible, view)
        outcome = Outcome([], prepared, ranking, diagnose(prepared, feasible, view))
    return explanation_of(outcome, pipeline, instances, committer)


def explanation_of(
    outcome: Outcome, pipeline: Pipeline, instances: Sequence[str], committer: Committer | None = None
) -> Explanation:
    """With the scheduler's ``committer``, suggestions are tried on its cache, which is far quicker."""
    _, prepared, ranking, diagnosis = outcome
    assert prepared is not None and diagnosis is not None
    request, flavor = prepared.request, prepared.request.flavor.name
    # An id that was made up for a claim that never came would only puzzle the reader.
    instance = request.instance if prepared.given.instance or prepared.given.instances else None
    subject = instance or (f"flavor {flavor}" if flavor else "the request")
    if len(instances) > 1:
        subject += f", instance {instances.index(request.instance) + 1} of {len(instances)}"
    suggestions = partial(suggestions_for, diagnosis, pipeline, weakref.ref(committer) if committer else None)
    return new_explanation(diagnosis, ranking, instance, subject, suggestions)
