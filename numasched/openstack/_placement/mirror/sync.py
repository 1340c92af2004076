"""Makes one host's flat provider and its consumers match the store. It is safe while schedulers run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import attrs

from numasched.errors import printable
from numasched.formats._internal import amounts_in_words
from numasched.hardware._internal import Overcommit, shared_holdings
from numasched.model import Allocation, Host
from numasched.model._internal import total_resources
from numasched.openstack._placement.api import MIRRORED, Consumer, Inventories, PlacementApi, ProviderState
from numasched.openstack._placement.client import PlacementRejected
from numasched.openstack._placement.drift import (
    BEYOND_REPAIR,
    REFUSED,
    Drift,
    foreign_consumer,
    foreign_provider,
    refused_consumer,
)
from numasched.openstack._placement.mirror.marks import (
    MarkState,
    MirrorEntry,
    edit_hosts,
    entries_of,
    new_mark,
    with_marks,
)
from numasched.openstack._placement.mirror.shared import sync_shared
from numasched.openstack._placement.names import amounts, shared_label
from numasched.openstack._placement.providers import Provider, flat_provider, held_on_host
from numasched.stores._internal import Backend, key_of_allocation


@attrs.frozen
class HostSync:
    backend: Backend
    api: PlacementApi
    defaults: Overcommit

    def consumer_of(self, entry: MirrorEntry, generation: int | None = None) -> Consumer:
        """The entry's consumer. It holds of the host's flat provider, and of the shared providers."""
        allocation = entry.allocation
        holds = {entry.mark.provider: amounts(allocation.resources)}
        if allocation.providers and (stored := self.backend.read_host(entry.host)):
            holds[entry.mark.provider] = held_on_host(stored.host, allocation)
            for shared in shared_holdings(stored.host, allocation):
                uuid = self.api.shared_uuid(shared.name)
                holds[uuid] = Counter(holds.get(uuid)) + Counter(amounts(shared.resources))
        return Consumer(entry.mark.consumer, holds, MIRRORED, allocation.project_id, generation)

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
        self._state = api.read(uuid)
        after = backend.read_host(name)
        self._wanted = None if after is None else flat_provider(after.host, sync.defaults)

        entries = entries_of(after.host, uuid) if after else {}
        earlier = {entry.mark for entry in entries_of(before.host, uuid).values()} if before else set()
        self._held = held = self._state.consumers if self._state else {}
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
        wanted = {uuid: own for uuid, own in self._sync.consumer_of(entry).holds.items() if own}
        if self._shares:
            return wanted != self._api.holds_of(entry.mark.consumer)
        held = self._held.get(entry.mark.consumer)
        return wanted != ({self._uuid: held.resources} if held else {})

    def drifts(self) -> Iterator[Drift]:
        name, state, wanted = self._name, self._state, self._wanted
        if state is None and wanted is not None:
            if other := self._api.other_provider_named(wanted.name, self._uuid):
                yield foreign_provider(name, other)
                return
            yield Drift("missing-provider", name, "has no provider")
        elif state is not None:
            if (wanted or self._foreign) and not state.has_inventories(self._inventories(state)):
                yield Drift("inventory", name, "its provider has a different inventory")
            if wanted is None and not self._foreign:
                yield Drift("stale-provider", name, "has a provider, but is not in the store")
            if wanted is not None and state.traits != self._api.supported_traits(wanted):
                yield Drift("traits", name, "its provider has different traits")
        for consumer in self._orphans:
            problem = f"a consumer holds {amounts_in_words(self._held[consumer].resources)} for no claim"
            yield Drift("orphan", name, problem, consumer=consumer)
        yield from (self._missing(held) for held in self._unmarked if amounts(held.resources))
        yield from map(self._drift_of, self._wrong)
        yield from (foreign_consumer(name, uuid, self._held[uuid].resources) for uuid in self._foreign)

    def _drift_of(self, entry: MirrorEntry) -> Drift:
        instance, consumer = entry.allocation.instance, entry.mark.consumer
        if consumer in self._refused:
            return refused_consumer(self._name, instance, consumer, self._refused[consumer])
        if consumer not in self._held:
            return self._missing(entry.allocation)
        held = amounts_in_words(amounts(total_resources(entry.allocation)))
        problem = f"{instance} holds {held}, but its consumer has different amounts"
        return Drift("amounts", self._name, problem, instance=instance, consumer=consumer)

    def _missing(self, allocation: Allocation) -> Drift:
        problem = f"{allocation.instance} has no consumer"
        return Drift("missing-consumer", self._name, problem, instance=allocation.instance)

    def _inventories(self, state: ProviderState) -> Inventories:
        return state.with_used_classes(self._wanted.inventories if self._wanted else {}, self._unchanged)

    def repair(self) -> dict[str, str]:
        """Repair the drifts, and return Placement's reason for each consumer that it refuses."""
        for consumer in self._orphans:
            self._api.delete_consumer(consumer)
        if self._unmarked:  # the next comparison finds that they lack their consumers
            edit_hosts(self._backend, [self._name], self._mark_all)
        if self._wanted is not None:
            return self._write_provider(self._wanted)
        if self._state is not None:  # empty it first: someone else's consumer or child may prevent deletion
            self._api.put_inventories(self._state, self._inventories(self._state))
        if not self._foreign:
            self._api.delete_provider(self._uuid)
        return {}

    def _mark_all(self, hosts: dict[str, Host]) -> None:
        """Mark the allocations that were made by a process without the mirror."""
        for name, host in hosts.items():
            keys = set(map(key_of_allocation, host.allocations)) - entries_of(host, self._uuid).keys()
            hosts[name] = with_marks(host, {key: new_mark(self._uuid, MarkState.ACTIVE) for key in keys})

    def _write_provider(self, wanted: Provider) -> dict[str, str]:
        api = self._api
        state = api.update_traits(self._state or api.create_provider(wanted.name, self._uuid), wanted)
        generations = {consumer: held.generation for consumer, held in self._held.items()}
        consumers = [
            self._sync.consumer_of(entry, generations.get(entry.mark.consumer)) for entry in self._to_write
        ]
        if not state.has_inventories(self._inventories(state)):
            if changed := [consumer for consumer in consumers if consumer.generation is not None]:
                try:
                    api.reshape(state, self._inventories(state), changed)
                    return {}
                except PlacementRejected as error:  # if some do not fit, the rest are written one by one
                    if error.is_race:
                        raise
            api.put_inventories(state, state.with_used_classes(wanted.inventories, self._remaining))
        for consumer in consumers:
            if not any(consumer.holds.values()):
                api.delete_consumer(consumer.uuid)
        return api.write_each(consumers)
