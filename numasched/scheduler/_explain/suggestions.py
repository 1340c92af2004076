"""The smallest changes to a refused request that would let it fit, found by trying them."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, islice, takewhile

from numasched.model import Guest, Host, Request
from numasched.scheduler._explain.findings import Suggestion
from numasched.scheduler._explain.relaxations import Change, Relaxation, relaxations

_MAX_SUGGESTED = 3
_MAX_CHANGES = 3
_MAX_COMBINATIONS = 400  # of each size


def suggest(
    request: Request, guest: Guest, hosts: Iterable[Host], hosts_for: Callable[[Request], int | None]
) -> tuple[Suggestion, ...]:
    """Search the relaxations. ``hosts_for`` counts a request's hosts, or gives None if it is invalid."""

    hosts_for = functools.cache(hosts_for)

    def changed(changes: Sequence[Change]) -> Request:
        result = request
        for change in changes:
            result = change.apply(result)
        return result

    def fits(changes: Sequence[Change]) -> bool:
        return bool(hosts_for(changed(changes)))

    def valid_part(relaxation: Relaxation) -> Relaxation:
        """Drop the sizes that are so small that they contradict the rest of the flavor."""
        invalid = takewhile(lambda change: hosts_for(changed([change])) is None, reversed(relaxation))
        return relaxation[: len(relaxation) - len(list(invalid))]

    options = list(filter(None, map(valid_part, relaxations(request, guest, hosts))))
    for count in range(1, _MAX_CHANGES + 1):
        tried = islice(combinations(options, count), _MAX_COMBINATIONS)
        found = [
            _mildest(together, fits)
            for together in tried
            if fits([relaxation[-1] for relaxation in together])
        ]
        if found:
            found.sort(key=lambda changes: sum(change.size for change in changes))
            return tuple(
                Suggestion(
                    " and ".join(change.text for change in changes),
                    changed(changes),
                    hosts_for(changed(changes)) or 0,
                )
                for changes in found[:_MAX_SUGGESTED]
            )
    return ()


def _mildest(options: Sequence[Relaxation], fits: Callable[[Sequence[Change]], bool]) -> list[Change]:
    """Find the mildest change of each relaxation that still fits, given that the strongest ones do."""
    chosen = [relaxation[-1] for relaxation in options]
    for place, relaxation in enumerate(options):
        before, after = chosen[:place], chosen[place + 1 :]
        mildest = bisect_left(
            relaxation, True, hi=len(relaxation) - 1, key=lambda change: fits([*before, change, *after])
        )
        chosen[place] = relaxation[mildest]
    return chosen
