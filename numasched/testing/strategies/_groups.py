"""Strategies for fleets in racks, and for server groups with scopes over them."""

from __future__ import annotations

import attrs
from hypothesis import strategies as st

from numasched.model import Aggregate, Fleet, GroupPolicy, GroupScope, ServerGroup
from numasched.testing._builders import make_fleet, make_host
from numasched.testing.strategies._dice import Dice, check_at_least, rolled

_LABELS = ("rack", "leaf")
_POLICIES = (GroupPolicy.ANTI_AFFINITY, GroupPolicy.AFFINITY, *GroupPolicy)


def racked_fleets(
    fleets: st.SearchStrategy[Fleet] | None = None, *, max_racks: int = 4
) -> st.SearchStrategy[Fleet]:
    """Draw fleets whose hosts have the labels ``rack`` and ``leaf``, of their own or from an aggregate.

    Any host but the first may lack one. The hosts are those of ``fleets``, or else small and empty.
    """
    check_at_least(1, max_racks=max_racks)
    return rolled(frozenset(), _roll_racks, fleets, max_racks)


def _roll_racks(dice: Dice, fleets: st.SearchStrategy[Fleet] | None, max_racks: int) -> Fleet:
    fleet = _roll_small_hosts(dice, 2 * max_racks) if fleets is None else dice.draw(fleets)
    hosts, members = [], dict[tuple[str, str], list[str]]()
    for number, host in enumerate(fleet.hosts):
        rack, own = dice.number(0, max_racks - 1), dict(host.labels)
        for label, domain in zip(_LABELS, (f"r{rack}", f"l{rack // 2}"), strict=True):
            if dice.chance(25):
                members.setdefault((label, domain), []).append(host.name)
            elif not (number and dice.chance(10)):
                own[label] = domain
        hosts.append(attrs.evolve(host, labels=own))
    added = [
        Aggregate(f"{label} {domain}", names, {label: domain}) for (label, domain), names in members.items()
    ]
    return attrs.evolve(fleet, hosts=hosts, aggregates=[*fleet.aggregates, *added])


def _roll_small_hosts(dice: Dice, most: int) -> Fleet:
    sizes = [dice.pick(4, 2, 6) for _ in range(dice.number(2, most))]
    return make_fleet(
        [make_host(f"host{n}", vcpus=size, cpu_allocation_ratio=1) for n, size in enumerate(sizes)]
    )


def server_groups(name: str = "group") -> st.SearchStrategy[ServerGroup]:
    """Draw groups with one or two scopes over the labels of `racked_fleets`, and sometimes a ``policy``."""
    return rolled(frozenset(), _roll_group, name)


def _roll_group(dice: Dice, name: str) -> ServerGroup:
    scopes = []
    for label in dice.pick(_LABELS[:1], _LABELS[1:], _LABELS):
        policy = dice.pick(*_POLICIES)
        scopes.append(
            GroupScope(label, policy, dice.pick(1, 1, 2) if policy is GroupPolicy.ANTI_AFFINITY else 1)
        )
    return ServerGroup(
        name, dice.pick(None, None, None, GroupPolicy.ANTI_AFFINITY, *GroupPolicy), scopes=scopes
    )
