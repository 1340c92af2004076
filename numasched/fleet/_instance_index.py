"""An index from each instance to the hosts that it has allocations on."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.model import Allocation, Host, Role

_DESTINATION = Role.DESTINATION

#: A host's name and an allocation on it.
Holding = tuple[str, Allocation]


class InstanceIndex:
    """Hosts by key. A key is an instance, and whether the allocation is the destination of a move.

    A key normally has one host. It has more if a document gives it two, or for a moment while the hosts of
    a finished move are updated one by one.
    """

    def __init__(self, hosts: Iterable[Host] = ()) -> None:
        # The first host of each key: destinations at index True, all others at False.
        self._first: tuple[dict[str, str], dict[str, str]] = ({}, {})
        self._others: dict[tuple[str, bool], list[str]] = {}
        for host in hosts:
            self.add(host.name, host.allocations)

    def add(self, host: str, allocations: Iterable[Allocation]) -> None:
        """Index the allocations. Adding one again changes nothing."""
        for allocation in allocations:
            instance, is_destination = allocation.instance, allocation.role is _DESTINATION
            if self._first[is_destination].setdefault(instance, host) != host:
                others = self._others.setdefault((instance, is_destination), [])
                if host not in others:
                    others.append(host)

    def remove(self, host: str, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            instance, is_destination = key = allocation.instance, allocation.role is _DESTINATION
            first = self._first[is_destination]
            if key in self._others:
                first[instance], *others = [name for name in self.hosts_with(*key) if name != host]
                if others:
                    self._others[key] = others
                else:
                    del self._others[key]
            elif first.get(instance) == host:
                del first[instance]

    def hosts_with(self, instance: str, is_destination: bool) -> list[str]:
        first = self._first[is_destination].get(instance)
        return [] if first is None else [first, *self._others.get((instance, is_destination), ())]

    def hosts_of(self, instance: str) -> list[str]:
        """Return the instance's hosts. A move's destination comes last."""
        placed, arriving = self._first
        if instance not in arriving:
            return self.hosts_with(instance, False) if instance in placed else []
        return list(dict.fromkeys(self.hosts_with(instance, False) + self.hosts_with(instance, True)))


def holdings_on(hosts: Iterable[Host], instance: str) -> list[Holding]:
    """Find the instance's allocations on these hosts. A move's destination comes last."""
    found = [(host.name, held) for host in hosts for held in host.allocations if held.instance == instance]
    return destination_last(found)


def destination_last(holdings: Iterable[Holding]) -> list[Holding]:
    return sorted(holdings, key=lambda holding: holding[1].role is _DESTINATION)
