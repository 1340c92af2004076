"""A claim that waits for its victims: how it begins, ends and is called off.

A victim on the claim's own host is known from the claim's ``waits_for``. One on another host records the
claim in its ``preempted_by``, so that a call which reads only the victim's host finds it.
"""

from __future__ import annotations

from collections.abc import Sequence

from numasched.errors import InvalidRequest
from numasched.fleet._internal import Holding
from numasched.hardware._internal import spared_by, without_victim
from numasched.model import Allocation, Code, Host, Reason
from numasched.model._internal import copy_allocation
from numasched.stores._internal import Transaction

WAITING = Code("waiting-for-victims", "it waits for guests that it has preempted to be released")
PREEMPTED = Code("preempted", "it has been preempted, and must be released")


def preemptors_of(held: Allocation, host: Host) -> list[str]:
    """Return the instances that wait for this one to be released."""
    instance = held.instance
    local = [other.instance for other in host.allocations if instance in other.waits_for]
    return [*held.preempted_by, *local]


def why_unsettled(held: Allocation, host: Host) -> Reason | None:
    """Return why the guest must stay as it is, if it waits or is waited for."""
    if held.waits_for:
        return Reason(WAITING)
    return Reason(PREEMPTED) if preemptors_of(held, host) else None


def refuse_unsettled(held: Allocation, host: Host, action: str) -> None:
    if (reason := why_unsettled(held, host)) is not None:
        raise InvalidRequest(f"{action} is not possible: {reason}", key="instance", value=held.instance)


def mark_victims(txn: Transaction, host: str, claim: Allocation) -> None:
    """Record the claim on those allocations of its victims that are on other hosts."""
    for name, held in [holding for victim in claim.waits_for for holding in txn.holdings(victim)]:
        if name != host:
            txn.replace(name, held, copy_allocation(held, preempted_by=(*held.preempted_by, claim.instance)))


def end_waits(txn: Transaction, dropped: Sequence[Holding], released: bool) -> None:
    """Update the other side of each preemption, once these allocations of one instance are removed."""
    for host, held in dropped:
        for victim in held.waits_for:
            for name, marked in txn.holdings(victim):
                if held.instance in marked.preempted_by:
                    txn.replace(name, marked, spared_by(marked, [held.instance]))
        if released:
            elsewhere = [name for claim in held.preempted_by for name, _ in txn.holdings(claim)]
            for name in (host, *elsewhere):
                before = txn.host(name)
                if (after := without_victim(before, held.instance)) is not before:
                    txn.put(after)
