"""Linking a document's waiting claims with their victims on other hosts."""

from __future__ import annotations

import attrs

from numasched.errors import refuse
from numasched.model import Allocation, Fleet, Host
from numasched.model._internal import copy_allocation, with_allocations


def with_victims_marked(fleet: Fleet) -> Fleet:
    """Fill in ``preempted_by``, which a document may leave out."""
    waiting = [(host.name, held) for host in fleet.hosts for held in host.allocations if held.waits_for]
    claims: dict[str, list[tuple[str, str]]] = {}
    names = {held.instance for _, held in waiting}
    for name, held in waiting:
        for victim in held.waits_for:
            if victim in names:
                key = f"hosts[{name}].allocations[{held.instance}].waits_for"
                raise refuse(victim, "is itself waiting, so it cannot be a victim", key=key)
            claims.setdefault(victim, []).append((name, held.instance))
    if not claims:
        return fleet

    def marked(host: Host, held: Allocation) -> Allocation:
        elsewhere = [claim for name, claim in claims.get(held.instance, ()) if name != host.name]
        new = [claim for claim in elsewhere if claim not in held.preempted_by]
        return copy_allocation(held, preempted_by=(*held.preempted_by, *new)) if new else held

    def with_marks(host: Host) -> Host:
        if not any(held.instance in claims for held in host.allocations):
            return host
        return with_allocations(host, tuple([marked(host, held) for held in host.allocations]))

    return attrs.evolve(fleet, hosts=tuple(map(with_marks, fleet.hosts)))
