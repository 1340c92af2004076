"""The members of a gang, and a placement of some of them."""

from __future__ import annotations

import copy
import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from numasched.model import GroupPolicy, Operation
from numasched.model._internal import BOOTS, EMPTY, HOST_HINTS, FrozenDict, copy_request
from numasched.scheduler._group_scopes import check_same_scopes
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.scheduler._results import Grounds, Selection
from numasched.stores._internal import Transaction


def group_of(member: PreparedRequest) -> str | None:
    group = member.request.server_group
    return None if group is None else group.name


def takes_new_room(member: PreparedRequest) -> bool:
    """Tell whether the member is fitted into what a host has free, and not into a claim that exists."""
    request = member.request
    return not (request.operation is Operation.REBUILD or request.in_place or member.given.reservation)


def keeps_host_policy(member: PreparedRequest, policy: GroupPolicy) -> bool:
    """Tell whether the member is held to this policy of its group. A forced boot is not."""
    request = member.request
    skips = (request.force_hosts and request.operation in BOOTS) or request.operation is Operation.REBUILD
    return request.server_group is not None and request.server_group.policy is policy and not skips


def hinted_instances(member: PreparedRequest) -> list[str]:
    return [name for hint in HOST_HINTS for name in member.request.scheduler_hints.get(hint, ())]


def in_hint_order(members: Sequence[PreparedRequest]) -> Sequence[PreparedRequest]:
    """Put the members that a hint names before those that name them, unless the hints form a cycle."""
    if not any(member.request.hinted_hosts for member in members):
        return members
    names = {member.instance for member in members}
    named = {member.instance: names.intersection(hinted_instances(member)) for member in members}
    depth: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(named).static_order():
            depth[name] = max([depth[other] + 1 for other in named[name]], default=0)
    except graphlib.CycleError:
        return members
    return sorted(members, key=lambda member: depth[member.instance])


def with_common_scopes(members: Sequence[PreparedRequest]) -> Sequence[PreparedRequest]:
    """Give a group's scopes to the members that leave them out. Raises `InvalidRequest` if they differ."""
    stating: dict[str | None, PreparedRequest] = {}
    for member in members:
        if (group := member.request.server_group) and group.scopes:
            first = stating.setdefault(group.name, member)
            assert first.request.server_group is not None
            check_same_scopes(group, first.request.server_group.scopes, first.instance)

    def completed(member: PreparedRequest) -> PreparedRequest:
        group = member.request.server_group
        if group is None or group.scopes or group.name not in stating:
            return member
        stated = stating[group.name].request.server_group
        assert stated is not None
        group = attrs.evolve(group, scopes=stated.scopes)
        stored = copy_request(member.stored, server_group=group)
        return member.changed(server_group=group)._replace(stored=stored)

    return list(map(completed, members)) if stating else members


class Draft:
    """A transaction with some members of a gang in it.

    Each request sees the fleet as it would in a call of its own after the earlier ones: only the instances
    of its own batch count as picked and as being built.
    """

    def __init__(self, txn: Transaction, movers: Iterable[str]) -> None:
        self.txn = txn
        self.selections: list[Selection] = []
        #: By instance, if the scheduler has a listener for its decisions.
        self.grounds: dict[str, Grounds] = {}
        self._picks: dict[int, Mapping[str, int]] = {}  # by the identity of the given request
        self._building: dict[str, int] = {}
        #: By server group, the members that move with the gang, each with the host that it leaves.
        self._movers: dict[str | None, dict[str, str | None]] = {}
        for instance in movers:
            (source, held), *others = txn.holdings(instance)
            stays = any(host == source for host, _ in others)
            self._movers.setdefault(held.server_group, {})[instance] = None if stays else source

    def fork(self) -> Draft:
        fork = copy.copy(self)
        fork.txn, fork.selections = self.txn.fork(), list(self.selections)
        fork.grounds = dict(self.grounds)
        fork._picks, fork._building = dict(self._picks), dict(self._building)
        fork._movers = dict(self._movers)
        return fork

    def has_movers(self, group: str) -> bool:
        return group in self._movers

    def refresh(self, member: PreparedRequest) -> PreparedRequest:
        """Return the member's request, with its group, its batch and its hinted instances where they are."""
        group, picks = group_of(member), self._picks.get(id(member.given), EMPTY)
        self._show_building(picks)
        if group is None and not picks:
            return refreshed(member, self.txn.view)
        companions = EMPTY if group is None else self._movers.get(group, EMPTY)
        return refreshed(member, self.txn.view, picks=picks, _companions=companions)

    def note(self, member: PreparedRequest, host: str) -> None:
        """Record that the member's allocation has been put in the transaction."""
        if member.request.num_instances > 1:
            picks = Counter(self._picks.get(id(member.given), EMPTY))
            picks[host] += 1
            self._picks[id(member.given)] = FrozenDict(picks)
        self._building.pop(host, None)  # a change to a host clears its count
        if member.move is not None and member.move.host == host:
            group = member.move.held.server_group
            if member.instance in self._movers.get(group, EMPTY):
                self._movers[group] = {**self._movers[group], member.instance: None}

    def finish(self) -> Transaction:
        self._show_building(EMPTY)
        return self.txn

    def _show_building(self, picks: Mapping[str, int]) -> None:
        if picks or self._building:
            for host in {host for host, _ in picks.items() ^ self._building.items()}:
                self.txn.put(self.txn.host(host), picks.get(host, 0))
            self._building = dict(picks)
