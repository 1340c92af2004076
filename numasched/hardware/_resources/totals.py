"""What a guest asks of a host as a whole: amounts of resource classes, traits and SMT (rules T1 to T3)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from numasched.hardware._config import Overcommit
from numasched.hardware._resources.base import OUTDATED, Pool, Resource, Violation
from numasched.hardware._resources.provider_changes import lost_traits
from numasched.hardware._resources.providers import tree_demand, uses_providers
from numasched.model import Allocation, Code, Guest, Host, Reason, ThreadPolicy
from numasched.model._internal import (
    DISK_GB,
    HYPERTHREADING,
    MAX_AMOUNT,
    MEMORY_MB,
    PCPU,
    VCPU,
    FrozenDict,
    awaits_reshape,
)

if TYPE_CHECKING:
    from numasched.hardware._usage import Inventory, Usage

INSUFFICIENT_RESOURCE = Code(
    "insufficient-resource", "less than {needed} {subject} free", "{found} {subject} free, {needed} needed"
)
LARGER_THAN_HOST = Code(
    "larger-than-host",
    "less than {needed} {subject} in all, which no ratio raises for one guest",
    "{found} {subject} in all, {needed} needed; no ratio lets one guest have more",
)
LEGACY_HOST = Code(
    "legacy-host",
    "no PCPU, since cpu_dedicated_set is not set",
    "a legacy host has no PCPU, {needed} needed; it has vcpu_pin_set or no CPU set",
)
MISSING_TRAIT = Code("missing-trait", "without the trait {needed}", "lacks the trait {needed}")
FORBIDDEN_TRAIT = Code(
    "forbidden-trait", "with the forbidden trait {subject}", "has the forbidden trait {subject}"
)
NO_SMT = Code("no-smt", "no SMT, which the thread policy require needs")
HAS_SMT = Code("has-smt", "SMT, which the thread policy isolate rules out")


def amounts_of(host: Host, dedicated: int, shared: int) -> dict[str, int]:
    """Return the host's total of each resource class, given its CPU sets from `cpus.sets_of`."""
    return {
        **host.resources,
        VCPU: host.vcpus if shared < 0 else shared.bit_count(),
        PCPU: 0 if host.legacy else dedicated.bit_count(),
        MEMORY_MB: host.memory_mb,
        DISK_GB: host.disk_gb or 0,
    }


