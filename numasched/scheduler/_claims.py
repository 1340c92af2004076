"""The calls that place instances, with their handling of repeats, conflicts and vetoes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from numasched.errors import LOG
from numasched.model import Code, Reason, Request
from numasched.model._internal import EMPTY, FrozenDict, hard_scopes
from numasched.scheduler import _gang, _preemption
from numasched.scheduler._batch import place_batch
from numasched.scheduler._commits import Call
from numasched.scheduler._cycle import Outcome, place, place_again, place_on
from numasched.scheduler._lifecycle.repeats import claims_by_request_id, existing_claim
from numasched.scheduler._pipeline import Pipeline, untimed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction, Vetoed

VETOED = Code("vetoed", "the claim was refused outside the store", "the claim was refused: {subject}")


class Schedule(Call[Outcome]):
    """Places a request's instances on the best hosts. A refusal leaves the transaction as it was."""

    def __init__(self, pipeline: Pipeline, request: Request, instances: Sequence[str]) -> None:
        self._pipeline = pipeline
        self._request = request
        self.instances, self.request_id = instances, request.request_id
        #: Each of the call's requests, with its instances.
        self.parts: Sequence[tuple[Request, Sequence[str]]] = [(request, instances)]
        self.conflicts = 0
        self._vetoes: FrozenDict[str, Reason] = EMPTY
        self._last: Outcome | None = None
        #: The decision whose commit lost a race.
        self._lost: Outcome | None = None

    def select(self, txn: Transaction) -> Outcome:
        """Decide for a transaction that will not be committed."""
        return self.decide(txn, claims=False)

    def decide(self, txn: Transaction, claims: bool = True) -> Outcome:
        self.lap("sync")
        self._pipeline.lap = self.lap
        try:
            self._last = self._decide(txn, claims)
        finally:
            self._pipeline.lap = untimed
        return self._last

    def on_conflict(self) -> None:
        self.lap("claim")
        self.conflicts += 1
        last = self._last
        self._lost = last if last and last.selections and last.ranking else None
        LOG.debug("instance %r: lost a race, and tries again", self.instances[0])

    def on_veto(self, veto: Vetoed) -> None:
        self.lap("claim")
        if veto.host in self._vetoes:
            raise veto
        self._vetoes = FrozenDict({**self._vetoes, veto.host: Reason(VETOED, subject=veto.detail)})

    def _decide(self, txn: Transaction, claims: bool) -> Outcome:
        pipeline, instances = self._pipeline, self.instances
        repeated = claims_by_request_id(txn, self._request, instances)
        if len(repeated) == len(instances):
            return Outcome(repeated)
        prepared = self._prepare(txn, instances[0])
        self.lap("prefilter")
        now = txn.snapshot.now() if claims else None
        if len(instances) > 1:
            return self._decide_batch(txn, prepared, repeated, claims, now)
        if held := existing_claim(txn, prepared, instances[0], claims):
            return Outcome([held])
        if self._lost is None:
            outcome = place(txn, prepared, pipeline, now)
        else:
            outcome = place_again(txn, prepared, pipeline, now, self._lost)
        if not outcome.selections and prepared.given.preempt:
            outcome = _preemption.preempt(txn, prepared, pipeline, now, outcome)
        self.lap("fit" if outcome.selections else "explain")
        return outcome

    def _decide_batch(
        self,
        txn: Transaction,
        prepared: PreparedRequest,
        repeated: list[Selection],
        claims: bool,
        now: datetime | None,
    ) -> Outcome:
        """A repeated call places only those instances that hold no claim yet."""
        fork, instances = txn.fork(), self.instances
        done = {selection.instance: selection for selection in repeated}
        for name in instances:
            if name not in done and (held := existing_claim(fork, prepared, name, claims)):
                done[name] = held
        outcome = Outcome([])
        if wanted := [instance for instance in instances if instance not in done]:
            first = self._prepare(fork, wanted[0]) if done else prepared
            before = fork.fork()
            outcome = self._place_batch(first, now, fork, wanted)
            if not outcome.selections and first.given.preempt:
                fork, members = before, [first.changed(instance=name) for name in wanted]
                outcome = _preemption.preempt_all(
                    fork, members, instances, partial(self._place_members, now), self._pipeline, now, outcome
                )
            if not outcome.selections:
                return outcome
        txn.adopt(fork)
        done |= {selection.instance: selection for selection in outcome.selections}
        return outcome._replace(selections=[done[name] for name in instances])

    def _place_batch(
        self, first: PreparedRequest, now: datetime | None, txn: Transaction, instances: Sequence[str]
    ) -> Outcome:
        if hard_scopes(first.request.server_group):
            members = [first.changed(instance=name) for name in instances]
            return _gang.place_all(txn, members, self._pipeline, now)
        return place_batch(txn, first, self._pipeline, now, instances)

    def _place_members(
        self, now: datetime | None, txn: Transaction, members: Sequence[PreparedRequest]
    ) -> Outcome:
        return self._place_batch(members[0], now, txn, [member.instance for member in members])

    def _prepare(self, txn: Transaction, instance: str, request: Request | None = None) -> PreparedRequest:
        prepared = self._pipeline.preparer.prepare(request or self._request, instance, txn.view)
        return prepared._replace(vetoes=self._vetoes) if self._vetoes else prepared


class Claim(Call[Selection | Reason]):
    """Places one instance on the host of an earlier selection."""

    def __init__(self, pipeline: Pipeline, request: Request, selection: Selection) -> None:
        self._pipeline = pipeline
        self._request = request
        self._selection = selection
        self.instances, self.request_id = (selection.instance,), request.request_id
        self._veto: Reason | None = None

    def decide(self, txn: Transaction) -> Selection | Reason:
        if self._veto is not None:
            return self._veto
        if repeated := claims_by_request_id(txn, self._request, self.instances):
            return repeated[0]
        instance, host = self._selection.instance, self._selection.host
        prepared = self._pipeline.preparer.prepare(self._request, instance, txn.view)
        if held := existing_claim(txn, prepared, instance, renew=True):
            return held
        now = txn.snapshot.now()
        allocation = place_on(txn, prepared, host, now)
        if isinstance(allocation, Reason):
            if not prepared.given.preempt:
                return allocation
            return _preemption.preempt_on(txn, prepared, self._pipeline, self._selection, now) or allocation
        return prepared.selection(host, self._selection.weight, allocation)

    def on_veto(self, veto: Vetoed) -> None:
        self._veto = Reason(VETOED, subject=veto.detail)
