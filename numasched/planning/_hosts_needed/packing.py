"""Putting a demand on the fleet, and on new hosts as they are needed."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from numasched.errors import NoValidHost
from numasched.hardware._internal import Pool, claim_on, free, switch_devices
from numasched.model import Code, Host, Reason, Request
from numasched.model._internal import STATUS_DISABLED
from numasched.planning._words import tally_in_words
from numasched.scheduler._internal import DryRun, PreparedRequest

NOT_TOGETHER = Code(
    "not-together", "its guests fit nowhere together", "its guests fit nowhere together ({found})"
)


class DemandEntry(NamedTuple):
    """``number`` guests of one request."""

    request: Request
    prepared: PreparedRequest
    number: int


class NewHosts:
    """Empty, working copies of a host, in its aggregates and on its shared providers."""

    def __init__(self, run: DryRun, like: Host, most: int) -> None:
        view = run.view
        working = switch_devices(like, {device.address for device in like.devices}, enabled=True)
        traits = like.traits - {STATUS_DISABLED}
        self._model = attrs.evolve(
            working, allocations=(), enabled=True, up=True, traits=traits, absent_devices=()
        )
        prefix = f"{like.name}-new"
        while any(name.startswith(prefix) for name in view.hosts):
            prefix += "-new"
        self.names = names = tuple([f"{prefix}-{number}" for number in range(1, most + 1)])

        def joined(group: Any) -> Any:
            return attrs.evolve(group, hosts=(*group.hosts, *names)) if like.name in group.hosts else group

        view.set_aggregates(tuple(map(joined, view.aggregates)))
        view.set_shared_providers(tuple(map(joined, view.shared.providers)))

    def host(self, index: int) -> Host:
        return attrs.evolve(self._model, name=self.names[index])


class Packing:
    """A dry run with some of the demand in it. A ``kind`` is the index of an entry of the demand."""

    def __init__(self, run: DryRun, entries: Sequence[DemandEntry], new: NewHosts) -> None:
        self.run = run.fork()
        self.entries = entries
        self._new = new
        self.left = [entry.number for entry in entries]
        self.added: list[str] = []
        #: The kinds of each host's new guests, in their order of arrival.
        self.arrivals: dict[str, tuple[int, ...]] = {}
        #: For each kind, the latest reason for which a host refused it.
        self.refusals: dict[int, Reason] = {}

    def fork(self) -> Packing:
        fork = Packing(self.run, self.entries, self._new)
        fork.left, fork.added, fork.arrivals = list(self.left), list(self.added), dict(self.arrivals)
        fork.refusals = dict(self.refusals)
        return fork

    def add_host(self) -> str:
        self.run.txn.put(host := self._new.host(len(self.added)))
        self.added.append(host.name)
        return host.name

    def _note(self, kind: int, name: str) -> None:
        self.left[kind] -= 1
        self.arrivals[name] = (*self.arrivals.get(name, ()), kind)

    def place(self, kind: int, name: str) -> bool:
        """Put one more guest of this kind on the host, if the scheduler allows it."""
        prepared = self.run.refresh(self.entries[kind].prepared, instance_name(kind, self.left[kind]))
        if isinstance(refusal := self.run.place(prepared, name), Reason):
            self.refusals[kind] = refusal
            return False
        self._note(kind, name)
        return True

    def with_batch(self, kind: int) -> Packing:
        """Place all the guests of one entry together, on as few further hosts as a bisection finds."""
        request, _, number = self.entries[kind]
        batch = attrs.evolve(request, instances=tuple([instance_name(kind, n + 1) for n in range(number)]))

        def attempt(hosts: int) -> Packing | None:
            fork = self.fork()
            for _ in range(hosts):
                fork.add_host()
            try:
                for selection in fork.run.schedule(attrs.evolve(batch, num_instances=number)):
                    fork._note(kind, selection.host)
            except NoValidHost as refusal:
                self.refusals[kind] = Reason(NOT_TOGETHER, found=tally_in_words(refusal.explanation.tally))
                return None
            return fork

        hosts = bisect.bisect(range(number + 1), False, key=lambda hosts: attempt(hosts) is not None)
        return (hosts <= number and attempt(hosts)) or self

    def fill(self, name: str, kinds: Sequence[int], choose: Chooser) -> None:
        """Add guests of these kinds to the host until it takes no more."""
        kinds = list(kinds)
        while kinds := [kind for kind in kinds if self.left[kind]]:
            if not self.place(kind := choose(self, name, kinds), name):
                kinds.remove(kind)

    def fill_new_hosts(self, kinds: Sequence[int], choose: Chooser) -> Iterator[None]:
        """Add and fill hosts while that helps, and yield after each."""
        while any(self.left[kind] for kind in kinds):
            self.fill(name := self.add_host(), kinds, choose)
            if name not in self.arrivals:
                self.added.pop()
                return
            yield


def instance_name(kind: int, number: int) -> str:
    return f"demand {kind + 1}, guest {number}"


#: Picks the kind of a host's next guest. The kinds are given with the largest first.
Chooser = Callable[[Packing, str, Sequence[int]], int]


def largest_first(packing: Packing, name: str, kinds: Sequence[int]) -> int:
    return kinds[0]


def in_proportion(packing: Packing, name: str, kinds: Sequence[int]) -> int:
    """Give every host the mix of the whole demand, so that guests which need different things share hosts."""
    return max(kinds, key=lambda kind: packing.left[kind] / packing.entries[kind].number)


def by_what_is_free(packing: Packing, name: str, kinds: Sequence[int]) -> int:
    """Take the guest whose needs are most like what the host has left."""
    usage = packing.run.txn.snapshot.view.usage(packing.run.txn.host(name))
    sizes = {resource: size for resource, size in usage.inventory.capacity.items() if size}

    def likeness(kind: int) -> float:
        claim = claim_on(usage.inventory, packing.entries[kind].prepared.request.guest)
        shares = {resource: claim.get(resource, 0) / size for resource, size in sizes.items()}
        overlap = sum(
            [share * free(usage, Pool(resource)) / sizes[resource] for resource, share in shares.items()]
        )
        return overlap / (math.hypot(*shares.values()) or 1)

    return max(kinds, key=likeness)
