"""What a guest needs of a host, worked out once and then used for many hosts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from numasched.hardware._resources import (
    cpus,
    devices,
    functions,
    memory,
    networks,
    request_groups,
    slices,
)
from numasched.hardware._resources.base import Pool, Requirement
from numasched.hardware._resources.request_groups import ProviderDemand
from numasched.hardware._usage import Usage
from numasched.model import Guest, GuestCell, NumaPolicy
from numasched.model._internal import bits_of


class CellKind(NamedTuple):
    """Guest cells that need the same of a host cell."""

    requirements: tuple[Requirement, ...]
    pins: int
    members: list[int]  # the guest cells' ids


class GuestDemand:
    """The demands of every resource, bound into flat tuples so that a fit only has to loop over them."""

    __slots__ = (
        "_providers",
        "cell_kinds",
        "device_slots",
        "devices",
        "functions",
        "guest",
        "last_allowed",
        "local_devices",
        "max_pins",
        "memory_cells",
        "networks",
        "slice_counts",
        "slices",
        "slot_policies",
    )

    def __init__(self, guest: Guest, threads: int = 1) -> None:
        """With ``threads``, pins must come in groups of that many siblings. Only one host is fitted so."""
        self.guest = guest
        self._providers: ProviderDemand | None = None
        #: The last answer of `allowed_cells`. A host is often checked and then fitted straight away.
        self.last_allowed: tuple[object, bool, tuple[int, ...]] = (None, False, ())
        kinds: dict[Hashable, CellKind] = {}
        for cell in guest.cells:
            pins = len(cell.pinned)
            key = (len(cell.vcpus), pins, cpus.emulator_cpus(guest, cell), cell.memory_mb, cell.page_size)
            if key not in kinds:
                requirements = (*_requirements(guest, cell), *cpus.sibling_demand(guest, cell, threads))
                kinds[key] = CellKind(requirements, pins, [])
            kinds[key].members.append(cell.id)
        self.cell_kinds = tuple(kinds.values())
        self.max_pins = max([kind.pins for kind in self.cell_kinds], default=0)
        #: The guest cells that have no CPUs.
        self.memory_cells = [cell.id for cell in guest.cells if not cell.vcpus]
        self.networks = networks.demand(guest)
        self.functions = functions.demand(guest)
        self.slices = guest.slices
        self.slice_counts = slices.demand(guest)
        self.devices = devices.demand(guest)
        #: The device demands that restrict which host cells the guest can get.
        self.local_devices = tuple(
            [
                wanted
                for wanted in self.devices
                if wanted.request.guest_cell is not None
                or devices.numa_policy(guest, wanted.request) is not NumaPolicy.PREFERRED
            ]
        )
        #: One slot for each whole device that the guest gets. A request for two devices is listed twice.
        self.device_slots = tuple([request for request in guest.devices for _ in range(request.count)])
        self.slot_policies = tuple([devices.numa_policy(guest, request) for request in self.device_slots])

    def with_requesters(self, guest: Guest) -> GuestDemand:
        """Return the demand of a guest that differs from this one's only in the names of its ports."""
        renamed = object.__new__(GuestDemand)
        for name in self.__slots__:
            setattr(renamed, name, getattr(self, name))
        renamed.guest = guest
        renamed.device_slots = tuple([request for request in guest.devices for _ in range(request.count)])
        return renamed

    @property
    def providers(self) -> ProviderDemand:
        """It is worked out on first use, since most hosts have no providers."""
        if self._providers is None:
            self._providers = request_groups.demand(self.guest, self.device_slots)
        return self._providers


def _requirements(guest: Guest, cell: GuestCell) -> tuple[Requirement, ...]:
    return (*cpus.demand(guest, cell), *memory.demand(guest, cell))


def cell_demand(usage: Usage, guest: Guest, cell: GuestCell, index: int) -> list[dict[Pool, int]]:
    """Return what a guest cell takes on a host cell: one alternative for each page size that could serve."""
    layout = usage.cells[index].layout
    taken, pages = {}, None
    for _, amount, _, _, kind, page_size in _requirements(guest, cell):
        if page_size is not None:
            pages = [pool for pool in layout.pools if memory.pool_serves(pool, page_size, amount)]
        elif kind is not None and amount:
            taken[Pool(kind, index)] = amount
            if kind == cpus.WHOLE_CORES:  # a whole core takes all of its threads
                taken[Pool(cpus.DEDICATED_CPUS, index)] = amount * max(layout.width, 1)
    if pages is None:
        return [taken]
    return [{**taken, Pool(memory.PAGES, index, pool.size_kb): cell.memory_mb} for pool in pages]


def device_demand(usage: Usage, demand: GuestDemand, host_cells: Sequence[int] = ()) -> dict[Pool, int]:
    """Return the devices and slots that the guest takes on these host cells, or on any if none are given."""
    table, cells = usage.inventory.devices, bits_of(host_cells)
    amounts: dict[Pool, int] = {}
    for request, amount, _ in demand.devices:
        usable = table.accepted_by(request)
        if cells and request.guest_cell is not None:
            usable &= table.on_cell[host_cells[request.guest_cell]]
        elif cells:
            usable &= devices.near(usage.inventory, request.policy, cells)
        pool = Pool(devices.DEVICES, usable)
        amounts[pool] = amounts.get(pool, 0) + amount
    for wanted in demand.slices:
        tied_to = wanted.guest_cell
        within = table.on_cell[host_cells[tied_to]] if cells and tied_to is not None else -1
        pool, amount = slices.slots_needed(usage, wanted, within)
        amounts[pool] = amounts.get(pool, 0) + amount
    return amounts
