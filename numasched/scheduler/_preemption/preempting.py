"""The step after a refusal, for requests that ask to preempt."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime

from numasched.hardware._internal import SEARCH_LIMIT
from numasched.model import Reason
from numasched.model._internal import EMPTY, FrozenDict, instances_of
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._explain.findings import Preemption
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._preemption.choosing import HostChoice, HostChooser, claim_waiting, may_preempt
from numasched.scheduler._preemption.gangs import Attempt, GangPreemption, gave_up
from numasched.scheduler._preemption.obstacles import in_the_way, outranked
from numasched.scheduler._preemption.on_host import HostSearch
from numasched.scheduler._preemption.table import table_of
from numasched.scheduler._preemption.victims import NEVER, as_victim
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Grounds, Selection
from numasched.stores._internal import Transaction


def preempt(
    txn: Transaction, prepared: PreparedRequest, pipeline: Pipeline, now: datetime | None, refused: Outcome
) -> Outcome:
    """Add a claim that waits for victims, or else say in the refusal what is in the way."""
    if not may_preempt(prepared):
        return refused
    while choice := HostChooser(txn, prepared, pipeline).best():
        selection = claim_waiting(txn, prepared, choice, now)
        if not isinstance(selection, Reason):
            return _placed(refused, [selection])
        prepared = prepared.vetoing(choice.search.host, selection)
    if choice := HostChooser(txn, prepared.changed(priority=NEVER), pipeline.for_trials()).best():
        return _with_preemption(
            refused, outranked(choice.search.host, choice.victims, prepared.request.priority)
        )
    return _with_preemption(refused, in_the_way(txn, prepared, [prepared.instance]))


def preempt_all(
    txn: Transaction,
    members: Sequence[PreparedRequest],
    instances: Collection[str],
    attempt: Attempt,
    pipeline: Pipeline,
    now: datetime | None,
    refused: Outcome,
) -> Outcome:
    """Do the same for a batch or a gang, which ``attempt`` has failed to place as things are."""
    preempting = [member.request.priority for member in members if may_preempt(member)]
    # If the search gave up, they may fit as things are.
    if not preempting or gave_up(refused):
        return refused
    search = GangPreemption(txn, members, instances, attempt, pipeline, now)
    if claims := search.claims():
        before = txn.fork()
        txn.adopt(claims.txn)
        return _placed(refused, claims.selections)._replace(grounds=_grounds(before, members, pipeline))
    if not search.is_ruled_out:
        assert refused.diagnosis is not None
        reason = Reason(SEARCH_LIMIT, pipeline.plugins.policy.search_limit)
        return refused._replace(diagnosis=refused.diagnosis._replace(reason=reason))
    if _has_higher_victims(txn, min(preempting)):
        raised = [member.changed(priority=NEVER) if may_preempt(member) else member for member in members]
        higher = GangPreemption(txn, raised, instances, attempt, pipeline.for_trials(), None)
        if claims := higher.claims():
            highest = max(claims.victims, key=lambda victim: victim.priority)
            host = txn.view.hosts_of(highest.instance)[0]
            return _with_preemption(refused, outranked(host, claims.victims, min(preempting)))
        if not higher.is_ruled_out:
            return refused  # it is not known whether a higher priority would help
    fork, stuck = search.stuck
    return _with_preemption(refused, in_the_way(fork, stuck, instances))


def _grounds(txn: Transaction, members: Sequence[PreparedRequest], pipeline: Pipeline) -> dict[str, Grounds]:
    """Say how one instance of each request fares by itself, before any victim has gone."""
    if not pipeline.records_grounds:
        return {}
    view, examples = txn.view, {id(member.given): member for member in members}.values()
    return {
        member.instance: pipeline.score(member, find_feasible(member, view), view).grounds
        for member in examples
    }


def _has_higher_victims(txn: Transaction, priority: int) -> bool:
    return bool((table_of(txn.view.columns).highest >= priority).any())


def preempt_on(
    txn: Transaction, prepared: PreparedRequest, pipeline: Pipeline, selected: Selection, now: datetime | None
) -> Selection | Reason | None:
    """Preempt on the host of an earlier selection that had victims. They are chosen again."""
    host, batch = selected.host, instances_of(prepared.given)
    if not (selected.victims and may_preempt(prepared) and host in txn.view.hosts):
        return None
    # The free room that is left may be meant for the batch's other selections.
    if len(batch) == 1 and len(find_feasible(prepared, txn.view).rows):
        return None
    shared = {name for other in batch for _, held in txn.holdings(other) for name in held.waits_for}
    choice = None
    if len(batch) > 1:
        victims = [as_victim(txn, name, shared) for name in sorted(shared.union(selected.victims))]
        search = HostSearch(txn, prepared, host)
        lower = [victim for victim in victims if victim and victim.priority < prepared.request.priority]
        choice = HostChoice(search, found) if (found := search.fewest(lower)) else None
    choice = choice or HostChooser(txn, prepared, pipeline, batch, only=host).best()
    return choice and claim_waiting(txn, prepared, choice._replace(weight=selected.weight), now)


def _placed(refused: Outcome, selections: list[Selection]) -> Outcome:
    victims = tuple(dict.fromkeys([name for selection in selections for name in selection.victims]))
    if not victims:
        return Outcome(selections)
    assert refused.diagnosis is not None
    diagnosis = refused.diagnosis._replace(
        preemption=Preemption(
            next(selection.host for selection in selections if selection.victims), victims=victims
        ),
        reason=None,
        placement=FrozenDict({placed.instance: placed.host for placed in selections})
        if len(selections) > 1
        else EMPTY,
    )
    return refused._replace(selections=selections, diagnosis=diagnosis)


def _with_preemption(refused: Outcome, preemption: Preemption) -> Outcome:
    assert refused.diagnosis is not None
    return refused._replace(diagnosis=refused.diagnosis._replace(preemption=preemption))