def capacity(totals: Mapping[str, int], overcommit: Overcommit) -> dict[str, int]:
    """Return what all guests together may have: each total less its reserve, times its ratio."""
    sizes = dict(totals)
    for name, reserved, ratio in (
        (VCPU, overcommit.reserved_host_cpus, overcommit.cpu_allocation_ratio),
        (MEMORY_MB, overcommit.reserved_host_memory_mb, overcommit.ram_allocation_ratio),
        (DISK_GB, -(-overcommit.reserved_host_disk_mb // 1024), overcommit.disk_allocation_ratio),
    ):
        if name in totals:
            sizes[name] = int(max(totals[name] - reserved, 0) * ratio)
    return sizes


def claim_on(inventory: Inventory, guest: Guest) -> Mapping[str, int]:
    """Return the amount of each resource class that the guest takes of the host itself.

    It leaves out the classes that another provider has too, since the search decides who serves those.
    """
    resources = guest.resources
    if inventory.legacy and guest.legacy_resources is not None:
        resources = guest.legacy_resources
    if provided := inventory.providers.classes:
        resources = FrozenDict({name: amount for name, amount in resources.items() if name not in provided})
    if DISK_GB in resources and not inventory.tracks_disk:
        return FrozenDict({name: amount for name, amount in resources.items() if name != DISK_GB})
    return resources


def host_demand(usage: Usage, guest: Guest) -> dict[Pool, int]:
    """Return what the guest takes of the host's totals."""
    own = {Pool(name): amount for name, amount in claim_on(usage.inventory, guest).items()}
    return own | tree_demand(usage.inventory.providers, guest)


def charge(used: Mapping[str, int], allocations: Iterable[Allocation]) -> dict[str, int]:
    """Return the amounts in use once these allocations are added."""
    used = dict(used)
    for allocation in allocations:
        for name, amount in allocation.resources.items():
            used[name] = used.get(name, 0) + amount
    return used


def clamped_room(usage: Usage, name: str) -> int:
    """Return `Usage.room` from 0 to `MAX_AMOUNT`, for an array.

    Untracked disk never runs out. Nor does a class that other providers have, which is checked with those.
    """
    if name in usage.inventory.providers.classes:
        return MAX_AMOUNT
    room = usage.room(name)
    if room > 0:
        return room if room < MAX_AMOUNT else MAX_AMOUNT
    return 0 if _is_tracked(usage.inventory, name) else MAX_AMOUNT


def _is_tracked(inventory: Inventory, name: str) -> bool:
    return name != DISK_GB or inventory.tracks_disk


def limit_per_guest(inventory: Inventory, name: str) -> int:
    """Return the most that one guest may have if a ratio lets all guests together have more, else -1."""
    total = inventory.totals.get(name, 0)
    return total if inventory.capacity.get(name, 0) > total else -1


def lacking_resource(usage: Usage, guest: Guest) -> Reason | None:
    """Return a refusal for the first resource class of which the host has too little."""
    inventory = usage.inventory
    for name, amount in claim_on(inventory, guest).items():
        room = usage.room(name)
        if room < amount:
            if name == PCPU and inventory.legacy:
                return Reason(LEGACY_HOST, amount, 0, PCPU)
            code = LARGER_THAN_HOST if room == limit_per_guest(inventory, name) > 0 else INSUFFICIENT_RESOURCE
            return Reason(code, amount, max(room, 0), name)
    return None


def wrong_trait(inventory: Inventory, guest: Guest) -> Reason | None:
    """Check the traits. Where other providers may serve the guest, the search checks which has which."""
    required, forbidden = guest.required_traits, guest.forbidden_traits
    if (required or forbidden) and uses_providers(inventory.providers, guest):
        required -= inventory.providers.traits
        forbidden = guest.groups[0].forbidden_traits if guest.groups else forbidden
    if not required <= inventory.traits:
        return Reason(MISSING_TRAIT, needed=min(required - inventory.traits))
    if not forbidden.isdisjoint(inventory.traits):
        return Reason(FORBIDDEN_TRAIT, subject=min(forbidden & inventory.traits))
    return None


def wrong_threads(inventory: Inventory, policy: ThreadPolicy) -> Reason | None:
    if policy is ThreadPolicy.REQUIRE and HYPERTHREADING not in inventory.traits:
        return Reason(NO_SMT)
    if policy is ThreadPolicy.ISOLATE and HYPERTHREADING in inventory.traits and not inventory.legacy:
        return Reason(HAS_SMT)
    return None


def host_refusal(usage: Usage, guest: Guest) -> Reason | None:
    """Return why the host's totals, traits or SMT rule the guest out."""
    # A reason is falsy, so ``or`` cannot chain these.
    reason = lacking_resource(usage, guest)
    if reason is None:
        reason = wrong_trait(usage.inventory, guest)
    if reason is None:
        reason = wrong_threads(usage.inventory, guest.thread_policy)
    return reason


class Totals(Resource):
    def free(self, usage: Usage, pool: Pool) -> int:
        return usage.inventory.capacity.get(pool.kind, 0) - usage.used.get(pool.kind, 0)

    def overfull(self, usage: Usage) -> Iterator[Pool]:
        for name, used in usage.used.items():
            if used > usage.inventory.capacity.get(name, 0) and _is_tracked(usage.inventory, name):
                yield Pool(name)

    def by_ratio(self, pool: Pool) -> bool:
        return True

    def check_allocation(
        self, host: Host, inventory: Inventory, allocation: Allocation
    ) -> Iterator[Violation]:
        if allocation.former_hardware is None:  # a document may leave these totals rough
            return
        if awaits_reshape(host, allocation):
            problem = (
                "its pins are claimed as VCPU, which only a legacy host allows: use reshape to convert them"
            )
            yield Violation(host.name, OUTDATED, problem, [allocation.instance])
        for name, amount in allocation.resources.items():
            if amount and name not in inventory.totals and _is_tracked(inventory, name):
                yield Violation(host.name, OUTDATED, f"the host has no {name}", [allocation.instance])

    def check_guest(
        self, host: Host, inventory: Inventory, allocation: Allocation, guest: Guest
    ) -> Iterator[str]:
        lacker = "the host and the guest's providers lack" if allocation.providers else "the host lacks"
        for trait in sorted(lost_traits(inventory, allocation, guest)):
            yield f"{lacker} the trait {trait}, which the guest requires"
        if HYPERTHREADING in guest.forbidden_traits and HYPERTHREADING in inventory.traits:
            yield "the host has SMT, which the guest forbids"
