"""An A* search over the states of the fleet, which finds the shortest plan or proves that there is none.

The heuristic is the fewest guests that must leave any one host. A move that lowers it keeps the estimated
total, and every other move raises the total. Nearly all moves are of the second sort, so they are generated
only when the search reaches that higher total.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable, Iterator

from numasched.hardware._internal import BudgetSpent
from numasched.planning._make_room.hosts import NEVER, HostSnapshot, MovableGuest
from numasched.planning._make_room.moves import move_guest, with_request_placed
from numasched.planning._make_room.space import SearchSpace, SearchState


class ExhaustiveSearch:
    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._order = itertools.count()
        # A heap of states, by the lowest total that their children can have and then by depth.
        self._open: list[tuple[int, int, int, SearchState, Iterator[SearchState]]] = []
        self._seen: dict[Hashable, int] = {}
        #: No plan has fewer moves than this.
        self.lower_bound = 0

    def plan(self, max_moves: int) -> SearchState | None:
        """Return the shortest plan, if it has at most ``max_moves`` moves and the budget lasts."""
        try:
            return self._search(max_moves)
        except BudgetSpent:
            return None

    def _search(self, max_moves: int) -> SearchState | None:
        self._visit(self._space.start, 0)
        while self._open:
            self.lower_bound, _, _, state, children = self._open[0]
            if self.lower_bound > max_moves:
                return None
            child = next(children, None)
            if child is None:
                heapq.heappop(self._open)
            elif child is state:
                return state
            else:
                self._visit(child, self.lower_bound)
        self.lower_bound = NEVER
        return None

    def _visit(self, state: SearchState, floor: int) -> None:
        space = self._space
        space.budget.spend(1)
        key = space.signature(state)
        if self._seen.get(key, NEVER) <= state.length:
            return
        self._seen[key] = state.length
        estimate = space.min_moves(state)
        if estimate == 0 and with_request_placed(space, state) is not None:
            self._queue(state, max(floor, state.length), iter([state]))
        elif estimate < NEVER:
            self._queue(state, max(floor, state.length + estimate), self._helpful_moves(state, estimate))
            self._queue(state, max(floor, state.length + estimate + 1), all_moves(space, state))

    def _queue(self, state: SearchState, total: int, children: Iterator[SearchState]) -> None:
        heapq.heappush(self._open, (total, -state.length, next(self._order), state, children))

    def _helpful_moves(self, state: SearchState, estimate: int) -> Iterator[SearchState]:
        space = self._space
        for host in space.hosts_within(state, estimate) if estimate else ():
            for guest in space.distinct_guests(host):
                if space.min_moves_on(state, host.without(guest)) < estimate:
                    yield from _moves_of(space, state, guest, host)


def all_moves(space: SearchSpace, state: SearchState) -> Iterator[SearchState]:
    for host in space.hosts(state):
        for guest in space.distinct_guests(host):
            yield from _moves_of(space, state, guest, host)


def _moves_of(
    space: SearchSpace, state: SearchState, guest: MovableGuest, host: HostSnapshot
) -> Iterator[SearchState]:
    space.budget.spend(1)
    candidates = space.candidates(state, space.kind_of(guest, host), vacant=True)
    for name in dict.fromkeys(candidate.host for candidate in candidates):
        if name != host.name and (after := move_guest(space, state, guest, host.name, name)):
            yield after
