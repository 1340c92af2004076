"""Preempting for a batch or a gang: all or none, and no victim to spare.

The victims are chosen in a fork where they are really released. The claims are then made again beside them,
each waiting only for those that it needs. Members may share a victim that makes room for several.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from numasched.fleet._internal import names_of
from numasched.hardware._internal import Mask
from numasched.model import Code, Reason
from numasched.model._internal import EMPTY, FrozenDict
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._cycle import Outcome, assume, place, place_on
from numasched.scheduler._gang.members import in_hint_order, name_of, with_common_scopes
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._preemption.choosing import (
    Choice,
    Chooser,
    claim_waiting,
    hold_waiting,
    may_preempt,
    possible_hosts,
)
from numasched.scheduler._preemption.domains import affinity_domains, roomy_hosts
from numasched.scheduler._preemption.on_host import HostSearch, without_spares
from numasched.scheduler._preemption.table import table_of
from numasched.scheduler._preemption.victims import Victim, as_victim, cost_of, release_on, without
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


class Plan(NamedTuple):
    #: A fork in which the victims are released and the members are placed.
    settled: Transaction
    victims: list[Victim]
    selections: dict[str, Selection]


class Claims(NamedTuple):
    txn: Transaction
    victims: list[Victim]
    selections: list[Selection]


class Together:
    def __init__(
        self,
        txn: Transaction,
        members: Sequence[PreparedRequest],
        attempt: Attempt,
        pipeline: Pipeline,
        now: datetime | None,
    ) -> None:
        members = with_common_scopes(members)
        self._txn, self._members, self._attempt, self._pipeline, self._now = (
            txn,
            members,
            attempt,
            pipeline,
            now,
        )
        self._names = frozenset(map(name_of, members))
        # In this order, whatever room is freed for a member is of guests that the later ones may end too.
        self._in_turn = sorted(
            in_hint_order(members), key=lambda member: (may_preempt(member), member.request.priority)
        )
        #: The first member that found no host, and the fork in which it looked.
        self.stuck: tuple[Transaction, PreparedRequest] = txn, members[0]

    def claims(self) -> Claims | None:
        plan = self._in_best_domain() or self._with_everyone_gone()
        if plan is None:
            return None
        best = plan
        # Otherwise an arrangement may have a member wait for a guest that it may not end.
        alike = len({(may_preempt(member), member.request.priority) for member in self._members}) == 1

        def suffice(victims: list[Victim]) -> bool:
            nonlocal best
            if (smaller := self._with_only(victims, best)) and (alike or self._as_claims(smaller)):
                best = smaller
            return best is smaller

        without_spares(sorted(plan.victims, key=lambda victim: victim.priority), suffice)
        return self._as_claims(best)

    def _in_best_domain(self) -> Plan | None:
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
            placed = plan.selections.get(name_of(first))
            if placed is None or domains is None:
                break
            excluded |= domains == domains[names.index(placed.host)]
        return best

    @cached_property
    def _roomy(self) -> dict[int, Mask]:
        return roomy_hosts(self._members, self._txn.view)

    def _one_by_one(
        self, vetoes: Mapping[str, Reason] = EMPTY, hosts: Mapping[str, Selection] = EMPTY
    ) -> tuple[Plan, PreparedRequest | None]:
        """Give each member its best host, or the one in ``hosts``. Stop at a member that has none."""
        plan = Plan(self._txn.fork(), [], {})
        txn, now = plan.settled, self._now
        for member in self._in_turn:
            member = refreshed(member, txn.view)
            if vetoes and not plan.selections:
                member = member._replace(vetoes=FrozenDict({**vetoes, **member.vetoes}))
            given = hosts.get(name_of(member))
            if given is None:
                placed = next(iter(place(txn, member, self._pipeline, now, explains=False).selections), None)
            else:
                placed = _on_host(txn, member, given, now)
            if placed is None and may_preempt(member):
                choice = Chooser(
                    txn, member, self._pipeline, self._names, given.host if given else None
                ).best()
                if choice is not None:
                    txn.adopt(choice.search.after(choice.victims))
                    plan.victims.extend(choice.victims)
                    host = choice.search.host
                    if held := assume(txn, refreshed(member, txn.view), host, now):
                        placed = Selection(held.instance, host, choice.weight, held, (), member.given)
            if placed is None:
                return plan, member
            plan.selections[placed.instance] = placed
        return plan, None

    def _with_everyone_gone(self) -> Plan | None:
        """Let the ordinary search find an arrangement, without any guest up to ever higher priorities."""
        victims = self._all_victims()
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
            or any(_may_be_in_the_way(victim, member) for member in self._members)
        ]
        return self._with_only(near)

    def _all_victims(self) -> list[Victim]:
        """Return the guests whose ending could help any member."""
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
            if is_useful or any(_may_be_in_the_way(victim, member) for member in kinds)
        ]
        whole = [as_victim(self._txn, v.instance) if v.held[0].role else v for v in candidates]
        return list({v.instance: v for v in whole if v is not None and v.priority < below}.values())

    def _with_only(self, victims: list[Victim], known: Plan | None = None) -> Plan | None:
        """Place the members with just these victims. A large batch keeps most of the ``known`` plan."""
        members, selections = self._members, dict[str, Selection]()
        if known is not None and (host := self._only_host_to_redo(victims, known)):
            fork, base = known.settled.fork(), self._txn.host(host)
            fork.put(base)
            for instance in {held.instance for held in base.allocations} & {v.instance for v in victims}:
                release_on(fork, instance, [host])
            members = [member for member in members if known.selections[name_of(member)].host == host]
            selections = known.selections
        else:
            fork = without(self._txn, [victim.instance for victim in victims])
        if members:
            placed = self._attempt(fork, [refreshed(member, fork.view) for member in members]).selections
            if not placed:
                return None
            selections = selections | {selection.instance: selection for selection in placed}
        return Plan(fork, victims, selections)

    def _only_host_to_redo(self, victims: list[Victim], known: Plan) -> str | None:
        if len(self._members) <= _MAX_REARRANGED or any(member.move for member in self._members):
            return None
        kept = {victim.instance for victim in victims}
        (spared,) = [victim for victim in known.victims if victim.instance not in kept]
        if spared.held[0].role or any(_may_be_in_the_way(spared, member) for member in self._members):
            return None
        return self._txn.view.hosts_of(spared.instance)[0]

    def _as_claims(self, plan: Plan) -> Claims | None:
        return self._waiting_for_fewest(plan) or self._waiting_for_all(plan)

    def _candidates(self, plan: Plan) -> Callable[[PreparedRequest], list[Victim]]:
        """Return a function that gives the victims which a member may have to wait for."""
        by_host: dict[str, list[Victim]] = {}
        view = self._txn.view
        for victim in plan.victims:
            for name in view.hosts_of(victim.instance):
                by_host.setdefault(name, []).append(victim)

        def candidates(member: PreparedRequest) -> list[Victim]:
            own = by_host.get(plan.selections[name_of(member)].host, [])
            if member.request.server_group is None and not uses_shared_providers(member.request):
                return own
            return own + [v for v in plan.victims if _may_be_in_the_way(v, member) and v not in own]

        return candidates

    def _waiting_for_fewest(self, plan: Plan) -> Claims | None:
        txn, candidates, selections = self._txn.fork(), self._candidates(plan), dict[str, Selection]()
        for member in self._in_turn:
            member, planned = refreshed(member, txn.view), plan.selections[name_of(member)]
            placed: Selection | Reason | None = _on_host(txn, member, planned, self._now)
            if placed is None:
                search = HostSearch(txn, member, planned.host)
                if victims := search.fewest([v for v in candidates(member) if _may_end(member, v)]):
                    placed = claim_waiting(txn, member, Choice(search, victims, planned.weight), self._now)
            if not placed:
                return None
            selections[placed.instance] = placed
        return Claims(txn, plan.victims, [selections[name_of(member)] for member in self._members])

    def _waiting_for_all(self, plan: Plan) -> Claims | None:
        """Take the plan's own allocations, where fitting them one by one does not arrive at any."""
        txn, candidates, selections = self._txn.fork(), self._candidates(plan), []
        for member in self._members:
            planned, victims = plan.selections[name_of(member)], candidates(member)
            if not all(_may_end(member, victim) for victim in victims):
                return None
            selections.append(
                hold_waiting(
                    txn, member, planned.host, planned.allocation, victims, planned.weight, self._now
                )
            )
        return Claims(txn, plan.victims, selections)


def _may_end(member: PreparedRequest, victim: Victim) -> bool:
    return may_preempt(member) and victim.priority < member.request.priority


def _may_be_in_the_way(victim: Victim, member: PreparedRequest) -> bool:
    """Tell whether the victim could matter to the member from another host."""
    group, held = member.request.server_group, victim.held[0]
    if group is not None and held.server_group == group.name:
        return True
    return bool(held.providers) and uses_shared_providers(member.request)


def _on_host(
    txn: Transaction, member: PreparedRequest, planned: Selection, now: datetime | None
) -> Selection | None:
    held = place_on(txn, member, planned.host, now)
    return Selection(held.instance, planned.host, planned.weight, held, (), member.given) if held else None
