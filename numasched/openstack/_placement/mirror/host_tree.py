"""A host's providers in Placement, beside the ones that it should have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from numasched.openstack._placement.api import NESTED, Inventories, PlacementApi, ProviderState
from numasched.openstack._placement.drift import Drift, foreign_provider
from numasched.openstack._placement.providers import Provider, walk


class HostTree:
    """Reads the tree when it is made. Providers are keyed by UUID, and a consumer's holdings by provider."""

    def __init__(self, api: PlacementApi, host: str) -> None:
        self._api = api
        self._host = host
        self.root = api.flat_uuid(host)
        self._states: dict[str, ProviderState] = {}
        self._names: dict[str, str] = {}
        self._parents: dict[str, str | None] = {self.root: None}
        self._wanted: dict[str, tuple[Provider, str | None]] = {}
        if root := api.read(self.root):
            self._states[self.root] = root
            for listed in api.providers(NESTED, in_tree=self.root):
                if state := api.read(listed["uuid"]):
                    self._states[state.uuid] = state
                    self._names[state.uuid] = listed["name"]
                    self._parents[state.uuid] = listed["parent_provider_uuid"]
        self.holds: dict[str, dict[str, Mapping[str, int]]] = {}
        #: The oldest that was read, so that a consumer which changed between two readings is not overwritten.
        self.generations: dict[str, int] = {}
        for uuid, state in self._states.items():
            for consumer, held in state.consumers.items():
                self.holds.setdefault(consumer, {})[uuid] = held.resources
                self.generations.setdefault(consumer, held.generation)

    def want(self, root: Provider) -> None:
        """Set the tree that the host should have. Without this call, it should have none."""
        uuids = {root.name: self.root}
        for provider, parent in walk(root):
            if parent is not None:
                uuids[provider.name] = self._api.uuid_of(NESTED, provider.name)
            self._wanted[uuids[provider.name]] = provider, None if parent is None else uuids[parent.name]

    def foreign_provider(self) -> Drift | None:
        """Return a drift if a missing provider cannot be created, because someone else's has its name."""
        for uuid, (provider, _) in self._wanted.items():
            if uuid not in self._states and (other := self._api.other_provider_named(provider.name, uuid)):
                return foreign_provider(self._host, other)
        return None

    def drifts(self, remaining: Set[str], unchanged: Set[str]) -> Iterator[Drift]:
        """Compare the providers. The ``remaining`` consumers stay, and the ``unchanged`` ones as they are."""
        host, stale = self._host, self._stale(remaining)
        if self._wanted and not self._states:
            yield Drift("missing-provider", host, "has no provider")
            return
        for state, _ in self.inventory_changes(unchanged):
            if state.uuid not in stale:
                yield Drift("inventory", host, f"{self._called(state.uuid)} has a different inventory")
        if self.root in stale:
            yield Drift("stale-provider", host, "has a provider, but is not in the store")
        else:
            yield from (
                Drift("stale-provider", host, f"{self._called(u)} is not in the store") for u in stale
            )
        for uuid, (provider, parent) in self._wanted.items():
            if uuid not in self._states:
                yield Drift("missing-provider", host, f"has no provider {provider.name}")
                continue
            if self._states[uuid].traits != self._api.supported_traits(provider):
                yield Drift("traits", host, f"{self._called(uuid)} has different traits")
            if self._parents[uuid] != parent:
                yield Drift("parent", host, f"{self._called(uuid)} has a different parent")

    def _called(self, uuid: str) -> str:
        return "its provider" if uuid == self.root else f"its provider {self._names[uuid]}"

    def _lineage(self, uuid: str | None) -> list[str]:
        return [] if uuid is None else [uuid, *self._lineage(self._parents.get(uuid))]

    def _stale(self, remaining: Set[str]) -> list[str]:
        """The unwanted providers, children first. One that is in use stays, and so do its ancestors."""
        in_use = {uuid for consumer in remaining for uuid in self.holds[consumer]} - self._wanted.keys()
        kept = self._wanted.keys() | {above for uuid in in_use for above in self._lineage(uuid)}
        return sorted(self._states.keys() - kept, key=lambda uuid: (-len(self._lineage(uuid)), uuid))

    def inventory_changes(self, staying: Set[str]) -> list[tuple[ProviderState, Inventories]]:
        """The providers whose inventories differ, each with its new ones, if these consumers stay."""
        changes = []
        for uuid, state in self._states.items():
            wanted = self._wanted[uuid][0].inventories if uuid in self._wanted else {}
            if not state.has_inventories(inventories := state.with_used_classes(wanted, staying)):
                changes.append((state, inventories))
        return changes

    def write_providers(self) -> None:
        """Create the missing providers, and give all their parents and traits, but not their inventories."""
        api = self._api
        for uuid, (provider, parent) in self._wanted.items():
            if uuid not in self._states:
                self._states[uuid] = api.create_provider(provider.name, uuid, parent)
            elif self._parents[uuid] != parent:
                api.set_parent(provider.name, uuid, parent)
            self._parents[uuid] = parent
            self._states[uuid] = api.update_traits(self._states[uuid], provider)

    def delete_stale(self, remaining: Set[str]) -> None:
        for uuid in self._stale(remaining):
            self._api.delete_provider(uuid)
