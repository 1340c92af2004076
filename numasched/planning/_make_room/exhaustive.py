"""The shortest plan, or the proof that there is none: A* over the states of the fleet.

A state's estimate is the fewest tenants that must leave any host. A move that lowers it keeps the total,
and any other raises it, so the other moves, which are nearly all, are made only when they are due.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable, Iterator

from numasched.hardware._internal import BudgetSpent
from numasched.planning._make_room.board import Board, State
from numasched.planning._make_room.sites import NEVER, Site, Tenant


class Exhaustive:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._order = itertools.count()
        # By the total that its children have at best, the deepest first.
        self._open: list[tuple[int, int, int, State, Iterator[State]]] = []
        self._seen: dict[Hashable, int] = {}
        #: No plan is shorter.
        self.lower_bound = 0

    def plan(self, most: int) -> State | None:
        """The shortest plan, if it has at most ``most`` moves and the budget lasts."""
        try:
            return self._search(most)
        except BudgetSpent:
            return None

    def _search(self, most: int) -> State | None:
        self._enter(self._board.start, 0)
        while self._open:
            self.lower_bound, _, _, state, children = self._open[0]
            if self.lower_bound > most:
                return None
            child = next(children, None)
            if child is None:
                heapq.heappop(self._open)
            elif child is state:
                return state
            else:
                self._enter(child, self.lower_bound)
        self.lower_bound = NEVER
        return None

    def _enter(self, state: State, floor: int) -> None:
        board = self._board
        board.budget.spend(1)
        key = board.identity(state)
        if self._seen.get(key, NEVER) <= state.length:
            return
        self._seen[key] = state.length
        left = board.fewest(state)
        if left == 0 and board.seated(state) is not None:
            self._queue(state, max(floor, state.length), iter([state]))
        elif left < NEVER:
            self._queue(state, max(floor, state.length + left), self._gains(state, left))
            self._queue(state, max(floor, state.length + left + 1), self._all_moves(state))

    def _queue(self, state: State, total: int, children: Iterator[State]) -> None:
        heapq.heappush(self._open, (total, -state.length, next(self._order), state, children))

    def _gains(self, state: State, left: int) -> Iterator[State]:
        board = self._board
        for site in board.nearest(state, left) if left else ():
            for tenant in board.distinct_tenants(site):
                if board.distance(state, site.without(tenant)) < left:
                    yield from self._moves_of(state, tenant, site)

    def _all_moves(self, state: State) -> Iterator[State]:
        for site in self._board.sites(state):
            for tenant in self._board.distinct_tenants(site):
                yield from self._moves_of(state, tenant, site)

    def _moves_of(self, state: State, tenant: Tenant, site: Site) -> Iterator[State]:
        board = self._board
        board.budget.spend(1)
        openings = board.openings(state, board.kind_of(tenant, site), vacant=True)
        for host in dict.fromkeys(opening.host for opening in openings):
            if host != site.name and (after := board.move(state, tenant, site.name, host)):
                yield after
