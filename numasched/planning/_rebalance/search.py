"""The searches for a gain: greedy, breadth-first for small fleets, and dropping needless moves."""

from __future__ import annotations

import contextlib
import functools
import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from numasched.hardware._internal import Amounts, Budget, BudgetSpent, Pool
from numasched.model._internal import MEMORY_MB
from numasched.planning._capacity.fill import HostFiller
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room.exhaustive import all_moves
from numasched.planning._make_room.greedy import GreedyLimits, clear, share_closed
from numasched.planning._make_room.hosts import NEVER, HostSnapshot, MovableGuest
from numasched.planning._make_room.kinds import GuestKind
from numasched.planning._make_room.moves import move_guest, replay
from numasched.planning._make_room.space import Migration, SearchSpace, SearchState
from numasched.planning._plan import Progress

_DESTINATIONS_TRIED = 64
_MOVES_REMEMBERED = 24
_HOSTS_REMEMBERED = 8
_ROUNDS = 4
_CHAINS_THAT_MAY_FAIL = 32
_STEPS_FOR_A_CHAIN = 300
_EXHAUSTIVE_GUESTS = 32
_EXHAUSTIVE_STEPS = 3_000
_MOVES_ALWAYS_REPLAYED = 24


class _LeastLoss(NamedTuple):
    """The best ``hosts`` for a kind of guest that cost every host some room, after ``length`` moves."""

    length: int
    hosts: list[str]


