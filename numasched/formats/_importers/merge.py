"""Several descriptions of one machine as one, unless they contradict each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, TypeVar

import attrs

from numasched.errors import InvalidFleet
from numasched.formats._importers.facts import CellFacts, Facts
from numasched.formats._importers.sources import Kind, Source
from numasched.model import CpuSet, Device, DeviceType

T = TypeVar("T", Facts, CellFacts, Device)
#: A subject, and what each of two sources says of it.
Statement = tuple[str, object, object]

# The memory that Linux reports for a cell shifts a little from one boot to the next.
_MEMORY_TOLERANCE = 0.02
_FIRST_MADE_UP_GROUP = 1_000_000  # far above the kernel's


def merged(sources: Sequence[Source]) -> Facts:
    ranked = [source.facts for source in sorted(sources, key=lambda source: list(Kind).index(source.kind))]
    for one, other in combinations([facts for facts in ranked if facts.cpus is not None], 2):
        _agree(one, other, _on_topology(one, other))
    whole = _first_known(ranked)
    whole.cells = {
        cell_id: _first_known([facts.cells[cell_id] for facts in ranked if cell_id in facts.cells])
        for facts in ranked
        for cell_id in facts.cells
    }
    whole.devices = _devices(ranked)
    whole.links = {link for facts in ranked for link in facts.links}
    whole.netdevs = {name: address for facts in reversed(ranked) for name, address in facts.netdevs.items()}
    whole.cpu_info = {key: value for facts in reversed(ranked) for key, value in facts.cpu_info.items()}
    return whole


def _first_known(values: Sequence[T]) -> T:
    """Each field from the first value that states it."""

    def stated(name: str) -> Any:
        found = [getattr(value, name) for value in values]
        return next((fact for fact in found if fact not in (None, [], {})), found[0])

    return attrs.evolve(
        values[0], **{field.name: stated(field.name) for field in attrs.fields(type(values[0]))}
    )


def _agree(one: Facts, other: Facts, statements: Iterator[Statement]) -> None:
    for subject, said, countered in statements:
        if said is not None and countered is not None and said != countered:
            raise InvalidFleet(
                f"{one.file} has {said}, but {other.file} has {countered}",
                key=subject,
                hint="if they are different machines, import them one at a time",
            )


def _on_topology(one: Facts, other: Facts) -> Iterator[Statement]:
    yield "the CPUs", one.cpus, other.cpus
    if one.cells and other.cells:
        # lscpu's tables leave out cells without CPUs.
        for cell_id in sorted(one.cells.keys() | other.cells.keys()):
            cells = [facts.cells.get(cell_id, CellFacts(CpuSet())) for facts in (one, other)]
            yield from _on_cell(f"cell {cell_id}", *cells)
    cores, other_cores = _core_of_each_cpu(one), _core_of_each_cpu(other)
    for cpu, core in cores.items():
        yield f"the core of CPU {cpu}", core, other_cores.get(cpu)
    yield "threads per core", _widest_core(one, cores), _widest_core(other, other_cores)


def _on_cell(name: str, one: CellFacts, other: CellFacts) -> Iterator[Statement]:
    yield f"the CPUs of {name}", one.cpus or "none", other.cpus or "none"
    if one.memory_mb is not None and other.memory_mb is not None:
        allowed = _MEMORY_TOLERANCE * max(one.memory_mb, other.memory_mb)
        if abs(one.memory_mb - other.memory_mb) > allowed:
            yield f"the memory of {name}", f"{one.memory_mb} MB", f"{other.memory_mb} MB"
    yield f"the small page size of {name}", one.small_page_kb, other.small_page_kb
    yield f"the distances of {name}", one.distances, other.distances
    if one.hugepages is not None and other.hugepages is not None:
        for size in sorted(one.hugepages.keys() & other.hugepages.keys()):
            yield f"the pages of {size} KiB in {name}", one.hugepages[size], other.hugepages[size]


def _core_of_each_cpu(facts: Facts) -> dict[int, CpuSet]:
    cores = [core & (facts.cpus or CpuSet()) for core in dict.fromkeys(facts.cores)]
    return {cpu: core for core in cores for cpu in core}


def _widest_core(facts: Facts, cores: dict[int, CpuSet]) -> int | None:
    return max(map(len, cores.values()), default=facts.threads_per_core)


def _devices(ranked: Sequence[Facts]) -> dict[str, Device]:
    tellers: dict[str, list[Facts]] = {}
    for facts in ranked:
        for address in facts.devices:
            tellers.setdefault(address, []).append(facts)
    vdpa = {address for facts in ranked for address in facts.vdpa}
    devices = {}
    for address, sources in sorted(tellers.items()):
        for other in sources[1:]:
            _agree(sources[0], other, _on_device(address, sources[0], other))
        device = _first_known([facts.devices[address] for facts in sources])
        devices[address] = attrs.evolve(device, type=DeviceType.VDPA) if address in vdpa else device
    for address, device in devices.items():
        if parent := devices.get(device.parent or ""):
            devices[address] = _beside_parent(device, parent)
            devices[parent.address] = attrs.evolve(parent, type=DeviceType.PF)
    return devices | _gpus_with_their_functions(devices, {gpu for facts in ranked for gpu in facts.gpus})


def _gpus_with_their_functions(devices: dict[str, Device], gpus: set[str]) -> dict[str, Device]:
    """Where no source tells of IOMMU groups, a GPU and its audio or USB function get one that is made up."""
    slots: dict[str, list[Device]] = {}
    for address, device in devices.items():
        if device.iommu_group is None and device.type is DeviceType.PCI:
            slots.setdefault(address.rpartition(".")[0], []).append(device)
    cards = [slot for slot in slots.values() if len(slot) > 1 and any(one.address in gpus for one in slot)]
    return {
        device.address: attrs.evolve(device, iommu_group=group)
        for group, card in enumerate(cards, _FIRST_MADE_UP_GROUP)
        for device in card
    }


def _on_device(address: str, one: Facts, other: Facts) -> Iterator[Statement]:
    fields = ["vendor_id", "product_id", "cell", "iommu_group"]
    for field in [*fields, "parent"] if one.knows_sriov and other.knows_sriov else fields:
        said, countered = (getattr(facts.devices[address], field) for facts in (one, other))
        yield f"the {field} of {address}", said, countered


def _beside_parent(function: Device, parent: Device) -> Device:
    cell = parent.cell if function.cell is None else function.cell
    return attrs.evolve(function, cell=cell, pcie_switch=parent.pcie_switch or function.pcie_switch)
