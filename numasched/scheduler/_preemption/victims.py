"""Which guests may be victims, and what a set of them costs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from numasched.hardware._internal import Array
from numasched.model import Allocation, Host
from numasched.model._internal import MAX_PRIORITY, MIN_PRIORITY
from numasched.scheduler._lifecycle.release import keep_only
from numasched.stores._internal import Transaction

#: A *level* is the highest priority in a set of victims. These two lie below and above all real ones.
NO_LEVEL, NEVER = MIN_PRIORITY - 1, MAX_PRIORITY + 1

_COUNT_BITS = 24

N = TypeVar("N", int, Array)


class Victim(NamedTuple):
    """A guest that may be preempted, with its allocations on one host. A resize there has two."""

    instance: str
    priority: int
    held: tuple[Allocation, ...]


def victims_on(host: Host, shareable: Collection[str] = ()) -> list[Victim]:
    """Return the guests that a high enough priority may end, lowest first.

    Those that another claim counts on are left out, unless they are ``shareable``.
    """
    taken = {victim for held in host.allocations for victim in held.waits_for}
    found: dict[str, tuple[Allocation, ...]] = {}
    for held in host.allocations:
        instance = held.instance
        # Releasing a guest in a slot frees nothing, since the slot stays.
        if not held.preemptible or held.waits_for or held.slot is not None:
            taken.add(instance)
        elif instance in shareable:
            taken.discard(instance)
        elif held.preempted_by:
            taken.add(instance)
        found[instance] = (*found.get(instance, ()), held)
    victims = [
        Victim(instance, ends[0].priority if len(ends) == 1 else max(end.priority for end in ends), ends)
        for instance, ends in found.items()
        if instance not in taken
    ]
    return sorted(victims, key=lambda victim: victim.priority)


def as_victim(txn: Transaction, instance: str, shareable: Collection[str] = ()) -> Victim | None:
    """Look at all the instance's allocations. Both ends of a move must allow its preemption."""
    ends = [
        next(
            (victim for victim in victims_on(txn.host(name), shareable) if victim.instance == instance), None
        )
        for name in txn.view.hosts_of(instance)
    ]
    allowed = [end for end in ends if end is not None]
    return max(allowed, key=lambda end: end.priority) if ends and len(allowed) == len(ends) else None


def fork_without(txn: Transaction, instances: Iterable[str]) -> Transaction:
    """Return a fork in which these instances are released."""
    view, fork = txn.view, txn.fork()
    for instance, names in [(instance, view.hosts_of(instance)) for instance in instances]:
        release_on(fork, instance, names)
    return fork


def release_on(txn: Transaction, instance: str, hosts: Iterable[str]) -> None:
    """Release the instance from these hosts. Unlike `release`, this does not update the view each time."""
    ends = [
        (name, held) for name in hosts for held in txn.host(name).allocations if held.instance == instance
    ]
    keep_only(txn, ends, None)


def cost(level: N, count: N | int) -> N:
    """Order sets of victims by their highest priority and then by their size."""
    packed: N = (level - NO_LEVEL) << _COUNT_BITS | count
    return packed


def level_of(packed: N) -> N:
    return (packed >> _COUNT_BITS) + NO_LEVEL


def count_of(packed: N) -> N:
    return packed & (1 << _COUNT_BITS) - 1


def cost_of(victims: Collection[Victim]) -> int:
    return cost(max([victim.priority for victim in victims], default=NO_LEVEL), len(victims))
