"""The public `reshape` call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import attrs

from numasched.conf import load_config
from numasched.conf._internal import ConfigSource
from numasched.errors import InvalidFleet, some_of, warn
from numasched.formats._internal import check_host, fields
from numasched.hardware._internal import (
    OVERFULL,
    Overcommit,
    Violation,
    fit_config,
    mark_broken_claims,
    new_violations,
    on_present_hardware,
    usage_of,
    violation_error,
)
from numasched.model import Allocation, CpuSet, Host, Role
from numasched.model._internal import PCPU, VCPU
from numasched.operations._arguments import checked_backend
from numasched.operations._reshape.cpu_sets import guest_cpus, proposed_sets
from numasched.operations._reshape.guests import floating_vcpus, isolates_cores, pcpus_needed, pin_count
from numasched.stores import Store
from numasched.stores._internal import edit_host


@attrs.frozen
class ConvertedClaim:
    """A pinned guest's resources before and after a reshape. ``role`` is set if it is being moved."""

    instance: str
    role: Role | None
    before: Mapping[str, int]
    after: Mapping[str, int]


@attrs.frozen
class Reshape:
    """What `reshape` did to a host, or in a dry run would do. ``changed`` is false if it was done before."""

    host: str
    cpu_dedicated_set: CpuSet
    cpu_shared_set: CpuSet
    converted: tuple[ConvertedClaim, ...]
    changed: bool
    dry_run: bool


def reshape(
    store: Store,
    host: str,
    cpu_dedicated_set: str | Iterable[int] | None = None,
    cpu_shared_set: str | Iterable[int] | None = None,
    dry_run: bool = False,
    conf: ConfigSource = None,
) -> Reshape:
    """Give a host the new CPU sets, and turn its pinned guests' VCPU into PCPU, in one transaction.

    No pin changes. Given one set, the other is the rest of the CPUs that guests have now; given neither,
    both are proposed from the guests that run there. It is safe beside running schedulers, and to repeat.
    Raises `InvalidFleet`, naming the guests, if any would not fit the new sets.

    :param conf: the schedulers' configuration, for the ratio and the reserve of a host that states none.
    """
    dedicated, shared = (
        _read_cpu_set(cpu_dedicated_set, "cpu_dedicated_set"),
        _read_cpu_set(cpu_shared_set, "cpu_shared_set"),
    )
    defaults = fit_config(load_config(conf)).defaults
    backend, host = checked_backend(store), fields.name_argument("host", host)
    aggregates = [aggregate for aggregate in backend.catalogue()[0] if host in aggregate.hosts]
    attempts: list[tuple[Host, Host]] = []

    def sets_for(before: Host) -> tuple[CpuSet, CpuSet]:
        if dedicated is not None:
            return dedicated, guest_cpus(before) - dedicated if shared is None else shared
        if shared is not None:
            return guest_cpus(before) - shared, shared
        return proposed_sets(before, aggregates, defaults)

    def edit(before: Host) -> Host:
        after = _reshaped(before, *sets_for(before), defaults)
        attempts.append((before, after))
        return before if dry_run else after

    edit_host(backend, host, edit)
    before, after = attempts[-1]
    _warn_of_isolated_cores(before)
    converted = [
        ConvertedClaim(instance=old.instance, role=old.role, before=old.resources, after=new.resources)
        for old, new in zip(before.allocations, after.allocations, strict=True)
        if old.resources != new.resources
    ]
    return Reshape(
        host=host,
        cpu_dedicated_set=after.cpu_dedicated_set or CpuSet(),
        cpu_shared_set=after.cpu_shared_set or CpuSet(),
        converted=tuple(converted),
        changed=after != before,
        dry_run=dry_run,
    )


def _read_cpu_set(cpus: str | Iterable[int] | None, key: str) -> CpuSet | None:
    if cpus is None:
        return None
    return fields.argument(key, list(cpus) if isinstance(cpus, Iterator) else cpus, fields.cpu_set)


def _reshaped(before: Host, dedicated: CpuSet, shared: CpuSet, defaults: Overcommit) -> Host:
    if not (dedicated or shared):
        hint = "give cpu_dedicated_set or cpu_shared_set a CPU"
        raise InvalidFleet("would have no CPU for guests", key="host", value=before.name, hint=hint)
    after = attrs.evolve(
        before,
        cpu_dedicated_set=dedicated or None,
        cpu_shared_set=shared or None,
        vcpu_pin_set=None,
        allocations=tuple([_converted(before, allocation) for allocation in before.allocations]),
    )
    check_host(after)
    if violations := new_violations(before, after) + _without_shared_room(before, after, defaults):
        hint = "choose other sets, or move those guests first"
        raise violation_error(before.name, "the new CPU sets would break the claims of", violations, hint)
    return mark_broken_claims(before, after)


def _converted(host: Host, allocation: Allocation) -> Allocation:
    if not pin_count(allocation) or allocation.resources.get(PCPU):
        return allocation
    cpus = {PCPU: pcpus_needed(host, allocation), VCPU: floating_vcpus(allocation)}
    others = {name: amount for name, amount in allocation.resources.items() if name not in cpus}
    resources = {name: amount for name, amount in cpus.items() if amount} | others
    return attrs.evolve(allocation, resources=resources)


def _without_shared_room(before: Host, after: Host, defaults: Overcommit) -> list[Violation]:
    """Find the floating guests for which the shared set is too small, and tighter than before."""
    old = {(instance, place): excess for instance, place, excess, _ in _excesses(before, defaults)}
    return [
        Violation(after.name, OVERFULL, why, [instance])
        for instance, place, excess, why in _excesses(after, defaults)
        if excess > max(old.get((instance, place), 0), 0)
    ]


def _excesses(host: Host, defaults: Overcommit) -> Iterator[tuple[str, object, int, str]]:
    """Yield each floating guest, a limit on it, the vCPUs over that limit, and a description."""
    usage = usage_of(host, defaults)
    inventory = usage.inventory
    used, capacity = usage.used.get(VCPU, 0), inventory.capacity.get(VCPU, 0)
    for allocation in host.allocations:
        instance, total = allocation.instance, inventory.totals.get(VCPU, 0)
        for cell in on_present_hardware(inventory, allocation).cells:
            if floating := len(cell.vcpus) - len(cell.pins):
                counts = usage.cells[inventory.topology.index[cell.host_cell]]
                why = f"cell {cell.host_cell} would have {counts.shared_cpus} shared CPUs"
                place, excess = (allocation.role, cell.host_cell), -counts.floating_room
                yield instance, (place, "all"), excess, f"{why}, too few for its floating vCPUs"
                yield instance, place, floating - counts.shared_cpus, f"{why}, for a guest cell of {floating}"
        if own := allocation.resources.get(VCPU, 0):
            yield instance, "all", used - capacity, f"the shared set would carry {capacity} vCPUs, not {used}"
            yield instance, allocation.role, own - total, f"{total} shared CPUs, for a guest of {own} vCPUs"


def _warn_of_isolated_cores(host: Host) -> None:
    names = {allocation.instance for allocation in host.allocations if isolates_cores(host, allocation)}
    if names and host.legacy:
        warn(
            f"on host {host.name}, these guests keep their whole cores: {some_of(sorted(names))}; "
            "but their thread policy isolate fits an upgraded host only if it has no SMT"
        )
