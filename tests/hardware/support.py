"""Short ways to fill a host and to read an allocation."""

import attrs

from numasched import hardware, load_config
from numasched.model import AllocatedCell, AllocatedDevice, Allocation, CpuSet
from numasched.model._frozen import freeze
from numasched.testing import CONFIG, DEVICE_PROFILES, assert_valid_allocation, make_request

CONF = load_config(CONFIG)
PACKING = CONF.with_overrides({"compute": {"packing_host_numa_cells_allocation_strategy": True}})


def fit(host, request, conf=CONF):
    """The fit's answer, checked if it is an allocation."""
    found = hardware.fit(host, request, conf, DEVICE_PROFILES)
    if found:
        assert_valid_allocation(host, request, found, conf, DEVICE_PROFILES)
    return found


def pinned(vcpus=2, specs=None, memory_mb=1024, **keys):
    return make_request(vcpus, memory_mb, specs, pinned=True, **keys)


def gpus(count, **locality):
    """The extra specs that ask for GPUs by their alias."""
    return {"pci_passthrough:alias": f"gpu:{count}"} | {f"locality:{k}": v for k, v in locality.items()}


def taken(host, cpus="", devices=()):
    """The host with one more guest, which holds these CPUs and devices."""
    cells = [
        AllocatedCell(number, cell.id, CpuSet(range(len(own))), pins=freeze(dict(enumerate(own))))
        for number, cell in enumerate(host.cells)
        if (own := cell.cpus & CpuSet.parse(cpus))
    ]
    entries = tuple(AllocatedDevice(getattr(device, "address", device)) for device in devices)
    rival = Allocation(f"rival{len(host.allocations)}", cells=tuple(cells), devices=entries)
    return attrs.evolve(host, allocations=(*host.allocations, rival))


def cells_of(allocation):
    return [cell.host_cell for cell in allocation.cells]


def pins_of(allocation):
    return CpuSet(cpu for cell in allocation.cells for cpu in cell.pins.values())


def devices_of(host, allocation):
    by_address = {device.address: device for device in host.devices}
    return [by_address[entry.address] for entry in allocation.devices]


def with_specs(request, specs):
    """The request with these extra specs added, or for None taken out."""
    merged = {key: text for key, text in {**request.flavor.extra_specs, **specs}.items() if text is not None}
    return attrs.evolve(request, flavor=attrs.evolve(request.flavor, extra_specs=merged))
