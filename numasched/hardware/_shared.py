"""The providers that hosts share, and what the whole fleet holds of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from numasched.hardware._overlap import counted_twice, overlaps_in
from numasched.hardware._resources.base import OVERFULL, Pool, Violation
from numasched.hardware._usage import Inventory, Usage
from numasched.model import AllocatedProvider, Allocation, Host, SharedProvider
from numasched.model._internal import inventories_of, resizes_in_place

_MAX_CACHED_INVENTORIES = 4096


def shared_holdings(host: Host, allocation: Allocation) -> list[AllocatedProvider]:
    """Return the allocation's shared providers, which are all that have never been nested in the host."""
    former = allocation.former_hardware.providers if allocation.former_hardware else ()
    nested = [provider.name for provider in (*host.providers, *former)]
    return [entry for entry in allocation.providers if entry.name not in nested]


def shared_amounts(host: Host, allocation: Allocation) -> Counter[Pool]:
    """Add up `shared_holdings`. A pool's kind is the resource class, and its place the provider's name."""
    amounts: Counter[Pool] = Counter()
    for entry in shared_holdings(host, allocation):
        amounts.update({Pool(name, entry.name): amount for name, amount in entry.resources.items()})
    return amounts


class SharedPools:
    """A fleet's shared providers with their use, which is derived from the hosts' allocations.

    A claim on one host must not touch the usages of all the others. So a usage refers to the counts here, and
    they change in place.
    """

    def __init__(self, providers: tuple[SharedProvider, ...] = (), hosts: Iterable[Host] = ()) -> None:
        self.providers = providers
        self.classes = frozenset([name for provider in providers for name in provider.resources])
        self.used: dict[str, Counter[str]] = {provider.name: Counter() for provider in providers}
        #: For each host, the positions of its providers.
        self._positions: dict[str, tuple[int, ...]] = {}
        for position, provider in enumerate(providers):
            for name in provider.hosts:
                self._positions[name] = (*self._positions.get(name, ()), position)
        self._inventories: dict[tuple[int, tuple[int, ...]], tuple[Inventory, Inventory]] = {}
        #: The waiting claims and the victims that hold anything here, and what they hold in common.
        self._overlapping: list[tuple[Allocation, Counter[Pool]]] = []
        self._twice: Counter[Pool] = Counter()
        for host in hosts if providers else ():
            self.count(host, 1)

    def count(self, host: Host, sign: int) -> None:
        """Add what the host's guests hold or, with a ``sign`` of -1, take it away."""
        may_overlap = False
        for allocation in host.allocations:
            for entry in shared_holdings(host, allocation) if allocation.providers else ():
                if (used := self.used.get(entry.name)) is not None:
                    for name, amount in entry.resources.items():
                        used[name] += sign * amount
            if allocation.waits_for or allocation.preempted_by or resizes_in_place(allocation):
                may_overlap = True
        if may_overlap:
            self._count_overlaps(host, sign)

    def _count_overlaps(self, host: Host, sign: int) -> None:
        """Count once what a claim holds in common with its victims, on whichever hosts."""
        earlier = {id(held) for _, own in overlaps_in(host.allocations) for held in own}
        for held in host.allocations:
            if held.waits_for or held.preempted_by or resizes_in_place(held) or id(held) in earlier:
                if sign > 0:
                    self._overlapping.append((held, shared_amounts(host, held)))
                else:
                    del self._overlapping[[id(other) for other, _ in self._overlapping].index(id(held))]
        # While a host is replaced, its allocations are here twice.
        parties = {id(held): held for held, _ in self._overlapping}
        amounts = {id(held): own for held, own in self._overlapping}
        twice = counted_twice(overlaps_in(list(parties.values())), lambda held: amounts[id(held)])
        for pool in twice.keys() | self._twice.keys():
            if pool.place in self.used:
                self.used[pool.place][pool.kind] += self._twice[pool] - twice[pool]
        self._twice = twice

    def attach(self, host: str, usage: Usage) -> Usage:
        """Return the usage of the host of this name, with its shared providers in its inventory."""
        positions = self._positions.get(host)
        if positions is None:
            return usage
        own = usage.inventory
        # Equal hosts must keep sharing one inventory. The entry keeps ``own`` alive, so its id is not reused.
        known = self._inventories.get((id(own), positions))
        if known is None:
            if len(self._inventories) >= _MAX_CACHED_INVENTORIES:
                self._inventories.clear()
            shared = [(self.providers[at], self.used[self.providers[at].name]) for at in positions]
            known = own, own._replace(providers=own.providers.with_shared(shared))
            self._inventories[id(own), positions] = known
        return usage._replace(inventory=known[1])

    def room(self, provider: str, resource: str) -> int:
        """Return what one provider has left of one of its classes."""
        found = next(entry for entry in self.providers if entry.name == provider)
        return inventories_of(found)[resource].capacity - self.used[provider][resource]

    def rooms(self, amounts: Iterable[tuple[str, int]]) -> tuple[int, ...]:
        """Return what each provider has left of each of these classes, up to the amount beside the class."""
        return tuple(
            [
                min(inventory.capacity - self.used[provider.name][name], amount)
                for name, amount in amounts
                if name in self.classes
                for provider in self.providers
                if (inventory := inventories_of(provider).get(name))
            ]
        )


def shared_violations(providers: tuple[SharedProvider, ...], hosts: Iterable[Host]) -> Iterator[Violation]:
    """Yield a violation for each class of which a shared provider has given out too much, for each host."""
    hosts = list(hosts) if providers else []
    pools = SharedPools(providers, hosts)
    for provider in providers:
        inventories = inventories_of(provider)
        for name, used in pools.used[provider.name].items():
            size = inventories[name].capacity if name in inventories else 0
            problem = f"the shared provider {provider.name} is overfull, with {used} {name} in use of {size}"
            for host in hosts if used > size else ():
                if instances := holders_of(provider.name, host, name):
                    yield Violation(host.name, OVERFULL, problem, instances)


def holders_of(provider: str, host: Host, resource: str | None = None) -> list[str]:
    """Return the host's instances that hold anything of a shared provider, or that hold this class of it."""
    return [
        allocation.instance
        for allocation in host.allocations
        for entry in (shared_holdings(host, allocation) if allocation.providers else ())
        if entry.name == provider and (resource is None or resource in entry.resources)
    ]
