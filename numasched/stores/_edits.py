"""Changing one host beside other writers."""

from __future__ import annotations

from collections.abc import Callable

from numasched.model import Allocation, Host
from numasched.model._allocation import at_rest
from numasched.model._host import same_inventory, unknown_host, with_allocations
from numasched.stores._contract import Backend, HostChange, StoredHost, Write, slot_of


def change_of(stored: StoredHost | None, after: Host) -> HostChange:
    """The change that turns the stored host, or None for a new one, into ``after``."""
    if stored is None:
        return HostChange(after.name, 0, after, after.allocations, inventory_changed=True)
    old = {slot_of(allocation): allocation for allocation in stored.host.allocations}
    new = {slot_of(allocation): allocation for allocation in after.allocations}
    return HostChange(
        after.name,
        stored.generation,
        after,
        added=tuple(allocation for slot, allocation in new.items() if old.get(slot) != allocation),
        removed=tuple(allocation for slot, allocation in old.items() if new.get(slot) != allocation),
        inventory_changed=not same_inventory(stored.host, after),
    )


def keeping_only(host: Host, instance: str, kept: Allocation | None) -> Host:
    """The host with nothing of the instance's but ``kept``, which is then no longer an end of a move."""
    return with_allocations(
        host,
        tuple(
            at_rest(each) if each.instance == instance else each
            for each in host.allocations
            if each.instance != instance or each == kept
        ),
    )


def changes_anything(change: HostChange) -> bool:
    return bool(change.added or change.removed or change.inventory_changed)


def existing_host(backend: Backend, name: str) -> StoredHost:
    """The stored host. Raises `InvalidFleet`, with the likely spelling, if there is none."""
    stored = backend.read_host(name)
    if stored is None:
        raise unknown_host(name, backend.host_names())
    return stored


def edit_host(backend: Backend, name: str, edit: Callable[[Host], Host]) -> Host:
    """Store ``edit(host)`` and return it, starting again from the newer host after each lost race.

    Nothing is written if the edit raises or changes nothing. An edit that adds an allocation must itself
    see to it that the instance has none like it on another host, or it would lose every time.
    """
    while True:
        stored = existing_host(backend, name)
        after = edit(stored.host)
        change = change_of(stored, after)
        if not changes_anything(change) or backend.commit(Write((change,))):
            return after
