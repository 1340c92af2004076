"""Makes a shared provider in Placement match the store. Its consumers are those of the hosts' claims."""

from __future__ import annotations

from numasched.errors import printable
from numasched.openstack._placement.api import SHARED, PlacementApi
from numasched.openstack._placement.client import PlacementRejected
from numasched.openstack._placement.drift import REFUSED, Drift, foreign_provider
from numasched.openstack._placement.names import shared_label
from numasched.openstack._placement.providers import shared_provider
from numasched.stores._internal import Backend


def sync_shared(backend: Backend, api: PlacementApi, label: str, *, repair: bool = True) -> list[Drift]:
    """Create, update or delete the provider that has this name in Placement, and return how it differed."""
    uuid = api.uuid_of(SHARED, label)
    repaired: list[Drift] = []
    for _ in api.attempts(f"updating the shared provider {printable(label)}"):
        state = api.read(uuid)
        providers = backend.catalogue().shared_providers
        stored = [provider for provider in providers if shared_label(provider.name) == label]
        wanted = shared_provider(stored[0]) if stored else None
        if state is None and wanted is None:
            break
        if wanted is None:
            kind, problem = "stale-provider", "has a provider, but is not in the store"
        elif state is None:
            if other := api.other_provider_named(label, uuid):
                return [foreign_provider(label, other)]
            kind, problem = "missing-provider", "has no provider"
        elif not state.has_inventories(state.with_used_classes(wanted.inventories, state.consumers.keys())):
            kind, problem = "inventory", "its provider has a different inventory"
        elif state.traits != api.supported_traits(wanted):
            kind, problem = "traits", "its provider has different traits"
        else:
            break
        if not repair:
            return [Drift(kind, label, problem)]
        try:
            if wanted is None:
                api.delete_provider(uuid)
            else:
                state = api.update_traits(state or api.create_provider(label, uuid), wanted)
                api.put_inventories(
                    state, state.with_used_classes(wanted.inventories, state.consumers.keys())
                )
        except PlacementRejected as error:
            if not error.is_race:
                return [*repaired, Drift(REFUSED, label, str(error))]
        else:
            repaired.append(Drift(kind, label, problem, repaired=True))
    return repaired
