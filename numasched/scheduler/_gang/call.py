"""The call that places several requests in one commit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import attrs

from numasched.errors import InvalidRequest
from numasched.model import Request, Role
from numasched.model._internal import EMPTY, MAX_GANG, copy_request, instances_of
from numasched.scheduler import _gang, _preemption
from numasched.scheduler._claims import Schedule
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._lifecycle.repeats import claims_by_request_id, existing_claim
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction


class ScheduleAll(Schedule):
    """Places the instances of all the requests, or none. A repeat places only those without claims."""

    def __init__(
        self,
        pipeline: Pipeline,
        requests: Sequence[Request],
        steps: int | None = None,
        hosts: Mapping[str, str] = EMPTY,
    ) -> None:
        """``hosts`` gives some instances their host. Unlike ``force_hosts``, it skips no filter."""
        count = sum(len(request.instances) or request.num_instances for request in requests)
        if count > MAX_GANG:
            raise InvalidRequest(f"a gang may have at most {MAX_GANG} instances, not {count}", key="requests")
        # A copy for each place in the list, since a batch is known by the identity of its request.
        parts = [(copy_request(request), instances_of(request)) for request in requests]
        instances = tuple([name for _, names in parts for name in names])
        for name, times in Counter(instances).most_common(1):
            if times > 1:
                raise InvalidRequest("is in more than one of the requests", key="instance", value=name)
        super().__init__(pipeline, requests[0] if requests else Request(), instances)
        self.parts, self._steps, self._hosts = parts, steps, hosts

    def _decide(self, txn: Transaction, claims: bool) -> Outcome:
        fork, done, members = txn.fork(), dict[str, Selection](), list[PreparedRequest]()
        for request, instances in self.parts:
            done |= {held.instance: held for held in claims_by_request_id(fork, request, instances)}
            if wanted := [name for name in instances if name not in done]:
                members += self._members(fork, request, wanted, done, claims)
        self.lap("prefilter")
        outcome = Outcome([])
        if members:
            moving = [name for name, held in done.items() if held.allocation.role is Role.DESTINATION]
            now = txn.snapshot.now() if claims else None
            attempt = partial(
                _gang.place_all, pipeline=self._pipeline, now=now, moving=moving, steps=self._steps
            )
            outcome = attempt(fork, members)
            if not outcome.selections and any(member.given.preempt for member in members):
                outcome = _preemption.preempt_all(
                    fork, members, self.instances, attempt, self._pipeline, now, outcome
                )
            self.lap("fit" if outcome.selections else "explain")
            if not outcome.selections:
                return outcome
        txn.adopt(fork)
        # A member's alternates would ignore the other members, so it has none.
        done |= {placed.instance: attrs.evolve(placed, alternates=()) for placed in outcome.selections}
        return outcome._replace(selections=[done[name] for name in self.instances])

    def _members(
        self,
        txn: Transaction,
        request: Request,
        instances: Sequence[str],
        done: dict[str, Selection],
        claims: bool,
    ) -> list[PreparedRequest]:
        """Prepare the request's instances that hold no claim yet, and add the others to ``done``."""
        prepared = self._prepare(txn, instances[0], request)
        done |= {name: held for name in instances if (held := existing_claim(txn, prepared, name, claims))}
        wanted = [name for name in instances if name not in done]
        if wanted and wanted[0] != instances[0]:
            prepared = self._prepare(txn, wanted[0], request)
        forced = prepared.request.force_hosts
        return [
            prepared.changed(
                instance=name, force_hosts=(self._hosts[name],) if name in self._hosts else forced
            )
            for name in wanted
        ]
