"""Format counts, resources and devices the same way in every picture and command."""

from __future__ import annotations

from collections.abc import Mapping

from numasched.hardware._internal import pages_in_words
from numasched.model import AllocatedCell, Device, DeviceType

_UNITS = {"MEMORY_MB": "MB of memory", "DISK_GB": "GB of disk"}
_FIRST = ("PCPU", "VCPU", "MEMORY_MB", "DISK_GB")
_KINDS = {DeviceType.PF: "PF", DeviceType.VF: "VF", DeviceType.VDPA: "vDPA"}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def in_usual_order(resources: Mapping[str, object]) -> list[str]:
    """Order resource classes for display: CPUs, memory and disk, then the others by name."""
    return [*(name for name in _FIRST if name in resources), *sorted(resources.keys() - _FIRST)]


def amounts_in_words(resources: Mapping[str, int]) -> str:
    amounts = (f"{resources[name]} {_UNITS.get(name, name)}" for name in in_usual_order(resources))
    return ", ".join(amounts) or "none"


def memory_in_words(cell: AllocatedCell) -> str:
    pages = "" if cell.page_size_kb is None else f" in {pages_in_words(cell.page_size_kb)}"
    return f"{cell.memory_mb} MB{pages}"


def device_in_words(device: Device) -> str:
    """Describe a device, such as ``VF 8086:154c physnet1``. It is empty if nothing is known."""
    ids = f"{device.vendor_id or '?'}:{device.product_id or '?'}"
    facts = (
        _KINDS.get(device.type),
        device.resource_class,
        ids if device.vendor_id or device.product_id else None,
        device.tags.get("physical_network"),
    )
    return " ".join(filter(None, facts))
