"""What a description of a host may change in the stored one.

The description is right about the hardware. The store is right about every instance that it has known,
and about what reconfigurable devices hold.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TypeVar

import attrs

from numasched.errors import InvalidFleet, some_of
from numasched.formats._internal import check_host, repeated_instances
from numasched.hardware._internal import (
    absent_devices,
    is_one_time,
    mark_broken_claims,
    new_violations,
    renumbered,
    violation_error,
    violations_of,
)
from numasched.model import Aggregate, Allocation, Device, Fleet, Host, SharedProvider
from numasched.model._internal import STATUS_FIELDS, cpu_of, host_cpu, same_inventory, with_allocations

T = TypeVar("T", Host, Device)
HostSet = TypeVar("HostSet", Aggregate, SharedProvider)


#: The fields that a report leaves as they are.
_OPERATORS_HOST_FIELDS = ("enabled", "labels", "metadata")
_OPERATORS_DEVICE_FIELDS = ("enabled", "metadata")


def reported(stored: Host, hardware: Host) -> Host:
    """Return the host to store after a report of its hardware. Claims that this breaks are marked."""
    known = {device.address: device for device in stored.absent_devices + stored.devices}
    devices = [
        _with_fields_of(known.get(device.address, device), device, _OPERATORS_DEVICE_FIELDS)
        for device in hardware.devices
    ]
    host = _with_fields_of(stored, hardware, (*_OPERATORS_HOST_FIELDS, *STATUS_FIELDS))
    updated = _updated(stored, host, devices, known.values())
    if not same_inventory(updated, stored):
        return mark_broken_claims(stored, updated)
    # A claim may hold again because another guest has left.
    return mark_broken_claims(stored, stored) if broken_claims(stored) else stored


def broken_claims(host: Host) -> set[str]:
    return {held.instance for held in host.allocations if held.former_hardware}


def _with_fields_of(source: T, target: T, names: Iterable[str]) -> T:
    values = {name: getattr(source, name) for name in names}
    same = all(getattr(target, name) is value for name, value in values.items())
    return target if same else attrs.evolve(target, **values)


def _updated(stored: Host, described: Host, devices: Sequence[Device], known: Iterable[Device]) -> Host:
    """Return the described host with these devices and the store's guests. It remembers ``known`` devices."""
    if used := [device for device in _disabled_devices(stored) if is_one_time(device)]:
        devices = _disabled(devices, renumbered(used, stored.absent_devices + stored.devices, devices))
    return attrs.evolve(
        described,
        devices=_configured(stored, devices),
        absent_devices=absent_devices(known, devices),
        allocations=_with_started_cpus(stored, described),
    )


def _with_started_cpus(stored: Host, described: Host) -> tuple[Allocation, ...]:
    """Return the allocations. If the host's CPU changes, its running guests keep the one that they have."""
    if host_cpu(stored) == host_cpu(described):
        return stored.allocations
    # A fact that the host states for the first time is taken to have been true all along.
    modes = stored if stored.cpu_mode else described
    former = attrs.evolve(
        stored,
        cpu_info={**described.cpu_info, **stored.cpu_info},
        cpu_mode=modes.cpu_mode,
        cpu_models=modes.cpu_models,
    )
    return tuple(
        held
        if (cpu := cpu_of(held, former)) == cpu_of(held, described)
        else attrs.evolve(held, started_cpu=cpu)
        for held in stored.allocations
    )


def _disabled(devices: Iterable[Device], addresses: Container[str]) -> list[Device]:
    return [
        attrs.evolve(device, enabled=False) if device.address in addresses else device for device in devices
    ]


def _disabled_devices(host: Host) -> list[Device]:
    return [device for device in host.absent_devices + host.devices if not device.enabled]


def reenabled(before: Host, after: Host) -> list[str]:
    """Name the host and the devices that the change enables again."""
    disabled = {device.address for device in _disabled_devices(before)}
    return [f"host {after.name}"] * (after.enabled and not before.enabled) + [
        f"device {device.address} of {after.name}"
        for device in (after.devices if disabled else ())
        if device.enabled and device.address in disabled
    ]


