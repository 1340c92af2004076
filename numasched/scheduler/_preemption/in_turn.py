"""Placing the members of a gang in turn, each with victims of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from numasched.fleet._internal import names_of
from numasched.hardware._internal import Budget
from numasched.scheduler._cycle import assume, place, place_on
from numasched.scheduler._filtering import find_feasible
from numasched.scheduler._pipeline import Pipeline
from numasched.scheduler._preemption.choosing import HostChooser, may_preempt
from numasched.scheduler._preemption.victims import Victim, cost
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Selection
from numasched.stores._internal import Transaction

# What it costs to try a member on one host, in steps of ``[numasched] search_limit``.
_STEPS_PER_TRY = 200


class VictimPlan(NamedTuple):
    #: A fork in which the victims are released and the members are placed.
    settled: Transaction
    victims: list[Victim]
    selections: dict[str, Selection]


class PlanBuilder(NamedTuple):
    pipeline: Pipeline
    now: datetime | None
    #: The instances that are never victims.
    spared: Collection[str]

    def add(
        self, plan: VictimPlan, member: PreparedRequest, host: str | None = None, weight: float = 0.0
    ) -> bool:
        """Add the member to the plan, on this host or else on its best. False if there is no room."""
        txn, now = plan.settled, self.now
        if host is None:
            placed = next(iter(place(txn, member, self.pipeline, now, explains=False).selections), None)
        else:
            placed = on_host(txn, member, host, weight, now)
        if placed is None and may_preempt(member):
            choice = HostChooser(txn, member, self.pipeline, self.spared, host).best()
            if choice is not None:
                txn.adopt(choice.search.after(choice.victims))
                plan.victims.extend(choice.victims)
                host = choice.search.host
                if held := assume(txn, refreshed(member, txn.view), host, now):
                    placed = member.selection(host, choice.weight, held)
        if placed is not None:
            plan.selections[placed.instance] = placed
        return placed is not None

    def every_plan(
        self, txn: Transaction, members: Sequence[PreparedRequest], budget: Budget
    ) -> Iterator[VictimPlan]:
        """Try each member on each host, the cheapest first. Raises `BudgetSpent`."""
        stack = [self._with_one_more(VictimPlan(txn, [], {}), members[0], budget)]
        while stack:
            plan = next(stack[-1], None)
            if plan is None:
                stack.pop()
            elif len(stack) == len(members):
                yield plan
            else:
                stack.append(self._with_one_more(plan, members[len(stack)], budget))

    def _with_one_more(
        self, plan: VictimPlan, member: PreparedRequest, budget: Budget
    ) -> Iterator[VictimPlan]:
        txn = plan.settled
        member, names = refreshed(member, txn.view), names_of(txn.view.columns)
        rows = find_feasible(member, txn.view).rows.tolist()
        if may_preempt(member):
            costs = HostChooser(txn, member, self.pipeline, self.spared).costs
            in_reach = int((costs < cost(member.request.priority, 0)).sum())
            rows += costs.argsort(kind="stable")[:in_reach].tolist()
        for row in dict.fromkeys(rows):
            budget.spend(_STEPS_PER_TRY)
            longer = VictimPlan(txn.fork(), list(plan.victims), dict(plan.selections))
            if self.add(longer, member, names[row]):
                yield longer


def on_host(
    txn: Transaction, member: PreparedRequest, host: str, weight: float, now: datetime | None
) -> Selection | None:
    held = place_on(txn, member, host, now)
    return member.selection(host, weight, held) if held else None
