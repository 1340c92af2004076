"""The document keys of providers: nested, shared and allocated, and a port's ``resource_request``."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from numasched.errors import InvalidFleet, as_error, did_you_mean, refuse, refuse_repeats
from numasched.formats._documents import fields
from numasched.hardware._internal import shared_holdings
from numasched.model import AllocatedProvider, Fleet, Host, NestedProvider, ResourceInventory, SharedProvider
from numasched.model._internal import HOST_ONLY_CLASSES, MAX_GUEST_DEVICES, MAX_PROVIDERS, FrozenDict


def _checked_inventory(**stated: Any) -> ResourceInventory:
    inventory = ResourceInventory(**stated)
    if inventory.reserved > inventory.total:
        raise refuse(inventory.reserved, f"is more than the total, {inventory.total}", key="reserved")
    if inventory.min_unit > inventory.max_unit:
        raise refuse(inventory.min_unit, f"is more than max_unit, {inventory.max_unit}", key="min_unit")
    return inventory


whole_inventory = fields.record(
    _checked_inventory,
    {
        "total": fields.amount,
        "reserved": fields.amount,
        "allocation_ratio": fields.ratio,
        **dict.fromkeys(("min_unit", "max_unit", "step_size"), fields.positive),
    },
    "total",
    model=ResourceInventory,
)


def _inventory(raw: Any) -> int | ResourceInventory:
    return whole_inventory(raw) if isinstance(raw, Mapping | ResourceInventory) else fields.amount(raw)


def _provided_class(raw: Any) -> str:
    name = fields.resource_class(raw)
    if name in HOST_ONLY_CLASSES:
        raise refuse(raw, "belongs to the host itself, and cannot be on another provider")
    return name


_COMMON_KEYS: dict[str, fields.Read[Any]] = {
    "name": fields.name,
    "resources": fields.table(_provided_class, _inventory),
    "traits": fields.name_set,
}
_provider = fields.record(
    NestedProvider,
    {
        **_COMMON_KEYS,
        "parent": fields.name,
        "cell": fields.cell_id,
        "device": fields.address,
        "mdev_type": fields.name,
    },
    "name",
)
provider_list = fields.list_of(_provider, MAX_PROVIDERS, named_by="name")
shared_provider = fields.record(SharedProvider, {**_COMMON_KEYS, "hosts": fields.host_names}, "name")
allocated_providers = fields.list_of(
    fields.record(
        AllocatedProvider,
        {
            "name": fields.name,
            "resources": fields.table(_provided_class, fields.amount),
            "requester": fields.text,
        },
        "name",
    ),
    MAX_PROVIDERS,
    named_by="name",
)


def nested_providers(raw: Any) -> tuple[NestedProvider, ...]:
    """Read a host's providers, and check that they form a tree."""
    providers = provider_list(raw)
    refuse_repeats((provider.name for provider in providers), "two providers have this name")
    parents = {provider.name: provider.parent for provider in providers}
    for name, parent in parents.items():
        if parent is not None and parent not in parents:
            hint = did_you_mean(parent, parents) or "leave it out for a child of the host"
            raise refuse(parent, "the host has no such provider", hint, f"[{name}].parent")
    for name, parent in parents.items():
        seen = {name}
        while parent is not None:
            if parent in seen:
                raise refuse(parents[name], "makes a loop of parents", key=f"[{name}].parent")
            seen.add(parent)
            parent = parents[parent]
    return providers


def check_shared_providers(fleet: Fleet) -> None:
    """Check the names and hosts of shared providers, and that allocations name only providers that exist."""
    names = [provider.name for provider in fleet.shared_providers]
    refuse_repeats(names, "two shared providers have this name", "shared_providers")
    shared: dict[str, list[str]] = {host.name: [] for host in fleet.hosts} if names else {}
    for provider in fleet.shared_providers:
        for member in provider.hosts:
            if member not in shared:
                key = f"shared_providers[{provider.name}].hosts"
                raise refuse(member, "no host has this name", did_you_mean(member, shared), key)
            shared[member].append(provider.name)
    for host in fleet.hosts:
        check_provider_names(host, shared.get(host.name, ()))


def check_provider_names(host: Host, shared: Collection[str]) -> None:
    """Check that the host's allocations name only its own providers and those ``shared`` with it."""
    for allocation in host.allocations:
        for held in shared_holdings(host, allocation) if allocation.providers else ():
            if held.name not in shared:
                key = f"hosts[{host.name}].allocations[{allocation.instance}].providers"
                hint = did_you_mean(held.name, [*shared, *[provider.name for provider in host.providers]])
                problem = "is not a provider of this host, nor shared with it"
                raise as_error(InvalidFleet, refuse(held.name, problem, hint, key))


def _frozen(**entries: Any) -> Mapping[str, Any]:
    return FrozenDict(entries)


_GROUP_KEYS: dict[str, fields.Read[Any]] = {
    "resources": fields.table(_provided_class, fields.amount),
    "required": fields.names,
}
_request_groups = fields.list_of(
    fields.record(_frozen, {"id": fields.name, **_GROUP_KEYS}), MAX_GUEST_DEVICES, named_by="id"
)
_resource_request = fields.record(
    _frozen, {**_GROUP_KEYS, "request_groups": _request_groups, "same_subtree": fields.names}
)


def resource_request(raw: Any) -> Mapping[str, Any]:
    """Read Neutron's ``resource_request``: one group, or ``request_groups`` with ``same_subtree``."""
    request = _resource_request(raw)
    groups, together = request.get("request_groups", ()), request.get("same_subtree", ())
    for key in _GROUP_KEYS:
        if groups and key in request:
            raise refuse(request[key], "cannot be given together with request_groups", key=key)
    ids = [group["id"] for group in groups if "id" in group]
    refuse_repeats(ids, "two groups have this id", "request_groups")
    for name in together:
        if name not in ids:
            raise refuse(name, "no group of this port has this id", did_you_mean(name, ids), "same_subtree")
    if request.get("required") and not any(request.get("resources", {}).values()):
        raise refuse(request["required"], "needs resources beside it", key="required")
    for index, group in enumerate(groups):
        if not any(group.get("resources", {}).values()) and group.get("id") not in together:
            key = f"request_groups[{group.get('id', index)}].resources"
            problem = "must ask for something, unless the group is in same_subtree"
            raise refuse(group.get("resources", {}), problem, key=key)
    return request
