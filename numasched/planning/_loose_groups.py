"""Server groups whose policy is not known, as after an import. No filter enforces them, so plans try to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numasched.errors import warn
from numasched.model import Fleet, Request
from numasched.planning._plan import Relocation


class GroupLocations(NamedTuple):
    """A guest's fellow members, one for each host, split by whether they started on the guest's host."""

    apart: dict[str, str]
    together: dict[str, str]


class LooseGroups:
    """Whatever the policy is, it is safest to leave members as they are: together, or apart.

    The ``request`` may be the one place that has a group's policy.
    """

    def __init__(self, fleet: Fleet, request: Request | None = None) -> None:
        requests, homes = [request], dict[str, dict[str, str]]()
        for host in fleet.hosts:
            for held in host.allocations:
                if held.server_group is not None:
                    homes.setdefault(held.server_group, {})[held.instance] = host.name
                    requests.append(held.request)
        for known in requests:
            if known and known.server_group and (known.server_group.policy or known.server_group.scopes):
                homes.pop(known.server_group.name, None)
        self._homes = {group: members for group, members in homes.items() if len(members) > 1}
        self._group_of = {instance: group for group, members in self._homes.items() for instance in members}
        self._moved: dict[str, dict[str, str]] = {}

    def record(self, moves: Iterable[Relocation]) -> None:
        """Take these moves as made before any that a later call is given."""
        for move in moves:
            if move.instance in self:
                self._moved.setdefault(self._group_of[move.instance], {})[move.instance] = move.destination

    def __contains__(self, instance: str) -> bool:
        return instance in self._group_of

    def locations(self, instance: str, moves: Iterable[Relocation]) -> GroupLocations:
        """Return where the other members of the instance's group are after these moves."""
        homes = self._homes[self._group_of[instance]] if instance in self else {}
        now = homes | self._moved.get(self._group_of.get(instance, ""), {})
        now |= {move.instance: move.destination for move in moves if move.instance in homes}
        found = GroupLocations(apart={}, together={})
        for member, host in now.items():
            if member != instance:
                (found.together if homes[member] == homes[instance] else found.apart)[host] = member
        return found

    def best_host(self, instance: str, hosts: Iterable[str], moves: Iterable[Relocation]) -> str:
        """Return the first of the hosts that disturb the instance's group least."""
        apart, together = self.locations(instance, moves)
        return min(hosts, key=lambda host: (host in apart, host not in together))

    def joins(self, moves: Iterable[Relocation]) -> Iterator[tuple[int, str]]:
        """Yield the index of each move that joins its guest to a member it was apart from, and the member."""
        earlier: list[Relocation] = []
        for index, move in enumerate(moves):
            if move.instance in self:
                if member := self.locations(move.instance, earlier).apart.get(move.destination):
                    yield index, member
                earlier.append(move)

    def warn_of(self, moves: Iterable[Relocation]) -> None:
        """Warn once for each group whose members the moves join, and once for each that they separate."""
        moves = [move for move in moves if move.instance in self]
        joined, parted = dict[str, str](), dict[str, str]()
        for index, member in self.joins(moves):
            instance, host = moves[index].instance, moves[index].destination
            joined.setdefault(self._group_of[instance], f"puts {instance} with {member} on {host}")
        for instance, end in {move.instance: move.destination for move in moves}.items():
            for host, member in self.locations(instance, moves).together.items():
                if host != end:
                    parted.setdefault(self._group_of[instance], f"separates {instance} from {member}")
        for group, change in (*joined.items(), *parted.items()):
            warn(f"the plan {change}; both are in the server group {group}, whose policy is not known")
