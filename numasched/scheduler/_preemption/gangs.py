"""Preempting for a batch or a gang: all or none, and no victim to spare.

The victims are chosen in a fork where they are really released. The claims are then made again beside them,
each waiting only for those that it needs. Members may share a victim that makes room for several.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import compress

import numpy as np

from numasched.fleet._internal import names_of
from numasched.hardware._internal import SEARCH_LIMIT, Budget, BudgetSpent, Mask
from numasched.model import Code, Reason
from numasched.model._internal import EMPTY, SAME_HOST, FrozenDict
from numasched.scheduler._cycle import Outcome
from numasched.scheduler._gang.members import in_hint_order, with_common_scopes
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._preemption.choosing import (
    may_preempt,
    possible_hosts,
)
from numasched.scheduler._preemption.claiming import (
    Claims,
    as_claims,
    may_be_in_the_way,
    may_end,
    preempts_below,
)
from numasched.scheduler._preemption.domains import affinity_domains, roomy_hosts
from numasched.scheduler._preemption.in_turn import PlanBuilder, VictimPlan
from numasched.scheduler._preemption.on_host import without_spares
from numasched.scheduler._preemption.table import table_of
from numasched.scheduler._preemption.victims import Victim, as_victim, cost_of, fork_without, release_on
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction

#: Places the members in the transaction without preempting. After a refusal, drop the transaction.
Attempt = Callable[[Transaction, Sequence[PreparedRequest]], Outcome]

# An affinity group is tried in further domains until this many instances have been placed on trial.
_MAX_PLACED_ON_TRIAL = 64
# To spare a victim, a larger batch places again only its instances on that victim's host.
_MAX_REARRANGED = 16
_TRIED = Reason(Code("domain-tried", "in a domain that has been tried"))


class GangPreemption:
    """One search for the victims of all the members.

    None of the call's ``instances`` is a victim. They include those that hold their claim already.
    """

    def __init__(
        self,
        txn: Transaction,
        members: Sequence[PreparedRequest],
        instances: Collection[str],
        attempt: Attempt,
        pipeline: Pipeline,
        now: datetime | None,
    ) -> None:
        members = with_common_scopes(members)
        self._txn, self._members, self._attempt, self._now = txn, members, attempt, now
        self._names = set(instances)
        self._builder = PlanBuilder(pipeline, now, self._names)
        self._budget = Budget(pipeline.plugins.policy.search_limit)
        # Lowest priority first, so that a later member may also end the victims of an earlier one.
        self._in_turn = sorted(in_hint_order(members), key=preempts_below)
        self._fails_with_everyone_gone = False
        #: The first member that found no host, and the fork in which it looked.
        self.stuck: tuple[Transaction, PreparedRequest] = txn, members[0]

    def claims(self) -> Claims | None:
        """Return the claims, or None. Unless `is_ruled_out`, some arrangement may still exist."""
        for search in (self._in_best_domain, self._with_everyone_gone, self._by_backtracking):
            if (plan := search()) and (claims := self._without_spares(plan)):
                return claims
        return None

    @cached_property
    def is_ruled_out(self) -> bool:
        """Whether the members up to some priority do not fit even without every guest that they may end."""
        if not self._all_victims:
            return True
        hinted = {
            name for member in self._members for name in member.request.scheduler_hints.get(SAME_HOST, ())
        }
        if any(victim.instance in hinted for victim in self._all_victims):
            return False  # a member must be beside that guest, so ending everyone proves nothing
        if self._fails_with_everyone_gone:
            return True
        # Nor does leaving a member out, if another must be beside it or move with it.
        moves_as_group = any(member.move and member.request.server_group for member in self._members)
        tied = moves_as_group or not hinted.isdisjoint(self._names)
        last_at_priority = {preempts_below(member): count for count, member in enumerate(self._in_turn, 1)}
        for count in [len(self._members)] if tied else reversed(last_at_priority.values()):
            members = self._in_turn[:count]
            gone = [victim.instance for victim in self._all_victims if may_end(members[-1], victim)]
            fork = fork_without(self._txn, gone)
            outcome = self._attempt(fork, [refreshed(member, fork.view) for member in members])
            if not (outcome.selections or gave_up(outcome)):
                return True
        return False

    def _without_spares(self, plan: VictimPlan) -> Claims | None:
        best = plan
        # If their priorities differ, an arrangement could make a member wait for a guest that it may not end.
        alike = len(set(map(preempts_below, self._members))) == 1

        def suffice(victims: list[Victim]) -> bool:
            nonlocal best
            smaller = self._with_only(victims, best)
            if smaller and not (alike or self._as_claims(smaller)):
                smaller = self._backtrack(victims)
            best = smaller or best
            return smaller is not None

        without_spares(sorted(plan.victims, key=lambda victim: victim.priority), suffice)
        return self._as_claims(best)

    def _by_backtracking(self) -> VictimPlan | None:
        """The ordinary search knows no priorities, so it may give a member room that it may not make."""
        return None if self.is_ruled_out else self._backtrack()

    def _backtrack(self, only: list[Victim] | None = None) -> VictimPlan | None:
        builder = self._builder
        if only is not None:
            others = {victim.instance for victim in self._all_victims} - {victim.instance for victim in only}
            builder = builder._replace(spared=self._names | others)
        with suppress(BudgetSpent):
            for plan in filter(self._as_claims, builder.every_plan(self._txn, self._in_turn, self._budget)):
                return plan if only is None else plan._replace(victims=only)
        return None

    def _in_best_domain(self) -> VictimPlan | None:
        """The first member of an affinity group binds the others, so try it in several domains."""
        view, first = self._txn.view, self._in_turn[0]
        names, domains = names_of(view.columns), affinity_domains(first, view)
        best, excluded = None, np.zeros(len(names), np.bool_)
        if domains is not None and self._roomy[id(first.given)].any():
            excluded = ~self._roomy[id(first.given)]
        for number in range(max(_MAX_PLACED_ON_TRIAL // len(self._members), 2)):
            plan, stuck = self._one_by_one(dict.fromkeys(compress(names, excluded.tolist()), _TRIED))
            if stuck is None and (best is None or cost_of(plan.victims) < cost_of(best.victims)):
                best = plan
            if stuck is not None and not number:
                self.stuck = plan.settled, stuck
            placed = plan.selections.get(first.instance)
            if placed is None or domains is None:
                break
            excluded |= domains == domains[names.index(placed.host)]
        return best

    @cached_property
    def _roomy(self) -> dict[int, Mask]:
        return roomy_hosts(self._members, self._txn.view)

    def _one_by_one(
        self, vetoes: Mapping[str, Reason] = EMPTY, hosts: Mapping[str, Selection] = EMPTY
    ) -> tuple[VictimPlan, PreparedRequest | None]:
        """Give each member its best host, or the one in ``hosts``. Stop at a member that has none."""
        plan = VictimPlan(self._txn.fork(), [], {})
        for member in self._in_turn:
            member = refreshed(member, plan.settled.view)
            if vetoes and not plan.selections:
                member = member._replace(vetoes=FrozenDict({**vetoes, **member.vetoes}))
            given = hosts.get(member.instance)
            host, weight = (None, 0.0) if given is None else (given.host, given.weight)
            if not self._builder.add(plan, member, host, weight):
                return plan, member
        return plan, None

    def _with_everyone_gone(self) -> VictimPlan | None:
        """Find the lowest priority at which the members fit once every victim up to it is gone."""
        victims = self._all_victims
        levels = sorted({victim.priority for victim in victims})
        placed, low = None, 0
        high = probe = len(levels) - 1
        while low <= high:
            gone = [victim for victim in victims if victim.priority <= levels[probe]]
            if found := self._with_only(gone):
                placed, high = found, probe - 1
            else:
                low = probe + 1
            probe = (low + high) // 2
        if placed is None:
            return None
        plan, stuck = self._one_by_one(hosts=placed.selections)
        if stuck is None:
            return plan
        used = {selection.host for selection in placed.selections.values()}
        view = self._txn.view
        near = [
            victim
            for victim in placed.victims
            if used.intersection(view.hosts_of(victim.instance))
            or any(may_be_in_the_way(victim, member) for member in self._members)
        ]
        return self._with_only(near)

    @cached_property
    def _all_victims(self) -> list[Victim]:
        """The guests whose ending could help any member."""
        preempting = [member for member in self._members if may_preempt(member)]
        kinds = {id(member.given): member for member in preempting}.values()
        view, below = self._txn.view, max(member.request.priority for member in preempting)
        table, useful = table_of(view.columns), np.zeros(len(view.columns), np.bool_)
        if not all(hosts.any() for hosts in self._roomy.values()):
            return []
        for member in kinds:
            useful |= possible_hosts(member, view) & self._roomy[id(member.given)]
        candidates = [
            victim
            for row, is_useful in zip(table.rows, useful.tolist(), strict=True)
            for victim in row.victims
            if victim.priority < below and victim.instance not in self._names
            if is_useful or any(may_be_in_the_way(victim, member) for member in kinds)
        ]
        whole = [
            as_victim(self._txn, victim.instance) if victim.held[0].role else victim for victim in candidates
        ]
        return list(
            {
                victim.instance: victim for victim in whole if victim is not None and victim.priority < below
            }.values()
        )

    def _with_only(self, victims: list[Victim], known: VictimPlan | None = None) -> VictimPlan | None:
        """Place the members with just these victims. A large batch keeps most of the ``known`` plan."""
        members, selections = self._members, dict[str, Selection]()
        if known is not None and (host := self._only_host_to_redo(victims, known)):
            fork, base = known.settled.fork(), self._txn.host(host)
            fork.put(base)
            for instance in {held.instance for held in base.allocations} & {
                victim.instance for victim in victims
            }:
                release_on(fork, instance, [host])
            members = [member for member in members if known.selections[member.instance].host == host]
            selections = known.selections
        else:
            fork = fork_without(self._txn, [victim.instance for victim in victims])
        if members:
            outcome = self._attempt(fork, [refreshed(member, fork.view) for member in members])
            if not (placed := outcome.selections):
                if known is None and len(victims) == len(self._all_victims):
                    self._fails_with_everyone_gone = not gave_up(outcome)
                return None
            selections = selections | {selection.instance: selection for selection in placed}
        return VictimPlan(fork, victims, selections)

    def _only_host_to_redo(self, victims: list[Victim], known: VictimPlan) -> str | None:
        if len(self._members) <= _MAX_REARRANGED or any(member.move for member in self._members):
            return None
        kept = {victim.instance for victim in victims}
        (spared,) = [victim for victim in known.victims if victim.instance not in kept]
        if spared.held[0].role or any(may_be_in_the_way(spared, member) for member in self._members):
            return None
        return self._txn.view.hosts_of(spared.instance)[0]

    def _as_claims(self, plan: VictimPlan) -> Claims | None:
        return as_claims(self._txn, plan, self._members, self._in_turn, self._now)


def gave_up(outcome: Outcome) -> bool:
    reason = outcome.diagnosis and outcome.diagnosis.reason
    return reason is not None and reason.code == SEARCH_LIMIT
