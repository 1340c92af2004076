"""The fewest new hosts for a demand of few kinds, by dynamic programming over what each host could take."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from numasched.hardware._internal import Array, Budget, BudgetSpent
from numasched.model import Reason
from numasched.planning._capacity.fill import usage_key
from numasched.planning._hosts_needed.packing import Packing, instance_name

_FITS = 8_000
_MAX_TABLE_CELLS = 10_000_000
_MAX_TABLE_STEPS = 200_000_000

Counts = tuple[int, ...]
#: Each mix of guests that a host takes, with an order of arrival in which it does.
Patterns = dict[Counts, tuple[int, ...]]


class GaveUp(Exception):
    """The demand is too large or too varied."""


def fewest_hosts(start: Packing, hosts: Sequence[str], kinds: Sequence[int], most: int) -> Packing | None:
    """Put the guests that are left on these hosts and the fewest new ones. None if ``most`` are too few."""
    kinds = sorted([kind for kind in kinds if start.left[kind]], key=start.left.__getitem__)
    wanted = tuple([start.left[kind] for kind in kinds])
    cells = math.prod(number + 1 for number in wanted[:-1])
    if not kinds or cells * most > _MAX_TABLE_CELLS:
        raise GaveUp
    budget, trial = Budget(_FITS + len(hosts) * len(kinds)), start.fork()
    try:
        of_new = _patterns(trial, trial.add_host(), kinds, budget) if most else {}
        known = {name: found for name in hosts if len(found := _patterns(start, name, kinds, budget)) > 1}
    except BudgetSpent:
        raise GaveUp from None
    fullest = [_fullest(patterns) for patterns in known.values()] + [_fullest(of_new)] * most
    if cells * len(fullest) > _MAX_TABLE_CELLS or cells * sum(map(len, fullest)) > _MAX_TABLE_STEPS:
        raise GaveUp
    if (mixes := _cover(wanted, fullest, len(known))) is None:
        return None
    packing, names = start.fork(), list(known)
    for index, mix in enumerate(mixes):
        name = names[index] if index < len(names) else packing.add_host()
        mix = tuple([min(number, packing.left[kind]) for number, kind in zip(mix, kinds, strict=True)])
        arrivals = known.get(name, of_new).get(mix)
        if arrivals is None or not all(packing.place(kind, name) for kind in arrivals):
            raise GaveUp  # a rule that spans hosts is in the way
    return packing


def _patterns(packing: Packing, name: str, kinds: Sequence[int], budget: Budget) -> Patterns:
    """Try every order of arrival, since the fit chooses cells one guest at a time."""
    empty = (0,) * len(kinds)
    found: Patterns = {empty: ()}
    stack, seen = [(packing.run, empty, found[empty])], {}
    while stack:
        run, counts, arrivals = stack.pop()
        for index, kind in enumerate(kinds):
            if counts[index] == packing.left[kind]:
                continue
            budget.spend(1)
            fork, instance = run.fork(), instance_name(kind, counts[index] + 1)
            host = fork.place(fork.refresh(packing.entries[kind].prepared, instance), name)
            if not isinstance(host, Reason):
                more, usage = _one_more(counts, index), fork.txn.snapshot.view.usage(host)
                if (key := (more, usage_key(usage))) not in seen:
                    seen[key] = usage
                    found.setdefault(more, (*arrivals, kind))
                    stack.append((fork, more, (*arrivals, kind)))
    return found


def _one_more(counts: Counts, index: int) -> Counts:
    return (*counts[:index], counts[index] + 1, *counts[index + 1 :])


def _fullest(patterns: Patterns) -> list[Counts]:
    """Return the mixes to which no guest can be added."""
    return [mix for mix in patterns if not any(_one_more(mix, kind) in patterns for kind in range(len(mix)))]


def _cover(wanted: Counts, choices: Sequence[Sequence[Counts]], free_hosts: int) -> list[Counts] | None:
    """Choose a mix host by host until the demand is covered. The first ``free_hosts`` are used.

    ``tables[n][counts]`` is the most of the last kind that n hosts take beside these counts of the others.
    """
    first = np.full([number + 1 for number in wanted[:-1]] or [], -(1 << 40), np.int64)
    first[(0,) * first.ndim] = 0
    tables = [first]

    def with_mix(table: Array, mix: Counts) -> Array:
        rest = [
            np.maximum(np.arange(size) - number, 0)
            for size, number in zip(table.shape, mix[:-1], strict=True)
        ]
        return np.asarray(table[np.ix_(*rest)] + mix[-1])

    while len(tables) <= free_hosts or tables[-1][wanted[:-1]] < wanted[-1]:
        if len(tables) > len(choices):
            return None
        tables.append(
            functools.reduce(np.maximum, (with_mix(tables[-1], mix) for mix in choices[len(tables) - 1]))
        )
    mixes = []
    for table, options in reversed(list(zip(tables[:-1], choices, strict=False))):
        for mix in options:
            rest = tuple([max(number, 0) for number in map(operator.sub, wanted, mix)])
            if table[rest[:-1]] >= rest[-1]:
                mixes.append(mix)
                wanted = rest
                break
    return mixes[::-1]
