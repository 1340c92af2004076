"""Writes provider trees into Placement, in place of the owner's earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numasched.openstack._placement.api import EXPORTED, TREE, Consumer, PlacementApi, ProviderState
from numasched.openstack._placement.client import PlacementRejected
from numasched.openstack._placement.drift import (
    REFUSED,
    Drift,
    foreign_consumer,
    foreign_provider,
    refused_consumer,
)
from numasched.openstack._placement.names import ROOT_SUFFIX
from numasched.openstack._placement.providers import Provider

#: A provider as ``GET /resource_providers`` lists it.
Listed = Mapping[str, Any]


def exported_trees(api: PlacementApi) -> dict[str, list[Listed]]:
    """The owner's providers, by the name of their root."""
    listed = api.providers(TREE)
    names = {provider["uuid"]: provider["name"] for provider in listed}
    trees: dict[str, list[Listed]] = defaultdict(list)
    for provider in listed:
        trees[names.get(provider["root_provider_uuid"], provider["name"])].append(provider)
    return trees


class TreeWriter:
    """Turns the ``listed`` providers of one tree into ``root``, or removes them if that is None."""

    def __init__(self, api: PlacementApi, name: str, root: Provider | None, listed: Sequence[Listed]) -> None:
        self._api = api
        self._host = name.removesuffix(ROOT_SUFFIX)
        self._wanted = {api.uuid_of(TREE, node.name): (node, parent) for node, parent in self._walk(root)}
        self._parents = {provider["uuid"]: provider["parent_provider_uuid"] for provider in listed}
        self._existing = {uuid: state for uuid in self._parents if (state := api.read(uuid))}
        holds: dict[str, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for uuid, (provider, _) in self._wanted.items():
            for instance, amounts in provider.allocations.items():
                holds[instance][uuid] = amounts
        # These name no project, because the mirror already counts the guests against their projects' quotas.
        self._consumers = {
            instance: Consumer(api.uuid_of(TREE, f"{name}\n{instance}"), held, EXPORTED)
            for instance, held in holds.items()
        }
        self._drifts: list[Drift] = []

    def _walk(
        self, provider: Provider | None, parent: str | None = None
    ) -> Iterator[tuple[Provider, str | None]]:
        if provider is not None:
            yield provider, parent
            for child in provider.children:
                yield from self._walk(child, self._api.uuid_of(TREE, provider.name))

    def write(self) -> list[Drift]:
        """Write the tree, and return what could not be written or removed."""
        staying = self._delete_stale_consumers()
        for uuid, (provider, parent) in self._wanted.items():
            if uuid not in self._existing and (other := self._api.other_provider_named(provider.name, uuid)):
                return [*self._drifts, foreign_provider(self._host, other)]
            self._put(uuid, provider, parent, staying)
        for uuid in sorted(self._existing.keys() - self._wanted.keys(), key=self._depth, reverse=True):
            self._remove(self._existing[uuid], staying)
        refused = self._api.write_each([new for new in self._consumers.values() if new.uuid not in staying])
        return self._drifts + [
            refused_consumer(self._host, instance, consumer.uuid, refused[consumer.uuid])
            for instance, consumer in self._consumers.items()
            if consumer.uuid in refused
        ]

    def _delete_stale_consumers(self) -> set[str]:
        """Delete our consumers that differ from the wanted ones, and return the consumers that stay."""
        found: dict[str, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for uuid, state in self._existing.items():
            for consumer, held in state.consumers.items():
                found[consumer][uuid] = held.resources
        wanted = {consumer.uuid: consumer.holds for consumer in self._consumers.values()}
        staying = set(found)
        for consumer, holds in found.items():
            if holds == wanted.get(consumer):
                continue
            if self._api.is_ours(consumer, EXPORTED) is False:
                self._drifts += [foreign_consumer(self._host, consumer, held) for held in holds.values()]
            else:
                self._api.delete_consumer(consumer)
                staying.remove(consumer)
        return staying

    def _put(self, uuid: str, provider: Provider, parent: str | None, staying: set[str]) -> None:
        api = self._api
        state = self._existing.get(uuid) or api.create_provider(provider.name, uuid, parent)
        if self._parents.get(uuid, parent) != parent:
            body = {"name": provider.name, "parent_provider_uuid": parent}
            api.client.call("PUT", f"/resource_providers/{uuid}", body)
        state = api.update_traits(state, provider)
        inventories = state.with_used_classes(provider.inventories, staying)
        if not state.has_inventories(inventories):
            api.put_inventories(state, inventories)

    def _remove(self, state: ProviderState, staying: set[str]) -> None:
        try:
            self._api.delete_provider(state.uuid)
        except PlacementRejected as error:  # it has someone else's consumer or child, so leave it no room
            self._api.put_inventories(state, state.with_used_classes({}, staying))
            self._drifts.append(Drift(REFUSED, self._host, f"a provider cannot be removed: {error.detail}"))

    def _depth(self, uuid: str | None) -> int:
        return 0 if uuid not in self._parents else 1 + self._depth(self._parents[uuid])
