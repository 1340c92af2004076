"""What a description of a host may change in the stored one.

The description is right about the hardware. The store is right about every instance that it has known,
and about what reconfigurable devices hold.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

import attrs

from numasched.conf import load_config
from numasched.formats._internal import check_host
from numasched.hardware._internal import Fault, cell_excesses, empty_usage, faults_of, policy_of, usage_of
from numasched.model import Aggregate, Allocation, Device, Host
from numasched.model._internal import DISK_GB, same_inventory, with_allocations
from numasched.stores._stranding import refusal, shortages, stranded


def merged(stored: Host | None, described: Host, known_instances: Container[str]) -> Host:
    """The host to store. Raises `InvalidFleet` if that would strand a guest or give anything out twice."""
    adopted = tuple(each for each in described.allocations if each.instance not in known_instances)
    if stored is None:
        return with_allocations(described, adopted)
    updated = attrs.evolve(described, devices=_devices(stored, described), allocations=stored.allocations)
    if not same_inventory(updated, stored):
        _refuse_to_strand(stored.name, stranded(stored, updated))
        check_host(updated)
        _refuse_to_strand(stored.name, _new_clashes(stored, updated))
    if not adopted:
        return updated
    after = with_allocations(updated, updated.allocations + adopted)
    if causes := _conflicts(after, adopted):
        hint = "release one side, or leave the new allocations out"
        raise refusal(stored.name, "new allocations conflict with the store's claims:", causes, hint)
    return after


def _refuse_to_strand(host: str, causes: dict[str, str]) -> None:
    if causes:
        raise refusal(host, "the update would strand", causes, "move or release them first")


def _new_clashes(before: Host, after: Host) -> dict[str, str]:
    """Guests whose devices turn out to be of one IOMMU group, or a PF and its VF."""
    old = {frozenset(fault.instances) for fault in _given_twice(before)}
    new = [fault for fault in _given_twice(after) if frozenset(fault.instances) not in old]
    return {instance: fault.problem for fault in new for instance in fault.instances}


def _given_twice(host: Host) -> list[Fault]:
    return [fault for fault in faults_of(host) if fault.kind == "given-twice"] if host.allocations else []


def _devices(stored: Host, described: Host) -> tuple[Device, ...]:
    """The described devices, configured as the store knows them to be, as far as they still can be."""
    configured = {device.address: device.configured for device in stored.devices if device.functions}
    if not configured:
        return described.devices
    in_use = {(held.address, held.function) for each in stored.allocations for held in each.devices}
    devices = []
    for device in described.devices:
        kept = [
            name for name in configured.get(device.address, device.configured) if name in device.functions
        ]
        idle = [name for name in kept if (device.address, name) not in in_use]
        while len(kept) > device.regions and idle:
            kept.remove(idle.pop())
        devices.append(attrs.evolve(device, configured=tuple(kept)))
    return tuple(devices)


def _conflicts(host: Host, adopted: tuple[Allocation, ...]) -> dict[str, str]:
    """Clashes between the newcomers and the rest. Those within a document are for the audit to report."""
    newcomers = {allocation.instance for allocation in adopted}
    causes: dict[str, str] = {}
    clashes = [(fault.instances, fault.problem) for fault in _given_twice(host)]
    for instances, why in clashes + [(shortage.instances, shortage.why) for shortage in shortages(host)]:
        if not newcomers.isdisjoint(instances) and not newcomers.issuperset(instances):
            causes = dict.fromkeys(instances, why) | causes
    return causes


def merged_aggregate(stored: Aggregate | None, described: Aggregate, hosts: Container[str]) -> Aggregate:
    """A document speaks for the ``hosts`` that it describes. The aggregate's other members stay."""
    others = tuple(name for name in stored.hosts if name not in hosts) if stored else ()
    return attrs.evolve(described, hosts=others + described.hosts)


def overdrafts(before: Host, after: Host) -> Iterator[str]:
    """A sentence for each total or cell that the change lowers to below its use."""
    if not after.allocations:
        return
    # A store has no configuration, so what a host leaves unstated counts at the default.
    defaults = policy_of(load_config()).defaults
    old, usage = empty_usage(before, defaults).inventory.capacity, usage_of(after, defaults)
    for name, capacity in usage.inventory.capacity.items():
        used = usage.used.get(name, 0)
        if capacity < min(used, old.get(name, used)) and (name != DISK_GB or usage.inventory.tracks_disk):
            yield f"host {after.name} now has {capacity} {name}, and its guests hold {used}"
    known = {excess.subject: excess.amount for excess in cell_excesses(before, usage_of(before, defaults))}
    for excess in cell_excesses(after, usage):
        if excess.by_ratio and excess.amount > known.get(excess.subject, 0):
            yield f"host {after.name}: {excess.problem}"
