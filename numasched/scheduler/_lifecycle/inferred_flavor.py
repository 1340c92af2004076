"""Inferring the flavor of an imported guest from its allocation."""

from __future__ import annotations

import attrs

from numasched.hardware._internal import idle_siblings
from numasched.model import Allocation, CpuPolicy, CpuSet, Flavor, GuestCell, Host, Request
from numasched.model._internal import DISK_GB, MEMORY_MB, PCPU, VCPU, as_claimed, total_resources
from numasched.scheduler._lifecycle.inferred import held_cells
from numasched.scheduler._lifecycle.inferred_groups import group_specs
from numasched.specs._internal import named_policy

_PAGE_SIZE = "hw:mem_page_size"
_MASK = "hw:cpu_dedicated_mask"
# For each prefix of an inferred key, the prefixes of the keys that decide the same setting.
_DECIDED_BY = {
    "hw:numa_": ("hw:numa_",),
    "hw:cpu_policy": ("hw:cpu_policy", "resources:PCPU", "resources:VCPU"),
    _MASK: (_MASK, "hw:cpu_realtime", "resources:PCPU", "resources:VCPU"),
    "hw:cpu_thread_policy": ("hw:cpu_thread_policy", "trait:HW_CPU_HYPERTHREADING"),
    "hw:emulator_threads_policy": ("hw:emulator_threads_policy", "resources:PCPU"),
}


def completed_flavor(request: Request, allocation: Allocation, host: Host) -> Flavor:
    """Return the request's flavor, with inferred extra specs for whatever it and the image leave open."""
    inferred = _flavor(allocation, host)
    if request.boot_from_volume:  # the disk that it holds is then not its root disk
        inferred = attrs.evolve(inferred, root_gb=0, ephemeral_gb=inferred.root_gb)
    if request.flavor is None and not (request.image.properties or allocation.providers):
        return inferred
    flavor = request.flavor or attrs.evolve(inferred, extra_specs={})
    stated = [*flavor.extra_specs, *[key.replace("hw_", "hw:", 1) for key in request.image.properties]]
    specs = dict(flavor.extra_specs)
    # An image can call a guest mixed, but only a flavor says which vCPUs are pinned.
    if named_policy(specs, request.image.properties) not in (None, CpuPolicy.MIXED):
        stated.append(_MASK)
    for key, text in inferred.extra_specs.items():
        deciding = next((starts for start, starts in _DECIDED_BY.items() if key.startswith(start)), None)
        if not (key in stated if deciding is None else any(other.startswith(deciding) for other in stated)):
            specs[key] = text
    if allocation.providers:
        so_far = attrs.evolve(request, flavor=attrs.evolve(flavor, extra_specs=specs))
        specs |= group_specs(allocation, host, so_far)
    # An image may name a page size only where its flavor leaves the choice open.
    if request.flavor is None and _PAGE_SIZE in stated:
        specs[_PAGE_SIZE] = "any"
    return attrs.evolve(flavor, extra_specs=specs)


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
    return Flavor(
        vcpus=max(vcpus, 1),
        memory_mb=max(memory_mb, 1),
        name=allocation.flavor,
        root_gb=total_resources(allocation)[DISK_GB],
        extra_specs=specs,
    )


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
        specs = {"hw:cpu_policy": "mixed", _MASK: str(pinned)}
    reserved = CpuSet(cpu for cell in allocation.cells for cpu in cell.reserved_cpus)
    if siblings := idle_siblings(as_claimed(host, allocation), allocation):
        specs["hw:cpu_thread_policy"] = "isolate"
        reserved -= siblings
    if reserved:
        specs["hw:emulator_threads_policy"] = "isolate"
    return specs
