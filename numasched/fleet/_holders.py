"""Which hosts each instance holds allocations on."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.model import Allocation, Host, Role

_DESTINATION = Role.DESTINATION


class Holders:
    """An instance has two slots: one for the destination of a move, and one for where it is.

    A slot has one host, unless a document gives it two, or a move's new host is taken in before its old one.
    """

    def __init__(self) -> None:
        # Nearly every instance needs only the first, which has destinations at True.
        self._first: tuple[dict[str, str], dict[str, str]] = ({}, {})
        self._others: dict[tuple[str, bool], list[str]] = {}

    def enter(self, host: str, allocations: Iterable[Allocation]) -> None:
        """Entering an allocation again changes nothing."""
        for allocation in allocations:
            instance, arriving = allocation.instance, allocation.role is _DESTINATION
            if self._first[arriving].setdefault(instance, host) != host:
                others = self._others.setdefault((instance, arriving), [])
                if host not in others:
                    others.append(host)

    def leave(self, host: str, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            instance, arriving = slot = allocation.instance, allocation.role is _DESTINATION
            first = self._first[arriving]
            if slot in self._others:
                first[instance], *others = [name for name in self.in_slot(*slot) if name != host]
                if others:
                    self._others[slot] = others
                else:
                    del self._others[slot]
            elif first.get(instance) == host:
                del first[instance]

    def in_slot(self, instance: str, arriving: bool) -> list[str]:
        first = self._first[arriving].get(instance)
        return [] if first is None else [first, *self._others.get((instance, arriving), ())]

    def hosts_of(self, instance: str) -> list[str]:
        """Where the instance holds anything. A move's destination comes last."""
        placed, arriving = self._first
        if instance not in placed and instance not in arriving:
            return []
        return list(dict.fromkeys(self.in_slot(instance, False) + self.in_slot(instance, True)))


def holdings_on(hosts: Iterable[Host], instance: str) -> list[tuple[str, Allocation]]:
    """The instance's allocations there, each with its host's name. A move's destination comes last."""
    found = [(host.name, held) for host in hosts for held in host.allocations if held.instance == instance]
    return sorted(found, key=lambda pair: pair[1].role is _DESTINATION)
