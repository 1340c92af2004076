"""Changing a store's shared providers beside claims that take from them."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.errors import some_of
from numasched.hardware._internal import holders_of, without_expired
from numasched.model import SharedProvider
from numasched.stores._backend import Backend, Write, scope_of_provider
from numasched.stores._expiry import store_time
from numasched.stores._inventory.merge import in_use_error


def with_shared_providers(backend: Backend, write: Write, new: Mapping[str, SharedProvider | None]) -> Write:
    """Add these replacements and removals to a write that is made while other writers wait.

    Raises `InvalidFleet` if one takes a provider, or one of its classes, away from a guest. The write guards
    their scopes, so that a claim which was decided before it is decided again.
    """
    old = {provider.name: provider for provider in backend.catalogue().shared_providers}
    changed = {name: provider for name, provider in new.items() if provider != old.get(name)}
    for name in changed.keys() & old.keys():
        _refuse_loss(backend, old[name], changed[name] or SharedProvider(name))
    scopes = {scope: backend.members(scope).generation for scope in map(scope_of_provider, changed)}
    return write._replace(shared_providers=changed, groups={**write.groups, **scopes})


def _refuse_loss(backend: Backend, old: SharedProvider, new: SharedProvider) -> None:
    lost_classes, staying = old.resources.keys() - new.resources.keys(), set(new.hosts)
    now = store_time(backend)
    holders = {
        instance
        for name in old.hosts
        if (lost := lost_classes if name in staying else old.resources)
        and (stored := backend.read_host(name))
        for resource in lost
        for instance in holders_of(old.name, without_expired(stored.host, now), resource)
    }
    if holders:
        problem = f"the change would break the claims of {some_of(sorted(holders))}"
        raise in_use_error("shared provider", old.name, problem, holders)
