"""Other destinations for the moves of a plan that would join members of a group without a known policy."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice

from numasched.hardware._internal import BudgetSpent
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room.board import Board, State

_HOSTS_TRIED = 16


def kept_apart(board: Board, state: State, groups: LooseGroups) -> State:
    """A plan of the same length. It is the same object if no better one is found."""
    with contextlib.suppress(BudgetSpent):
        for index, _ in list(groups.joins(state.steps)):
            joins = set(dict(groups.joins(state.steps)))
            for other in islice(_redirected(board, state, index, groups), _HOSTS_TRIED):
                if other and set(dict(groups.joins(other.steps))) < joins and board.seated(other):
                    state = other
                    break
    return state


def _redirected(board: Board, state: State, index: int, groups: LooseGroups) -> Iterator[State | None]:
    earlier, step, later = state.steps[:index], state.steps[index], state.steps[index + 1 :]
    before = board.replay(earlier)
    if before is None or any(each.instance == step.instance for each in later):
        return
    site = board.site(before, step.source)
    tenant = next(each for each in site.tenants if each.instance == step.instance)
    shunned = {step.source, *groups.company(step.instance, earlier)[0]}
    openings = board.openings(before, board.kind_of(tenant, site), vacant=True)
    for opening in openings:
        if opening.host not in shunned:
            shunned.add(opening.host)
            yield board.replay((*earlier, step._replace(destination=opening.host), *later))
