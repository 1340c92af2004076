"""Presents a host's allocations as Nova's ``Instance`` objects."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from numasched.fleet import HostState
from numasched.model import Allocation, Device, Flavor
from numasched.model._internal import DISK_GB, MEMORY_MB, NO_IMAGE, PCPU, VCPU
from numasched.openstack._nova_plugins.objects import UNKNOWN_TIME, flavor_of, id_of, make, make_list, uuid_of

_RUNNING, _PAUSED, _SHUT_DOWN, _SUSPENDED = 1, 3, 4, 7
_POWER_STATES = {"paused": _PAUSED, "stopped": _SHUT_DOWN, "shelved": _SHUT_DOWN, "suspended": _SUSPENDED}


def node_name_of(host: HostState) -> str:
    return str(host.metadata.get("hypervisor_hostname") or host.name)


def zone_of(host: HostState) -> str | None:
    return next(
        filter(None, (aggregate.metadata.get("availability_zone") for aggregate in host.aggregates)), None
    )


class LazyInstances(MutableMapping[str, Any]):
    """A host's instances by id. Most plugins read only the ids, so each is built when it is first read."""

    def __init__(self, host: HostState) -> None:
        self._host = host
        self._held: dict[str, Any] = {held.instance: held for held in host.allocations}

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, instance: object) -> bool:
        return instance in self._held

    def __getitem__(self, instance: str) -> Any:
        if isinstance(held := self._held[instance], Allocation):
            self._held[instance] = _instance(held, self._host)
        return self._held[instance]

    def __setitem__(self, instance: str, value: Any) -> None:
        self._held[instance] = value

    def __delitem__(self, instance: str) -> None:
        del self._held[instance]

    def copy(self) -> dict[str, Any]:
        return dict(self)


def _instance(held: Allocation, host: HostState) -> Any:
    flavor, image = flavor_of(_flavor(held)), held.request.image if held.request else NO_IMAGE
    number, name = id_of("instance", held.instance), str(held.metadata.get("name") or held.instance)
    state = held.metadata.get("vm_state") or "active"
    addresses = {entry.address for entry in held.devices}
    devices = [_device(device, held, host) for device in host.devices if device.address in addresses]
    return make(
        "Instance",
        {"uuid": held.instance},
        id=number,
        display_name=name,
        hostname=name,
        host=host.name,
        launched_on=host.name,
        node=node_name_of(host),
        compute_id=id_of("host", host.name),
        availability_zone=zone_of(host),
        project_id=held.project_id,
        launched_at=held.claimed_at or UNKNOWN_TIME,
        flavor=flavor,
        instance_type_id=flavor.id,
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        vm_state=state,
        power_state=_POWER_STATES.get(state, _RUNNING),
        image_ref=image.id or "",
        os_type=image.properties.get("os_type"),
        architecture=image.properties.get("hw_architecture"),
        vm_mode=image.properties.get("hw_vm_mode"),
        metadata={},
        system_metadata={f"image_{key}": value for key, value in image.properties.items()},
        numa_topology=_topology(held) if held.cells else None,
        pci_devices=make_list("PciDeviceList", devices),
        ec2_ids=make("EC2Ids", instance_id=f"i-{number:08x}"),
        services=make_list("ServiceList"),
        security_groups=make_list("SecurityGroupList"),
        tags=make_list("TagList"),
        keypairs=make_list("KeyPairList"),
    )


def _flavor(held: Allocation) -> Flavor:
    if held.request and held.request.flavor:
        return held.request.flavor
    vcpu, pcpu, memory_mb, disk_gb = (
        held.resources.get(name, 0) for name in (VCPU, PCPU, MEMORY_MB, DISK_GB)
    )
    vcpus = sum(len(cell.vcpus) for cell in held.cells) or vcpu + pcpu
    return Flavor(vcpus=vcpus, memory_mb=memory_mb, name=held.flavor, root_gb=disk_gb)


def _topology(held: Allocation) -> Any:
    """The guest's NUMA topology. Once a guest is placed, Nova gives each cell the host cell's id."""
    pinned, vcpus = sum(len(cell.pins) for cell in held.cells), sum(len(cell.vcpus) for cell in held.cells)
    cells = [
        make(
            "InstanceNUMACell",
            id=cell.host_cell,
            cpuset=set(cell.vcpus) - set(cell.pins),
            pcpuset=set(cell.pins),
            cpu_pinning_raw={str(vcpu): cpu for vcpu, cpu in cell.pins.items()} or None,
            cpuset_reserved=set(cell.reserved_cpus) or None,
            cpu_policy=None if not pinned else "mixed" if pinned < vcpus else "dedicated",
            memory=cell.memory_mb,
            pagesize=cell.page_size_kb,
        )
        for cell in sorted(held.cells, key=lambda cell: cell.guest_cell)
    ]
    return make("InstanceNUMATopology", {"instance_uuid": held.instance}, cells=cells)


def _device(device: Device, held: Allocation, host: HostState) -> Any:
    place, vendor, product = f"{host.name} {device.address}", device.vendor_id or "", device.product_id or ""
    return make(
        "PciDevice",
        {"instance_uuid": held.instance},
        id=id_of("device", place),
        uuid=uuid_of("device", place),
        compute_node_id=id_of("host", host.name),
        address=device.address,
        dev_id="pci_" + device.address.replace(":", "_").replace(".", "_"),
        label=f"label_{vendor}_{product}",
        vendor_id=vendor,
        product_id=product,
        dev_type=device.type.value,
        numa_node=device.cell,
        parent_addr=device.parent,
        extra_info={},
    )
