"""The rules that a host's allocations break. The audit, `claim` and the check of a host update use these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from numasched.conf import Config, load_config
from numasched.errors import InvalidFleet, some_of
from numasched.hardware._config import fit_config
from numasched.hardware._resources import RESOURCES
from numasched.hardware._resources.base import MISSING, OVERFULL, Pool, Resource, Violation
from numasched.hardware._usage import Holding, Inventory, Usage, charge, empty_usage, usage_of
from numasched.model import Allocation, Host
from numasched.model._internal import with_allocations


def violations_of(host: Host, conf: Config | None = None) -> list[Violation]:
    """Return what the host has given out twice, or more of than it has."""
    return violations_in(host, usage_of(host, fit_config(load_config(conf)).defaults))


def violations_in(host: Host, usage: Usage, newest: Allocation | None = None) -> list[Violation]:
    """Do as `violations_of`, given the usage. ``newest`` is the allocation that was made last, if known."""
    found: list[Violation] = []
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
    for resource in RESOURCES:
        for violation in resource.check_allocation(host, inventory, allocation):
            yield violation
            if violation.kind == MISSING:
                return


def new_violations(before: Host, after: Host, by_ratio: bool = False) -> list[Violation]:
    """Return the violations that a change to a host adds or makes worse, for the instances that it affects.

    ``by_ratio`` selects either the limits that depend on an allocation ratio or a reserve, or the others.
    """
    found, old = _check_allocations(after), _check_allocations(before)
    # Usage cannot be derived from an allocation whose cell or device does not exist, so leave those out.
    broken = {violation.instances[0] for violation in found + old if violation.kind == MISSING}
    found += violations_of(_without(after, broken))
    found = [violation for violation in found if violation.by_ratio is by_ratio]
    if not found:
        return []
    known = {
        (instance, limit): amount
        for violation in old + violations_of(_without(before, broken))
        for instance in violation.instances
        for limit, amount in violation.excess.items()
    }
    worse = []
    for violation in found:
        affected = [
            instance
            for instance in violation.instances
            if any(amount > known.get((instance, limit), 0) for limit, amount in violation.excess.items())
        ]
        if affected:
            worse.append(attrs.evolve(violation, instances=affected))
    return worse


def _check_allocations(host: Host) -> list[Violation]:
    # A store has no configuration, so the ratios that a host does not state are taken at their defaults.
    inventory = empty_usage(host, fit_config(load_config()).defaults).inventory
    return [violation for held in host.allocations for violation in check_allocation(host, inventory, held)]


def _without(host: Host, instances: set[str]) -> Host:
    kept = [held for held in host.allocations if held.instance not in instances]
    return with_allocations(host, tuple(kept)) if instances else host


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
    return InvalidFleet(f"{problem} {details}", key="host", value=host, hint=hint)
