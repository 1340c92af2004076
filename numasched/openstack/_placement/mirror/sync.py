"""Makes one host's providers and their consumers match the store. It is safe while schedulers run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import attrs

from numasched.errors import printable
from numasched.formats._internal import amounts_in_words
from numasched.hardware._internal import Overcommit, shared_holdings
from numasched.model import Allocation, Host
from numasched.model._internal import resizes_in_place, total_resources
from numasched.openstack._placement.api import MIRRORED, NESTED, Consumer, PlacementApi
from numasched.openstack._placement.client import PlacementRejected
from numasched.openstack._placement.drift import (
    BEYOND_REPAIR,
    REFUSED,
    Drift,
    foreign_consumer,
    refused_consumer,
)
from numasched.openstack._placement.mirror.host_tree import HostTree
from numasched.openstack._placement.mirror.marks import (
    MarkState,
    MirrorEntry,
    edit_hosts,
    entries_of,
    new_mark,
    with_marks,
)
from numasched.openstack._placement.mirror.shared import sync_shared
from numasched.openstack._placement.names import amounts, host_label, shared_label
from numasched.openstack._placement.providers import flat_provider, held_of_nested
from numasched.stores._internal import Backend, key_of_allocation


@attrs.frozen
class HostSync:
    backend: Backend
    api: PlacementApi
    defaults: Overcommit

    def consumer_of(self, entry: MirrorEntry, generation: int | None = None) -> Consumer:
        """The entry's consumer. It is on the host's flat provider, and on its nested and shared ones."""
        holds = self._holds_without_overlap(entry.host, entry.allocation)
        return Consumer(entry.mark.consumer, holds, MIRRORED, entry.allocation.project_id, generation)

    def _holds_without_overlap(self, host: str, allocation: Allocation) -> dict[str, Mapping[str, int]]:
        """Placement allows no overlap, so leave out what its victims, or its own old size, hold already."""
        holds = self._holds(host, allocation)
        overlapped = [end for name in allocation.waits_for for end in self.backend.holdings(name)]
        if resizes_in_place(allocation):
            ends = self.backend.holdings(allocation.instance)
            overlapped += [(name, held) for name, held in ends if not resizes_in_place(held)]
        for name, earlier in overlapped:
            for uuid, theirs in self._holds_without_overlap(name, earlier).items():
                if uuid in holds:
                    holds[uuid] = Counter(holds[uuid]) - Counter(theirs)
        return holds

    def _holds(self, host: str, allocation: Allocation) -> dict[str, Mapping[str, int]]:
        holds: dict[str, Mapping[str, int]] = {self.api.flat_uuid(host): amounts(allocation.resources)}
        if allocation.providers and (stored := self.backend.read_host(host)):
            for name, held in held_of_nested(stored.host, allocation, host_label(host)).items():
                holds[self.api.uuid_of(NESTED, name)] = held
            for shared in shared_holdings(stored.host, allocation):
                uuid = self.api.shared_uuid(shared.name)
                holds[uuid] = Counter(holds.get(uuid)) + Counter(amounts(shared.resources))
        return holds

    def sync_shared(self, names: Iterable[str]) -> list[Drift]:
        """Make these shared providers match the store."""
        return [drift for name in names for drift in sync_shared(self.backend, self.api, shared_label(name))]

    def shared_with(self, host: str) -> list[str]:
        return [
            provider.name for provider in self.backend.catalogue().shared_providers if host in provider.hosts
        ]

    def sync(self, name: str, *, repair: bool = True) -> list[Drift]:
        """Compare and repair until nothing repairable is left, since a repair may act on stale data."""
        tried: dict[Drift, None] = {}
        refused: dict[str, str] = {}
        errors: set[str] = set()
        for _ in self.api.attempts(f"updating host {printable(name)}"):
            comparison = _HostComparison(self, name, refused)
            left = list(comparison.drifts())
            repairable = [drift for drift in left if drift.kind not in BEYOND_REPAIR]
            if not (repair and repairable):
                break
            tried |= dict.fromkeys(repairable)
            try:
                refused |= comparison.repair()
            except PlacementRejected as error:
                if error.detail in errors:  # the first time, another process may just have been quicker
                    left.append(Drift(REFUSED, name, str(error)))
                    break
                if not error.is_race:
                    errors.add(error.detail)
        unrepaired = {drift.instance for drift in left if drift.instance}
        repaired = [drift for drift in tried if drift not in left and drift.instance not in unrepaired]
        return [attrs.evolve(drift, repaired=True) for drift in repaired] + left


class _HostComparison:
    """Reads the store, then Placement, then the store again, so that work under way is not taken for drift.

    An allocation is stored before its consumer is created, and deleted after its consumer is. So a consumer
    that the second reading lacks is an orphan, and an allocation that is active in both needs a consumer.
    """

    def __init__(self, sync: HostSync, name: str, refused: Mapping[str, str]) -> None:
        self._sync = sync
        self._backend = backend = sync.backend
        self._api = api = sync.api
        self._name = name
        self._uuid = uuid = api.flat_uuid(name)
        self._refused = refused
        before = backend.read_host(name)
        self._tree = tree = HostTree(api, name)
        after = backend.read_host(name)
        if after is not None:
            tree.want(flat_provider(after.host, sync.defaults))

        entries = entries_of(after.host, uuid) if after else {}
        earlier = {entry.mark for entry in entries_of(before.host, uuid).values()} if before else set()
        held = tree.holds
        allocations = after.host.allocations if after else ()
        self._unmarked = [
            allocation for allocation in allocations if key_of_allocation(allocation) not in entries
        ]
        self._shares = bool(sync.shared_with(name))
        self._wrong = [
            entry
            for entry in entries.values()
            if entry.mark.state is MarkState.ACTIVE and entry.mark in earlier and self._differs(entry)
        ]
        unknown = sorted(held.keys() - {entry.mark.consumer for entry in entries.values()})
        is_ours = {consumer: api.is_ours(consumer, MIRRORED) for consumer in unknown}
        self._orphans = [consumer for consumer, ours in is_ours.items() if ours]
        self._foreign = [consumer for consumer, ours in is_ours.items() if ours is False]
        self._to_write = [entry for entry in self._wrong if entry.mark.consumer not in refused]
        self._remaining = {consumer for consumer in held if is_ours.get(consumer, False) is False}
        self._unchanged = self._remaining - {entry.mark.consumer for entry in self._to_write}

    def _differs(self, entry: MirrorEntry) -> bool:
        wanted = {uuid: held for uuid, held in self._sync.consumer_of(entry).holds.items() if held}
        if self._shares:
            return wanted != self._api.holds_of(entry.mark.consumer)
        return wanted != self._tree.holds.get(entry.mark.consumer, {})

    def drifts(self) -> Iterator[Drift]:
        name, holds = self._name, self._tree.holds
        if foreign := self._tree.foreign_provider():
            yield foreign
            return
        yield from self._tree.drifts(self._remaining, self._unchanged)
        for consumer in self._orphans:
            problem = f"a consumer holds {amounts_in_words(_sum(holds[consumer]))} for no claim"
            yield Drift("orphan", name, problem, consumer=consumer)
        yield from (self._missing(held) for held in self._unmarked if amounts(total_resources(held)))
        yield from map(self._drift_of, self._wrong)
        yield from (foreign_consumer(name, uuid, _sum(holds[uuid])) for uuid in self._foreign)

    def _drift_of(self, entry: MirrorEntry) -> Drift:
        instance, consumer = entry.allocation.instance, entry.mark.consumer
        if consumer in self._refused:
            return refused_consumer(self._name, instance, consumer, self._refused[consumer])
        if consumer not in self._tree.holds:
            return self._missing(entry.allocation)
        held = amounts_in_words(amounts(total_resources(entry.allocation)))
        problem = f"{instance} holds {held}, but its consumer has different amounts"
        return Drift("amounts", self._name, problem, instance=instance, consumer=consumer)

    def _missing(self, allocation: Allocation) -> Drift:
        problem = f"{allocation.instance} has no consumer"
        return Drift("missing-consumer", self._name, problem, instance=allocation.instance)

    def repair(self) -> dict[str, str]:
        """Repair the drifts, and return Placement's reason for each consumer that it refuses."""
        for consumer in self._orphans:
            self._api.delete_consumer(consumer)
        if self._unmarked:  # the next comparison finds that they lack their consumers
            edit_hosts(self._backend, [self._name], self._mark_all)
        self._tree.write_providers()
        refused = self._write_counts()
        # They are empty by now, in case someone else's consumer or child prevents their deletion.
        self._tree.delete_stale(self._remaining)
        return refused

    def _mark_all(self, hosts: dict[str, Host]) -> None:
        """Mark the allocations that were made by a process without the mirror."""
        for name, host in hosts.items():
            keys = set(map(key_of_allocation, host.allocations)) - entries_of(host, self._uuid).keys()
            hosts[name] = with_marks(host, {key: new_mark(self._uuid, MarkState.ACTIVE) for key in keys})

    def _write_counts(self) -> dict[str, str]:
        """Write the inventories and the consumers, in one step if a consumer may move between classes."""
        api, tree = self._api, self._tree
        consumers = [
            self._sync.consumer_of(entry, tree.generations.get(entry.mark.consumer))
            for entry in self._to_write
        ]
        if changes := tree.inventory_changes(self._unchanged):
            if changed := [consumer for consumer in consumers if consumer.generation is not None]:
                try:
                    api.reshape(changes, changed)
                    return {}
                except PlacementRejected as error:  # if some do not fit, the rest are written one by one
                    if error.is_race:
                        raise
            for state, inventories in tree.inventory_changes(self._remaining):
                api.put_inventories(state, inventories)
        for consumer in consumers:
            if not any(consumer.holds.values()):
                api.delete_consumer(consumer.uuid)
        return api.write_each(consumers)


def _sum(holds: Mapping[str, Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, holds.values()), Counter[str]())
