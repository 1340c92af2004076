"""The fit of one more port for a running guest, whose cells and devices stay as they are."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from numasched.hardware._demand import GuestDemand
from numasched.hardware._resources.devices import union, withheld
from numasched.hardware._resources.networks import Network
from numasched.hardware._solver.constraints import required
from numasched.hardware._solver.diagnosis import lacking_device
from numasched.hardware._solver.locality import NO_COMMON_SWITCH, NOT_PAIRED, SHARED_PF, solve
from numasched.hardware._solver.problem import SEARCH_LIMIT, Budget, BudgetSpent, Problem
from numasched.hardware._solver.search import CellSearch
from numasched.hardware._usage import Usage, on_present_hardware
from numasched.model import AllocatedDevice, Allocation, Code, Guest, NumaPolicy, Reason
from numasched.model._internal import DeviceRequest, DeviceSource, bits_of, is_whole

NOT_NEAR_GUEST = Code("not-near-guest", "the guest's cells are too far from {subject}")


def why_network_is_far(usage: Usage, held: Allocation, network: Network) -> Reason | None:
    """Return a refusal if the guest's cells do not reach this network."""
    topology, held = usage.inventory.topology, on_present_hardware(usage.inventory, held)
    cells = bits_of(topology.index[cell.host_cell] for cell in held.cells)
    if cells and not topology.networks.get(network, cells) & cells:
        return Reason(NOT_NEAR_GUEST, subject=f"the network {network}" if network else "the tunnels")
    return None


def one_more_device(
    usage: Usage, held: Allocation, ports: Collection[str], guest: Guest, wanted: DeviceRequest, limit: int
) -> AllocatedDevice | Reason:
    """Return a device for the ``wanted`` port, or the reason why there is none.

    ``usage`` must not include the ``held`` allocation. ``ports`` says which of its requesters are ports.
    """
    table, topology = usage.inventory.devices, usage.inventory.topology
    if held.former_hardware is not None:
        usage = usage._replace(blocked=usage.blocked | withheld(table, held))
        had_cells, held = bool(held.cells), on_present_hardware(usage.inventory, held)
        if had_cells and not held.cells and wanted.policy is not NumaPolicy.PREFERRED:
            return Reason(NOT_NEAR_GUEST, subject="every device, since they are gone")
    whole = [entry for entry in held.devices if is_whole(entry)]
    own = bits_of(table.index[entry.address] for entry in held.devices)
    taken = own | union(table.relatives, own)
    alone = GuestDemand(attrs.evolve(guest, devices=(wanted,), functions=(), slices=()))
    if (reason := lacking_device(usage._replace(blocked=usage.blocked | taken), alone)) is not None:
        return reason
    host_cells = [topology.index[cell.host_cell] for cell in held.cells]
    requests = (*[_placeholder(entry, ports) for entry in whole], wanted)
    demand = GuestDemand(attrs.evolve(guest, devices=requests, functions=(), slices=()))
    problem = Problem(
        allowed=tuple([1 << cell for cell in host_cells]),
        networks=(),
        options=(
            *[1 << table.index[entry.address] for entry in whole],
            table.accepted_by(wanted) & usage.free_devices & ~taken,
        ),
        policies=(
            *[NumaPolicy.PREFERRED] * len(whole),
            wanted.policy if host_cells else NumaPolicy.PREFERRED,
        ),
        function_devices=tuple(dict.fromkeys(table.index[e.address] for e in held.devices if e.function)),
        slice_devices=tuple([table.index[entry.address] for entry in held.devices if entry.slice]),
    )
    distinct_pfs, constraints = guest.locality.distinct_pfs, required(demand, problem, guest.locality)
    pairs = constraints.pairs
    # Each step adds a rule, so the first step that fails gives the reason.
    steps = [
        (False, (), Reason(NOT_NEAR_GUEST, subject=f"the free devices for {alone.devices[0].subject}")),
        (distinct_pfs, (), Reason(SHARED_PF)),
        (distinct_pfs, constraints.switch + pairs, Reason(NOT_PAIRED if pairs else NO_COMMON_SWITCH)),
    ]
    for distinct, choices, refusal in steps:
        search = CellSearch(usage, demand, host_cells, Budget(limit), distinct)
        try:
            solved = solve(search, problem, choices)
        except BudgetSpent:
            return Reason(SEARCH_LIMIT, limit)
        if solved is None:
            return refusal
    assert solved is not None
    bit = search.refine(*solved).devices[-1]
    return AllocatedDevice(address=table.devices[bit.bit_length() - 1].address, requester=wanted.requester)


def _placeholder(entry: AllocatedDevice, ports: Collection[str]) -> DeviceRequest:
    """Return a request that stands for a device which the guest holds already."""
    source = DeviceSource.PORT if entry.requester in ports else DeviceSource.ALIAS
    return DeviceRequest(source=source, requester=entry.address, selectors=())
