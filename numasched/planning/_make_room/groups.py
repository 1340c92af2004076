"""What server groups and host hints imply for the search's bounds. The filters enforce the rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from numasched.model import Allocation, GroupPolicy, Host, Request
from numasched.model._internal import EMPTY, HOST_HINTS, MAX_GANG, SAME_HOST, FrozenDict, hard_scopes
from numasched.scheduler._internal import DryRun, PreparedRequest, has_affinity


def shares_host(request: Request | None) -> bool:
    return bool(request and request.server_group and request.server_group.policy is GroupPolicy.AFFINITY)


class GroupConstraints:
    """``custom_rules`` says that a plugin may have its own rule for groups, such as one member per rack."""

    def __init__(
        self, run: DryRun, request: Request, can_move: Callable[[Allocation, Host], bool], custom_rules: bool
    ) -> None:
        self._run = run
        self._request = request
        self._can_move = can_move
        self._custom_rules = custom_rules
        self._members = functools.cache(self._find_members)
        self.members_to_move = functools.cache(self._members_to_move)
        self._group_can_move = functools.cache(lambda group: self._any_movable(self._members(group)))

    @functools.cached_property
    def hinted(self) -> set[str]:
        """The instances that any hint names, and that are therefore not interchangeable with others."""
        stored = [held.request for host in self._run.view.hosts.values() for held in host.allocations]
        return {
            instance
            for request in (self._request, *stored)
            if request and request.scheduler_hints
            for hint in HOST_HINTS
            for instance in request.scheduler_hints.get(hint) or ()
        }

    def _find_members(self, group: str) -> list[tuple[str, Allocation]]:
        view = self._run.view
        hosts = [view.hosts[name] for name in view.group_hosts(group, None)]
        return [
            (host.name, held) for host in hosts for held in host.allocations if held.server_group == group
        ]

    def is_movable(self, allocation: Allocation, host: Host) -> bool:
        return self._can_move(allocation, host) and not self.is_held_by_affinity(allocation, host.name)

    def is_held_by_affinity(self, allocation: Allocation, host: str) -> bool:
        """Members of an affinity group that share a host cannot leave it if one of them must stay."""
        if allocation.server_group is None or not shares_host(allocation.request):
            return False
        members = self._members(allocation.server_group)
        together = all(name == host and shares_host(held.request) for name, held in members)
        return len(members) > 1 and together and not self.members_to_move(allocation.server_group)

    def _members_to_move(self, group: str) -> list[str]:
        """Return the members of an affinity group that has several, if all of them can move."""
        members = self._members(group)
        if not (1 < len(members) <= MAX_GANG and any(has_affinity(held.request) for _, held in members)):
            return []
        can_move = all(self._can_move(held, self._run.txn.host(name)) for name, held in members)
        return sorted(held.instance for _, held in members) if can_move else []

    def _any_movable(self, holdings: Iterable[tuple[str, Allocation]]) -> bool:
        return any(self.is_movable(held, self._run.txn.host(name)) for name, held in holdings)

    def _members_can_help(self, request: Request) -> bool:
        group = request.server_group
        if group is None or not (self._custom_rules or shares_host(request) or hard_scopes(group)):
            return False
        return self._group_can_move(group.name)

    def _hinted_can_help(self, request: Request) -> bool:
        instances = request.scheduler_hints.get(SAME_HOST) or ()
        return any(self._any_movable(self._run.txn.holdings(instance)) for instance in instances)

    def other_moves_can_help(self, request: Request) -> bool:
        """Whether a move that takes no guest off a host could still open that host to the request."""
        return self._members_can_help(request) or self._hinted_can_help(request)

    def relaxed(self, prepared: PreparedRequest, host: str) -> PreparedRequest:
        """Return the request as if its group and its hinted instances had moved to suit the host."""
        request = prepared.request
        if self._members_can_help(request):
            prepared = prepared.changed(group_hosts=EMPTY)
        if self._hinted_can_help(request):
            hinted_hosts = FrozenDict({**request.hinted_hosts, SAME_HOST: frozenset([host])})
            prepared = prepared.changed(hinted_hosts=hinted_hosts)
        return prepared
