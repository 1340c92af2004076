"""The facts that one file gives about a machine. Every importer fills in only what its source states."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from numasched.errors import InvalidFleet, warn
from numasched.model import CpuSet, Device, ResourceInventory
from numasched.model._internal import MAX_CELLS, MAX_DEVICES

IN_ENGLISH = "run lscpu with LC_ALL=C"
#: The `CellFacts.memory_kind` of a GPU's own memory, which guests cannot have.
GPU_MEMORY = "GPUMemory"


@attrs.frozen
class ProviderAddition:
    """An entry of ``provider.yaml``. ``provider`` is a name, a UUID or ``$COMPUTE_NODE``."""

    file: str
    provider: str
    resources: Mapping[str, ResourceInventory]
    traits: frozenset[str]


@attrs.define
class CellFacts:
    """The facts about a NUMA cell. None means that the source does not say. ``cpus`` are online CPUs."""

    cpus: CpuSet
    memory_mb: int | None = None
    small_page_kb: int | None = None
    hugepages: dict[int, int] | None = None
    distances: dict[int, int] | None = None
    reserved_hugepages: dict[int, int] = attrs.Factory(dict)
    physnets: list[str] = attrs.Factory(list)
    tunneled: bool | None = None
    #: The CPUs that the cell's memory is attached to, which a cell without CPUs has too.
    near_cpus: CpuSet | None = None
    #: As hwloc names it: DRAM, HBM, GPUMemory and so on.
    memory_kind: str | None = None


@attrs.define
class Facts:
    """The known facts about a machine.

    A source without NUMA information has ``cpus`` and no ``cells``. ``cores``, ``sockets`` and
    ``l3_groups`` may include offline CPUs. ``links`` are pairs of linked devices, and ``netdevs`` maps
    network interfaces to device addresses. ``selected_devices`` have already passed a device spec in Nova.
    """

    file: str = ""
    name: str | None = None
    cpus: CpuSet | None = None
    cells: dict[int, CellFacts] = attrs.Factory(dict)
    cores: list[CpuSet] = attrs.Factory(list)
    threads_per_core: int | None = None
    sockets: dict[int, CpuSet] = attrs.Factory(dict)
    l3_groups: list[CpuSet] = attrs.Factory(list)
    cpu_sets: dict[str, CpuSet] = attrs.Factory(dict)
    devices: dict[str, Device] = attrs.Factory(dict)
    selected_devices: list[Device] = attrs.Factory(list)
    knows_sriov: bool = True
    vdpa: set[str] = attrs.Factory(set)
    gpus: set[str] = attrs.Factory(set)
    netdevs: dict[str, str] = attrs.Factory(dict)
    links: set[frozenset[str]] = attrs.Factory(set)
    cpu_info: dict[str, Any] = attrs.Factory(dict)
    supported_instances: list[tuple[str, str, str]] = attrs.Factory(list)
    hypervisor_type: str | None = None
    #: Each offline CPU, with its cell if that is known.
    offline: dict[int, int | None] = attrs.Factory(dict)
    socket_count: int | None = None
    #: The sizes of huge pages that the source names without counting them.
    uncounted_pages_kb: list[int] = attrs.Factory(list)
    #: Whether lscpu spoke another language, and how many cells it listed in that language.
    translated: bool | None = None
    unread_cells: int | None = None
    #: By PCI address and type, how many more mediated devices can be made.
    mdev_types: dict[str, dict[str, int]] = attrs.Factory(dict)
    #: The parent's address and the type of each mediated device that exists, by a name of its own.
    mdevs: dict[str, tuple[str, str]] = attrs.Factory(dict)
    #: How many guests each kind of memory encryption allows. None is a limit that is not stated.
    encrypted_guests: dict[str, int | None] = attrs.Factory(dict)
    tpm_models: frozenset[str] | None = None
    tpm_versions: frozenset[str] | None = None
    traits: frozenset[str] = frozenset()
    additions: list[ProviderAddition] = attrs.Factory(list)

    def add_cell(self, cell_id: int, cell: CellFacts) -> None:
        if cell_id in self.cells:
            raise InvalidFleet(f"cell {cell_id} is described twice", hint="give each machine its own file")
        if len(self.cells) == MAX_CELLS:
            raise InvalidFleet(f"has more than the limit of {MAX_CELLS} cells")
        if self.cpus and (twice := self.cpus & cell.cpus):
            other = next(key for key, known in self.cells.items() if known.cpus & twice)
            twice &= self.cells[other].cpus
            raise InvalidFleet(f"CPUs {twice} are in both cell {other} and cell {cell_id}")
        self.cells[cell_id] = cell
        self.cpus = cell.cpus | (self.cpus or CpuSet())

    def add_device(self, device: Device) -> None:
        if device.address in self.devices:
            raise InvalidFleet(f"device {device.address} is described twice")
        if len(self.devices) == MAX_DEVICES:
            raise InvalidFleet(f"has more than the limit of {MAX_DEVICES} PCI devices")
        self.devices[device.address] = device

    def warn_of_cpus_outside_cells(self, cpus: CpuSet) -> None:
        """Warn of online CPUs that are in no cell. Their cell may be offline or hidden by a cgroup."""
        if cpus:
            warn(f"{self.file}: CPUs {cpus} are in none of the cells described, and are left out")


def union(sets: Iterable[CpuSet]) -> CpuSet:
    bits = 0
    for cpus in sets:
        bits |= cpus.bits
    return CpuSet.from_bits(bits)


def grouped(keyed_cpus: Iterable[tuple[Any, int]]) -> dict[Any, CpuSet]:
    """Group CPUs by key, skipping those whose key is None."""
    bits: dict[Any, int] = {}
    for key, cpu in keyed_cpus:
        if key is not None:
            bits[key] = bits.get(key, 0) | 1 << cpu
    return {key: CpuSet.from_bits(value) for key, value in bits.items()}
