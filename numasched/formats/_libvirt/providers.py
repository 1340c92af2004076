"""Add what a guest holds of nested providers: its mediated devices, and notes for the agent."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from numasched.formats._libvirt.elements import child
from numasched.formats._libvirt.tuning import invalid_allocation
from numasched.model import Allocation, Host, NestedProvider
from numasched.model._internal import MAX_GUEST_DEVICES

_NAMESPACE = uuid.UUID("0c6f3f0e-5b1d-4f57-8a43-2d9be1a7c640")


class MediatedDevice(NamedTuple):
    uuid: str
    provider: NestedProvider
    resource_class: str


def mediated_devices(allocation: Allocation, host: Host) -> list[MediatedDevice]:
    """Return a device for each unit of VGPU, and of a provider with an ``mdev_type``.

    A UUID follows from the instance and the device's position, so a live migration keeps it.
    """
    nested = {provider.name: provider for provider in host.providers}
    former = {old.name for old in allocation.former_hardware.providers} if allocation.former_hardware else ()
    found: list[MediatedDevice] = []
    for entry in allocation.providers:
        provider = nested.get(entry.name)
        if provider is None and entry.name in former:
            raise invalid_allocation(allocation.instance, f"host {host.name} has no provider {entry.name}")
        for name, amount in entry.resources.items():
            if provider is not None and (provider.mdev_type or name == "VGPU"):
                if len(found) + amount > MAX_GUEST_DEVICES:
                    raise invalid_allocation(
                        allocation.instance, f"has over {MAX_GUEST_DEVICES} mediated devices"
                    )
                for position in range(len(found), len(found) + amount):
                    device_uuid = uuid.uuid5(_NAMESPACE, ascii((allocation.instance, position)))
                    found.append(MediatedDevice(str(device_uuid), provider, name))
    return found


def add_mediated_devices(devices: Element, mediated: list[MediatedDevice]) -> None:
    for device in mediated:
        hostdev = child(devices, "hostdev", mode="subsystem", type="mdev", model="vfio-pci", managed="no")
        child(child(hostdev, "source"), "address", uuid=device.uuid)


def mediated_left_to_agent(mediated: list[MediatedDevice]) -> Iterator[dict[str, object]]:
    """Yield the attributes of a ``metadata`` entry for each device, which the agent must create first."""
    for device_uuid, provider, _ in mediated:
        yield {
            "kind": "mdev",
            "uuid": device_uuid,
            "provider": provider.name,
            "address": provider.device,
            "type": provider.mdev_type,
        }


def mediated_resources(mediated: list[MediatedDevice]) -> Counter[str]:
    return Counter([device.resource_class for device in mediated])
