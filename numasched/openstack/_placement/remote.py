"""Reading and writing one owner's providers and consumers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

import attrs

from numasched.errors import StoreUnavailable
from numasched.openstack._placement import names as _names
from numasched.openstack._placement.client import Client, Refusal
from numasched.openstack._placement.providers import Provider, ProviderInventory

#: The consumer types of the mirror and of exported trees.
MIRRORED, EXPORTED = "NUMASCHED", "NUMASCHED_TREE"
#: Whose UUID a provider has, besides its owner's.
FLAT, TREE = "flat", "tree"

_ATTEMPTS = 25
_INVENTORY_FIELDS = tuple(attrs.fields_dict(ProviderInventory))
_RATIO_DIGITS = 6  # MySQL keeps no more


class Consumer(NamedTuple):
    """What one consumer is to hold, by provider UUID and class. ``generation`` is None for a new one."""

    uuid: str
    holds: Mapping[str, Mapping[str, int]]
    kind: str
    project: str | None = None
    generation: int | None = None


class Held(NamedTuple):
    resources: Mapping[str, int]
    generation: int


class Seen(NamedTuple):
    """A provider as Placement has it. Nothing here is older than its ``generation``."""

    uuid: str
    generation: int
    inventories: Mapping[str, ProviderInventory]
    traits: frozenset[str]
    consumers: Mapping[str, Held]


class Remote:
    """A provider is ours if its UUID follows from the owner and its name; a consumer, by type and user."""

    def __init__(self, client: Client, owner: str) -> None:
        self.client = client
        self.owner = owner
        self._known_traits: frozenset[str] | None = None

    def uuid_of(self, kind: str, name: str) -> str:
        return _names.identifier(self.owner, kind, name)

    def flat_uuid(self, host: str) -> str:
        return self.uuid_of(FLAT, _names.host_label(host))

    def providers(self, kind: str) -> list[dict[str, Any]]:
        listed = self.client.call("GET", "/resource_providers")["resource_providers"]
        return [each for each in listed if each["uuid"] == self.uuid_of(kind, each["name"])]

    def read(self, uuid: str) -> Seen | None:
        parts = {}
        for part in ("allocations", "inventories", "traits"):
            parts[part] = self.client.find(f"/resource_providers/{uuid}/{part}")
            if parts[part] is None:
                return None
        return Seen(
            uuid,
            parts["allocations"]["resource_provider_generation"],
            {
                name: ProviderInventory(*[fields[field] for field in _INVENTORY_FIELDS])
                for name, fields in parts["inventories"]["inventories"].items()
            },
            frozenset(parts["traits"]["traits"]),
            {
                consumer: Held(each["resources"], each["consumer_generation"])
                for consumer, each in parts["allocations"]["allocations"].items()
            },
        )

    def namesake(self, name: str, uuid: str) -> str | None:
        """The UUID of another provider that has this name."""
        found = self.client.call("GET", f"/resource_providers?{urlencode({'name': name})}")
        return next((each["uuid"] for each in found["resource_providers"] if each["uuid"] != uuid), None)

    def create(self, name: str, uuid: str, parent: str | None = None) -> Seen:
        body = {"name": name, "uuid": uuid, **({"parent_provider_uuid": parent} if parent else {})}
        generation = self.client.call("POST", "/resource_providers", body)["generation"]
        return Seen(uuid, generation, {}, frozenset(), {})

    def remove(self, uuid: str) -> None:
        self.client.find(f"/resource_providers/{uuid}", "DELETE")

    def traits_for(self, provider: Provider) -> frozenset[str]:
        """Its traits, less the standard ones that are newer than the service."""
        if self._known_traits is None:
            self._known_traits = self.traits()
        known = self._known_traits
        return frozenset(name for name in provider.traits if name in known or name.startswith("CUSTOM_"))

    def traits(self) -> frozenset[str]:
        return frozenset(self.client.call("GET", "/traits")["traits"])

    def resource_classes(self) -> frozenset[str]:
        listed = self.client.call("GET", "/resource_classes")["resource_classes"]
        return frozenset(each["name"] for each in listed)

    def put_traits(self, seen: Seen, traits: frozenset[str]) -> Seen:
        body = {"resource_provider_generation": seen.generation, "traits": sorted(traits)}
        answer = self._with_names("traits", traits, "PUT", f"/resource_providers/{seen.uuid}/traits", body)
        return seen._replace(generation=answer["resource_provider_generation"], traits=traits)

    def put_inventories(self, seen: Seen, inventories: Mapping[str, ProviderInventory]) -> Seen:
        path, body = f"/resource_providers/{seen.uuid}/inventories", _inventories_body(seen, inventories)
        answer = self._with_names("resource_classes", inventories, "PUT", path, body)
        return seen._replace(generation=answer["resource_provider_generation"], inventories=inventories)

    def reshape(
        self, seen: Seen, inventories: Mapping[str, ProviderInventory], consumers: Iterable[Consumer]
    ) -> None:
        """Replace the inventory and these consumers in one step, if the provider is still as it was seen."""
        body = {
            "inventories": {seen.uuid: _inventories_body(seen, inventories)},
            "allocations": self._consumers_body(consumers),
        }
        self._with_names("resource_classes", inventories, "POST", "/reshaper", body)

    def _with_names(self, kind: str, names: Iterable[str], method: str, path: str, body: object) -> Any:
        """Make a call, and again with its custom names defined if it is called malformed."""
        try:
            return self.client.call(method, path, body)
        except Refusal as refusal:
            if refusal.status != 400:
                raise
        for name in names:
            if name.startswith("CUSTOM_"):
                self.client.call("PUT", f"/{kind}/{name}")
        return self.client.call(method, path, body)

    def write(self, consumers: Iterable[Consumer]) -> None:
        """All or none."""
        if body := self._consumers_body(consumers):
            self.client.call("POST", "/allocations", body)

    def write_each(self, consumers: list[Consumer]) -> dict[str, str]:
        """Write those that Placement takes, and return its reasons for the others. A lost race is raised."""
        try:
            self.write(consumers)
        except Refusal as refusal:
            if len(consumers) > 1:
                return {uuid: why for each in consumers for uuid, why in self.write_each([each]).items()}
            (only,) = consumers
            # A write that fails halfway leaves a consumer that no GET shows and no DELETE removes.
            if only.generation is None and refusal.is_consumer_race and "expected 0 " in refusal.detail:
                return self.write_each([only._replace(generation=0)])
            if refusal.is_race:
                raise
            return {only.uuid: refusal.detail}
        return {}

    def _consumers_body(self, consumers: Iterable[Consumer]) -> dict[str, object]:
        # An empty write would leave such a hidden consumer too.
        return {
            each.uuid: {
                "allocations": {uuid: {"resources": dict(held)} for uuid, held in each.holds.items()},
                "consumer_generation": each.generation,
                "consumer_type": each.kind,
                "project_id": (each.project or self.owner)[:255],
                "user_id": self.owner,
            }
            for each in consumers
            if any(each.holds.values())
        }

    def has(self, consumer: str) -> bool:
        return bool(self.client.call("GET", f"/allocations/{consumer}")["allocations"])

    def is_ours(self, consumer: str, kind: str) -> bool | None:
        """None if it is gone."""
        found = self.client.call("GET", f"/allocations/{consumer}")
        if not found["allocations"]:
            return None
        return (found.get("consumer_type"), found.get("user_id")) == (kind, self.owner)

    def release(self, consumer: str) -> None:
        self.client.find(f"/allocations/{consumer}", "DELETE")

    def attempts(self, what: str) -> Iterator[int]:
        """Turns at something that others may race with, ever further apart. Running out is an error."""
        for attempt in range(_ATTEMPTS):
            yield attempt
            time.sleep(max(attempt - 2, 0) * 0.01)
        raise StoreUnavailable(f"{self.client.label} is too busy: {what} lost {_ATTEMPTS} races in a row")


def same_inventories(a: Mapping[str, ProviderInventory], b: Mapping[str, ProviderInventory]) -> bool:
    return _rounded(a) == _rounded(b)


def _rounded(inventories: Mapping[str, ProviderInventory]) -> dict[str, ProviderInventory]:
    return {
        name: attrs.evolve(each, allocation_ratio=float(f"{each.allocation_ratio:.{_RATIO_DIGITS}g}"))
        for name, each in inventories.items()
    }


def keeping_used(
    wanted: Mapping[str, ProviderInventory], seen: Seen, staying: Iterable[str]
) -> dict[str, ProviderInventory]:
    """The wanted inventories. A class cannot go while consumers that stay hold it, so it is all reserved."""
    used = {name for consumer in staying for name in seen.consumers[consumer].resources}
    kept = {
        name: attrs.evolve(each, reserved=each.total)
        for name, each in seen.inventories.items()
        if name in used
    }
    return {**kept, **wanted}


def _inventories_body(seen: Seen, inventories: Mapping[str, ProviderInventory]) -> dict[str, object]:
    return {
        "resource_provider_generation": seen.generation,
        "inventories": {name: attrs.asdict(each) for name, each in inventories.items()},
    }
