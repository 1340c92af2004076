"""Merge several descriptions of one machine, and reject those that contradict each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import CellFacts, Facts
from numasched.formats._importers.sources import HostSource, SourceKind
from numasched.model import CpuSet, Device, DeviceType

T = TypeVar("T", Facts, CellFacts, Device)
#: What is compared, and its value in each of two sources.
Comparison = tuple[str, object, object]

# The memory that Linux reports for a cell shifts a little from one boot to the next.
_MEMORY_TOLERANCE = 0.02
_FIRST_SYNTHETIC_GROUP = 1_000_000  # far above the kernel's


def merged(sources: Sequence[HostSource]) -> Facts:
    ranked = [
        source.facts for source in sorted(sources, key=lambda source: list(SourceKind).index(source.kind))
    ]
    for first, second in combinations([facts for facts in ranked if facts.cpus is not None], 2):
        _require_agreement(first, second, _compare_topology(first, second))
    whole = _first_known(ranked)
    whole.cells = {
        cell_id: _first_known([facts.cells[cell_id] for facts in ranked if cell_id in facts.cells])
        for facts in ranked
        for cell_id in facts.cells
    }
    whole.devices = _devices(ranked)
    whole.links = {link for facts in ranked for link in facts.links}
    whole.traits = frozenset(trait for facts in ranked for trait in facts.traits)
    whole.additions = [addition for facts in ranked for addition in facts.additions]
    offline = [entry for facts in reversed(ranked) for entry in facts.offline.items()]
    whole.offline = dict(offline) | {cpu: cell_id for cpu, cell_id in offline if cell_id is not None}
    whole.mdev_types = {key: types for facts in reversed(ranked) for key, types in facts.mdev_types.items()}
    whole.mdevs = {key: mdev for facts in ranked for key, mdev in facts.mdevs.items()}
    whole.netdevs = {name: address for facts in reversed(ranked) for name, address in facts.netdevs.items()}
    whole.cpu_info = {key: value for facts in reversed(ranked) for key, value in facts.cpu_info.items()}
    return whole


def _first_known(values: Sequence[T]) -> T:
    """Combine objects, taking each field from the first object that has it."""

    def stated(name: str) -> Any:
        found = [getattr(value, name) for value in values]
        return next((fact for fact in found if fact not in (None, [], {})), found[0])

    return attrs.evolve(
        values[0], **{field.name: stated(field.name) for field in attrs.fields(type(values[0]))}
    )


def _require_agreement(first: Facts, second: Facts, comparisons: Iterator[Comparison]) -> None:
    for subject, first_value, second_value in comparisons:
        if first_value is not None and second_value is not None and first_value != second_value:
            raise InvalidFleet(
                f"{first.file} has {first_value}, but {second.file} has {second_value}",
                key=subject,
                hint="if they are different machines, import them one at a time",
            )


def _compare_topology(first: Facts, second: Facts) -> Iterator[Comparison]:
    yield "the CPUs", first.cpus, second.cpus
    if first.cells and second.cells:
        # lscpu's tables leave out cells without CPUs.
        for cell_id in sorted(first.cells.keys() | second.cells.keys()):
            cells = [facts.cells.get(cell_id, CellFacts(CpuSet())) for facts in (first, second)]
            yield from _compare_cell(f"cell {cell_id}", *cells)
    cores, other_cores = _core_of_each_cpu(first), _core_of_each_cpu(second)
    for cpu, core in cores.items():
        yield f"the core of CPU {cpu}", core, other_cores.get(cpu)
    yield "threads per core", _widest_core(first, cores), _widest_core(second, other_cores)


def _compare_cell(name: str, first: CellFacts, second: CellFacts) -> Iterator[Comparison]:
    yield f"the CPUs of {name}", first.cpus or "none", second.cpus or "none"
    if first.memory_mb is not None and second.memory_mb is not None:
        allowed = _MEMORY_TOLERANCE * max(first.memory_mb, second.memory_mb)
        if abs(first.memory_mb - second.memory_mb) > allowed:
            yield f"the memory of {name}", f"{first.memory_mb} MB", f"{second.memory_mb} MB"
    yield f"the small page size of {name}", first.small_page_kb, second.small_page_kb
    yield f"the distances of {name}", first.distances, second.distances
    if first.hugepages is not None and second.hugepages is not None:
        for size in sorted(first.hugepages.keys() & second.hugepages.keys()):
            yield f"the pages of {size} KiB in {name}", first.hugepages[size], second.hugepages[size]


def _core_of_each_cpu(facts: Facts) -> dict[int, CpuSet]:
    cores = [core & (facts.cpus or CpuSet()) for core in dict.fromkeys(facts.cores)]
    return {cpu: core for core in cores for cpu in core}


def _widest_core(facts: Facts, cores: dict[int, CpuSet]) -> int | None:
    return max(map(len, cores.values()), default=facts.threads_per_core)


def _devices(ranked: Sequence[Facts]) -> dict[str, Device]:
    described_by: dict[str, list[Facts]] = {}
    for facts in ranked:
        for address in facts.devices:
            described_by.setdefault(address, []).append(facts)
    vdpa = {address for facts in ranked for address in facts.vdpa}
    devices = {}
    for address, sources in sorted(described_by.items()):
        for other in sources[1:]:
            _require_agreement(sources[0], other, _compare_device(address, sources[0], other))
        device = _first_known([facts.devices[address] for facts in sources])
        devices[address] = attrs.evolve(device, type=DeviceType.VDPA) if address in vdpa else device
    for address, device in devices.items():
        if parent := devices.get(device.parent or ""):
            devices[address] = _inherit_location(device, parent)
            devices[parent.address] = attrs.evolve(parent, type=DeviceType.PF)
    return devices | _synthetic_iommu_groups(devices, {gpu for facts in ranked for gpu in facts.gpus})


def _synthetic_iommu_groups(devices: dict[str, Device], gpus: set[str]) -> dict[str, Device]:
    """Put a GPU and its audio or USB function in one IOMMU group, if no source gives theirs."""
    slots: dict[str, list[Device]] = {}
    for address, device in devices.items():
        if device.iommu_group is None and device.type is DeviceType.PCI:
            slots.setdefault(address.rpartition(".")[0], []).append(device)
    cards = [
        slot
        for slot in slots.values()
        if len(slot) > 1 and any(function.address in gpus for function in slot)
    ]
    return {
        device.address: attrs.evolve(device, iommu_group=group)
        for group, card in enumerate(cards, _FIRST_SYNTHETIC_GROUP)
        for device in card
    }


def _compare_device(address: str, first: Facts, second: Facts) -> Iterator[Comparison]:
    fields = ["vendor_id", "product_id", "cell", "iommu_group"]
    for field in [*fields, "parent"] if first.knows_sriov and second.knows_sriov else fields:
        first_value, second_value = (getattr(facts.devices[address], field) for facts in (first, second))
        yield f"the {field} of {address}", first_value, second_value


def _inherit_location(function: Device, parent: Device) -> Device:
    cell = parent.cell if function.cell is None else function.cell
    return attrs.evolve(function, cell=cell, pcie_switch=parent.pcie_switch or function.pcie_switch)
