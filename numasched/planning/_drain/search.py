"""A search for a host for each of some guests, on hypothetical states of those hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numasched.filters._internal import APART_FROM_GROUP, GROUP_FULL, TOO_MANY
from numasched.hardware._internal import INSUFFICIENT_RESOURCE, LARGER_THAN_HOST, policy_of, usage_of
from numasched.model import Code, Host, Reason
from numasched.model._internal import MEMORY_MB, PCPU, VCPU, unknown_host
from numasched.planning._drain.bounds import could_hold, left_of, shortfall
from numasched.planning._drain.evacuees import Leaver
from numasched.planning._loose_groups import LooseGroups
from numasched.scheduler import Scheduler

NO_ARRANGEMENT = Code("no-arrangement", "it fits alone, but in no arrangement together with the other guests")
NONE_FOUND = Code("none-found", "it fits alone, and no arrangement with the other guests was found")

# These refusals count guests or amounts, so no other order of arrival would get past them.
_IN_ANY_ORDER = frozenset({APART_FROM_GROUP, GROUP_FULL, INSUFFICIENT_RESOURCE, LARGER_THAN_HOST, TOO_MANY})

_STEPS_FOR_AN_ORDER = 200

#: Each guest with its destination, in an order that is valid.
Arrangement = list[tuple[Leaver, str]]


class _Arrivals(NamedTuple):
    guests: tuple[Leaver, ...]
    host: Host  # with them


class Search:
    """It serves any number of searches on one fleet, which it never changes."""

    def __init__(self, scheduler: Scheduler, groups: LooseGroups | None = None) -> None:
        self._groups = groups
        self._hosts = {host.name: host for host in scheduler.fleet.hosts}
        self._defaults = policy_of(scheduler.conf).defaults
        self._steps_left = 0
        self._arrivals: dict[str, _Arrivals] = {}
        self._in_doubt = False
        self._last_hosts: dict[object, str] = {}  # by size of guest

    def host(self, name: str) -> Host:
        if name not in self._hosts:
            raise unknown_host(name, list(self._hosts))
        return self._hosts[name]

    def first_fit(self, leavers: Sequence[Leaver]) -> list[Leaver]:
        """Those that are left when each in turn goes to the first host that has room."""
        self._arrivals = {}
        return [leaver for leaver in leavers if not self._take_first_host(leaver)]

    def _take_first_host(self, leaver: Leaver) -> bool:
        for name in self._likely_hosts(leaver):
            after = self._add(self._on(name), leaver)
            if not isinstance(after, Reason):
                self._arrivals[name], self._last_hosts[leaver.size] = after, name
                return True
        return False

    def _likely_hosts(self, leaver: Leaver) -> Iterator[str]:
        """Trying the host that took the last such guest mostly spares ranking the fleet."""
        last = self._last_hosts.get(leaver.size)
        if last is not None:
            yield last
        yield from (ranked.host for ranked in leaver.ranking if ranked.host != last)

    def backtrack(self, leavers: Sequence[Leaver], steps: int) -> Arrangement | Reason:
        """An arrangement of them all. Any reason but `NONE_FOUND` proves that there is none."""
        self._arrivals, self._steps_left, self._in_doubt = {}, steps, False
        candidates = {leaver: frozenset(each.host for each in leaver.ranking) for leaver in leavers}
        usages = {
            name: usage_of(self._hosts[name], self._defaults) for name in set().union(*candidates.values())
        }
        lack = shortfall([leaver.needs for leaver in leavers], list(candidates.values()), usages)
        if lack is not None:
            return lack
        room = {
            name: (left_of(usage, PCPU), left_of(usage, VCPU), left_of(usage, MEMORY_MB), name)
            for name, usage in usages.items()
        }
        order = sorted(leavers, key=lambda leaver: len(candidates[leaver]))
        tightest_first = [sorted(candidates[leaver], key=room.__getitem__) for leaver in order]
        for leaver, hosts in zip(order, tightest_first, strict=True):
            if self._groups and leaver.instance in self._groups:
                hosts.sort(key=self._groups.company(leaver.instance, ())[0].__contains__)
        if self._descend(order, tightest_first):
            return [(leaver, name) for name, arrivals in self._arrivals.items() for leaver in arrivals.guests]
        return Reason(NONE_FOUND if self._in_doubt else NO_ARRANGEMENT)

    def _descend(self, order: Sequence[Leaver], hosts: Sequence[list[str]]) -> bool:
        # Swapping like guests changes nothing, so each starts at the host of the one before it.
        follows = [
            n > 0 and hosts[n] == hosts[n - 1] and each.is_like(order[n - 1]) for n, each in enumerate(order)
        ]
        path = [self._try_hosts(order[0], hosts[0], 0)]
        while path:
            position, depth = next(path[-1], None), len(path)
            if position is None:
                path.pop()
            elif depth == len(order):
                return True
            else:
                path.append(self._try_hosts(order[depth], hosts[depth], position if follows[depth] else 0))
        return False

    def _try_hosts(self, leaver: Leaver, hosts: list[str], start: int) -> Iterator[int]:
        """Put the guest on each host that takes it, and take it off again when asked for the next."""
        for position in range(start, len(hosts)):
            if self._steps_left <= 0:
                self._in_doubt = True
                return
            before = self._on(hosts[position])
            after = self._add_in_any_order(before, leaver)
            if after is not None:
                self._arrivals[hosts[position]] = after
                yield position
                self._arrivals[hosts[position]] = before

    def _add_in_any_order(self, before: _Arrivals, leaver: Leaver) -> _Arrivals | None:
        """The fit picks cells for one guest at a time, so the order of arrival can decide whether all fit."""
        after = self._add(before, leaver)
        if not isinstance(after, Reason):
            return after
        host = self._hosts[before.host.name]
        together = [each.needs for each in (*before.guests, leaver)]
        if after.code in _IN_ANY_ORDER or not could_hold(usage_of(host, self._defaults), together):
            return None
        found = self._reorder(host, (leaver, *before.guests))
        self._in_doubt |= found is None
        return found

    def _reorder(self, host: Host, guests: tuple[Leaver, ...]) -> _Arrivals | None:
        stop_at = max(self._steps_left - _STEPS_FOR_AN_ORDER, 0)
        open_orders = [(_Arrivals((), host), guests)]
        while open_orders and self._steps_left > stop_at:
            arrivals, waiting = open_orders.pop()
            if not waiting:
                return arrivals
            for place, leaver in enumerate(waiting):
                if not any(map(leaver.is_like, waiting[:place])):
                    after = self._add(arrivals, leaver)
                    if not isinstance(after, Reason):
                        open_orders.append((after, waiting[:place] + waiting[place + 1 :]))
        return None

    def _on(self, name: str) -> _Arrivals:
        return self._arrivals.get(name) or _Arrivals((), self._hosts[name])

    def _add(self, before: _Arrivals, leaver: Leaver) -> _Arrivals | Reason:
        self._steps_left -= 1
        after = leaver.trial.place(before.host, leaver.instance, self._group_hosts(leaver, before))
        return after if isinstance(after, Reason) else _Arrivals((*before.guests, leaver), after)

    def _group_hosts(self, leaver: Leaver, here: _Arrivals) -> Mapping[str, int] | None:
        if leaver.group is None:
            return None
        members = Counter(leaver.trial.request.group_hosts)
        for name, arrivals in {**self._arrivals, here.host.name: here}.items():
            members.update(name for guest in arrivals.guests if guest.group == leaver.group)
        return members
