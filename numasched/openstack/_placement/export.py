"""Writing provider trees into Placement, in place of the owner's earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numasched.openstack._placement.client import Refusal
from numasched.openstack._placement.mirror.sync import REFUSED, Drift, foreign_consumer, foreign_provider
from numasched.openstack._placement.providers import Provider
from numasched.openstack._placement.remote import (
    EXPORTED,
    TREE,
    Consumer,
    Remote,
    Seen,
    keeping_used,
    same_inventories,
)
from numasched.openstack._placement.trees import ROOT_SUFFIX

Listed = Mapping[str, Any]


def host_of(root_name: str) -> str:
    return root_name.removesuffix(ROOT_SUFFIX)


def exported(remote: Remote) -> dict[str, list[Listed]]:
    """The owner's providers, by the name of their root."""
    listed = remote.providers(TREE)
    names = {each["uuid"]: each["name"] for each in listed}
    trees: dict[str, list[Listed]] = defaultdict(list)
    for each in listed:
        trees[names.get(each["root_provider_uuid"], each["name"])].append(each)
    return trees


class TreeWriter:
    """Brings one tree from what is ``listed`` to ``root``, or removes it if that is None."""

    def __init__(self, remote: Remote, name: str, root: Provider | None, listed: Sequence[Listed]) -> None:
        self._remote = remote
        self._host = host_of(name)
        self._wanted = {remote.uuid_of(TREE, each.name): (each, parent) for each, parent in self._walk(root)}
        self._parents = {each["uuid"]: each["parent_provider_uuid"] for each in listed}
        self._seen = {uuid: seen for uuid in self._parents if (seen := remote.read(uuid))}
        holds: dict[str, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for uuid, (provider, _) in self._wanted.items():
            for instance, amounts in provider.allocations.items():
                holds[instance][uuid] = amounts
        # They are the owner's project's, since the mirror already counts the guests for theirs.
        self._consumers = {
            instance: Consumer(remote.uuid_of(TREE, f"{name}\n{instance}"), each, EXPORTED)
            for instance, each in holds.items()
        }
        self._left: list[Drift] = []

    def _walk(
        self, provider: Provider | None, parent: str | None = None
    ) -> Iterator[tuple[Provider, str | None]]:
        if provider is not None:
            yield provider, parent
            for child in provider.children:
                yield from self._walk(child, self._remote.uuid_of(TREE, provider.name))

    def write(self) -> list[Drift]:
        """Returns what could not be written or removed."""
        staying = self._clear_consumers()
        for uuid, (provider, parent) in self._wanted.items():
            if uuid not in self._seen and (other := self._remote.namesake(provider.name, uuid)):
                return [*self._left, foreign_provider(self._host, other)]
            self._put(uuid, provider, parent, staying)
        for uuid in sorted(self._seen.keys() - self._wanted.keys(), key=self._depth, reverse=True):
            self._remove(self._seen[uuid], staying)
        missing = {instance: each for instance, each in self._consumers.items() if each.uuid not in staying}
        refused = self._remote.write_each(list(missing.values()))
        for instance, each in missing.items():
            if each.uuid in refused:
                problem = f"Placement has no room for {instance}: {refused[each.uuid]}"
                self._left.append(Drift(REFUSED, self._host, problem, instance, each.uuid))
        return self._left

    def _clear_consumers(self) -> set[str]:
        """Delete those of ours that are not as wanted, and return all that stay."""
        found: dict[str, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for uuid, seen in self._seen.items():
            for consumer, held in seen.consumers.items():
                found[consumer][uuid] = held.resources
        wanted = {each.uuid: each.holds for each in self._consumers.values()}
        staying = set(found)
        for consumer, holds in found.items():
            if holds == wanted.get(consumer):
                continue
            if self._remote.is_ours(consumer, EXPORTED) is False:
                self._left += [foreign_consumer(self._host, consumer, each) for each in holds.values()]
            else:
                self._remote.release(consumer)
                staying.remove(consumer)
        return staying

    def _put(self, uuid: str, provider: Provider, parent: str | None, staying: set[str]) -> None:
        remote = self._remote
        seen = self._seen.get(uuid) or remote.create(provider.name, uuid, parent)
        if self._parents.get(uuid, parent) != parent:
            body = {"name": provider.name, "parent_provider_uuid": parent}
            remote.client.call("PUT", f"/resource_providers/{uuid}", body)
        if seen.traits != (traits := remote.traits_for(provider)):
            seen = remote.put_traits(seen, traits)
        inventories = keeping_used(provider.inventories, seen, staying & seen.consumers.keys())
        if not same_inventories(seen.inventories, inventories):
            remote.put_inventories(seen, inventories)

    def _remove(self, seen: Seen, staying: set[str]) -> None:
        try:
            self._remote.remove(seen.uuid)
        except Refusal as refusal:  # it has someone else's consumer or child, so it stays, with no room
            self._remote.put_inventories(seen, keeping_used({}, seen, staying & seen.consumers.keys()))
            self._left.append(Drift(REFUSED, self._host, f"a provider cannot be removed: {refusal.detail}"))

    def _depth(self, uuid: str | None) -> int:
        return 0 if uuid not in self._parents else 1 + self._depth(self._parents[uuid])
