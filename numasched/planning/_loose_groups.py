"""Server groups whose policy is not known, as after an import. No filter minds them, so plans try to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

from numasched.errors import warn
from numasched.model import Fleet, Request


class Relocation(Protocol):
    @property
    def instance(self) -> str: ...
    @property
    def destination(self) -> str: ...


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
        for each in requests:
            if each and each.server_group and each.server_group.policy is not None:
                homes.pop(each.server_group.name, None)
        self._homes = {group: members for group, members in homes.items() if len(members) > 1}
        self._group_of = {instance: group for group, members in self._homes.items() for instance in members}

    def __contains__(self, instance: str) -> bool:
        return instance in self._group_of

    def company(self, instance: str, moves: Iterable[Relocation]) -> tuple[dict[str, str], dict[str, str]]:
        """Other members by their host after the moves: those that began apart from this one, and with it."""
        homes = self._homes[self._group_of[instance]] if instance in self else {}
        now = homes | {move.instance: move.destination for move in moves if move.instance in homes}
        apart, together = dict[str, str](), dict[str, str]()
        for member, host in now.items():
            if member != instance:
                (together if homes[member] == homes[instance] else apart)[host] = member
        return apart, together

    def best_host(self, instance: str, hosts: Iterable[str], moves: Iterable[Relocation]) -> str:
        """The first of those that disturb its group least."""
        apart, together = self.company(instance, moves)
        return min(hosts, key=lambda host: (host in apart, host not in together))

    def joins(self, moves: Iterable[Relocation]) -> Iterator[tuple[int, str]]:
        """The index of each move that takes its guest to a member that it was apart from, and that member."""
        earlier: list[Relocation] = []
        for index, move in enumerate(moves):
            if move.instance in self:
                if member := self.company(move.instance, earlier)[0].get(move.destination):
                    yield index, member
                earlier.append(move)

    def warn_of(self, moves: Iterable[Relocation]) -> None:
        """Once for each group that the moves join, and each that they part."""
        moves = [move for move in moves if move.instance in self]
        joined, parted = dict[str, str](), dict[str, str]()
        for index, member in self.joins(moves):
            instance, host = moves[index].instance, moves[index].destination
            joined.setdefault(self._group_of[instance], f"puts {instance} with {member} on {host}")
        for instance, end in {move.instance: move.destination for move in moves}.items():
            for host, member in self.company(instance, moves)[1].items():
                if host != end:
                    parted.setdefault(self._group_of[instance], f"parts {instance} from {member}")
        for group, deed in (*joined.items(), *parted.items()):
            warn(f"the plan {deed}; both are in the server group {group}, whose policy is not known")
