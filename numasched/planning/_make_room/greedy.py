"""A good plan, quickly: clear the most promising hosts, always moving whoever frees most for each move."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from numasched.hardware._internal import BudgetSpent
from numasched.planning._make_room.amounts import RESOURCE, Amounts, Measure
from numasched.planning._make_room.board import Board, State, Step
from numasched.planning._make_room.kinds import Kind
from numasched.planning._make_room.sites import Opening, Site, Tenant

# How many hosts a guest tries to clear for itself: with plain moves, and then with chains of their own.
_HOSTS_TRIED = (8, 2)
_TRIES_WITHOUT_GAIN = 8


class Scope(NamedTuple):
    """What a search may do."""

    most: int  # moves, in all
    closed: frozenset[str] = frozenset()  # hosts that take no guest
    stuck: frozenset[Kind] = frozenset()  # guests that are not worth moving
    chain: int = len(_HOSTS_TRIED)  # how far a guest's need for room may be passed on


def greedy_plan(board: Board, start: State, scope: Scope) -> State | None:
    """A state in which the request fits."""
    best, tries = None, 0
    with contextlib.suppress(BudgetSpent):
        for opening in board.openings(start, board.wanted):
            if start.length + opening.fewest > scope.most or tries == _TRIES_WITHOUT_GAIN:
                break
            found = clear(board, start, board.wanted, opening, scope)
            if found is not None:
                best, scope, tries = found, scope._replace(most=found.length - 1), 0
            if best is not None and scope.most < start.length + opening.fewest:
                break  # the next opening is no better, and may be costly to find
            tries += best is not None
    return best


def clear(
    board: Board, state: State, kind: Kind, opening: Opening, scope: Scope, instance: str | None = None
) -> State | None:
    """Move tenants off the opening's host until a guest of this kind fits there."""
    scope = scope._replace(closed=scope.closed | {opening.host})
    while not board.admits(state, kind, site := board.site(state, opening.host), instance):
        if state.length + max(site.fewest(opening.amounts), 1) > scope.most:
            return None
        worth = _worth(board, state, kind, site, opening.amounts, instance)
        for tenant in _by_yield(board, state, site, worth, scope):
            if board.kind_of(tenant, site) in scope.stuck:
                continue
            if after := _rehouse(board, state, tenant, site, scope):
                state = after
                break
            scope = scope._replace(stuck=scope.stuck | {board.kind_of(tenant, site)})
        else:
            return None
    return state


def _worth(
    board: Board, state: State, kind: Kind, site: Site, amounts: Amounts, instance: str | None
) -> list[tuple[float, Tenant]]:
    """The tenants whose leaving helps, with how much."""
    gaps = site.gaps(amounts)
    if not gaps:
        return _in_the_way(board, state, kind, site, instance)
    shares = [(_share_closed(alike[0], gaps), alike[0]) for alike in board.classes(site)]
    return [(share, tenant) for share, tenant in shares if share]


def _share_closed(tenant: Tenant, gaps: dict[Measure, int]) -> float:
    return sum([min(tenant.holding.frees(measure), gap) / gap for measure, gap in gaps.items()])


def _in_the_way(
    board: Board, state: State, kind: Kind, site: Site, instance: str | None
) -> list[tuple[float, Tenant]]:
    """The amounts are there, so only the scheduler can tell who must leave."""

    def fits_without(leaving: set[str]) -> bool:
        return board.admits(state, kind, site.less(leaving), instance)

    alone = [(1.0, tenant) for tenant in site.tenants if fits_without({tenant.instance})]
    leaving = {tenant.instance for tenant in site.tenants}
    if alone or not fits_without(leaving):
        return alone
    for tenant in sorted(site.tenants, key=_size):
        if fits_without(leaving - {tenant.instance}):
            leaving.remove(tenant.instance)
    return [(1.0, tenant) for tenant in site.tenants if tenant.instance in leaving]


def _size(tenant: Tenant) -> int:
    return tenant.holding.frees((RESOURCE, "MEMORY_MB"))


def _by_yield(
    board: Board, state: State, site: Site, worth: list[tuple[float, Tenant]], scope: Scope
) -> Iterator[Tenant]:
    """By worth for each move that it would take. That is looked up only for those that could be best."""
    queue = [(share, 0, tenant) for share, tenant in worth if board.kind_of(tenant, site) not in scope.stuck]
    while queue:
        queue.sort(key=lambda entry: (entry[0], -entry[1], -_size(entry[2])))
        share, moves, tenant = queue.pop()
        if moves:
            yield tenant
        elif home := next(_homes(board, state, board.kind_of(tenant, site), scope, not scope.chain), None):
            if home.fewest:
                queue.append((share / (1 + home.fewest), 1 + home.fewest, tenant))
            else:
                yield tenant


def _homes(board: Board, state: State, kind: Kind, scope: Scope, vacant: bool) -> Iterator[Opening]:
    board.budget.spend(1)
    return (each for each in board.openings(state, kind, vacant) if each.host not in scope.closed)


def _rehouse(board: Board, state: State, tenant: Tenant, site: Site, scope: Scope) -> State | None:
    kind = board.kind_of(tenant, site)
    for opening in _homes(board, state, kind, scope, vacant=True):
        if after := board.move(state, tenant, site.name, opening.host):
            return after
    for chain, hosts in enumerate(_HOSTS_TRIED[: scope.chain]):
        # To move a like guest out of the way would only pass the problem on.
        inner = Scope(scope.most - 1, scope.closed, scope.stuck | {kind}, chain)
        for opening in islice(_homes(board, state, kind, scope, vacant=False), hosts):
            if ready := clear(board, state, kind, opening, inner, tenant.instance):
                return board.move(ready, tenant, site.name, opening.host)
    return None


def without_needless_moves(board: Board, state: State) -> State:
    """An early move may have been overtaken by later ones. Drop each that the plan works without."""
    with contextlib.suppress(BudgetSpent):
        for step in reversed(state.steps):
            end = board.seated(state)
            assert end is not None
            held = {(RESOURCE, name): n for name, n in step.allocation.resources.items()}
            if board.site(end, step.source).gaps(held):
                continue
            shorter = board.replay(each for each in state.steps if each.instance != step.instance)
            if shorter is not None and board.seated(shorter) is not None:
                state = shorter
    return state


def without_detours(board: Board, state: State) -> State | None:
    """Each guest goes straight to where it ends, if the scheduler allows that."""
    direct: dict[str, Step] = {}
    for step in state.steps:
        direct[step.instance] = direct.pop(step.instance, step)._replace(destination=step.destination)
    with contextlib.suppress(BudgetSpent):
        return board.replay(step for step in direct.values() if step.source != step.destination)
    return None
