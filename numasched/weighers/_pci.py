from __future__ import annotations

import functools

from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import DeviceTable, uncut
from numasched.model._internal import bits_of
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied

_MAX_COUNTED = 99


class PCIWeigher(Multiplied, FactWeigher):
    """Favour hosts with few free PCI devices, by ``pci_weight_multiplier``, to spare those with many.

    PFs and VFs count alike, up to 99. An accelerator that has no ``vendor_id`` does not count. A device with
    slices counts until the first one is taken.
    """

    option = "pci_weight_multiplier"

    def fact(self, host: HostState) -> float:
        if not host.devices:
            return 0
        usage = usage_in(host)
        table = usage.inventory.devices
        free = usage.free_devices | uncut(usage) if table.sliced else usage.free_devices
        return -min((free & _counted(table)).bit_count(), _MAX_COUNTED)


@functools.lru_cache(maxsize=1024)
def _counted(table: DeviceTable) -> int:
    return bits_of(
        index
        for index, device in enumerate(table.devices)
        if device.vendor_id is not None or device.resource_class is None
    )
