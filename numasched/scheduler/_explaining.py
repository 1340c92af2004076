"""Putting an explanation together for a request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from random import Random

from numasched.errors import InvalidRequest, PluginError
from numasched.model import Request
from numasched.model._request import instances_of
from numasched.scheduler._engine import Engine
from numasched.scheduler._evidence import Evidence, Refused, gather
from numasched.scheduler._explanation import Explanation, explanation_of
from numasched.scheduler._findings import Suggestion
from numasched.scheduler._lineup import Lineup
from numasched.scheduler._placing import Placing
from numasched.scheduler._suggesting import suggest
from numasched.stores._memory import MemoryBackend


def explain(engine: Engine, request: Request) -> Explanation:
    instances = instances_of(request)
    evidence = _refusal_of_batch(engine, request, instances)
    if evidence is None:
        evidence = gather(engine.contest(engine.preparer.job(request, instances[0])), engine.live)
    return explained(evidence, engine.lineup, request, instances)


def explained(evidence: Evidence, lineup: Lineup, request: Request, instances: Sequence[str]) -> Explanation:
    assert evidence.contest is not None
    job = evidence.contest.job
    # An id that was made up for a claim that never came would only puzzle the reader.
    instance = job.request.instance if request.instance or request.instances else None
    subject = instance or (f"flavor {job.request.flavor.name}" if job.request.flavor.name else "the request")
    if len(instances) > 1:
        subject += f", instance {instances.index(job.request.instance) + 1} of {len(instances)}"
    return explanation_of(evidence, instance, subject, partial(_suggestions, evidence, lineup, request))


def _refusal_of_batch(engine: Engine, request: Request, instances: Sequence[str]) -> Evidence | None:
    try:
        if len(instances) > 1:
            Placing(engine, request, instances, claims=False).attempt()
    except Refused as refused:
        return refused.evidence
    return None


def _suggestions(evidence: Evidence, lineup: Lineup, request: Request) -> tuple[Suggestion, ...]:
    assert evidence.fleet is not None and evidence.contest is not None
    engine = Engine(lineup, MemoryBackend(evidence.fleet(), clock=False), Random(0))

    def hosts_for(changed: Request) -> int | None:
        try:
            hosts = len(engine.contest(engine.preparer.job(changed, changed.instance)))
            return hosts if hosts and _refusal_of_batch(engine, changed, instances_of(changed)) is None else 0
        except (InvalidRequest, PluginError):  # a request that nobody made is no reason to raise
            return None

    return suggest(request, evidence.contest.job.request.guest, hosts_for)
