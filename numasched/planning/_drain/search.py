"""A backtracking search that gives each evacuee a host, in forks of a dry run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from numasched.hardware._internal import Pool, Usage, free
from numasched.model import Code, Reason
from numasched.model._internal import MEMORY_MB, PCPU, VCPU
from numasched.planning._bounds import could_hold, shortfall
from numasched.planning._drain.evacuees import Evacuee
from numasched.planning._loose_groups import LooseGroups
from numasched.scheduler._internal import DryRun

NO_ARRANGEMENT = Code("no-arrangement", "it fits alone, but in no arrangement together with the other guests")
NONE_FOUND = Code("none-found", "it fits alone, and no arrangement with the other guests was found")

_STEPS_FOR_AN_ORDER = 200

#: Each guest with its destination, in an order that is valid.
Arrangement = list[tuple[Evacuee, str]]


class _Packing(NamedTuple):
    """The fleet after some moves, and each destination's new guests in their order of arrival."""

    run: DryRun
    arrivals: Mapping[str, tuple[Evacuee, ...]]


class PackingSearch:
    """Serves any number of searches from one dry run, which it never changes.

    `backtrack` tries the hosts with the highest ``preference`` first, and the tightest among those.
    """

    def __init__(
        self,
        run: DryRun,
        groups: LooseGroups | None = None,
        preference: Callable[[str], float] = lambda host: 0,
    ) -> None:
        self.run = run
        self._preference = preference
        self._groups = groups
        self._start = _Packing(run, {})
        self._steps_left = 0
        self._incomplete = False
        self._last_hosts: dict[object, str] = {}  # by size of guest

    def first_fit(self, evacuees: Sequence[Evacuee]) -> list[Evacuee]:
        """Send each guest in turn to the first host that takes it, and return those that are left."""
        packing, left = self._start, []
        for evacuee in evacuees:
            for name in self._likely_hosts(evacuee):
                if after := self._add(packing, evacuee, name):
                    packing, self._last_hosts[evacuee.size] = after, name
                    break
            else:
                left.append(evacuee)
        return left

    def _likely_hosts(self, evacuee: Evacuee) -> Iterator[str]:
        """Start with the host that took the last guest of this size, which mostly saves ranking the fleet."""
        last = self._last_hosts.get(evacuee.size)
        if last is not None:
            yield last
        yield from (ranked.host for ranked in evacuee.ranking if ranked.host != last)

    def backtrack(self, evacuees: Sequence[Evacuee], steps: int) -> Arrangement | Reason:
        """Return an arrangement of all the guests. Any reason but `NONE_FOUND` proves that there is none."""
        self._steps_left, self._incomplete = steps, False
        candidates = {evacuee: frozenset(ranked.host for ranked in evacuee.ranking) for evacuee in evacuees}
        usages = {name: self._usage(name) for name in set().union(*candidates.values())}
        lack = shortfall(
            [evacuee.variants[-1].guest for evacuee in evacuees], list(candidates.values()), usages
        )
        if lack is not None:
            return lack
        room = {
            name: (
                -self._preference(name),
                *[max(free(usage, Pool(resource)), 0) for resource in (PCPU, VCPU, MEMORY_MB)],
                name,
            )
            for name, usage in usages.items()
        }
        order = sorted(evacuees, key=lambda evacuee: len(candidates[evacuee]))
        tightest_first = [sorted(candidates[evacuee], key=room.__getitem__) for evacuee in order]
        for evacuee, hosts in zip(order, tightest_first, strict=True):
            if self._groups and evacuee.instance in self._groups:
                hosts.sort(key=self._groups.locations(evacuee.instance, ()).apart.__contains__)
        if packing := self._depth_first(order, tightest_first):
            return [(evacuee, name) for name, guests in packing.arrivals.items() for evacuee in guests]
        return Reason(NONE_FOUND if self._incomplete else NO_ARRANGEMENT)

    def _depth_first(self, order: Sequence[Evacuee], hosts: Sequence[list[str]]) -> _Packing | None:
        # Swapping two equal guests changes nothing, so the second starts at the host of the first.
        repeats = [
            n > 0 and hosts[n] == hosts[n - 1] and evacuee.is_like(order[n - 1])
            for n, evacuee in enumerate(order)
        ]
        path = [self._children(self._start, order[0], hosts[0], 0)]
        while path:
            child, depth = next(path[-1], None), len(path)
            if child is None:
                path.pop()
                continue
            packing, position = child
            if depth == len(order):
                return packing
            path.append(
                self._children(packing, order[depth], hosts[depth], position if repeats[depth] else 0)
            )
        return None

    def _children(
        self, packing: _Packing, evacuee: Evacuee, hosts: list[str], start: int
    ) -> Iterator[tuple[_Packing, int]]:
        """Yield the packing with the guest on each host that takes it, and that host's position."""
        for position in range(start, len(hosts)):
            if self._steps_left <= 0:
                self._incomplete = True
                return
            name = hosts[position]
            if after := self._add(packing, evacuee, name) or self._add_earlier(packing, evacuee, name):
                yield after, position

    def _add_earlier(self, packing: _Packing, evacuee: Evacuee, name: str) -> _Packing | None:
        """Try other orders of arrival for a refused guest, since the fit picks cells one guest at a time."""
        run, guests = packing.run, (evacuee, *packing.arrivals.get(name, ()))
        counting = evacuee.variants[-1].counting_only
        if counting.chain.filters and run.refusal(run.refresh(counting, evacuee.instance), name) is not None:
            return None
        if not could_hold(self._usage(name), [guest.variants[-1].prepared.demand for guest in guests]):
            return None
        stop_at = max(self._steps_left - _STEPS_FOR_AN_ORDER, 0)
        stack = [(_Packing(run.fork(self.run.txn.host(name)), {**packing.arrivals, name: ()}), guests)]
        while stack and self._steps_left > stop_at:
            partial, waiting = stack.pop()
            if not waiting:
                return partial
            for index, guest in enumerate(waiting):
                if not any(map(guest.is_like, waiting[:index])) and (
                    after := self._add(partial, guest, name)
                ):
                    stack.append((after, waiting[:index] + waiting[index + 1 :]))
        self._incomplete = True
        return None

    def _add(self, packing: _Packing, evacuee: Evacuee, name: str) -> _Packing | None:
        self._steps_left -= 1
        run = packing.run.fork()
        placed = (
            run.place(run.refresh(variant.prepared, variant.instance), name) for variant in evacuee.variants
        )
        if all(isinstance(after, Reason) for after in placed):
            return None
        if evacuee.reads_other_hosts:  # otherwise no verdict depends on what the closed hosts still hold
            run.txn.remove(evacuee.source, evacuee.allocation)
        return _Packing(run, {**packing.arrivals, name: (*packing.arrivals.get(name, ()), evacuee)})

    def _usage(self, name: str) -> Usage:
        return self.run.txn.snapshot.view.usage(self.run.txn.host(name))
