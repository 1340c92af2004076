"""Turning a gang's plan into claims, each of which waits only for guests that it may end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from numasched.model import Reason
from numasched.plugins._internal import uses_shared_providers
from numasched.scheduler._preemption.choosing import HostChoice, claim_waiting, hold_waiting, may_preempt
from numasched.scheduler._preemption.in_turn import VictimPlan, on_host
from numasched.scheduler._preemption.on_host import HostSearch
from numasched.scheduler._preemption.victims import NO_LEVEL, Victim
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction


class Claims(NamedTuple):
    txn: Transaction
    victims: list[Victim]
    selections: list[Selection]


def as_claims(
    start: Transaction,
    plan: VictimPlan,
    members: Sequence[PreparedRequest],
    in_turn: Sequence[PreparedRequest],
    now: datetime | None,
) -> Claims | None:
    """Make the claims in a fork, in the order ``in_turn``. The selections are in the order of ``members``."""
    claims = _waiting_for_fewest(start, plan, in_turn, now)
    if claims is None:
        return _waiting_for_all(start, plan, members, now)
    by_name = {selection.instance: selection for selection in claims.selections}
    return claims._replace(selections=[by_name[member.instance] for member in members])


def _candidates(start: Transaction, plan: VictimPlan) -> Callable[[PreparedRequest], list[Victim]]:
    """Return a function that gives the victims which a member may have to wait for."""
    by_host: dict[str, list[Victim]] = {}
    view = start.view
    for victim in plan.victims:
        for name in view.hosts_of(victim.instance):
            by_host.setdefault(name, []).append(victim)

    def candidates(member: PreparedRequest) -> list[Victim]:
        own = by_host.get(plan.selections[member.instance].host, [])
        if member.request.server_group is None and not uses_shared_providers(member.request):
            return own
        return own + [
            victim for victim in plan.victims if may_be_in_the_way(victim, member) and victim not in own
        ]

    return candidates


def _waiting_for_fewest(
    start: Transaction, plan: VictimPlan, members: Sequence[PreparedRequest], now: datetime | None
) -> Claims | None:
    txn, candidates, selections = start.fork(), _candidates(start, plan), dict[str, Selection]()
    for member in members:
        member, planned = refreshed(member, txn.view), plan.selections[member.instance]
        placed: Selection | Reason | None = on_host(txn, member, planned.host, planned.weight, now)
        if placed is None:
            search = HostSearch(txn, member, planned.host)
            if victims := search.fewest([victim for victim in candidates(member) if may_end(member, victim)]):
                placed = claim_waiting(txn, member, HostChoice(search, victims, planned.weight), now)
        if not placed:
            return None
        selections[placed.instance] = placed
    return Claims(txn, plan.victims, list(selections.values()))


def _waiting_for_all(
    start: Transaction, plan: VictimPlan, members: Sequence[PreparedRequest], now: datetime | None
) -> Claims | None:
    """Take the plan's own allocations. This is for when fitting the members one by one fails."""
    txn, candidates, selections = start.fork(), _candidates(start, plan), []
    for member in members:
        planned, victims = plan.selections[member.instance], candidates(member)
        if not all(may_end(member, victim) for victim in victims):
            return None
        selections.append(
            hold_waiting(txn, member, planned.host, planned.allocation, victims, planned.weight, now)
        )
    return Claims(txn, plan.victims, selections)


def preempts_below(member: PreparedRequest) -> int:
    """Return the priority below which the member may end guests."""
    return member.request.priority if may_preempt(member) else NO_LEVEL


def may_end(member: PreparedRequest, victim: Victim) -> bool:
    return victim.priority < preempts_below(member)


def may_be_in_the_way(victim: Victim, member: PreparedRequest) -> bool:
    """Tell whether the victim could matter to the member from another host."""
    group, held = member.request.server_group, victim.held[0]
    if group is not None and held.server_group == group.name:
        return True
    return bool(held.providers) and uses_shared_providers(member.request)
