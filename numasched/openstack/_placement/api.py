"""Reads and writes the providers and consumers that belong to one owner in Placement."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple
from urllib.parse import urlencode

import attrs

from numasched.errors import StoreUnavailable
from numasched.openstack._placement.client import PlacementClient, PlacementRejected
from numasched.openstack._placement.names import derived_uuid, host_label, shared_label
from numasched.openstack._placement.providers import Provider, ProviderInventory

#: The consumer types of the mirror and of exported trees.
MIRRORED, EXPORTED = "NUMASCHED", "NUMASCHED_TREE"
#: The kinds of provider. A provider's UUID is derived from its owner, its kind and its name.
FLAT, NESTED, TREE, SHARED = "flat", "nested", "tree", "shared"

_MAX_ATTEMPTS = 25
_INVENTORY_FIELDS = tuple(attrs.fields_dict(ProviderInventory))
_RATIO_DIGITS = 6  # MySQL keeps no more

Inventories = Mapping[str, ProviderInventory]


class Consumer(NamedTuple):
    """A consumer to write. ``holds`` is by provider UUID and class; ``generation`` is None for a new one."""

    uuid: str
    holds: Mapping[str, Mapping[str, int]]
    kind: str
    project: str | None = None
    generation: int | None = None


class ConsumerState(NamedTuple):
    """What a consumer holds of one provider, as read from Placement."""

    resources: Mapping[str, int]
    generation: int


class ProviderState(NamedTuple):
    """A provider as read from Placement. No field is older than its ``generation``."""

    uuid: str
    generation: int
    inventories: Inventories
    traits: frozenset[str]
    consumers: Mapping[str, ConsumerState]

    def has_inventories(self, inventories: Inventories) -> bool:
        return _rounded(self.inventories) == _rounded(inventories)

    def with_used_classes(self, wanted: Inventories, staying: Set[str]) -> Inventories:
        """``wanted``, plus the classes that ``staying`` consumers hold. Those are fully reserved."""
        used = {name for uuid in staying & self.consumers.keys() for name in self.consumers[uuid].resources}
        kept = {
            name: attrs.evolve(old, reserved=old.total)
            for name, old in self.inventories.items()
            if name in used
        }
        return {**kept, **wanted}


class PlacementApi:
    """A provider is ours if its UUID derives from the owner, and a consumer if it has our type and user."""

    def __init__(self, client: PlacementClient, owner: str) -> None:
        self.client = client
        self._owner = owner
        self._known_traits: frozenset[str] | None = None

    def uuid_of(self, kind: str, name: str) -> str:
        return derived_uuid(self._owner, kind, name)

    def flat_uuid(self, host: str) -> str:
        return self.uuid_of(FLAT, host_label(host))

    def shared_uuid(self, name: str) -> str:
        return self.uuid_of(SHARED, shared_label(name))

    def holds_of(self, consumer: str) -> dict[str, Mapping[str, int]]:
        """What the consumer holds, by provider UUID."""
        found = self.client.call("GET", f"/allocations/{consumer}")["allocations"]
        return {uuid: held["resources"] for uuid, held in found.items()}

    def providers(self, kind: str, in_tree: str | None = None) -> list[dict[str, Any]]:
        query = "" if in_tree is None else f"?in_tree={in_tree}"
        listed = self.client.call("GET", f"/resource_providers{query}")["resource_providers"]
        return [provider for provider in listed if provider["uuid"] == self.uuid_of(kind, provider["name"])]

    def read(self, uuid: str) -> ProviderState | None:
        parts = {}
        for part in ("allocations", "inventories", "traits"):
            parts[part] = self.client.call_if_exists("GET", f"/resource_providers/{uuid}/{part}")
            if parts[part] is None:
                return None
        return ProviderState(
            uuid=uuid,
            generation=parts["allocations"]["resource_provider_generation"],
            inventories={
                name: ProviderInventory(**{field: fields[field] for field in _INVENTORY_FIELDS})
                for name, fields in parts["inventories"]["inventories"].items()
            },
            traits=frozenset(parts["traits"]["traits"]),
            consumers={
                consumer: ConsumerState(held["resources"], held["consumer_generation"])
                for consumer, held in parts["allocations"]["allocations"].items()
            },
        )

    def other_provider_named(self, name: str, uuid: str) -> str | None:
        """The UUID of the provider with this name, if that is not ``uuid``."""
        found = self.client.call("GET", f"/resource_providers?{urlencode({'name': name})}")
        return next((other["uuid"] for other in found["resource_providers"] if other["uuid"] != uuid), None)

    def create_provider(self, name: str, uuid: str, parent: str | None = None) -> ProviderState:
        body = {"name": name, "uuid": uuid, **({"parent_provider_uuid": parent} if parent else {})}
        generation = self.client.call("POST", "/resource_providers", body)["generation"]
        return ProviderState(uuid, generation, inventories={}, traits=frozenset(), consumers={})

    def set_parent(self, name: str, uuid: str, parent: str | None) -> None:
        self.client.call("PUT", f"/resource_providers/{uuid}", {"name": name, "parent_provider_uuid": parent})

    def delete_provider(self, uuid: str) -> None:
        self.client.call_if_exists("DELETE", f"/resource_providers/{uuid}")

    def supported_traits(self, provider: Provider) -> frozenset[str]:
        """The provider's traits, except standard ones that this release of Placement does not know."""
        if self._known_traits is None:
            self._known_traits = self.traits()
        known = self._known_traits
        return frozenset(name for name in provider.traits if name in known or name.startswith("CUSTOM_"))

    def traits(self) -> frozenset[str]:
        return frozenset(self.client.call("GET", "/traits")["traits"])

    def resource_classes(self) -> frozenset[str]:
        listed = self.client.call("GET", "/resource_classes")["resource_classes"]
        return frozenset(resource_class["name"] for resource_class in listed)

    def update_traits(self, state: ProviderState, wanted: Provider) -> ProviderState:
        """Write the wanted provider's traits, if they differ."""
        traits = self.supported_traits(wanted)
        if traits == state.traits:
            return state
        body = {"resource_provider_generation": state.generation, "traits": sorted(traits)}
        answer = self._call_defining(
            "traits", traits, "PUT", f"/resource_providers/{state.uuid}/traits", body
        )
        return state._replace(generation=answer["resource_provider_generation"], traits=traits)

    def put_inventories(self, state: ProviderState, inventories: Inventories) -> None:
        path, body = f"/resource_providers/{state.uuid}/inventories", _inventories_body(state, inventories)
        self._call_defining("resource_classes", inventories, "PUT", path, body)

    def reshape(
        self, changes: Sequence[tuple[ProviderState, Inventories]], consumers: Iterable[Consumer]
    ) -> None:
        """Replace these inventories and consumers in one step, unless one of the providers has changed."""
        body = {
            "inventories": {state.uuid: _inventories_body(state, new) for state, new in changes},
            "allocations": self._consumers_body(consumers),
        }
        classes = {name for _, new in changes for name in new}
        self._call_defining("resource_classes", classes, "POST", "/reshaper", body)

    def _call_defining(self, kind: str, names: Iterable[str], method: str, path: str, body: object) -> Any:
        """Make a call. After a 400, define the custom traits or classes that it uses and call again."""
        try:
            return self.client.call(method, path, body)
        except PlacementRejected as error:
            if error.status != 400:
                raise
        for name in names:
            if name.startswith("CUSTOM_"):
                self.client.call("PUT", f"/{kind}/{name}")
        return self.client.call(method, path, body)

    def write_all(self, consumers: Iterable[Consumer]) -> None:
        """Write all the consumers, or none."""
        if body := self._consumers_body(consumers):
            self.client.call("POST", "/allocations", body)

    def write_each(self, consumers: list[Consumer]) -> dict[str, str]:
        """Write the consumers that fit, and return Placement's reasons for the others. Races are raised."""
        try:
            self.write_all(consumers)
        except PlacementRejected as error:
            if len(consumers) > 1:
                return {uuid: why for single in consumers for uuid, why in self.write_each([single]).items()}
            (consumer,) = consumers
            # A write that fails halfway leaves a hidden consumer, which no GET shows and no DELETE removes.
            if consumer.generation is None and error.is_consumer_race and "expected 0 " in error.detail:
                return self.write_each([consumer._replace(generation=0)])
            if error.is_race:
                raise
            return {consumer.uuid: error.detail}
        return {}

    def _consumers_body(self, consumers: Iterable[Consumer]) -> dict[str, object]:
        # A consumer that holds nothing is skipped, because writing it would also leave a hidden one.
        return {
            consumer.uuid: {
                "allocations": {
                    uuid: {"resources": dict(held)} for uuid, held in consumer.holds.items() if held
                },
                "consumer_generation": consumer.generation,
                "consumer_type": consumer.kind,
                "project_id": (consumer.project or self._owner)[:255],
                "user_id": self._owner,
            }
            for consumer in consumers
            if any(consumer.holds.values())
        }

    def is_ours(self, consumer: str, kind: str) -> bool | None:
        """Whether the consumer is ours, or None if it does not exist."""
        found = self.client.call("GET", f"/allocations/{consumer}")
        if not found["allocations"]:
            return None
        return (found.get("consumer_type"), found.get("user_id")) == (kind, self._owner)

    def delete_consumer(self, consumer: str) -> None:
        self.client.call_if_exists("DELETE", f"/allocations/{consumer}")

    def attempts(self, what: str) -> Iterator[int]:
        """Number the attempts at a write that races with Placement's other users, with growing pauses."""
        for attempt in range(_MAX_ATTEMPTS):
            yield attempt
            time.sleep(max(attempt - 2, 0) * 0.01)
        raise StoreUnavailable(f"{self.client.label} is too busy: {what} lost {_MAX_ATTEMPTS} races in a row")


def _rounded(inventories: Inventories) -> Inventories:
    return {
        name: attrs.evolve(
            inventory, allocation_ratio=float(f"{inventory.allocation_ratio:.{_RATIO_DIGITS}g}")
        )
        for name, inventory in inventories.items()
    }


def _inventories_body(state: ProviderState, inventories: Inventories) -> dict[str, object]:
    return {
        "resource_provider_generation": state.generation,
        "inventories": {name: attrs.asdict(inventory) for name, inventory in inventories.items()},
    }
