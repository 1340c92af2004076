"""Redirecting the moves that would bring together members of a group whose policy is not known."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice

from numasched.hardware._internal import BudgetSpent
from numasched.planning._loose_groups import LooseGroups
from numasched.planning._make_room.moves import replay, with_request_placed
from numasched.planning._make_room.space import SearchSpace, SearchState

_HOSTS_TRIED = 16


def kept_apart(space: SearchSpace, state: SearchState, groups: LooseGroups) -> SearchState:
    """Return a plan of the same length that joins fewer members, or else ``state`` itself."""
    with contextlib.suppress(BudgetSpent):
        for index, _ in list(groups.joins(state.moves)):
            joins = set(dict(groups.joins(state.moves)))
            for other in islice(_redirected(space, state, index, groups), _HOSTS_TRIED):
                if (
                    other
                    and set(dict(groups.joins(other.moves))) < joins
                    and with_request_placed(space, other)
                ):
                    state = other
                    break
    return state


def _redirected(
    space: SearchSpace, state: SearchState, index: int, groups: LooseGroups
) -> Iterator[SearchState | None]:
    earlier, move, later = state.moves[:index], state.moves[index], state.moves[index + 1 :]
    before = replay(space, earlier)
    if before is None or any(other.instance == move.instance for other in later):
        return
    host = space.host(before, move.source)
    guest = next(guest for guest in host.movable if guest.instance == move.instance)
    excluded = {move.source, *groups.locations(move.instance, earlier).apart}
    candidates = space.candidates(before, space.kind_of(guest, host), vacant=True)
    for candidate in candidates:
        if candidate.host not in excluded:
            excluded.add(candidate.host)
            yield replay(space, (*earlier, move._replace(destination=candidate.host), *later))
