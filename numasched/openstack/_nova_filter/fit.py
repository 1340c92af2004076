"""Runs numasched's exact fit on Nova's own ``HostState`` and ``RequestSpec``.

Nova's scheduler knows only the totals of a host's usage, which is enough to tell whether a guest fits. The
totals are copied straight into a `Usage`. The rest of it is the layout, which is cached, since few differ.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from nova.pci.utils import pci_device_prop_match

from numasched.conf import load_config
from numasched.hardware._internal import (
    HAS_SMT,
    NO_SMT,
    BudgetSpent,
    CellCounts,
    GuestDemand,
    Usage,
    changes_to_fit,
    empty_usage,
    fit_config,
    pools_of,
    why_not,
)
from numasched.model import (
    Cell,
    CpuPolicy,
    CpuSet,
    Device,
    DeviceType,
    EmulatorPolicy,
    Guest,
    GuestCell,
    Host,
    NumaPolicy,
    Reason,
    ThreadPolicy,
)
from numasched.model._internal import (
    EMPTY,
    MAX_GUEST_DEVICES,
    DeviceRequest,
    DeviceSelector,
    DeviceSource,
    is_true,
)
from numasched.openstack._nova_plugins.objects import PAGE_NUMBERS

_PAGE_CHOICES = {number: choice for choice, number in PAGE_NUMBERS.items()}
_PLACEMENT_KEYS = ("resource_class", "traits", "rp_uuids")  # Placement has matched these already
_ONLY_IF_NAMED = (DeviceType.PF, DeviceType.VDPA)


class _CellShape(NamedTuple):
    id: int
    socket: int | None
    physnets: frozenset[str]
    tunneled: bool


class _PoolShape(NamedTuple):
    cell: int | None
    free: int
    type: str
    address: str | None
    serves: frozenset[str]  # the numbers of the requests that it can serve


class ExactFit:
    """Holds one converted request, to try it on many hosts."""

    def __init__(self, spec: Any) -> None:
        asked = [request for request in getattr(spec.pci_requests, "requests", ()) if request.count]
        self._units = sum(request.count for request in asked)
        if self._units > MAX_GUEST_DEVICES:
            asked = []  # too many for our fit, so Nova's filter decides
        self._specs = [
            [
                {key: value for key, value in tags.items() if key not in _PLACEMENT_KEYS}
                for tags in request.spec
            ]
            for request in asked
        ]
        self._served: dict[tuple[Any, ...], frozenset[str]] = {}
        self._keys = (
            "dev_type",
            "remote_managed",
            *{key for specs in self._specs for tags in specs for key in tags},
        )
        self._guest = _guest(spec, tuple(map(_device_request, asked, range(len(asked)))))
        self._demand = GuestDemand(self._guest)
        self._limit = fit_config(load_config()).search_limit

    def usage(self, state: Any) -> Usage:
        cells = state.numa_topology.cells if state.numa_topology and self._guest.cells else ()
        pools = state.pci_stats.pools if state.pci_stats and self._specs else ()
        empty = _empty_usage(
            tuple(map(self._cell_shape, cells)), tuple(filter(None, map(self._pool_shape, pools)))
        )
        counts = [
            self._counts(cell, empty_cell, state) for cell, empty_cell in zip(cells, empty.cells, strict=True)
        ]
        return empty._replace(cells=tuple(counts))

    def rules_out(self, usage: Usage) -> bool:
        """Whether it is proven that the guest does not fit."""
        try:
            return changes_to_fit(usage, self._demand, self._limit) is None
        except BudgetSpent:
            return False

    def reason(self, state: Any, usage: Usage) -> Reason:
        """Why a host was ruled out."""
        topology, threads = state.numa_topology, self._guest.thread_policy
        if topology and threads is ThreadPolicy.REQUIRE and not topology.has_threads:
            return Reason(NO_SMT)
        if topology and threads is ThreadPolicy.ISOLATE and any(map(_cannot_isolate, topology.cells)):
            return Reason(HAS_SMT)
        return why_not(usage, self._demand, self._limit)

    def _cell_shape(self, cell: Any) -> _CellShape:
        socket = cell.socket if self._specs and "socket" in cell else None
        if self._demand.networks and "network_metadata" in cell:
            return _CellShape(cell.id, socket, *_networks(cell.network_metadata))
        return _CellShape(cell.id, socket, frozenset(), False)

    def _pool_shape(self, pool: dict[str, Any]) -> _PoolShape | None:
        kind = tuple(map(pool.get, self._keys))
        if kind not in self._served:
            self._served[kind] = frozenset(
                str(n) for n, specs in enumerate(self._specs) if _serves(pool, specs)
            )
        if not self._served[kind]:
            return None
        free = min(pool["count"], self._units)
        return _PoolShape(
            pool.get("numa_node"), free, pool["dev_type"], pool.get("address"), self._served[kind]
        )

    def _counts(self, cell: Any, empty_cell: CellCounts, state: Any) -> CellCounts:
        free = cell.pcpuset - cell.pinned_cpus if self._demand.max_pins else frozenset()
        paired = whole = 0
        if free and self._guest.thread_policy is not ThreadPolicy.PREFER:
            threads = [len(core & free) for core in cell.siblings]
            paired = sum(threads) - threads.count(1)
            whole = 0 if _cannot_isolate(cell) else threads.count(_threads_per_core(cell))
        shared, memory_mb, used_mb = len(cell.cpuset), cell.memory, cell.memory_usage
        pages = [(pool.size_kb, pool.total_kb // 1024, pool.free_kb // 1024) for pool in cell.mempages]
        pages = sorted(pages, reverse=True) or [(4, memory_mb, memory_mb - used_mb)]
        pools, pool_index = pools_of([kb for kb, _, _ in pages], small_kb=pages[-1][0])
        return empty_cell._replace(
            layout=empty_cell.layout._replace(pools=pools, pool_index=pool_index),
            free_cpus=len(free),
            paired_cpus=paired,
            whole_cores=whole,
            shared_cpus=shared,
            floating_room=int(shared * state.cpu_allocation_ratio) - cell.cpu_usage,
            memory_room=int(memory_mb * state.ram_allocation_ratio) - used_mb,
            small_total=pages[-1][1],
            pool_room=tuple([room for _, _, room in pages]),
        )


def _threads_per_core(cell: Any) -> int:
    return max(map(len, cell.siblings), default=1)


def _cannot_isolate(cell: Any) -> bool:
    """Only a legacy host gives a guest whole cores of several threads."""
    return _threads_per_core(cell) > 1 and cell.pcpuset != cell.cpuset


def _serves(pool: dict[str, Any], specs: list[dict[str, Any]]) -> bool:
    kind = pool.get("dev_type")
    if kind in _ONLY_IF_NAMED and not any(tags.get("dev_type") == kind for tags in specs):
        return False
    if is_true(pool.get("remote_managed")) and not any(is_true(tags.get("remote_managed")) for tags in specs):
        return False
    return bool(pci_device_prop_match(pool, specs))


def _networks(metadata: Any) -> tuple[frozenset[str], bool]:
    physnets = frozenset(metadata.physnets if "physnets" in metadata else ())
    return physnets, "tunneled" in metadata and metadata.tunneled


def _device_request(request: Any, number: int) -> DeviceRequest:
    """Convert a PCI request. It may name any tag, so matching pools get its number as a trait instead."""
    physnets = {tags.get("physical_network") for tags in request.spec}
    selector = DeviceSelector(required_traits=frozenset({str(number)}))
    # This selector has no types and so matches nothing. It only names the physnet for the log.
    label = DeviceSelector(types=frozenset(), physnets=frozenset(physnets))
    source = DeviceSource.ALIAS if request.alias_name else DeviceSource.PORT
    policy = NumaPolicy(request.numa_policy or NumaPolicy.LEGACY)
    return DeviceRequest(
        source=source,
        requester=request.alias_name or "port",
        selectors=(selector, label),
        count=request.count,
        policy=policy,
    )


def _guest(spec: Any, devices: tuple[DeviceRequest, ...]) -> Guest:
    topology = spec.numa_topology
    if not topology:
        return Guest(vcpus=0, memory_mb=0, resources=EMPTY, devices=devices)
    first = topology.cells[0]
    policy = CpuPolicy(first.cpu_policy or CpuPolicy.SHARED)
    pinned = policy is not CpuPolicy.SHARED
    networks = spec.network_metadata if "network_metadata" in spec else None
    physnets, tunneled = _networks(networks) if networks else (frozenset[str](), False)
    return Guest(
        vcpus=0,  # Placement checks the totals
        memory_mb=0,
        resources=EMPTY,
        cpu_policy=policy,
        thread_policy=ThreadPolicy((pinned and first.cpu_thread_policy) or ThreadPolicy.PREFER),
        emulator_policy=EmulatorPolicy.ISOLATE if pinned and topology.emulator_threads_isolated else None,
        cells=tuple(map(_guest_cell, topology.cells, range(len(topology)))),
        physnets=physnets,
        tunneled=tunneled,
        devices=devices,
    )


def _guest_cell(cell: Any, position: int) -> GuestCell:
    size = _PAGE_CHOICES.get(cell.pagesize, cell.pagesize or None)
    return GuestCell(
        id=position,
        vcpus=CpuSet(cell.total_cpus),
        pinned=CpuSet(cell.pcpuset),
        memory_mb=cell.memory,
        page_size=size,
    )


@functools.lru_cache(maxsize=1024)
def _empty_usage(cells: tuple[_CellShape, ...], pools: tuple[_PoolShape, ...]) -> Usage:
    devices = []
    for number, (cell, free, kind, address, serves) in enumerate(pools):
        # A pool's address is that of its only device, or of its VFs' parent. A PF excludes its own VFs.
        parent = address if kind in (DeviceType.VF, DeviceType.VDPA) else None
        alone = kind == DeviceType.PF and free == 1 and address
        for unit in range(free):
            name = address if alone and address else f"{number}-{unit}"
            devices.append(
                Device(address=name, type=DeviceType(kind), cell=cell, parent=parent, traits=serves)
            )
    shapes = [
        Cell(id=id, cores=(), memory_mb=0, socket=socket, physnets=physnets, tunneled=tunneled)
        for id, socket, physnets, tunneled in cells
    ]
    return empty_usage(
        Host(name="", cells=tuple(shapes), devices=tuple(devices)), fit_config(load_config()).defaults
    )
