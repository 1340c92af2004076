"""One call to place and claim, through repeats, conflicts and vetoes."""

from __future__ import annotations

from collections.abc import Sequence

from numasched.errors import LOG
from numasched.model import Code, Reason, Request
from numasched.model._internal import EMPTY, FrozenDict
from numasched.scheduler._batch import place_batch
from numasched.scheduler._cycle import Outcome, place, place_again, place_on
from numasched.scheduler._lifecycle.repeats import claims_by_request_id, existing_claim
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Conflict, Transaction, Vetoed

VETOED = Code("vetoed", "the claim was refused outside the store", "the claim was refused: {subject}")


class Call:
    """It is tried again after each conflict, and goes on from what the last attempt learnt."""

    __slots__ = ("_instances", "_lost", "_pipeline", "_request", "_vetoes", "conflicts")

    def __init__(self, pipeline: Pipeline, request: Request, instances: Sequence[str]) -> None:
        self._pipeline = pipeline
        self._request = request
        self._instances = instances
        self._vetoes: FrozenDict[str, Reason] = EMPTY
        self._lost: Outcome | None = None
        self.conflicts = 0

    def select(self, txn: Transaction) -> Outcome:
        """Decide, and leave the claims uncommitted in the transaction."""
        return self._decide(txn, claims=False)

    def schedule(self, txn: Transaction) -> Outcome:
        """Decide and commit. If something outside the store vetoes a host, decide again without it."""
        while True:
            attempt = txn.fork()
            outcome = self._decide(attempt, claims=True)
            try:
                if outcome.selections:
                    self._commit(attempt)
                return outcome
            except Vetoed as veto:
                if veto.host in self._vetoes:
                    raise
                self._vetoes = FrozenDict({**self._vetoes, veto.host: Reason(VETOED, subject=veto.detail)})
            except Conflict:
                self._lost = outcome if outcome.ranking is not None else None
                raise

    def claim_on(self, host: str, weight: float, txn: Transaction) -> Selection | Reason:
        """`schedule` for one instance on one host."""
        if repeated := claims_by_request_id(txn, self._request, self._instances):
            return repeated[0]
        prepared = self._prepare(txn, self._instances[0])
        selection = existing_claim(txn, prepared, self._instances[0], renew=True)
        if selection is None:
            allocation = place_on(txn, prepared, host, txn.snapshot.now())
            if isinstance(allocation, Reason):
                return allocation
            selection = Selection(allocation.instance, host, weight, allocation, (), self._request)
        try:
            self._commit(txn)
        except Vetoed as veto:
            return Reason(VETOED, subject=veto.detail)
        return selection

    def _decide(self, txn: Transaction, claims: bool) -> Outcome:
        pipeline, instances = self._pipeline, self._instances
        pipeline.lap("sync")
        if repeated := claims_by_request_id(txn, self._request, instances):
            return Outcome(repeated)
        prepared = self._prepare(txn, instances[0])
        pipeline.lap("prefilter")
        done = {name: held for name in instances if (held := existing_claim(txn, prepared, name, claims))}
        if len(done) == len(instances):
            return Outcome(list(done.values()))
        now = txn.snapshot.now() if claims else None
        if len(instances) > 1:
            wanted = [instance for instance in instances if instance not in done]
            outcome = place_batch(
                txn, self._prepare(txn, wanted[0]) if done else prepared, pipeline, now, wanted
            )
            done |= {selection.instance: selection for selection in outcome.selections}
            return outcome._replace(selections=outcome.selections and [done[name] for name in instances])
        if self._lost is None:
            outcome = place(txn, prepared, pipeline, now)
        else:
            outcome = place_again(txn, prepared, pipeline, now, self._lost)
        pipeline.lap("fit" if outcome.selections else "explain")
        return outcome

    def _prepare(self, txn: Transaction, instance: str) -> PreparedRequest:
        prepared = self._pipeline.preparer.prepare(self._request, instance, txn.view)
        return prepared._replace(vetoes=self._vetoes) if self._vetoes else prepared

    def _commit(self, txn: Transaction) -> None:
        try:
            txn.commit()
        except Conflict:
            self.conflicts += 1
            LOG.debug("instance %r: lost a race, and tries again", self._instances[0])
            raise
        finally:
            self._pipeline.lap("claim")
