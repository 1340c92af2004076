"""What a description of a host may change in the stored one.

The description is right about the hardware. The store is right about every instance that it has known,
and about what reconfigurable devices hold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

import attrs

from numasched.formats import check_host
from numasched.model import Aggregate, Allocation, Device, Host
from numasched.model._host import inventory_of, with_allocations
from numasched.stores._stranding import clashes, refusal, stranded


def merged(stored: Host | None, described: Host, known_instances: Container[str]) -> Host:
    """The host to store. Raises `InvalidFleet` if that would strand a guest or give anything out twice."""
    adopted = tuple(each for each in described.allocations if each.instance not in known_instances)
    if stored is None:
        return with_allocations(described, adopted)
    updated = attrs.evolve(described, devices=_devices(stored, described), allocations=stored.allocations)
    if inventory_of(updated) != inventory_of(stored):
        if causes := stranded(stored, updated):
            raise refusal(stored.name, "the update would strand", causes, "move or release them first")
        check_host(updated)
    if not adopted:
        return updated
    after = with_allocations(updated, updated.allocations + adopted)
    if causes := _conflicts(after, adopted):
        hint = "release one side, or leave the new allocations out"
        raise refusal(stored.name, "new allocations conflict with the store's claims:", causes, hint)
    return after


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
    for fault in clashes(host):
        if not newcomers.isdisjoint(fault.instances) and not newcomers.issuperset(fault.instances):
            causes = dict.fromkeys(fault.instances, fault.why) | causes
    return causes


def merged_aggregate(stored: Aggregate | None, described: Aggregate, hosts: Container[str]) -> Aggregate:
    """A document speaks for the ``hosts`` that it describes. The aggregate's other members stay."""
    others = tuple(name for name in stored.hosts if name not in hosts) if stored else ()
    return attrs.evolve(described, hosts=others + described.hosts)


def overdrafts(before: Host, after: Host) -> Iterator[str]:
    """A sentence for each total that the change lowers to below its use."""
    used: Counter[str] = Counter()
    for allocation in after.allocations:
        used.update(allocation.resources)
    old = _capacities(before)
    for name, capacity in _capacities(after).items():
        if capacity < min(used[name], old.get(name, used[name])):
            yield f"host {after.name} now has {max(capacity, 0):.0f} {name}, and its guests hold {used[name]}"


def _capacities(host: Host) -> dict[str, float]:
    """A store has no configuration, so what the host leaves unstated counts at Nova's default."""
    floating = host.vcpu_pin_set if host.legacy else host.cpu_shared_set or ()
    vcpus = host.vcpus if floating is None else len(floating)
    reserved_mb = 512 if host.reserved_host_memory_mb is None else host.reserved_host_memory_mb
    capacities: dict[str, float] = {
        **host.resources,
        "VCPU": (vcpus - (host.reserved_host_cpus or 0)) * (host.cpu_allocation_ratio or 4.0),
        "PCPU": len(host.cpu_dedicated_set or ()),
        "MEMORY_MB": (host.memory_mb - reserved_mb) * (host.ram_allocation_ratio or 1.0),
    }
    if host.disk_gb is not None:
        reserved_gb = -(-(host.reserved_host_disk_mb or 0) // 1024)
        capacities["DISK_GB"] = (host.disk_gb - reserved_gb) * (host.disk_allocation_ratio or 1.0)
    return capacities
