"""The rules for victims, and for guests beside a claim that waits for its victims."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import attrs

from numasched.model import Allocation, Fleet, Host, Request
from numasched.testing._rules.case import BrokenRule, Violations, outcomes


def endings(allocation: Allocation, others: Iterable[Allocation]) -> Iterator[set[str]]:
    """Yield each set of instances that may be gone while this allocation's guest runs, and no more.

    Its own victims are gone. Another waiting claim has either not started, or its victims are gone.
    """
    own = set(allocation.waits_for)
    waiting = {other.instance: set(other.waits_for) - own for other in others if other.waits_for}
    undecided = [(instance, victims) for instance, victims in waiting.items() if victims]
    for started in outcomes(False, True, len(undecided)):
        gone = [victims if has else {name} for (name, victims), has in zip(undecided, started, strict=True)]
        yield own.union(*gone)


def without(host: Host, instances: Collection[str]) -> Host:
    """Return the host once these instances are released. Their one-time devices are then disabled."""
    gone = [held for held in host.allocations if held.instance in instances]
    if not gone:
        return host
    used = {entry.address for held in gone for entry in held.devices}
    devices = [
        attrs.evolve(device, enabled=False)
        if device.address in used
        and device.tags.get("one_time_use", "").lower() in ("true", "yes", "on", "1")
        else device
        for device in host.devices
    ]
    kept = [held for held in host.allocations if held.instance not in instances]
    return attrs.evolve(host, devices=tuple(devices), allocations=tuple(kept))


def victim_violations(fleet: Fleet, request: Request, victims: Iterable[str]) -> Violations:
    """Judge the victims of a request, in the fleet as it was before."""
    allocations = [held for host in fleet.hosts for held in host.allocations]
    for victim in victims:
        ends = [held for held in allocations if held.instance == victim]
        if not request.preempt:
            yield BrokenRule("not-asked", f"{victim} is a victim, but the request does not ask to preempt")
        if not ends:
            yield BrokenRule("no-such-guest", f"{victim} holds nothing")
        if not all(held.preemptible for held in ends):
            yield BrokenRule("not-preemptible", f"{victim} is not preemptible")
        if any(held.priority >= request.priority for held in ends):
            yield BrokenRule("priority-too-high", f"{victim} is not below the priority {request.priority}")
        if any(held.slot is not None for held in ends):
            yield BrokenRule("reserved", f"{victim} is in a slot, which its release does not free")
        if any(held.waits_for for held in ends) or any(victim in held.waits_for for held in allocations):
            yield BrokenRule("already-preempted", f"{victim} is part of another preemption")
