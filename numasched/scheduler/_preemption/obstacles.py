"""Why preemption makes no room: the guests in the way, and the priority that would be enough."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from numasched.hardware._internal import Usage, empty_usage, find_assignment
from numasched.model import Allocation, Code, Host, Reason
from numasched.model._internal import MAX_PRIORITY, with_allocations
from numasched.scheduler._explain.findings import Blocker, Preemption
from numasched.scheduler._filtering import refusal_on
from numasched.scheduler._lifecycle.waiting import preemptors_of
from numasched.scheduler._preemption.choosing import possible_hosts
from numasched.scheduler._preemption.victims import Victim
from numasched.scheduler._prepare import refreshed
from numasched.scheduler._prepared import PreparedRequest
from numasched.stores._internal import Transaction

NOT_PREEMPTIBLE = Code("not-preemptible", "not preemptible")
PRIORITY_TOO_HIGH = Code("priority-too-high", "of no lower priority", "has the priority {found}")
ALREADY_PREEMPTED = Code("already-preempted", "part of another preemption")
RESERVED = Code("reserved", "in a reservation", "holds a slot of the reservation {subject}")

_MAX_LOOKED_AT, _MAX_TRIED = 256, 4


def outranked(host: str, victims: Collection[Victim], priority: int) -> Preemption:
    """Describe victims that would make room for a request of a higher priority than this."""
    highest = max(victim.priority for victim in victims)
    blockers = [
        Blocker(victim.instance, Reason(PRIORITY_TOO_HIGH, priority, victim.priority))
        for victim in victims
        if victim.priority >= priority
    ]
    return Preemption(
        host, blockers=tuple(blockers), priority=highest + 1 if highest < MAX_PRIORITY else None
    )


def in_the_way(txn: Transaction, prepared: PreparedRequest, spared: Collection[str]) -> Preemption:
    """Find a host that would do but for guests which no priority can end, and name as few as suffice."""
    view = txn.view
    rows = np.flatnonzero(possible_hosts(prepared, view))[:_MAX_LOOKED_AT].tolist()
    hosts = [view.hosts[view.columns.hosts[row].name] for row in rows]
    empty: dict[int, tuple[Usage, bool]] = {}

    def fits_if_empty(host: Host) -> bool:
        inventory = view.usage(host).inventory
        if id(inventory) not in empty:
            usage = empty_usage(host, view.defaults)
            # What is left of a shared provider depends on other hosts, so only the filters can tell.
            found = inventory.providers.shared_classes or find_assignment(
                usage, prepared.demand, prepared.policy
            )
            empty[id(inventory)] = usage._replace(inventory=inventory), not isinstance(found, Reason)
        return empty[id(inventory)][1]

    # A host that has the request's group is the likeliest to tell something.
    hosts.sort(key=lambda host: host.name not in prepared.request.group_hosts)
    for host in islice(filter(fits_if_empty, hosts), _MAX_TRIED):
        if blockers := _blockers_on(txn, prepared, host, spared):
            return Preemption(host.name, blockers=blockers)
    return Preemption(None)


def _blockers_on(
    txn: Transaction, prepared: PreparedRequest, host: Host, spared: Collection[str]
) -> tuple[Blocker, ...]:
    view, request = txn.view, prepared.request
    group = request.server_group and request.server_group.name
    guests = [(host, held) for held in host.allocations] + [
        (view.hosts[name], held)
        for name in request.group_hosts.keys() - {host.name}
        for held in view.hosts[name].allocations
        if held.server_group == group
    ]
    reasons = {held.instance: _why_not(held, own) for own, held in guests if held.instance not in spared}
    endable = {instance for instance, reason in reasons.items() if reason is None}
    hosts = {own.name: own for own, _ in guests}.values()

    def fits(ended: Sequence[str]) -> bool:
        fork, gone = txn.fork(), endable.union(ended)
        for own in hosts:
            left = [held for held in own.allocations if held.instance not in gone]
            if len(left) < len(own.allocations):
                fork.put(with_allocations(own, tuple(left)))
        return refusal_on(refreshed(prepared, fork.view), fork.view, host.name) is None

    def needed(ended: list[str], others: list[str]) -> list[str]:
        """Return those of the others that must end as well, by halving."""
        if fits(ended):
            return []
        if len(others) <= 1:
            return others
        first, second = others[: len(others) // 2], others[len(others) // 2 :]
        later = needed(ended + first, second)
        return needed(ended + later, first) + later

    protected = sorted(reasons.keys() - endable)
    found = needed([], protected) if fits(protected) else []
    return tuple([Blocker(name, reason) for name in found if (reason := reasons[name]) is not None])


def _why_not(held: Allocation, host: Host) -> Reason | None:
    if held.reservation is not None:
        return Reason(RESERVED, subject=held.reservation.name)
    if held.waits_for or preemptors_of(held, host):
        return Reason(ALREADY_PREEMPTED)
    return None if held.preemptible else Reason(NOT_PREEMPTIBLE)
