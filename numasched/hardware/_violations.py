"""The rules that a host's allocations break. The audit, `claim` and the check of a host update use these."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from numasched.conf import Config, load_config
from numasched.errors import InvalidFleet, InvalidRequest, some_of
from numasched.hardware._config import fit_config
from numasched.hardware._overlap import outcomes, overlaps_in
from numasched.hardware._resources import RESOURCES
from numasched.hardware._resources.base import MISSING, OUTDATED, OVERFULL, Pool, Resource, Violation
from numasched.hardware._resources.cpus import idle_siblings
from numasched.hardware._usage import (
    Holding,
    Inventory,
    Usage,
    charge,
    empty_usage,
    on_present_hardware,
    usage_of,
)
from numasched.model import Allocation, Guest, Host, Request, ThreadPolicy
from numasched.model._internal import GUEST_FIELDS, as_claimed, with_allocations
from numasched.specs._internal import parse_guest, with_feature_needs

#: Stands for an imported guest of which only the thread policy is known.
_ISOLATED = Guest(vcpus=1, memory_mb=1, resources={}, thread_policy=ThreadPolicy.ISOLATE)


def violations_of(host: Host, conf: Config | None = None, *, every_claim: bool = False) -> list[Violation]:
    """Return what the host has given out twice or more of than it has, and the claims that do not hold.

    Comparing a claim with its request is slow. Without ``every_claim`` it is done only for those that have
    ``former_hardware``.
    """
    conf = load_config(conf)
    defaults = fit_config(conf).defaults
    changed = [held for held in host.allocations if held.former_hardware is not None]
    inventory = (empty_usage if changed else usage_of)(host, defaults).inventory
    found: list[Violation] = []
    for held in host.allocations if every_claim else changed:
        found += _check_claim(host, inventory, held, conf)
    if changed:
        present = [on_present_hardware(inventory, held) for held in host.allocations]
        host = with_allocations(host, tuple(present))
    return found + violations_in(host, usage_of(host, defaults))


def violations_in(host: Host, usage: Usage, newest: Allocation | None = None) -> list[Violation]:
    """Return what is given out twice or overfull. ``newest`` is the allocation made last, if known."""
    found: list[Violation] = []
    if overlaps := overlaps_in(host.allocations):  # only guests that could run together can clash
        for allocations in outcomes(host.allocations, overlaps):
            part = with_allocations(host, tuple(allocations))
            own = violations_in(part, usage_of(part, usage.inventory.defaults), newest)
            found += [violation for violation in own if violation not in found]
        return found
    for resource in RESOURCES:
        found += resource.violations(host, usage)
        for pool in resource.overfull(usage):
            found += _overfull(host, usage.inventory, resource, pool, newest)
    return found


def _overfull(
    host: Host, inventory: Inventory, resource: Resource, pool: Pool, newest: Allocation | None
) -> Iterator[Violation]:
    empty, counted = empty_usage(host, inventory.defaults), host.allocations
    # Guests that may overcommit the pool could all have come last, so they do not count. They do count if
    # the last guest is known, and it needed room.
    if newest is None or resource.may_overcommit(newest, inventory, pool) or not Holding(empty, newest)[pool]:
        counted = tuple([held for held in counted if not resource.may_overcommit(held, inventory, pool)])
    size, left = resource.free(empty, pool), resource.free(charge(empty, counted), pool)
    if left < 0:
        yield Violation(
            host=host.name,
            kind=OVERFULL,
            problem=resource.describe(inventory, pool, size - left, size),
            instances=[held.instance for held in counted if Holding(empty, held)[pool]],
            # A pool's place is an index, which an update can change. Its description has an id or address.
            excess={resource.describe(inventory, pool, 0, 0): -left},
            by_ratio=resource.by_ratio(pool),
        )


def check_allocation(host: Host, inventory: Inventory, allocation: Allocation) -> Iterator[Violation]:
    """Yield what the allocation refers to that the host does not have, up to the first `MISSING` part.

    It stops there, so that each resource can rely on the cells and on the resources before it.
    """
    for cell in allocation.cells:
        if cell.host_cell not in inventory.topology.index:
            yield Violation(
                host.name, MISSING, f"host {host.name} has no cell {cell.host_cell}", [allocation.instance]
            )
            return
    for former in allocation.former_hardware.cells if allocation.former_hardware else ():
        if (cell_id := inventory.topology.successor_of(former)) not in (former.id, None):
            yield Violation(
                host.name, OUTDATED, f"cell {former.id} is now cell {cell_id}", [allocation.instance]
            )
    for resource in RESOURCES:
        for violation in resource.check_allocation(host, inventory, allocation):
            yield violation
            if violation.kind == MISSING:
                return


def _check_claim(host: Host, inventory: Inventory, allocation: Allocation, conf: Config) -> list[Violation]:
    """Compare one claim with the host's hardware, and then with what its guest asked for."""
    # A host is read only if it has the cells, CPUs and pages of every claim without former hardware.
    may_differ = allocation.former_hardware or allocation.devices
    found = list(check_allocation(host, inventory, allocation)) if may_differ else []
    if any(violation.kind == MISSING for violation in found) or not (
        guest := guest_behind(host, allocation, conf)
    ):
        return found
    return found + [
        Violation(host.name, OUTDATED, problem, [allocation.instance])
        for resource in RESOURCES
        for problem in resource.check_guest(host, inventory, allocation, guest)
    ]


def guest_behind(host: Host, allocation: Allocation, conf: Config) -> Guest | None:
    """Return what the allocation's guest asked for, as far as that is known."""
    request = allocation.request
    if request is not None and request.flavor is not None:
        return _parsed(tuple([getattr(request, name) for name in GUEST_FIELDS]), conf)
    reserves = any(cell.reserved_cpus for cell in allocation.cells)
    return _ISOLATED if reserves and idle_siblings(as_claimed(host, allocation), allocation) else None


@functools.lru_cache(maxsize=1024)
def _parsed(values: tuple[Any, ...], conf: Config) -> Guest | None:
    request = Request(**dict(zip(GUEST_FIELDS, values, strict=True)))
    for aliases in (conf, None):  # this configuration may not have the guest's aliases
        with contextlib.suppress(InvalidRequest):
            return with_feature_needs(parse_guest(request, aliases, None), request)
    return None


def violation_error(host: str, problem: str, violations: Iterable[Violation], hint: str) -> InvalidFleet:
    """Return an error that names each instance once, with its first violation."""
    causes: dict[str, str] = {}
    for violation in violations:
        for instance in violation.instances:
            causes.setdefault(instance, violation.problem)
    by_cause: dict[str, list[str]] = {}
    for instance, cause in causes.items():
        by_cause.setdefault(cause, []).append(instance)
    details = "; ".join(f"{some_of(instances)} ({cause})" for cause, instances in by_cause.items())
    error = InvalidFleet(f"{problem} {details}", key="host", value=host, hint=hint)
    error.instances = tuple(sorted(causes))
    return error
