"""What a guest asked for, as far as its allocation tells. Imported guests have no stored request."""

from __future__ import annotations

from typing import NamedTuple

from numasched.hardware._usage import DISK_GB, MEMORY_MB, PCPU, VCPU
from numasched.model import (
    AllocatedDevice,
    Allocation,
    CpuSet,
    Device,
    DeviceType,
    Flavor,
    GuestCell,
    Host,
    NumaPolicy,
    Port,
    Request,
    ServerGroup,
)
from numasched.model._guest import DeviceKind, DeviceRequest, DeviceSelector, DeviceSource, FunctionRequest

_VNIC_TYPES = {DeviceType.VF: "direct", DeviceType.PF: "direct-physical", DeviceType.VDPA: "vdpa"}


class Carried(NamedTuple):
    """What a moving guest keeps, though no flavor says so."""

    cells: tuple[GuestCell, ...] = ()
    devices: tuple[DeviceRequest, ...] = ()
    functions: tuple[FunctionRequest, ...] = ()


def infer_request(allocation: Allocation, host: Host) -> Request:
    """It leaves out the devices that are not ports: no alias or profile is known to name them."""
    ports: dict[str, Port] = {}
    for entry, device in _held(allocation, host):
        if _is_port(entry, device):
            name = entry.address if entry.requester is None or entry.requester in ports else entry.requester
            kind = DeviceKind.of(device)
            vnic_type = "remote-managed" if kind.remote_managed else _VNIC_TYPES[kind.type]
            ports[name] = Port(name, vnic_type, kind.physnet, False, _policy(allocation, device))
    return Request(
        _flavor(allocation, host),
        ports=tuple(ports.values()),
        project_id=allocation.project_id,
        server_group=None if allocation.server_group is None else ServerGroup(allocation.server_group),
    )


def held_cells(allocation: Allocation) -> tuple[GuestCell, ...]:
    cells = sorted(allocation.cells, key=lambda cell: cell.guest_cell)
    return tuple(
        GuestCell(
            number, cell.vcpus | CpuSet(cell.pins), CpuSet(cell.pins), cell.memory_mb, cell.page_size_kb
        )
        for number, cell in enumerate(cells)
    )


def held_devices(allocation: Allocation, host: Host) -> Carried:
    """Requests for devices like those that `infer_request` leaves out."""
    devices = []
    shares: dict[tuple[str, int | None], list[str]] = {}
    for entry, device in _held(allocation, host):
        tie = entry.guest_cell if allocation.cells else None
        if entry.function is not None:
            shares.setdefault((entry.address, tie), []).append(entry.function)
        elif not _is_port(entry, device):
            kind = DeviceKind.of(device)
            selector = DeviceSelector(
                frozenset({kind.type}),
                kind.vendor_id,
                kind.product_id,
                remote_managed=kind.remote_managed,
                resource_class=kind.resource_class,
                required_traits=kind.traits,
            )
            name = entry.requester or kind.resource_class or f"{kind.vendor_id}:{kind.product_id}"
            devices.append(
                DeviceRequest(DeviceSource.ALIAS, name, (selector,), 1, _policy(allocation, device), tie)
            )
    functions = [FunctionRequest(tuple(names), tie) for (_, tie), names in shares.items()]
    return Carried((), tuple(devices), tuple(functions))


def _held(allocation: Allocation, host: Host) -> list[tuple[AllocatedDevice, Device]]:
    by_address = {device.address: device for device in host.devices} if allocation.devices else {}
    return [(entry, by_address[entry.address]) for entry in allocation.devices]


def _is_port(entry: AllocatedDevice, device: Device) -> bool:
    on_a_network = "physical_network" in device.tags or DeviceKind.of(device).remote_managed
    return on_a_network and device.type in _VNIC_TYPES and entry.function is None and entry.guest_cell is None


def _policy(allocation: Allocation, device: Device) -> NumaPolicy:
    """A guest whose device is far away did not insist on a near one."""
    near = device.cell is None or any(cell.host_cell == device.cell for cell in allocation.cells)
    return NumaPolicy.LEGACY if near else NumaPolicy.PREFERRED


def _flavor(allocation: Allocation, host: Host) -> Flavor:
    resources, cells = allocation.resources, held_cells(allocation)
    usual = (VCPU, PCPU, MEMORY_MB, DISK_GB)
    specs = {f"resources:{name}": str(amount) for name, amount in resources.items() if name not in usual}
    vcpus = sum(len(cell.vcpus) for cell in cells) or resources.get(VCPU, 0) + resources.get(PCPU, 0)
    memory_mb = sum(cell.memory_mb for cell in cells) or resources.get(MEMORY_MB, 0)
    if cells:
        specs |= _cell_specs(cells) | _cpu_specs(allocation, host, cells)
    elif resources.get(PCPU) and not resources.get(VCPU):
        specs["hw:cpu_policy"] = "dedicated"
    return Flavor(max(vcpus, 1), max(memory_mb, 1), allocation.flavor, resources.get(DISK_GB, 0), 0, 0, specs)


def _cell_specs(cells: tuple[GuestCell, ...]) -> dict[str, str]:
    specs = {"hw:numa_nodes": str(len(cells))}
    if len(cells) > 1 and all(cell.vcpus and cell.memory_mb for cell in cells):
        for cell in cells:
            specs[f"hw:numa_cpus.{cell.id}"] = str(cell.vcpus)
            specs[f"hw:numa_mem.{cell.id}"] = str(cell.memory_mb)
    sizes = {cell.page_size for cell in cells}
    if sizes != {None}:
        specs["hw:mem_page_size"] = str(sizes.pop()) if len(sizes) == 1 else "any"
    return specs


def _cpu_specs(allocation: Allocation, host: Host, cells: tuple[GuestCell, ...]) -> dict[str, str]:
    pinned = CpuSet(vcpu for cell in cells for vcpu in cell.pinned)
    if not pinned:
        return {}
    specs = {"hw:cpu_policy": "dedicated"}
    if len(pinned) < sum(len(cell.vcpus) for cell in cells):
        specs = {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": str(pinned)}
    pins = {cpu for cell in allocation.cells for cpu in cell.pins.values()}
    reserved = {cpu for cell in allocation.cells for cpu in cell.reserved_cpus}
    cores = [set(core) for cell in host.cells for core in cell.cores if not pins.isdisjoint(core)]
    usable = host.vcpu_pin_set if host.legacy else host.cpu_dedicated_set
    siblings = {cpu for core in cores for cpu in core if usable is None or cpu in usable} - pins
    # A reshaped host counts an emulator's CPU as PCPU, but not the idle siblings from its legacy days.
    uncounted = host.legacy or allocation.resources.get(PCPU, 0) < len(pins) + len(reserved)
    if uncounted and siblings and siblings <= reserved and len(cores) == len(pins):
        specs["hw:cpu_thread_policy"] = "isolate"
        reserved -= siblings
    if reserved:
        specs["hw:emulator_threads_policy"] = "isolate"
    return specs
