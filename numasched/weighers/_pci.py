from __future__ import annotations

import functools

from numasched.fleet import HostState
from numasched.fleet._internal import usage_in
from numasched.hardware._internal import DeviceTable
from numasched.model._internal import bits_of
from numasched.weighers._base import FactWeigher
from numasched.weighers._multiplied import Multiplied

_MAX_COUNTED = 99


class PCIWeigher(Multiplied, FactWeigher):
    """Favour hosts with few free PCI devices, by ``pci_weight_multiplier``, to spare those with many.

    PFs and VFs count alike, up to 99. An accelerator that has no ``vendor_id`` does not count.
    """

    option = "pci_weight_multiplier"

    def fact(self, host: HostState) -> float:
        if not host.devices:
            return 0
        usage = usage_in(host)
        return -min((usage.free_devices & _counted(usage.inventory.devices)).bit_count(), _MAX_COUNTED)


@functools.lru_cache(maxsize=1024)
def _counted(table: DeviceTable) -> int:
    return bits_of(
        index
        for index, device in enumerate(table.devices)
        if device.vendor_id is not None or device.resource_class is None
    )
