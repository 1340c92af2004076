"""The smallest changes to a refused request that would let it fit, found by trying them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import combinations, islice, takewhile

from numasched.model import Guest, Request
from numasched.scheduler._concessions import Change, Concession, concessions
from numasched.scheduler._findings import Suggestion

_MOST_SUGGESTED = 3
_MOST_CHANGES = 3
_MOST_COMBINATIONS = 400  # of each size


def suggest(
    request: Request, guest: Guest, hosts_for: Callable[[Request], int | None]
) -> tuple[Suggestion, ...]:
    """``hosts_for`` counts the hosts that could take a request, or gives None if it is invalid."""

    def changed(changes: Sequence[Change]) -> Request:
        result = request
        for change in changes:
            result = change.apply(result)
        return result

    def fits(changes: Sequence[Change]) -> bool:
        return bool(hosts_for(changed(changes)))

    def valid_part(way: Concession) -> Concession:
        """A size can shrink to where it contradicts the rest of the flavor."""
        invalid = takewhile(lambda change: hosts_for(changed([change])) is None, reversed(way))
        return way[: len(way) - len(list(invalid))]

    ways = list(filter(None, map(valid_part, concessions(request, guest))))
    for count in range(1, _MOST_CHANGES + 1):
        tried = islice(combinations(ways, count), _MOST_COMBINATIONS)
        found = [_mildest(together, fits) for together in tried if fits([way[-1] for way in together])]
        if found:
            found.sort(key=lambda changes: sum(change.size for change in changes))
            return tuple(
                Suggestion(
                    " and ".join(one.text for one in changes),
                    changed(changes),
                    hosts_for(changed(changes)) or 0,
                )
                for changes in found[:_MOST_SUGGESTED]
            )
    return ()


def _mildest(ways: Sequence[Concession], fits: Callable[[Sequence[Change]], bool]) -> list[Change]:
    """Given that the last changes fit. Bisection ends on one of those, or on one that it has seen to fit."""
    chosen = [way[-1] for way in ways]
    for place, way in enumerate(ways):
        before, after = chosen[:place], chosen[place + 1 :]
        mildest = bisect_left(way, True, hi=len(way) - 1, key=lambda one: fits([*before, one, *after]))
        chosen[place] = way[mildest]
    return chosen
