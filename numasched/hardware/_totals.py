"""What a guest asks of a host as a whole: amounts, traits and SMT."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.hardware import _codes as codes
from numasched.hardware._usage import Inventory, Usage
from numasched.model import Guest, Reason, ThreadPolicy
from numasched.model._internal import DISK_GB, HYPERTHREADING, PCPU, FrozenDict


def claim_on(inventory: Inventory, guest: Guest) -> Mapping[str, int]:
    """The resources that the guest takes on this host."""
    resources = guest.resources
    if inventory.legacy and guest.legacy_resources is not None:
        resources = guest.legacy_resources
    if DISK_GB in resources and not inventory.tracks_disk:
        return FrozenDict({name: amount for name, amount in resources.items() if name != DISK_GB})
    return resources


def overcommitted_total(inventory: Inventory, resource: str) -> int | None:
    """The most for one guest, where all guests together may have more."""
    total = inventory.totals.get(resource, 0)
    return total if inventory.capacity.get(resource, 0) > total else None


def lacking_resource(usage: Usage, guest: Guest) -> Reason | None:
    for resource, amount in claim_on(usage.inventory, guest).items():
        if usage.room(resource) < amount:
            if resource == PCPU and usage.inventory.legacy:
                return Reason(codes.LEGACY_HOST, amount, 0, PCPU)
            capped = usage.room(resource) == overcommitted_total(usage.inventory, resource)
            code = codes.LARGER_THAN_HOST if capped else codes.INSUFFICIENT_RESOURCE
            return Reason(code, amount, max(usage.room(resource), 0), resource)
    return None


def wrong_trait(inventory: Inventory, guest: Guest) -> Reason | None:
    if not guest.required_traits <= inventory.traits:
        return Reason(codes.MISSING_TRAIT, needed=min(guest.required_traits - inventory.traits))
    if not guest.forbidden_traits.isdisjoint(inventory.traits):
        return Reason(codes.FORBIDDEN_TRAIT, subject=min(guest.forbidden_traits & inventory.traits))
    return None


def wrong_threads(inventory: Inventory, policy: ThreadPolicy) -> Reason | None:
    if policy is ThreadPolicy.REQUIRE and HYPERTHREADING not in inventory.traits:
        return Reason(codes.NO_SMT)
    if policy is ThreadPolicy.ISOLATE and HYPERTHREADING in inventory.traits and not inventory.legacy:
        return Reason(codes.HAS_SMT)
    return None


def host_refusal(usage: Usage, guest: Guest) -> Reason | None:
    """Why the host as a whole cannot take the guest. Reasons are falsy, so ``or`` cannot chain them."""
    reason = lacking_resource(usage, guest)
    if reason is None:
        reason = wrong_trait(usage.inventory, guest)
    if reason is None:
        reason = wrong_threads(usage.inventory, guest.thread_policy)
    return reason
