"""Whom a guest must be with or apart from: server groups and hints, as imagined moves change them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from numasched.model import Allocation, GroupPolicy, Host, Request
from numasched.model._internal import DIFFERENT_HOST, EMPTY, SAME_HOST, FrozenDict
from numasched.planning._make_room.kinds import Kind, Whereabouts, hinted

_ALONE = Whereabouts()
_Held = tuple[Allocation, Host]


def _policy(request: Request | None) -> GroupPolicy | None:
    return request.server_group.policy if request and request.server_group else None


class Company:
    """``any_rule`` says that a plugin may hold a group to a rule of its own, such as one member a rack."""

    def __init__(
        self,
        hosts: Sequence[Host],
        request: Request,
        may_leave: Callable[[Allocation, Host], bool],
        any_rule: bool,
    ) -> None:
        self._any_rule = any_rule
        self._hosts = hosts
        self._request = request
        self._may_leave = may_leave

    @functools.cached_property
    def _members(self) -> dict[str, list[_Held]]:
        found: dict[str, list[_Held]] = {}
        for host in self._hosts:
            for held in host.allocations:
                if held.server_group is not None:
                    found.setdefault(held.server_group, []).append((held, host))
        return found

    @functools.cached_property
    def _named(self) -> dict[str, list[_Held]]:
        """The instances that any hint names."""
        requests = [self._request, *(held.request for host in self._hosts for held in host.allocations)]
        found: dict[str, list[_Held]] = {
            instance: []
            for request in requests
            if request and request.scheduler_hints
            for instance in hinted(request, SAME_HOST) | hinted(request, DIFFERENT_HOST)
        }
        for host in self._hosts if found else ():
            for held in host.allocations:
                if held.instance in found:
                    found[held.instance].append((held, host))
        return found

    def singles_out(self, instance: str) -> bool:
        return instance in self._named

    def holds_fast(self, allocation: Allocation, host: Host) -> bool:
        """Members of an affinity group that share a host can never leave it: one would have to go first."""
        if allocation.server_group is None or _policy(allocation.request) is not GroupPolicy.AFFINITY:
            return False
        members = self._members[allocation.server_group]
        return len(members) > 1 and all(
            where is host and _policy(held.request) is GroupPolicy.AFFINITY for held, where in members
        )

    def around(self, kind: Kind, instance: str | None, changed: Iterable[Host]) -> Whereabouts:
        """For one guest of this kind, once these hosts have taken the place of those of their names."""
        group = kind.request.server_group
        if group is None and not kind.hints:
            return _ALONE
        instance = instance or kind.request.instance
        newer = {host.name: host for host in changed}

        def count(before: Iterable[_Held], belongs: Callable[[Allocation], bool]) -> dict[str, int]:
            hosts = {host.name: host for _, host in before} | newer
            found = {
                name: {held.instance for held in host.allocations if belongs(held)} - {instance}
                for name, host in hosts.items()
            }
            return {name: len(instances) for name, instances in found.items() if instances}

        def hosts_of(names: frozenset[str]) -> frozenset[str]:
            return frozenset(count(self._holdings(names), lambda held: held.instance in names))

        name = group.name if group else None
        members = count(self._members.get(name, ()), lambda held: held.server_group == name) if name else {}
        hints = {hint: hosts_of(names) for hint, names in kind.hints.items()}
        return Whereabouts(FrozenDict(members), FrozenDict(hints))

    def _holdings(self, instances: Iterable[str]) -> list[_Held]:
        return [pair for instance in instances for pair in self._named.get(instance, ())]

    def _can_come(self, holdings: Iterable[_Held]) -> bool:
        return any(self._may_leave(*pair) and not self.holds_fast(*pair) for pair in holdings)

    def _group_can_come(self, kind: Kind) -> bool:
        group = kind.request.server_group
        if group is None or not (self._any_rule or group.policy is GroupPolicy.AFFINITY):
            return False
        return self._can_come(self._members.get(group.name, ()))

    def may_be_joined(self, kind: Kind) -> bool:
        """Whether a move that takes no guest off a host could still open it to this kind."""
        return self._group_can_come(kind) or self._can_come(self._holdings(kind.hints.get(SAME_HOST, ())))

    def at_best(self, kind: Kind, stripped: Host) -> Whereabouts:
        """For a host that every tenant has left, and that whoever the guest must be with has joined."""
        members, hints = self.around(kind, None, [stripped])
        if self._group_can_come(kind):
            members = EMPTY
        if self._can_come(self._holdings(kind.hints.get(SAME_HOST, ()))):
            hints = FrozenDict({**hints, SAME_HOST: frozenset([stripped.name])})
        return Whereabouts(members, hints)
