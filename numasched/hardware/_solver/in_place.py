"""The fit of a running guest at another size. It keeps its cells, and whatever else it still needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import attrs

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources import cpus, memory, providers, request_groups
from numasched.hardware._resources.cpus import L3_SPLIT, keeps_l3, l3_span
from numasched.hardware._resources.providers import HostProviders
from numasched.hardware._resources.request_groups import ProviderDemand
from numasched.hardware._resources.totals import claim_on, host_refusal
from numasched.hardware._solver.diagnosis import shortage_on
from numasched.hardware._solver.hotplug import NOT_NEAR_GUEST, host_cells_of, more_devices
from numasched.hardware._solver.kept_pins import keep_pins
from numasched.hardware._solver.problem import SEARCH_LIMIT, Budget, BudgetSpent
from numasched.hardware._solver.provider_diagnosis import lacking_provider
from numasched.hardware._usage import CellCounts, Usage, charge
from numasched.model import AllocatedCell, AllocatedProvider, Allocation, Guest, GuestCell, Reason
from numasched.model._internal import DeviceRequest


def refit(
    usage: Usage, held: Allocation, demand: GuestDemand, added: Sequence[DeviceRequest], limit: int
) -> Allocation | Reason:
    """Return ``held`` with the guest's new amounts, cells and providers, and with the ``added`` devices.

    ``usage`` must not include ``held``, except in its shared providers. Only growth needs room, so a guest
    can shrink on a host that is overfull.
    """
    guest, before = demand.guest, charge(usage, (held,))
    capacity = usage.inventory.capacity
    used = {
        name: min(amount, capacity.get(name, 0) - held.resources.get(name, 0))
        for name, amount in usage.used.items()
    }
    usage = usage._replace(used=used)
    if (refusal := host_refusal(usage, guest)) is not None:
        return refusal
    cells = []
    for cell, old in zip(guest.cells, sorted(held.cells, key=lambda old: old.guest_cell), strict=True):
        index = usage.inventory.topology.index[old.host_cell]
        resized = _resized_cell(usage.cells[index], before.cells[index], guest, cell, old)
        if isinstance(resized, Reason):
            return resized
        cells.append(resized)
    try:
        after = _with_providers(usage, attrs.evolve(held, cells=tuple(cells)), demand, limit)
    except BudgetSpent:
        return Reason(SEARCH_LIMIT, limit)
    if isinstance(after, Reason) or not added:
        return after
    entries = more_devices(usage, after, guest, added, limit)
    return entries if isinstance(entries, Reason) else attrs.evolve(after, devices=after.devices + entries)


def _resized_cell(
    counts: CellCounts, before: CellCounts, guest: Guest, cell: GuestCell, old: AllocatedCell
) -> AllocatedCell | Reason:
    """``counts`` are the host cell's without the guest, and ``before`` with its old size."""
    if old.page_size_kb is not None and cell.page_size is not None and _can_keep_pages(counts, cell, old):
        cell = attrs.evolve(cell, page_size=old.page_size_kb)
    for need in (*cpus.demand(guest, cell), *memory.demand(guest, cell)):
        room = need.measure(counts)
        already_held = room - need.measure(before) if need.takes else 0
        if need.amount > max(room, already_held):
            return shortage_on(counts, need)
    pins, layout, policy = len(cell.pinned), counts.layout, guest.thread_policy
    if guest.locality.l3 and not keeps_l3(counts, pins, policy):
        allowed, found = (l3_span(layout, free, pins, policy) for free in (layout.dedicated, counts.free))
        return Reason(L3_SPLIT, allowed, found, cell=layout.id)
    kept, reserved = keep_pins(counts, guest, cell, old)
    return attrs.evolve(
        old,
        vcpus=cell.vcpus,
        memory_mb=cell.memory_mb,
        pins=kept,
        reserved_cpus=reserved,
        page_size_kb=cell.page_size if isinstance(cell.page_size, int) else memory.assign(counts, cell),
    )


def _can_keep_pages(counts: CellCounts, cell: GuestCell, old: AllocatedCell) -> bool:
    assert cell.page_size is not None
    pool = counts.layout.pools[counts.layout.pool_index[old.page_size_kb]]
    return memory.pool_serves(pool, cell.page_size, cell.memory_mb)


def _with_providers(usage: Usage, held: Allocation, demand: GuestDemand, limit: int) -> Allocation | Reason:
    """Return the allocation with its new amounts. Each stays on the provider that has it now."""
    guest, inventory = demand.guest, usage.inventory
    own = claim_on(inventory, guest)
    if not providers.uses_providers(inventory.providers, guest):
        return attrs.evolve(held, resources=own, providers=())
    inventory = inventory._replace(providers=_tree_without_guest(inventory.providers, held))
    usage = usage._replace(inventory=inventory)
    wanted = _tied_to_providers(demand.providers, guest, held)
    if (refusal := lacking_provider(usage, wanted, limit)) is not None:
        return refusal
    cells = host_cells_of(inventory, held)
    for picks in request_groups.near_arrangements(usage, wanted, cells, Budget(limit).spend):
        resources, entries = request_groups.assign(inventory.providers, guest, wanted, picks, own)
        return attrs.evolve(held, resources=resources, providers=entries)
    return Reason(NOT_NEAR_GUEST, subject="the providers with room")


def _tree_without_guest(tree: HostProviders, held: Allocation) -> HostProviders:
    """Return the tree without the guest's own use. It may keep what it has, even on an overfull provider."""
    nodes = []
    for node in tree.nodes:
        if entries := [Counter(entry.resources) for entry in held.providers if entry.name == node.name]:
            node = node._replace(kept=sum(entries, Counter[str]()))
            if node.shared_use is not None:
                node = node._replace(shared_use=Counter(node.shared_use) - Counter(node.kept))
        nodes.append(node)
    return HostProviders(nodes)


def _tied_to_providers(wanted: ProviderDemand, guest: Guest, held: Allocation) -> ProviderDemand:
    """Tie each part to the provider that serves its request group now, if there is one."""
    serving: dict[tuple[str | None, str], list[str]] = {}
    for entry in (AllocatedProvider(name=providers.HOST_NAME, resources=held.resources), *held.providers):
        for name in entry.resources:
            serving.setdefault((entry.requester, name), []).append(entry.name)
    tied = []
    for part, requester in zip(wanted.parts, request_groups.requesters_of(wanted, guest), strict=True):
        # An imported claim names no requesters.
        keys = [(group, name) for group in (requester, None) for name, _ in part.resources]
        names = next((serving[key] for key in keys if serving.get(key)), None)
        tied.append(part._replace(provider=names.pop(0)) if names else part)
    return wanted._replace(parts=tuple(tied))
