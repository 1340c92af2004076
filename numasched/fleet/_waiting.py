"""The members of a server group while some of them wait for others to be preempted."""

from __future__ import annotations

from collections.abc import Iterable

from numasched.hardware._internal import counted_twice, overlaps_in
from numasched.model import Allocation, Host


def _members(hosts: Iterable[Host], group: str, excluding: str | None) -> list[Allocation]:
    members = [held for host in hosts for held in host.allocations if held.server_group == group]
    return list({held.instance: held for held in members if held.instance != excluding}.values())


def replaced_members(hosts: Iterable[Host], group: str, excluding: str | None) -> int:
    """Count the members on these hosts that are victims, and whose place another member there takes."""
    return counted_twice(overlaps_in(_members(hosts, group, excluding)), lambda _: {group: 1})[group]


def unsettled_members(host: Host, group: str, excluding: str | None) -> int:
    """Count the host's members that wait or are waited for across hosts, and are not being moved."""
    members = _members([host], group, excluding)
    here = {held.instance for held in host.allocations}
    return sum(
        [held.role is None and bool(held.preempted_by or set(held.waits_for) - here) for held in members]
    )
