"""Presents a request as Nova's ``RequestSpec``."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from numasched.model import CpuPolicy, DeviceType, Guest, Host, Image, Operation, PageChoice, ThreadPolicy
from numasched.model._internal import DeviceRequest, DeviceSelector, DeviceSource, new_instance_id, thaw
from numasched.openstack._nova_plugins.objects import (
    PAGE_NUMBERS,
    StandIn,
    flavor_of,
    id_of,
    make,
    make_list,
    nova_objects,
    uuid_of,
)
from numasched.plugins import RequestContext
from numasched.plugins._internal import constraints_of
from numasched.specs._internal import image_properties


def request_spec_of(request: RequestContext) -> Any:
    guest, flavor = request.guest, flavor_of(request.flavor)
    instance, added = request.instance or new_instance_id(), constraints_of(request)
    owner = {"instance_uuid": instance}
    ports = [make("NetworkRequest", {"port_id": port.id}) for port in request.ports]
    spec = make(
        "RequestSpec",
        owner,
        id=id_of("request", instance),
        flavor=flavor,
        image=_image(request.image),
        numa_topology=_topology(guest, owner) if guest.cells else None,
        pci_requests=make("InstancePCIRequests", owner, requests=_pci_requests(guest)),
        network_metadata=make("NetworkMetadata", physnets=set(guest.physnets), tunneled=guest.tunneled),
        instance_group=_group(request),
        scheduler_hints=_hints(request),
        project_id=request.project_id,
        user_id=None,
        availability_zone=request.availability_zone,
        num_instances=len(request.instances) or request.num_instances,
        ignore_hosts=list(request.ignore_hosts) or None,
        force_hosts=list(request.force_hosts) or None,
        force_nodes=None,
        requested_destination=None,
        requested_resources=[],
        requested_networks=make_list("NetworkRequestList", ports),
        request_level_params=make(
            "RequestLevelParams",
            root_required=set(added.required_traits),
            root_forbidden=set(added.forbidden_traits),
            same_subtree=[],
        ),
        security_groups=make_list("SecurityGroupList"),
        retry=None,
        limits=None,
        is_bfv=request.boot_from_volume,
    )
    if isinstance(spec, StandIn):
        hints = spec.scheduler_hints
        vars(spec).update(
            {key: flavor[key] for key in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")}
        )
        vars(spec).update(vars(spec.request_level_params))
        spec.get_scheduler_hint = lambda name, default=None: _unwrapped(hints.get(name, [default]))
    return spec


def add_group_members(spec: Any, hosts: Iterable[Host], request: RequestContext) -> None:
    """Add the group's members on these hosts to the spec. The request has only their counts per host."""
    group = spec.instance_group
    for host in hosts:
        if host.name in request.group_hosts:
            members = {held.instance for held in host.allocations if held.server_group == group.name}
            group.members.extend(sorted(members.difference(group.members, [request.instance])))


def _unwrapped(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _hints(request: RequestContext) -> dict[str, list[str]]:
    """The scheduler hints, each as a list of strings as Nova keeps them."""
    hints = {}
    for name, value in thaw(request.scheduler_hints).items():
        values = value if isinstance(value, list) and name != "query" else [value]
        hints[name] = [item if isinstance(item, str) else json.dumps(item) for item in values]
    if request.operation is Operation.REBUILD:
        hints["_nova_check_type"] = ["rebuild"]
    return hints


def _image(image: Image) -> Any:
    objects = nova_objects()
    properties = (
        objects.ImageMetaProps.from_dict(dict(image.properties))
        if objects
        else StandIn(**image_properties(image))
    )
    known = {"id": image.id, "name": image.id, "disk_format": image.disk_format}
    minimums = {"min_ram": image.min_ram, "min_disk": image.min_disk}
    return make(
        "ImageMeta",
        {key: value for key, value in (known | minimums).items() if value},
        properties=properties,
        tags=[],
    )


def _topology(guest: Guest, owner: dict[str, Any]) -> Any:
    cells = [
        make(
            "InstanceNUMACell",
            id=cell.id,
            cpuset=set(cell.vcpus - cell.pinned),
            pcpuset=set(cell.pinned),
            memory=cell.memory_mb,
            pagesize=PAGE_NUMBERS[cell.page_size]
            if isinstance(cell.page_size, PageChoice)
            else cell.page_size,
            cpu_policy=None if guest.cpu_policy is CpuPolicy.SHARED else guest.cpu_policy.value,
            cpu_thread_policy=None
            if guest.thread_policy is ThreadPolicy.PREFER
            else guest.thread_policy.value,
        )
        for cell in guest.cells
    ]
    emulator = guest.emulator_policy and guest.emulator_policy.value
    return make("InstanceNUMATopology", owner, cells=cells, emulator_threads_policy=emulator)


def _pci_requests(guest: Guest) -> list[Any]:
    """The PCI requests in Nova's order, which affects its answers. Accelerators are not among them."""
    sources = (DeviceSource.ALIAS, DeviceSource.PORT)
    return [_pci_request(asked) for source in sources for asked in guest.devices if asked.source is source]


def _pci_request(request: DeviceRequest) -> Any:
    is_alias = request.source is DeviceSource.ALIAS
    return make(
        "InstancePCIRequest",
        count=request.count,
        spec=[_pci_spec(selector) for selector in request.selectors],
        alias_name=request.requester if is_alias else None,
        requester_id=None if is_alias else request.requester,
        request_id=new_instance_id(),
        numa_policy=request.policy.value,
    )


def _pci_spec(selector: DeviceSelector) -> dict[str, str | None]:
    spec = {"vendor_id": selector.vendor_id, "product_id": selector.product_id}
    is_port_for_a_vf = selector.physnets and DeviceType.VF in selector.types  # Nova names no type for those
    if len(selector.types) == 1 and not is_port_for_a_vf:
        spec["dev_type"] = DeviceType(min(selector.types)).value
    if selector.live_migratable is not None:
        spec["live_migratable"] = str(selector.live_migratable).lower()
    spec = {key: value for key, value in spec.items() if value}
    for physnet in selector.physnets or ():
        spec |= {"physical_network": physnet, "remote_managed": str(selector.remote_managed)}
    if selector.trusted:
        spec["trusted"] = "True"
    return spec


def _group(request: RequestContext) -> Any:
    group = request.server_group
    if group is None:
        return None
    policy = group.policy and group.policy.value
    rules = {"max_server_per_host": group.max_server_per_host} if group.max_server_per_host > 1 else {}
    return make(
        "InstanceGroup",
        id=id_of("group", group.name),
        project_id=request.project_id,
        uuid=uuid_of("group", group.name),
        name=group.name,
        policy=policy,
        policies=[policy] if policy else [],
        hosts=sorted(request.group_hosts),
        members=[],
        **({"_rules": rules} if nova_objects() else {"rules": rules}),
    )