def merged(
    stored: Host | None, described: Host, known_instances: Container[str], keep_disabled: bool = False
) -> Host:
    """Return the host to store after an import. Raises `InvalidFleet` if that would break an allocation.

    A known host keeps its labels, unless the description has some.
    """
    adopted = tuple(held for held in described.allocations if held.instance not in known_instances)
    if stored is None:
        return with_allocations(described, adopted)
    if stored.labels and not described.labels:
        described = attrs.evolve(described, labels=stored.labels)
    if keep_disabled and not stored.enabled:
        described = attrs.evolve(described, enabled=False)
    disabled = _disabled_devices(stored)
    # A document cannot know that a one-time device has been cleaned.
    kept = {device.address for device in disabled if keep_disabled or is_one_time(device)}
    devices = _disabled(described.devices, kept) if kept else described.devices
    updated = _updated(
        stored, described, devices, [*described.absent_devices, *stored.absent_devices, *disabled]
    )
    if not same_inventory(updated, stored):
        if violations := new_violations(stored, updated):
            hint = "move or release them first"
            raise violation_error(stored.name, "the update would break the claims of", violations, hint)
        if broken_claims(stored):
            updated = mark_broken_claims(stored, updated)
        check_host(updated)
    if not adopted:
        return updated
    after = with_allocations(updated, updated.allocations + adopted)
    # A conflict among the adopted allocations themselves is left for the audit to report.
    new = {allocation.instance for allocation in adopted}
    conflicts = [
        violation
        for violation in violations_of(after)
        if not (
            violation.by_ratio or new.isdisjoint(violation.instances) or new.issuperset(violation.instances)
        )
    ]
    if conflicts:
        hint = "release one side, or leave the new allocations out"
        raise violation_error(
            stored.name, "new allocations conflict with the store's claims:", conflicts, hint
        )
    return after


def _configured(stored: Host, described: Sequence[Device]) -> tuple[Device, ...]:
    """The described devices, configured as the store knows them to be, as far as they still can be."""
    configured = {device.address: device.configured for device in stored.devices if device.functions}
    if not configured:
        return tuple(described)
    in_use = {(held.address, held.function) for claim in stored.allocations for held in claim.devices}
    devices = []
    for device in described:
        kept = [
            name for name in configured.get(device.address, device.configured) if name in device.functions
        ]
        idle = [name for name in kept if (device.address, name) not in in_use]
        while len(kept) > device.regions and idle:
            kept.remove(idle.pop())
        devices.append(attrs.evolve(device, configured=tuple(kept)))
    return tuple(devices)


def joint_refusal(refusals: Sequence[InvalidFleet]) -> InvalidFleet:
    """Return the first host's refusal, with the instances of them all."""
    first = refusals[0]
    if others := sorted(
        {instance for error in refusals for instance in error.instances} - {*first.instances}
    ):
        first.problem += f", and on other hosts those of {some_of(others)}"
        first.instances = tuple(sorted([*first.instances, *others]))
    return first


def refuse_repeated_instances(hosts: Sequence[Host], known: set[str]) -> None:
    for instance, first, second in repeated_instances(hosts):
        if instance not in known:
            problem = f"is on {first} and on {second}, and a store keeps two allocations only for a move"
            hint = "leave one out, or give them the roles source and destination"
            raise InvalidFleet(problem, key="instance", value=instance, hint=hint)


def changed_entries(stored: Iterable[HostSet], given: Iterable[HostSet], fleet: Fleet) -> dict[str, HostSet]:
    """Return the aggregates or shared providers that an import adds or changes, as they become.

    A document speaks only for the hosts that it describes, so an entry keeps its other hosts.
    """
    old, described = {entry.name: entry for entry in stored}, {host.name for host in fleet.hosts}
    changed = {}
    for entry in given:
        before = old.get(entry.name)
        others = tuple(name for name in before.hosts if name not in described) if before else ()
        if (after := attrs.evolve(entry, hosts=others + entry.hosts)) != before:
            changed[entry.name] = after
    return changed


def in_use_error(key: str, name: str, problem: str, instances: Iterable[str]) -> InvalidFleet:
    """Return the error for removing something that these instances hold."""
    error = InvalidFleet(problem, key=key, value=name, hint="move or release them first")
    error.instances = tuple(sorted(instances))
    return error


def overdrafts(before: Host, after: Host) -> list[str]:
    """Describe each limit that depends on a ratio, and that the change lowers to below its use."""
    if not after.allocations:
        return []
    found = new_violations(with_allocations(before, after.allocations), after, by_ratio=True)
    return [f"{violation}; no more is given out until enough is released" for violation in found]
