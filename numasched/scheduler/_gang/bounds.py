"""Counting what each domain could hold of a gang. That refuses most hopeless gangs without a search."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numasched.fleet import Columns, HostState
from numasched.fleet._internal import hardware_of, usage_in
from numasched.hardware._internal import Array, Mask, device_pools, sources_of
from numasched.model import GroupPolicy, Operation
from numasched.model._internal import MAX_AMOUNT, hard_scopes
from numasched.scheduler._domain_room import guests_per_host, totals_left
from numasched.scheduler._gang.kinds import Kind
from numasched.scheduler._gang.members import Draft, group_of, keeps_host_policy, takes_new_room
from numasched.scheduler._prepared import PreparedRequest

# With more kinds than this, comparing the hosts of every two would take longer than it saves.
_MAX_COMPARED_KINDS = 24


class DomainRoom(NamedTuple):
    """For each domain, upper bounds on what it could hold."""

    #: Whether it might hold all the members.
    possible: Mask
    #: How many of the members it might hold.
    members: Array
    #: How many times over it might hold them.
    gangs: Array


class GangBounds:
    """The room of every host, as it was when this was made."""

    def __init__(self, draft: Draft, kinds: Sequence[Kind]) -> None:
        self._columns = draft.txn.view.columns
        #: What each host has left of each resource class, and of each set of kinds of device.
        self.left: dict[Hashable, Array] = {}
        self._amounts: dict[Hashable, dict[Hashable, int]] = {}
        self._most: dict[Hashable, Array] = {}
        for shape, (_, hosts, example) in _by_shape(kinds).items():
            self._count(shape, example, hosts)
        self._draft = draft
        shared = draft.txn.view.shared
        #: What all shared providers together have left of each class that the members need.
        self._shared_left = {
            name: sum([max(room, 0) for room in shared.rooms([(name, 1 << 62)])])
            for name in shared.classes
            if name in self.left
        }

    def _count(self, shape: Hashable, member: PreparedRequest, hosts: Mask) -> None:
        columns, amounts = self._columns, self._amounts.setdefault(shape, {})
        if not takes_new_room(member):
            self._most[shape] = np.where(hosts, MAX_AMOUNT, 0)
            return
        for name, amount in member.demand.guest.resources.items():
            if name not in self.left:
                self.left[name] = totals_left(columns, name).copy()
            if amount:
                amounts[name] = amount
        for pool, (amount, left) in device_pools(hardware_of(columns), member.demand).items():
            amounts[pool], self.left[pool] = amount, left.astype(np.int64)
        self._most[shape] = guests_per_host(columns, member.demand, hosts)

    def amounts(self, kind: Kind) -> dict[Hashable, int]:
        """Return what one member takes of the pools in `left`."""
        return self._amounts[shape_of(kind.example)]

    def most(self, kind: Kind) -> Array:
        """Return how many such members each host could take at most, if it got no others."""
        return self._most[shape_of(kind.example)]

    def room(self, kinds: Sequence[Kind], domains: Array) -> DomainRoom:
        """Count the room for these members in each domain. ``domains`` has each host's number."""
        size, shapes = int(domains.max()) + 1, _by_shape(kinds)
        wanted = sum(count for count, _, _ in shapes.values())
        members, gangs = np.zeros(size), np.full(size, np.inf)
        for shape, (count, hosts, _) in shapes.items():
            room = np.bincount(domains, self._most[shape] * hosts, size)
            members += np.minimum(room, count)
            gangs = np.minimum(gangs, room / count)
        for count, room in self._pooled_room(shapes, domains, size) if len(shapes) > 1 else ():
            gangs = np.minimum(gangs, room / count)
        for count, room in self._spread_room(kinds, domains, size):
            members = np.minimum(members, wanted - count + room)
            gangs = np.minimum(gangs, room / count)
        return DomainRoom((gangs >= 1) & self._shared_providers_suffice(shapes), members, gangs)

    def _shared_providers_suffice(self, shapes: _Shapes) -> bool:
        for name, left in self._shared_left.items():
            has_own = self._columns.column(_has_own, name, dtype=np.bool_, fixed=True)
            confined = [(shape, n) for shape, (n, hosts, _) in shapes.items() if not (has_own & hosts).any()]
            if sum(self._amounts[shape].get(name, 0) * count for shape, count in confined) > left:
                return False
        return True

    def might_fit(self, kinds: Sequence[Kind]) -> bool:
        """Return False if the members lack room, or if those do that are confined to one kind's hosts."""
        subsets = {tuple(range(len(kinds))): None}
        if len(kinds) <= _MAX_COMPARED_KINDS:
            bits = [int.from_bytes(np.packbits(kind.hosts).tobytes()) for kind in kinds]
            subsets |= {tuple([n for n, own in enumerate(bits) if not own & ~hosts]): None for hosts in bits}
        fleet = np.zeros(len(self._columns), np.intp)
        return all(self.room([kinds[n] for n in subset], fleet).possible[0] for subset in subsets)

    def _pooled_room(self, shapes: _Shapes, domains: Array, size: int) -> Iterator[tuple[int, Array]]:
        """Yield what unlike members need of each pool together, and what the domains have of it."""
        for pool, left in self.left.items():
            takers = [
                (self._amounts[shape].get(pool, 0), n, hosts) for shape, (n, hosts, _) in shapes.items()
            ]
            takers = sorted([taker for taker in takers if taker[0]], key=lambda taker: -taker[0])
            usable, count = np.zeros(len(left), np.bool_), 0
            for position, (amount, more, hosts) in enumerate(takers):
                usable, count = usable | hosts, count + more
                smaller = takers[position + 1][0] if position + 1 < len(takers) else 0
                if smaller < amount and 0 < position < _MAX_COMPARED_KINDS:
                    # Each of the members that need this much or more takes up one such part of a host.
                    yield count, np.bincount(domains, left // amount * usable, size)
            if len(takers) > 1:
                yield sum(amount * n for amount, n, _ in takers), np.bincount(domains, left * usable, size)

    def _spread_room(self, kinds: Sequence[Kind], domains: Array, size: int) -> Iterator[tuple[int, Array]]:
        """Yield the number of members under each rule of anti-affinity, and the domains' room for them."""
        bound: dict[tuple[str, str | None, int], list[Kind]] = {}
        for kind in kinds:
            for label, limit in spread_rules(kind.example):
                bound.setdefault((group_of(kind.example) or "", label, limit), []).append(kind)
        for (group, label, limit), own in bound.items():
            shapes = _by_shape(own)
            room = np.sum([self._most[shape] * hosts for shape, (_, hosts, _) in shapes.items()], 0)
            present = self._present(group, own[0].example)
            if label is None:
                total = np.bincount(domains, np.minimum(room, (limit - present).clip(min=0)), size)
            else:
                total = _capped(self._columns, label, limit, room, present, domains, size)
            yield sum(len(kind.members) for kind in own), total

    def _present(self, group: str, member: PreparedRequest) -> Array:
        """Count the group's members on each host. A member that moves does not count its own source."""
        stays_put = not self._draft.has_movers(group)
        return self._columns.by_name(self._draft.refresh(member).request.group_hosts if stays_put else {})


#: For members with equal guests: their number, the hosts that could take any of them, and one of them.
_Shapes = dict[Hashable, tuple[int, Mask, PreparedRequest]]


def shape_of(member: PreparedRequest) -> Hashable:
    """Return a key that is equal for members that take the same room."""
    return takes_new_room(member) and id(member.request_class)


def spread_rules(member: PreparedRequest) -> list[tuple[str | None, int]]:
    """Return each label over which the member's group is spread, or None for hosts, with its limit."""
    group = member.request.server_group
    if group is None or member.request.operation in (Operation.RESIZE, Operation.REBUILD):  # these may stay
        return []
    rules: list[tuple[str | None, int]] = [
        (scope.label, scope.max_per_domain)
        for scope in hard_scopes(group)
        if scope.policy is GroupPolicy.ANTI_AFFINITY
    ]
    if keeps_host_policy(member, GroupPolicy.ANTI_AFFINITY):
        rules.append((None, group.max_server_per_host))
    return rules


def _by_shape(kinds: Sequence[Kind]) -> _Shapes:
    shapes: _Shapes = {}
    for members, hosts, _ in kinds:
        count, others, example = shapes.get(shape_of(members[0])) or (0, hosts, members[0])
        shapes[shape_of(example)] = count + len(members), hosts | others, example
    return shapes


def _capped(
    columns: Columns, label: str, limit: int, room: Array, present: Array, domains: Array, size: int
) -> Array:
    """Add up the hosts' room in each domain, but take no more than the limit from one value of the label."""
    rows, own = room.nonzero()[0], columns.domains(label).numbers
    width = int(own.max()) + 1
    # A member in mid-move is on two hosts and counts once, so only the fullest host's count is certain.
    taken = np.zeros(width, np.int64)
    np.maximum.at(taken, own[present > 0], present[present > 0])
    pairs, pair_of = np.unique(domains[rows] * width + own[rows], return_inverse=True)
    allowed = np.minimum(np.bincount(pair_of, room[rows]), (limit - taken[pairs % width]).clip(min=0))
    return np.bincount(pairs // width, allowed, size)


def _has_own(host: HostState, name: str) -> bool:
    """Tell whether the host could serve the resource class without a shared provider."""
    shared, own = sources_of(usage_in(host).inventory, name)
    return own > 0 or not shared