class GainSearch:
    """Counts the wanted guests host by host, as `capacity` does."""

    def __init__(self, space: SearchSpace, filler: HostFiller, groups: LooseGroups, max_moves: int) -> None:
        self._space = space
        self._groups = groups
        self._max_moves = max_moves
        self._full = functools.cache(lambda host: filler.until_full(host.host))
        self._losses: dict[tuple[GuestKind, HostSnapshot], int] = {}
        self._least_loss: dict[GuestKind, _LeastLoss] = {}
        self._chains_left = _CHAINS_THAT_MAY_FAIL
        self._settled = 0  # the moves that the greedy search will not take back

    def count_on(self, host: HostSnapshot) -> int:
        return self._full(host).guests

    def gain(self, state: SearchState) -> int:
        start = self._space.start
        return sum([self._gain_on(name, start, state) for name in state.changed])

    def _gain_on(self, name: str, before: SearchState, after: SearchState) -> int:
        return self.count_on(self._space.host(after, name)) - self.count_on(self._space.host(before, name))

    def _filled(self, host: HostSnapshot) -> HostSnapshot:
        """Return the host as full of wanted guests, so that its gaps are those for one more."""
        return host.with_more(host.host, self._full(host).usage)

    def greedy(self, progress: Progress) -> SearchState:
        """Again and again, make room for one more on the host where that takes the fewest moves."""
        state, length = self._space.start, -1
        for _ in range(_ROUNDS):  # a host that failed may open after other moves
            if not length < state.length < self._max_moves:
                break
            length = state.length
            queue = [entry for host in self._space.hosts(state) for entry in self._queue_entries(host)]
            heapq.heapify(queue)
            while queue:
                moves, guests, name = heapq.heappop(queue)
                if state.length + moves > self._max_moves:
                    break
                if (after := self._open(state, name)) is None:
                    continue
                if after.length - state.length > moves:
                    heapq.heappush(queue, (after.length - state.length, guests, name))
                else:
                    state, self._settled = after, after.length
                    for entry in self._queue_entries(self._space.host(state, name)):
                        heapq.heappush(queue, entry)
                    progress(state.length, self._max_moves)
        return state

    def _queue_entries(self, host: HostSnapshot) -> Iterator[tuple[int, int, str]]:
        """Yield the host's place in the queue, unless no moves could open it."""
        candidates = self._filled(host).candidates(self._space.wanted) if host.movable else []
        if candidates and self._space.could_take(self._space.wanted, host.name):
            yield max(candidates[0].min_moves, 1), len(host.movable), host.name

    def _open(self, state: SearchState, name: str) -> SearchState | None:
        """Return the nearest state found in which this host has gained more than the others have lost."""
        space, best, limit = self._space, None, self._max_moves
        host = space.host(state, name)
        candidates = self._filled(host).candidates(space.wanted)
        for candidate in candidates:
            within_limit = state.length + max(candidate.min_moves, 1) <= limit
            if within_limit and (found := self._clear(state, name, candidate.amounts, limit)):
                best, limit = found, found.length - 1
        if best is None and candidates and not self.count_on(host) and self._chains_left:
            with self._budget(_STEPS_FOR_A_CHAIN):  # guests may have to make way for those that leave
                found = clear(space, state, space.wanted, candidates[0], GreedyLimits(limit))
                best = found if found and self.gain(found) > self.gain(state) else None
            self._chains_left -= best is None
        return best

    @contextlib.contextmanager
    def _budget(self, steps: int) -> Iterator[None]:
        self._space.budget = Budget(steps)
        with contextlib.suppress(BudgetSpent):
            yield
        self._space.budget = Budget(NEVER)

    def _clear(self, start: SearchState, name: str, amounts: Amounts, limit: int) -> SearchState | None:
        """Move the cheapest guests off the host until it has gained more than their new hosts have lost."""
        state, lost = start, 0
        while self._gain_on(name, start, state) <= lost:
            host, options = self._space.host(state, name), []
            for guest in self._helpful(host, amounts):
                if found := self._destination(state, guest, host):
                    loss, destination = found
                    options.append((loss, destination, guest))
                    if loss <= 0:
                        break
            if not options:
                return None
            loss, destination, guest = min(options, key=itemgetter(0))
            after = move_guest(self._space, state, guest, name, destination)
            if after is None or after.length > limit:
                return None
            state, lost = after, lost + loss
        return state

    def _helpful(self, host: HostSnapshot, amounts: Amounts) -> list[MovableGuest]:
        """Return one guest of each class whose leaving helps, by how much and then the smallest first."""
        gaps, guests = self._filled(host).gaps(amounts), [alike[0] for alike in self._space.classes(host)]
        guests.sort(key=lambda guest: guest.frees(Pool(MEMORY_MB)))
        if not gaps:  # a filter or a relation between devices is in the way
            return sorted(guests, key=lambda guest: -self.count_on(host.without(guest)))
        return sorted([g for g in guests if share_closed(g, gaps)], key=lambda g: -share_closed(g, gaps))

    def _destination(
        self, state: SearchState, guest: MovableGuest, host: HostSnapshot
    ) -> tuple[int, str] | None:
        """Return the least loss with which a host takes the guest, and the tightest such host."""
        space, kind = self._space, self._space.kind_of(guest, host)
        closed = {host.name}
        if guest.instance in self._groups:
            closed.update(self._groups.locations(guest.instance, state.moves).apart)

        def losses(names: Iterable[str]) -> list[tuple[int, str]]:
            found, seen = [], set(closed)
            for name in islice((name for name in names if name not in seen), _DESTINATIONS_TRIED):
                seen.add(name)
                found.append((self._loss(state, guest, host, name), name))
                if found[-1][0] <= 0:
                    break
            return sorted([pair for pair in found if pair[0] < NEVER], key=itemgetter(0))

        # If such a guest cost every host some room a few moves ago, only changed hosts can do better.
        known = self._least_loss.get(kind)
        if known is not None and known.length + _MOVES_REMEMBERED > state.length:
            changed = [
                name for move in state.moves[known.length :] for name in (move.destination, move.source)
            ]
            if (found := losses([*changed, *known.hosts])) or not known.hosts:
                return found[0] if found else None
        found = losses(candidate.host for candidate in space.candidates(state, kind, vacant=True))
        if (not found or found[0][0] > 0) and len(state.changed) > _DESTINATIONS_TRIED:
            self._least_loss[kind] = _LeastLoss(
                self._settled, [name for _, name in found[:_HOSTS_REMEMBERED]]
            )
        return found[0] if found else None

    def _loss(self, state: SearchState, guest: MovableGuest, host: HostSnapshot, name: str) -> int:
        kind, target = self._space.kind_of(guest, host), self._space.host(state, name)
        if (kind, target) in self._losses:
            return self._losses[kind, target]
        after = move_guest(self._space, state, guest, host.name, name) if target.vacancies(kind) else None
        loss = NEVER if after is None else -self._gain_on(name, state, after)
        if _has_local_verdicts(kind):
            self._losses[kind, target] = loss
        return loss

    def exhaustive(self, known: SearchState) -> SearchState:
        """In a small fleet, look through all short plans for a greater gain, or the same in fewer moves."""
        space, best = self._space, (self.gain(known), -known.length)
        if sum([len(host.host.allocations) for host in space.hosts(space.start)]) > _EXHAUSTIVE_GUESTS:
            return known
        queue, seen = deque([space.start]), {space.signature(space.start)}
        with self._budget(_EXHAUSTIVE_STEPS):
            while queue and (parent := queue.popleft()).length < self._max_moves:
                for state in all_moves(space, parent):
                    if state.length <= self._max_moves and (key := space.signature(state)) not in seen:
                        seen.add(key)
                        queue.append(state)
                        if (score := (self.gain(state), -state.length)) > best:
                            known, best = state, score
        return known

    def without_needless_moves(
        self, state: SearchState, gain_of: Callable[[SearchState], int]
    ) -> SearchState:
        """Drop each guest's moves, or its detour, if the plan gains as much without."""
        gain, length = gain_of(state), NEVER
        while state.length < length:
            length = state.length
            for instance in dict.fromkeys(move.instance for move in reversed(state.moves)):
                for moves in self._shorter_plans(state, instance, thorough=gain_of != self.gain):
                    shorter = replay(self._space, moves)
                    if shorter is not None and (kept := gain_of(shorter)) >= gain:
                        state, gain = shorter, kept
                        break
        return state

    def _shorter_plans(self, state: SearchState, instance: str, thorough: bool) -> Iterator[list[Migration]]:
        own = [move for move in state.moves if move.instance == instance]
        if len(own) == 1 and not thorough and self._is_plainly_needed(state, own[0]):
            return
        yield [move for move in state.moves if move.instance != instance]
        if len(own) > 1 and own[0].source != own[-1].destination:
            direct = own[0]._replace(destination=own[-1].destination)
            for kept in (own[0], own[-1]):
                yield [direct if m is kept else m for m in state.moves if m is kept or m.instance != instance]

    def _is_plainly_needed(self, state: SearchState, move: Migration) -> bool:
        """Tell from the move's two hosts alone, which spares replaying a long plan for each of its moves."""
        if state.length <= _MOVES_ALWAYS_REPLAYED:
            return False
        space, start, name = self._space, self._space.start, move.source
        source = space.host(start, name)
        for other in state.moves:
            if other.source == name and other is not move:
                source = source.without_all({other.instance})
            elif other.destination == name:
                origin = space.host(start, other.source)
                guest = next((guest for guest in origin.movable if guest.instance == other.instance), None)
                if guest is None or not _has_local_verdicts(space.kind_of(guest, origin)):
                    return False
                alone = SearchState(start.run.fork(source.host), {name: source}, ())
                if (after := move_guest(space, alone, guest, origin.name, name)) is None:
                    return True
                source = space.host(after, name)
        destination = space.host(state, move.destination)
        without = self.count_on(source) + self.count_on(destination.without_all({move.instance}))
        return without < self.count_on(space.host(state, name)) + self.count_on(destination)


def _has_local_verdicts(kind: GuestKind) -> bool:
    """Whether a host's verdict on such a guest depends on that host alone."""
    return not (kind.request.server_group or kind.request.hinted_hosts or kind.reads_whole_fleet)
